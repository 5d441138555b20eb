//! `a * b + c` in f32 lanes.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::arithmetic::{Formula, fused, truncate};
use super::bounds::{Method, TurningPoints};
use super::decode::{Decode, FromAny};
use super::encode::{Encode, ToAny, surely_finite};
use super::exact::{avoids, is_exact_sum, underflows};
use super::round::{lower, pair};
use super::single::{in_f64, make_nan_canonical};
use super::step::{Inputs, Io, Step, Widths, addend_input};
use super::{BlockNoise, Kernel, Operation};
use crate::simd::{Input, Output, Singles, each, load, pack, rarely};

/// Any fused multiply-add whose method works in f32. The parameters can fix the operands and the
/// target, for nearest-even or for stochastic rounding.
pub(super) struct Fused<
    A = FromAny,
    B = FromAny,
    C = FromAny,
    E = ToAny,
    const STOCHASTIC: bool = true,
>(PhantomData<(A, B, C, E)>);

impl<A: Decode, B: Decode, C: Decode, E: Encode, const STOCHASTIC: bool>
    Fused<A, B, C, E, STOCHASTIC>
{
    #[cfg_attr(optimized, inline(always))]
    fn operands<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>) -> [Singles<S>; 3] {
        let [a, b, c] = &kernel.decoders;
        let addend = addend_input(B::width(b), inputs);
        [A::load(simd, a, inputs[0]), B::load(simd, b, inputs[1]), C::load(simd, c, addend)]
    }
}

impl<A: Decode, B: Decode, C: Decode, E: Encode, const STOCHASTIC: bool> Step
    for Fused<A, B, C, E, STOCHASTIC>
{
    const TAKES_NOISE: bool = STOCHASTIC;
    const IS_GENERAL: bool = E::BITS.is_none();

    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        let [a, b, c] = &kernel.decoders;
        Widths::of_operands([A::width(a), B::width(b), C::width(c)], E::width(&kernel.encoder))
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(
        simd: S,
        kernel: &Kernel<'_>,
        inputs: Inputs<'_>,
        noise: &[u8],
        out: Output<'_>,
    ) {
        let (formula, [a, b, c]) = (&kernel.formula, Self::operands(simd, kernel, inputs));
        let mut values = each!(i in 4 => fused(a[i], b[i], c[i]));
        let is_sure = match formula.turning_points {
            Some(points) if formula.has_exact_ties && !STOCHASTIC && A::BITS == Some(16) => {
                ties_are_exact::<S>(points, [a, b, c], values)
            }
            _ => rounds_as_exact(simd, formula, values, noise),
        };
        if !is_sure {
            if !Self::IS_GENERAL {
                rarely();
            }
            // A fixed kernel loads them again, so that its usual path need not keep them.
            let operands = match Self::IS_GENERAL {
                true => [a, b, c],
                false => Self::operands(
                    simd,
                    kernel,
                    each!(i in [0, 1, 2] => {
                        Input { bytes: std::hint::black_box(inputs[i].bytes), ahead: 0 }
                    }),
                ),
            };
            let Some(results) = with_errors(simd, formula, operands, values) else {
                rarely();
                let mut io = Io::new(S::u8s::LEN, &inputs, BlockNoise::Stored(noise), out);
                return in_f64(kernel, &mut io);
            };
            values = results;
        }
        if Self::IS_GENERAL && formula.cancels_to_negative {
            values = formula.sign_zeros(values, [each!(i in 4 => a[i] * b[i]), c]);
        }
        let numbers = make_nan_canonical(simd, &mut values);
        E::store(simd, &kernel.encoder, values, numbers, noise, out);
    }
}

/// Whether each of the `nearest` values that is a turning point is also the exact result.
///
/// f32 holds the product of two f16, and that of two bf16 unless it underflows. Such a product could
/// make a tie only by rounding to 2^-134, and two factors of 8 bits never come that close below it.
#[cfg_attr(optimized, inline(always))]
fn ties_are_exact<S: Simd>(
    points: TurningPoints,
    [a, b, c]: [Singles<S>; 3],
    nearest: Singles<S>,
) -> bool {
    let [p, q, r, s] = each!(i in 4 => {
        let is_tie = (nearest[i].to_bits() & points.mask).simd_eq(points.pattern);
        is_tie & !is_exact_sum::<S>(c[i], a[i] * b[i], nearest[i])
    });
    (p | q | r | s).all_false()
}

/// Whether the encoder is sure to round the `nearest` f32 values as it would the exact results.
#[cfg_attr(optimized, inline(always))]
fn rounds_as_exact<S: Simd>(simd: S, formula: &Formula, nearest: Singles<S>, noise: &[u8]) -> bool {
    if formula.turns_with_noise && !noise.is_empty() {
        // The only turning point in a step of bf16 is the fraction that its noise just carries.
        let [low, high] = each!(half in 2 => {
            let noise = pack::words_from_memory::<S>(load(simd, noise, half));
            (lower::<S>(pair(nearest, half)) + noise).simd_eq(0)
        });
        return (low | high).all_false();
    }
    match formula.turning_points {
        Some(turning_points) => avoids::<S>(turning_points, nearest),
        None => formula.method == Method::Nearest,
    }
}

/// The results by the formula's method, unless a value is too near an end of f32's range for that.
#[cfg_attr(optimized, inline(always))]
fn with_errors<S: Simd>(
    simd: S,
    formula: &Formula,
    [a, b, c]: [Singles<S>; 3],
    nearest: Singles<S>,
) -> Option<Singles<S>> {
    if formula.may_underflow && underflows::<S>(Operation::Multiply, [a, b]) {
        return None;
    }
    let errors = if formula.product_fits {
        each!(i in 4 => two_sum::<S>(a[i] * b[i], c[i]).1)
    } else {
        // Boldo and Muller's error of a fused multiply-add. Only the last sum rounds, which keeps
        // its sign.
        each!(i in 4 => {
            let product = a[i] * b[i];
            let (small, smallest) = two_sum::<S>(c[i], fused(a[i], b[i], -product));
            let (sum, error) = two_sum::<S>(product, small);
            ((sum - nearest[i]) + error) + smallest
        })
    };
    let sticky = S::u32s::splat(simd, u32::from(formula.method == Method::Odd));
    let results = each!(i in 4 => truncate(nearest[i], errors[i], nearest[i], sticky));
    surely_finite::<S>(errors).then_some(results)
}

/// The nearest sum, and its exact error.
#[cfg_attr(optimized, inline(always))]
fn two_sum<S: Simd>(a: S::f32s, b: S::f32s) -> (S::f32s, S::f32s) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}
