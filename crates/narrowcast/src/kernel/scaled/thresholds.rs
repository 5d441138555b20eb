//! Quantizing 16-bit floats to FP4 by comparison alone.
//!
//! FP4 has eight magnitudes, so a scale has seven thresholds, and an element's code is the number of
//! those that its magnitude exceeds. The codes of 16-bit floats compare as their values do.

use fearless_simd::prelude::*;
use narrowcast_core::{Format, Rounding};

use crate::dtype::DType;
use crate::kernel::encode::store_bytes;
use crate::kernel::step::{Inputs, Step, Widths};
use crate::kernel::table::every_scale;
use crate::kernel::{BlockNoise, Factor, Io, Kernel, Operand, Operation, Recipe, SCALE_RUN, Table};
use crate::simd::{Input, Output, Width, each, load, pack};

/// For each code of a scale, the largest magnitudes that round to each of the first seven elements.
#[repr(align(16))]
pub(crate) struct Thresholds([[i16; 8]; 256]);

impl Thresholds {
    /// Whether thresholds would be right for a recipe that divides by scales of `scale_dtype`, and
    /// worth making for `len` elements.
    pub fn serve(recipe: &Recipe, scale_dtype: DType, len: usize) -> bool {
        const WORTH_MAKING: usize = 1 << 17;
        // Without a shuffle, the search is slower than dividing.
        len >= WORTH_MAKING
            && !recipe.isa.is_scalar()
            && (recipe.source.bits(), scale_dtype.bits(), recipe.target)
                == (16, 8, DType::E2M1Packed)
            && recipe.is_nearest_even()
            && recipe.second.is_some_and(|second| matches!(second.operand, Operand::Scales(_)))
    }

    #[inline(never)]
    pub fn new(recipe: &Recipe, scale_dtype: DType, global: f32) -> Box<Self> {
        // The values halfway between elements, as bf16, in a group for each scale.
        let halfway = |code: usize| {
            let [low, high] = [code, code + 1].map(|code| Format::E2M1.decode(code as u64 % 8));
            (((low + high) as f32 / 2.0).to_bits() >> 16) as u16
        };
        let midpoints = vec![std::array::from_fn::<u16, SCALE_RUN, _>(halfway); 256];
        let scales = every_scale(recipe.isa, scale_dtype);
        let inputs = [bytemuck::cast_slice(&midpoints), &scales[..]].map(Input::cached);
        let scaled = Recipe::cast(recipe.isa, DType::Bf16, recipe.source).with(
            Operation::Divide,
            Operand::Scales(scale_dtype),
            Factor::Last(global),
        );
        let [below, above] = [Rounding::Down, Rounding::Up].map(|rounding| {
            let mut codes = vec![[0i16; SCALE_RUN]; 256];
            let output = Output::cached(bytemuck::cast_slice_mut(&mut codes));
            let io = Io::new(SCALE_RUN * 256, &inputs, BlockNoise::NONE, output);
            Kernel::new(&Recipe { rounding, ..scaled }).run(io);
            codes
        });
        let mut thresholds = Box::new(Self([[0; 8]; 256]));
        for (row, (below, above)) in thresholds.0.iter_mut().zip(below.iter().zip(&above)) {
            // A tie stays with an even code, and leaves an odd one.
            *row = std::array::from_fn(|code| {
                if code % 2 == 0 { below[code] } else { above[code].wrapping_sub(1) }
            });
        }
        thresholds
    }

    /// The kernel for `recipe`, which these were made for. Its second input has the code of a scale
    /// for each `SCALE_RUN` elements. What it gives beside NaN means nothing.
    pub fn kernel(&self, recipe: &Recipe) -> Kernel<'_> {
        Kernel { table: Table::Thresholds(self), ..Kernel::with::<Self>(recipe) }
    }
}

impl Step for Thresholds {
    #[inline(always)]
    fn widths(_: &Kernel<'_>) -> Widths {
        let inputs = [Width::of_bits(16), Width::per_scale_run(1), Width::NONE];
        Widths { inputs, output: Width::of_bits(4) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let Table::Thresholds(table) = kernel.table else { return };
        let (bytes, scales) =
            (inputs[0].step::<S>(16), &inputs[1].bytes[..S::u8s::LEN / SCALE_RUN]);
        // A shuffle works within 16 bytes, which hold a group's thresholds, or half of its elements.
        let mut rows = S::i16s::splat(simd, 0);
        for (row, &scale) in rows.as_mut_slice().as_chunks_mut().0.iter_mut().zip(scales) {
            *row = table.0[usize::from(scale)];
        }
        let [low, high]: [S::i16s; 2] = each!(i in 2 => load(simd, bytes, i));
        let values = [pack::even_blocks::<S>(low, high), pack::odd_blocks::<S>(low, high)];
        let [low, high] = each!(half in 2 => {
            // A binary search. Each lane of `places` has the numbers of a threshold's two bytes.
            let (magnitudes, mut places) = (values[half] & i16::MAX, S::i16s::splat(simd, 0x0706));
            for distance in [2 * 0x0202, 0x0202] {
                let beyond = magnitudes.simd_gt(rows.swizzle_dyn_within_blocks(places.to_bytes()));
                places = places - distance + (beyond.to_vector() & (2 * distance));
            }
            let beyond = magnitudes.simd_gt(rows.swizzle_dyn_within_blocks(places.to_bytes()));
            ((places >> 9) - beyond.to_vector()) | ((values[half] >> 12) & Format::E2M1.sign_mask() as i16)
        });
        store_bytes(simd, Width::of_bits(4), pack::bytes::<S>(low, high), out);
    }
}
