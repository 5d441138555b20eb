//! Tasks on threads.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Result, error};

/// The most threads that an operation uses on a large input unless it is told otherwise.
///
/// That is `NARROWCAST_THREADS`, or else `OMP_NUM_THREADS`, or else one for each core. A process
/// reads the variables once, and passes over one that holds no count.
///
/// ```
/// assert!(narrowcast::available_threads() >= 1);
/// ```
pub fn available_threads() -> usize {
    /// The process's id in the high half and the count in the low, so that a forked worker reads
    /// the variables again.
    static FOUND: AtomicU64 = AtomicU64::new(0);
    if cfg!(any(not(feature = "threads"), target_family = "wasm")) {
        return 1;
    }
    let (process, found) = (u64::from(std::process::id()), FOUND.load(Ordering::Relaxed));
    if found >> 32 == process {
        return found as u32 as usize;
    }
    // OpenMP lists a count for each level of nesting.
    let open_mp = || std::env::var("OMP_NUM_THREADS").ok()?.split(',').next()?.trim().parse().ok();
    let count = match threads_from_env().ok().flatten().or_else(open_mp) {
        None | Some(0) => cores() as u32,
        Some(count) => count,
    };
    FOUND.store(process << 32 | u64::from(count), Ordering::Relaxed);
    count as usize
}

/// The count in `NARROWCAST_THREADS`, where 0 means one for each core.
///
/// # Errors
///
/// Fails if the variable holds something else.
pub fn threads_from_env() -> Result<Option<u32>> {
    let Some(text) = std::env::var_os("NARROWCAST_THREADS").filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    text.to_string_lossy().trim().parse().map(Some).map_err(|_| {
        error!(Option, "NARROWCAST_THREADS is {text:?}; set it to a number of threads, or unset it")
    })
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, std::num::NonZero::get)
}

/// Below this many elements for each thread, waking one costs more than it saves.
const ELEMENTS_PER_THREAD: usize = 1 << 18;

/// Jobs of fewer elements stay on the caller's thread.
pub(super) const THREADED: usize = 2 * ELEMENTS_PER_THREAD;

/// How many threads to give `len` elements, where the caller asked for `threads`, or 0 for the default.
pub(super) fn workers(threads: usize, len: usize) -> usize {
    match len / ELEMENTS_PER_THREAD {
        0 | 1 => 1,
        most => most.min(if threads == 0 { available_threads() } else { threads }),
    }
}

/// Runs `work` on each task, and gives the results to `collect` in the order of the tasks. `work` is
/// told whether it is on the caller's thread.
pub(super) fn in_order<T: Send, R: Send>(
    workers: usize,
    tasks: impl Iterator<Item = T> + Send,
    work: impl Fn(T, bool) -> R + Sync,
    collect: impl FnMut(R),
) {
    #[cfg(feature = "threads")]
    if workers > 1 {
        use std::sync::{Mutex, PoisonError};
        let tasks = Mutex::new(tasks.enumerate());
        let results = Mutex::new(Vec::new());
        pool::together(workers, &|is_caller| {
            let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
            while let Some((order, task)) = next() {
                let result = work(task, is_caller);
                let mut results = results.lock().unwrap_or_else(PoisonError::into_inner);
                if results.len() <= order {
                    results.resize_with(order + 1, || None);
                }
                results[order] = Some(result);
            }
        });
        let results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
        return results.into_iter().flatten().for_each(collect);
    }
    let _ = workers;
    tasks.map(|task| work(task, true)).for_each(collect);
}

#[cfg(feature = "threads")]
mod pool {
    use std::sync::OnceLock;

    use rayon_core::{Scope, ThreadPool, ThreadPoolBuilder};

    /// A process's pool. Threads do not survive `fork`, so a child adds its own to the chain.
    struct Pool {
        process: u32,
        /// Absent where threads cannot be started.
        threads: Option<ThreadPool>,
        child: OnceLock<Box<Pool>>,
    }

    fn current() -> Option<&'static ThreadPool> {
        static FIRST: OnceLock<Box<Pool>> = OnceLock::new();
        let (process, mut link) = (std::process::id(), &FIRST);
        loop {
            match link.get() {
                Some(pool) if pool.process == process => return pool.threads.as_ref(),
                Some(pool) => link = &pool.child,
                // Built before it is stored, so that a fork meanwhile finds no lock held.
                None => {
                    let builder = ThreadPoolBuilder::new().num_threads((super::cores() - 1).max(1));
                    let threads =
                        builder.thread_name(|index| format!("narrowcast-{index}")).build().ok();
                    let _ = link.set(Box::new(Pool { process, threads, child: OnceLock::new() }));
                }
            }
        }
    }

    /// Runs `work(true)` on this thread, and `work(false)` on up to `workers - 1` others.
    pub fn together(workers: usize, work: &(dyn Fn(bool) + Sync)) {
        let pool = if cfg!(target_family = "wasm") { None } else { current() };
        let Some(pool) = pool else { return work(true) };
        pool.in_place_scope(|scope: &Scope<'_>| {
            (1..workers.min(pool.current_num_threads() + 1))
                .for_each(|_| scope.spawn(|_| work(false)));
            work(true);
        });
    }
}
