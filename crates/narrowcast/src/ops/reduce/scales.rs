//! The scales of a quantized operand, as a third factor of its terms.

use crate::dtype::DType;
use crate::error::Result;
use crate::exec::reduce::{Fetcher, Patch};
use crate::kernel::scaled::repeat;
use crate::kernel::{BlockNoise, Kernel, Operand, Recipe, SCALE_RUN};
use crate::ops::quantize::ScaledRows;
use crate::simd::{Input, Isa};
use crate::view::Source;

pub(super) struct RowScales<'a> {
    /// The scales of each result's row in turn.
    source: Source<'a>,
    dtype: DType,
    per_row: usize,
    /// The terms that share a scale: a multiple of `SCALE_RUN`, or at least a row.
    width: usize,
}

impl<'a> RowScales<'a> {
    /// For results of this `shape`.
    pub fn new(rows: &ScaledRows<'a>, shape: &[usize]) -> Result<Self> {
        let per_row = rows.scales.shape().last().copied().unwrap_or(1);
        let scales = rows.scales.clone().broadcast([shape, &[per_row]].concat())?;
        Ok(Self {
            source: Source::row_major(&scales),
            dtype: rows.scale_dtype,
            per_row,
            width: rows.width,
        })
    }

    pub fn operand(&self) -> Operand {
        Operand::Scales(self.dtype)
    }

    pub fn reader(&self, isa: Isa) -> ScaleReader<'_> {
        let decode = Kernel::new(&Recipe::cast(isa, self.dtype, DType::F32));
        let fetcher = Fetcher::new(isa, &self.source);
        ScaleReader { isa, scales: self, fetcher, decode, values: Vec::new(), repeated: Vec::new() }
    }
}

pub(super) struct ScaleReader<'a> {
    isa: Isa,
    scales: &'a RowScales<'a>,
    fetcher: Fetcher<'a>,
    decode: Kernel<'static>,
    values: Vec<f32>,
    repeated: Vec<f32>,
}

impl ScaleReader<'_> {
    /// One f32 for each `SCALE_RUN` terms of `patch`, and the bytes from one row of those to the next.
    pub fn read(&mut self, patch: &Patch) -> (Input<'_>, usize) {
        let RowScales { per_row, width, .. } = *self.scales;
        let (groups, rows) = (patch.terms.len().div_ceil(width), patch.results.len());
        let (first, count) =
            (patch.results.start * per_row + patch.terms.start / width, rows * groups);
        self.values.resize(count, 0.0);
        let stored = self.fetcher.run(first..first + count, 0);
        self.decode.run_cached(
            count,
            stored,
            BlockNoise::NONE,
            bytemuck::cast_slice_mut(&mut self.values),
        );
        let times = width.min(patch.terms.len()).div_ceil(SCALE_RUN);
        self.repeated.resize(count * times + SCALE_RUN, 0.0);
        repeat(self.isa, &self.values, times, count * times, &mut self.repeated);
        (Input::cached(bytemuck::cast_slice(&self.repeated)), size_of::<f32>() * groups * times)
    }
}
