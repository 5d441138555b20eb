//! Formats as NumPy knows them, and as users name them.

use narrowcast::DType;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use crate::error::{Error, Result};

/// What NumPy calls each type once ml_dtypes is imported.
const NUMPY_NAMES: [(DType, &str); 20] = [
    (DType::F32, "float32"),
    (DType::Bf16, "bfloat16"),
    (DType::F16, "float16"),
    (DType::F64, "float64"),
    (DType::U8, "uint8"),
    (DType::I8, "int8"),
    (DType::U16, "uint16"),
    (DType::I16, "int16"),
    (DType::U32, "uint32"),
    (DType::I32, "int32"),
    (DType::U64, "uint64"),
    (DType::I64, "int64"),
    (DType::E4M3, "float8_e4m3fn"),
    (DType::E5M2, "float8_e5m2"),
    (DType::E4M3Fnuz, "float8_e4m3fnuz"),
    (DType::E5M2Fnuz, "float8_e5m2fnuz"),
    (DType::E2M3, "float6_e2m3fn"),
    (DType::E3M2, "float6_e3m2fn"),
    (DType::E2M1, "float4_e2m1fn"),
    (DType::E8M0, "float8_e8m0fnu"),
];

fn descriptors(py: Python<'_>) -> PyResult<&[(DType, Py<PyArrayDescr>)]> {
    static TABLE: PyOnceLock<Vec<(DType, Py<PyArrayDescr>)>> = PyOnceLock::new();
    let build = || {
        py.import("ml_dtypes")?;
        // NumPy has no packed type. One named byte keeps the format with the data, as in a .npy file.
        let packed = PyArrayDescr::new(py, vec![(DType::E2M1Packed.name(), "u1")]);
        let named = NUMPY_NAMES.iter().map(|&(dtype, name)| (dtype, PyArrayDescr::new(py, name)));
        let all = named.chain([(DType::E2M1Packed, packed)]);
        all.map(|(dtype, descr)| Ok((dtype, descr?.unbind()))).collect::<PyResult<_>>()
    };
    Ok(TABLE.get_or_try_init(py, build)?)
}

/// NumPy's descriptor of `dtype`, in native byte order.
pub fn to_numpy(py: Python<'_>, dtype: DType) -> Result<Bound<'_, PyArrayDescr>> {
    let found = descriptors(py)?.iter().find(|(known, _)| *known == dtype);
    let (_, descr) = found.ok_or_else(|| Error::wrong_type(format!("NumPy has no {dtype}")))?;
    Ok(descr.bind(py).clone())
}

/// The format that `descr` stores, and whether its bytes are in the other order. Booleans are read
/// as `u8`.
pub fn from_numpy(descr: &Bound<'_, PyArrayDescr>) -> Result<(DType, bool)> {
    if descr.kind() == b'b' {
        return Ok((DType::U8, false));
    }
    if descr.has_fields() {
        return named_field(descr)?.ok_or_else(|| unsupported(descr));
    }
    let known = descriptors(descr.py())?;
    let swapped = descr.is_native_byteorder() == Some(false);
    let number = descr.num();
    match known.iter().find(|(_, known)| known.bind(descr.py()).num() == number) {
        Some(&(dtype, _)) if dtype != DType::E2M1Packed => Ok((dtype, swapped)),
        // C's `long` and `long long` are two types to NumPy even where they are equally wide.
        _ if matches!(descr.kind(), b'i' | b'u') => {
            let name = descr.getattr("name")?.to_string();
            Ok((name.parse().map_err(|_| unsupported(descr))?, swapped))
        }
        _ => Err(unsupported(descr)),
    }
}

/// Reads `[('bf16', '<u2')]`, which is how narrowcast saves a type that NumPy lacks.
fn named_field(descr: &Bound<'_, PyArrayDescr>) -> Result<Option<(DType, bool)>> {
    let names = descr.names().unwrap_or_default();
    let [name] = names.as_slice() else { return Ok(None) };
    let (field, _) = descr.get_field(name)?;
    let dtype = DType::ALL.iter().copied().find(|dtype| {
        let width = dtype.bits().div_ceil(8) as usize;
        dtype.name() == name && width == descr.itemsize() && width == field.itemsize()
    });
    let swapped = field.is_native_byteorder() == Some(false);
    Ok(dtype.filter(|_| field.kind() == b'u').map(|dtype| (dtype, swapped)))
}

fn unsupported(descr: &Bound<'_, PyArrayDescr>) -> Error {
    let way_out = match descr.kind() {
        b'c' => "pass the .real and .imag parts one at a time",
        b'V' if !descr.has_fields() && descr.char() == b'V' => {
            "if these bytes are numbers, say which with a view such as .view(ml_dtypes.bfloat16)"
        }
        _ => "convert the array first, for example with .astype(numpy.float32)",
    };
    Error::wrong_type(format!("an array of dtype {descr} is not supported; {way_out}"))
}

/// The format that a user means by a name, a NumPy dtype or scalar type, or a PyTorch dtype.
pub fn parse(format: &Bound<'_, PyAny>) -> Result<DType> {
    let from_name = |name: &str| name.parse::<DType>().map_err(Error::value);
    if let Ok(name) = format.cast::<PyString>() {
        return from_name(name.to_str()?);
    }
    // `numpy.dtype(None)` would be float64.
    if !format.is_none()
        && let Ok(descr) = PyArrayDescr::new(format.py(), format)
    {
        return match from_numpy(&descr) {
            Ok(_) if descr.kind() == b'b' => from_name("bool"),
            Ok((dtype, false)) => Ok(dtype),
            Ok((_, true)) => Err(Error::value(format!(
                "results are in native byte order; for {descr}, pass such an array as out="
            ))),
            // Its name gives the message that lists the formats.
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
pub fn numpy_dtype<'py>(format: &Bound<'py, PyAny>) -> Result<Bound<'py, PyArrayDescr>> {
    to_numpy(format.py(), parse(format)?)
}

/// The name of the format that an array with this dtype is read as.
#[pyfunction]
pub fn format_of(descr: &Bound<'_, PyArrayDescr>) -> Result<&'static str> {
    Ok(from_numpy(descr)?.0.name())
}
