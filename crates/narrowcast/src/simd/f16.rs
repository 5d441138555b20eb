//! The processors' own conversions between f32 and f16. They follow narrowcast's rule for NaN.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use fearless_simd::Level;
use fearless_simd::prelude::*;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::register::{from_register, register};

/// One vector of f16 codes as f32, if the processor can do that.
#[cfg_attr(optimized, inline(always))]
#[allow(unused_variables, reason = "some processors have no such instruction")]
pub(crate) fn widen_f16<S: Simd>(simd: S, codes: &[u8]) -> Option<[S::f32s; 2]> {
    let halves = codes[..S::u8s::LEN].split_at(S::u8s::LEN / 2);
    #[allow(unused_macros, reason = "some processors have no such instruction")]
    macro_rules! with {
        ($widen:ident, $level:ident, $bytes:literal) => {
            if const { S::u8s::LEN == $bytes }
                && let Level::$level(token) = simd.level()
            {
                let (low, high) = ($widen(token, halves.0), $widen(token, halves.1));
                return Some([from_register(simd, low), from_register(simd, high)]);
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    with!(widen_avx2, Avx2, 32);
    #[cfg(target_arch = "x86_64")]
    with!(widen_avx512, Avx512, 64);
    #[cfg(target_arch = "aarch64")]
    with!(widen_neon, Neon, 16);
    None
}

/// Whether every `S` of this width converts to and from f16. NEON has the width of the portable code.
pub(crate) const fn surely_converts_f16<S: Simd>() -> bool {
    S::u8s::LEN > 16
}

/// Two vectors of f32 as f16 codes, if the processor can round that way.
#[cfg_attr(optimized, inline(always))]
#[allow(unused_variables, reason = "some processors have no such instruction")]
pub(crate) fn narrow_f16<S: Simd, const MODE: i32>(
    simd: S,
    [low, high]: [S::f32s; 2],
) -> Option<S::u16s> {
    #[cfg(target_arch = "x86_64")]
    if const { S::u8s::LEN == 32 }
        && let Level::Avx2(token) = simd.level()
    {
        return Some(from_register(
            simd,
            narrow_avx2::<MODE>(token, register(low), register(high)),
        ));
    }
    #[cfg(target_arch = "x86_64")]
    if const { S::u8s::LEN == 64 }
        && let Level::Avx512(token) = simd.level()
    {
        return Some(from_register(
            simd,
            narrow_avx512::<MODE>(token, register(low), register(high)),
        ));
    }
    #[cfg(target_arch = "aarch64")]
    if const { MODE == f16_mode::NEAREST_EVEN }
        && let Level::Neon(token) = simd.level()
    {
        return Some(from_register(simd, narrow_neon(token, register(low), register(high))));
    }
    None
}

/// The modes of [`narrow_f16`], numbered as x86's instruction numbers them.
pub(crate) mod f16_mode {
    pub const NEAREST_EVEN: i32 = 0;
    pub const DOWN: i32 = 1;
    pub const UP: i32 = 2;
    pub const TOWARD_ZERO: i32 = 3;
}

fearless_simd::kernel!(
    #[inline(always)]
    fn widen_avx2(_token: Avx2, codes: &[u8]) -> __m256 {
        _mm256_cvtph_ps(bytemuck::pod_read_unaligned(codes))
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn widen_avx512(_token: Avx512, codes: &[u8]) -> __m512 {
        _mm512_cvtph_ps(bytemuck::pod_read_unaligned(codes))
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn widen_neon(_token: Neon, codes: &[u8]) -> float32x4_t {
        // SAFETY: any bits are f16 values. In Rust 1.94 `vreinterpret` would need the fp16 feature.
        #[allow(unsafe_code)]
        vcvt_f32_f16(unsafe {
            std::mem::transmute::<uint16x4_t, float16x4_t>(bytemuck::pod_read_unaligned(codes))
        })
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn narrow_avx2<const MODE: i32>(_token: Avx2, low: __m256, high: __m256) -> __m256i {
        _mm256_set_m128i(_mm256_cvtps_ph::<MODE>(high), _mm256_cvtps_ph::<MODE>(low))
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn narrow_avx512<const MODE: i32>(_token: Avx512, low: __m512, high: __m512) -> __m512i {
        let low = _mm512_castsi256_si512(_mm512_cvtps_ph::<MODE>(low));
        _mm512_inserti64x4::<1>(low, _mm512_cvtps_ph::<MODE>(high))
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn narrow_neon(_token: Neon, low: float32x4_t, high: float32x4_t) -> uint16x8_t {
        let codes = vcvt_high_f16_f32(vcvt_f16_f32(low), high);
        // SAFETY: any bits are u16 values.
        #[allow(unsafe_code)]
        unsafe {
            std::mem::transmute::<float16x8_t, uint16x8_t>(codes)
        }
    }
);
