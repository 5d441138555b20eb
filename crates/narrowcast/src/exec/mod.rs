//! Runs a pipeline over views: in blocks that fit the cache, and on threads.

mod draws;
mod feed;
mod scratch;
mod threads;

use smallvec::SmallVec;

pub(crate) use self::draws::Dealer;
use self::feed::{Feed, Supply};
pub(crate) use self::scratch::with_buffers;
use self::threads::THREADED;
pub use self::threads::available_threads;
pub(crate) use self::threads::{in_order, workers};
use crate::kernel::{Draws, Io, Pipeline};
use crate::simd::{DefaultEnvironment, Output, PREFETCH};
use crate::view::{Plan, Sink, Source, Target, View, ViewMut, Walk, as_one_block};

/// A job that moves more bytes than this is taken to leave the cache.
const CACHE_BYTES: usize = 16 << 20;

/// The bytes of buffers for a block, which stay in the first-level cache.
const BLOCK_BYTES: usize = 8 << 10;

/// The bytes of buffers for a block of a transposed loop, which needs long runs in both directions.
const TILE_BYTES: usize = 64 << 10;

/// The elements that a thread takes at a time.
const TASK: usize = 1 << 17;

/// Whether a job on `len` elements, with `bits` for each over all operands, leaves the cache.
pub(crate) fn leaves_cache(len: usize, bits: u32) -> bool {
    len.saturating_mul(bits as usize) / 8 > CACHE_BYTES
}

/// Runs `pipeline` over the views that `plan` was made from, in the order that suits memory.
pub(crate) fn run(
    pipeline: &Pipeline,
    mut plan: Plan,
    inputs: &[&View<'_>],
    output: &mut ViewMut<'_>,
    threads: usize,
) {
    if plan.len() == 0 {
        return;
    }
    plan.sort();
    let bits = inputs.iter().map(|view| view.dtype().bits()).sum::<u32>() + output.dtype().bits();
    let lead =
        if leaves_cache(plan.len(), bits) { Target::planned(output, &plan).lead() } else { 0 };
    let strips = plan.strips(lead);
    for part in strips.as_deref().unwrap_or(std::slice::from_ref(&plan)) {
        let mut target = Target::planned(output, part);
        let mut sources = SmallVec::<[Source<'_>; 2]>::new();
        for (input, view) in inputs.iter().enumerate() {
            sources.push(Source::planned(view, part, input));
            sources[input].detach_from(&mut target);
        }
        let indices = pipeline.spec.is_stochastic().then(|| part.indices());
        let job =
            Job { pipeline, sources: &sources, indices: indices.as_ref(), tiled: strips.is_some() };
        job.run(target.sink(), threads);
    }
}

/// Runs a small job of one stage on contiguous views, which needs no plan. Returns whether it was one.
#[inline]
pub(crate) fn run_at_once(
    pipeline: &Pipeline,
    inputs: &[&View<'_>],
    output: &mut ViewMut<'_>,
) -> bool {
    let count = output.len();
    if !pipeline.is_one_stage() || pipeline.spec.is_stochastic() || count >= THREADED {
        return false;
    }
    let Some((inputs, output)) = as_one_block(inputs, output) else { return false };
    let _environment = DefaultEnvironment::enter();
    let output = Output::cached(output);
    pipeline.run(Io { count, inputs, noise: Draws::NONE, output, prefetch: PREFETCH }, &mut []);
    true
}

/// Fills `sink` from `source`, in its order and on this thread. Stochastic rounding needs `indices`.
pub(crate) fn map(pipeline: &Pipeline, source: Source<'_>, indices: Option<&Walk>, sink: Sink<'_>) {
    Job { pipeline, sources: &[source], indices, tiled: false }.run(sink, 1);
}

struct Job<'a> {
    pipeline: &'a Pipeline,
    sources: &'a [Source<'a>],
    indices: Option<&'a Walk>,
    tiled: bool,
}

impl Job<'_> {
    fn run(&self, mut sink: Sink<'_>, threads: usize) {
        let len = sink.len();
        let bits = self.sources.iter().map(|source| source.dtype().bits()).sum::<u32>();
        if leaves_cache(len, bits + sink.dtype().bits()) {
            sink.stream();
        }
        let workers = workers(threads, len);
        let task =
            if workers == 1 { len } else { TASK.max((len / workers / 16).next_power_of_two()) };
        let tasks = std::iter::from_fn(|| {
            let position = len - sink.len();
            (sink.len() > 0).then(|| (position, sink.split_off_front(task.min(sink.len()))))
        });
        in_order(workers, tasks, |(position, sink)| self.task(position, sink), drop);
    }

    fn task(&self, mut position: usize, mut sink: Sink<'_>) {
        let (spec, environment) = (&self.pipeline.spec, DefaultEnvironment::enter());
        let supplies = [0, 1].map(|input| {
            self.sources.get(input).map(|source| (source, Supply::of(source, position, sink.len())))
        });
        let [a, b] =
            supplies.map(|supply| supply.map_or((0, 0), |(source, supply)| supply.buffer(source)));
        let dealer = Dealer::new(spec, self.indices);
        let needs =
            [a, b, dealer.buffer(), (self.pipeline.scratch_width(), 0), (sink.buffer_width(), 0)];
        let block = match needs.iter().map(|&(width, _)| width).sum::<usize>() {
            0 => usize::MAX,
            width => 1 << (if self.tiled { TILE_BYTES } else { BLOCK_BYTES } / width).ilog2(),
        };
        let block = block.min(sink.len());
        let lens = needs.map(|(width, extra)| width * block + extra);
        with_buffers(lens, |[a, b, noise, scratch, output]| {
            let mut feeds = [(supplies[0], a), (supplies[1], b)].map(|(supply, buffer)| {
                supply.map(|(source, supply)| Feed::new(spec.isa, source, supply, block, buffer))
            });
            while sink.len() > 0 {
                let most = feeds
                    .iter_mut()
                    .flatten()
                    .fold(block.min(dealer.limit(position)), |most, feed| {
                        most.min(feed.limit(position))
                    });
                let count = sink.limit(most);
                let inputs = feeds
                    .each_mut()
                    .map(|feed| feed.as_mut().map_or(&[][..], |feed| feed.take(position, count)));
                let noise = dealer.deal(position, count, noise);
                sink.write(spec.isa, &environment, count, output, |output| {
                    self.pipeline
                        .run(Io { count, inputs, noise, output, prefetch: PREFETCH }, scratch);
                });
                position += count;
            }
        });
    }
}
