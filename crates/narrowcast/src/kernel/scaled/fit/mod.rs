//! The search for the scales and offsets of groups whose codes count [`Levels`].
//!
//! Each lane works on a block of its own, so nothing crosses lanes and every instruction set gives
//! the same bits. The search has two stages:
//!
//! 1. `ideal` rounds a group under several trial scales, fits a line to each set of levels by least
//!    squares, and keeps the line with the least error.
//! 2. `stored` tries the scales and offsets next to that line which the scheme can store, and measures
//!    the error that each really gives.

mod group;
mod ideal;
mod stored;
mod trials;

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use self::group::{Group, Line, Rounder, Spaced, Tabled};
use self::ideal::Ideal;
use self::stored::UnitGrid;
pub(crate) use self::trials::Trials;
use super::transpose::{starts, transpose};
use super::{GROUP_LANES, Levels};
use crate::simd::{Isa, dispatch};

/// The most elements of a block.
pub(crate) const WIDEST_BLOCK: usize = 256;

/// The most groups of a block.
pub(crate) const MOST_GROUPS: usize = 16;

/// Whether a block may have this many elements.
pub(crate) const fn takes_width(width: usize) -> bool {
    width.is_multiple_of(GROUP_LANES) && width <= WIDEST_BLOCK
}

/// What the search must know of a scheme.
pub(crate) struct Fit {
    pub isa: Isa,
    pub levels: Levels,
    /// The elements of a group, and the groups of a block.
    pub width: usize,
    pub groups: usize,
    /// The format of a scale, or of the unit that scales are multiples of.
    pub format: Format,
    /// The least and the greatest multiple, if scales are multiples.
    pub multiples: Option<[f32; 2]>,
    /// The least and the greatest offset, if there are offsets.
    pub offsets: Option<[f32; 2]>,
    pub trials: Trials,
}

/// The scales or the offsets of some blocks. Each is its unit times its multiple. Without multiples,
/// it is its unit.
pub(crate) struct Factors<'a> {
    /// One for each block. It is NaN if an element of the block is not finite.
    pub units: &'a mut [f32],
    /// One for each group.
    pub multiples: &'a mut [i32],
}

impl Fit {
    /// The length of the buffer that `run` needs.
    pub fn buffer_len(&self) -> usize {
        2 * GROUP_LANES * self.width * self.groups
    }

    /// Finds the scales and the offsets of the blocks in `values`. The outputs have room for a
    /// multiple of `GROUP_LANES` blocks. `weights` is empty, or has a weight from 0 to 1 for each
    /// column, and the first of the blocks is the `first` of its row.
    pub fn run(
        &self,
        values: &[f32],
        weights: (&[f32], usize),
        buffer: &mut [f32],
        found: &mut [Factors<'_>; 2],
    ) {
        match self.levels {
            Levels::Integers { .. } => dispatch!(self.isa, simd => {
                self.run_all(simd, &Spaced::new(simd, self.levels), values, weights, buffer, found)
            }),
            Levels::Table(table) => dispatch!(self.isa, simd => {
                self.run_all(simd, &Tabled::new(table), values, weights, buffer, found)
            }),
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn run_all<S: Simd, R: Rounder<S>>(
        &self,
        simd: S,
        rounder: &R,
        values: &[f32],
        (weights, first): (&[f32], usize),
        buffer: &mut [f32],
        found: &mut [Factors<'_>; 2],
    ) {
        let (lanes, block) = (S::f32s::LEN, self.width * self.groups);
        let (own_values, own_weights) = buffer[..2 * lanes * block].split_at_mut(lanes * block);
        let own_weights = if weights.is_empty() { &mut [] } else { own_weights };
        let zero = S::f32s::splat(simd, 0.0);
        let mut ideals = [Ideal::<S>::of(Line { scale: zero, offset: zero }); MOST_GROUPS];
        let mut multiples = [[zero; 2]; MOST_GROUPS];
        for at in (0..values.len() / block).step_by(lanes) {
            // Spare lanes repeat the first blocks.
            let inputs = [(values, at, &mut *own_values), (weights, first + at, &mut *own_weights)];
            for (all, first, own) in inputs {
                transpose(simd, all, &starts(first, (all.len() / block).max(1), block), own);
            }
            let (size, is_finite) = normalise(simd, own_values);
            let units =
                self.fit(rounder, [own_values, own_weights], size, &mut ideals, &mut multiples);
            for (part, Factors { units: all_units, multiples: all }) in found.iter_mut().enumerate()
            {
                let nan = S::f32s::splat(simd, f32::NAN);
                // Adding zero gives all zeros one sign, which `min` and `max` do not.
                is_finite.select(units[part] + 0.0, nan).store_slice(&mut all_units[at..][..lanes]);
                if self.multiples.is_none() || part == 1 && self.offsets.is_none() {
                    continue;
                }
                let own = &mut all[at * self.groups..][..lanes * self.groups];
                for (group, multiples) in multiples[..self.groups].iter().enumerate() {
                    let whole: S::i32s = multiples[part].to_int();
                    for (lane, &multiple) in whole.as_slice().iter().enumerate() {
                        own[lane * self.groups + group] = multiple;
                    }
                }
            }
        }
    }

    /// Returns the units of a vector of blocks, and fills each group's `multiples`. The values are in units of `size`.
    #[cfg_attr(optimized, inline(always))]
    fn fit<S: Simd, R: Rounder<S>>(
        &self,
        rounder: &R,
        [values, weights]: [&[f32]; 2],
        size: S::f32s,
        ideals: &mut [Ideal<S>],
        multiples: &mut [[S::f32s; 2]],
    ) -> [S::f32s; 2] {
        let (simd, len) = (size.token(), self.width * S::f32s::LEN);
        let group = |index: usize| Group {
            simd,
            rounder,
            values: &values[index * len..][..len],
            weights: weights.get(index * len..(index + 1) * len).unwrap_or_default(),
        };
        let ideals = &mut ideals[..self.groups];
        for (index, ideal) in ideals.iter_mut().enumerate() {
            *ideal = self.ideal(&group(index), size);
        }
        let grids = self.grids(ideals, size);
        for (index, ideal) in ideals.iter().enumerate() {
            multiples[index] = self.stored(&group(index), ideal, &grids);
        }
        let [UnitGrid { unit: scale, .. }, UnitGrid { unit: offset, .. }] = grids;
        match self.multiples {
            Some(_) => [scale, offset],
            None => [scale * multiples[0][0], offset * multiples[0][1]],
        }
    }
}

/// Divides each lane by a power of two near its largest magnitude, so that no square leaves the range
/// of f32. Returns those powers, and which lanes are finite. The others become zeros.
#[cfg_attr(optimized, inline(always))]
fn normalise<S: Simd>(simd: S, values: &mut [f32]) -> (S::f32s, S::mask32s) {
    const INFINITY: i32 = f32::INFINITY.to_bits() as i32;
    const LEAST: i32 = f32::MIN_POSITIVE.to_bits() as i32;
    let mut largest = S::i32s::splat(simd, 0);
    for vector in values.chunks_exact(S::f32s::LEN) {
        largest = largest.max(S::f32s::from_slice(simd, vector).bitcast::<S::i32s>() & INFINITY);
    }
    let is_finite = largest.simd_lt(INFINITY);
    let size: S::f32s = largest.max(LEAST).min(INFINITY - 2 * LEAST).bitcast();
    let (inverse, zero) = (size.recip(), S::f32s::splat(simd, 0.0));
    for vector in values.chunks_exact_mut(S::f32s::LEN) {
        is_finite.select(S::f32s::from_slice(simd, vector) * inverse, zero).store_slice(vector);
    }
    (size, is_finite)
}
