//! Integer results: their stores, and the processor's integer arithmetic.

use fearless_simd::prelude::*;
use narrowcast_core::{Format, Rounding};

use super::Kernel;
use super::arithmetic::fused;
use super::round::{lower, pair};
use super::step::{Inputs, Step, Widths};
use crate::dtype::DType;
use crate::simd::{Output, Width, each, load, pack};

/// Adding this to a value below 2^22 leaves the nearest-even integer in the sum's low bits.
pub(super) const ROUNDS_TO_INTEGER: f32 = 1.5 * (1 << 23) as f32;

/// The integers that have at most a number of bits besides their sign.
#[derive(Clone, Copy)]
pub(super) struct IntegerRange {
    /// With this added, an integer in the range has no bit from `beyond` on.
    offset: i64,
    beyond: u32,
}

impl IntegerRange {
    #[inline(always)]
    pub fn new(signed: bool, bits: u32) -> Self {
        Self { offset: i64::from(signed) << bits, beyond: bits + u32::from(signed) }
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn holds<S: Simd>(self, lanes: S::i64s) -> S::mask64s {
        ((lanes + self.offset).cast_unsigned() >> self.beyond).simd_eq(0)
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn holds_all_64<S: Simd>(self, lanes: [S::i64s; 8]) -> bool {
        let [a, b, c, d] =
            each!(i in 4 => (lanes[2 * i] + self.offset) | (lanes[2 * i + 1] + self.offset));
        (((a | b) | (c | d)).cast_unsigned() >> self.beyond).simd_eq(0).all_true()
    }

    #[cfg_attr(optimized, inline(always))]
    pub fn holds_all_32<S: Simd>(self, lanes: [S::i32s; 4]) -> bool {
        let [a, b, c, d] = each!(i in 4 => lanes[i] + self.offset as i32);
        (((a | b) | (c | d)).cast_unsigned() >> self.beyond).simd_eq(0).all_true()
    }
}

/// Stores the low 8, 16 or 32 bits of each lane.
#[cfg_attr(optimized, inline(always))]
pub(super) fn store_low_bits<S: Simd>(simd: S, width: Width, lanes: [S::i32s; 4], out: Output<'_>) {
    if width == Width::of_bits(8) {
        let [low, high] =
            each!(i in 2 => pack::words::<S>(lanes[2 * i] & 0xff, lanes[2 * i + 1] & 0xff));
        out.store(simd, [pack::bytes_to_memory::<S>(pack::bytes::<S>(low, high))]);
    } else if width == Width::of_bits(16) {
        out.store(
            simd,
            each!(half in 2 => pack::words_to_memory::<S>(lower::<S>(pair(lanes, half)))),
        );
    } else {
        out.store(simd, lanes);
    }
}

/// Stores the low 8, 16, 32 or 64 bits of each lane.
#[cfg_attr(optimized, inline(always))]
pub(super) fn store_long<S: Simd>(simd: S, width: Width, lanes: [S::i64s; 8], out: Output<'_>) {
    if width == Width::of_bits(64) {
        return out.store(simd, lanes);
    }
    let lanes =
        each!(i in 4 => pack::even::<S>(lanes[2 * i].bitcast(), lanes[2 * i + 1].bitcast()));
    store_low_bits(simd, width, lanes, out);
}

/// The least and the greatest value of an integer type. That of u64 has wrapped to -1.
#[inline(always)]
pub(super) fn limits(dtype: DType) -> [i64; 2] {
    let max = (u64::MAX >> (64 - dtype.bits() + u32::from(dtype.is_signed()))) as i64;
    [if dtype.is_signed() { !max } else { 0 }, max]
}

/// A cast from a 64-bit integer to any integer.
pub(super) struct FromLong;

impl Step for FromLong {
    fn widths(kernel: &Kernel<'_>) -> Widths {
        Widths::of_bits([64, 0], kernel.target.bits() as usize)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let bytes = inputs[0].step::<S>(64);
        let mut lanes: [S::i64s; 8] = each!(i in 8 => load(simd, bytes, i));
        let [min, max] = limits(kernel.target);
        if !kernel.encoder.wraps && kernel.source == DType::U64 {
            lanes = each!(i in 8 => lanes[i].cast_unsigned().min(max as u64).cast_signed());
        } else if !kernel.encoder.wraps {
            lanes = each!(i in 8 => lanes[i].max(min).min(max & i64::MAX));
        }
        store_long(simd, Self::widths(kernel).output, lanes, out);
    }
}

/// A sum or difference where operands and result are one integer type of `BITS` bits.
pub(super) struct IntegerSum<const BITS: usize, const SIGNED: bool, const ADDS: bool>;

impl<const BITS: usize, const SIGNED: bool, const ADDS: bool> Step
    for IntegerSum<BITS, SIGNED, ADDS>
{
    fn widths(_: &Kernel<'_>) -> Widths {
        Widths::of_bits([BITS; 2], BITS)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(
        simd: S,
        kernel: &Kernel<'_>,
        inputs: Inputs<'_>,
        _: &[u8],
        mut out: Output<'_>,
    ) {
        let [a, b] = each!(i in 2 => inputs[i].step::<S>(BITS));
        for vector in 0..BITS / 8 {
            macro_rules! with {
                ($lanes:ident) => {{
                    let (a, b): (S::$lanes, S::$lanes) =
                        (load(simd, a, vector), load(simd, b, vector));
                    match (ADDS, kernel.encoder.wraps) {
                        (true, false) => a.saturating_add(b).to_bytes(),
                        (false, false) => a.saturating_sub(b).to_bytes(),
                        (true, true) => (a + b).to_bytes(),
                        (false, true) => (a - b).to_bytes(),
                    }
                }};
            }
            let result = match (BITS, SIGNED) {
                (8, false) => with!(u8s),
                (8, true) => with!(i8s),
                (_, false) => with!(u16s),
                (_, true) => with!(i16s),
            };
            out.part(vector * S::u8s::LEN, S::u8s::LEN).store(simd, [result]);
        }
    }
}

/// `a * b * scale` for u8, to nearest-even, saturating. The scale is not negative.
///
/// A fused multiply-add with a large constant rounds the exact value in one step.
pub(super) struct PixelProduct;

impl Step for PixelProduct {
    fn widths(_: &Kernel<'_>) -> Widths {
        Widths::of_bits([8; 2], 8)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let zero = S::u8s::splat(simd, 0);
        let [a, b] =
            each!(i in 2 => pack::join_bytes::<S>(load(simd, inputs[i].step::<S>(8), 0), zero));
        let [scale, rounder] = [kernel.formula.factor, ROUNDS_TO_INTEGER].map(
            #[inline(always)]
            |constant| S::f32s::splat(simd, constant),
        );
        let [low, high] = each!(half in 2 => {
            let products = pack::join_words::<S>(a[half] * b[half], zero.bitcast());
            let [low, high] = each!(i in 2 => {
                let sum = fused(products[i].to_float::<S::f32s>(), scale, rounder);
                sum.bitcast::<S::i32s>() - ROUNDS_TO_INTEGER.to_bits() as i32
            });
            pack::words::<S>(low, high)
        });
        out.store(simd, [pack::bytes::<S>(low, high)]);
    }
}

/// The product of two i16 shifted right, saturating to i16, in a deterministic mode other than odd.
pub(super) struct ShiftedProduct<const NEAREST_EVEN: bool>;

/// The right shift that `scale` amounts to, if there is one.
#[inline(always)]
pub(super) fn shift(scale: f32) -> Option<u32> {
    const F32: Format = Format::F32;
    let shift = (F32.bias() as u32).wrapping_sub(scale.to_bits() >> F32.fraction_bits());
    (u64::from(scale.to_bits()) & F32.fraction_mask() == 0 && shift <= 30).then_some(shift)
}

impl<const NEAREST_EVEN: bool> Step for ShiftedProduct<NEAREST_EVEN> {
    fn widths(_: &Kernel<'_>) -> Widths {
        Widths::of_bits([16; 2], 16)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let shift = shift(kernel.formula.factor).unwrap_or(0);
        let dropped = (1i32 << shift).wrapping_sub(1);
        // What is added before the shift, which rounds down, to a positive and a negative product.
        let (positive, negative) = match kernel.rounding {
            _ if NEAREST_EVEN => (dropped >> 1, 0),
            Rounding::NearestAway => (dropped ^ (dropped >> 1), dropped >> 1),
            Rounding::TowardZero => (0, dropped),
            Rounding::Up => (dropped, dropped),
            _ => (0, 0),
        };
        let inputs = each!(i in 2 => inputs[i].step::<S>(16));
        let words = each!(half in 2 => {
            let [a, b] = each!(i in 2 => load::<S, S::i16s>(simd, inputs[i], half));
            let products = pack::join_words::<S>(a * b, pack::multiply_upper::<S>(a, b));
            let [low, high] = each!(i in 2 => {
                let extra = match NEAREST_EVEN {
                    true => (products[i] >> shift) & (dropped & 1),
                    false => (products[i] >> 31) & negative.wrapping_sub(positive),
                };
                (products[i] + positive + extra) >> shift
            });
            pack::words::<S>(low, high)
        });
        out.store(simd, words);
    }
}
