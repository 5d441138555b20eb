//! Where the elements of an optimizer's tensors are, on the CPU or on a CUDA device.

use std::fmt;
use std::ops::Range;

use dlpark::ffi::DLDeviceType;
use narrowcast::{DType, Foreign};
use pyo3::prelude::*;

use crate::Object;
use crate::array::{PerAxis, per_axis};
use crate::dlpack::Exchange;
use crate::error::{Error, Result};
use crate::torch::Torch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Parameter,
    Gradient,
    State,
}

/// Says in an error which tensor is meant.
#[derive(Clone, Copy)]
pub struct Role {
    pub of: Part,
    pub position: u64,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of = match self.of {
            Part::Parameter => "",
            Part::Gradient => "the gradient of ",
            Part::State => "the state of ",
        };
        write!(f, "{of}parameter {}", self.position)
    }
}

/// What a parameter shares with its gradient and its state.
#[derive(Clone, PartialEq, Eq)]
pub struct Signature {
    pub is_bf16: bool,
    /// The number of a CUDA device, or `None` for the CPU.
    pub device: Option<usize>,
    pub shape: PerAxis<usize>,
}

impl Signature {
    #[inline(always)]
    pub fn check_matches(&self, parameter: &Self, role: Role) -> Result<()> {
        if self == parameter {
            return Ok(());
        }
        let message =
            format!("{role} is {self}, but the parameter is {parameter}; make them alike");
        let is_type = self.is_bf16 != parameter.is_bf16;
        Err(if is_type { Error::wrong_type(message) } else { Error::value(message) })
    }

    fn width(&self) -> usize {
        if self.is_bf16 { 2 } else { 4 }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = if self.is_bf16 { "bfloat16" } else { "float32" };
        let device = self.device.map_or("cpu".into(), |number| format!("cuda:{number}"));
        write!(f, "{dtype} of the shape {:?} on {device}", self.shape)
    }
}

/// Strides in elements, or `None` for row-major order. An axis of one element has the stride 0.
pub type Strides = Option<PerAxis<usize>>;

/// What a tensor says of its elements. Its address may be wrong, if its storage was freed.
struct Claim {
    signature: Signature,
    /// In elements.
    strides: PerAxis<usize>,
    address: usize,
}

impl Claim {
    /// Reads a tensor through DLPack's table, which is quick. `None` if anything is amiss.
    #[inline(always)]
    fn by_table(tensor: &Object<'_>, exchange: &Exchange) -> Option<Self> {
        let (device, elements) = exchange.locate(tensor).ok()??;
        let elements = elements.ok()?;
        let Foreign { first, dtype, shape, strides, .. } = elements.describe();
        let device = match device.device_type {
            DLDeviceType::CPU => None,
            DLDeviceType::CUDA => Some(device.device_id as usize),
            _ => return None,
        };
        let signature =
            Signature { is_bf16: dtype == DType::Bf16, device, shape: per_axis(shape, |len| len) };
        let strides = per_axis(strides, |bytes| bytes as usize >> signature.width().ilog2());
        let address = first.expose_provenance();
        (signature.is_bf16 || dtype == DType::F32).then_some(Self { signature, strides, address })
    }

    /// Reads a tensor through its Python attributes. This finds out what is wrong, and older
    /// versions of PyTorch need it.
    #[cold]
    fn by_asking(tensor: &Object<'_>, role: Role) -> Result<Self> {
        let torch = tensor.py().import("torch")?;
        let (layout, dtype) = (tensor.getattr("layout")?, tensor.getattr("dtype")?);
        if !layout.is(torch.getattr("strided")?) {
            return Err(Error::wrong_type(format!(
                "{role} is sparse or otherwise not dense ({layout}); make it dense, as \
                 Embedding(sparse=False) does, or give the parameter to torch.optim.SparseAdam"
            )));
        }
        let is_bf16 = dtype.is(torch.getattr("bfloat16")?);
        if !is_bf16 && !dtype.is(torch.getattr("float32")?) {
            return Err(Error::wrong_type(format!(
                "{role} is {dtype}, and this optimizer takes bfloat16 and float32; convert the \
                 model, or give the parameter to an optimizer of PyTorch's"
            )));
        }
        let place = tensor.getattr("device")?;
        let device = match &*place.getattr("type")?.extract::<String>()? {
            "cpu" => None,
            "cuda" => Some(place.getattr("index")?.extract()?),
            _ => {
                let message = format!("{role} is on {place}; move the model to the CPU or to CUDA");
                return Err(Error::value(message));
            }
        };
        let numbers = |tuple: Object<'_>| tuple.extract::<Vec<usize>>().map(PerAxis::from_vec);
        Ok(Self {
            signature: Signature { is_bf16, device, shape: numbers(tensor.getattr("shape")?)? },
            strides: numbers(tensor.call_method0("stride")?)?,
            // A wrapper tensor has no address.
            address: tensor.call_method0("data_ptr").and_then(|it| it.extract()).unwrap_or(0),
        })
    }

    /// The bytes from the first element to the end of the last. PyTorch has no negative strides.
    fn reach(&self) -> usize {
        let axes = self.strides.iter().zip(&self.signature.shape);
        let last =
            axes.map(|(stride, len)| stride.saturating_mul(len - 1)).fold(0, usize::saturating_add);
        last.saturating_add(1).saturating_mul(self.signature.width())
    }
}

/// A tensor whose storage holds all its elements.
pub struct Tensor<'py> {
    pub signature: Signature,
    pub strides: Strides,
    pub address: usize,
    /// Whether memory holds the values themselves, and at multiples of their size.
    pub is_plain: bool,
    /// Keeps the memory, even if the tensor is given another.
    pub storage: Object<'py>,
}

impl<'py> Tensor<'py> {
    #[inline(always)]
    pub fn describe(tensor: &Object<'py>, role: Role, torch: &Torch) -> Result<Self> {
        let claim = torch.exchange.as_ref().and_then(|exchange| Claim::by_table(tensor, exchange));
        let claim = match claim {
            Some(claim) => claim,
            None => Claim::by_asking(tensor, role)?,
        };
        let storage = torch.untyped_storage.call(tensor)?;
        let is_empty = claim.signature.shape.contains(&0);
        let holds = |memory: Range<usize>| {
            let end = claim.address.saturating_add(claim.reach());
            memory.start != 0 && memory.start <= claim.address && end <= memory.end
        };
        if !is_empty && !torch.memory_of(&storage).is_some_and(holds) {
            return Err(Error::value(format!(
                "the storage of {role} does not hold its elements; if it was freed, fill it again \
                 first, and give a tensor that wraps others to an optimizer of PyTorch's"
            )));
        }
        let Claim { signature, strides, address } = claim;
        let axes = strides.iter().zip(&signature.shape);
        let strides = (!is_empty && !continue_each_other(axes.clone().rev()))
            .then(|| axes.map(|(&stride, &len)| if len == 1 { 0 } else { stride }).collect());
        let is_plain =
            !torch.is_neg.call(tensor)?.is_truthy()? && address.is_multiple_of(signature.width());
        Ok(Self { signature, strides, address, is_plain, storage })
    }

    /// Whether the elements fill their memory, with the axes in any order.
    pub fn is_dense(&self) -> bool {
        let Some(strides) = &self.strides else { return true };
        let mut axes = Vec::from_iter(strides.iter().zip(&self.signature.shape));
        axes.sort_unstable();
        continue_each_other(axes.into_iter())
    }

    /// Whether an axis shows the same element more than once.
    pub fn is_expanded(&self) -> bool {
        let mut axes = self.strides.iter().flatten().zip(&self.signature.shape);
        axes.any(|(&stride, &len)| stride == 0 && len > 1)
    }
}

/// Whether these strides and lengths, innermost first, leave no gap.
fn continue_each_other<'a>(axes: impl Iterator<Item = (&'a usize, &'a usize)>) -> bool {
    let mut axes = axes.filter(|&(_, &len)| len > 1);
    axes.try_fold(1, |next, (&stride, &len)| (next == stride).then(|| stride * len)).is_some()
}
