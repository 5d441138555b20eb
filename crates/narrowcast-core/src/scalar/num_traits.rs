//! The traits of `num-traits`, for the 16-bit types.
//!
//! As those traits ask, conversions to integers truncate. Functions that the types lack are
//! computed by `libm` in f64, so that they too are the same on every platform.

use core::num::{FpCategory, ParseFloatError};

use num_traits::float::{FloatCore, TotalOrder};
use num_traits::{
    AsPrimitive, Bounded, ConstOne, ConstZero, Euclid, Float, FloatConst, FromBytes, FromPrimitive,
    Inv, MulAdd, MulAddAssign, Num, NumCast, One, Signed, ToBytes, ToPrimitive, Zero,
};

use super::{Bf16, F16, each};
use crate::format::Format;

/// Significand, exponent and sign, in the convention of f32's `integer_decode`.
fn integer_decode(format: Format, code: u64) -> (u64, i16, i8) {
    let field = (code & format.magnitude_mask()) >> format.fraction_bits();
    let fraction = code & format.fraction_mask();
    let significand =
        if field == 0 { fraction << 1 } else { fraction + format.fraction_mask() + 1 };
    let exponent = field as i32 - format.bias() - format.fraction_bits() as i32;
    (significand, exponent as i16, if format.is_negative(code) { -1 } else { 1 })
}

/// An f64 that rounds to 16 bits as the integer would: its low bits are folded into one.
fn sticky_f64(magnitude: u128) -> f64 {
    let excess = (u128::BITS - magnitude.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
    let inexact = magnitude.trailing_zeros() < excess;
    ((magnitude >> excess | inexact as u128) << excess) as f64
}

/// The same for any number. One that is whole may be an integer with more bits than f64 has.
fn sticky_from(number: &impl ToPrimitive) -> Option<f64> {
    let nearest = number.to_f64()?;
    let magnitude = number.to_u128().or_else(|| number.to_i128().map(i128::unsigned_abs));
    Some(match magnitude {
        Some(whole) if whole >> f64::MANTISSA_DIGITS != 0 => sticky_f64(whole).copysign(nearest),
        _ => nearest,
    })
}

macro_rules! constants {
    ($($method:ident = $constant:ident),*) => {$(
        #[inline]
        fn $method() -> Self {
            Self::$constant
        }
    )*};
}

macro_rules! inherent {
    ($result:ty: $($method:ident($($argument:ident),*))*) => {$(
        #[inline]
        fn $method(self $(, $argument: Self)*) -> $result {
            Self::$method(self $(, $argument)*)
        }
    )*};
}

macro_rules! through_libm {
    ($($method:ident($($argument:ident)?) = $function:ident),*) => {$(
        fn $method(self $(, $argument: Self)?) -> Self {
            Self::nearest(libm::$function(self.to_f64() $(, $argument.to_f64())?))
        }
    )*};
}

/// What `Float` and `FloatCore` have in common.
macro_rules! float_core {
    () => {
        constants!(nan = NAN, infinity = INFINITY, neg_infinity = NEG_INFINITY);
        constants!(neg_zero = NEG_ZERO, epsilon = EPSILON);
        constants!(min_value = MIN, min_positive_value = MIN_POSITIVE, max_value = MAX);
        inherent!(bool: is_nan() is_infinite() is_finite() is_normal() is_subnormal());
        inherent!(bool: is_sign_positive() is_sign_negative());
        inherent!(FpCategory: classify());
        inherent!(Self: floor() ceil() round() trunc() fract() abs() signum() recip());
        inherent!(Self: min(other) max(other) clamp(min, max) to_degrees() to_radians());

        fn powi(self, power: i32) -> Self {
            Self::nearest(libm::pow(self.to_f64(), power.into()))
        }

        fn integer_decode(self) -> (u64, i16, i8) {
            integer_decode(Self::FORMAT, self.code())
        }
    };
}

macro_rules! as_primitive {
    ($($source:ty => $target:ty, $convert:expr;)*) => {$(
        impl AsPrimitive<$target> for $source {
            #[inline]
            fn as_(self) -> $target {
                $convert(self)
            }
        }
    )*};
}

macro_rules! as_integers {
    ($name:ty: $($int:ident $from:ident),*) => {
        as_primitive! {$(
            $name => $int, |value| <$name>::to_f32(value) as $int;
            $int => $name, <$name>::$from;
        )*}
    };
}

macro_rules! primitives {
    (to: $($method:ident $target:ty),*) => {$(
        #[inline]
        fn $method(&self) -> Option<$target> {
            Self::to_f64(*self).$method()
        }
    )*};
    (from: $($method:ident $source:ty),*) => {$(
        #[inline]
        fn $method(value: $source) -> Option<Self> {
            <Self as NumCast>::from(value)
        }
    )*};
}

macro_rules! traits {
    ($name:ty) => {
        impl Zero for $name {
            constants!(zero = ZERO);

            #[inline]
            fn is_zero(&self) -> bool {
                *self == Self::ZERO
            }
        }

        impl One for $name {
            constants!(one = ONE);
        }

        impl ConstZero for $name {
            const ZERO: Self = Self::ZERO;
        }

        impl ConstOne for $name {
            const ONE: Self = Self::ONE;
        }

        impl Bounded for $name {
            constants!(min_value = MIN, max_value = MAX);
        }

        /// Only radix 10 rounds once; the others are read as f64 first.
        impl Num for $name {
            type FromStrRadixErr = num_traits::ParseFloatError;

            fn from_str_radix(text: &str, radix: u32) -> Result<Self, Self::FromStrRadixErr> {
                let decimal: Result<Self, ParseFloatError> = text.parse();
                match decimal {
                    Ok(value) if radix == 10 => Ok(value),
                    _ => f64::from_str_radix(text, radix).map(Self::from_f64),
                }
            }
        }

        impl Signed for $name {
            fn abs(&self) -> Self {
                Self::abs(*self)
            }

            fn abs_sub(&self, other: &Self) -> Self {
                Float::abs_sub(*self, *other)
            }

            fn signum(&self) -> Self {
                Self::signum(*self)
            }

            fn is_positive(&self) -> bool {
                Self::is_sign_positive(*self)
            }

            fn is_negative(&self) -> bool {
                Self::is_sign_negative(*self)
            }
        }

        impl ToPrimitive for $name {
            primitives!(to: to_i64 i64, to_u64 u64, to_i128 i128, to_u128 u128, to_f64 f64);

            #[inline]
            fn to_f32(&self) -> Option<f32> {
                Some(Self::to_f32(*self))
            }
        }

        impl FromPrimitive for $name {
            primitives!(from: from_i64 i64, from_u64 u64, from_i128 i128, from_u128 u128);

            #[inline]
            fn from_f32(value: f32) -> Option<Self> {
                Some(Self::from_f32(value))
            }

            #[inline]
            fn from_f64(value: f64) -> Option<Self> {
                Some(Self::from_f64(value))
            }
        }

        impl NumCast for $name {
            #[inline]
            fn from<T: ToPrimitive>(number: T) -> Option<Self> {
                sticky_from(&number).map(Self::from_f64)
            }
        }

        impl FloatCore for $name {
            float_core!();
        }

        impl Float for $name {
            float_core!();
            inherent!(Self: mul_add(a, b) copysign(sign) sqrt() exp() exp2() ln() log2() tanh());
            through_libm!(sin() = sin, cos() = cos, tan() = tan, sinh() = sinh, cosh() = cosh);
            through_libm!(asin() = asin, acos() = acos, atan() = atan, atan2(other) = atan2);
            through_libm!(asinh() = asinh, atanh() = atanh);

            fn acosh(self) -> Self {
                // libm gives a number for some negative inputs.
                if self < Self::ONE { Self::NAN } else { Self::nearest(libm::acosh(self.to_f64())) }
            }

            through_libm!(exp_m1() = expm1, ln_1p() = log1p, log10() = log10, cbrt() = cbrt);
            through_libm!(powf(power) = pow, hypot(other) = hypot, abs_sub(other) = fdim);

            fn log(self, base: Self) -> Self {
                Self::nearest(libm::log2(self.to_f64()) / libm::log2(base.to_f64()))
            }

            fn sin_cos(self) -> (Self, Self) {
                (self.sin(), self.cos())
            }
        }

        impl FloatConst for $name {
            constants!(E = E, PI = PI, TAU = TAU, SQRT_2 = SQRT_2, LN_2 = LN_2, LN_10 = LN_10);
            constants!(LOG2_E = LOG2_E, LOG2_10 = LOG2_10, LOG10_E = LOG10_E, LOG10_2 = LOG10_2);
            constants!(FRAC_1_PI = FRAC_1_PI, FRAC_2_PI = FRAC_2_PI, FRAC_PI_2 = FRAC_PI_2);
            constants!(FRAC_PI_3 = FRAC_PI_3, FRAC_PI_4 = FRAC_PI_4, FRAC_PI_6 = FRAC_PI_6);
            constants!(FRAC_PI_8 = FRAC_PI_8, FRAC_1_SQRT_2 = FRAC_1_SQRT_2);
            constants!(FRAC_2_SQRT_PI = FRAC_2_SQRT_PI);
        }

        impl TotalOrder for $name {
            #[inline]
            fn total_cmp(&self, other: &Self) -> core::cmp::Ordering {
                Self::total_cmp(self, other)
            }
        }

        impl Euclid for $name {
            fn div_euclid(&self, rhs: &Self) -> Self {
                Self::div_euclid(*self, *rhs)
            }

            fn rem_euclid(&self, rhs: &Self) -> Self {
                Self::rem_euclid(*self, *rhs)
            }
        }

        impl Inv for $name {
            type Output = Self;

            fn inv(self) -> Self {
                self.recip()
            }
        }

        impl MulAdd for $name {
            type Output = Self;
            inherent!(Self: mul_add(a, b));
        }

        impl MulAddAssign for $name {
            #[inline]
            fn mul_add_assign(&mut self, a: Self, b: Self) {
                *self = Self::mul_add(*self, a, b);
            }
        }

        impl ToBytes for $name {
            type Bytes = [u8; 2];

            fn to_be_bytes(&self) -> [u8; 2] {
                Self::to_be_bytes(*self)
            }

            fn to_le_bytes(&self) -> [u8; 2] {
                Self::to_le_bytes(*self)
            }
        }

        impl FromBytes for $name {
            type Bytes = [u8; 2];

            fn from_be_bytes(bytes: &[u8; 2]) -> Self {
                Self::from_be_bytes(*bytes)
            }

            fn from_le_bytes(bytes: &[u8; 2]) -> Self {
                Self::from_le_bytes(*bytes)
            }
        }

        as_primitive! {
            $name => $name, core::convert::identity;
            $name => f32, <$name>::to_f32;
            $name => f64, <$name>::to_f64;
            f32 => $name, <$name>::from_f32;
            f64 => $name, <$name>::from_f64;
        }
        as_integers!($name: u8 from_u8, u16 from_u16, u32 from_u32, u64 from_u64, usize from_usize);
        as_integers!($name: i8 from_i8, i16 from_i16, i32 from_i32, i64 from_i64, isize from_isize);
    };
}
each!(sixteen_bit, traits);

as_primitive! {
    Bf16 => F16, Bf16::to_f16;
    F16 => Bf16, F16::to_bf16;
}
