//! Classes, signs and the order of codes, in integer code.

use core::cmp::Ordering;
use core::num::FpCategory;

use crate::format::Format;

impl Format {
    #[inline(always)]
    pub(crate) const fn classify(self, code: u64) -> FpCategory {
        let magnitude = code & self.magnitude_mask();
        if self.is_nan(code) {
            FpCategory::Nan
        } else if magnitude > self.max_code() {
            FpCategory::Infinite
        } else if magnitude > self.fraction_mask() || !self.has_zero() {
            FpCategory::Normal
        } else if magnitude > 0 {
            FpCategory::Subnormal
        } else {
            FpCategory::Zero
        }
    }

    /// Whether the sign is minus. The NaN in the place of -0 has no sign.
    #[inline(always)]
    pub(crate) const fn is_negative(self, code: u64) -> bool {
        (code & self.sign_mask() != 0) & (self.has_negative_zero() | !self.is_nan(code))
    }

    /// `code` with the given sign, if the format has such a code.
    #[inline(always)]
    pub(crate) const fn with_sign(self, code: u64, negative: bool) -> u64 {
        let magnitude = code & self.magnitude_mask();
        if magnitude == 0 && !self.has_negative_zero() {
            code & self.sign_mask()
        } else {
            magnitude | if negative { self.sign_mask() } else { 0 }
        }
    }

    /// Rises by one from each number to the next. Both zeros have rank 0.
    #[inline(always)]
    pub(crate) const fn rank(self, code: u64) -> i16 {
        let magnitude = (code & self.magnitude_mask()) as i16;
        if code & self.sign_mask() != 0 { -magnitude } else { magnitude }
    }

    /// Whether neither is a NaN.
    #[inline(always)]
    pub(crate) const fn are_ordered(self, a: u64, b: u64) -> bool {
        !self.is_nan(a) & !self.is_nan(b)
    }

    /// A rank for IEEE 754's total order, in which -0 is below 0 and the NaNs are at the ends.
    #[inline(always)]
    const fn total_rank(self, code: u64) -> i16 {
        if self.is_nan(code) && !self.has_negative_zero() {
            i16::MAX
        } else {
            self.rank(code) - self.is_negative(code) as i16
        }
    }

    #[inline(always)]
    pub(crate) const fn total_cmp(self, a: u64, b: u64) -> Ordering {
        match self.total_rank(a) as i32 - self.total_rank(b) as i32 {
            ..0 => Ordering::Less,
            0 => Ordering::Equal,
            1.. => Ordering::Greater,
        }
    }

    /// The greater or the lesser of two codes. A NaN loses to a number.
    #[inline(always)]
    pub(crate) const fn extreme(self, a: u64, b: u64, greater: bool) -> u64 {
        let b_wins = (self.total_rank(b) > self.total_rank(a)) == greater;
        if self.is_nan(a) | (b_wins & !self.is_nan(b)) { b } else { a }
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) const fn clamp(self, code: u64, min: u64, max: u64) -> u64 {
        let in_order = self.are_ordered(min, max) && self.rank(min) <= self.rank(max);
        assert!(in_order, "clamp needs min <= max, and neither may be NaN");
        if self.is_nan(code) {
            code
        } else if self.rank(code) < self.rank(min) {
            min
        } else if self.rank(code) > self.rank(max) {
            max
        } else {
            code
        }
    }

    /// The neighbour above or below. Past the largest finite value lies what overflow gives.
    #[inline]
    pub(crate) const fn next(self, code: u64, up: bool) -> u64 {
        if self.is_nan(code) {
            return code;
        }
        let rank = self.rank(code) as i64 + if up { 1 } else { -1 };
        if rank < 0 && !self.is_signed() {
            return 0;
        }
        let limit = self.max_code() + self.has_nan() as u64;
        let magnitude = if rank.unsigned_abs() < limit { rank.unsigned_abs() } else { limit };
        let negative = rank < 0 || rank == 0 && up && self.has_negative_zero();
        magnitude | if negative { self.sign_mask() } else { 0 }
    }
}
