//! Scaled quantization.

use narrowcast::{Cast, DType, Dequantize, Layout, Quantize, Scheme};
use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyTuple};

use crate::Object;
use crate::array::{Array, PerAxis};
use crate::dtype::Element;
use crate::elementwise::output;
use crate::error::{Error, Result};
use crate::format;
use crate::loss::Loss;
use crate::operand::{Allocator, Argument, may_be_recorded, wrap};
use crate::options::{Options, configure, to_f32};
use crate::signals::detached;
use crate::torch::Torch;

pub fn parse_scheme(name: &str) -> Result<Scheme> {
    name.parse().map_err(Error::value)
}

/// A scheme's name, a scale rule, the type that scales are rounded to, and each column's importance.
pub type SchemeArguments<'py> = (String, Option<String>, Option<Object<'py>>, Option<Vec<f64>>);

/// Only the ratios count, so weights that f32 cannot hold are brought into its range.
fn narrow_importance(weights: &[f64]) -> Vec<f32> {
    let finite = weights.iter().filter(|weight| weight.is_finite());
    let greatest = finite.fold(0.0, |most, weight| weight.abs().max(most));
    let unit = if greatest == 0.0 || (1e-20..1e20).contains(&greatest) { 1.0 } else { greatest };
    let narrow = |&weight: &f64| match (weight / unit) as f32 {
        0.0 if weight < 0.0 => -f32::MIN_POSITIVE,
        narrow => narrow,
    };
    weights.iter().map(narrow).collect()
}

/// `amax` is that of the array that the input is a piece of.
pub fn builder(
    (scheme, scale_rule, scale_dtype, importance): &SchemeArguments<'_>,
    amax: Option<f64>,
    options: &Options,
) -> Result<Quantize> {
    let mut job = configure!(Quantize::new(parse_scheme(scheme)?), options, rounding);
    if let Some(rule) = scale_rule {
        job = job.scale_rule(rule.parse().map_err(Error::value)?);
    }
    if let Some(scale_dtype) = scale_dtype {
        job = job.scale_dtype(format::parse(scale_dtype)?);
    }
    if let Some(importance) = importance {
        job = job.importance(narrow_importance(importance));
    }
    Ok(amax.map(to_f32).transpose()?.into_iter().fold(job, Quantize::amax))
}

pub fn decoder(scheme: &str, global_scale: Option<f64>) -> Result<Dequantize> {
    let global_scale = global_scale.map(to_f32).transpose()?;
    Ok(global_scale
        .into_iter()
        .fold(Dequantize::new(parse_scheme(scheme)?), Dequantize::global_scale))
}

/// `x` quantized and decoded again, to its own type unless another is asked for.
#[pyfunction]
pub fn fake_quantize<'py>(
    x: &Bound<'py, PyUntypedArray>,
    method: SchemeArguments<'py>,
    amax: Option<f64>,
    dtype: Option<&Object<'py>>,
    out: Option<&Bound<'py, PyUntypedArray>>,
    options: &Options,
) -> Result<Object<'py>> {
    let (py, job, mut input) = (x.py(), builder(&method, amax, options)?, Array::new(x)?);
    let dtype = dtype.map(format::parse).transpose()?;
    let out = out.map(Array::new).transpose()?;
    let mut result = output(py, out, dtype, || Ok(input.dtype()), &input.shape())?;
    let mut dst = result.write_in_place([&mut input])?;
    let src = input.read()?;
    detached(py, input.len(), || job.fake_quantize(&src, &mut dst))?;
    result.into_numpy()
}

/// Refuses a type that cannot hold what `fake_quantize` gives.
pub fn check_widened(dtype: DType) -> Result<()> {
    if dtype.is_float() && dtype.bits() >= 16 {
        return Ok(());
    }
    Err(Error::wrong_type(format!(
        "the result of fake_quantize is f64, f32, bf16 or f16, not {dtype}; pass dtype="
    )))
}

/// `x` rounded to the format `narrow` and widened again, to its own type unless another is asked for.
#[pyfunction]
pub fn round_trip<'py>(
    x: &Bound<'py, PyUntypedArray>,
    narrow: &Object<'py>,
    dtype: Option<&Object<'py>>,
    out: Option<&Bound<'py, PyUntypedArray>>,
    options: &Options,
) -> Result<Object<'py>> {
    let (py, input, asked) = (x.py(), Array::new(x)?, dtype.map(format::parse).transpose()?);
    let out = out.map(Array::new).transpose()?;
    let mut result = output(py, out, asked, || Ok(input.dtype()), &input.shape())?;
    check_widened(result.dtype())?;
    let mut codes = Array::empty(py, Element::Number(format::parse(narrow)?), &input.shape())?;
    let (narrowing, widening) =
        (configure!(Cast::new(), options), configure!(Cast::new(), options.for_widening()));
    {
        let (src, mut dst) = (input.read()?, codes.write(&mut [])?);
        detached(py, input.len(), || narrowing.run(&src, &mut dst))?;
    }
    let (src, mut dst) = (codes.read()?, result.write(&mut [])?);
    detached(py, input.len(), || widening.run(&src, &mut dst))?;
    result.into_numpy()
}

/// What quantizing `x` would lose.
#[pyfunction]
pub fn measure_scheme(
    x: &Bound<'_, PyUntypedArray>,
    method: SchemeArguments<'_>,
    amax: Option<f64>,
    options: &Options,
) -> Result<Loss> {
    let (job, input) = (builder(&method, amax, options)?, Array::new(x)?);
    let src = input.read()?;
    Ok(Loss(detached(x.py(), input.len(), || job.loss(&src))?))
}

/// The codes, the scales and the global scale.
type Parts<'py> = (Object<'py>, Object<'py>, Option<f32>);

/// The parts of `x`, or `None` unless it is a plain array or tensor that needs no adapter.
#[pyfunction]
pub fn try_quantize<'py>(
    x: &Object<'py>,
    method: SchemeArguments<'py>,
    amax: Option<f64>,
    options: &Options,
) -> Result<Option<Parts<'py>>> {
    let (py, scheme, x) = (x.py(), parse_scheme(&method.0)?, Argument::new(x));
    let (job, torch) = (builder(&method, amax, options)?, x.torch());
    let Some(input) = (if may_be_recorded(py, [&x])? { None } else { x.array()? }) else {
        return Ok(None);
    };
    let (src, shape) = (input.read()?, input.shape());
    let allocate = |layout: Layout| -> Result<_> {
        let element = Element::Number(layout.dtype());
        let can_wrap = torch.is_none_or(|torch| torch.wraps(element));
        can_wrap.then(|| (py, torch).empty(element, layout.shape())).transpose()
    };
    let (Some(mut codes), Some(mut scales)) =
        (allocate(scheme.codes_layout(&shape)?)?, allocate(scheme.scales_layout(&shape)?)?)
    else {
        return Ok(None);
    };
    let (mut codes_dst, mut scales_dst) = (codes.write(&mut [])?, scales.write(&mut [])?);
    let global_scale =
        detached(py, input.len(), || job.run(&src, &mut codes_dst, &mut scales_dst))?;
    let parts = wrap(codes, torch)?.zip(wrap(scales, torch)?);
    Ok(parts.map(|(codes, scales)| (codes, scales, global_scale)))
}

#[pyfunction]
pub fn quantize<'py>(
    x: &Bound<'py, PyUntypedArray>,
    method: SchemeArguments<'py>,
    amax: Option<f64>,
    options: &Options,
) -> Result<Parts<'py>> {
    let parts = try_quantize(x, method, amax, options)?;
    parts.ok_or_else(|| Error::wrong_type("quantize takes a plain NumPy array"))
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
    let (inputs, out) = ([Array::new(&stored.0)?, Array::new(&stored.1)?], out.map(Array::new));
    let job = configure!(decoder(scheme, global_scale)?, options, execution);
    decode(&job, inputs, &shape, dtype, out.transpose()?, None)?.into_numpy()
}

/// The same from the fields of a `Quantized`, or `None` unless they are plain and fit each other.
#[pyfunction]
pub fn try_dequantize<'py>(
    scheme: &str,
    shape: &Object<'py>,
    parts: (Object<'py>, Object<'py>, Option<Object<'py>>),
    dtype: Option<&Object<'py>>,
    out: Option<&Object<'py>>,
    options: &Options,
) -> Result<Option<Object<'py>>> {
    let (py, parsed) = (shape.py(), parse_scheme(scheme)?);
    let (codes, scales, target) =
        (Argument::new(&parts.0), Argument::new(&parts.1), out.map(Argument::new));
    let global_scale = parts.2.as_ref().map(|it| it.cast_exact::<PyFloat>().map(|it| it.value()));
    let (Some(shape), Ok(global_scale)) = (lengths(shape), global_scale.transpose()) else {
        return Ok(None);
    };
    let torch = codes.torch().filter(|_| out.is_none());
    if torch.is_some_and(|torch| !torch.wraps(Element::Number(DType::F32)))
        || may_be_recorded(py, [&codes, &scales].into_iter().chain(&target))?
    {
        return Ok(None);
    }
    let (Some(codes), Some(scales)) = (codes.array()?, scales.array()?) else { return Ok(None) };
    let wanted = parsed.codes_layout(&shape)?;
    if (codes.dtype(), &*codes.shape()) != (wanted.dtype(), wanted.shape())
        || *scales.shape() != *parsed.scales_layout(&shape)?.shape()
    {
        return Ok(None);
    }
    let target = match target.map(Argument::output).transpose()? {
        Some(None) => return Ok(None),
        target => target.flatten(),
    };
    let job = configure!(decoder(scheme, global_scale)?, options, execution);
    let result = decode(&job, [codes, scales], &shape, dtype, target, torch)?;
    out.map_or_else(|| wrap(result, torch), |out| Ok(Some(out.clone())))
}

#[inline(always)]
fn decode<'py>(
    job: &Dequantize,
    mut inputs: [Array<'py>; 2],
    shape: &[usize],
    dtype: Option<&Object<'py>>,
    out: Option<Array<'py>>,
    torch: Option<&Torch>,
) -> Result<Array<'py>> {
    let (py, asked) = (inputs[0].py(), dtype.map(format::parse).transpose()?);
    let mut result = output((py, torch), out, asked, || Ok(DType::F32), shape)?;
    let len = result.len();
    let mut dst = result.write(&mut inputs)?;
    let (codes, scales) = (inputs[0].read()?, inputs[1].read()?);
    detached(py, len, || job.run(&codes, &scales, &mut dst))?;
    Ok(result)
}

/// The lengths in a tuple, if an array can have them.
fn lengths(shape: &Object<'_>) -> Option<PerAxis<usize>> {
    let lengths = shape.cast::<PyTuple>().ok()?.iter_borrowed();
    lengths.map(|length| length.extract::<isize>().ok()?.try_into().ok()).collect()
}

/// What Python must know of a scheme to check its parts, and to cut an array into chunks.
#[pyclass(frozen, name = "Scheme", module = "narrowcast._native")]
pub struct SchemeFacts(Scheme);

#[pymethods]
impl SchemeFacts {
    #[new]
    fn new(name: &str) -> Result<Self> {
        parse_scheme(name).map(Self)
    }

    /// The name of every scheme.
    #[staticmethod]
    fn names() -> Vec<&'static str> {
        Scheme::ALL.iter().map(|scheme| scheme.name()).collect()
    }

    #[getter]
    fn name(&self) -> String {
        self.0.to_string()
    }

    #[getter]
    fn needs_amax(&self) -> bool {
        self.0.needs_amax()
    }

    /// The fewest columns, from two on, that an array may have.
    #[getter]
    fn least_columns(&self) -> usize {
        self.0.definition().column_multiple().max(2)
    }

    /// The fewest codes that fill whole items of their array, and how many items those are.
    #[getter]
    fn packing(&self) -> (usize, usize) {
        self.0.definition().codes.packing()
    }

    /// The items of the scales for each block of elements.
    #[getter]
    fn record_len(&self) -> usize {
        self.0.definition().record_len()
    }

    /// The shapes of the codes and the scales of an array of this shape.
    fn shapes(&self, shape: Vec<usize>) -> Result<[Vec<usize>; 2]> {
        let layouts = [self.0.codes_layout(&shape)?, self.0.scales_layout(&shape)?];
        Ok(layouts.map(|layout| layout.shape().to_vec()))
    }

    /// The library checks this too, but only once the result is allocated or the graph runs.
    fn check_shapes(
        &self,
        shape: &Object<'_>,
        codes: &Object<'_>,
        scales: &Object<'_>,
    ) -> Result<()> {
        let Some(whole) = lengths(shape) else {
            return Err(Error::value(format!("{shape} is not the shape of an array")));
        };
        let [of_codes, of_scales] = [self.0.codes_layout(&whole)?, self.0.scales_layout(&whole)?];
        let fits = |given, wanted: &Layout| lengths(given).is_some_and(|it| *it == *wanted.shape());
        if fits(codes, &of_codes) && fits(scales, &of_scales) {
            return Ok(());
        }
        let tuple = |layout: &Layout| PyTuple::new(shape.py(), layout.shape());
        Err(Error::value(format!(
            "{} of shape {shape} has codes of shape {} and scales of shape {}, not {codes} and {scales}",
            self.0,
            tuple(&of_codes)?,
            tuple(&of_scales)?
        )))
    }

    /// How many elements share a record of the scales along each axis, unless they all do.
    fn extent(&self, shape: Vec<usize>) -> Option<Vec<usize>> {
        self.0.group_shape(&shape)
    }
}
