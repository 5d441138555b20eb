//! Estimates of the dot products of rows with one vector.
//!
//! A term is rounded a few times, and then in each addition of its lane. If that is `n` times, by at
//! most `u` each time, the sum is off by less than `2 n u` times the sum of the terms' magnitudes.
//! That sum is at most the largest value of the rows times the sum of the vector's magnitudes.

use fearless_simd::prelude::*;

use super::rows::{BYTES, CodeKind, CodedRows, E4M3, NIBBLES, OTHER, RowCodes, by_kind};
use super::{Aligned, normalize};
use crate::simd::{Isa, LINE, Singles, dispatch, each, load, look_up_nibbles, pack};

/// How close estimates must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precision {
    /// Enough to tell most rows from the best.
    Rough,
    /// Enough to round most sums to f32. Each code times its scale must be exact in f32, unless the
    /// scale is a whole row's.
    Fine,
}

/// The type that the vector is rounded to.
#[derive(Clone, Copy)]
enum Lanes {
    /// A step has its even elements, and then its odd ones.
    Words,
    Singles,
    Doubles,
}

/// Four products of this and 256 times an i8 fit an i32.
const LARGEST_WORD: f64 = 16_383.0;

pub(crate) struct Query {
    isa: Isa,
    lanes: Lanes,
    /// Multiples of `unit`, and then zeros to the end of a step.
    multiples: Aligned<u8>,
    unit: f64,
    /// The error of a sum is less than `errors[0]` times the rows' largest value, plus `errors[1]`.
    errors: [f64; 2],
}

impl Query {
    /// For the vector `factor` times `values`, and rows with these `codes`.
    pub fn new(
        isa: Isa,
        precision: Precision,
        codes: RowCodes,
        values: &[f64],
        factor: f64,
    ) -> Self {
        /// The roundings of a code's scale, of the vector, of a product, and of adding up and
        /// scaling the lanes.
        const OTHER_ROUNDINGS: usize = 16;
        let (lanes, size, epsilon) = match (precision, codes.byte_unit()) {
            (Precision::Fine, _) => (Lanes::Doubles, 8, f64::EPSILON),
            (Precision::Rough, None) => (Lanes::Singles, 4, f32::EPSILON.into()),
            (Precision::Rough, Some(_)) => (Lanes::Words, 2, f32::EPSILON.into()),
        };
        let (step, mut multiples) = (isa.vector_bytes(), Aligned::default());
        let (len, (unit, normalized)) =
            (values.len().next_multiple_of(step), normalize(values, factor));
        let (stored, mut magnitude, mut moved) = (multiples.resized(size * len), 0.0, 0.0);
        for (index, multiple) in normalized.enumerate() {
            magnitude += multiple.abs();
            match lanes {
                Lanes::Doubles => stored.as_chunks_mut().0[index] = multiple.to_ne_bytes(),
                Lanes::Singles => stored.as_chunks_mut().0[index] = (multiple as f32).to_ne_bytes(),
                Lanes::Words => {
                    let word = (multiple * LARGEST_WORD + 0.5f64.copysign(multiple)) as i16;
                    let place = index / step * step + index % 2 * step / 2 + index % step / 2;
                    stored.as_chunks_mut().0[place] = word.to_ne_bytes();
                    moved += (multiple - f64::from(word) / LARGEST_WORD).abs();
                }
            }
        }
        let relative = (2 * len / step + OTHER_ROUNDINGS) as f64 * epsilon;
        let error = if relative < 0.5 { relative * magnitude + 2.0 * moved } else { f64::INFINITY };
        // A value, a product and a sum may each underflow.
        let underflow = 4.0 * len as f64 * f64::from(f32::from_bits(1));
        Self { isa, lanes, multiples, unit, errors: [error, underflow] }
    }

    /// Fills `estimates` with one for each row, and returns a bound on the error of all.
    pub fn estimate(&self, rows: &CodedRows<'_>, estimates: &mut [f64]) -> f64 {
        let (lanes, multiples, sums) =
            (self.lanes, self.multiples.get(), &mut estimates[..rows.count]);
        let unit = self.unit * f64::from(rows.codes.unit);
        let lane_unit = match (lanes, rows.codes.byte_unit()) {
            (Lanes::Words, Some(byte_unit)) => byte_unit / (256.0 * LARGEST_WORD),
            _ => 1.0,
        };
        let scales = &rows.scales[..(rows.count * rows.scales_per_row).max(1)];
        let scales_later = rows.scales_per_row == 1;
        let rows = match scales_later {
            true => CodedRows::plain(rows.codes, rows.input, [rows.count, rows.columns]),
            false => *rows,
        };
        // Codes of the kind `OTHER` have no useful bound, so their loops return the largest value seen.
        let [seen, largest_scale] = dispatch!(self.isa, simd => {
            let seen = match (lanes, rows.codes.kind) {
                (Lanes::Words, BYTES) => in_words::<_, BYTES>(simd, rows, multiples, sums),
                (Lanes::Words, _) => in_words::<_, NIBBLES>(simd, rows, multiples, sums),
                (Lanes::Singles, OTHER) => in_singles::<_, OTHER>(simd, rows, multiples, sums),
                (Lanes::Singles, _) => in_singles::<_, E4M3>(simd, rows, multiples, sums),
                (Lanes::Doubles, _) => by_kind!(rows.codes, in_doubles(simd, rows, multiples, sums)),
            };
            if scales_later {
                sums.iter_mut().zip(scales).for_each(|(sum, &scale)| *sum *= f64::from(scale));
            }
            sums.iter_mut().for_each(|sum| *sum = *sum * lane_unit * unit);
            [seen, scales.iter().fold(0, |bits, scale| scale.abs().to_bits().max(bits))]
        })
        .map(|bits| f64::from(f32::from_bits(bits)));
        // The largest scale applies either within the sums, or to each sum afterwards.
        let [within, later] =
            if scales_later { [1.0, largest_scale] } else { [largest_scale, 1.0] };
        let largest =
            if rows.codes.kind == OTHER { seen } else { f64::from(rows.codes.largest) * within };
        (self.errors[0] * largest + self.errors[1]) * later * unit + f64::MIN_POSITIVE
    }
}

/// Fills `sums` with the sum of the lanes that `row_sums` gives for each row.
#[cfg_attr(optimized, inline(always))]
fn for_each_row<S: Simd, V: SimdFloat<S, Element: Into<f64> + From<f32>>>(
    simd: S,
    sums: &mut [f64],
    mut row_sums: impl FnMut(usize) -> V,
) {
    // The lanes of several rows are added up together, so that no row waits for that.
    let mut vectors = [V::splat(simd, 0.0.into()); LINE / 4];
    for (batch, sums) in sums.chunks_mut(V::LEN).enumerate() {
        for (place, vector) in vectors[..sums.len()].iter_mut().enumerate() {
            *vector = row_sums(batch * V::LEN + place);
        }
        for round in 1..V::LEN.ilog2() + 1 {
            for pair in 0..V::LEN >> round {
                let (low, high) = (vectors[2 * pair], vectors[2 * pair + 1]);
                vectors[pair] = low.unzip_low(high) + low.unzip_high(high);
            }
        }
        sums.iter_mut().zip(vectors[0].as_slice()).for_each(|(sum, &own)| *sum = own.into());
    }
}

/// Each lane multiplies four neighbours as integers.
#[cfg_attr(optimized, inline(always))]
fn in_words<S: Simd, const KIND: CodeKind>(
    simd: S,
    rows: CodedRows<'_>,
    multiples: &[u8],
    sums: &mut [f64],
) -> u32 {
    let step = S::u8s::LEN;
    let multiples = &multiples[..2 * rows.columns.next_multiple_of(step)];
    // Byte `i` of a vector lies in the lane that has element `i`. These pick the bytes of its scale.
    let shift = rows.group.trailing_zeros();
    let scale_bytes = S::u8s::from_fn(simd, |byte| (4 * (byte >> shift) + byte % 4) as u8);
    for_each_row(
        simd,
        sums,
        #[inline(always)]
        |row| {
            let (mut row, mut sums) = (rows.row(row), S::f32s::splat(simd, 0.0));
            for (index, multiples) in multiples.chunks_exact(2 * step).enumerate() {
                let pairs: S::i16s = row.next_bytes::<S, KIND>(simd).bitcast();
                let [even, odd]: [S::i16s; 2] = each!(i in 2 => load(simd, multiples, i));
                let products = (pairs << 8).pairwise_dot_product(even);
                let products = pack::add_pair_products::<S>(products, pairs & -0x100, odd);
                let scales = look_up_nibbles(
                    simd,
                    bytemuck::must_cast_ref(row.scales(index * step)),
                    scale_bytes,
                );
                sums = products.to_float::<S::f32s>().mul_add(scales.bitcast::<S::f32s>(), sums);
            }
            sums
        },
    );
    0
}

/// Sums each row in four vectors of type `V`. `add` gets those, a step's values and its multiples. For
/// the kind `OTHER`, this returns the bits of the largest magnitude.
#[cfg_attr(optimized, inline(always))]
fn in_floats<S: Simd, V: SimdFloat<S, Element: Into<f64> + From<f32>>, const KIND: CodeKind>(
    simd: S,
    rows: CodedRows<'_>,
    multiples: &[u8],
    sums: &mut [f64],
    add: impl Fn([V; 4], Singles<S>, &[u8]) -> [V; 4],
) -> u32 {
    let (step, size) = (S::u8s::LEN, size_of::<V::Element>());
    let multiples = &multiples[..size * rows.columns.next_multiple_of(step)];
    let mut largest = S::i32s::splat(simd, 0);
    for_each_row(
        simd,
        sums,
        #[inline(always)]
        |row| {
            let (mut row, mut sums) = (rows.row(row), [V::splat(simd, 0.0.into()); 4]);
            for (index, multiples) in multiples.chunks_exact(size * step).enumerate() {
                let mut values = row.next::<S, KIND>(simd);
                if rows.scales_per_row > 0 {
                    values = row.scaled::<S>(values, index * step);
                }
                if KIND == OTHER {
                    let [a, b, c, d] = each!(i in 4 => values[i].abs().bitcast::<S::i32s>());
                    largest = largest.max(a.max(b).max(c.max(d)));
                }
                sums = add(sums, values, multiples);
            }
            (sums[0] + sums[1]) + (sums[2] + sums[3])
        },
    );
    largest.reduce_max().cast_unsigned()
}

#[cfg_attr(optimized, inline(always))]
fn in_singles<S: Simd, const KIND: CodeKind>(
    simd: S,
    rows: CodedRows<'_>,
    multiples: &[u8],
    sums: &mut [f64],
) -> u32 {
    in_floats::<S, S::f32s, KIND>(
        simd,
        rows,
        multiples,
        sums,
        #[inline(always)]
        |sums, values, multiples| each!(i in 4 => values[i].mul_add(load::<S, S::f32s>(simd, multiples, i), sums[i])),
    )
}

#[cfg_attr(optimized, inline(always))]
fn in_doubles<S: Simd, const KIND: CodeKind>(
    simd: S,
    rows: CodedRows<'_>,
    multiples: &[u8],
    sums: &mut [f64],
) -> u32 {
    in_floats::<S, S::f64s, KIND>(
        simd,
        rows,
        multiples,
        sums,
        #[inline(always)]
        |sums, values, multiples| {
            each!(i in 4 => {
                let (low, high) = values[i].widen();
                let [a, b]: [S::f64s; 2] = each!(half in 2 => load(simd, multiples, 2 * i + half));
                high.mul_add(b, low.mul_add(a, sums[i]))
            })
        },
    )
}
