//! Faster ways to the codec's results, for the scalar types. Their format is a constant of at most
//! 16 bits, so every test of it folds away.

use crate::format::Format;
use crate::rounding::{Bias, Mode, Rounding};

const F64: Format = Format::F64;
const F32: Format = Format::F32;

impl Format {
    /// Whether a code is the top of an f32, subnormals included.
    #[inline(always)]
    const fn is_top_of_f32(self) -> bool {
        self.bias() == F32.bias() && self.has_zero()
    }

    /// What turns this format's exponent field into `wide`'s, once the fractions line up.
    #[inline(always)]
    const fn rebias(self, wide: Format) -> u64 {
        ((wide.bias() - self.bias()) as u64) << wide.fraction_bits()
    }

    /// [`encode`](Self::encode).
    #[inline(always)]
    pub(crate) const fn narrow(self, value: f64, mode: Mode) -> u64 {
        match self.narrow_normal(F64, value.to_bits(), mode) {
            Some(code) => code,
            None => self.encode(value, mode),
        }
    }

    /// [`encode`](Self::encode) for an f32.
    #[inline(always)]
    pub(crate) const fn narrow_f32(self, value: f32, mode: Mode) -> u64 {
        if matches!(mode.rounding, Rounding::NearestEven) && self.has_zero() {
            return self.nearest_to_f32(value, mode.saturate, false) as u64;
        }
        match self.narrow_normal(F32, value.to_bits() as u64, mode) {
            Some(code) => code,
            None => self.encode(F32.decode(value.to_bits() as u64), mode),
        }
    }

    /// Rounds a code of `wide` if it lies in this format's normal range, where the shift is fixed.
    #[inline(always)]
    const fn narrow_normal(self, wide: Format, bits: u64, mode: Mode) -> Option<u64> {
        let dropped = wide.fraction_bits() - self.fraction_bits();
        let rebased = (bits & wide.magnitude_mask()).wrapping_sub(self.rebias(wide));
        if !self.has_zero()
            || rebased <= wide.fraction_mask()
            || rebased > self.max_code() << dropped
        {
            return None;
        }
        let negative = bits & wide.sign_mask() != 0;
        let bias = Bias::new(mode.rounding);
        let amount = if negative { bias.negative } else { bias.positive };
        let amount = (amount | (mode.noise() as u64) << 48) >> (64 - dropped);
        let amount = (amount + ((rebased >> dropped) & bias.parity)) & ((1 << dropped) - 1);
        Some(
            (rebased + amount) >> dropped
                | (bits >> (wide.bits() - self.bits())) & self.sign_mask(),
        )
    }

    /// Nearest-even in 32-bit selections alone, so that a caller's loop vectorises. With
    /// `canonical`, a NaN loses its sign and payload.
    #[inline(always)]
    pub(crate) const fn nearest_to_f32(self, value: f32, saturate: bool, canonical: bool) -> u32 {
        let bits = value.to_bits();
        let dropped = F32.fraction_bits() - self.fraction_bits();
        let bias = (1 << (dropped - 1)) - 1 + ((bits >> dropped) & 1);
        let nan_bits = if canonical { 0 } else { bits };
        if self.is_top_of_f32() && !saturate {
            let nan = nan_bits | F32.nan_code() as u32;
            return (if value.is_nan() { nan } else { bits.wrapping_add(bias) }) >> dropped;
        }
        let magnitude = value.abs().to_bits();
        let rebased = magnitude as i32 - self.rebias(F32) as i32;
        let normal = rebased.wrapping_add(bias as i32) >> dropped;
        let limit = self.max_code() as i32 + (self.has_nan() && !saturate) as i32;
        // Beside this number an f32's last bit is one subnormal step, so adding it rounds.
        let anchor = (self.subnormal_step() / f32::EPSILON as f64) as f32;
        let code = if rebased <= F32.fraction_mask() as i32 && !self.is_top_of_f32() {
            (value.abs() + anchor).to_bits() - anchor.to_bits()
        } else {
            (if normal < limit { normal } else { limit }) as u32
        };
        let (to_sign, sign_mask) = (F32.bits() - self.bits(), self.sign_mask() as u32);
        let unsigned = (code == 0) & !self.has_negative_zero();
        let number = if unsigned { 0 } else { code | (bits >> to_sign) & sign_mask };
        let payload = (nan_bits >> dropped) & self.payload_mask() as u32;
        let nan_sign = if self.has_nan() { (nan_bits >> to_sign) & sign_mask } else { 0 };
        if value.is_nan() { self.nan_code() as u32 | nan_sign | payload } else { number }
    }

    /// [`decode`](Self::decode) to an f32.
    #[inline(always)]
    pub(crate) const fn widen_f32(self, code: u64) -> f32 {
        let quiet = if self.is_nan(code) { F32.nan_code() as u32 } else { 0 };
        f32::from_bits(self.operand_f32(code).to_bits() | quiet)
    }

    /// The value of `code` for arithmetic, to which any NaN is as good as another.
    #[inline(always)]
    pub(crate) const fn operand_f32(self, code: u64) -> f32 {
        const INFINITY: u32 = F32.max_code() as u32 + 1;
        let added = F32.fraction_bits() - self.fraction_bits();
        if self.is_top_of_f32() {
            return f32::from_bits((code as u32) << added);
        }
        let magnitude = (code & self.magnitude_mask()) as i32;
        let shifted = (magnitude as u32) << added;
        let step = self.subnormal_step() as f32;
        let widened = if self.has_infinity() && magnitude > self.max_code() as i32 {
            shifted | INFINITY
        } else if !self.has_infinity() && self.is_nan(code) {
            F32.nan_code() as u32
        } else if magnitude > self.fraction_mask() as i32 {
            shifted + self.rebias(F32) as u32
        } else if self.has_zero() {
            (magnitude as f32 * step).to_bits()
        } else {
            // E8M0's least value is subnormal in f32, so a conversion might flush it.
            1 << (F32.fraction_bits() as i32 - 1 + F32.bias() - self.bias())
        };
        f32::from_bits(widened | (self.is_negative(code) as u32) << (F32.bits() - 1))
    }
}
