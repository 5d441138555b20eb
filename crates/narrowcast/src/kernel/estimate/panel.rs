//! Estimates of the dot products of rows with many vectors, in 16-bit integers.
//!
//! Each row and each vector is scaled to a Euclidean length of 32,000 and rounded. By the Cauchy-Schwarz
//! inequality, no dot product then overflows an i32. Rounding moves an element by less than 0.51,
//! so it moves a dot product of `n` terms by less than `0.51 √n` times the sum of two lengths: the
//! row's before rounding, and the vector's after. Up to 2^16 terms, each is within 1% of 32,000.

use fearless_simd::prelude::*;

use super::rows::{CodeKind, CodedRows, RowCodes, by_kind};
use super::{Aligned, normalize};
use crate::dtype::DType;
use crate::kernel::integer::ROUNDS_TO_INTEGER;
use crate::simd::{Input, Isa, LINE, dispatch, each, pack, rarely};

const LENGTH: f32 = 32_000.0;

/// With two vectors each, the sums of this many rows fill the registers of AVX2.
const TILE_ROWS: usize = 6;

macro_rules! each_row {
    ($index:ident => $body:expr) => { each!($index in [0, 1, 2, 3, 4, 5] => $body) };
}

/// Rows as pairs of i16, in an order that depends only on the instruction set.
#[derive(Default)]
pub(crate) struct RoundedRows {
    pairs: Aligned<i32>,
    /// What a 1 is worth in each row, or NaN.
    units: Vec<f32>,
    /// The values of the rows that are being rounded.
    values: Aligned<f32>,
}

impl RoundedRows {
    /// Replaces these by `rows`.
    pub fn fill(&mut self, isa: Isa, rows: CodedRows<'_>) {
        let len = rows.columns.next_multiple_of(isa.vector_bytes());
        self.units.resize(rows.count, 0.0);
        let pairs = self.pairs.resized(rows.count.next_multiple_of(TILE_ROWS) * len / 2);
        let (units, values) = (&mut self.units[..], self.values.resized(TILE_ROWS * len));
        // Several rows at a time, so that none waits for its square root.
        dispatch!(isa, simd => for first in (0..rows.count).step_by(TILE_ROWS) {
            let (tile, mut factors) = (first..rows.count.min(first + TILE_ROWS), [0.0; TILE_ROWS]);
            for (row, values) in tile.clone().zip(values.chunks_exact_mut(len)) {
                // The addend makes up for squares that underflow.
                let squares = by_kind!(rows.codes, decode(simd, &rows, row, values)) + 1e-30;
                factors[row - first] = if squares.is_finite() { LENGTH / squares.sqrt() } else { f32::NAN };
            }
            for (row, values) in tile.zip(values.chunks_exact(len)) {
                round(simd, values, factors[row - first], &mut pairs[row * len / 2..]);
                units[row] = rows.codes.unit / factors[row - first];
            }
        });
    }
}

/// Fills `values` with those of `row`, and returns the sum of their squares.
#[cfg_attr(optimized, inline(always))]
fn decode<S: Simd, const KIND: CodeKind>(
    simd: S,
    rows: &CodedRows<'_>,
    row: usize,
    values: &mut [f32],
) -> f32 {
    let (step, lanes, mut squares) = (S::u8s::LEN, S::f32s::LEN, [S::f32s::splat(simd, 0.0); 4]);
    let mut row = rows.row(row);
    for (index, stored) in values.chunks_exact_mut(step).enumerate() {
        let codes = row.next::<S, KIND>(simd);
        let values = row.scaled::<S>(codes, index * step);
        each!(i in 4 => values[i].store_slice(&mut stored[i * lanes..][..lanes]));
        squares = each!(i in 4 => values[i].mul_add(values[i], squares[i]));
    }
    let [a, b, c, d] = squares;
    ((a + b) + (c + d)).reduce_sum()
}

#[cfg_attr(optimized, inline(always))]
fn round<S: Simd>(simd: S, values: &[f32], factor: f32, pairs: &mut [i32]) {
    let lanes = S::f32s::LEN;
    for (values, pairs) in values.chunks_exact(2 * lanes).zip(pairs.chunks_exact_mut(lanes)) {
        let [low, high]: [S::i32s; 2] = each!(i in 2 => {
            let values = S::f32s::from_slice(simd, &values[i * lanes..][..lanes]);
            values.mul_add(factor, ROUNDS_TO_INTEGER).bitcast()
        });
        ((low & 0xffff) | (high << 16)).store_slice(pairs);
    }
}

/// Vectors side by side, one in each lane.
pub(crate) struct Panel {
    isa: Isa,
    columns: usize,
    /// For each strip of two registers' worth of vectors: their first pairs, their second, and so on.
    pairs: Aligned<i32>,
    units: Vec<f64>,
}

impl Panel {
    /// With more, rounding could move a Euclidean length by 1%.
    pub const MOST_COLUMNS: usize = 1 << 16;

    /// Rows come best in multiples of this.
    pub const ROW_MULTIPLE: usize = TILE_ROWS;

    /// For `factor` times each of the vectors in `values`, which have `columns` elements.
    pub fn new(isa: Isa, values: &[f64], columns: usize, factor: f64) -> Self {
        assert!(columns <= Self::MOST_COLUMNS);
        let (strip, depth) = (Self::strip(isa), columns.next_multiple_of(isa.vector_bytes()) / 2);
        let mut panel = Self { isa, columns, pairs: Aligned::default(), units: Vec::new() };
        let pairs = panel.pairs.resized((values.len() / columns).next_multiple_of(strip) * depth);
        let (mut singles, mut rounded) = (vec![0f32; columns + LINE], RoundedRows::default());
        for (index, values) in values.chunks_exact(columns).enumerate() {
            let (unit, multiples) = normalize(values, factor);
            singles.iter_mut().zip(multiples).for_each(|(single, x)| *single = x as f32);
            let input = Input::cached(bytemuck::cast_slice(&singles));
            rounded.fill(isa, CodedRows::plain(RowCodes::of(DType::F32), input, [1, columns]));
            let own = pairs[index / strip * strip * depth + index % strip..].iter_mut();
            own.step_by(strip).zip(&rounded.pairs.get()[..depth]).for_each(|(a, b)| *a = *b);
            let unit = unit * f64::from(rounded.units[0]);
            panel.units.push(if unit.is_normal() { unit } else { f64::NAN });
        }
        panel
    }

    fn strip(isa: Isa) -> usize {
        2 * isa.vector_bytes() / size_of::<i32>()
    }

    /// Calls `take` with a row, a vector, their estimate and a bound on its error. It leaves out most
    /// pairs whose dot product is below the vector's floor, and no others.
    pub fn estimate(
        &self,
        rows: &RoundedRows,
        floors: impl Iterator<Item = f64>,
        take: &mut dyn FnMut(usize, usize, f64, f64),
    ) {
        // The addend covers the roundings of the units, and of the comparison in f32.
        let error = 0.51 * 2.02 * LENGTH * (self.columns as f32).sqrt() + 2048.0;
        let (strip, depth) =
            (Self::strip(self.isa), self.columns.next_multiple_of(self.isa.vector_bytes()) / 2);
        let mut floors =
            floors.zip(&self.units).map(|(floor, unit)| ((floor / unit) as f32).next_down());
        for (units, first) in self.units.chunks(strip).zip((0..).step_by(strip)) {
            let mut own_floors = [f32::INFINITY; LINE / 2];
            own_floors[..strip].iter_mut().zip(&mut floors).for_each(|(own, floor)| *own = floor);
            let vectors = &self.pairs.get()[first * depth..][..strip * depth];
            let take = &mut |row: usize, lane: usize, product: i32| {
                if let Some(unit) = units.get(lane) {
                    let [estimate, error] = [product.into(), error.into()]
                        .map(|x: f64| x * f64::from(rows.units[row]) * unit);
                    take(row, first + lane, estimate, error + f64::MIN_POSITIVE);
                }
            };
            dispatch!(self.isa, simd => multiply(simd, rows, vectors, (&own_floors, error), take));
        }
    }
}

/// Gives `take` the products of `rows` and a strip of `vectors` that may reach their floors.
#[cfg_attr(optimized, inline(always))]
fn multiply<S: Simd>(
    simd: S,
    rows: &RoundedRows,
    vectors: &[i32],
    (floors, error): (&[f32], f32),
    take: &mut dyn FnMut(usize, usize, i32),
) {
    let (lanes, pairs) = (S::i32s::LEN, rows.pairs.get());
    let depth = vectors.len() / (2 * lanes);
    for (units, first) in rows.units.chunks(TILE_ROWS).zip((0..).step_by(TILE_ROWS)) {
        let tile = each_row!(i => &pairs[(first + i) * depth..][..depth]);
        let mut sums = [[S::i32s::splat(simd, 0); 2]; TILE_ROWS];
        for (at, vectors) in (0..depth).zip(vectors.chunks_exact(2 * lanes)) {
            let vectors: [S::i16s; 2] = each!(j in 2 => S::i32s::from_slice(simd, &vectors[j * lanes..][..lanes]).bitcast());
            sums = each_row!(i => {
                let pair = S::i32s::splat(simd, tile[i][at]).bitcast();
                each!(j in 2 => pack::add_pair_products::<S>(sums[i][j], pair, vectors[j]))
            });
        }
        let sums = each_row!(i => each!(j in 2 => sums[i][j]));
        for (row, (sums, &unit)) in sums.iter().zip(units).enumerate() {
            for (half, sums) in sums.iter().enumerate() {
                let floors = S::f32s::from_slice(simd, &floors[half * lanes..][..lanes]);
                let is_out = ((sums.to_float::<S::f32s>() + error) * unit).simd_lt(floors);
                if is_out.any_false() {
                    rarely();
                    let out = is_out.to_bitmask();
                    for lane in (0..lanes).filter(|lane| out >> lane & 1 == 0) {
                        take(first + row, half * lanes + lane, sums.as_slice()[lane]);
                    }
                }
            }
        }
    }
}
