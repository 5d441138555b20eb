//! Rows of codes with their scales, as f32 lanes.

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use crate::dtype::DType;
use crate::kernel::decode::{
    Decode, Decoder, FP4_AS_BF16, FromAny, FromE4M3AsF16, FromInteger, from_nibbles, unpack_nibbles,
};
use crate::kernel::scaled::Levels;
use crate::kernel::{Operand, SCALE_RUN};
use crate::simd::{Input, Singles, each, load, look_up_nibbles};

/// The scales that must follow the last row's, for its last step to read.
pub(crate) const SPARE_SCALES: usize = 4;

/// The codes that have a loop of their own.
pub(super) type CodeKind = u8;
pub(super) const BYTES: CodeKind = 0;
pub(super) const E4M3: CodeKind = 1;
pub(super) const NIBBLES: CodeKind = 2;
pub(super) const OTHER: CodeKind = 3;

/// Calls `$function::<_, KIND>` for the kind of `$codes`.
macro_rules! by_kind {
    ($codes:expr, $function:ident $arguments:tt) => {{
        use $crate::kernel::estimate::rows::{BYTES, E4M3, NIBBLES, OTHER};
        match $codes.kind {
            BYTES => $function::<_, BYTES> $arguments,
            E4M3 => $function::<_, E4M3> $arguments,
            NIBBLES => $function::<_, NIBBLES> $arguments,
            _ => $function::<_, OTHER> $arguments,
        }
    }};
}
pub(super) use by_kind;

/// How to read the codes of rows.
#[derive(Clone, Copy)]
pub(crate) struct RowCodes {
    pub(super) kind: CodeKind,
    decoder: Decoder,
    /// The lower and the upper bytes of each nibble's value as bf16.
    nibbles: [[u8; 16]; 2],
    /// Twice each nibble's value if `is_doubled`, as i8.
    levels: [u8; 16],
    is_doubled: bool,
    /// What a 1 in the lanes is worth.
    pub(super) unit: f32,
    /// No finite code gives more than this in the lanes. The kind `OTHER` has no useful bound.
    pub(super) largest: f32,
}

impl RowCodes {
    pub fn of(dtype: DType) -> Self {
        let (kind, unit, largest) = match dtype {
            DType::I8 => (BYTES, 1.0, 128.0),
            DType::E4M3 => (E4M3, 256.0, Format::E4M3.max_value() as f32 / 256.0),
            DType::E2M1Packed => (NIBBLES, 1.0, Format::E2M1.max_value() as f32),
            _ => (OTHER, 1.0, f32::INFINITY),
        };
        const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
        Self {
            kind,
            decoder: Decoder::new(Operand::Run(dtype)),
            nibbles: FP4_AS_BF16,
            levels: DOUBLED.map(i8::cast_unsigned),
            is_doubled: kind == NIBBLES,
            unit,
            largest,
        }
    }

    /// Fields of 4 bits.
    pub fn of_nibbles(levels: Levels) -> Self {
        let byte = |field: usize, place: usize| {
            f32::from(levels.level(field as u8)).to_le_bytes()[2 + place]
        };
        let [least, greatest] = levels.range();
        Self {
            nibbles: [0, 1].map(|place| std::array::from_fn(|field| byte(field, place))),
            levels: std::array::from_fn(|field| levels.level(field as u8).cast_unsigned()),
            is_doubled: false,
            largest: greatest.max(-least),
            ..Self::of(DType::E2M1Packed)
        }
    }

    /// What a 1 is worth in the result of [`Row::next_bytes`], for the codes that have such a form.
    pub(super) fn byte_unit(&self) -> Option<f64> {
        matches!(self.kind, BYTES | NIBBLES).then_some(if self.is_doubled { 0.5 } else { 1.0 })
    }

    /// The bytes of `count` codes.
    pub fn bytes(&self, count: usize) -> usize {
        FromAny::width(&self.decoder).bytes(count)
    }
}

/// Rows whose values are codes times scales. Each can be read to the end of its last step.
#[derive(Clone, Copy)]
pub(crate) struct CodedRows<'a> {
    pub codes: RowCodes,
    pub input: Input<'a>,
    pub count: usize,
    pub columns: usize,
    /// Those of each row in turn, and then `SPARE_SCALES` more.
    pub scales: &'a [f32],
    /// 0 if all rows have the first scale.
    pub scales_per_row: usize,
    /// The consecutive elements that share a scale: a power of two from 16 on.
    pub group: usize,
}

impl<'a> CodedRows<'a> {
    /// Rows without scales.
    pub fn plain(codes: RowCodes, input: Input<'a>, [count, columns]: [usize; 2]) -> Self {
        let (scales, group) = (&[1.0; 1 + SPARE_SCALES], 1 << (usize::BITS - 1));
        Self { codes, input, count, columns, scales, scales_per_row: 0, group }
    }

    #[inline(always)]
    pub(super) fn row(&self, index: usize) -> Row<'_> {
        let bytes = &self.input.bytes[index * self.codes.bytes(self.columns)..];
        let scales = &self.scales[index * self.scales_per_row..];
        let shift = self.group.trailing_zeros() % usize::BITS;
        Row { codes: &self.codes, input: Input { bytes, ..self.input }, scales, shift }
    }
}

/// What is left of a row.
pub(super) struct Row<'a> {
    codes: &'a RowCodes,
    input: Input<'a>,
    /// Those of the whole row.
    scales: &'a [f32],
    shift: u32,
}

impl Row<'_> {
    /// The codes of the next step, in their unit. Beyond the row they may be anything.
    #[cfg_attr(optimized, inline(always))]
    pub fn next<S: Simd, const KIND: CodeKind>(&mut self, simd: S) -> Singles<S> {
        let (RowCodes { decoder, nibbles, .. }, input, step) =
            (self.codes, self.input, S::u8s::LEN);
        let (codes, bytes) = match KIND {
            BYTES => (FromInteger::<i8>::load(simd, decoder, input), step),
            E4M3 => (FromE4M3AsF16::load(simd, decoder, input), step),
            NIBBLES => (from_nibbles(simd, nibbles, unpack_nibbles(simd, input)), step / 2),
            _ => (FromAny::load(simd, decoder, input), self.codes.bytes(step)),
        };
        self.input.bytes = &input.bytes[bytes..];
        codes
    }

    /// The codes of the next step as i8, for the kinds `BYTES` and `NIBBLES`.
    #[cfg_attr(optimized, inline(always))]
    pub fn next_bytes<S: Simd, const KIND: CodeKind>(&mut self, simd: S) -> S::u8s {
        let (input, step) = (self.input, S::u8s::LEN);
        let (codes, bytes) = match KIND {
            BYTES => (load(simd, input.step::<S>(8), 0), step),
            _ => (look_up_nibbles(simd, &self.codes.levels, unpack_nibbles(simd, input)), step / 2),
        };
        self.input.bytes = &input.bytes[bytes..];
        codes
    }

    /// The scales from that of the step at `column` on.
    #[inline(always)]
    pub fn scales(&self, column: usize) -> &[f32; SPARE_SCALES] {
        let first = column >> self.shift;
        &self.scales[first..first + SPARE_SCALES].as_chunks().0[0]
    }

    /// The `codes` of the step at `column` times their scales, rounded to f32.
    #[cfg_attr(optimized, inline(always))]
    pub fn scaled<S: Simd>(&self, codes: Singles<S>, column: usize) -> Singles<S> {
        let scales = self.scales(column);
        each!(i in 4 => codes[i] * scales[((i * S::f32s::LEN / SCALE_RUN * SCALE_RUN) >> self.shift) % SPARE_SCALES])
    }
}
