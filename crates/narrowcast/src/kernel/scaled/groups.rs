//! Dividing values by their scales, and multiplying elements by them.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};
use narrowcast_core::Format;

use super::{LANES, lanes};
use crate::kernel::exact::quotient;
use crate::simd::{Isa, dispatch};

/// Values in groups of `group`, each of which is divided by its scale and multiplied by `global`.
#[derive(Clone, Copy)]
pub(crate) struct Groups<'a> {
    pub values: &'a [u8],
    /// A power of two from 16 on, or at least the length of a lone group.
    pub group: usize,
    pub scales: &'a [f32],
    pub global: f32,
}

impl Groups<'_> {
    /// Applies `function` to each vector with its group's scale. Both the
    /// values and the output are padded.
    #[cfg_attr(optimized, inline(always))]
    fn map<S: Simd>(
        self,
        simd: S,
        output: &mut [u8],
        mut function: impl FnMut(f32x16<S>, f32) -> f32x16<S>,
    ) {
        let shift = self.group.div_ceil(LANES).next_power_of_two().ilog2();
        let chunks = self.values.as_chunks().0.iter().zip(output.as_chunks_mut().0);
        for (index, (values, output)) in chunks.enumerate() {
            function(lanes(simd, values), self.scales[index >> shift])
                .to_bytes()
                .store_array(output);
        }
    }

    /// The quotients by powers of two. They are exact unless they underflow.
    pub fn shift(self, isa: Isa, output: &mut [u8]) {
        dispatch!(isa, simd => self.map(simd, output, #[cfg_attr(optimized, inline(always))] move |values, scale| values * (self.global / scale)));
    }

    /// Applies `function` to each value with its group's scale.
    #[inline(always)]
    fn each<const N: usize>(self, output: &mut [u8], function: impl Fn(f32, f32) -> [u8; N]) {
        let groups = self
            .values
            .as_chunks()
            .0
            .chunks(self.group)
            .zip(output.as_chunks_mut().0.chunks_mut(self.group));
        for ((values, output), &scale) in groups.zip(self.scales) {
            for (&value, output) in values.iter().zip(output) {
                *output = function(f32::from_ne_bytes(value), scale);
            }
        }
    }

    /// The quotients as f64 rounded to odd, which serve any mode. Infinity becomes NaN.
    pub fn divide(self, isa: Isa, output: &mut [u8]) {
        dispatch!(isa, _simd => self.each(output, #[inline(always)] move |value, scale| {
            let magnitude = if value.is_finite() { f64::from(value.abs()) } else { f64::NAN };
            let sign = u64::from(value.to_bits() >> 31) << 63;
            (quotient(magnitude * f64::from(self.global), scale.into()).to_bits() | sign).to_ne_bytes()
        }));
    }

    /// The way back in f32, `value * scale / global` where one of the two operations is exact,
    /// with a canonical NaN. It rounds to nearest-even, or to odd if another rounding follows.
    ///
    /// To odd, it needs a `global` and scales so moderate that no remainder underflows.
    pub fn restore(self, isa: Isa, to_odd: bool, output: &mut [u8]) {
        macro_rules! with {
            (|$values:ident, $scale:ident| $result:expr) => {
                dispatch!(isa, simd => self.map(simd, output, #[cfg_attr(optimized, inline(always))] move |$values, $scale| {
                    let result: f32x16<_> = $result;
                    result.is_nan().select(f32x16::splat(simd, f32::from_bits(Format::F32.nan_code() as u32)), result)
                }))
            };
        }
        match (self.global == 1.0, to_odd) {
            (true, false) => with!(|values, scale| values * scale),
            (false, false) => with!(|values, scale| values * scale / self.global),
            (true, true) => with!(|values, scale| odd(
                values * scale,
                remainder(values, scale, -(values * scale))
            )),
            (false, true) => with!(|values, scale| {
                let quotient = values * scale / self.global;
                odd(quotient, remainder(quotient, -self.global, values * scale))
            }),
        }
    }

    /// The way back in f64, for any scale. The numerator is so short that this quotient can be
    /// rounded to nearest again.
    pub fn restore_f64(self, isa: Isa, output: &mut [u8]) {
        dispatch!(isa, _simd => self.each(output, #[inline(always)] move |value, scale| {
            let result = f64::from(value) * f64::from(scale) / f64::from(self.global);
            (if result.is_nan() { Format::F64.nan_code() } else { result.to_bits() }).to_ne_bytes()
        }));
    }
}

/// `a * b + c`, rounded once.
#[cfg_attr(optimized, inline(always))]
fn remainder<S: Simd>(a: f32x16<S>, b: f32, c: f32x16<S>) -> f32x16<S> {
    /// Without the instruction this is kilobytes of code, and slow to compile in many places.
    #[inline(never)]
    fn emulated<S: Simd>(a: f32x16<S>, b: f32, c: f32x16<S>) -> f32x16<S> {
        a.mul_add_precise(b, c)
    }
    if a.token().level().is_fallback() { emulated(a, b, c) } else { a.mul_add_precise(b, c) }
}

/// `rounded + error` to odd, where only the error's sign counts.
#[cfg_attr(optimized, inline(always))]
fn odd<S: Simd>(rounded: f32x16<S>, error: f32x16<S>) -> f32x16<S> {
    let bits: i32x16<S> = rounded.bitcast();
    let odd = (bits + ((bits ^ error.bitcast::<i32x16<S>>()) >> 31)) | 1;
    error.abs().simd_gt(0.0).select(odd.bitcast(), rounded)
}

/// Whether scales are within the range where no remainder underflows and nothing overflows.
pub(crate) fn moderate(scales: &[f32]) -> bool {
    scales.iter().fold(true, |all, scale| all & (1e-30..1e30).contains(&scale.abs()))
}
