//! A fixed-point number that grows to hold whatever is added to it.

use smallvec::SmallVec;

const DIGIT_BITS: i32 = 32;

/// The 16 bits of a fraction that stochastic rounding reads, one more, and a sticky one.
pub(super) const FRACTION_BITS: u32 = 18;

/// A number in base 2^32.
#[derive(Clone, Default)]
pub(super) struct Fixed {
    /// The power of the base that the first digit counts.
    lowest: i32,
    /// Each may be negative or large until carries are passed on. There is room for 2^63 additions.
    digits: SmallVec<[i128; 8]>,
}

/// A magnitude `bits * 2^exponent`, whose last bit is set if more follow.
pub(super) struct LongFloat {
    pub negative: bool,
    pub bits: u128,
    pub exponent: i32,
}

/// Which bits of a quotient are wanted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Window {
    /// At least the leading 89.
    Leading,
    /// At least 64 before the point, and `FRACTION_BITS` after it. Higher ones are dropped.
    AroundPoint,
}

impl Fixed {
    pub fn is_empty(&self) -> bool {
        self.digits.is_empty()
    }

    pub fn clear(&mut self) {
        self.digits.clear();
    }

    /// The `count` digits from the place `first` on.
    #[inline]
    fn places(&mut self, first: i32, count: usize) -> &mut [i128] {
        if self.digits.is_empty() {
            self.lowest = first;
        } else if first < self.lowest {
            self.digits.insert_many(0, (first..self.lowest).map(|_| 0));
            self.lowest = first;
        }
        let start = (first - self.lowest) as usize;
        if self.digits.len() < start + count {
            self.digits.resize(start + count, 0);
        }
        &mut self.digits[start..start + count]
    }

    /// Adds or subtracts `whole * 2^exponent`.
    #[inline]
    pub fn add(&mut self, negative: bool, mut whole: u128, exponent: i32) {
        let count = if whole >> 64 == 0 { 2 } else { 4 };
        for digit in self.places(exponent.div_euclid(DIGIT_BITS), count) {
            let part = i128::from(u64::from(whole as u32) << exponent.rem_euclid(DIGIT_BITS));
            *digit += if negative { -part } else { part };
            whole >>= DIGIT_BITS;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        let digits = self.places(other.lowest, other.digits.len());
        digits.iter_mut().zip(&other.digits).for_each(|(digit, other)| *digit += other);
    }

    /// Whether the number is negative, and the digits of its magnitude.
    fn magnitude(&self) -> (bool, SmallVec<[u32; 16]>) {
        let (mut carry, mut carried) =
            (0, SmallVec::<[u32; 16]>::from_elem(0, self.digits.len() + 4));
        for (low, digit) in carried.iter_mut().zip(self.digits.iter().chain(&[0; 4])) {
            carry += digit;
            (*low, carry) = (carry as u32, carry >> DIGIT_BITS);
        }
        let negative = carry < 0;
        if negative {
            let mut carry = true;
            for digit in &mut carried {
                (*digit, carry) = (!*digit).overflowing_add(carry.into());
            }
        }
        (negative, carried)
    }

    /// Gives `emit` a few whole numbers, each with the power of two that it counts.
    pub fn for_each_part(&self, mut emit: impl FnMut(f64, i32)) {
        let (negative, digits) = self.magnitude();
        for (place, digit) in (self.lowest..).zip(digits).filter(|&(_, digit)| digit != 0) {
            emit(if negative { -f64::from(digit) } else { digit.into() }, place * DIGIT_BITS);
        }
    }

    /// This over `divisor * 2^scale`, unless this is zero.
    pub fn quotient(&self, (divisor, scale): (u64, i32), window: Window) -> Option<LongFloat> {
        let (negative, digits) = self.magnitude();
        let mut place = digits.iter().rposition(|&digit| digit != 0)? as i32 + 1;
        let exponent = |place| (self.lowest + place) * DIGIT_BITS - scale;
        let (mut bits, mut remainder, divisor) = (0u128, 0u128, u128::from(divisor));
        while match window {
            Window::Leading => bits >> 88 == 0,
            Window::AroundPoint => exponent(place) > -(FRACTION_BITS as i32),
        } {
            place -= 1;
            let digit = usize::try_from(place).map_or(0, |place| digits[place]);
            let dividend = remainder << DIGIT_BITS | u128::from(digit);
            let quotient = if divisor == 1 { dividend } else { dividend / divisor };
            (bits, remainder) = (bits << DIGIT_BITS | quotient, dividend - quotient * divisor);
        }
        let more =
            remainder != 0 || digits[..place.max(0) as usize].iter().any(|&digit| digit != 0);
        Some(LongFloat { negative, bits: bits | u128::from(more), exponent: exponent(place) })
    }
}
