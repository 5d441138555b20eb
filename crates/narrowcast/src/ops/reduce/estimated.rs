//! Dot products of many rows with one vector, from estimates wherever those decide the rounding.

use super::Reduce;
use super::axes::Arranged;
use crate::dtype::DType;
use crate::exec::in_default_environment;
use crate::exec::reduce::{Fetcher, Order, Patch, ROW_TERMS, Reducer};
use crate::kernel::estimate::{Precision, Query};
use crate::kernel::{BlockNoise, Kernel, Recipe};
use crate::ops::exact::{ExactSum, Rounder, summing_sign};
use crate::ops::quantize::Coded;

/// The rows and the vector of such a job.
pub(super) struct Estimates<'a> {
    rows: Coded<'a>,
    query: Query,
    sign: f64,
}

impl Reduce {
    /// Whether the second operand is one vector, and most estimates would settle a result in `target`.
    pub(super) fn gains_by_estimates(arranged: &Arranged<'_>, target: DType) -> bool {
        /// With fewer, preparing the vector takes longer than it saves.
        const FEWEST_ROWS: usize = 16;
        /// Sums of fewer terms, or of types with few bits, often lie just where rounding turns.
        const FEWEST_TERMS: usize = 64;
        let (reduction, [rows, vector]) = (arranged.reduction, &arranged.sources[..]) else {
            return false;
        };
        let is_long_float = |dtype: DType| dtype.is_float() && (16..=32).contains(&dtype.bits());
        // Two factors of one 16-bit type have a quicker kernel of their own.
        (rows.dtype() != vector.dtype() || rows.dtype() == DType::F32)
            && reduction.order == Order::Rows
            && reduction.results >= FEWEST_ROWS
            && (FEWEST_TERMS..=ROW_TERMS).contains(&reduction.terms)
            && vector.period().is_some_and(|period| reduction.terms.is_multiple_of(period))
            && rows.dtype().fits_f32()
            && is_long_float(vector.dtype())
            && is_long_float(target)
    }

    /// For the vector of `arranged`, and `rows` times what `factor` gives.
    pub(super) fn estimates<'a>(
        &self,
        arranged: &Arranged<'_>,
        rows: Coded<'a>,
        factor: impl FnOnce() -> f64,
    ) -> Estimates<'a> {
        let (isa, terms) = (self.options.execution.isa, arranged.reduction.terms);
        let (vector, mut values) = (&arranged.sources[1], vec![0f64; terms]);
        let query = in_default_environment(|| {
            Kernel::new(&Recipe::cast(isa, vector.dtype(), DType::F64)).run_cached(
                terms,
                Fetcher::new(isa, vector).run(0..terms, 0),
                BlockNoise::NONE,
                bytemuck::cast_slice_mut(&mut values),
            );
            Query::new(isa, Precision::Fine, rows.codes, &values, factor())
        });
        Estimates { rows, query, sign: summing_sign(self.options.rounding) }
    }
}

/// Leaves to `exact` the rows that an estimate does not settle, or all if there are no estimates.
pub(super) struct Estimated<'a, R> {
    pub estimates: Option<Estimates<'a>>,
    pub rounder: &'a Rounder,
    pub exact: R,
}

impl<R: Reducer<Total = ExactSum>> Reducer for Estimated<'_, R> {
    type Total = ExactSum;

    fn worker(&self) -> impl FnMut(&Patch, &mut [ExactSum]) {
        let (mut exact, mut sums) = (self.exact.worker(), Vec::new());
        let mut estimates = self.estimates.as_ref().map(|x| (x.rows.reader(), &x.query, x.sign));
        move |patch, totals| {
            let Some((reader, query, sign)) = &mut estimates else { return exact(patch, totals) };
            sums.resize(totals.len(), 0.0);
            let error = query.estimate(&reader.read(&patch.results), &mut sums);
            let mut next = 0;
            while next < totals.len() {
                let is_open = |sum: &&f64| {
                    !((*sum + error).is_finite() && self.rounder.settles(**sum, error))
                };
                let open = sums[next..].iter().take_while(is_open).count();
                if open > 0 {
                    let first = patch.results.start + next;
                    let part = Patch {
                        results: first..first + open,
                        terms: patch.terms.clone(),
                        ..*patch
                    };
                    exact(&part, &mut totals[next..][..open]);
                }
                next += open;
                if let Some(total) = totals.get_mut(next) {
                    *total = ExactSum::of(*sign * sums[next]);
                }
                next += 1;
            }
        }
    }

    fn merge(total: &mut ExactSum, other: &ExactSum) {
        total.merge(other);
    }
}
