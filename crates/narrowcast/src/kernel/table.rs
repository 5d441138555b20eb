//! Functions of so few codes that a table holds all their results.

use fearless_simd::prelude::*;
use narrowcast_core::Rounding;

use super::decode::{Decode, FromAny, unpack_nibbles};
use super::encode::{Encode, ToAny, store_bytes};
use super::select::{normalises_plane, scales_pixels};
use super::single::InF32;
use super::step::{Inputs, Step, Widths};
use super::{BlockNoise, Kernel, Operand, Recipe, Table};
use crate::dtype::DType;
use crate::simd::{ByteTable, Isa, Output, Width, each, load, look_up_words, pack};

/// The codes of a 16-bit type.
pub(crate) const WORD_CODES: usize = 1 << 16;

/// The codes 0 to 255.
pub(crate) const EVERY_BYTE: [u8; 256] = {
    let (mut codes, mut index) = ([0; 256], 0);
    while index < 256 {
        codes[index] = index as u8;
        index += 1;
    }
    codes
};

/// The bytes of the f32 values of every code of `dtype`, a float in a byte.
pub(super) fn every_scale(isa: Isa, dtype: DType) -> [u8; 4 * 256] {
    every_result(&Recipe::cast(isa, dtype, DType::F32))
}

/// The results of a recipe for each of the 256 codes of its one run.
fn every_result(recipe: &Recipe) -> [u8; 4 * 256] {
    let (source, target) = (unpacked(recipe.source), unpacked(recipe.target));
    let (kernel, mut results) = (Kernel::new(&Recipe { source, target, ..*recipe }), [0; _]);
    kernel.run_cached(256, &EVERY_BYTE, BlockNoise::NONE, &mut results);
    results
}

fn unpacked(dtype: DType) -> DType {
    if dtype.is_packed() { DType::E2M1 } else { dtype }
}

/// The results of a recipe for each code of its one run, which has at most a byte for an element.
pub(crate) struct CodeTable {
    /// The lower bytes of the results, and the upper ones if they have two.
    planes: [ByteTable; 2],
    /// The bits of a code that count.
    bits: u32,
}

impl CodeTable {
    /// Whether a table would be right for `recipe`, and worth making for `len` elements.
    #[inline]
    pub fn serves(recipe: &Recipe, len: usize) -> bool {
        Self::takes([recipe.source, recipe.target], recipe.rounding, len)
            && recipe.second.is_none_or(|second| !second.operand.is_run())
            && !recipe.addend.is_some_and(Operand::is_run)
            // With vectors under 64 bytes, a plain cast is quicker than looking up two whole
            // tables.
            && (recipe.isa.vector_bytes() == 64
                || recipe.target.bits() <= 8
                || recipe.second.is_some()
                || Self::code_bits(recipe.source) < 8)
    }

    /// The same as far as the types, the mode and the length decide it.
    #[inline]
    pub fn takes([source, target]: [DType; 2], rounding: Rounding, len: usize) -> bool {
        const WORTH_MAKING: usize = 1 << 13;
        len >= WORTH_MAKING
            && source.bits() <= 8
            && target.bits() <= 16
            && !matches!(rounding, Rounding::Stochastic { .. })
    }

    fn code_bits(source: DType) -> u32 {
        source.format().map_or(8, |format| format.bits())
    }

    fn new(recipe: &Recipe, results: &[u8; 4 * 256]) -> Self {
        let unit = unpacked(recipe.target).unit();
        let plane = |byte| std::array::from_fn(|code| results[code * unit + byte]);
        let planes = [0, 1].map(|byte| ByteTable::new(recipe.isa, plane(byte)));
        Self { planes, bits: Self::code_bits(recipe.source) }
    }
}

/// The quickest way to compute a recipe that [`CodeTable::serves`].
#[allow(clippy::large_enum_variant, reason = "a call keeps one, on its stack")]
pub(crate) enum ByteFunction {
    Table(CodeTable),
    RoundedTwice(Recipe),
}

impl ByteFunction {
    /// With vectors under 64 bytes, plain f32 arithmetic on pixels is quicker than two whole
    /// tables. It rounds twice, so it is used only if all 256 pixels give the same results.
    pub fn new(recipe: &Recipe) -> Self {
        let (results, twice) = (every_result(recipe), Recipe { rounds_twice: true, ..*recipe });
        let is_quicker =
            recipe.isa.vector_bytes() < 64 && (scales_pixels(recipe) || normalises_plane(recipe));
        if is_quicker && every_result(&twice) == results {
            Self::RoundedTwice(twice)
        } else {
            Self::Table(CodeTable::new(recipe, &results))
        }
    }

    /// The kernel for `recipe`, which this was made from.
    pub fn kernel(&self, recipe: &Recipe) -> Kernel<'_> {
        match self {
            Self::Table(table) => {
                Kernel { table: Table::Codes(table), ..Kernel::with::<CodeTable>(recipe) }
            }
            Self::RoundedTwice(twice) => Kernel::new(twice),
        }
    }
}

impl Step for CodeTable {
    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        <InF32>::widths(kernel)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let Table::Codes(table) = kernel.table else { return };
        let codes = match FromAny::width(&kernel.decoders[0]) == Width::of_bits(4) {
            true => unpack_nibbles(simd, inputs[0]),
            false => load(simd, inputs[0].step::<S>(8), 0),
        };
        let width = ToAny::width(&kernel.encoder);
        if width != Width::of_bits(16) {
            return store_bytes(simd, width, table.planes[0].look_up(simd, table.bits, codes), out);
        }
        let codes = pack::words_from_memory::<S>(codes.bitcast()).bitcast();
        let [lower, upper] = each!(i in 2 => table.planes[i].look_up(simd, table.bits, codes));
        out.store(simd, pack::join_bytes::<S>(lower, upper));
    }
}

/// A function of 16-bit codes.
#[derive(Clone, Copy)]
pub(crate) enum WordFunction {
    Tabulated(&'static [u16; WORD_CODES]),
    /// For so few elements that filling the table would take longer.
    Computed(fn(u16) -> u16),
}

impl WordFunction {
    /// `recipe` gives the type and the instruction set.
    pub fn kernel(self, recipe: &Recipe) -> Kernel<'static> {
        Kernel { table: Table::Words(self), ..Kernel::with::<Self>(recipe) }
    }
}

impl Step for WordFunction {
    fn widths(_: &Kernel<'_>) -> Widths {
        Widths::of_bits([16, 0], 16)
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let Table::Words(function) = kernel.table else { return };
        let codes = inputs[0].step::<S>(16);
        match function {
            Self::Tabulated(table) => {
                out.store(
                    simd,
                    each!(i in 2 => look_up_words(simd, table, &codes[i * S::u8s::LEN..])),
                );
            }
            Self::Computed(function) => compute(function, codes, out.into_bytes()),
        }
    }
}

#[inline(never)]
fn compute(function: fn(u16) -> u16, codes: &[u8], results: &mut [u8]) {
    // A short block is padded with zeros, which need not be computed again and again.
    let mut last = None;
    for (&code, result) in codes.as_chunks().0.iter().zip(results.as_chunks_mut().0) {
        let known = last.filter(|&(known, _)| known == code);
        let computed =
            known.map_or_else(|| function(u16::from_le_bytes(code)), |(_, result)| result);
        (*result, last) = (computed.to_le_bytes(), Some((code, computed)));
    }
}
