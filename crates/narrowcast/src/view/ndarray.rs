//! Interop with the `ndarray` crate.
#![allow(unsafe_code)]

use ndarray::{ArrayBase, ArrayD, ArrayRef, Data, DataMut, Dimension};

use super::{AsView, AsViewMut, PerAxis, Tensor, View, ViewMut};
use crate::element::Element;
use crate::error::{Error, Result, error};

/// An axis of one element may have any stride, even one that overflows in bytes.
fn byte_strides<T, D: Dimension>(array: &ArrayRef<T, D>) -> PerAxis<isize> {
    let axes = array.shape().iter().zip(array.strides());
    let moves = |len: usize| len > 1 && !array.is_empty();
    axes.map(|(&len, &stride)| if moves(len) { stride * size_of::<T>() as isize } else { 0 })
        .collect()
}

const VALID: &str = "an ndarray of at most MAX_RANK axes has a valid layout";

/// Panics above [`MAX_RANK`](crate::MAX_RANK) axes.
impl<T: Element, D: Dimension> AsView for ArrayRef<T, D> {
    fn as_view(&self) -> View<'_> {
        // SAFETY: the array's elements are borrowed for as long as the view lives.
        unsafe {
            View::from_raw_parts(self.as_ptr().cast(), T::DTYPE, self.shape(), byte_strides(self))
        }
        .expect(VALID)
    }
}

/// Panics above [`MAX_RANK`](crate::MAX_RANK) axes.
impl<T: Element, D: Dimension> AsViewMut for ArrayRef<T, D> {
    fn as_view_mut(&mut self) -> ViewMut<'_> {
        let first = self.as_mut_ptr().cast();
        // SAFETY: the array's elements are borrowed exclusively for as long as the view lives.
        unsafe { ViewMut::from_raw_parts(first, T::DTYPE, self.shape(), byte_strides(self)) }
            .expect(VALID)
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> AsView for ArrayBase<S, D> {
    fn as_view(&self) -> View<'_> {
        AsView::as_view(&**self)
    }
}

impl<T: Element, S: DataMut<Elem = T>, D: Dimension> AsViewMut for ArrayBase<S, D> {
    fn as_view_mut(&mut self) -> ViewMut<'_> {
        AsViewMut::as_view_mut(&mut **self)
    }
}

/// Copies a tensor whose type is `T`.
impl<T: Element> TryFrom<&Tensor> for ArrayD<T> {
    type Error = Error;

    fn try_from(tensor: &Tensor) -> Result<Self> {
        Self::from_shape_vec(tensor.shape(), tensor.as_slice()?.to_vec()).map_err(|cause| {
            error!(Shape, "ndarray refuses the shape {:?}: {cause}", tensor.shape())
        })
    }
}
