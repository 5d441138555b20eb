//! Rounding in 16-bit lanes: a whole part, and a fraction whose carry rounds it up.

use fearless_simd::prelude::*;
use narrowcast_core::raw::Bias;

use crate::simd::{each, load};

/// A rounding mode. The deterministic ones differ in data alone, so one kernel serves them all.
#[derive(Clone, Copy)]
pub(super) struct Rounder<const STOCHASTIC: bool> {
    /// The largest fraction that does not carry, for a positive even whole part. It is offset by
    /// 2^15, because AVX2 compares only signed lanes.
    threshold: i16,
    /// The bits of the threshold that flip for a negative value.
    flip: i16,
    parity: i16,
}

impl<const STOCHASTIC: bool> Rounder<STOCHASTIC> {
    pub fn new(bias: Bias) -> Self {
        let [positive, negative] = [bias.positive, bias.negative].map(|bias| (bias >> 48) as i16);
        Self {
            threshold: positive ^ i16::MAX,
            flip: positive ^ negative,
            parity: bias.parity as i16,
        }
    }

    /// Rounds a magnitude. `signs` has each value's sign, and `noise` starts at these lanes.
    #[inline(always)]
    pub fn round<S: Simd>(
        &self,
        simd: S,
        whole: S::i16s,
        fraction: S::i16s,
        signs: S::i16s,
        noise: &[u8],
    ) -> S::i16s {
        let threshold = if STOCHASTIC {
            load::<S, S::i16s>(simd, noise, 0) ^ i16::MAX
        } else {
            (((signs >> 15) & self.flip) ^ self.threshold) - (whole & self.parity)
        };
        whole - (fraction ^ i16::MIN).simd_gt(threshold).to_vector()
    }

    /// The noise of a group's first or second vector of 16-bit lanes.
    #[inline(always)]
    pub fn noise<S: Simd>(noise: &[u8], half: usize) -> &[u8] {
        if STOCHASTIC { &noise[half * S::u8s::LEN..] } else { noise }
    }

    /// The integer part of a non-negative value, whose last bit stands for all that follow it. The
    /// stochastic mode is defined without that bit.
    #[inline(always)]
    pub fn truncate<S: Simd>(value: S::f32s) -> S::i32s {
        let whole: S::i32s = value.to_int();
        if STOCHASTIC {
            return whole;
        }
        let inexact = whole.to_float::<S::f32s>().simd_lt(value);
        whole | (inexact.to_vector() & 1)
    }
}

/// The upper halves of 32-bit lanes.
#[inline(always)]
pub(super) fn upper<S: Simd>(pair: [S::i32s; 2]) -> S::i16s {
    let [low, high] = each!(i in 2 => pair[i] >> 16);
    low.saturating_narrow(high)
}

/// The lower halves of 32-bit lanes.
#[inline(always)]
pub(super) fn lower<S: Simd>(pair: [S::i32s; 2]) -> S::i16s {
    pair[0].cast_unsigned().narrow(pair[1].cast_unsigned()).cast_signed()
}

/// 16-bit lanes with the signs of two vectors of floats.
#[inline(always)]
pub(super) fn signs<S: Simd>(pair: [S::f32s; 2]) -> S::i16s {
    pair[0].bitcast::<S::i32s>().saturating_narrow(pair[1].bitcast())
}
