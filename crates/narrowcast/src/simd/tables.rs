//! Looking up a vector of codes in a table.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use super::{Isa, each, is_portable, load};

/// A byte for each of 16, 64 or 256 codes, in the form that one instruction set looks up.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct ByteTable([u8; 256]);

impl ByteTable {
    pub fn new(isa: Isa, mut entries: [u8; 256]) -> Self {
        if isa.vector_bytes() == 32 {
            // AVX2 adds up rows of 16 by exclusive or, so each holds its difference from the last.
            for half in entries.as_chunks_mut::<128>().0 {
                (16..128).rev().for_each(|index| half[index] ^= half[index - 16]);
            }
        }
        Self(entries)
    }

    /// The entries for `codes`, of which only the low `bits` count: 4, 6 or 8.
    #[cfg_attr(optimized, inline(always))]
    pub fn look_up<S: Simd>(&self, simd: S, bits: u32, codes: S::u8s) -> S::u8s {
        if bits == 4 {
            return look_up_nibbles(simd, &self.0.as_chunks().0[0], codes & 0xf);
        }
        if const { S::u8s::LEN == 64 } {
            return match bits {
                6 => load::<S, S::u8s>(simd, &self.0, 0).swizzle_dyn(codes & 0x3f),
                _ => look_up_bytes(simd, &self.0, codes),
            };
        }
        #[cfg(target_arch = "x86_64")]
        if const { S::u8s::LEN == 32 }
            && let fearless_simd::Level::Avx2(token) = simd.level()
        {
            use super::register::{from_register, register};
            let (halves, codes) = (self.0.as_chunks().0, register(codes));
            return match bits {
                6 => from_register(simd, by_rows::<4>(token, &halves[0], codes)),
                _ => from_register(simd, by_halves(token, [&halves[0], &halves[1]], codes)),
            };
        }
        let (mut entries, mask) = (codes, u8::MAX >> (8 - bits));
        entries
            .as_mut_slice()
            .iter_mut()
            .for_each(|code| *code = self.0[usize::from(*code & mask)]);
        entries
    }
}

fearless_simd::kernel!(
    /// A shuffle gives zero for a negative index, so each code takes its row and those before it.
    #[inline(always)]
    fn by_rows<const ROWS: usize>(_token: Avx2, table: &[u8; 128], codes: __m256i) -> __m256i {
        let mut indices = _mm256_and_si256(codes, _mm256_set1_epi8((16 * ROWS - 1) as i8));
        let mut entries = _mm256_setzero_si256();
        for &row in &table.as_chunks::<16>().0[..ROWS] {
            let row = _mm256_broadcastsi128_si256(bytemuck::must_cast(row));
            entries = _mm256_xor_si256(entries, _mm256_shuffle_epi8(row, indices));
            indices = _mm256_sub_epi8(indices, _mm256_set1_epi8(16));
        }
        entries
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn by_halves(token: Avx2, halves: [&[u8; 128]; 2], codes: __m256i) -> __m256i {
        let [low, high] = each!(i in 2 => by_rows::<8>(token, halves[i], codes));
        _mm256_blendv_epi8(low, high, codes)
    }
);

/// The entries of `table` for `codes`, where a vector has 64 bytes.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn look_up_bytes<S: Simd>(simd: S, table: &[u8; 256], codes: S::u8s) -> S::u8s {
    let quarters = each!(i in 4 => load::<S, S::u8s>(simd, table, i));
    let [low, high] =
        each!(i in 2 => quarters[2 * i].concat_swizzle_dyn(quarters[2 * i + 1], codes & 0x7f));
    codes.cast_signed().simd_lt(0).select(high, low)
}

/// The entries of `table` for `codes`. Those for codes from 16 on mean nothing.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn look_up_nibbles<S: Simd>(simd: S, table: &[u8; 16], codes: S::u8s) -> S::u8s {
    look_up_in_blocks::<S>(S::u8s::block_splat(u8x16::load_array_ref(simd, table)), codes)
}

/// The same, where each 16 codes have their own table in `tables`.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn look_up_in_blocks<S: Simd>(tables: S::u8s, codes: S::u8s) -> S::u8s {
    /// For code without a shuffle. It is not inlined, because kernels look up in many places.
    #[inline(never)]
    fn one_by_one(table: &[u8; 16], codes: &[u8; 16]) -> u128 {
        let entry = |code: &u8| u64::from(table[usize::from(code % 16)]);
        let eight = |codes: &[u8]| codes.iter().rev().fold(0, |all, code| all << 8 | entry(code));
        u128::from(eight(&codes[8..])) << 64 | u128::from(eight(&codes[..8]))
    }
    if const { is_portable::<S>() } {
        let [table, codes] = each!(i in 2 => [&tables, &codes][i].as_slice().as_chunks().0);
        return load(tables.token(), &one_by_one(&table[0], &codes[0]).to_le_bytes(), 0);
    }
    tables.swizzle_dyn_within_blocks(codes)
}

/// The entries of `table` for `codes` below 16, in 16-bit lanes.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn look_up_wide_nibbles<S: Simd>(table: &[u8; 16], mut codes: S::u16s) -> S::u16s {
    if const { is_portable::<S>() } {
        codes.as_mut_slice().iter_mut().for_each(|code| *code = table[*code as usize % 16].into());
        return codes;
    }
    look_up_nibbles(codes.token(), table, codes.to_bytes()).bitcast::<S::u16s>() & 0xff
}

/// The entries of `table` for one vector of 16-bit `codes`.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn look_up_words<S: Simd>(simd: S, table: &[u16; 1 << 16], codes: &[u8]) -> S::u16s {
    let mut entries = S::u16s::splat(simd, 0);
    // Loads are the limit, so one serves two codes.
    for (entries, &pair) in
        entries.as_mut_slice().as_chunks_mut().0.iter_mut().zip(codes.as_chunks().0)
    {
        let pair = u32::from_le_bytes(pair) as usize;
        *entries = [table[pair & 0xffff], table[pair >> 16]];
    }
    entries
}
