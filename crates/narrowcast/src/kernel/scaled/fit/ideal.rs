//! The best line through a group, as if any scale and offset could be stored.

use fearless_simd::prelude::*;

use super::Fit;
use super::group::{Group, Line, Moments, Rounder, ratio};

/// A line must explain this much more to replace another. Less may be the noise of the sums, and the
/// first trial is the one that keeps a group's extremes.
const CLEARLY_MORE: f32 = 1.0 + 8.0 * f32::EPSILON;

#[derive(Clone, Copy)]
pub(super) struct Ideal<S: Simd> {
    pub line: Line<S>,
    /// The weighted mean of the levels, around which the line turns when its scale changes.
    pub pivot: S::f32s,
    /// What the error grows by for a squared change of the scale, and of the offset.
    pub stiffness: [S::f32s; 2],
}

impl<S: Simd> Ideal<S> {
    #[cfg_attr(optimized, inline(always))]
    pub fn of(line: Line<S>) -> Self {
        let zero = S::f32s::splat(line.scale.token(), 0.0);
        Self { line, pivot: zero, stiffness: [zero; 2] }
    }
}

impl Fit {
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn ideal<S: Simd, R: Rounder<S>>(
        &self,
        group: &Group<'_, S, R>,
        size: S::f32s,
    ) -> Ideal<S> {
        match self.offsets {
            Some([least, most]) if R::TAKES_OFFSETS => {
                self.with_offset(group, [size.recip() * least, size.recip() * most])
            }
            _ => self.through_zero(group),
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn through_zero<S: Simd, R: Rounder<S>>(&self, group: &Group<'_, S, R>) -> Ideal<S> {
        let ([low, high], zero) = (group.extremes(), S::f32s::splat(group.simd, 0.0));
        let extreme = high.simd_gt(-low).select(high, low);
        let per_level = ratio::<S>(zero + 1.0, extreme);
        // The lowest level is the longest, so the scale's sign takes the extreme there.
        let mut scale = extreme / self.levels.range()[0];
        let (mut most, mut stiffness) = (zero, zero);
        for round in 0..self.trials.ends.len() + self.trials.repeats {
            let inverse = match self.trials.ends.get(round) {
                Some(&[level, _]) => per_level * level,
                None => ratio::<S>(zero + 1.0, scale),
            };
            let Moments { ll, xl, .. } = group.moments::<false>(inverse, zero);
            let fitted = ratio::<S>(xl, ll);
            let explained = fitted * xl;
            let is_better = explained.simd_gt(most * CLEARLY_MORE);
            (most, scale) = (is_better.select(explained, most), is_better.select(fitted, scale));
            stiffness = is_better.select(ll, stiffness);
        }
        Ideal { line: Line { scale, offset: zero }, pivot: zero, stiffness: [stiffness, zero] }
    }

    /// The levels start at 0, and the offset must lie within `limits`.
    #[cfg_attr(optimized, inline(always))]
    fn with_offset<S: Simd, R: Rounder<S>>(
        &self,
        group: &Group<'_, S, R>,
        limits: [S::f32s; 2],
    ) -> Ideal<S> {
        let ([low, high], zero) = (group.extremes(), S::f32s::splat(group.simd, 0.0));
        let low = low.max(limits[0]).min(limits[1]);
        let (extent, top) = ((high - low).max(0.0), self.levels.range()[1]);
        let (per_level, [total, sum]) = (ratio::<S>(zero + 1.0, extent), group.sums());
        let per_weight = total.recip();
        let mean = sum * per_weight;
        let mut best = Ideal::of(Line { scale: extent / top, offset: low });
        let mut most = zero;
        best.stiffness[1] = total;
        for round in 0..self.trials.ends.len() + self.trials.repeats {
            let (inverse, centre) = match self.trials.ends.get(round) {
                Some(&[first, last]) => {
                    (per_level * (last - first), low - extent * (first / (last - first)))
                }
                None => (ratio::<S>(zero + 1.0, best.line.scale), best.line.offset),
            };
            let Moments { l, ll, xl } = group.moments::<true>(inverse, centre);
            let pivot = l * per_weight;
            let (variance, covariance) = (ll - l * pivot, xl - l * (mean - centre));
            let scale = ratio::<S>(covariance, variance);
            let (explained, offset) = (scale * covariance, mean - scale * pivot);
            // Where nearly all weight is on one level, the variance is mostly rounding error.
            let is_better = explained.simd_gt(most * CLEARLY_MORE)
                & variance.simd_gt(ll * 1e-5)
                & scale.simd_gt(0.0)
                & offset.simd_le(limits[1]);
            most = is_better.select(explained, most);
            best.line.scale = is_better.select(scale, best.line.scale);
            best.line.offset = is_better.select(offset, best.line.offset);
            best.pivot = is_better.select(pivot, best.pivot);
            best.stiffness[0] = is_better.select(variance, best.stiffness[0]);
        }
        best
    }
}
