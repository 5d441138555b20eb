//! The values of GGUF's blocks. They are defined in f32, with each product and sum rounded.
//!
//! Each function fills fixed runs from fixed places, which the compiler turns into vector code.

use narrowcast::{F16, Isa};

use crate::container::gguf::Block;

/// Decodes whole blocks.
pub type Decode = fn(&[u8], &mut [f32], Isa);

pub fn decoder(block: Block) -> Option<Decode> {
    macro_rules! by_name {
        ($($name:ident)*) => {
            match block.name() {
                $(stringify!($name) => Some(|bytes, values, isa| each(bytes, values, isa, $name)),)*
                _ => None,
            }
        };
    }
    by_name!(q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4 nvfp4)
}

fn each<const BYTES: usize, const VALUES: usize>(
    bytes: &[u8],
    values: &mut [f32],
    isa: Isa,
    decode: impl Fn(&[u8; BYTES], &mut [f32; VALUES]),
) {
    isa.vectorize(
        #[inline(always)]
        move || {
            for (block, values) in bytes.as_chunks().0.iter().zip(values.as_chunks_mut().0) {
                decode(block, values);
            }
        },
    );
}

/// FP4's values, doubled so that they are whole. Its -0 is 0.
const DOUBLED_FP4: [f32; 16] =
    [0., 1., 2., 3., 4., 6., 8., 12., 0., -1., -2., -3., -4., -6., -8., -12.];
/// The values of the IQ4 types' codes.
const NONLINEAR: [f32; 16] =
    [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];

#[inline(always)]
fn half(block: &[u8], at: usize) -> f32 {
    F16::from_bits(u16::from_le_bytes([block[at], block[at + 1]])).to_f32()
}

/// A copy of some bytes, which no store to the values can change.
#[inline(always)]
fn take<const N: usize>(block: &[u8], at: usize) -> [u8; N] {
    *block[at..].first_chunk().expect("the block holds them")
}

/// Fills the `number`th run of `N` values.
#[inline(always)]
fn fill<const N: usize>(values: &mut [f32], number: usize, value: impl Fn(usize) -> f32) {
    for (index, slot) in values.as_chunks_mut::<N>().0[number].iter_mut().enumerate() {
        *slot = value(index);
    }
}

/// Fills two runs from `N` bytes: the first from their low nibbles, and the second from the high.
#[inline(always)]
fn nibbles<const N: usize>(values: &mut [f32], bytes: [u8; N], value: impl Fn(u8, usize) -> f32) {
    fill::<N>(values, 0, |index| value(bytes[index] & 15, index));
    fill::<N>(values, 1, |index| value(bytes[index] >> 4, N + index));
}

#[inline(always)]
fn less(code: u8, offset: i32) -> f32 {
    (i32::from(code) - offset) as f32
}

#[inline(always)]
fn q4_0(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = half(block, 0);
    nibbles::<16>(values, take(block, 2), |code, _| scale * less(code, 8));
}

#[inline(always)]
fn q4_1(block: &[u8; 20], values: &mut [f32; 32]) {
    let (scale, least) = (half(block, 0), half(block, 2));
    nibbles::<16>(values, take(block, 4), |code, _| scale * f32::from(code) + least);
}

#[inline(always)]
fn with_fifth_bit(code: u8, fifths: u32, index: usize) -> u8 {
    code | u8::from(fifths & (1 << index) != 0) << 4
}

#[inline(always)]
fn q5_0(block: &[u8; 22], values: &mut [f32; 32]) {
    let (scale, fifths) = (half(block, 0), u32::from_le_bytes(take(block, 2)));
    let value = |code, index| scale * less(with_fifth_bit(code, fifths, index), 16);
    nibbles::<16>(values, take(block, 6), value);
}

#[inline(always)]
fn q5_1(block: &[u8; 24], values: &mut [f32; 32]) {
    let (scale, least, fifths) =
        (half(block, 0), half(block, 2), u32::from_le_bytes(take(block, 4)));
    let value = |code, index| scale * f32::from(with_fifth_bit(code, fifths, index)) + least;
    nibbles::<16>(values, take(block, 8), value);
}

#[inline(always)]
fn q8_0(block: &[u8; 34], values: &mut [f32; 32]) {
    let (scale, codes) = (half(block, 0), take::<32>(block, 2));
    fill::<32>(values, 0, |index| scale * f32::from(codes[index] as i8));
}

/// The 16 bytes that hold two bits of each code of a run of 16, and the shift to those bits.
#[inline(always)]
fn crumbs(codes: &[u8], run: usize) -> ([u8; 16], usize) {
    (take(codes, run / 8 * 32 + run % 2 * 16), run % 8 / 2 * 2)
}

#[inline(always)]
fn q2_k(block: &[u8; 84], values: &mut [f32; 256]) {
    let (unit, unit_of_least) = (half(block, 80), half(block, 82));
    for run in 0..16 {
        let scale = unit * f32::from(block[run] & 15);
        let least = unit_of_least * f32::from(block[run] >> 4);
        let (codes, shift) = crumbs(&block[16..], run);
        fill::<16>(values, run, |index| scale * f32::from(codes[index] >> shift & 3) - least);
    }
}

#[inline(always)]
fn q3_k(block: &[u8; 110], values: &mut [f32; 256]) {
    let unit = half(block, 108);
    for run in 0..16 {
        let low = block[96 + run % 8] >> (run / 8 * 4) & 15;
        let high = block[104 + run % 4] >> (run / 4 * 2) & 3;
        let scale = unit * less(low | high << 4, 32);
        let ((codes, shift), thirds) = (crumbs(&block[32..], run), take::<16>(block, run % 2 * 16));
        let code = |index: usize| codes[index] >> shift & 3 | (thirds[index] >> (run / 2) & 1) << 2;
        fill::<16>(values, run, |index| scale * less(code(index), 4));
    }
}

/// The scale and the offset of one of the eight runs of a Q4_K or Q5_K block, in their units.
#[inline(always)]
fn six_bit_pair(block: &[u8], run: usize) -> [f32; 2] {
    let [first, second, last] = [4, 8, 12].map(|at| block[at + run % 4]);
    let pair = match run {
        0..4 => [first & 63, second & 63],
        _ => [last & 15 | (first >> 6) << 4, last >> 4 | (second >> 6) << 4],
    };
    pair.map(f32::from)
}

/// Q4_K, and with `fifths` Q5_K.
#[inline(always)]
fn eight_runs(block: &[u8], codes: &[u8], fifths: [u8; 32], values: &mut [f32; 256]) {
    let (unit, unit_of_least) = (half(block, 0), half(block, 2));
    for run in 0..8 {
        let [scale, least] = six_bit_pair(block, run);
        let (scale, least) = (unit * scale, unit_of_least * least);
        let codes = take::<32>(codes, run / 2 * 32);
        let code = |index: usize| {
            let (low, fifth) = (i32::from(codes[index]), i32::from(fifths[index]));
            low >> (run % 2 * 4) & 15 | (fifth >> run & 1) << 4
        };
        fill::<32>(values, run, |index| scale * code(index) as f32 - least);
    }
}

#[inline(always)]
fn q4_k(block: &[u8; 144], values: &mut [f32; 256]) {
    eight_runs(block, &block[16..], [0; 32], values);
}

#[inline(always)]
fn q5_k(block: &[u8; 176], values: &mut [f32; 256]) {
    eight_runs(block, &block[48..], take(block, 16), values);
}

#[inline(always)]
fn q6_k(block: &[u8; 210], values: &mut [f32; 256]) {
    let unit = half(block, 208);
    for run in 0..16 {
        let scale = unit * f32::from(block[192 + run] as i8);
        let lows = take::<16>(block, run / 8 * 64 + run % 4 * 16);
        let (highs, shift) = crumbs(&block[128..], run);
        let code = |index: usize| {
            let (low, high) = (i32::from(lows[index]), i32::from(highs[index]));
            low >> (run % 8 / 4 * 4) & 15 | (high >> shift & 3) << 4
        };
        fill::<16>(values, run, |index| scale * (code(index) - 32) as f32);
    }
}

#[inline(always)]
fn iq4_nl(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = half(block, 0);
    nibbles::<16>(values, take(block, 2), |code, _| scale * NONLINEAR[usize::from(code)]);
}

#[inline(always)]
fn iq4_xs(block: &[u8; 136], values: &mut [f32; 256]) {
    let unit = half(block, 0);
    for (run, values) in values.chunks_exact_mut(32).enumerate() {
        let low = block[4 + run / 2] >> (run % 2 * 4) & 15;
        let high = block[2 + run / 4] >> (run % 4 * 2) & 3;
        let scale = unit * less(low | high << 4, 32);
        let codes = take(block, 8 + run * 16);
        nibbles::<16>(values, codes, |code, _| scale * NONLINEAR[usize::from(code)]);
    }
}

/// GGUF's scale has no NaN: 255 is 2^128.
#[inline(always)]
fn mxfp4(block: &[u8; 17], values: &mut [f32; 32]) {
    let halved = f64::from_bits((u64::from(block[0]) + 1023 - 128) << 52) as f32;
    nibbles::<16>(values, take(block, 1), |code, _| halved * DOUBLED_FP4[usize::from(code)]);
}

/// GGUF's scales are E4M3 without a sign or a NaN. The usual NaN is 0.
#[inline(always)]
fn nvfp4(block: &[u8; 36], values: &mut [f32; 64]) {
    for (run, values) in values.chunks_exact_mut(16).enumerate() {
        let (exponent, fraction) = (block[run] >> 3 & 15, u32::from(block[run] & 7));
        let steps = match exponent {
            _ if block[run] == 0x7f => 0,
            0 => fraction,
            _ => (8 + fraction) << (exponent - 1),
        };
        let (halved, codes) = (steps as f32 / 1024.0, take(block, 4 + run * 8));
        nibbles::<8>(values, codes, |code, _| halved * DOUBLED_FP4[usize::from(code)]);
    }
}
