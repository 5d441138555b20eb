//! The sums and counts of a loss report, for one block.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f64x4, f64x8, i32x8, i64x8, u8x32, u8x64};

use crate::simd::{Isa, dispatch, each};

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

/// As `sums`, for blocks of f32, unless they are irregular.
pub(crate) fn regular_sums(
    isa: Isa,
    [inputs, results]: [&[u8]; 2],
    range: (f64, f64),
) -> Option<Sums> {
    dispatch!(isa, simd => {
        let zero = f64x4::splat(simd, 0.0);
        let [mut signal, mut noise, mut max_error] = [[zero; 2]; 3];
        let [mut least, mut greatest] = [f32x8::splat(simd, 0.0); 2];
        let mut zeroed = i32x8::splat(simd, 0);
        for (input, result) in inputs.as_chunks().0.iter().zip(results.as_chunks().0) {
            let input: f32x8<_> = u8x32::load_array_ref(simd, input).bitcast();
            let result: f32x8<_> = u8x32::load_array_ref(simd, result).bitcast();
            (least, greatest) = (least.min(input), greatest.max(input));
            zeroed -= (result.simd_eq(0.0) & !input.simd_eq(0.0)).to_vector();
            let [inputs, results]: [[f64x4<_>; 2]; 2] = [input.widen().into(), result.widen().into()];
            each!(half in 2 => {
                let error = inputs[half] - results[half];
                // The square is exact, so it is the same whether or not this is fused.
                signal[half] = inputs[half].mul_add(inputs[half], signal[half]);
                noise[half] += error * error;
                max_error[half] = max_error[half].max(error.abs());
            });
        }
        let [signal, noise] = [signal, noise].map(|[low, high]| low.iter().chain(&*high).sum::<f64>());
        let (least, greatest) = (f64::from(least.reduce_min()), f64::from(greatest.reduce_max()));
        (noise.is_finite() && least >= range.0 && greatest <= range.1).then_some(Sums {
            signal,
            noise,
            max_error: max_error[0].max(max_error[1]).reduce_max(),
            max_input: greatest.abs().max(least.abs()),
            zeroed: zeroed.reduce_sum() as u64,
            irregular: false,
        })
    })
}

/// Compares blocks of f64 whose length is a multiple of `LANES`. `errors` holds their differences
/// where the values did not fit f64, and is else empty.
pub(crate) fn sums(isa: Isa, [inputs, results, errors]: [&[u8]; 3], range: (f64, f64)) -> Sums {
    dispatch!(isa, simd => accumulate(simd, inputs, results, errors, range))
}

#[cfg_attr(optimized, inline(always))]
fn accumulate<S: Simd>(
    simd: S,
    inputs: &[u8],
    results: &[u8],
    errors: &[u8],
    range: (f64, f64),
) -> Sums {
    let zero = f64x8::splat(simd, 0.0);
    let [mut signal, mut noise, mut max_error, mut max_input] = [zero; 4];
    let mut zeroed = i64x8::splat(simd, 0);
    let mut regular = zero.simd_eq(zero);
    let mut errors = errors.as_chunks().0.iter();
    for (input, result) in inputs.as_chunks().0.iter().zip(results.as_chunks().0) {
        let input: f64x8<S> = u8x64::load_array_ref(simd, input).bitcast();
        let result: f64x8<S> = u8x64::load_array_ref(simd, result).bitcast();
        let error = match errors.next() {
            Some(error) => u8x64::load_array_ref(simd, error).bitcast(),
            None => input - result,
        };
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
