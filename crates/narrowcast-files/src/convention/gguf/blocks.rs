//! Where each of GGUF's block types keeps the bits of the library's codes and scales.
//!
//! A type lists its pieces in their order, and the one list serves for writing and for reading.

use narrowcast::{Isa, Scheme};

use super::pieces::Part::{Codes, Multiples};
use super::pieces::Spread;
use crate::container::gguf::Block;

macro_rules! block_types {
    ($($($name:literal)|+ => [$bytes:literal, $values:literal] $($piece:ident $arguments:tt)*;)*) => {
        /// The scheme of a block type that is read and written.
        pub fn scheme_of(block: Block) -> Option<Scheme> {
            block.name().parse().ok().filter(|_| matches!(block.name(), $($($name)|+)|*))
        }

        /// Fills the blocks if it `PACKS`, or else adds their bits to `spread`.
        fn arrange<const PACKS: bool>(block: Block, isa: Isa, spread: &mut Spread, blocks: &mut [u8]) {
            match block.name() {
                $($($name)|+ => spread.each::<PACKS, $bytes, $values>(isa, blocks, #[inline(always)] |block| {
                    $(block.$piece $arguments;)*
                }),)*
                _ => unreachable!("`scheme_of` knows the same types"),
            }
        }
    };
}

block_types! {
    "q4_0" | "iq4_nl" => [18, 32] record(2) plane(Codes, 0..4, 16);
    "q4_1" => [20, 32] record(4) plane(Codes, 0..4, 16);
    "q5_0" => [22, 32] record(2) fifth_bits() plane(Codes, 0..4, 16);
    "q5_1" => [24, 32] record(4) fifth_bits() plane(Codes, 0..4, 16);
    "q8_0" => [34, 32] record(2) plane(Codes, 0..8, 32);
    "q2_k" => [84, 256] plane(Multiples(32), 0..4, 16) plane(Codes, 0..2, 32) record(4);
    "q3_k" => [110, 256] plane(Codes, 2..3, 32) plane(Codes, 0..2, 32)
        plane(Multiples(16), 0..4, 8) plane(Multiples(16), 4..6, 4) record(2);
    "q4_k" => [144, 256] record(4) six_bit_pairs() plane(Codes, 0..4, 32);
    "q5_k" => [176, 256] record(4) six_bit_pairs() plane(Codes, 4..5, 32) plane(Codes, 0..4, 32);
    "q6_k" => [210, 256] plane(Codes, 0..4, 64) plane(Codes, 4..6, 32) signed_multiples() record(2);
    "iq4_xs" => [136, 256] record(2) plane(Multiples(8), 4..6, 1) plane(Multiples(8), 0..4, 1)
        plane(Codes, 0..4, 16);
    "mxfp4" => [17, 32] record(1) plane(Codes, 0..4, 16);
    "nvfp4" => [36, 64] record(4) plane(Codes, 0..4, 8);
}

/// Fills `blocks`, whose type has a scheme.
pub fn pack(block: Block, isa: Isa, [codes, scales]: [&[u8]; 2], blocks: &mut [u8]) {
    let mut spread = Spread::new(block, scheme_of(block).expect("the type has a scheme"));
    let [code_bytes, scale_bytes] = spread.batch_bytes();
    let parts = codes.chunks(code_bytes).zip(scales.chunks(scale_bytes));
    for (blocks, (codes, scales)) in blocks.chunks_mut(code_bytes + scale_bytes).zip(parts) {
        spread.load(isa, codes, scales);
        arrange::<true>(block, isa, &mut spread, blocks);
    }
}

/// The inverse of [`pack`].
pub fn unpack(block: Block, isa: Isa, blocks: &mut [u8], [codes, scales]: [&mut [u8]; 2]) {
    let mut spread = Spread::new(block, scheme_of(block).expect("the type has a scheme"));
    let [code_bytes, scale_bytes] = spread.batch_bytes();
    let parts = codes.chunks_mut(code_bytes).zip(scales.chunks_mut(scale_bytes));
    for (blocks, (codes, scales)) in blocks.chunks_mut(code_bytes + scale_bytes).zip(parts) {
        arrange::<false>(block, isa, &mut spread, blocks);
        spread.store(isa, codes, scales);
    }
}
