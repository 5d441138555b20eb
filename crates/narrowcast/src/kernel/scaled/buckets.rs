//! Quantizing bf16 to e4m3 without leaving 16-bit lanes.
//!
//! Under one scale, the result rises eight times within each binade of bf16, always at the same
//! fractions. Those lie at least eight bf16 values apart, so a bucket of eight neighbours has at most
//! one rise. An addend for each bucket moves that rise to a multiple of 16, and dividing by 16 then
//! gives the e4m3 code.

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use super::is_safe_divisor;
use super::quotient::{ANY, Quotient};
use crate::dtype::DType;
use crate::kernel::step::{Inputs, Loop, Step, Widths};
use crate::kernel::table::every_scale;
use crate::kernel::{Kernel, Recipe, SCALE_RUN, Table};
use crate::simd::{
    Input, Isa, Output, Width, dispatch, each, load, look_up_wide_nibbles, pack, rarely,
};

/// What is added to codes, so that five binades below the normal ones can be told from zero.
const RAISED: u8 = 40;

#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Row {
    addends: [u8; 16],
    /// A surplus in all addends, which is subtracted afterwards. Two copies make the quickest load.
    excess: [u16; 2],
    scale: f32,
}

/// A row for each of some scales.
pub(crate) struct Buckets([Row; Self::ROWS]);

impl Buckets {
    pub const ROWS: usize = 256;

    /// The elements that must share each scale, or a multiple of them.
    pub const RUN: usize = 2 * SCALE_RUN;

    /// Whether buckets would be right for `recipe`, and worth making for `len` elements.
    pub fn serve(recipe: &Recipe, len: usize) -> bool {
        const WORTH_MAKING: usize = 1 << 16;
        len >= WORTH_MAKING
            && (recipe.source, recipe.target) == (DType::Bf16, DType::E4M3)
            && recipe.is_nearest_even()
    }

    /// Rows that are yet to be [filled](Self::fill).
    #[inline(never)]
    pub fn empty() -> Box<Self> {
        Box::new(Self([Row { addends: [0; _], excess: [0; _], scale: 0.0 }; _]))
    }

    /// A row for each code of e8m0.
    pub fn of_every_power(isa: Isa) -> Box<Self> {
        let mut buckets = Self::empty();
        buckets.fill(isa, 0, &bytemuck::cast::<_, [f32; 256]>(every_scale(isa, DType::E8M0)));
        buckets
    }

    /// Gives the rows from `first` on these scales. Only those of [safe divisors](is_safe_divisor) work.
    pub fn fill(&mut self, isa: Isa, first: usize, scales: &[f32]) {
        let rows = &mut self.0[first..];
        dispatch!(isa, _simd => for (row, &scale) in rows.iter_mut().zip(scales) {
            if row.scale != scale && is_safe_divisor(scale) {
                *row = Row::new(scale);
            }
        });
    }

    /// The kernel that gives what [`Kernel::quotient`] does. Its second input has the number of a
    /// row for each `SCALE_RUN` elements.
    pub fn instead_of(&self, quotient: &Kernel<'_>) -> Kernel<'_> {
        Kernel { table: Table::Buckets(self), steps: Loop::of::<Self>(), ..*quotient }
    }
}

impl Row {
    #[inline(always)]
    fn new(scale: f32) -> Self {
        const DROPPED: u32 = Format::F64.fraction_bits() - Format::BF16.fraction_bits();
        const REBIAS: u64 = ((Format::F64.bias() - Format::BF16.bias()) as u64) << 7;
        const TWO: i16 = ((Format::E4M3.bias() + 1) << 3) as i16;
        // The first bf16 whose quotient rounds to each e4m3 value above 1, up to 2. A tie goes to even.
        let firsts = each!(i in 8 => {
            let tie = f64::from(scale) * ((17 + 2 * i) as f64 / 16.0);
            (((tie.to_bits() - i as u64 % 2) >> DROPPED) + 1 - REBIAS) as i16
        });
        // Counting the rises up to a bucket's last value gives that value's result. Its addend then
        // puts the latest rise, or else the bucket's first value, at 16 times that result.
        let mut addends = [0; 16];
        for (addend, last) in addends.iter_mut().zip((7..).step_by(8)) {
            let (mut code, mut since_rise) = (TWO + i16::from(RAISED), 7);
            for first in firsts {
                code += (last - first) >> 7;
                since_rise = since_rise.min((last - first) & 127);
            }
            *addend = 16 * code - last + since_rise;
        }
        let excess = 128 - addends[0];
        Self { addends: addends.map(|x| (x + excess) as u8), excess: [excess as u16; 2], scale }
    }
}

impl Step for Buckets {
    #[inline(always)]
    fn widths(_: &Kernel<'_>) -> Widths {
        let inputs = [Width::of_bits(16), Width::per_scale_run(1), Width::NONE];
        Widths { inputs, output: Width::of_bits(8) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        const LEAST_NORMAL: u8 = Format::E4M3.fraction_mask() as u8 + 1;
        let Table::Buckets(table) = kernel.table else { return };
        let (bytes, numbers) =
            (inputs[0].step::<S>(16), &inputs[1].bytes[..S::u8s::LEN / SCALE_RUN]);
        let rows = each!(half in 2 => &table.0[usize::from(numbers[half * numbers.len() / 2])]);
        let values: [S::i16s; 2] = each!(half in 2 => load(simd, bytes, half));
        let [low, high] = each!(half in 2 => {
            let magnitudes = (values[half] & i16::MAX).cast_unsigned();
            let addends = look_up_wide_nibbles::<S>(&rows[half].addends, (magnitudes >> 3) & 0xf);
            let excess = S::u32s::splat(simd, bytemuck::must_cast(rows[half].excess));
            ((magnitudes + addends).saturating_sub(excess.bitcast::<S::u16s>()) >> 4).cast_signed()
        });
        let raised = pack::bytes::<S>(low, high);
        // Subnormal results have other ties, and what is not finite saturates the byte.
        if ((raised - 1).simd_lt(RAISED + LEAST_NORMAL - 1) | raised.simd_eq(u8::MAX)).any_true() {
            rarely();
            let scales = each!(i in 4 => rows[(2 * i / numbers.len()).min(1)].scale);
            let lanes = [scales, each!(i in 4 => scales[i].recip())];
            let [scales, inverses] =
                each!(i in 2 => Input::cached(bytemuck::cast_slice(&lanes[i])));
            return Quotient::<ANY>::step(simd, kernel, [inputs[0], scales, inverses], &[], out);
        }
        let magnitudes = raised.saturating_sub(RAISED).min(const { Format::E4M3.max_code() } as u8);
        let signs = pack::signed_bytes::<S>(values[0], values[1]).cast_unsigned() & 0x80;
        let codes = pack::words_to_memory::<S>((magnitudes | signs).bitcast());
        out.store(simd, [codes]);
    }
}
