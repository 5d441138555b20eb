//! Progress and cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Error, ErrorKind, Result};

/// Lets another thread follow and cancel a run. Clones share their state.
///
/// ```
/// use narrowcast_files::{ErrorKind, Inspect, Monitor};
///
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/tiny.safetensors");
/// let monitor = Monitor::new();
/// monitor.cancel();
/// let error = Inspect::new().monitor(monitor).run(path).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Cancelled);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<State>);

#[derive(Debug, Default)]
struct State {
    cancelled: AtomicBool,
    done: AtomicU64,
    total: AtomicU64,
}

impl Monitor {
    /// A monitor for one run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the run remove what it wrote and return [`ErrorKind::Cancelled`].
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    /// The elements read so far.
    pub fn done(&self) -> u64 {
        self.0.done.load(Relaxed)
    }

    /// The elements to read in all, or 0 before that is known.
    pub fn total(&self) -> u64 {
        self.0.total.load(Relaxed)
    }

    pub(crate) fn expect(&self, elements: usize) {
        self.0.total.fetch_add(elements as u64, Relaxed);
    }

    pub(crate) fn advance(&self, elements: usize) {
        self.0.done.fetch_add(elements as u64, Relaxed);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.0.cancelled.load(Relaxed) {
            return Err(Error::new(ErrorKind::Cancelled, "interrupted; nothing was written"));
        }
        Ok(())
    }
}
