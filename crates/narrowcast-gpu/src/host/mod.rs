//! The two drivers, behind the few calls that the rest of the crate makes.
#![allow(unsafe_code)]

pub(crate) mod cuda;
pub(crate) mod nvrtc;
pub(crate) mod opencl;

use std::any::Any;

use crate::launch::Launch;
use crate::{DeviceId, DeviceInfo, Error, ErrorKind, Result};

/// A host's own buffer type. Dropping it lets queued work finish first.
pub(crate) type Buffer = dyn Any + Send + Sync;
/// A host's own kernel type.
pub(crate) type Kernel = dyn Any + Send;

const ENTRY_POINT: &str = "nc_kernel";
const GROUP_SIZE: usize = 256;

/// One device and its queue. No length is 0, and every range lies within its buffer.
pub(crate) trait Host: Send + Sync {
    fn zeros(&self, len: usize) -> Result<Box<Buffer>>;
    /// Has read `bytes` when it returns, and does not wait for the queue.
    fn upload(&self, bytes: &[u8]) -> Result<Box<Buffer>>;
    fn download(&self, src: &Buffer, offset: usize, bytes: &mut [u8]) -> Result<()>;
    /// Copies between two different buffers, each given with an offset.
    fn copy(&self, src: (&Buffer, usize), dst: (&Buffer, usize), len: usize) -> Result<()>;
    fn compile(&self, program: &str) -> Result<Box<Kernel>>;
    /// Queues a kernel on an output and two inputs.
    fn launch(&self, kernel: &mut Kernel, buffers: [&Buffer; 3], launch: &Launch) -> Result<()>;
    fn wait(&self) -> Result<()>;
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
