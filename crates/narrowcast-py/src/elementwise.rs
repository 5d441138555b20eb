//! Casts, arithmetic and math functions: one result for each element of the broadcast operands.

use std::borrow::Cow;

use narrowcast::{
    Arithmetic, Cast, DType, Fma, Function, Math, Multiply, Operator, broadcast_shape,
};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::Object;
use crate::array::Array;
use crate::dtype::{self, Element};
use crate::error::{Error, Result};
use crate::imported::Imported;
use crate::number::{Number, arithmetic_dtype};
use crate::operand::{Allocator, Argument, Described, Operand, narrow_numbers};
use crate::options::{Options, configure};
use crate::signals::detached;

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

    pub fn named(name: &str, scale: f64) -> Result<Self> {
        Ok(match name {
            "cast" => Self::Cast,
            "fma" => Self::Fma,
            "multiply" => Self::Multiply { scale },
            _ => name.parse().map(Self::Arithmetic).or_else(|_| name.parse().map(Self::Math))?,
        })
    }

    fn name_and_scale(self) -> (&'static str, f64) {
        match self {
            Self::Cast => ("cast", 1.0),
            Self::Multiply { scale } => ("multiply", scale),
            Self::Arithmetic(operator) => (operator.name(), 1.0),
            Self::Fma => ("fma", 1.0),
            Self::Math(function) => (function.name(), 1.0),
        }
    }
}

/// The element-wise function called `name`, for Python code whose options are already checked.
#[pyfunction]
pub fn apply<'py>(
    name: &str,
    operands: Vec<Object<'py>>,
    scale: f64,
    dtype: Option<&Object<'py>>,
    out: Option<&Object<'py>>,
    options: &Options,
) -> Result<Object<'py>> {
    let call = Call { operation: Operation::named(name, scale)?, dtype, out, options };
    match operands.as_slice() {
        [x] => call.on([x]),
        [a, b] => call.on([a, b]),
        [a, b, c] => call.on([a, b, c]),
        _ => Err(call.wrong_count()),
    }
}

/// A call of an element-wise function, but for its operands.
pub struct Call<'a, 'py> {
    pub operation: Operation,
    pub dtype: Option<&'a Object<'py>>,
    pub out: Option<&'a Object<'py>>,
    pub options: &'a Options,
}

impl<'py> Call<'_, 'py> {
    /// Computes the result, and returns `out` or a new array of the operands' kind.
    pub fn on<const N: usize>(&self, operands: [&Object<'py>; N]) -> Result<Object<'py>> {
        let py = operands[0].py();
        let (arguments, out) = (operands.map(Argument::new), self.out.map(Argument::new));
        let is_direct = arguments.iter().all(|argument| !matches!(argument, Argument::Other))
            && arguments.iter().any(Argument::has_memory)
            && out.iter().all(Argument::has_memory);
        if !is_direct {
            return self.adapted_in_python(py, &operands);
        }

        let asked = self.dtype.map(dtype::parse).transpose()?;
        let mut inputs = [const { Operand::Number(Number::Integer(0)) }; N];
        for (input, argument) in inputs.iter_mut().zip(arguments) {
            *input = match argument.input() {
                Ok(operand) => operand,
                // Asking only after the refusal spares every other call the question.
                Err(_) if argument.is_on_cuda() || self.passes_gradient(argument)? => {
                    return self.adapted_in_python(py, &operands);
                }
                Err(error) => return Err(error),
            };
        }
        let out = match out.map(Argument::output).transpose() {
            Err(_) if out.iter().any(Argument::is_on_cuda) => {
                return self.adapted_in_python(py, &operands);
            }
            out => out?,
        };
        let mut result = self.result(py, &inputs, asked, out)?;
        if N > 1 {
            narrow_numbers(&mut inputs, result.dtype());
        }
        self.compute(py, &mut inputs, &mut result)?;
        match (self.out, arguments.iter().find_map(Argument::torch)) {
            (Some(out), _) => Ok(out.clone()),
            (None, Some(torch)) => torch.wrap(result),
            (None, None) => Ok(result.into_any()),
        }
    }

    #[cold]
    fn passes_gradient(&self, argument: Argument<'_, 'py>) -> Result<bool> {
        static IS_TRACKED: Imported = Imported::new("narrowcast._inputs", "is_tracked");
        match (self.operation, argument, self.out) {
            (Operation::Cast, Argument::Tensor(tensor, _), None) => {
                Ok(IS_TRACKED.get(tensor.py())?.call1((tensor,))?.is_truthy()?)
            }
            _ => Ok(false),
        }
    }

    #[cold]
    fn adapted_in_python(&self, py: Python<'py>, operands: &[&Object<'py>]) -> Result<Object<'py>> {
        static RUN: Imported = Imported::new("narrowcast._dispatch", "run");
        let (name, scale) = self.operation.name_and_scale();
        let (operands, options) = (PyTuple::new(py, operands)?, self.options.clone());
        Ok(RUN.get(py)?.call1((name, operands, scale, self.dtype, self.out, options))?)
    }

    /// `out` if it suits the result, or without it a new array.
    #[inline]
    pub fn result<A: Allocator>(
        &self,
        allocator: A,
        inputs: &[Operand<A::Array>],
        asked: Option<DType>,
        out: Option<A::Array>,
    ) -> Result<A::Array> {
        match (self.operation, inputs, out) {
            (Operation::Math(function), [Operand::Array(x)], out) => {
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
                for other in inputs.iter().map(Operand::shape) {
                    if shape.is_empty() {
                        shape = other;
                    } else if !other.is_empty() && shape.iter().ne(&*other) {
                        shape = broadcast_shape(&shape, &other)?.into();
                    }
                }
                let divides = matches!(self.operation, Operation::Arithmetic(Operator::Divide));
                let usual = || arithmetic_dtype(inputs.iter().map(Operand::kind), divides);
                output(allocator, None, asked, usual, &shape)
            }
        }
    }

    #[inline]
    fn compute(
        &self,
        py: Python<'py>,
        inputs: &mut [Operand<Array<'py>>],
        result: &mut Array<'py>,
    ) -> Result<()> {
        let (options, len) = (self.options, result.len());
        let target = &mut result.write_in_place(inputs.iter_mut().filter_map(Operand::array))?;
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
            _ => Err(self.wrong_count()),
        }
    }

    pub fn wrong_count(&self) -> Error {
        let (name, _) = self.operation.name_and_scale();
        Error::wrong_type(format!("{name} takes another number of operands"))
    }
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
