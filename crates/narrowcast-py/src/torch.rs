//! PyTorch's tensors as arrays, and arrays as tensors, without importing PyTorch.
//!
//! The errors here are brief. The package's adapter for PyTorch looks for their causes.
#![allow(unsafe_code)]

use std::ops::Range;

use narrowcast::DType;
use numpy::PyUntypedArray;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyFloat, PyInt};

use crate::Object;
use crate::array::Array;
use crate::dlpack::{self, Elements, Exchange};
use crate::dtype::{Element, numpy_types};
use crate::error::{Error, Result};
use crate::method::CachedMethod;

/// The parts of PyTorch that a call needs, looked up once.
pub struct Torch {
    module: Py<PyAny>,
    tensor_class: Py<PyAny>,
    /// DLPack's table, which older versions of PyTorch lack.
    pub exchange: Option<Exchange>,
    increment_version: Py<PyAny>,
    /// What that function calls in newer versions, with a tuple.
    increment_versions: Option<Py<PyAny>>,
    is_grad_enabled: Py<PyAny>,
    forward_ad: Py<PyAny>,
    /// Private functions, of which one gives a true value while a tracer is at work.
    probes: Vec<Py<PyAny>>,
    dtypes: Vec<(Py<PyAny>, DType)>,
    pub is_neg: CachedMethod,
    pub untyped_storage: CachedMethod,
    data_ptr: CachedMethod,
    nbytes: CachedMethod,
}

impl Torch {
    /// PyTorch, if the program has imported it. Until then nothing can be a tensor.
    #[inline]
    pub fn loaded(py: Python<'_>) -> Option<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get(py).or_else(|| {
            let modules = sys_modules(py).ok()?;
            let module = modules.call_method1(intern!(py, "get"), (intern!(py, "torch"),)).ok()?;
            let found = Self::find(Some(&module).filter(|module| !module.is_none())?).ok()?;
            Some(TORCH.get_or_init(py, || found))
        })
    }

    fn find(module: &Object<'_>) -> PyResult<Self> {
        let tensor_class = module.getattr("Tensor")?;
        let (autograd, core) = (module.getattr("autograd")?, module.getattr("_C")?);
        let graph = autograd.getattr("graph")?;
        let named = |dtype: DType| Some((module.getattr(dtype.numpy_name()).ok()?.unbind(), dtype));
        let (py, storage_class) = (module.py(), module.getattr("UntypedStorage")?);
        let tensors = [&tensor_class, &module.getattr("nn")?.getattr("Parameter")?];
        Ok(Self {
            is_neg: CachedMethod::new(py, "is_neg", &tensors),
            untyped_storage: CachedMethod::new(py, "untyped_storage", &tensors),
            data_ptr: CachedMethod::new(py, "data_ptr", &[&storage_class]),
            nbytes: CachedMethod::new(py, "nbytes", &[&storage_class]),
            module: module.clone().unbind(),
            increment_versions: core.getattr("_increment_version").ok().map(Bound::unbind),
            exchange: Exchange::of(&tensor_class),
            tensor_class: tensor_class.unbind(),
            increment_version: graph.getattr("increment_version")?.unbind(),
            is_grad_enabled: module.getattr("is_grad_enabled")?.unbind(),
            forward_ad: autograd.getattr("forward_ad")?.unbind(),
            probes: ["_is_tracing", "_len_torch_dispatch_stack", "_len_torch_function_stack"]
                .iter()
                .filter_map(|name| Some(core.getattr(name).ok()?.unbind()))
                .collect(),
            dtypes: numpy_types().into_iter().filter_map(named).collect(),
        })
    }

    /// PyTorch, if `object` is one of its tensors.
    #[inline]
    pub fn owning(object: &Object<'_>) -> Option<&'static Self> {
        let py = object.py();
        Self::loaded(py).filter(|torch| {
            torch.tensor_class.as_ptr() == object.get_type_ptr().cast()
                || object.is_instance(torch.tensor_class.bind(py)).is_ok_and(|is| is)
        })
    }

    /// The format of a `torch.dtype` that NumPy has a name for.
    pub fn format(&self, dtype: &Object<'_>) -> Option<DType> {
        self.dtypes.iter().find(|(known, _)| dtype.is(known)).map(|&(_, format)| format)
    }

    /// A seed from PyTorch's default generator.
    pub fn draw_seed(&self, py: Python<'_>) -> Result<u64> {
        let (module, keywords) = (self.module.bind(py), [("device", "cpu")].into_py_dict(py)?);
        let no_axes = pyo3::types::PyTuple::empty(py);
        let seed = module.call_method("randint", (i64::MAX, no_axes), Some(&keywords))?;
        let functorch = module.getattr("_C")?.getattr("_functorch")?;
        if functorch.call_method1("is_batchedtensor", (&seed,))?.is_truthy()? {
            let message = "under vmap, stochastic rounding needs a seed or randomness=\"same\"";
            return Err(Error::value(message));
        }
        Ok(seed.call_method0("__int__")?.extract()?)
    }

    /// Whether a tangent or a tracer could miss a call. The full answer takes much longer.
    pub fn may_be_recording(&self, py: Python<'_>) -> PyResult<bool> {
        for probe in &self.probes {
            if probe.bind(py).call0()?.is_truthy()? {
                return Ok(true);
            }
        }
        Ok(self.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0)
    }

    /// The values of a tensor, for the length of a call.
    #[inline(always)]
    pub fn read<'py>(&self, tensor: &Object<'py>) -> Result<Array<'py>> {
        // This comes first, as PyTorch would negate elements that the storage does not hold.
        let stored = self.stored(tensor)?;
        if self.is_neg.call(tensor)?.is_truthy()? {
            self.stored(&tensor.call_method0("resolve_neg")?)
        } else {
            Ok(stored)
        }
    }

    /// The very memory of a tensor. The array keeps the storage alive, but not from being resized.
    #[inline(always)]
    fn share<'py>(&self, tensor: &Object<'py>) -> Result<Array<'py>> {
        let stored = self.stored(tensor)?;
        if self.is_neg.call(tensor)?.is_truthy()? {
            let message = "this tensor's memory holds its negation; pass tensor.resolve_neg()";
            return Err(Error::value(message));
        }
        Ok(stored)
    }

    /// `share`, and tell autograd, so that a graph that saved the old values fails loudly.
    #[inline(always)]
    pub fn write<'py>(&self, tensor: &Object<'py>) -> Result<Array<'py>> {
        let (py, shared) = (tensor.py(), self.share(tensor)?);
        let quickly = self.increment_versions.as_ref().map(|it| it.bind(py).call1(((tensor,),)));
        // An inference tensor has no version, for which older PyTorch raises an error.
        if !matches!(quickly, Some(Ok(_)))
            && let Err(error) = self.increment_version.bind(py).call1((tensor,))
            && !tensor.call_method0("is_inference")?.is_truthy()?
        {
            return Err(error.into());
        }
        Ok(shared)
    }

    /// Whether `wrap` can make a tensor of this element.
    #[inline]
    pub fn wraps(&self, element: Element) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| exchange.exports(element))
    }

    /// A new array as a tensor.
    #[inline]
    pub fn wrap<'py>(&self, result: Array<'py>) -> Result<Option<Object<'py>>> {
        self.exchange.as_ref().map_or(Ok(None), |exchange| exchange.tensor(result))
    }

    /// What a tensor's storage holds, which may be the negation of its values.
    fn stored<'py>(&self, tensor: &Object<'py>) -> Result<Array<'py>> {
        let py = tensor.py();
        let elements = match requires_grad(tensor)? {
            false => self.elements(tensor)?,
            true if self.is_grad_enabled.bind(py).call0()?.is_truthy()? => {
                return Err(Error::value(UNTRACKED));
            }
            true => self.elements(&tensor.call_method0(intern!(py, "detach"))?)?,
        };
        let storage = self.untyped_storage.call(tensor)?;
        let holds =
            |memory: Range<usize>| memory.start != 0 && elements.describe().lies_within(memory);
        if !elements.is_empty() && !self.memory_of(&storage).is_some_and(holds) {
            return Err(outside_storage(tensor));
        }
        // SAFETY: the storage holds the elements. Only `from_torch` keeps the array beyond a call,
        // and it stops the storage from being resized. Moving it to shared memory cannot be stopped,
        // for `numpy()` either. Another thread or a signal's handler that resizes during a call
        // races as it would with any PyTorch function.
        unsafe { elements.array(storage, true) }
    }

    /// The addresses of a storage. That of a wrapper, or of a functional or zero tensor, has a size
    /// but no address, and that of a fake tensor has the address 0.
    #[inline]
    pub fn memory_of(&self, storage: &Object<'_>) -> Option<Range<usize>> {
        // Python reads a signed integer much sooner than an unsigned one.
        let number = |method: &CachedMethod| {
            usize::try_from(method.call(storage).ok()?.extract::<i64>().ok()?).ok()
        };
        let start = number(&self.data_ptr)?;
        Some(start..start.checked_add(number(&self.nbytes)?)?)
    }

    /// PyTorch gives the storage's address plus an offset, and does not look at the storage's size.
    #[inline(always)]
    fn elements(&self, tensor: &Object<'_>) -> Result<Elements> {
        if let Some(exchange) = &self.exchange
            && let Some(elements) = exchange.elements(tensor)?
        {
            return Ok(elements);
        }
        Ok(dlpack::import(tensor)?.0)
    }
}

/// `sys.modules`, which is looked up when the package is imported.
pub fn sys_modules(py: Python<'_>) -> PyResult<&Object<'_>> {
    static MODULES: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    MODULES.import(py, "sys", "modules")
}

/// The error for a tensor that autograd tracks.
pub const UNTRACKED: &str = "this tensor requires gradients, which only cast and fake_quantize pass \
    on, and only without out=; pass tensor.detach(), or call this under torch.no_grad()";

fn requires_grad(tensor: &Object<'_>) -> PyResult<bool> {
    tensor.getattr(intern!(tensor.py(), "requires_grad"))?.is_truthy()
}

#[cold]
pub fn outside_storage(tensor: &Object<'_>) -> Error {
    let class = tensor.get_type().name().map_or("tensor".into(), |name| name.to_string());
    Error::value(format!(
        "this {class}'s storage does not hold its elements, so its memory cannot be used. If the \
         storage was freed or shrunk, fill it again first; for a DTensor or another wrapper, pass \
         the plain tensor inside, such as tensor.to_local()"
    ))
}

/// Refuses a tensor whose storage has shrunk. An option must pass this before it is converted or
/// printed, which makes PyTorch itself read beyond the storage. Any other tensor, even a wrapper or
/// one on a GPU, can stand for a number.
#[pyfunction]
#[inline]
pub fn refuse_shrunk(option: &Object<'_>) -> Result<()> {
    let is_number =
        option.is_exact_instance_of::<PyInt>() || option.is_exact_instance_of::<PyFloat>();
    if is_number { Ok(()) } else { refuse_if_shrunk(option) }
}

fn refuse_if_shrunk(option: &Object<'_>) -> Result<()> {
    let has_shrunk = |torch: &Torch| {
        let memory = torch.memory_of(&torch.untyped_storage.call(option).ok()?)?;
        Some(!torch.elements(option).ok()?.describe().lies_within(memory))
    };
    if Torch::owning(option).and_then(has_shrunk) == Some(true) {
        return Err(outside_storage(option));
    }
    Ok(())
}

fn torch_of(tensor: &Object<'_>) -> Result<&'static Torch> {
    Torch::owning(tensor).ok_or_else(|| Error::wrong_type("this is not a PyTorch tensor"))
}

/// The values of a tensor, as an array that must not outlive the current call.
#[pyfunction]
pub fn read_tensor<'py>(tensor: &Object<'py>) -> Result<Object<'py>> {
    torch_of(tensor)?.read(tensor)?.into_numpy()
}

/// The memory of a tensor, as an array whose `base` is the storage.
#[pyfunction]
pub fn share_tensor<'py>(tensor: &Object<'py>) -> Result<Object<'py>> {
    torch_of(tensor)?.share(tensor)?.into_numpy()
}

/// The same for a tensor that is about to be written.
#[pyfunction]
pub fn write_tensor<'py>(tensor: &Object<'py>) -> Result<Object<'py>> {
    torch_of(tensor)?.write(tensor)?.into_numpy()
}

/// A new row-major array as a tensor, if DLPack's table can make one.
#[pyfunction]
pub fn wrap_as_tensor<'py>(result: &Bound<'py, PyUntypedArray>) -> Result<Option<Object<'py>>> {
    Torch::loaded(result.py()).map_or(Ok(None), |torch| torch.wrap(Array::new(result)?))
}

#[pyfunction]
pub fn may_be_recording(py: Python<'_>) -> PyResult<bool> {
    Torch::loaded(py).map_or(Ok(false), |torch| torch.may_be_recording(py))
}
