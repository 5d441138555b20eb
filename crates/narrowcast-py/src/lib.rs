//! `narrowcast._native`: the library's operations on plain NumPy arrays.
//!
//! Everything else that a user may pass is adapted in `python/narrowcast`, where `_native.pyi`
//! describes this module.

mod array;
mod command;
mod convert;
mod dlpack;
mod dtype;
mod elementwise;
mod error;
mod loss;
mod options;
mod quantize;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        command::{info, run_command},
        convert::{convert, run_task},
        dlpack::from_dlpack,
        dtype::{format_of, numpy_dtype},
        elementwise::{apply, call},
        loss::{Loss, measure},
        options::{Options, make_options},
        quantize::{SchemeFacts, amax, dequantize, quantize},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}

/// Runs `work` on `len` elements without the GIL, unless it is over so soon that waiting to get
/// the GIL back from a busy thread would cost far more.
fn detached<T: Send>(py: Python<'_>, len: usize, work: impl FnOnce() -> T + Send) -> T {
    const BRIEF: usize = 1 << 12;
    if len < BRIEF { work() } else { py.detach(work) }
}
