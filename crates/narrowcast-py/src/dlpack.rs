//! DLPack tensors as NumPy arrays, and back. `numpy.from_dlpack` refuses the types that ml_dtypes
//! adds.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use dlpark::ffi::{
    DLDataType, DLDataTypeCode as Code, DLDevice, DLDeviceType, DLManagedTensorVersioned,
    DLPackExchangeAPI, DLPackExchangeAPIHeader, DLPackVersion, DLTensor,
};
use dlpark::python::{DlpackStream, ImportRequest, ImportedDlpack, StreamArg};
use dlpark::{DlpackFlags, TensorRef};
use narrowcast::{DType, Foreign};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::Object;
use crate::array::{Array, Owner, PerAxis, per_axis};
use crate::dtype::Element;
use crate::error::{Error, Result};

#[inline]
fn to_dlpack(element: Element) -> Option<DLDataType> {
    let (code, bits, lanes) = match element {
        Element::Number(dtype) => dtype.dlpack_type()?,
        Element::Bool => (Code::BOOL.0, 8, 1),
    };
    Some(DLDataType { code: Code(code), bits, lanes })
}

#[inline]
fn element_of(dtype: DLDataType) -> Option<Element> {
    let mut all = DType::ALL.iter().copied().map(Element::Number).chain([Element::Bool]);
    all.find(|&element| to_dlpack(element) == Some(dtype))
}

/// An array that shares the memory of a CPU tensor.
#[pyfunction]
pub fn from_dlpack<'py>(source: &Object<'py>) -> Result<Object<'py>> {
    let (elements, imported) = import(source)?;
    let writable = !imported.flags().contains(DlpackFlags::READ_ONLY);
    let owner = keep(source.py(), imported)?;
    // SAFETY: the producer keeps this memory until the capsule drops the deleter.
    unsafe { elements.array(owner, writable) }?.into_numpy()
}

/// Asks any producer where its elements are. They stay there while the second result lives.
pub fn import(source: &Object<'_>) -> Result<(Elements, ImportedDlpack)> {
    let request = ImportRequest::new(source.as_borrowed())?;
    check_device(request.device().ok())?;
    let imported = request.import(None, None)?;
    Ok((Elements::new(&imported.validate().map_err(unreadable)?)?, imported))
}

/// A CUDA stream on which narrowcast is about to work.
struct Stream(usize);

// SAFETY: it is the current stream of one of the call's libraries, and outlives the call.
unsafe impl DlpackStream for Stream {
    fn as_python_arg(&self, _: Python<'_>, _: DLDevice) -> PyResult<StreamArg> {
        Ok(dlpark::python::consumer::stream::cuda(std::ptr::without_provenance_mut(self.0)))
    }

    unsafe fn wait_for_producer(&self, _: DLDevice, producer: *mut c_void) -> PyResult<bool> {
        Ok(producer.addr() == self.0)
    }
}

/// Has a producer make a CUDA array ready for `stream`. Returns where its elements are, what keeps
/// them there, and whether writing to them changes the array.
pub fn import_for_stream<'py>(
    source: &Object<'py>,
    stream: usize,
) -> Result<(Elements, Object<'py>, bool)> {
    let imported = ImportRequest::new(source.as_borrowed())?.import(Some(&Stream(stream)), None)?;
    let elements = Elements::new(&imported.validate().map_err(unreadable)?)?;
    let writable = !imported.flags().intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED);
    Ok((elements, keep(source.py(), imported)?, writable))
}

/// An object that holds a producer's memory for as long as it lives.
fn keep(py: Python<'_>, imported: ImportedDlpack) -> Result<Object<'_>> {
    Ok(PyCapsule::new_with_value(py, imported.into_deleter(), c"narrowcast.dlpack")?.into_any())
}

fn check_device(device: Option<DLDevice>) -> Result<()> {
    // Page-locked host memory has a device type of its own.
    let host = [DLDeviceType::CPU, DLDeviceType::CUDAHOST, DLDeviceType::ROCMHOST];
    if !device.is_some_and(|device| host.contains(&device.device_type)) {
        return Err(Error::value("this tensor is not on the CPU; copy it there first"));
    }
    Ok(())
}

fn unreadable(reason: impl std::fmt::Display) -> Error {
    Error::value(format!("this tensor's memory cannot be read: {reason}"))
}

/// Where a producer says that a tensor's elements are.
pub struct Elements {
    first: *mut u8,
    element: Element,
    shape: PerAxis<usize>,
    byte_strides: PerAxis<isize>,
}

impl Elements {
    #[inline(always)]
    fn new(tensor: &TensorRef<'_>) -> Result<Self> {
        let Some(element) = element_of(tensor.dtype()) else {
            let message = "this tensor's dtype is not supported; convert it to float32 first";
            return Err(Error::wrong_type(message));
        };
        let strides = tensor.strides_or_compact().map_err(unreadable)?;
        let width = element.item_bytes() as isize;
        Ok(Self {
            first: tensor.data_ptr().cast_mut().wrapping_byte_add(tensor.byte_offset() as _).cast(),
            element,
            shape: per_axis(tensor.shape(), |len| len as usize),
            byte_strides: per_axis(&strides, |step| width.wrapping_mul(step as _)),
        })
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    pub fn describe(&self) -> Foreign<'_> {
        let (shape, strides) = (&self.shape, &self.byte_strides);
        Foreign { first: self.first, dtype: self.element.dtype(), shape, strides, swapped: false }
    }

    /// An array of these elements.
    ///
    /// # Safety
    ///
    /// `owner` keeps them in memory.
    #[inline(always)]
    pub unsafe fn array(self, owner: Object<'_>, writable: bool) -> Result<Array<'_>> {
        let first = match self.first.is_null() {
            false => self.first,
            true if self.is_empty() => std::ptr::dangling_mut::<u64>().cast(),
            true => return Err(unreadable("it has elements, but no address")),
        };
        let Self { element, shape, byte_strides, .. } = self;
        // SAFETY: there is a stride for each axis, and the memory is the caller's promise.
        Ok(unsafe {
            Array::over(Owner::Other(owner), first, element, shape, byte_strides, writable)
        })
    }
}

/// DLPack's table of C functions for one class of tensors. They take a fraction of the time of
/// `__dlpack__`, which PyTorch writes in Python.
pub struct Exchange {
    class: Py<PyAny>,
    table: &'static DLPackExchangeAPI,
}

// SAFETY: the table is constant, and its functions are called only while attached to Python.
unsafe impl Send for Exchange {}
// SAFETY: as above.
unsafe impl Sync for Exchange {}

impl Exchange {
    /// The table of `class`, if it has one of this major version.
    pub fn of(class: &Object<'_>) -> Option<Self> {
        let capsule = class.getattr("__dlpack_c_exchange_api__").ok()?;
        let table = capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(c"dlpack_exchange_api"));
        let header = table.ok()?.cast::<DLPackExchangeAPIHeader>();
        // SAFETY: a capsule of this name holds a header, and then the table of the header's
        // version, for the life of the process.
        let table = unsafe {
            let is_known = header.as_ref().version.major == DLPackVersion::CURRENT.major;
            is_known.then(|| header.cast().as_ref())?
        };
        Some(Self { class: class.clone().unbind(), table })
    }

    /// Where the elements of `tensor` are, unless the table cannot say that for its class.
    #[inline(always)]
    pub fn elements(&self, tensor: &Object<'_>) -> Result<Option<Elements>> {
        let Some((device, elements)) = self.locate(tensor)? else { return Ok(None) };
        check_device(Some(device))?;
        elements.map(Some)
    }

    /// The same on any device.
    #[inline(always)]
    pub fn locate(&self, tensor: &Object<'_>) -> Result<Option<(DLDevice, Result<Elements>)>> {
        let py = tensor.py();
        let describe = self.table.dltensor_from_py_object_no_sync;
        let Some(describe) = describe.filter(|_| is_subtype(tensor, self.class.bind(py))) else {
            return Ok(None);
        };
        let mut described = DLTensor::default();
        // SAFETY: the object is of the table's class. The description holds until Python runs
        // again, by when it has been copied.
        let described = unsafe {
            if describe(tensor.as_ptr().cast(), &mut described) != 0 {
                return Err(PyErr::fetch(py).into());
            }
            TensorRef::from_raw(&described).map_err(unreadable)?
        };
        Ok(Some((described.device(), Elements::new(&described))))
    }

    /// The library's current stream on a CUDA device.
    pub fn cuda_stream(&self, py: Python<'_>, number: i32) -> Result<Option<usize>> {
        let Some(ask) = self.table.current_work_stream else { return Ok(None) };
        let mut stream = null_mut();
        // SAFETY: the call writes one handle, or sets an exception.
        match unsafe { ask(DLDeviceType::CUDA, number, &mut stream) } {
            0 => Ok(Some(stream.expose_provenance())),
            _ => Err(PyErr::fetch(py).into()),
        }
    }

    /// A new tensor on a CUDA device, from the library's allocator. `shape` counts items.
    pub fn cuda_empty<'py>(
        &self,
        py: Python<'py>,
        device_id: i32,
        element: Element,
        mut shape: Vec<i64>,
    ) -> Result<Option<Object<'py>>> {
        unsafe extern "C" fn report(text: *mut c_void, kind: *const c_char, why: *const c_char) {
            // SAFETY: the allocator passes back the `String` below, with two C strings.
            unsafe {
                let [kind, why] = [kind, why].map(|part| CStr::from_ptr(part).to_string_lossy());
                *text.cast::<String>() = format!("{kind}: {why}");
            }
        }
        let table = self.table;
        let functions =
            table.managed_tensor_allocator.zip(table.managed_tensor_to_py_object_no_sync);
        let Some((allocate, wrap)) = functions else { return Ok(None) };
        let Some(dtype) = to_dlpack(element) else {
            let message = format!("DLPack cannot share {}; choose another format", element.dtype());
            return Err(Error::wrong_type(message));
        };
        let mut prototype = DLTensor {
            device: DLDevice { device_type: DLDeviceType::CUDA, device_id },
            ndim: shape.len() as i32,
            shape: shape.as_mut_ptr(),
            dtype,
            ..DLTensor::default()
        };
        let (mut managed, mut tensor, mut cause) = (null_mut(), null_mut(), String::new());
        // SAFETY: the allocator only reads the prototype. `wrap` takes over what it made, and gives
        // a new reference or sets an exception.
        unsafe {
            if allocate(&mut prototype, &mut managed, (&raw mut cause).cast(), Some(report)) != 0 {
                let message =
                    format!("the array's library could not allocate the result ({cause})");
                return Err(PyRuntimeError::new_err(message).into());
            }
            if wrap(managed, &mut tensor) != 0 {
                return Err(PyErr::fetch(py).into());
            }
            Ok(Some(Bound::from_owned_ptr_or_err(py, tensor.cast())?))
        }
    }

    /// Whether `tensor` can make one of this element.
    #[inline]
    pub fn exports(&self, element: Element) -> bool {
        to_dlpack(element).is_some() && self.table.managed_tensor_to_py_object_no_sync.is_some()
    }

    /// A tensor that takes over a new array, unless DLPack's producers lack its type.
    pub fn tensor<'py>(&self, array: Array<'py>) -> Result<Option<Object<'py>>> {
        let element = array.element();
        let (Some(dtype), Some(wrap)) =
            (to_dlpack(element), self.table.managed_tensor_to_py_object_no_sync)
        else {
            return Ok(None);
        };
        let (py, Foreign { first, shape, strides, .. }) = (array.py(), array.describe());
        let width_log2 = element.item_bytes().ilog2();
        let dl_tensor = DLTensor {
            data: first.cast(),
            device: DLDevice::CPU,
            ndim: shape.len() as i32,
            dtype,
            ..DLTensor::default()
        };
        let export = Box::into_raw(Box::new(Export {
            managed: DLManagedTensorVersioned {
                version: DLPackVersion::CURRENT,
                manager_ctx: null_mut(),
                deleter: Some(Export::delete),
                flags: DlpackFlags::empty(),
                dl_tensor,
            },
            shape: per_axis(shape, |len| len as i64),
            strides: per_axis(strides, |bytes| bytes as i64 >> width_log2),
            memory: match array.into_owner() {
                Owner::Numpy(object) | Owner::Other(object) => Lent::Object(object.unbind()),
                Owner::Heap(_, memory) => Lent::Heap(memory),
            },
        }));
        let mut tensor = null_mut();
        // SAFETY: the export stays where it is until its deleter runs. `wrap` takes it over, and
        // gives a new reference or sets an exception.
        unsafe {
            (*export).managed.dl_tensor.shape = (*export).shape.as_mut_ptr();
            (*export).managed.dl_tensor.strides = (*export).strides.as_mut_ptr();
            if wrap(export.cast(), &mut tensor) != 0 {
                return Err(PyErr::fetch(py).into());
            }
            Ok(Some(Bound::from_owned_ptr_or_err(py, tensor.cast())?))
        }
    }
}

/// `isinstance` that a `__class__` attribute cannot deceive.
fn is_subtype(object: &Object<'_>, class: &Object<'_>) -> bool {
    let actual = object.get_type();
    actual.is(class) || actual.is_subclass(class).unwrap_or(false)
}

/// An array on loan to another library, with its description.
#[repr(C)]
struct Export {
    /// First, so that its address is that of the whole.
    managed: DLManagedTensorVersioned,
    shape: PerAxis<i64>,
    strides: PerAxis<i64>,
    memory: Lent,
}

enum Lent {
    Object(Py<PyAny>),
    Heap(Vec<u128>),
}

impl Export {
    unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
        // SAFETY: DLPack calls this once, with the pointer that `Exchange::tensor` boxed.
        let export = unsafe { Box::from_raw(managed.cast::<Self>()) };
        match export.memory {
            // Any thread may drop the last tensor. Unless it attaches, the array is freed much later.
            Lent::Object(object) => _ = Python::try_attach(|_| drop(object)),
            Lent::Heap(memory) => drop(memory),
        }
    }
}
