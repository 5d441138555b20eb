//! The rows that are searched.

use std::ops::Range;

use super::best::Match;
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::{Execution, cut};
use crate::kernel::estimate::RowCodes;
use crate::ops::quantize::{Coded, CodedReader};
use crate::ops::{Dequantize, Reduce};
use crate::simd::Isa;
use crate::view::{Source, Tensor, View, ViewMut};

/// A matrix of a type that f32 holds, or the codes of a quantized one.
#[derive(Clone)]
pub(super) struct Table<'a> {
    pub codes: View<'a>,
    pub scaled: Option<(&'a Dequantize, View<'a>)>,
    pub columns: usize,
}

impl Table<'_> {
    pub fn len(&self) -> usize {
        self.codes.shape()[0]
    }

    /// The rows of a band, which share their scales. It is `None` if all rows do, or there are no scales.
    pub fn band(&self) -> Option<usize> {
        let scheme = self.scaled.as_ref()?.0.scheme();
        Some(scheme.group_shape(&[self.len(), self.columns])?[0])
    }

    /// `rows`, which start with a band or lie within one.
    pub fn part(&self, rows: &Range<usize>) -> Result<Self> {
        let mut part =
            Self { codes: self.codes.clone().slice(0, rows.clone(), 1)?, ..self.clone() };
        if let (Some((_, scales)), Some(band)) = (&mut part.scaled, self.band()) {
            *scales = scales.clone().slice(0, rows.start / band..rows.end.div_ceil(band), 1)?;
        }
        Ok(part)
    }

    /// What all values have in common, and [`read`](Self::read) leaves out.
    pub fn factor(&self) -> f64 {
        self.scaled.as_ref().map_or(1.0, |(decoder, _)| decoder.factor())
    }

    /// The codes of the rows that [`read`](Self::read) gives.
    pub fn codes(&self, isa: Isa) -> Result<RowCodes> {
        let Self { codes, scaled: Some((decoder, scales)), .. } = self.part(&(0..1))? else {
            return Ok(RowCodes::of(self.codes.dtype()));
        };
        let mut copy = None;
        let coded = decoder.rows(&codes, &scales, &mut copy)?.coded(isa, &[1])?;
        Ok(coded.map_or(RowCodes::of(DType::F32), |coded| coded.codes))
    }

    /// Calls `work` with a reader for some rows at a time, and with where those lie.
    pub fn read(
        &self,
        execution: Execution,
        work: &mut dyn FnMut(&mut CodedReader<'_>, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        /// So many decoded values stay in the second-level cache.
        const DECODED: usize = 1 << 16;
        let (isa, columns, all) = (execution.isa, self.columns, 0..self.len());
        let plain = |view| Coded::plain(isa, Source::row_major(view), columns);
        let Some((decoder, scales)) = &self.scaled else {
            return work(&mut plain(&self.codes).reader(), all);
        };
        if let Some(coded) = decoder.rows(&self.codes, scales, &mut None)?.coded(isa, &[all.end])? {
            return work(&mut coded.reader(), all);
        }
        let most = (DECODED / columns).max(1).next_multiple_of(self.band().unwrap_or(1));
        let (decoder, mut values) = (decoder.without_factor().isa(isa).threads(1), Vec::new());
        for rows in cut(all, most) {
            let Self { codes, scaled: Some((_, scales)), .. } = self.part(&rows)? else { break };
            values.resize(rows.len() * columns, 0f32);
            decoder.run(&codes, &scales, &mut ViewMut::new(&mut values, [rows.len(), columns])?)?;
            let source = Source::row_major(&View::from_slice(&values));
            work(&mut Coded::plain(isa, source, columns).reader(), rows)?;
        }
        Ok(())
    }

    /// Adds `rows` to `matches`, with the scores of type `dtype` that `reduce` gives them.
    pub fn score(
        &self,
        (reduce, query, dtype): (&Reduce, &View<'_>, DType),
        rows: Range<usize>,
        matches: &mut Vec<Match>,
    ) -> Result<()> {
        let split = rows.start.next_multiple_of(self.band().unwrap_or(1)).min(rows.end);
        for rows in [rows.start..split, split..rows.end].into_iter().filter(|x| !x.is_empty()) {
            let (part, mut scores) = (self.part(&rows)?, Tensor::zeros(dtype, [rows.len()])?);
            match &part.scaled {
                Some((decoder, scales)) => {
                    reduce.vecdot_codes(decoder, &part.codes, scales, query, &mut scores)?;
                }
                None => reduce.vecdot(&part.codes, query, &mut scores)?,
            }
            let scores = scores.as_bytes().chunks_exact(dtype.unit());
            matches.extend(rows.zip(scores).map(|(row, score)| Match::new(row, dtype, score)));
        }
        Ok(())
    }
}
