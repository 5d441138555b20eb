//! Arrays of other languages, as their bindings pass them in.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::Range;

use super::{AsView, AsViewMut, Layout, View, ViewMut};
use crate::dtype::DType;
use crate::element::Element;
use crate::error::Result;

/// Where the elements of an array are, in NumPy's and DLPack's terms. An output and its inputs are
/// compared in this form, since views of them may not overlap.
#[derive(Clone, Copy, Debug)]
pub struct Foreign<'a> {
    /// The element whose indices are all 0.
    pub first: *mut u8,
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis, in which a pair of packed elements counts once.
    pub shape: &'a [usize],
    /// The bytes from one element, or packed pair, to the next along each axis.
    pub strides: &'a [isize],
    /// Whether the bytes of an element are in the other order.
    pub swapped: bool,
}

#[doc(hidden)]
impl<'a> Foreign<'a> {
    /// The shape in elements, of which a packed byte holds two.
    #[inline]
    pub fn element_shape(&self) -> Cow<'a, [usize]> {
        let mut shape = Cow::Borrowed(self.shape);
        if self.dtype.is_packed()
            && let Some(pairs) = shape.to_mut().last_mut()
        {
            *pairs = pairs.saturating_mul(2);
        }
        shape
    }

    /// Whether the two may share a byte.
    #[inline]
    pub fn overlaps(&self, other: &Foreign<'_>) -> bool {
        let (mine, others) = (self.addresses(), other.addresses());
        mine.start < others.end && others.start < mine.end
    }

    /// Whether an element-wise operation that writes here could change an element of `input`
    /// before it is read. Such an input must be copied first.
    #[inline]
    pub fn clobbers(&self, input: &Foreign<'_>) -> bool {
        let coincide = self.first == input.first
            && self.dtype.bits() == input.dtype.bits()
            && self.shape.iter().eq(input.shape)
            && self.strides.iter().eq(input.strides);
        !coincide && self.overlaps(input)
    }

    /// Whether every element lies at these addresses.
    #[inline]
    pub fn lies_within(&self, memory: Range<usize>) -> bool {
        let mine = self.addresses();
        mine.is_empty() || memory.start <= mine.start && mine.end <= memory.end
    }

    /// The address of the lowest element and the layout from there, for memory on a device.
    pub fn start_and_layout(&self) -> Result<(usize, Layout)> {
        let (start, first) = (self.addresses().start, self.first.addr());
        let offset = if self.shape.contains(&0) { 0 } else { first - start };
        Ok((
            start,
            Layout::with_byte_strides(self.dtype, self.element_shape(), self.strides, offset)?,
        ))
    }

    /// Checks the layout for reading.
    ///
    /// # Safety
    ///
    /// As for [`View::from_raw_parts`].
    #[inline]
    pub unsafe fn input(self) -> Result<ForeignInput<'a>> {
        let input = ForeignInput { array: self, is_plain: self.is_plain() };
        if !input.is_plain {
            input.any_view()?;
        }
        Ok(input)
    }

    /// Checks the layout for writing.
    ///
    /// # Safety
    ///
    /// As for [`ViewMut::from_raw_parts`].
    #[inline]
    pub unsafe fn output(self) -> Result<ForeignOutput<'a>> {
        let input = ForeignInput { array: self, is_plain: self.is_plain() };
        if !input.is_plain {
            input.any_view()?.layout().check_writable()?;
        }
        Ok(ForeignOutput(input))
    }

    /// Whether the bytes are in native order and the layout needs no further check.
    #[inline]
    fn is_plain(&self) -> bool {
        !self.swapped && Layout::is_plain(self.dtype, self.shape, self.strides)
    }

    /// From the lowest element to the end of the highest, or everything if that overflows.
    #[inline]
    fn addresses(&self) -> Range<usize> {
        if self.shape.contains(&0) {
            return 0..0;
        }
        let first = self.first.addr();
        let range =
            Layout::reach_of(self.dtype, self.shape, self.strides).and_then(|(before, after)| {
                Some(first.checked_sub(before)?..first.checked_add(after)?)
            });
        range.unwrap_or(0..usize::MAX)
    }
}

/// A checked array to read. Its view is made only inside the operation, because making a view
/// elsewhere and moving it there takes a quarter of a call on a few elements.
pub struct ForeignInput<'a> {
    array: Foreign<'a>,
    is_plain: bool,
}

/// A checked array to write.
pub struct ForeignOutput<'a>(ForeignInput<'a>);

// SAFETY: it stands for a view, which is `Send`.
unsafe impl Send for ForeignInput<'_> {}
// SAFETY: it stands for a view, which is `Sync`.
unsafe impl Sync for ForeignInput<'_> {}

impl<'a> ForeignInput<'a> {
    /// A plain number, as an array without axes.
    #[inline]
    pub fn number<T: Element>(number: &'a T) -> Self {
        let first = std::ptr::from_ref(number).cast_mut().cast();
        let array = Foreign { first, dtype: T::DTYPE, shape: &[], strides: &[], swapped: false };
        Self { array, is_plain: true }
    }

    fn any_view(&self) -> Result<View<'a>> {
        let Foreign { first, dtype, strides, swapped, .. } = self.array;
        // SAFETY: whoever made `self` promised this.
        let view =
            unsafe { View::from_raw_parts(first, dtype, self.array.element_shape(), strides) }?;
        Ok(if swapped { view.swap_bytes() } else { view })
    }
}

impl AsView for ForeignInput<'_> {
    #[inline(always)]
    fn as_view(&self) -> View<'_> {
        let Foreign { first, dtype, shape, strides, .. } = self.array;
        if self.is_plain {
            View::for_bulk_work(first, Layout::plain(dtype, shape, strides))
        } else {
            self.any_view().expect("the layout has been checked")
        }
    }
}

impl AsViewMut for ForeignOutput<'_> {
    #[inline(always)]
    fn as_view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::wrap(self.0.as_view())
    }
}
