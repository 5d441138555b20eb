//! Arithmetic on any types, one element at a time.

use super::{ExactSum, Number, Numbers, Rounder, summing_sign};
use crate::error::Result;
use crate::exec::{Block, Cuts, Job};
use crate::ops::Options;
use crate::simd::INPUTS;
use crate::view::{Sink, Source, View, ViewMut};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Formula {
    Add,
    Subtract,
    /// With a finite scale.
    Multiply(f64),
    Divide,
    Fma,
}

impl Formula {
    /// The f64 nearest to the result, or NaN if the processor cannot give it.
    #[inline]
    fn nearest(self, [a, b, c]: [f64; INPUTS]) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply(1.0) => a * b,
            Self::Multiply(_) => f64::NAN,
            Self::Divide => a / b,
            Self::Fma => a.mul_add(b, c),
        }
    }

    /// Adds the result, times `sign`, to `sum`. Returns the divisor if one remains.
    fn add_to(self, sum: &mut ExactSum, sign: f64, [a, b, c]: [Number; INPUTS]) -> Option<Number> {
        let mut add = |term: Number| sum.add_number(term.signed(sign));
        match (self, a, b) {
            (Self::Add, ..) => [a, b].into_iter().for_each(add),
            (Self::Subtract, ..) => [a, b.signed(-1.0)].into_iter().for_each(add),
            (Self::Multiply(scale), ..) => {
                let halves = a.times(b).halves();
                halves.into_iter().for_each(|half| add(half.times(Number::of_f64(scale))));
            }
            (Self::Divide, Number::Regular { .. }, Number::Regular { .. }) => {
                add(a.signed(b.class()));
                return Some(b);
            }
            (Self::Divide, ..) => add(Number::Special(a.class() / b.class())),
            (Self::Fma, ..) => [a.times(b), c].into_iter().for_each(add),
        }
        None
    }
}

/// Rounds `formula` once for each element of `output`, to which the inputs broadcast.
#[inline(never)]
pub(crate) fn compute(
    options: &Options,
    formula: Formula,
    inputs: &[&View<'_>],
    output: &mut ViewMut<'_>,
) -> Result<()> {
    const EXACT_INTEGERS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    let (isa, sign) = (options.execution.isa, summing_sign(options.rounding));
    let rounder = Rounder::new(options, output.dtype(), 1, 1.0)?;
    let is_whole = formula != Formula::Divide && !inputs.iter().any(|x| x.dtype().is_float());
    let mut job = Job::new(options.execution, output.len(), Some(Cuts::even(1024)));
    for &input in inputs {
        job.input(Source::row_major(&input.clone().broadcast(output.shape())?), None);
    }
    job.noise(options.rounding, options.row_major_indices(output.shape())?);
    if output.is_empty() {
        return Ok(());
    }
    job.output(Sink::row_major(output), None).fold(
        |task| {
            let mut runs = Vec::from_iter(inputs.iter().map(|x| Numbers::new(isa, x.dtype())));
            let mut sum = ExactSum::default();
            task.run(|Block { range, inputs, noise, outputs: [output, ..] }| {
                runs.iter_mut().zip(inputs).for_each(|(run, x)| run.load(range.len(), x.bytes));
                // A formula of two operands does not look at the third.
                let runs = [&runs[0], &runs[1], &runs[runs.len() - 1]];
                rounder.write_staged(range.len(), noise, output, |index| {
                    let noise = || noise.at(index);
                    let nearest = formula.nearest(runs.map(|run| run.as_f64(index)));
                    if is_whole && nearest != 0.0 && nearest.abs() < EXACT_INTEGERS {
                        return rounder.stage_f64(nearest, noise);
                    }
                    rounder.stage_nearest(nearest).unwrap_or_else(|| {
                        sum.clear();
                        match formula.add_to(&mut sum, sign, runs.map(|run| run.exact(index))) {
                            Some(divisor) => rounder.stage_quotient(&sum, divisor, noise()),
                            None => rounder.stage(&sum, noise),
                        }
                    })
                });
            });
        },
        drop,
    )
}
