//! The public operations and their options.

mod arithmetic;
#[doc(hidden)]
pub mod backend;
mod cast;
mod exact;
mod fma;
mod iter;
mod loss;
mod math;
mod measure;
#[doc(hidden)]
#[allow(missing_docs, clippy::missing_errors_doc)]
pub mod optim;
mod options;
mod planes;
mod quantize;
mod reduce;
mod runs;
mod search;

pub use arithmetic::{Arithmetic, Multiply, Operator, add, divide, multiply, subtract};
pub use cast::{Cast, cast};
pub use fma::{Fma, fma};
pub use iter::Iter;
pub use loss::Loss;
pub use math::*;
use options::Options;
pub use quantize::{
    Dequantize, Quantize, Quantized, ScaleRule, Scheme, amax, fake_quantize, quantize,
};
pub use reduce::{Reduce, mean, sum, vecdot};
pub use search::{Search, search};
