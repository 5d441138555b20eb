//! How a task gets the blocks of one input.

use std::ops::Range;

use super::{Grouping, Scratch};
use crate::simd::{Input, Isa, LINE, PREFETCH};
use crate::view::{Reader, Source};

/// A repeating input is unrolled if its period has at most this many bytes.
const PERIOD_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
pub(super) enum Supply {
    /// Long rows, used where they lie. Blocks end with them.
    Rows,
    /// A broadcast input with this period, unrolled once so that every block is a part of it.
    Repeats(usize),
    /// Each block is gathered, unless it happens to be contiguous.
    Blocks,
}

impl Supply {
    /// The best way to get `len` elements in blocks of any length.
    pub fn of(source: &Source<'_>, len: usize) -> Self {
        match source.period() {
            Some(period) if period <= PERIOD_BYTES / source.dtype().unit() && 4 * period <= len => {
                Self::Repeats(period)
            }
            _ if source.has_long_rows() => Self::Rows,
            _ => Self::Blocks,
        }
    }

    /// The bytes of buffer for each element of a block.
    pub fn width(self, source: &Source<'_>) -> usize {
        if matches!(self, Self::Rows) || source.is_contiguous() { 0 } else { source.dtype().unit() }
    }
}

pub(super) struct Feed<'a> {
    source: &'a Source<'a>,
    reader: Reader<'a>,
    grouping: Option<Grouping>,
    supply: Supply,
    /// The distance to prefetch at, for bytes that are used where they lie.
    pub ahead: isize,
    /// What is left of the current row.
    row: &'a [u8],
    buffer: &'a mut [u8],
}

impl<'a> Feed<'a> {
    /// For blocks of at most `block` elements.
    pub fn new(
        isa: Isa,
        (source, grouping): &'a (Source<'a>, Option<Grouping>),
        supply: Supply,
        block: usize,
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let buffer = scratch.take(match (supply, supply.width(source)) {
            (_, 0) => 0,
            (Supply::Repeats(period), width) => width * (period + block) + LINE,
            (_, width) => width * Grouping::most_values(*grouping, block).min(source.len()) + LINE,
        });
        let reader = source.reader(isa);
        if let Supply::Repeats(period) = supply {
            // More than a period is never contiguous, so it lands in the buffer.
            reader.read(0..(period + block).min(source.len()), buffer);
        }
        let ahead =
            if matches!(supply, Supply::Rows) { source.prefetch_distance() } else { PREFETCH };
        Self { source, reader, grouping: *grouping, supply, ahead, row: &[], buffer }
    }

    /// The longest block that can start at `position`.
    #[inline]
    pub fn limit(&mut self, position: usize) -> usize {
        let Supply::Rows = self.supply else { return usize::MAX };
        if self.row.is_empty() {
            self.row = self.source.row(position);
        }
        self.source.dtype().count(self.row.len())
    }

    /// The input of the elements of `block`.
    #[inline(always)]
    pub fn take(&mut self, block: &Range<usize>) -> Input<'_> {
        let (dtype, ahead) = (self.source.dtype(), self.ahead);
        let len = dtype.bytes(block.len());
        match self.supply {
            Supply::Rows => Input { bytes: self.row.split_off(..len).unwrap_or_default(), ahead },
            Supply::Repeats(period) => {
                Input::cached(&self.buffer[dtype.bytes(block.start % period)..][..len])
            }
            Supply::Blocks => {
                let range = self.grouping.map_or(block.clone(), |grouping| grouping.values(block));
                let (buffer, next) = (self.buffer.as_ptr(), range.end);
                let bytes = self.reader.read(range, self.buffer);
                if bytes.as_ptr() != buffer {
                    return Input { bytes, ahead };
                }
                // While a kernel works on the copy, it fetches what is copied next.
                let next = self.source.address(next).unwrap_or(buffer);
                Input { bytes, ahead: next.addr().wrapping_sub(buffer.addr()) as isize }
            }
        }
    }
}
