//! Shows the progress of long work, and stops it cleanly on a signal.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use narrowcast_files::Monitor;

use crate::Result;

const TICK: Duration = Duration::from_millis(50);

/// Handlers cannot be taken back, so they are installed once.
static SIGNALS: LazyLock<io::Result<Signals>> = LazyLock::new(Signals::install);

#[derive(Default)]
struct Signals {
    interrupted: Arc<AtomicBool>,
    /// While there is nothing to clean up, a signal ends the process as usual.
    idle: Arc<AtomicBool>,
}

impl Signals {
    #[cfg(unix)]
    fn install() -> io::Result<Self> {
        use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
        use signal_hook::flag;

        let signals = Self::default();
        for signal in [SIGINT, SIGTERM].into_iter().chain(hangup()) {
            flag::register(signal, signals.interrupted.clone())?;
            flag::register_conditional_default(signal, signals.idle.clone())?;
        }
        // A write past the file size limit then fails like one to a full disk, and does not kill.
        flag::register(SIGXFSZ, Arc::default())?;
        Ok(signals)
    }

    /// The console's own events, which include Ctrl-Break. signal-hook's way crashes under Wine.
    #[cfg(windows)]
    #[expect(unsafe_code, reason = "only the system tells of the console's events")]
    fn install() -> io::Result<Self> {
        type Handler = extern "system" fn(u32) -> i32;
        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn SetConsoleCtrlHandler(handler: Handler, add: i32) -> i32;
        }
        /// Runs on a thread of its own. The process ends unless it returns 1.
        extern "system" fn handle(_event: u32) -> i32 {
            let Ok(signals) = &*SIGNALS else { return 0 };
            signals.interrupted.store(true, Relaxed);
            (!signals.idle.load(Relaxed)).into()
        }
        // SAFETY: the handler has the system's signature, and lasts as long as the process.
        match unsafe { SetConsoleCtrlHandler(handle, 1) } {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(Self::default()),
        }
    }
}

/// SIGHUP, unless it is ignored, as `nohup` arranges so that the work outlasts the terminal.
#[cfg(unix)]
#[expect(unsafe_code, reason = "only the C library tells how a signal is handled")]
fn hangup() -> Option<i32> {
    // SAFETY: zeros are a valid `sigaction`, and without a new one the call only reads the old.
    let handler = unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut old);
        old.sa_sigaction
    };
    (handler != libc::SIG_IGN).then_some(libc::SIGHUP)
}

/// Runs `work`. Ctrl-C, SIGTERM or SIGHUP cancels its monitor, and a terminal gets a progress bar.
pub fn watch<T, E>(work: impl FnOnce(Monitor) -> std::result::Result<T, E>) -> Result<T>
where
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let Signals { interrupted, idle } = SIGNALS.as_ref().map_err(ToString::to_string)?;
    interrupted.store(false, Relaxed);
    idle.store(false, Relaxed);

    let monitor = Monitor::new();
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left")?;
    let (working, done) = mpsc::channel::<()>();
    let result = thread::scope(|scope| {
        let monitor = &monitor;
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
    idle.store(true, Relaxed);
    result.map_err(Into::into)
}
