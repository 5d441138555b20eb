//! A sum that never rounds.

use narrowcast_core::raw::two_sum;

use super::Number;
use super::fixed::{Fixed, LongFloat, Window};

/// Usually one f64. What that cannot hold is kept in fixed point.
#[derive(Clone)]
pub(crate) struct ExactSum {
    /// If it is not finite, it is the sum.
    head: f64,
    tail: Option<Box<Fixed>>,
}

impl Default for ExactSum {
    /// Adding anything to -0 leaves it as it is.
    fn default() -> Self {
        Self { head: -0.0, tail: None }
    }
}

impl ExactSum {
    /// The sum of one term.
    pub fn of(term: f64) -> Self {
        Self { head: term, tail: None }
    }

    /// Starts again, and keeps the memory.
    pub fn clear(&mut self) {
        self.head = -0.0;
        self.tail.iter_mut().for_each(|tail| tail.clear());
    }

    /// Adds a term. If it is finite, it must be far too small to make an f64 overflow.
    #[inline]
    pub fn add(&mut self, term: f64) {
        let (sum, error) = two_sum(self.head, term);
        self.head = sum;
        // Beside infinity the error is NaN.
        if error.abs() > 0.0 {
            self.keep(error);
        }
    }

    #[inline(never)]
    fn keep(&mut self, error: f64) {
        self.add_number(Number::of_f64(error));
    }

    /// Adds a term of any size.
    #[inline]
    pub fn add_number(&mut self, term: Number) {
        match term {
            Number::Special(value) => self.head += value,
            Number::Regular { negative, whole, exponent } => {
                // Only zeros add up to -0.
                self.head += 0.0;
                self.tail.get_or_insert_default().add(negative, whole, exponent);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.add(other.head);
        if let Some(tail) = &other.tail {
            self.tail.get_or_insert_default().merge(tail);
        }
    }

    /// The sum, if it is known to be an f64.
    #[inline]
    pub fn as_f64(&self) -> Option<f64> {
        let has_tail = self.tail.as_ref().is_some_and(|tail| !tail.is_empty());
        (!has_tail || !self.head.is_finite()).then_some(self.head)
    }

    /// Gives `emit` a few terms with this sum, each with the power of two that it counts.
    pub fn for_each_part(&self, mut emit: impl FnMut(f64, i32)) {
        emit(self.head, 0);
        self.tail.iter().for_each(|tail| tail.for_each_part(&mut emit));
    }

    /// The finite sum over the magnitude of a regular `divisor`, unless the sum is zero.
    pub(super) fn quotient(&self, divisor: Number, window: Window) -> Option<LongFloat> {
        let Number::Regular { whole, exponent, .. } = divisor else { return None };
        let divisor = (whole as u64, exponent);
        let Number::Regular { negative, whole, exponent } = Number::of_f64(self.head) else {
            return self.tail.as_ref()?.quotient(divisor, window);
        };
        let mut all = self.tail.as_deref().cloned().unwrap_or_default();
        all.add(negative, whole, exponent);
        all.quotient(divisor, window)
    }
}
