//! Views as sequences of contiguous blocks: in place where the memory allows, else by way of a copy.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::copy::{Matrix, copy, swap_bytes};
use super::walk::{LONG_ROW, Patch};
use super::{Plan, View, ViewMut, Walk};
use crate::dtype::DType;
use crate::simd::{DefaultEnvironment, Isa, LINE, Output, prefetch};

/// In rows of fewer bytes, the cache lines at their ends outweigh the gain of streaming stores.
const STREAMED_ROW: usize = 2048;

/// The elements of a view in the order of a loop. A pair of packed elements counts as one.
#[derive(Clone)]
struct Cells {
    base: *mut u8,
    /// It visits only elements of the view.
    walk: Walk,
    dtype: DType,
    swapped: bool,
    /// Whether rows can be used where they lie.
    direct: bool,
}

// SAFETY: sources only read, and each sink writes positions that no other has.
unsafe impl Send for Cells {}
// SAFETY: as above.
unsafe impl Sync for Cells {}

impl Cells {
    fn new(view: &View<'_>, walk: Walk) -> Self {
        let (dtype, swapped) = (view.dtype(), view.swapped);
        let walk = if dtype.is_packed() { walk.over_pairs() } else { walk };
        let direct = !swapped && walk.axes[0].stride == dtype.unit() as i64;
        Self { base: view.base.cast_mut(), walk, dtype, swapped, direct }
    }

    /// The shift from elements to cells.
    #[inline]
    fn pairing(&self) -> u32 {
        self.dtype.is_packed().into()
    }

    fn len(&self) -> usize {
        self.walk.len() << self.pairing()
    }

    fn has_long_rows(&self) -> bool {
        self.direct && self.walk.has_long_rows(self.dtype.unit())
    }

    /// The address of `position`, and the elements from there to the end of its row.
    #[inline]
    fn run(&self, position: usize) -> (*mut u8, usize) {
        let (offset, len) = self.walk.run(position >> self.pairing());
        (self.base.wrapping_offset(offset as isize), len << self.pairing())
    }

    /// Calls `visit` with the matrices in the view and in `block` that `range` falls into.
    fn matrices(
        &self,
        range: Range<usize>,
        block: &mut [u8],
        mut visit: impl FnMut(Matrix, Matrix, [usize; 2]),
    ) {
        let (size, pairing) = (self.dtype.unit(), self.pairing());
        assert!(range.end <= self.len() && block.len() >= self.dtype.bytes(range.len()));
        let block = block.as_mut_ptr();
        self.walk.patches(range.start >> pairing, range.len() >> pairing, |done, patch| {
            let Patch { offset, rows, columns } = patch;
            let start = self.base.wrapping_offset(offset as isize);
            let strided =
                Matrix { start, row: rows.stride as isize, column: columns.stride as isize };
            let start = block.wrapping_add(done * size);
            let packed =
                Matrix { start, row: (columns.len * size) as isize, column: size as isize };
            visit(strided, packed, [rows.len, columns.len]);
        });
    }
}

/// Reads blocks of a view.
#[derive(Clone)]
pub(crate) struct Source<'a> {
    cells: Cells,
    start: usize,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

impl<'a> Source<'a> {
    fn new(view: &View<'a>, walk: Walk) -> Self {
        let cells = Cells::new(view, walk);
        Self { len: cells.len(), cells, start: 0, memory: PhantomData }
    }

    pub fn row_major(view: &View<'a>) -> Self {
        Self::new(view, Walk::row_major(view.layout()))
    }

    /// `plan` was made from this view's layout, as its input number `input`.
    pub fn planned(view: &View<'a>, plan: &Plan, input: usize) -> Self {
        Self::new(view, plan.input(input))
    }

    /// Makes position 0 the one that is `start` now.
    pub fn skip(self, start: usize) -> Self {
        Self { start, ..self }
    }

    /// If `target` is this very memory, makes every block a copy, which writing cannot disturb.
    pub fn detach_from(&mut self, target: &mut Target<'_>) {
        if self.len > 0 && self.cells.run(0).0 == target.cells.run(0).0 {
            self.cells.direct = false;
            target.in_place = true;
        }
    }

    pub fn dtype(&self) -> DType {
        self.cells.dtype
    }

    /// The bytes from `position` to the end of its row, if rows are long enough to use in place.
    #[inline]
    pub fn row(&self, position: usize) -> Option<&'a [u8]> {
        assert!(self.start + position < self.len);
        self.cells.has_long_rows().then(|| {
            let (address, run) = self.cells.run(self.start + position);
            // SAFETY: contiguous elements of the view, which no sink writes.
            unsafe { std::slice::from_raw_parts(address, self.dtype().bytes(run)) }
        })
    }

    /// The bytes of `len` elements from `position`, in place or in `buffer`.
    #[inline]
    pub fn read<'b>(
        &'b self,
        isa: Isa,
        position: usize,
        len: usize,
        buffer: &'b mut [u8],
    ) -> &'b [u8] {
        let (cells, start) = (&self.cells, self.start + position);
        assert!(start + len <= self.len);
        let (size, bytes) = (cells.dtype.unit(), cells.dtype.bytes(len));
        let (address, run) = cells.run(start);
        if cells.direct && run >= len {
            // SAFETY: contiguous elements of the view, which no sink writes.
            return unsafe { std::slice::from_raw_parts(address, bytes) };
        }
        let buffer = &mut buffer[..bytes];
        cells.matrices(start..start + len, buffer, |strided, packed, shape| {
            // SAFETY: elements of the view, and a part of the buffer.
            unsafe { copy(isa, size, strided, packed, shape, false) }
        });
        if cells.swapped {
            swap_bytes(isa, size, buffer);
        }
        buffer
    }

    /// After how many elements all repeats, if the outermost axis is broadcast.
    pub fn period(&self) -> Option<usize> {
        let outermost = self.cells.walk.axes.last().filter(|axis| axis.stride == 0)?;
        Some(self.len / outermost.len)
    }

    pub fn len(&self) -> usize {
        self.len - self.start
    }
}

/// The bytes of inputs and an output that all are row-major, of one shape and in separate memory.
#[inline]
pub(crate) fn as_one_block<'a>(
    inputs: &[&'a View<'_>],
    output: &'a mut ViewMut<'_>,
) -> Option<([&'a [u8]; 2], &'a mut [u8])> {
    let (shape, len) = (output.shape(), output.len());
    let bytes = |view: &View<'_>| {
        let plain = len > 0
            && !view.swapped
            && view.shape().iter().eq(shape)
            && view.layout.is_contiguous();
        plain.then(|| (view.base.wrapping_add(view.layout.byte_offset()), view.dtype().bytes(len)))
    };
    let (target, target_len) = bytes(&output.view)?;
    let mut sources: [&[u8]; 2] = [&[]; 2];
    for (slot, input) in sources.iter_mut().zip(inputs) {
        let (source, len) = bytes(input).filter(|&(source, _)| source != target)?;
        // SAFETY: the elements of the view, which are not the output's.
        *slot = unsafe { std::slice::from_raw_parts(source, len) };
    }
    // SAFETY: the elements of the output, which is borrowed exclusively.
    Some((sources, unsafe { std::slice::from_raw_parts_mut(target.cast_mut(), target_len) }))
}

/// A view that is written through sinks.
pub(crate) struct Target<'a> {
    cells: Cells,
    in_place: bool,
    memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Target<'a> {
    fn new(view: &'a mut ViewMut<'_>, walk: Walk) -> Self {
        Self { cells: Cells::new(&view.view, walk), in_place: false, memory: PhantomData }
    }

    pub fn row_major(view: &'a mut ViewMut<'_>) -> Self {
        let walk = Walk::row_major(view.layout());
        Self::new(view, walk)
    }

    /// `plan` was made with this view's layout as its output.
    pub fn planned(view: &'a mut ViewMut<'_>, plan: &Plan) -> Self {
        Self::new(view, plan.output())
    }

    /// The elements before the first that starts a cache line.
    pub fn lead(&self) -> usize {
        self.cells.run(0).0.addr().wrapping_neg() % LINE / self.cells.dtype.unit()
    }

    /// A sink for all of it.
    pub fn sink(&mut self) -> Sink<'_> {
        Sink {
            cells: &self.cells,
            range: 0..self.cells.len(),
            in_place: self.in_place,
            stream: false,
        }
    }
}

/// Writes a range of a view's positions, from front to back, each once.
pub(crate) struct Sink<'a> {
    cells: &'a Cells,
    range: Range<usize>,
    in_place: bool,
    stream: bool,
}

impl<'a> Sink<'a> {
    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn dtype(&self) -> DType {
        self.cells.dtype
    }

    /// Lets stores bypass the cache, unless reading has brought the lines there anyway.
    pub fn stream(&mut self) {
        let row = self.cells.walk.axes[0].len * self.dtype().unit();
        self.stream = !self.in_place && (row >= STREAMED_ROW || !self.cells.has_long_rows());
    }

    /// Hands the first `len` positions to another sink.
    pub fn split_off_front(&mut self, len: usize) -> Sink<'a> {
        Sink { range: self.take(len), ..*self }
    }

    #[inline]
    fn take(&mut self, len: usize) -> Range<usize> {
        assert!(len <= self.len() && len.is_multiple_of(1 << self.cells.pairing()));
        self.range.start += len;
        self.range.start - len..self.range.start
    }

    /// The bytes of buffer that `write` needs for an element, if blocks end where `limit` says.
    pub fn buffer_width(&self) -> usize {
        if self.cells.has_long_rows() { 0 } else { self.dtype().unit() }
    }

    /// The length of the next block: at most `most`, and ending with a long row or, for streaming
    /// stores, with a cache line.
    #[inline]
    pub fn limit(&self, most: usize) -> usize {
        let most = most.min(self.len());
        if !self.cells.has_long_rows() {
            return most;
        }
        let (address, run) = self.cells.run(self.range.start);
        if run <= most || most == self.len() || !self.stream || most < LONG_ROW {
            return most.min(run);
        }
        let excess = address.addr().wrapping_add(self.dtype().bytes(most)) % LINE;
        most - (((excess / self.dtype().unit()) << self.cells.pairing()) & !1)
    }

    /// Has `fill` write the next `len` elements, in place or by way of `buffer`. The environment is
    /// what completes streaming stores.
    #[inline]
    pub fn write(
        &mut self,
        isa: Isa,
        _: &DefaultEnvironment,
        len: usize,
        buffer: &mut [u8],
        fill: impl FnOnce(Output<'_>),
    ) {
        let (cells, range) = (self.cells, self.take(len));
        let (size, bytes) = (cells.dtype.unit(), cells.dtype.bytes(len));
        let (address, run) = cells.run(range.start);
        if cells.direct && run >= len {
            if let Some(rows) = cells.walk.axes.get(1).filter(|_| self.stream) {
                // The lines at the ends of a row are stored the usual way, which waits for them.
                let ahead = address.wrapping_offset((rows.stride as isize).wrapping_mul(3));
                prefetch(ahead);
                prefetch(ahead.wrapping_add(bytes));
            }
            // SAFETY: contiguous elements of the view, which this sink has just given up.
            return fill(unsafe {
                Output::new(std::slice::from_raw_parts_mut(address, bytes), self.stream)
            });
        }
        let buffer = &mut buffer[..bytes];
        fill(Output::cached(buffer));
        if cells.swapped {
            swap_bytes(isa, size, buffer);
        }
        cells.matrices(range, buffer, |strided, packed, shape| {
            // SAFETY: a part of the buffer, and elements that this sink has just given up.
            unsafe { copy(isa, size, packed, strided, shape, self.stream) }
        });
    }
}
