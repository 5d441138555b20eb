//! The `narrowcast` command, and the facts that its `info` prints.

use std::ffi::OsString;

use narrowcast::Isa;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

use crate::error::Result;
use crate::options::isa;

/// Runs the command line `args`, whose first item is the program, and returns the exit status.
#[pyfunction]
pub fn run_command(py: Python<'_>, args: Vec<OsString>) -> PyResult<u8> {
    crate::cuda::offer_packages(py)?;
    Ok(py.detach(|| narrowcast_cli::run(args)))
}

/// What `narrowcast info --json` prints.
#[pyfunction]
pub fn info(py: Python<'_>) -> Result<Bound<'_, PyDict>> {
    let info = PyDict::new(py);
    info.set_item("version", env!("CARGO_PKG_VERSION"))?;
    info.set_item("isa", isa()?.name())?;
    info.set_item("available", Vec::from_iter(Isa::available().iter().map(|isa| isa.name())))?;
    info.set_item("threads", narrowcast::available_threads())?;
    let devices = py.detach(narrowcast_gpu::devices).into_iter().map(|device| {
        let names = [("id", device.id().to_string()), ("name", device.name().to_owned())];
        let entry = names.into_py_dict(py)?;
        entry.set_item("memory_bytes", device.memory())?;
        Ok(entry)
    });
    info.set_item("devices", devices.collect::<PyResult<Vec<_>>>()?)?;
    Ok(info)
}
