//! Narrowing, widening and the other operations on lanes that x86 has a shortcut for.
//!
//! x86 narrows and widens within each 16 bytes of a register, and crossing those borders is slow.
//! So results here are in "packed order", which is the same for all results of one width, and a
//! kernel changes between that and the order of memory once. Elsewhere the two orders are the same.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32};

/// Defines a function by its portable body, its AVX2 body and its AVX-512 body.
macro_rules! with_x86 {
    ($(#[$doc:meta])* $name:ident($($input:ident: $from:ident),+) -> $to:ident, $portable:expr, $avx2:expr $(, $avx512:expr)?) => {
        with_x86!(@ $(#[$doc])* $name($($input: $from),+) -> $to, $portable, [avx2 Avx2 __m256i $avx2] $([avx512 Avx512 __m512i $avx512])?);
    };
    (@ $(#[$doc:meta])* $name:ident $inputs:tt -> $to:ident, $portable:expr, $($levels:tt)+) => {
        with_x86!(@function $(#[$doc])* $name $inputs -> $to {
            $(with_x86!(@level $inputs $levels);)+
            $portable
        });
    };
    (@function $(#[$doc:meta])* $name:ident($($input:ident: $from:ident),+) -> $to:ident $body:block) => {
        $(#[$doc])*
        #[cfg_attr(optimized, inline(always))]
        #[allow(unused_variables, reason = "the portable form may need only one input")]
        pub(crate) fn $name<S: Simd>($($input: S::$from),+) -> S::$to $body
    };
    (@level ($($input:ident: $from:ident),+) [$function:ident $level:tt $register:ident $body:expr]) => {
        #[cfg(target_arch = "x86_64")]
        {
            use super::register::{from_register, register};
            fearless_simd::kernel!(
                #[inline(always)]
                fn $function(_token: $level $(, $input: $register)+) -> $register {
                    $body
                }
            );
            let simd = [$($input.token()),+][0];
            if const { S::u8s::LEN == size_of::<$register>() }
                && let fearless_simd::Level::$level(token) = simd.level()
            {
                return from_register(simd, $function(token $(, register($input))+));
            }
            if const { S::u8s::LEN == size_of::<$register>() } {
                unreachable!("one level has vectors of this width");
            }
        }
    };
}

with_x86!(
    /// Saturates 32-bit lanes to 16 bits.
    words(low: i32s, high: i32s) -> i16s,
    low.saturating_narrow(high),
    _mm256_packs_epi32(low, high),
    _mm512_packs_epi32(low, high)
);

with_x86!(
    /// Saturates 16-bit lanes to signed bytes.
    signed_bytes(low: i16s, high: i16s) -> i8s,
    low.saturating_narrow(high),
    _mm256_packs_epi16(low, high),
    _mm512_packs_epi16(low, high)
);

with_x86!(
    /// Saturates 16-bit lanes that are not negative to unsigned bytes.
    bytes(low: i16s, high: i16s) -> u8s,
    low.cast_unsigned().saturating_narrow(high.cast_unsigned()),
    _mm256_packus_epi16(low, high),
    _mm512_packus_epi16(low, high)
);

with_x86!(
    /// The lower halves of 32-bit lanes.
    lower(low: i32s, high: i32s) -> i16s,
    low.narrow(high),
    _mm256_unpacklo_epi64(sort_halves(low), sort_halves(high)),
    _mm512_unpacklo_epi64(sort_halves_512(low), sort_halves_512(high))
);

with_x86!(
    /// The upper halves of 32-bit lanes.
    upper(low: i32s, high: i32s) -> i16s,
    (low >> 16).narrow(high >> 16),
    _mm256_unpackhi_epi64(sort_halves(low), sort_halves(high)),
    _mm512_unpackhi_epi64(sort_halves_512(low), sort_halves_512(high))
);

with_x86!(
    /// From the packed order of 16-bit lanes to the order of memory.
    words_to_memory(lanes: i16s) -> i16s,
    lanes,
    _mm256_permute4x64_epi64::<0b11_01_10_00>(lanes),
    _mm512_permutexvar_epi64(opaque(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7)), lanes)
);

with_x86!(
    /// The inverse of `words_to_memory`.
    words_from_memory(lanes: i16s) -> i16s,
    lanes,
    _mm256_permute4x64_epi64::<0b11_01_10_00>(lanes),
    _mm512_permutexvar_epi64(opaque(_mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7)), lanes)
);

with_x86!(
    /// From the packed order of bytes, narrowed twice, to the order of memory.
    bytes_to_memory(lanes: u8s) -> u8s,
    lanes,
    _mm256_permutevar8x32_epi32(lanes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)),
    transpose_quads(lanes)
);

with_x86!(
    /// The inverse of `bytes_to_memory`.
    bytes_from_memory(lanes: u8s) -> u8s,
    lanes,
    _mm256_permutevar8x32_epi32(lanes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7)),
    transpose_quads(lanes)
);

with_x86!(
    /// 16-bit lanes with these lower and upper bytes, in the order of the first input of `bytes`.
    join_bytes_low(lower: u8s, upper: u8s) -> i16s,
    lower.zip_low(upper).bitcast(),
    _mm256_unpacklo_epi8(lower, upper),
    _mm512_unpacklo_epi8(lower, upper)
);

with_x86!(
    /// Likewise in the order of its second input.
    join_bytes_high(lower: u8s, upper: u8s) -> i16s,
    lower.zip_high(upper).bitcast(),
    _mm256_unpackhi_epi8(lower, upper),
    _mm512_unpackhi_epi8(lower, upper)
);

with_x86!(
    /// 32-bit lanes with these lower and upper halves, in the order of the first input of `words`.
    join_words_low(lower: i16s, upper: i16s) -> i32s,
    lower.zip_low(upper).bitcast(),
    _mm256_unpacklo_epi16(lower, upper),
    _mm512_unpacklo_epi16(lower, upper)
);

with_x86!(
    /// Likewise in the order of its second input.
    join_words_high(lower: i16s, upper: i16s) -> i32s,
    lower.zip_high(upper).bitcast(),
    _mm256_unpackhi_epi16(lower, upper),
    _mm512_unpackhi_epi16(lower, upper)
);

with_x86!(
    /// The upper halves of the products.
    multiply_upper(a: i16s, b: i16s) -> i16s,
    { let (low, high) = a.widening_mul(b); (low >> 16).narrow(high >> 16) },
    _mm256_mulhi_epi16(a, b),
    _mm512_mulhi_epi16(a, b)
);

with_x86!(
    /// Adds to each lane the two products of its halves in `a` and `b`, wrapping.
    add_pair_products(sums: i32s, a: i16s, b: i16s) -> i32s,
    { let (low, high) = a.widening_mul(b); sums + low.unzip_low(high) + low.unzip_high(high) },
    _mm256_add_epi32(sums, _mm256_madd_epi16(a, b)),
    _mm512_dpwssd_epi32(sums, a, b)
);

with_x86!(
    /// All ones where either lane is NaN.
    unordered(a: f32s, b: f32s) -> i32s,
    (a.is_nan() | b.is_nan()).to_vector(),
    _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b))),
    _mm512_movm_epi32(_mm512_cmp_ps_mask::<_CMP_UNORD_Q>(_mm512_castsi512_ps(a), _mm512_castsi512_ps(b)))
);

with_x86!(
    /// -1, 0 or 1.
    signum(lanes: i32s) -> i32s,
    lanes.max(-1).min(1),
    _mm256_sign_epi32(_mm256_set1_epi32(1), lanes),
    _mm512_min_epi32(_mm512_max_epi32(lanes, opaque(_mm512_set1_epi32(-1))), _mm512_set1_epi32(1))
);

with_x86!(
    /// The even lanes of both inputs.
    even(low: i32s, high: i32s) -> i32s,
    low.unzip_low(high),
    _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_castps_si256(_mm256_shuffle_ps::<0b10_00_10_00>(
        _mm256_castsi256_ps(low), _mm256_castsi256_ps(high))))
);

with_x86!(
    /// The odd lanes of both inputs.
    odd(low: i32s, high: i32s) -> i32s,
    low.unzip_high(high),
    _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_castps_si256(_mm256_shuffle_ps::<0b11_01_11_01>(
        _mm256_castsi256_ps(low), _mm256_castsi256_ps(high))))
);

with_x86!(
    /// The even blocks of 16 bytes of both inputs.
    even_blocks(low: i16s, high: i16s) -> i16s,
    low,
    _mm256_permute2x128_si256::<0x20>(low, high),
    _mm512_shuffle_i64x2::<0b10_00_10_00>(low, high)
);

with_x86!(
    /// The odd blocks of 16 bytes of both inputs.
    odd_blocks(low: i16s, high: i16s) -> i16s,
    high,
    _mm256_permute2x128_si256::<0x31>(low, high),
    _mm512_shuffle_i64x2::<0b11_01_11_01>(low, high)
);

/// Both vectors of 16-bit lanes with these lower and upper bytes, which `bytes` would narrow back.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn join_bytes<S: Simd>(lower: S::u8s, upper: S::u8s) -> [S::i16s; 2] {
    [join_bytes_low::<S>(lower, upper), join_bytes_high::<S>(lower, upper)]
}

/// Both vectors of 32-bit lanes with these lower and upper halves, which `words` would narrow back.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn join_words<S: Simd>(lower: S::i16s, upper: S::i16s) -> [S::i32s; 2] {
    [join_words_low::<S>(lower, upper), join_words_high::<S>(lower, upper)]
}

/// Interleaves the lanes of `V` within each half, which is twice as quick as across the halves.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn interleave_halves<S: Simd, V: SimdBase<S, ByteVector = u8x16<S>>>(
    a: u8x32<S>,
    b: u8x32<S>,
) -> [u8x32<S>; 2] {
    #[cfg(target_arch = "x86_64")]
    if let Some(token) = a.token().level().as_avx2() {
        fearless_simd::kernel!(
            #[inline(always)]
            fn avx2(_token: Avx2, lanes: usize, a: __m256i, b: __m256i) -> [__m256i; 2] {
                match lanes {
                    16 => [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)],
                    8 => [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)],
                    4 => [_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)],
                    _ => [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)],
                }
            }
        );
        let both = avx2(token, V::LEN, a.into(), b.into());
        return super::each!(i in 2 => both[i].simd_into(a.token()));
    }
    let (a, b): ([_; 2], [_; 2]) = (a.split().into(), b.split().into());
    let [low, high] =
        super::each!(half in 2 => V::from_bytes(a[half]).interleave(V::from_bytes(b[half])));
    [low.0.to_bytes().combine(high.0.to_bytes()), low.1.to_bytes().combine(high.1.to_bytes())]
}

/// The shuffle that puts the lower halves of four 32-bit lanes before their upper halves.
#[cfg(target_arch = "x86_64")]
const HALVES: [u8; 16] = [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15];

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
#[allow(unsafe_code)]
fn sort_halves(lanes: __m256i) -> __m256i {
    let mut order: __m256i = bytemuck::must_cast([HALVES; 2]);
    // SAFETY: there is no instruction. It hides the constant, as `opaque` does.
    unsafe {
        std::arch::asm!("/* {} */", inout(ymm_reg) order, options(pure, nomem, nostack, preserves_flags))
    };
    _mm256_shuffle_epi8(lanes, order)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw")]
#[inline]
fn sort_halves_512(lanes: __m512i) -> __m512i {
    _mm512_shuffle_epi8(lanes, opaque(bytemuck::must_cast([HALVES; 4])))
}

/// Transposes 32-bit lanes as a square of four by four.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
#[inline]
fn transpose_quads(lanes: __m512i) -> __m512i {
    let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_permutexvar_epi32(opaque(order), lanes)
}

/// Hides a shuffle's order from LLVM, which would fold it into its neighbours and make them slower.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
#[inline]
#[allow(unsafe_code)]
fn opaque(mut order: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(zmm_reg) order, options(pure, nomem, nostack, preserves_flags))
    };
    order
}
