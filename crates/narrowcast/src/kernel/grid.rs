//! Rounding f32 magnitudes to a format with a narrower exponent, subnormals included.

use fearless_simd::prelude::*;
use narrowcast_core::Format;
use narrowcast_core::raw::Encoder;

use super::round::{Kind, NEAREST, Rounder, lower, upper};
use crate::simd::{each, pack};

const FRACTION: u32 = Format::F32.fraction_bits();
const EXPONENT_MASK: i32 = f32::INFINITY.to_bits() as i32;

/// The f32 bits of `2^exponent`.
const fn power(exponent: i32) -> i32 {
    (Format::F32.bias() + exponent) << FRACTION
}

/// `WIDE` is for f16, whose codes fill their 16-bit lanes.
#[derive(Clone, Copy)]
pub(super) struct Grid<const KIND: Kind, const WIDE: bool> {
    rounder: Rounder<KIND>,
    /// The first power of two beyond the range, as f32 bits.
    cap: i32,
    /// The smallest normal value, as f32 bits.
    lowest: i32,
    fraction_bits: u32,
    /// The magnitude code that a positive value overflows to.
    pub limit: i16,
    negative_limit: i16,
}

impl<const KIND: Kind, const WIDE: bool> Grid<KIND, WIDE> {
    pub fn new(encoder: &Encoder) -> Self {
        let format = encoder.format;
        Self {
            rounder: Rounder::new(encoder.bias),
            cap: power(format.max_exponent() + 1),
            lowest: power(format.min_exponent()),
            fraction_bits: format.fraction_bits(),
            limit: encoder.finite_limits[0] as i16,
            negative_limit: encoder.finite_limits[1] as i16,
        }
    }

    /// The bits of `limit` that flip for a negative value.
    #[inline(always)]
    pub fn limit_flip(&self) -> i16 {
        if KIND == NEAREST { 0 } else { self.limit ^ self.negative_limit }
    }

    /// The power of two that starts a magnitude's binade in the target.
    #[cfg_attr(optimized, inline(always))]
    fn binade<S: Simd>(&self, magnitude: S::i32s) -> S::i32s {
        (magnitude & EXPONENT_MASK).max(self.lowest)
    }

    /// The magnitude codes of one `half` of a group, before overflow, in packed order.
    #[cfg_attr(optimized, inline(always))]
    pub fn round<S: Simd>(
        &self,
        magnitudes: [S::f32s; 2],
        signs: S::i16s,
        noise: &[u8],
        half: usize,
    ) -> S::i16s {
        let magnitudes = each!(i in 2 => magnitudes[i].bitcast::<S::i32s>());
        if KIND == NEAREST {
            return self.round_nearest::<S>(magnitudes);
        }
        // Scaling by a power of two gives the code in fixed point, with 16 bits of fraction.
        let point = self.fraction_bits + 16;
        let inverse = S::i32s::splat(signs.token(), power(point as i32).wrapping_add(power(0)));
        let fixed = each!(i in 2 => {
            let magnitude = magnitudes[i].min(self.cap);
            let binade = self.binade::<S>(magnitude);
            let scaled = magnitude.bitcast::<S::f32s>() * (inverse - binade).bitcast::<S::f32s>();
            Rounder::<KIND>::truncate::<S>(scaled) + (((binade - self.lowest) << 3) >> (FRACTION + 3 - point))
        });
        self.rounder.round::<S>([upper::<S>(fixed), lower::<S>(fixed), signs], noise, half)
    }

    /// Adding a power of two whose last bit is worth the target's leaves the rounded steps in the
    /// lower half of the sum, and the exponent in the upper half. A dot product joins the two.
    #[cfg_attr(optimized, inline(always))]
    fn round_nearest<S: Simd>(&self, magnitudes: [S::i32s; 2]) -> S::i16s {
        const UPPER_FRACTION: u32 = FRACTION - 16;
        let (simd, dropped) = (magnitudes[0].token(), FRACTION - self.fraction_bits);
        // What the exponent of the lowest binade adds to the code.
        let first = ((self.lowest >> FRACTION) + dropped as i32) << self.fraction_bits;
        let spare = UPPER_FRACTION.saturating_sub(self.fraction_bits);
        let weights = 1 << spare | 1 << (16 + self.fraction_bits.saturating_sub(UPPER_FRACTION));
        let weights: S::i16s = S::i32s::splat(simd, weights).bitcast();
        // Where it fits, the lower half starts at `-first`, which is even and so moves no tie.
        let factor = power(dropped as i32) | if WIDE { 0 } else { -first & 0xffff };
        let [low, high] = each!(i in 2 => {
            let binade: S::f32s = self.binade::<S>(magnitudes[i]).bitcast();
            let sum = binade.mul_add(f32::from_bits(factor as u32), magnitudes[i].bitcast::<S::f32s>());
            sum.bitcast::<S::i16s>().pairwise_dot_product(weights) - if WIDE { first } else { 0 }
        });
        pack::words::<S>(low, high) >> if WIDE { 0 } else { spare }
    }
}
