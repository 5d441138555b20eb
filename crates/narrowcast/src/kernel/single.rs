//! Casts and arithmetic in f32 lanes.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use super::arithmetic::{Formula, nearest, second_term, truncated};
use super::bounds::Method;
use super::decode::{Decode, FromAny, FromConstant};
use super::double::InF64;
use super::encode::{Encode, ToAny, no_nan};
use super::exact::{avoids, underflows};
use super::step::{self, Inputs, Io, Step, Widths};
use super::{BlockNoise, Kernel, Operation};
use crate::simd::{
    Braid, Output, Singles, Width, each, has_directed_rounding, load, neighbours, pack, rarely,
};

/// Any cast or arithmetic whose types f32 holds and whose method works in f32. The parameters can fix
/// the operands and the target, for a deterministic mode.
pub(super) struct InF32<A = FromAny, B = FromAny, E = ToAny>(PhantomData<(A, B, E)>);

impl<A: Decode, B: Decode, E: Encode> Step for InF32<A, B, E> {
    const TAKES_NOISE: bool = Self::IS_GENERAL;
    const IS_GENERAL: bool = E::BITS.is_none();

    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        let inputs = [A::width(&kernel.decoders[0]), B::width(&kernel.decoders[1]), Width::NONE];
        Widths { inputs, output: E::width(&kernel.encoder) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(
        simd: S,
        kernel: &Kernel<'_>,
        inputs: Inputs<'_>,
        noise: &[u8],
        out: Output<'_>,
    ) {
        Self::compute(simd, kernel, &kernel.formula, inputs, noise, out);
    }
}

impl<A: Decode, B: Decode, E: Encode> InF32<A, B, E> {
    #[cfg_attr(optimized, inline(always))]
    fn compute<S: Simd>(
        simd: S,
        kernel: &Kernel<'_>,
        formula: &Formula,
        inputs: Inputs<'_>,
        noise: &[u8],
        out: Output<'_>,
    ) {
        let mut values = A::load(simd, &kernel.decoders[0], inputs[0]);
        let numbers = if let Some(operation) = formula.operation {
            let sides = formula.sides(simd, values, B::load(simd, &kernel.decoders[1], inputs[1]));
            let Some(results) = operate(simd, formula, operation, sides) else {
                rarely();
                return in_f64(
                    kernel,
                    &mut Io::new(S::u8s::LEN, &inputs, BlockNoise::Stored(noise), out),
                );
            };
            values = formula.sign_zeros(results, sides);
            make_nan_canonical(simd, &mut values)
        } else {
            no_nan::<S>(values)
        };
        E::store(simd, &kernel.encoder, values, numbers, noise, out);
    }
}

#[inline(never)]
pub(super) fn in_f64(kernel: &Kernel<'_>, io: &mut Io<'_>) {
    step::run::<InF64>(kernel, io, Braid::NONE);
}

/// The results by the formula's method, unless one is too near an end of f32's range for that.
#[cfg_attr(optimized, inline(always))]
fn operate<S: Simd>(
    simd: S,
    formula: &Formula,
    operation: Operation,
    sides @ [a, b]: [Singles<S>; 2],
) -> Option<Singles<S>> {
    if formula.method == Method::Nearest {
        return Some(nearest(operation, sides));
    }
    let is_directed = const { has_directed_rounding::<S>() }
        && matches!(operation, Operation::Add | Operation::Subtract | Operation::Multiply);
    if !is_directed && let Some(turning_points) = formula.turning_points {
        let results = nearest(operation, sides);
        if avoids::<S>(turning_points, results) {
            return Some(results);
        }
    }
    let sticky = S::u32s::splat(simd, u32::from(formula.method == Method::Odd));
    let results = if is_directed {
        let both = if operation == Operation::Multiply {
            each!(i in 4 => neighbours::<S, true>(a[i], b[i])?)
        } else {
            let b = second_term(operation, b);
            each!(i in 4 => neighbours::<S, false>(a[i], b[i])?)
        };
        each!(i in 4 => {
            let [below, above] = both[i];
            let inner = below.to_bits().min(above.to_bits());
            below.simd_lt(above).select(inner | sticky, inner).bitcast()
        })
    } else if formula.may_underflow && underflows::<S>(operation, sides) {
        return None;
    } else {
        truncated(operation, sides, sticky)
    };
    if let Some(too_large) = formula.too_large {
        // Adding this turns infinity and NaN negative, and keeps the order of the rest.
        let shift = i32::MAX - f32::MAX.to_bits() as i32;
        let [a, b, c, d] = each!(i in 4 => results[i].abs().bitcast::<S::i32s>() + shift);
        let least = (too_large.to_bits() as i32).wrapping_add(shift);
        return a.max(b).max(c.max(d)).simd_ge(least).all_false().then_some(results);
    }
    Some(results)
}

/// Processors disagree on which NaN arithmetic gives. Returns whether there was none.
#[cfg_attr(optimized, inline(always))]
pub(super) fn make_nan_canonical<S: Simd>(simd: S, values: &mut Singles<S>) -> bool {
    let numbers = no_nan::<S>(*values);
    if !numbers {
        rarely();
        let nan = S::u32s::splat(simd, const { Format::F32.nan_code() } as u32);
        *values = each!(i in 4 => values[i].is_nan().select(nan, values[i].to_bits()).bitcast());
    }
    numbers
}

/// A cast whose types are known when it is compiled, which spares it the branches of [`InF32`].
/// It saturates only to a float in a byte, whose limits are data.
pub(super) struct FixedCast<D, E, const STOCHASTIC: bool = false>(PhantomData<(D, E)>);

impl<D: Decode, E: Encode, const STOCHASTIC: bool> Step for FixedCast<D, E, STOCHASTIC> {
    const TAKES_NOISE: bool = STOCHASTIC;
    // Between f32 and a 16-bit float.
    const IS_SHORT: bool =
        !STOCHASTIC && matches!((D::BITS, E::BITS), (Some(32), Some(16)) | (Some(16), Some(32)));

    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        let inputs = [D::width(&kernel.decoders[0]), Width::NONE, Width::NONE];
        Widths { inputs, output: E::width(&kernel.encoder) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(
        simd: S,
        kernel: &Kernel<'_>,
        inputs: Inputs<'_>,
        noise: &[u8],
        out: Output<'_>,
    ) {
        let values = D::load(simd, &kernel.decoders[0], inputs[0]);
        let mut encoder = kernel.encoder;
        encoder.saturates = false;
        E::store(simd, &encoder, values, no_nan::<S>(values), noise, out);
    }
}

/// Likewise for arithmetic whose method is nearest, in a deterministic mode.
pub(super) struct FixedArithmetic<A, E, B = A>(PhantomData<(A, B, E)>);

impl<A: Decode, B: Decode, E: Encode> Step for FixedArithmetic<A, E, B> {
    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        InF32::<A, B, E>::widths(kernel)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let a = A::load(simd, &kernel.decoders[0], inputs[0]);
        let b = B::load(simd, &kernel.decoders[1], inputs[1]);
        let mut values = match kernel.formula.operation {
            Some(Operation::Multiply) => each!(i in 4 => a[i] * b[i] * kernel.formula.factor),
            Some(Operation::Add) => each!(i in 4 => a[i] + b[i]),
            Some(Operation::Subtract) => each!(i in 4 => a[i] - b[i]),
            _ => each!(i in 4 => a[i] / b[i]),
        };
        let numbers = make_nan_canonical(simd, &mut values);
        E::store(simd, &kernel.encoder, values, numbers, &[], out);
    }
}

/// A 16-bit float times a constant of many bits, to the nearest value of its own type. This is
/// [`InF32`] with a formula that is known when it is compiled.
pub(super) struct TimesNumber<D, E, const BF16: bool>(PhantomData<(D, E)>);

impl<D: Decode, E: Encode, const BF16: bool> Step for TimesNumber<D, E, BF16> {
    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        InF32::<D, FromConstant, E>::widths(kernel)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let formula = &const { Formula::long_product(BF16) };
        InF32::<D, FromConstant, E>::compute(simd, kernel, formula, inputs, &[], out);
    }
}

/// A float in a byte to bf16, which needs no rounding.
pub(super) struct ByteFloatToBf16;

impl Step for ByteFloatToBf16 {
    fn widths(_: &Kernel<'_>) -> Widths {
        Widths::of_bits([8, 0], 16)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let codes = pack::words_from_memory::<S>(load(simd, inputs[0].step::<S>(8), 0));
        out.store(simd, kernel.decoders[0].byte.bf16_codes(simd, codes.bitcast()));
    }
}
