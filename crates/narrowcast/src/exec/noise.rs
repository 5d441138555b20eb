//! How a task gets the noise of its blocks.

use narrowcast_core::Rounding;
use narrowcast_core::raw::Noise;

use crate::kernel::{BlockNoise, noise};
use crate::simd::Isa;
use crate::view::Walk;

/// The buffer that `take` needs for blocks within `limit`: a pair of elements that lies across
/// the end of a page of the generator, where its keys change.
const PAIR_BYTES: usize = 4;

/// Gives a stochastic job's noise by position. For any other job it gives none.
#[derive(Clone, Copy)]
pub(crate) struct NoiseSupply<'a> {
    isa: Isa,
    source: Option<(Noise, &'a Walk)>,
}

impl<'a> NoiseSupply<'a> {
    pub fn new(isa: Isa, rounding: Rounding, indices: Option<&'a Walk>) -> Self {
        let generator = match rounding {
            Rounding::Stochastic { seed } => Some(Noise::new(seed)),
            _ => None,
        };
        Self { isa, source: generator.zip(indices) }
    }

    /// The buffer that `take` needs: bytes for each element of a block, and further bytes.
    /// `limited` says that blocks keep within `limit`.
    pub fn buffer(self, limited: bool) -> (usize, usize) {
        match self.source {
            None => (0, 0),
            Some((_, indices)) if limited && indices.has_long_rows(1) => (0, PAIR_BYTES),
            Some(_) => (2, 0),
        }
    }

    /// Bits that a kernel can make itself from `position` on, with what is left of the row and of
    /// the generator's page.
    #[inline]
    fn counted(self, position: usize) -> Option<(BlockNoise<'static>, usize, usize)> {
        let (generator, indices) = self.source.filter(|(_, indices)| indices.has_long_rows(1))?;
        let (first, row) = indices.run(position);
        let (noise, page) = BlockNoise::counted(generator, first as u64);
        Some((noise, row, page))
    }

    /// The longest block that can start at `position`. It never splits a byte of packed elements.
    #[inline]
    pub fn limit(self, position: usize) -> usize {
        self.counted(position).map_or(usize::MAX, |(_, row, page)| row.min((page & !1).max(2)))
    }

    /// The bits of `len` elements from `position`. Two bytes of buffer for each are always enough.
    #[inline]
    pub fn take(self, position: usize, len: usize, buffer: &mut [u8]) -> BlockNoise<'_> {
        let Some((generator, indices)) = self.source else { return BlockNoise::NONE };
        if let Some((noise, row, page)) = self.counted(position)
            && len <= row.min(page)
        {
            return noise;
        }
        let buffer = &mut buffer[..2 * len];
        indices.patches(position, len, |done, patch| {
            let rows =
                buffer[2 * done..].chunks_exact_mut(2 * patch.columns.len).take(patch.rows.len);
            for (row, bytes) in (0..).zip(rows) {
                let first = patch.offset.wrapping_add(patch.rows.stride.wrapping_mul(row));
                noise::fill(self.isa, generator, first as u64, patch.columns.stride as u64, bytes);
            }
        });
        BlockNoise::Stored(buffer)
    }
}
