//! Rounding in 16-bit lanes: a whole part, and a fraction whose carry rounds it up.

use fearless_simd::prelude::*;
use narrowcast_core::Rounding;
use narrowcast_core::raw::Bias;

use crate::simd::{Group, load, pack};

/// The kinds of rounding that have a kernel each. The deterministic modes differ in data alone, so
/// one kernel serves them all, and nearest-even has its own only for speed.
pub(super) type Kind = u8;
pub(super) const NEAREST: Kind = 0;
pub(super) const DETERMINISTIC: Kind = 1;
pub(super) const STOCHASTIC: Kind = 2;

#[derive(Clone, Copy)]
pub(super) struct Rounder<const KIND: Kind> {
    /// The largest fraction that does not carry, for a positive even whole part. It is offset by
    /// 2^15, because AVX2 compares only signed lanes.
    threshold: i16,
    /// The bits of the threshold that flip for a negative value.
    flip: i16,
    parity: i16,
}

impl<const KIND: Kind> Rounder<KIND> {
    #[inline(always)]
    pub fn new(bias: Bias) -> Self {
        let (positive, negative) = ((bias.positive >> 48) as i16, (bias.negative >> 48) as i16);
        Self {
            threshold: positive ^ i16::MAX,
            flip: positive ^ negative,
            parity: bias.parity as i16,
        }
    }

    /// Rounds the magnitudes of one `half` of a group, in packed order. `signs` has their signs.
    #[cfg_attr(optimized, inline(always))]
    pub fn round<S: Simd>(
        self,
        [whole, fraction, signs]: [S::i16s; 3],
        noise: &[u8],
        half: usize,
    ) -> S::i16s {
        let mode = if KIND == NEAREST { Self::new(Bias::new(Rounding::NearestEven)) } else { self };
        let threshold = if KIND == STOCHASTIC {
            pack::order_words::<S>(load(whole.token(), noise, half)) ^ i16::MAX
        } else {
            (((signs >> 15) & mode.flip) ^ mode.threshold) - (whole & mode.parity)
        };
        whole - (fraction ^ i16::MIN).simd_gt(threshold).to_vector()
    }

    /// The integer part of a non-negative value, whose last bit stands for all that follow it. The
    /// stochastic mode is defined without that bit.
    #[cfg_attr(optimized, inline(always))]
    pub fn truncate<S: Simd>(value: S::f32s) -> S::i32s {
        let whole: S::i32s = value.to_int();
        if KIND == STOCHASTIC {
            return whole;
        }
        let inexact = whole.to_float::<S::f32s>().simd_lt(value);
        whole | (inexact.to_vector() & 1)
    }
}

/// The first or the second two vectors of a group.
#[cfg_attr(optimized, inline(always))]
pub(super) fn pair<S: Simd>(group: Group<S>, half: usize) -> [S::f32s; 2] {
    [group[2 * half], group[2 * half + 1]]
}

/// The upper halves of 32-bit lanes, in packed order.
#[cfg_attr(optimized, inline(always))]
pub(super) fn upper<S: Simd>([low, high]: [impl Bytes<Bytes = S::u8s>; 2]) -> S::i16s {
    pack::upper::<S>(low.bitcast(), high.bitcast())
}

/// The lower halves of 32-bit lanes, in packed order.
#[cfg_attr(optimized, inline(always))]
pub(super) fn lower<S: Simd>([low, high]: [impl Bytes<Bytes = S::u8s>; 2]) -> S::i16s {
    pack::lower::<S>(low.bitcast(), high.bitcast())
}

/// 16-bit lanes with the signs of 32-bit lanes, in packed order.
#[cfg_attr(optimized, inline(always))]
pub(super) fn signs<S: Simd>([low, high]: [impl Bytes<Bytes = S::u8s>; 2]) -> S::i16s {
    pack::words::<S>(low.bitcast(), high.bitcast())
}
