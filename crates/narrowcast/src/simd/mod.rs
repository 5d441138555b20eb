//! Instruction sets. Intrinsics live only in this module.

mod directed;
mod environment;
mod f16;
mod isa;
mod memory;
pub(crate) mod pack;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod register;
mod steps;
mod tables;

pub(crate) use directed::{has_directed_rounding, neighbours};
pub(crate) use environment::DefaultEnvironment;
pub(crate) use f16::{f16_mode, narrow_f16, surely_converts_f16, widen_f16};
pub use isa::Isa;
pub(crate) use isa::{Token, baseline, dispatch};
pub(crate) use memory::{
    Input, LINE, Output, PAGE, PREFETCH, READ_AHEAD, StoreFence, Stores, align_stack, load,
    load_half, load_window, prefetch, prefetch_ahead, window_bytes,
};
pub(crate) use steps::{Braid, INPUTS, MAX_BLOCK, Width, for_each_line, for_each_step};
pub(crate) use tables::{
    ByteTable, look_up_bytes, look_up_in_blocks, look_up_nibbles, look_up_wide_nibbles,
    look_up_words,
};

/// The elements of a kernel's step in f32 lanes. A step has as many as a vector has bytes, so that
/// a type of any whole number of bytes fills whole vectors.
pub(crate) type Singles<S> = [<S as fearless_simd::Simd>::f32s; 4];

/// The same in f64 lanes.
pub(crate) type Doubles<S> = [<S as fearless_simd::Simd>::f64s; 8];

/// Whether this is the portable code, which has no shuffle of bytes and no fused multiply-add.
pub(crate) const fn is_portable<S: fearless_simd::Simd>() -> bool {
    !cfg!(target_arch = "aarch64") && <S::u8s as fearless_simd::SimdBase<S>>::LEN == 16
}

/// Marks a path as rare, so that its constants stay out of the registers.
#[cold]
#[inline(always)]
pub(crate) fn rarely() {}

/// An array of `$body` for each index. Unlike `array::from_fn` it involves no closure, which would
/// lose the instruction set wherever it was not inlined.
macro_rules! each {
    ($index:ident in [$($value:literal),+] => $body:expr) => {
        [$({
            let $index: usize = $value;
            $body
        }),+]
    };
    ($index:ident in 2 => $body:expr) => { $crate::simd::each!($index in [0, 1] => $body) };
    ($index:ident in 4 => $body:expr) => { $crate::simd::each!($index in [0, 1, 2, 3] => $body) };
    ($index:ident in 8 => $body:expr) => { $crate::simd::each!($index in [0, 1, 2, 3, 4, 5, 6, 7] => $body) };
}
pub(crate) use each;
