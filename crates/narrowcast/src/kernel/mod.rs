//! Kernels over contiguous blocks: generic over the instruction set, and safe.
//!
//! Types of at most 16 bits, and f32, pass through f32 lanes and round in 16-bit lanes. The wider
//! ones pass through f64 lanes.

mod arithmetic;
mod convert;
mod decode;
pub(crate) mod divide;
mod double;
mod encode;
mod exact;
mod grid;
mod integer;
mod lookup;
pub(crate) mod loss;
mod nibbles;
pub(crate) mod noise;
mod pipeline;
mod round;
pub(crate) mod scaled;
mod stage;
mod wide;

pub(crate) use arithmetic::Operation;
pub(crate) use lookup::{TABLE_LEN, Table};
pub(crate) use noise::Draws;
pub(crate) use pipeline::{Pipeline, Spec};
pub(crate) use stage::Io;
