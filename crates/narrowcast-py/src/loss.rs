//! The loss report.

use narrowcast::Cast;
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::{Error, Result};
use crate::format;
use crate::options::{Options, configure};
use crate::signals::detached;

/// The figures behind `narrowcast.Loss`, which describes them.
#[pyclass(frozen, eq, module = "narrowcast._native")]
pub struct Loss(pub narrowcast::Loss);

impl PartialEq for Loss {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bytes() == other.0.to_bytes()
    }
}

#[pymethods]
impl Loss {
    /// The report of no elements. `state` is for pickle.
    #[new]
    #[pyo3(signature = (state=None, /))]
    fn new(state: Option<&[u8]>) -> Result<Self> {
        let Some(state) = state else { return Ok(Self(narrowcast::Loss::default())) };
        let state = state.try_into().map_err(|_| Error::value("this is not a pickled Loss"))?;
        Ok(Self(narrowcast::Loss::from_bytes(state)))
    }

    fn __getnewargs__(&self) -> (Vec<u8>,) {
        (self.0.to_bytes().into(),)
    }

    #[getter]
    fn count(&self) -> u64 {
        self.0.count()
    }

    #[getter]
    fn overflowed(&self) -> u64 {
        self.0.overflowed()
    }

    #[getter]
    fn underflowed(&self) -> u64 {
        self.0.underflowed()
    }

    #[getter]
    fn nan(&self) -> u64 {
        self.0.nan()
    }

    #[getter]
    fn infinite(&self) -> u64 {
        self.0.infinite()
    }

    #[getter]
    fn max_abs_error(&self) -> f64 {
        self.0.max_abs_error()
    }

    #[getter]
    fn sqnr_db(&self) -> f64 {
        self.0.sqnr_db()
    }

    fn merge(&self, other: &Self) -> Self {
        Self(self.0.merge(other.0))
    }
}

/// What casting `x` to `dtype` would lose.
#[pyfunction]
pub fn measure(
    x: &Bound<'_, PyUntypedArray>,
    dtype: &Bound<'_, PyAny>,
    options: &Options,
) -> Result<Loss> {
    let job = configure!(Cast::new(), options);
    let (input, dtype) = (Array::new(x)?, format::parse(dtype)?);
    let src = input.read()?;
    Ok(Loss(detached(x.py(), input.len(), || job.loss(&src, dtype))?))
}

/// The error of `converted` against `original`.
#[pyfunction]
pub fn compare(
    original: &Bound<'_, PyUntypedArray>,
    converted: &Bound<'_, PyUntypedArray>,
    options: &Options,
) -> Result<Loss> {
    let job = configure!(Cast::new(), options, execution);
    let (first, second) = (Array::new(original)?, Array::new(converted)?);
    let (a, b) = (first.read()?, second.read()?);
    Ok(Loss(detached(original.py(), first.len(), || job.compare(&a, &b))?))
}
