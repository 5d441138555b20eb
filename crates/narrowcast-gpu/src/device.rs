use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use narrowcast::{AsView, AsViewMut, DType, Layout, Tensor};

use crate::elementwise::plan_copy;
use crate::host::{self, Host, Kernel};
use crate::launch::{Arguments, Grid, Variant};
use crate::nest::OPERANDS;
use crate::{DeviceId, DeviceInfo, DeviceTensor, Error, ErrorKind, Result, self_test, source};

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
///
/// # Errors of every call
///
/// A call fails if a tensor belongs to another `Device`, if there is too little memory, or if the
/// driver fails. It also fails if an output is a [constant](Self::constant), or has elements that
/// [may overlap](narrowcast::ViewMut#overlap). The driver may report a failure of queued work only
/// in a later call, such as [`wait`](Self::wait).
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    info: DeviceInfo,
    // Dropped before the kernels, and waits for them.
    host: Box<dyn Host>,
    /// Shared with the device's other streams.
    kernels: Arc<Mutex<HashMap<Variant, Box<Kernel>>>>,
}

impl Device {
    /// Opens an OpenCL or CUDA device.
    ///
    /// The first time that a process opens a device, hard cases are compared with the CPU.
    /// A device that gives other bits is refused with [`ErrorKind::SelfTest`].
    ///
    /// ```
    /// use narrowcast_gpu::{Device, DeviceId, ErrorKind};
    ///
    /// if let Ok(device) = Device::open(DeviceId::OpenCl(0)) {
    ///     assert_eq!(device.upload(&[1u8, 2])?.to_tensor()?.as_bytes(), [1, 2]);
    /// }
    /// assert_eq!(Device::open(DeviceId::Cpu).unwrap_err().kind(), ErrorKind::NoDevice);
    /// # Ok::<(), narrowcast_gpu::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the driver or NVRTC is missing, if the driver has no such device, or if `id` is
    /// [`DeviceId::Cpu`]. It also fails if the device lacks a feature that the kernels need, or
    /// gives other bits than the CPU.
    pub fn open(id: DeviceId) -> Result<Self> {
        let (info, host) = host::open(id)?;
        self_test::passed(Self::new(info, host))
    }

    pub(crate) fn new(info: DeviceInfo, host: Box<dyn Host>) -> Self {
        Self(Arc::new(Shared { info, host, kernels: Arc::default() }))
    }

    /// The same device and kernels behind another queue.
    pub(crate) fn with_host(&self, host: Box<dyn Host>) -> Self {
        Self(Arc::new(Shared { info: self.info().clone(), host, kernels: self.0.kernels.clone() }))
    }

    /// Which device this is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// A row-major tensor whose bits are all zero.
    ///
    /// # Errors
    ///
    /// Fails as [`Layout::new`] does, and [as any call on a device
    /// can](Device#errors-of-every-call).
    pub fn zeros(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<DeviceTensor> {
        let tensor = self.uninitialized(dtype, shape.as_ref())?;
        self.clear(&tensor)?;
        Ok(tensor)
    }

    /// An f32 without axes, to use as an input. It travels with a kernel's arguments, so it needs
    /// neither memory nor an upload.
    pub fn constant(&self, value: f32) -> DeviceTensor {
        DeviceTensor::of_constant(self, value)
    }

    /// A row-major copy of any view.
    ///
    /// # Errors
    ///
    /// Fails [as any call on a device can](Device#errors-of-every-call).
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
    ///
    /// # Errors
    ///
    /// Fails if the types or the shapes differ, and [as any call on a device
    /// can](Device#errors-of-every-call).
    pub fn download(&self, src: &DeviceTensor, dst: &mut (impl AsViewMut + ?Sized)) -> Result<()> {
        self.check_owns(src)?;
        let mut dst = dst.as_view_mut();
        plan_copy(src.layout(), dst.layout())?;
        dst.copy_from(&self.read(src)?)?;
        Ok(())
    }

    /// Blocks until all queued work is done.
    ///
    /// # Errors
    ///
    /// Fails if the driver reports a failure, which may be that of work that was queued earlier.
    pub fn wait(&self) -> Result<()> {
        self.host().wait()
    }

    pub(crate) fn read(&self, src: &DeviceTensor) -> Result<Tensor> {
        let Some(buffer) = src.buffer().filter(|_| src.layout().is_contiguous()) else {
            return self.read(&self.gathered(src)?);
        };
        let mut tensor = Tensor::zeros(src.dtype(), src.shape())?;
        if !src.layout().is_empty() {
            self.host().download(buffer, src.layout().byte_offset(), tensor.as_bytes_mut())?;
        }
        Ok(tensor)
    }

    /// A row-major tensor whose elements are yet to be written.
    pub(crate) fn uninitialized(&self, dtype: DType, shape: &[usize]) -> Result<DeviceTensor> {
        let (layout, len) = self.row_major(dtype, shape)?;
        // Drivers refuse an empty buffer.
        Ok(DeviceTensor::new(self, self.host().allocate(len.max(1))?, len, layout))
    }

    /// Zeroes a contiguous tensor.
    pub(crate) fn clear(&self, tensor: &DeviceTensor) -> Result<()> {
        let buffer = tensor.buffer().filter(|_| !tensor.layout().is_empty());
        buffer.map_or(Ok(()), |buffer| self.host().clear(buffer, tensor.layout().byte_range()))
    }

    /// A row-major copy.
    pub(crate) fn gathered(&self, src: &DeviceTensor) -> Result<DeviceTensor> {
        let copy = self.uninitialized(src.dtype(), src.shape())?;
        self.copy(src, &copy)?;
        Ok(copy)
    }

    /// A copy of the bytes that `src` touches, with the same strides.
    pub(crate) fn snapshot(&self, src: &DeviceTensor) -> Result<DeviceTensor> {
        let (layout, bytes) = (src.layout(), src.layout().byte_range());
        let touched =
            src.with_layout(Layout::with_strides(DType::U8, [bytes.len()], [1], bytes.start)?)?;
        let (strides, offset) = (layout.byte_strides(), layout.byte_offset() - bytes.start);
        let moved = Layout::with_byte_strides(src.dtype(), src.shape(), strides, offset)?;
        self.gathered(&touched)?.with_layout(moved)
    }

    pub(crate) fn host(&self) -> &dyn Host {
        &*self.0.host
    }

    #[cfg(test)]
    pub(crate) fn compiled_kernels(&self) -> Vec<Variant> {
        self.0.kernels.lock().unwrap().keys().cloned().collect()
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

    pub(crate) fn check_owns(&self, tensor: &DeviceTensor) -> Result<()> {
        if Arc::ptr_eq(&self.0, &tensor.device().0) {
            return Ok(());
        }
        let (here, there) = (self.info().id, tensor.device().info().id);
        let message = if here == there {
            format!(
                "a tensor is on another opening or queue of {here}; open a device once, and clone it"
            )
        } else {
            format!(
                "a tensor is on {there} and the work on {here}; download it, and upload it there"
            )
        };
        Err(Error::new(ErrorKind::DifferentDevices, message))
    }

    pub(crate) fn check_output(&self, tensor: &DeviceTensor) -> Result<()> {
        self.check_owns(tensor)?;
        if tensor.constant().is_some() {
            let message = "a constant cannot be an output; make a tensor with zeros or upload";
            return Err(Error::new(ErrorKind::Operand, message));
        }
        Ok(())
    }

    pub(crate) fn launch(
        &self,
        variant: &Variant,
        tensors: [&DeviceTensor; OPERANDS],
        arguments: &Arguments,
        grid: Grid,
    ) -> Result<()> {
        let buffers = tensors.map(|tensor| tensor.buffer().expect("a constant is an argument"));
        self.with_kernel(variant, |kernel| self.host().launch(kernel, buffers, arguments, grid))
    }

    /// Lends a kernel, which is compiled first if this is its first use.
    pub(crate) fn with_kernel(
        &self,
        variant: &Variant,
        launch: impl FnOnce(&mut Kernel) -> Result<()>,
    ) -> Result<()> {
        let mut kernels = self.0.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let kernel = match kernels.entry(variant.clone()) {
            Entry::Occupied(compiled) => compiled.into_mut(),
            Entry::Vacant(slot) => slot.insert(self.host().compile(&source::program(variant))?),
        };
        launch(&mut **kernel)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(self.info()).finish()
    }
}
