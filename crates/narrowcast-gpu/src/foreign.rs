//! Memory and queues that another library owns.
#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::c_void;

use narrowcast::{Layout, backend};

use crate::host::cuda::Cuda;
use crate::host::opencl::OpenCl;
use crate::{Device, DeviceTensor, Error, ErrorKind, Result, self_test};

/// An address, and what keeps the memory there.
#[doc(hidden)]
pub type Loan = (u64, Box<dyn Any + Send + Sync>);
type Allocate = dyn Fn(usize) -> std::result::Result<Loan, String> + Send + Sync;

/// What the library that owns a CUDA stream supplies besides. It serves the Python package, and may
/// change in any release.
#[doc(hidden)]
#[derive(Default)]
pub struct CudaLender {
    /// Gives this many bytes of scratch memory, which work that is already on the stream may still
    /// use after their keeper is dropped. Without it, the memory comes from the driver.
    pub allocate: Option<Box<Allocate>>,
    /// The aligned address of a seed on the device, which stochastic rounding reads in place of its
    /// own. It stays there until the work is done.
    pub seed_address: Option<u64>,
}

impl Device {
    /// This CUDA device with its work queued on `stream`, a `CUstream` or `cudaStream_t`. Null is the
    /// legacy default stream. The two share their compiled kernels, but not their tensors.
    ///
    /// No call changes which device or context is current for the calling thread.
    ///
    /// # Errors
    ///
    /// Fails if this is not a CUDA device.
    ///
    /// # Safety
    ///
    /// The stream belongs to the device's primary context, which is the one that CUDA's runtime
    /// uses. It outlives the result and every tensor that is made with the result.
    pub unsafe fn on_cuda_stream(&self, stream: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.on_lent_cuda_stream(stream, CudaLender::default()) }
    }

    /// # Safety
    ///
    /// As for [`on_cuda_stream`](Self::on_cuda_stream), and `lender` keeps the promises of its fields.
    #[doc(hidden)]
    pub unsafe fn on_lent_cuda_stream(
        &self,
        stream: *mut c_void,
        lender: CudaLender,
    ) -> Result<Self> {
        let cuda = self.back_end::<Cuda>("CUDA")?;
        // SAFETY: the caller's promise.
        Ok(self.with_host(Box::new(unsafe { cuda.on_stream(stream, lender) })))
    }

    /// Whether this CUDA device's stream records its work in a graph.
    #[doc(hidden)]
    pub fn is_capturing(&self) -> Result<bool> {
        self.back_end::<Cuda>("CUDA")?.is_capturing()
    }

    /// A tensor over the CUDA memory at `pointer`, from which the offset of `layout` counts. Nothing
    /// is copied, and dropping the tensor frees nothing. The pointer may have any alignment.
    ///
    /// ```no_run
    /// use narrowcast::{DType, Layout, Multiply};
    /// use narrowcast_gpu::{Device, DeviceId};
    /// # let (stream, pointer) = (std::ptr::null_mut(), 0);
    ///
    /// // 480 rows of 640 pixels, with a pitch of 768 bytes.
    /// let layout = Layout::with_byte_strides(DType::U8, [480, 640], [768, 1], 0)?;
    /// let device = unsafe { Device::open(DeviceId::Cuda(0))?.on_cuda_stream(stream) }?;
    /// let image = unsafe { device.adopt_cuda(pointer, layout) }?;
    /// device.multiply(&Multiply::new().scale(1.0 / 255.0), &image, &image, &image)?;
    /// # Ok::<(), narrowcast_gpu::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if this is not a CUDA device, or if the driver does not know the memory as this
    /// device's.
    ///
    /// # Safety
    ///
    /// The memory reaches from `pointer` to the end of the layout's last element. It stays allocated
    /// until the work that is queued on it is done. Work on other streams does not race with that.
    pub unsafe fn adopt_cuda(&self, pointer: u64, layout: Layout) -> Result<DeviceTensor> {
        let len = if layout.is_empty() { 0 } else { layout.byte_range().end };
        let buffer = self.back_end::<Cuda>("CUDA")?.adopt(pointer, len)?;
        Ok(DeviceTensor::new(self, buffer, len, layout))
    }

    /// The OpenCL device behind a `cl_command_queue`, with its work queued there. The queue is
    /// retained. Kernels are compiled for its context, so keep the result for as long as the queue.
    ///
    /// # Errors
    ///
    /// Fails as [`open`](Self::open) does, and if the queue runs its commands out of order.
    ///
    /// # Safety
    ///
    /// `queue` is a valid `cl_command_queue`.
    pub unsafe fn from_opencl_queue(queue: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (info, host) = unsafe { OpenCl::on_queue(queue) }?;
        self_test::passed(Self::new(info, Box::new(host)))
    }

    /// A tensor over a `cl_mem`, which is retained. Nothing is copied. The offset of `layout` counts
    /// from the start of the buffer.
    ///
    /// # Errors
    ///
    /// Fails if this is not an OpenCL device, if the buffer belongs to another context than this
    /// device's queue, or if the buffer is too short for `layout`.
    ///
    /// # Safety
    ///
    /// `buffer` is a valid buffer or sub-buffer, whose flags let kernels read it if it is used as an
    /// input, and write it if it is used as an output. Work on other queues does not race with that.
    pub unsafe fn adopt_opencl(&self, buffer: *mut c_void, layout: Layout) -> Result<DeviceTensor> {
        // SAFETY: the caller's promise.
        let (buffer, len) = unsafe { self.back_end::<OpenCl>("OpenCL")?.adopt(buffer) }?;
        backend::check_buffer(&layout, len)?;
        Ok(DeviceTensor::new(self, buffer, len, layout))
    }

    pub(crate) fn back_end<T: Any>(&self, name: &str) -> Result<&T> {
        (self.host() as &dyn Any).downcast_ref().ok_or_else(|| {
            let message = format!("{} is no {name} device; open one for this", self.info().id);
            Error::new(ErrorKind::DifferentDevices, message)
        })
    }
}
