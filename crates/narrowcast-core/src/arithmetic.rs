//! Arithmetic that rounds once.
//!
//! Operands have at most 24 significant bits and f32's range. Each function gives an f64 that
//! rounds to a format of at most 16 bits as the exact result would, in any mode: it is exact, or
//! rounded to odd, or too far from a boundary for its own rounding to cross one.

use crate::codec::power_of_two;
use crate::format::Format;
use crate::integer::round_to_whole;
use crate::rounding::{Mode, Rounding};

const F64: Format = Format::F64;

/// A binary operation.
#[derive(Clone, Copy)]
pub(crate) enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
}

impl Format {
    /// The code of a result: rounded once, and the canonical NaN for any NaN.
    #[inline(always)]
    pub(crate) const fn result(self, value: f64, mode: Mode) -> u64 {
        if value.is_nan() { self.nan_code() } else { self.narrow(value, mode) }
    }

    /// `a operator b`, rounded once.
    #[inline(always)]
    pub(crate) const fn operate(self, operator: Operator, a: f64, b: f64, mode: Mode) -> u64 {
        let value = match operator {
            Operator::Add => sum_to_odd(a, b, mode.rounding),
            Operator::Sub => sum_to_odd(a, -b, mode.rounding),
            Operator::Mul => a * b,
            // An inexact quotient is at least 2^-51 of its size from any number of 27 bits, which
            // is all that stochastic rounding looks at.
            Operator::Div => a / b,
            Operator::Rem => a % b,
        };
        self.result(value, mode)
    }

    /// [`operate`](Self::operate) on two codes, to nearest-even.
    ///
    /// In this mode alone a first rounding to f32 is harmless, because f32 has at least two more
    /// than twice our significant bits.
    #[inline(always)]
    pub(crate) const fn operate_nearest(self, operator: Operator, a: u64, b: u64) -> u64 {
        if !self.has_zero() {
            return self.operate(operator, self.decode(a), self.decode(b), Mode::DEFAULT);
        }
        let (a, b) = (self.operand_f32(a), self.operand_f32(b));
        let value = match operator {
            Operator::Add => a + b,
            Operator::Sub => a - b,
            Operator::Mul => a * b,
            Operator::Div => a / b,
            Operator::Rem => a % b,
        };
        self.nearest_to_f32(value, false, true) as u64
    }
}

/// The rounded sum and its exact error, which is NaN if the sum is not finite.
#[inline(always)]
pub const fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

/// `rounded + error` to odd, where `rounded` is the nearest f64. Only the error's sign counts, and
/// any NaN gives the canonical one.
#[inline(always)]
pub const fn to_odd(rounded: f64, error: f64) -> f64 {
    let inward = (rounded.to_bits() ^ error.to_bits()) >> 63;
    let odd = f64::from_bits(rounded.to_bits().wrapping_sub(inward) | 1);
    let result = if error.abs() > 0.0 { odd } else { rounded };
    if rounded.is_nan() { f64::from_bits(F64.nan_code()) } else { result }
}

/// `a + b`, rounded to odd. `rounding` only decides the sign of a zero.
#[inline(always)]
pub(crate) const fn sum_to_odd(a: f64, b: f64, rounding: Rounding) -> f64 {
    // A sum that cancels is -0 only when rounding down. Negating twice gets that zero.
    let turn = if matches!(rounding, Rounding::Down) { -1.0 } else { 1.0 };
    let (sum, error) = two_sum(a * turn, b * turn);
    to_odd(sum * turn, error * turn)
}

/// The square root: 31 or 32 bits, and a last bit that is set if more follow.
#[inline]
pub(crate) const fn sqrt_to_odd(value: f64) -> f64 {
    if !(value > 0.0 && value.is_finite()) {
        return if value < 0.0 { f64::NAN } else { value };
    }
    let significand = value.to_bits() & F64.fraction_mask() | (F64.fraction_mask() + 1);
    let field = (value.to_bits() >> F64.fraction_bits()) as i32;
    let exponent = field - F64.bias() - F64.fraction_bits() as i32;
    // Fill 64 bits as far as leaves an even exponent.
    let shift = 10 + (exponent & 1);
    let square = significand << shift;
    let root = square.isqrt();
    (2 * root + (root * root != square) as u64) as i64 as f64
        * power_of_two((exponent - shift) / 2 - 1)
}

/// `value` minus its whole part, with the sign that f32's `fract` gives.
#[inline]
pub(crate) const fn fraction(value: f64) -> f64 {
    value - round_to_whole(value, Mode::new(Rounding::TowardZero))
}

/// The least remainder that is not negative.
#[inline]
pub(crate) const fn euclidean_remainder(a: f64, b: f64) -> f64 {
    let remainder = a % b;
    if remainder < 0.0 { sum_to_odd(remainder, b.abs(), Rounding::Odd) } else { remainder }
}

/// The whole quotient that goes with [`euclidean_remainder`].
#[inline]
pub(crate) const fn euclidean_quotient(a: f64, b: f64) -> f64 {
    let quotient = round_to_whole(a / b, Mode::new(Rounding::TowardZero));
    if a % b < 0.0 { quotient - b.signum() } else { quotient }
}
