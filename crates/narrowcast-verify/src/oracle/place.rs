//! Rounding in two steps: find where a value lies among a type's values, then pick a neighbour.

use narrowcast::{DType, Overflow, Rounding};

use super::exact::{Class, Magnitude, Rank, Value};
use super::formats::{Family, Float, Integer, Kind, kind};
use super::noise::noise;

/// Where a value lies among the values of one type. It serves every mode and policy.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    dtype: DType,
    negative: bool,
    cancelled: bool,
    spot: Spot,
}

#[derive(Clone, Copy, Debug)]
enum Spot {
    Finite(Gap),
    Infinite,
    Nan(u64),
}

/// A position between two neighbouring magnitudes.
#[derive(Clone, Copy, Debug)]
struct Gap {
    /// The code of the neighbour nearer to zero. For an integer, its low 64 bits.
    inner: u64,
    /// Whether an integer has more bits than those.
    huge: bool,
    /// How many whole 65,536ths of the gap the value lies past `inner`.
    steps: u16,
    /// Whether it lies no further than that.
    on_step: bool,
    is_zero: bool,
}

/// A rounded value and what the loss report makes of it.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// The result's bits.
    pub code: u64,
    /// A finite value was beyond the range after rounding.
    pub overflowed: bool,
    /// A value within the range, and not zero, became zero.
    pub underflowed: bool,
}

/// The code nearest to `value`, with ties to even.
pub fn nearest(value: &Value, dtype: DType) -> u64 {
    Place::new(value, dtype).round(Rounding::NearestEven, Overflow::Standard, 0).code
}

/// The greatest number in `0..=limit` that passes `test`, which passes all smaller ones too; else 0.
fn last_passing(limit: u64, test: impl Fn(u64) -> bool) -> u64 {
    let (mut low, mut high) = (0, limit);
    while low < high {
        let middle = high - (high - low) / 2;
        (low, high) = if test(middle) { (middle, high) } else { (low, middle - 1) };
    }
    low
}

impl Gap {
    fn in_floats(magnitude: &Magnitude, format: Float) -> Self {
        let rank = magnitude.rank();
        let point = |code, steps: u64| {
            let (digits, exponent) = format.rung(code);
            Rank::new(u128::from(digits) * 65536 + u128::from(steps), exponent - 16)
        };
        let inner = last_passing(format.largest + 1, |code| point(code, 0) <= rank);
        let steps = last_passing(65535, |steps| point(inner, steps) <= rank);
        // A point can exceed the value only below e8m0's least value, which every mode then gives.
        let on_step = point(inner, steps) >= rank;
        Self { inner, huge: false, steps: steps as u16, on_step, is_zero: rank == Rank::new(0, 0) }
    }

    fn in_integers(magnitude: &Magnitude) -> Self {
        let (steps, on_step) = magnitude.in_units(-16);
        let low_bits =
            steps.iter_u64_digits().take(2).rfold(0, |sum, digit| sum << 64 | u128::from(digit));
        Self {
            inner: (low_bits / 65536) as u64,
            huge: steps.bits() > 80,
            steps: (low_bits % 65536) as u16,
            on_step,
            is_zero: on_step && steps.bits() == 0,
        }
    }
}

impl Place {
    /// Finds `value` among the values of `dtype`.
    pub fn new(value: &Value, dtype: DType) -> Self {
        let spot = match (&value.class, kind(dtype)) {
            (Class::Finite(size), Kind::Float(format)) => {
                Spot::Finite(Gap::in_floats(size, format))
            }
            (Class::Finite(size), Kind::Integer(_)) => Spot::Finite(Gap::in_integers(size)),
            (Class::Infinite, _) => Spot::Infinite,
            (Class::Nan(payload), _) => Spot::Nan(*payload),
        };
        Self { dtype, negative: value.negative, cancelled: value.cancelled, spot }
    }

    /// The result for the element with this row-major index.
    pub fn round(&self, rounding: Rounding, overflow: Overflow, index: u64) -> Outcome {
        match kind(self.dtype) {
            Kind::Float(format) => self.round_to_float(format, rounding, overflow, index),
            Kind::Integer(range) => self.round_to_integer(range, rounding, overflow, index),
        }
    }

    fn goes_outward(&self, gap: Gap, rounding: Rounding, index: u64) -> bool {
        let inexact = gap.steps != 0 || !gap.on_step;
        let tie = gap.steps == 32768 && gap.on_step;
        let inner_is_even = gap.inner.is_multiple_of(2);
        match rounding {
            Rounding::NearestEven if tie => !inner_is_even || self.dtype == DType::E8M0,
            Rounding::NearestEven | Rounding::NearestAway => gap.steps >= 32768,
            Rounding::TowardZero => false,
            Rounding::Up => inexact && !self.negative,
            Rounding::Down => inexact && self.negative,
            Rounding::Odd => inexact && inner_is_even,
            Rounding::Stochastic { seed } => gap.steps.checked_add(noise(seed, index)).is_none(),
            _ => panic!("the oracle has no rule for {rounding:?}"),
        }
    }

    fn round_to_float(
        &self,
        format: Float,
        rounding: Rounding,
        overflow: Overflow,
        index: u64,
    ) -> Outcome {
        let negative = if self.cancelled { rounding == Rounding::Down } else { self.negative };
        let plain = |code| Outcome { code, overflowed: false, underflowed: false };
        let beyond = |code| Outcome { overflowed: true, ..plain(code) };
        let unsigned = format.family == Family::PowersOfTwo;
        let largest = format.signed(negative, format.largest);
        let outermost = match overflow {
            Overflow::Saturate => largest,
            _ => format.infinity(negative),
        };
        match self.spot {
            Spot::Nan(payload) => plain(format.nan(negative, payload)),
            Spot::Infinite if unsigned && negative => plain(format.nan(false, 0)),
            Spot::Infinite => plain(outermost),
            Spot::Finite(gap) if unsigned && negative && !gap.is_zero => {
                beyond(format.nan(false, 0))
            }
            Spot::Finite(gap) => {
                let code = gap.inner + u64::from(self.goes_outward(gap, rounding, index));
                if code <= format.largest {
                    let underflowed = code == 0 && !gap.is_zero && !unsigned;
                    return Outcome { underflowed, ..plain(format.signed(negative, code)) };
                }
                let inward = if negative { Rounding::Up } else { Rounding::Down };
                let stops = [Rounding::TowardZero, Rounding::Odd, inward].contains(&rounding);
                beyond(if stops { largest } else { outermost })
            }
        }
    }

    fn round_to_integer(
        &self,
        range: Integer,
        rounding: Rounding,
        overflow: Overflow,
        index: u64,
    ) -> Outcome {
        let limit = if self.negative { range.min } else { range.max };
        let (value, overflowed, underflowed) = match self.spot {
            Spot::Nan(_) => (0, false, false),
            Spot::Infinite => (limit, false, false),
            Spot::Finite(gap) => {
                let size =
                    i128::from(gap.inner) + i128::from(self.goes_outward(gap, rounding, index));
                let value = if self.negative { -size } else { size };
                let overflowed = gap.huge || !(range.min..=range.max).contains(&value);
                let kept = if overflowed && overflow != Overflow::Wrap { limit } else { value };
                (kept, overflowed, !overflowed && value == 0 && !gap.is_zero)
            }
        };
        Outcome { code: range.code(value), overflowed, underflowed }
    }
}
