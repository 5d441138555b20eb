//! Python's numbers, which have no format of their own, and the type of a result beside them.

use narrowcast::backend::ordinary_f32;
use narrowcast::{DType, ForeignInput};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt};

use crate::Object;
use crate::dtype;
use crate::error::{Error, Result};
use crate::format;

#[derive(Clone, Copy)]
pub enum Number {
    Float(f64),
    Integer(i64),
    /// A float or an integer that has been read as f32.
    Single(f32),
}

impl Number {
    /// A plain `float`, or a plain `int` that i64 holds.
    #[inline]
    pub fn new(object: &Object<'_>) -> Option<Self> {
        if let Ok(float) = object.cast_exact::<PyFloat>() {
            return Some(Self::Float(float.value()));
        }
        object.cast_exact::<PyInt>().ok()?.extract().ok().map(Self::Integer)
    }

    /// This as it is read where f32 holds every other type of a call. As in PyTorch, an ordinary
    /// float is then rounded to f32, which the fast kernels need. Any other number keeps its value.
    #[inline]
    pub fn beside_narrow(self) -> Self {
        match self {
            Self::Float(float) => ordinary_f32(float).map_or(self, Self::Single),
            Self::Integer(whole) if whole != i64::MAX && whole as f32 as i64 == whole => {
                Self::Single(whole as f32)
            }
            _ => self,
        }
    }

    #[inline]
    pub fn kind(self) -> OperandKind {
        if let Self::Integer(_) = self { OperandKind::Integer } else { OperandKind::Float }
    }

    #[inline(always)]
    pub fn read(&self) -> ForeignInput<'_> {
        match self {
            Self::Float(number) => ForeignInput::number(number),
            Self::Integer(number) => ForeignInput::number(number),
            Self::Single(number) => ForeignInput::number(number),
        }
    }
}

/// What an operand contributes to the type of a result.
#[derive(Clone, Copy, PartialEq)]
pub enum OperandKind {
    Array(DType),
    Float,
    Integer,
}

impl OperandKind {
    /// From a NumPy dtype, or from the class `float` or `int`.
    fn new(kind: &Object<'_>) -> Result<Self> {
        match kind.cast::<PyArrayDescr>() {
            Ok(descr) => Ok(Self::Array(dtype::from_numpy(descr)?.0.dtype())),
            Err(_) if kind.is(kind.py().get_type::<PyFloat>()) => Ok(Self::Float),
            Err(_) => Ok(Self::Integer),
        }
    }

    #[inline]
    pub fn dtype(self) -> Option<DType> {
        if let Self::Array(dtype) = self { Some(dtype) } else { None }
    }

    #[inline]
    fn is_float(self) -> bool {
        self.dtype().map_or(self == Self::Float, DType::is_float)
    }
}

/// The type of a result of arithmetic where none is asked for.
#[inline]
pub fn arithmetic_dtype(
    kinds: impl Iterator<Item = OperandKind> + Clone,
    divides: bool,
) -> Result<DType> {
    let mut arrays = kinds.clone().filter_map(OperandKind::dtype);
    let has_fractions = divides || kinds.clone().any(OperandKind::is_float);
    // Start from a float if there is one, so that two integers need no type that holds both.
    let first = match (arrays.clone().find(|dtype| dtype.is_float()), arrays.clone().next()) {
        (Some(float), _) => float,
        (None, Some(_)) if has_fractions => DType::F32,
        (None, Some(integer)) => integer,
        (None, None) if has_fractions => DType::F64,
        (None, None) => DType::I64,
    };
    Ok(arrays.try_fold(first, DType::promote)?)
}

/// The same for the reduction called `name`.
pub fn reduced_dtype(name: &str, kinds: &[OperandKind]) -> DType {
    let arrays = || kinds.iter().filter_map(|kind| kind.dtype());
    let has_floats = kinds.iter().any(|kind| kind.is_float());
    if matches!(name, "sum" | "vecdot") && !has_floats {
        let is_unsigned = |kind: &OperandKind| kind.dtype().is_some_and(|dtype| !dtype.is_signed());
        let needs_u64 = arrays().any(|dtype| dtype == DType::U64) && kinds.iter().all(is_unsigned);
        return if needs_u64 { DType::U64 } else { DType::I64 };
    }
    let needs_f64 = |dtype: DType| dtype == DType::F64 || !(has_floats || dtype.fits_f32());
    if arrays().next().is_none() || arrays().any(needs_f64) { DType::F64 } else { DType::F32 }
}

/// The name of the format that the function called `name` gives. `kinds` has the dtype of each
/// array, and the class of each operand that consists of Python's numbers.
#[pyfunction]
pub fn result_format(name: &str, kinds: Vec<Object<'_>>) -> Result<&'static str> {
    let kinds = kinds.iter().map(OperandKind::new).collect::<Result<Vec<_>>>()?;
    Ok(match name {
        "sum" | "mean" | "vecdot" | "amax" => reduced_dtype(name, &kinds).name(),
        _ => arithmetic_dtype(kinds.into_iter(), name == "divide")?.name(),
    })
}

/// The f32 that a plain number is read as in a call whose arrays and result have these formats, or
/// `None` if it is not read as one.
#[pyfunction]
pub fn as_f32(number: &Object<'_>, formats: Vec<Object<'_>>) -> Result<Option<f64>> {
    let dtypes = formats.iter().map(format::parse).collect::<Result<Vec<_>>>()?;
    Ok(match Number::new(number).map(Number::beside_narrow) {
        Some(Number::Single(single)) if dtypes.into_iter().all(DType::fits_f32) => {
            Some(narrowcast::Format::F32.decode(single.to_bits().into()))
        }
        _ => None,
    })
}

/// The only kind of number that a GPU takes.
pub fn on_gpu(number: &Object<'_>) -> Result<(f32, Number)> {
    match Number::new(number).map(|given| (given.beside_narrow(), given)) {
        Some((Number::Single(single), given)) => Ok((single, given)),
        _ => Err(Error::value(format!(
            "a GPU reads a number as f32, which would change {number}; use the CPU"
        ))),
    }
}
