//! Quantizing to codes that count levels: a search for each block's scales, and then its codes.

use narrowcast_core::{Format, Rounding};

use super::definition::{Codes, Definition, Offsets, Scales};
use super::divide::{Values, format};
use super::encode::Encode;
use super::plain::Plain;
use super::records::{self, RecordReader};
use super::{Quantize, ScaleRule};
use crate::dtype::DType;
use crate::exec::{Block, Scratch, Task, cut};
use crate::kernel::scaled::fit::{Factors, Fit, Trials};
use crate::kernel::scaled::{GROUP_LANES, Levels, fields, is_safe_divisor};
use crate::kernel::{BlockNoise, Io, Kernel, Recipe, SCALE_RUN};
use crate::simd::{Output, dispatch};

pub(super) struct Fitter<'a> {
    definition: Definition,
    source: DType,
    fit: Fit,
    /// One for each column, or none.
    weights: &'a [f32],
    widen: Kernel<'static>,
    plain: Plain,
    is_nearest: bool,
}

impl<'a> Fitter<'a> {
    pub fn new(quantize: &Quantize, levels: Levels, source: DType, weights: &'a [f32]) -> Self {
        let (definition, isa) = (quantize.scheme.definition(), quantize.options.execution.isa);
        let (rounding, half) = (quantize.options.rounding, Format::F16.max_value() as f32);
        let (groups, scale_format, multiples) = match definition.scales {
            Scales::Multiples { groups, bits, least } => {
                let least = f32::from(least);
                (groups, Format::F16, Some([least, least + ((1 << bits) - 1) as f32]))
            }
            _ => (1, format(quantize.rounded_scale_dtype()), None),
        };
        // An offset is itself a decoded value, so it must be finite in the source's type.
        let reach = (half * multiples.map_or(1.0, |[_, most]| most)).min(source.range().1 as f32);
        let offsets = match definition.offsets {
            Offsets::Added => Some([-reach, reach]),
            Offsets::Subtracted => Some([-reach, 0.0]),
            Offsets::None | Offsets::ZeroPoints => None,
        };
        let trials = match quantize.rule() {
            ScaleRule::Best => Trials::new(levels, offsets.is_some()),
            _ => Trials::NONE,
        };
        let width = definition.column_multiple() / groups;
        Self {
            definition,
            source,
            fit: Fit {
                isa,
                levels,
                width,
                groups,
                format: scale_format,
                multiples,
                offsets,
                trials,
            },
            weights,
            widen: Kernel::new(&Recipe::cast(isa, source, DType::F32)),
            plain: Plain::new((isa, rounding), source, Codes::Fields(levels), 1.0),
            is_nearest: rounding == Rounding::NearestEven,
        }
    }

    /// Calls `take` with each block, the records of its scales, and what writes its codes.
    pub fn run(&self, task: &mut Task<'_>, take: &mut dyn FnMut(Block<'_>, &[u8], Encode<'_>)) {
        let (Self { definition, fit, .. }, dtype) = (self, self.definition.scales.dtype());
        let (width, record) = (fit.width * fit.groups, dtype.bytes(definition.record_len()));
        let blocks = (task.longest() / width).next_multiple_of(GROUP_LANES);
        let (room, groups) = (blocks * width, blocks * fit.groups);
        // These do not fit beside the driver's buffers, and a search is too slow to feel the heap.
        Scratch::on_heap(4 * fit.buffer_len() + 8 * room + 4096, |mut scratch| {
            let (singles, transposed) = (scratch.take::<f32>(room), scratch.take(fit.buffer_len()));
            let mut found = [(); 2]
                .map(|()| Factors { units: scratch.take(blocks), multiples: scratch.take(groups) });
            let mut runs = [(); 2].map(|()| scratch.take::<f32>(room / SCALE_RUN));
            let (stored, fields) = (scratch.take(blocks * record), scratch.take(room));
            let mut reader = RecordReader::new(fit.isa, *definition, dtype, groups, &mut scratch);
            task.run(|block| {
                let (values, len) = (Values::of(&block), block.range.len());
                let widened = Output::cached(bytemuck::cast_slice_mut(singles));
                self.widen.run(Io::new(len, &[values.input], BlockNoise::NONE, widened));
                let weights = (self.weights, values.range.start / width);
                fit.run(&singles[..len], weights, transposed, &mut found);
                let stored = &mut stored[..len / width * record];
                records::write(fit.isa, *definition, &found, stored);
                take(block, stored, &mut |codes| {
                    self.find_fields(&values, singles, reader.read(stored), &mut runs, fields);
                    let (bits, fields, codes) =
                        (fit.levels.bits(), &fields[..len], codes.into_bytes());
                    dispatch!(fit.isa, _simd => fields::pack(bits, fields, codes));
                });
            });
        });
    }

    /// Fills `fields` for `values`, which are also in `singles`. `runs` is room for a scale and an
    /// offset for each `SCALE_RUN` of them.
    fn find_fields(
        &self,
        values: &Values<'_>,
        singles: &[f32],
        groups @ [scales, offsets]: [&[f32]; 2],
        runs: &mut [&mut [f32]; 2],
        fields: &mut [u8],
    ) {
        let (&Fit { isa, levels, width, .. }, source) = (&self.fit, self.source);
        let longest = levels.range().into_iter().fold(0.0, |most, level| level.abs().max(most));
        let (largest, is_nearest) = (source.range().1 as f32, self.is_nearest);
        let group = |index: usize| [scales[index], offsets.get(index).copied().unwrap_or(0.0)];
        let suits_kernel = move |[scale, offset]: [f32; 2]| {
            is_nearest
                & ((scale == 0.0) | is_safe_divisor(scale.abs()))
                & (scale.abs() * longest + offset.abs() < largest)
        };
        if is_nearest {
            for (runs, groups) in runs.iter_mut().zip(groups) {
                let runs = runs.chunks_exact_mut(width / SCALE_RUN);
                runs.zip(groups).for_each(|(runs, &value)| runs.fill(value));
            }
            let len = values.range.len().next_multiple_of(isa.vector_bytes());
            levels.encode(isa, &singles[..len], [runs[0], runs[1]], fields);
        }
        for index in (0..scales.len()).filter(|&index| !suits_kernel(group(index))) {
            for part in cut(index * width..(index + 1) * width, Plain::MOST) {
                let bytes = &values.input.bytes[source.bytes(part.start)..source.bytes(part.end)];
                self.plain.encode(
                    bytes,
                    group(index),
                    values.noise.skip(part.start),
                    &mut fields[part],
                );
            }
        }
    }
}
