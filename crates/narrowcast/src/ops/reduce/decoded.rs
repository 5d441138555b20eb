//! Dot products with quantized rows of any scheme, which are decoded to f64 on the way.
//!
//! Those values are exact, but their products need not be. So a plain sum is tried first, and stands
//! if its error cannot change the result.

use crate::dtype::DType;
use crate::exec::reduce::{Fetcher, Patch, Reducer};
use crate::kernel::sum::{WIDEST_STEP, split_exactly};
use crate::kernel::{BlockNoise, Kernel, Recipe};
use crate::ops::Options;
use crate::ops::exact::{ExactSum, Number, Numbers, Rounder, summing_sign};
use crate::ops::quantize::RowDecoder;
use crate::simd::dispatch;
use crate::view::Source;

pub(super) struct DecodedSums<'a> {
    pub options: &'a Options,
    pub rows: RowDecoder<'a>,
    /// The other factor of each term, for each result in turn.
    pub other: &'a Source<'a>,
    /// The terms of a result.
    pub terms: usize,
    pub rounder: &'a Rounder,
}

impl Reducer for DecodedSums<'_> {
    type Total = ExactSum;

    fn worker(&self) -> impl FnMut(&Patch, &mut [ExactSum]) {
        let (isa, sign) = (self.options.execution.isa, summing_sign(self.options.rounding));
        let widen = Kernel::new(&Recipe::cast(isa, self.other.dtype(), DType::F64));
        let is_shared = self.other.period().is_some_and(|period| self.terms.is_multiple_of(period));
        let (mut fetcher, mut others, mut parts) =
            (Fetcher::new(isa, self.other), Vec::new(), Vec::new());
        let dtype = self.other.dtype();
        let mut wide = (!dtype.fits_f32()).then(|| Numbers::new(isa, dtype));
        move |patch, totals| {
            let count = patch.terms.len();
            others.resize(count, 0f64);
            self.rows.for_each(patch.results.clone(), &patch.terms, &mut |row, values| {
                let start = row * self.terms + patch.terms.start;
                let total = &mut totals[row - patch.results.start];
                if let Some(wide) = &mut wide {
                    wide.load(count, fetcher.run(start..start + count, 0));
                    return values[..count].iter().enumerate().for_each(|(index, &value)| {
                        total.add_number(Number::of_f64(sign * value).times(wide.exact(index)));
                    });
                }
                if row == patch.results.start || !is_shared {
                    let bytes = fetcher.run(start..start + count, 0);
                    widen.run_cached(
                        count,
                        bytes,
                        BlockNoise::NONE,
                        bytemuck::cast_slice_mut(&mut others),
                    );
                }
                let others = &others[..];
                let [sum, magnitude] = dispatch!(isa, _simd => plain_sums(values, others));
                let error = magnitude * (count + 32) as f64 * 2.0 * f64::EPSILON;
                if !sum.is_finite()
                    || patch.is_final && error > 0.0 && self.rounder.settles(sum, error)
                {
                    return total.add(sign * sum);
                }
                let nothing = -0.0 * sign;
                parts.clear();
                parts.resize((2 * count).next_multiple_of(WIDEST_STEP), nothing);
                let (products, rests) = parts.split_at_mut(count);
                dispatch!(isa, _simd => for index in 0..count {
                    products[index] = values[index] * others[index];
                    let rest = values[index].mul_add(others[index], -products[index]);
                    rests[index] = if rest == 0.0 { nothing } else { rest };
                });
                split_exactly(isa, &mut parts, sign, &mut |part| total.add(part));
            });
        }
    }

    fn merge(total: &mut ExactSum, other: &ExactSum) {
        total.merge(other);
    }
}

/// The rounded sum of the products, and that of their magnitudes.
#[inline(always)]
fn plain_sums(a: &[f64], b: &[f64]) -> [f64; 2] {
    const LANES: usize = 16;
    let (mut sums, mut magnitudes) = ([0.0; LANES], [0.0; LANES]);
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
            magnitudes[lane] += (a[lane] * b[lane]).abs();
        }
    }
    for (a, b) in a_rest.iter().zip(b_rest) {
        sums[0] += a * b;
        magnitudes[0] += (a * b).abs();
    }
    [sums.iter().sum(), magnitudes.iter().sum()]
}
