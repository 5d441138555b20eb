//! The noise of a run of elements: the random bits of their stochastic rounding.

use fearless_simd::prelude::*;
use narrowcast_core::raw::Noise;

use crate::simd::{Isa, dispatch, load};

/// The elements of a page of the generator.
const PAGE: u64 = 1 << 33;

/// Where the bits of a block's elements come from.
#[derive(Clone, Copy)]
pub(crate) enum BlockNoise<'a> {
    /// Two bytes for each element.
    Stored(&'a [u8]),
    /// Made in the kernel, for consecutive elements of one page from `first` on.
    Counted { page: Noise, first: u64 },
}

impl<'a> BlockNoise<'a> {
    /// For a mode that takes none.
    pub const NONE: Self = Self::Stored(&[]);

    /// The noise of the elements from `first` on, and how many elements are left in its page.
    pub fn counted(noise: Noise, first: u64) -> (Self, usize) {
        let left = usize::try_from(PAGE - first % PAGE).unwrap_or(usize::MAX);
        (Self::Counted { page: noise.page((first / PAGE) as u32), first: first % PAGE }, left)
    }

    /// Without the first `count` elements.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        match self {
            Self::Stored(bytes) => Self::Stored(bytes.get(2 * count..).unwrap_or_default()),
            Self::Counted { page, first } => Self::Counted { page, first: first + count as u64 },
        }
    }

    /// The bits of element `index`, or 0 where there are none.
    pub fn at(self, index: usize) -> u16 {
        match self.skip(index) {
            Self::Stored(bytes) => bytes.first_chunk().map_or(0, |&bits| u16::from_le_bytes(bits)),
            Self::Counted { page, first } => page.at(first),
        }
    }
}

/// Three of the widest vectors, for a step that starts within a pair.
#[repr(align(64))]
pub(super) struct StepBuffer([u8; 3 * 64]);

impl StepBuffer {
    pub const EMPTY: Self = Self([0; _]);
}

/// Hands a kernel the bits of each step.
pub(super) struct StepNoise<'a, S: Simd> {
    stored: Option<&'a [u8]>,
    /// What [`Noise::pair`] starts from, for the first pairs.
    counters: S::u32s,
    key: S::u32s,
    odd: bool,
}

impl<'a, S: Simd> StepNoise<'a, S> {
    #[cfg_attr(optimized, inline(always))]
    pub fn new(simd: S, noise: BlockNoise<'a>) -> Self {
        let (stored, [start, key], first) = match noise {
            BlockNoise::Stored(bytes) => (Some(bytes), [0; 2], 0),
            BlockNoise::Counted { page, first } => (None, page.keys, first),
        };
        let pairs = S::u32s::from_fn(simd, |lane| lane as u32) + (first / 2) as u32;
        let key = S::u32s::splat(simd, key);
        Self { stored, counters: pairs * Noise::STEP + start, key, odd: first % 2 == 1 }
    }

    /// The bits of as many elements as a vector has bytes, from an even `start`.
    #[cfg_attr(optimized, inline(always))]
    pub fn step<'b>(&'b self, start: usize, buffer: &'b mut StepBuffer) -> &'b [u8] {
        let len = S::u8s::LEN;
        if let Some(bytes) = self.stored {
            return &bytes[2 * start..][..2 * len];
        }
        let counters = self.counters + ((start / 2) as u32).wrapping_mul(Noise::STEP);
        self.hash(counters, 0, buffer);
        self.hash(counters, 1, buffer);
        if !self.odd {
            return &buffer.0[..2 * len];
        }
        self.hash(counters, 2, buffer);
        &buffer.0[2..][..2 * len]
    }

    /// In place of `step`, the bits of the next vector of pairs. The first index must be even.
    #[cfg_attr(optimized, inline(always))]
    pub fn take_pairs(&mut self, simd: S) -> S::u32s {
        if let Some(bytes) = self.stored {
            self.stored = Some(&bytes[S::u8s::LEN..]);
            return load(simd, bytes, 0);
        }
        let pairs = self.pairs(self.counters);
        self.counters += Noise::STEP.wrapping_mul(S::u32s::LEN as u32);
        pairs
    }

    #[cfg_attr(optimized, inline(always))]
    fn hash(&self, counters: S::u32s, vector: usize, buffer: &mut StepBuffer) {
        let pairs = self.pairs(counters + Noise::STEP.wrapping_mul((vector * S::u32s::LEN) as u32));
        pairs.to_bytes().store_slice(&mut buffer.0[vector * S::u8s::LEN..][..S::u8s::LEN]);
    }

    /// [`Noise::pair`] for one vector of counters. The compiler would vectorise `pair` badly here.
    #[cfg_attr(optimized, inline(always))]
    fn pairs(&self, counters: S::u32s) -> S::u32s {
        let hash = ((counters ^ (counters >> 16)) * Noise::MULTIPLIERS[0]) ^ self.key;
        let hash = (hash ^ (hash >> 15)) * Noise::MULTIPLIERS[1];
        hash ^ (hash >> 16)
    }
}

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
            let len = ((rest.len() / 4 * 2) as u64).min(PAGE - index % PAGE);
            let (run, rest) = rest.split_at_mut(2 * len as usize);
            let (page, pair) = (noise.page((index / PAGE) as u32), (index / 2) as u32);
            for (step, bits) in run.as_chunks_mut().0.iter_mut().enumerate() {
                *bits = page.pair(pair.wrapping_add(step as u32)).to_le_bytes();
            }
            (index, bytes) = (index.wrapping_add(len), rest);
        }
        let last = stride.checked_mul(bytes.len() as u64 / 2).and_then(|span| span.checked_add(index));
        if last.is_none_or(|last| last >> 32 != index >> 32) {
            return singly(noise, index, stride, bytes);
        }
        // Within half a page, lanes of 32 bits hold all that changes.
        let (page, upper) = (noise.page((index / PAGE) as u32), (index >> 32 << 31) as u32);
        let mut lower = index as u32;
        for bits in bytes.as_chunks_mut().0 {
            *bits = ((page.pair(upper | lower >> 1) >> (16 * (lower & 1))) as u16).to_le_bytes();
            lower = lower.wrapping_add(stride as u32);
        }
    });
}

#[inline(always)]
fn singly(noise: Noise, mut index: u64, stride: u64, bytes: &mut [u8]) {
    for bits in bytes.as_chunks_mut().0 {
        *bits = noise.at(index).to_le_bytes();
        index = index.wrapping_add(stride);
    }
}
