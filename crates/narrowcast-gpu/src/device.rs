use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use narrowcast::backend::{self, Operand};
use narrowcast::{AsView, AsViewMut, Cast, DType, Layout, Math, Multiply, Tensor};

use crate::host::{self, Buffer, Host, Kernel};
use crate::launch::{Variant, Work};
use crate::task::Operation;
use crate::{DeviceId, DeviceInfo, DeviceTensor, Error, ErrorKind, Result, source};

/// Every OpenCL and CUDA device. A missing driver has none; [`Device::open`] says why.
///
/// ```
/// for info in narrowcast_gpu::devices() {
///     println!("{}: {}", info.id(), info.name());
/// }
/// ```
pub fn devices() -> Vec<DeviceInfo> {
    [host::opencl::list(), host::cuda::list()].into_iter().flatten().flatten().collect()
}

/// An open device, with one queue and its compiled kernels. Clones share them.
///
/// Operations are queued and run in order. Their options and their errors are the CPU's, and
/// `threads` and `isa` are ignored. An output may share memory with an input in any way: the result
/// is as if the inputs were read first.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    info: DeviceInfo,
    // Dropped before the kernels, and waits for them.
    host: Box<dyn Host>,
    kernels: Mutex<HashMap<Variant, Box<Kernel>>>,
}

impl Device {
    /// Opens an OpenCL or CUDA device. [`DeviceId::Cpu`] is an error.
    pub fn open(id: DeviceId) -> Result<Self> {
        let (info, host) = host::open(id)?;
        Ok(Self(Arc::new(Shared { info, host, kernels: Mutex::default() })))
    }

    /// Which device this is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// A row-major tensor whose bits are all zero.
    pub fn zeros(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<DeviceTensor> {
        let (layout, len) = self.row_major(dtype, shape.as_ref())?;
        // Drivers refuse an empty buffer.
        Ok(DeviceTensor::new(self, self.host().zeros(len.max(1))?, len, layout))
    }

    /// A row-major copy of any view.
    pub fn upload(&self, src: &(impl AsView + ?Sized)) -> Result<DeviceTensor> {
        let src = src.as_view();
        let (layout, len) = self.row_major(src.dtype(), src.shape())?;
        if src.is_empty() {
            return self.zeros(src.dtype(), src.shape());
        }
        let buffer = self.host().upload(src.to_tensor()?.as_bytes())?;
        Ok(DeviceTensor::new(self, buffer, len, layout))
    }

    /// Waits for the queue, and copies `src` into any view of the same type and shape.
    pub fn download(&self, src: &DeviceTensor, dst: &mut (impl AsViewMut + ?Sized)) -> Result<()> {
        self.check_owns(src)?;
        let mut dst = dst.as_view_mut();
        plan_copy(src.layout(), dst.layout())?;
        dst.copy_from(&self.read(src)?)?;
        Ok(())
    }

    pub(crate) fn read(&self, src: &DeviceTensor) -> Result<Tensor> {
        if !src.layout().is_contiguous() {
            let gathered = self.zeros(src.dtype(), src.shape())?;
            self.copy(src, &gathered)?;
            return self.read(&gathered);
        }
        let mut tensor = Tensor::zeros(src.dtype(), src.shape())?;
        if !src.layout().is_empty() {
            self.host().download(
                src.buffer(),
                src.layout().byte_offset(),
                tensor.as_bytes_mut(),
            )?;
        }
        Ok(tensor)
    }

    /// Queues a copy of the bits of `src` to a tensor of the same type and shape.
    pub fn copy(&self, src: &DeviceTensor, dst: &DeviceTensor) -> Result<()> {
        let work = plan_copy(src.layout(), dst.layout())?;
        let whole = [src, dst].iter().all(|tensor| tensor.layout().is_contiguous());
        if !whole || src.shares_memory(dst) || src.layout().is_empty() {
            return self.run(work, &[src], dst);
        }
        self.check_owns(src)?;
        self.check_owns(dst)?;
        let [from, to] = [src, dst].map(|tensor| (tensor.buffer(), tensor.layout().byte_offset()));
        self.host().copy(from, to, src.layout().byte_range().len())
    }

    /// Queues a cast to a tensor of the same shape.
    pub fn cast(&self, cast: &Cast, src: &DeviceTensor, dst: &DeviceTensor) -> Result<()> {
        let job = backend::plan_cast(cast, src.layout(), dst.layout())?;
        self.run(Work::new(Operation::Cast, job), &[src], dst)
    }

    /// Queues `dst = a * b * scale`, with `a` and `b` broadcast to the shape of `dst`.
    pub fn multiply(
        &self,
        multiply: &Multiply,
        a: &DeviceTensor,
        b: &DeviceTensor,
        dst: &DeviceTensor,
    ) -> Result<()> {
        let job = backend::plan_multiply(multiply, a.layout(), b.layout(), dst.layout())?;
        self.run(Work::new(Operation::Multiply, job), &[a, b], dst)
    }

    /// Queues a function of each element.
    pub fn math(&self, math: &Math, src: &DeviceTensor, dst: &DeviceTensor) -> Result<()> {
        let (function, job) = backend::plan_math(math, src.layout(), dst.layout())?;
        self.run(Work { operation: Operation::Math, function: Some(function), job }, &[src], dst)
    }

    /// Blocks until all queued work is done.
    pub fn wait(&self) -> Result<()> {
        self.host().wait()
    }

    pub(crate) fn host(&self) -> &dyn Host {
        &*self.0.host
    }

    #[cfg(test)]
    pub(crate) fn compiled_kernels(&self) -> usize {
        self.0.kernels.lock().unwrap().len()
    }

    /// A layout that could fit the device, with its length in bytes.
    fn row_major(&self, dtype: DType, shape: &[usize]) -> Result<(Layout, usize)> {
        let layout = Layout::new(dtype, shape)?;
        let len = if layout.is_empty() { 0 } else { layout.byte_range().len() };
        let DeviceInfo { id, memory, .. } = *self.info();
        if len as u64 > memory {
            let report = format!("{len} bytes are needed, and {id} has {memory}");
            return Err(host::driver_error(true, report));
        }
        Ok((layout, len))
    }

    fn check_owns(&self, tensor: &DeviceTensor) -> Result<()> {
        if Arc::ptr_eq(&self.0, &tensor.device().0) {
            return Ok(());
        }
        let (here, there) = (self.info().id, tensor.device().info().id);
        let message = if here == there {
            format!("a tensor is on another opening of {here}; open a device once, and clone it")
        } else {
            format!(
                "a tensor is on {there} and the work on {here}; download it, and upload it there"
            )
        };
        Err(Error::new(ErrorKind::DifferentDevices, message))
    }

    fn run(&self, mut work: Work, inputs: &[&DeviceTensor], dst: &DeviceTensor) -> Result<()> {
        inputs.iter().chain([&dst]).try_for_each(|tensor| self.check_owns(tensor))?;
        if dst.layout().is_empty() {
            return Ok(());
        }
        let job = &mut work.job;
        let mut snapshots = Vec::new();
        for (input, operand) in inputs.iter().zip(&mut job.inputs) {
            let at_risk = collides(input, dst, operand, &job.output);
            snapshots.push(at_risk.then(|| self.snapshot(input, operand)).transpose()?);
        }
        let input = |index: usize| snapshots[index].as_deref().unwrap_or(inputs[index].buffer());
        let buffers = [dst.buffer(), input(0), input(inputs.len() - 1)];

        let mut kernels = self.0.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        work.launches(&mut |launch| {
            let kernel = match kernels.entry(launch.variant.clone()) {
                Entry::Occupied(compiled) => compiled.into_mut(),
                Entry::Vacant(slot) => {
                    slot.insert(self.host().compile(&source::program(&launch.variant))?)
                }
            };
            self.host().launch(&mut **kernel, buffers, launch)
        })
    }

    /// Copies the bytes that `operand` touches, and points it at the copy.
    fn snapshot(&self, src: &DeviceTensor, operand: &mut Operand) -> Result<Box<Buffer>> {
        let bytes = src.layout().byte_range();
        let copy = self.host().zeros(bytes.len())?;
        self.host().copy((src.buffer(), bytes.start), (&*copy, 0), bytes.len())?;
        operand.offset -= bytes.start * 8u32.div_ceil(operand.dtype.bits()) as usize;
        Ok(copy)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(self.info()).finish()
    }
}

fn plan_copy(src: &Layout, dst: &Layout) -> Result<Work> {
    let (from, to) = (src.dtype(), dst.dtype());
    if from != to {
        let message = format!("cannot copy the bits of {from} to {to}; cast the tensor instead");
        return Err(Error::new(ErrorKind::Operand, message));
    }
    Ok(Work::new(Operation::Copy, backend::plan_cast(&Cast::new(), src, dst)?))
}

/// Whether one thread might write what another reads.
fn collides(input: &DeviceTensor, dst: &DeviceTensor, operand: &Operand, output: &Operand) -> bool {
    let in_place = operand.offset == output.offset
        && operand.strides == output.strides
        && operand.dtype.bits() == output.dtype.bits();
    let (read, written) = (input.layout().byte_range(), dst.layout().byte_range());
    input.shares_memory(dst) && !in_place && read.start < written.end && written.start < read.end
}
