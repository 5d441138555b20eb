//! The public operations and their options.

mod arithmetic;
pub mod backend;
mod cast;
mod loss;
mod math;
mod measure;
mod options;
mod quantize;

pub use arithmetic::{Arithmetic, Multiply, Operator, add, divide, multiply, subtract};
pub use cast::{Cast, cast};
pub use loss::Loss;
pub use math::{Function, Math, abs, exp, exp2, isnan, log, log2, sqrt, tanh};
pub(crate) use options::Options;
pub use quantize::{Dequantize, Quantize, Quantized, ScaleRule, Scheme, amax, quantize};
