//! A format as the list of its values, and rounding as a search in that list.

use narrowcast_core::{Mode, Rounding};

/// The modes that need no random bits.
pub fn deterministic() -> impl Iterator<Item = Rounding> {
    Rounding::all(0).take(6)
}

/// Every mode under both overflow policies.
pub fn modes(offset: u64) -> impl Iterator<Item = Mode> {
    let modes = Rounding::all(7).map(move |rounding| Mode::new(rounding).offset(offset));
    modes.into_iter().flat_map(|mode| [mode, mode.saturating()])
}

/// Seeded random bits, from xorshift64*.
pub fn random(mut state: u64) -> impl FnMut() -> u64 {
    move || {
        state ^= state >> 12;
        state ^= state << 25;
        state ^= state >> 27;
        state.wrapping_mul(0x2545_f491_4f6c_dd1d)
    }
}

pub struct Reference {
    pub name: &'static str,
    /// The finite magnitudes by code, then the one that an unbounded exponent would put next.
    pub magnitudes: Vec<f64>,
    pub sign: u32,
    pub nan: Option<u32>,
    infinite: bool,
}

impl Reference {
    pub fn new(name: &'static str) -> Self {
        let (fraction_bits, bias, finite, sign, nan, infinite) = match name {
            "Bf16" => (7, 127, 0x7f80, 0x8000, Some(0x7fc0), true),
            "F16" => (10, 15, 0x7c00, 0x8000, Some(0x7e00), true),
            "E4M3" => (3, 7, 0x7f, 0x80, Some(0x7f), false),
            "E5M2" => (2, 15, 0x7c, 0x80, Some(0x7e), true),
            "E4M3Fnuz" => (3, 8, 0x80, 0x80, Some(0x80), false),
            "E5M2Fnuz" => (2, 16, 0x80, 0x80, Some(0x80), false),
            "E2M3" => (3, 1, 0x20, 0x20, None, false),
            "E3M2" => (2, 3, 0x20, 0x20, None, false),
            "E2M1" => (1, 1, 0x8, 0x8, None, false),
            "E8M0" => (0, 127, 0xff, 0, Some(0xff), false),
            _ => panic!("no reference for {name}"),
        };
        let steps = 1 << fraction_bits;
        let magnitude = |code: i32| match (code / steps, f64::from(code % steps) / f64::from(steps))
        {
            (0, fraction) if steps > 1 => fraction * 2f64.powi(1 - bias),
            (exponent, fraction) => (1.0 + fraction) * 2f64.powi(exponent - bias),
        };
        Self { name, magnitudes: (0..=finite).map(magnitude).collect(), sign, nan, infinite }
    }

    pub fn codes(&self) -> std::ops::Range<u32> {
        0..if self.sign == 0 { 256 } else { 2 * self.sign }
    }

    /// The first code past the finite magnitudes.
    pub fn beyond(&self) -> u32 {
        self.magnitudes.len() as u32 - 1
    }

    pub fn value(&self, code: u32) -> f64 {
        let index = code & !self.sign;
        let magnitude = match index {
            _ if Some(code) == self.nan => return f64::NAN,
            _ if index < self.beyond() => self.magnitudes[index as usize],
            _ if index == self.beyond() && self.infinite => f64::INFINITY,
            _ => f64::NAN,
        };
        magnitude.copysign(if code & self.sign == 0 { 1.0 } else { -1.0 })
    }

    pub fn nearest(&self, value: f64) -> u32 {
        self.round(value, Rounding::NearestEven)
    }

    /// The code of `value`, with the canonical NaN for a NaN.
    pub fn round(&self, value: f64, rounding: Rounding) -> u32 {
        self.round_beside(value, 0.0, rounding)
    }

    /// The code of a number that lies a hair from `value`, on the side of `error`'s sign.
    pub fn round_beside(&self, value: f64, error: f64, rounding: Rounding) -> u32 {
        if value.is_nan() || (self.sign == 0 && value < 0.0) {
            return self.nan.unwrap_or(0);
        }
        let negative = value.is_sign_negative();
        let exact = (value.abs(), if negative { -error } else { error });
        let above = self.magnitudes.partition_point(|&magnitude| (magnitude, 0.0) <= exact);
        let below = above.saturating_sub(1).min(self.magnitudes.len() - 2);
        let (low, high) = (self.magnitudes[below], self.magnitudes[below + 1]);
        let middle = ((low + high) / 2.0, 0.0);
        let (up, stops) = match rounding {
            Rounding::NearestEven if below % 2 == 0 && self.sign != 0 => (exact > middle, false),
            Rounding::NearestEven | Rounding::NearestAway => (exact >= middle, false),
            Rounding::TowardZero => (false, true),
            Rounding::Up => (!negative, negative),
            Rounding::Down => (negative, !negative),
            Rounding::Odd => (below % 2 == 0, true),
            _ => panic!("the reference has no random bits"),
        };
        let code = below as u32 + u32::from(exact > (low, 0.0) && up || exact >= (high, 0.0));
        let saturates = self.nan.is_none() || (stops && value.is_finite());
        let code = code.min(self.beyond() - u32::from(saturates));
        let signed = negative && (code != 0 || self.nan != Some(self.sign));
        if signed { code | self.sign } else { code }
    }

    /// Every magnitude and every tie, of both signs.
    pub fn boundaries(&self) -> impl Iterator<Item = f64> {
        let points = self.magnitudes.windows(2).flat_map(|w| [w[0], (w[0] + w[1]) / 2.0]);
        points.chain(self.magnitudes.last().copied()).flat_map(|point| [point, -point])
    }

    /// All pairs of codes of a small format, or a seeded sample of pairs.
    pub fn pairs(&self) -> Vec<(u32, u32)> {
        if self.codes().len() <= 256 {
            return self.codes().flat_map(|a| self.codes().map(move |b| (a, b))).collect();
        }
        let top = self.beyond();
        let edges = [0, 1, 2, self.nearest(1.0), top - 1, top, top + 1, self.sign - 1];
        let edges = edges.into_iter().flat_map(|code| [code, code | self.sign]);
        let mut pairs: Vec<_> =
            edges.clone().flat_map(|a| edges.clone().map(move |b| (a, b))).collect();
        let mut random = random(4);
        for a in self.codes() {
            // A near operand makes sums cancel and tie.
            pairs.extend([(a, random() as u32 >> 16), (a, a ^ (random() as u32 & 0x87ff))]);
        }
        pairs
    }
}
