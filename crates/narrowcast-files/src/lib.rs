//! Converts, quantizes, inspects and compares safetensors files, .npy arrays and model folders.
//!
//! Tensors stream through in tiles, so memory does not grow with their size, and an output
//! appears whole or not at all.
//!
//! ```
//! use narrowcast::DType;
//! use narrowcast_files::{Compare, Convert};
//!
//! # let folder = tempfile::tempdir()?;
//! # let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/tiny.safetensors");
//! let target = folder.path().join("tiny-bf16.safetensors");
//! let report = Convert::new(DType::Bf16).keep("*norm*").run(source, &target)?;
//! assert!(report.total.sqnr_db() > 50.0);
//! assert!(Compare::new().tolerance(0.01).run(source, &target)?.matches);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(target_endian = "big")]
compile_error!("narrowcast-files writes memory as it is, and safetensors is little-endian");

mod checkpoint;
mod compare;
mod convert;
mod error;
mod inspect;
mod json;
mod monitor;
mod multiply;
mod npy;
mod output;
mod pipeline;
mod png;
mod reader;
mod safetensors;
mod scaled;
mod serde_with;
mod stored;
mod tile;

pub use compare::{Compare, Comparison, TensorDifference, Verdict};
pub use convert::{Convert, Fate, Report, Target, TensorReport};
pub use error::{Error, ErrorKind, Result};
pub use inspect::{Inspect, Inspection, Statistics, TensorSummary};
pub use monitor::Monitor;
pub use multiply::{Factor, MultiplyFiles, Product};

// Hidden items serve narrowcast's other crates, its tests and its fuzz targets. They are not
// covered by the compatibility promise.
#[doc(hidden)]
pub use convert::{Job, run_task};
#[doc(hidden)]
pub mod fuzzing;
#[doc(hidden)]
pub mod limits;
