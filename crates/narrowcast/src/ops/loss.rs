//! The loss report.

use crate::exec::in_default_environment;

/// What a conversion lost.
///
/// The error is infinite where a finite value becomes infinity or NaN, and where infinity or NaN
/// becomes anything else. Sums are added in one fixed order, so a report is the same for every
/// instruction set, layout and number of threads.
///
/// ```
/// use narrowcast::{Cast, DType};
///
/// let loss = Cast::new().loss(&[2049.0f32, f32::NAN], DType::F16)?;
/// assert_eq!((loss.nan(), loss.max_abs_error()), (1, 1.0));
/// let loss = Cast::new().loss(&[2049.0f32, 1e6], DType::F16)?;
/// assert_eq!((loss.overflowed(), loss.max_abs_error()), (1, f64::INFINITY));
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    pub(super) count: u64,
    pub(super) overflowed: u64,
    pub(super) underflowed: u64,
    pub(super) nan: u64,
    pub(super) infinite: u64,
    pub(super) max_abs_error: f64,
    pub(super) max_abs_input: f64,
    pub(super) signal: f64,
    pub(super) noise: f64,
}

impl Loss {
    /// The length of [`to_bytes`](Self::to_bytes).
    #[doc(hidden)]
    pub const BYTES: usize = 72;

    /// The number of elements.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Finite inputs beyond the target's range after rounding, saturated or not.
    pub fn overflowed(&self) -> u64 {
        self.overflowed
    }

    /// Finite non-zero inputs that became zero without overflowing.
    pub fn underflowed(&self) -> u64 {
        self.underflowed
    }

    /// NaN inputs.
    pub fn nan(&self) -> u64 {
        self.nan
    }

    /// Infinite inputs.
    pub fn infinite(&self) -> u64 {
        self.infinite
    }

    /// The largest difference between an input and its result.
    pub fn max_abs_error(&self) -> f64 {
        self.max_abs_error
    }

    /// The largest finite magnitude among the inputs.
    pub fn max_abs_input(&self) -> f64 {
        self.max_abs_input
    }

    /// The sum of the squared inputs, where input and result are both finite.
    pub fn signal(&self) -> f64 {
        self.signal
    }

    /// The sum of the squared errors.
    pub fn noise(&self) -> f64 {
        self.noise
    }

    /// The ratio of signal to quantization noise in decibels. It is infinity only if there is no
    /// error, and minus infinity if the error is infinite. For f64 values beyond 1e±150, whose
    /// squares f64 lacks, the largest value stands in for the sum.
    pub fn sqnr_db(&self) -> f64 {
        let level = |sum: f64, largest: f64| match sum > 0.0 && sum.is_finite() {
            true => 10.0 * sum.log10(),
            false => 20.0 * largest.log10(),
        };
        in_default_environment(|| match self.signal / self.noise {
            _ if self.max_abs_error.to_bits() == 0 => f64::INFINITY,
            ratio if ratio.is_normal() => 10.0 * ratio.log10(),
            _ => level(self.signal, self.max_abs_input) - level(self.noise, self.max_abs_error),
        })
    }

    /// The same with an infinite error.
    #[doc(hidden)]
    #[must_use]
    pub fn unbounded(self) -> Self {
        Self { max_abs_error: f64::INFINITY, noise: f64::INFINITY, ..self }
    }

    /// The report for this piece of an array together with the `next`.
    #[must_use]
    pub fn merge(self, next: Self) -> Self {
        Self {
            count: self.count + next.count,
            overflowed: self.overflowed + next.overflowed,
            underflowed: self.underflowed + next.underflowed,
            nan: self.nan + next.nan,
            infinite: self.infinite + next.infinite,
            max_abs_error: self.max_abs_error.max(next.max_abs_error),
            max_abs_input: self.max_abs_input.max(next.max_abs_input),
            signal: self.signal + next.signal,
            noise: self.noise + next.noise,
        }
    }

    /// The report as bytes, for another process that runs the same version.
    #[doc(hidden)]
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let figures = [self.max_abs_error, self.max_abs_input, self.signal, self.noise];
        let [a, b, c, d] = figures.map(f64::to_bits);
        let words =
            [self.count, self.overflowed, self.underflowed, self.nan, self.infinite, a, b, c, d];
        bytemuck::cast(words)
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    #[doc(hidden)]
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let [count, overflowed, underflowed, nan, infinite, figures @ ..]: [u64; 9] =
            bytemuck::cast(bytes);
        let [max_abs_error, max_abs_input, signal, noise] = figures.map(f64::from_bits);
        Self {
            count,
            overflowed,
            underflowed,
            nan,
            infinite,
            max_abs_error,
            max_abs_input,
            signal,
            noise,
        }
    }
}
