//! Dequantizing to 16-bit floats by looking up the first 16 codes of each group.
//!
//! Those are all that FP4 has. In e4m3 they are the subnormals and the first binade, and each later
//! binade only raises the exponent of a bf16 result.

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use super::is_safe_divisor;
use crate::dtype::DType;
use crate::kernel::decode::unpack_nibbles;
use crate::kernel::step::{Inputs, Loop, Step, Widths};
use crate::kernel::table::every_scale;
use crate::kernel::{BlockNoise, Io, Kernel, Operand, Recipe, SCALE_RUN, Table};
use crate::simd::{Input, Output, Width, each, load, look_up_in_blocks, pack, rarely};

/// A row for each scale: the lower bytes of its results, and then the upper ones.
#[repr(align(32))]
pub(crate) struct GroupTable([[[u8; 16]; 2]; Self::ROWS]);

impl GroupTable {
    pub const ROWS: usize = 256;

    /// Whether a table would be right for `recipe`, and worth making for `len` elements.
    pub fn serves(recipe: &Recipe, len: usize) -> bool {
        const WORTH_MAKING: usize = 1 << 15;
        let has_types = match recipe.source {
            DType::E2M1Packed => recipe.target.bits() == 16,
            source => (source, recipe.target) == (DType::E4M3, DType::Bf16),
        };
        let has_scales =
            recipe.second.is_some_and(|second| matches!(second.operand, Operand::Scales(_)));
        len >= WORTH_MAKING && has_types && has_scales && recipe.is_nearest_even()
    }

    /// Whether the row of this scale is right for e4m3, because no result leaves bf16's normal range.
    #[inline]
    pub fn holds_e4m3(scale: f32) -> bool {
        is_safe_divisor(scale.abs())
    }

    /// A table that is yet to be [filled](Self::fill).
    #[inline(never)]
    pub fn empty() -> Box<Self> {
        Box::new(Self([[[0; 16]; 2]; _]))
    }

    /// The table of `recipe` with a row for each code of `scale_dtype`, a float in a byte.
    #[inline(never)]
    pub fn of_every_scale(recipe: &Recipe, scale_dtype: DType) -> Box<Self> {
        let mut table = Self::empty();
        table.fill(&Kernel::new(recipe), 0, &every_scale(recipe.isa, scale_dtype));
        table
    }

    /// Fills the rows from `first` on with what `kernel` gives beside each f32 of `scales`.
    pub fn fill(&mut self, kernel: &Kernel<'_>, first: usize, scales: &[u8]) {
        const AT_ONCE: usize = 32;
        const IN_WIDEST_STEP: usize = 4;
        const PACKED: [u64; AT_ONCE] = [0xfedc_ba98_7654_3210; _];
        const UNPACKED: [u128; AT_ONCE] = [0x0f0e_0d0c_0b0a_0908_0706_0504_0302_0100; _];
        let codes: &[u8] = match kernel.source.is_packed() {
            true => bytemuck::cast_slice(&PACKED),
            false => bytemuck::cast_slice(&UNPACKED),
        };
        for (rows, scales) in self.0[first..].chunks_mut(AT_ONCE).zip(scales.chunks(4 * AT_ONCE)) {
            let (mut padded, mut results) = ([0; 4 * AT_ONCE], [[0u16; 16]; AT_ONCE]);
            padded[..scales.len()].copy_from_slice(scales);
            let inputs = [codes, &padded].map(Input::cached);
            let output = Output::cached(bytemuck::cast_slice_mut(&mut results));
            let count = scales.len() / 4;
            let len = SCALE_RUN * count.next_multiple_of(IN_WIDEST_STEP);
            kernel.run(Io::new(len, &inputs, BlockNoise::NONE, output));
            for (row, results) in rows.iter_mut().zip(&results[..count]) {
                *row = [0, 8].map(|shift| results.map(|result| (result >> shift) as u8));
            }
        }
    }

    /// The kernel that looks up what `kernel` computes. Its second input has the number of a row
    /// for each `SCALE_RUN` elements.
    pub fn instead_of(&self, kernel: &Kernel<'_>) -> Kernel<'_> {
        let steps = if kernel.source.is_packed() { Loop::of::<Fp4>() } else { Loop::of::<E4M3>() };
        Kernel { table: Table::Groups(self), steps, ..*kernel }
    }

    /// The results of a step of `codes` below 16.
    #[cfg_attr(optimized, inline(always))]
    fn look_up<S: Simd>(&self, codes: S::u8s, rows: Input<'_>) -> [S::i16s; 2] {
        let numbers = &rows.bytes[..S::u8s::LEN / SCALE_RUN];
        // A group is the 16 bytes within which a shuffle works, so each has a table of its own.
        let [lower, upper] = each!(plane in 2 => {
            let mut rows = codes;
            for (row, &number) in rows.as_mut_slice().as_chunks_mut().0.iter_mut().zip(numbers) {
                *row = self.0[usize::from(number)][plane];
            }
            look_up_in_blocks::<S>(rows, codes)
        });
        join::<S>(lower, upper)
    }
}

/// The 16-bit lanes with these bytes, in the order of memory.
#[cfg_attr(optimized, inline(always))]
fn join<S: Simd>(lower: S::u8s, upper: S::u8s) -> [S::i16s; 2] {
    let [lower, upper] =
        each!(i in 2 => pack::words_from_memory::<S>([lower, upper][i].bitcast()).bitcast());
    pack::join_bytes::<S>(lower, upper)
}

const fn widths(bits: usize) -> Widths {
    let inputs = [Width::of_bits(bits), Width::per_scale_run(1), Width::NONE];
    Widths { inputs, output: Width::of_bits(16) }
}

struct Fp4;

impl Step for Fp4 {
    #[inline(always)]
    fn widths(_: &Kernel<'_>) -> Widths {
        widths(4)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let Table::Groups(table) = kernel.table else { return };
        out.store(simd, table.look_up::<S>(unpack_nibbles(simd, inputs[0]), inputs[1]));
    }
}

struct E4M3;

impl Step for E4M3 {
    #[inline(always)]
    fn widths(_: &Kernel<'_>) -> Widths {
        widths(8)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        const FRACTION: u8 = Format::E4M3.fraction_mask() as u8;
        const MAGNITUDE: u8 = Format::E4M3.magnitude_mask() as u8;
        /// The sign of a bf16, and as many bits of its exponent as e4m3 has.
        const SIGN_AND_EXPONENT: i16 = 0x8780u16 as i16;
        let Table::Groups(table) = kernel.table else { return };
        let codes: S::u8s = load(simd, inputs[0].step::<S>(8), 0);
        let magnitudes = codes & MAGNITUDE;
        let lowered = magnitudes.min((codes & FRACTION) | (FRACTION + 1));
        let (products, rest) = (
            table.look_up::<S>(lowered, inputs[1]),
            join::<S>(S::u8s::splat(simd, 0), codes - lowered),
        );
        // The rest of a code is its sign and the binades that it lies higher.
        let mut results = each!(i in 2 => products[i] + ((rest[i] >> 4) & SIGN_AND_EXPONENT));
        let nan = magnitudes.simd_eq(MAGNITUDE);
        if nan.any_true() {
            rarely();
            let nan = nan.to_vector().cast_unsigned();
            let (nan, code) = (join::<S>(nan, nan), const { Format::BF16.nan_code() } as i16);
            results = each!(i in 2 => (results[i] & !nan[i]) | (nan[i] & code));
        }
        out.store(simd, results);
    }
}
