//! The one driver of every bulk operation: it cuts inputs and outputs into blocks, shares them among
//! threads, and folds the results in order.
//!
//! It alone knows about plans, aliasing, streaming stores, threads, interruption, noise, scratch
//! memory and the floating-point environment. An operation says what to do with a block.

mod feed;
mod grouping;
mod noise;
pub(crate) mod optim;
pub(crate) mod reduce;
mod scratch;
mod task;
mod threads;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use narrowcast_core::Rounding;
use narrowcast_core::raw::Noise;
use smallvec::SmallVec;

use self::feed::Supply;
use self::grouping::TASK;
pub(crate) use self::grouping::{Cuts, Grouping, cut};
use self::noise::NoiseSupply;
pub(crate) use self::scratch::Scratch;
use self::scratch::with_scratch;
pub(crate) use self::task::{Block, Task};
use self::task::{Lengths, Shared, Sinks};
use self::threads::{THREADED, in_order, workers};
pub use self::threads::{available_threads, threads_from_env};
use crate::error::{Result, ensure};
use crate::kernel::{BlockNoise, Io, Kernel};
use crate::simd::{DefaultEnvironment, INPUTS, Input, Isa, Output, PREFETCH, Stores};
use crate::view::{Indices, Sink, Source, View, ViewMut, Walk, as_one_block, in_memory_order};

/// The most outputs that a job has.
const OUTPUTS: usize = 2;

/// A job that moves more bytes than this is taken to leave the cache.
const CACHE_BYTES: usize = 16 << 20;

/// The bytes of buffers for a block, which stay in the first-level cache.
const BLOCK_BYTES: usize = 8 << 10;

/// The bytes of buffers for a block of a transposed loop, which needs long runs in both directions.
const TILE_BYTES: usize = 64 << 10;

/// Where a job runs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Execution {
    pub isa: Isa,
    /// The most to use, or 0 for all.
    pub threads: usize,
    /// Asked now and then, on the caller's thread, whether to stop.
    pub interrupt: Option<fn() -> bool>,
}

/// The operands of a job, in the order in which it visits them.
pub(crate) struct Job<'a> {
    execution: Execution,
    len: usize,
    /// The elements that are read for each position.
    weight: usize,
    lengths: Lengths,
    inputs: SmallVec<[(Source<'a>, Option<Grouping>); INPUTS]>,
    outputs: Sinks<'a>,
    rounding: Rounding,
    indices: Option<Walk>,
}

impl<'a> Job<'a> {
    /// A job on `len` elements, in blocks that `cuts` fixes or else as long as the layouts allow.
    pub fn new(execution: Execution, len: usize, cuts: Option<Cuts>) -> Self {
        let lengths = cuts.map_or(Lengths::Free(BLOCK_BYTES), Lengths::Fixed);
        let (inputs, outputs, rounding) = Default::default();
        Self { execution, len, weight: 1, lengths, inputs, outputs, rounding, indices: None }
    }

    /// Has each position count as `elements` elements, for threads and interruption.
    fn weigh(&mut self, elements: usize) -> &mut Self {
        self.weight = elements.max(1);
        self
    }

    /// Adds an input with a value for each element, or for each group.
    pub fn input(&mut self, source: Source<'a>, grouping: Option<Grouping>) -> &mut Self {
        assert!(self.inputs.len() < INPUTS, "a job has few inputs");
        self.inputs.push((source, grouping));
        self
    }

    /// Adds an output with a value for each element, or for each group.
    pub fn output(&mut self, sink: Sink<'a>, grouping: Option<Grouping>) -> &mut Self {
        let free = self.outputs.iter_mut().find(|output| output.is_none());
        *free.expect("a job has few outputs") = Some((sink, grouping));
        self
    }

    /// Gives blocks the noise of `indices`, if `rounding` is stochastic.
    pub fn noise(&mut self, rounding: Rounding, indices: Option<Walk>) -> &mut Self {
        (self.rounding, self.indices) = (rounding, indices);
        self
    }

    /// Runs `kernel` on every block.
    pub fn map(&mut self, kernel: &Kernel<'_>) -> Result<()> {
        self.fold(|task| task.run(|block| kernel.run(block.into_io())), drop)
    }

    /// Runs `work` on each task, and gives the results to `merge` in the order of the tasks. With
    /// fixed cuts, the tasks are the same for any number of threads.
    pub fn fold<R: Send>(
        &mut self,
        work: impl Fn(&mut Task<'_>) -> R + Sync,
        mut merge: impl FnMut(R),
    ) -> Result<()> {
        self.prepare_outputs();
        let Self { execution: Execution { isa, threads, interrupt }, len, weight, lengths, .. } =
            *self;
        let (inputs, noise) =
            (&self.inputs, NoiseSupply::new(isa, self.rounding, self.indices.as_ref()));
        let shared =
            Shared { isa, inputs, noise, lengths, weight, interrupted: AtomicBool::new(false) };
        let workers = workers(threads, len.saturating_mul(weight));
        let task = match lengths {
            Lengths::Fixed(cuts) => cuts.task,
            Lengths::Free(_) if workers == 1 => len,
            Lengths::Free(_) => TASK.max((len / workers / 16).next_power_of_two()),
        };
        let tasks =
            cut(0..len, task).take_while(|_| !shared.interrupted.load(Relaxed)).map(|range| {
                let sinks = self.outputs.each_mut().map(|output| {
                    let (sink, grouping) = output.as_mut()?;
                    let len =
                        grouping.map_or(range.len(), |grouping| grouping.values(&range).len());
                    Some((sink.split_off_front(len), *grouping))
                });
                (range, sinks)
            });
        let run = |share, is_caller: bool| {
            let (mut share, mut result) = (Some(share), None);
            with_scratch(shared.most_scratch(len), &mut |scratch| {
                let interrupt = interrupt.filter(|_| is_caller);
                result = share
                    .take()
                    .map(|share| work(&mut Task::new(&shared, share, interrupt, scratch)));
            });
            result
        };
        in_order(workers, tasks, run, |result| {
            let _environment = DefaultEnvironment::enter();
            result.into_iter().for_each(&mut merge);
        });
        ensure!(!shared.interrupted.load(Relaxed), Interrupted, "the call was interrupted");
        Ok(())
    }

    /// Sets inputs apart from an output that they coincide with, and chooses how the first is stored.
    fn prepare_outputs(&mut self) {
        for (sink, _) in self.outputs.iter_mut().flatten() {
            self.inputs.iter_mut().for_each(|(source, _)| source.detach_from(sink));
        }
        let Some((sink, _)) = &mut self.outputs[0] else { return };
        let (mut bytes, mut run) = (sink.dtype().bytes(sink.len()), self.len);
        for (source, _) in &self.inputs {
            if let Supply::Rows = Supply::of(source, self.len) {
                run = run.min(source.row_len());
            }
            bytes = bytes
                .saturating_add(source.len().min(self.len).saturating_mul(source.dtype().unit()));
        }
        match self.lengths {
            _ if bytes <= CACHE_BYTES => {}
            Lengths::Free(_) => sink.stream(Stores::StreamedLines, run),
            // A block that ended within a step would end with plain stores in a streamed line.
            Lengths::Fixed(cuts) if cuts.rows.is_multiple_of(64) => {
                sink.stream(Stores::StreamedInOrder, run)
            }
            Lengths::Fixed(_) => {}
        }
    }
}

/// Runs `kernel` over `output`, to which the inputs broadcast, in the order that suits memory.
pub(crate) fn map(
    execution: Execution,
    kernel: &Kernel<'_>,
    inputs: &[&View<'_>],
    output: &mut ViewMut<'_>,
    (rounding, indices): (Rounding, Option<Indices>),
) -> Result<()> {
    let bits = inputs.iter().map(|view| view.dtype().bits()).sum::<u32>() + output.dtype().bits();
    let streams = output.len().saturating_mul(bits as usize) / 8 > CACHE_BYTES;
    in_memory_order(inputs, output, indices, streams, &mut |part| {
        let mut job = Job::new(execution, part.output.len(), None);
        if part.in_strips {
            job.lengths = Lengths::Free(TILE_BYTES);
        }
        job.inputs.extend(part.inputs.into_iter().map(|source| (source, None)));
        job.output(part.output, None).noise(rounding, part.indices).map(kernel)
    })
}

/// As `map` for a small job on contiguous views, which needs no plan. Its first element has the
/// stochastic index `offset`. Returns whether the job was such a one.
#[inline]
pub(crate) fn map_at_once(
    kernel: &Kernel<'_>,
    inputs: &[&View<'_>],
    output: &mut ViewMut<'_>,
    (rounding, offset): (Rounding, u64),
) -> bool {
    let count = output.len();
    let (noise, limit) = match rounding {
        Rounding::Stochastic { seed } => BlockNoise::counted(Noise::new(seed), offset),
        _ => (BlockNoise::NONE, usize::MAX),
    };
    if count >= THREADED || count > limit {
        return false;
    }
    let Some((inputs, output)) = as_one_block(inputs, output) else { return false };
    let _environment = DefaultEnvironment::enter();
    let inputs = inputs.map(|bytes| Input { bytes, ahead: PREFETCH });
    kernel.run(Io { count, inputs, noise, output: Output::cached(output) });
    true
}

/// Shares `0..len` among threads in pieces of `piece` positions, each of which stands for `weight`
/// elements of work. It gives the first error.
pub(crate) fn for_each_piece(
    execution: Execution,
    [len, piece]: [usize; 2],
    weight: usize,
    work: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
) -> Result<()> {
    let mut outcome = Ok(());
    Job::new(execution, len, Some(Cuts::of_blocks(piece, 1))).weigh(weight).fold(
        |task| {
            let mut outcome = Ok(());
            task.run(|block| outcome = work(block.range));
            outcome
        },
        |own| outcome = std::mem::replace(&mut outcome, Ok(())).and(own),
    )?;
    outcome
}

/// Runs `work`, such as filling a table for a job, in the floating-point environment that jobs have.
pub(crate) fn in_default_environment<R>(work: impl FnOnce() -> R) -> R {
    let _environment = DefaultEnvironment::enter();
    work()
}
