//! Runs a pipeline over views: in blocks that fit the cache, and on threads.

mod feed;
mod scratch;
mod threads;

use narrowcast_core::Rounding;
use narrowcast_core::raw::Noise;
use smallvec::SmallVec;

use self::feed::{Feed, Supply};
pub(crate) use self::scratch::with_buffers;
use self::threads::THREADED;
pub use self::threads::available_threads;
pub(crate) use self::threads::{in_order, workers};
use crate::kernel::{Io, Pipeline, Spec, noise};
use crate::simd::{DefaultEnvironment, Output, PREFETCH};
use crate::view::{Plan, Sink, Source, Target, View, ViewMut, Walk, as_one_block};

/// A job that moves more bytes than this is taken to leave the cache.
const CACHE_BYTES: usize = 16 << 20;

/// The bytes of buffers for a block, which stay in the first-level cache.
const BLOCK_BYTES: usize = 8 << 10;

/// Memory idles while noise is made, so those blocks are short enough for prefetches to bridge.
const NOISY_BLOCK: usize = 1024;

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
    let strips =
        if plan.axes.len() > 1 { plan.strips(Target::planned(output, &plan).lead()) } else { None };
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
    pipeline.run(Io { count, inputs, noise: &[], output, prefetch: PREFETCH }, &mut []);
    true
}

/// Fills `sink` from `sources`, in their order. Stochastic rounding needs `indices`.
pub(crate) fn map(
    pipeline: &Pipeline,
    sources: &[Source<'_>],
    indices: Option<&Walk>,
    sink: Sink<'_>,
    threads: usize,
) {
    let indices = indices.filter(|_| pipeline.spec.is_stochastic());
    Job { pipeline, sources, indices, tiled: false }.run(sink, threads);
}

/// The noise of `len` elements from `position`, or nothing if the mode needs none.
pub(crate) fn fill_noise<'a>(
    spec: &Spec,
    indices: Option<&Walk>,
    position: usize,
    len: usize,
    buffer: &'a mut [u8],
) -> &'a [u8] {
    let (Rounding::Stochastic { seed }, Some(indices)) = (spec.rounding, indices) else {
        return &[];
    };
    let (generator, buffer) = (Noise::new(seed), &mut buffer[..2 * len]);
    indices.patches(position, len, |done, patch| {
        let rows = buffer[2 * done..].chunks_exact_mut(2 * patch.columns.len).take(patch.rows.len);
        for (row, bytes) in (0..).zip(rows) {
            let first = patch.offset.wrapping_add(patch.rows.stride.wrapping_mul(row));
            noise::fill(spec.isa, generator, first as u64, patch.columns.stride as u64, bytes);
        }
    });
    buffer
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
        let noise = if self.indices.is_some() { 2 } else { 0 };
        let (scratch, output) = (self.pipeline.scratch_width(), sink.buffer_width());
        let block = match a.0 + b.0 + noise + scratch + output {
            0 => usize::MAX,
            width if self.tiled => 1 << (TILE_BYTES / width).ilog2(),
            width => (1 << (BLOCK_BYTES / width).ilog2()).min(if noise > 0 {
                NOISY_BLOCK
            } else {
                usize::MAX
            }),
        };
        let block = block.min(sink.len());
        let lens =
            [a.0 * block + a.1, b.0 * block + b.1, noise * block, scratch * block, output * block];
        with_buffers(lens, |[a, b, noise, scratch, output]| {
            let mut feeds = [(supplies[0], a), (supplies[1], b)].map(|(supply, buffer)| {
                supply.map(|(source, supply)| Feed::new(spec.isa, source, supply, block, buffer))
            });
            while sink.len() > 0 {
                let most = feeds
                    .iter_mut()
                    .flatten()
                    .fold(block, |most, feed| most.min(feed.limit(position)));
                let count = sink.limit(most);
                let inputs = feeds
                    .each_mut()
                    .map(|feed| feed.as_mut().map_or(&[][..], |feed| feed.take(position, count)));
                let noise = fill_noise(spec, self.indices, position, count, noise);
                sink.write(spec.isa, &environment, count, output, |output| {
                    self.pipeline
                        .run(Io { count, inputs, noise, output, prefetch: PREFETCH }, scratch);
                });
                position += count;
            }
        });
    }
}
