//! Conversions from and to the `half` crate's types. They keep every bit.

use super::convert::lossless;
use super::{Bf16, F16};

lossless! {
    half::bf16 => Bf16, |value| Self::from_bits(half::bf16::to_bits(value));
    half::f16 => F16, |value| Self::from_bits(half::f16::to_bits(value));
    Bf16 => half::bf16, |value| Self::from_bits(Bf16::to_bits(value));
    F16 => half::f16, |value| Self::from_bits(F16::to_bits(value));
}
