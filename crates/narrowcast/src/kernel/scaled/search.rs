//! The `best` rule: the squared error of each group under a candidate scale.
//!
//! Each lane works on a group of its own, so no sum crosses lanes. The order of a group's sum is
//! the same on every instruction set: the second half is added to the first, again and again.

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use super::transpose::{starts, transpose};
use super::{ElementLimit, GROUP_LANES, ScaleCodes};
use crate::dtype::DType;
use crate::kernel::{BlockNoise, Kernel};
use crate::simd::{Isa, dispatch, each, rarely};

/// The most elements of a group.
const WIDEST: usize = 32;

/// Fills `values` with the magnitudes of the elements in `bytes`, and then zeros. Each lane gets
/// one group of `width` elements. `widen` casts them to f32.
pub(crate) fn transpose_groups(widen: &Kernel<'_>, width: usize, bytes: &[u8], values: &mut [f32]) {
    let count = widen.source.count(bytes.len());
    widen.run_cached(count, bytes, BlockNoise::NONE, bytemuck::cast_slice_mut(values));
    values[count..].fill(0.0);
    dispatch!(widen.isa, simd => transpose_in_place(simd, width, values));
}

#[cfg_attr(optimized, inline(always))]
fn transpose_in_place<S: Simd>(simd: S, width: usize, values: &mut [f32]) {
    let (mut staged, starts) = ([0.0; WIDEST * GROUP_LANES], starts(0, GROUP_LANES, width));
    for groups in values.chunks_exact_mut(width * S::f32s::LEN) {
        staged.iter_mut().zip(&*groups).for_each(|(staged, value)| *staged = value.abs());
        transpose(simd, &staged, &starts, groups);
    }
}

/// Fills `weights` likewise from those of a row of whole groups, for the groups from `first` on.
pub(crate) fn transpose_weights(
    isa: Isa,
    width: usize,
    row: &[f32],
    first: usize,
    weights: &mut [f32],
) {
    dispatch!(isa, simd => {
        let lanes = isa.vector_bytes() / size_of::<f32>();
        for (index, groups) in weights.chunks_exact_mut(width * lanes).enumerate() {
            transpose(simd, row, &starts(first + index * lanes, row.len() / width, width), groups);
        }
    });
}

/// What the elements would be under a candidate scale.
#[derive(Clone, Copy)]
pub(crate) enum Elements<'a> {
    /// The nearest values of their format.
    Nearest,
    /// The given elements, transposed like the values.
    Given(&'a [f32]),
}

/// The search over one block.
pub(crate) struct Search<'a> {
    pub isa: Isa,
    pub codes: ScaleCodes,
    pub limit: ElementLimit,
    /// 16 or 32.
    pub width: usize,
    /// The transposed values.
    pub values: &'a mut [f32],
    /// Their transposed weights, or none if those are all 1.
    pub weights: &'a [f32],
    /// For each group: the code to search from, the best one so far, and its error.
    pub start: &'a [i32],
    pub best: &'a mut [i32],
    pub least: &'a mut [f32],
}

impl Search<'_> {
    /// Puts the values in the units that errors are taken in, which keep their squares within f32.
    pub fn begin(&mut self) {
        self.best.copy_from_slice(self.start);
        self.least.fill(f32::INFINITY);
        dispatch!(self.isa, simd => self.rescale(simd));
    }

    #[cfg_attr(optimized, inline(always))]
    fn rescale<S: Simd>(&mut self, simd: S) {
        let lanes = S::f32s::LEN;
        let squares = self.values.chunks_exact_mut(self.width * lanes);
        for (square, start) in squares.zip(self.start.chunks_exact(lanes)) {
            let factor = match self.codes {
                ScaleCodes::Nearest { global, .. } => S::f32s::splat(simd, global),
                codes => codes.values::<S>(S::i32s::from_slice(simd, start)).recip(),
            };
            for values in square.chunks_exact_mut(lanes) {
                (S::f32s::from_slice(simd, values) * factor).store_slice(values);
            }
        }
    }

    /// Tries the codes at these distances from the start, and keeps those that are better.
    pub fn consider(&mut self, distances: &[i32], elements: Elements<'_>) {
        match elements {
            Elements::Nearest if self.weights.is_empty() => {
                dispatch!(self.isa, simd => self.compare::<_, false, false>(simd, distances, &[]))
            }
            Elements::Nearest => {
                dispatch!(self.isa, simd => self.compare::<_, false, true>(simd, distances, &[]))
            }
            Elements::Given(given) => {
                dispatch!(self.isa, simd => self.compare::<_, true, true>(simd, distances, given))
            }
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn compare<S: Simd, const GIVEN: bool, const MAY_WEIGH: bool>(
        &mut self,
        simd: S,
        distances: &[i32],
        given: &[f32],
    ) {
        let (lanes, &mut Self { codes, limit, width, .. }) = (S::f32s::LEN, &mut *self);
        let largest = S::f32s::splat(simd, limit.largest);
        let grid = ElementGrid::new(simd, limit.element);
        for at in (0..self.start.len()).step_by(lanes) {
            let start = S::i32s::from_slice(simd, &self.start[at..][..lanes]);
            let mut best = S::i32s::from_slice(simd, &self.best[at..][..lanes]);
            let mut least = S::f32s::from_slice(simd, &self.least[at..][..lanes]);
            let values = &self.values[at * width..][..lanes * width];
            let given = if GIVEN { &given[at * width..][..lanes * width] } else { values };
            let weights = self.weights.get(at * width..(at + lanes) * width).filter(|_| MAY_WEIGH);
            for &distance in distances {
                let tried = codes.moved::<S>(start, distance);
                let (mut scales, mut limits) = (codes.values::<S>(tried), largest);
                if !GIVEN && scales.simd_gt(limit.safe_scale).any_true() {
                    rarely();
                    limits = scales;
                    limits
                        .as_mut_slice()
                        .iter_mut()
                        .for_each(|scale| *scale = limit.beside(*scale));
                }
                if let ScaleCodes::PowersOfTwo { .. } = codes {
                    scales /= codes.values::<S>(start);
                }
                let trial = Trial::<S, GIVEN> {
                    grid,
                    scales,
                    inverses: scales.recip(),
                    limits,
                    values,
                    given,
                    weights,
                };
                let eight = if width == 16 {
                    let trial = Trial {
                        values: &values[..16 * lanes],
                        given: &given[..16 * lanes],
                        ..trial
                    };
                    each!(i in 8 => trial.squared_error(i) + trial.squared_error(i + 8))
                } else {
                    let mut eight = [scales; 8];
                    for (place, sum) in eight.iter_mut().enumerate() {
                        let [a, b, c, d] = each!(i in 4 => trial.squared_error(place + 8 * i));
                        *sum = (a + c) + (b + d);
                    }
                    eight
                };
                let [a, b, c, d] = each!(i in 4 => eight[i] + eight[i + 4]);
                let error = (a + c) + (b + d);
                let better = error.simd_lt(least);
                (least, best) = (better.select(error, least), better.select(tried, best));
            }
            least.store_slice(&mut self.least[at..][..lanes]);
            best.store_slice(&mut self.best[at..][..lanes]);
        }
    }
}

/// What rounds a magnitude to an element's format.
#[derive(Clone, Copy)]
struct ElementGrid<S: Simd> {
    /// The bits of the smallest normal element.
    lowest: S::i32s,
    /// Times a binade, this has a last bit that is worth one step of the elements.
    rounder: S::f32s,
}

impl<S: Simd> ElementGrid<S> {
    #[cfg_attr(optimized, inline(always))]
    fn new(simd: S, element: DType) -> Self {
        const FRACTION: u32 = Format::F32.fraction_bits();
        // The magnitudes of i8 are the subnormals of a format whose normal values start at 2^7.
        let (min_exponent, fraction_bits) = match element.format() {
            Some(format) => (format.min_exponent(), format.fraction_bits()),
            None => (7, 7),
        };
        Self {
            lowest: S::i32s::splat(simd, (min_exponent + Format::F32.bias()) << FRACTION),
            rounder: S::f32s::splat(simd, (1 << (FRACTION - fraction_bits)) as f32),
        }
    }
}

/// One candidate scale for each of a vector of groups.
struct Trial<'a, S: Simd, const GIVEN: bool> {
    grid: ElementGrid<S>,
    scales: S::f32s,
    inverses: S::f32s,
    limits: S::f32s,
    values: &'a [f32],
    given: &'a [f32],
    weights: Option<&'a [f32]>,
}

impl<S: Simd, const GIVEN: bool> Trial<'_, S, GIVEN> {
    /// That of the element at `place` in each group.
    #[cfg_attr(optimized, inline(always))]
    fn squared_error(&self, place: usize) -> S::f32s {
        const EXPONENT_MASK: i32 = f32::INFINITY.to_bits() as i32;
        let (simd, lanes, ElementGrid { lowest, rounder }) =
            (self.scales.token(), S::f32s::LEN, self.grid);
        let value = S::f32s::from_slice(simd, &self.values[place * lanes..][..lanes]);
        let element = if GIVEN {
            S::f32s::from_slice(simd, &self.given[place * lanes..][..lanes])
        } else {
            let quotient =
                (value * self.inverses).bitcast::<S::i32s>().min(self.limits.bitcast::<S::i32s>());
            let binade: S::f32s = (quotient & EXPONENT_MASK).max(lowest).bitcast();
            binade.mul_add(-rounder, binade.mul_add(rounder, quotient.bitcast::<S::f32s>()))
        };
        // Every product but the square is exact, so it is the same whether or not it is fused.
        let error = element.mul_sub(self.scales, value);
        match self.weights {
            Some(weights) => {
                error * error * S::f32s::from_slice(simd, &weights[place * lanes..][..lanes])
            }
            None => error * error,
        }
    }
}
