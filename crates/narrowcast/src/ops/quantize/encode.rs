//! The loops that quantize a tensor.

use std::ops::Range;

use narrowcast_core::{Overflow, Rounding};

use super::scale::{self, Ceiling, Coder};
use super::tiling::{BLOCK, Tiling, cut};
use super::{Quantize, ScaleRule, Scheme};
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::{fill_noise, in_order, leaves_cache, with_buffers, workers};
use crate::kernel::scaled::{self, Elements, Groups, PADDING};
use crate::kernel::{Io, Pipeline, Spec};
use crate::ops::Options;
use crate::simd::{DefaultEnvironment, Isa, Output};
use crate::view::{Sink, Source, Target, View, ViewMut, Walk};

/// The most scales that a block has.
const GROUPS: usize = BLOCK / 16;

pub(super) fn amax(options: &Options, view: &View<'_>) -> f32 {
    let (source, isa, mut amax) = (Source::row_major(view), options.isa, 0u32);
    let work = |task: Range<usize>| {
        let _environment = DefaultEnvironment::enter();
        with_buffers([4 * BLOCK.min(task.len())], |[buffer]| largest(isa, &source, task, buffer))
    };
    // Magnitudes order as their bits do, whatever the caller's floating-point settings.
    let collect = |largest: f32| amax = amax.max(largest.to_bits());
    in_order(workers(options.threads, view.len()), cut(0..view.len(), 1 << 18), work, collect);
    f32::from_bits(amax)
}

/// The largest finite magnitude in `range`.
fn largest(isa: Isa, source: &Source<'_>, range: Range<usize>, buffer: &mut [u8]) -> f32 {
    if let Some(bytes) =
        source.row(range.start).and_then(|row| row.get(..source.dtype().bytes(range.len())))
    {
        return scaled::finite_max(isa, source.dtype(), bytes);
    }
    cut(range, BLOCK).fold(0.0, |amax, block| {
        amax.max(scaled::finite_max(
            isa,
            source.dtype(),
            source.read(isa, block.start, block.len(), buffer),
        ))
    })
}

pub(super) fn run(
    quantize: &Quantize,
    view: &View<'_>,
    codes: &mut ViewMut<'_>,
    scales: &mut ViewMut<'_>,
) -> Result<Option<f32>> {
    let Quantize { ref options, scheme, rule, scale_dtype, .. } = *quantize;
    let indices = options.indices(view.shape())?.map(|indices| indices.walk(view.shape()));
    let _environment = DefaultEnvironment::enter();
    let whole = if scheme.needs_amax() {
        quantize.amax.unwrap_or_else(|| amax(options, view))
    } else {
        0.0
    };
    let global = scheme.has_global_scale().then(|| scale::global(whole));
    let lone_scale = scale::fp8(whole, scale_dtype);
    if scheme == Scheme::Fp8Tensor || view.is_empty() && !scales.is_empty() {
        scales.copy_from(&View::scalar(&lone_scale).broadcast(scales.shape())?)?;
    }
    if view.is_empty() {
        return Ok(global);
    }
    let (isa, element) = (options.isa, scheme.element_dtype());
    let coder = Coder::new(isa, scheme, global.unwrap_or(1.0));
    let to_f32 = |dtype| Pipeline::cast(dtype, Spec::exact(isa, DType::F32));
    let job = Job {
        isa,
        rule,
        scale_dtype,
        tiling: Tiling::new(scheme, view.shape()),
        source: Source::row_major(view),
        prefetch: leaves_cache(view.len(), view.dtype().bits()),
        indices,
        coder,
        ceiling: Ceiling::new(view.dtype(), &coder),
        widen: to_f32(view.dtype()),
        to_odd: Pipeline::to_odd_f32(isa),
        encode: Pipeline::cast(
            DType::F32,
            Spec::new(isa, element, options.rounding, Overflow::Saturate),
        ),
        decode: to_f32(element),
    };
    let (mut codes, mut scales) = (Target::row_major(codes), Target::row_major(scales));
    let (mut codes, mut scales) = (codes.sink(), scales.sink());
    let tasks = job.tiling.tasks().map(|task| {
        let count = if scheme == Scheme::Fp8Tensor { 0 } else { job.tiling.scales(&task).len() };
        (codes.split_off_front(element.bytes(task.len())), scales.split_off_front(count), task)
    });
    let work = |(codes, scales, task): (Sink<'_>, Sink<'_>, Range<usize>)| {
        let block = BLOCK.min(task.len().next_multiple_of(PADDING));
        let search = if rule == ScaleRule::Best { 4 } else { 0 };
        let widths = [4, 4, 2, 4, 8, search, 1, 2];
        with_buffers(
            widths.map(|width| width * block),
            |[input, values, noise, quotients, wide, targets, output, scratch]| {
                let environment = DefaultEnvironment::enter();
                let space = Space { quotients, wide, targets, output, scratch };
                let mut worker =
                    Worker { job: &job, environment, codes, scales, input, values, noise, space };
                match scheme {
                    Scheme::Fp8Tensor => {
                        job.tiling.blocks(task).for_each(|block| worker.given(block, &[lone_scale]))
                    }
                    Scheme::Fp8Channel | Scheme::Fp8Block => worker.bands(task),
                    _ => job.tiling.blocks(task).for_each(|block| worker.groups(block)),
                }
            },
        );
    };
    in_order(workers(options.threads, view.len()), tasks, work, drop);
    Ok(global)
}

struct Job<'a> {
    isa: Isa,
    rule: ScaleRule,
    scale_dtype: DType,
    tiling: Tiling,
    source: Source<'a>,
    prefetch: bool,
    indices: Option<Walk>,
    coder: Coder,
    ceiling: Ceiling,
    widen: Pipeline,
    to_odd: Pipeline,
    encode: Pipeline,
    decode: Pipeline,
}

/// Buffers for the steps between a block's values and its codes.
struct Space<'a> {
    quotients: &'a mut [u8],
    wide: &'a mut [u8],
    /// The values in the units in which `Best` compares errors.
    targets: &'a mut [u8],
    output: &'a mut [u8],
    scratch: &'a mut [u8],
}

struct Worker<'a> {
    job: &'a Job<'a>,
    environment: DefaultEnvironment,
    codes: Sink<'a>,
    scales: Sink<'a>,
    input: &'a mut [u8],
    values: &'a mut [u8],
    noise: &'a mut [u8],
    space: Space<'a>,
}

impl Worker<'_> {
    /// Takes each row of tiles twice: for its scales, and for its codes.
    fn bands(&mut self, task: Range<usize>) {
        let Job { isa, tiling, ref source, .. } = *self.job;
        let mut scales = vec![0f32; tiling.scale_columns()];
        for band in cut(task, tiling.band()) {
            scales.fill(0.0);
            for row in cut(band.clone(), tiling.columns) {
                for (amax, tile) in scales.iter_mut().zip(cut(row, tiling.tile_columns)) {
                    *amax = amax.max(largest(isa, source, tile, self.input));
                }
            }
            for scale in &mut scales {
                *scale = scale::fp8(*scale, self.job.scale_dtype);
                let fill = |output: Output<'_>| output.bytes.copy_from_slice(&scale.to_ne_bytes());
                self.scales.write(isa, &self.environment, 1, self.space.output, fill);
            }
            let first = tiling.scales(&band).start;
            for block in tiling.blocks(band) {
                let used = tiling.scales(&block);
                self.given(block, &scales[used.start - first..used.end - first]);
            }
        }
    }

    /// Quantizes a block whose scales are known.
    fn given(&mut self, block: Range<usize>, scales: &[f32]) {
        let job = self.job;
        let values = job.values(&block, self.input, self.values);
        let noise = job.noise(&block, self.noise);
        job.quotients(values, scales, &mut self.space);
        job.write(block.len(), noise, &mut self.codes, &self.environment, &mut self.space);
    }

    /// Quantizes a block of small groups, choosing their scales.
    fn groups(&mut self, block: Range<usize>) {
        let job = self.job;
        let values = job.values(&block, self.input, self.values);
        let noise = job.noise(&block, self.noise);
        let (group, mut scales, mut codes) = (job.tiling.tile_columns, [0.0; GROUPS], [0; GROUPS]);
        let count = values.len() / 4 / group;
        let (scales, codes) = (&mut scales[..count], &mut codes[..count]);
        scaled::maxima(
            job.isa,
            values,
            group,
            scales,
            job.prefetch && job.source.dtype() == DType::F32,
        );
        job.coder.choose(job.rule, scales, codes);
        if job.rule == ScaleRule::Best {
            job.search(block.len(), values, noise, codes, &mut self.space);
        }
        job.coder.decode(codes, scales);
        self.scales.write(
            job.isa,
            &self.environment,
            block.len().div_ceil(group),
            self.space.output,
            |output| {
                output.bytes.iter_mut().zip(&*codes).for_each(|(byte, &code)| *byte = code as u8);
            },
        );
        job.quotients(values, scales, &mut self.space);
        job.write(block.len(), noise, &mut self.codes, &self.environment, &mut self.space);
    }
}

impl Job<'_> {
    /// A block as f32, padded with zeros.
    fn values<'a>(
        &'a self,
        block: &Range<usize>,
        input: &'a mut [u8],
        values: &'a mut [u8],
    ) -> &'a [u8] {
        let (count, padded) = (block.len(), block.len().next_multiple_of(PADDING));
        let input = self.source.read(self.isa, block.start, count, input);
        if self.source.dtype() == DType::F32 && count == padded {
            return input;
        }
        let output = Output::cached(values);
        self.widen.run(
            Io { count, inputs: [input, &[]], noise: &[], output, prefetch: self.prefetch },
            &mut [],
        );
        values[4 * count..4 * padded].fill(0);
        &values[..4 * padded]
    }

    fn noise<'a>(&self, block: &Range<usize>, buffer: &'a mut [u8]) -> &'a [u8] {
        fill_noise(&self.encode.spec, self.indices.as_ref(), block.start, block.len(), buffer)
    }

    fn groups<'a>(&self, values: &'a [u8], scales: &'a [f32]) -> Groups<'a> {
        let group = if scales.len() == 1 { BLOCK } else { self.tiling.tile_columns };
        Groups { values, group, scales, global: self.coder.global }
    }

    /// Fills `space.quotients` with f32 values that round as the exact quotients do.
    fn quotients(&self, values: &[u8], scales: &[f32], space: &mut Space<'_>) {
        let (isa, groups, rounding) =
            (self.isa, self.groups(values, scales), self.encode.spec.rounding);
        let nearest = matches!(rounding, Rounding::NearestEven | Rounding::NearestAway);
        let done = if self.coder.powers_of_two {
            let ignores_tiny = !matches!(rounding, Rounding::Up | Rounding::Down | Rounding::Odd);
            ignores_tiny.then(|| groups.shift(isa, space.quotients)).is_some()
        } else {
            let safe = if groups.global == 1.0 {
                scaled::moderate(scales)
            } else {
                scaled::moderate(&[groups.global])
            };
            nearest && safe && groups.approach(isa, space.quotients)
        };
        if !done {
            groups.divide(isa, space.wide);
            self.to_odd.run_cached(values.len() / 4, space.wide, &[], space.quotients, &mut []);
        }
        if !self.ceiling.clears(isa, scales) {
            let quotients =
                space.quotients[..values.len()].as_chunks_mut().0.chunks_mut(groups.group);
            for (quotients, &scale) in quotients.zip(scales) {
                let limit = self.ceiling.limit(scale);
                for quotient in quotients {
                    let limited = f32::from_ne_bytes(*quotient).clamp(-limit, limit);
                    *quotient = if scale.is_nan() { [0; 4] } else { limited.to_ne_bytes() };
                }
            }
        }
    }

    fn write(
        &self,
        count: usize,
        noise: &[u8],
        codes: &mut Sink<'_>,
        environment: &DefaultEnvironment,
        space: &mut Space<'_>,
    ) {
        codes.write(
            self.isa,
            environment,
            self.encode.spec.target.bytes(count),
            space.output,
            |output| {
                let io =
                    Io { count, inputs: [space.quotients, &[]], noise, output, prefetch: false };
                self.encode.run(io, space.scratch);
            },
        );
    }

    /// Moves each of `codes` to the nearby one with the least squared error.
    fn search(
        &self,
        count: usize,
        values: &[u8],
        noise: &[u8],
        codes: &mut [i32],
        space: &mut Space<'_>,
    ) {
        let (isa, coder, groups) = (self.isa, &self.coder, codes.len());
        let ([mut start, mut tried], mut least) = ([[0; GROUPS]; 2], [f32::INFINITY; GROUPS]);
        let [mut units, mut scales, mut limits, mut errors] = [[1.0; GROUPS]; 4];
        let (start, tried, scales) =
            (&mut start[..groups], &mut tried[..groups], &mut scales[..groups]);
        start.copy_from_slice(codes);
        // Errors are taken in units that keep their squares within f32.
        if coder.powers_of_two {
            coder.decode(start, &mut units);
        }
        self.groups(values, &units[..groups]).shift(isa, space.targets);
        for distance in coder.candidates() {
            coder.step(start, distance, tried);
            coder.decode(tried, scales);
            let elements = if self.encode.spec.rounding != Rounding::NearestEven {
                self.quotients(values, scales, space);
                self.encode.run_cached(count, space.quotients, noise, space.output, space.scratch);
                self.decode.run_cached(count, space.output, &[], space.quotients, space.scratch);
                Elements::Given(space.quotients)
            } else {
                limits[..groups].fill(coder.element.max_value() as f32);
                if !self.ceiling.clears(isa, scales) {
                    limits
                        .iter_mut()
                        .zip(&*scales)
                        .for_each(|(limit, &scale)| *limit = self.ceiling.limit(scale));
                }
                Elements::Nearest(coder.element, &limits)
            };
            if coder.powers_of_two {
                scales.iter_mut().zip(&units).for_each(|(scale, unit)| *scale /= unit);
            }
            scaled::errors(
                isa,
                self.groups(&space.targets[..values.len()], scales),
                elements,
                &mut errors,
            );
            scaled::keep_better(isa, [&mut errors, &mut least], tried, codes);
        }
    }
}
