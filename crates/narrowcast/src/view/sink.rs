//! Writing a view block by block: in place where the memory allows, else by way of a buffer.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::cells::Cells;
use super::copy::{copy, swap_bytes};
use super::walk::LONG_ROW;
use super::{ViewMut, Walk};
use crate::dtype::DType;
use crate::simd::{Isa, LINE, Output, StoreFence, Stores, prefetch};

/// In rows of fewer bytes, the cache lines at their ends outweigh the gain of streaming stores.
const STREAMED_ROW: usize = 2048;

/// Writes a range of a view's positions, from front to back, each once.
pub(crate) struct Sink<'a> {
    pub(super) cells: Cells,
    range: Range<usize>,
    /// The positions of a block that is in a buffer, and not yet in the view.
    buffered: Range<usize>,
    pub(super) in_place: bool,
    stores: Stores,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Sink<'a> {
    /// `walk` visits only elements of `view`, each at most once.
    pub(super) fn new(view: &'a mut ViewMut<'_>, walk: Walk) -> Self {
        let cells = Cells::new(&view.view, walk);
        let (range, stores) = (0..cells.len(), Stores::Cached);
        Self { cells, range, buffered: 0..0, in_place: false, stores, memory: PhantomData }
    }

    pub fn row_major(view: &'a mut ViewMut<'_>) -> Self {
        let walk = Walk::row_major(view.layout());
        Self::new(view, walk)
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// The next position to be written.
    pub fn position(&self) -> usize {
        self.range.start
    }

    pub fn dtype(&self) -> DType {
        self.cells.dtype
    }

    /// As [`Source::is_contiguous`].
    pub fn is_contiguous(&self) -> bool {
        self.cells.is_contiguous()
    }

    /// As [`Source::has_long_rows`].
    pub fn has_long_rows(&self) -> bool {
        self.cells.has_long_rows()
    }

    /// Lets stores bypass the cache as `stores` says, if the layout gains from that. Work in place
    /// never gains, as reading has already fetched its lines. The inputs end a block after `run`
    /// elements.
    pub fn stream(&mut self, stores: Stores, run: usize) {
        let row = self.dtype().bytes(self.cells.row_len().min(run));
        let gains = match stores {
            Stores::StreamedInOrder => self.is_contiguous(),
            _ => row >= STREAMED_ROW || !self.has_long_rows(),
        };
        self.stores = if gains && !self.in_place { stores } else { Stores::Cached };
    }

    /// Hands the first `len` positions to another sink.
    pub fn split_off_front(&mut self, len: usize) -> Self {
        Self { range: self.take(len), cells: self.cells.clone(), buffered: 0..0, ..*self }
    }

    #[inline]
    fn take(&mut self, len: usize) -> Range<usize> {
        assert!(len <= self.len() && len.is_multiple_of(1 << self.cells.pairing()));
        self.range.start += len;
        self.range.start - len..self.range.start
    }

    /// The length of the next block: at most `most`, and ending with a long row or, for streaming
    /// stores, with a cache line.
    #[inline]
    pub fn limit(&self, most: usize) -> usize {
        if !self.has_long_rows() {
            return most;
        }
        let (address, run) = self.cells.run(self.range.start);
        if run <= most || most == self.len() || self.stores == Stores::Cached || most < LONG_ROW {
            return most.min(run);
        }
        let excess = address.addr().wrapping_add(self.dtype().bytes(most)) % LINE;
        most - (self.dtype().count(excess) & !1)
    }

    /// Where to write the next `len` elements: in place, or in `buffer` until `flush`. The
    /// fence is what completes streaming stores.
    #[inline]
    pub fn open<'b>(
        &'b mut self,
        _: &'b StoreFence,
        len: usize,
        buffer: &'b mut [u8],
    ) -> Output<'b> {
        let range = self.take(len);
        let (cells, bytes) = (&self.cells, self.cells.dtype.bytes(len));
        let (address, run) = cells.run(range.start);
        if len == 0 || !cells.direct || run < len {
            self.buffered = range;
            return Output::cached(&mut buffer[..bytes]);
        }
        if let Some(rows) = cells.walk.axes.get(1).filter(|_| self.stores != Stores::Cached) {
            // The lines at the ends of a row are stored the usual way, which waits for them.
            let ahead = address.wrapping_offset((rows.stride as isize).wrapping_mul(3));
            prefetch(ahead);
            prefetch(ahead.wrapping_add(bytes));
        }
        // SAFETY: contiguous elements of the view, which this sink has just given up and so never
        // touches again. The output cannot outlive the fence, and kernels do not read what they stream.
        unsafe { Output::new(std::slice::from_raw_parts_mut(address, bytes), self.stores) }
    }

    /// Moves the last block from `buffer` to the view, unless it was written in place.
    #[inline]
    pub fn flush(&mut self, isa: Isa, _: &StoreFence, buffer: &mut [u8]) {
        let (range, cells) = (std::mem::take(&mut self.buffered), &self.cells);
        if range.is_empty() {
            return;
        }
        let (size, buffer) = (cells.dtype.unit(), &mut buffer[..cells.dtype.bytes(range.len())]);
        if cells.swapped {
            swap_bytes(isa, size, buffer);
        }
        cells.matrices(range, buffer, |strided, packed, shape| {
            // SAFETY: a part of the buffer, and elements that this sink has given up.
            unsafe { copy(isa, size, packed, strided, shape, self.stores) }
        });
    }
}
