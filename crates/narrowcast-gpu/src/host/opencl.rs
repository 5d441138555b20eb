use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use opencl3::command_queue::{
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue, enqueue_copy_buffer, enqueue_fill_buffer,
    retain_command_queue,
};
use opencl3::context::Context;
use opencl3::context::context::retain_context;
use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_FP_DENORM, CL_FP_INF_NAN, CL_FP_ROUND_TO_NEAREST, Device,
};
use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY,
    CL_OUT_OF_RESOURCES, ClError,
};
use opencl3::event::Event;
use opencl3::memory::{CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE, ClMem, retain_mem_object};
use opencl3::platform::get_platforms;
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use super::{Buffer, ENTRY_POINT, Host, Kernel, driver_error, own};
use crate::launch::{Arguments, GROUP_SIZE, Grid, VECTOR_BYTES};
use crate::nest::OPERANDS;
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

pub(crate) fn all_devices() -> Result<Vec<Device>> {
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

fn describe(number: usize, device: Device) -> opencl3::Result<DeviceInfo> {
    let (name, memory) = (device.name()?, device.global_mem_size()?);
    Ok(DeviceInfo { id: DeviceId::OpenCl(number), name, memory })
}

pub(crate) fn list() -> Result<Vec<DeviceInfo>> {
    let devices = all_devices()?.into_iter().enumerate();
    devices.map(|(number, device)| describe(number, device).map_err(failed)).collect()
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

fn check_device(id: DeviceId, device: Device) -> Result<()> {
    let f32_config = device.single_fp_config().map_err(failed)?;
    check_abilities(id, f32_config, device.endian_little().map_err(failed)?)
}

fn handle(buffer: &Buffer) -> &ClBuffer {
    own(&*buffer.owner)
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
        check_device(DeviceId::OpenCl(number), device)?;
        let context = Context::from_device(&device).map_err(failed)?;
        // The replacement of this deprecated call needs OpenCL 2.0.
        #[allow(deprecated)]
        let queue = CommandQueue::create_default(&context, 0).map_err(failed)?;
        Ok(Self { queue, context, device })
    }

    /// # Safety
    ///
    /// `queue` is a valid `cl_command_queue`.
    pub(crate) unsafe fn on_queue(queue: *mut c_void) -> Result<(DeviceInfo, Self)> {
        let devices = all_devices()?;
        // SAFETY: the caller's promise. The wrapper releases this reference.
        unsafe { retain_command_queue(queue) }.map_err(|code| failed(ClError(code)))?;
        let queue = CommandQueue::new(queue, 1);
        if queue.properties().map_err(failed)? & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            let message = "this queue runs its commands out of order; pass an in-order queue";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let device = Device::new(queue.device().map_err(failed)?);
        let Some(number) = devices.iter().position(|listed| listed.id() == device.id()) else {
            let message = "this queue belongs to a sub-device; pass a queue of a whole device";
            return Err(Error::new(ErrorKind::NoDevice, message));
        };
        check_device(DeviceId::OpenCl(number), device)?;
        let context = queue.context().map_err(failed)?;
        // SAFETY: the queue keeps its context alive. The wrapper releases this reference.
        unsafe { retain_context(context) }.map_err(|code| failed(ClError(code)))?;
        let context = Context::wrap_cl_context(context, &device);
        Ok((describe(number, device).map_err(failed)?, Self { queue, context, device }))
    }

    /// Another library's buffer, and its length.
    ///
    /// # Safety
    ///
    /// `buffer` is a valid `cl_mem`.
    pub(crate) unsafe fn adopt(&self, buffer: *mut c_void) -> Result<(Buffer, usize)> {
        // SAFETY: the caller's promise. The wrapper releases this reference.
        unsafe { retain_mem_object(buffer) }.map_err(|code| failed(ClError(code)))?;
        let buffer = ClBuffer::new(buffer);
        if buffer.context().map_err(failed)? != self.context.get() {
            let message = "this buffer belongs to another OpenCL context; get the device with \
                           from_opencl_queue, from a queue of the buffer's context";
            return Err(Error::new(ErrorKind::DifferentDevices, message));
        }
        // A driver may hand the host's own pointer to the kernels, whose vectors must be aligned.
        if !(buffer.host_ptr().map_err(failed)? as u64).is_multiple_of(VECTOR_BYTES) {
            let message = "this buffer uses host memory that does not start at a multiple of 16 \
                           bytes; align it, and give the rest as the layout's offset";
            return Err(Error::new(ErrorKind::Operand, message));
        }
        let (parent, len) = (buffer.associated_memobject(), buffer.size());
        let whole = Some(parent.map_err(failed)?).filter(|parent| !parent.is_null());
        let space = whole.unwrap_or(buffer.get()).addr();
        let address = buffer.offset().map_err(failed)? as u64;
        Ok((Buffer { space, address, owner: Box::new(buffer) }, len.map_err(failed)?))
    }

    /// A buffer with `len` bytes of `contents`, or of unspecified ones.
    fn create(&self, len: usize, contents: Option<&[u8]>) -> Result<Buffer> {
        let largest = self.device.max_mem_alloc_size().map_err(failed)?;
        if len as u64 > largest {
            let report = format!("{len} bytes are needed, and one buffer holds at most {largest}");
            return Err(driver_error(true, report));
        }
        let (flag, pointer) = contents
            .map_or((0, ptr::null()), |bytes| (CL_MEM_COPY_HOST_PTR, bytes[..len].as_ptr()));
        let flags = CL_MEM_READ_WRITE | flag;
        // SAFETY: the pointer is null, or to `len` bytes that are only read, during the call.
        let buffer = unsafe { ClBuffer::create(&self.context, flags, len, pointer as _) };
        let buffer = buffer.map_err(failed)?;
        Ok(Buffer { space: buffer.get().addr(), address: 0, owner: Box::new(buffer) })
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
    fn allocate(&self, len: usize) -> Result<Buffer> {
        self.create(len, None)
    }

    fn clear(&self, buffer: &Buffer, range: Range<usize>) -> Result<()> {
        let (queue, buffer, zero) = (self.queue.get(), handle(buffer).get(), ptr::from_ref(&0u8));
        // SAFETY: the range lies within the buffer, and the pattern is copied during the call.
        let event = unsafe {
            enqueue_fill_buffer(
                queue,
                buffer,
                zero.cast(),
                1,
                range.start,
                range.len(),
                0,
                ptr::null(),
            )
        };
        self.start(event.map(Event::new).map_err(ClError))
    }

    fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        self.create(bytes.len(), Some(bytes))
    }

    fn download(&self, src: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the read blocks, so `bytes` is written only while it is borrowed.
        unsafe { self.queue.enqueue_read_buffer(handle(src), CL_BLOCKING, offset, bytes, &[]) }
            .map(drop)
            .map_err(failed)
    }

    fn copy(&self, src: (&Buffer, usize), dst: (&Buffer, usize), len: usize) -> Result<()> {
        let [from, to] = [src.0, dst.0].map(|buffer| handle(buffer).get());
        // SAFETY: the handles are alive, and the driver keeps the buffers until the copy ends.
        let event = unsafe {
            enqueue_copy_buffer(self.queue.get(), from, to, src.1, dst.1, len, 0, ptr::null())
        };
        self.start(event.map(Event::new).map_err(ClError))
    }

    fn compile(&self, program: &str) -> Result<Box<Kernel>> {
        // Some drivers print warnings, such as of a loop that they did not unroll.
        let program =
            Program::create_and_build_from_source(&self.context, program, "-cl-std=CL1.2 -w")
                .map_err(|log| driver_error(false, log))?;
        Ok(Box::new(ClKernel::create(&program, &ENTRY_POINT.to_string_lossy()).map_err(failed)?))
    }

    fn launch(
        &self,
        kernel: &mut Kernel,
        buffers: [&Buffer; OPERANDS],
        arguments: &Arguments,
        grid: Grid,
    ) -> Result<()> {
        let kernel: &ClKernel = own(kernel);
        let limit = kernel.get_work_group_size(self.device.id()).map_err(failed)?;
        let (groups, group) = grid.dimensions(limit.min(GROUP_SIZE));
        let threads = groups * group;
        // SAFETY: these are the kernel's parameters, and no other thread can set them while it is
        // borrowed mutably. It stays within layouts that were checked against the buffers.
        self.start(unsafe {
            for (index, buffer) in (0..).zip(buffers) {
                kernel.set_arg(index, &handle(buffer).get()).map_err(failed)?;
            }
            kernel.set_arg(OPERANDS as u32, arguments).map_err(failed)?;
            self.queue.enqueue_nd_range_kernel(kernel.get(), 1, ptr::null(), &threads, &group, &[])
        })
    }

    fn wait(&self) -> Result<()> {
        self.queue.finish().map_err(failed)
    }
}
