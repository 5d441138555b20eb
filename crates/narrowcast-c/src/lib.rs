//! narrowcast's C interface. `include/narrowcast.h` documents it, and a test holds the two together.
//!
//! # Safety
//!
//! Every function takes each pointer to be null or to point to what the header says, for the length
//! of the call. No other thread writes to that memory meanwhile, or reads an output.
#![allow(unsafe_code)]
#![expect(missing_docs, clippy::missing_safety_doc, reason = "the header documents each item")]

mod codes;
#[cfg(feature = "gpu")]
mod device;
mod dlpack;
mod elementwise;
mod options;
mod quantize;
mod reduce;
mod search;
mod status;
mod view;

pub use codes::dtype_of;
pub use elementwise::*;
pub use options::Options;
pub use quantize::*;
pub use reduce::*;
pub use search::*;
pub use status::{Status, narrowcast_error_message};
pub use view::{SWAPPED, View};

#[unsafe(no_mangle)]
pub extern "C" fn narrowcast_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
