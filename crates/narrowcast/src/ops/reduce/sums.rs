//! Adding the terms of a patch to exact sums.

use std::ops::Range;

use super::axes::Arranged;
use super::scales::{RowScales, ScaleReader};
use crate::exec::cut;
use crate::exec::reduce::{Fetcher, Order, Patch, ROW_TERMS, Reducer, Reduction};
use crate::kernel::Operand;
use crate::kernel::sum::{
    Accuracy, Adder, Partials, ROWS_AT_ONCE, Rows, WIDEST_STEP, skip, split_exactly,
};
use crate::ops::Options;
use crate::ops::exact::{ExactSum, Rounder, summing_sign};
use crate::simd::{INPUTS, Input, READ_AHEAD};
use crate::view::Source;

/// A sum that must be exact is made from sums of this many terms, which seldom have to be split.
const CHUNK: usize = 1024;

/// The sums of one operand's elements, or of the products of two.
pub(super) struct Sums<'a> {
    reduction: Reduction,
    sources: &'a [Source<'a>],
    scales: Option<&'a RowScales<'a>>,
    adder: Adder,
    sign: f64,
    /// With a rounder, a final sum need only be close enough to round as the exact one does.
    rounder: Option<&'a Rounder>,
}

impl<'a> Sums<'a> {
    pub fn new(
        options: &Options,
        Arranged { reduction, sources }: &'a Arranged<'_>,
        scales: Option<&'a RowScales<'a>>,
        rounder: Option<&'a Rounder>,
    ) -> Self {
        let runs = sources.iter().map(|source| Operand::Run(source.dtype()));
        let factors: smallvec::SmallVec<[_; INPUTS]> =
            runs.chain(scales.map(RowScales::operand)).collect();
        let longest = if reduction.terms > ROW_TERMS { CHUNK } else { reduction.terms };
        let adder = Adder::new(options.execution.isa, &factors, longest);
        let sign = summing_sign(options.rounding);
        Self { reduction: *reduction, sources, scales, adder, sign, rounder }
    }

    /// Adds a partial sum to `total` if it is good enough, and returns whether it was.
    #[inline]
    fn accept(&self, patch: &Patch, partial: (f64, Accuracy), total: &mut ExactSum) -> bool {
        let (sum, accuracy) = partial;
        let is_good = match accuracy {
            // The kernel gives a zero the sign that rounding to nearest does.
            Accuracy::Exact => sum != 0.0 || self.sign > 0.0,
            Accuracy::Within(error) => {
                let settles = |rounder: &Rounder| patch.is_final && rounder.settles(sum, error);
                !sum.is_finite() || self.rounder.is_some_and(settles)
            }
            Accuracy::Unknown => false,
        };
        if is_good {
            total.add(self.sign * sum);
        }
        is_good
    }

    /// Adds the first `count` of `terms` to `total`.
    fn add_exactly(&self, terms: &mut [f64], count: usize, total: &mut ExactSum) {
        let terms = &mut terms[..count.next_multiple_of(WIDEST_STEP)];
        terms[count..].fill(-0.0 * self.sign);
        split_exactly(self.reduction.execution.isa, terms, self.sign, &mut |part| total.add(part));
    }

    /// The bytes that a source needs after `count` elements to fill their last step.
    fn slack(&self, source: &Source<'_>, count: usize) -> usize {
        let step = self.reduction.execution.isa.vector_bytes();
        source.dtype().bytes(count.wrapping_neg() & (step - 1))
    }
}

impl Reducer for Sums<'_> {
    type Total = ExactSum;

    fn worker(&self) -> impl FnMut(&Patch, &mut [ExactSum]) {
        let isa = self.reduction.execution.isa;
        let mut fetchers =
            [0, 1].map(|i| self.sources.get(i).map(|source| Fetcher::new(isa, source)));
        let mut scales = self.scales.map(|scales| scales.reader(isa));
        let mut worker = Worker { sums: self, partials: Partials::default(), terms: Vec::new() };
        move |patch, totals| match self.reduction.order {
            Order::Rows => worker.rows(&mut fetchers, scales.as_mut(), patch, totals),
            Order::Columns { .. } => worker.columns(&mut fetchers, patch, totals),
        }
    }

    fn merge(total: &mut ExactSum, other: &ExactSum) {
        total.merge(other);
    }
}

type Fetchers<'a> = [Option<Fetcher<'a>>; 2];

struct Worker<'a> {
    sums: &'a Sums<'a>,
    partials: Partials,
    /// The terms of a sum that is being split.
    terms: Vec<f64>,
}

impl Worker<'_> {
    fn rows(
        &mut self,
        fetchers: &mut Fetchers<'_>,
        scales: Option<&mut ScaleReader<'_>>,
        patch: &Patch,
        totals: &mut [ExactSum],
    ) {
        let (sums, count, terms) = (self.sums, patch.results.len(), patch.terms.len());
        let row = sums.reduction.terms;
        let mut rows = Rows { inputs: Default::default(), pitches: [0; _], count, terms };
        for (i, (fetcher, source)) in fetchers.iter_mut().flatten().zip(sums.sources).enumerate() {
            // A vector against a matrix is read once.
            let is_shared = source.period().is_some_and(|period| row.is_multiple_of(period));
            let start = patch.results.start * row + patch.terms.start;
            let (len, ahead) =
                if is_shared && count > 1 { (terms, 0) } else { (count * terms, READ_AHEAD) };
            let bytes = fetcher.run(start..start + len, sums.slack(source, terms));
            rows.inputs[i] = Input { bytes, ahead };
            rows.pitches[i] = if len > terms { source.dtype().bytes(terms) } else { 0 };
        }
        if let Some(scales) = scales {
            (rows.inputs[2], rows.pitches[2]) = scales.read(patch);
        }
        if terms == row {
            return self.add_rows(&rows, patch, totals, 1);
        }
        // A part of a long row is added as rows of `CHUNK` terms, and then one shorter row.
        let (widths, whole) = (sums.adder.widths(), terms / CHUNK);
        let pitches = widths.map(|width| width.bytes(CHUNK));
        self.add_rows(&Rows { pitches, count: whole, terms: CHUNK, ..rows }, patch, totals, 0);
        if !terms.is_multiple_of(CHUNK) {
            let inputs = skip(rows.inputs, widths, whole * CHUNK);
            self.add_rows(&Rows { inputs, terms: terms % CHUNK, ..rows }, patch, totals, 0);
        }
    }

    /// Adds row `i` to the total at `i * stride`.
    fn add_rows(&mut self, rows: &Rows<'_>, patch: &Patch, totals: &mut [ExactSum], stride: usize) {
        let (sums, adder) = (self.sums, &self.sums.adder);
        adder.rows(rows, &mut self.partials);
        // There are at least eight lanes, which are added up at the end.
        let depth = rows.terms / 8 + 16;
        for row in 0..rows.count {
            let partial = adder.partial(&self.partials, row, rows.terms, depth);
            let total = &mut totals[row * stride];
            if sums.accept(patch, partial, total) {
                continue;
            }
            self.terms.resize(CHUNK, 0.0);
            for chunk in cut(0..rows.terms, CHUNK) {
                adder.terms(
                    skip(rows.row(row), adder.widths(), chunk.start),
                    chunk.len(),
                    &mut self.terms,
                );
                sums.add_exactly(&mut self.terms, chunk.len(), total);
            }
        }
    }

    fn columns(&mut self, fetchers: &mut Fetchers<'_>, patch: &Patch, totals: &mut [ExactSum]) {
        let (sums, adder, terms) = (self.sums, &self.sums.adder, patch.terms.len());
        self.partials.reset(totals.len());
        sums.for_each_group(fetchers, &patch.results, &patch.terms, |_, rows| {
            adder.columns(rows, totals.len(), &mut self.partials);
        });
        let step = sums.reduction.execution.isa.vector_bytes();
        for tile in cut(0..totals.len(), step) {
            let mut refused = 0u64;
            for column in tile.clone() {
                let partial = adder.partial(&self.partials, column, terms, terms + 16);
                let accepted = sums.accept(patch, partial, &mut totals[column]);
                refused |= u64::from(!accepted) << (column - tile.start);
            }
            if refused == 0 {
                continue;
            }
            // A line between the rows keeps a column out of a single set of the cache.
            let (pitch, padded) = (step + 8, terms.next_multiple_of(WIDEST_STEP));
            self.terms.resize(padded + terms * pitch, 0.0);
            let (own, matrix) = self.terms.split_at_mut(padded);
            let results = patch.results.start + tile.start..patch.results.start + tile.end;
            sums.for_each_group(fetchers, &results, &patch.terms, |first, rows| {
                for (&row, terms) in rows.iter().zip(matrix[first * pitch..].chunks_mut(pitch)) {
                    adder.terms(row, tile.len(), terms);
                }
            });
            for column in (0..tile.len()).filter(|column| refused >> column & 1 == 1) {
                own.iter_mut()
                    .zip(matrix.chunks_exact(pitch))
                    .for_each(|(term, row)| *term = row[column]);
                sums.add_exactly(own, terms, &mut totals[tile.start + column]);
            }
        }
    }
}

impl Sums<'_> {
    /// In the order of columns, calls `visit` with a few of `terms` at a time, and the number before
    /// them. Each has a row of elements for `results`.
    fn for_each_group(
        &self,
        fetchers: &mut Fetchers<'_>,
        results: &Range<usize>,
        terms: &Range<usize>,
        mut visit: impl FnMut(usize, &[[Input<'_>; INPUTS]]),
    ) {
        let pitch = self.reduction.results;
        for group in cut(terms.clone(), ROWS_AT_ONCE) {
            let mut rows = [[Input::default(); INPUTS]; ROWS_AT_ONCE];
            let first = group.start * pitch + results.start..group.start * pitch + results.end;
            for (i, (fetcher, source)) in
                fetchers.iter_mut().flatten().zip(self.sources).enumerate()
            {
                let slack = self.slack(source, results.len());
                let runs = fetcher.runs::<ROWS_AT_ONCE>(first.clone(), pitch, group.len(), slack);
                // Each row fetches the one that takes its place in the next group.
                let distance = runs[1].as_ptr().addr().wrapping_sub(runs[0].as_ptr().addr());
                let ahead = distance.wrapping_mul(ROWS_AT_ONCE) as isize;
                rows.iter_mut().zip(runs).for_each(|(row, bytes)| row[i] = Input { bytes, ahead });
            }
            visit(group.start - terms.start, &rows[..group.len()]);
        }
    }
}
