//! bf16, f16, FP8 and FP4: scalar types, casts, strided views, arithmetic and quantization.
//!
//! Every conversion is rounded once and correctly, every instruction set gives the same bits, and
//! bulk work runs at about the speed of a copy.
//!
//! ```
//! use narrowcast::{Bf16, Cast, Multiply, Rounding, ViewMut};
//!
//! let weights = vec![0.1f32; 6];
//! let mut halves = vec![Bf16::from_bits(0); 6];
//! narrowcast::cast(&weights, &mut halves)?;
//!
//! let stochastic = Cast::new().rounding(Rounding::Stochastic { seed: 7 });
//! let loss = stochastic.measure(&weights, &mut halves)?;
//! assert!(loss.max_abs_error() < 0.0005);
//!
//! let mut image = ViewMut::new(&mut halves, [2, 3])?;
//! Multiply::new().scale(1.0 / 255.0).run(&[255u8, 51, 0], &2u8, &mut image)?;
//! assert_eq!(image.get([1, 0])?, 2.0);
//! # Ok::<(), narrowcast::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | hold one number | [`Bf16`], [`F16`], [`E4M3`] and the other scalar types |
//! | convert arrays | [`cast`], [`Cast`], [`Loss`] |
//! | address strided memory | [`View`], [`ViewMut`], [`Layout`], [`Tensor`] |
//! | compute | [`Multiply`], [`Arithmetic`], [`Fma`], [`Math`] |
//! | add up exactly | [`sum`], [`vecdot`], [`Reduce`] |
//! | find the best rows for a query | [`search`], [`Search`] |
//! | quantize with scales | [`quantize`], [`Quantize`], [`Dequantize`], [`Scheme`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `threads` (default) | a thread pool for large inputs |
//! | `half` | `half::f16` and `half::bf16` as elements of every bulk function, and `From` both ways |
//! | `ndarray` | its arrays as inputs and outputs |
//! | `num-traits`, `serde`, `bytemuck` | their traits for the scalar types |
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

#[cfg(target_endian = "big")]
compile_error!("narrowcast's kernels assume a little-endian processor");

mod dtype;
mod element;
mod error;
mod exec;
mod kernel;
mod ops;
mod simd;
mod view;

pub use narrowcast_core::{
    Bf16, E2M1, E2M3, E3M2, E4M3, E4M3Fnuz, E5M2, E5M2Fnuz, E8M0, F16, Format, Mode, Overflow,
    Rounding,
};

pub use crate::dtype::DType;
pub use crate::element::Element;
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::exec::available_threads;
pub use crate::ops::{
    Arithmetic, Cast, Dequantize, Fma, Function, Iter, Loss, Math, Multiply, Operator, Quantize,
    Quantized, Reduce, ScaleRule, Scheme, Search, abs, add, amax, cast, divide, exp, exp2,
    fake_quantize, fma, isnan, log, log2, mean, multiply, quantize, search, sqrt, subtract, sum,
    tanh, vecdot,
};
#[doc(hidden)]
pub use crate::ops::{backend, optim};
pub use crate::simd::Isa;
pub use crate::view::{
    AsView, AsViewMut, Layout, MAX_RANK, Slab, Tensor, View, ViewMut, broadcast_shape,
};
#[doc(hidden)]
pub use crate::view::{Foreign, ForeignInput, ForeignOutput};
