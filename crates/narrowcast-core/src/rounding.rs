//! Rounding modes and overflow policies, and the one step that all modes share.

use core::fmt;

use crate::noise::Noise;

/// Which neighbour an inexact value becomes.
///
/// ```
/// use narrowcast_core::{F16, Mode, Rounding};
///
/// let round = |rounding| F16::from_f32_with(2049.0, Mode::new(rounding)).to_f32();
/// assert_eq!(round(Rounding::NearestEven), 2048.0);
/// assert_eq!(round(Rounding::NearestAway), 2050.0);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// The nearer one; a tie goes to the even code.
    #[default]
    NearestEven,
    /// The nearer one; a tie goes away from zero.
    NearestAway,
    /// The one nearer to zero.
    TowardZero,
    /// The greater one.
    Up,
    /// The lesser one.
    Down,
    /// The one with an odd code.
    Odd,
    /// Either, with a probability that follows the distance to within 2^-16.
    Stochastic {
        /// With the element's row-major index, this alone decides the random bits.
        seed: u64,
    },
}

impl Rounding {
    /// Every mode, with `seed` for the stochastic one.
    pub fn all(seed: u64) -> impl Iterator<Item = Self> + Clone {
        use Rounding::*;
        [NearestEven, NearestAway, TowardZero, Up, Down, Odd, Stochastic { seed }].into_iter()
    }

    /// The name that the command line and Python use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::NearestEven => "nearest-even",
            Self::NearestAway => "nearest-away",
            Self::TowardZero => "toward-zero",
            Self::Up => "up",
            Self::Down => "down",
            Self::Odd => "odd",
            Self::Stochastic { .. } => "stochastic",
        }
    }

    /// The mode called `name` in any letter case, with `seed` if it is the stochastic one.
    pub fn from_name(name: &str, seed: u64) -> Option<Self> {
        Self::all(seed).find(|mode| mode.name().eq_ignore_ascii_case(name))
    }

    /// Whether a finite value beyond the range stops at the largest finite one, as IEEE 754 says
    /// for the modes that round it toward zero.
    #[inline]
    pub(crate) const fn stops_at_max(self, negative: bool) -> bool {
        match self {
            Self::TowardZero | Self::Odd => true,
            Self::Up => negative,
            Self::Down => !negative,
            Self::NearestEven | Self::NearestAway | Self::Stochastic { .. } => false,
        }
    }
}

impl fmt::Display for Rounding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What becomes of a value beyond the target's range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// A float becomes infinity, or the largest finite value where the mode rounds toward zero.
    /// NaN stands in for a missing infinity. Integers and finite-only formats saturate.
    #[default]
    Standard,
    /// The largest finite value, for an infinite input too.
    Saturate,
    /// An integer keeps the low bits, and infinity saturates. An error for a float.
    Wrap,
}

impl Overflow {
    /// Every policy.
    pub const ALL: &[Self] = &[Self::Standard, Self::Saturate, Self::Wrap];

    /// The name that the command line and Python use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Saturate => "saturate",
            Self::Wrap => "wrap",
        }
    }

    /// The policy called `name`, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|policy| policy.name().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How one scalar is rounded. It cannot ask a float to wrap, so scalar conversions never fail.
///
/// ```
/// use narrowcast_core::{E4M3, Mode};
///
/// assert!(E4M3::from_f32(500.0).to_f32().is_nan());
/// assert_eq!(E4M3::from_f32_with(500.0, Mode::DEFAULT.saturating()).to_f32(), 448.0);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mode {
    pub(crate) rounding: Rounding,
    pub(crate) saturate: bool,
    offset: u64,
}

impl Mode {
    /// Nearest-even with [`Overflow::Standard`].
    pub const DEFAULT: Self = Self::new(Rounding::NearestEven);

    /// `rounding` with [`Overflow::Standard`].
    #[inline]
    pub const fn new(rounding: Rounding) -> Self {
        Self { rounding, saturate: false, offset: 0 }
    }

    /// The same with [`Overflow::Saturate`].
    #[inline]
    #[must_use]
    pub const fn saturating(self) -> Self {
        Self { saturate: true, ..self }
    }

    /// Rounds stochastically as the element with this row-major index would. The default is 0.
    #[inline]
    #[must_use]
    pub const fn offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    #[inline]
    pub(crate) const fn noise(self) -> u16 {
        match self.rounding {
            Rounding::Stochastic { seed } => Noise::new(seed).at(self.offset),
            _ => 0,
        }
    }
}

impl From<Rounding> for Mode {
    fn from(rounding: Rounding) -> Self {
        Self::new(rounding)
    }
}

/// A rounding mode as data: what is added to the discarded bits, so that their carry rounds the
/// magnitude up. Amounts are fractions of the last kept bit, in units of 2^-64.
#[derive(Clone, Copy, Debug)]
pub struct Bias {
    /// Added for a positive value.
    pub positive: u64,
    /// Added for a negative value.
    pub negative: u64,
    /// 1 if the last kept bit joins the bias. That lifts nearest-even's bias to a full half, and
    /// wraps odd's around to zero.
    pub parity: u64,
}

impl Bias {
    /// The bias of `rounding`. The stochastic mode has none, and adds only its noise.
    #[inline]
    pub const fn new(rounding: Rounding) -> Self {
        const HALF: u64 = 1 << 63;
        let (positive, negative, parity) = match rounding {
            Rounding::NearestEven => (HALF - 1, HALF - 1, 1),
            Rounding::NearestAway => (HALF, HALF, 0),
            Rounding::TowardZero | Rounding::Stochastic { .. } => (0, 0, 0),
            Rounding::Up => (u64::MAX, 0, 0),
            Rounding::Down => (0, u64::MAX, 0),
            Rounding::Odd => (u64::MAX, u64::MAX, 1),
        };
        Self { positive, negative, parity }
    }

    /// `magnitude / 2^shift`, rounded. `noise` is 0 unless the mode is stochastic.
    ///
    /// Every branch is a selection, so that loops over this function vectorise.
    #[inline(always)]
    pub const fn shift(self, magnitude: u64, shift: u64, negative: bool, noise: u16) -> u64 {
        let near = shift < 64;
        let distance = if shift < 127 { shift & 63 } else { 63 };
        let shifted = magnitude >> distance;
        let dropped = (magnitude << 1) << (63 - distance);
        let whole = if near { shifted } else { 0 };
        let fraction = if near { dropped } else { shifted | (dropped != 0) as u64 };
        let bias = if negative { self.negative } else { self.positive };
        let bias = bias.wrapping_add(whole & self.parity) | (noise as u64) << 48;
        whole + (fraction > !bias) as u64
    }
}
