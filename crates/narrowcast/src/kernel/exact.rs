//! Arithmetic whose result is rounded to odd in f64, so that a cast from there rounds it once.
//!
//! The operands are f32 values, so nothing here overflows or underflows.

use narrowcast_core::raw::{to_odd, two_sum};
use narrowcast_core::{Overflow, Rounding};

use super::stage::{Io, Stage};
use super::wide::{stage, zip};
use super::{Operation, Spec};
use crate::dtype::DType;
use crate::simd::{Output, dispatch};

/// The rounded product and its exact error.
#[inline(always)]
fn two_product(a: f64, b: f64) -> (f64, f64) {
    (a * b, a.mul_add(b, -(a * b)))
}

/// `a / b` to odd.
#[inline(always)]
pub(super) fn quotient(a: f64, b: f64) -> f64 {
    to_odd(a / b, (-(a / b)).mul_add(b, a) * b)
}

/// The sum or product of two f32 values as a rounded value and its error.
#[inline(always)]
fn parts(multiply: bool, a: f64, b: f64, factor: f64) -> (f64, f64) {
    if multiply { two_product(a * b, factor) } else { two_sum(a, b * factor) }
}

pub(super) fn arithmetic() -> Stage {
    stage(DType::F32, 64, |_, spec, io| {
        let Io { count, inputs, output, .. } = io;
        let results = output.into_bytes();
        let io = Io { output: Output::cached(results), ..io };
        let factor = f64::from(spec.factor());
        // A sum that cancels is -0 only when rounding down. Negating twice gets that zero.
        let turn = if spec.rounding == Rounding::Down { -1.0 } else { 1.0 };
        macro_rules! apply {
            (|$a:ident, $b:ident| $result:expr) => {
                dispatch!(spec.isa, _simd => zip(io, inputs[1], #[inline(always)] move |a: f32, b: f32| {
                    let ($a, $b) = (f64::from(a), f64::from(b));
                    $result
                }))
            };
        }
        match spec.operation {
            Operation::Divide => apply!(|a, b| quotient(a, b)),
            Operation::Multiply => apply!(|a, b| {
                let (product, error) = parts(true, a, b, factor);
                to_odd(product, error)
            }),
            Operation::Add | Operation::Subtract => apply!(|a, b| {
                let (sum, error) = parts(false, a * turn, b * turn, factor);
                to_odd(sum * turn, error * turn)
            }),
        }
        if spec.overflow == Overflow::Wrap {
            keep_low_bits(spec, inputs, &mut results[..8 * count]);
        }
    })
}

/// Replaces each result whose low bits f64 may have lost by a small one that wraps to the same.
fn keep_low_bits(spec: &Spec, [a, b]: [&[u8]; 2], results: &mut [u8]) {
    const SPAN: f64 = 65536.0;
    /// Below this, f64 keeps the 16 bits of fraction that stochastic rounding reads, and more.
    const LARGE: f64 = (1u64 << 34) as f64;
    let operands = a.as_chunks().0.iter().zip(b.as_chunks().0);
    for (result, (&a, &b)) in results.as_chunks_mut().0.iter_mut().zip(operands) {
        if !(LARGE..f64::INFINITY).contains(&f64::from_ne_bytes(*result).abs()) {
            continue;
        }
        let [a, b] = [a, b].map(|bytes| f64::from(f32::from_ne_bytes(bytes)));
        let small = if spec.operation == Operation::Divide {
            quotient(a % (b * SPAN), b)
        } else {
            let (large, error) =
                parts(spec.operation == Operation::Multiply, a, b, spec.factor().into());
            // The added spans keep the sign, on which the direction of rounding depends.
            let (sum, error) = two_sum(large % SPAN + (2.0 * SPAN).copysign(large), error % SPAN);
            to_odd(sum, error)
        };
        *result = small.to_ne_bytes();
    }
}
