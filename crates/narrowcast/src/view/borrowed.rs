//! Views over borrowed memory: how they are made and transformed.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::RangeBounds;

use narrowcast_core::{Overflow, Rounding};

use super::shortcut::Shortcut;
use super::{Layout, Slab};
use crate::dtype::{DType, for_each_element};
use crate::element::Element;
use crate::error::{Result, ensure, error};

/// A read-only N-dimensional view of memory, with any strides and any alignment.
///
/// ```
/// use narrowcast::View;
///
/// let matrix = View::new(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
/// let column = matrix.select(1, 2)?.flip(0)?;
/// assert_eq!(column.iter().collect::<Vec<_>>(), [6.0, 3.0]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone)]
pub struct View<'a> {
    /// Every element of `layout`, counted from here, is readable for `'a`.
    pub(super) base: *const u8,
    pub(super) layout: Layout,
    pub(super) swapped: bool,
    pub(super) shortcut: Shortcut,
    /// The length of the buffer at `base`, if all of it is borrowed and not only the elements.
    buffer_bytes: Option<usize>,
    memory: PhantomData<&'a [u8]>,
}

/// A writable N-dimensional view of memory. No two of its elements overlap.
///
/// ```
/// use narrowcast::{Bf16, Rounding, ViewMut};
///
/// let mut halves = [Bf16::from_bits(0); 6];
/// let mut matrix = ViewMut::new(&mut halves, [2, 3])?.rounding(Rounding::TowardZero);
/// matrix.set([0, 1], 0.1)?.set([1, 2], 7.0)?;
/// assert_eq!(halves[1].to_bits(), 0x3dcc);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Overlap
///
/// Each stride must be at least as long as the span of all the axes with shorter strides. This
/// refuses every layout whose elements overlap, and also a few whose axes only interleave.
pub struct ViewMut<'a> {
    /// Its elements are writable too, and nothing else reaches them during `'a`.
    pub(super) view: View<'a>,
    pub(super) rounding: Rounding,
    pub(super) overflow: Overflow,
    pub(super) offset: u64,
    memory: PhantomData<&'a mut [u8]>,
}

// SAFETY: a view is a shared or, within `ViewMut`, an exclusive borrow of plain bytes.
unsafe impl Send for View<'_> {}
// SAFETY: a shared reference to a view only reads.
unsafe impl Sync for View<'_> {}

/// The row-major layout of `shape`, which must fill a buffer of `bytes` bytes exactly.
pub(super) fn filling(bytes: usize, dtype: DType, shape: &[usize]) -> Result<Layout> {
    let layout = Layout::new(dtype, shape)?;
    let needed = dtype.bytes(layout.len());
    ensure!(
        needed == bytes,
        Shape,
        "a {dtype} tensor of shape {shape:?} has {needed} bytes, but the buffer has {bytes}"
    );
    Ok(layout)
}

impl<'a> View<'a> {
    /// The caller has checked `layout` against the buffer, which it borrows for `'a`.
    #[inline]
    fn over(base: *const u8, buffer_bytes: Option<usize>, layout: Layout) -> Self {
        Self {
            base,
            shortcut: Shortcut::new(&layout, false),
            layout,
            swapped: false,
            buffer_bytes,
            memory: PhantomData,
        }
    }

    /// As `over`, without the shortcut to single elements, which takes time to prepare.
    #[inline(always)]
    pub(super) fn for_bulk_work(base: *const u8, layout: Layout) -> Self {
        let shortcut = Shortcut::NONE;
        Self { base, layout, swapped: false, shortcut, buffer_bytes: None, memory: PhantomData }
    }

    /// A view of memory that Rust does not own. `first` points to the element whose indices are
    /// all 0, and `strides` count bytes.
    ///
    /// # Errors
    ///
    /// Fails as [`Layout::with_byte_strides`] does.
    ///
    /// # Safety
    ///
    /// Every element is readable, lies in one allocation and does not change during `'a`. The one
    /// exception is the output of a cast, arithmetic or math that this view is an input to, which
    /// may have the very same addresses and element width.
    pub unsafe fn from_raw_parts(
        first: *const u8,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
    ) -> Result<Self> {
        let (shape, strides) = (shape.as_ref(), strides.as_ref());
        let backward = shape.iter().zip(strides).filter(|(_, stride)| **stride < 0);
        let before = backward.fold(0usize, |before, (len, stride)| {
            before.saturating_add(stride.unsigned_abs().saturating_mul(len.saturating_sub(1)))
        });
        let layout = Layout::with_byte_strides(dtype, shape, strides, before)?;
        Ok(Self::over(first.wrapping_sub(before), None, layout))
    }

    /// The same repeated to `shape` as in NumPy, without copying.
    ///
    /// # Errors
    ///
    /// Fails as [`Layout::broadcast`] does.
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.transform(|layout| layout.broadcast(shape))
    }

    /// The packed FP4 elements that a view of bytes holds, if its last axis is contiguous.
    pub(crate) fn into_packed(self) -> Result<Self> {
        self.transform(Layout::into_packed)
    }

    /// The whole buffer that this view was made from, if it was a slice and `T` fits its size and
    /// alignment.
    pub fn into_buffer<T: Element>(self) -> Option<&'a [T]> {
        // SAFETY: `buffer_bytes` is set only where a slice of that length is borrowed for `'a`.
        let bytes = unsafe { std::slice::from_raw_parts(self.base, self.buffer_bytes?) };
        bytemuck::try_cast_slice(bytes).ok()
    }

    fn transform(self, change: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        let layout = change(self.layout)?;
        Ok(Self { shortcut: Shortcut::new(&layout, self.swapped), layout, ..self })
    }

    fn inner(&self) -> &Self {
        self
    }

    fn inner_mut(&mut self) -> &mut Self {
        self
    }

    fn checked(view: Self) -> Result<Self> {
        Ok(view)
    }

    fn wrap(view: Self) -> Self {
        view
    }
}

impl<'a> ViewMut<'a> {
    /// A view of memory that Rust does not own, as [`View::from_raw_parts`].
    ///
    /// # Errors
    ///
    /// Fails as [`Layout::with_byte_strides`] does, and if [elements may overlap](ViewMut#overlap).
    ///
    /// # Safety
    ///
    /// Every element is readable, writable and in one allocation, and nothing else touches it
    /// during `'a`, but for the exception that [`View::from_raw_parts`] makes.
    pub unsafe fn from_raw_parts(
        first: *mut u8,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
    ) -> Result<Self> {
        // SAFETY: the caller promises all that the read-only view needs.
        Self::checked(unsafe { View::from_raw_parts(first, dtype, shape, strides) }?)
    }

    /// Sets how [`set`](Self::set) and [`write`](Self::write) round. The default is nearest-even.
    #[must_use]
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Sets what [`set`](Self::set) and [`write`](Self::write) do with a value beyond the range.
    ///
    /// # Errors
    ///
    /// Fails if `overflow` is [`Overflow::Wrap`] and the elements are floats.
    pub fn overflow(self, overflow: Overflow) -> Result<Self> {
        self.dtype().check_overflow(overflow)?;
        Ok(Self { overflow, ..self })
    }

    /// Sets the index of the first element, for stochastic rounding in a piece of a larger array.
    #[must_use]
    pub fn stochastic_offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// A read-only view of the same elements.
    pub fn view(&self) -> View<'_> {
        self.view.clone()
    }

    /// A shorter borrow of the same elements, which a transform can consume.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut { view: self.view.clone(), ..*self }
    }

    /// The whole buffer that this view was made from, if it was a slice and `T` fits its size and
    /// alignment.
    pub fn into_buffer<T: Element>(self) -> Option<&'a mut [T]> {
        let (base, len) = (self.view.base.cast_mut(), self.view.buffer_bytes?);
        // SAFETY: `buffer_bytes` is set only where a slice of that length is borrowed for `'a`,
        // here exclusively, and this view ends.
        bytemuck::try_cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(base, len) }).ok()
    }

    /// Calls `work` with this view as both an input and the output.
    pub(crate) fn in_place<R>(&mut self, work: impl FnOnce(&View<'_>, &mut Self) -> R) -> R {
        // Sources copy what coincides with the sink before it is written, so no references overlap.
        work(&self.view.clone(), self)
    }

    fn transform(self, change: impl FnOnce(Layout) -> Result<Layout>) -> Result<Self> {
        let view = self.view.transform(change)?;
        view.layout.check_writable()?;
        Ok(Self { view, ..self })
    }

    fn inner(&self) -> &View<'a> {
        &self.view
    }

    fn inner_mut(&mut self) -> &mut View<'a> {
        &mut self.view
    }

    #[inline]
    fn checked(view: View<'a>) -> Result<Self> {
        view.layout.check_writable()?;
        Ok(Self::wrap(view))
    }

    /// The caller has checked that the elements are writable, and apart.
    #[inline]
    pub(super) fn wrap(view: View<'a>) -> Self {
        let (rounding, overflow) = Default::default();
        Self { view, rounding, overflow, offset: 0, memory: PhantomData }
    }
}

/// What both kinds of view offer.
macro_rules! shared {
    ($view:ident, $as_ptr:ident, $from_ref:ident $(, $mut:tt)?) => {
        impl<'a> $view<'a> {
            /// A row-major view of all of `data`.
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::new`] does, and if the shape has another number of elements than
            /// `data`.
            pub fn new<T: Element>(data: &'a $($mut)? [T], shape: impl AsRef<[usize]>) -> Result<Self> {
                let layout = filling(size_of_val(data), T::DTYPE, shape.as_ref())?;
                Ok(Self::trusted(data, layout))
            }

            /// A view of `data` with one axis.
            pub fn from_slice<T: Element>(data: &'a $($mut)? [T]) -> Self {
                let layout = Layout::flat(T::DTYPE, Some(data.len()));
                Self::trusted(data, layout)
            }

            /// A row-major view of raw 16-bit words that hold `dtype`.
            ///
            /// # Errors
            ///
            /// Fails as [`new`](Self::new) does, and if `dtype` is not a 16-bit type.
            pub fn from_words(
                words: &'a $($mut)? [u16],
                dtype: DType,
                shape: impl AsRef<[usize]>,
            ) -> Result<Self> {
                if dtype.bits() != 16 {
                    return Err(error!(Type, "{dtype} is not a 16-bit type; use from_bytes"));
                }
                let layout = filling(size_of_val(words), dtype, shape.as_ref())?;
                Ok(Self::trusted(words, layout))
            }

            /// A row-major view of bytes that hold `dtype`.
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::new`] does, and if the shape does not fill `bytes` exactly.
            pub fn from_bytes(
                bytes: &'a $($mut)? [u8],
                dtype: DType,
                shape: impl AsRef<[usize]>,
            ) -> Result<Self> {
                let layout = filling(bytes.len(), dtype, shape.as_ref())?;
                Ok(Self::trusted(bytes, layout))
            }

            /// A view whose strides, and the offset of whose first element, count elements.
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::with_strides`] and [`with_layout`](Self::with_layout) do.
            pub fn with_strides<T: Element>(
                data: &'a $($mut)? [T],
                shape: impl AsRef<[usize]>,
                strides: impl AsRef<[isize]>,
                offset: usize,
            ) -> Result<Self> {
                Self::with_layout(data, Layout::with_strides(T::DTYPE, shape, strides, offset)?)
            }

            /// A view of the bytes of `data`, whose type and places `layout` gives.
            ///
            /// # Errors
            ///
            /// Fails if an element lies beyond `data`. A writable view also fails if [elements may
            /// overlap](ViewMut#overlap).
            pub fn with_layout<T: Element>(data: &'a $($mut)? [T], layout: Layout) -> Result<Self> {
                let bytes = size_of_val(data);
                layout.check(bytes)?;
                Self::checked(View::over(data.$as_ptr().cast(), Some(bytes), layout))
            }

            pub(crate) fn scalar<T: Element>(value: &'a $($mut)? T) -> Self {
                Self::trusted(std::slice::$from_ref(value), Layout::flat(T::DTYPE, None))
            }

            /// `layout` is row-major and fits `data`.
            pub(super) fn trusted<T: Element>(data: &'a $($mut)? [T], layout: Layout) -> Self {
                let bytes = size_of_val(data);
                Self::wrap(View::over(data.$as_ptr().cast(), Some(bytes), layout))
            }

            /// The same memory in the other byte order, as for a big-endian file.
            #[must_use]
            pub fn swap_bytes(mut self) -> Self {
                let view = self.inner_mut();
                view.swapped ^= view.layout.dtype.bits() > 8;
                view.shortcut = Shortcut::new(&view.layout, view.swapped);
                self
            }

            /// The type, shape, strides and offset.
            #[inline]
            pub fn layout(&self) -> &Layout {
                &self.inner().layout
            }

            /// The type of the elements.
            #[inline]
            pub fn dtype(&self) -> DType {
                self.layout().dtype()
            }

            /// The length of each axis.
            #[inline]
            pub fn shape(&self) -> &[usize] {
                self.layout().shape()
            }

            /// The number of axes.
            pub fn rank(&self) -> usize {
                self.layout().rank()
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                self.layout().len()
            }

            /// Whether an axis is empty.
            pub fn is_empty(&self) -> bool {
                self.layout().is_empty()
            }

            /// Every `step`-th element of `range` along `axis`.
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::slice`] does.
            pub fn slice(self, axis: usize, range: impl RangeBounds<usize>, step: usize) -> Result<Self> {
                self.transform(|layout| layout.slice(axis, range, step))
            }

            /// The elements at `index` along `axis`, without that axis.
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::select`] does.
            pub fn select(self, axis: usize, index: usize) -> Result<Self> {
                self.transform(|layout| layout.select(axis, index))
            }

            /// The same with axes `a` and `b` swapped.
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::transpose`] does.
            pub fn transpose(self, a: usize, b: usize) -> Result<Self> {
                self.transform(|layout| layout.transpose(a, b))
            }

            /// The same with the old axis `order[i]` as axis `i`.
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::permute`] does.
            pub fn permute(self, order: impl AsRef<[usize]>) -> Result<Self> {
                self.transform(|layout| layout.permute(order))
            }

            /// The same with `axis` reversed.
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::flip`] does.
            pub fn flip(self, axis: usize) -> Result<Self> {
                self.transform(|layout| layout.flip(axis))
            }

            /// The same elements with another shape; see [`Layout::reshape`].
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::reshape`] does.
            pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<Self> {
                self.transform(|layout| layout.reshape(shape))
            }

            /// Blocks at a regular distance along each axis; see [`Layout::hyperslab`].
            ///
            /// # Errors
            ///
            /// Fails as [`Layout::hyperslab`] does. A writable view also fails if the blocks [may
            /// overlap](ViewMut#overlap).
            pub fn hyperslab(self, slabs: &[Slab]) -> Result<Self> {
                self.transform(|layout| layout.hyperslab(slabs))
            }
        }

        impl AsView for $view<'_> {
            #[inline]
            fn as_view(&self) -> View<'_> {
                self.inner().clone()
            }
        }
    };
}
shared!(View, as_ptr, from_ref);
shared!(ViewMut, as_mut_ptr, from_mut, mut);

/// What a bulk operation reads: a slice, array, `Vec`, single number, view or [`Tensor`](crate::Tensor).
pub trait AsView {
    /// A view of all of it.
    fn as_view(&self) -> View<'_>;
}

/// What a bulk operation writes.
pub trait AsViewMut {
    /// A writable view of all of it.
    fn as_view_mut(&mut self) -> ViewMut<'_>;
}

impl AsViewMut for ViewMut<'_> {
    #[inline]
    fn as_view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::view_mut(self)
    }
}

macro_rules! slices {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<T: Element, $($generics)*> AsView for $type {
            fn as_view(&self) -> View<'_> {
                View::from_slice(self)
            }
        }

        impl<T: Element, $($generics)*> AsViewMut for $type {
            fn as_view_mut(&mut self) -> ViewMut<'_> {
                ViewMut::from_slice(self)
            }
        }
    )*};
}
slices!([] [T], [] Vec<T>, [] Box<[T]>, [const N: usize] [T; N]);

impl<V: AsView + ?Sized> AsView for &V {
    fn as_view(&self) -> View<'_> {
        V::as_view(self)
    }
}

impl<V: AsView + ?Sized> AsView for &mut V {
    fn as_view(&self) -> View<'_> {
        V::as_view(self)
    }
}

impl<V: AsViewMut + ?Sized> AsViewMut for &mut V {
    fn as_view_mut(&mut self) -> ViewMut<'_> {
        V::as_view_mut(self)
    }
}

macro_rules! scalar_views {
    ($type:ty => $dtype:ident) => {
        impl AsView for $type {
            fn as_view(&self) -> View<'_> {
                View::scalar(self)
            }
        }

        impl AsViewMut for $type {
            fn as_view_mut(&mut self) -> ViewMut<'_> {
                ViewMut::scalar(self)
            }
        }
    };
}
for_each_element!(scalar_views);
