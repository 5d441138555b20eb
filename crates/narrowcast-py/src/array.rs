//! The memory of arrays and tensors as the library's views.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::convert::identity;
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

/// Elements in the host's memory, and their format.
pub struct Array<'py> {
    owner: Owner<'py>,
    first: *mut u8,
    /// Copies, since NumPy frees its own when another thread or a signal's handler sets the shape.
    shape: PerAxis<usize>,
    strides: PerAxis<isize>,
    element: Element,
    swapped: bool,
    is_writable: bool,
    /// Whether it was allocated for this call, so that no input can overlap it.
    is_new: bool,
}

/// What keeps an array's elements in memory.
pub enum Owner<'py> {
    /// A NumPy array of exactly these elements.
    Numpy(Object<'py>),
    Other(Object<'py>),
    Heap(Python<'py>, Vec<u128>),
}

impl<'py> Array<'py> {
    #[inline]
    pub fn new(object: &Bound<'py, PyUntypedArray>) -> Result<Self> {
        // Together, before Python code can run and change one of them.
        let (descr, array) = (object.dtype(), Self::of_numpy(object.clone(), Element::Bool, false));
        let (element, swapped) = dtype::from_numpy(&descr)?;
        Ok(Self { element, swapped, ..array })
    }

    #[inline(always)]
    fn of_numpy(object: Bound<'py, PyUntypedArray>, element: Element, is_new: bool) -> Self {
        // SAFETY: `object` is a live array.
        let fields = unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(object.as_array_ptr()) };
        Self {
            first: fields.data.cast(),
            shape: per_axis(object.shape(), identity),
            strides: per_axis(object.strides(), identity),
            element,
            swapped: false,
            is_writable: fields.flags & NPY_ARRAY_WRITEABLE != 0,
            is_new,
            owner: Owner::Numpy(object.into_any()),
        }
    }

    /// A row-major array whose elements are yet to be written. NumPy allocates it, because it asks
    /// for huge pages, and page faults are most of the cost of a large new array.
    #[inline]
    pub fn empty(py: Python<'py>, element: Element, shape: &[usize]) -> Result<Self> {
        // SAFETY: no memory is given.
        let object = unsafe { create(py, element, &element.items(shape)?, None) }?;
        Ok(Self::of_numpy(object, element, true))
    }

    /// The same for a result that will become a tensor. A small one is quicker without NumPy.
    #[inline]
    pub fn empty_for_export(py: Python<'py>, element: Element, shape: &[usize]) -> Result<Self> {
        const SMALL: usize = 1024;
        let items = per_axis(&element.items(shape)?, identity);
        let (mut strides, mut bytes) = (PerAxis::from_elem(0, items.len()), element.item_bytes());
        for (stride, &length) in strides.iter_mut().zip(&items).rev() {
            (*stride, bytes) = (bytes as isize, bytes.saturating_mul(length));
        }
        if !(1..=SMALL).contains(&bytes) {
            return Self::empty(py, element, shape);
        }
        let mut memory = vec![0; bytes.div_ceil(size_of::<u128>())];
        let (first, owner) = (memory.as_mut_ptr().cast(), Owner::Heap(py, memory));
        // SAFETY: the vector holds a row-major array of this shape, and is never resized.
        let array = unsafe { Self::over(owner, first, element, items, strides, true) };
        Ok(Self { is_new: true, ..array })
    }

    /// Elements in native byte order. `shape` counts items, and `strides` bytes.
    ///
    /// # Safety
    ///
    /// There is a stride for each axis, and `owner` keeps these elements in memory.
    #[inline(always)]
    pub unsafe fn over(
        owner: Owner<'py>,
        first: *mut u8,
        element: Element,
        shape: PerAxis<usize>,
        strides: PerAxis<isize>,
        is_writable: bool,
    ) -> Self {
        Self { owner, first, shape, strides, element, swapped: false, is_writable, is_new: false }
    }

    pub fn py(&self) -> Python<'py> {
        match &self.owner {
            Owner::Numpy(object) | Owner::Other(object) => object.py(),
            Owner::Heap(py, _) => *py,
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
        self.shape().iter().fold(1, |len, &length| length.saturating_mul(len))
    }

    /// The shape in elements, of which a packed byte holds two.
    #[inline]
    pub fn shape(&self) -> Cow<'_, [usize]> {
        self.describe().element_shape()
    }

    pub fn into_owner(self) -> Owner<'py> {
        self.owner
    }

    /// A NumPy array of the same memory.
    #[inline]
    pub fn into_numpy(self) -> Result<Object<'py>> {
        match self.owner {
            Owner::Numpy(object) => Ok(object),
            _ => Ok(self.to_numpy()?.into_any()),
        }
    }

    fn to_numpy(&self) -> Result<Bound<'py, PyUntypedArray>> {
        let owner = match &self.owner {
            Owner::Numpy(object) => return Ok(object.cast().map_err(PyErr::from)?.clone()),
            Owner::Other(owner) => owner.clone(),
            Owner::Heap(..) => unreachable!("such an array only becomes a tensor"),
        };
        let flags = if self.is_writable { NPY_ARRAY_WRITEABLE } else { 0 };
        let memory = Memory { first: self.first, strides: &self.strides, flags, owner };
        // SAFETY: this is what `over` was promised.
        unsafe { create(self.py(), self.element, &self.shape, Some(memory)) }
    }

    #[inline]
    pub fn describe(&self) -> Foreign<'_> {
        Foreign {
            first: self.first,
            dtype: self.dtype(),
            shape: &self.shape,
            strides: &self.strides,
            swapped: self.swapped,
        }
    }

    #[inline(always)]
    pub fn read(&self) -> Result<ForeignInput<'_>> {
        // SAFETY: the owner vouches for the memory while `self` holds it. An output goes through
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
        if !self.is_writable {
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
        let (py, original) = (self.py(), self.to_numpy()?);
        // SAFETY: the call returns a new array, or null with an exception set.
        let object = unsafe {
            let copy =
                PY_ARRAY_API.PyArray_NewCopy(py, original.as_array_ptr(), NPY_ORDER::NPY_CORDER);
            Bound::from_owned_ptr_or_err(py, copy)?.cast_into_unchecked()
        };
        Self::new(&object)
    }
}

/// Memory that NumPy does not own.
struct Memory<'a, 'py> {
    first: *mut u8,
    strides: &'a [isize],
    flags: i32,
    owner: Object<'py>,
}

/// A NumPy array over `memory`, or else over a new allocation. `shape` counts NumPy's items.
///
/// # Safety
///
/// `memory` has a stride for each axis, and holds these elements for as long as its owner lives.
#[inline]
unsafe fn create<'py>(
    py: Python<'py>,
    element: Element,
    shape: &[usize],
    memory: Option<Memory<'_, 'py>>,
) -> Result<Bound<'py, PyUntypedArray>> {
    let descr = dtype::to_numpy(py, element)?;
    let (strides, first, flags) = memory.as_ref().map_or((null_mut(), null_mut(), 0), |memory| {
        (memory.strides.as_ptr().cast_mut(), memory.first, memory.flags)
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
        let object: Bound<'_, PyUntypedArray> =
            Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
        if let Some(Memory { owner, .. }) = memory
            && PY_ARRAY_API.PyArray_SetBaseObject(py, object.as_array_ptr(), owner.into_ptr()) != 0
        {
            return Err(PyErr::fetch(py).into());
        }
        Ok(object)
    }
}

/// A few axes are copied without a call to `memcpy`, which a small call would notice.
#[inline(always)]
pub fn per_axis<T: Copy, U: Copy + Default>(axes: &[T], convert: impl Fn(T) -> U) -> PerAxis<U> {
    if axes.len() > 4 {
        return axes.iter().map(|&axis| convert(axis)).collect();
    }
    let few = std::array::from_fn(|axis| axes.get(axis).map_or(U::default(), |&it| convert(it)));
    PerAxis::from_buf_and_len(few, axes.len())
}
