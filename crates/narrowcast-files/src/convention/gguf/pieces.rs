//! The pieces that GGUF's blocks are made of.
//!
//! They are inlined into each type's loop, where every length and shift is a constant, so that the
//! compiler makes vector code of them.

use std::ops::Range;

use narrowcast::backend::{Scales, fields};
use narrowcast::{Isa, Scheme};

use self::Part::{Codes, Multiples, Record};
use crate::container::gguf::Block;

/// The values that are spread out at a time, which keeps them in the first-level cache.
const BATCH: usize = 8192;
/// The most multiples of a block.
const MULTIPLES: usize = 32;
const EACH_BYTE: u64 = u64::MAX / 255;

/// What a block is made from.
#[derive(Clone, Copy)]
pub enum Part {
    Codes,
    /// Its scales, as the library has them.
    Record,
    /// This many whole multiples of a unit: the block's scales, and then its offsets.
    Multiples(usize),
}

/// Some blocks' codes and multiples with a byte for each, and their records.
pub struct Spread {
    codes: [u8; BATCH],
    records: [u8; BATCH / 8],
    multiples: [u8; BATCH / 8],
    blocks: usize,
    code_bits: u32,
    record_bytes: usize,
    /// The width of a multiple, and how many end each record.
    multiple_bits: u32,
    multiple_count: usize,
}

impl Spread {
    pub fn new(block: Block, scheme: Scheme) -> Self {
        let definition = scheme.definition();
        let code_bytes = definition.codes.bytes(block.values());
        let record_bytes = block.bytes() - code_bytes;
        let (multiple_bits, multiple_count) = match definition.scales {
            Scales::Multiples { groups, bits, .. } => {
                let kinds = record_bytes / (size_of::<u16>() + groups * bits as usize / 8);
                (bits, kinds * groups)
            }
            _ => (8, 0),
        };
        Self {
            codes: [0; _],
            records: [0; _],
            multiples: [0; _],
            blocks: BATCH / block.values(),
            code_bits: (code_bytes * 8 / block.values()) as u32,
            record_bytes,
            multiple_bits,
            multiple_count,
        }
    }

    /// What a batch takes of the library's codes and of its scales.
    pub fn batch_bytes(&self) -> [usize; 2] {
        [BATCH * self.code_bits as usize / 8, self.blocks * self.record_bytes]
    }

    fn multiple_bytes(&self) -> usize {
        self.multiple_count * self.multiple_bits as usize / 8
    }

    pub fn load(&mut self, isa: Isa, codes: &[u8], records: &[u8]) {
        self.records[..records.len()].copy_from_slice(records);
        let (mut joined, bytes) = ([0; BATCH / 8], self.multiple_bytes());
        let used = &mut joined[..records.len() / self.record_bytes * bytes];
        for (own, record) in used.chunks_mut(bytes.max(1)).zip(records.chunks(self.record_bytes)) {
            own.copy_from_slice(&record[self.record_bytes - bytes..]);
        }
        isa.vectorize(
            #[inline(always)]
            || {
                fields::unpack(self.code_bits, codes, &mut self.codes);
                fields::unpack(self.multiple_bits, used, &mut self.multiples);
            },
        );
    }

    pub fn store(&self, isa: Isa, codes: &mut [u8], records: &mut [u8]) {
        records.copy_from_slice(&self.records[..records.len()]);
        let (mut joined, bytes) = ([0; BATCH / 8], self.multiple_bytes());
        let used = &mut joined[..records.len() / self.record_bytes * bytes];
        isa.vectorize(
            #[inline(always)]
            || {
                fields::pack(self.code_bits, &self.codes, codes);
                fields::pack(self.multiple_bits, &self.multiples, used);
            },
        );
        for (own, record) in used.chunks(bytes.max(1)).zip(records.chunks_mut(self.record_bytes)) {
            record[self.record_bytes - bytes..].copy_from_slice(own);
        }
    }

    /// Moves the `pieces` of each block.
    pub fn each<const PACKS: bool, const BYTES: usize, const VALUES: usize>(
        &mut self,
        isa: Isa,
        blocks: &mut [u8],
        pieces: impl Fn(&mut Cursor<PACKS, BYTES, VALUES>),
    ) {
        let (record_bytes, count) = (self.record_bytes, self.multiple_count);
        let blocks = blocks.as_chunks_mut().0.iter_mut().zip(self.codes.as_chunks_mut().0);
        isa.vectorize(
            #[inline(always)]
            || {
                for (index, (block, codes)) in blocks.enumerate() {
                    let record = self.records[index * record_bytes..].first_chunk_mut();
                    let multiples = self.multiples[index * count..].first_chunk_mut();
                    let (record, multiples) =
                        record.zip(multiples).expect("there is room for them");
                    if PACKS {
                        block.fill(0);
                    } else {
                        // Only later blocks have the room beyond this one's record and multiples.
                        (*codes, *record, *multiples) = ([0; _], [0; _], [0; _]);
                    }
                    pieces(&mut Cursor { block, codes, record, multiples, at: 0 });
                }
            },
        );
    }
}

/// One block, its parts, and where its next piece starts.
pub struct Cursor<'a, const PACKS: bool, const BYTES: usize, const VALUES: usize> {
    block: &'a mut [u8; BYTES],
    codes: &'a mut [u8; VALUES],
    record: &'a mut [u8; 4],
    multiples: &'a mut [u8; MULTIPLES],
    at: usize,
}

impl<const PACKS: bool, const BYTES: usize, const VALUES: usize> Cursor<'_, PACKS, BYTES, VALUES> {
    /// Moves some bits of each of so many `bytes`. A place is a first byte and a lowest bit.
    #[inline(always)]
    fn link(
        &mut self,
        part: Part,
        place: (usize, u32),
        in_piece: (usize, u32),
        bytes: usize,
        bits: u32,
    ) {
        let part = match part {
            Codes => &mut self.codes[..],
            Record => self.record,
            Multiples(_) => self.multiples,
        };
        let ours = (&mut part[place.0..][..bytes], place.1);
        let theirs = (&mut self.block[self.at + in_piece.0..][..bytes], in_piece.1);
        let ((from, down), (to, up)) = if PACKS { (ours, theirs) } else { (theirs, ours) };
        let word = |bytes: &[u8]| {
            let mut eight = [0; 8];
            eight[..bytes.len()].copy_from_slice(bytes);
            u64::from_le_bytes(eight)
        };
        let (mask, step) = (EACH_BYTE * ((1 << bits) - 1), bytes.min(8));
        for start in (0..bytes / step).map(|index| index * step) {
            let (from, to) = (&from[start..][..step], &mut to[start..][..step]);
            let merged = word(to) | (word(from) >> down & mask) << up;
            to.copy_from_slice(&merged.to_le_bytes()[..step]);
        }
    }

    /// The first bytes of the record.
    #[inline(always)]
    pub fn record(&mut self, bytes: usize) {
        self.link(Record, (0, 0), (0, 0), bytes, 8);
        self.at += bytes;
    }

    /// Moves these `bits` of every field of `part`. One byte of the block holds the bits of several
    /// fields that are `apart` places from each other, with the first field lowest.
    #[inline(always)]
    pub fn plane(&mut self, part: Part, bits: Range<u32>, apart: usize) {
        let count = if let Multiples(count) = part { count } else { VALUES };
        let (width, in_byte) = (bits.end - bits.start, 8 / bits.len());
        // The compiler would not unroll a loop this long.
        macro_rules! runs {
            ($($run:literal)*) => {$(
                if $run < count / apart {
                    let in_piece = ($run / in_byte * apart, ($run % in_byte) as u32 * width);
                    self.link(part, ($run * apart, bits.start), in_piece, apart, width);
                }
            )*};
        }
        runs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        self.at += count / in_byte;
    }

    /// The fifth bit of each of 32 codes.
    #[inline(always)]
    pub fn fifth_bits(&mut self) {
        for (byte, eight) in self.block[self.at..][..4].iter_mut().zip(self.codes.as_chunks_mut().0)
        {
            if PACKS {
                // The product carries the lowest bit of each byte to its place in the highest byte.
                let bits = u64::from_le_bytes(*eight) >> 4 & EACH_BYTE;
                *byte = (bits.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            } else {
                // Each byte keeps its own bit of a copy, and the sum carries that to the top.
                let own = (EACH_BYTE * u64::from(*byte)) & 0x8040_2010_0804_0201;
                *eight = (((own + 0x7f * EACH_BYTE) >> 7 & EACH_BYTE) << 4).to_le_bytes();
            }
        }
        self.at += 4;
    }

    /// Sixteen multiples in two's complement, where the library counts from -128.
    #[inline(always)]
    pub fn signed_multiples(&mut self) {
        for (theirs, ours) in self.block[self.at..][..16].iter_mut().zip(&mut *self.multiples) {
            if PACKS { *theirs = *ours ^ 0x80 } else { *ours = *theirs ^ 0x80 }
        }
        self.at += 16;
    }

    /// Eight scales and eight offsets of six bits. The last four of each are split.
    #[inline(always)]
    pub fn six_bit_pairs(&mut self) {
        for kind in 0..2 {
            self.link(Multiples(16), (8 * kind, 0), (4 * kind, 0), 4, 6);
            self.link(Multiples(16), (8 * kind + 4, 4), (4 * kind, 6), 4, 2);
            self.link(Multiples(16), (8 * kind + 4, 0), (8, 4 * kind as u32), 4, 4);
        }
        self.at += 12;
    }
}
