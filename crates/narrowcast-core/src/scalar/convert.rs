//! Conversions of the scalar types, from and to the primitive types.

macro_rules! conversions {
    ($name:ident, $bits:ty) => {
        impl $name {
            /// The nearest value, with ties to even.
            #[inline]
            pub const fn from_f32(value: f32) -> Self {
                Self::from_f32_with(value, $crate::Mode::DEFAULT)
            }

            /// `value`, rounded once as `mode` says.
            #[inline(always)]
            pub const fn from_f32_with(value: f32, mode: $crate::Mode) -> Self {
                Self(Self::FORMAT.encode_f32(value, mode) as $bits)
            }

            /// The nearest value, with ties to even.
            #[inline]
            pub const fn from_f64(value: f64) -> Self {
                Self::from_f64_with(value, $crate::Mode::DEFAULT)
            }

            /// `value`, rounded once as `mode` says.
            #[inline]
            pub const fn from_f64_with(value: f64, mode: $crate::Mode) -> Self {
                Self(Self::FORMAT.encode(value, mode) as $bits)
            }

            /// The exact value.
            #[inline]
            pub const fn to_f32(self) -> f32 {
                Self::FORMAT.decode_f32(self.0 as u64)
            }

            /// The exact value.
            #[inline]
            pub const fn to_f64(self) -> f64 {
                Self::FORMAT.decode(self.0 as u64)
            }
        }
    };
}
pub(super) use conversions;
