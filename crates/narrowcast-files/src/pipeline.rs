//! The one loop over tiles. Each thread takes the next tile and reads, converts and writes it,
//! so one thread's waiting overlaps another's work. Results are merged in the order of the tiles.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use narrowcast::Isa;

use crate::tile::{Tile, Tiling};
use crate::{Monitor, Result};

/// What all threads' buffers may take together. It limits the threads on a large machine.
const BUFFER_BYTES: usize = 80 << 20;
/// An f64 read, an f64 written, and codes and scales.
const BYTES_PER_ELEMENT: usize = 20;
const MOST_THREADS: usize = 16;

/// The options that do not change a result.
#[derive(Clone, Debug)]
pub struct Machine {
    pub threads: usize,
    pub isa: Isa,
    pub monitor: Monitor,
}

impl Default for Machine {
    fn default() -> Self {
        Self { threads: 0, isa: Isa::detect(), monitor: Monitor::new() }
    }
}

/// The setters for a builder's `machine`.
macro_rules! machine_options {
    () => {
        /// The most threads to use, up to 16; 0, the default, means one for each core.
        pub fn threads(mut self, threads: usize) -> Self {
            self.machine.threads = threads;
            self
        }

        /// The instruction set to use, instead of the processor's best.
        pub fn isa(mut self, isa: narrowcast::Isa) -> Self {
            self.machine.isa = isa;
            self
        }

        /// Lets another thread follow and cancel the run.
        pub fn monitor(mut self, monitor: crate::Monitor) -> Self {
            self.machine.monitor = monitor;
            self
        }
    };
}
pub(crate) use machine_options;

/// Which tensor a tile belongs to.
#[derive(Clone, Copy)]
pub struct Position {
    pub tensor: usize,
    pub is_last_tile: bool,
}

struct Queue<I, R, M> {
    tiles: I,
    /// Results that wait for an earlier one.
    early: BTreeMap<usize, (Position, Result<R>)>,
    merged: usize,
    merge: M,
    outcome: Result<()>,
}

impl<I, R, M: FnMut(Position, R) -> Result<()>> Queue<I, R, M> {
    fn deliver(&mut self, number: usize, position: Position, result: Result<R>) {
        self.early.insert(number, (position, result));
        while self.outcome.is_ok()
            && let Some((position, result)) = self.early.remove(&self.merged)
        {
            self.outcome = result.and_then(|value| (self.merge)(position, value));
            self.merged += 1;
        }
    }
}

impl Machine {
    /// Calls `work` for each tile of each tensor, with a state for each thread, and `merge` with
    /// the results in order. The error is that of the first tile that fails.
    pub fn for_each_tile<S: Default, R: Send>(
        &self,
        tilings: &[Tiling],
        work: impl Fn(&mut S, usize, &Tile) -> Result<R> + Sync,
        merge: impl FnMut(Position, R) -> Result<()> + Send,
    ) -> Result<()> {
        let tiles = tilings.iter().enumerate().flat_map(|(tensor, tiling)| {
            let count = tiling.count();
            (0..count)
                .map(move |index| (Position { tensor, is_last_tile: index + 1 == count }, index))
        });
        let queue = Queue {
            tiles: tiles.enumerate(),
            early: BTreeMap::new(),
            merged: 0,
            merge,
            outcome: Ok(()),
        };
        let queue = Mutex::new(queue);
        let lock = || queue.lock().expect("no worker panics");
        let next = || {
            let mut queue = lock();
            if queue.outcome.is_ok() { queue.tiles.next() } else { None }
        };
        let worker = || {
            let mut state = S::default();
            while let Some((number, (position, index))) = next() {
                let tile = tilings[position.tensor].tile(index);
                let result =
                    self.monitor.check().and_then(|()| work(&mut state, position.tensor, &tile));
                self.monitor.advance(tile.len());
                lock().deliver(number, position, result);
            }
        };
        thread::scope(|scope| {
            for _ in 1..self.workers(tilings) {
                // Where the system grants no more threads, the others do this one's share.
                let _ = thread::Builder::new().spawn_scoped(scope, worker);
            }
            worker();
        });
        queue.into_inner().expect("no worker panics").outcome
    }

    fn workers(&self, tilings: &[Tiling]) -> usize {
        let asked = if self.threads == 0 { narrowcast::available_threads() } else { self.threads };
        let largest = tilings.iter().map(Tiling::tile_len).max().unwrap_or(0);
        let affordable = BUFFER_BYTES / (BYTES_PER_ELEMENT * largest.max(1));
        asked.min(affordable).min(MOST_THREADS).min(tilings.iter().map(Tiling::count).sum())
    }
}
