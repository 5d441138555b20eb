//! Decimal text, read and written with the help of f64's own routines.

use core::fmt::{self, Write};
use core::num::ParseFloatError;

use crate::codec::Encoder;
use crate::format::Format;
use crate::rounding::Rounding;

/// Decimal exponents are clamped to this, which lies far outside f32's range.
const MAX_EXPONENT: i64 = 60;
/// Rounding to a format of up to 32 bits asks only whether these bits of an f64 are all zero.
const UNSEEN_BITS: u64 = (1 << 12) - 1;
/// Enough for the exact expansion of any f64 in the clamped range whose unseen bits are zero.
const MAX_DIGITS: usize = 192;

/// A number's text, on the stack.
struct Text {
    bytes: [u8; MAX_DIGITS + 32],
    len: usize,
}

impl Text {
    fn new(arguments: fmt::Arguments<'_>) -> Self {
        let mut text = Self { bytes: [0; _], len: 0 };
        text.write_fmt(arguments).expect("the buffer holds the longest number");
        text
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).expect("only whole strings are written")
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let end = self.len + text.len();
        self.bytes.get_mut(self.len..end).ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.len = end;
        Ok(())
    }
}

/// A positive decimal, `0.DIGITS * 10^exponent`. Its order is that of the numbers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Decimal {
    exponent: i64,
    /// In ASCII. The first is not 0, and the last is 1 if any later digit was not 0.
    digits: [u8; MAX_DIGITS + 1],
}

impl Decimal {
    /// The magnitude of a text that f64's parser accepts, or `None` for zero, infinity and NaN.
    fn new(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, ""));
        let whole_digits = digits_of(mantissa.split('.').next()?).count();
        let leading_zeros = digits_of(mantissa).position(|digit| digit != b'0')?;

        let mut significant = digits_of(mantissa).skip(leading_zeros);
        let mut digits = [b'0'; MAX_DIGITS + 1];
        digits[..MAX_DIGITS].iter_mut().zip(&mut significant).for_each(|(to, from)| *to = from);
        digits[MAX_DIGITS] += u8::from(significant.any(|digit| digit != b'0'));

        let power = digits_of(exponent).fold(0i64, |power, digit| {
            power.saturating_mul(10).saturating_add((digit - b'0').into())
        });
        let power = if exponent.starts_with('-') { -power } else { power };
        let exponent = power.saturating_add(whole_digits as i64 - leading_zeros as i64);
        Some(Self { exponent: exponent.clamp(-MAX_EXPONENT, MAX_EXPONENT), digits })
    }

    /// `value` to this many significant digits.
    fn from_f64(value: f64, digits: usize) -> Option<Self> {
        Self::new(Text::new(format_args!("{value:.*e}", digits - 1)).as_str())
    }

    fn nearest_f64(&self) -> f64 {
        let digits = str::from_utf8(&self.digits).expect("digits are ASCII").trim_end_matches('0');
        let text = Text::new(format_args!("0.{digits}e{}", self.exponent));
        text.as_str().parse().expect("the text is a number")
    }

    /// The nearest f64, moved off any rounding boundary that the decimal itself is not on.
    fn sticky_f64(&self) -> f64 {
        let nearest = self.nearest_f64();
        if nearest.to_bits() & UNSEEN_BITS != 0 {
            return nearest;
        }
        let side = Self::from_f64(nearest, MAX_DIGITS).map_or(0, |exact| self.cmp(&exact) as i64);
        f64::from_bits(nearest.to_bits().wrapping_add_signed(side))
    }

    /// Adds one to the last of the first `digits` digits.
    fn increment(&mut self, digits: usize) {
        let carried_to = self.digits[..digits].iter().rposition(|&digit| digit != b'9');
        self.digits[carried_to.map_or(0, |at| at + 1)..digits].fill(b'0');
        self.digits[carried_to.unwrap_or(0)] += 1;
        self.exponent += i64::from(carried_to.is_none());
    }
}

fn digits_of(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().filter(u8::is_ascii_digit)
}

/// An f64 that rounds to any format of up to 32 bits as the number in `text` would, in any mode.
///
/// The grammar is that of `f64::from_str`, and the text may have any length.
///
/// # Errors
///
/// Fails if `text` is not a number.
pub fn parse_decimal(text: &str) -> Result<f64, ParseFloatError> {
    let nearest: f64 = text.parse()?;
    Ok(Decimal::new(text).map_or(nearest, |decimal| decimal.sticky_f64().copysign(nearest)))
}

impl Format {
    /// The f64 that prints as the shortest decimal that reads back as `code`; of several, the
    /// nearest. A decimal that reads back only by saturating does not count.
    pub(crate) fn shortest(self, code: u64) -> f64 {
        let value = self.decode(code);
        let encoder = Encoder::new(self, Rounding::NearestEven, false);
        let reads_back = |decimal: &Decimal| {
            let read = encoder.encode(decimal.sticky_f64(), 0);
            read.code == code & self.magnitude_mask() && !read.overflowed
        };
        for digits in 1..=f64::DIGITS as usize {
            let Some(mut decimal) = Decimal::from_f64(value, digits) else { break };
            // Below a power of two the values lie closer together, so the nearest decimal may miss
            // where the next one up does not.
            for _ in 0..2 {
                if reads_back(&decimal) {
                    return decimal.nearest_f64().copysign(value);
                }
                decimal.increment(digits);
            }
        }
        value
    }

    /// What to hand to f64's formatting: the exact value if a precision is asked for.
    pub(crate) fn printed(self, code: u64, formatter: &fmt::Formatter<'_>) -> f64 {
        if formatter.precision().is_some() { self.decode(code) } else { self.shortest(code) }
    }
}

/// The base-10 logarithm of a positive value, rounded down.
pub(crate) const fn floor_log10(value: f64) -> i32 {
    let (mut exponent, mut power) = (0, 1.0);
    while power * 10.0 <= value {
        (exponent, power) = (exponent + 1, power * 10.0);
    }
    while power > value {
        (exponent, power) = (exponent - 1, power / 10.0);
    }
    exponent
}
