//! The scalar types: one for each narrow [`Format`].

mod convert;

use crate::format::Format;

macro_rules! scalar {
    ($($(#[$doc:meta])* $name:ident($bits:ty) = $format:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[cfg_attr(feature = "bytemuck", derive(bytemuck::Pod, bytemuck::Zeroable))]
        #[repr(transparent)]
        pub struct $name($bits);

        impl $name {
            /// The format of this type.
            pub const FORMAT: Format = Format::$format;

            /// The value with this code.
            #[inline]
            pub const fn from_bits(bits: $bits) -> Self {
                Self(bits)
            }

            /// The code of this value.
            #[inline]
            pub const fn to_bits(self) -> $bits {
                self.0
            }
        }

        convert::conversions!($name, $bits);
    )*};
}

scalar! {
    /// bfloat16: f32's range with 8 significant bits.
    Bf16(u16) = BF16;
    /// IEEE 754 binary16: 11 significant bits, up to 65504.
    F16(u16) = F16;
    /// OCP FP8 with 4 significant bits, up to 448. It has NaN but no infinity.
    E4M3(u8) = E4M3;
    /// OCP FP8 with 3 significant bits, up to 57344. It has infinity and NaN.
    E5M2(u8) = E5M2;
    /// FP8 with 4 significant bits, up to 240. It has one NaN, no infinity and no -0.
    E4M3Fnuz(u8) = E4M3FNUZ;
    /// FP8 with 3 significant bits, up to 57344. It has one NaN, no infinity and no -0.
    E5M2Fnuz(u8) = E5M2FNUZ;
    /// OCP FP6 with 4 significant bits, up to 7.5, in the low bits of a byte.
    E2M3(u8) = E2M3;
    /// OCP FP6 with 3 significant bits, up to 28, in the low bits of a byte.
    E3M2(u8) = E3M2;
    /// OCP FP4 with 2 significant bits, up to 6, in the low bits of a byte.
    E2M1(u8) = E2M1;
    /// The OCP scale type: the powers of two from 2^-127 to 2^127, and NaN.
    E8M0(u8) = E8M0;
}
