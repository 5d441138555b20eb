//! Making a loss report. It goes in row-major order, in blocks and tasks of fixed lengths, which is
//! what fixes the order of its sums.

use narrowcast_core::Rounding;
use narrowcast_core::raw::{Encoder, IntegerEncoder};

use super::options::same_shape;
use super::{Loss, Options};
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::{Block, Cuts, Job, Scratch, Task};
use crate::kernel::loss::{LANES, STEP, Sums, regular_sums, sums};
use crate::kernel::{BlockNoise, Io, Kernel, Recipe};
use crate::simd::{Input, Isa, Output};
use crate::view::{Sink, Source, View, ViewMut};

const CUTS: Cuts = Cuts::even(1024);

/// Casts `source` to `dtype`, into `output` if there is one, and reports the loss.
pub(super) fn measure_cast(
    options: &Options,
    source: &View<'_>,
    dtype: DType,
    output: Option<&mut ViewMut<'_>>,
) -> Result<Loss> {
    let (stores, isa) = (output.is_some(), options.execution.isa);
    dtype.check_overflow(options.overflow)?;
    let dtype = if dtype.is_packed() && !stores { DType::E2M1 } else { dtype };
    let recipe = options.cast(source.dtype(), dtype)?;
    let mut job = Job::new(options.execution, source.len(), Some(CUTS));
    job.input(Source::row_major(source), None);
    if let Some(output) = output {
        same_shape(source.shape(), output.shape())?;
        job.output(Sink::row_major(output), None);
    }
    job.noise(options.rounding, options.row_major_indices(source.shape())?);
    let (cast, copy) = (Kernel::new(&recipe), Kernel::copy(isa, dtype));
    let meter = Meter::new(isa, [source.dtype(), dtype], Some(options.rounding));
    add_up(&mut job, |task| {
        let results = task.scratch.take::<u8>(dtype.bytes(task.longest()));
        let (mut wide, mut total) =
            (WideBlock::new(task.longest(), &mut task.scratch), Loss::default());
        task.run(|Block { range, inputs: [input, ..], noise, outputs: [output, ..] }| {
            let count = range.len();
            cast.run_cached(count, input.bytes, noise, results);
            let result = Input::cached(&results[..dtype.bytes(count)]);
            if stores {
                copy.run(Io::new(count, &[result], BlockNoise::NONE, output));
            }
            total = total.merge(meter.block(count, [input, result], noise, &mut wide));
        });
        total
    })
}

pub(super) fn measure_pair(
    options: &Options,
    original: &View<'_>,
    converted: &View<'_>,
) -> Result<Loss> {
    same_shape(original.shape(), converted.shape())?;
    let meter = Meter::new(options.execution.isa, [original.dtype(), converted.dtype()], None);
    let mut job = Job::new(options.execution, original.len(), Some(CUTS));
    job.input(Source::row_major(original), None).input(Source::row_major(converted), None);
    add_up(&mut job, |task| {
        let (mut wide, mut total) =
            (WideBlock::new(task.longest(), &mut task.scratch), Loss::default());
        task.run(|Block { range, inputs: [a, b, _], noise, .. }| {
            total = total.merge(meter.block(range.len(), [a, b], noise, &mut wide));
        });
        total
    })
}

pub(super) fn add_up(
    job: &mut Job<'_>,
    measure: impl Fn(&mut Task<'_>) -> Loss + Sync,
) -> Result<Loss> {
    let mut total = Loss::default();
    job.fold(measure, |loss| total = total.merge(loss))?;
    Ok(total)
}

/// The bytes of a block's f64 values, for the types and values that f32 lanes do not serve.
pub(super) struct WideBlock<'a> {
    inputs: &'a mut [u8],
    results: &'a mut [u8],
    errors: &'a mut [u8],
}

impl<'a> WideBlock<'a> {
    pub fn new(longest: usize, scratch: &mut Scratch<'a>) -> Self {
        let [inputs, results, errors] =
            [(); 3].map(|()| scratch.take(8 * longest.next_multiple_of(LANES)));
        Self { inputs, results, errors }
    }
}

/// Compares blocks of inputs and results.
pub(super) struct Meter {
    isa: Isa,
    dtypes: [DType; 2],
    to_f64: [Kernel<'static>; 2],
    /// The mode of the cast that made the results, if it is known.
    rounding: Option<Rounding>,
    /// Inputs within this cannot have overflowed.
    range: (f64, f64),
}

impl Meter {
    pub fn new(isa: Isa, dtypes: [DType; 2], rounding: Option<Rounding>) -> Self {
        let to_f64 = dtypes.map(|dtype| Kernel::new(&Recipe::cast(isa, dtype, DType::F64)));
        let range = if rounding.is_some() { dtypes[1] } else { DType::F64 }.range();
        Self { isa, dtypes, to_f64, rounding, range }
    }

    pub fn block(
        &self,
        count: usize,
        pair: [Input<'_>; 2],
        noise: BlockNoise<'_>,
        wide: &mut WideBlock<'_>,
    ) -> Loss {
        if count.is_multiple_of(STEP)
            && self.dtypes.iter().all(|dtype| dtype.fits_f32())
            && let Some(sums) = regular_sums(self.isa, self.dtypes, count, pair, self.range)
        {
            return report(count, &sums);
        }
        let padded = 8 * count.next_multiple_of(LANES);
        let (inputs, results) = (&mut wide.inputs[..padded], &mut wide.results[..padded]);
        for (side, values) in [&mut *inputs, &mut *results].into_iter().enumerate() {
            let output = Output::cached(&mut *values);
            self.to_f64[side].run(Io::new(count, &[pair[side]], BlockNoise::NONE, output));
            values[8 * count..].fill(0);
        }
        let exact = |side: usize, index: usize, value: f64| {
            split(self.dtypes[side], pair[side].bytes, index, value)
        };
        let elements = || doubles(inputs).zip(doubles(results)).take(count).enumerate();
        let has_long_integers =
            self.dtypes.iter().any(|dtype| matches!(dtype, DType::U64 | DType::I64));
        let errors = &mut wide.errors[..if has_long_integers { padded } else { 0 }];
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
                // The largest 64-bit integers round up to an f64 that their type lacks.
                let rounded_up = has_long_integers
                    && exact(0, index, input).0 < input as i128
                    && input.abs() < 1e20;
                let bounded = if rounded_up { input.next_down() } else { input };
                let overflowed =
                    input.is_finite() && self.overflows(bounded, result, || noise.at(index));
                loss.nan += u64::from(input.is_nan());
                loss.infinite += u64::from(input.is_infinite());
                loss.overflowed += u64::from(overflowed);
                loss.underflowed -= u64::from(overflowed && result == 0.0);
                let are_alike = input.is_nan() && result.is_nan() || input == result;
                if !(input.is_finite() && result.is_finite() || are_alike) {
                    loss = loss.unbounded();
                }
            }
        }
        loss
    }

    #[inline]
    fn overflows(&self, input: f64, result: f64, noise: impl FnOnce() -> u16) -> bool {
        let target = self.dtypes[1];
        match (self.rounding, target.format()) {
            (None, _) => !result.is_finite(),
            _ if (self.range.0..=self.range.1).contains(&input) => false,
            (Some(rounding), Some(format)) => {
                Encoder::new(format, rounding, false).encode(input, noise()).overflowed
            }
            (Some(rounding), None) => {
                let encoder =
                    IntegerEncoder::new(target.bits(), target.is_signed(), rounding, false);
                encoder.encode(input, noise()).overflowed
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
