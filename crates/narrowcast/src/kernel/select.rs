//! Which kernel computes a recipe.
//!
//! The two general kernels take every recipe but a cast from a 64-bit integer to an integer. The
//! others give the same bits sooner, for jobs so light that the general kernels' branches would show.

use narrowcast_core::Rounding;

use super::arithmetic::Order;
use super::bits::Bits;
use super::bounds::Method;
use super::decode::{
    FromBf16, FromBf16Packed, FromByteFloat, FromConstant, FromF16, FromF32, FromInteger,
    FromScales,
};
use super::double::{FixedFromF64, InF64};
use super::encode::{ToBf16, ToByteFloat, ToF16, ToF32, ToInteger, ToLanes};
use super::encoder::Encoder;
use super::fma::Fused;
use super::integer::{FromLong, IntegerSum, PixelProduct, ShiftedProduct, shift};
use super::single::{ByteFloatToBf16, FixedArithmetic, FixedCast, InF32, TimesNumber};
use super::step::Loop;
use super::{Kernel, Operand, Operation, Recipe, Second};
use crate::dtype::DType::{self, Bf16, F16, F32, F64, I8, I16, I64, U8, U16, U64};
use crate::simd::Isa;

impl Kernel<'static> {
    #[inline]
    pub fn new(recipe: &Recipe) -> Self {
        let mut kernel = Self::with::<InF32>(recipe);
        let in_f64 = !(recipe.source.fits_f32() && recipe.target.fits_f32())
            || matches!(kernel.formula.method, Method::NearestDouble | Method::OddDouble);
        let light = match recipe.second {
            None => light_cast(recipe),
            Some(second) if recipe.addend.is_some() => (!in_f64).then(|| fused(recipe, second)),
            Some(second) => light_arithmetic(recipe, second, &kernel),
        };
        if let Some(steps) = light {
            kernel.steps = steps;
        } else if in_f64 {
            kernel.steps = Loop::of::<InF64>();
            if recipe.target == F16 && recipe.is_stochastic() && !kernel.formula.tries_f32 {
                // The f64 lanes round this themselves, so the quickest encoder serves.
                kernel.encoder =
                    Encoder::new(&Recipe { rounding: Rounding::NearestEven, ..*recipe });
            }
        }
        kernel
    }

    /// Copies bits.
    pub fn copy(isa: Isa, dtype: DType) -> Self {
        Self::with::<Bits<false>>(&Recipe::cast(isa, dtype, dtype))
    }

    pub fn abs(isa: Isa, dtype: DType) -> Self {
        Self::with::<Bits<true>>(&Recipe::cast(isa, dtype, dtype))
    }

    pub fn is_nan(isa: Isa, dtype: DType) -> Self {
        // This is a cast to f32 with another encoder.
        let steps = if dtype.fits_f32() { Loop::of::<InF32>() } else { Loop::of::<InF64>() };
        Self { encoder: Encoder::IS_NAN, ..Self::prepare(&Recipe::cast(isa, dtype, F32), steps) }
    }
}

fn is_byte_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() == 8
}

fn light_cast(recipe: &Recipe) -> Option<Loop> {
    let Recipe { source, target, .. } = *recipe;
    let to_byte_float = target.format().is_some_and(|to| to.bits() <= 8 && to.is_signed());
    Some(match (source, target, recipe.is_nearest_even()) {
        (I64 | U64, ..) if !target.is_float() => Loop::of::<FromLong>(),
        _ if recipe.saturates() && !to_byte_float => return None,
        (F32, Bf16, true) => Loop::of::<FixedCast<FromF32, ToBf16<true>>>(),
        (F32, Bf16, _) if recipe.is_stochastic() => {
            Loop::of::<FixedCast<FromF32, ToBf16<false>, true>>()
        }
        (F32, Bf16, false) => Loop::of::<FixedCast<FromF32, ToBf16<false>>>(),
        (F32, F16, true) => Loop::of::<FixedCast<FromF32, ToF16<true>>>(),
        (F32, _, true) if to_byte_float => Loop::of::<FixedCast<FromF32, ToByteFloat<true>>>(),
        (Bf16, F32, _) => Loop::of::<FixedCast<FromBf16, ToF32>>(),
        (Bf16, F16, true) => Loop::of::<FixedCast<FromBf16, ToF16<true>>>(),
        (Bf16, _, true) if to_byte_float => Loop::of::<FixedCast<FromBf16, ToByteFloat<true>>>(),
        (F16, F32, _) => Loop::of::<FixedCast<FromF16, ToLanes>>(),
        (F16, Bf16, true) => Loop::of::<FixedCast<FromF16, ToBf16<true>>>(),
        (_, F32, _) if is_byte_float(source) => Loop::of::<FixedCast<FromByteFloat, ToLanes>>(),
        (_, Bf16, _) if is_byte_float(source) => Loop::of::<ByteFloatToBf16>(),
        (F64, Bf16, true) => Loop::of::<FixedFromF64<ToBf16<true>>>(),
        _ => return None,
    })
}

fn light_arithmetic(recipe: &Recipe, second: Second, kernel: &Kernel<'_>) -> Option<Loop> {
    let Recipe { source, target, .. } = *recipe;
    let (method, scale, nearest) =
        (kernel.formula.method, kernel.formula.factor, recipe.is_nearest_even());
    let one_type = source == target && matches!(second.operand, Operand::Run(b) if b == target);
    let one_integer = one_type && !target.is_float();
    let sum = one_integer && matches!(second.operation, Operation::Add | Operation::Subtract);
    let product = one_integer && second.operation == Operation::Multiply && !recipe.wraps();
    let shifts =
        shift(scale).is_some() && recipe.rounding != Rounding::Odd && !recipe.is_stochastic();
    let is_basic = matches!(
        second.operation,
        Operation::Add | Operation::Subtract | Operation::Multiply | Operation::Divide
    );
    let is_simple = is_basic && nearest && method == Method::Nearest;
    let fixed = is_simple && one_type;
    let is_plain = kernel.formula.order == Order::Plain;
    let with_number =
        source == target && nearest && matches!(second.operand, Operand::Constant(..));
    let times_number =
        with_number && is_plain && second.operation == Operation::Multiply && method == Method::Odd;
    let on_pixels = is_simple && is_plain && scales_pixels(recipe);
    let dequantizes =
        is_byte_float(source) && nearest && matches!(second.operand, Operand::Scales(_));
    Some(match target {
        _ if sum && second.operation == Operation::Add => integer_sum::<true>(target),
        _ if sum => integer_sum::<false>(target),
        U8 if product && nearest && scale.is_sign_positive() => Loop::of::<PixelProduct>(),
        I16 if product && shifts && nearest => Loop::of::<ShiftedProduct<true>>(),
        I16 if product && shifts => Loop::of::<ShiftedProduct<false>>(),
        U8 if fixed => Loop::of::<FixedArithmetic<FromInteger<u8>, ToInteger>>(),
        F32 if fixed => Loop::of::<FixedArithmetic<FromF32, ToF32>>(),
        F16 if fixed => Loop::of::<FixedArithmetic<FromF16, ToF16<true>>>(),
        Bf16 if fixed => Loop::of::<FixedArithmetic<FromBf16Packed, ToBf16<true, true>>>(),
        Bf16 if dequantizes => Loop::of::<InF32<FromByteFloat, FromScales, ToBf16<true>>>(),
        F32 if dequantizes => Loop::of::<InF32<FromByteFloat, FromScales, ToF32>>(),
        F16 if on_pixels => {
            Loop::of::<FixedArithmetic<FromInteger<u8>, ToF16<true>, FromConstant>>()
        }
        Bf16 if on_pixels => {
            Loop::of::<FixedArithmetic<FromInteger<u8>, ToBf16<true>, FromConstant>>()
        }
        F16 if times_number => Loop::of::<TimesNumber<FromF16, ToF16<true>, false>>(),
        Bf16 if times_number => Loop::of::<TimesNumber<FromBf16Packed, ToBf16<true, true>, true>>(),
        F32 if with_number => Loop::of::<InF32<FromF32, FromConstant, ToF32>>(),
        F16 if with_number => Loop::of::<InF32<FromF16, FromConstant, ToF16<true>>>(),
        Bf16 if with_number => {
            Loop::of::<InF32<FromBf16Packed, FromConstant, ToBf16<true, true>>>()
        }
        _ => return None,
    })
}

/// The kernel for a fused multiply-add in f32 lanes.
fn fused(recipe: &Recipe, second: Second) -> Loop {
    type Nearest<A, B, C, E> = Fused<A, B, C, E, false>;
    type ByNumber<A, E> = Nearest<A, FromConstant, A, E>;
    let Recipe { source, target, addend, .. } = *recipe;
    let is_run = |operand, dtype| matches!(operand, Some(Operand::Run(own)) if own == dtype);
    let (factor, nearest) = (Some(second.operand), recipe.is_nearest_even());
    let updates = is_run(addend, target) && !second.operand.is_run();
    let by_number = updates && source == target && nearest;
    let one_type = source == target && is_run(factor, target) && is_run(addend, target) && nearest;
    match target {
        F32 if by_number => Loop::of::<ByNumber<FromF32, ToF32>>(),
        F16 if by_number => Loop::of::<ByNumber<FromF16, ToF16<true>>>(),
        Bf16 if by_number => Loop::of::<ByNumber<FromBf16Packed, ToBf16<true, true>>>(),
        F32 if one_type => Loop::of::<Nearest<FromF32, FromF32, FromF32, ToF32>>(),
        F16 if one_type => Loop::of::<Nearest<FromF16, FromF16, FromF16, ToF16<true>>>(),
        Bf16 if one_type => Loop::of::<
            Nearest<FromBf16Packed, FromBf16Packed, FromBf16Packed, ToBf16<true, true>>,
        >(),
        Bf16 if updates && recipe.is_stochastic() && source == Bf16 => {
            Loop::of::<Fused<FromBf16, FromConstant, FromBf16, ToBf16<false>>>()
        }
        Bf16 if updates && recipe.is_stochastic() && source == F32 => {
            Loop::of::<Fused<FromF32, FromConstant, FromBf16, ToBf16<false>>>()
        }
        F16 if source == U8 && is_run(factor, F32) && is_run(addend, F32) && nearest => {
            Loop::of::<Nearest<FromInteger<u8>, FromF32, FromF32, ToF16<true>>>()
        }
        _ if normalises_plane(recipe) => {
            Loop::of::<Nearest<FromInteger<u8>, FromConstant, FromConstant, ToF16<true>>>()
        }
        _ => Loop::of::<Fused>(),
    }
}

/// Whether this is one operation on u8 and a number, to the nearest f16 or bf16.
pub(super) fn scales_pixels(recipe: &Recipe) -> bool {
    matches!((recipe.source, recipe.target), (U8, F16 | Bf16))
        && recipe.is_nearest_even()
        && recipe.addend.is_none()
        && recipe.second.is_some_and(|second| matches!(second.operand, Operand::Constant(..)))
}

/// Whether this is `u8 * number + number` to the nearest f16.
pub(super) fn normalises_plane(recipe: &Recipe) -> bool {
    let factor = recipe.second.map(|second| second.operand);
    (recipe.source, recipe.target) == (U8, F16)
        && recipe.is_nearest_even()
        && [factor, recipe.addend].iter().all(|each| matches!(each, Some(Operand::Constant(..))))
}

fn integer_sum<const ADDS: bool>(dtype: DType) -> Loop {
    match dtype {
        U8 => Loop::of::<IntegerSum<8, false, ADDS>>(),
        I8 => Loop::of::<IntegerSum<8, true, ADDS>>(),
        U16 => Loop::of::<IntegerSum<16, false, ADDS>>(),
        _ => Loop::of::<IntegerSum<16, true, ADDS>>(),
    }
}
