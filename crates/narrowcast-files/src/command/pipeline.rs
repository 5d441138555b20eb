//! The one loop over tiles. Each thread takes the next tile and reads, converts and writes it,
//! so one thread's waiting overlaps another's work. Results are merged in the order of the tiles.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use narrowcast::Isa;

use crate::tile::{Tile, Tiling};
use crate::{Monitor, Result};

/// What all threads' buffers may take together. It limits the threads on a large machine.
const BUFFER_BYTES: usize = 56 << 20;
/// What a thread takes beside its buffers, for its stack and its pending writes.
const THREAD_BYTES: usize = 192 << 10;
/// A thread takes this many small tiles at once, so that it can join their writes.
const SMALL_TILES: usize = 64;
const SMALL_TILE_ELEMENTS: usize = 1 << 13;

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
        /// The most threads to use; 0, the default, means one for each core.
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
    /// the results in order. Gives the states, or the error of the first tile that fails.
    pub fn for_each_tile<S: Default + Send, R: Send>(
        &self,
        tilings: &[Tiling],
        work: impl Fn(&mut S, usize, &Tile) -> Result<R> + Sync,
        merge: impl FnMut(Position, R) -> Result<()> + Send,
    ) -> Result<Vec<S>> {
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
            let (mut queue, mut batch) = (lock(), Vec::new());
            while queue.outcome.is_ok()
                && let Some(next @ (_, (position, _))) = queue.tiles.next()
            {
                batch.push(next);
                let tiling = &tilings[position.tensor];
                let is_full = tiling.tile_len() > SMALL_TILE_ELEMENTS || batch.len() >= SMALL_TILES;
                if is_full && (position.is_last_tile || !tiling.is_sequential) {
                    break;
                }
            }
            Some(batch).filter(|batch| !batch.is_empty())
        };
        let worker = || {
            let (mut state, mut results) = (S::default(), Vec::new());
            while let Some(batch) = next() {
                for (number, (position, index)) in batch {
                    let tile = tilings[position.tensor].tile(index);
                    let result = self
                        .monitor
                        .check()
                        .and_then(|()| work(&mut state, position.tensor, &tile));
                    self.monitor.advance(tile.len());
                    let has_failed = result.is_err();
                    results.push((number, position, result));
                    if has_failed {
                        break;
                    }
                }
                let mut queue = lock();
                for (number, position, result) in results.drain(..) {
                    queue.deliver(number, position, result);
                }
            }
            state
        };
        let states = thread::scope(|scope| {
            // Where the system grants no more threads, the others do their share.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, worker).ok();
            let others: Vec<_> = (1..self.workers(tilings)).filter_map(spawn).collect();
            let own = worker();
            let others = others.into_iter().map(|other| other.join().expect("no worker panics"));
            others.chain([own]).collect()
        });
        queue.into_inner().expect("no worker panics").outcome.map(|()| states)
    }

    fn workers(&self, tilings: &[Tiling]) -> usize {
        let asked = if self.threads == 0 { narrowcast::available_threads() } else { self.threads };
        let largest = tilings
            .iter()
            .map(|tiling| tiling.tile_len() * tiling.bytes_per_element)
            .max()
            .unwrap_or(0);
        let affordable = BUFFER_BYTES / (largest + THREAD_BYTES);
        asked.min(affordable).min(tilings.iter().map(Tiling::count).sum())
    }
}
