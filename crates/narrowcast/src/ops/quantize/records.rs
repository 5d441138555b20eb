//! Between the records in an array of scales, and the scale and the offset of each group.

use narrowcast_core::F16;

use super::definition::{Definition, Offsets, Scales};
use crate::dtype::DType;
use crate::exec::Scratch;
use crate::kernel::scaled::fields;
use crate::kernel::scaled::fit::{Factors, MOST_GROUPS};
use crate::kernel::{BlockNoise, Kernel, Recipe};
use crate::simd::{Isa, dispatch};

/// A task's means to read records.
pub(super) struct RecordReader<'a> {
    isa: Isa,
    definition: Definition,
    dtype: DType,
    widen: Kernel<'static>,
    /// Scales and offsets in turn.
    pairs: &'a mut [f32],
    scales: &'a mut [f32],
    offsets: &'a mut [f32],
}

/// A record has a part for its scales, and one for any offsets.
fn parts(definition: Definition) -> usize {
    if definition.offsets == Offsets::None { 1 } else { 2 }
}

/// What turns each part of a record into a number that multiplies or is added.
fn signs(definition: Definition) -> [f32; 2] {
    [1.0, if definition.offsets == Offsets::Subtracted { -1.0 } else { 1.0 }]
}

impl<'a> RecordReader<'a> {
    /// For records of `dtype` that hold at most `groups` groups at a time.
    pub fn new(
        isa: Isa,
        definition: Definition,
        dtype: DType,
        groups: usize,
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let offsets = (parts(definition) - 1) * groups;
        Self {
            isa,
            definition,
            dtype,
            widen: Kernel::new(&Recipe::cast(isa, dtype, DType::F32)),
            pairs: scratch.take(2 * offsets),
            scales: scratch.take(groups),
            offsets: scratch.take(offsets),
        }
    }

    /// The scale of each group, and any offset to add or zero point.
    #[inline]
    pub fn read(&mut self, records: &[u8]) -> [&[f32]; 2] {
        let (definition, items) = (self.definition, self.dtype.count(records.len()));
        let (scales, offsets) = (&mut *self.scales, &mut *self.offsets);
        let count = match definition.scales {
            Scales::Multiples { groups, .. } => {
                read_multiples(self.isa, definition, records, [scales, offsets]);
                items / definition.record_len() * groups
            }
            _ if offsets.is_empty() && self.dtype == DType::F32 => {
                bytemuck::cast_slice_mut(&mut scales[..items]).copy_from_slice(records);
                items
            }
            _ if offsets.is_empty() => {
                self.widen.run_cached(
                    items,
                    records,
                    BlockNoise::NONE,
                    bytemuck::cast_slice_mut(scales),
                );
                items
            }
            _ => {
                let (pairs, sign) = (&mut self.pairs[..items], signs(definition)[1]);
                self.widen.run_cached(
                    items,
                    records,
                    BlockNoise::NONE,
                    bytemuck::cast_slice_mut(pairs),
                );
                for ((scale, offset), pair) in
                    scales.iter_mut().zip(offsets).zip(pairs.as_chunks::<2>().0)
                {
                    (*scale, *offset) = (pair[0], pair[1] * sign);
                }
                items / 2
            }
        };
        [&self.scales[..count], self.offsets.get(..count).unwrap_or_default()]
    }
}

pub(super) fn read_multiples(
    isa: Isa,
    definition: Definition,
    records: &[u8],
    outputs: [&mut [f32]; 2],
) {
    let Scales::Multiples { groups, bits, least } = definition.scales else { return };
    let (parts, signs) = (parts(definition), signs(definition));
    dispatch!(isa, _simd => {
        let mut multiples = [0; 2 * MOST_GROUPS];
        for (block, record) in records.chunks_exact(definition.record_len()).enumerate() {
            let (units, packed) = record.split_at(parts * size_of::<F16>());
            fields::unpack(bits, packed, &mut multiples);
            for (part, &unit) in units.as_chunks().0.iter().enumerate() {
                let unit = F16::from_le_bytes(unit).to_f32() * signs[part];
                let own = outputs[part][block * groups..][..groups].as_chunks_mut::<8>().0;
                for (own, fields) in own.iter_mut().zip(multiples[part * groups..].as_chunks::<8>().0) {
                    *own = fields.map(|field| unit * (i32::from(field) + i32::from(least)) as f32);
                }
            }
        }
    });
}

/// Fills `records` with what a search has `found`.
pub(super) fn write(
    isa: Isa,
    definition: Definition,
    found: &[Factors<'_>; 2],
    records: &mut [u8],
) {
    let (parts, signs, dtype) = (parts(definition), signs(definition), definition.scales.dtype());
    let records = records.chunks_exact_mut(dtype.bytes(definition.record_len())).enumerate();
    let unit = move |block: usize, part: usize| match found[part].units[block] {
        // A block that is not finite has NaN for its scale, and nothing else.
        unit if unit.is_nan() => [f32::NAN, 0.0][part],
        unit => unit * signs[part] + 0.0,
    };
    dispatch!(isa, _simd => for (block, record) in records {
        if dtype == DType::F32 {
            record.copy_from_slice(&unit(block, 0).to_le_bytes());
            continue;
        }
        let (units, packed) = record.split_at_mut(parts * size_of::<F16>());
        for (part, bytes) in units.as_chunks_mut().0.iter_mut().enumerate() {
            *bytes = F16::from_f32(unit(block, part)).to_le_bytes();
        }
        if let Scales::Multiples { groups, bits, least } = definition.scales {
            let mut multiples = [0; 2 * MOST_GROUPS];
            for (fields, Factors { multiples, .. }) in multiples.chunks_mut(groups).zip(&found[..parts]) {
                for (field, multiple) in fields.iter_mut().zip(&multiples[block * groups..]) {
                    *field = (multiple - i32::from(least)) as u8;
                }
            }
            fields::pack(bits, &multiples, packed);
        }
    });
}
