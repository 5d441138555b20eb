//! Whether f32 lanes suffice for a step, and the shortcut past the f64 lanes where they are exact.

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use super::arithmetic::{nearest, second_term};
use super::bounds::{LEAST_SAFE_EXPONENT, TurningPoints};
use super::decode::{Decode, FromAny};
use super::encode::surely_finite;
use super::integer::IntegerRange;
use super::step::Inputs;
use super::{Kernel, Operation};
use crate::dtype::DType;
use crate::simd::{Input, Singles, each, load, pack, rarely};

/// The results of a cast from wide integers or of arithmetic on short operands, if f32 holds them all.
#[cfg_attr(optimized, inline(always))]
pub(super) fn in_f32<S: Simd>(
    simd: S,
    kernel: &Kernel<'_>,
    inputs: Inputs<'_>,
) -> Option<Singles<S>> {
    let formula = &kernel.formula;
    let Some(operation) = formula.operation else { return small_integers(simd, kernel, inputs[0]) };
    let [a, b] = each!(i in 2 => FromAny::load(simd, &kernel.decoders[i], inputs[i]));
    let sides @ [a, b] = formula.sides(simd, a, b);
    let results = nearest(operation, sides);
    let are_exact = if operation == Operation::Multiply {
        surely_finite::<S>(results) && !(formula.may_underflow && underflows::<S>(operation, sides))
    } else {
        let b = second_term(operation, b);
        let [p, q, r, s] = each!(i in 4 => is_exact_sum::<S>(a[i], b[i], results[i]));
        (p & q & r & s).all_true()
    };
    if are_exact { Some(formula.sign_zeros(results, sides)) } else { None }
}

/// Taking the larger term from a rounded sum is exact, and leaves the other term only if the sum is.
#[cfg_attr(optimized, inline(always))]
pub(super) fn is_exact_sum<S: Simd>(a: S::f32s, b: S::f32s, sum: S::f32s) -> S::mask32s {
    (sum - a).simd_eq(b) & (sum - b).simd_eq(a)
}

/// Whether no lane is one of the `turning_points`. If so, a lane that is the nearest f32 to an
/// exact result rounds as that result does.
#[cfg_attr(optimized, inline(always))]
pub(super) fn avoids<S: Simd>(turning_points: TurningPoints, values: Singles<S>) -> bool {
    let TurningPoints { mask, pattern } = turning_points;
    let [a, b, c, d] = each!(i in 4 => (values[i].to_bits() ^ pattern) & mask);
    a.min(b).min(c.min(d)).simd_eq(0).all_false()
}

/// Whether a product or a dividend is so small, without being zero, that its error may underflow.
#[cfg_attr(optimized, inline(always))]
pub(super) fn underflows<S: Simd>(operation: Operation, [a, b]: [Singles<S>; 2]) -> bool {
    const LEAST: f32 = f32::from_bits(
        ((Format::F32.bias() + LEAST_SAFE_EXPONENT) as u32) << Format::F32.fraction_bits(),
    );
    let [p, q, r, s] = match operation {
        Operation::Divide => each!(i in 4 => a[i].abs().simd_lt(LEAST) & !a[i].simd_eq(0.0)),
        _ => {
            let small @ [p, q, r, s] = each!(i in 4 => (a[i] * b[i]).abs().simd_lt(LEAST));
            if (p | q | r | s).all_false() {
                return false;
            }
            rarely();
            each!(i in 4 => small[i] & !(a[i].simd_eq(0.0) | b[i].simd_eq(0.0)))
        }
    };
    (p | q | r | s).any_true()
}

#[cfg_attr(optimized, inline(always))]
fn small_integers<S: Simd>(simd: S, kernel: &Kernel<'_>, input: Input<'_>) -> Option<Singles<S>> {
    let signed = matches!(kernel.source, DType::I32 | DType::I64);
    let range = IntegerRange::new(signed, f32::MANTISSA_DIGITS);
    let (lanes, fit): ([S::i32s; 4], _) = if matches!(kernel.source, DType::I32 | DType::U32) {
        let bytes = input.step::<S>(32);
        let lanes = each!(i in 4 => load(simd, bytes, i));
        (lanes, range.holds_all_32::<S>(lanes))
    } else {
        let bytes = input.step::<S>(64);
        let lanes: [S::i64s; 8] = each!(i in 8 => load(simd, bytes, i));
        let low =
            each!(i in 4 => pack::even::<S>(lanes[2 * i].bitcast(), lanes[2 * i + 1].bitcast()));
        (low, range.holds_all_64::<S>(lanes))
    };
    fit.then_some(each!(i in 4 => lanes[i].to_float()))
}
