//! Rounding f32 lanes to a format with a narrower exponent, subnormals included.
//!
//! Within a binade, the values from one power of two to the next, a format's values are whole
//! numbers of one step. So a code is that number plus the codes of the binades below.

use fearless_simd::prelude::*;
use narrowcast_core::{Format, Rounding};

use super::decode::SmallInteger;
use super::round::{pair, saturated, to_whole};
use crate::simd::{Singles, each};

const FRACTION: u32 = Format::F32.fraction_bits();
const EXPONENT_MASK: i32 = f32::INFINITY.to_bits() as i32;

/// The f32 bits of `2^exponent`.
const fn power(exponent: i32) -> i32 {
    (Format::F32.bias() + exponent) << FRACTION
}

#[derive(Clone, Copy)]
pub(super) struct Grid {
    /// The smallest normal value, as f32 bits.
    lowest: i32,
    /// The fraction bits that f32 has and the format lacks.
    dropped: u32,
    /// Subtracting a binade's bits from this gives the f32 factor that turns its values into steps.
    to_steps: i32,
    /// For `nearest`: what a binade is multiplied by, and the two weights of the dot product.
    rounder: f32,
    weights: i32,
    /// For `nearest`: what the lowest binade adds to a code, and how far codes are shifted up.
    first: i32,
    spare: u32,
}

impl Grid {
    /// `format` has a fraction, and at most 16 bits.
    pub const fn new(format: Format) -> Self {
        const UPPER_FRACTION: u32 = FRACTION - 16;
        let (kept, lowest) = (format.fraction_bits(), power(format.min_exponent()));
        let dropped = FRACTION - kept;
        let first = ((lowest >> FRACTION) + dropped as i32) << kept;
        let spare = UPPER_FRACTION.saturating_sub(kept);
        // In a byte, the sum's lower half can start at `-first`, which is even and so moves no tie.
        let start = if format.bits() <= 8 { -first & 0xffff } else { 0 };
        Self {
            lowest,
            dropped,
            to_steps: power(kept as i32).wrapping_add(power(0)),
            rounder: f32::from_bits((power(dropped as i32) | start) as u32),
            weights: 1 << spare | 1 << (16 + kept.saturating_sub(UPPER_FRACTION)),
            first,
            spare,
        }
    }

    /// The power of two that starts each value's binade in the format.
    #[cfg_attr(optimized, inline(always))]
    fn binade<S: Simd>(&self, values: S::f32s) -> S::i32s {
        (values.bitcast::<S::i32s>() & EXPONENT_MASK).max(self.lowest)
    }

    /// The codes of magnitudes to nearest-even, before overflow, in packed order. `BYTE` says that
    /// the format has at most eight bits.
    ///
    /// Adding a power of two whose last bit is worth one step leaves the rounded steps in the lower
    /// half of the sum, and the exponent in the upper half. A dot product joins the two.
    #[cfg_attr(optimized, inline(always))]
    pub fn nearest<S: Simd, const BYTE: bool>(
        &self,
        simd: S,
        magnitudes: Singles<S>,
    ) -> [S::i16s; 2] {
        let weights: S::i16s = S::i32s::splat(simd, self.weights).bitcast();
        let codes = each!(i in 4 => {
            let binade: S::f32s = self.binade::<S>(magnitudes[i]).bitcast();
            let sum = binade.mul_add(self.rounder, magnitudes[i]);
            sum.bitcast::<S::i16s>().pairwise_dot_product(weights) - if BYTE { 0 } else { self.first }
        });
        each!(half in 2 => saturated::<S>(pair(codes, half)) >> if BYTE { self.spare } else { 0 })
    }

    /// The magnitude codes of finite values in any mode, before overflow, in packed order.
    #[cfg_attr(optimized, inline(always))]
    pub fn round<S: Simd>(
        &self,
        simd: S,
        values: Singles<S>,
        rounding: Rounding,
        noise: &[u8],
    ) -> [S::i16s; 2] {
        let binades = each!(i in 4 => self.binade::<S>(values[i]));
        // The values in steps, with this many bits of their fractions before the point.
        macro_rules! steps {
            ($bits:literal) => {{
                let to_steps = S::i32s::splat(simd, self.to_steps.wrapping_add($bits << FRACTION));
                each!(i in 4 => values[i] * (to_steps - binades[i]).bitcast::<S::f32s>())
            }};
        }
        let whole = match rounding {
            Rounding::Stochastic { .. } => {
                let (steps, noise) = (steps!(16), u16::widened(simd, &noise[..2 * S::u8s::LEN]));
                each!(i in 4 => (steps[i].abs().to_int::<S::i32s>() + noise[i]) >> 16)
            }
            Rounding::Odd => {
                let steps = steps!(0);
                each!(i in 4 => {
                    let below = steps[i].abs().to_int::<S::i32s>();
                    below | (below.to_float::<S::f32s>().simd_lt(steps[i].abs()).to_vector() & 1)
                })
            }
            _ => {
                let whole = to_whole(simd, steps!(0), rounding);
                each!(i in 4 => whole[i].abs().to_int::<S::i32s>())
            }
        };
        let dropped = S::i32s::splat(simd, self.dropped as i32);
        let codes = each!(i in 4 => whole[i] + ((binades[i] - self.lowest) >> dropped));
        each!(half in 2 => saturated::<S>(pair(codes, half)))
    }
}
