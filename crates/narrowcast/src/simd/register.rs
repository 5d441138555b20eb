//! Generic code cannot name a register type, so values cross over as bytes, which costs nothing.

use bytemuck::Pod;
use fearless_simd::prelude::*;

#[cfg_attr(optimized, inline(always))]
pub(super) fn from_register<S: Simd, V: Bytes<Bytes = S::u8s>>(simd: S, register: impl Pod) -> V {
    super::load(simd, bytemuck::bytes_of(&register), 0)
}

#[inline(always)]
pub(super) fn register<R: Pod>(lanes: &[impl Pod]) -> R {
    bytemuck::pod_read_unaligned(bytemuck::must_cast_slice(lanes))
}
