//! GGUF's element types, by their numbers.

use narrowcast::DType;
use serde::{Deserialize, Serialize};

use super::super::Encoding;

const PLAIN: [(u32, DType); 8] = {
    use DType::*;
    [(0, F32), (1, F16), (24, I8), (25, I16), (26, I32), (27, I64), (28, F64), (30, Bf16)]
};

/// Each block type's number and name, and the values and the bytes of a block.
const BLOCKS: [(u8, &str, usize, usize); 27] = [
    (2, "q4_0", 32, 18),
    (3, "q4_1", 32, 20),
    (6, "q5_0", 32, 22),
    (7, "q5_1", 32, 24),
    (8, "q8_0", 32, 34),
    (9, "q8_1", 32, 36),
    (10, "q2_k", 256, 84),
    (11, "q3_k", 256, 110),
    (12, "q4_k", 256, 144),
    (13, "q5_k", 256, 176),
    (14, "q6_k", 256, 210),
    (15, "q8_k", 256, 292),
    (16, "iq2_xxs", 256, 66),
    (17, "iq2_xs", 256, 74),
    (18, "iq3_xxs", 256, 98),
    (19, "iq1_s", 256, 50),
    (20, "iq4_nl", 32, 18),
    (21, "iq3_s", 256, 110),
    (22, "iq2_s", 256, 82),
    (23, "iq4_xs", 256, 136),
    (29, "iq1_m", 256, 56),
    (34, "tq1_0", 256, 54),
    (35, "tq2_0", 256, 66),
    (39, "mxfp4", 32, 17),
    (40, "nvfp4", 64, 36),
    (41, "q1_0", 128, 18),
    (42, "q2_0", 64, 18),
];

/// A block type, by its position in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block(u8);

impl Block {
    fn all() -> impl Iterator<Item = Self> {
        (0..BLOCKS.len() as u8).map(Self)
    }

    fn record(self) -> (u8, &'static str, usize, usize) {
        BLOCKS[usize::from(self.0)]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|block| block.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.record().1
    }

    pub fn values(self) -> usize {
        self.record().2
    }

    pub fn bytes(self) -> usize {
        self.record().3
    }
}

fn all() -> impl Iterator<Item = (u32, Encoding)> {
    let blocks = Block::all().map(|block| (block.record().0.into(), Encoding::Blocks(block)));
    PLAIN.into_iter().map(|(number, dtype)| (number, Encoding::Number(dtype))).chain(blocks)
}

pub fn encoding_of(number: u32) -> Option<Encoding> {
    all().find(|&(known, _)| known == number).map(|(_, encoding)| encoding)
}

pub fn number_of(encoding: Encoding) -> Option<u32> {
    all().find(|&(_, known)| known == encoding).map(|(number, _)| number)
}
