//! The best rows so far for one query.

use std::ops::Range;

use crate::dtype::DType;
use crate::error::Result;

/// A row with its exact score.
#[derive(Clone, Copy)]
pub(super) struct Match {
    pub row: usize,
    /// The score as `vecdot` writes it, in the first of these bytes.
    pub score: [u8; 8],
    /// Orders the scores, with NaN lowest and both zeros equal.
    rank: i64,
    /// The score or a number just below it. It is -∞ for NaN.
    low: f64,
}

impl Match {
    pub fn new(row: usize, dtype: DType, bytes: &[u8]) -> Self {
        let mut score = [0; 8];
        score[..bytes.len()].copy_from_slice(bytes);
        let whole = i64::from_le_bytes(score);
        let value = match dtype {
            DType::I64 => return Self { row, score, rank: whole, low: (whole as f64).next_down() },
            DType::F32 => f32::from_bits(whole as u32).into(),
            _ => f64::from_le_bytes(score),
        };
        if value.is_nan() {
            return Self { row, score, rank: i64::MIN, low: f64::NEG_INFINITY };
        }
        let magnitude = value.abs().to_bits().cast_signed();
        Self { row, score, rank: if value < 0.0 { -magnitude } else { magnitude }, low: value }
    }
}

/// A row whose dot product lies between two bounds.
#[derive(Clone, Copy)]
struct Candidate {
    row: usize,
    low: f64,
    high: f64,
}

/// Adds the matches of a range of rows to a list.
pub(super) type Scorer<'a> = &'a dyn Fn(Range<usize>, &mut Vec<Match>) -> Result<()>;

pub(super) struct Best {
    k: usize,
    dtype: DType,
    /// A row whose dot product is below this has a lower score than `k` others.
    floor: f64,
    candidates: Vec<Candidate>,
    matches: Vec<Match>,
}

impl Best {
    /// For at least one score of `dtype`.
    pub fn new(k: usize, dtype: DType) -> Self {
        Self { k, dtype, floor: f64::NEG_INFINITY, candidates: Vec::new(), matches: Vec::new() }
    }

    pub fn floor(&self) -> f64 {
        self.floor
    }

    /// Whether offering these estimates would keep none.
    #[inline(always)]
    pub fn rules_out(&self, estimates: &[f64], error: f64) -> bool {
        let is_out = |high: f64| (high < self.floor) & high.is_finite();
        estimates.iter().fold(true, |all, estimate| all & is_out(estimate + error))
    }

    /// Keeps `row` unless its estimate rules it out. `error` has room for a rounding of the bounds.
    #[inline]
    pub fn offer(&mut self, row: usize, estimate: f64, error: f64) {
        let (low, high) = (estimate - error, estimate + error);
        if !(low.is_finite() && high.is_finite()) {
            self.candidates.push(Candidate { row, low: f64::NEG_INFINITY, high: f64::INFINITY });
        } else if high >= self.floor {
            self.candidates.push(Candidate { row, low, high });
        }
    }

    /// Keeps the memory in proportion to `k`. Rows are scored only if their bounds cannot do that.
    pub fn limit(&mut self, score: Scorer<'_>) -> Result<()> {
        const SPARE: usize = 32;
        if self.candidates.len() >= 2 * (self.k + SPARE) {
            self.raise_floor();
            if self.candidates.len() > self.k + self.k / 2 + SPARE {
                self.score_candidates(score)?;
                self.raise_floor();
            }
        }
        Ok(())
    }

    /// Takes in what was found among other rows.
    pub fn merge(&mut self, other: &Self) {
        self.floor = self.floor.max(other.floor);
        self.candidates.extend(&other.candidates);
        self.matches.extend(&other.matches);
    }

    /// The best `k`, best first.
    pub fn finish(mut self, score: Scorer<'_>) -> Result<Vec<Match>> {
        self.raise_floor();
        self.score_candidates(score)?;
        self.matches.sort_unstable_by_key(order);
        Ok(self.matches)
    }

    fn raise_floor(&mut self) {
        let lows = self.candidates.iter().map(|x| x.low).chain(self.matches.iter().map(|x| x.low));
        let mut lows = Vec::from_iter(lows);
        if let Some(beaten) = lows.len().checked_sub(self.k) {
            let reached = *lows.select_nth_unstable_by(beaten, f64::total_cmp).1;
            self.floor = self.floor.max(self.score_below(reached));
        }
        self.candidates.retain(|candidate| candidate.high >= self.floor);
    }

    /// A number below which every dot product is rounded to a lower score than `product` is.
    fn score_below(&self, product: f64) -> f64 {
        /// Scores in i64 do not saturate within this magnitude.
        const UNSATURATED: f64 = (1u64 << 62) as f64;
        match self.dtype {
            DType::F32 => (product as f32).next_down().into(),
            DType::I64 if product < -UNSATURATED => f64::NEG_INFINITY,
            DType::I64 => (product.min(UNSATURATED) - 1.0).next_down(),
            _ => product.next_down(),
        }
    }

    fn score_candidates(&mut self, score: Scorer<'_>) -> Result<()> {
        /// Candidates this close are scored in one call, since the rows between them cost less than
        /// another call.
        const NEAR: usize = 16;
        self.candidates.sort_unstable_by_key(|candidate| candidate.row);
        let mut scored = Vec::new();
        for run in self.candidates.chunk_by(|a, b| b.row - a.row <= NEAR) {
            let first = run[0].row;
            scored.clear();
            score(first..run[run.len() - 1].row + 1, &mut scored)?;
            self.matches.extend(run.iter().map(|candidate| scored[candidate.row - first]));
        }
        self.candidates.clear();
        if self.matches.len() > self.k {
            self.matches.select_nth_unstable_by_key(self.k, order);
            self.matches.truncate(self.k);
        }
        Ok(())
    }
}

fn order(found: &Match) -> impl Ord + use<> {
    (std::cmp::Reverse(found.rank), found.row)
}
