//! Dot products of many rows with the same vectors, each with a bound on its error.
//!
//! Unlike a result, an estimate may differ between instruction sets. It only saves exact work.
//! One that is not finite says nothing, and a finite one proves that every term is finite.

mod panel;
mod query;
mod rows;

pub(crate) use self::panel::{Panel, RoundedRows};
pub(crate) use self::query::{Precision, Query};
pub(crate) use self::rows::{CodedRows, RowCodes, SPARE_SCALES};
use crate::simd::LINE;

/// Values that start on a cache line, so that no load of a vector straddles two.
#[derive(Default)]
struct Aligned<T>(Vec<T>);

impl<T: Copy + Default> Aligned<T> {
    /// Makes room for `len` values, which may then be anything.
    fn resized(&mut self, len: usize) -> &mut [T] {
        self.0.resize(self.0.len().max(len + LINE), T::default());
        let start = self.start();
        &mut self.0[start..][..len]
    }

    /// The values of the last `resized`, followed by some padding.
    fn get(&self) -> &[T] {
        &self.0[self.start()..]
    }

    fn start(&self) -> usize {
        self.0.as_ptr().addr().wrapping_neg() % LINE / size_of::<T>()
    }
}

/// `factor` times `values`, as a positive unit and multiples of it from -1 to 1. Each multiple is rounded
/// once, and so is the unit. The unit is NaN where f64 cannot do that.
fn normalize(values: &[f64], factor: f64) -> (f64, impl Iterator<Item = f64>) {
    let largest = f64::from_bits(values.iter().fold(0, |bits, x| x.abs().to_bits().max(bits)));
    let (unit, divisor) = (largest * factor.abs(), largest.copysign(factor));
    (if unit.is_normal() { unit } else { f64::NAN }, values.iter().map(move |x| x / divisor))
}
