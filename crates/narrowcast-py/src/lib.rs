//! `narrowcast._native`: the library's operations on plain NumPy arrays, tensors and numbers.
//!
//! The public functions are in `python/narrowcast`, where `_native.pyi` describes this module. Nothing
//! here imports a module of that package.

mod array;
mod command;
mod convert;
mod cuda;
mod dlpack;
mod dtype;
mod elementwise;
mod error;
mod format;
mod loss;
mod method;
mod number;
mod operand;
mod optim;
mod options;
mod quantize;
mod reduce;
mod search;
mod signals;
mod store;
mod torch;

use pyo3::prelude::*;

type Object<'py> = Bound<'py, PyAny>;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        command::{info, run_command},
        convert::{convert, probe, run_task},
        cuda::{CudaArray, CudaQueue, exchange_empty, exchange_stream},
        dlpack::from_dlpack,
        elementwise::{apply, try_apply},
        format::{format_of, numpy_dtype},
        loss::{Loss, compare, measure},
        number::{as_f32, result_format},
        optim::{GroupSettings, optimizer_step},
        options::{Options, make_options},
        quantize::{
            SchemeFacts, dequantize, fake_quantize, measure_scheme, quantize, round_trip,
            try_dequantize, try_quantize,
        },
        reduce::{merge_parts, reduce, reduced_shape, round_parts, sum_parts, vecdot_codes},
        search::search,
        store::{load, save},
        torch::{
            may_be_recording, read_tensor, refuse_shrunk, share_tensor, wrap_as_tensor,
            write_tensor,
        },
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        // The tables of NumPy's functions and types are filled under locks, by Python code. Were
        // that left to the first call, a signal's handler could call in and wait for ever.
        crate::array::Array::empty(
            module.py(),
            crate::dtype::Element::Number(narrowcast::DType::F32),
            &[],
        )?;
        crate::torch::sys_modules(module.py())?;
        module.add("ELEMENTWISE", crate::elementwise::Operation::names())?;
        module.add("UNTRACKED", crate::torch::UNTRACKED)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
