//! Conversion of files and model folders, in this process or as tasks for others.

use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use narrowcast_files::{Convert, Monitor, Target};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::dtype;
use crate::error::{Error, Result};
use crate::options::{Options, isa};

/// Converts `source`, and returns the report as JSON. `spread`, if given, takes a list of tasks
/// and returns what `run_task` makes of each.
#[pyfunction]
#[pyo3(signature = (source, target, *, to, source_dtype, options, refuse, keep, scale_rule, tensor, dry_run, force, spread))]
#[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
pub fn convert(
    source: PathBuf,
    target: PathBuf,
    to: &Bound<'_, PyAny>,
    source_dtype: Option<&Bound<'_, PyAny>>,
    options: &Options,
    refuse: bool,
    keep: Vec<String>,
    scale_rule: Option<&str>,
    tensor: Option<&str>,
    dry_run: bool,
    force: bool,
    spread: Option<&Bound<'_, PyAny>>,
) -> Result<String> {
    let py = to.py();
    let to: Target = match to.cast::<PyString>() {
        Ok(name) => name.to_str()?.parse()?,
        Err(_) => dtype::parse(to)?.into(),
    };
    let monitor = Monitor::new();
    let mut convert = Convert::new(to).rounding(options.rounding).dry_run(dry_run).force(force);
    convert = convert.threads(options.threads()).isa(isa()?).monitor(monitor.clone());
    convert = keep.into_iter().fold(convert, Convert::keep);
    if !refuse {
        convert = convert.overflow(options.overflow);
    }
    if let Some(dtype) = source_dtype {
        convert = convert.source_dtype(dtype::parse(dtype)?);
    }
    if let Some(rule) = scale_rule {
        convert = convert.scale_rule(rule.parse().map_err(Error::value)?);
    }
    if let Some(name) = tensor {
        convert = convert.tensor(name);
    }
    let report = match spread {
        None => interruptible(py, &monitor, || convert.run(source, target))?,
        Some(spread) => {
            // An exception drops the job, which removes whatever the tasks wrote.
            let job = interruptible(py, &monitor, || convert.prepare(source, target))?;
            let results: Vec<String> = spread.call1((job.tasks()?,))?.extract()?;
            interruptible(py, &monitor, || job.finish(results))?
        }
    };
    Ok(report.to_json())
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
