//! Reductions of the types that no kernel takes, one element at a time.

use std::ops::Range;

use super::axes::Arranged;
use super::scales::RowScales;
use crate::exec::reduce::{Fetcher, Order, Patch, Reducer, Reduction};
use crate::kernel::SCALE_RUN;
use crate::ops::exact::{ExactSum, Number, Numbers};

/// Calls `visit` with the positions of each run of `patch`. Element `i` of the run belongs to the
/// total `first + i * step`, and `visit` gets those two as well.
fn for_each_run(
    reduction: &Reduction,
    Patch { results, terms, .. }: &Patch,
    mut visit: impl FnMut(Range<usize>, usize, usize),
) {
    let moved = |range: &Range<usize>, by: usize| range.start + by..range.end + by;
    match reduction.order {
        Order::Rows => results.clone().enumerate().for_each(|(first, result)| {
            visit(moved(terms, result * reduction.terms), first, 0);
        }),
        Order::Columns { .. } => {
            terms.clone().for_each(|term| visit(moved(results, term * reduction.results), 0, 1));
        }
    }
}

/// What loads runs of each source.
struct Factors<'a>(Vec<(Fetcher<'a>, Numbers)>);

impl<'a> Factors<'a> {
    fn new(Arranged { reduction, sources }: &'a Arranged<'_>) -> Self {
        let isa = reduction.execution.isa;
        Self(sources.iter().map(|x| (Fetcher::new(isa, x), Numbers::new(isa, x.dtype()))).collect())
    }

    fn load(&mut self, run: &Range<usize>) {
        for (fetcher, numbers) in &mut self.0 {
            numbers.load(run.len(), fetcher.run(run.clone(), 0));
        }
    }
}

/// The sums of one operand's elements, or of the products of two.
pub(super) struct PlainSums<'a, 's> {
    pub arranged: &'a Arranged<'s>,
    pub scales: Option<&'a RowScales<'a>>,
    /// What each term is multiplied by.
    pub sign: f64,
}

impl Reducer for PlainSums<'_, '_> {
    type Total = ExactSum;

    fn worker(&self) -> impl FnMut(&Patch, &mut [ExactSum]) {
        let (reduction, mut factors) = (&self.arranged.reduction, Factors::new(self.arranged));
        let mut scales = self.scales.map(|scales| scales.reader(reduction.execution.isa));
        move |patch, totals| {
            let scales = scales.as_mut().map(|scales| scales.read(patch));
            for_each_run(reduction, patch, |run, first, step| {
                factors.load(&run);
                for index in 0..run.len() {
                    let mut term = factors.0[0].1.exact(index).signed(self.sign);
                    if let Some((_, other)) = factors.0.get(1) {
                        term = term.times(other.exact(index));
                    }
                    if let Some((rows, pitch)) = scales {
                        let scale = rows.bytes[first * pitch..].as_chunks().0[index / SCALE_RUN];
                        term = term.times(Number::of_f64(f32::from_ne_bytes(scale).into()));
                    }
                    totals[first + index * step].add_number(term);
                }
            });
        }
    }

    fn merge(total: &mut ExactSum, other: &ExactSum) {
        total.merge(other);
    }
}

/// The largest finite magnitudes of any float type.
pub(super) struct PlainMaxima<'a, 's>(pub &'a Arranged<'s>);

impl Reducer for PlainMaxima<'_, '_> {
    type Total = f64;

    fn worker(&self) -> impl FnMut(&Patch, &mut [f64]) {
        let mut factors = Factors::new(self.0);
        move |patch, maxima| {
            for_each_run(&self.0.reduction, patch, |run, first, step| {
                factors.load(&run);
                for index in 0..run.len() {
                    let size = factors.0[0].1.as_f64(index).abs();
                    if size.is_finite() {
                        Self::merge(&mut maxima[first + index * step], &size);
                    }
                }
            });
        }
    }

    fn merge(total: &mut f64, other: &f64) {
        *total = total.max(*other);
    }
}
