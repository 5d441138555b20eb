//! Generic code cannot name a register type, so values cross over as bytes, which costs nothing.
#![allow(unsafe_code)]

use bytemuck::Pod;
use fearless_simd::prelude::*;

#[cfg_attr(optimized, inline(always))]
pub(super) fn from_register<S: Simd, V: Bytes<Bytes = S::u8s>, R: Pod>(simd: S, register: R) -> V {
    assert!(const { size_of::<R>() == S::u8s::LEN });
    // SAFETY: the register is as long as a vector, and has no padding.
    unsafe { super::memory::read(simd, (&raw const register).cast()) }
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn register<V: Bytes, R: Pod>(vector: V) -> R {
    assert!(const { size_of::<V>() == size_of::<R>() });
    // SAFETY: a vector has no padding, and the register may hold any bits.
    unsafe { std::mem::transmute_copy(&vector) }
}
