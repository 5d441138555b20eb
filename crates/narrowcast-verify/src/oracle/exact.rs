//! Exact real numbers, with IEEE 754's rules for zeros, infinities and NaN.

use std::cmp::Ordering;

use num_bigint::BigUint;

/// How many bits a quotient or root gets before one last bit records that more would follow. The
/// bits of a quotient go on at least this far below the point too, since an integer may wrap.
const EXTRA_BITS: u32 = 384;

/// A number, an infinity or a NaN.
#[derive(Clone, Debug)]
pub struct Value {
    pub(super) negative: bool,
    pub(super) class: Class,
    /// A zero that is the sum of opposite values. It is negative only when rounding down.
    pub(super) cancelled: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Class {
    Finite(Magnitude),
    Infinite,
    /// With the fraction field moved to the top of the word.
    Nan(u64),
}

/// `digits * 2^exponent`.
#[derive(Clone, Debug)]
pub(super) struct Magnitude {
    digits: BigUint,
    exponent: i32,
}

/// Enough of a magnitude to compare it exactly with any that has at most 128 significant bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    log2: i32,
    leading_bits: u128,
    more_bits: bool,
}

impl Rank {
    pub(super) fn new(digits: u128, exponent: i32) -> Self {
        match digits.checked_ilog2() {
            Some(top) => Self {
                log2: exponent + top as i32,
                leading_bits: digits << (127 - top),
                more_bits: false,
            },
            None => Self { log2: i32::MIN, leading_bits: 0, more_bits: false },
        }
    }
}

impl Magnitude {
    fn is_zero(&self) -> bool {
        self.digits.bits() == 0
    }

    pub(super) fn rank(&self) -> Rank {
        let unit = self.exponent + self.digits.bits().saturating_sub(128) as i32;
        let (leading, exact) = self.in_units(unit);
        Rank { more_bits: !exact, ..Rank::new(leading.try_into().expect("128 bits"), unit) }
    }

    /// How many whole times `2^unit` goes into this, and whether nothing is left over.
    pub(super) fn in_units(&self, unit: i32) -> (BigUint, bool) {
        let distance = u64::from(self.exponent.abs_diff(unit));
        if self.exponent >= unit {
            (&self.digits << distance, true)
        } else {
            let exact = self.digits.trailing_zeros().is_none_or(|zeros| zeros >= distance);
            (&self.digits >> distance, exact)
        }
    }

    fn continued(digits: BigUint, exponent: i32, exact: bool) -> Class {
        Class::Finite(Self { digits: digits * 2u8 + u8::from(!exact), exponent: exponent - 1 })
    }
}

impl Value {
    /// The result of an invalid operation.
    pub const NAN: Self = Self::of(false, Class::Nan(0));

    pub(super) const fn of(negative: bool, class: Class) -> Self {
        Self { negative, class, cancelled: false }
    }

    /// `digits * 2^exponent`, with a sign.
    pub fn new(negative: bool, digits: impl Into<BigUint>, exponent: i32) -> Self {
        Self::of(negative, Class::Finite(Magnitude { digits: digits.into(), exponent }))
    }

    /// A whole number.
    pub fn integer(value: i128) -> Self {
        Self::new(value < 0, value.unsigned_abs(), 0)
    }

    /// Whether this is neither infinite nor NaN.
    pub fn is_finite(&self) -> bool {
        matches!(self.class, Class::Finite(_))
    }

    /// Whether this is a NaN.
    pub fn is_nan(&self) -> bool {
        matches!(self.class, Class::Nan(_))
    }

    /// Whether this is a zero of either sign.
    pub fn is_zero(&self) -> bool {
        matches!(&self.class, Class::Finite(magnitude) if magnitude.is_zero())
    }

    fn rank(&self) -> Rank {
        match &self.class {
            Class::Finite(magnitude) => magnitude.rank(),
            _ => panic!("{self:?} is not finite"),
        }
    }

    /// `floor(log2 |self|)` of a finite value that is not zero.
    pub fn floor_log2(&self) -> i32 {
        self.rank().log2
    }

    /// Orders two finite values by magnitude.
    pub fn compare_magnitude(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }

    /// This with the other sign.
    pub fn negated(&self) -> Self {
        Self::of(!self.negative, self.class.clone())
    }

    /// This without its sign.
    pub fn abs(&self) -> Self {
        Self::of(false, self.class.clone())
    }

    /// The exact sum.
    pub fn plus(&self, other: &Self) -> Self {
        let opposite = self.negative != other.negative;
        match (&self.class, &other.class) {
            (Class::Nan(_), _) | (_, Class::Nan(_)) => Self::NAN,
            (Class::Infinite, Class::Infinite) if opposite => Self::NAN,
            (Class::Infinite, _) => self.clone(),
            (_, Class::Infinite) => other.clone(),
            (Class::Finite(a), Class::Finite(b)) => {
                let unit = a.exponent.min(b.exponent);
                let (a, b) = (a.in_units(unit).0, b.in_units(unit).0);
                match a.cmp(&b) {
                    _ if !opposite => Self::new(self.negative, a + b, unit),
                    Ordering::Greater => Self::new(self.negative, a - b, unit),
                    Ordering::Less => Self::new(other.negative, b - a, unit),
                    Ordering::Equal => Self { cancelled: true, ..Self::integer(0) },
                }
            }
        }
    }

    /// The exact difference.
    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.negated())
    }

    /// The exact product.
    pub fn times(&self, other: &Self) -> Self {
        let negative = self.negative != other.negative;
        match (&self.class, &other.class) {
            (Class::Nan(_), _) | (_, Class::Nan(_)) => Self::NAN,
            (Class::Finite(a), Class::Finite(b)) => {
                Self::new(negative, &a.digits * &b.digits, a.exponent + b.exponent)
            }
            _ if self.is_zero() || other.is_zero() => Self::NAN,
            _ => Self::of(negative, Class::Infinite),
        }
    }

    /// A value that rounds as the exact quotient does. It is not for further arithmetic.
    pub fn over(&self, other: &Self) -> Self {
        let negative = self.negative != other.negative;
        match (&self.class, &other.class) {
            (Class::Nan(_), _) | (_, Class::Nan(_)) => Self::NAN,
            (Class::Infinite, Class::Infinite) => Self::NAN,
            (Class::Finite(_), Class::Infinite) => Self::new(negative, 0u8, 0),
            (Class::Finite(a), Class::Finite(b)) if !b.is_zero() => {
                let extra = EXTRA_BITS + (a.exponent - b.exponent).max(0) as u32;
                let dividend = &a.digits << extra;
                let quotient = &dividend / &b.digits;
                let exact = &quotient * &b.digits == dividend;
                let exponent = a.exponent - b.exponent - extra as i32;
                Self::of(negative, Magnitude::continued(quotient, exponent, exact))
            }
            _ if self.is_zero() => Self::NAN,
            _ => Self::of(negative, Class::Infinite),
        }
    }

    /// A value that rounds as the exact square root does. It is not for further arithmetic.
    pub fn sqrt(&self) -> Self {
        match &self.class {
            _ if self.is_zero() => self.clone(),
            _ if self.negative || self.is_nan() => Self::NAN,
            Class::Finite(magnitude) => {
                let exponent = (magnitude.exponent - EXTRA_BITS as i32).div_euclid(2);
                let square = magnitude.in_units(2 * exponent).0;
                let root = square.sqrt();
                let exact = &root * &root == square;
                Self::of(false, Magnitude::continued(root, exponent, exact))
            }
            _ => self.clone(),
        }
    }

    /// The nearest f64.
    pub fn to_f64(&self) -> f64 {
        f64::from_bits(super::nearest(self, narrowcast::DType::F64))
    }
}
