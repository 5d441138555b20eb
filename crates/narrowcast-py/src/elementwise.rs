//! Casts, arithmetic and math functions: one result for each element of the broadcast operands.

use narrowcast::{
    Arithmetic, Cast, DType, Function, Math, Multiply, Operator, View, ViewMut, broadcast_shape,
};
use numpy::ndarray::arr0;
use numpy::{PyArrayMethods, PyUntypedArray, ToPyArray};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyFloat, PyInt, PyTuple};

use crate::array::Array;
use crate::error::{Error, Result};
use crate::options::{Options, configure, isa, make_options};
use crate::{detached, dtype};

type Out<'a, 'py> = Option<&'a Bound<'py, PyUntypedArray>>;

/// What a public element-wise function does, in one call from Python, since a second would take as
/// long as thousands of elements. Operands that `apply` leaves are adapted in Python.
#[pyfunction]
#[pyo3(signature = (name, operands, scale, dtype, out, threads, rounding="nearest-even", overflow="standard", seed=None, offset=None, tile=None, /))]
#[expect(clippy::too_many_arguments, reason = "those of the public functions")]
pub fn call<'py>(
    name: &str,
    operands: &Bound<'py, PyTuple>,
    scale: f64,
    dtype: Option<&Bound<'py, PyAny>>,
    out: Option<&Bound<'py, PyAny>>,
    threads: Option<&Bound<'py, PyAny>>,
    rounding: &str,
    overflow: &str,
    seed: Option<&Bound<'py, PyAny>>,
    offset: Option<&Bound<'py, PyAny>>,
    tile: Option<&Bound<'py, PyAny>>,
) -> Result<Bound<'py, PyAny>> {
    static ADAPT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = operands.py();
    let options = make_options(py, threads, rounding, overflow, seed, offset, tile)?;
    if let Some(result) = apply(name, operands, scale, dtype, out, &options)? {
        return Ok(result);
    }
    let adapt = ADAPT.import(py, "narrowcast._dispatch", "run")?;
    Ok(adapt.call1((name, operands, scale, dtype, out, options))?)
}

/// Runs the operation called `name` on plain NumPy arrays, or on one and a Python number. Anything
/// else gives `None`, so that the common call meets no type check in Python.
#[pyfunction]
pub fn apply<'py>(
    name: &str,
    operands: &Bound<'py, PyTuple>,
    scale: f64,
    dtype: Option<&Bound<'py, PyAny>>,
    out: Option<&Bound<'py, PyAny>>,
    options: &Options,
) -> Result<Option<Bound<'py, PyAny>>> {
    let py = operands.py();
    let Ok(out) = out.map(|out| out.cast_exact::<PyUntypedArray>()).transpose() else {
        return Ok(None);
    };
    let mut arrays = operands.iter().filter_map(|x| x.cast_into_exact::<PyUntypedArray>().ok());
    let Some(first_array) = arrays.next() else { return Ok(None) };
    let mut dtype = dtype.map(dtype::parse).transpose()?;
    let mut number = None;
    if operands.len() > 1 + arrays.count() {
        let Some(value) = operands.iter().find_map(|x| python_number(&x)) else { return Ok(None) };
        number = Some(arr0(to_f32(value)?).to_pyarray(py));
        if out.is_none() && dtype.is_none() {
            dtype = Some(Array::new(&first_array)?.dtype());
        }
    }
    let operand = |index| match (operands.get_item(index)?.cast_exact(), &number) {
        (Err(_), Some(number)) => Array::new(number.as_untyped()),
        (array, _) => Array::new(array.map_err(PyErr::from)?),
    };
    let pair = || Ok::<_, Error>([operand(0)?, operand(1)?]);
    let arithmetic = |operator| {
        let job = configure!(Arithmetic::new(operator), options).overflow(options.overflow);
        binary(py, pair()?, dtype, out, |a, b, dst| job.run(a, b, dst))
    };
    let result = match name {
        "cast" => cast(py, operand(0)?, dtype, out, options),
        "multiply" => {
            let job = configure!(Multiply::new(), options).overflow(options.overflow);
            let job = job.scale(to_f32(scale)?);
            binary(py, pair()?, dtype, out, |a, b, dst| job.run(a, b, dst))
        }
        "add" => arithmetic(Operator::Add),
        "subtract" => arithmetic(Operator::Subtract),
        "divide" => arithmetic(Operator::Divide),
        _ => math(py, name, operand(0)?, out, options),
    };
    Ok(Some(result?.into_any()))
}

fn python_number(object: &Bound<'_, PyAny>) -> Option<f64> {
    match object.cast_exact::<PyFloat>() {
        Ok(float) => Some(float.value()),
        Err(_) => object.cast_exact::<PyInt>().ok()?.extract::<i32>().ok().map(f64::from),
    }
}

/// Unlike `as`, this keeps a subnormal where the process flushes them.
pub fn to_f32(value: f64) -> Result<f32> {
    let mut narrow = value as f32;
    if !narrow.is_normal() {
        narrowcast::cast(&value, &mut narrow)?;
    }
    Ok(narrow)
}

fn cast<'py>(
    py: Python<'py>,
    input: Array<'py>,
    dtype: Option<DType>,
    out: Out<'_, 'py>,
    options: &Options,
) -> Result<Array<'py>> {
    let job = configure!(Cast::new(), options).overflow(options.overflow);
    let missing = || Err(Error::wrong_type("cast needs a format such as \"bf16\", or out="));
    let mut result = output(py, out, dtype, missing, &input.shape())?;
    let mut inputs = [input];
    let (mut dst, src) = (result.write_in_place(&mut inputs)?, inputs[0].view()?);
    detached(py, src.len(), || job.run(&src, &mut dst))?;
    Ok(result)
}

fn binary<'py>(
    py: Python<'py>,
    mut inputs: [Array<'py>; 2],
    dtype: Option<DType>,
    out: Out<'_, 'py>,
    run: impl Send + FnOnce(&View<'_>, &View<'_>, &mut ViewMut<'_>) -> narrowcast::Result<()>,
) -> Result<Array<'py>> {
    let [a, b] = &inputs;
    let promoted = || Ok(DType::promote(a.dtype(), b.dtype())?);
    let mut result = match out {
        // As in NumPy, the operands may broadcast to a larger `out`; the library checks that.
        Some(out) => given(out, dtype)?,
        None if a.shape() == b.shape() => output(py, None, dtype, promoted, &a.shape())?,
        None => output(py, None, dtype, promoted, &broadcast_shape(&a.shape(), &b.shape())?)?,
    };
    let mut dst = result.write_in_place(&mut inputs)?;
    let (a, b) = (inputs[0].view()?, inputs[1].view()?);
    detached(py, dst.len(), || run(&a, &b, &mut dst))?;
    Ok(result)
}

fn math<'py>(
    py: Python<'py>,
    name: &str,
    input: Array<'py>,
    out: Out<'_, 'py>,
    options: &Options,
) -> Result<Array<'py>> {
    let function = Function::ALL.iter().copied().find(|function| function.name() == name);
    let function = function.ok_or_else(|| Error::value(format!("unknown function {name:?}")))?;
    let job = Math::new(function).threads(options.threads()).isa(isa()?);
    let dtype = function.output(input.dtype())?;
    let mut result = match (function, out.map(Array::new).transpose()?) {
        (Function::IsNan, None) => Array::empty_mask(py, &input.shape())?,
        (Function::IsNan, Some(out)) if out.is_mask() => out,
        _ => output(py, out, Some(dtype), || Ok(dtype), &input.shape())?,
    };
    let mut inputs = [input];
    let (mut dst, src) = (result.write_in_place(&mut inputs)?, inputs[0].view()?);
    detached(py, src.len(), || job.run(&src, &mut dst))?;
    Ok(result)
}

/// `out` if it has the type that was asked for and this shape, or without it a new array.
pub fn output<'py>(
    py: Python<'py>,
    out: Out<'_, 'py>,
    asked: Option<DType>,
    default: impl FnOnce() -> Result<DType>,
    shape: &[usize],
) -> Result<Array<'py>> {
    let Some(out) = out else { return Array::empty(py, asked.map_or_else(default, Ok)?, shape) };
    let out = given(out, asked)?;
    if out.shape().iter().ne(shape) {
        return Err(Error::value(format!(
            "out has shape {:?} but the result has shape {shape:?}; pass an out of that shape",
            out.shape()
        )));
    }
    Ok(out)
}

/// `out` if it has the type that was asked for.
fn given<'py>(out: &Bound<'py, PyUntypedArray>, asked: Option<DType>) -> Result<Array<'py>> {
    let out = Array::new(out)?;
    if out.is_mask() {
        return Err(Error::wrong_type("out is boolean, which only isnan writes; use uint8"));
    }
    if let Some(asked) = asked.filter(|&asked| asked != out.dtype()) {
        return Err(Error::wrong_type(format!(
            "out holds {} but the result is {asked}; pass an out of that type, or omit it",
            out.dtype()
        )));
    }
    Ok(out)
}
