//! How a task gets the random bits of its blocks.

use narrowcast_core::Rounding;
use narrowcast_core::raw::Noise;

use crate::kernel::{Draws, Spec, noise};
use crate::simd::Isa;
use crate::view::Walk;

/// The buffer that `deal` needs for blocks within `limit`: a pair of elements across two pages.
const PAIR_BYTES: usize = 4;

/// Deals a stochastic job's bits by position. For any other job it deals none.
#[derive(Clone, Copy)]
pub(crate) struct Dealer<'a> {
    isa: Isa,
    source: Option<(Noise, &'a Walk)>,
}

impl<'a> Dealer<'a> {
    pub fn new(spec: &Spec, indices: Option<&'a Walk>) -> Self {
        let generator = match spec.rounding {
            Rounding::Stochastic { seed } => Some(Noise::new(seed)),
            _ => None,
        };
        Self { isa: spec.isa, source: generator.zip(indices) }
    }

    /// The bytes of buffer for each element of a block within `limit`, and beyond those.
    pub fn buffer(self) -> (usize, usize) {
        match self.source {
            None => (0, 0),
            Some((_, indices)) if indices.has_long_rows(1) => (0, PAIR_BYTES),
            Some(_) => (2, 0),
        }
    }

    /// Bits that a kernel can make itself from `position` on, with what is left of the row and of
    /// the generator's page.
    #[inline]
    fn counted(self, position: usize) -> Option<(Draws<'static>, usize, usize)> {
        let (generator, indices) = self.source.filter(|(_, indices)| indices.has_long_rows(1))?;
        let (first, row) = indices.run(position);
        let (draws, page) = Draws::counted(generator, first as u64);
        Some((draws, row, page))
    }

    /// The longest block that can start at `position`. It never splits a byte of packed elements.
    #[inline]
    pub fn limit(self, position: usize) -> usize {
        self.counted(position).map_or(usize::MAX, |(_, row, page)| row.min((page & !1).max(2)))
    }

    /// The bits of `len` elements from `position`. Two bytes of buffer for each are always enough.
    #[inline]
    pub fn deal(self, position: usize, len: usize, buffer: &mut [u8]) -> Draws<'_> {
        let Some((generator, indices)) = self.source else { return Draws::NONE };
        if let Some((draws, row, page)) = self.counted(position)
            && len <= row.min(page)
        {
            return draws;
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
        Draws::Stored(buffer)
    }
}
