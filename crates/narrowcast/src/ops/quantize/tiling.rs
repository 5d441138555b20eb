//! Which scale an element has, and how a tensor is cut into tasks and blocks along those lines.

use std::ops::Range;

use super::Scheme;
use super::scheme::TILE;
use crate::kernel::scaled::PADDING;

/// The elements of a block. Every group and tile width divides it.
pub(super) const BLOCK: usize = 2048;

const TASK: usize = 1 << 17;

/// A non-empty tensor as a matrix of tiles with one scale each.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    len: usize,
    pub columns: usize,
    pub tile_rows: usize,
    pub tile_columns: usize,
    /// Whether a task may end within a row.
    flat: bool,
}

impl Tiling {
    pub fn new(scheme: Scheme, shape: &[usize]) -> Self {
        let (len, columns) = (shape.iter().product(), shape.last().copied().unwrap_or(1));
        let (tile_rows, tile_columns, flat) = match (scheme, scheme.group()) {
            (_, Some(group)) => (1, group, columns.is_multiple_of(group) || columns == len),
            (Scheme::Fp8Tensor, _) => (1, len, true),
            (Scheme::Fp8Block, _) => (TILE, TILE, false),
            _ => (1, columns, false),
        };
        Self { len, columns: if flat { len } else { columns }, tile_rows, tile_columns, flat }
    }

    pub fn scale_columns(&self) -> usize {
        self.columns.div_ceil(self.tile_columns)
    }

    /// The elements of a row of tiles.
    pub fn band(&self) -> usize {
        self.tile_rows.saturating_mul(self.columns)
    }

    pub fn tasks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        cut(0..self.len, if self.flat { TASK } else { TASK.next_multiple_of(self.band()) })
    }

    /// The blocks of a task or a band. None crosses the end of a row, and a row's last elements,
    /// which take a slower path, have one to themselves.
    pub fn blocks(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = if self.tile_columns == self.columns { PADDING / 2 } else { PADDING };
        cut(range, self.columns).flat_map(move |row| {
            let tail = row.end - row.len() % step;
            cut(row.start..tail, BLOCK).chain(cut(tail..row.end, BLOCK))
        })
    }

    /// The row-major positions of the scales of a block or a task.
    pub fn scales(&self, range: &Range<usize>) -> Range<usize> {
        let scale = |position: usize| {
            position / self.band() * self.scale_columns()
                + position % self.columns / self.tile_columns
        };
        scale(range.start)..scale(range.end - 1) + 1
    }
}

/// `range` in pieces of `step`.
pub(super) fn cut(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(step).map(move |start| start..start + step.min(end - start))
}
