//! Between FP4 codes one to a byte and two to a byte.

use fearless_simd::prelude::*;

use super::Spec;
use super::stage::{Kernel, Widths};
use crate::dtype::DType;
use crate::simd::{Output, each, load};

#[derive(Clone, Copy)]
pub(super) struct Pack;

impl Kernel for Pack {
    const WIDTHS: Widths = Widths::new([8, 0], false, 4);
    const STEP: usize = 2;

    fn new(_: DType, _: &Spec) -> Self {
        Self
    }

    #[inline(always)]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], mut output: Output<'_>) {
        let [low, high] = each!(i in 2 => {
            let pairs: S::u16s = load(simd, inputs[0], i);
            pairs | (pairs >> 4)
        });
        output.store(simd, 0, low.narrow(high));
    }
}

/// Leaves the neighbour in the high nibble of even elements, where decoders ignore it.
#[derive(Clone, Copy)]
pub(super) struct Unpack;

impl Kernel for Unpack {
    const WIDTHS: Widths = Widths::new([4, 0], false, 8);
    const STEP: usize = 2;

    fn new(_: DType, _: &Spec) -> Self {
        Self
    }

    #[inline(always)]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], mut output: Output<'_>) {
        let pairs: S::u8s = load(simd, inputs[0], 0);
        let (low, high) = pairs.interleave(pairs >> 4);
        output.store(simd, 0, low);
        output.store(simd, 1, high);
    }
}
