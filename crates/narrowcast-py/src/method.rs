//! Methods without arguments that another extension defines. Looking one up by its name takes longer
//! than it runs, and a call on a tensor needs several.
#![allow(unsafe_code)]

use std::ffi::CStr;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};

use crate::Object;

pub struct CachedMethod {
    name: Py<PyString>,
    /// The C function, and the classes that are known to have no other under this name.
    direct: Option<(ffi::PyCFunction, Vec<Py<PyType>>)>,
}

impl CachedMethod {
    /// The method `name` of any object. It is quick for exact instances of the `usual` classes.
    pub fn new(py: Python<'_>, name: &str, usual: &[&Object<'_>]) -> Self {
        Self { name: PyString::intern(py, name).unbind(), direct: find(name, usual) }
    }

    #[inline]
    pub fn call<'py>(&self, object: &Object<'py>) -> PyResult<Object<'py>> {
        match &self.direct {
            Some((function, classes))
                if classes.iter().any(|class| class.as_ptr() == object.get_type_ptr().cast()) =>
            // SAFETY: the object's class derives from the one whose table has this function, which
            // takes no arguments. It gives a new reference, or sets an exception.
            unsafe {
                let result = function(object.as_ptr(), std::ptr::null_mut());
                Bound::from_owned_ptr_or_err(object.py(), result)
            },
            _ => object.call_method0(&self.name),
        }
    }
}

fn find(name: &str, usual: &[&Object<'_>]) -> Option<(ffi::PyCFunction, Vec<Py<PyType>>)> {
    let descriptor = usual.first()?.getattr(name).ok()?;
    let owner = descriptor.getattr("__objclass__").ok()?.cast_into::<PyType>().ok()?;
    let inherits = |class: &&Object<'_>| {
        let class = class.cast::<PyType>().ok()?;
        let is_same = class.is_subclass(&owner).ok()? && class.getattr(name).ok()?.is(&descriptor);
        is_same.then(|| class.clone().unbind())
    };
    let classes = usual.iter().filter_map(inherits).collect();
    // SAFETY: a class has no table, or one that lives as long as it does and ends without a name.
    // The flags say which kind of function an entry has.
    unsafe {
        let mut entry = ffi::PyType_GetSlot(owner.as_type_ptr(), ffi::Py_tp_methods)
            .cast::<ffi::PyMethodDef>()
            .cast_const();
        while let Some(method) = entry.as_ref().filter(|method| !method.ml_name.is_null()) {
            if CStr::from_ptr(method.ml_name).to_bytes() == name.as_bytes() {
                let takes_nothing = method.ml_flags == ffi::METH_NOARGS;
                return takes_nothing.then_some((method.ml_meth.PyCFunction, classes));
            }
            entry = entry.add(1);
        }
    }
    None
}
