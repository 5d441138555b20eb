//! The loops that make a loss report. They run in row-major order, in blocks and tasks of fixed
//! lengths, which is what fixes the order of the sums.

use narrowcast_core::raw::IntegerEncoder;

use super::options::same_shape;
use super::{Loss, Options};
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::{Dealer, in_order, with_buffers, workers};
use crate::kernel::loss::{LANES, Sums, regular_sums, sums};
use crate::kernel::{Draws, Io, Pipeline, Spec};
use crate::simd::{DefaultEnvironment, Isa, Output, PREFETCH};
use crate::view::{Sink, Source, Target, View, ViewMut};

const BLOCK: usize = 1024;
const TASK: usize = 1 << 17;

/// Casts `source` to `dtype`, into `output` if there is one, and reports the loss.
pub(super) fn measure_cast(
    options: &Options,
    source: &View<'_>,
    dtype: DType,
    output: Option<&mut ViewMut<'_>>,
) -> Result<Loss> {
    Options::check_overflow(options.overflow, dtype)?;
    let dtype = if dtype.is_packed() && output.is_none() { DType::E2M1 } else { dtype };
    output.iter().try_for_each(|output| same_shape(source.shape(), output.shape()))?;
    let indices = options.indices(source.shape())?.map(|indices| indices.walk(source.shape()));
    let (len, isa) = (source.len(), options.isa);
    if len == 0 {
        return Ok(Loss::default());
    }
    let pipeline = Pipeline::cast(source.dtype(), options.spec(dtype));
    let dealer = Dealer::new(&pipeline.spec, indices.as_ref());
    let meter = Meter::new(isa, [source.dtype(), dtype], Some(&pipeline.spec));
    let mut source = Source::row_major(source);
    let mut target = output.map(Target::row_major);
    target.iter_mut().for_each(|target| source.detach_from(target));
    let mut sink = target.as_mut().map(Target::sink);
    let tasks = tasks(len)
        .map(|(start, len)| (start, len, sink.as_mut().map(|sink| sink.split_off_front(len))));
    let work = |(start, len, mut sink): (usize, usize, Option<Sink<'_>>)| {
        let environment = DefaultEnvironment::enter();
        let widths = [8, 2, 8, 8, pipeline.scratch_width(), Meter::WIDTH];
        sum_blocks(
            start,
            len,
            widths,
            |position, count, [input, noise, result, output, scratch, space]| {
                let input = source.read(isa, position, count, input);
                let noise = dealer.deal(position, count, noise);
                let result = &mut result[..dtype.bytes(count)];
                let io = Io {
                    count,
                    inputs: [input, &[]],
                    noise,
                    output: Output::cached(result),
                    prefetch: PREFETCH,
                };
                pipeline.run(io, scratch);
                if let Some(sink) = &mut sink {
                    sink.write(isa, &environment, count, output, |output| {
                        output.into_bytes().copy_from_slice(result)
                    });
                }
                meter.block(count, [input, result], noise, space)
            },
        )
    };
    let (_environment, mut total) = (DefaultEnvironment::enter(), Loss::default());
    in_order(workers(options.threads, len), tasks, work, |loss| total = total.merge(loss));
    Ok(total)
}

pub(super) fn measure_pair(
    options: &Options,
    original: &View<'_>,
    converted: &View<'_>,
) -> Result<Loss> {
    same_shape(original.shape(), converted.shape())?;
    let (len, isa) = (original.len(), options.isa);
    let meter = Meter::new(isa, [original.dtype(), converted.dtype()], None);
    let sources = [Source::row_major(original), Source::row_major(converted)];
    let work = |(start, len)| {
        let _environment = DefaultEnvironment::enter();
        sum_blocks(start, len, [8, 8, Meter::WIDTH], |position, count, [a, b, space]| {
            let pair = [
                sources[0].read(isa, position, count, a),
                sources[1].read(isa, position, count, b),
            ];
            meter.block(count, pair, Draws::NONE, space)
        })
    };
    let (_environment, mut total) = (DefaultEnvironment::enter(), Loss::default());
    in_order(workers(options.threads, len), tasks(len), work, |loss| total = total.merge(loss));
    Ok(total)
}

fn tasks(len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len).step_by(TASK).map(move |start| (start, TASK.min(len - start)))
}

/// Adds up `measure` over the blocks of a task, with buffers of `widths` bytes for each element.
fn sum_blocks<const N: usize>(
    start: usize,
    len: usize,
    widths: [usize; N],
    mut measure: impl FnMut(usize, usize, [&mut [u8]; N]) -> Loss,
) -> Loss {
    let block = BLOCK.min(len.next_multiple_of(LANES));
    with_buffers(widths.map(|width| width * block), |mut buffers| {
        (0..len).step_by(BLOCK).fold(Loss::default(), |total, done| {
            let buffers = buffers.each_mut().map(|buffer| &mut **buffer);
            total.merge(measure(start + done, BLOCK.min(len - done), buffers))
        })
    })
}

/// Compares blocks of inputs and results.
struct Meter<'a> {
    isa: Isa,
    dtypes: [DType; 2],
    /// Where both types fit.
    to_f32: Option<[Pipeline; 2]>,
    to_f64: [Pipeline; 2],
    /// The cast that made the results, if it is known.
    cast: Option<&'a Spec>,
    /// Inputs within this cannot have overflowed.
    range: (f64, f64),
}

impl<'a> Meter<'a> {
    /// Three f64 and what decoding needs, for each element.
    const WIDTH: usize = 3 * 8 + 2 * 4;

    fn new(isa: Isa, dtypes: [DType; 2], cast: Option<&'a Spec>) -> Self {
        let to = |wide| dtypes.map(|dtype| Pipeline::cast(dtype, Spec::nearest(isa, wide)));
        let (to_f32, to_f64) =
            (dtypes.iter().all(|dtype| dtype.fits_f32()).then(|| to(DType::F32)), to(DType::F64));
        let range = cast.map_or(DType::F64, |spec| spec.target).range();
        Self { isa, dtypes, to_f32, to_f64, cast, range }
    }

    fn block(&self, count: usize, pair: [&[u8]; 2], noise: Draws<'_>, space: &mut [u8]) -> Loss {
        if let Some(sums) = self.regular_block(count, pair, space) {
            return report(count, &sums);
        }
        let padded = 8 * count.next_multiple_of(LANES);
        let (inputs, space) = space.split_at_mut(padded);
        let (results, space) = space.split_at_mut(padded);
        let (errors, scratch) = space.split_at_mut(padded);
        for (side, values) in [&mut *inputs, &mut *results].into_iter().enumerate() {
            self.to_f64[side].run_cached(count, pair[side], Draws::NONE, values, scratch);
            values[8 * count..].fill(0);
        }
        let exact = |side: usize, index: usize, value: f64| {
            split(self.dtypes[side], pair[side], index, value)
        };
        let elements = || doubles(inputs).zip(doubles(results)).take(count).enumerate();
        let has_long_integers =
            self.dtypes.iter().any(|dtype| matches!(dtype, DType::U64 | DType::I64));
        let errors = &mut errors[..if has_long_integers { padded } else { 0 }];
        errors.fill(0);
        for (error, (index, (input, result))) in errors.as_chunks_mut().0.iter_mut().zip(elements())
        {
            let (input, result) = (exact(0, index, input), exact(1, index, result));
            *error = ((input.0 - result.0) as f64 + (input.1 - result.1)).to_ne_bytes();
        }
        let sums = sums(self.isa, [inputs, results, errors], self.range);
        let mut loss = report(count, &sums);
        if sums.irregular {
            for (index, (input, result)) in elements() {
                let noise = noise.at(index);
                // The largest 64-bit integers round up to an f64 that their type lacks.
                let rounded_up = has_long_integers
                    && exact(0, index, input).0 < input as i128
                    && input.abs() < 1e20;
                let bounded = if rounded_up { input.next_down() } else { input };
                let overflowed = input.is_finite() && self.overflows(bounded, result, noise);
                loss.nan += u64::from(input.is_nan());
                loss.infinite += u64::from(input.is_infinite());
                loss.overflowed += u64::from(overflowed);
                loss.underflowed -= u64::from(overflowed && result == 0.0);
            }
        }
        loss
    }

    /// The quick way, for whole vectors of finite values that f32 holds and that cannot overflow.
    fn regular_block<'b>(
        &self,
        count: usize,
        mut pair: [&'b [u8]; 2],
        space: &'b mut [u8],
    ) -> Option<Sums> {
        let to_f32 = self.to_f32.as_ref().filter(|_| count.is_multiple_of(LANES))?;
        let (values, scratch) = space.split_at_mut(8 * count);
        for (side, values) in values.chunks_exact_mut(4 * count).enumerate() {
            if self.dtypes[side] != DType::F32 {
                to_f32[side].run_cached(count, pair[side], Draws::NONE, values, scratch);
                pair[side] = values;
            }
        }
        regular_sums(self.isa, pair, self.range)
    }

    #[inline]
    fn overflows(&self, input: f64, result: f64, noise: u16) -> bool {
        match self.cast {
            None => !result.is_finite(),
            Some(_) if (self.range.0..=self.range.1).contains(&input) => false,
            Some(spec) if spec.target.is_float() => spec.encoder.encode(input, noise).overflowed,
            Some(&Spec { target, rounding, .. }) => {
                let encoder =
                    IntegerEncoder::new(target.bits(), target.is_signed(), rounding, false);
                encoder.encode(input, noise).overflowed
            }
        }
    }
}

/// Element `index` of `bytes`, whose nearest f64 is `value`, as the sum of an integer and a rest.
fn split(dtype: DType, bytes: &[u8], index: usize, value: f64) -> (i128, f64) {
    match dtype {
        DType::I64 => (i64::from_ne_bytes(bytes.as_chunks().0[index]).into(), 0.0),
        DType::U64 => (u64::from_ne_bytes(bytes.as_chunks().0[index]).into(), 0.0),
        _ if value.abs() < 1e30 => (value as i128, value.fract()),
        _ => (0, value),
    }
}

fn report(count: usize, sums: &Sums) -> Loss {
    Loss {
        count: count as u64,
        underflowed: sums.zeroed,
        max_abs_error: sums.max_error,
        max_abs_input: sums.max_input,
        signal: sums.signal,
        noise: sums.noise,
        ..Loss::default()
    }
}

fn doubles(bytes: &[u8]) -> impl Iterator<Item = f64> {
    bytes.as_chunks().0.iter().map(|&bytes| f64::from_ne_bytes(bytes))
}
