//! The keyword arguments that the operations share.

use std::sync::OnceLock;

use narrowcast::{Isa, Overflow, Rounding};
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::Object;
use crate::error::{Error, Result};
use crate::torch::{Torch, refuse_shrunk};

/// A tile's origin and the shape of the whole.
type Tile = (Vec<usize>, Vec<usize>);

/// Checked options. A missing seed is drawn here, so every chunk of a Dask graph gets the same one.
#[pyclass(frozen, module = "narrowcast._native")]
#[derive(Clone, Default)]
pub struct Options {
    pub rounding: Rounding,
    pub overflow: Overflow,
    pub offset: u64,
    #[pyo3(get)]
    has_given_seed: bool,
    #[pyo3(get)]
    pub tile: Option<Tile>,
    threads: Option<usize>,
}

/// Checks the options of a call on `operands`.
#[pyfunction]
#[pyo3(signature = (threads, rounding="nearest-even", overflow="standard", seed=None, offset=None, tile=None, operands=Vec::new()))]
pub fn make_options<'py>(
    threads: Option<&Object<'py>>,
    rounding: &str,
    overflow: &str,
    seed: Option<&Object<'py>>,
    offset: Option<&Object<'py>>,
    tile: Option<&Object<'py>>,
    operands: Vec<Object<'py>>,
) -> Result<Options> {
    Options::new(threads, rounding, overflow, [seed, offset, tile], &operands)
}

#[pymethods]
impl Options {
    #[getter]
    fn is_stochastic(&self) -> bool {
        matches!(self.rounding, Rounding::Stochastic { .. })
    }

    /// The options for one chunk of a Dask array. Dask runs chunks side by side, so each gets one
    /// thread unless the user chose.
    fn for_chunk(&self, tile: Option<Tile>) -> Self {
        let tile = tile.filter(|_| self.is_stochastic());
        Self { tile, threads: self.threads.or(Some(1)), ..*self }
    }

    /// The options for widening a result again, which needs no random bits.
    pub fn for_widening(&self) -> Self {
        Self { overflow: self.overflow, threads: self.threads, ..Self::default() }
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let Self { rounding, overflow, offset, ref tile, threads, .. } = *self;
        let seed = if let Rounding::Stochastic { seed } = rounding { Some(seed) } else { None };
        let make = py.import("narrowcast._native")?.getattr("make_options")?;
        (make, (threads, rounding.name(), overflow.name(), seed, offset, tile)).into_pyobject(py)
    }
}

impl Options {
    /// `operands`, of which each may be a tuple of several, decide where a missing seed comes from.
    #[inline(always)]
    pub fn new<'a, 'py: 'a>(
        threads: Option<&Object<'py>>,
        rounding: &str,
        overflow: &str,
        [seed, offset, tile]: [Option<&Object<'py>>; 3],
        operands: impl IntoIterator<Item = &'a Object<'py>>,
    ) -> Result<Self> {
        let seed = argument(seed, "seed must be None or an integer from 0 to 2**64 - 1")?;
        let offset = argument(offset, "offset must be an integer from 0 to 2**64 - 1")?;
        let options = Self {
            // The defaults are spared the search, which a small call would notice.
            rounding: match rounding {
                "nearest-even" => Rounding::default(),
                name => parse_rounding(name, seed, &mut operands.into_iter())?,
            },
            overflow: match overflow {
                "standard" => Overflow::Standard,
                name => Overflow::from_name(name).ok_or_else(|| {
                    unknown("overflow policy", name, Overflow::ALL.iter().map(|p| p.name()))
                })?,
            },
            offset: offset.unwrap_or(0),
            has_given_seed: seed.is_some(),
            tile: argument(tile, "tile must be a tuple (origin, whole_shape) of two index tuples")?,
            threads: argument(threads, "threads must be a positive integer, or None")?,
        };
        match (seed, options.offset, &options.tile) {
            _ if options.is_stochastic() => Ok(options),
            (None, 0, None) => Ok(options),
            (Some(_), ..) => Err(needs_stochastic("seed", rounding)),
            (_, 1.., _) => Err(needs_stochastic("offset", rounding)),
            _ => Err(needs_stochastic("tile", rounding)),
        }
    }

    /// The library's count, in which 0 means the default.
    pub fn threads(&self) -> usize {
        self.threads.unwrap_or(0)
    }
}

/// Applies the options to a builder: all of them, or the group that is named and those below it.
/// The builders share these methods but no trait, and every one passes through `execution`.
macro_rules! configure {
    ($builder:expr, $options:expr) => {
        configure!($builder.overflow($options.overflow), $options, rounding)
    };
    ($builder:expr, $options:expr, rounding) => {{
        let builder = $builder.rounding($options.rounding).offset($options.offset);
        let builder = configure!(builder, $options, execution);
        match &$options.tile {
            Some((origin, whole)) => builder.tile(origin, whole),
            None => builder,
        }
    }};
    ($builder:expr, $options:expr, execution) => {
        $builder
            .threads($options.threads())
            .isa($crate::options::isa()?)
            .interrupt_when($crate::signals::has_raised)
    };
}
pub(crate) use configure;

/// The instruction set that `NARROWCAST_ISA` named at the first use, or the best one. A bad name,
/// or a bad `NARROWCAST_THREADS`, fails each call and not the import, which the `narrowcast` command
/// also goes through.
#[inline]
pub fn isa() -> Result<Isa> {
    static CHOSEN: OnceLock<Isa> = OnceLock::new();
    if let Some(&isa) = CHOSEN.get() {
        return Ok(isa);
    }
    narrowcast::backend::threads_from_env()?;
    let isa = Isa::from_env()?;
    Ok(*CHOSEN.get_or_init(|| isa))
}

fn parse_rounding(
    name: &str,
    seed: Option<u64>,
    operands: &mut dyn Iterator<Item = &Object<'_>>,
) -> Result<Rounding> {
    match Rounding::from_name(name, seed.unwrap_or(0)) {
        Some(Rounding::Stochastic { .. }) if seed.is_none() => {
            Ok(Rounding::Stochastic { seed: draw_seed(operands)? })
        }
        Some(rounding) => Ok(rounding),
        None => Err(unknown("rounding mode", name, Rounding::all(0).map(Rounding::name))),
    }
}

/// For tensors a seed comes from PyTorch's generator, so that `torch.manual_seed` decides it. Any
/// other comes from the system, since forked workers would share the state of a generator.
fn draw_seed(mut operands: &mut dyn Iterator<Item = &Object<'_>>) -> Result<u64> {
    Python::attach(|py| match Iterator::find_map(&mut operands, torch_among) {
        Some(torch) => torch.draw_seed(py),
        None => Ok(u64::from_le_bytes(py.import("os")?.call_method1("urandom", (8,))?.extract()?)),
    })
}

fn torch_among(operands: &Object<'_>) -> Option<&'static Torch> {
    match operands.cast::<PyTuple>() {
        Ok(several) => several.iter().find_map(|operand| Torch::owning(&operand)),
        Err(_) => Torch::owning(operands),
    }
}

#[cold]
fn needs_stochastic(option: &str, rounding: &str) -> Error {
    Error::value(format!(
        "{option} has no effect with rounding={rounding:?}; pass rounding=\"stochastic\", or omit \
         {option}"
    ))
}

/// Unlike `as`, this keeps a subnormal where the process flushes them.
#[inline]
pub fn to_f32(value: f64) -> Result<f32> {
    let mut narrow = value as f32;
    if !narrow.is_normal() && value != 0.0 {
        narrowcast::cast(&value, &mut narrow)?;
    }
    Ok(narrow)
}

fn unknown(what: &str, name: &str, choices: impl IntoIterator<Item = &'static str>) -> Error {
    let choices = Vec::from_iter(choices).join(", ");
    Error::value(format!("unknown {what} {name:?}; choose from {choices}"))
}

/// Reads an argument, and states `rule` in place of a bare "can't convert negative int".
#[inline]
pub fn argument<'py, T: FromPyObjectOwned<'py>>(
    value: Option<&Bound<'py, PyAny>>,
    rule: &str,
) -> Result<Option<T>> {
    let Some(value) = value else { return Ok(None) };
    refuse_shrunk(value)?;
    value.extract().map(Some).map_err(|error: T::Error| {
        let error: PyErr = error.into();
        let message = format!("{rule}, not {value:?}");
        if error.is_instance_of::<PyOverflowError>(value.py()) {
            Error::value(message)
        } else {
            Error::wrong_type(message)
        }
    })
}
