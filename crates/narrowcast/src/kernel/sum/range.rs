//! What the largest and the least term prove about a sum in f64.
//!
//! If every term is a multiple of `2^lowest`, so is every partial sum. One that is also below
//! `2^(lowest + 53)` fits f64, so no addition has rounded.

use narrowcast_core::Format;

use crate::dtype::DType;
use crate::kernel::bounds::Bounds;

const PRECISION: i32 = f64::MANTISSA_DIGITS as i32;

/// How close a sum in f64 is to the exact one.
#[derive(Clone, Copy)]
pub(crate) enum Accuracy {
    Exact,
    /// The error is less than half of this.
    Within(f64),
    Unknown,
}

/// The bits that adding this many terms can add to the largest.
#[inline]
fn carries(terms: usize) -> i32 {
    (usize::BITS - terms.saturating_sub(1).leading_zeros()) as i32
}

pub(super) fn is_always_exact(term: Bounds, terms: usize) -> bool {
    term.highest + carries(terms) - term.lowest <= PRECISION
}

/// How to read the keys of terms.
#[derive(Clone, Copy)]
pub(super) struct Ranges {
    /// The bits of a key that follow its exponent.
    fraction_bits: u32,
    /// Added to a key's exponent, these give the exponents of a power of two above the term, and of
    /// one that divides it.
    offsets: [i32; 2],
    /// Every term is a multiple of two to this power.
    lowest: i32,
    /// Whether terms are products in f32, which are wrong beyond its range.
    multiplies_in_f32: bool,
}

impl Ranges {
    /// For keys that are the magnitude codes of `dtype`, or the sums of two.
    pub fn of_codes(dtype: DType, factors: usize, term: Bounds) -> Self {
        let (format, factors) = (dtype.format().unwrap_or(Format::F32), factors as i32);
        let (bias, fraction_bits) = (format.bias(), format.fraction_bits());
        // Two fractions may carry into the exponent.
        let below = -factors * (bias + fraction_bits as i32) - (factors - 1);
        let offsets = [factors * (1 - bias), below];
        let multiplies_in_f32 = factors > 1;
        Self { fraction_bits, offsets, lowest: term.lowest, multiplies_in_f32 }
    }

    /// For keys that are the first 16 bits of an f64.
    pub fn of_doubles(term: Bounds) -> Self {
        let (above, fraction_bits) = (1 - Format::F64.bias(), Format::F64.fraction_bits() - 48);
        let offsets = [above, above - term.precision];
        Self { fraction_bits, offsets, lowest: term.lowest, multiplies_in_f32: false }
    }

    /// The accuracy of a sum of `terms` terms with these extreme `keys`, in chains of `depth`
    /// additions.
    #[inline]
    pub fn accuracy(self, keys: [u16; 2], terms: usize, depth: usize) -> Accuracy {
        const F32: Bounds = Bounds::of_format(Format::F32);
        let [highest, lowest] =
            [0, 1].map(|i| i32::from(keys[i] >> self.fraction_bits) + self.offsets[i]);
        let (lowest, bound) = (lowest.max(self.lowest), highest + carries(terms));
        if self.multiplies_in_f32 && (highest > F32.highest || lowest < F32.lowest) {
            Accuracy::Unknown
        } else if bound - lowest <= PRECISION {
            Accuracy::Exact
        } else {
            // Each addition of a chain is off by at most 2^-53 of the sum of the magnitudes.
            let exponent = bound + carries(depth) + 2 - PRECISION + Format::F64.bias();
            Accuracy::Within(f64::from_bits(
                (exponent.min(0x7ff) as u64) << Format::F64.fraction_bits(),
            ))
        }
    }
}
