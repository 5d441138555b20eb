//! From f32 lanes to the codes of a type that f32 holds.

use fearless_simd::prelude::*;
use narrowcast_core::{Format, Rounding};

use super::encoder::{Encoder, Kind};
use super::integer::{ROUNDS_TO_INTEGER, store_low_bits};
use super::round::{Carry, lower, pair, saturated, upper, whole_singles};
use crate::simd::{
    Output, Singles, Width, each, f16_mode, narrow_f16, pack, rarely, surely_converts_f16,
};

const FRACTION: u32 = Format::F32.fraction_bits();

/// Writes a step of elements.
pub(super) trait Encode {
    /// The bits of an element, unless they are known only at run time.
    const BITS: Option<usize>;

    /// `numbers` promises that no lane is NaN. It costs nothing where it is not used. `noise` is
    /// empty unless the mode is stochastic.
    fn store<S: Simd>(
        simd: S,
        encoder: &Encoder,
        values: Singles<S>,
        numbers: bool,
        noise: &[u8],
        out: Output<'_>,
    );

    #[inline(always)]
    fn width(encoder: &Encoder) -> Width {
        Self::BITS.map_or(encoder.width, Width::of_bits)
    }
}

/// Implements `Encode`.
macro_rules! encoder {
    ([$($generics:tt)*] $name:ty, $bits:expr,
     |$simd:ident, $encoder:pat_param, $values:pat_param, $numbers:pat_param, $noise:pat_param, $out:ident| $body:expr) => {
        impl<$($generics)*> Encode for $name {
            const BITS: Option<usize> = $bits;

            #[cfg_attr(optimized, inline(always))]
            fn store<S: Simd>(
                $simd: S,
                $encoder: &Encoder,
                $values: Singles<S>,
                $numbers: bool,
                $noise: &[u8],
                $out: Output<'_>,
            ) {
                $body
            }
        }
    };
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn no_nan<S: Simd>([a, b, c, d]: Singles<S>) -> bool {
    S::mask32s::from_vector(pack::unordered::<S>(a, b) | pack::unordered::<S>(c, d)).all_false()
}

/// True only if every lane is finite. A sum that overflows merely takes the slower path.
#[cfg_attr(optimized, inline(always))]
pub(super) fn surely_finite<S: Simd>([a, b, c, d]: Singles<S>) -> bool {
    ((a + b) + (c + d)).abs().simd_lt(f32::INFINITY).all_true()
}

/// Setting the last bit breaks a narrow type's tie outward, and is too little to change anything else.
/// It turns infinity into NaN.
#[cfg_attr(optimized, inline(always))]
fn nudge<S: Simd>(values: S::f32s) -> S::f32s {
    S::f32s::from_bits(values.to_bits() | 1)
}

/// Whichever type and mode the encoder was made for.
pub(super) struct ToAny;

encoder!([] ToAny, None, |simd, encoder, values, numbers, noise, out| {
    macro_rules! with {
        ($encoder:ty) => {
            <$encoder>::store(simd, encoder, values, numbers, noise, out)
        };
    }
    match encoder.kind {
        Kind::F32 => with!(ToF32),
        Kind::NearestBf16 => with!(ToBf16<true>),
        Kind::Bf16 => with!(ToBf16<false>),
        Kind::NearestF16 => with!(ToF16<true>),
        Kind::F16 => with!(ToF16<false>),
        Kind::NearestByteFloat => with!(ToByteFloat<true>),
        Kind::ByteFloat => with!(ToByteFloat<false>),
        Kind::E8M0 => with!(ToE8M0),
        Kind::Integer => with!(ToInteger),
        Kind::IsNan => {
            let nan = each!(i in 4 => values[i].is_nan().to_vector() & 1);
            let [low, high] = each!(half in 2 => saturated::<S>(pair(nan, half)));
            out.store(simd, [pack::bytes_to_memory::<S>(pack::bytes::<S>(low, high))]);
        }
    }
});

/// The lanes must hold the rounded values already.
pub(super) struct ToF32;

encoder!([] ToF32, Some(32), |simd, encoder, mut values, numbers, _, out| {
    if !numbers || encoder.saturates {
        rarely();
        values = each!(i in 4 => {
            let (special, codes) = encoder.specials.codes::<S>(values[i]);
            special.select(codes.bitcast(), values[i])
        });
    }
    out.store(simd, values);
});

/// f32 from a decoder that leaves no signalling NaN, where nothing must saturate.
pub(super) struct ToLanes;

encoder!([] ToLanes, Some(32), |simd, _, values, _, _, out| out.store(simd, values));

/// An integer of 8 or 16 bits.
pub(super) struct ToInteger;

encoder!([] ToInteger, None, |simd, encoder, mut values, numbers, noise, out| {
    const SPAN: f32 = 65536.0;
    if !numbers {
        values = each!(i in 4 => values[i].is_nan().select(S::f32s::splat(simd, 0.0), values[i]));
    }
    // The limits and the span are whole numbers, so it is the same to round before or after this.
    let clamped = each!(i in 4 => values[i].max(encoder.range[0]).min(encoder.range[1]));
    let mut values = match encoder.wraps {
        false => clamped,
        true => each!(i in 4 => {
            let wrapped = (values[i] * (1.0 / SPAN)).trunc().mul_add(-SPAN, values[i]);
            values[i].is_infinite().select(clamped[i], wrapped)
        }),
    };
    if !matches!(encoder.rounding, Rounding::NearestEven) {
        values = whole_singles(simd, values, encoder.rounding, noise);
    }
    let sums = each!(i in 4 => (values[i] + ROUNDS_TO_INTEGER).bitcast());
    store_low_bits(simd, Self::width(encoder), sums, out);
});

/// Steps 16-bit infinities back to the largest finite value.
#[cfg_attr(optimized, inline(always))]
fn saturate<S: Simd>(codes: [S::i16s; 2], largest: u64) -> [S::i16s; 2] {
    let infinity = largest as i16 + 1;
    each!(half in 2 => codes[half] + (codes[half] & i16::MAX).simd_eq(infinity).to_vector())
}

/// bf16 is the upper half of an f32, and the lower half is the fraction to round by.
///
/// With `PACKED`, the lanes come from a decoder whose order is the one that narrowing undoes.
pub(super) struct ToBf16<const NEAREST: bool, const PACKED: bool = false>;

encoder!([const NEAREST: bool, const PACKED: bool] ToBf16<NEAREST, PACKED>, Some(16),
|simd, encoder, values, numbers, noise, out| {
    let parts = each!(half in 2 => [upper::<S>(pair(values, half)), lower::<S>(pair(values, half))]);
    let mut codes = if !NEAREST && !noise.is_empty() {
        each!(half in 2 => Carry::by_noise::<S>(parts[half], noise, half))
    } else {
        let carry = if NEAREST { Carry::NEAREST } else { encoder.carry };
        each!(half in 2 => carry.round::<S>([parts[half][0], parts[half][1], parts[half][0]]))
    };
    if !numbers {
        rarely();
        codes = encoder.specials.patch::<S>(codes, values);
    }
    if encoder.saturates {
        rarely();
        codes = saturate::<S>(codes, const { Format::BF16.max_code() });
    }
    out.store(simd, if PACKED { codes } else { each!(half in 2 => pack::words_to_memory::<S>(codes[half])) });
});

pub(super) struct ToF16<const NEAREST: bool>;

impl<const NEAREST: bool> ToF16<NEAREST> {
    /// The codes by the processor's instruction, if it has one that serves this mode.
    #[cfg_attr(optimized, inline(always))]
    fn in_hardware<S: Simd>(
        simd: S,
        values: Singles<S>,
        rounding: Rounding,
    ) -> Option<[S::u16s; 2]> {
        macro_rules! narrow {
            ($values:expr, $mode:ident) => {
                each!(half in 2 => narrow_f16::<S, { f16_mode::$mode }>(simd, pair($values, half))?)
            };
        }
        if NEAREST {
            return Some(narrow!(values, NEAREST_EVEN));
        }
        Some(match rounding {
            Rounding::TowardZero => narrow!(values, TOWARD_ZERO),
            Rounding::Up => narrow!(values, UP),
            Rounding::Down => narrow!(values, DOWN),
            Rounding::NearestAway => {
                let nudged = each!(i in 4 => {
                    let nudged = nudge::<S>(values[i]);
                    nudged.is_nan().select(values[i], nudged)
                });
                narrow!(nudged, NEAREST_EVEN)
            }
            Rounding::Odd => {
                let (below, above) = (narrow!(values, DOWN), narrow!(values, UP));
                each!(half in 2 => (below[half] & 1).simd_eq(0).select(above[half], below[half]))
            }
            _ => return None,
        })
    }

    #[cfg_attr(optimized, inline(always))]
    fn in_software<S: Simd>(
        simd: S,
        encoder: &Encoder,
        values: Singles<S>,
        noise: &[u8],
    ) -> [S::i16s; 2] {
        let magnitudes = match NEAREST {
            true => encoder.grid.nearest::<S, false>(simd, each!(i in 4 => values[i].abs())),
            false => encoder.grid.round(simd, values, encoder.rounding, noise),
        };
        let [limit, negative_limit] = encoder.limits;
        let mut codes = each!(half in 2 => {
            let negative = saturated::<S>(pair(values, half)) >> 15;
            let limit = ((negative & (limit ^ negative_limit)) ^ limit).cast_unsigned();
            magnitudes[half].cast_unsigned().min(limit).cast_signed() | (negative & i16::MIN)
        });
        if !surely_finite::<S>(values) {
            rarely();
            codes = encoder.specials.patch::<S>(codes, values);
        }
        each!(half in 2 => pack::words_to_memory::<S>(codes[half]))
    }
}

encoder!([const NEAREST: bool] ToF16<NEAREST>, Some(16), |simd, encoder, values, _, noise, out| {
    let mut codes = match Self::in_hardware(simd, values, encoder.rounding) {
        Some(codes) => each!(half in 2 => codes[half].cast_signed()),
        None if const { NEAREST && surely_converts_f16::<S>() } => unreachable!(),
        None => Self::in_software(simd, encoder, values, noise),
    };
    if encoder.saturates {
        rarely();
        codes = saturate::<S>(codes, const { Format::F16.max_code() });
    }
    out.store(simd, codes);
});

/// A signed float in a byte, or packed FP4.
pub(super) struct ToByteFloat<const NEAREST: bool>;

encoder!([const NEAREST: bool] ToByteFloat<NEAREST>, None, |simd, encoder, values, numbers, noise, out| {
    // To nearest, infinity has the result of any value that overflows.
    let (magnitudes, ordinary) = match NEAREST {
        true => (encoder.grid.nearest::<S, true>(simd, each!(i in 4 => values[i].abs())), numbers),
        false if matches!(encoder.rounding, Rounding::NearestAway) => {
            let nudged = each!(i in 4 => nudge::<S>(values[i].abs()));
            (encoder.grid.nearest::<S, true>(simd, nudged), surely_finite::<S>(values))
        }
        false => (encoder.grid.round(simd, values, encoder.rounding, noise), surely_finite::<S>(values)),
    };
    Self::store_signed(simd, encoder, magnitudes, values, ordinary, out);
});

impl<const NEAREST: bool> ToByteFloat<NEAREST> {
    /// Stores magnitude codes with the signs of `values`. Unless those are `ordinary`, one that is
    /// not finite gets its own code.
    #[cfg_attr(optimized, inline(always))]
    pub fn store_signed<S: Simd>(
        simd: S,
        encoder: &Encoder,
        [low, high]: [S::i16s; 2],
        values: Singles<S>,
        ordinary: bool,
        out: Output<'_>,
    ) {
        let signs = each!(half in 2 => saturated::<S>(pair(values, half)));
        let negative =
            pack::signed_bytes::<S>(signs[0], signs[1]).simd_lt(0).to_vector().cast_unsigned();
        let [limit, negative_limit] = encoder.limits;
        let flip = if NEAREST { 0 } else { limit ^ negative_limit };
        let magnitude = pack::bytes::<S>(low, high).min((negative & flip as u8) ^ limit as u8);
        let unsigned = magnitude.simd_eq(encoder.unsigned).to_vector().cast_unsigned();
        let mut codes = magnitude | (negative & encoder.specials.sign as u8 & !unsigned);
        if !ordinary {
            rarely();
            let [low, high] = each!(half in 2 => encoder.specials.narrow::<S>(pair(values, half)));
            let special = S::mask8s::from_vector(pack::signed_bytes::<S>(low[0], high[0]));
            codes = special.select(pack::bytes::<S>(low[1], high[1]), codes);
        }
        store_bytes(simd, encoder.width, pack::bytes_to_memory::<S>(codes), out);
    }
}

/// Stores codes as they are, or two to a byte if `width` is that of packed FP4.
#[cfg_attr(optimized, inline(always))]
pub(super) fn store_bytes<S: Simd>(simd: S, width: Width, codes: S::u8s, out: Output<'_>) {
    if width != Width::of_bits(4) {
        return out.store(simd, [codes]);
    }
    let pairs: S::u16s = codes.bitcast();
    let pairs = pairs | (pairs >> 4);
    out.store_half(simd, pairs.narrow(pairs));
}

/// e8m0 is the exponent of an f32, and all that follows it is the fraction to round by.
struct ToE8M0;

encoder!([] ToE8M0, Some(8), |simd, encoder, values, _, noise, out| {
    const NAN: i32 = Format::E8M0.nan_code() as i32;
    const BEYOND_16_BITS: u32 = FRACTION - 16;
    let stochastic = !noise.is_empty();
    let sticky = if stochastic { 0 } else { (1 << BEYOND_16_BITS) - 1 };
    let fixed = each!(i in 4 => {
        // The lowest binade, from 2^-127, is subnormal in f32, where its fraction has a bit less.
        let bits = values[i].abs().to_bits();
        let bits = bits.min((bits + bits).max(1 << FRACTION) - (1 << FRACTION));
        (bits | ((bits & sticky) + sticky)) >> BEYOND_16_BITS
    });
    let [low, high] = each!(half in 2 => {
        let [whole, fraction] = [upper::<S>(pair(fixed, half)), lower::<S>(pair(fixed, half))];
        let rounded = match stochastic {
            true => Carry::by_noise::<S>([whole, fraction], noise, half),
            false => encoder.carry.round::<S>([whole, fraction, whole]),
        };
        // A floor for each code: the code of NaN or infinity for a negative or non-finite value.
        let least = each!(i in 2 => {
            let value = values[2 * half + i];
            let infinite = value.simd_eq(f32::INFINITY).to_vector() & encoder.specials.infinity;
            infinite | (!value.simd_ge(0.0).to_vector() & NAN)
        });
        rounded.min(encoder.limits[0]).max(saturated::<S>(least))
    });
    out.store(simd, [pack::bytes_to_memory::<S>(pack::bytes::<S>(low, high))]);
});
