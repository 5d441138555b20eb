//! CUDA's driver. cudarc supplies only the declarations: its own handles leave their context current
//! on the calling thread, which would change the caller's current device.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{from_ref, null_mut};
use std::sync::{Arc, LazyLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{DriverError, result};

use super::nvrtc::{Compiler, Gpu};
use super::{Buffer, ENTRY_POINT, Host, Kernel, driver_error, own};
use crate::launch::{Arguments, GROUP_SIZE, Grid, VECTOR_BYTES};
use crate::nest::OPERANDS;
use crate::{CudaLender, DeviceId, DeviceInfo, Error, ErrorKind, Result};

fn failed(code: CUresult) -> Error {
    driver_error(code == CUresult::CUDA_ERROR_OUT_OF_MEMORY, format!("{code:?}"))
}

fn check(code: CUresult) -> Result<()> {
    if code == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failed(code)) }
}

/// Makes no context, which would take time and device memory.
pub(crate) fn list() -> Result<Vec<DeviceInfo>> {
    // SAFETY: this loads NVIDIA's library, whose initialisers are sound to run.
    static PRESENT: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
    let no_driver = |cause: &str| {
        let message =
            format!("no CUDA driver was found ({cause}); install NVIDIA's, or use opencl");
        Error::new(ErrorKind::NoDriver, message)
    };
    // cudarc panics on any other call where the library is missing.
    if !*PRESENT {
        return Err(no_driver("its library is missing"));
    }
    let count = match result::init().and_then(|()| result::device::get_count()) {
        Ok(count) => count,
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
        Err(DriverError(code)) => return Err(no_driver(&format!("{code:?}"))),
    };
    let describe = |number| {
        let device = result::device::get(number)?;
        // SAFETY: the driver has just given this device.
        let memory = unsafe { result::device::total_mem(device) }? as u64;
        let name = result::device::get_name(device)?;
        Ok(DeviceInfo { id: DeviceId::Cuda(number as usize), name, memory })
    };
    (0..count).map(|number| describe(number).map_err(|DriverError(code)| failed(code))).collect()
}

/// A device's primary context, which CUDA's runtime, and so PyTorch, uses too.
struct Context {
    raw: sys::CUcontext,
    device: sys::CUdevice,
    number: usize,
    /// Whether memory can be allocated and freed in the order of a stream.
    has_pools: bool,
    compiler: Compiler,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    fn retain(number: usize) -> Result<Self> {
        let (mut raw, mut device, mut driver) = (null_mut(), 0, 0);
        // SAFETY: each call writes one value through its pointer.
        unsafe {
            check(sys::cuDeviceGet(&mut device, number as i32))?;
            check(sys::cuDriverGetVersion(&mut driver))?;
            let attribute = |name| {
                let mut value = 0;
                check(sys::cuDeviceGetAttribute(&mut value, name, device)).map(|()| value)
            };
            let capability = 10
                * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let has_pools = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
                .is_ok_and(|supported| supported != 0);
            let driver = (driver / 1000, driver % 1000 / 10);
            let compiler = Compiler::find(Gpu { capability, driver })?;
            check(sys::cuDevicePrimaryCtxRetain(&mut raw, device))?;
            Ok(Self { raw, device, number, has_pools, compiler })
        }
    }

    /// Makes one call with this context current, and then restores the caller's.
    fn call(&self, call: impl FnOnce() -> CUresult) -> Result<()> {
        // SAFETY: the context is retained.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.raw) })?;
        let outcome = call();
        // SAFETY: this pops what was just pushed.
        check(outcome).and(check(unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) }))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes `retain`, and all that used the context is gone.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

struct Stream {
    raw: sys::CUstream,
    is_ours: bool,
    context: Arc<Context>,
}

// SAFETY: as for `Context`.
unsafe impl Send for Stream {}
// SAFETY: as for `Context`.
unsafe impl Sync for Stream {}

impl Stream {
    fn create(context: &Arc<Context>) -> Result<Arc<Self>> {
        let (mut raw, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the call writes one handle.
        context.call(|| unsafe { sys::cuStreamCreate(&mut raw, flags) })?;
        Ok(Arc::new(Self { raw, is_ours: true, context: context.clone() }))
    }

    fn call(&self, call: impl FnOnce(sys::CUstream) -> CUresult) -> Result<()> {
        self.context.call(|| call(self.raw))
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        self.call(|stream| unsafe { sys::cuStreamSynchronize(stream) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.is_ours {
            let _ = self.wait();
            // SAFETY: the stream is not used again.
            let _ = self.call(|stream| unsafe { sys::cuStreamDestroy_v2(stream) });
        }
    }
}

/// Memory that is freed after the work that `queue` holds by then.
struct Allocation {
    address: u64,
    queue: Arc<Stream>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and only work that is already on the queue uses it.
        let _ = self.queue.call(|stream| unsafe {
            if self.queue.context.has_pools {
                return sys::cuMemFreeAsync(self.address, stream);
            }
            sys::cuStreamSynchronize(stream);
            sys::cuMemFree_v2(self.address)
        });
    }
}

struct Module {
    raw: sys::CUmodule,
    function: sys::CUfunction,
    context: Arc<Context>,
}

// SAFETY: as for `Context`.
unsafe impl Send for Module {}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is not used again, and no stream still runs it after the wait.
        let _ = self.context.call(|| unsafe {
            sys::cuCtxSynchronize();
            sys::cuModuleUnload(self.raw)
        });
    }
}

pub(crate) struct Cuda {
    queue: Arc<Stream>,
    /// Lets an upload finish without waiting for the queue.
    uploads: Arc<Stream>,
    lender: CudaLender,
}

impl Cuda {
    /// `number` is that of a listed device.
    pub(crate) fn open(number: usize) -> Result<Self> {
        let context = Arc::new(Context::retain(number)?);
        let (queue, uploads) = (Stream::create(&context)?, Stream::create(&context)?);
        Ok(Self { queue, uploads, lender: CudaLender::default() })
    }

    /// # Safety
    ///
    /// `stream` belongs to the primary context, and outlives the result and its buffers. `lender`
    /// keeps the promises of its fields.
    pub(crate) unsafe fn on_stream(&self, stream: *mut c_void, lender: CudaLender) -> Self {
        let queue = Stream { raw: stream.cast(), is_ours: false, context: self.context().clone() };
        Self { queue: Arc::new(queue), uploads: self.uploads.clone(), lender }
    }

    /// Another library's memory, whose last byte the driver must know as this device's.
    pub(crate) fn adopt(&self, address: u64, len: usize) -> Result<Buffer> {
        let (mut number, here) = (-1i32, self.context().number);
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        let last = address.saturating_add(len as u64).saturating_sub(1);
        // SAFETY: this attribute is one int, and the address is only looked up.
        let ask =
            || unsafe { sys::cuPointerGetAttribute((&raw mut number).cast(), attribute, last) };
        if len > 0 && (self.context().call(ask).is_err() || number < 0) {
            let message = format!(
                "the {len} bytes at {address:#x} are not CUDA memory; check the pointer and the \
                 layout, or upload memory of the host"
            );
            return Err(Error::new(ErrorKind::Operand, message));
        }
        if len > 0 && number as usize != here {
            let message =
                format!("this memory is on cuda:{number}, not cuda:{here}; open that device");
            return Err(Error::new(ErrorKind::DifferentDevices, message));
        }
        Ok(Buffer { space: 0, address, owner: Box::new(()) })
    }

    pub(crate) fn is_capturing(&self) -> Result<bool> {
        let none = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = none;
        // SAFETY: the stream is alive, and the call writes one status.
        self.queue.call(|stream| unsafe { sys::cuStreamIsCapturing(stream, &mut status) })?;
        Ok(status != none)
    }

    /// # Safety
    ///
    /// `parameters` point to the kernel's, with which it touches only memory that outlives its work.
    pub(crate) unsafe fn launch_with(
        &self,
        kernel: &Kernel,
        parameters: &mut [*const c_void],
        grid: Grid,
    ) -> Result<()> {
        let function = own::<Module>(kernel).function;
        let (groups, size) = grid.dimensions(GROUP_SIZE);
        let (groups, size, list) = (groups as u32, size as u32, parameters.as_mut_ptr().cast());
        // SAFETY: the caller's promise. The driver copies the parameters.
        self.queue.call(|stream| unsafe {
            sys::cuLaunchKernel(function, groups, 1, 1, size, 1, 1, 0, stream, list, null_mut())
        })
    }

    fn context(&self) -> &Arc<Context> {
        &self.queue.context
    }

    /// Memory that `stream` may use at once.
    fn allocate_on(&self, stream: &Stream, len: usize) -> Result<Buffer> {
        let mut address = 0;
        // SAFETY: either call writes one address.
        stream.call(|stream| unsafe {
            if self.context().has_pools {
                sys::cuMemAllocAsync(&mut address, len, stream)
            } else {
                sys::cuMemAlloc_v2(&mut address, len)
            }
        })?;
        let owner = Box::new(Allocation { address, queue: self.queue.clone() });
        Ok(Buffer { space: 0, address, owner })
    }
}

impl Host for Cuda {
    fn allocate(&self, len: usize) -> Result<Buffer> {
        let Some(allocate) = &self.lender.allocate else {
            return self.allocate_on(&self.queue, len);
        };
        let (address, owner) = allocate(len).map_err(|report| driver_error(true, report))?;
        Ok(Buffer { space: 0, address, owner })
    }

    fn clear(&self, buffer: &Buffer, range: Range<usize>) -> Result<()> {
        let start = buffer.address + range.start as u64;
        // SAFETY: the range lies within the buffer, which is freed later on the same stream.
        self.queue.call(|stream| unsafe { sys::cuMemsetD8Async(start, 0, range.len(), stream) })
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate_on(&self.uploads, bytes.len())?;
        // SAFETY: the buffer has this length, and `bytes` stays borrowed until the copy is done.
        let copied = self.uploads.call(|stream| unsafe {
            sys::cuMemcpyHtoDAsync_v2(buffer.address, bytes.as_ptr().cast(), bytes.len(), stream)
        });
        copied.and(self.uploads.wait()).map(|()| buffer)
    }

    fn download(&self, src: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let start = src.address + offset as u64;
        // SAFETY: the range lies within the buffer, and `bytes` stays borrowed until the copy is done.
        self.queue.call(|stream| unsafe {
            sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), start, bytes.len(), stream)
        })?;
        self.wait()
    }

    fn copy(&self, src: (&Buffer, usize), dst: (&Buffer, usize), len: usize) -> Result<()> {
        let [from, to] = [src, dst].map(|(buffer, offset)| buffer.address + offset as u64);
        // SAFETY: both ranges lie within their buffers, which are freed later on the same stream.
        self.queue.call(|stream| unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, len, stream) })
    }

    fn compile(&self, program: &str) -> Result<Box<Kernel>> {
        let context = self.context();
        let (code, mut raw) = (context.compiler.compile(program)?.code()?, null_mut());
        // SAFETY: `code` is a whole image, which the driver copies.
        context.call(|| unsafe { sys::cuModuleLoadData(&mut raw, code.as_ptr().cast()) })?;
        let mut module = Module { raw, function: null_mut(), context: context.clone() };
        let (function, name) = (&mut module.function, ENTRY_POINT.as_ptr());
        // SAFETY: the module is loaded, and the call writes one handle.
        context.call(|| unsafe { sys::cuModuleGetFunction(function, raw, name) })?;
        Ok(Box::new(module))
    }

    fn launch(
        &self,
        kernel: &mut Kernel,
        buffers: [&Buffer; OPERANDS],
        arguments: &Arguments,
        grid: Grid,
    ) -> Result<()> {
        let addresses = buffers.map(|buffer| buffer.address - buffer.address % VECTOR_BYTES);
        let mut parameters = [from_ref(arguments).cast::<c_void>(); OPERANDS + 1];
        for (parameter, address) in parameters.iter_mut().zip(&addresses) {
            *parameter = from_ref(address).cast();
        }
        // SAFETY: these are the kernel's parameters. It stays within layouts that were checked
        // against the buffers, which are freed later on the same stream.
        unsafe { self.launch_with(kernel, &mut parameters, grid) }
    }

    fn wait(&self) -> Result<()> {
        self.queue.wait()
    }

    fn seed_address(&self) -> Option<u64> {
        self.lender.seed_address
    }
}
