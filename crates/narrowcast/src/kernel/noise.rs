//! The random bits of stochastic rounding, for a run of elements.

use narrowcast_core::raw::Noise;

use crate::simd::{Isa, dispatch};

/// Fills `bytes` with the noise of the elements `first`, `first + stride` and so on.
pub(crate) fn fill(isa: Isa, noise: Noise, first: u64, stride: u64, bytes: &mut [u8]) {
    dispatch!(isa, _simd => {
        let (mut index, mut bytes) = (first, bytes);
        while stride == 1 && bytes.len() >= 6 {
            // Whole pairs share a hash. They run to the end of the generator's page.
            let single = 2 * (index % 2) as usize;
            let (odd, rest) = bytes.split_at_mut(single);
            singly(noise, index, 1, odd);
            index = index.wrapping_add(index % 2);
            let (page, pair) = (noise.page((index >> 33) as u32), (index >> 1) as u32);
            let pairs = ((rest.len() / 4) as u64).min((1 << 32) - u64::from(pair));
            let (run, rest) = rest.split_at_mut(4 * pairs as usize);
            for (bits, step) in run.as_chunks_mut().0.iter_mut().zip(0..u32::MAX) {
                *bits = page.pair(pair.wrapping_add(step)).to_le_bytes();
            }
            (index, bytes) = (index.wrapping_add(2 * pairs), rest);
        }
        singly(noise, index, stride, bytes);
    });
}

#[inline(always)]
fn singly(noise: Noise, mut index: u64, stride: u64, bytes: &mut [u8]) {
    for bits in bytes.as_chunks_mut().0 {
        *bits = noise.at(index).to_le_bytes();
        index = index.wrapping_add(stride);
    }
}
