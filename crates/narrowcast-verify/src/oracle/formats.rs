//! The element types, typed in from their specifications, and what their codes mean.

use narrowcast::DType;

use super::exact::{Class, Value};

/// What the codes of a type stand for.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// Sign and magnitude.
    Float(Float),
    /// Two's complement, or unsigned.
    Integer(Integer),
}

/// A floating-point format.
#[derive(Clone, Copy, Debug)]
pub struct Float {
    /// The sign bit, or 0.
    pub sign: u64,
    /// The width of the fraction field.
    pub fraction_bits: u32,
    bias: i32,
    /// The code of the largest finite value.
    pub largest: u64,
    pub(super) family: Family,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    /// Infinity follows the largest finite code, and NaNs follow it.
    Ieee,
    /// One NaN of each sign follows the largest finite code.
    NoInfinity,
    /// The code of -0 is the only NaN.
    UnsignedZero,
    /// Every code is a number.
    AllFinite,
    /// No sign, zero or subnormals. NaN follows the largest finite code.
    PowersOfTwo,
}

/// An integer type.
#[derive(Clone, Copy, Debug)]
pub struct Integer {
    /// The least value.
    pub min: i128,
    /// The greatest value.
    pub max: i128,
}

/// The description of `dtype`.
pub fn kind(dtype: DType) -> Kind {
    use Family::*;
    let float = |sign, fraction_bits, bias, largest, family| {
        Kind::Float(Float { sign, fraction_bits, bias, largest, family })
    };
    let integer = |min, max| Kind::Integer(Integer { min, max });
    match dtype {
        DType::F64 => float(1 << 63, 52, 1023, 0x7fef_ffff_ffff_ffff, Ieee),
        DType::F32 => float(1 << 31, 23, 127, 0x7f7f_ffff, Ieee),
        DType::F16 => float(0x8000, 10, 15, 0x7bff, Ieee),
        DType::Bf16 => float(0x8000, 7, 127, 0x7f7f, Ieee),
        DType::E4M3 => float(0x80, 3, 7, 0x7e, NoInfinity),
        DType::E5M2 => float(0x80, 2, 15, 0x7b, Ieee),
        DType::E4M3Fnuz => float(0x80, 3, 8, 0x7f, UnsignedZero),
        DType::E5M2Fnuz => float(0x80, 2, 16, 0x7f, UnsignedZero),
        DType::E2M3 => float(0x20, 3, 1, 0x1f, AllFinite),
        DType::E3M2 => float(0x20, 2, 3, 0x1f, AllFinite),
        DType::E2M1 | DType::E2M1Packed => float(0x8, 1, 1, 0x7, AllFinite),
        DType::E8M0 => float(0, 0, 127, 0xfe, PowersOfTwo),
        DType::U8 => integer(0, 255),
        DType::I8 => integer(-128, 127),
        DType::U16 => integer(0, 65535),
        DType::I16 => integer(-32768, 32767),
        DType::U32 => integer(0, u32::MAX.into()),
        DType::I32 => integer(i32::MIN.into(), i32::MAX.into()),
        DType::U64 => integer(0, u64::MAX.into()),
        DType::I64 => integer(i64::MIN.into(), i64::MAX.into()),
        _ => panic!("the oracle has no row for {dtype}"),
    }
}

/// The format of `dtype`, unless it is an integer.
pub fn float(dtype: DType) -> Option<Float> {
    match kind(dtype) {
        Kind::Float(format) => Some(format),
        Kind::Integer(_) => None,
    }
}

/// The bits that one element takes in memory.
pub fn width(dtype: DType) -> u32 {
    match kind(dtype) {
        _ if dtype == DType::E2M1Packed => 4,
        Kind::Float(format) => ((format.sign | format.largest).ilog2() + 1).max(8),
        Kind::Integer(range) => range.count().ilog2(),
    }
}

/// The value of a code.
pub fn decode(dtype: DType, code: u64) -> Value {
    match kind(dtype) {
        Kind::Float(format) => format.decode(code),
        Kind::Integer(range) => {
            Value::integer((i128::from(code) - range.min).rem_euclid(range.count()) + range.min)
        }
    }
}

impl Integer {
    fn count(self) -> i128 {
        self.max - self.min + 1
    }

    /// The low bits of `value`.
    pub fn code(self, value: i128) -> u64 {
        (value & (self.count() - 1)) as u64
    }
}

impl Float {
    /// `(n, e)` such that the positive `code` is `n * 2^e` and the next is `(n + 1) * 2^e`. Past the
    /// largest finite code this carries on as if the exponent had no bound.
    pub fn rung(self, code: u64) -> (u64, i32) {
        let one = 1 << self.fraction_bits;
        let (field, fraction) = ((code >> self.fraction_bits) as i32, code & (one - 1));
        let unit = -self.bias - self.fraction_bits as i32;
        if field == 0 && self.family != Family::PowersOfTwo {
            (fraction, 1 + unit)
        } else {
            (one + fraction, field + unit)
        }
    }

    /// The point `steps / 65536` of the way from the positive `code` to the next.
    pub fn between(self, code: u64, steps: u16) -> Value {
        let (digits, exponent) = self.rung(code);
        Value::new(false, u128::from(digits) * 65536 + u128::from(steps), exponent - 16)
    }

    fn decode(self, code: u64) -> Value {
        let negative = code & self.sign != 0;
        let magnitude = code & self.sign.wrapping_sub(1);
        match self.family {
            Family::UnsignedZero if negative && magnitude == 0 => Value::NAN,
            _ if magnitude <= self.largest => {
                let (digits, exponent) = self.rung(magnitude);
                Value::new(negative, digits, exponent)
            }
            Family::Ieee if magnitude == self.largest + 1 => Value::of(negative, Class::Infinite),
            Family::Ieee => Value::of(negative, Class::Nan(code << (64 - self.fraction_bits))),
            _ => Value::of(negative, Class::Nan(0)),
        }
    }

    pub(super) fn signed(self, negative: bool, magnitude: u64) -> u64 {
        let unsigned_zero = self.family == Family::UnsignedZero && magnitude == 0;
        if negative && !unsigned_zero { self.sign | magnitude } else { magnitude }
    }

    pub(super) fn nan(self, negative: bool, payload: u64) -> u64 {
        match self.family {
            Family::Ieee => {
                let fraction = (payload | 1 << 63) >> (64 - self.fraction_bits);
                self.signed(negative, self.largest + 1 + fraction)
            }
            Family::NoInfinity | Family::PowersOfTwo => self.signed(negative, self.largest + 1),
            Family::UnsignedZero => self.sign,
            Family::AllFinite => 0,
        }
    }

    /// Infinity, or what stands in for it.
    pub(super) fn infinity(self, negative: bool) -> u64 {
        match self.family {
            Family::Ieee => self.signed(negative, self.largest + 1),
            Family::AllFinite => self.signed(negative, self.largest),
            _ => self.nan(negative, 0),
        }
    }
}
