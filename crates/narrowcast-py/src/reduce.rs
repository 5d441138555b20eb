//! Sums, means, dot products and largest magnitudes.

use narrowcast::{AsView, AsViewMut, DType, Reduce, Tensor};
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use crate::Object;
use crate::array::Array;
use crate::dtype::Element;
use crate::elementwise::{output, wrong_count};
use crate::error::Result;
use crate::format;
use crate::number::{OperandKind, reduced_dtype};
use crate::options::{Options, configure};
use crate::quantize::decoder;
use crate::signals::detached;

type Numpy<'py> = Bound<'py, PyUntypedArray>;

fn builder(axes: Option<&[isize]>, options: &Options) -> Result<Reduce> {
    Ok(configure!(axes.into_iter().fold(Reduce::new(), Reduce::axes), options))
}

fn arrays<'py>(operands: &[Numpy<'py>]) -> Result<Vec<Array<'py>>> {
    operands.iter().map(Array::new).collect()
}

/// `out` if it suits the result, or without it a new array.
fn result<'py>(
    py: Python<'py>,
    (dtype, out): (Option<&Object<'py>>, Option<&Numpy<'py>>),
    default: DType,
    shape: &[usize],
) -> Result<Array<'py>> {
    let asked = dtype.map(format::parse).transpose()?;
    output(py, out.map(Array::new).transpose()?, asked, || Ok(default), shape)
}

/// What decides whether a call keeps the GIL: the elements that it reads.
fn work(result: &Array<'_>, inputs: &[Array<'_>]) -> usize {
    inputs.iter().map(Array::len).max().unwrap_or(0).saturating_mul(result.len().max(1))
}

/// With `keepdims`, the axis of a dot product stays as the last.
fn shape_of(job: &Reduce, a: &[usize], b: Option<&[usize]>, keepdims: bool) -> Result<Vec<usize>> {
    Ok(match (keepdims, b) {
        (false, _) => job.result_shape(a, b)?,
        (true, None) => job.kept_shape(a)?,
        (true, Some(_)) => [job.result_shape(a, b)?, vec![1]].concat(),
    })
}

/// The shape of the result for one operand, or for the two of a dot product.
#[pyfunction]
pub fn reduced_shape(shapes: Vec<Vec<usize>>, axes: Option<Vec<isize>>) -> Result<Vec<usize>> {
    let (job, first) = (builder(axes.as_deref(), &Options::default())?, shapes.first());
    shape_of(&job, first.map_or(&[], Vec::as_slice), shapes.get(1).map(Vec::as_slice), false)
}

/// The reduction called `name`.
#[pyfunction]
pub fn reduce<'py>(
    name: &str,
    operands: Vec<Numpy<'py>>,
    axes: Option<Vec<isize>>,
    keepdims: bool,
    dtype: Option<&Object<'py>>,
    out: Option<&Numpy<'py>>,
    options: &Options,
) -> Result<Object<'py>> {
    let (job, mut inputs) = (builder(axes.as_deref(), options)?, arrays(&operands)?);
    let (py, first) = (operands.first().ok_or_else(wrong_count)?.py(), inputs[0].shape());
    let shape = shape_of(&job, &first, inputs.get(1).map(Array::shape).as_deref(), keepdims)?;
    let default =
        reduced_dtype(name, &Vec::from_iter(inputs.iter().map(|x| OperandKind::Array(x.dtype()))));
    let mut result = result(py, (dtype, out), default, &shape)?;
    let (len, target) = (work(&result, &inputs), &mut result.write(&mut inputs)?);
    let views = inputs.iter().map(Array::read).collect::<Result<Vec<_>>>()?;
    match (name, &views[..]) {
        ("sum", [x]) => detached(py, len, || job.sum(x, target)),
        ("mean", [x]) => detached(py, len, || job.mean(x, target)),
        ("amax", [x]) => detached(py, len, || job.amax(x, target)),
        ("vecdot", [a, b]) => detached(py, len, || job.vecdot(a, b, target)),
        _ => Err(wrong_count()),
    }?;
    result.into_numpy()
}

/// The dot products of a quantized array with `b`. `operands` are its codes, its scales and `b`, and
/// `facts` its scheme, shape and global scale.
#[pyfunction]
pub fn vecdot_codes<'py>(
    operands: [Numpy<'py>; 3],
    facts: (String, Vec<usize>, Option<f64>),
    axis: isize,
    keepdims: bool,
    dtype: Option<&Object<'py>>,
    out: Option<&Numpy<'py>>,
    options: &Options,
) -> Result<Object<'py>> {
    let (scheme, shape, global_scale) = facts;
    let (py, job, mut inputs) =
        (operands[0].py(), builder(Some(&[axis]), options)?, arrays(&operands)?);
    let (decoder, shape) = (
        decoder(&scheme, global_scale)?,
        shape_of(&job, &shape, Some(&inputs[2].shape()), keepdims)?,
    );
    let mut result = result(py, (dtype, out), DType::F32, &shape)?;
    let (len, target) = (work(&result, &inputs), &mut result.write(&mut inputs)?);
    let [codes, scales, b] = [inputs[0].read()?, inputs[1].read()?, inputs[2].read()?];
    detached(py, len, || job.vecdot_codes(&decoder, &codes, &scales, &b, target))?;
    result.into_numpy()
}

/// The exact sums of one chunk, or its dot products, as f64 parts along a new last axis.
#[pyfunction]
pub fn sum_parts<'py>(
    a: &Numpy<'py>,
    b: Option<&Numpy<'py>>,
    axes: Vec<isize>,
    options: &Options,
) -> Result<Object<'py>> {
    let (job, first, second) =
        (builder(Some(&axes), options)?, Array::new(a)?, b.map(Array::new).transpose()?);
    let (x, y) = (first.read()?, second.as_ref().map(Array::read).transpose()?);
    let parts = || job.parts(&x.as_view(), y.as_ref().map(AsView::as_view).as_ref());
    to_numpy(a.py(), &detached(a.py(), usize::MAX, parts)?)
}

/// The same sums in fewer parts.
#[pyfunction]
pub fn merge_parts<'py>(parts: &Numpy<'py>, options: &Options) -> Result<Object<'py>> {
    let (job, input) = (builder(None, options)?, Array::new(parts)?);
    let view = input.read()?;
    to_numpy(parts.py(), &detached(parts.py(), input.len(), || job.merge_parts(&view.as_view()))?)
}

/// Rounds sums of `terms` terms, or their means, into `out`.
#[pyfunction]
pub fn round_parts<'py>(
    parts: &Numpy<'py>,
    terms: usize,
    is_mean: bool,
    out: &Numpy<'py>,
    options: &Options,
) -> Result<()> {
    let (job, mut input, mut out) =
        (builder(None, options)?, [Array::new(parts)?], Array::new(out)?);
    let (target, view) = (&mut out.write(&mut input)?, input[0].read()?);
    detached(parts.py(), input[0].len(), || {
        job.round_parts(&view.as_view(), terms, is_mean, &mut target.as_view_mut())
    })
}

pub fn to_numpy<'py>(py: Python<'py>, tensor: &Tensor) -> Result<Object<'py>> {
    let mut array = Array::empty(py, Element::Number(tensor.dtype()), tensor.shape())?;
    array.write(&mut [])?.as_view_mut().copy_from(tensor)?;
    array.into_numpy()
}
