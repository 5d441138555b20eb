//! The two drivers, behind the few calls that the rest of the crate makes.
#![allow(unsafe_code)]

pub(crate) mod cuda;
pub(crate) mod nvrtc;
pub(crate) mod opencl;

use std::any::Any;
use std::ops::Range;

use crate::launch::{Arguments, Grid};
use crate::nest::OPERANDS;
use crate::{DeviceId, DeviceInfo, Error, ErrorKind, Result};

/// Memory on a device. Dropping it lets queued work finish first.
pub(crate) struct Buffer {
    /// Buffers can overlap only within one address space.
    pub(crate) space: usize,
    /// Its start within that space. A kernel gets the multiple of 16 at or below it.
    pub(crate) address: u64,
    /// The host's own type, which keeps the memory.
    pub(crate) owner: Box<dyn Any + Send + Sync>,
}

/// A host's own kernel type.
pub(crate) type Kernel = dyn Any + Send;

const ENTRY_POINT: &std::ffi::CStr = c"nc_kernel";

/// One device and its queue. No length is 0, and every range lies within its buffer.
pub(crate) trait Host: Any + Send + Sync {
    fn allocate(&self, len: usize) -> Result<Buffer>;
    fn clear(&self, buffer: &Buffer, range: Range<usize>) -> Result<()>;
    /// Has read `bytes` when it returns, and does not wait for the queue.
    fn upload(&self, bytes: &[u8]) -> Result<Buffer>;
    fn download(&self, src: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()>;
    /// Copies between ranges that do not overlap, each given as a buffer and an offset.
    fn copy(&self, src: (&Buffer, usize), dst: (&Buffer, usize), len: usize) -> Result<()>;
    fn compile(&self, program: &str) -> Result<Box<Kernel>>;
    fn launch(
        &self,
        kernel: &mut Kernel,
        buffers: [&Buffer; OPERANDS],
        arguments: &Arguments,
        grid: Grid,
    ) -> Result<()>;
    fn wait(&self) -> Result<()>;
    /// Where on the device the seed lies that replaces each call's own.
    fn seed_address(&self) -> Option<u64> {
        None
    }
}

pub(crate) fn open(id: DeviceId) -> Result<(DeviceInfo, Box<dyn Host>)> {
    match id {
        DeviceId::Cpu => Err(Error::new(
            ErrorKind::NoDevice,
            "cpu is not a device to open; call narrowcast's own functions",
        )),
        DeviceId::OpenCl(number) => {
            Ok((pick(id, opencl::list()?)?, Box::new(opencl::OpenCl::open(number)?)))
        }
        DeviceId::Cuda(number) => {
            Ok((pick(id, cuda::list()?)?, Box::new(cuda::Cuda::open(number)?)))
        }
    }
}

fn pick(id: DeviceId, listed: Vec<DeviceInfo>) -> Result<DeviceInfo> {
    let names: Vec<_> = listed.iter().map(|info| format!("{} ({})", info.id, info.name)).collect();
    listed.into_iter().find(|info| info.id == id).ok_or_else(|| {
        let others = if names.is_empty() { "none".into() } else { names.join(", ") };
        Error::new(ErrorKind::NoDevice, format!("there is no device {id}; the driver has {others}"))
    })
}

fn own<T: Any>(handle: &dyn Any) -> &T {
    handle.downcast_ref().expect("a Device passes its host only that host's handles")
}

pub(crate) fn driver_error(out_of_memory: bool, report: impl std::fmt::Display) -> Error {
    if out_of_memory {
        let message =
            format!("too little device memory ({report}); drop tensors or work in pieces");
        return Error::new(ErrorKind::Memory, message);
    }
    Error::new(ErrorKind::Driver, format!("the device's driver failed: {report}"))
}
