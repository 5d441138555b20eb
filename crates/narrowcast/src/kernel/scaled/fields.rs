//! Unsigned numbers of 2 to 8 bits that follow each other without gaps, from the lowest bit on.
//!
//! These are plain loops, which become vector code within [`Isa::vectorize`](crate::Isa::vectorize).

/// Calls `$function::<BITS>`, so that every shift is a constant.
macro_rules! by_bits {
    ($bits:expr, $function:ident $arguments:tt, 4 => $nibbles:expr, 8 => $bytes:expr) => {
        match $bits {
            2 => $function::<2> $arguments,
            3 => $function::<3> $arguments,
            4 => $nibbles,
            5 => $function::<5> $arguments,
            6 => $function::<6> $arguments,
            8 => $bytes,
            bits => unreachable!("no scheme has fields of {bits} bits"),
        }
    };
}

/// Fills `packed` from `fields`, which have a byte each and come in whole bytes of `packed`. Widths
/// other than 4 and 8 come in eights.
#[inline(always)]
pub fn pack(bits: u32, fields: &[u8], packed: &mut [u8]) {
    by_bits!(bits, pack_eights(fields, packed),
        4 => for (byte, &pair) in packed.iter_mut().zip(fields.as_chunks().0) {
            let pair = u16::from_le_bytes(pair);
            *byte = (pair | pair >> 4) as u8;
        },
        8 => packed.copy_from_slice(&fields[..packed.len()]))
}

/// The inverse of [`pack`].
#[inline(always)]
pub fn unpack(bits: u32, packed: &[u8], fields: &mut [u8]) {
    by_bits!(bits, unpack_eights(packed, fields),
        4 => for (pair, &byte) in fields.as_chunks_mut().0.iter_mut().zip(packed) {
            let byte = u16::from(byte);
            *pair = ((byte | byte << 4) & 0x0f0f).to_le_bytes();
        },
        8 => fields[..packed.len()].copy_from_slice(packed))
}

/// The words that are shifted at a time. Their odd lengths in memory would keep that from being
/// vector code, so they are loaded or stored in a loop of their own.
const WORDS: usize = 32;

/// The lowest `bits` of each run of `period` bits.
const fn lowest(bits: usize, period: u32) -> u64 {
    ((1 << bits) - 1) * (u64::MAX / (u64::MAX >> (64 - period)))
}

#[inline(always)]
fn pack_eights<const BITS: usize>(fields: &[u8], packed: &mut [u8]) {
    let batches = packed.as_chunks_mut::<BITS>().0.chunks_mut(WORDS);
    for (packed, fields) in batches.zip(fields.as_chunks().0.chunks(WORDS)) {
        let mut words = [0; WORDS];
        for (word, &eight) in words.iter_mut().zip(fields) {
            *word = u64::from_le_bytes(eight);
            for count in [1, 2, 4] {
                let kept = *word & lowest(8 * count, 16 * count as u32);
                *word = kept | (*word ^ kept) >> ((8 - BITS) * count);
            }
        }
        for (bytes, word) in packed.iter_mut().zip(words) {
            bytes.copy_from_slice(&word.to_le_bytes()[..BITS]);
        }
    }
}

#[inline(always)]
fn unpack_eights<const BITS: usize>(packed: &[u8], fields: &mut [u8]) {
    let batches = packed.as_chunks::<BITS>().0.chunks(WORDS);
    for (packed, fields) in batches.zip(fields.as_chunks_mut().0.chunks_mut(WORDS)) {
        let mut words = [0; WORDS];
        for (word, bytes) in words.iter_mut().zip(packed) {
            let mut eight = [0; 8];
            eight[..BITS].copy_from_slice(bytes);
            *word = u64::from_le_bytes(eight);
        }
        for (eight, &(mut word)) in fields.iter_mut().zip(&words[..packed.len()]) {
            for count in [4, 2, 1] {
                let kept = word & lowest(BITS * count, 16 * count as u32);
                word = kept | (word ^ kept) << ((8 - BITS) * count);
            }
            *eight = word.to_le_bytes();
        }
    }
}
