//! From f32 lanes to the codes of a float type.

use fearless_simd::prelude::*;
use narrowcast_core::raw::Encoder;
use narrowcast_core::{Format, Overflow, Rounding};

use super::Spec;
use super::grid::Grid;
use super::round::{Kind, NEAREST, Rounder, STOCHASTIC, lower, pair, signs, upper};
use crate::simd::{Group, Output, each, narrow_f16, pack};

const FRACTION: u32 = Format::F32.fraction_bits();
const INFINITY: i32 = f32::INFINITY.to_bits() as i32;

/// Writes a group of elements.
pub(super) trait Encode: Copy {
    const BITS: usize;
    const STOCHASTIC: bool = false;

    fn new(spec: &Spec) -> Self;

    /// `numbers` promises that no lane is NaN. It costs nothing where it is not used.
    fn store<S: Simd>(
        &self,
        simd: S,
        group: Group<S>,
        numbers: bool,
        noise: &[u8],
        out: Output<'_>,
    );
}

/// Marks a path as rare, so that its constants stay out of the registers.
#[cold]
#[inline(always)]
pub(super) fn rarely() {}

#[cfg_attr(optimized, inline(always))]
pub(super) fn no_nan<S: Simd>([a, b, c, d]: Group<S>) -> bool {
    S::mask32s::from_vector(pack::unordered::<S>(a, b) | pack::unordered::<S>(c, d)).all_false()
}

/// True only if every lane is finite. A sum that overflows merely takes the slower path.
#[cfg_attr(optimized, inline(always))]
pub(super) fn surely_finite<S: Simd>([a, b, c, d]: Group<S>) -> bool {
    ((a + b) + (c + d)).abs().simd_lt(f32::INFINITY).all_true()
}

/// f32 for another kernel to read.
#[derive(Clone, Copy)]
pub(super) struct ToLanes;

impl Encode for ToLanes {
    const BITS: usize = 32;

    fn new(_: &Spec) -> Self {
        Self
    }

    #[cfg_attr(optimized, inline(always))]
    fn store<S: Simd>(&self, simd: S, group: Group<S>, _: bool, _: &[u8], out: Output<'_>) {
        out.store(simd, group);
    }
}

/// The processor widens exactly, and makes a NaN quiet.
#[derive(Clone, Copy)]
pub(super) struct ToF64;

impl Encode for ToF64 {
    const BITS: usize = 64;

    fn new(_: &Spec) -> Self {
        Self
    }

    #[cfg_attr(optimized, inline(always))]
    fn store<S: Simd>(&self, simd: S, group: Group<S>, _: bool, _: &[u8], out: Output<'_>) {
        let [a, b, c, d] = each!(i in 4 => group[i].widen());
        out.store(simd, [a.0, a.1, b.0, b.1, c.0, c.1, d.0, d.1]);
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
    const fn standard(format: Format) -> Self {
        Self::new(&Encoder::new(format, Rounding::NearestEven, false))
    }

    const fn new(encoder: &Encoder) -> Self {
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
    #[cfg_attr(optimized, inline(always))]
    fn codes<S: Simd>(&self, values: S::f32s) -> (S::mask32s, S::i32s) {
        let bits: S::i32s = values.bitcast();
        let (magnitude, negative) = (bits & i32::MAX, bits >> 31);
        let nan =
            ((magnitude >> self.dropped) & self.payload) | self.nan | (negative & self.nan_sign);
        let infinity = (negative & self.sign) | self.infinity;
        (magnitude.simd_gt(INFINITY - 1), magnitude.simd_gt(INFINITY).select(nan, infinity))
    }

    /// The same in 16-bit lanes in packed order, with the mask as lanes.
    #[cfg_attr(optimized, inline(always))]
    fn narrow<S: Simd>(&self, pair: [S::f32s; 2]) -> [S::i16s; 2] {
        let [low, high] = each!(i in 2 => self.codes::<S>(pair[i]));
        [signs::<S>([low.0.to_vector(), high.0.to_vector()]), lower::<S>([low.1, high.1])]
    }

    #[cfg_attr(optimized, inline(always))]
    fn patch<S: Simd>(&self, codes: S::i16s, pair: [S::f32s; 2]) -> S::i16s {
        let [special, special_codes] = self.narrow::<S>(pair);
        S::mask16s::from_vector(special).select(special_codes, codes)
    }
}

#[derive(Clone, Copy)]
pub(super) struct ToF32 {
    specials: Specials,
    saturate: bool,
}

impl Encode for ToF32 {
    const BITS: usize = 32;

    fn new(spec: &Spec) -> Self {
        Self {
            specials: Specials::new(&spec.encoder),
            saturate: spec.overflow == Overflow::Saturate,
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn store<S: Simd>(
        &self,
        simd: S,
        mut group: Group<S>,
        numbers: bool,
        _: &[u8],
        out: Output<'_>,
    ) {
        if !numbers || self.saturate {
            rarely();
            group = each!(i in 4 => {
                let (special, codes) = self.specials.codes::<S>(group[i]);
                special.select(codes.bitcast(), group[i])
            });
        }
        ToLanes.store(simd, group, numbers, &[], out);
    }
}

/// Steps 16-bit infinities back to the largest finite value.
#[cfg_attr(optimized, inline(always))]
fn saturate<S: Simd>(codes: S::i16s, format: Format) -> S::i16s {
    codes + (codes & i16::MAX).simd_eq(format.max_code() as i16 + 1).to_vector()
}

/// bf16 is the upper half of an f32, and the lower half is the fraction to round by.
///
/// With `PACKED`, the lanes come from a decoder whose order is the one that narrowing undoes.
#[derive(Clone, Copy)]
pub(super) struct ToBf16<const KIND: Kind, const PACKED: bool = false> {
    rounder: Rounder<KIND>,
    saturate: bool,
}

impl<const KIND: Kind, const PACKED: bool> Encode for ToBf16<KIND, PACKED> {
    const BITS: usize = 16;
    const STOCHASTIC: bool = KIND == STOCHASTIC;

    fn new(spec: &Spec) -> Self {
        Self {
            rounder: Rounder::new(spec.encoder.bias),
            saturate: spec.overflow == Overflow::Saturate,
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
        let mut codes = each!(half in 2 => {
            let (whole, fraction) = (upper::<S>(pair::<S>(group, half)), lower::<S>(pair::<S>(group, half)));
            self.rounder.round::<S>([whole, fraction, whole], noise, half)
        });
        if !numbers {
            rarely();
            let specials = const { Specials::standard(Format::BF16) };
            codes = each!(half in 2 => specials.patch::<S>(codes[half], pair::<S>(group, half)));
        }
        if self.saturate {
            rarely();
            codes = each!(half in 2 => saturate::<S>(codes[half], Format::BF16));
        }
        out.store(
            simd,
            if PACKED { codes } else { each!(half in 2 => pack::order_words::<S>(codes[half])) },
        );
    }
}

#[derive(Clone, Copy)]
pub(super) struct ToF16<const KIND: Kind> {
    rounding: Rounding,
    grid: Grid<KIND, true>,
    saturate: bool,
}

impl<const KIND: Kind> ToF16<KIND> {
    #[cfg_attr(optimized, inline(always))]
    fn in_hardware<S: Simd>(&self, simd: S, pair: [S::f32s; 2]) -> Option<S::u16s> {
        match self.rounding {
            _ if KIND == NEAREST => narrow_f16(simd, pair, Rounding::NearestEven),
            _ if KIND == STOCHASTIC => None,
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

impl<const KIND: Kind> Encode for ToF16<KIND> {
    const BITS: usize = 16;
    const STOCHASTIC: bool = KIND == STOCHASTIC;

    fn new(spec: &Spec) -> Self {
        let saturate = spec.overflow == Overflow::Saturate;
        Self { rounding: spec.rounding, grid: Grid::new(&spec.encoder), saturate }
    }

    #[cfg_attr(optimized, inline(always))]
    fn store<S: Simd>(&self, simd: S, group: Group<S>, _: bool, noise: &[u8], out: Output<'_>) {
        let mut codes = each!(half in 2 => {
            let pair = pair::<S>(group, half);
            match self.in_hardware(simd, pair) {
                Some(codes) => codes.cast_signed(),
                None => {
                    let negative = signs::<S>(pair) >> 15;
                    let limit = (negative & self.grid.limit_flip()) ^ self.grid.limit;
                    let magnitude = self.grid.round::<S>(each!(i in 2 => pair[i].abs()), negative, noise, half).cast_unsigned();
                    let codes = magnitude.min(limit.cast_unsigned()).cast_signed() | (negative & i16::MIN);
                    let specials = const { Specials::standard(Format::F16) };
                    pack::order_words::<S>(if surely_finite::<S>(group) { codes } else { specials.patch::<S>(codes, pair) })
                }
            }
        });
        if self.saturate {
            rarely();
            codes = each!(half in 2 => saturate::<S>(codes[half], Format::F16));
        }
        out.store(simd, codes);
    }
}

/// A signed float in a byte.
#[derive(Clone, Copy)]
pub(super) struct ToByte<const KIND: Kind> {
    grid: Grid<KIND, false>,
    specials: Specials,
    /// A magnitude code that takes no sign: 0 where there is no -0, else one that never occurs.
    unsigned: u8,
}

impl<const KIND: Kind> Encode for ToByte<KIND> {
    const BITS: usize = 8;
    const STOCHASTIC: bool = KIND == STOCHASTIC;

    fn new(spec: &Spec) -> Self {
        Self {
            grid: Grid::new(&spec.encoder),
            specials: Specials::new(&spec.encoder),
            unsigned: if spec.encoder.format.has_negative_zero() { u8::MAX } else { 0 },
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
        // To nearest, infinity has the result of any value that overflows.
        let ordinary = if KIND == NEAREST { numbers } else { surely_finite::<S>(group) };
        self.store_parts(simd, [each!(i in 4 => group[i].abs()), group], ordinary, noise, out);
    }
}

impl<const KIND: Kind> ToByte<KIND> {
    /// Stores `magnitudes` with the signs of `group`, and unless it is `ordinary`, what is not
    /// finite there as that.
    #[cfg_attr(optimized, inline(always))]
    pub fn store_parts<S: Simd>(
        &self,
        simd: S,
        [magnitudes, group]: [Group<S>; 2],
        ordinary: bool,
        noise: &[u8],
        out: Output<'_>,
    ) {
        let signs = each!(half in 2 => signs::<S>(pair::<S>(group, half)));
        let negative =
            pack::signed_bytes::<S>(signs[0], signs[1]).simd_lt(0).to_vector().cast_unsigned();
        let limit = (negative & self.grid.limit_flip() as u8) ^ self.grid.limit as u8;
        let [low, high] = each!(half in 2 => self.grid.round::<S>(pair::<S>(magnitudes, half), signs[half], noise, half));
        let magnitude = pack::bytes::<S>(low, high).min(limit);
        let unsigned = magnitude.simd_eq(self.unsigned).to_vector().cast_unsigned();
        let mut codes = magnitude | (negative & self.specials.sign as u8 & !unsigned);
        if !ordinary {
            rarely();
            let [low, high] = each!(half in 2 => self.specials.narrow::<S>(pair::<S>(group, half)));
            let special = S::mask8s::from_vector(pack::signed_bytes::<S>(low[0], high[0]));
            codes = special.select(pack::bytes::<S>(low[1], high[1]), codes);
        }
        out.store(simd, [pack::order_bytes::<S>(codes)]);
    }
}
