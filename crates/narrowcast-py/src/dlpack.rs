//! DLPack tensors as NumPy arrays. `numpy.from_dlpack` refuses the types that ml_dtypes adds.
#![allow(unsafe_code)]

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDataTypeCode as Code, DLDeviceType};
use dlpark::python::ImportRequest;
use narrowcast::DType;
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::array::{self, Foreign};
use crate::dtype;
use crate::error::{Error, Result};

/// An array that shares the memory of a CPU tensor.
#[pyfunction]
pub fn from_dlpack<'py>(source: &Bound<'py, PyAny>) -> Result<Bound<'py, PyUntypedArray>> {
    let py = source.py();
    let unreadable = |error| Error::value(format!("this tensor's memory cannot be read: {error}"));
    let request = ImportRequest::new(source.as_borrowed())?;
    // Page-locked host memory has a device type of its own.
    let host = [DLDeviceType::CPU, DLDeviceType::CUDAHOST, DLDeviceType::ROCMHOST];
    if !request.device().is_ok_and(|device| host.contains(&device.device_type)) {
        return Err(Error::value("this tensor is not on the CPU; copy it there first"));
    }
    let imported = request.import(None, None)?;
    let tensor = imported.validate().map_err(unreadable)?;
    let descr = descriptor(py, tensor.dtype())?;
    let shape: Vec<_> = tensor.shape().iter().map(|&len| len as usize).collect();
    let strides = tensor.strides_or_compact().map_err(unreadable)?;
    let width = descr.itemsize() as isize;
    let byte_strides: Vec<_> = strides.iter().map(|&step| width.wrapping_mul(step as _)).collect();
    // SAFETY: the producer promises that its offset stays within its allocation.
    let first = unsafe { tensor.offset_bytes_ptr() }.map_err(unreadable)?.cast_mut();
    let writable = !imported.flags().contains(DlpackFlags::READ_ONLY);
    let owner = PyCapsule::new_with_value(py, imported.into_deleter(), c"narrowcast.dlpack")?;
    let memory = Foreign { first, byte_strides: &byte_strides, writable, owner: owner.into_any() };
    // SAFETY: the producer keeps this memory until the capsule drops the deleter.
    Ok(unsafe { array::create(descr, &shape, Some(memory)) }?)
}

fn descriptor(py: Python<'_>, element: DLDataType) -> Result<Bound<'_, PyArrayDescr>> {
    let dtype = match (element.code, element.bits, element.lanes) {
        (Code::BOOL, 8, 1) => return Ok(numpy::dtype::<bool>(py)),
        (Code::INT, bits @ 8.., 1) => format!("i{bits}").parse()?,
        (Code::UINT, bits @ 8.., 1) => format!("u{bits}").parse()?,
        (Code::FLOAT, bits @ 16.., 1) => format!("f{bits}").parse()?,
        (Code::BFLOAT, 16, 1) => DType::Bf16,
        (Code::FLOAT8_E4M3FN, 8, 1) => DType::E4M3,
        (Code::FLOAT8_E5M2, 8, 1) => DType::E5M2,
        (Code::FLOAT8_E4M3FNUZ, 8, 1) => DType::E4M3Fnuz,
        (Code::FLOAT8_E5M2FNUZ, 8, 1) => DType::E5M2Fnuz,
        (Code::FLOAT8_E8M0FNU, 8, 1) => DType::E8M0,
        (Code::FLOAT4_E2M1FN, 4, 2) => DType::E2M1Packed,
        _ => {
            let message = "this tensor's dtype is not supported; convert it to float32 first";
            return Err(Error::wrong_type(message));
        }
    };
    dtype::to_numpy(py, dtype)
}
