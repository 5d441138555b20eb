//! Between FP4 codes one to a byte and two to a byte, around another kernel.

use fearless_simd::prelude::*;

use super::Spec;
use super::stage::{Kernel, Widths};
use crate::dtype::DType;
use crate::simd::{Output, each, load};

/// Leaves bytes as they are.
#[derive(Clone, Copy)]
pub(super) struct Same;

impl Kernel for Same {
    const WIDTHS: Widths = Widths::new([8, 0], false, 8);

    fn new(_: DType, _: &Spec) -> Self {
        Self
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], output: Output<'_>) {
        output.store(simd, [load::<S, S::u8s>(simd, inputs[0], 0)]);
    }
}

/// Packs the output of a kernel that takes no noise.
#[derive(Clone, Copy)]
pub(super) struct Packing<K>(K);

impl<K: Kernel> Kernel for Packing<K> {
    const WIDTHS: Widths = Widths { output: 4, ..K::WIDTHS };
    const STEP: usize = 2;

    fn new(source: DType, spec: &Spec) -> Self {
        Self(K::new(source, spec))
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], output: Output<'_>) {
        let [low, high] = each!(half in 2 => {
            let mut codes = S::u8s::splat(simd, 0);
            self.0.step(simd, each!(i in 2 => &inputs[i][half * inputs[i].len() / 2..][..inputs[i].len() / 2]), &[], Output::register(codes.as_mut_slice()));
            let pairs: S::u16s = codes.bitcast();
            pairs | (pairs >> 4)
        });
        output.store(simd, [low.narrow(high)]);
    }
}

/// Unpacks the input of a kernel that has one, and no noise. Even elements keep their neighbour in the high nibble,
/// which decoders ignore.
#[derive(Clone, Copy)]
pub(super) struct Unpacking<K>(K);

impl<K: Kernel> Kernel for Unpacking<K> {
    const WIDTHS: Widths = Widths { inputs: [4, 0], ..K::WIDTHS };
    const STEP: usize = 2;

    fn new(source: DType, spec: &Spec) -> Self {
        Self(K::new(source, spec))
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], mut output: Output<'_>) {
        let pairs: S::u8s = load(simd, inputs[0], 0);
        let (codes, len): ([S::u8s; 2], _) =
            (pairs.interleave(pairs >> 4).into(), output.bytes().len() / 2);
        each!(half in 2 => self.0.step(simd, [codes[half].as_slice(), &[]], &[], output.part(half * len, len)));
    }
}
