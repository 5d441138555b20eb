use std::sync::{Arc, LazyLock};

use cudarc::driver::sys::{self, CUdeviceptr, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError,
    LaunchConfig, PushKernelArg, result,
};
use cudarc::nvrtc::Ptx;

use super::{Buffer, ENTRY_POINT, GROUP_SIZE, Host, Kernel, driver_error, nvrtc, own};
use crate::launch::{Arguments, Launch};
use crate::{DeviceId, DeviceInfo, Error, ErrorKind, Result};

// SAFETY: `Arguments` is `repr(C)`, holds only integers, and mirrors the kernel's `nc_launch`.
unsafe impl DeviceRepr for Arguments {}

fn failed(error: DriverError) -> Error {
    driver_error(error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY, error)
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
    let count = match CudaContext::device_count() {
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
    (0..count).map(|number| describe(number).map_err(failed)).collect()
}

pub(crate) struct Cuda {
    queue: Arc<CudaStream>,
    /// Lets an upload finish without waiting for the queue.
    uploads: Arc<CudaStream>,
    capability: i32,
}

impl Cuda {
    /// `number` is that of a listed device.
    pub(crate) fn open(number: usize) -> Result<Self> {
        nvrtc::check_present()?;
        let context = CudaContext::new(number).map_err(failed)?;
        // SAFETY: a buffer is used and freed on `queue` alone, once its upload has finished.
        unsafe { context.disable_event_tracking() };
        let (major, minor) = context.compute_capability().map_err(failed)?;
        Ok(Self {
            queue: context.new_stream().map_err(failed)?,
            uploads: context.new_stream().map_err(failed)?,
            capability: 10 * major + minor,
        })
    }

    fn address(&self, buffer: &Buffer, offset: usize) -> CUdeviceptr {
        own::<CudaSlice<u8>>(buffer).device_ptr(&self.queue).0 + offset as u64
    }
}

impl Host for Cuda {
    fn zeros(&self, len: usize) -> Result<Box<Buffer>> {
        Ok(Box::new(self.queue.alloc_zeros::<u8>(len).map_err(failed)?))
    }

    fn upload(&self, bytes: &[u8]) -> Result<Box<Buffer>> {
        let buffer = self.uploads.clone_htod(bytes).map_err(failed)?;
        self.uploads.synchronize().map_err(failed)?;
        // SAFETY: the allocation has this length, and changes owner so that it is freed in order
        // with the work that uses it.
        Ok(Box::new(unsafe { self.queue.upgrade_device_ptr::<u8>(buffer.leak(), bytes.len()) }))
    }

    fn download(&self, src: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let range = own::<CudaSlice<u8>>(src).slice(offset..offset + bytes.len());
        self.queue.memcpy_dtoh(&range, bytes).map_err(failed)?;
        self.wait()
    }

    fn copy(&self, src: (&Buffer, usize), dst: (&Buffer, usize), len: usize) -> Result<()> {
        self.queue.context().bind_to_thread().map_err(failed)?;
        let (from, to) = (self.address(src.0, src.1), self.address(dst.0, dst.1));
        // SAFETY: both ranges lie within their buffers, which are freed later on the same stream.
        unsafe { result::memcpy_dtod_async(to, from, len, self.queue.cu_stream()) }.map_err(failed)
    }

    fn compile(&self, program: &str) -> Result<Box<Kernel>> {
        let code = nvrtc::Program::compile(program, self.capability)?.cubin()?;
        let module = self.queue.context().load_module(Ptx::from_binary(code)).map_err(failed)?;
        Ok(Box::new(module.load_function(ENTRY_POINT).map_err(failed)?))
    }

    fn launch(&self, kernel: &mut Kernel, buffers: [&Buffer; 3], launch: &Launch) -> Result<()> {
        let [out, a, b] = buffers.map(|buffer| self.address(buffer, 0));
        let grid = LaunchConfig {
            grid_dim: (launch.threads.div_ceil(GROUP_SIZE) as u32, 1, 1),
            block_dim: (GROUP_SIZE as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        let mut call = self.queue.launch_builder(own::<CudaFunction>(kernel));
        call.arg(&out).arg(&a).arg(&b).arg(&launch.arguments);
        // SAFETY: these are the kernel's four parameters. It stays within layouts that were checked
        // against the buffers, which are freed later on the same stream.
        unsafe { call.launch(grid) }.map(drop).map_err(failed)
    }

    fn wait(&self) -> Result<()> {
        self.queue.synchronize().map_err(failed)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // The kernels are unloaded next, and none may still be running.
        let _ = self.wait();
    }
}
