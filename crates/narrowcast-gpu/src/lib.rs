//! narrowcast's casts, multiply and math on OpenCL and CUDA devices, with the CPU's bits.
//!
//! Drivers are loaded, and kernels compiled, at run time. The CUDA back end has been compiled and
//! not run.
//!
//! ```
//! use narrowcast::{Cast, DType};
//! use narrowcast_gpu::{Device, devices};
//!
//! if let Some(info) = devices().first() {
//!     let device = Device::open(info.id())?;
//!     let weights = device.upload(&[0.1f32, 500.0])?;
//!     let halves = device.zeros(DType::Bf16, [2])?;
//!     device.cast(&Cast::new(), &weights, &halves)?;
//!     assert_eq!(halves.to_tensor()?.get([0])?, 0.100097656);
//! }
//! # Ok::<(), narrowcast_gpu::Error>(())
//! ```

mod device;
mod error;
mod host;
mod id;
mod launch;
mod source;
mod task;
mod tensor;
#[cfg(test)]
mod tests;

pub use device::{Device, devices};
pub use error::{Error, ErrorKind, Result};
pub use id::{DeviceId, DeviceInfo};
pub use source::source;
pub use tensor::DeviceTensor;
