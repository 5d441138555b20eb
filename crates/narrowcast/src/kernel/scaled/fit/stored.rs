//! From an ideal line to a scale and an offset that the scheme can store.

use fearless_simd::prelude::*;

use super::Fit;
use super::group::{Group, Line, Rounder, ratio};
use super::ideal::Ideal;
use crate::simd::each;

/// The scales or the offsets that a block can have near its ideal ones: whole multiples of a unit.
#[derive(Clone, Copy)]
pub(super) struct UnitGrid<S: Simd> {
    pub unit: S::f32s,
    /// The unit in the units of the values.
    step: S::f32s,
    /// The least and the greatest multiple.
    range: [S::f32s; 2],
}

impl<S: Simd> UnitGrid<S> {
    /// The multiple for `value`, plus `further`, rounded down.
    #[cfg_attr(optimized, inline(always))]
    fn multiple(&self, value: S::f32s, further: f32) -> S::f32s {
        (ratio::<S>(value, self.step) + further).floor().max(self.range[0]).min(self.range[1])
    }
}

impl Fit {
    /// The distance between the stored floats around `values`, and the largest of them.
    #[cfg_attr(optimized, inline(always))]
    fn spacing<S: Simd>(&self, values: S::f32s) -> (S::f32s, f32) {
        let (format, largest) = (self.format, self.format.max_value() as f32);
        let binade = values.abs().min(largest).to_bits() & f32::INFINITY.to_bits();
        let spacing = S::f32s::from_bits(binade) / (1u32 << format.fraction_bits()) as f32;
        (spacing.max(format.decode(1) as f32), largest)
    }

    /// The grids of the scales and of the offsets. `ideals` are in units of `size`.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn grids<S: Simd>(&self, ideals: &[Ideal<S>], size: S::f32s) -> [UnitGrid<S>; 2] {
        let zero = S::f32s::splat(size.token(), 0.0);
        let mut grids = [UnitGrid { unit: zero, step: zero, range: [zero; 2] }; 2];
        for (part, grid) in
            grids.iter_mut().enumerate().take(1 + usize::from(self.offsets.is_some()))
        {
            *grid = match self.multiples {
                Some(range) => self.of_multiples(ideals, part, range, size),
                None => {
                    let (unit, largest) = self.spacing::<S>(wanted(&ideals[0], part) * size);
                    let most = (zero + largest) / unit;
                    UnitGrid { unit, step: unit / size, range: [-most, most] }
                }
            };
        }
        if let (Some([least, _]), Some(_)) = (self.offsets, self.multiples) {
            let most = ratio::<S>(zero + least, grids[1].unit).floor();
            grids[1].range[1] = grids[1].range[1].min(most);
        }
        grids
    }

    /// The grid whose multiples are nearest to one `part` of `ideals`, among a few that reach about
    /// as far as those do.
    #[cfg_attr(optimized, inline(always))]
    fn of_multiples<S: Simd>(
        &self,
        ideals: &[Ideal<S>],
        part: usize,
        [least, most]: [f32; 2],
        size: S::f32s,
    ) -> UnitGrid<S> {
        let zero = S::f32s::splat(size.token(), 0.0);
        let mut extreme = zero;
        for ideal in ideals {
            let value = wanted(ideal, part);
            // Multiples without a sign take a scale above zero, and an offset below.
            let counts = match least < 0.0 {
                true => value.abs().simd_gt(extreme.abs()),
                false if part == 0 => value.simd_gt(extreme),
                false => value.simd_lt(extreme),
            };
            extreme = counts.select(value, extreme);
        }
        let (longest, range) =
            (if least < 0.0 { least } else { most }, [zero + least, zero + most]);
        let (mut best, mut lowest) = (zero, zero + f32::MAX);
        for &slack in self.trials.unit_slacks {
            let unit = extreme / (longest + slack * longest.signum()) * size;
            // Rounded away from zero, so that a unit of few bits still reaches the extreme.
            let (spacing, largest) = self.spacing::<S>(unit);
            let unit = ((unit.abs().min(largest) / spacing).ceil() * spacing).copysign(unit);
            let (step, mut cost) = (unit / size, zero);
            let inverse = ratio::<S>(zero + 1.0, step);
            for ideal in ideals {
                let value = wanted(ideal, part);
                let multiple = (value * inverse).max(least).min(most).round_ties_even();
                let miss = multiple * step - value;
                cost += miss * miss * ideal.stiffness[part];
            }
            let is_better = cost.simd_lt(lowest) | best.simd_eq(0.0);
            (best, lowest) = (is_better.select(unit, best), is_better.select(cost, lowest));
        }
        UnitGrid { unit: best, step: best / size, range }
    }

    /// The multiples of the scale and the offset next to `ideal` that give `group` the least error.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn stored<S: Simd, R: Rounder<S>>(
        &self,
        group: &Group<'_, S, R>,
        ideal: &Ideal<S>,
        grids: &[UnitGrid<S>; 2],
    ) -> [S::f32s; 2] {
        let zero = S::f32s::splat(group.simd, 0.0);
        let (mut best, mut least) = ([zero; 2], zero + f32::INFINITY);
        for &further in self.trials.neighbours {
            let of_scale = grids[0].multiple(ideal.line.scale, further[0]);
            let scale = of_scale * grids[0].step;
            let offset = ideal.line.offset + (ideal.line.scale - scale) * ideal.pivot;
            let tried = [of_scale, grids[1].multiple(offset, further[1])];
            if self.trials.neighbours.len() == 1 {
                return tried;
            }
            let error = group.error(Line { scale, offset: tried[1] * grids[1].step });
            let is_better = error.simd_lt(least);
            least = is_better.select(error, least);
            best = each!(i in 2 => is_better.select(tried[i], best[i]));
        }
        best
    }
}

/// The ideal scale, or the ideal offset.
#[cfg_attr(optimized, inline(always))]
fn wanted<S: Simd>(ideal: &Ideal<S>, part: usize) -> S::f32s {
    if part == 0 { ideal.line.scale } else { ideal.line.offset }
}
