//! The methods that the scalar types share with f32.

use core::cmp::Ordering;
use core::num::FpCategory;

use super::each;
use crate::arithmetic::{
    Operator, euclidean_quotient, euclidean_remainder, fraction, sqrt_to_odd, sum_to_odd,
};
use crate::integer::round_to_whole;
use crate::math;
use crate::rounding::{Mode, Rounding};

/// Methods that take `self` and give a new value.
macro_rules! pure {
    ($($(#[$attribute:meta])* fn $method:ident $arguments:tt -> $result:ty $body:block)*) => {$(
        $(#[$attribute])*
        #[inline]
        #[must_use]
        pub const fn $method $arguments -> $result $body
    )*};
}

macro_rules! classes {
    ($($(#[$doc:meta])* $method:ident: $class:pat,)*) => {
        pure! {$(
            $(#[$doc])*
            fn $method(self) -> bool { matches!(self.classify(), $class) }
        )*}
    };
}

macro_rules! with_mode {
    ($($method:ident $operator:ident $symbol:literal;)*) => {
        pure! {$(
            #[doc = concat!("`self ", $symbol, " rhs`, rounded once as `mode` says.")]
            fn $method(self, rhs: Self, mode: Mode) -> Self {
                let (a, b) = (self.to_f64(), rhs.to_f64());
                Self::from_code(Self::FORMAT.operate(Operator::$operator, a, b, mode))
            }
        )*}
    };
}

macro_rules! common {
    ($name:ty) => {
        /// Classes and order.
        impl $name {
            classes! {
                /// Whether this is infinite.
                is_infinite: FpCategory::Infinite,
                /// Whether this is neither infinite nor NaN.
                is_finite: FpCategory::Zero | FpCategory::Subnormal | FpCategory::Normal,
                /// Whether this is neither zero, subnormal, infinite nor NaN.
                is_normal: FpCategory::Normal,
                /// Whether this is subnormal.
                is_subnormal: FpCategory::Subnormal,
            }

            pure! {
                /// Whether this is a NaN.
                fn is_nan(self) -> bool { Self::FORMAT.is_nan(self.code()) }

                /// The class of this value.
                fn classify(self) -> FpCategory { Self::FORMAT.classify(self.code()) }

                /// Whether the sign is minus, as it is for -0 and some NaNs.
                fn is_sign_negative(self) -> bool { Self::FORMAT.is_negative(self.code()) }

                /// Whether the sign is plus, as it is for 0 and some NaNs.
                fn is_sign_positive(self) -> bool { !self.is_sign_negative() }

                /// IEEE 754's total order: -NaN, the numbers with -0 before 0, then NaN.
                fn total_cmp(&self, other: &Self) -> Ordering {
                    Self::FORMAT.total_cmp(self.code(), other.code())
                }

                /// The lesser value, or the one that is not NaN. -0 is less than 0.
                fn min(self, other: Self) -> Self {
                    Self::from_code(Self::FORMAT.extreme(self.code(), other.code(), false))
                }

                /// The greater value, or the one that is not NaN. 0 is greater than -0.
                fn max(self, other: Self) -> Self {
                    Self::from_code(Self::FORMAT.extreme(self.code(), other.code(), true))
                }

                /// The nearest value from `min` to `max`. A NaN stays.
                ///
                /// # Panics
                ///
                /// If `min > max` or either is NaN, as f32 does.
                #[track_caller]
                fn clamp(self, min: Self, max: Self) -> Self {
                    Self::from_code(Self::FORMAT.clamp(self.code(), min.code(), max.code()))
                }

                /// The least greater value. After [`MAX`](Self::MAX) comes what infinity converts to.
                fn next_up(self) -> Self { Self::from_code(Self::FORMAT.next(self.code(), true)) }

                /// The greatest lesser value: the mirror image of [`next_up`](Self::next_up).
                fn next_down(self) -> Self { Self::from_code(Self::FORMAT.next(self.code(), false)) }
            }
        }

        /// Arithmetic. Every result is the exact one, rounded once.
        impl $name {
            with_mode! {
                add_with Add "+";
                sub_with Sub "-";
                mul_with Mul "*";
                div_with Div "/";
            }

            pure! {
                /// `self * a + b`, rounded once to nearest-even.
                fn mul_add(self, a: Self, b: Self) -> Self { self.mul_add_with(a, b, Mode::DEFAULT) }

                /// `self * a + b`, rounded once as `mode` says.
                fn mul_add_with(self, a: Self, b: Self, mode: Mode) -> Self {
                    let product = self.to_f64() * a.to_f64();
                    Self::from_code(Self::FORMAT.operate(Operator::Add, product, b.to_f64(), mode))
                }

                /// The square root, rounded once to nearest-even. Below zero it is NaN.
                fn sqrt(self) -> Self { self.sqrt_with(Mode::DEFAULT) }

                /// The square root, rounded once as `mode` says. Below zero it is NaN.
                fn sqrt_with(self, mode: Mode) -> Self {
                    Self::from_code(Self::FORMAT.result(sqrt_to_odd(self.to_f64()), mode))
                }

                /// `1 / self`.
                fn recip(self) -> Self { Self::ONE.div_with(self, Mode::DEFAULT) }
            }
        }
    };
}
each!(all, common);

macro_rules! signed {
    ($name:ty) => {
        /// Signs.
        impl $name {
            pure! {
                /// The magnitude. Only the sign changes, in a NaN too.
                fn abs(self) -> Self { Self::from_code(Self::FORMAT.with_sign(self.code(), false)) }

                /// This magnitude with the sign of `sign`.
                fn copysign(self, sign: Self) -> Self {
                    Self::from_code(Self::FORMAT.with_sign(self.code(), sign.is_sign_negative()))
                }

                /// 1 with this sign, for a zero too. NaN gives NaN.
                fn signum(self) -> Self { Self::nearest(self.to_f64().signum()) }
            }
        }
    };
}
each!(signed, signed);

macro_rules! whole {
    ($($(#[$doc:meta])* $method:ident: $rounding:ident,)*) => {
        pure! {$(
            $(#[$doc])*
            fn $method(self) -> Self { self.round_with(Mode::new(Rounding::$rounding)) }
        )*}
    };
}

macro_rules! elementary {
    ($($method:ident $what:literal;)*) => {
        pure! {$(
            #[doc = concat!($what, ", correctly rounded to nearest-even.")]
            fn $method(self) -> Self { Self::nearest(math::$method(self.to_f64())) }
        )*}
    };
}

macro_rules! sixteen_bit {
    ($name:ty) => {
        /// Whole numbers and elementary functions.
        impl $name {
            whole! {
                /// The greatest whole number that is not greater.
                floor: Down,
                /// The least whole number that is not less.
                ceil: Up,
                /// The whole part.
                trunc: TowardZero,
                /// The nearest whole number, with ties away from zero.
                round: NearestAway,
                /// The nearest whole number, with ties to even.
                round_ties_even: NearestEven,
            }

            pure! {
                /// The whole number that `mode` rounds to.
                fn round_with(self, mode: Mode) -> Self {
                    Self::from_code(Self::FORMAT.result(round_to_whole(self.to_f64(), mode), mode))
                }

                /// `self - self.trunc()`.
                fn fract(self) -> Self { Self::nearest(fraction(self.to_f64())) }

                /// The whole `n` for which `self - n * rhs` is in `[0, |rhs|)`, rounded once.
                fn div_euclid(self, rhs: Self) -> Self {
                    Self::nearest(euclidean_quotient(self.to_f64(), rhs.to_f64()))
                }

                /// The least remainder that is not negative. It can round up to `|rhs|`.
                fn rem_euclid(self, rhs: Self) -> Self {
                    Self::nearest(euclidean_remainder(self.to_f64(), rhs.to_f64()))
                }

                /// `(self + other) / 2`, rounded once. It cannot overflow.
                fn midpoint(self, other: Self) -> Self {
                    Self::nearest(sum_to_odd(self.to_f64(), other.to_f64(), Rounding::Odd) / 2.0)
                }

                /// These radians in degrees.
                fn to_degrees(self) -> Self { Self::nearest(self.to_f64().to_degrees()) }

                /// These degrees in radians.
                fn to_radians(self) -> Self { Self::nearest(self.to_f64().to_radians()) }
            }

            elementary! {
                exp "e to this power";
                exp2 "2 to this power";
                ln "The natural logarithm";
                log2 "The base-2 logarithm";
                tanh "The hyperbolic tangent";
            }
        }
    };
}
each!(sixteen_bit, sixteen_bit);
