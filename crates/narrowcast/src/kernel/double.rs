//! Casts and arithmetic in f64 lanes, for the types and modes that need more bits than f32 has.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use narrowcast_core::raw;
use narrowcast_core::{Format, Rounding};

use super::arithmetic::{low_bits, nearest, truncated};
use super::bounds::{Method, TurningPoints};
use super::decode::{Decode, Decoder, FromAny};
use super::encode::{Encode, ToAny, no_nan, surely_finite};
use super::exact::{self, avoids};
use super::integer::{IntegerRange, limits, store_long};
use super::round::{whole_doubles, widen};
use super::step::{Inputs, Step, Widths, addend_input};
use super::{Kernel, Operation};
use crate::dtype::DType;
use crate::simd::{Doubles, Input, Output, Singles, Width, each, load, rarely};

const FRACTION: u32 = Format::F64.fraction_bits();
const EXPONENT_MASK: u64 = f64::INFINITY.to_bits();

/// Adding this to a whole number below 2^51 leaves it in the sum's low bits.
const TO_BITS: f64 = 1.5 * (1u64 << FRACTION) as f64;

/// The f64 bits of `2^exponent`.
#[inline(always)]
const fn power(exponent: i32) -> u64 {
    (Format::F64.bias().wrapping_add(exponent) as u64) << FRACTION
}

/// Any cast or arithmetic, but for a cast from a 64-bit integer to another integer.
pub(super) struct InF64;

impl Step for InF64 {
    const TAKES_NOISE: bool = true;
    const IS_GENERAL: bool = true;

    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        let operands = each!(i in [0, 1, 2] => FromAny::width(&kernel.decoders[i]));
        Widths::of_operands(operands, ToAny::width(&kernel.encoder))
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(
        simd: S,
        kernel: &Kernel<'_>,
        inputs: Inputs<'_>,
        noise: &[u8],
        out: Output<'_>,
    ) {
        let (source, target) = (kernel.source, kernel.target);
        let is_long = matches!(source, DType::I64 | DType::U64);
        if is_long && target == DType::F64 {
            return out.store(simd, round_long(simd, kernel, inputs[0].step::<S>(64), noise));
        }
        let singles = if kernel.formula.tries_f32
            && let Some(singles) = exact::in_f32(simd, kernel, inputs)
        {
            singles
        } else {
            let values = results(simd, kernel, inputs);
            if !target.is_float() {
                let whole = whole_doubles(simd, values, kernel.rounding, noise);
                let width = ToAny::width(&kernel.encoder);
                return store_long(simd, width, to_integers(simd, kernel, whole), out);
            } else if target == DType::F64 {
                return out.store(simd, limit_specials(simd, values, kernel.encoder.saturates));
            }
            narrow(simd, kernel, values, noise)
        };
        ToAny::store(simd, &kernel.encoder, singles, no_nan::<S>(singles), noise, out);
    }
}

/// A step of the source's values, or of the formula's results.
#[cfg_attr(optimized, inline(always))]
fn results<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>) -> Doubles<S> {
    let (formula, source) = (&kernel.formula, kernel.source);
    let mut values = load_doubles(simd, source, &kernel.decoders[0], inputs[0]);
    if let Some(operation) = formula.operation {
        let mut b = widen::<S>(FromAny::load(simd, &kernel.decoders[1], inputs[1]));
        // Products of two f32 are exact here, and nothing overflows or underflows.
        if formula.is_fused {
            rarely();
            values = each!(i in 8 => values[i] * b[i]);
            let addend = addend_input(FromAny::width(&kernel.decoders[1]), inputs);
            b = widen::<S>(FromAny::load(simd, &kernel.decoders[2], addend));
        }
        let sides = formula.sides(simd, values, b);
        values = match formula.method {
            Method::NearestDouble => nearest(operation, sides),
            _ => truncated(operation, sides, S::u64s::splat(simd, 1)),
        };
        if kernel.encoder.wraps && formula.method != Method::NearestDouble {
            values = keep_low_bits::<S>(operation, sides, values);
        }
        let (zeros, nan) = (formula.sign_zeros(values, sides), const { Format::F64.nan_code() });
        values = each!(i in 8 => zeros[i].is_nan().select(S::u64s::splat(simd, nan).bitcast(), zeros[i]));
    }
    values
}

/// A cast from f64 to nearest-even, to a float of at most 16 bits that is known when it is compiled.
pub(super) struct FixedFromF64<E>(PhantomData<E>);

impl<E: Encode> Step for FixedFromF64<E> {
    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        Widths { output: E::width(&kernel.encoder), ..Widths::of_bits([64, 0], 0) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let values = load_doubles(simd, DType::F64, &kernel.decoders[0], inputs[0]);
        let singles = narrow(simd, kernel, values, &[]);
        E::store(simd, &kernel.encoder, singles, no_nan::<S>(singles), &[], out);
    }
}

/// A step of any type. A 64-bit integer is rounded to odd, with at least 41 bits.
#[cfg_attr(optimized, inline(always))]
fn load_doubles<S: Simd>(
    simd: S,
    source: DType,
    decoder: &Decoder,
    input: Input<'_>,
) -> Doubles<S> {
    /// The low bits that a 64-bit integer must give up to fit f64.
    const EXCESS: i64 = (1 << 11) - 1;
    match source {
        DType::F64 => {
            let bytes = input.step::<S>(64);
            each!(i in 8 => load(simd, bytes, i))
        }
        DType::I32 | DType::U32 => {
            // In the fraction of a large power of two, a 32-bit integer counts as its own value.
            let (bytes, flip) =
                (input.step::<S>(32), if source == DType::I32 { 1 << 31 } else { 0 });
            let base = power(FRACTION as i32) | flip;
            let [a, b, c, d] = each!(i in 4 => load::<S, S::u32s>(simd, bytes, i).widen());
            let lanes = [a.0, a.1, b.0, b.1, c.0, c.1, d.0, d.1];
            each!(i in 8 => S::f64s::from_bits(lanes[i] ^ base) - f64::from_bits(base))
        }
        DType::I64 | DType::U64 => {
            let (bytes, signed) = (input.step::<S>(64), source == DType::I64);
            let lanes: [S::i64s; 8] = each!(i in 8 => load(simd, bytes, i));
            // These fit the low bits of `TO_BITS`.
            let range = IntegerRange::new(signed, 51);
            if range.holds_all_64::<S>(lanes) {
                return each!(i in 8 => (lanes[i] + TO_BITS.to_bits() as i64).bitcast::<S::f64s>() - TO_BITS);
            }
            let odd = each!(i in 8 => {
                let fits = range.holds::<S>(lanes[i]);
                fits.select(lanes[i], (lanes[i] | ((lanes[i] & EXCESS) + EXCESS)) & !EXCESS)
            });
            match signed {
                true => each!(i in 8 => odd[i].to_float()),
                false => each!(i in 8 => odd[i].cast_unsigned().to_float()),
            }
        }
        _ => widen::<S>(FromAny::load(simd, decoder, input)),
    }
}

/// From a 64-bit integer to f64, in any mode.
#[cfg_attr(optimized, inline(always))]
fn round_long<S: Simd>(simd: S, kernel: &Kernel<'_>, bytes: &[u8], noise: &[u8]) -> Doubles<S> {
    /// Without these low bits a magnitude fits f64, and is an even number of its steps.
    const LOW: u64 = (1 << 13) - 1;
    let sign = if kernel.source == DType::I64 { i64::MIN } else { 0 };
    let parts = each!(i in 8 => {
        let bits: S::i64s = load(simd, bytes, i);
        let negative = (bits & sign).simd_lt(0).to_vector();
        let magnitude = ((bits ^ negative) - negative).cast_unsigned();
        let [high, low] = each!(part in 2 => {
            let part: S::f64s = (magnitude & [!LOW, LOW][part]).to_float();
            S::f64s::from_bits(part.to_bits() | (bits & sign).cast_unsigned())
        });
        let binade = (high.to_bits() & EXPONENT_MASK).bitcast::<S::f64s>().max(f64::from_bits(power(52)));
        let to_steps = S::u64s::splat(simd, power(52) + power(0)) - binade.to_bits();
        [high, low * S::f64s::from_bits(to_steps), binade * f64::EPSILON]
    });
    let steps = whole_doubles(simd, each!(i in 8 => parts[i][1]), kernel.rounding, noise);
    each!(i in 8 => steps[i].mul_add(parts[i][2], parts[i][0]))
}

/// Makes NaN quiet, and infinity the largest finite value if it `saturates`.
#[cfg_attr(optimized, inline(always))]
fn limit_specials<S: Simd>(simd: S, values: Doubles<S>, saturates: bool) -> Doubles<S> {
    let limit = S::f64s::splat(simd, if saturates { f64::MAX } else { f64::INFINITY });
    each!(i in 8 => {
        let quiet = S::f64s::from_bits(values[i].to_bits() | const { Format::F64.nan_code() });
        values[i].is_nan().select(quiet, values[i].min(limit).max(-limit))
    })
}

/// The two's complement codes of whole numbers, in the low bits of each lane.
#[cfg_attr(optimized, inline(always))]
fn to_integers<S: Simd>(simd: S, kernel: &Kernel<'_>, whole: Doubles<S>) -> [S::i64s; 8] {
    const WORD: f64 = (1u64 << 32) as f64;
    let [min, max] = limits(kernel.target);
    if !kernel.encoder.wraps && ToAny::width(&kernel.encoder) != Width::of_bits(64) {
        return each!(i in 8 => {
            let sum = whole[i].max(f64::from(kernel.encoder.range[0])).min(max as f64) + TO_BITS;
            sum.bitcast::<S::i64s>() & !whole[i].is_nan().to_vector()
        });
    }
    // A value saturates if it is below `least`, or at least `beyond`.
    let (least, beyond) = match kernel.encoder.wraps {
        true => (f64::MIN, f64::INFINITY),
        false => (min as f64, max as u64 as f64),
    };
    each!(i in 8 => {
        let high = (whole[i] * (1.0 / WORD)).trunc();
        let [low, high] = [high.mul_add(-WORD, whole[i]), (high * (1.0 / WORD)).trunc().mul_add(-WORD, high)];
        let [low, high] = [(low + TO_BITS).bitcast::<S::i64s>(), (high + TO_BITS).bitcast::<S::i64s>()];
        let code = (low - TO_BITS.to_bits() as i64 + (high << 32)) & !whole[i].is_nan().to_vector();
        let code = whole[i].simd_ge(beyond).select(S::i64s::splat(simd, max), code);
        whole[i].simd_lt(least).select(S::i64s::splat(simd, min), code)
    })
}

/// f32 lanes that the kernel's encoder rounds as it would round `values`.
#[cfg_attr(optimized, inline(always))]
fn narrow<S: Simd>(simd: S, kernel: &Kernel<'_>, values: Doubles<S>, noise: &[u8]) -> Singles<S> {
    const DROPPED: u64 = (1 << (FRACTION - Format::F32.fraction_bits())) - 1;
    let nearest = each!(i in 4 => values[2 * i].narrow(values[2 * i + 1]));
    let (grid, rounding) = match (kernel.target, kernel.rounding) {
        (DType::F32, Rounding::NearestEven) => return nearest,
        // f32 has no bits to spare for these, so they are rounded here and encoded exactly.
        (DType::F32, rounding) => (Format::F32, rounding),
        (DType::F16, rounding @ Rounding::Stochastic { .. }) => (Format::F16, rounding),
        (target, rounding) => {
            let stochastic = matches!(rounding, Rounding::Stochastic { .. });
            let is_integer = !kernel.source.is_float() && kernel.formula.operation.is_none();
            // Integer targets skip this shortcut, as small integers are turning points too often.
            if !stochastic && !is_integer && avoids::<S>(TurningPoints::SHORT, nearest) {
                return nearest;
            }
            // Stochastic rounding to bf16 reads f32's last bit, so that bit cannot be a sticky one.
            let truncates = stochastic && target == DType::Bf16;
            let sticky = if truncates { 0 } else { DROPPED };
            let short = each!(i in 8 => {
                let bits = values[i].to_bits();
                S::f64s::from_bits((bits | ((bits & sticky) + sticky)) & !DROPPED)
            });
            let singles = each!(i in 4 => short[2 * i].narrow(short[2 * i + 1]));
            if is_integer || surely_finite::<S>(singles) && !has_subnormal_single::<S>(values) {
                return singles;
            }
            rarely();
            (Format::F32, if truncates { Rounding::TowardZero } else { Rounding::Odd })
        }
    };
    let (kept, lowest) = (grid.fraction_bits() as i32, f64::from_bits(power(grid.min_exponent())));
    let to_steps = S::u64s::splat(simd, power(kept).wrapping_add(power(0)));
    let binades =
        each!(i in 8 => (values[i].to_bits() & EXPONENT_MASK).bitcast::<S::f64s>().max(lowest));
    let steps = each!(i in 8 => values[i] * S::f64s::from_bits(to_steps - binades[i].to_bits()));
    let whole = whole_doubles(simd, steps, rounding, noise);
    let (step, [most, least]) = (f64::from_bits(power(-kept)), finite_limits(kernel.rounding));
    let rounded = each!(i in 8 => {
        let rounded = (whole[i] * (binades[i] * step)).min(most).max(-least);
        binades[i].simd_lt(f64::INFINITY).select(rounded, values[i])
    });
    each!(i in 4 => rounded[2 * i].narrow(rounded[2 * i + 1]))
}

/// Whether a value lies between zero and the smallest normal f32.
#[cfg_attr(optimized, inline(always))]
fn has_subnormal_single<S: Simd>(values: Doubles<S>) -> bool {
    // Taking one from its bits turns zero into NaN, which is not below anything.
    let below = each!(i in 8 => {
        S::f64s::from_bits(values[i].abs().to_bits() - 1).simd_lt(f64::from(f32::MIN_POSITIVE).next_down())
    });
    any::<S>(below)
}

#[cfg_attr(optimized, inline(always))]
fn any<S: Simd>([a, b, c, d, e, f, g, h]: [S::mask64s; 8]) -> bool {
    (((a | b) | (c | d)) | ((e | f) | (g | h))).any_true()
}

/// The f32 magnitudes that a positive and a negative finite value overflow to.
#[inline(always)]
fn finite_limits(rounding: Rounding) -> [f64; 2] {
    let limits = raw::Encoder::new(Format::F32, rounding, false).finite_limits;
    each!(i in 2 => if limits[i] == const { Format::F32.max_code() } { f32::MAX.into() } else { f64::INFINITY })
}

/// Replaces each result whose low bits f64 may have lost by a small one that wraps to the same.
#[cfg_attr(optimized, inline(always))]
fn keep_low_bits<S: Simd>(
    operation: Operation,
    [a, b]: [Doubles<S>; 2],
    mut results: Doubles<S>,
) -> Doubles<S> {
    /// Below this, f64 keeps the 16 bits of fraction that stochastic rounding reads, and more.
    const LARGE: f64 = (1u64 << 34) as f64;

    #[inline(never)]
    fn mend(operation: Operation, a: &[f64], b: &[f64], results: &mut [f64]) {
        for (result, (&a, &b)) in results.iter_mut().zip(a.iter().zip(b)) {
            if (LARGE..f64::INFINITY).contains(&result.abs()) {
                *result = low_bits(operation, a, b);
            }
        }
    }

    let large =
        each!(i in 8 => results[i].abs().simd_ge(LARGE) & results[i].abs().simd_lt(f64::INFINITY));
    if any::<S>(large) {
        rarely();
        results = each!(i in 8 => {
            let (a, b, mut result) = (a[i], b[i], results[i]);
            mend(operation, a.as_slice(), b.as_slice(), result.as_mut_slice());
            result
        });
    }
    results
}
