//! The commands. They treat all containers and conventions alike, except where a command has a rule
//! for one, such as that GGUF is made of a whole model.

pub mod compare;
pub mod convert;
pub mod inspect;
pub mod multiply;
mod output;
mod pipeline;
pub mod store;

type DeviceResult<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A format does not suit values if it turns more than one in this many into zero.
const TOLERATED_ZEROS: u64 = 100;
