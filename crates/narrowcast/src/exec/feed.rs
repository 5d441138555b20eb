//! How a task gets the blocks of one input.

use crate::simd::Isa;
use crate::view::Source;

/// A repeating input is unrolled if its period has at most this many bytes.
const PERIOD_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
pub(super) enum Supply {
    /// Long rows, used where they lie. Blocks end with them.
    Rows,
    /// A broadcast input with this period, unrolled once so that every block is a part of it.
    Repeats(usize),
    /// Each block is gathered.
    Gathered,
}

impl Supply {
    /// The way to get `len` elements from `position`.
    pub fn of(source: &Source<'_>, position: usize, len: usize) -> Self {
        match source.period() {
            Some(period) if period <= PERIOD_BYTES / source.dtype().unit() && 4 * period <= len => {
                Self::Repeats(period)
            }
            _ if source.row(position).is_some() => Self::Rows,
            _ => Self::Gathered,
        }
    }

    /// The bytes of buffer for each element of a block, and beyond those.
    pub fn buffer(self, source: &Source<'_>) -> (usize, usize) {
        let size = source.dtype().unit();
        match self {
            Self::Rows => (0, 0),
            Self::Repeats(period) => (size, size * period),
            Self::Gathered => (size, 0),
        }
    }
}

pub(super) struct Feed<'a> {
    isa: Isa,
    source: &'a Source<'a>,
    supply: Supply,
    /// What is left of the current row.
    row: &'a [u8],
    buffer: &'a mut [u8],
}

impl<'a> Feed<'a> {
    pub fn new(
        isa: Isa,
        source: &'a Source<'a>,
        supply: Supply,
        block: usize,
        buffer: &'a mut [u8],
    ) -> Self {
        if let Supply::Repeats(period) = supply {
            // More than a period is never contiguous, so it lands in the buffer.
            source.read(isa, 0, (period + block).min(source.len()), buffer);
        }
        Self { isa, source, supply, row: &[], buffer }
    }

    /// The longest block that can start at `position`.
    #[inline]
    pub fn limit(&mut self, position: usize) -> usize {
        let Supply::Rows = self.supply else { return usize::MAX };
        if self.row.is_empty() {
            self.row = self.source.row(position).unwrap_or_default();
        }
        self.source.dtype().count(self.row.len())
    }

    /// The next `count` elements, which start at `position`.
    #[inline]
    pub fn take(&mut self, position: usize, count: usize) -> &[u8] {
        let dtype = self.source.dtype();
        match self.supply {
            Supply::Rows => self.row.split_off(..dtype.bytes(count)).unwrap_or_default(),
            Supply::Repeats(period) => {
                &self.buffer[dtype.bytes(position % period)..][..dtype.bytes(count)]
            }
            Supply::Gathered => self.source.read(self.isa, position, count, self.buffer),
        }
    }
}
