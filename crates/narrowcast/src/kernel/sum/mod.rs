//! Sums of elements, or of products, that are exact or known to be close.
//!
//! Every term is exact in f64. A kernel adds terms in f64 lanes and tracks the largest and the least
//! magnitude, from which `range` proves most sums exact. `split` adds up the rest without error.

mod range;
mod split;
mod terms;

use fearless_simd::prelude::*;

pub(crate) use self::range::Accuracy;
use self::range::Ranges;
pub(crate) use self::split::split_exactly;
use self::terms::{AnyTerms, Extremes, InF32, Terms};
use super::Operand;
use super::bounds::Bounds;
use super::decode::{Decode, Decoder, FromAny, FromBf16, FromBf16Packed, FromE4M3AsF16, FromF16};
use super::step::Inputs;
use crate::dtype::DType;
use crate::simd::{Braid, INPUTS, Input, Isa, Output, Width, dispatch, each, for_each_step};

/// The most elements of a step. Buffers are padded to a multiple of this.
pub(crate) const WIDEST_STEP: usize = 64;

/// The rows that [`Adder::columns`] adds while its sums stay in registers.
pub(crate) const ROWS_AT_ONCE: usize = 8;

/// The inexact sums of some results, each with the keys of its largest and its least term.
#[derive(Default)]
pub(crate) struct Partials {
    sums: Vec<f64>,
    largest: Vec<u16>,
    least: Vec<u16>,
}

impl Partials {
    /// Makes these `count` sums of no terms.
    pub fn reset(&mut self, count: usize) {
        fn refill<T: Clone>(values: &mut Vec<T>, len: usize, value: T) {
            values.clear();
            values.resize(len, value);
        }
        let len = count.next_multiple_of(WIDEST_STEP);
        refill(&mut self.sums, len, -0.0);
        refill(&mut self.largest, len, 0);
        refill(&mut self.least, len, u16::MAX);
    }
}

/// Rows of terms. Each can be read to the end of its last step.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub inputs: Inputs<'a>,
    /// The bytes from one row to the next, for each input.
    pub pitches: [usize; INPUTS],
    pub count: usize,
    pub terms: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn row(&self, index: usize) -> Inputs<'a> {
        each!(i in [0, 1, 2] => {
            Input { bytes: &self.inputs[i].bytes[index * self.pitches[i]..], ..self.inputs[i] }
        })
    }
}

/// Adds up terms of one to three factors: an element, a second one and a scale.
#[derive(Clone, Copy)]
pub(crate) struct Adder {
    isa: Isa,
    decoders: [Decoder; INPUTS],
    factors: usize,
    /// What a 1 in the kernels' sums is worth.
    unit: f64,
    /// Absent where the types alone prove every sum exact.
    ranges: Option<Ranges>,
    rows: fn(&Self, &Rows<'_>, &mut Partials),
    columns: fn(&Self, &[Inputs<'_>], usize, &mut Partials),
}

impl Adder {
    /// For sums of at most `longest` terms.
    pub fn new(isa: Isa, factors: &[Operand], longest: usize) -> Self {
        let bounds = factors.iter().copied().map(Bounds::of).reduce(Bounds::times);
        let bounds = bounds.expect("a term has a factor");
        let (dtype, tracks) = (factors[0].dtype(), !range::is_always_exact(bounds, longest));
        let is_one_type = factors.len() < 3 && factors.iter().all(|other| other.dtype() == dtype);
        let decoders =
            [0, 1, 2].map(|i| factors.get(i).copied().map_or(Decoder::NONE, Decoder::new));
        macro_rules! with {
            ($terms:ty, $ranges:expr) => {{
                let (rows, columns) = (add_rows::<$terms>, add_columns::<$terms>);
                let ranges = tracks.then(|| $ranges);
                Self { isa, decoders, factors: factors.len(), unit: 1.0, ranges, rows, columns }
            }};
        }
        let of_codes = || Ranges::of_codes(dtype, factors.len(), bounds);
        match dtype {
            DType::Bf16 if is_one_type => with!(InF32<FromBf16, FromBf16Packed>, of_codes()),
            DType::F16 if is_one_type => with!(InF32<FromF16, FromF16>, of_codes()),
            DType::E4M3 if is_one_type && !tracks => Self {
                unit: if factors.len() == 1 { 256.0 } else { 65536.0 },
                ..with!(InF32<FromE4M3AsF16, FromE4M3AsF16>, of_codes())
            },
            _ => with!(AnyTerms, Ranges::of_doubles(bounds)),
        }
    }

    /// The room that each input takes.
    pub fn widths(&self) -> [Width; INPUTS] {
        self.decoders.each_ref().map(FromAny::width)
    }

    /// Starts `partials` with the sum of each row.
    pub fn rows(&self, rows: &Rows<'_>, partials: &mut Partials) {
        partials.reset(rows.count);
        (self.rows)(self, rows, partials);
    }

    /// Adds `rows` to the first `columns` partials. Each can be read to the end of its last step.
    pub fn columns(&self, rows: &[Inputs<'_>], columns: usize, partials: &mut Partials) {
        (self.columns)(self, rows, columns, partials);
    }

    /// The partial at `index`, which has `terms` terms, and how good it is. None of those went through more
    /// than `depth` additions.
    #[inline]
    pub fn partial(
        &self,
        partials: &Partials,
        index: usize,
        terms: usize,
        depth: usize,
    ) -> (f64, Accuracy) {
        let accuracy = self.ranges.map_or(Accuracy::Exact, |ranges| {
            ranges.accuracy([partials.largest[index], partials.least[index]], terms, depth)
        });
        (partials.sums[index] * self.unit, accuracy)
    }

    /// Starts `terms` with `count` exact terms, and overwrites the rest of their last step.
    pub fn terms(&self, inputs: Inputs<'_>, count: usize, terms: &mut [f64]) {
        dispatch!(self.isa, simd => store_terms(simd, self, inputs, count, terms));
    }
}

#[cfg_attr(optimized, inline(always))]
fn store_terms<S: Simd>(
    simd: S,
    adder: &Adder,
    inputs: Inputs<'_>,
    count: usize,
    terms: &mut [f64],
) {
    let (step, doubles) = (S::u8s::LEN, S::f64s::LEN);
    for at in (0..count).step_by(step) {
        let values = AnyTerms::load::<S, true>(simd, adder, skip(inputs, adder.widths(), at), None);
        let terms = &mut terms[at..][..step];
        each!(i in 8 => values[i].store_slice(&mut terms[i * doubles..][..doubles]));
    }
}

/// The inputs without their first `count` elements.
#[inline(always)]
pub(crate) fn skip(inputs: Inputs<'_>, widths: [Width; INPUTS], count: usize) -> Inputs<'_> {
    each!(i in [0, 1, 2] => Input { bytes: &inputs[i].bytes[widths[i].bytes(count)..], ..inputs[i] })
}

fn add_rows<T: Terms>(adder: &Adder, rows: &Rows<'_>, partials: &mut Partials) {
    dispatch!(adder.isa, simd => match adder.factors {
        1 if T::IS_FIXED => sum_rows::<_, T>(simd, &Adder { factors: 1, ..*adder }, *rows, partials),
        _ if T::IS_FIXED => sum_rows::<_, T>(simd, &Adder { factors: 2, ..*adder }, *rows, partials),
        _ => sum_rows::<_, T>(simd, adder, *rows, partials),
    });
}

#[cfg_attr(optimized, inline(always))]
fn sum_rows<S: Simd, T: Terms>(simd: S, adder: &Adder, rows: Rows<'_>, partials: &mut Partials) {
    let (step, widths) = (S::u8s::LEN, T::widths(adder));
    let whole = rows.terms - rows.terms % step;
    let (nothing, lanes) = (S::f64s::splat(simd, -0.0), S::f64s::from_fn(simd, |lane| lane as f64));
    // On AMD the adders are busy with widening, so sums use the multipliers: `x * 1 + sum`.
    let one = S::f64s::splat(simd, std::hint::black_box(1.0));
    for row in 0..rows.count {
        let inputs = rows.row(row);
        let (mut sums, mut extremes) = ([nothing; 4], Extremes::new(simd));
        for_each_step(
            (inputs, Output::cached(&mut [])),
            (widths, Width::NONE),
            [whole, step],
            Braid::NONE,
            #[cfg_attr(optimized, inline(always))]
            |_, inputs, _| {
                let terms = T::load::<S, false>(simd, adder, inputs, Some(&mut extremes));
                sums = each!(i in 4 => terms[i].mul_add(one, terms[i + 4]).mul_add(one, sums[i]));
            },
        );
        if whole < rows.terms {
            // What lies beyond the row may widen the extremes, which does no harm.
            let terms =
                T::load::<S, true>(simd, adder, skip(inputs, widths, whole), Some(&mut extremes));
            let left = S::f64s::splat(simd, (rows.terms - whole) as f64);
            let terms = each!(i in 8 => {
                (lanes + (i * S::f64s::LEN) as f64).simd_lt(left).select(terms[i], nothing)
            });
            sums = each!(i in 4 => sums[i] + (terms[i] + terms[i + 4]));
        }
        partials.sums[row] = total::<S>(sums);
        if adder.ranges.is_some() {
            partials.largest[row] = extremes.largest[0].max(extremes.largest[1]).reduce_max();
            partials.least[row] = extremes.least[0].min(extremes.least[1]).reduce_min();
        }
    }
}

/// The sum of all lanes, which is -0 if they all are.
#[cfg_attr(optimized, inline(always))]
fn total<S: Simd>([a, b, c, d]: [S::f64s; 4]) -> f64 {
    let mut halves = [-0.0; 2];
    for pair in ((a + b) + (c + d)).as_slice().as_chunks::<2>().0 {
        halves = [halves[0] + pair[0], halves[1] + pair[1]];
    }
    halves[0] + halves[1]
}

fn add_columns<T: Terms>(
    adder: &Adder,
    rows: &[Inputs<'_>],
    columns: usize,
    partials: &mut Partials,
) {
    dispatch!(adder.isa, simd => match adder.factors {
        1 if T::IS_FIXED => sum_columns::<_, T>(simd, &Adder { factors: 1, ..*adder }, rows, columns, partials),
        _ if T::IS_FIXED => sum_columns::<_, T>(simd, &Adder { factors: 2, ..*adder }, rows, columns, partials),
        _ => sum_columns::<_, T>(simd, adder, rows, columns, partials),
    });
}

#[cfg_attr(optimized, inline(always))]
fn sum_columns<S: Simd, T: Terms>(
    simd: S,
    adder: &Adder,
    rows: &[Inputs<'_>],
    columns: usize,
    partials: &mut Partials,
) {
    let (step, widths, doubles, words) =
        (S::u8s::LEN, T::widths(adder), S::f64s::LEN, S::u16s::LEN);
    for at in (0..columns).step_by(step) {
        let stored = &mut partials.sums[at..][..step];
        let (largest, least) =
            (&mut partials.largest[at..][..step], &mut partials.least[at..][..step]);
        let mut sums =
            each!(i in 8 => S::f64s::from_slice(simd, &stored[i * doubles..][..doubles]));
        let mut extremes = Extremes::<S> {
            largest: each!(i in 2 => S::u16s::from_slice(simd, &largest[i * words..][..words])),
            least: each!(i in 2 => S::u16s::from_slice(simd, &least[i * words..][..words])),
        };
        for &row in rows {
            let terms = T::load::<S, true>(simd, adder, skip(row, widths, at), Some(&mut extremes));
            sums = each!(i in 8 => sums[i] + terms[i]);
        }
        each!(i in 8 => sums[i].store_slice(&mut stored[i * doubles..][..doubles]));
        each!(i in 2 => extremes.largest[i].store_slice(&mut largest[i * words..][..words]));
        each!(i in 2 => extremes.least[i].store_slice(&mut least[i * words..][..words]));
    }
}
