//! Arithmetic in f32 and integer lanes, and the choice of when those are exact enough.

use fearless_simd::prelude::*;
use narrowcast_core::{Format, Overflow, Rounding};

use super::Spec;
use super::decode::{Decode, FromBf16Packed, FromF16, FromF32};
use super::encode::{Encode, ToBf16, ToF16, ToF32, ToLanes, no_nan, rarely};
use super::integer::{ROUNDS_TO_INTEGER, ToInteger};
use super::round::{DETERMINISTIC, NEAREST, lower};
use super::stage::{Kernel, Stage, Widths};
use crate::dtype::DType;
use crate::simd::{Output, each, load, pack};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// The operation in f32, with a canonical NaN. A `PRODUCT` has a loop of its own, for speed.
#[derive(Clone, Copy)]
struct InF32<D, E, const PRODUCT: bool> {
    decoder: D,
    encoder: E,
    operation: Operation,
    scale: f32,
}

impl<D: Decode, E: Encode, const PRODUCT: bool> Kernel for InF32<D, E, PRODUCT> {
    const WIDTHS: Widths = Widths::new([D::BITS; 2], false, E::BITS);

    fn new(source: DType, spec: &Spec) -> Self {
        let (operation, scale) = (spec.operation, spec.factor());
        Self { decoder: D::new(source), encoder: E::new(spec), operation, scale }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], noise: &[u8], output: Output<'_>) {
        let [a, b] = each!(i in 2 => self.decoder.load(simd, inputs[i]));
        let mut results = if PRODUCT {
            each!(i in 4 => a[i] * b[i] * self.scale)
        } else if self.operation == Operation::Divide {
            each!(i in 4 => a[i] / b[i])
        } else {
            // The scale is the sign of the second term, so it is exact either way.
            each!(i in 4 => b[i].mul_add(self.scale, a[i]))
        };
        let numbers = no_nan::<S>(results);
        if !numbers {
            rarely();
            let nan = S::u32s::splat(simd, Format::F32.nan_code() as u32);
            results =
                each!(i in 4 => results[i].is_nan().select(nan, results[i].to_bits()).bitcast());
        }
        self.encoder.store(simd, results, numbers, noise, output);
    }
}

/// `a * b * scale` for integers, to the nearest integer, saturating.
///
/// A fused multiply-add with a large constant rounds the exact value in one step. The product of
/// the operands must be exact in the lanes used: f64 if `WIDE`, else f32.
#[derive(Clone, Copy)]
struct NearestProduct<const BITS: usize, const WIDE: bool> {
    scale: f32,
    range: (f32, f32),
}

impl<const BITS: usize, const WIDE: bool> Kernel for NearestProduct<BITS, WIDE> {
    const WIDTHS: Widths = Widths::new([32; 2], false, BITS);

    fn new(_: DType, spec: &Spec) -> Self {
        Self { scale: spec.scale, range: spec.range }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], output: Output<'_>) {
        const WIDE_ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
        let [a, b] = each!(i in 2 => FromF32.load(simd, inputs[i]));
        let sums = each!(i in 4 => if WIDE {
            let ((a0, a1), (b0, b1)) = (a[i].widen(), b[i].widen());
            let products = [a0 * b0, a1 * b1];
            let [low, high] = each!(half in 2 => {
                products[half].mul_add_precise(f64::from(self.scale), WIDE_ROUNDER) - WIDE_ROUNDER
            });
            low.narrow(high) + ROUNDS_TO_INTEGER
        } else {
            (a[i] * b[i]).mul_add_precise(self.scale, ROUNDS_TO_INTEGER)
        });
        let (min, max) = (self.range.0 + ROUNDS_TO_INTEGER, self.range.1 + ROUNDS_TO_INTEGER);
        let words =
            each!(half in 2 => lower::<S>(each!(i in 2 => sums[2 * half + i].max(min).min(max))));
        ToInteger::<BITS, DETERMINISTIC>::store_words(simd, words, output);
    }
}

/// The same for u8 and a scale that is not negative, where narrowing does the saturating.
#[derive(Clone, Copy)]
struct PixelProduct {
    scale: f32,
}

impl Kernel for PixelProduct {
    const WIDTHS: Widths = Widths::new([8; 2], false, 8);

    fn new(_: DType, spec: &Spec) -> Self {
        Self { scale: spec.scale }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], output: Output<'_>) {
        let [a, b]: [[S::u16s; 2]; 2] =
            each!(i in 2 => load::<S, S::u8s>(simd, inputs[i], 0).widen().into());
        let [low, high] = each!(half in 2 => {
            let (a, b) = (a[half].cast_signed(), b[half].cast_signed());
            let products = [pack::multiply_low::<S>(a, b), pack::multiply_high::<S>(a, b)];
            let [low, high] = each!(i in 2 => {
                let sum = products[i].to_float::<S::f32s>().mul_add_precise(self.scale, ROUNDS_TO_INTEGER);
                sum.bitcast::<S::i32s>() - ROUNDS_TO_INTEGER.to_bits() as i32
            });
            pack::words::<S>(low, high)
        });
        output.store(simd, [pack::order_words::<S>(pack::bytes::<S>(low, high).bitcast())]);
    }
}

/// The product of two i16 shifted right, saturating to i16.
#[derive(Clone, Copy)]
struct ShiftedProduct<const NEAREST_EVEN: bool> {
    shift: u32,
    /// Added before the shift, which rounds down, for a positive product.
    bias: i32,
    /// What a negative product adds to that.
    negative: i32,
    parity: i32,
}

/// The shift that `scale` amounts to, if there is one.
fn shift(scale: f32) -> Option<u32> {
    let shift = (Format::F32.bias() as u32).wrapping_sub(scale.to_bits() >> 23);
    (is_power_of_two(scale) && shift <= 30).then_some(shift)
}

impl<const NEAREST_EVEN: bool> Kernel for ShiftedProduct<NEAREST_EVEN> {
    const WIDTHS: Widths = Widths::new([16; 2], false, 16);

    fn new(_: DType, spec: &Spec) -> Self {
        let shift = shift(spec.scale).unwrap_or(0);
        let all = (1 << shift) - 1;
        let (positive, negative, parity) = match spec.rounding {
            Rounding::NearestEven => (all / 2, all / 2, all & 1),
            Rounding::NearestAway => (all - all / 2, all / 2, 0),
            Rounding::TowardZero => (0, all, 0),
            Rounding::Up => (all, all, 0),
            _ => (0, 0, 0),
        };
        Self { shift, bias: positive, negative: negative - positive, parity }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], output: Output<'_>) {
        let words = each!(half in 2 => {
            let [a, b] = each!(i in 2 => load::<S, S::i16s>(simd, inputs[i], half));
            let products = [pack::multiply_low::<S>(a, b), pack::multiply_high::<S>(a, b)];
            let [low, high] = each!(i in 2 => {
                let product = products[i];
                let extra = if NEAREST_EVEN { (product >> self.shift) & self.parity } else { (product >> 31) & self.negative };
                (product + self.bias + extra) >> self.shift
            });
            pack::words::<S>(low, high)
        });
        output.store(simd, words);
    }
}

fn is_power_of_two(scale: f32) -> bool {
    u64::from(scale.to_bits()) & Format::F32.fraction_mask() == 0 && scale.is_normal()
}

/// The significant bits of an operand, if a product of two such cannot leave f32's normal range.
fn precision(dtype: DType) -> Option<u32> {
    match dtype.format() {
        Some(format) => (format.exponent_bits() <= 5).then_some(format.fraction_bits() + 1),
        None => Some(dtype.bits()),
    }
}

fn product_fits_f32([a, b]: [DType; 2]) -> bool {
    precision(a).zip(precision(b)).is_some_and(|(a, b)| a + b <= f32::MANTISSA_DIGITS)
}

/// Whether computing in f32 and then converting gives the result that is promised.
pub(super) fn f32_suffices([a, b]: [DType; 2], spec: &Spec) -> bool {
    let integers = !a.is_float() && !b.is_float();
    if spec.scale != 1.0 {
        let moderate = is_power_of_two(spec.scale) && (1e-20..1e20).contains(&spec.scale.abs());
        return !integers || moderate && product_fits_f32([a, b]);
    }
    let exact = match spec.operation {
        Operation::Multiply => product_fits_f32([a, b]),
        Operation::Divide => false,
        Operation::Add | Operation::Subtract => integers && spec.rounding != Rounding::Down,
    };
    // Rounding to nearest twice is harmless where the first keeps over twice the bits, plus two.
    let harmless = a == b && b == spec.target && a.is_float() && a != DType::E8M0;
    exact || spec.rounding == Rounding::NearestEven && (harmless || spec.target == DType::F32)
}

/// The operation from f32 lanes to f32 lanes.
pub(super) fn in_f32(spec: &Spec) -> Stage {
    through_f32::<FromF32, ToLanes>(spec)(DType::F32)
}

fn through_f32<D: Decode, E: Encode>(spec: &Spec) -> fn(DType) -> Stage {
    match spec.operation {
        Operation::Multiply => Stage::new::<InF32<D, E, true>>,
        _ => Stage::new::<InF32<D, E, false>>,
    }
}

fn is_saturating_integer_product([a, b]: [DType; 2], spec: &Spec) -> bool {
    let integers = [a, b, spec.target].iter().all(|dtype| !dtype.is_float());
    integers && spec.operation == Operation::Multiply && spec.overflow != Overflow::Wrap
}

/// A product of integers from f32 lanes to the target, where one kernel can do that.
pub(super) fn nearest_product(operands: [DType; 2], spec: &Spec) -> Option<Stage> {
    if !is_saturating_integer_product(operands, spec) || spec.rounding != Rounding::NearestEven {
        return None;
    }
    let stage = match (spec.target.bits(), product_fits_f32(operands)) {
        (8, true) => Stage::new::<NearestProduct<8, false>>,
        (8, false) => Stage::new::<NearestProduct<8, true>>,
        (_, true) => Stage::new::<NearestProduct<16, false>>,
        (_, false) => Stage::new::<NearestProduct<16, true>>,
    };
    Some(stage(DType::F32))
}

/// The whole job in one kernel, where all three types are the same and the benchmark gains.
pub(super) fn fused(operands: [DType; 2], spec: &Spec) -> Option<Stage> {
    if operands != [spec.target; 2] || spec.is_stochastic() {
        return None;
    }
    let nearest = spec.rounding == Rounding::NearestEven;
    let product = is_saturating_integer_product(operands, spec);
    let shifts = spec.rounding != Rounding::Odd && shift(spec.scale).is_some();
    let stage = match spec.target {
        DType::U8 if product && nearest && spec.scale >= 0.0 => Stage::new::<PixelProduct>,
        DType::I16 if product && shifts && nearest => Stage::new::<ShiftedProduct<true>>,
        DType::I16 if product && shifts => Stage::new::<ShiftedProduct<false>>,
        _ if !f32_suffices(operands, spec) => return None,
        DType::F32 => through_f32::<FromF32, ToF32>(spec),
        DType::Bf16 if nearest => through_f32::<FromBf16Packed, ToBf16<NEAREST, true>>(spec),
        DType::F16 if nearest => through_f32::<FromF16, ToF16<NEAREST>>(spec),
        _ => return None,
    };
    Some(stage(spec.target))
}
