//! Operands with one value for each group of elements, and blocks that keep groups whole.

use std::ops::Range;

use crate::kernel::SCALE_RUN;

/// Which group each element of a row-major array belongs to. Groups are numbered in row-major order.
#[derive(Clone, Copy)]
pub(crate) struct Grouping {
    /// The elements of a row, if groups are tiles of a matrix. Otherwise they are consecutive runs.
    columns: Option<usize>,
    tile_rows: usize,
    /// The consecutive elements of a group. The last one in a row may be shorter.
    pub width: usize,
    /// The values that an operand has for each group.
    values: usize,
}

impl Grouping {
    pub const fn runs(width: usize) -> Self {
        Self { columns: None, tile_rows: 1, width, values: 1 }
    }

    /// Tiles of `[rows, width]` over a matrix of `len` elements, which is not empty.
    pub fn tiles(len: usize, columns: usize, [tile_rows, width]: [usize; 2]) -> Self {
        if columns <= width {
            Self::runs(tile_rows.saturating_mul(columns).min(len))
        } else if columns == len || tile_rows == 1 && columns.is_multiple_of(width) {
            Self::runs(width)
        } else {
            Self { columns: Some(columns), tile_rows, width, values: 1 }
        }
    }

    /// For an operand with several `values` for each group.
    pub const fn with_values(self, values: usize) -> Self {
        Self { values, ..self }
    }

    /// An operand's values for the groups of a block.
    #[inline]
    pub fn values(self, block: &Range<usize>) -> Range<usize> {
        let groups = self.groups(block);
        groups.start * self.values..groups.end * self.values
    }

    /// At least as many values as an operand has for a block of `len` elements.
    pub fn most_values(grouping: Option<Self>, len: usize) -> usize {
        grouping.map_or(len, |grouping| len.max(len.div_ceil(grouping.width) * grouping.values))
    }

    /// Whether the groups are consecutive runs of `width` elements.
    pub fn is_runs_of(self, width: usize) -> bool {
        self.columns.is_none() && self.width == width
    }

    /// The groups of a block.
    #[inline]
    pub fn groups(self, block: &Range<usize>) -> Range<usize> {
        let group = |position: usize| match self.columns {
            None => position / self.width,
            Some(columns) => {
                let band = position / columns / self.tile_rows;
                band * columns.div_ceil(self.width) + position % columns / self.width
            }
        };
        group(block.start)..group(block.end - 1) + 1
    }

    /// The parts of a block within which groups follow each other: where each lies in the block,
    /// and its first group among the block's.
    #[inline]
    pub fn rows(self, block: &Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let (len, columns) = (block.len(), self.columns.unwrap_or(block.len()));
        let per_row = if len > columns { columns.div_ceil(self.width) } else { 0 };
        // A block of several rows lies in one band of tiles, or starts with one.
        cut(0..len, columns)
            .enumerate()
            .map(move |(row, part)| (part, row / self.tile_rows * per_row))
    }

    /// The parts of a block within one group each, with that group among the block's.
    pub fn parts(
        self,
        block: &Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        self.rows(block).flat_map(move |(row, first)| cut(row, self.width).zip(first..))
    }

    /// The elements of a row, or of a group where there are no tiles. No block starts within one,
    /// unless it is longer than a block.
    fn row(self) -> usize {
        self.columns.unwrap_or(self.width)
    }

    /// The elements of a whole group.
    pub fn size(self) -> usize {
        self.tile_rows.saturating_mul(self.width)
    }

    /// Whether all groups start at multiples of `count` elements.
    pub fn starts_at_multiples_of(self, count: usize) -> bool {
        self.row().is_multiple_of(count) && self.width.is_multiple_of(count)
    }

    /// Whether the blocks of [`Cuts::of_groups`] have one group for each `SCALE_RUN` elements.
    pub fn has_aligned_groups(self) -> bool {
        self.row().is_multiple_of(SCALE_RUN) || self.row() >= OWN_BLOCK
    }
}

/// A row this long gets a block of its own if it would put the next row's groups out of step.
const OWN_BLOCK: usize = 512;

/// The elements that a thread takes at a time, or about that.
pub(super) const TASK: usize = 1 << 17;

/// Lengths that cut a row-major job the same way whatever its layout. A task is cut into spans, a
/// span into runs of rows, and those into blocks.
#[derive(Clone, Copy)]
pub(crate) struct Cuts {
    pub(super) task: usize,
    /// A span holds whole groups.
    pub(super) span: usize,
    /// The elements of a run of whole rows. No block crosses its end.
    pub(super) rows: usize,
    /// The most elements of a block. Only a longer row has several.
    pub(super) block: usize,
    /// Whether each span is read twice, so that the next one should arrive meanwhile.
    pub(super) surveyed: bool,
}

impl Cuts {
    /// Blocks of `block` elements, a power of two.
    pub const fn even(block: usize) -> Self {
        Self { task: TASK, span: block, rows: block, block, surveyed: false }
    }

    /// Blocks of any length, and tasks of a number of them.
    pub(super) const fn of_blocks(block: usize, per_task: usize) -> Self {
        Self { task: block * per_task, ..Self::even(block) }
    }

    /// Blocks that hold whole groups, or lie within one long group. A block fits in `room`
    /// elements, even with each row padded to a multiple of `padding`. `room` is a power of two
    /// from 128 on.
    pub fn of_groups(grouping: Grouping, room: usize, padding: usize) -> Self {
        let row = grouping.row();
        let fitting = match row.is_multiple_of(SCALE_RUN) || row < OWN_BLOCK {
            true => (room / row.next_multiple_of(padding)).max(1),
            false => 1,
        };
        let (span, rows) = match fitting / grouping.tile_rows {
            0 => (grouping.tile_rows.saturating_mul(row), fitting * row),
            bands => (bands * grouping.tile_rows * row, bands * grouping.tile_rows * row),
        };
        Self { task: (TASK / span).max(1) * span, span, rows, block: room, surveyed: false }
    }

    /// The same for a job that [surveys](super::Task::survey) each span.
    pub fn surveyed(self) -> Self {
        Self { surveyed: true, ..self }
    }

    /// The most elements that a block of a job on `len` has.
    pub fn longest(self, len: usize) -> usize {
        self.block.min(self.rows).min(len)
    }
}

/// `range` in pieces of `step`.
#[inline]
pub(crate) fn cut(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { mut start, end } = range;
    std::iter::from_fn(move || {
        let piece = start..start + step.min(end - start);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}
