//! Between integers and f64.

use crate::codec::{Rounded, power_of_two};
use crate::format::Format;
use crate::rounding::{Bias, Mode, Rounding};

const F64: Format = Format::F64;

/// An integer, given as sign and magnitude, rounded once to f64.
///
/// Under [`Rounding::Odd`] the result can be rounded again, to any narrower format and in any mode,
/// as if it were exact.
#[inline(always)]
pub const fn integer_to_f64(negative: bool, magnitude: u64, bias: Bias, noise: u16) -> f64 {
    // The exponent of the excess bits counts them, and vectorises where `leading_zeros` does not.
    let excess = (magnitude >> (F64.fraction_bits() + 1)) as i32;
    let shift = (((2 * excess + 1) as f32).to_bits() >> 23) as u64 - Format::F32.bias() as u64;
    let rounded = bias.shift(magnitude, shift, negative, noise) as f64;
    let sign = if negative { F64.sign_mask() } else { 0 };
    f64::from_bits((rounded.to_bits() + (shift << F64.fraction_bits())) | sign)
}

/// A target integer type with a rounding mode and an overflow policy.
#[derive(Clone, Copy, Debug)]
pub struct IntegerEncoder {
    bias: Bias,
    /// The largest positive and the largest negative magnitude.
    limits: [u64; 2],
    wrap: bool,
}

impl IntegerEncoder {
    /// An encoder to the integer type of `bits` bits. It saturates unless `wrap` is set.
    #[inline]
    pub const fn new(bits: u32, signed: bool, rounding: Rounding, wrap: bool) -> Self {
        let max = u64::MAX >> (64 - bits + signed as u32);
        Self { bias: Bias::new(rounding), limits: [max, if signed { max + 1 } else { 0 }], wrap }
    }

    /// Rounds `value` once, to a two's complement code whose low bits are the result. NaN gives 0.
    #[inline(always)]
    pub const fn encode(&self, value: f64, noise: u16) -> Rounded {
        const INFINITY: u64 = F64.max_code() + 1;
        /// The exponent field of the values whose last bit is worth 1.
        const UNIT: i64 = F64.bias() as i64 + F64.fraction_bits() as i64;
        const HEADROOM: i64 = 63 - F64.fraction_bits() as i64;
        let negative = (value.to_bits() as i64) < 0;
        let magnitude = value.to_bits() & F64.magnitude_mask();
        let exponent = (magnitude >> F64.fraction_bits()) as i64;
        let leading = if exponent == 0 { 0 } else { F64.fraction_mask() + 1 };
        let significand = magnitude & F64.fraction_mask() | leading;

        let left = exponent - UNIT;
        let right = if left < 0 { -left as u64 } else { 0 };
        let small = self.bias.shift(significand, right, negative, noise);
        let large = if left < 64 { significand << (left & 63) } else { 0 };
        let rounded = if left < 0 { small } else { large };

        let finite = magnitude < INFINITY;
        let fitted = self.fit(negative, rounded, left > HEADROOM, finite);
        Rounded {
            code: if magnitude > INFINITY { 0 } else { fitted.code },
            overflowed: finite & fitted.overflowed,
        }
    }

    /// Fits an integer, given as sign and magnitude, into the target.
    #[inline(always)]
    pub const fn encode_integer(&self, negative: bool, magnitude: u64) -> Rounded {
        self.fit(negative, magnitude, false, true)
    }

    #[inline(always)]
    const fn fit(&self, negative: bool, low_bits: u64, huge: bool, finite: bool) -> Rounded {
        let limit = if negative { self.limits[1] } else { self.limits[0] };
        let overflowed = huge | (low_bits > limit);
        let magnitude = if overflowed & !(self.wrap & finite) { limit } else { low_bits };
        Rounded { code: if negative { magnitude.wrapping_neg() } else { magnitude }, overflowed }
    }
}

impl Format {
    /// The code of an integer of up to 64 bits, rounded once.
    #[inline(always)]
    pub(crate) const fn encode_integer(self, value: i128, mode: Mode) -> u64 {
        let magnitude = value.unsigned_abs() as u64;
        if magnitude <= 1 << f32::MANTISSA_DIGITS {
            return self.narrow_f32(value as i32 as f32, mode);
        }
        self.narrow(integer_to_f64(value < 0, magnitude, Bias::new(Rounding::Odd), 0), mode)
    }

    /// `code` as an integer of `bits` bits, in the low bits of the result.
    #[inline(always)]
    pub(crate) const fn decode_integer(
        self,
        code: u64,
        (bits, signed): (u32, bool),
        mode: Mode,
        wrap: bool,
    ) -> u64 {
        let encoder = IntegerEncoder::new(bits, signed, mode.rounding, wrap);
        encoder.encode(self.decode(code), mode.noise()).code
    }
}

/// The whole number that `value` rounds to, with the sign of `value`.
#[inline]
pub(crate) const fn round_to_whole(value: f64, mode: Mode) -> f64 {
    if value.abs() < power_of_two(F64.fraction_bits() as i32) {
        let whole = IntegerEncoder::new(64, true, mode.rounding, false).encode(value, mode.noise());
        (whole.code as i64 as f64).copysign(value)
    } else {
        value
    }
}
