//! One thread's share of a job, block by block.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::feed::{Feed, Supply};
use super::noise::NoiseSupply;
use super::{Cuts, Grouping, OUTPUTS, Scratch, cut};
use crate::kernel::{BlockNoise, Io};
use crate::simd::{DefaultEnvironment, INPUTS, Input, Isa, LINE, MAX_BLOCK, Output, StoreFence};
use crate::view::{Sink, Source};

/// The elements between two looks at whether to stop.
const BETWEEN_POLLS: usize = 1 << 20;

/// A run of elements, with the bytes of each operand for them.
pub(crate) struct Block<'a> {
    /// The positions of the elements in the job.
    pub range: Range<usize>,
    pub inputs: [Input<'a>; INPUTS],
    pub noise: BlockNoise<'a>,
    /// An output with groups has the values of those groups that no earlier block had.
    pub outputs: [Output<'a>; OUTPUTS],
}

impl<'a> Block<'a> {
    /// The inputs and the first output, as a kernel takes them.
    #[inline]
    pub fn into_io(self) -> Io<'a> {
        let Self { range, inputs, noise, outputs: [output, ..] } = self;
        Io { count: range.len(), inputs, noise, output }
    }
}

/// How long blocks are.
#[derive(Clone, Copy)]
pub(super) enum Lengths {
    /// As long as the layouts allow, with at most this many bytes of buffers.
    Free(usize),
    Fixed(Cuts),
}

/// What the tasks of a job share.
pub(super) struct Shared<'a> {
    pub isa: Isa,
    pub inputs: &'a [(Source<'a>, Option<Grouping>)],
    pub noise: NoiseSupply<'a>,
    pub lengths: Lengths,
    /// The elements that are read for each position.
    pub weight: usize,
    pub interrupted: AtomicBool,
}

impl Shared<'_> {
    /// At least the bytes of scratch memory that a task of a job on `len` elements takes.
    pub fn most_scratch(&self, len: usize) -> usize {
        /// Three inputs and an output of eight bytes, and noise.
        const WIDEST: usize = 8 * (INPUTS + 1) + 2;
        // An operation takes buffers of its own only with fixed cuts.
        let Lengths::Free(bytes) = self.lengths else { return usize::MAX };
        let periods = self.inputs.iter().map(|(source, _)| match Supply::of(source, len) {
            Supply::Repeats(period) => period * source.dtype().unit(),
            _ => 0,
        });
        // Each buffer is padded to a line, and may have one to spare.
        bytes.min(len.saturating_mul(WIDEST)) + periods.sum::<usize>() + 2 * LINE * (INPUTS + 2)
    }
}

pub(super) type Sinks<'a> = [Option<(Sink<'a>, Option<Grouping>)>; OUTPUTS];

struct Drain<'a> {
    sink: Sink<'a>,
    grouping: Option<Grouping>,
    buffer: &'a mut [u8],
}

impl Drain<'_> {
    #[inline(always)]
    fn open<'b>(&'b mut self, fence: &'b StoreFence, block: &Range<usize>) -> Output<'b> {
        let unwritten = |by: Grouping| by.values(block).end.saturating_sub(self.sink.position());
        let len = self.grouping.map_or(block.len(), unwritten);
        self.sink.open(fence, len, self.buffer)
    }
}

pub(crate) struct Task<'a> {
    pub scratch: Scratch<'a>,
    shared: &'a Shared<'a>,
    range: Range<usize>,
    /// The most elements of a block.
    longest: usize,
    feeds: [Option<Feed<'a>>; INPUTS],
    drains: [Option<Drain<'a>>; OUTPUTS],
    noise_buffer: &'a mut [u8],
    /// Only the caller's thread has it.
    interrupt: Option<fn() -> bool>,
    until_poll: usize,
    environment: DefaultEnvironment,
    fence: StoreFence,
}

impl<'a> Task<'a> {
    pub(super) fn new(
        shared: &'a Shared<'a>,
        (range, sinks): (Range<usize>, Sinks<'a>),
        interrupt: Option<fn() -> bool>,
        mut scratch: Scratch<'a>,
    ) -> Self {
        let (len, free) = (range.len(), matches!(shared.lengths, Lengths::Free(_)));
        let supply = |source| if free { Supply::of(source, len) } else { Supply::Blocks };
        let sink_width = |sink: &Sink<'_>| {
            let in_place = if free { sink.has_long_rows() } else { sink.is_contiguous() };
            if in_place { 0 } else { sink.dtype().unit() }
        };
        let (noise_width, noise_extra) = shared.noise.buffer(free);
        let longest = match shared.lengths {
            Lengths::Fixed(cuts) => cuts.longest(len),
            Lengths::Free(bytes) => {
                let inputs = shared.inputs.iter().map(|(source, _)| supply(source).width(source));
                let outputs = sinks.iter().flatten().map(|(sink, _)| sink_width(sink));
                let fitting = bytes.checked_div(inputs.chain(outputs).sum::<usize>() + noise_width);
                // A call can be interrupted only between blocks.
                let most = if shared.isa.is_scalar() { BETWEEN_POLLS } else { MAX_BLOCK };
                fitting.map_or(most, |fitting| 1 << fitting.ilog2()).min(len)
            }
        };
        let feeds = std::array::from_fn(|index| {
            let input = shared.inputs.get(index)?;
            let mut feed = Feed::new(shared.isa, input, supply(&input.0), longest, &mut scratch);
            if let (Lengths::Fixed(cuts), None) = (shared.lengths, input.1) {
                // The last kernel on these elements fetches those that the first one needs next.
                let next = if cuts.surveyed { cuts.span.min(MAX_BLOCK) } else { longest };
                feed.ahead += input.0.dtype().bytes(next) as isize;
            }
            Some(feed)
        });
        let drains = sinks.map(|output| {
            let (sink, grouping) = output?;
            Some(Drain {
                buffer: scratch.take(sink_width(&sink) * longest.min(sink.len())),
                sink,
                grouping,
            })
        });
        let (noise_buffer, environment) =
            (scratch.take(noise_width * longest + noise_extra), DefaultEnvironment::enter());
        let until_poll = if range.start == 0 { BETWEEN_POLLS } else { 0 };
        Self {
            scratch,
            shared,
            range,
            longest,
            feeds,
            drains,
            noise_buffer,
            interrupt,
            until_poll,
            environment,
            fence: StoreFence,
        }
    }

    /// The most elements that a block has.
    pub fn longest(&self) -> usize {
        self.longest
    }

    /// The runs of blocks that hold whole groups.
    pub fn spans(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        match self.shared.lengths {
            Lengths::Fixed(cuts) => cut(self.range.clone(), cuts.span),
            Lengths::Free(_) => cut(self.range.clone(), usize::MAX),
        }
    }

    /// Calls `work` on each block, which must fill its outputs.
    pub fn run(&mut self, mut work: impl FnMut(Block<'_>)) {
        self.spans().for_each(|span| self.visit(span, true, &mut work));
    }

    /// As `run`, for the next of the `spans`.
    pub fn run_span(&mut self, span: Range<usize>, mut work: impl FnMut(Block<'_>)) {
        self.visit(span, true, &mut work);
    }

    /// Shows `work` the inputs of the next of the `spans`, before it is run.
    pub fn survey(&mut self, span: Range<usize>, mut work: impl FnMut(Block<'_>)) {
        self.visit(span, false, &mut work);
    }

    fn visit(&mut self, span: Range<usize>, writes: bool, work: &mut dyn FnMut(Block<'_>)) {
        let (&Shared { isa, noise, lengths, .. }, mut position) = (self.shared, span.start);
        let mut rows_end = position;
        while position < span.end && !self.is_interrupted() {
            let mut count = self.longest.min(span.end - position);
            if let Lengths::Fixed(cuts) = lengths {
                rows_end += if position == rows_end { cuts.rows } else { 0 };
                count = count.min(rows_end - position);
            } else {
                count = count.min(noise.limit(position));
                count = self
                    .feeds
                    .iter_mut()
                    .flatten()
                    .fold(count, |most, feed| most.min(feed.limit(position)));
                count =
                    self.drains.iter().flatten().fold(count, |most, drain| drain.sink.limit(most));
            }
            let range = position..position + count;
            let ([a, b, c], [first, second]) = (&mut self.feeds, &mut self.drains);
            // Built in place: moving what was just written stalls the processor.
            macro_rules! input {
                ($feed:ident) => {
                    $feed.as_mut().map_or(Input::default(), |feed| feed.take(&range))
                };
            }
            macro_rules! output {
                ($drain:ident) => {
                    match $drain {
                        Some(drain) if writes => drain.open(&self.fence, &range),
                        _ => Output::cached(&mut []),
                    }
                };
            }
            let noise = if writes {
                noise.take(position, count, self.noise_buffer)
            } else {
                BlockNoise::NONE
            };
            work(Block {
                inputs: [input!(a), input!(b), input!(c)],
                outputs: [output!(first), output!(second)],
                noise,
                range,
            });
            for drain in self.drains.iter_mut().flatten() {
                drain.sink.flush(isa, &self.fence, drain.buffer);
            }
            position += count;
            self.until_poll = self.until_poll.saturating_sub(count * self.shared.weight);
        }
    }

    #[inline]
    fn is_interrupted(&mut self) -> bool {
        let interrupted = &self.shared.interrupted;
        if self.until_poll == 0 && !interrupted.load(Relaxed) {
            self.until_poll = BETWEEN_POLLS;
            if let Some(interrupt) = self.interrupt {
                // The callback may run the host's code, which expects its own floating-point
                // settings and may read the output.
                drop(StoreFence);
                self.environment.suspended(|| interrupted.store(interrupt(), Relaxed));
            }
        }
        interrupted.load(Relaxed)
    }
}
