//! The exact value of an element of any type, or of a product of elements.

use narrowcast_core::Format;

use crate::dtype::DType;
use crate::kernel::{BlockNoise, Kernel, Recipe};
use crate::simd::Isa;

#[derive(Clone, Copy)]
pub(crate) enum Number {
    /// A zero, an infinity or NaN.
    Special(f64),
    /// The magnitude is `whole * 2^exponent`.
    Regular { negative: bool, whole: u128, exponent: i32 },
}

impl Number {
    #[inline]
    pub fn of_f64(value: f64) -> Self {
        const F64: Format = Format::F64;
        if value == 0.0 || !value.is_finite() {
            return Self::Special(value);
        }
        let field = (value.abs().to_bits() >> F64.fraction_bits()) as i32;
        let leading = u64::from(field > 0) << F64.fraction_bits();
        let whole = value.to_bits() & F64.fraction_mask() | leading;
        let (last, zeros) =
            (field.max(1) - F64.bias() - F64.fraction_bits() as i32, whole.trailing_zeros());
        let (whole, exponent) = ((whole >> zeros).into(), last + zeros as i32);
        Self::Regular { negative: value < 0.0, whole, exponent }
    }

    #[inline]
    fn of_parts(negative: bool, whole: u64, exponent: i32) -> Self {
        match whole {
            0 => Self::Special(if negative { -0.0 } else { 0.0 }),
            _ => Self::Regular { negative, whole: whole.into(), exponent },
        }
    }

    /// A value that behaves as this one does in a product or quotient with a special one.
    #[inline]
    pub fn class(self) -> f64 {
        match self {
            Self::Special(value) => value,
            Self::Regular { negative: true, .. } => -1.0,
            Self::Regular { negative: false, .. } => 1.0,
        }
    }

    /// This times `sign`, which is 1 or -1.
    #[inline]
    pub fn signed(self, sign: f64) -> Self {
        match self {
            Self::Special(value) => Self::Special(sign * value),
            Self::Regular { negative, whole, exponent } => {
                Self::Regular { negative: negative != (sign < 0.0), whole, exponent }
            }
        }
    }

    /// The two must have at most 128 significant bits together.
    #[inline]
    pub fn times(self, other: Self) -> Self {
        match (self, other) {
            (
                Self::Regular { negative: a, whole: m, exponent: i },
                Self::Regular { negative: b, whole: n, exponent: j },
            ) => Self::Regular { negative: a != b, whole: m * n, exponent: i + j },
            _ => Self::Special(self.class() * other.class()),
        }
    }

    /// Two numbers of at most 64 bits that add up to this one, and have its sign.
    pub fn halves(self) -> [Self; 2] {
        let Self::Regular { negative, whole, exponent } = self else { return [self; 2] };
        [0, 64].map(|low| Self::of_parts(negative, (whole >> low) as u64, exponent + low))
    }
}

/// A run of elements, each widened to 64 bits: to f64, unless it is a 64-bit integer.
pub(crate) struct Numbers {
    dtype: DType,
    widen: Kernel<'static>,
    words: Vec<u64>,
}

impl Numbers {
    pub fn new(isa: Isa, dtype: DType) -> Self {
        let widen = match dtype.bits() {
            64 => Kernel::copy(isa, dtype),
            _ => Kernel::new(&Recipe::cast(isa, dtype, DType::F64)),
        };
        Self { dtype, widen, words: Vec::new() }
    }

    pub fn load(&mut self, count: usize, bytes: &[u8]) {
        self.words.resize(count, 0);
        let words = bytemuck::cast_slice_mut(&mut self.words);
        self.widen.run_cached(count, bytes, BlockNoise::NONE, words);
    }

    #[inline]
    pub fn exact(&self, index: usize) -> Number {
        let (word, signed) = (self.words[index], self.words[index].cast_signed());
        match self.dtype {
            DType::I64 => Number::of_parts(signed < 0, signed.unsigned_abs(), 0),
            DType::U64 => Number::of_parts(false, word, 0),
            _ => Number::of_f64(f64::from_bits(word)),
        }
    }

    /// The element, or NaN for an integer so large that f64 may not hold it.
    #[inline]
    pub fn as_f64(&self, index: usize) -> f64 {
        const HELD: u64 = 1 << f64::MANTISSA_DIGITS;
        let (word, signed) = (self.words[index], self.words[index].cast_signed());
        match self.dtype {
            DType::I64 if signed.unsigned_abs() <= HELD => signed as f64,
            DType::U64 if word <= HELD => signed as f64,
            DType::I64 | DType::U64 => f64::NAN,
            _ => f64::from_bits(word),
        }
    }
}
