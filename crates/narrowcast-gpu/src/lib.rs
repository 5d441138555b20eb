//! narrowcast's casts, arithmetic, math and quantization on OpenCL and CUDA devices, with the CPU's
//! bits.
//!
//! Drivers are loaded, and kernels compiled, at run time. Neither back end has run on a GPU: OpenCL
//! is tested on PoCL, and CUDA on a stand-in for the driver that runs the kernels on the CPU.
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
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

mod device;
mod elementwise;
mod error;
mod foreign;
mod host;
mod id;
mod launch;
mod nest;
mod optim;
mod quantize;
mod self_test;
mod source;
mod spec;
mod tensor;
#[cfg(test)]
mod tests;
mod traverse;

pub use device::{Device, devices};
pub use error::{Error, ErrorKind, Result};
#[doc(hidden)]
pub use foreign::{CudaLender, Loan};
#[doc(hidden)]
pub use host::nvrtc::search_python_packages;
pub use id::{DeviceId, DeviceInfo};
#[doc(hidden)]
pub use optim::Addresses;
pub use source::source;
pub use tensor::DeviceTensor;
