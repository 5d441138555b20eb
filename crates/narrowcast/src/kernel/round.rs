//! The rounding modes in vector lanes.

use fearless_simd::prelude::*;
use narrowcast_core::Rounding;
use narrowcast_core::raw::Bias;

use super::decode::SmallInteger;
use crate::simd::{Doubles, Singles, each, load, pack};

/// Rounds 16-bit whole parts by their 16-bit fractions, whose carry rounds them up.
#[derive(Clone, Copy)]
pub(super) struct Carry {
    /// The largest fraction that does not carry, for a positive even whole part. It is offset by
    /// 2^15, because AVX2 compares only signed lanes.
    threshold: i16,
    /// The bits of the threshold that flip for a negative value.
    flip: i16,
    parity: i16,
}

impl Carry {
    pub const NEAREST: Self = Self::new(Bias::new(Rounding::NearestEven));

    #[inline(always)]
    pub const fn new(bias: Bias) -> Self {
        let (positive, negative) = ((bias.positive >> 48) as i16, (bias.negative >> 48) as i16);
        Self {
            threshold: positive ^ i16::MAX,
            flip: positive ^ negative,
            parity: bias.parity as i16,
        }
    }

    /// Rounds magnitudes in a deterministic mode. `signs` has their signs.
    #[cfg_attr(optimized, inline(always))]
    pub fn round<S: Simd>(self, [whole, fraction, signs]: [S::i16s; 3]) -> S::i16s {
        let threshold = (((signs >> 15) & self.flip) ^ self.threshold) - (whole & self.parity);
        whole - (fraction ^ i16::MIN).simd_gt(threshold).to_vector()
    }

    /// Rounds the magnitudes of one `half` of a step stochastically. They are in packed order.
    #[cfg_attr(optimized, inline(always))]
    pub fn by_noise<S: Simd>(
        [whole, fraction]: [S::i16s; 2],
        noise: &[u8],
        half: usize,
    ) -> S::i16s {
        let threshold = pack::words_from_memory::<S>(load(whole.token(), noise, half)) ^ i16::MAX;
        whole - (fraction ^ i16::MIN).simd_gt(threshold).to_vector()
    }
}

/// Rounds to whole numbers in a deterministic mode. Infinity stays, and so does the sign of a zero.
#[cfg_attr(optimized, inline(always))]
pub(super) fn to_whole<S: Simd, V: SimdFloat<S, Element: From<f32>>, const N: usize>(
    simd: S,
    mut values: [V; N],
    rounding: Rounding,
) -> [V; N] {
    macro_rules! map {
        (|$value:ident| $result:expr) => {
            for slot in &mut values {
                let $value = *slot;
                *slot = $result;
            }
        };
    }
    match rounding {
        Rounding::NearestEven => map!(|value| value.round_ties_even()),
        Rounding::NearestAway => {
            // Without vectors, `round` is the C library's, and MinGW's takes this value up to 1.
            let step =
                if size_of::<V::Element>() == 4 { f32::EPSILON } else { f64::EPSILON as f32 };
            let below_half = V::splat(simd, 0.5.into()) - V::splat(simd, (step / 4.0).into());
            map!(|value| (value + below_half.copysign(value)).trunc())
        }
        Rounding::Up => map!(|value| value.ceil()),
        Rounding::Down => map!(|value| value.floor()),
        Rounding::Odd => map!(|value| {
            let half = (value * V::splat(simd, 0.5.into())).trunc();
            let (even, one) = (half + half, V::splat(simd, 1.0.into()).copysign(value));
            even.simd_eq(value).select(value, even + one)
        }),
        _ => map!(|value| value.trunc()),
    }
    values
}

/// Rounds to whole numbers, away from zero where the fraction reaches its threshold.
#[cfg_attr(optimized, inline(always))]
fn to_whole_by<S: Simd, V: SimdFloat<S, Element: From<f32>>, const N: usize>(
    simd: S,
    mut values: [V; N],
    thresholds: [V; N],
) -> [V; N] {
    for (value, threshold) in values.iter_mut().zip(thresholds) {
        let (whole, one) = (value.trunc(), V::splat(simd, 1.0.into()).copysign(*value));
        *value = (*value - whole).abs().simd_ge(threshold).select(whole + one, whole);
    }
    values
}

/// The least fraction that each element's noise carries.
#[cfg_attr(optimized, inline(always))]
fn thresholds<S: Simd>(simd: S, noise: &[u8]) -> Singles<S> {
    let noise = u16::widened(simd, &noise[..2 * S::u8s::LEN]);
    each!(i in 4 => noise[i].to_float::<S::f32s>().mul_add(-1.0 / 65536.0, 1.0))
}

/// [`to_whole`] in any mode.
#[cfg_attr(optimized, inline(always))]
pub(super) fn whole_singles<S: Simd>(
    simd: S,
    values: Singles<S>,
    rounding: Rounding,
    noise: &[u8],
) -> Singles<S> {
    match rounding {
        Rounding::Stochastic { .. } => to_whole_by(simd, values, thresholds(simd, noise)),
        _ => to_whole(simd, values, rounding),
    }
}

/// [`to_whole`] in any mode.
#[cfg_attr(optimized, inline(always))]
pub(super) fn whole_doubles<S: Simd>(
    simd: S,
    values: Doubles<S>,
    rounding: Rounding,
    noise: &[u8],
) -> Doubles<S> {
    match rounding {
        Rounding::Stochastic { .. } => {
            to_whole_by(simd, values, widen::<S>(thresholds(simd, noise)))
        }
        _ => to_whole(simd, values, rounding),
    }
}

/// The processor widens exactly, and makes a NaN quiet.
#[cfg_attr(optimized, inline(always))]
pub(super) fn widen<S: Simd>(values: Singles<S>) -> Doubles<S> {
    let [a, b, c, d] = each!(i in 4 => values[i].widen());
    [a.0, a.1, b.0, b.1, c.0, c.1, d.0, d.1]
}

/// The first or the second two of four vectors.
#[inline(always)]
pub(super) fn pair<V: Copy>(vectors: [V; 4], half: usize) -> [V; 2] {
    [vectors[2 * half], vectors[2 * half + 1]]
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

/// 32-bit lanes saturated to 16 bits, in packed order. Those of floats keep their signs.
#[cfg_attr(optimized, inline(always))]
pub(super) fn saturated<S: Simd>([low, high]: [impl Bytes<Bytes = S::u8s>; 2]) -> S::i16s {
    pack::words::<S>(low.bitcast(), high.bitcast())
}
