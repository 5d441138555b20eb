//! Casts, arithmetic and math functions: one result for each element of the broadcast operands.

use std::borrow::Cow;

use narrowcast::{
    Arithmetic, Cast, DType, Fma, Function, Math, Multiply, Operator, broadcast_shape,
};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::Object;
use crate::array::Array;
use crate::dtype::Element;
use crate::error::{Error, Result};
use crate::format;
use crate::number::{Number, arithmetic_dtype};
use crate::operand::{
    Allocator, Argument, ArrayOrNumber, Described, may_be_recorded, narrow_numbers, wrap,
};
use crate::options::{Options, configure};
use crate::signals::detached;
use crate::torch::refuse_shrunk;

#[derive(Clone, Copy)]
pub enum Operation {
    Cast,
    Multiply { scale: f64 },
    Arithmetic(Operator),
    Fma,
    Math(Function),
}

impl Operation {
    /// The name of every element-wise function.
    pub fn names() -> Vec<&'static str> {
        let operators = Operator::ALL.iter().map(|operator| operator.name());
        let functions = Function::ALL.iter().map(|function| function.name());
        ["cast", "multiply", "fma"].into_iter().chain(operators).chain(functions).collect()
    }

    #[inline]
    pub fn named(name: &str, scale: f64) -> Result<Self> {
        Ok(match name {
            "cast" => Self::Cast,
            "fma" => Self::Fma,
            "multiply" => Self::Multiply { scale },
            _ => match Operator::ALL.iter().find(|operator| operator.name() == name) {
                Some(&operator) => Self::Arithmetic(operator),
                None => Self::Math(name.parse()?),
            },
        })
    }
}

/// Checks the options of the element-wise function called `name`, and computes it if the operands
/// are plain arrays, plain CPU tensors and numbers. Otherwise it returns the options, and an adapter
/// must unwrap the operands for `apply`. Going that way always would triple a small call's time.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "they are those of the public functions")]
#[pyo3(signature = (name, operands, scale, dtype, out, threads, rounding, overflow, seed, offset, tile, /))]
pub fn try_apply<'py>(
    name: &str,
    operands: &Bound<'py, PyTuple>,
    #[pyo3(from_py_with = read_scale)] scale: f64,
    dtype: Option<&Object<'py>>,
    out: Option<&Object<'py>>,
    threads: Option<&Object<'py>>,
    rounding: &str,
    overflow: &str,
    seed: Option<&Object<'py>>,
    offset: Option<&Object<'py>>,
    tile: Option<&Object<'py>>,
) -> Result<Object<'py>> {
    let (py, operation) = (operands.py(), Operation::named(name, scale)?);
    let arrays = std::iter::once(operands.as_any()).chain(out);
    let options = Options::new(threads, rounding, overflow, [seed, offset, tile], arrays)?;
    match (Call { operation, dtype, out, options: &options }).on_tuple(operands)? {
        Some(result) => Ok(result),
        None => Ok(Bound::new(py, options)?.into_any()),
    }
}

#[inline]
fn read_scale(scale: &Object<'_>) -> PyResult<f64> {
    refuse_shrunk(scale)?;
    scale.extract()
}

/// The element-wise function called `name`, on plain arrays.
#[pyfunction]
pub fn apply<'py>(
    name: &str,
    operands: &Bound<'py, PyTuple>,
    scale: f64,
    dtype: Option<&Object<'py>>,
    out: Option<&Object<'py>>,
    options: &Options,
) -> Result<Object<'py>> {
    let call = Call { operation: Operation::named(name, scale)?, dtype, out, options };
    call.on_tuple(operands)?.ok_or_else(|| Error::wrong_type("apply takes plain NumPy arrays"))
}

/// A call of an element-wise function, but for its operands.
pub struct Call<'a, 'py> {
    pub operation: Operation,
    pub dtype: Option<&'a Object<'py>>,
    pub out: Option<&'a Object<'py>>,
    pub options: &'a Options,
}

impl<'py> Call<'_, 'py> {
    fn on_tuple(&self, operands: &Bound<'py, PyTuple>) -> Result<Option<Object<'py>>> {
        let at = |index| operands.get_borrowed_item(index);
        match operands.len() {
            1 => self.on([&*at(0)?]),
            2 => self.on([&*at(0)?, &*at(1)?]),
            3 => self.on([&*at(0)?, &*at(1)?, &*at(2)?]),
            _ => Err(wrong_count()),
        }
    }

    /// `out` or a new array of the operands' kind. `None` if that takes an adapter.
    fn on<const N: usize>(&self, operands: [&Object<'py>; N]) -> Result<Option<Object<'py>>> {
        let py = operands[0].py();
        let (mut arguments, out) = ([Argument::Other; N], self.out.map(Argument::new));
        for (argument, operand) in arguments.iter_mut().zip(operands) {
            *argument = Argument::new(operand);
        }
        let torch = arguments.iter().find_map(Argument::torch);
        let is_direct = arguments.iter().all(|argument| !matches!(argument, Argument::Other))
            && arguments.iter().any(Argument::has_memory)
            && out.iter().all(Argument::has_memory);
        if !is_direct || may_be_recorded(py, arguments.iter().chain(&out))? {
            return Ok(None);
        }

        let asked = self.dtype.map(format::parse).transpose()?;
        let mut inputs = [const { ArrayOrNumber::Number(Number::Integer(0)) }; N];
        for (input, argument) in inputs.iter_mut().zip(arguments) {
            let Some(operand) = argument.input()? else { return Ok(None) };
            *input = operand;
        }
        let out = match out.map(Argument::output).transpose()? {
            Some(None) => return Ok(None),
            out => out.flatten(),
        };
        let mut result = self.result((py, torch), &inputs, asked, out)?;
        if self.out.is_none() && torch.is_some_and(|torch| !torch.wraps(result.element())) {
            return Ok(None);
        }
        if N > 1 {
            narrow_numbers(&mut inputs, result.dtype());
        }
        self.compute(py, &mut inputs, &mut result)?;
        self.out.map_or_else(|| wrap(result, torch), |out| Ok(Some(out.clone())))
    }

    /// `out` if it suits the result, or without it a new array.
    #[inline]
    pub fn result<A: Allocator>(
        &self,
        allocator: A,
        inputs: &[ArrayOrNumber<A::Array>],
        asked: Option<DType>,
        out: Option<A::Array>,
    ) -> Result<A::Array> {
        match (self.operation, inputs, out) {
            (Operation::Math(function), [ArrayOrNumber::Array(x)], out) => {
                let dtype = function.output(x.element().dtype())?;
                match (function, out) {
                    (Function::IsNan, None) => allocator.empty(Element::Bool, &x.shape()),
                    (Function::IsNan, Some(out)) if out.element() == Element::Bool => Ok(out),
                    (_, out) => output(allocator, out, Some(dtype), || Ok(dtype), &x.shape()),
                }
            }
            (_, [x], out) => {
                let message = "cast needs a format such as \"bf16\", or out=";
                output(allocator, out, asked, || Err(Error::wrong_type(message)), &x.shape())
            }
            // As in NumPy, the operands may broadcast to a larger `out`; the library checks that.
            (_, _, Some(out)) => check_type(&out, asked).map(|()| out),
            (_, _, None) => {
                let mut shape = Cow::Borrowed(&[][..]);
                for other in inputs.iter().map(ArrayOrNumber::shape) {
                    if shape.is_empty() {
                        shape = other;
                    } else if !other.is_empty() && shape.iter().ne(&*other) {
                        shape = broadcast_shape(&shape, &other)?.into();
                    }
                }
                let divides = matches!(self.operation, Operation::Arithmetic(Operator::Divide));
                let usual = || arithmetic_dtype(inputs.iter().map(ArrayOrNumber::kind), divides);
                output(allocator, None, asked, usual, &shape)
            }
        }
    }

    #[inline]
    fn compute(
        &self,
        py: Python<'py>,
        inputs: &mut [ArrayOrNumber<Array<'py>>],
        result: &mut Array<'py>,
    ) -> Result<()> {
        let (options, len) = (self.options, result.len());
        let target =
            &mut result.write_in_place(inputs.iter_mut().filter_map(ArrayOrNumber::array))?;
        match (self.operation, &*inputs) {
            (Operation::Cast, [x]) => {
                let (job, x) = (configure!(Cast::new(), options), &x.read()?);
                detached(py, len, || job.run(x, target))
            }
            (Operation::Math(function), [x]) => {
                let (job, x) = (configure!(Math::new(function), options, execution), &x.read()?);
                detached(py, len, || job.run(x, target))
            }
            (Operation::Multiply { scale }, [a, b]) => {
                let job = configure!(Multiply::new().scale_f64(scale), options);
                let (a, b) = (&a.read()?, &b.read()?);
                detached(py, len, || job.run(a, b, target))
            }
            (Operation::Arithmetic(operator), [a, b]) => {
                let job = configure!(Arithmetic::new(operator), options);
                let (a, b) = (&a.read()?, &b.read()?);
                detached(py, len, || job.run(a, b, target))
            }
            (Operation::Fma, [a, b, c]) => {
                let job = configure!(Fma::new(), options);
                let (a, b, c) = (&a.read()?, &b.read()?, &c.read()?);
                detached(py, len, || job.run(a, b, c, target))
            }
            _ => Err(wrong_count()),
        }
    }
}

pub fn wrong_count() -> Error {
    Error::wrong_type("this function takes another number of operands")
}

/// `out` if it has the type that was asked for and this shape, or without it a new array.
#[inline]
pub fn output<A: Allocator>(
    allocator: A,
    out: Option<A::Array>,
    asked: Option<DType>,
    default: impl FnOnce() -> Result<DType>,
    shape: &[usize],
) -> Result<A::Array> {
    let Some(out) = out else {
        return allocator.empty(Element::Number(asked.map_or_else(default, Ok)?), shape);
    };
    check_type(&out, asked)?;
    if out.shape().iter().ne(shape) {
        return Err(Error::value(format!(
            "out has shape {:?} but the result has shape {shape:?}; pass an out of that shape",
            out.shape()
        )));
    }
    Ok(out)
}

#[inline]
fn check_type(out: &impl Described, asked: Option<DType>) -> Result<()> {
    match (out.element(), asked) {
        (Element::Bool, _) => {
            Err(Error::wrong_type("out is boolean, which only isnan writes; use uint8"))
        }
        (Element::Number(held), Some(asked)) if held != asked => Err(Error::wrong_type(format!(
            "out holds {held} but the result is {asked}; pass an out of that type, or omit it"
        ))),
        _ => Ok(()),
    }
}
