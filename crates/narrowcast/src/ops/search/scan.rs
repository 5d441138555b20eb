//! One pass over the rows for a batch of queries.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::best::{Best, Match};
use super::table::Table;
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::{self, Execution, cut};
use crate::kernel::estimate::{CodedRows, Panel, Precision, Query, RoundedRows};
use crate::ops::{Cast, Reduce};
use crate::view::View;

/// What estimates the dot products of the queries.
enum Estimator {
    Singly(Vec<Query>),
    Together(Panel),
}

/// What a thread has found so far, and its buffers.
#[derive(Default)]
struct Progress {
    best: Vec<Best>,
    estimates: Vec<f64>,
    rounded: RoundedRows,
}

pub(super) struct Scan<'a> {
    pub execution: Execution,
    /// It has rows and columns.
    pub table: &'a Table<'a>,
    /// A matrix.
    pub queries: View<'a>,
    /// From 1 to the number of rows.
    pub k: usize,
    pub dtype: DType,
}

impl Scan<'_> {
    /// The best matches of each query.
    pub fn run(&self) -> Result<Vec<Vec<Match>>> {
        /// The elements of the rows that a thread takes at a time.
        const CHUNK: usize = 1 << 21;
        /// The terms of all queries between two chances to interrupt.
        const TERMS: usize = 1 << 24;
        let (table, count) = (self.table, self.queries.shape()[0]);
        let estimator = self.estimator()?;
        let chunk = CHUNK
            .min(TERMS / count)
            .div_ceil(table.columns)
            .next_multiple_of(table.band().unwrap_or(1));
        // The order of rows does not matter, so a chunk continues whichever list is free.
        let free = Mutex::new(Vec::new());
        let lock = || free.lock().unwrap_or_else(PoisonError::into_inner);
        exec::for_each_piece(
            self.execution,
            [table.len(), chunk],
            table.columns * count,
            &|rows| {
                let mut progress: Progress = lock().pop().unwrap_or_default();
                progress.best.resize_with(count, || Best::new(self.k, self.dtype));
                self.scan(&estimator, rows, &mut progress)?;
                lock().push(progress);
                Ok(())
            },
        )?;
        let (parts, found) =
            (Vec::from_iter(lock().drain(..)), Vec::from_iter((0..count).map(|_| OnceLock::new())));
        exec::for_each_piece(self.execution, [count, 1], self.k * table.columns, &|queries| {
            let (query, mut best) = (queries.start, Best::new(self.k, self.dtype));
            parts.iter().for_each(|part| best.merge(&part.best[query]));
            _ = found[query].set(best.finish(&|rows, matches| self.score(query, rows, matches))?);
            Ok(())
        })?;
        Ok(found.into_iter().filter_map(OnceLock::into_inner).collect())
    }

    fn estimator(&self) -> Result<Estimator> {
        /// For fewer queries, most lanes of a panel would be idle.
        const FEWEST_TOGETHER: usize = 8;
        let (isa, columns) = (self.execution.isa, self.table.columns);
        let values: Vec<f64> = Cast::new().isa(isa).threads(1).to_vec(&self.queries)?;
        let codes = self.table.codes(isa)?;
        Ok(exec::in_default_environment(|| {
            let factor = self.table.factor();
            if values.len() / columns >= FEWEST_TOGETHER && columns <= Panel::MOST_COLUMNS {
                return Estimator::Together(Panel::new(isa, &values, columns, factor));
            }
            let query = |values| Query::new(isa, Precision::Rough, codes, values, factor);
            Estimator::Singly(values.chunks_exact(columns).map(query).collect())
        }))
    }

    fn scan(
        &self,
        estimator: &Estimator,
        chunk: Range<usize>,
        progress: &mut Progress,
    ) -> Result<()> {
        /// The elements of the rows that stay in the cache for all queries.
        const PATCH: usize = 1 << 15;
        /// Every row of a patch may become a candidate of every query.
        const PATCH_ROWS: usize = 256;
        let patch = PATCH.div_ceil(self.table.columns).min(PATCH_ROWS);
        let patch = patch.next_multiple_of(Panel::ROW_MULTIPLE);
        self.table.part(&chunk)?.read(self.execution, &mut |reader, part| {
            for rows in cut(0..part.len(), patch) {
                let first = chunk.start + part.start + rows.start;
                self.offer(estimator, first, reader.read(&rows), progress);
                for (query, best) in progress.best.iter_mut().enumerate() {
                    best.limit(&|rows, matches| self.score(query, rows, matches))?;
                }
            }
            Ok(())
        })
    }

    /// Offers `rows`, which start with the one at `first`, to each query's list.
    fn offer(
        &self,
        estimator: &Estimator,
        first: usize,
        rows: CodedRows<'_>,
        progress: &mut Progress,
    ) {
        let Progress { best, estimates, rounded } = progress;
        match estimator {
            Estimator::Singly(queries) => {
                estimates.resize(rows.count, 0.0);
                for (query, best) in queries.iter().zip(best) {
                    let error = query.estimate(&rows, estimates);
                    if !self.execution.isa.vectorize(
                        #[inline(always)]
                        || best.rules_out(estimates, error),
                    ) {
                        (first..)
                            .zip(&*estimates)
                            .for_each(|(row, &sum)| best.offer(row, sum, error));
                    }
                }
            }
            Estimator::Together(panel) => {
                rounded.fill(self.execution.isa, rows);
                estimates.clear();
                estimates.extend(best.iter().map(Best::floor));
                panel.estimate(
                    rounded,
                    estimates.iter().copied(),
                    &mut |row, query, sum, error| {
                        best[query].offer(first + row, sum, error);
                    },
                );
            }
        }
    }

    fn score(&self, query: usize, rows: Range<usize>, matches: &mut Vec<Match>) -> Result<()> {
        let reduce = Reduce::new().isa(self.execution.isa).threads(1);
        let query = self.queries.clone().select(0, query)?;
        self.table.score((&reduce, &query, self.dtype), rows, matches)
    }
}
