//! From exact sums to results, rounded once.

use narrowcast_core::raw::{Bias, Encoder, IntegerEncoder};
use narrowcast_core::{Format, Overflow, Rounding};

use super::fixed::{FRACTION_BITS, LongFloat, Window};
use super::{ExactSum, Number};
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::cut;
use crate::kernel::scaled::quotient_to_odd;
use crate::kernel::{BlockNoise, Io, Kernel, bits_that_rounding_reads};
use crate::ops::Options;
use crate::simd::{Input, Output};

/// What terms are multiplied by while they are added up.
///
/// Zeros of both signs add up to -0 when rounding down, and to +0 otherwise. So that mode adds the
/// negated terms, and negates the sum.
pub(crate) fn summing_sign(rounding: Rounding) -> f64 {
    if rounding == Rounding::Down { -1.0 } else { 1.0 }
}

/// Divides sums and rounds them to a type.
pub(crate) struct Rounder {
    target: DType,
    rounding: Rounding,
    overflow: Overflow,
    /// Positive, or 0 for the mean of nothing.
    divisor: f64,
    is_empty: bool,
    /// How many low bits of an f64 are zero in every value at which the rounded result changes.
    unread_bits: u32,
    /// Writes what `stage` gives.
    kernel: Kernel<'static>,
}

impl Rounder {
    /// For sums of `terms` terms.
    pub fn new(options: &Options, target: DType, terms: usize, divisor: f64) -> Result<Self> {
        let recipe = options.cast(if target.bits() == 64 { target } else { DType::F64 }, target)?;
        let unread_bits =
            (f64::MANTISSA_DIGITS as i32 - bits_that_rounding_reads(&recipe)).max(0) as u32;
        let (&Options { rounding, overflow, .. }, kernel) = (options, Kernel::new(&recipe));
        Ok(Self { target, rounding, overflow, divisor, is_empty: terms == 0, unread_bits, kernel })
    }

    /// Whether all sums within `error` of this one have the same result.
    #[inline]
    pub fn settles(&self, sum: f64, error: f64) -> bool {
        let [low, high] = [sum - error, sum + error].map(|end| (end / self.divisor).to_bits());
        (low ^ high) >> self.unread_bits == 0
    }

    pub fn write(&self, sums: &[ExactSum], noise: BlockNoise<'_>, output: Output<'_>) {
        self.write_staged(sums.len(), noise, output, |index| {
            self.stage(&sums[index], || noise.at(index))
        });
    }

    /// Writes `count` results from the codes that `stage` and its kin give.
    #[inline]
    pub(super) fn write_staged(
        &self,
        count: usize,
        noise: BlockNoise<'_>,
        mut output: Output<'_>,
        mut stage: impl FnMut(usize) -> u64,
    ) {
        const AT_ONCE: usize = 256;
        let mut staged = [0; AT_ONCE];
        for piece in cut(0..count, AT_ONCE) {
            let (first, len) = (piece.start, piece.len());
            staged.iter_mut().zip(piece).for_each(|(code, index)| *code = stage(index));
            let output = output.part(self.target.bytes(first), self.target.bytes(len));
            let input = Input::cached(bytemuck::cast_slice(&staged));
            self.kernel.run(Io::new(len, &[input], noise.skip(first), output));
        }
    }

    /// The result's code if it has 64 bits, and else that of an f64 that rounds to the result.
    #[inline]
    pub(super) fn stage(&self, sum: &ExactSum, noise: impl Fn() -> u16) -> u64 {
        let (sign, is_wide) = (summing_sign(self.rounding), self.target.bits() == 64);
        let value = match sum.as_f64() {
            _ if self.is_empty && self.divisor == 0.0 => f64::NAN,
            _ if self.is_empty => 0.0,
            Some(sum) if self.divisor == 1.0 || !sum.is_finite() || sum == 0.0 => sign * sum,
            Some(sum) if !is_wide => quotient_to_odd(sign * sum, self.divisor),
            _ => return self.stage_quotient(sum, Number::of_f64(self.divisor), noise()),
        };
        self.stage_f64(value, noise)
    }

    /// As `stage`, for an exact `value`.
    #[inline]
    pub(super) fn stage_f64(&self, value: f64, noise: impl Fn() -> u16) -> u64 {
        match self.target {
            DType::I64 | DType::U64 => self.integers().encode(value, noise()).code,
            _ if value.is_nan() => Format::F64.nan_code(),
            _ => value.to_bits(),
        }
    }

    /// As `stage`, from the f64 that is nearest to the exact value, where that decides the result.
    #[inline]
    pub(super) fn stage_nearest(&self, nearest: f64) -> Option<u64> {
        let is_result = (self.target, self.rounding) == (DType::F64, Rounding::NearestEven);
        let is_between_turns = nearest.is_normal()
            && nearest.to_bits().trailing_zeros() < self.unread_bits
            && self.overflow != Overflow::Wrap;
        (is_result && !nearest.is_nan() || is_between_turns).then_some(nearest.to_bits())
    }

    /// As `stage`, for a finite sum over the magnitude of a regular `divisor`.
    pub(super) fn stage_quotient(&self, sum: &ExactSum, divisor: Number, noise: u16) -> u64 {
        let (sign, wraps) = (summing_sign(self.rounding), self.overflow == Overflow::Wrap);
        let window = if wraps { Window::AroundPoint } else { Window::Leading };
        let Some(long) = sum.quotient(divisor, window) else {
            return self.stage_f64(sign * 0.0, || 0);
        };
        let long = &LongFloat { negative: long.negative != (sign < 0.0), ..long };
        match self.target {
            DType::I64 | DType::U64 => self.long_integer(long, noise),
            _ if wraps => f64::from(self.long_integer(long, noise) as u32).to_bits(),
            DType::F64 => long_to_f64(long, self.rounding, noise),
            _ => long_to_f64(long, Rounding::Odd, 0),
        }
    }

    fn integers(&self) -> IntegerEncoder {
        let wraps = self.overflow == Overflow::Wrap;
        IntegerEncoder::new(64, self.target.is_signed(), self.rounding, wraps)
    }

    fn long_integer(&self, long: &LongFloat, noise: u16) -> u64 {
        let whole = match u32::try_from(-long.exponent) {
            Ok(shift @ FRACTION_BITS..) => shift_rounding(long, shift, self.rounding, noise),
            _ => u128::MAX,
        };
        let limit = if self.overflow == Overflow::Wrap { u128::MAX } else { u64::MAX.into() };
        self.integers().encode_integer(long.negative, whole.min(limit) as u64).code
    }
}

/// The bits of `long` as an f64, which may be subnormal or infinite.
fn long_to_f64(long: &LongFloat, rounding: Rounding, noise: u16) -> u64 {
    const F64: Format = Format::F64;
    let top = (long.bits.ilog2() as i32 + long.exponent).max(F64.min_exponent());
    let shift = top - F64.fraction_bits() as i32 - long.exponent;
    // The leading bit of a normal significand raises the exponent's field by one.
    let field = ((top - F64.min_exponent()) as u128) << F64.fraction_bits();
    let code = field + shift_rounding(long, shift as u32, rounding, noise);
    let limit = Encoder::new(F64, rounding, false).finite_limits[usize::from(long.negative)];
    code.min(limit.into()) as u64 | if long.negative { F64.sign_mask() } else { 0 }
}

/// The bits of `long` over 2^`shift`, rounded. `shift` is at least `FRACTION_BITS`.
fn shift_rounding(long: &LongFloat, shift: u32, rounding: Rounding, noise: u16) -> u128 {
    let dropped = (shift - FRACTION_BITS).min(u128::BITS - 1);
    let fixed = long.bits >> dropped | u128::from(long.bits.trailing_zeros() < dropped);
    // Only the fraction and the bit before it decide.
    let low = fixed as u64 % (2 << FRACTION_BITS);
    let rounded = Bias::new(rounding).shift(low, FRACTION_BITS.into(), long.negative, noise);
    (fixed >> FRACTION_BITS & !1) + u128::from(rounded)
}
