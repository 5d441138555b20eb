//! The loss report.

use narrowcast::Cast;
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use crate::array::Array;
use crate::dtype;
use crate::error::{Error, Result};
use crate::options::{Options, configure};
use crate::signals::detached;

/// What a conversion loses. `a.merge(b)` is the report of two pieces together.
///
/// Example:
///     >>> whole = nc.loss([1.0, 1e6], "f16").merge(nc.loss([1e-9], "f16"))
///     >>> whole.count, whole.overflowed, whole.underflowed
///     (3, 1, 1)
#[pyclass(frozen, eq, module = "narrowcast")]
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

    /// The number of elements.
    #[getter]
    fn count(&self) -> u64 {
        self.0.count()
    }

    /// Finite inputs beyond the target's range after rounding, saturated or not.
    #[getter]
    fn overflowed(&self) -> u64 {
        self.0.overflowed()
    }

    /// Non-zero inputs that became zero.
    #[getter]
    fn underflowed(&self) -> u64 {
        self.0.underflowed()
    }

    /// NaN inputs.
    #[getter]
    fn nan(&self) -> u64 {
        self.0.nan()
    }

    /// Infinite inputs.
    #[getter]
    fn infinite(&self) -> u64 {
        self.0.infinite()
    }

    /// The largest error. It is infinite if a value became infinity or NaN, or ceased to be that.
    #[getter]
    fn max_abs_error(&self) -> f64 {
        self.0.max_abs_error()
    }

    /// The ratio of signal to error, in decibels. It is infinity only if nothing was lost.
    #[getter]
    fn sqnr_db(&self) -> f64 {
        self.0.sqnr_db()
    }

    /// The report of this piece and `other` together.
    fn merge(&self, other: &Self) -> Self {
        Self(self.0.merge(other.0))
    }

    fn __repr__(this: &Bound<'_, Self>) -> PyResult<String> {
        let names =
            ["count", "overflowed", "underflowed", "nan", "infinite", "max_abs_error", "sqnr_db"];
        let fields = names.iter().map(|&name| Ok(format!("{name}={}", this.getattr(name)?)));
        Ok(format!("Loss({})", fields.collect::<PyResult<Vec<_>>>()?.join(", ")))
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
    let (input, dtype) = (Array::new(x)?, dtype::parse(dtype)?);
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
