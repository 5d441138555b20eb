//! Exact values of any size, and how they are rounded once.
//!
//! Every sum ends here. So does all arithmetic on the wide types, which f32 does not hold. For
//! those, this plain code takes the place of kernels.

mod elementwise;
mod fixed;
mod number;
mod round;
mod sum;

pub(super) use self::elementwise::{Formula, compute};
pub(super) use self::number::{Number, Numbers};
pub(super) use self::round::{Rounder, summing_sign};
pub(super) use self::sum::ExactSum;
