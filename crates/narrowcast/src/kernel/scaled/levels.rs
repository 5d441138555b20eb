//! Codes that count whole numbers or the entries of a table.

use fearless_simd::prelude::*;

use super::fields;
use crate::kernel::SCALE_RUN;
use crate::kernel::integer::ROUNDS_TO_INTEGER as ROUNDER;
use crate::simd::{Isa, dispatch, each, look_up_nibbles, pack};

/// The values that a field stands for, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Levels {
    /// Consecutive whole numbers.
    Integers {
        /// The width of a field.
        bits: u32,
        /// The first of them.
        least: i8,
    },
    /// Uneven levels, listed in full.
    Table(&'static [i8; 16]),
}

impl Levels {
    /// The width of a field.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Integers { bits, .. } => bits,
            Self::Table(_) => 4,
        }
    }

    /// The highest field.
    pub const fn last(self) -> u8 {
        u8::MAX >> (8 - self.bits())
    }

    /// What `field` stands for.
    pub const fn level(self, field: u8) -> i8 {
        match self {
            Self::Integers { least, .. } => least.wrapping_add_unsigned(field),
            Self::Table(table) => table[field as usize],
        }
    }

    /// The lowest and the highest level.
    pub(crate) fn range(self) -> [f32; 2] {
        [0, self.last()].map(|field| self.level(field).into())
    }

    /// Starts `levels`, which has whole vectors, with the i8 levels of the `packed` fields.
    pub(crate) fn decode(self, isa: Isa, packed: &[u8], levels: &mut [u8]) {
        dispatch!(isa, simd => self.decode_all(simd, packed, levels));
    }

    #[cfg_attr(optimized, inline(always))]
    fn decode_all<S: Simd>(self, simd: S, packed: &[u8], levels: &mut [u8]) {
        fields::unpack(self.bits(), packed, levels);
        for levels in levels.chunks_exact_mut(S::u8s::LEN) {
            let fields = S::u8s::from_slice(simd, levels);
            match self {
                Self::Integers { least, .. } => fields + least.cast_unsigned(),
                Self::Table(table) => look_up_nibbles(simd, bytemuck::cast_ref(table), fields),
            }
            .store_slice(levels);
        }
    }

    /// Fills `fields`, which has whole vectors, with those nearest to each exact
    /// `(value - offset) / scale`. There is a scale and an offset for each `SCALE_RUN` values. A scale
    /// is zero or a [safe divisor](super::is_safe_divisor), and beside an offset it has at most 17 bits.
    pub(crate) fn encode(self, isa: Isa, values: &[f32], groups: [&[f32]; 2], fields: &mut [u8]) {
        dispatch!(isa, simd => self.encode_all(simd, values, groups, fields));
    }

    #[cfg_attr(optimized, inline(always))]
    fn encode_all<S: Simd>(
        self,
        simd: S,
        values: &[f32],
        [scales, offsets]: [&[f32]; 2],
        fields: &mut [u8],
    ) {
        let (step, lanes, range) = (S::u8s::LEN, S::f32s::LEN, self.range());
        let steps = values.chunks_exact(step).zip(fields.chunks_exact_mut(step));
        let groups =
            scales.chunks_exact(step / SCALE_RUN).zip(offsets.chunks_exact(step / SCALE_RUN));
        for ((values, fields), (scales, offsets)) in steps.zip(groups) {
            let quarters = each!(i in 4 => {
                let value = S::f32s::from_slice(simd, &values[i * lanes..][..lanes]);
                let run = i * lanes / SCALE_RUN;
                quarters_to_odd::<S>(value, scales[run], offsets[run], range)
            });
            let [low, high] = each!(half in 2 => {
                self.nearest::<S>(pack::words::<S>(quarters[2 * half], quarters[2 * half + 1]))
            });
            pack::bytes_to_memory::<S>(pack::bytes::<S>(low, high)).store_slice(fields);
        }
    }

    /// The fields of the levels nearest to these quarters. A tie goes to an even field.
    #[cfg_attr(optimized, inline(always))]
    fn nearest<S: Simd>(self, quarters: S::i16s) -> S::i16s {
        match self {
            Self::Integers { least, .. } => {
                let quarters = quarters - 4 * i16::from(least);
                ((quarters + 1 + ((quarters >> 2) & 1)) >> 2).min(i16::from(self.last()))
            }
            Self::Table(table) => {
                let mut fields = S::i16s::splat(quarters.token(), 0);
                for below in 0..15 {
                    let tie = 2 * (i16::from(table[below]) + i16::from(table[below + 1]));
                    fields -= quarters.simd_gt(tie - (below % 2) as i16).to_vector();
                }
                fields
            }
        }
    }
}

/// Four times the exact `(value - offset) / scale` within a range, rounded to an odd whole number
/// unless it is whole and even. Under a scale of zero, it is zero.
#[cfg_attr(optimized, inline(always))]
fn quarters_to_odd<S: Simd>(value: S::f32s, scale: f32, offset: f32, range: [f32; 2]) -> S::i32s {
    let simd = value.token();
    let (scale, offset) = (S::f32s::splat(simd, scale), S::f32s::splat(simd, offset));
    let difference = value - offset;
    let taken = value - difference;
    let lost = (value - (difference + taken)) + (taken - offset);
    // The estimate picks the nearest half, and the sign of the exact remainder the side of it.
    let half = scale * 0.5;
    let halves = (difference / half).max(2.0 * range[0]).min(2.0 * range[1]) + ROUNDER;
    let remainder = (-half).mul_add_precise(halves - ROUNDER, difference) + lost;
    let is_negative = scale.bitcast::<S::i32s>() >> 31;
    let side = (pack::signum::<S>((remainder + 0.0).bitcast()) ^ is_negative) - is_negative;
    let quarters = ((halves.bitcast::<S::i32s>() - ROUNDER.to_bits() as i32) << 1) + side;
    scale.simd_eq(0.0).select(S::i32s::splat(simd, 0), quarters)
}
