//! Kernels over contiguous blocks: generic over the instruction set, and safe.
//!
//! A kernel decodes its operands, computes and encodes without leaving the registers. The two
//! general ones, in f32 lanes (`single`) and in f64 lanes (`double`), take any types and modes: they
//! branch on those in each step, always the same way. `select` picks the kernel for a recipe.

mod arithmetic;
mod bits;
mod bounds;
mod decode;
mod double;
mod encode;
mod encoder;
pub(crate) mod estimate;
mod exact;
mod fma;
mod grid;
mod integer;
pub(crate) mod loss;
pub(crate) mod noise;
pub(crate) mod optim;
pub(crate) mod product;
mod recipe;
mod round;
pub(crate) mod scaled;
mod select;
mod single;
mod specials;
mod step;
pub(crate) mod sum;
mod table;

use narrowcast_core::Rounding;

use self::arithmetic::Formula;
pub(crate) use self::bounds::bits_that_rounding_reads;
use self::decode::Decoder;
use self::encoder::Encoder;
pub(crate) use self::noise::BlockNoise;
pub(crate) use self::recipe::{Factor, Operand, Operation, Recipe, Second};
use self::scaled::{Buckets, GroupTable, Thresholds};
pub(crate) use self::step::Io;
use self::step::{Loop, Step};
pub(crate) use self::table::{ByteFunction, CodeTable, EVERY_BYTE, WORD_CODES, WordFunction};
use crate::dtype::DType;
use crate::simd::{Input, Isa, Output};

/// The elements that share each value of an [`Operand::Scales`].
pub(crate) const SCALE_RUN: usize = 16;

/// A computation on blocks, with its constants.
#[derive(Clone, Copy)]
pub(crate) struct Kernel<'t> {
    isa: Isa,
    source: DType,
    target: DType,
    rounding: Rounding,
    decoders: [Decoder; 3],
    formula: Formula,
    encoder: Encoder,
    table: Table<'t>,
    steps: Loop,
}

/// What a kernel looks its results up in.
#[derive(Clone, Copy)]
enum Table<'t> {
    None,
    Buckets(&'t Buckets),
    Codes(&'t CodeTable),
    Groups(&'t GroupTable),
    Thresholds(&'t Thresholds),
    Words(WordFunction),
}

impl<'t> Kernel<'t> {
    /// The constants of `recipe`, for the kernel `K`.
    fn with<K: Step>(recipe: &Recipe) -> Self {
        Self::prepare(recipe, Loop::of::<K>())
    }

    #[inline]
    fn prepare(recipe: &Recipe, steps: Loop) -> Self {
        let first = Decoder::new(Operand::Run(recipe.source));
        Self {
            isa: recipe.isa,
            source: recipe.source,
            target: recipe.target,
            rounding: recipe.rounding,
            decoders: [
                first,
                recipe.second.map_or(Decoder::NONE, |b| Decoder::new(b.operand)),
                recipe.addend.map_or(Decoder::NONE, Decoder::new),
            ],
            formula: Formula::new(recipe),
            encoder: Encoder::new(recipe),
            table: Table::None,
            steps,
        }
    }

    /// Runs on `count` elements of one input that is in the cache.
    pub fn run_cached(&self, count: usize, input: &[u8], noise: BlockNoise<'_>, output: &mut [u8]) {
        self.run(Io::new(count, &[Input::cached(input)], noise, Output::cached(output)));
    }
}
