use std::ptr;
use std::sync::{Mutex, PoisonError};

use opencl3::command_queue::{CommandQueue, enqueue_copy_buffer};
use opencl3::context::Context;
use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_FP_DENORM, CL_FP_INF_NAN, CL_FP_ROUND_TO_NEAREST, Device,
};
use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY,
    CL_OUT_OF_RESOURCES, ClError,
};
use opencl3::event::Event;
use opencl3::memory::{CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::platform::get_platforms;
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use super::{Buffer, ENTRY_POINT, GROUP_SIZE, Host, Kernel, driver_error, own};
use crate::launch::Launch;
use crate::{DeviceId, DeviceInfo, Error, ErrorKind, Result};

type ClBuffer = opencl3::memory::Buffer<u8>;
type ClKernel = opencl3::kernel::Kernel;

fn failed(error: ClError) -> Error {
    const MEMORY: [i32; 4] = [
        CL_INVALID_BUFFER_SIZE,
        CL_MEM_OBJECT_ALLOCATION_FAILURE,
        CL_OUT_OF_HOST_MEMORY,
        CL_OUT_OF_RESOURCES,
    ];
    driver_error(MEMORY.contains(&error.0), error)
}

fn all_devices() -> Result<Vec<Device>> {
    // Drivers set themselves up during the first of these calls, and not all do so safely from two
    // threads.
    static FIRST_CALLS: Mutex<()> = Mutex::new(());
    let _alone = FIRST_CALLS.lock().unwrap_or_else(PoisonError::into_inner);
    let platforms = get_platforms().map_err(|error| {
        let advice = "install your GPU's, or PoCL to run on the CPU";
        Error::new(ErrorKind::NoDriver, format!("no OpenCL driver was found ({error}); {advice}"))
    })?;
    // One broken platform must not hide the others' devices.
    let ids = platforms.iter().filter_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).ok());
    Ok(ids.flatten().map(Device::new).collect())
}

pub(crate) fn list() -> Result<Vec<DeviceInfo>> {
    let describe = |(number, device): (usize, Device)| {
        let (name, memory) = (device.name()?, device.global_mem_size()?);
        Ok(DeviceInfo { id: DeviceId::OpenCl(number), name, memory })
    };
    all_devices()?.into_iter().enumerate().map(|each| describe(each).map_err(failed)).collect()
}

/// Refuses a device whose f32 arithmetic or byte order would change results.
pub(crate) fn check_abilities(id: DeviceId, f32_config: u64, little_endian: bool) -> Result<()> {
    let abilities = [
        (f32_config & CL_FP_DENORM != 0, "f32 subnormals"),
        (f32_config & CL_FP_INF_NAN != 0, "infinity and NaN"),
        (f32_config & CL_FP_ROUND_TO_NEAREST != 0, "rounding to nearest"),
        (little_endian, "little-endian memory"),
    ];
    match abilities.iter().find(|(present, _)| !present) {
        None => Ok(()),
        Some((_, ability)) => Err(Error::new(
            ErrorKind::Unsupported,
            format!("{id} lacks {ability}, so it cannot give the CPU's bits; use another device"),
        )),
    }
}

pub(crate) struct OpenCl {
    queue: CommandQueue,
    context: Context,
    device: Device,
}

impl OpenCl {
    /// `number` is that of a listed device.
    pub(crate) fn open(number: usize) -> Result<Self> {
        let device = all_devices()?[number];
        let f32_config = device.single_fp_config().map_err(failed)?;
        let little_endian = device.endian_little().map_err(failed)?;
        check_abilities(DeviceId::OpenCl(number), f32_config, little_endian)?;
        let context = Context::from_device(&device).map_err(failed)?;
        // Its successor needs OpenCL 2.0.
        #[allow(deprecated)]
        let queue = CommandQueue::create_default(&context, 0).map_err(failed)?;
        Ok(Self { queue, context, device })
    }

    /// A buffer with `len` bytes of `contents`, or of unspecified ones.
    fn allocate(&self, len: usize, contents: Option<&[u8]>) -> Result<ClBuffer> {
        let largest = self.device.max_mem_alloc_size().map_err(failed)?;
        if len as u64 > largest {
            let report = format!("{len} bytes are needed, and one buffer holds at most {largest}");
            return Err(driver_error(true, report));
        }
        let (flag, pointer) = contents
            .map_or((0, ptr::null()), |bytes| (CL_MEM_COPY_HOST_PTR, bytes[..len].as_ptr()));
        // SAFETY: the pointer is null, or to `len` bytes that are only read, during the call.
        unsafe { ClBuffer::create(&self.context, CL_MEM_READ_WRITE | flag, len, pointer as _) }
            .map_err(failed)
    }

    /// Starts what was just queued, which a driver may otherwise hold back until the next wait.
    fn start(&self, queued: opencl3::Result<Event>) -> Result<()> {
        queued.and_then(|_| self.queue.flush()).map_err(failed)
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        // A driver's threads that still compile or run when the process exits can crash it.
        let _ = self.queue.finish();
    }
}

impl Host for OpenCl {
    fn zeros(&self, len: usize) -> Result<Box<Buffer>> {
        let mut buffer = self.allocate(len, None)?;
        // SAFETY: the range is the buffer, and the pattern is copied during the call.
        self.start(unsafe { self.queue.enqueue_fill_buffer(&mut buffer, &[0], 0, len, &[]) })?;
        Ok(Box::new(buffer))
    }

    fn upload(&self, bytes: &[u8]) -> Result<Box<Buffer>> {
        Ok(Box::new(self.allocate(bytes.len(), Some(bytes))?))
    }

    fn download(&self, src: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the read blocks, so `bytes` is written only while it is borrowed.
        unsafe { self.queue.enqueue_read_buffer(own(src), CL_BLOCKING, offset, bytes, &[]) }
            .map(drop)
            .map_err(failed)
    }

    fn copy(&self, src: (&Buffer, usize), dst: (&Buffer, usize), len: usize) -> Result<()> {
        let [from, to] = [src.0, dst.0].map(|buffer| own::<ClBuffer>(buffer).get());
        // SAFETY: the handles are alive, and the driver keeps the buffers until the copy ends.
        let event = unsafe {
            enqueue_copy_buffer(self.queue.get(), from, to, src.1, dst.1, len, 0, ptr::null())
        };
        self.start(event.map(Event::new).map_err(ClError))
    }

    fn compile(&self, program: &str) -> Result<Box<Kernel>> {
        let program =
            Program::create_and_build_from_source(&self.context, program, "-cl-std=CL1.2")
                .map_err(|log| driver_error(false, log))?;
        Ok(Box::new(ClKernel::create(&program, ENTRY_POINT).map_err(failed)?))
    }

    fn launch(&self, kernel: &mut Kernel, buffers: [&Buffer; 3], launch: &Launch) -> Result<()> {
        let kernel: &ClKernel = own(kernel);
        let group = kernel.get_work_group_size(self.device.id()).map_err(failed)?.min(GROUP_SIZE);
        let threads = launch.threads.next_multiple_of(group);
        // SAFETY: these are the kernel's four parameters, and no other thread can set them while
        // it is borrowed mutably. It stays within layouts that were checked against the buffers.
        self.start(unsafe {
            for (index, buffer) in (0..).zip(buffers) {
                kernel.set_arg(index, &own::<ClBuffer>(buffer).get()).map_err(failed)?;
            }
            kernel.set_arg(3, &launch.arguments).map_err(failed)?;
            self.queue.enqueue_nd_range_kernel(kernel.get(), 1, ptr::null(), &threads, &group, &[])
        })
    }

    fn wait(&self) -> Result<()> {
        self.queue.finish().map_err(failed)
    }
}
