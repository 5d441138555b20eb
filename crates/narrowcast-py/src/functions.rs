//! The public element-wise functions. They are defined here and not in Python, where a wrapper
//! would take as long as the rest of a small call. Their doc comments are their docstrings.
#![expect(clippy::too_many_arguments, reason = "they are keywords in Python")]

use narrowcast::{Function, Operator};
use pyo3::prelude::*;

use crate::Object;
use crate::elementwise::{Call, Operation};
use crate::error::Result;
use crate::options::Options;
use crate::torch::refuse_shrunk;

/// Convert `x` to the format `dtype`, rounding each exact value once.
///
/// Args:
///     x: A NumPy array, tensor, CUDA array or Dask array with any strides, or a number or list.
///     dtype: A name such as "bf16", "f16", "e4m3", "e2m1" or "u8", or a NumPy or PyTorch dtype.
///         It may be omitted if `out` is given.
///     rounding: "nearest-even", "nearest-away", "toward-zero", "up", "down", "odd" or
///         "stochastic".
///     overflow: "standard" (infinity, or NaN in a format without it; integers saturate),
///         "saturate", or for integers "wrap".
///     seed: With an element's row-major index, this alone decides stochastic rounding. None
///         draws a fresh seed, for a tensor from PyTorch's generator.
///     offset: The index of the first element, if `x` is a run of a larger array.
///     out: The array or tensor to write to and return. It may overlap `x`.
///     threads: The most threads to use. None means all, or one for each chunk of a Dask array.
///     tile: `(origin, whole_shape)`, if `x` is an N-dimensional piece of a larger array.
///
/// Returns:
///     `out`, or a new row-major array of the same kind as `x`.
///
/// Raises:
///     TypeError: `x` or `out` is not an array of a type that narrowcast has, or neither `dtype`
///         nor `out` is given.
///     ValueError: A format or an option is unknown, "wrap" is asked of a float format, or `out`
///         has another shape or is read-only. `seed`, `offset` and `tile` need stochastic rounding.
///
/// Example:
///     >>> nc.cast([0.1, 1e5], "f16").tolist()
///     [0.0999755859375, inf]
///     >>> nc.cast([0.1, 1e5], "f16", rounding="up", overflow="saturate").tolist()
///     [0.10003662109375, 65504.0]
#[pyfunction]
#[pyo3(
    signature = (x, dtype=None, rounding="nearest-even", overflow="standard", seed=None, offset=None, out=None, threads=None, *, tile=None),
    text_signature = "(x, dtype=None, rounding='nearest-even', overflow='standard', seed=None, offset=0, out=None, threads=None, *, tile=None)"
)]
pub fn cast<'py>(
    x: &Object<'py>,
    dtype: Option<&Object<'py>>,
    rounding: &str,
    overflow: &str,
    seed: Option<&Object<'py>>,
    offset: Option<&Object<'py>>,
    out: Option<&Object<'py>>,
    threads: Option<&Object<'py>>,
    tile: Option<&Object<'py>>,
) -> Result<Object<'py>> {
    let options = &Options::new(
        threads,
        rounding,
        overflow,
        [seed, offset, tile],
        [x].into_iter().chain(out),
    )?;
    Call { operation: Operation::Cast, dtype, out, options }.on([x])
}

/// Compute `a * b * scale`, broadcasting as NumPy does.
///
/// The operands may have any formats, in any mix. The exact result is rounded once. Where f32 holds
/// the type of every array and of the result, two things are as in PyTorch: `scale` and a Python
/// float are read as f32 if they lie in its normal range, and with a float operand and a scale
/// other than 1, `(a * b) * scale` is computed in f32 first.
///
/// The result has the type `dtype`, or the type of `out`. Without either, two arrays of one type
/// give that type, two integers give an integer that holds both, a float and an integer give the
/// float, and two different floats give f32, or f64 if one is that. A Python number leaves the type
/// to the array, except that a float beside integers gives f32.
///
/// `cast` describes the other arguments.
///
/// Raises:
///     TypeError: An operand is not an array or a number, or no integer holds both operands.
///     ValueError: The shapes do not broadcast, `scale` is not finite, or `cast` would refuse an
///         option.
///
/// Example:
///     >>> image, mask = np.array([200, 100], np.uint8), np.array([255, 51], np.uint8)
///     >>> nc.multiply(image, mask, scale=1 / 255).tolist()
///     [200, 20]
#[pyfunction]
#[pyo3(
    signature = (a, b, scale=1.0, dtype=None, rounding="nearest-even", overflow="standard", out=None, threads=None, *, seed=None, offset=None, tile=None),
    text_signature = "(a, b, scale=1.0, dtype=None, rounding='nearest-even', overflow='standard', out=None, threads=None, *, seed=None, offset=0, tile=None)"
)]
pub fn multiply<'py>(
    a: &Object<'py>,
    b: &Object<'py>,
    #[pyo3(from_py_with = read_scale)] scale: f64,
    dtype: Option<&Object<'py>>,
    rounding: &str,
    overflow: &str,
    out: Option<&Object<'py>>,
    threads: Option<&Object<'py>>,
    seed: Option<&Object<'py>>,
    offset: Option<&Object<'py>>,
    tile: Option<&Object<'py>>,
) -> Result<Object<'py>> {
    let options = &Options::new(
        threads,
        rounding,
        overflow,
        [seed, offset, tile],
        [a, b].into_iter().chain(out),
    )?;
    Call { operation: Operation::Multiply { scale }, dtype, out, options }.on([a, b])
}

fn read_scale(scale: &Object<'_>) -> PyResult<f64> {
    refuse_shrunk(scale)?;
    scale.extract()
}

macro_rules! operators {
    ($($(#[doc = $doc:literal])* $name:ident: $operator:ident;)*) => {$(
        $(#[doc = $doc])*
        #[pyfunction]
        #[pyo3(
            signature = (a, b, dtype=None, rounding="nearest-even", overflow="standard", out=None, threads=None, *, seed=None, offset=None, tile=None),
            text_signature = "(a, b, dtype=None, rounding='nearest-even', overflow='standard', out=None, threads=None, *, seed=None, offset=0, tile=None)"
        )]
        pub fn $name<'py>(
            a: &Object<'py>,
            b: &Object<'py>,
            dtype: Option<&Object<'py>>,
            rounding: &str,
            overflow: &str,
            out: Option<&Object<'py>>,
            threads: Option<&Object<'py>>,
            seed: Option<&Object<'py>>,
            offset: Option<&Object<'py>>,
            tile: Option<&Object<'py>>,
        ) -> Result<Object<'py>> {
            let operands = [a, b].into_iter().chain(out);
            let options = &Options::new(threads, rounding, overflow, [seed, offset, tile], operands)?;
            Call { operation: Operation::Arithmetic(Operator::$operator), dtype, out, options }.on([a, b])
        }
    )*};
}

operators! {
    /// Compute `a + b`, rounded once. `multiply` describes the operands and the result's type.
    ///
    /// It raises what `multiply` does.
    ///
    /// Example:
    ///     >>> nc.add(np.array([1, 250], np.uint8), 10).tolist()
    ///     [11, 255]
    add: Add;
    /// Compute `a - b`, rounded once. `multiply` describes the operands and the result's type.
    ///
    /// It raises what `multiply` does.
    ///
    /// Example:
    ///     >>> nc.subtract(np.array([1, 250], np.uint8), 10, dtype="i16").tolist()
    ///     [-9, 240]
    subtract: Subtract;
    /// Compute `a / b`, rounded once. `multiply` describes the operands and the result's type.
    ///
    /// Integer arrays give f32. Division by zero gives infinity or NaN, which is then converted like
    /// any other value.
    ///
    /// It raises what `multiply` does.
    ///
    /// Example:
    ///     >>> nc.divide(np.array([0, 255], np.uint8), 255).tolist()
    ///     [0.0, 1.0]
    divide: Divide;
}

/// Compute `a * b + c`, rounded once. `multiply` describes the operands and the result's type.
///
/// It raises what `multiply` does.
///
/// Example:
///     >>> nc.fma(np.array([0, 192], np.uint8), 1 / 128, -1.0, dtype="bf16").tolist()
///     [-1.0, 0.5]
#[pyfunction]
#[pyo3(
    signature = (a, b, c, dtype=None, rounding="nearest-even", overflow="standard", out=None, threads=None, *, seed=None, offset=None, tile=None),
    text_signature = "(a, b, c, dtype=None, rounding='nearest-even', overflow='standard', out=None, threads=None, *, seed=None, offset=0, tile=None)"
)]
pub fn fma<'py>(
    a: &Object<'py>,
    b: &Object<'py>,
    c: &Object<'py>,
    dtype: Option<&Object<'py>>,
    rounding: &str,
    overflow: &str,
    out: Option<&Object<'py>>,
    threads: Option<&Object<'py>>,
    seed: Option<&Object<'py>>,
    offset: Option<&Object<'py>>,
    tile: Option<&Object<'py>>,
) -> Result<Object<'py>> {
    let options = &Options::new(
        threads,
        rounding,
        overflow,
        [seed, offset, tile],
        [a, b, c].into_iter().chain(out),
    )?;
    Call { operation: Operation::Fma, dtype, out, options }.on([a, b, c])
}

macro_rules! math {
    ($($(#[doc = $doc:literal])* $name:ident: $function:ident;)*) => {$(
        $(#[doc = $doc])*
        #[pyfunction]
        #[pyo3(signature = (x, out=None, threads=None))]
        pub fn $name<'py>(
            x: &Object<'py>,
            out: Option<&Object<'py>>,
            threads: Option<&Object<'py>>,
        ) -> Result<Object<'py>> {
            let options = &Options::with_threads(threads)?;
            Call { operation: Operation::Math(Function::$function), dtype: None, out, options }.on([x])
        }
    )*};
}

math! {
    /// The square root of each bf16 or f16 element, correctly rounded.
    ///
    /// Raises:
    ///     TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
    ///     ValueError: `out` has another shape or is read-only.
    ///
    /// Example:
    ///     >>> nc.sqrt(nc.cast([4, 2], "bf16")).tolist()
    ///     [2.0, 1.4140625]
    sqrt: Sqrt;
    /// e to the power of each bf16 or f16 element, correctly rounded.
    ///
    /// Raises:
    ///     TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
    ///     ValueError: `out` has another shape or is read-only.
    ///
    /// Example:
    ///     >>> nc.exp(nc.cast([0, 1], "bf16")).tolist()
    ///     [1.0, 2.71875]
    exp: Exp;
    /// 2 to the power of each bf16 or f16 element, correctly rounded.
    ///
    /// Raises:
    ///     TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
    ///     ValueError: `out` has another shape or is read-only.
    ///
    /// Example:
    ///     >>> nc.exp2(nc.cast([3, -1], "bf16")).tolist()
    ///     [8.0, 0.5]
    exp2: Exp2;
    /// The natural logarithm of each bf16 or f16 element, correctly rounded.
    ///
    /// Raises:
    ///     TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
    ///     ValueError: `out` has another shape or is read-only.
    ///
    /// Example:
    ///     >>> nc.log(nc.cast([1, 0], "bf16")).tolist()
    ///     [0.0, -inf]
    log: Log;
    /// The base-2 logarithm of each bf16 or f16 element, correctly rounded.
    ///
    /// Raises:
    ///     TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
    ///     ValueError: `out` has another shape or is read-only.
    ///
    /// Example:
    ///     >>> nc.log2(nc.cast([8, 0.5], "bf16")).tolist()
    ///     [3.0, -1.0]
    log2: Log2;
    /// The hyperbolic tangent of each bf16 or f16 element, correctly rounded.
    ///
    /// Raises:
    ///     TypeError: `x` is not bf16 or f16, or `out` has the wrong type.
    ///     ValueError: `out` has another shape or is read-only.
    ///
    /// Example:
    ///     >>> nc.tanh(nc.cast([0, 10], "bf16")).tolist()
    ///     [0.0, 1.0]
    tanh: Tanh;
    /// The magnitude of each element, in any float format.
    ///
    /// Raises:
    ///     TypeError: `x` is not of a float format, or `out` has the wrong type.
    ///     ValueError: `out` has another shape or is read-only.
    ///
    /// Example:
    ///     >>> nc.abs(nc.cast([-1.5, 2], "e4m3")).tolist()
    ///     [1.5, 2.0]
    abs: Abs;
    /// Whether each element of any float format is NaN, as booleans.
    ///
    /// Raises:
    ///     TypeError: `x` is not of a float format, or `out` has the wrong type.
    ///     ValueError: `out` has another shape or is read-only.
    ///
    /// Example:
    ///     >>> nc.isnan(nc.cast([1, np.nan], "e4m3")).tolist()
    ///     [False, True]
    isnan: IsNan;
}
