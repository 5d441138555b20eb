//! Where a tensor's elements lie in a buffer.

use std::ops::Range;

use smallvec::SmallVec;

use crate::dtype::DType;
use crate::error::{Result, ensure, error};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 64;

/// One value for each axis, without allocation at the usual ranks.
pub(crate) type PerAxis<T> = SmallVec<[T; INLINE_RANK]>;
const INLINE_RANK: usize = 6;

/// A type, a shape, signed strides and an offset: a tensor without its memory.
///
/// ```
/// use narrowcast::{DType, Layout, View};
///
/// // Two rows of three bytes, padded to four.
/// let rows = Layout::with_byte_strides(DType::U8, [2, 3], [4, 1], 0)?;
/// let image = View::with_layout(&[1u8, 2, 3, 0, 4, 5, 6, 0], rows)?;
/// assert_eq!(image.get([1, 0])?, 4.0);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Packed FP4
///
/// [`DType::E2M1Packed`] holds two elements in a byte, and a layout must not split that byte. So
/// the last axis must have an even length, must be contiguous, and must start at a whole byte.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(super) dtype: DType,
    pub(super) shape: PerAxis<usize>,
    /// These and the offset count bytes, or nibbles for a packed type.
    pub(super) strides: PerAxis<isize>,
    pub(super) offset: usize,
}

/// A copy of `values`. `PerAxis::from_slice` calls `memcpy`, which a call on a few elements notices.
#[inline]
pub(crate) fn per_axis<T: Copy + Default>(values: &[T]) -> PerAxis<T> {
    match values.len() <= INLINE_RANK {
        true => inline_axes(values),
        false => PerAxis::from_slice(values),
    }
}

#[inline(always)]
fn inline_axes<T: Copy + Default>(values: &[T]) -> PerAxis<T> {
    let inline = std::array::from_fn(|axis| values.get(axis).copied().unwrap_or_default());
    PerAxis::from_buf_and_len(inline, values.len())
}

// The derived `Clone` would copy element by element, which is slower.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: per_axis(&self.shape), strides: per_axis(&self.strides), ..*self }
    }
}

/// The number of elements of `shape`, if it is within the limits.
#[inline]
pub(crate) fn count(shape: &[usize]) -> Result<usize> {
    let rank = shape.len();
    ensure!(rank <= MAX_RANK, Shape, "a tensor has at most {MAX_RANK} axes, not {rank}");
    // Empty axes are left out, so that no partial product overflows either.
    let product =
        shape.iter().try_fold(1isize, |all, &len| all.checked_mul(len.max(1).try_into().ok()?));
    ensure!(product.is_some(), Layout, "the shape {shape:?} has too many elements to address");
    Ok(shape.iter().product())
}

/// The strides of a row-major tensor whose elements are `unit` apart.
pub(crate) fn row_major(shape: &[usize], unit: usize) -> Option<PerAxis<isize>> {
    let mut strides = PerAxis::from_elem(0, shape.len());
    let mut stride = isize::try_from(unit).ok()?;
    for (slot, &len) in strides.iter_mut().zip(shape).rev() {
        *slot = stride;
        stride = stride.checked_mul(len.max(1).try_into().ok()?)?;
    }
    Some(strides)
}

impl Layout {
    /// The row-major layout of `shape`.
    ///
    /// # Errors
    ///
    /// Fails if the shape has more than [`MAX_RANK`] axes, is too large to address, or would [split
    /// a byte of packed FP4](Layout#packed-fp4).
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        count(shape)?;
        let strides = row_major(shape, dtype.unit()).ok_or_else(|| too_large(shape))?;
        Self { dtype, shape: per_axis(shape), strides, offset: 0 }.whole_bytes()
    }

    /// A layout whose strides, and the offset of whose first element, count elements.
    ///
    /// # Errors
    ///
    /// Fails as [`new`](Self::new) does. It also fails unless there is one stride for each axis,
    /// and every element lies between the start of the buffer and `isize::MAX` bytes after it.
    pub fn with_strides(
        dtype: DType,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self> {
        Self::scaled(dtype, shape.as_ref(), strides.as_ref(), offset, dtype.unit())?.validated()
    }

    /// A layout whose strides, and the offset of whose first element, count bytes.
    ///
    /// The last stride of [`DType::E2M1Packed`] is 1, for a pair of elements.
    ///
    /// # Errors
    ///
    /// Fails as [`with_strides`](Self::with_strides) does.
    #[inline]
    pub fn with_byte_strides(
        dtype: DType,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self> {
        let units = 1 + usize::from(dtype.is_packed());
        let mut layout = Self::scaled(dtype, shape.as_ref(), strides.as_ref(), offset, units)?;
        if let Some(last) = layout.strides.last_mut().filter(|_| dtype.is_packed()) {
            *last /= 2;
        }
        layout.validated()
    }

    /// The layout of a slice, which is known to be valid.
    #[inline]
    pub(super) fn flat(dtype: DType, len: Option<usize>) -> Self {
        let rank = usize::from(len.is_some());
        let shape = PerAxis::from_buf_and_len([len.unwrap_or(1); _], rank);
        Self {
            dtype,
            shape,
            strides: PerAxis::from_buf_and_len([dtype.unit() as isize; _], rank),
            offset: 0,
        }
    }

    /// Whether these are the byte strides of a row-major tensor of a usual rank that is neither
    /// packed nor empty. Such a layout is valid, and writable.
    #[inline]
    pub(super) fn is_plain(dtype: DType, shape: &[usize], strides: &[isize]) -> bool {
        let mut axes = shape.iter().zip(strides).rev();
        let bytes = axes.try_fold(dtype.unit() as isize, |bytes, (&len, &stride)| {
            bytes.checked_mul(len.try_into().ok()?).filter(|_| stride == bytes)
        });
        let fits = shape.len() == strides.len() && shape.len() <= INLINE_RANK;
        fits && !dtype.is_packed() && bytes.is_some_and(|bytes| bytes > 0)
    }

    /// The layout of arguments that `is_plain` accepts.
    #[inline(always)]
    pub(super) fn plain(dtype: DType, shape: &[usize], strides: &[isize]) -> Self {
        Self { dtype, shape: inline_axes(shape), strides: inline_axes(strides), offset: 0 }
    }

    #[inline(always)]
    fn scaled(
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        offset: usize,
        unit: usize,
    ) -> Result<Self> {
        count(shape)?;
        ensure!(
            strides.len() == shape.len(),
            Layout,
            "the shape {shape:?} needs one stride for each axis, not {strides:?}"
        );
        let mut strides = per_axis(strides);
        for stride in &mut strides {
            *stride = stride.checked_mul(unit as isize).ok_or_else(|| too_large(shape))?;
        }
        let offset = offset.checked_mul(unit).ok_or_else(|| too_large(shape))?;

        Ok(Self { dtype, shape: per_axis(shape), strides, offset })
    }

    /// Establishes that every element's offset is within `0..=isize::MAX`.
    #[inline(always)]
    fn validated(self) -> Result<Self> {
        let (before, after) = self.reach().ok_or_else(|| too_large(&self.shape))?;
        let end = self.offset.checked_add(after).and_then(|end| isize::try_from(end).ok());
        ensure!(end.is_some(), Layout, "the offset and strides overflow an address");
        ensure!(
            before <= self.offset,
            Layout,
            "the negative strides reach {} bytes before the buffer; give the offset of the first \
             element, not of the lowest",
            self.in_bytes(before - self.offset)
        );
        self.whole_bytes()
    }

    /// Establishes that no byte of a packed type is split.
    #[inline(always)]
    pub(super) fn whole_bytes(self) -> Result<Self> {
        if self.dtype.is_packed() {
            self.check_pairs()?;
        }
        Ok(self)
    }

    fn check_pairs(&self) -> Result<()> {
        let last = self.shape.last().copied().unwrap_or(1);
        ensure!(
            last.is_multiple_of(2),
            Shape,
            "packed FP4 holds two elements in a byte, so the last axis must be even, not the odd \
             length {last}; pad it, or use e2m1, which holds one"
        );
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let contiguous = axes.next().is_some_and(|(_, &stride)| stride == 1);
        let aligned = axes.all(|(&len, stride)| len <= 1 || stride % 2 == 0);
        ensure!(
            self.is_empty() || contiguous && aligned && self.offset.is_multiple_of(2),
            Layout,
            "packed FP4 needs a contiguous last axis that starts on a byte; cast it to e2m1 first"
        );
        Ok(())
    }

    /// How far the elements reach before the first one's start, and after it.
    #[inline]
    pub(super) fn reach(&self) -> Option<(usize, usize)> {
        if self.is_empty() {
            return Some((0, 0));
        }
        Self::reach_of(self.dtype, &self.shape, &self.strides)
    }

    /// As `reach`, for a shape without an empty axis.
    #[inline]
    pub(super) fn reach_of(
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
    ) -> Option<(usize, usize)> {
        let (mut before, mut after) = (0usize, dtype.unit());
        for (&len, &stride) in shape.iter().zip(strides) {
            let side = if stride < 0 { &mut before } else { &mut after };
            *side = side.checked_add(stride.unsigned_abs().checked_mul(len - 1)?)?;
        }
        Some((before, after))
    }

    pub(super) fn in_bytes(&self, units: usize) -> usize {
        if self.dtype.is_packed() { units.div_ceil(2) } else { units }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether an axis is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the elements follow each other in row-major order, without gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut expected = self.dtype.unit() as isize;
        self.is_empty()
            || self.shape.iter().zip(&self.strides).rev().all(|(&len, &stride)| {
                let fits = len == 1 || stride == expected;
                expected = expected.saturating_mul(len as isize);
                fits
            })
    }

    /// Whether there are elements, and all of them are the same one.
    #[inline]
    pub(super) fn is_constant(&self) -> bool {
        self.shape
            .iter()
            .zip(&self.strides)
            .all(|(&len, &stride)| len == 1 || len > 1 && stride == 0)
    }

    /// The strides as [`with_byte_strides`](Self::with_byte_strides) takes them.
    pub fn byte_strides(&self) -> Vec<isize> {
        let mut strides = self.strides.to_vec();
        if self.dtype.is_packed() {
            strides.iter_mut().rev().skip(1).for_each(|stride| *stride /= 2);
        }
        strides
    }

    /// The bytes before the first element.
    pub fn byte_offset(&self) -> usize {
        self.in_bytes(self.offset)
    }

    /// The bytes from the lowest element to the end of the highest.
    pub fn byte_range(&self) -> Range<usize> {
        let (before, after) = self.reach().unwrap_or((self.offset, isize::MAX as usize));
        self.in_bytes(self.offset - before)..self.in_bytes(self.offset + after)
    }

    /// Checks that every element lies in a buffer of `buffer_bytes` bytes.
    pub(crate) fn check(&self, buffer_bytes: usize) -> Result<()> {
        let end = self.byte_range().end;
        ensure!(
            self.is_empty() || end <= buffer_bytes,
            Layout,
            "a {} tensor of shape {:?} with byte strides {:?} and offset {} needs {end} bytes, but \
             the buffer has {buffer_bytes}",
            self.dtype,
            self.shape(),
            self.byte_strides(),
            self.byte_offset()
        );
        Ok(())
    }

    /// Checks that no two elements share a byte: each stride must clear all the smaller ones.
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.is_contiguous() {
            return Ok(());
        }
        let axes = self.strides.iter().zip(&self.shape).filter(|(_, len)| **len > 1);
        let mut axes: PerAxis<_> =
            axes.map(|(stride, &len)| (stride.unsigned_abs(), len)).collect();
        axes.sort_unstable();
        let mut extent = self.dtype.unit();
        for (stride, len) in axes {
            ensure!(
                stride >= extent,
                Layout,
                "the shape {:?} with byte strides {:?} overlaps or interleaves itself, so it can \
                 be read but not written",
                self.shape(),
                self.byte_strides()
            );
            extent += stride * (len - 1);
        }
        Ok(())
    }

    /// The offset of the element at `index`. Trailing indices that are left out count as 0.
    pub(super) fn locate(&self, index: &[usize]) -> Result<usize> {
        let inside = index.iter().zip(&self.shape).all(|(at, len)| at < len);
        ensure!(
            inside && index.len() <= self.rank() && !self.is_empty(),
            Index,
            "the index {index:?} is outside the shape {:?}",
            self.shape()
        );
        let steps = index.iter().zip(&self.strides).map(|(&at, stride)| at as isize * stride);
        Ok(self.offset.wrapping_add_signed(steps.sum()))
    }

    /// The row-major position of an `index` that `locate` accepts.
    pub(super) fn position(&self, index: &[usize]) -> usize {
        let padded = index.iter().chain(std::iter::repeat(&0));
        self.shape.iter().zip(padded).fold(0, |position, (len, at)| position * len + at)
    }
}

fn too_large(shape: &[usize]) -> crate::Error {
    error!(Layout, "the shape {shape:?} with these strides overflows an address")
}
