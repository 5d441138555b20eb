//! The sums and counts of a loss report, for one block.

use fearless_simd::prelude::*;
use fearless_simd::{f64x8, i64x8, u8x64};

use crate::simd::{Isa, dispatch};

/// The elements of a step. It is the same on every instruction set, and so is the order of sums.
pub(crate) const LANES: usize = 8;

/// What the finite pairs of a block add up to.
pub(crate) struct Sums {
    pub signal: f64,
    pub noise: f64,
    pub max_error: f64,
    /// The largest finite input, whatever it became.
    pub max_input: f64,
    /// Finite non-zero inputs that became zero.
    pub zeroed: u64,
    /// Whether an input lay outside `range`, or a pair was not finite.
    pub irregular: bool,
}

/// Compares blocks of f64 whose length is a multiple of `LANES`. `residues` holds what each
/// difference lacks because an integer did not fit f64, or is empty.
pub(crate) fn sums(isa: Isa, [inputs, results, residues]: [&[u8]; 3], range: (f64, f64)) -> Sums {
    dispatch!(isa, simd => accumulate(simd, inputs, results, residues, range))
}

#[inline(always)]
fn accumulate<S: Simd>(
    simd: S,
    inputs: &[u8],
    results: &[u8],
    residues: &[u8],
    range: (f64, f64),
) -> Sums {
    let zero = f64x8::splat(simd, 0.0);
    let [mut signal, mut noise, mut max_error, mut max_input] = [zero; 4];
    let mut zeroed = i64x8::splat(simd, 0);
    let mut regular = zero.simd_eq(zero);
    let mut residues = residues.as_chunks().0.iter();
    for (input, result) in inputs.as_chunks().0.iter().zip(results.as_chunks().0) {
        let input: f64x8<S> = u8x64::load_array_ref(simd, input).bitcast();
        let result: f64x8<S> = u8x64::load_array_ref(simd, result).bitcast();
        let mut error = input - result;
        if let Some(residue) = residues.next() {
            error += u8x64::load_array_ref(simd, residue).bitcast::<f64x8<S>>();
        }
        let finite_input = input.abs().simd_lt(f64::INFINITY);
        let finite = finite_input & result.abs().simd_lt(f64::INFINITY);
        let size = finite_input.select(input.abs(), zero);
        let (paired, error) = (finite.select(size, zero), finite.select(error.abs(), zero));
        signal += paired * paired;
        noise += error * error;
        max_error = max_error.max(error);
        max_input = max_input.max(size);
        zeroed -= (result.simd_eq(zero) & size.simd_gt(zero)).to_vector();
        regular &= finite & input.simd_ge(range.0) & input.simd_le(range.1);
    }
    Sums {
        signal: signal.to_array().iter().sum(),
        noise: noise.to_array().iter().sum(),
        max_error: max_error.reduce_max(),
        max_input: max_input.reduce_max(),
        zeroed: zeroed.reduce_sum() as u64,
        irregular: regular.any_false(),
    }
}
