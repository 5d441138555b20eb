//! The step of `narrowcast.optim`. It checks every tensor before it changes one.
#![allow(unsafe_code)]

mod tensor;

use std::collections::BTreeMap;
use std::ptr::with_exposed_provenance_mut;
use std::slice;

use narrowcast::optim::{self, Algorithm, Arrays, Method, Numbering, Settings, Update, WRITTEN};
use narrowcast::{DType, Layout};
use narrowcast_gpu::{Addresses, Device};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

use self::tensor::{Part, Role, Strides, Tensor};
use crate::Object;
use crate::error::{Error, Result};
use crate::options::{Options, argument, isa};
use crate::signals::detached;
use crate::torch::Torch;

/// The checked settings of a group of parameters.
#[pyclass(frozen, module = "narrowcast._native")]
pub struct GroupSettings {
    settings: Settings,
    seed: u64,
    /// Those of the tensors in a parameter's state, as PyTorch has them.
    #[pyo3(get)]
    state_names: Vec<Py<PyString>>,
}

/// The seed, `lr`, `weight_decay` and `maximize`.
type Common<'py> = (Object<'py>, f64, f64, Object<'py>);

impl GroupSettings {
    fn new((seed, lr, weight_decay, maximize): Common<'_>, algorithm: Algorithm) -> Result<Self> {
        let settings = Settings { lr, weight_decay, maximize: maximize.is_truthy()?, algorithm };
        settings.check()?;
        let names: &[&str] = match settings.coefficients(1, false).method {
            Method::Descent => &[],
            Method::Momentum | Method::Nesterov => &["momentum_buffer"],
            Method::AdamW => &["exp_avg", "exp_avg_sq"],
        };
        let state_names =
            names.iter().map(|name| PyString::intern(seed.py(), name).unbind()).collect();
        let seed = argument(Some(&seed), "seed must be an integer from 0 to 2**64 - 1")?;
        Ok(Self { settings, seed: seed.unwrap_or_default(), state_names })
    }
}

#[pymethods]
impl GroupSettings {
    #[staticmethod]
    fn adamw(common: Common<'_>, betas: [f64; 2], eps: f64) -> Result<Self> {
        Self::new(common, Algorithm::AdamW { betas, eps })
    }

    #[staticmethod]
    fn sgd(common: Common<'_>, momentum: f64, dampening: f64, nesterov: bool) -> Result<Self> {
        Self::new(common, Algorithm::Sgd { momentum, dampening, nesterov })
    }
}

/// A group's settings, and for one of its parameters: the position in the optimizer, the parameter,
/// the gradient, the state, whether that is new, and the tile if the tensors are shards.
type Request<'py> = (
    Bound<'py, GroupSettings>,
    u64,
    Object<'py>,
    Object<'py>,
    Bound<'py, PyDict>,
    bool,
    Option<Tile>,
);

/// A shard's origin and the shape of the whole.
type Tile = (Vec<usize>, Vec<usize>);

/// An update whose arrays have no gaps and one order.
struct Checked {
    position: u64,
    update: Update,
    addresses: Addresses,
}

/// All that a step does, by device.
struct Plan<'py> {
    torch: &'static Torch,
    updates: BTreeMap<Option<usize>, Vec<Checked>>,
    storages: Vec<Object<'py>>,
    /// Tensors that the kernel cannot write where they lie, each with the copy that it writes.
    copies: Vec<[Object<'py>; 2]>,
}

impl<'py> Plan<'py> {
    fn add(&mut self, request: Request<'py>) -> Result<()> {
        let (group, position, parameter, gradient, state, is_fresh, tile) = request;
        let (py, GroupSettings { settings, seed, state_names }) = (group.py(), group.get());
        let stored = |name: &Bound<'py, PyString>| {
            state.get_item(name)?.ok_or_else(|| {
                Error::value(format!("the state of parameter {position} lacks {name}; clear it"))
            })
        };
        let step = stored(intern!(py, "step"))?.extract::<u64>()?.saturating_add(1);
        let role = |of| Role { of, position };
        let tensor = Tensor::describe(&parameter, role(Part::Parameter), self.torch)?;
        let (signature, strides) =
            (tensor.signature.clone(), tensor.strides.clone().filter(|_| tensor.is_dense()));
        let mut addresses = Addresses::default();
        addresses.written[0] = self.place(parameter, tensor, &strides, role(Part::Parameter))?;
        let mut follower = |object: Object<'py>, part| {
            let tensor = Tensor::describe(&object, role(part), self.torch)?;
            tensor.signature.check_matches(&signature, role(part))?;
            self.place(object, tensor, &strides, role(part))
        };
        addresses.gradient = follower(gradient, Part::Gradient)?;
        for (address, name) in addresses.written[1..].iter_mut().zip(state_names) {
            *address = follower(stored(name.bind(py))?, Part::State)?;
        }
        if signature.shape.contains(&0) {
            return Ok(());
        }
        let update = Update {
            coefficients: settings.coefficients(step, is_fresh),
            is_bf16: signature.is_bf16,
            seeds: optim::seeds(*seed, position, step),
            numbering: number(&signature.shape, strides, tile)?,
        };
        self.updates.entry(signature.device).or_default().push(Checked {
            position,
            update,
            addresses,
        });
        Ok(())
    }

    /// The address of a tensor's values with these strides.
    #[inline(always)]
    fn place(
        &mut self,
        object: Object<'py>,
        mut tensor: Tensor<'py>,
        strides: &Strides,
        role: Role,
    ) -> Result<u64> {
        if tensor.strides != *strides || !tensor.is_plain {
            tensor = self.copy(object, &tensor, strides, role)?;
        }
        self.storages.push(tensor.storage);
        Ok(tensor.address as u64)
    }

    /// A copy of a tensor with these strides.
    #[cold]
    fn copy(
        &mut self,
        object: Object<'py>,
        tensor: &Tensor<'py>,
        strides: &Strides,
        role: Role,
    ) -> Result<Tensor<'py>> {
        let is_written = role.of != Part::Gradient;
        if is_written && tensor.is_expanded() {
            let message = format!("{role} is expanded, so its elements share memory; clone it");
            return Err(Error::value(message));
        }
        let shape = tensor.signature.shape.to_vec();
        let copy = match strides {
            Some(strides) => object.call_method1("new_empty_strided", (shape, strides.to_vec())),
            None => object.call_method1("new_empty", (shape,)),
        };
        let copy = copy?.call_method1("copy_", (&object,))?;
        let described = Tensor::describe(&copy, role, self.torch)?;
        if (&described.signature, &described.strides) != (&tensor.signature, strides)
            || !described.is_plain
        {
            return Err(Error::wrong_type(format!("{role} cannot be copied; pass a plain tensor")));
        }
        self.copies.extend(is_written.then_some([object, copy]));
        Ok(described)
    }
}

fn number(shape: &[usize], strides: Strides, tile: Option<Tile>) -> Result<Numbering> {
    let layout = match strides {
        None if tile.is_none() => return Ok(Numbering::consecutive(shape.iter().product())),
        None => Layout::new(DType::U8, shape)?,
        Some(strides) => {
            let strides = Vec::from_iter(strides.iter().map(|&stride| stride as isize));
            Layout::with_strides(DType::U8, shape, strides, 0)?
        }
    };
    let (origin, whole) = tile.unwrap_or_else(|| (vec![0; shape.len()], shape.to_vec()));
    Ok(Numbering::of_tile(&layout, &origin, &whole)?)
}

/// Threads would race for memory that is written and that two tensors share.
fn refuse_shared_memory(updates: &[Checked]) -> Result<()> {
    let mut spans = Vec::with_capacity((WRITTEN + 1) * updates.len());
    for Checked { position, update, addresses: Addresses { written, gradient } } in updates {
        let written = written[..update.coefficients.method.written()].iter().map(|&at| (at, true));
        for (start, is_written) in written.chain([(*gradient, false)]) {
            spans.push((start, start + update.bytes() as u64, is_written, *position));
        }
    }
    spans.sort_unstable_by_key(|span| span.0);
    // The farthest end so far, and its parameter.
    let (mut of_any, mut of_written) = ((0, 0), (0, 0));
    for (start, end, is_written, position) in spans {
        let (farthest, other) = if is_written { of_any } else { of_written };
        if start < farthest {
            return Err(Error::value(format!(
                "parameters {other} and {position}, or their gradients or state, share memory; \
                 tie weights by using one Parameter for both, and pass it once"
            )));
        }
        of_any = of_any.max((end, position));
        if is_written {
            of_written = of_written.max((end, position));
        }
    }
    Ok(())
}

/// The device behind PyTorch's current stream, which `stream_of` gives for its number.
fn queue(number: usize, stream_of: &Object<'_>) -> Result<Device> {
    let stream = with_exposed_provenance_mut(stream_of.call1((number,))?.extract()?);
    // SAFETY: PyTorch uses CUDA's runtime, and the result is dropped before the step returns.
    let queue = unsafe { crate::cuda::open(stream_of.py(), number)?.on_cuda_stream(stream) }?;
    if queue.is_capturing()? {
        return Err(Error::value(
            "each replay of this CUDA graph would repeat one step's constants and random bits; \
             call step() outside the graph",
        ));
    }
    Ok(queue)
}

/// # Safety
///
/// The addresses are of the CPU's memory, which stays allocated and which nothing else uses.
unsafe fn arrays<'a>(Checked { update, addresses, .. }: &Checked) -> Arrays<'a> {
    let start = |address: u64| with_exposed_provenance_mut::<u8>(address as usize);
    // SAFETY: passed on from the caller.
    unsafe {
        let written = addresses.written.map(|address| match address {
            0 => &mut [][..],
            _ => slice::from_raw_parts_mut(start(address), update.bytes()),
        });
        Arrays {
            written,
            gradient: slice::from_raw_parts(start(addresses.gradient), update.bytes()),
        }
    }
}

/// Updates the parameters and their state. Autograd must not be recording.
#[pyfunction]
pub fn optimizer_step<'py>(
    requests: &Bound<'py, PyList>,
    options: &Options,
    stream_of: &Object<'py>,
) -> Result<()> {
    let (py, isa, threads) = (stream_of.py(), isa()?, options.threads());
    let (updates, copies) = Default::default();
    let storages = Vec::with_capacity((WRITTEN + 1) * requests.len());
    let torch = Torch::loaded(py).ok_or_else(|| Error::value("import torch first"))?;
    let mut plan = Plan { torch, updates, storages, copies };
    requests.iter().try_for_each(|request| plan.add(request.extract()?))?;
    plan.updates.values().try_for_each(|updates| refuse_shared_memory(updates))?;
    let on_cpu = plan.updates.remove(&None).unwrap_or_default();
    let queues = plan.updates.keys().flatten().map(|&number| queue(number, stream_of));
    let queues = queues.collect::<Result<Vec<_>>>()?;

    for (queue, updates) in queues.iter().zip(plan.updates.values()) {
        let updates = Vec::from_iter(updates.iter().map(|each| (&each.update, each.addresses)));
        // SAFETY: the arrays lie within their storages and apart, and PyTorch frees them in the
        // order of this stream.
        py.detach(|| unsafe { queue.optimize(&updates) })?;
    }
    detached(py, on_cpu.iter().map(|each| each.update.numbering.elements()).sum(), || {
        // SAFETY: the arrays lie apart, within storages that the plan keeps. A thread that uses or
        // resizes one meanwhile races as it would with any PyTorch function.
        let updates = on_cpu.iter().map(|each| (&each.update, unsafe { arrays(each) }));
        optim::step(isa, threads, updates);
        Ok(())
    })?;
    for [tensor, copy] in plan.copies {
        tensor.call_method1("copy_", (copy,))?;
    }
    Ok(())
}
