//! Copies between strided memory and a contiguous block.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u16x8, u32x4, u64x2};

use crate::simd::{Isa, LINE, Output, dispatch, load, prefetch};

/// The first element of a matrix, and the bytes from one row and from one column to the next.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub start: *mut u8,
    pub row: isize,
    pub column: isize,
}

impl Matrix {
    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut u8 {
        self.start.wrapping_offset(
            self.row.wrapping_mul(row as isize) + self.column.wrapping_mul(column as isize),
        )
    }

    fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }
}

/// Copies a matrix of `shape` whose elements have `size` bytes.
///
/// # Safety
///
/// The elements of `from` are readable, those of `to` are writable, and the two do not overlap. If
/// `stream` is set, `to` meets the condition of [`Output::new`].
pub(super) unsafe fn copy(
    isa: Isa,
    size: usize,
    from: Matrix,
    to: Matrix,
    shape: [usize; 2],
    stream: bool,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        if from.column == size as isize && to.column == size as isize {
            return rows(isa, from, to, shape[0], shape[1] * size, stream);
        }
        macro_rules! sized {
            ($type:ty, $vector:ident) => {
                dispatch!(isa, simd => elements::<_, $type, $vector<_>>(simd, from, to, shape))
            };
        }
        match size {
            1 => sized!(u8, u8x16),
            2 => sized!(u16, u16x8),
            4 => sized!(u32, u32x4),
            _ => sized!(u64, u64x2),
        }
    }
}

unsafe fn rows(isa: Isa, from: Matrix, to: Matrix, rows: usize, len: usize, stream: bool) {
    let whole_lines = (to.start.addr() | to.row as usize | len).is_multiple_of(LINE);
    dispatch!(isa, simd => for row in 0..rows {
        // SAFETY: both are contiguous rows of the matrices.
        let (from, mut to) = unsafe {
            let to = std::slice::from_raw_parts_mut(to.at(row, 0), len);
            (std::slice::from_raw_parts(from.at(row, 0), len), Output::new(to, stream))
        };
        if whole_lines {
            vectors(simd, from, &mut to);
        } else {
            to.bytes.copy_from_slice(from);
        }
    });
}

#[cfg_attr(optimized, inline(always))]
fn vectors<S: Simd>(simd: S, from: &[u8], to: &mut Output<'_>) {
    for index in 0..from.len() / S::u8s::LEN {
        to.part(index * S::u8s::LEN, S::u8s::LEN)
            .store(simd, [load::<S, S::u8s>(simd, from, index)]);
    }
}

#[cfg_attr(optimized, inline(always))]
unsafe fn elements<S: Simd, T: Copy, V: SimdBase<S, ByteVector = u8x16<S>>>(
    simd: S,
    from: Matrix,
    to: Matrix,
    [rows, columns]: [usize; 2],
) {
    let size = size_of::<T>() as isize;
    let [mut tiled_rows, mut tiled_columns] = [0; 2];
    if from.row == size && to.column == size && rows >= V::LEN && columns >= V::LEN {
        [tiled_rows, tiled_columns] = [rows - rows % V::LEN, columns - columns % V::LEN];
        // SAFETY: a part of the matrices.
        unsafe { transpose::<S, V>(simd, from, to, [tiled_rows, tiled_columns]) };
    }
    let right = (0, tiled_columns, [rows, columns - tiled_columns]);
    let below = (tiled_rows, 0, [rows - tiled_rows, tiled_columns]);
    for (row, column, [rows, columns]) in [right, below] {
        let (from, to) = (from.from(row, column), to.from(row, column));
        // The longer side makes the inner loop.
        let (from, to, shape) = match columns < rows.min(16) {
            true => (from.transposed(), to.transposed(), [columns, rows]),
            false => (from, to, [rows, columns]),
        };
        // SAFETY: the rest of the matrices. Constant strides let the usual cases vectorise.
        unsafe {
            match (from.column, to.column == size) {
                (0, true) => {
                    singly::<T>(Matrix { column: 0, ..from }, Matrix { column: size, ..to }, shape)
                }
                (stride, true) if stride == -size => {
                    singly::<T>(
                        Matrix { column: -size, ..from },
                        Matrix { column: size, ..to },
                        shape,
                    );
                }
                _ => singly::<T>(from, to, shape),
            }
        }
    }
}

#[inline(always)]
unsafe fn singly<T: Copy>(from: Matrix, to: Matrix, [rows, columns]: [usize; 2]) {
    for row in 0..rows {
        for column in 0..columns {
            // SAFETY: an element of each matrix.
            unsafe {
                let value = from.at(row, column).cast::<T>().read_unaligned();
                to.at(row, column).cast::<T>().write_unaligned(value);
            }
        }
    }
}

/// Copies squares of `V::LEN` elements a side from contiguous columns to contiguous rows.
#[cfg_attr(optimized, inline(always))]
unsafe fn transpose<S: Simd, V: SimdBase<S, ByteVector = u8x16<S>>>(
    simd: S,
    from: Matrix,
    to: Matrix,
    [rows, columns]: [usize; 2],
) {
    /// The hardware does not foresee the jump to another column.
    const COLUMNS_AHEAD: usize = 8;
    let side = V::LEN;
    for column in (0..columns).step_by(side) {
        // After the last columns come the first ones of the next block of rows.
        let ahead = match (column + COLUMNS_AHEAD.max(side)).checked_sub(columns) {
            Some(wrapped) => from.from(rows, wrapped),
            None => from.from(0, column + COLUMNS_AHEAD.max(side)),
        };
        for row in (0..rows).step_by(side) {
            let mut square = [V::from_bytes(u8x16::splat(simd, 0)); 16];
            for (lane, vector) in square.iter_mut().enumerate().take(side) {
                if (row * 16 / side).is_multiple_of(LINE) {
                    prefetch(ahead.at(row, lane));
                }
                // SAFETY: 16 contiguous bytes of a column.
                let bytes = unsafe { from.at(row, column + lane).cast::<[u8; 16]>().read() };
                *vector = V::from_bytes(u8x16::load_array(simd, bytes));
            }
            // Each round of perfect shuffles moves one bit of the index from column to row.
            for _ in 0..side.ilog2() {
                let before = square;
                for pair in 0..side / 2 {
                    (square[2 * pair], square[2 * pair + 1]) =
                        before[pair].interleave(before[pair + side / 2]);
                }
            }
            for (lane, vector) in square.iter().enumerate().take(side) {
                // SAFETY: 16 contiguous bytes of a row.
                unsafe {
                    to.at(row + lane, column).cast::<[u8; 16]>().write(vector.to_bytes().to_array())
                };
            }
        }
    }
}

/// Reverses the bytes of each element of `size` bytes.
pub(super) fn swap_bytes(isa: Isa, size: usize, bytes: &mut [u8]) {
    macro_rules! sized {
        ($type:ty) => {
            dispatch!(isa, _simd => for element in bytes.as_chunks_mut().0 {
                *element = <$type>::from_le_bytes(*element).to_be_bytes();
            })
        };
    }
    match size {
        2 => sized!(u16),
        4 => sized!(u32),
        _ => sized!(u64),
    }
}
