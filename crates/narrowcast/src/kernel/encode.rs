//! From f32 lanes to the codes of a float type.

use fearless_simd::prelude::*;
use narrowcast_core::raw::Encoder;
use narrowcast_core::{Format, Overflow, Rounding};

use super::Spec;
use super::round::{Rounder, lower, signs, upper};
use crate::simd::{Group, Output, each, narrow_f16};

const FRACTION: u32 = Format::F32.fraction_bits();
const INFINITY: i32 = f32::INFINITY.to_bits() as i32;
const ONE: i32 = 1f32.to_bits() as i32;

/// Writes a group of elements.
pub(super) trait Encode: Copy {
    const BITS: usize;
    const STOCHASTIC: bool = false;

    fn new(spec: &Spec) -> Self;

    /// `finite` promises that no lane is infinite or NaN. It costs nothing where it is not used.
    fn store<S: Simd>(&self, simd: S, group: Group<S>, finite: bool, noise: &[u8], out: Output<'_>);
}

/// True only if every lane is finite. A sum that overflows merely takes the slower path.
#[inline(always)]
pub(super) fn surely_finite<S: Simd>([a, b, c, d]: Group<S>) -> bool {
    ((a + b) + (c + d)).abs().simd_lt(f32::INFINITY).all_true()
}

#[inline(always)]
pub(super) fn pair<S: Simd>(group: Group<S>, half: usize) -> [S::f32s; 2] {
    [group[2 * half], group[2 * half + 1]]
}

/// f32 for another kernel to read.
#[derive(Clone, Copy)]
pub(super) struct ToLanes;

impl Encode for ToLanes {
    const BITS: usize = 32;

    fn new(_: &Spec) -> Self {
        Self
    }

    #[inline(always)]
    fn store<S: Simd>(&self, simd: S, group: Group<S>, _: bool, _: &[u8], mut out: Output<'_>) {
        each!(i in 4 => out.store(simd, i, group[i]));
    }
}

/// What infinity and NaN become.
#[derive(Clone, Copy)]
struct Specials {
    infinity: i32,
    sign: i32,
    nan: i32,
    nan_sign: i32,
    payload: i32,
    dropped: u32,
}

impl Specials {
    fn new(encoder: &Encoder) -> Self {
        let format = encoder.format;
        Self {
            infinity: encoder.infinite_limit as i32,
            sign: format.sign_mask() as i32,
            nan: format.nan_code() as i32,
            nan_sign: if format.has_nan() { format.sign_mask() as i32 } else { 0 },
            payload: if format.has_infinity() { format.fraction_mask() as i32 } else { 0 },
            dropped: FRACTION - format.fraction_bits(),
        }
    }

    /// The lanes that are not finite, and their codes.
    #[inline(always)]
    fn codes<S: Simd>(&self, values: S::f32s) -> (S::mask32s, S::i32s) {
        let bits: S::i32s = values.bitcast();
        let (magnitude, negative) = (bits & i32::MAX, bits >> 31);
        let nan =
            ((magnitude >> self.dropped) & self.payload) | self.nan | (negative & self.nan_sign);
        let infinity = (negative & self.sign) | self.infinity;
        (magnitude.simd_gt(INFINITY - 1), magnitude.simd_gt(INFINITY).select(nan, infinity))
    }

    #[inline(always)]
    fn narrow<S: Simd>(&self, pair: [S::f32s; 2]) -> (S::mask16s, S::i16s) {
        let [low, high] = each!(i in 2 => self.codes::<S>(pair[i]));
        (low.0.narrow(high.0), lower::<S>([low.1, high.1]))
    }

    #[inline(always)]
    fn patch<S: Simd>(&self, codes: S::i16s, pair: [S::f32s; 2]) -> S::i16s {
        let (special, special_codes) = self.narrow::<S>(pair);
        special.select(special_codes, codes)
    }
}

#[derive(Clone, Copy)]
pub(super) struct ToF32(Specials);

impl Encode for ToF32 {
    const BITS: usize = 32;

    fn new(spec: &Spec) -> Self {
        Self(Specials::new(&spec.encoder))
    }

    #[inline(always)]
    fn store<S: Simd>(
        &self,
        simd: S,
        mut group: Group<S>,
        finite: bool,
        _: &[u8],
        out: Output<'_>,
    ) {
        if !finite {
            group = each!(i in 4 => {
                let (special, codes) = self.0.codes::<S>(group[i]);
                special.select(codes.bitcast(), group[i])
            });
        }
        ToLanes.store(simd, group, finite, &[], out);
    }
}

/// Steps 16-bit infinities back to the largest finite value.
#[inline(always)]
fn saturate<S: Simd>(codes: S::i16s, format: Format) -> S::i16s {
    codes + (codes & i16::MAX).simd_eq(format.max_code() as i16 + 1).to_vector()
}

/// bf16 is the upper half of an f32, and the lower half is the fraction to round by.
#[derive(Clone, Copy)]
pub(super) struct ToBf16<const STOCHASTIC: bool> {
    rounder: Rounder<STOCHASTIC>,
    specials: Specials,
    saturate: bool,
}

impl<const STOCHASTIC: bool> Encode for ToBf16<STOCHASTIC> {
    const BITS: usize = 16;
    const STOCHASTIC: bool = STOCHASTIC;

    fn new(spec: &Spec) -> Self {
        Self {
            rounder: Rounder::new(spec.encoder.bias),
            specials: Specials::new(&spec.encoder),
            saturate: spec.overflow == Overflow::Saturate,
        }
    }

    #[inline(always)]
    fn store<S: Simd>(
        &self,
        simd: S,
        group: Group<S>,
        finite: bool,
        noise: &[u8],
        mut out: Output<'_>,
    ) {
        let mut codes = each!(half in 2 => {
            let bits = each!(i in 2 => group[2 * half + i].bitcast());
            let whole = upper::<S>(bits);
            let noise = Rounder::<STOCHASTIC>::noise::<S>(noise, half);
            self.rounder.round(simd, whole, lower::<S>(bits), whole, noise)
        });
        if self.saturate {
            codes = each!(half in 2 => saturate::<S>(codes[half], Format::BF16));
        }
        if !finite {
            codes =
                each!(half in 2 => self.specials.patch::<S>(codes[half], pair::<S>(group, half)));
        }
        each!(half in 2 => out.store(simd, half, codes[half]));
    }
}

/// A format with a narrower exponent than f32's.
#[derive(Clone, Copy)]
struct Grid {
    /// The first power of two beyond the range, as f32 bits.
    cap: i32,
    /// The smallest normal value, as f32 bits.
    lowest: i32,
    fraction_bits: u32,
    /// The magnitude codes that a positive and a negative value overflow to.
    limits: [i16; 2],
}

impl Grid {
    fn new(encoder: &Encoder) -> Self {
        let format = encoder.format;
        Self {
            cap: ONE + ((format.max_exponent() + 1) << FRACTION),
            lowest: ONE + (format.min_exponent() << FRACTION),
            fraction_bits: format.fraction_bits(),
            limits: encoder.finite_limits.map(|limit| limit as i16),
        }
    }

    /// The capped magnitude, and the power of two that starts its binade in the target.
    #[inline(always)]
    fn binade<S: Simd>(&self, values: S::f32s) -> (S::f32s, S::i32s) {
        let magnitude = (values.bitcast::<S::i32s>() & i32::MAX).min(self.cap);
        (magnitude.bitcast(), (magnitude & INFINITY).max(self.lowest))
    }

    /// Magnitude codes in any mode, before overflow.
    #[inline(always)]
    fn round<S: Simd, const STOCHASTIC: bool>(
        &self,
        simd: S,
        rounder: &Rounder<STOCHASTIC>,
        pair: [S::f32s; 2],
        noise: &[u8],
    ) -> S::i16s {
        // Scaling by a power of two gives the code in fixed point, with 16 bits of fraction.
        let point = self.fraction_bits + 16;
        let inverse = ONE.wrapping_mul(2).wrapping_add((point << FRACTION) as i32);
        let fixed = each!(i in 2 => {
            let (magnitude, binade) = self.binade::<S>(pair[i]);
            let scale: S::f32s = (S::i32s::splat(simd, inverse) - binade).bitcast();
            let exponent = ((binade - self.lowest) << 3) >> (FRACTION + 3 - point);
            Rounder::<STOCHASTIC>::truncate::<S>(magnitude * scale) + exponent
        });
        rounder.round(simd, upper::<S>(fixed), lower::<S>(fixed), signs::<S>(pair), noise)
    }

    /// Magnitude codes to nearest-even, before overflow.
    ///
    /// Adding a float whose last bit is worth the target's rounds the magnitude into the sum's low
    /// bits. That float's own low bits hold the target's exponent field, which completes the code.
    #[inline(always)]
    fn round_nearest<S: Simd>(&self, pair: [S::f32s; 2]) -> S::i16s {
        let dropped = FRACTION - self.fraction_bits;
        let constant = (dropped << FRACTION) as i32 - (self.lowest >> dropped);
        lower::<S>(each!(i in 2 => {
            let (magnitude, binade) = self.binade::<S>(pair[i]);
            let addend: S::f32s = (binade + (binade >> dropped) + constant).bitcast();
            (magnitude + addend).bitcast()
        }))
    }
}

#[derive(Clone, Copy)]
pub(super) struct ToF16<const NEAREST: bool, const STOCHASTIC: bool> {
    rounding: Rounding,
    rounder: Rounder<STOCHASTIC>,
    grid: Grid,
    specials: Specials,
    saturate: bool,
}

impl<const NEAREST: bool, const STOCHASTIC: bool> ToF16<NEAREST, STOCHASTIC> {
    #[inline(always)]
    fn in_hardware<S: Simd>(&self, simd: S, pair: [S::f32s; 2]) -> Option<S::u16s> {
        if NEAREST {
            return narrow_f16(simd, pair, Rounding::NearestEven);
        }
        match self.rounding {
            _ if STOCHASTIC => None,
            // The last bit breaks a tie outward, and is too small to change anything else.
            Rounding::NearestAway => {
                let nudged = each!(i in 2 => {
                    let nudged = S::f32s::from_bits(pair[i].to_bits() | 1);
                    nudged.is_nan().select(pair[i], nudged)
                });
                narrow_f16(simd, nudged, Rounding::NearestEven)
            }
            Rounding::Odd => {
                let below = narrow_f16(simd, pair, Rounding::Down)?;
                Some((below & 1).simd_eq(0).select(narrow_f16(simd, pair, Rounding::Up)?, below))
            }
            directed => narrow_f16(simd, pair, directed),
        }
    }
}

impl<const NEAREST: bool, const STOCHASTIC: bool> Encode for ToF16<NEAREST, STOCHASTIC> {
    const BITS: usize = 16;
    const STOCHASTIC: bool = STOCHASTIC;

    fn new(spec: &Spec) -> Self {
        Self {
            rounding: spec.rounding,
            rounder: Rounder::new(spec.encoder.bias),
            grid: Grid::new(&spec.encoder),
            specials: Specials::new(&spec.encoder),
            saturate: spec.overflow == Overflow::Saturate,
        }
    }

    #[inline(always)]
    fn store<S: Simd>(
        &self,
        simd: S,
        group: Group<S>,
        finite: bool,
        noise: &[u8],
        mut out: Output<'_>,
    ) {
        each!(half in 2 => {
            let pair = pair::<S>(group, half);
            let codes = match self.in_hardware(simd, pair) {
                Some(codes) if self.saturate => saturate::<S>(codes.cast_signed(), Format::F16),
                Some(codes) => codes.cast_signed(),
                None => {
                    let noise = Rounder::<STOCHASTIC>::noise::<S>(noise, half);
                    let magnitude = match NEAREST {
                        true => self.grid.round_nearest::<S>(pair),
                        false => self.grid.round(simd, &self.rounder, pair, noise),
                    };
                    let negative = signs::<S>(pair) >> 15;
                    let [positive_limit, negative_limit] = self.grid.limits;
                    let limit = (negative & (positive_limit ^ negative_limit)) ^ positive_limit;
                    let codes = magnitude.min(limit) | (negative & i16::MIN);
                    if finite { codes } else { self.specials.patch::<S>(codes, pair) }
                }
            };
            out.store(simd, half, codes);
        });
    }
}

/// A signed float in a byte.
#[derive(Clone, Copy)]
pub(super) struct ToByte<const NEAREST: bool, const STOCHASTIC: bool> {
    rounder: Rounder<STOCHASTIC>,
    grid: Grid,
    specials: Specials,
    /// A magnitude code that takes no sign: 0 where there is no -0, else one that never occurs.
    unsigned: u8,
}

impl<const NEAREST: bool, const STOCHASTIC: bool> ToByte<NEAREST, STOCHASTIC> {
    #[inline(always)]
    pub fn codes<S: Simd>(&self, simd: S, group: Group<S>, finite: bool, noise: &[u8]) -> S::u8s {
        let [low, high] = each!(half in 2 => {
            let (pair, noise) = (pair::<S>(group, half), Rounder::<STOCHASTIC>::noise::<S>(noise, half));
            match NEAREST {
                true => self.grid.round_nearest::<S>(pair),
                false => self.grid.round(simd, &self.rounder, pair, noise),
            }
        });
        let magnitude = low.cast_unsigned().relaxed_narrow(high.cast_unsigned());
        let [low, high] = each!(half in 2 => signs::<S>(pair::<S>(group, half)));
        let negative = low.saturating_narrow(high).simd_lt(0).to_vector().cast_unsigned();
        let [positive_limit, negative_limit] =
            [self.grid.limits[0] as u8, self.grid.limits[1] as u8];
        let flip = if NEAREST { 0 } else { positive_limit ^ negative_limit };
        let magnitude = magnitude.min((negative & flip) ^ positive_limit);
        let unsigned = magnitude.simd_eq(self.unsigned).to_vector().cast_unsigned();
        let codes = magnitude | (negative & self.specials.sign as u8 & !unsigned);
        if finite {
            return codes;
        }
        let [low, high] = each!(half in 2 => self.specials.narrow::<S>(pair::<S>(group, half)));
        low.0.narrow(high.0).select(low.1.narrow(high.1).cast_unsigned(), codes)
    }
}

impl<const NEAREST: bool, const STOCHASTIC: bool> Encode for ToByte<NEAREST, STOCHASTIC> {
    const BITS: usize = 8;
    const STOCHASTIC: bool = STOCHASTIC;

    fn new(spec: &Spec) -> Self {
        Self {
            rounder: Rounder::new(spec.encoder.bias),
            grid: Grid::new(&spec.encoder),
            specials: Specials::new(&spec.encoder),
            unsigned: if spec.encoder.format.has_negative_zero() { u8::MAX } else { 0 },
        }
    }

    #[inline(always)]
    fn store<S: Simd>(
        &self,
        simd: S,
        group: Group<S>,
        finite: bool,
        noise: &[u8],
        mut out: Output<'_>,
    ) {
        out.store(simd, 0, self.codes(simd, group, finite, noise));
    }
}
