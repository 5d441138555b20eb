//! The documented rules, computed slowly and exactly.
//!
//! A value is a big integer times a power of two, and its neighbours in a format are found by
//! search. From narrowcast this takes only the enums that name types, modes and schemes.

mod arithmetic;
mod exact;
mod formats;
mod levels;
mod noise;
mod place;
mod quantize;

pub use arithmetic::Operation;
pub use exact::Value;
pub use formats::{Float, Integer, Kind, decode, float, kind, width};
pub use levels::{Group, LevelScheme};
pub use noise::{SplitMix64, noise};
pub use place::{Outcome, Place, nearest};
pub use quantize::{BlockCodec, global_scale, mx_scale, nvfp4_scale, q8_scale, quotient_scale};
