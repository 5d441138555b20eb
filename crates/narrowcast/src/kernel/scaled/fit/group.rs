//! The passes over a vector of groups, which take nearly all of the search's time.

use fearless_simd::prelude::*;

use super::super::Levels;
use crate::kernel::arithmetic::fused;
use crate::kernel::integer::ROUNDS_TO_INTEGER as ROUNDER;
use crate::simd::{Singles, each, look_up_nibbles, pack};

/// A level stands for `level * scale + offset`.
#[derive(Clone, Copy)]
pub(super) struct Line<S: Simd> {
    pub scale: S::f32s,
    pub offset: S::f32s,
}

/// `a / b`, or zero where `b` is too small to matter beside values of about 1.
#[cfg_attr(optimized, inline(always))]
pub(super) fn ratio<S: Simd>(a: S::f32s, b: S::f32s) -> S::f32s {
    b.abs().simd_gt(1e-36).select(a / b, S::f32s::splat(a.token(), 0.0))
}

/// Finds the levels nearest to values. Close to a tie it may take either, which changes no error much.
pub(super) trait Rounder<S: Simd> {
    /// Whether the levels may go with offsets.
    const TAKES_OFFSETS: bool;

    /// The levels nearest to `values * inverse`.
    fn nearest(&self, values: Singles<S>, inverse: S::f32s) -> Singles<S>;
}

/// For whole numbers. It has the bits of the least and the greatest, plus `ROUNDER`.
pub(super) struct Spaced<S: Simd>([S::i32s; 2]);

impl<S: Simd> Spaced<S> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new(simd: S, levels: Levels) -> Self {
        Self(each!(i in 2 => S::f32s::splat(simd, levels.range()[i] + ROUNDER).bitcast()))
    }
}

impl<S: Simd> Rounder<S> for Spaced<S> {
    const TAKES_OFFSETS: bool = true;

    #[cfg_attr(optimized, inline(always))]
    fn nearest(&self, values: Singles<S>, inverse: S::f32s) -> Singles<S> {
        each!(i in 4 => {
            let rounded: S::i32s = fused(values[i], inverse, S::f32s::splat(inverse.token(), ROUNDER)).bitcast();
            rounded.max(self.0[0]).min(self.0[1]).bitcast::<S::f32s>() - ROUNDER
        })
    }
}

/// For a table, by a binary search on bytes.
pub(super) struct Tabled {
    levels: [u8; 16],
    /// For each field, the greatest whole number that goes to a lower one.
    bounds: [u8; 16],
}

impl Tabled {
    pub fn new(table: &[i8; 16]) -> Self {
        let bound = |field: usize| {
            let sum = i16::from(table[field.saturating_sub(1)]) + i16::from(table[field]);
            (sum >> 1) as u8
        };
        Self { levels: bytemuck::cast(*table), bounds: std::array::from_fn(bound) }
    }
}

impl<S: Simd> Rounder<S> for Tabled {
    const TAKES_OFFSETS: bool = false;

    #[cfg_attr(optimized, inline(always))]
    fn nearest(&self, values: Singles<S>, inverse: S::f32s) -> Singles<S> {
        let simd = inverse.token();
        let whole = each!(i in 4 => {
            let rounded: S::i32s = fused(values[i], inverse, S::f32s::splat(inverse.token(), ROUNDER)).bitcast();
            rounded.max(0) - ROUNDER.to_bits() as i32
        });
        let [low, high] = each!(i in 2 => pack::words::<S>(whole[2 * i], whole[2 * i + 1]));
        let (bytes, zero) = (pack::signed_bytes::<S>(low, high), S::u8s::splat(simd, 0));
        let mut fields = zero;
        for bit in [8, 4, 2, 1] {
            let bounds = look_up_nibbles(simd, &self.bounds, fields | bit).cast_signed();
            fields |= bytes.simd_gt(bounds).to_vector().cast_unsigned() & bit;
        }
        let words = pack::join_bytes::<S>(zero, look_up_nibbles(simd, &self.levels, fields));
        let [low, high] = each!(i in 2 => pack::join_words::<S>(zero.bitcast(), words[i]));
        let levels = [low[0], low[1], high[0], high[1]];
        each!(i in 4 => (levels[i] >> 24).to_float())
    }
}

/// Weighted sums over the levels `l` of values `x`, from which some centre was taken.
pub(super) struct Moments<S: Simd> {
    /// Only with an offset.
    pub l: S::f32s,
    pub ll: S::f32s,
    pub xl: S::f32s,
}

/// One group in each lane.
pub(super) struct Group<'a, S: Simd, R> {
    pub simd: S,
    pub rounder: &'a R,
    pub values: &'a [f32],
    /// Empty where all are 1.
    pub weights: &'a [f32],
}

/// Runs `$body` on each four vectors of a group, with `$weigh!(i, vector)` for the product with the
/// weights of the `i`th. There is a loop with weights, and one without.
macro_rules! for_each_four {
    ($group:expr, $values:ident, $weigh:ident => $body:expr) => {{
        let (simd, lanes) = ($group.simd, S::f32s::LEN);
        let fours = $group.values.chunks_exact(4 * lanes);
        if $group.weights.is_empty() {
            macro_rules! $weigh {
                ($index:expr, $vector:expr) => { ($index, $vector).1 };
            }
            for four in fours {
                let $values = each!(i in 4 => S::f32s::from_slice(simd, &four[i * lanes..][..lanes]));
                $body;
            }
        } else {
            for (four, weights) in fours.zip($group.weights.chunks_exact(4 * lanes)) {
                macro_rules! $weigh {
                    ($index:expr, $vector:expr) => {
                        $vector * S::f32s::from_slice(simd, &weights[$index * lanes..][..lanes])
                    };
                }
                let $values = each!(i in 4 => S::f32s::from_slice(simd, &four[i * lanes..][..lanes]));
                $body;
            }
        }
    }};
}

impl<S: Simd, R: Rounder<S>> Group<'_, S, R> {
    /// The least and the greatest value.
    #[cfg_attr(optimized, inline(always))]
    pub fn extremes(&self) -> [S::f32s; 2] {
        let lanes = S::f32s::LEN;
        let mut extremes = [S::f32s::from_slice(self.simd, &self.values[..lanes]); 2];
        for pair in self.values.chunks_exact(2 * lanes) {
            let [a, b] =
                each!(i in 2 => S::f32s::from_slice(self.simd, &pair[i * lanes..][..lanes]));
            extremes = [extremes[0].min(a.min(b)), extremes[1].max(a.max(b))];
        }
        extremes
    }

    /// The sum of the weights, and the weighted sum of the values.
    #[cfg_attr(optimized, inline(always))]
    pub fn sums(&self) -> [S::f32s; 2] {
        let (mut sums, one) = ([S::f32s::splat(self.simd, 0.0); 2], S::f32s::splat(self.simd, 1.0));
        for_each_four!(self, values, weigh => {
            let terms = [each!(i in 4 => weigh!(i, one)), each!(i in 4 => weigh!(i, values[i]))];
            sums = each!(i in 2 => sums[i] + ((terms[i][0] + terms[i][1]) + (terms[i][2] + terms[i][3])));
        });
        sums
    }

    /// The moments of the levels nearest to `(value - centre) * inverse`, around that centre.
    #[cfg_attr(optimized, inline(always))]
    pub fn moments<const OFFSET: bool>(&self, inverse: S::f32s, centre: S::f32s) -> Moments<S> {
        // Two sets of sums, so that an addition need not wait for the one before.
        let [mut l, mut ll, mut xl] = [[S::f32s::splat(self.simd, 0.0); 2]; 3];
        for_each_four!(self, values, weigh => {
            let values = if OFFSET { each!(i in 4 => values[i] - centre) } else { values };
            let levels = self.rounder.nearest(values, inverse);
            each!(i in 4 => {
                let weighted = weigh!(i, levels[i]);
                if OFFSET {
                    l[i % 2] += weighted;
                }
                ll[i % 2] = fused(weighted, levels[i], ll[i % 2]);
                xl[i % 2] = fused(weighted, values[i], xl[i % 2]);
            })
        });
        Moments { l: l[0] + l[1], ll: ll[0] + ll[1], xl: xl[0] + xl[1] }
    }

    /// The weighted squared error under `line`.
    #[cfg_attr(optimized, inline(always))]
    pub fn error(&self, line: Line<S>) -> S::f32s {
        let inverse = ratio::<S>(S::f32s::splat(self.simd, 1.0), line.scale);
        let mut sums = [S::f32s::splat(self.simd, 0.0); 2];
        for_each_four!(self, values, weigh => {
            let values = if R::TAKES_OFFSETS { each!(i in 4 => values[i] - line.offset) } else { values };
            let levels = self.rounder.nearest(values, inverse);
            each!(i in 4 => {
                let error = fused(levels[i], line.scale, -values[i]);
                sums[i % 2] = fused(weigh!(i, error), error, sums[i % 2]);
            })
        });
        sums[0] + sums[1]
    }
}
