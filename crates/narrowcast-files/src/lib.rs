//! Converts, quantizes, inspects and compares model folders and files of tensors: safetensors,
//! GGUF, PyTorch, .npz, .npy and raw buffers.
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
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

#[cfg(target_endian = "big")]
compile_error!("narrowcast-files writes memory as it is, and safetensors is little-endian");

// Each layer uses only those before it: container, convention, model, loader, command.
mod command;
mod container;
mod convention;
mod loader;
mod model;

mod disk;
mod error;
mod file;
mod json;
mod message;
mod monitor;
mod names;
mod serde_with;
mod shell;
mod tile;

pub use command::compare::{Compare, Comparison, TensorDifference, Verdict};
pub use command::convert::{
    Convert, Cost, Fate, Imatrix, Report, Target, TensorReport, parse_size,
};
pub use command::inspect::{Inspect, Inspection, Statistics, TensorSummary};
pub use command::multiply::{Factor, MultiplyFiles, Product};
pub use error::{Error, ErrorKind, Result};
pub use loader::Loader;
pub use model::mixes::Mix;
pub use model::quantized::Activations;
pub use monitor::Monitor;

// Hidden items serve narrowcast's other crates, its tests and its fuzz targets. They are not
// covered by the compatibility promise.
#[doc(hidden)]
pub use {
    command::convert::{Conversion, ConvertDevice, probe_file, run_task},
    command::store,
    message::{Spelling, is_active},
    model::layers::without_numbers,
};
#[doc(hidden)]
pub mod fuzzing;
#[doc(hidden)]
pub mod limits;
