//! Dividing by scales and rounding to nearest-even, in one kernel: the usual case of quantizing.
//!
//! The second input holds two f32 for each 16 elements: their scale, and the global scale over it.

use fearless_simd::f32x4;
use fearless_simd::prelude::*;
use narrowcast_core::Format;

use super::Spec;
use super::decode::{Decode, FromBf16, FromF16, FromF32};
use super::encode::{Encode, ToByte, surely_finite};
use super::nibbles::Packing;
use super::round::NEAREST;
use super::stage::{Kernel, Stage, Widths};
use crate::dtype::DType;
use crate::simd::{Isa, Output, dispatch, each, pack};

/// The elements that share a pair of factors.
pub(crate) const SHARED: usize = 16;

/// What is known about the scales: they are powers of two, or any, or short beside a global one.
type Scales = u8;
const POWERS: Scales = 0;
const ANY: Scales = 1;
const SHORT: Scales = 2;

#[derive(Clone, Copy)]
struct Divide<D, const SCALES: Scales> {
    decoder: D,
    encoder: ToByte<NEAREST>,
    global: f32,
}

impl<D: Decode, const SCALES: Scales> Kernel for Divide<D, SCALES> {
    const WIDTHS: Widths = Widths::new([D::BITS, 64 / SHARED], false, 8);

    fn new(source: DType, spec: &Spec) -> Self {
        Self { decoder: D::new(source), encoder: ToByte::new(spec), global: spec.scale }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], output: Output<'_>) {
        /// Elements have at most four significant bits, so rounding turns at values with five.
        const HALF_STEP: i32 = 1 << (Format::F32.fraction_bits() - 5);
        let values = self.decoder.load(simd, inputs[0]);
        let magnitudes = each!(i in 4 => {
            let factors = &inputs[1].as_chunks().0[2 * (i * S::f32s::LEN / SHARED)..];
            let (scale, inverse) = (f32::from_ne_bytes(factors[0]), f32::from_ne_bytes(factors[1]));
            let magnitude = values[i].abs();
            if SCALES == POWERS {
                magnitude * inverse
            } else {
                // The approximate quotient picks the nearest turning point, and the sign of the
                // exact remainder says on which side of it the true quotient lies.
                let bits = ((magnitude * inverse).bitcast::<S::i32s>() + HALF_STEP) & -(2 * HALF_STEP);
                let point: S::f32s = bits.bitcast();
                let remainder = match SCALES {
                    ANY => (-point).mul_add_precise(scale, magnitude),
                    _ => magnitude.mul_sub_precise(self.global, point * scale),
                };
                (bits + pack::signum::<S>(remainder.bitcast())).bitcast()
            }
        });
        // Small groups with an element that is not finite do not come here.
        let finite = SCALES != ANY || surely_finite::<S>(values);
        self.encoder.store_parts(simd, [magnitudes, values], finite, &[], output);
    }
}

/// The kernel for scales of `scale_dtype`. It writes packed elements itself.
pub(super) fn stage(source: DType, scale_dtype: DType, packed: bool) -> Stage {
    fn with<D: Decode>(scale_dtype: DType, packed: bool) -> fn(DType) -> Stage {
        match scale_dtype {
            DType::E8M0 if packed => Stage::new::<Packing<Divide<D, POWERS>>>,
            DType::E8M0 => Stage::new::<Divide<D, POWERS>>,
            DType::E4M3 => Stage::new::<Packing<Divide<D, SHORT>>>,
            _ => Stage::new::<Divide<D, ANY>>,
        }
    }
    let with = match source {
        DType::Bf16 => with::<FromBf16>,
        DType::F16 => with::<FromF16>,
        _ => with::<FromF32>,
    };
    with(scale_dtype, packed)(source)
}

/// Writes the kernel's second input, for `scales` of `group` elements each.
pub(crate) fn factors(
    isa: Isa,
    scales: &[f32],
    group: usize,
    global: f32,
    factors: &mut [[f32; 2]],
) {
    if group > 2 * SHARED {
        for (factors, &scale) in factors.chunks_mut(group / SHARED).zip(scales) {
            factors.fill([scale, global / scale]);
        }
        return;
    }
    dispatch!(isa, simd => {
        let mut factors = factors.as_flattened_mut().as_chunks_mut().0.iter_mut();
        for scales in scales.as_chunks().0 {
            let scales = f32x4::load_array_ref(simd, scales);
            let pairs: [f32x4<_>; 2] = scales.interleave(f32x4::splat(simd, global) / scales).into();
            for pair in pairs {
                let mut store = |pair: f32x4<_>| factors.next().map(|factors| pair.store_array(factors));
                if group == SHARED {
                    store(pair);
                } else {
                    let pair: fearless_simd::f64x2<_> = pair.bitcast();
                    store(pair.zip_low(pair).bitcast());
                    store(pair.zip_high(pair).bitcast());
                }
            }
        }
    });
}
