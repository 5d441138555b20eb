//! Scaled quantization.

use narrowcast::{DType, Dequantize, Layout, Quantize, Scheme};
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use crate::array::Array;
use crate::elementwise::{output, to_f32};
use crate::error::{Error, Result};
use crate::options::{Options, configure, isa};
use crate::{detached, dtype};

type Object<'py> = Bound<'py, PyAny>;

fn parse_scheme(name: &str) -> Result<Scheme> {
    name.parse().map_err(Error::value)
}

fn allocate<'py>(py: Python<'py>, layout: &Layout) -> Result<Array<'py>> {
    Array::empty(py, layout.dtype(), layout.shape())
}

/// The codes, the scales and the global scale of `x`. `amax` is that of the array that `x` is a
/// piece of.
#[pyfunction]
pub fn quantize<'py>(
    x: &Bound<'py, PyUntypedArray>,
    scheme: &str,
    scale_rule: Option<&str>,
    amax: Option<f64>,
    options: &Options,
) -> Result<(Object<'py>, Object<'py>, Option<f32>)> {
    let (py, scheme) = (x.py(), parse_scheme(scheme)?);
    let mut job = configure!(Quantize::new(scheme), options);
    if let Some(rule) = scale_rule {
        job = job.scale_rule(rule.parse().map_err(Error::value)?);
    }
    if let Some(amax) = amax {
        job = job.amax(to_f32(amax)?);
    }
    let input = Array::new(x)?;
    let src = input.view()?;
    let mut codes = allocate(py, &scheme.codes_layout(src.shape())?)?;
    let mut scales = allocate(py, &scheme.scales_layout(src.shape())?)?;
    let (mut codes_dst, mut scales_dst) = (codes.write(&mut [])?, scales.write(&mut [])?);
    let global_scale =
        detached(py, input.len(), || job.run(&src, &mut codes_dst, &mut scales_dst))?;
    Ok((codes.into_any(), scales.into_any(), global_scale))
}

/// The values of an array of this shape, from its `stored` codes and scales.
#[pyfunction]
pub fn dequantize<'py>(
    stored: (Bound<'py, PyUntypedArray>, Bound<'py, PyUntypedArray>),
    global_scale: Option<f64>,
    scheme: &str,
    shape: Vec<usize>,
    dtype: Option<&Object<'py>>,
    out: Option<&Bound<'py, PyUntypedArray>>,
    options: &Options,
) -> Result<Object<'py>> {
    let (codes, scales) = stored;
    let py = codes.py();
    let mut job = Dequantize::new(parse_scheme(scheme)?).threads(options.threads()).isa(isa()?);
    if let Some(global_scale) = global_scale {
        job = job.global_scale(to_f32(global_scale)?);
    }
    let dtype = dtype.map(dtype::parse).transpose()?;
    let mut result = output(py, out, dtype, || Ok(DType::F32), &shape)?;
    let mut inputs = [Array::new(&codes)?, Array::new(&scales)?];
    let mut dst = result.write(&mut inputs)?;
    let (codes, scales) = (inputs[0].view()?, inputs[1].view()?);
    detached(py, dst.len(), || job.run(&codes, &scales, &mut dst))?;
    Ok(result.into_any())
}

/// The largest finite magnitude.
#[pyfunction]
pub fn amax(x: &Bound<'_, PyUntypedArray>, options: &Options) -> Result<f32> {
    let input = Array::new(x)?;
    let src = input.view()?;
    let job = configure!(Quantize::new(Scheme::Fp8Tensor), options);
    Ok(detached(x.py(), input.len(), || job.find_amax(&src))?)
}

/// What a Dask graph must know of a scheme to cut an array into chunks.
#[pyclass(frozen, name = "Scheme", module = "narrowcast._native")]
pub struct SchemeFacts(Scheme);

#[pymethods]
impl SchemeFacts {
    #[new]
    fn new(name: &str) -> Result<Self> {
        parse_scheme(name).map(Self)
    }

    #[getter]
    fn name(&self) -> &'static str {
        self.0.name()
    }

    #[getter]
    fn needs_amax(&self) -> bool {
        self.0.needs_amax()
    }

    /// The shapes of the codes and the scales of an array of this shape.
    fn shapes(&self, shape: Vec<usize>) -> Result<[Vec<usize>; 2]> {
        let layouts = [self.0.codes_layout(&shape)?, self.0.scales_layout(&shape)?];
        Ok(layouts.map(|layout| layout.shape().to_vec()))
    }

    /// How many elements share a scale along each axis, unless they all do.
    fn extent(&self, shape: Vec<usize>) -> Option<Vec<usize>> {
        let mut extent = vec![1; shape.len()];
        match self.0 {
            Scheme::Fp8Tensor => return None,
            Scheme::Fp8Block => extent.fill(128),
            scheme => *extent.last_mut()? = scheme.group().or(shape.last().copied())?,
        }
        Some(extent)
    }
}
