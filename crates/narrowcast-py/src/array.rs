//! NumPy's memory as the library's views.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ops::Range;
use std::ptr::null_mut;

use narrowcast::{DType, Layout, View, ViewMut};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_ORDER, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

use crate::dtype;
use crate::error::{Error, Result};

/// A NumPy array and the format of its elements.
pub struct Array<'py> {
    object: Bound<'py, PyUntypedArray>,
    dtype: DType,
    swapped: bool,
}

impl<'py> Array<'py> {
    pub fn new(object: &Bound<'py, PyUntypedArray>) -> Result<Self> {
        let (dtype, swapped) = dtype::from_numpy(&object.dtype())?;
        Ok(Self { object: object.clone(), dtype, swapped })
    }

    /// A row-major array whose elements are yet to be written. NumPy allocates it, because it asks
    /// for huge pages, and page faults are most of the cost of a large new array.
    pub fn empty(py: Python<'py>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut stored = Cow::Borrowed(shape);
        if dtype == DType::E2M1Packed {
            Layout::new(dtype, shape)?;
            stored.to_mut().last_mut().into_iter().for_each(|pairs| *pairs /= 2);
        }
        // SAFETY: no memory is given.
        let object = unsafe { create(dtype::to_numpy(py, dtype)?, &stored, None) }?;
        Ok(Self { object, dtype, swapped: false })
    }

    /// The same for booleans.
    pub fn empty_mask(py: Python<'py>, shape: &[usize]) -> Result<Self> {
        // SAFETY: no memory is given.
        Self::new(&unsafe { create(numpy::dtype::<bool>(py), shape, None) }?)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn is_mask(&self) -> bool {
        self.dtype == DType::U8 && self.object.dtype().kind() == b'b'
    }

    pub fn len(&self) -> usize {
        self.object.len()
    }

    /// The shape in elements, of which a packed byte holds two.
    pub fn shape(&self) -> Cow<'_, [usize]> {
        let mut shape = Cow::Borrowed(self.object.shape());
        if self.dtype == DType::E2M1Packed
            && let Some(pairs) = shape.to_mut().last_mut()
        {
            *pairs *= 2;
        }
        shape
    }

    pub fn into_any(self) -> Bound<'py, PyAny> {
        self.object.into_any()
    }

    fn fields(&self) -> &npyffi::PyArrayObject_fields {
        // SAFETY: `object` is a live array.
        unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(self.object.as_array_ptr()) }
    }

    fn first(&self) -> *mut u8 {
        self.fields().data.cast()
    }

    pub fn view(&self) -> Result<View<'_>> {
        // SAFETY: NumPy vouches for the memory while `self` holds the array. An output goes through
        // `write`, which keeps it apart from the inputs. Another thread that writes meanwhile
        // races as it would with any NumPy function.
        let view = unsafe {
            View::from_raw_parts(self.first(), self.dtype, self.shape(), self.object.strides())
        }?;
        Ok(if self.swapped { view.swap_bytes() } else { view })
    }

    /// A view to write through, once each of `inputs` that overlaps it has been replaced by a copy.
    pub fn write(&mut self, inputs: &mut [Self]) -> Result<ViewMut<'_>> {
        self.write_apart(inputs, Self::overlaps)
    }

    /// The same for an element-wise operation, whose inputs may coincide with its output.
    pub fn write_in_place(&mut self, inputs: &mut [Self]) -> Result<ViewMut<'_>> {
        self.write_apart(inputs, |out, input| out.overlaps(input) && !out.coincides(input))
    }

    fn write_apart(
        &mut self,
        inputs: &mut [Self],
        clash: impl Fn(&Self, &Self) -> bool,
    ) -> Result<ViewMut<'_>> {
        if self.fields().flags & NPY_ARRAY_WRITEABLE == 0 {
            return Err(Error::value("out is read-only; pass a writable array, or omit out="));
        }
        for input in inputs.iter_mut().filter(|input| clash(self, input)) {
            *input = input.copy()?;
        }
        // SAFETY: as in `view`. The array is writable, and overlaps an input only by coinciding.
        let view = unsafe {
            ViewMut::from_raw_parts(self.first(), self.dtype, self.shape(), self.object.strides())
        }?;
        Ok(if self.swapped { view.swap_bytes() } else { view })
    }

    fn overlaps(&self, other: &Self) -> bool {
        let (mine, others) = (self.addresses(), other.addresses());
        mine.start < others.end && others.start < mine.end
    }

    fn coincides(&self, other: &Self) -> bool {
        self.first() == other.first()
            && self.dtype.bits() == other.dtype.bits()
            && self.object.shape() == other.object.shape()
            && self.object.strides() == other.object.strides()
    }

    fn addresses(&self) -> Range<usize> {
        let first = self.first().addr();
        let mut range = first..first + self.dtype.bits().div_ceil(8) as usize;
        for (&len, &stride) in self.object.shape().iter().zip(self.object.strides()) {
            let Some(steps) = len.checked_sub(1) else { return 0..0 };
            let reach = steps.saturating_mul(stride.unsigned_abs());
            if stride < 0 {
                range.start = range.start.saturating_sub(reach);
            } else {
                range.end = range.end.saturating_add(reach);
            }
        }
        range
    }

    fn copy(&self) -> Result<Self> {
        let py = self.object.py();
        // SAFETY: the call returns a new array, or null with an exception set.
        let object = unsafe {
            let copy =
                PY_ARRAY_API.PyArray_NewCopy(py, self.object.as_array_ptr(), NPY_ORDER::NPY_CORDER);
            Bound::from_owned_ptr_or_err(py, copy)?.cast_into_unchecked()
        };
        Ok(Self { object, ..*self })
    }
}

/// Memory that NumPy does not own.
pub struct Foreign<'a, 'py> {
    pub first: *mut u8,
    pub byte_strides: &'a [isize],
    pub writable: bool,
    pub owner: Bound<'py, PyAny>,
}

/// An array over `memory`, or else over a new allocation.
///
/// # Safety
///
/// `memory` has a stride for each axis, and holds these elements for as long as its owner lives.
pub unsafe fn create<'py>(
    descr: Bound<'py, PyArrayDescr>,
    shape: &[usize],
    memory: Option<Foreign<'_, 'py>>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let py = descr.py();
    let (strides, first, flags) = memory.as_ref().map_or((null_mut(), null_mut(), 0), |memory| {
        let flags = if memory.writable { NPY_ARRAY_WRITEABLE } else { 0 };
        (memory.byte_strides.as_ptr().cast_mut(), memory.first, flags)
    });
    // SAFETY: NumPy checks the rank and the lengths, only reads the two slices, and takes over the
    // references to the descriptor and the owner. The memory is the caller's promise.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            shape.len().try_into().unwrap_or(i32::MAX),
            shape.as_ptr().cast_mut().cast(),
            strides,
            first.cast(),
            flags,
            null_mut(),
        );
        let array: Bound<'_, PyUntypedArray> =
            Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
        if let Some(Foreign { owner, .. }) = memory
            && PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr()) != 0
        {
            return Err(PyErr::fetch(py));
        }
        Ok(array)
    }
}
