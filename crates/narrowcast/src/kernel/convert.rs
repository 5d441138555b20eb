//! Casts through f32 lanes, and the choice of their kernels.

use fearless_simd::prelude::*;
use narrowcast_core::Rounding;

use super::Spec;
use super::decode::{
    Decode, FromBf16, FromByte, FromF16, FromF32, FromF64, FromF64Nearest, FromInteger,
};
use super::encode::{Encode, ToBf16, ToByte, ToF16, ToF32, ToF64, ToLanes, no_nan};
use super::integer::{ToI32, ToInteger};
use super::nibbles::{Packing, Unpacking};
use super::round::{DETERMINISTIC, NEAREST, STOCHASTIC};
use super::stage::{Kernel, Stage, Widths};
use crate::dtype::DType;
use crate::simd::{Output, load};

#[derive(Clone, Copy)]
struct Convert<D, E>(D, E);

impl<D: Decode, E: Encode> Kernel for Convert<D, E> {
    const WIDTHS: Widths = Widths::new([D::BITS, 0], E::STOCHASTIC, E::BITS);

    fn new(source: DType, spec: &Spec) -> Self {
        Self(D::new(source), E::new(spec))
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], noise: &[u8], output: Output<'_>) {
        let group = self.0.load(simd, inputs[0]);
        self.1.store(simd, group, no_nan::<S>(group), noise, output);
    }
}

/// A float in a byte to bf16, which needs no rounding.
#[derive(Clone, Copy)]
struct ByteToBf16(FromByte);

impl Kernel for ByteToBf16 {
    const WIDTHS: Widths = Widths::new([8, 0], false, 16);

    fn new(source: DType, _: &Spec) -> Self {
        Self(FromByte::new(source))
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], output: Output<'_>) {
        output.store(simd, self.0.to_bf16(simd, load(simd, inputs[0], 0)));
    }
}

fn stage<D: Decode, E: Encode>(source: DType) -> Stage {
    Stage::new::<Convert<D, E>>(source)
}

/// From a type that f32 holds, or from f64 by rounding to odd.
pub(super) fn decode(source: DType) -> Stage {
    match source {
        DType::F64 => stage::<FromF64<false>, ToLanes>(source),
        DType::Bf16 => stage::<FromBf16, ToLanes>(source),
        DType::F16 => stage::<FromF16, ToLanes>(source),
        DType::U8 => stage::<FromInteger<u8>, ToLanes>(source),
        DType::I8 => stage::<FromInteger<i8>, ToLanes>(source),
        DType::U16 => stage::<FromInteger<u16>, ToLanes>(source),
        DType::I16 => stage::<FromInteger<i16>, ToLanes>(source),
        _ => stage::<FromByte, ToLanes>(source),
    }
}

pub(super) fn f32_to_f64() -> Stage {
    stage::<FromF32, ToF64>(DType::F32)
}

pub(super) fn f64_to_nearest_f32() -> Stage {
    stage::<FromF64Nearest, ToLanes>(DType::F64)
}

/// From f32 to i32, if f32 lanes can do that job.
pub(super) fn f32_to_i32(spec: &Spec) -> Option<Stage> {
    (spec.target == DType::I32 && ToI32::serves(spec)).then(|| stage::<FromF32, ToI32>(DType::F32))
}

/// From f32 to a type that f32 holds, other than e8m0.
pub(super) fn encode(spec: &Spec) -> Stage {
    let nearest = spec.rounding == Rounding::NearestEven;
    let stage = match (spec.target, spec.is_stochastic()) {
        (DType::F32, _) => stage::<FromF32, ToF32>,
        (DType::Bf16, _) if nearest => stage::<FromF32, ToBf16<NEAREST>>,
        (DType::Bf16, false) => stage::<FromF32, ToBf16<DETERMINISTIC>>,
        (DType::Bf16, true) => stage::<FromF32, ToBf16<STOCHASTIC>>,
        (DType::F16, _) if nearest => stage::<FromF32, ToF16<NEAREST>>,
        (DType::F16, false) => stage::<FromF32, ToF16<DETERMINISTIC>>,
        (DType::F16, true) => stage::<FromF32, ToF16<STOCHASTIC>>,
        (DType::U8 | DType::I8, false) => stage::<FromF32, ToInteger<8, DETERMINISTIC>>,
        (DType::U8 | DType::I8, true) => stage::<FromF32, ToInteger<8, STOCHASTIC>>,
        (DType::U16 | DType::I16, false) => stage::<FromF32, ToInteger<16, DETERMINISTIC>>,
        (DType::U16 | DType::I16, true) => stage::<FromF32, ToInteger<16, STOCHASTIC>>,
        _ if nearest => stage::<FromF32, ToByte<NEAREST>>,
        (_, false) => stage::<FromF32, ToByte<DETERMINISTIC>>,
        (_, true) => stage::<FromF32, ToByte<STOCHASTIC>>,
    };
    stage(DType::F32)
}

/// Decoding and encoding in one kernel, for the pairs that the benchmark shows to gain from it.
pub(super) fn fused(source: DType, spec: &Spec) -> Option<Stage> {
    let is_byte = |dtype: DType| dtype.is_float() && dtype.bits() <= 8;
    let stage = match (source, spec.target) {
        (DType::Bf16, DType::F32) => stage::<FromBf16, ToF32>,
        (DType::F16, DType::F32) if spec.keeps_infinity(source) => decode,
        (_, DType::F32 | DType::Bf16) if is_byte(source) && spec.keeps_infinity(source) => {
            if spec.target == DType::F32 { decode } else { Stage::new::<ByteToBf16> }
        }
        _ if spec.rounding != Rounding::NearestEven => return None,
        (DType::F16, DType::Bf16) => stage::<FromF16, ToBf16<NEAREST>>,
        (DType::F64, DType::Bf16) => stage::<FromF64<true>, ToBf16<NEAREST>>,
        (DType::F64, DType::F16) => stage::<FromF64<true>, ToF16<NEAREST>>,
        (DType::Bf16, DType::F16) => stage::<FromBf16, ToF16<NEAREST>>,
        (DType::Bf16, target) if is_byte(target) && target != DType::E8M0 => {
            stage::<FromBf16, ToByte<NEAREST>>
        }
        _ => return None,
    };
    Some(stage(source))
}

/// As `fused`, with the packing or unpacking of FP4 in the same kernel.
pub(super) fn fused_with_nibbles(source: DType, spec: &Spec) -> Option<Stage> {
    let stage = match (source, spec.target) {
        (DType::E2M1Packed, DType::F32) => Stage::new::<Unpacking<Convert<FromByte, ToLanes>>>,
        (DType::E2M1Packed, DType::Bf16) => Stage::new::<Unpacking<ByteToBf16>>,
        _ if spec.rounding != Rounding::NearestEven => return None,
        (DType::F32, DType::E2M1Packed) => Stage::new::<Packing<Convert<FromF32, ToByte<NEAREST>>>>,
        (DType::Bf16, DType::E2M1Packed) => {
            Stage::new::<Packing<Convert<FromBf16, ToByte<NEAREST>>>>
        }
        _ => return None,
    };
    Some(stage(source))
}
