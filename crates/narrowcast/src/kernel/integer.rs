//! From f32 lanes to integers.

use fearless_simd::prelude::*;
use narrowcast_core::raw::Bias;
use narrowcast_core::{Overflow, Rounding};

use super::Spec;
use super::encode::Encode;
use super::round::{Kind, Rounder, STOCHASTIC, lower, pair, signs};
use crate::simd::{Group, Output, each, pack};

/// Adding this to a value below 2^22 leaves the nearest-even integer in the sum's low bits.
pub(super) const ROUNDS_TO_INTEGER: f32 = 1.5 * (1 << 23) as f32;

const SPAN: f32 = 65536.0;

/// An integer of 8 or 16 bits.
#[derive(Clone, Copy)]
pub(super) struct ToInteger<const BITS: usize, const KIND: Kind> {
    rounder: Rounder<KIND>,
    min: f32,
    max: f32,
    wrap: bool,
    nearest: bool,
}

impl<const BITS: usize, const KIND: Kind> ToInteger<BITS, KIND> {
    /// Brings values within 16 bits. The limits are integers, so this commutes with rounding.
    #[cfg_attr(optimized, inline(always))]
    fn reduce<S: Simd>(&self, simd: S, mut values: S::f32s, numbers: bool) -> S::f32s {
        if !numbers {
            values = values.is_nan().select(S::f32s::splat(simd, 0.0), values);
        }
        let clamped = values.max(self.min).min(self.max);
        if !self.wrap {
            return clamped;
        }
        let wrapped = values - (values * (1.0 / SPAN)).trunc() * SPAN;
        values.is_infinite().select(clamped, wrapped)
    }

    /// Stores the low bits of 16-bit lanes that are in packed order.
    #[cfg_attr(optimized, inline(always))]
    pub fn store_words<S: Simd>(simd: S, words: [S::i16s; 2], out: Output<'_>) {
        if BITS == 8 {
            out.store(
                simd,
                [pack::order_bytes::<S>(pack::bytes::<S>(words[0] & 0xff, words[1] & 0xff))],
            );
        } else {
            out.store(simd, each!(half in 2 => pack::order_words::<S>(words[half])));
        }
    }
}

impl<const BITS: usize, const KIND: Kind> Encode for ToInteger<BITS, KIND> {
    const BITS: usize = BITS;
    const STOCHASTIC: bool = KIND == STOCHASTIC;

    fn new(spec: &Spec) -> Self {
        Self {
            rounder: Rounder::new(Bias::new(spec.rounding)),
            min: spec.range.0,
            max: spec.range.1,
            wrap: spec.overflow == Overflow::Wrap,
            nearest: spec.rounding == Rounding::NearestEven,
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn store<S: Simd>(
        &self,
        simd: S,
        group: Group<S>,
        numbers: bool,
        noise: &[u8],
        out: Output<'_>,
    ) {
        let group = each!(i in 4 => self.reduce(simd, group[i], numbers));
        let words = if KIND != STOCHASTIC && self.nearest {
            each!(half in 2 => lower::<S>(each!(i in 2 => group[2 * half + i] + ROUNDS_TO_INTEGER)))
        } else {
            each!(half in 2 => {
                let pair = pair::<S>(group, half);
                let whole = each!(i in 2 => pair[i].abs().to_int::<S::i32s>());
                let fraction = each!(i in 2 => {
                    let fraction = pair[i].abs() - whole[i].to_float::<S::f32s>();
                    Rounder::<KIND>::truncate::<S>(fraction * SPAN)
                });
                let signs = signs::<S>(pair);
                let magnitude = self.rounder.round::<S>([lower::<S>(whole), lower::<S>(fraction), signs], noise, half);
                (magnitude ^ (signs >> 15)) - (signs >> 15)
            })
        };
        Self::store_words(simd, words, out);
    }
}

/// i32, saturating, in the modes that the processor has an instruction for.
#[derive(Clone, Copy)]
pub(super) struct ToI32(Rounding);

impl ToI32 {
    pub fn serves(spec: &Spec) -> bool {
        use Rounding::{Down, NearestEven, TowardZero, Up};
        matches!(spec.rounding, NearestEven | TowardZero | Up | Down)
            && spec.overflow != Overflow::Wrap
    }
}

impl Encode for ToI32 {
    const BITS: usize = 32;

    fn new(spec: &Spec) -> Self {
        Self(spec.rounding)
    }

    #[cfg_attr(optimized, inline(always))]
    fn store<S: Simd>(&self, simd: S, group: Group<S>, _: bool, _: &[u8], out: Output<'_>) {
        let whole = match self.0 {
            Rounding::NearestEven => each!(i in 4 => group[i].round_ties_even()),
            Rounding::Up => each!(i in 4 => group[i].ceil()),
            Rounding::Down => each!(i in 4 => group[i].floor()),
            _ => group,
        };
        out.store(simd, each!(i in 4 => whole[i].to_int_precise::<S::i32s>()));
    }
}
