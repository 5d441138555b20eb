//! Instruction sets. Intrinsics live only in this module.

mod environment;
mod f16;
mod isa;
mod memory;
pub(crate) mod pack;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod register;
mod steps;

pub(crate) use environment::DefaultEnvironment;
pub(crate) use f16::{narrow_f16, widen_f16};
pub use isa::Isa;
pub(crate) use isa::{Token, dispatch};
pub(crate) use memory::{
    LINE, Output, PREFETCH, align_stack, load, look_up, prefetch, prefetch_ahead,
};
pub(crate) use steps::{Braid, for_each_step};

/// As many f32 lanes as a vector has bytes, so that every type fills whole vectors.
pub(crate) type Group<S> = [<S as fearless_simd::Simd>::f32s; 4];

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
}
pub(crate) use each;
