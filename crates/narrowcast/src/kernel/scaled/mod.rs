//! Kernels for elements that share a scale: their largest magnitude, their quotients, their error.
//!
//! These use vectors of fixed widths on every instruction set, which fixes the order of their sums.

mod errors;
mod groups;
mod maxima;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, u8x64};

pub(crate) use self::errors::{Elements, errors, keep_better};
pub(crate) use self::groups::{Groups, moderate};
pub(crate) use self::maxima::{maxima, raise_to_finite_maxima};

/// Blocks of values are padded with zeros to a multiple of this: four of the largest groups.
pub(crate) const PADDING: usize = 128;

const LANES: usize = 16;

/// Sixteen f32 values, at any alignment.
type Chunk = [u8; 4 * LANES];

#[cfg_attr(optimized, inline(always))]
fn lanes<S: Simd>(simd: S, chunk: &Chunk) -> f32x16<S> {
    u8x64::load_array_ref(simd, chunk).bitcast()
}

/// Folds four vectors of four lanes to one lane each, by halves.
macro_rules! fold {
    ($quarters:expr, |$low:ident, $high:ident| -> $vector:ty $body:block) => {{
        let [even, odd]: [$vector; 2] = each!(i in 2 => {
            let ($low, $high) = $quarters[i].interleave($quarters[i + 2]);
            $body
        });
        let ($low, $high) = even.interleave(odd);
        let folded: $vector = $body;
        folded
    }};
}
use fold;
