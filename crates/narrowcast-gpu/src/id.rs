use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// Where work runs, written `cpu`, `opencl[:N]` or `cuda[:N]`.
///
/// ```
/// use narrowcast_gpu::DeviceId;
///
/// assert_eq!("cuda".parse::<DeviceId>()?, DeviceId::Cuda(0));
/// assert_eq!(DeviceId::OpenCl(1).to_string(), "opencl:1");
/// # Ok::<(), narrowcast_gpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceId {
    /// No device: the caller uses `narrowcast` itself.
    #[default]
    Cpu,
    /// An OpenCL device, counted across all platforms.
    OpenCl(usize),
    /// A CUDA device.
    Cuda(usize),
}

impl FromStr for DeviceId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase();
        let (driver, number) = name.split_once(':').unwrap_or((&name, "0"));
        match (driver, number.parse()) {
            _ if name == "cpu" => Ok(Self::Cpu),
            ("opencl", Ok(number)) => Ok(Self::OpenCl(number)),
            ("cuda", Ok(number)) => Ok(Self::Cuda(number)),
            _ => Err(Error::new(
                ErrorKind::Option,
                format!("{text:?} is not a device; use cpu, opencl, opencl:N, cuda or cuda:N"),
            )),
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.pad("cpu"),
            Self::OpenCl(number) => f.pad(&format!("opencl:{number}")),
            Self::Cuda(number) => f.pad(&format!("cuda:{number}")),
        }
    }
}

/// A device, as [`devices`](crate::devices) lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    pub(crate) id: DeviceId,
    pub(crate) name: String,
    pub(crate) memory: u64,
}

impl DeviceInfo {
    /// What [`Device::open`](crate::Device::open) takes.
    pub fn id(&self) -> DeviceId {
        self.id
    }

    /// The driver's name for the device.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size of its memory in bytes.
    pub fn memory(&self) -> u64 {
        self.memory
    }
}
