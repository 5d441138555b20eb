//! Conversions of the scalar types, from and to the primitive types and each other.

use super::{Bf16, E8M0, F16, each};
use crate::rounding::Mode;

macro_rules! bytes {
    ($bits:ty, $order:literal, $from:ident, $to:ident) => {
        #[doc = concat!("The value whose code has these bytes, in ", $order, " order.")]
        #[inline]
        pub const fn $from(bytes: [u8; size_of::<$bits>()]) -> Self {
            Self(<$bits>::$from(bytes))
        }

        #[doc = concat!("The bytes of the code, in ", $order, " order.")]
        #[inline]
        pub const fn $to(self) -> [u8; size_of::<$bits>()] {
            self.0.$to()
        }
    };
}
pub(super) use bytes;

/// A constructor that takes a mode, and its short form.
macro_rules! constructors {
    ($from:ident, $from_with:ident, |$value:ident: $source:ty, $mode:ident| $code:expr) => {
        /// The nearest value, with ties to even.
        #[inline]
        pub const fn $from($value: $source) -> Self {
            Self::$from_with($value, Mode::DEFAULT)
        }

        /// `value`, rounded once as `mode` says.
        #[inline(always)]
        pub const fn $from_with($value: $source, $mode: Mode) -> Self {
            Self::from_code($code)
        }
    };
}

macro_rules! integers {
    ($($int:ty: $from:ident $from_with:ident $to:ident $to_with:ident $wrapping:ident;)*) => {$(
        constructors!($from, $from_with, |value: $int, mode| {
            Self::FORMAT.encode_integer(value as i128, mode)
        });

        /// The nearest integer, with ties to even. It saturates, and NaN gives 0.
        #[inline]
        pub const fn $to(self) -> $int {
            self.$to_with(Mode::DEFAULT)
        }

        /// The integer that `mode` rounds to. It saturates, and NaN gives 0.
        #[inline]
        pub const fn $to_with(self, mode: Mode) -> $int {
            let target = (<$int>::BITS, <$int>::MIN != 0);
            Self::FORMAT.decode_integer(self.code(), target, mode, false) as $int
        }

        /// The low bits of the integer that `mode` rounds to. Infinity saturates, and NaN gives 0.
        #[inline]
        pub const fn $wrapping(self, mode: Mode) -> $int {
            let target = (<$int>::BITS, <$int>::MIN != 0);
            Self::FORMAT.decode_integer(self.code(), target, mode, true) as $int
        }
    )*};
}

/// `From`, where it loses nothing.
macro_rules! lossless {
    ($($source:ty => $target:ty, $convert:expr;)*) => {$(
        impl From<$source> for $target {
            #[inline]
            fn from(value: $source) -> Self {
                $convert(value)
            }
        }
    )*};
}
#[cfg(feature = "half")]
pub(super) use lossless;

macro_rules! primitives {
    ($name:ty) => {
        /// Conversions.
        impl $name {
            constructors!(from_f32, from_f32_with, |value: f32, mode| {
                Self::FORMAT.narrow_f32(value, mode)
            });
            constructors!(from_f64, from_f64_with, |value: f64, mode| {
                Self::FORMAT.narrow(value, mode)
            });

            /// The exact value. A NaN becomes quiet.
            #[inline]
            pub const fn to_f32(self) -> f32 {
                Self::FORMAT.widen_f32(self.code())
            }

            /// The exact value. A NaN becomes quiet.
            #[inline]
            pub const fn to_f64(self) -> f64 {
                Self::FORMAT.decode(self.code())
            }

            integers! {
                u8: from_u8 from_u8_with to_u8 to_u8_with to_u8_wrapping_with;
                i8: from_i8 from_i8_with to_i8 to_i8_with to_i8_wrapping_with;
                u16: from_u16 from_u16_with to_u16 to_u16_with to_u16_wrapping_with;
                i16: from_i16 from_i16_with to_i16 to_i16_with to_i16_wrapping_with;
                u32: from_u32 from_u32_with to_u32 to_u32_with to_u32_wrapping_with;
                i32: from_i32 from_i32_with to_i32 to_i32_with to_i32_wrapping_with;
                u64: from_u64 from_u64_with to_u64 to_u64_with to_u64_wrapping_with;
                i64: from_i64 from_i64_with to_i64 to_i64_with to_i64_wrapping_with;
                usize: from_usize from_usize_with to_usize to_usize_with to_usize_wrapping_with;
                isize: from_isize from_isize_with to_isize to_isize_with to_isize_wrapping_with;
            }
        }

        lossless! {
            $name => f32, <$name>::to_f32;
            $name => f64, <$name>::to_f64;
        }
    };
}
each!(all, primitives);

macro_rules! sibling {
    ($name:ty, $other:ty: $from:ident $from_with:ident $to:ident $to_with:ident) => {
        impl $name {
            constructors!($from, $from_with, |value: $other, mode| {
                Self::FORMAT.narrow_f32(value.to_f32(), mode)
            });

            /// The nearest value, with ties to even.
            #[inline]
            pub const fn $to(self) -> $other {
                self.$to_with(Mode::DEFAULT)
            }

            /// This value, rounded once as `mode` says.
            #[inline]
            pub const fn $to_with(self, mode: Mode) -> $other {
                <$other>::from_f32_with(self.to_f32(), mode)
            }
        }

        lossless! {
            u8 => $name, Self::from_u8;
            i8 => $name, Self::from_i8;
            bool => $name, |value| Self::from_u8(u8::from(value));
        }
    };
}
sibling!(Bf16, F16: from_f16 from_f16_with to_f16 to_f16_with);
sibling!(F16, Bf16: from_bf16 from_bf16_with to_bf16 to_bf16_with);

macro_rules! to_sixteen_bits {
    ($name:ty) => {
        lossless! {
            $name => Bf16, |value| Self::from_f32(f32::from(value));
            $name => F16, |value| Self::from_f32(f32::from(value));
        }
    };
}
each!(small_signed, to_sixteen_bits);
lossless! {
    E8M0 => Bf16, |value| Self::from_f32(f32::from(value));
}

impl Bf16 {
    /// The upper 16 bits of `value` and nothing else, as Composable Kernel's default conversion.
    ///
    /// This is [`Rounding::TowardZero`](crate::Rounding::TowardZero), except that a NaN is not made
    /// quiet, and becomes infinity if its payload is all in the low bits.
    ///
    /// ```
    /// use narrowcast_core::Bf16;
    ///
    /// assert!(Bf16::from_f32_upper_bits(f32::from_bits(0x7f80_0001)).is_infinite());
    /// ```
    #[inline]
    pub const fn from_f32_upper_bits(value: f32) -> Self {
        Self((value.to_bits() >> 16) as u16)
    }
}
