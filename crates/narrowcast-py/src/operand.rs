//! The arguments that are read in Rust: plain NumPy arrays, tensors and Python numbers.

use std::borrow::Cow;

use narrowcast::{DType, ForeignInput};
use numpy::PyUntypedArray;
use pyo3::prelude::*;

use crate::Object;
use crate::array::Array;
use crate::dtype::Element;
use crate::error::Result;
use crate::number::{Number, OperandKind};
use crate::torch::Torch;

/// An argument sorted by its kind, which raises nothing and changes nothing.
#[derive(Clone, Copy)]
pub enum Argument<'a, 'py> {
    Array(&'a Bound<'py, PyUntypedArray>),
    Tensor(&'a Object<'py>, &'static Torch),
    Number(Number),
    /// What an adapter in Python must unwrap first.
    Other,
}

impl<'a, 'py> Argument<'a, 'py> {
    #[inline]
    pub fn new(object: &'a Object<'py>) -> Self {
        if let Ok(array) = object.cast_exact() {
            Self::Array(array)
        } else if let Some(number) = Number::new(object) {
            Self::Number(number)
        } else {
            Torch::owning(object).map_or(Self::Other, |torch| Self::Tensor(object, torch))
        }
    }

    pub fn has_memory(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Tensor(..))
    }

    pub fn torch(&self) -> Option<&'static Torch> {
        if let Self::Tensor(_, torch) = self { Some(torch) } else { None }
    }

    /// `None` for what an adapter must unwrap, or must say what is wrong with.
    #[inline(always)]
    pub fn input(self) -> Result<Option<ArrayOrNumber<Array<'py>>>> {
        Ok(match self {
            Self::Array(array) => Some(ArrayOrNumber::Array(Array::new(array)?)),
            Self::Tensor(tensor, torch) => torch.read(tensor).ok().map(ArrayOrNumber::Array),
            Self::Number(number) => Some(ArrayOrNumber::Number(number)),
            Self::Other => None,
        })
    }

    /// As `input`, but `None` for a number too.
    #[inline(always)]
    pub fn array(self) -> Result<Option<Array<'py>>> {
        Ok(if let Some(ArrayOrNumber::Array(array)) = self.input()? { Some(array) } else { None })
    }

    /// As `array`, for writing.
    #[inline(always)]
    pub fn output(self) -> Result<Option<Array<'py>>> {
        Ok(match self {
            Self::Array(array) => Some(Array::new(array)?),
            Self::Tensor(tensor, torch) => torch.write(tensor).ok(),
            _ => None,
        })
    }
}

/// Whether a tensor is among the arguments while a tracer or forward-mode autograd may be
/// recording, and would miss this call.
#[inline]
pub fn may_be_recorded<'a, 'py: 'a>(
    py: Python<'py>,
    arguments: impl IntoIterator<Item = &'a Argument<'a, 'py>>,
) -> PyResult<bool> {
    let torch = arguments.into_iter().find_map(Argument::torch);
    torch.map_or(Ok(false), |torch| torch.may_be_recording(py))
}

/// A new array as a tensor if there is a `Torch`, which must be able to wrap it.
#[inline]
pub fn wrap<'py>(result: Array<'py>, torch: Option<&Torch>) -> Result<Option<Object<'py>>> {
    match torch {
        Some(torch) => torch.wrap(result),
        None => result.into_numpy().map(Some),
    }
}

/// What the choice of a result needs to know of an array, wherever that lies.
pub trait Described {
    fn element(&self) -> Element;
    /// In elements.
    fn shape(&self) -> Cow<'_, [usize]>;
}

impl Described for Array<'_> {
    #[inline]
    fn element(&self) -> Element {
        Array::element(self)
    }

    #[inline]
    fn shape(&self) -> Cow<'_, [usize]> {
        Array::shape(self)
    }
}

/// Where new arrays come from. For the interpreter itself, that is NumPy.
pub trait Allocator: Copy {
    type Array: Described;

    fn empty(self, element: Element, shape: &[usize]) -> Result<Self::Array>;
}

impl<'py> Allocator for Python<'py> {
    type Array = Array<'py>;

    #[inline]
    fn empty(self, element: Element, shape: &[usize]) -> Result<Array<'py>> {
        Array::empty(self, element, shape)
    }
}

/// Where a result comes from that will become a tensor if there is a `Torch`.
impl<'py> Allocator for (Python<'py>, Option<&Torch>) {
    type Array = Array<'py>;

    #[inline]
    fn empty(self, element: Element, shape: &[usize]) -> Result<Array<'py>> {
        match self {
            (py, Some(torch)) if torch.wraps(element) => {
                Array::empty_for_export(py, element, shape)
            }
            (py, _) => Array::empty(py, element, shape),
        }
    }
}

/// An input of an element-wise operation.
pub enum ArrayOrNumber<A> {
    Array(A),
    Number(Number),
}

impl<A: Described> ArrayOrNumber<A> {
    #[inline]
    pub fn kind(&self) -> OperandKind {
        match self {
            Self::Array(array) => OperandKind::Array(array.element().dtype()),
            Self::Number(number) => number.kind(),
        }
    }

    pub fn shape(&self) -> Cow<'_, [usize]> {
        if let Self::Array(array) = self { array.shape() } else { [][..].into() }
    }
}

impl<'py> ArrayOrNumber<Array<'py>> {
    pub fn array(&mut self) -> Option<&mut Array<'py>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    #[inline(always)]
    pub fn read(&self) -> Result<ForeignInput<'_>> {
        match self {
            Self::Array(array) => array.read(),
            Self::Number(number) => Ok(number.read()),
        }
    }
}

/// Has the numbers among `inputs` read as f32 where they may be.
#[inline]
pub fn narrow_numbers(inputs: &mut [ArrayOrNumber<Array<'_>>], result: DType) {
    let is_narrow = |input: &ArrayOrNumber<_>| input.kind().dtype().is_none_or(DType::fits_f32);
    if result.fits_f32() && inputs.iter().all(is_narrow) {
        for input in inputs {
            if let ArrayOrNumber::Number(number) = input {
                *number = number.beside_narrow();
            }
        }
    }
}
