//! Conversion of files and model folders, in this process or as tasks for others.

use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use narrowcast_cli::Gpu;
use narrowcast_files::{Convert, Monitor, Spelling, Target, parse_size};
use narrowcast_gpu::DeviceId;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::error::{Error, Result};
use crate::format;
use crate::options::{Options, isa};

/// Converts `source`, and returns the report as JSON and its warnings. `spread`, if given, takes a
/// list of tasks and returns what `run_task` makes of each.
#[pyfunction]
#[pyo3(signature = (source, target, *, to, size, imatrix, loaders, source_dtype, shape, options, refuse, keep, set, rest, activations, expert_global_scale, scale_rule, tensor, dry_run, force, device, spread))]
#[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
pub fn convert(
    source: PathBuf,
    target: PathBuf,
    to: &Bound<'_, PyAny>,
    size: Option<&str>,
    imatrix: Option<PathBuf>,
    loaders: Vec<String>,
    source_dtype: Option<&Bound<'_, PyAny>>,
    shape: Option<Vec<usize>>,
    options: &Options,
    refuse: bool,
    keep: Vec<String>,
    set: Vec<(String, Bound<'_, PyAny>)>,
    rest: Option<&Bound<'_, PyAny>>,
    activations: Option<&str>,
    expert_global_scale: bool,
    scale_rule: Option<&str>,
    tensor: Option<&str>,
    dry_run: bool,
    force: bool,
    device: &str,
    spread: Option<&Bound<'_, PyAny>>,
) -> Result<(String, Vec<String>)> {
    let py = to.py();
    let monitor = Monitor::new();
    let to = size.map_or_else(|| parse_target(to), |size| Ok(Target::Size(parse_size(size)?)))?;
    let mut convert = Convert::new(to).imatrix(imatrix.map(Into::into).unwrap_or_default());
    convert = convert.rounding(options.rounding).dry_run(dry_run).force(force);
    convert = convert.threads(options.threads()).isa(isa()?).monitor(monitor.clone());
    convert = keep.into_iter().fold(convert, Convert::keep);
    convert = shape.into_iter().fold(convert, Convert::shape);
    convert = convert.expert_global_scale(expert_global_scale);
    for name in loaders {
        convert = convert.loader(name.parse()?);
    }
    for (pattern, to) in set {
        convert = convert.set(pattern, parse_target(&to)?);
    }
    if let Some(dtype) = rest {
        convert = convert.rest(format::parse(dtype)?);
    }
    if let Some(name) = activations {
        convert = convert.activations(name.parse()?);
    }
    if !refuse {
        convert = convert.overflow(options.overflow);
    }
    if let Some(dtype) = source_dtype {
        convert = convert.source_dtype(format::parse(dtype)?);
    }
    if let Some(rule) = scale_rule {
        convert = convert.scale_rule(rule.parse().map_err(Error::value)?);
    }
    if let Some(name) = tensor {
        convert = convert.tensor(name);
    }
    let device = device.parse()?;
    if device != DeviceId::Cpu {
        crate::cuda::offer_packages(py)?;
        convert = py.detach(|| Gpu::open(device))?.into_iter().fold(convert, Convert::device);
    }
    let report = match spread {
        None => interruptible(py, &monitor, || convert.run(source, target))?,
        Some(spread) => {
            // An exception drops the conversion, which removes whatever the tasks wrote.
            let conversion = interruptible(py, &monitor, || convert.prepare(source, target))?;
            let results: Vec<String> = spread.call1((conversion.tasks()?,))?.extract()?;
            interruptible(py, &monitor, || conversion.finish(results))?
        }
    };
    Ok((report.to_json(), report.spelled_warnings(Spelling::Keywords)))
}

fn parse_target(to: &Bound<'_, PyAny>) -> Result<Target> {
    Ok(match to.cast::<PyString>() {
        Ok(name) => name.to_str()?.parse()?,
        Err(_) => format::parse(to)?.into(),
    })
}

/// For the tests: the probe's tokens, and each matrix's importance and costs.
#[pyfunction]
pub fn probe(py: Python<'_>, path: PathBuf, vocabulary: usize) -> Result<Bound<'_, PyAny>> {
    Ok(narrowcast_files::probe_file(&path, vocabulary)?.into_pyobject(py)?.into_any())
}

/// Converts one shard.
#[pyfunction]
pub fn run_task(py: Python<'_>, task: &str) -> Result<String> {
    let (isa, monitor) = (isa()?, Monitor::new());
    interruptible(py, &monitor, || narrowcast_files::run_task(task, isa, &monitor))
}

/// Runs `work` on another thread, so that this one can run Python's signal handlers. If one raises,
/// as Ctrl-C does, the work is cancelled and cleans up before the exception goes on.
fn interruptible<T: Send>(
    py: Python<'_>,
    monitor: &Monitor,
    work: impl FnOnce() -> std::result::Result<T, narrowcast_files::Error> + Send,
) -> Result<T> {
    const POLL: Duration = Duration::from_millis(20);
    py.detach(|| {
        std::thread::scope(|scope| {
            let (sender, receiver) = channel();
            let worker = move || drop(sender.send(work()));
            std::thread::Builder::new().spawn_scoped(scope, worker).map_err(PyErr::from)?;
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(result) => return Ok(result?),
                    Err(RecvTimeoutError::Disconnected) => {
                        return Err(Error::value("the conversion ended without a result"));
                    }
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(|py| py.check_signals())
                            .inspect_err(|_| monitor.cancel())?;
                    }
                }
            }
        })
    })
}
