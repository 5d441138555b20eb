//! Formats as users name them.

use narrowcast::DType;
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::Object;
use crate::dtype::{Element, from_numpy, recognize, to_numpy};
use crate::error::{Error, Result};
use crate::torch::{Torch, refuse_shrunk};

/// The format that a user means by a name, a NumPy dtype or scalar type, or a PyTorch dtype.
#[inline]
pub fn parse(format: &Object<'_>) -> Result<DType> {
    recognize(format)?.map_or_else(|| parse_other(format), Ok)
}

fn parse_other(format: &Object<'_>) -> Result<DType> {
    let from_name = |name: &str| name.parse::<DType>().map_err(Error::value);
    if let Ok(name) = format.cast::<PyString>() {
        return from_name(name.to_str()?);
    }
    if let Some(dtype) = Torch::loaded(format.py()).and_then(|torch| torch.format(format)) {
        return Ok(dtype);
    }
    refuse_shrunk(format)?;
    // `numpy.dtype(None)` would be float64.
    if !format.is_none()
        && let Ok(descr) = PyArrayDescr::new(format.py(), format)
    {
        return match from_numpy(&descr) {
            Ok((Element::Bool, _)) => from_name("bool"),
            Ok((Element::Number(dtype), false)) => Ok(dtype),
            Ok((_, true)) => Err(Error::value(format!(
                "results are in native byte order; for {descr}, pass such an array as out="
            ))),
            // Parsing the name gives a better error, which lists the formats.
            Err(error) => from_name(&descr.to_string()).and(Err(error)),
        };
    }
    match format.str()?.to_str()?.strip_prefix("torch.") {
        Some(name) => from_name(name),
        None => Err(Error::wrong_type(format!(
            "a format is a name such as \"bf16\", or a NumPy or PyTorch dtype, not {}",
            format.repr()?
        ))),
    }
}

/// The NumPy dtype of a format.
#[pyfunction]
pub fn numpy_dtype<'py>(format: &Object<'py>) -> Result<Bound<'py, PyArrayDescr>> {
    to_numpy(format.py(), Element::Number(parse(format)?))
}

/// The name of the format that an array with this dtype is read as.
#[pyfunction]
pub fn format_of(descr: &Bound<'_, PyArrayDescr>) -> Result<&'static str> {
    Ok(from_numpy(descr)?.0.dtype().name())
}
