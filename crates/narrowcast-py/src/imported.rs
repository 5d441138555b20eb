//! Python objects that are looked up once.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::Object;

/// An attribute of a module.
pub struct Imported {
    module: &'static str,
    name: &'static str,
    found: PyOnceLock<Py<PyAny>>,
}

impl Imported {
    pub const fn new(module: &'static str, name: &'static str) -> Self {
        Self { module, name, found: PyOnceLock::new() }
    }

    #[inline]
    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Object<'py>> {
        if let Some(found) = self.found.get(py) {
            return Ok(found.bind(py));
        }
        // Outside the lock, because an import runs signal handlers, which may come here again.
        let found = py.import(self.module)?.getattr(self.name)?;
        Ok(self.found.get_or_init(py, || found.unbind()).bind(py))
    }
}
