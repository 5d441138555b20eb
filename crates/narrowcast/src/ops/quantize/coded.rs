//! Reading rows for the kernels that estimate their dot products.

use std::ops::Range;

use super::definition::{Codes, Definition, Offsets, Scales};
use super::records::read_multiples;
use super::rows::ScaledRows;
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::reduce::Fetcher;
use crate::kernel::estimate::{CodedRows, RowCodes, SPARE_SCALES};
use crate::kernel::scaled::Levels;
use crate::kernel::{BlockNoise, Kernel, Recipe, SCALE_RUN};
use crate::simd::{Input, Isa, LINE, READ_AHEAD, prefetch_ahead};
use crate::view::Source;

/// Rows in which each value is a code, times any scale, times one factor.
pub(crate) struct Coded<'a> {
    isa: Isa,
    columns: usize,
    pub codes: RowCodes,
    source: Source<'a>,
    /// The items of `source` in a row.
    items: usize,
    /// For codes that are packed fields, the levels to unpack them to.
    levels: Option<Levels>,
    scales: Option<CodedScales<'a>>,
}

struct CodedScales<'a> {
    source: Source<'a>,
    items: usize,
    dtype: DType,
    definition: Definition,
    group: usize,
}

impl<'a> Coded<'a> {
    /// `source` has rows of a type that f32 holds.
    pub fn plain(isa: Isa, source: Source<'a>, columns: usize) -> Self {
        let codes = RowCodes::of(source.dtype());
        Self { isa, columns, codes, source, items: columns, levels: None, scales: None }
    }

    /// Whether f32 holds each code times its scale, or that scale is a whole row's.
    pub fn is_exact(&self) -> bool {
        self.scales.as_ref().is_none_or(|scales| {
            scales.definition.scales != Scales::Single || scales.group >= self.columns
        })
    }

    /// What reads them on one thread.
    pub fn reader(&self) -> CodedReader<'_> {
        let (isa, scales) = (self.isa, self.scales.as_ref());
        let widen = |dtype| Kernel::new(&Recipe::cast(isa, dtype, DType::F32));
        CodedReader {
            coded: self,
            codes: Fetcher::new(isa, &self.source),
            records: scales.map(|scales| (Fetcher::new(isa, &scales.source), widen(scales.dtype))),
            levels: Vec::new(),
            scales: Vec::new(),
        }
    }
}

impl<'a> ScaledRows<'a> {
    /// These rows, broadcast to the leading axes `outer`. It gives `None` for a scheme with offsets
    /// or with unusual groups.
    pub fn coded(&self, isa: Isa, outer: &[usize]) -> Result<Option<Coded<'a>>> {
        let (definition, columns) = (self.definition, self.shape.last().copied().unwrap_or(1));
        let group = definition.groups.width().unwrap_or(1 << (usize::BITS - 1));
        if definition.offsets != Offsets::None || !group.is_power_of_two() || group < SCALE_RUN {
            return Ok(None);
        }
        let (codes, levels) = match definition.codes {
            Codes::Elements(dtype) => (RowCodes::of(dtype), None),
            Codes::Fields(levels) if levels.bits() == 4 => (RowCodes::of_nibbles(levels), None),
            Codes::Fields(levels) => (RowCodes::of(DType::I8), Some(levels)),
        };
        let [(source, items), scales] = self.sources(outer)?;
        let dtype = self.scale_dtype;
        let scales = CodedScales { source: scales.0, items: scales.1, dtype, definition, group };
        Ok(Some(Coded { isa, columns, codes, source, items, levels, scales: Some(scales) }))
    }
}

pub(crate) struct CodedReader<'a> {
    coded: &'a Coded<'a>,
    codes: Fetcher<'a>,
    records: Option<(Fetcher<'a>, Kernel<'static>)>,
    levels: Vec<u8>,
    scales: Vec<f32>,
}

impl CodedReader<'_> {
    pub fn read(&mut self, rows: &Range<usize>) -> CodedRows<'_> {
        let &Coded { isa, columns, codes, items, levels, .. } = self.coded;
        let slack = codes.bytes(columns.wrapping_neg() % isa.vector_bytes());
        let stored = rows.start * items..rows.end * items;
        let input = match levels {
            None => Input { bytes: self.codes.run(stored, slack), ahead: READ_AHEAD },
            Some(levels) => {
                self.levels.resize((rows.len() * columns + slack).next_multiple_of(LINE), 0);
                levels.decode(isa, self.codes.run(stored, 0), &mut self.levels);
                Input::cached(&self.levels)
            }
        };
        let plain = CodedRows::plain(codes, input, [rows.len(), columns]);
        let (Some((fetcher, widen)), Some(scales)) = (&mut self.records, &self.coded.scales) else {
            return plain;
        };
        let &CodedScales { items, definition, group, .. } = scales;
        let scales_per_row = columns.div_ceil(group);
        let count = rows.len() * scales_per_row;
        self.scales.resize(count + SPARE_SCALES, 0.0);
        let records = fetcher.run(rows.start * items..rows.end * items, 0);
        prefetch_ahead(records, records.len() as isize);
        if let Scales::Multiples { .. } = definition.scales {
            read_multiples(isa, definition, records, [&mut self.scales, &mut []]);
        } else {
            let scales = bytemuck::cast_slice_mut(&mut self.scales[..count]);
            widen.run_cached(count, records, BlockNoise::NONE, scales);
        }
        CodedRows { scales: &self.scales, scales_per_row, group, ..plain }
    }
}
