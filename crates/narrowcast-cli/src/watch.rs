//! Shows the progress of long work, and stops it cleanly on a signal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use narrowcast_files::Monitor;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::Result;

const TICK: Duration = Duration::from_millis(50);

/// Runs `work`. Ctrl-C or SIGTERM cancels its monitor, and a terminal gets a progress bar.
pub fn watch<T, E>(work: impl FnOnce(Monitor) -> std::result::Result<T, E>) -> Result<T>
where
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let (interrupted, finished) =
        (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, interrupted.clone())?;
        // Once there is nothing to clean up, a signal ends the process as usual.
        flag::register_conditional_default(signal, finished.clone())?;
    }
    // A write past the file size limit then fails like one to a full disk, instead of killing us.
    #[cfg(unix)]
    flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;

    let monitor = Monitor::new();
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")?;
    let (working, done) = mpsc::channel::<()>();
    let result = thread::scope(|scope| {
        let (monitor, interrupted) = (&monitor, &interrupted);
        scope.spawn(move || {
            let bar = ProgressBar::no_length().with_style(style);
            while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                if interrupted.load(Relaxed) {
                    monitor.cancel();
                }
                bar.set_length(monitor.total().max(1));
                bar.set_position(monitor.done());
            }
            bar.finish_and_clear();
        });
        let _working = working;
        work(monitor.clone())
    });
    finished.store(true, Relaxed);
    result.map_err(Into::into)
}
