//! NumPy's memory as the library's views.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ptr::null_mut;

use narrowcast::{DType, Foreign, ForeignInput, ForeignOutput};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_ORDER, NpyTypes, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::Object;
use crate::dtype::{self, Element};
use crate::error::{Error, Result};

pub type PerAxis<T> = SmallVec<[T; 4]>;

/// A NumPy array and the format of its elements.
pub struct Array<'py> {
    object: Bound<'py, PyUntypedArray>,
    /// Copies, since NumPy frees its own when another thread or a signal's handler sets the shape.
    shape: PerAxis<usize>,
    strides: PerAxis<isize>,
    element: Element,
    swapped: bool,
    /// Whether it was allocated for this call, so that no input can overlap it.
    is_new: bool,
}

/// Memory that NumPy does not own.
pub struct Memory<'a, 'py> {
    pub first: *mut u8,
    pub byte_strides: &'a [isize],
    pub writable: bool,
    pub owner: Object<'py>,
}

impl<'py> Array<'py> {
    #[inline]
    pub fn new(object: &Bound<'py, PyUntypedArray>) -> Result<Self> {
        // Together, before Python code can run and change one of them.
        let (descr, shape, strides) =
            (object.dtype(), copied(object.shape()), copied(object.strides()));
        let (element, swapped) = dtype::from_numpy(&descr)?;
        Ok(Self { object: object.clone(), shape, strides, element, swapped, is_new: false })
    }

    /// A row-major array whose elements are yet to be written. NumPy allocates it, because it asks
    /// for huge pages, and page faults are most of the cost of a large new array.
    #[inline]
    pub fn empty(py: Python<'py>, element: Element, shape: &[usize]) -> Result<Self> {
        let stored = element.items(shape)?;
        // SAFETY: no memory is given.
        unsafe { Self::create(py, element, &stored, None) }
    }

    /// An array over `memory`, or else over a new allocation. `shape` counts NumPy's items.
    ///
    /// # Safety
    ///
    /// `memory` has a stride for each axis, and holds these elements for as long as its owner lives.
    #[inline]
    pub unsafe fn create(
        py: Python<'py>,
        element: Element,
        shape: &[usize],
        memory: Option<Memory<'_, 'py>>,
    ) -> Result<Self> {
        let (descr, is_new) = (dtype::to_numpy(py, element)?, memory.is_none());
        let (strides, first, flags) =
            memory.as_ref().map_or((null_mut(), null_mut(), 0), |memory| {
                let flags = if memory.writable { NPY_ARRAY_WRITEABLE } else { 0 };
                (memory.byte_strides.as_ptr().cast_mut(), memory.first, flags)
            });
        // SAFETY: NumPy checks the rank and the lengths, only reads the two slices, and takes over
        // the references to the descriptor and the owner. The memory is the caller's promise.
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
            let object: Bound<'_, PyUntypedArray> =
                Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
            if let Some(Memory { owner, .. }) = memory
                && PY_ARRAY_API.PyArray_SetBaseObject(py, object.as_array_ptr(), owner.into_ptr())
                    != 0
            {
                return Err(PyErr::fetch(py).into());
            }
            let (shape, strides) = (copied(object.shape()), copied(object.strides()));
            Ok(Self { object, shape, strides, element, swapped: false, is_new })
        }
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn dtype(&self) -> DType {
        self.element.dtype()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// The shape in elements, of which a packed byte holds two.
    #[inline]
    pub fn shape(&self) -> Cow<'_, [usize]> {
        self.describe().element_shape()
    }

    pub fn as_any(&self) -> &Object<'py> {
        self.object.as_any()
    }

    pub fn into_any(self) -> Object<'py> {
        self.object.into_any()
    }

    fn fields(&self) -> &npyffi::PyArrayObject_fields {
        // SAFETY: `object` is a live array.
        unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(self.object.as_array_ptr()) }
    }

    #[inline]
    pub fn describe(&self) -> Foreign<'_> {
        Foreign {
            first: self.fields().data.cast(),
            dtype: self.dtype(),
            shape: &self.shape,
            strides: &self.strides,
            swapped: self.swapped,
        }
    }

    #[inline(always)]
    pub fn read(&self) -> Result<ForeignInput<'_>> {
        // SAFETY: NumPy vouches for the memory while `self` holds the array. An output goes through
        // `write`, which keeps it apart from the inputs. Another thread that writes meanwhile
        // races as it would with any NumPy function.
        Ok(unsafe { self.describe().input() }?)
    }

    /// The array as an output, once each of `inputs` that overlaps it has been replaced by a copy.
    pub fn write(&mut self, inputs: &mut [Self]) -> Result<ForeignOutput<'_>> {
        self.write_apart(inputs, |out, input| out.overlaps(input))
    }

    /// The same for an element-wise operation, whose inputs may coincide with its output.
    #[inline(always)]
    pub fn write_in_place<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = &'a mut Self>,
    ) -> Result<ForeignOutput<'_>>
    where
        'py: 'a,
    {
        self.write_apart(inputs, |out, input| out.clobbers(input))
    }

    #[inline(always)]
    fn write_apart<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = &'a mut Self>,
        clash: impl Fn(&Foreign<'_>, &Foreign<'_>) -> bool,
    ) -> Result<ForeignOutput<'_>>
    where
        'py: 'a,
    {
        if self.fields().flags & NPY_ARRAY_WRITEABLE == 0 {
            return Err(Error::value("out is read-only; pass a writable array, or omit out="));
        }
        for input in inputs {
            if !self.is_new && clash(&self.describe(), &input.describe()) {
                *input = input.copy()?;
            }
        }
        // SAFETY: as in `read`. The array is writable, and overlaps an input only by coinciding.
        Ok(unsafe { self.describe().output() }?)
    }

    #[cold]
    fn copy(&self) -> Result<Self> {
        let py = self.object.py();
        // SAFETY: the call returns a new array, or null with an exception set.
        let object = unsafe {
            let copy =
                PY_ARRAY_API.PyArray_NewCopy(py, self.object.as_array_ptr(), NPY_ORDER::NPY_CORDER);
            Bound::from_owned_ptr_or_err(py, copy)?.cast_into_unchecked()
        };
        Self::new(&object)
    }
}

/// A few axes are copied without a call to `memcpy`, which a small call would notice.
#[inline(always)]
fn copied<T: Copy + Default>(axes: &[T]) -> PerAxis<T> {
    if axes.len() > 4 {
        return PerAxis::from_slice(axes);
    }
    let few = std::array::from_fn(|axis| axes.get(axis).copied().unwrap_or_default());
    PerAxis::from_buf_and_len(few, axes.len())
}
