//! A view as a sequence of contiguous blocks: in place where the memory allows, else as copies.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::cells::Cells;
use super::copy::{copy, swap_bytes};
use super::{Shuffle, Sink, View, Walk};
use crate::dtype::DType;
use crate::simd::{Isa, LINE, PREFETCH, Stores};

/// A view's elements in the order of a loop.
#[derive(Clone)]
pub(crate) struct Source<'a> {
    cells: Cells,
    start: usize,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> Source<'a> {
    /// `walk` visits only elements of `view`.
    pub(super) fn new(view: &View<'a>, walk: Walk) -> Self {
        let cells = Cells::new(view, walk);
        Self { len: cells.len(), cells, start: 0, memory: PhantomData }
    }

    pub fn row_major(view: &View<'a>) -> Self {
        Self::new(view, Walk::row_major(view.layout()))
    }

    /// Makes position 0 the one that is `start` now.
    pub fn skip(self, start: usize) -> Self {
        Self { start, ..self }
    }

    /// If `sink` is this very memory, makes every block a copy, which writing cannot disturb.
    pub fn detach_from(&mut self, sink: &mut Sink<'_>) {
        if self.len > 0 && sink.len() > 0 && self.cells.run(0).0 == sink.cells.run(0).0 {
            self.cells.direct = false;
            sink.in_place = true;
        }
    }

    pub fn dtype(&self) -> DType {
        self.cells.dtype
    }

    pub fn len(&self) -> usize {
        self.len - self.start
    }

    /// Whether every block can be used where it lies.
    pub fn is_contiguous(&self) -> bool {
        self.cells.is_contiguous()
    }

    /// Whether rows are long enough to be blocks, and can be used where they lie.
    pub fn has_long_rows(&self) -> bool {
        self.cells.has_long_rows()
    }

    pub fn row_len(&self) -> usize {
        self.cells.row_len()
    }

    /// After how many elements all repeats, if the outermost axis is broadcast.
    pub fn period(&self) -> Option<usize> {
        let outermost = self.cells.walk.axes.last().filter(|axis| axis.stride == 0)?;
        Some(self.len / outermost.len)
    }

    /// How far ahead of a byte of a long row to prefetch: along the row, or in a later one.
    pub fn prefetch_distance(&self) -> isize {
        let row = (self.cells.walk.axes[0].len * self.dtype().unit()) as isize;
        match self.cells.walk.axes.get(1) {
            Some(rows) if row <= 2 * PREFETCH => {
                (rows.stride as isize).wrapping_mul(1 + PREFETCH / row)
            }
            _ => PREFETCH,
        }
    }

    /// The address of `position`, for a prefetch, if neighbours there lie side by side.
    pub fn address(&self, position: usize) -> Option<*const u8> {
        let dense = self.cells.walk.axes[0].stride == self.dtype().unit() as i64;
        dense.then(|| self.cells.run(self.start + position).0.cast_const())
    }

    /// What reads blocks on one thread.
    pub fn reader(&self, isa: Isa) -> Reader<'_> {
        /// For fewer elements, working out a shuffle takes longer than it saves.
        const WORTH_SHUFFLING: usize = 1 << 11;
        let is_worth = self.len >= WORTH_SHUFFLING && !self.has_long_rows();
        let shuffle =
            is_worth.then(|| Shuffle::new(isa, self.dtype().unit(), &self.cells.walk.axes));
        Reader { isa, source: self, shuffle: shuffle.flatten() }
    }

    /// The bytes from `position` on that can be used where they lie, which may be none.
    #[inline]
    pub fn in_place(&self, position: usize) -> &'a [u8] {
        if self.cells.direct { self.row(position) } else { &[] }
    }

    /// The bytes from `position` to the end of its row. The source [has long rows](Self::has_long_rows).
    #[inline]
    pub fn row(&self, position: usize) -> &'a [u8] {
        assert!(self.start + position < self.len && self.cells.direct);
        let (address, run) = self.cells.run(self.start + position);
        // SAFETY: contiguous elements of the view, which no sink writes.
        unsafe { std::slice::from_raw_parts(address, self.dtype().bytes(run)) }
    }
}

pub(crate) struct Reader<'a> {
    isa: Isa,
    source: &'a Source<'a>,
    shuffle: Option<Shuffle>,
}

impl Reader<'_> {
    /// The bytes of the elements of `range`, in place or in `buffer`, which then needs a cache line
    /// to spare.
    #[inline]
    pub fn read<'b>(&'b self, range: Range<usize>, buffer: &'b mut [u8]) -> &'b [u8] {
        let Self { isa, source, ref shuffle } = *self;
        let (cells, start, len) = (&source.cells, source.start + range.start, range.len());
        assert!(start + len <= source.len);
        let (size, bytes) = (cells.dtype.unit(), cells.dtype.bytes(len));
        let (address, run) = cells.run(start);
        if cells.direct && run >= len {
            // SAFETY: contiguous elements of the view, which no sink writes.
            return unsafe { std::slice::from_raw_parts(address, bytes) };
        }
        assert!(buffer.len() >= bytes + LINE);
        cells.matrices(start..start + len, buffer, |strided, packed, shape| {
            // SAFETY: elements of the view, and a part of the buffer.
            unsafe {
                match shuffle {
                    Some(shuffle) => shuffle.gather(strided, packed, shape),
                    None => copy(isa, size, strided, packed, shape, Stores::Cached),
                }
            }
        });
        let buffer = &mut buffer[..bytes];
        if cells.swapped {
            swap_bytes(isa, size, buffer);
        }
        buffer
    }
}
