//! Printing and parsing the scalar types.

use core::fmt;
use core::num::ParseFloatError;
use core::str::FromStr;

use super::each;
use crate::decimal::parse_decimal;

macro_rules! as_decimal {
    ($name:ty: $($trait:ident)*) => {$(
        /// The shortest decimal that reads back to the same value or, with a precision, the exact
        /// value rounded to it.
        impl fmt::$trait for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::$trait::fmt(&Self::FORMAT.printed(self.code(), formatter), formatter)
            }
        }
    )*};
}

macro_rules! as_code {
    ($name:ty: $($trait:ident)*) => {$(
        /// The code.
        impl fmt::$trait for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::$trait::fmt(&self.0, formatter)
            }
        }
    )*};
}

macro_rules! text {
    ($name:ty) => {
        as_decimal!($name: Display Debug LowerExp UpperExp);
        as_code!($name: Binary Octal LowerHex UpperHex);

        /// Reads what f32 reads, and rounds the decimal once to nearest-even.
        impl FromStr for $name {
            type Err = ParseFloatError;

            fn from_str(text: &str) -> Result<Self, ParseFloatError> {
                parse_decimal(text).map(Self::from_f64)
            }
        }
    };
}
each!(all, text);
