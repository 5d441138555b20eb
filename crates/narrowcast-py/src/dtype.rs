//! Formats as NumPy knows them.

use std::borrow::Cow;

use narrowcast::{DType, Layout};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

use crate::Object;
use crate::error::{Error, Result};

/// What an array holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Number(DType),
    Bool,
}

impl Element {
    /// The format that it is read as.
    pub fn dtype(self) -> DType {
        if let Self::Number(dtype) = self { dtype } else { DType::U8 }
    }

    /// The bytes of one item of an array, which is a pair if the format is packed.
    pub fn item_bytes(self) -> usize {
        self.dtype().bits().div_ceil(8) as usize
    }

    /// The shape in items of an array with this shape in elements.
    #[inline]
    pub fn items(self, shape: &[usize]) -> Result<Cow<'_, [usize]>> {
        let mut items = Cow::Borrowed(shape);
        if self.dtype() == DType::E2M1Packed {
            Layout::new(self.dtype(), shape)?;
            items.to_mut().last_mut().into_iter().for_each(|pairs| *pairs /= 2);
        }
        Ok(items)
    }
}

/// The types that NumPy has once ml_dtypes is imported. The usual ones come first, because calls
/// search this list.
pub fn numpy_types() -> Vec<DType> {
    let mut all = Vec::from_iter(DType::ALL.iter().copied().filter(|&it| it != DType::E2M1Packed));
    all.sort_by_key(|dtype| dtype.is_float() && dtype.bits() == 8);
    all
}

/// The objects that usually stand for a format. Comparing addresses with them is the quickest way
/// to recognize one.
struct Known {
    dtype: DType,
    descr: Py<PyArrayDescr>,
    scalar_type: Option<Py<PyAny>>,
    /// Interned, as the literals in a program are.
    name: Py<PyString>,
}

#[inline]
fn known(py: Python<'_>) -> PyResult<&[Known]> {
    static TABLE: PyOnceLock<Vec<Known>> = PyOnceLock::new();
    let entry = |(dtype, descr): (DType, PyResult<Bound<'_, PyArrayDescr>>)| {
        let (descr, name) = (descr?, PyString::intern(py, dtype.name()).unbind());
        let scalar_type = (!descr.has_fields()).then(|| descr.typeobj().into_any().unbind());
        Ok(Known { dtype, descr: descr.unbind(), scalar_type, name })
    };
    let build = || {
        py.import("ml_dtypes")?;
        // NumPy has no packed type. One named byte keeps the format with the data, as in a .npy file.
        let packed = PyArrayDescr::new(py, vec![(DType::E2M1Packed.name(), "u1")]);
        let named = numpy_types()
            .into_iter()
            .map(|dtype| (dtype, PyArrayDescr::new(py, dtype.numpy_name())));
        named.chain([(DType::E2M1Packed, packed)]).map(entry).collect::<PyResult<_>>()
    };
    Ok(TABLE.get_or_try_init(py, build)?)
}

/// NumPy's descriptor of `element`, in native byte order.
#[inline]
pub fn to_numpy(py: Python<'_>, element: Element) -> Result<Bound<'_, PyArrayDescr>> {
    let Element::Number(dtype) = element else { return Ok(numpy::dtype::<bool>(py)) };
    let found = known(py)?.iter().find(|known| known.dtype == dtype);
    let found = found.ok_or_else(|| Error::wrong_type(format!("NumPy has no {dtype}")))?;
    Ok(found.descr.bind(py).clone())
}

/// What `descr` stores, and whether its bytes are in the other order.
#[inline]
pub fn from_numpy(descr: &Bound<'_, PyArrayDescr>) -> Result<(Element, bool)> {
    match known(descr.py())?.iter().find(|known| descr.is(&known.descr)) {
        Some(known) => Ok((Element::Number(known.dtype), false)),
        None if descr.kind() == b'b' => Ok((Element::Bool, false)),
        None => from_fields(descr).map(|(dtype, swapped)| (Element::Number(dtype), swapped)),
    }
}

/// Reads a descriptor that is not one of NumPy's shared ones, such as a big-endian or unpickled one.
fn from_fields(descr: &Bound<'_, PyArrayDescr>) -> Result<(DType, bool)> {
    if descr.has_fields() {
        return named_field(descr)?.ok_or_else(|| unsupported(descr));
    }
    let (py, number) = (descr.py(), descr.num());
    let swapped = descr.is_native_byteorder() == Some(false);
    match known(py)?.iter().find(|known| known.descr.bind(py).num() == number) {
        Some(&Known { dtype, .. }) if dtype != DType::E2M1Packed => Ok((dtype, swapped)),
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
        let width = Element::Number(*dtype).item_bytes();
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

/// The format that one of the usual objects stands for: its name, its descriptor or its scalar type.
#[inline]
pub fn recognize(format: &Object<'_>) -> PyResult<Option<DType>> {
    let is_format = |known: &&Known| {
        format.is(&known.name)
            || format.is(&known.descr)
            || known.scalar_type.as_ref().is_some_and(|class| format.is(class))
    };
    Ok(known(format.py())?.iter().find(is_format).map(|known| known.dtype))
}
