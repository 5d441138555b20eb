//! Jobs in which each result has many terms.

use std::ops::Range;

use narrowcast_core::Rounding;

use super::{Cuts, Execution, Job};
use crate::error::Result;
use crate::kernel::BlockNoise;
use crate::simd::{Isa, LINE, Output};
use crate::view::{Reader, Sink, Source, ViewMut, Walk};

/// The most terms of one row in a patch, and about the most of several rows.
pub(crate) const ROW_TERMS: usize = 1 << 14;

/// The most results of a patch.
const RESULTS: usize = 2048;

/// The most terms of one column in a patch.
const COLUMN_TERMS: usize = 512;

/// About the fewest elements that a thread takes at a time.
const TASK_ELEMENTS: usize = 1 << 18;

/// How the elements of a reduction's sources follow each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// All terms of a result, and then those of the next.
    Rows,
    /// The first term of every result, and then the second. No patch crosses a multiple of `run`
    /// results, where memory has a gap.
    Columns { run: usize },
}

/// Some terms of some results. A patch of several rows has all their terms.
pub(crate) struct Patch {
    pub results: Range<usize>,
    pub terms: Range<usize>,
    /// Whether the totals will be written as they are, without more being merged into them.
    pub is_final: bool,
}

/// What a reduction computes. Merging must give the same total in any order.
pub(crate) trait Reducer: Sync {
    type Total: Clone + Default + Send + Sync;

    /// What adds the terms of a patch to the totals of its results, on one thread.
    fn worker(&self) -> impl FnMut(&Patch, &mut [Self::Total]);

    fn merge(total: &mut Self::Total, other: &Self::Total);
}

/// Fills the output of a block of results from their totals.
pub(crate) type Write<'a, T> = &'a (dyn Fn(&[T], BlockNoise<'_>, Output<'_>) + Sync);

/// Where results go, with their rounding mode and stochastic indices.
pub(crate) type Target<'a, 'v> = (&'a mut ViewMut<'v>, Rounding, Option<Walk>);

#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub execution: Execution,
    pub order: Order,
    pub results: usize,
    /// The number of terms of each result.
    pub terms: usize,
}

impl Reduction {
    /// The most results and terms of a patch.
    fn patch_shape(&self) -> [usize; 2] {
        match self.order {
            Order::Rows => [(2 * ROW_TERMS / self.terms.max(1)).clamp(1, RESULTS), ROW_TERMS],
            Order::Columns { .. } => [RESULTS, COLUMN_TERMS],
        }
    }

    /// Adds `terms` of `results` to their `totals`.
    fn add<T>(
        &self,
        worker: &mut impl FnMut(&Patch, &mut [T]),
        Patch { results, terms, is_final }: Patch,
        totals: &mut [T],
    ) {
        let run = match self.order {
            Order::Rows if terms.len() < self.terms => 1,
            Order::Rows => usize::MAX,
            Order::Columns { run } => run,
        };
        let mut start = results.start;
        while start < results.end && !terms.is_empty() {
            let len = (results.end - start).min(run - start % run);
            let patch = Patch { results: start..start + len, terms: terms.clone(), is_final };
            worker(&patch, &mut totals[start - results.start..][..len]);
            start += len;
        }
    }

    /// Reduces into the target, in row-major order.
    pub fn run<R: Reducer>(
        &self,
        reducer: &R,
        target: Target<'_, '_>,
        write: Write<'_, R::Total>,
    ) -> Result<()> {
        let [results, terms] = self.patch_shape();
        if self.terms > terms {
            return write_totals(self.execution, &self.totals(reducer)?, target, write);
        }
        // An even number, so that packed results fill whole bytes.
        let (block, (output, rounding, indices)) = (results & !1, target);
        let per_task = TASK_ELEMENTS.div_ceil(block * self.terms.max(1));
        let mut job =
            Job::new(self.execution, self.results, Some(Cuts::of_blocks(block, per_task)));
        job.weigh(self.terms).output(Sink::row_major(output), None).noise(rounding, indices).fold(
            |task| {
                let (mut worker, mut totals) = (reducer.worker(), Vec::new());
                task.run(|block| {
                    let [output, _] = block.outputs;
                    totals.clear();
                    totals.resize(block.range.len(), R::Total::default());
                    let patch =
                        Patch { results: block.range, terms: 0..self.terms, is_final: true };
                    self.add(&mut worker, patch, &mut totals);
                    write(&totals, block.noise, output);
                });
            },
            drop,
        )
    }

    /// The total of each result. The positions of this job are patches.
    pub fn totals<R: Reducer>(&self, reducer: &R) -> Result<Vec<R::Total>> {
        /// Each task's totals wait to be merged, so there must not be many.
        const MOST_TASKS: usize = 64;
        let [results, terms] = self.patch_shape();
        let (per_strip, mut totals) = (self.terms.div_ceil(terms), filled(self.results)?);
        let patches = self.results.div_ceil(results) * per_strip;
        let weight = (results.min(self.results) * terms.min(self.terms)).max(1);
        let per_task = TASK_ELEMENTS.div_ceil(weight).max(patches / MOST_TASKS);
        Job::new(self.execution, patches, Some(Cuts::of_blocks(1, per_task))).weigh(weight).fold(
            |task| {
                let (mut worker, mut first, mut own) = (reducer.worker(), None, Vec::new());
                task.run(|block| {
                    let (strip, part) =
                        (block.range.start / per_strip, block.range.start % per_strip);
                    let results = strip * results..self.results.min((strip + 1) * results);
                    let terms = part * terms..self.terms.min((part + 1) * terms);
                    let first = *first.get_or_insert(results.start);
                    own.resize(results.end - first, R::Total::default());
                    let totals = &mut own[results.start - first..];
                    self.add(&mut worker, Patch { results, terms, is_final: false }, totals);
                });
                (first.unwrap_or(0), own)
            },
            |(first, own)| totals[first..].iter_mut().zip(&own).for_each(|(a, b)| R::merge(a, b)),
        )?;
        Ok(totals)
    }
}

/// `len` empty totals, or an error where `vec!` would abort.
pub(crate) fn filled<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut totals = Vec::new();
    let fits = totals.try_reserve_exact(len).is_ok();
    crate::error::ensure!(fits, Memory, "cannot allocate {len} totals; work on a piece at a time");
    totals.resize(len, T::default());
    Ok(totals)
}

/// Writes one result for each of `totals`.
pub(crate) fn write_totals<T: Sync>(
    execution: Execution,
    totals: &[T],
    (output, rounding, indices): Target<'_, '_>,
    write: Write<'_, T>,
) -> Result<()> {
    let mut job = Job::new(execution, totals.len(), Some(Cuts::even(RESULTS)));
    job.output(Sink::row_major(output), None).noise(rounding, indices).fold(
        |task| {
            task.run(|block| {
                let [output, _] = block.outputs;
                write(&totals[block.range], block.noise, output);
            });
        },
        drop,
    )
}

/// Reads any runs of a source, on one thread.
pub(crate) struct Fetcher<'a> {
    source: &'a Source<'a>,
    reader: Reader<'a>,
    buffer: Vec<u8>,
}

impl<'a> Fetcher<'a> {
    pub fn new(isa: Isa, source: &'a Source<'a>) -> Self {
        Self { source, reader: source.reader(isa), buffer: Vec::new() }
    }

    /// The bytes of `range`, and then `slack` bytes that may be anything.
    #[inline]
    pub fn run(&mut self, range: Range<usize>, slack: usize) -> &[u8] {
        let [bytes] = self.runs(range, 0, 1, slack);
        bytes
    }

    /// The same for the first `count` of `N` runs that start `pitch` positions apart.
    #[inline]
    pub fn runs<const N: usize>(
        &mut self,
        first: Range<usize>,
        pitch: usize,
        count: usize,
        slack: usize,
    ) -> [&[u8]; N] {
        let (len, mut runs) = (self.source.dtype().bytes(first.len()), [&[][..]; N]);
        for (index, run) in runs[..count].iter_mut().enumerate() {
            *run = self.source.in_place(first.start + index * pitch);
        }
        if runs[..count].iter().all(|run| run.len() >= len + slack) {
            return runs.map(|run| run.get(..len + slack).unwrap_or_default());
        }
        let room = (len + slack).next_multiple_of(LINE) + LINE;
        self.buffer.resize(self.buffer.len().max(count * room), 0);
        let starts = (0..count).map(|index| first.start + index * pitch);
        for ((run, buffer), start) in runs.iter_mut().zip(self.buffer.chunks_mut(room)).zip(starts)
        {
            match run.get(..len) {
                Some(bytes) => buffer[..len].copy_from_slice(bytes),
                None => _ = self.reader.read(start..start + first.len(), buffer),
            }
            *run = &buffer[..len + slack];
        }
        runs
    }
}
