//! The rows with the largest dot products.

use narrowcast::{DType, Search};
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use crate::Object;
use crate::array::Array;
use crate::error::Result;
use crate::format;
use crate::number::{OperandKind, reduced_dtype};
use crate::options::{Options, configure};
use crate::quantize::decoder;
use crate::reduce::to_numpy;
use crate::signals::detached;

type Numpy<'py> = Bound<'py, PyUntypedArray>;

/// The scores and the indices. With `scaling`, which has the scales, the scheme and the global
/// scale, `rows` are codes.
#[pyfunction]
pub fn search<'py>(
    rows: &Numpy<'py>,
    scaling: Option<(Numpy<'py>, String, Option<f64>)>,
    queries: &Numpy<'py>,
    k: usize,
    dtype: Option<&Object<'py>>,
    options: &Options,
) -> Result<(Object<'py>, Object<'py>)> {
    let (py, rows, queries) = (rows.py(), Array::new(rows)?, Array::new(queries)?);
    let dtype = match dtype {
        Some(dtype) => format::parse(dtype)?,
        None if scaling.is_some() => DType::F32,
        None => reduced_dtype("vecdot", &[&rows, &queries].map(|x| OperandKind::Array(x.dtype()))),
    };
    let job = configure!(Search::new(k).dtype(dtype), options, execution);
    let (work, rows, queries) =
        (rows.len().saturating_mul(queries.len()), rows.read()?, queries.read()?);
    let (scores, indices) = match scaling {
        Some((scales, scheme, global_scale)) => {
            let (decoder, scales) = (decoder(&scheme, global_scale)?, Array::new(&scales)?);
            let scales = scales.read()?;
            detached(py, work, || job.run_codes(&decoder, &rows, &scales, &queries))
        }
        None => detached(py, work, || job.run(&rows, &queries)),
    }?;
    Ok((to_numpy(py, &scores)?, to_numpy(py, &indices)?))
}
