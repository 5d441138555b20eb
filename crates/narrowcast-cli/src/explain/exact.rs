//! The error against a decimal as it was typed, which no f64 holds exactly.

/// A positive decimal.
struct Digits {
    digits: Vec<u8>,
    /// The power of ten of the first digit.
    top: i64,
}

impl Digits {
    fn new(text: &str) -> Option<Self> {
        let text = text.trim_start_matches(['+', '-']);
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let whole = mantissa.find('.').unwrap_or(mantissa.len());
        let digits =
            mantissa.bytes().filter(u8::is_ascii_digit).map(|digit| digit - b'0').collect();
        Some(Self { digits, top: exponent.parse::<i64>().ok()? + whole as i64 - 1 })
    }

    fn at(&self, power: i64) -> i128 {
        let index = usize::try_from(self.top - power).ok();
        index.and_then(|index| self.digits.get(index)).map_or(0, |&digit| digit.into())
    }

    fn bottom(&self) -> i64 {
        self.top + 1 - self.digits.len() as i64
    }
}

/// `stored` minus the number in `text`. Both are finite and not zero as f64, and have one sign.
pub fn error(stored: f64, text: &str) -> Option<f64> {
    /// More digits than the exact expansion of any f64 has.
    const ALL_DIGITS: usize = 770;
    /// Later digits cannot matter to a difference of this size.
    const ENOUGH: i128 = 10i128.pow(30);
    let (a, b) = (Digits::new(&format!("{stored:.ALL_DIGITS$e}"))?, Digits::new(text)?);
    let (mut difference, mut power) = (0i128, a.top.max(b.top) + 1);
    while difference.abs() < ENOUGH && power > a.bottom().min(b.bottom()) {
        power -= 1;
        difference = difference * 10 + a.at(power) - b.at(power);
    }
    format!("{}e{power}", if stored < 0.0 { -difference } else { difference }).parse().ok()
}
