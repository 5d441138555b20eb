//! Narrowing, widening and the other operations on lanes that AVX2 has a shortcut for.
//!
//! AVX2 narrows within each half of a register, and crossing the halves is slow. So results here
//! are in "packed order", which is the same for all results of one width, and a kernel restores
//! the order of memory once, before it stores. Elsewhere the two orders are the same.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
use fearless_simd::{u8x16, u8x32};

/// Defines a function by its portable body and its AVX2 body.
macro_rules! with_avx2 {
    ($(#[$doc:meta])* $name:ident($($input:ident: $from:ident),+) -> $to:ident, $portable:expr, $avx2:expr) => {
        $(#[$doc])*
        #[cfg_attr(optimized, inline(always))]
        pub(crate) fn $name<S: Simd>($($input: S::$from),+) -> S::$to {
            #[cfg(target_arch = "x86_64")]
            {
                use super::register::{from_register, register};
                fearless_simd::kernel!(
                    #[inline(always)]
                    fn avx2(_token: Avx2 $(, $input: __m256i)+) -> __m256i {
                        $avx2
                    }
                );
                let simd = [$($input),+][0].token();
                if let fearless_simd::Level::Avx2(token) = simd.level() {
                    return from_register(simd, avx2(token $(, register($input.as_slice()))+));
                }
            }
            $portable
        }
    };
}

with_avx2!(
    /// Saturates 32-bit lanes to 16 bits.
    words(low: i32s, high: i32s) -> i16s,
    low.saturating_narrow(high),
    _mm256_packs_epi32(low, high)
);

with_avx2!(
    /// Saturates 16-bit lanes to signed bytes.
    signed_bytes(low: i16s, high: i16s) -> i8s,
    low.saturating_narrow(high),
    _mm256_packs_epi16(low, high)
);

with_avx2!(
    /// Saturates 16-bit lanes that are not negative to unsigned bytes.
    bytes(low: i16s, high: i16s) -> u8s,
    low.cast_unsigned().saturating_narrow(high.cast_unsigned()),
    _mm256_packus_epi16(low, high)
);

with_avx2!(
    /// The lower halves of 32-bit lanes.
    lower(low: i32s, high: i32s) -> i16s,
    low.narrow(high),
    _mm256_unpacklo_epi64(sort_halves(low), sort_halves(high))
);

with_avx2!(
    /// The upper halves of 32-bit lanes.
    upper(low: i32s, high: i32s) -> i16s,
    (low >> 16).narrow(high >> 16),
    _mm256_unpackhi_epi64(sort_halves(low), sort_halves(high))
);

with_avx2!(
    /// From the packed order of 16-bit lanes to the order of memory, or back.
    order_words(lanes: i16s) -> i16s,
    lanes,
    _mm256_permute4x64_epi64::<0b11_01_10_00>(lanes)
);

with_avx2!(
    /// From the packed order of bytes, narrowed twice, to the order of memory.
    order_bytes(lanes: u8s) -> u8s,
    lanes,
    _mm256_permutevar8x32_epi32(lanes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
);

with_avx2!(
    /// The first input of `upper` that would give `lanes`, with lower halves of zero.
    raise_low(lanes: i16s) -> f32s,
    (lanes.widen().0 << 16).bitcast(),
    _mm256_unpacklo_epi16(_mm256_setzero_si256(), lanes)
);

with_avx2!(
    /// Likewise its second input.
    raise_high(lanes: i16s) -> f32s,
    (lanes.widen().1 << 16).bitcast(),
    _mm256_unpackhi_epi16(_mm256_setzero_si256(), lanes)
);

with_avx2!(
    /// The products as the first input of `words`, which then has the order of `a` and `b`.
    multiply_low(a: i16s, b: i16s) -> i32s,
    a.widening_mul(b).0,
    _mm256_unpacklo_epi16(_mm256_mullo_epi16(a, b), _mm256_mulhi_epi16(a, b))
);

with_avx2!(
    /// Likewise its second input.
    multiply_high(a: i16s, b: i16s) -> i32s,
    a.widening_mul(b).1,
    _mm256_unpackhi_epi16(_mm256_mullo_epi16(a, b), _mm256_mulhi_epi16(a, b))
);

with_avx2!(
    /// All ones where either lane is NaN.
    unordered(a: f32s, b: f32s) -> i32s,
    (a.is_nan() | b.is_nan()).to_vector(),
    _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b)))
);

with_avx2!(
    /// -1, 0 or 1.
    signum(lanes: i32s) -> i32s,
    lanes.max(-1).min(1),
    _mm256_sign_epi32(_mm256_set1_epi32(1), lanes)
);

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

/// Puts the lower halves of each four lanes before their upper halves.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
#[allow(unsafe_code)]
fn sort_halves(lanes: __m256i) -> __m256i {
    let order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
    let mut order = _mm256_broadcastsi128_si256(order);
    // SAFETY: there is no instruction. It hides the constant, which LLVM would otherwise fold into
    // its neighbours, at twice the shuffles.
    unsafe {
        std::arch::asm!("/* {} */", inout(ymm_reg) order, options(pure, nomem, nostack, preserves_flags))
    };
    _mm256_shuffle_epi8(lanes, order)
}
