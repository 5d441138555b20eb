//! Between a format's codes and f32 or f64. No result depends on floating-point arithmetic with
//! subnormals, so a processor that is set to flush them gives the same bits.

use crate::format::Format;
use crate::rounding::{Bias, Mode, Rounding};

const F64: Format = Format::F64;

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

        let nan_sign = if format.has_nan() { sign } else { 0 };
        let nan = format.nan_code() | nan_sign | (magnitude >> dropped) & format.payload_mask();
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

    /// The exact value of `code`. A NaN keeps its sign and payload, and becomes quiet.
    #[inline(always)]
    pub const fn decode(self, code: u64) -> f64 {
        let added = F64.fraction_bits() - self.fraction_bits();
        let magnitude = code & self.magnitude_mask();
        let sign = if self.is_negative(code) { F64.sign_mask() } else { 0 };
        let rebias = (F64.bias() - self.bias()) as u64;
        let widened = if self.is_nan(code) {
            F64.nan_code() | (code & self.payload_mask()) << added
        } else if magnitude > self.max_code() {
            F64.max_code() + 1
        } else if magnitude > self.fraction_mask() || rebias == 0 || !self.has_zero() {
            (magnitude << added) + (rebias << F64.fraction_bits())
        } else {
            (magnitude as i32 as f64 * self.subnormal_step()).to_bits()
        };
        f64::from_bits(sign | widened)
    }

    /// The distance between the subnormals of a format narrower than f64.
    #[inline(always)]
    pub(crate) const fn subnormal_step(self) -> f64 {
        power_of_two(self.min_exponent() - self.fraction_bits() as i32)
    }
}

/// 2^`exponent`, for f64's normal range.
#[inline(always)]
pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + F64.bias()) as u64) << F64.fraction_bits())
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
