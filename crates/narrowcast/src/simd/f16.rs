//! The processors' own conversions between f32 and f16. They follow narrowcast's rule for NaN.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use fearless_simd::Level;
use fearless_simd::prelude::*;
use narrowcast_core::Rounding;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::register::{from_register, register};

/// One vector of f16 codes as f32, if the processor can do that.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn widen_f16<S: Simd>(simd: S, codes: &[u8]) -> Option<[S::f32s; 2]> {
    #[allow(unused_macros, reason = "some processors have no such instruction")]
    macro_rules! with {
        ($widen:ident, $token:expr) => {
            Some(super::each!(half in 2 => {
                let len = S::u8s::LEN / 2;
                from_register(simd, $widen($token, &codes[half * len..][..len]))
            }))
        };
    }
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(token) => with!(widen_avx2, token),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(token) => with!(widen_avx512, token),
        #[cfg(target_arch = "aarch64")]
        Level::Neon(token) => with!(widen_neon, token),
        _ => {
            let _ = codes;
            None
        }
    }
}

/// Two vectors of f32 as f16 codes, if the processor can round that way.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn narrow_f16<S: Simd>(simd: S, pair: [S::f32s; 2], mode: Rounding) -> Option<S::u16s> {
    let (low, high) = (pair[0].as_slice(), pair[1].as_slice());
    #[cfg(target_arch = "x86_64")]
    macro_rules! with {
        ($narrow:ident, $token:expr) => {{
            let codes = match mode {
                Rounding::NearestEven => $narrow::<_MM_FROUND_TO_NEAREST_INT>($token, low, high),
                Rounding::TowardZero => $narrow::<_MM_FROUND_TO_ZERO>($token, low, high),
                Rounding::Up => $narrow::<_MM_FROUND_TO_POS_INF>($token, low, high),
                Rounding::Down => $narrow::<_MM_FROUND_TO_NEG_INF>($token, low, high),
                _ => return None,
            };
            Some(from_register(simd, codes))
        }};
    }
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(token) => with!(narrow_avx2, token),
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(token) => with!(narrow_avx512, token),
        #[cfg(target_arch = "aarch64")]
        Level::Neon(token) if matches!(mode, Rounding::NearestEven) => {
            Some(from_register(simd, narrow_neon(token, low, high)))
        }
        _ => {
            let _ = (low, high, mode);
            None
        }
    }
}

fearless_simd::kernel!(
    #[inline(always)]
    fn widen_avx2(_token: Avx2, codes: &[u8]) -> __m256 {
        _mm256_cvtph_ps(register(codes))
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn widen_avx512(_token: Avx512, codes: &[u8]) -> __m512 {
        _mm512_cvtph_ps(register(codes))
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn widen_neon(_token: Neon, codes: &[u8]) -> float32x4_t {
        // SAFETY: any bits are f16 values. In Rust 1.94 `vreinterpret` would need the fp16 feature.
        #[allow(unsafe_code)]
        vcvt_f32_f16(unsafe { std::mem::transmute::<uint16x4_t, float16x4_t>(register(codes)) })
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn narrow_avx2<const MODE: i32>(_token: Avx2, low: &[f32], high: &[f32]) -> __m256i {
        let (low, high) = (register(low), register(high));
        _mm256_set_m128i(_mm256_cvtps_ph::<MODE>(high), _mm256_cvtps_ph::<MODE>(low))
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn narrow_avx512<const MODE: i32>(_token: Avx512, low: &[f32], high: &[f32]) -> __m512i {
        let low = _mm512_castsi256_si512(_mm512_cvtps_ph::<MODE>(register(low)));
        _mm512_inserti64x4::<1>(low, _mm512_cvtps_ph::<MODE>(register(high)))
    }
);

fearless_simd::kernel!(
    #[inline(always)]
    fn narrow_neon(_token: Neon, low: &[f32], high: &[f32]) -> uint16x8_t {
        let codes = vcvt_high_f16_f32(vcvt_f16_f32(register(low)), register(high));
        // SAFETY: any bits are u16 values.
        #[allow(unsafe_code)]
        unsafe {
            std::mem::transmute::<float16x8_t, uint16x8_t>(codes)
        }
    }
);
