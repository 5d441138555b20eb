//! Between a format's codes and f32 or f64. Integer code throughout, so that the processor's
//! floating-point settings cannot change a result.

use crate::format::Format;
use crate::rounding::{Bias, Mode, Rounding};

const F64: Format = Format::F64;
const F32: Format = Format::F32;

/// The result of one rounding.
#[derive(Clone, Copy, Debug)]
pub struct Rounded {
    /// The result's bits.
    pub code: u64,
    /// Whether a finite input lay beyond the target's range after rounding.
    pub overflowed: bool,
}

/// A target format with a rounding mode and an overflow policy.
#[derive(Clone, Copy, Debug)]
pub struct Encoder {
    /// The target.
    pub format: Format,
    /// The rounding mode.
    pub bias: Bias,
    /// The magnitude code that a positive and a negative finite value overflow to.
    pub finite_limits: [u64; 2],
    /// The magnitude code that infinity becomes.
    pub infinite_limit: u64,
}

impl Encoder {
    /// An encoder to `format`.
    #[inline]
    pub const fn new(format: Format, rounding: Rounding, saturate: bool) -> Self {
        let max = format.max_code();
        let beyond = max + (format.has_nan() && !saturate) as u64;
        // Without a fraction no significand is even, and ties go up.
        let ties_up = format.fraction_bits() == 0 && matches!(rounding, Rounding::NearestEven);
        Self {
            format,
            bias: Bias::new(if ties_up { Rounding::NearestAway } else { rounding }),
            finite_limits: [
                if rounding.stops_at_max(false) { max } else { beyond },
                if rounding.stops_at_max(true) { max } else { beyond },
            ],
            infinite_limit: beyond,
        }
    }

    /// Rounds `value` once. Every branch is a selection, so that loops over this vectorise.
    #[inline(always)]
    pub const fn encode(&self, value: f64, noise: u16) -> Rounded {
        const INFINITY: u64 = F64.max_code() + 1;
        const FRACTION: u64 = F64.fraction_bits() as u64;
        let format = self.format;
        let negative = (value.to_bits() as i64) < 0;
        let magnitude = value.to_bits() & F64.magnitude_mask();
        let dropped = FRACTION - format.fraction_bits() as u64;

        // Below the target's normal range the exponent stops falling and the shift grows instead.
        // A format without zero has no such range, and starts at its smallest value.
        let lowest = (format.min_exponent() + F64.bias()) as u64;
        let raised = max(magnitude, if format.has_zero() { 0 } else { lowest << FRACTION });
        let exponent = min(max(raised >> FRACTION, 1), lowest);
        let rebased = raised - ((exponent - format.has_zero() as u64) << FRACTION);
        let rounded = self.bias.shift(rebased, dropped + lowest - exponent, negative, noise);

        let finite = magnitude < INFINITY;
        let limit = if negative { self.finite_limits[1] } else { self.finite_limits[0] };
        let code = if finite { min(rounded, limit) } else { self.infinite_limit };
        let sign = if negative { format.sign_mask() } else { 0 };
        let code = if (code == 0) & !format.has_negative_zero() { 0 } else { code | sign };

        let payload = if format.has_infinity() { format.fraction_mask() } else { 0 };
        let nan_sign = if format.has_nan() { sign } else { 0 };
        let nan = format.nan_code() | nan_sign | (magnitude >> dropped) & payload;
        let unsigned_negative = negative & (magnitude != 0) & !format.is_signed();
        Rounded {
            code: if (magnitude > INFINITY) | unsigned_negative { nan } else { code },
            overflowed: finite & ((rounded > format.max_code()) | unsigned_negative),
        }
    }
}

impl Format {
    /// The code of `value`, rounded once.
    ///
    /// A NaN keeps its sign and the leading bits of its payload, and becomes quiet.
    #[inline]
    pub const fn encode(self, value: f64, mode: Mode) -> u64 {
        Encoder::new(self, mode.rounding, mode.saturate).encode(value, mode.noise()).code
    }

    /// [`encode`](Self::encode) for an f32, with a shortcut for results in the normal range.
    #[inline(always)]
    pub(crate) const fn encode_f32(self, value: f32, mode: Mode) -> u64 {
        let bits = value.to_bits();
        let magnitude = bits & F32.magnitude_mask() as u32;
        let dropped = F32.fraction_bits() - self.fraction_bits();
        let rebias = ((F32.bias() - self.bias()) as u32) << F32.fraction_bits();
        // With f32's own bias, the subnormals line up too.
        let lowest = if rebias == 0 { 0 } else { rebias + (1 << F32.fraction_bits()) };
        let highest = ((self.max_code() as u32) << dropped) + rebias;
        if !self.has_zero() || magnitude < lowest || magnitude > highest {
            return self.encode(F32.decode(bits as u64), mode);
        }
        let negative = (bits as i32) < 0;
        let bias = Bias::new(mode.rounding);
        let rebased = magnitude - rebias;
        let amount = if negative { bias.negative } else { bias.positive };
        let amount = (amount | (mode.noise() as u64) << 48) >> (64 - dropped);
        let amount = amount as u32 + ((rebased >> dropped) & bias.parity as u32);
        let code = (rebased + (amount & ((1 << dropped) - 1))) >> dropped;
        (code | if negative { self.sign_mask() as u32 } else { 0 }) as u64
    }

    /// The exact value of `code`. A NaN keeps its sign and payload, and becomes quiet.
    #[inline]
    pub const fn decode(self, code: u64) -> f64 {
        f64::from_bits(self.widen(code, F64))
    }

    /// [`decode`](Self::decode) for a format of at most 32 bits.
    #[inline(always)]
    pub(crate) const fn decode_f32(self, code: u64) -> f32 {
        f32::from_bits(self.widen(code, F32) as u32)
    }

    /// The same value in an IEEE format that holds all of this one's.
    #[inline(always)]
    const fn widen(self, code: u64, wide: Format) -> u64 {
        let added = wide.fraction_bits() - self.fraction_bits();
        let magnitude = code & self.magnitude_mask();
        let sign = if code & self.sign_mask() != 0 { wide.sign_mask() } else { 0 };
        if self.is_nan(code) {
            let payload = if self.has_infinity() { code & self.fraction_mask() } else { 0 };
            let sign = if self.has_negative_zero() { sign } else { 0 };
            return sign | wide.nan_code() | payload << added;
        }
        let rebias = (wide.bias() - self.bias()) as u64;
        let widened = if rebias == 0 && self.has_zero() {
            magnitude << added
        } else if magnitude > self.max_code() {
            wide.max_code() + 1
        } else if magnitude > self.fraction_mask() {
            (magnitude << added) + (rebias << wide.fraction_bits())
        } else if !self.has_zero() {
            // The smallest power of two, which is subnormal in a format with the same bias.
            if rebias == 0 { 1 << (added - 1) } else { rebias << wide.fraction_bits() }
        } else if magnitude == 0 {
            0
        } else {
            // The leading bit lands in the exponent field and adds the 1 that the field lacks.
            let gap = self.fraction_bits() - magnitude.ilog2();
            (magnitude << (added + gap)) + ((rebias - gap as u64) << wide.fraction_bits())
        };
        sign | widened
    }
}

// Signed comparisons, because AVX2 has no unsigned ones for 64-bit lanes.
#[inline(always)]
const fn min(a: u64, b: u64) -> u64 {
    if (a as i64) < b as i64 { a } else { b }
}

#[inline(always)]
const fn max(a: u64, b: u64) -> u64 {
    if a as i64 > b as i64 { a } else { b }
}
