//! Element types as run-time values, with their names.

use std::fmt;
use std::str::FromStr;

use narrowcast_core::{Format, Overflow};

use crate::error::{Error, Result, ensure, error, list};

#[derive(Clone, Copy)]
enum Kind {
    Float(Format),
    Unsigned,
    Signed,
}

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident$(($rust:ty))?: $bits:literal, $kind:expr, $names:expr;)*) => {
        /// The type of a tensor's elements.
        ///
        /// It parses from its own name and from those of NumPy, ml_dtypes, PyTorch and
        /// safetensors, in any letter case.
        ///
        /// ```
        /// use narrowcast::DType;
        ///
        /// assert_eq!("float8_e4m3fn".parse::<DType>()?, DType::E4M3);
        /// assert_eq!(DType::E2M1Packed.byte_len(32), Some(16));
        /// # Ok::<(), narrowcast::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $variant,)*
        }

        impl DType {
            /// Every type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The bits that one element occupies in memory.
            #[inline]
            pub const fn bits(self) -> u32 {
                match self {
                    $(Self::$variant => $bits,)*
                }
            }

            #[inline]
            const fn kind(self) -> Kind {
                use Kind::*;
                match self {
                    $(Self::$variant => $kind,)*
                }
            }

            const fn names(self) -> &'static [&'static str] {
                match self {
                    $(Self::$variant => &$names,)*
                }
            }
        }

        /// Calls `$then!(type => variant)` for each Rust type that has a `DType`.
        macro_rules! for_each_element {
            ($then:ident) => {
                $($($then!($rust => $variant);)?)*
                #[cfg(feature = "half")]
                $then!(half::f16 => F16);
                #[cfg(feature = "half")]
                $then!(half::bf16 => Bf16);
            };
        }
        pub(crate) use for_each_element;
    };
}

// A row has the Rust type, the bits in memory, the kind, and the names: narrowcast's own, then that
// of NumPy, ml_dtypes and PyTorch, then any others.
dtypes! {
    /// `f64`.
    F64(f64): 64, Float(Format::F64), ["f64", "float64", "fp64", "double"];
    /// `f32`.
    F32(f32): 32, Float(Format::F32), ["f32", "float32", "fp32", "single"];
    /// [`F16`](crate::F16).
    F16(crate::F16): 16, Float(Format::F16), ["f16", "float16", "fp16", "half"];
    /// [`Bf16`](crate::Bf16).
    Bf16(crate::Bf16): 16, Float(Format::BF16), ["bf16", "bfloat16"];
    /// [`E4M3`](crate::E4M3).
    E4M3(crate::E4M3): 8, Float(Format::E4M3), ["e4m3", "float8_e4m3fn", "f8_e4m3", "e4m3fn"];
    /// [`E5M2`](crate::E5M2).
    E5M2(crate::E5M2): 8, Float(Format::E5M2), ["e5m2", "float8_e5m2", "f8_e5m2"];
    /// [`E4M3Fnuz`](crate::E4M3Fnuz).
    E4M3Fnuz(crate::E4M3Fnuz): 8, Float(Format::E4M3FNUZ),
        ["e4m3fnuz", "float8_e4m3fnuz", "f8_e4m3fnuz"];
    /// [`E5M2Fnuz`](crate::E5M2Fnuz).
    E5M2Fnuz(crate::E5M2Fnuz): 8, Float(Format::E5M2FNUZ),
        ["e5m2fnuz", "float8_e5m2fnuz", "f8_e5m2fnuz"];
    /// [`E2M3`](crate::E2M3), one to a byte.
    E2M3(crate::E2M3): 8, Float(Format::E2M3), ["e2m3", "float6_e2m3fn", "f6_e2m3"];
    /// [`E3M2`](crate::E3M2), one to a byte.
    E3M2(crate::E3M2): 8, Float(Format::E3M2), ["e3m2", "float6_e3m2fn", "f6_e3m2"];
    /// [`E2M1`](crate::E2M1), one to a byte.
    E2M1(crate::E2M1): 8, Float(Format::E2M1), ["e2m1", "float4_e2m1fn", "f4", "fp4"];
    /// [`E2M1`](crate::E2M1), two to a byte, with the even element in the low nibble. A shape
    /// counts elements, and its last axis is contiguous and even.
    E2M1Packed: 4, Float(Format::E2M1), ["e2m1-packed", "float4_e2m1fn_x2"];
    /// [`E8M0`](crate::E8M0).
    E8M0(crate::E8M0): 8, Float(Format::E8M0), ["e8m0", "float8_e8m0fnu", "f8_e8m0"];
    /// `u8`.
    U8(u8): 8, Unsigned, ["u8", "uint8"];
    /// `i8`.
    I8(i8): 8, Signed, ["i8", "int8"];
    /// `u16`.
    U16(u16): 16, Unsigned, ["u16", "uint16"];
    /// `i16`.
    I16(i16): 16, Signed, ["i16", "int16"];
    /// `u32`.
    U32(u32): 32, Unsigned, ["u32", "uint32"];
    /// `i32`.
    I32(i32): 32, Signed, ["i32", "int32"];
    /// `u64`.
    U64(u64): 64, Unsigned, ["u64", "uint64"];
    /// `i64`.
    I64(i64): 64, Signed, ["i64", "int64"];
}

impl DType {
    /// The name that the command line and Python use.
    pub const fn name(self) -> &'static str {
        self.names()[0]
    }

    /// The name in NumPy, ml_dtypes and PyTorch, as far as each has this type.
    #[doc(hidden)]
    pub const fn numpy_name(self) -> &'static str {
        self.names()[1]
    }

    /// DLPack's type code, bits and lanes, if its producers have this type.
    #[doc(hidden)]
    #[inline]
    pub const fn dlpack_type(self) -> Option<(u8, u8, u16)> {
        use DType::*;
        let code = match self {
            I8 | I16 | I32 | I64 => 0,
            U8 | U16 | U32 | U64 => 1,
            F16 | F32 | F64 => 2,
            Bf16 => 4,
            E4M3 => 10,
            E4M3Fnuz => 11,
            E5M2 => 12,
            E5M2Fnuz => 13,
            E8M0 => 14,
            E2M1Packed => 17,
            E2M3 | E3M2 | E2M1 => return None,
        };
        Some((code, self.bits() as u8, if self.is_packed() { 2 } else { 1 }))
    }

    /// The format of a float type.
    #[inline]
    pub const fn format(self) -> Option<Format> {
        match self.kind() {
            Kind::Float(format) => Some(format),
            Kind::Unsigned | Kind::Signed => None,
        }
    }

    /// Whether this is a float type, not an integer.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float(_))
    }

    /// Whether it holds negative values.
    #[inline]
    pub const fn is_signed(self) -> bool {
        match self.kind() {
            Kind::Float(format) => format.is_signed(),
            Kind::Unsigned => false,
            Kind::Signed => true,
        }
    }

    /// The bytes of `count` elements, unless that overflows or is not a whole number.
    pub const fn byte_len(self, count: usize) -> Option<usize> {
        match self {
            Self::E2M1Packed if count.is_multiple_of(2) => Some(count / 2),
            Self::E2M1Packed => None,
            _ => count.checked_mul(self.unit()),
        }
    }

    /// The usual type for the result of arithmetic on `a` and `b`.
    ///
    /// Two equal types give that type. Two integers give an integer that holds both. A float and an
    /// integer give the float. Two different floats give f32, or f64 if one of them is f64.
    ///
    /// ```
    /// use narrowcast::DType;
    ///
    /// assert_eq!(DType::promote(DType::U8, DType::I8)?, DType::I16);
    /// assert_eq!(DType::promote(DType::U8, DType::F16)?, DType::F16);
    /// assert_eq!(DType::promote(DType::Bf16, DType::F16)?, DType::F32);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails for u64 and a signed integer, since no integer holds both.
    pub fn promote(a: Self, b: Self) -> Result<Self> {
        let holds = |outer: Self, inner: Self| {
            outer == inner || outer.bits() > inner.bits() && outer.is_signed() >= inner.is_signed()
        };
        match (a.is_float(), b.is_float()) {
            _ if a == b => Ok(a),
            (true, true) if a == Self::F64 || b == Self::F64 => Ok(Self::F64),
            (true, true) => Ok(Self::F32),
            (true, false) => Ok(a),
            (false, true) => Ok(b),
            (false, false) => [a, b, Self::I16, Self::I32, Self::I64]
                .into_iter()
                .find(|&both| holds(both, a) && holds(both, b))
                .ok_or_else(|| {
                    error!(Type, "no integer holds both {a} and {b}; ask for an output type")
                }),
        }
    }

    #[inline]
    pub(crate) fn check_overflow(self, overflow: Overflow) -> Result<()> {
        ensure!(
            overflow != Overflow::Wrap || !self.is_float(),
            Option,
            "only integers wrap, and {self} is a float; use the overflow policy standard or saturate"
        );
        Ok(())
    }

    /// Whether f32 holds every value exactly.
    #[doc(hidden)]
    #[inline]
    pub const fn fits_f32(self) -> bool {
        self.bits() <= 16 || matches!(self, Self::F32)
    }

    #[inline]
    pub(crate) const fn is_packed(self) -> bool {
        matches!(self, Self::E2M1Packed)
    }

    /// The size of an element in the units of a layout: bytes, or nibbles if it is packed.
    #[inline]
    pub(crate) const fn unit(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// The bytes of `count` elements that are known to exist.
    #[inline]
    pub(crate) const fn bytes(self, count: usize) -> usize {
        if self.is_packed() { count / 2 } else { count * self.unit() }
    }

    /// The elements in `bytes` bytes.
    #[inline]
    pub(crate) const fn count(self, bytes: usize) -> usize {
        if self.is_packed() { 2 * bytes } else { bytes >> self.unit().trailing_zeros() }
    }

    /// The least and the greatest finite value, rounded toward zero.
    pub(crate) fn range(self) -> (f64, f64) {
        let (below, max) = match self.format() {
            Some(format) => (format.max_value(), format.max_value()),
            None => {
                let span = (1u128 << (self.bits() - u32::from(self.is_signed()))) as f64;
                (span, span.next_down().floor())
            }
        };
        (if self.is_signed() { -below } else { 0.0 }, max)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let among = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        if let Some(&dtype) = Self::ALL.iter().find(|dtype| among(dtype.names())) {
            return Ok(dtype);
        }
        let is_fp8 = |format: Format| format.bits() == 8 && format.is_signed();
        let fp8 = list(Self::ALL.iter().filter(|dtype| dtype.format().is_some_and(is_fp8)));
        Err(if among(&["fp8", "f8", "float8"]) {
            error!(Type, "{name:?} could be several formats; use one of {fp8}")
        } else if among(&["float8_e4m3"]) {
            error!(
                Type,
                "{name:?} is a format with infinities that narrowcast lacks; use one of {fp8} \
                 (e4m3 is float8_e4m3fn)"
            )
        } else {
            error!(Type, "unknown format {name:?}; use one of {}", list(Self::ALL))
        })
    }
}
