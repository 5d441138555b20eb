//! Sums and products that the instruction itself rounds down and up, which AVX-512 has.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;

/// Whether `neighbours` has an answer.
pub(crate) const fn has_directed_rounding<S: Simd>() -> bool {
    cfg!(target_arch = "x86_64") && S::u8s::LEN == 64
}

/// `a * b` if `PRODUCT`, or else `a + b`, rounded down and rounded up.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn neighbours<S: Simd, const PRODUCT: bool>(
    a: S::f32s,
    b: S::f32s,
) -> Option<[S::f32s; 2]> {
    #[cfg(target_arch = "x86_64")]
    if const { has_directed_rounding::<S>() }
        && let fearless_simd::Level::Avx512(token) = a.token().level()
    {
        use super::register::{from_register, register};
        let both = avx512::<PRODUCT>(token, register(a), register(b));
        return Some(super::each!(i in 2 => from_register(a.token(), both[i])));
    }
    let _ = (a, b);
    None
}

fearless_simd::kernel!(
    #[inline(always)]
    fn avx512<const PRODUCT: bool>(_token: Avx512, a: __m512, b: __m512) -> [__m512; 2] {
        const DOWN: i32 = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
        const UP: i32 = _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC;
        match PRODUCT {
            true => [_mm512_mul_round_ps::<DOWN>(a, b), _mm512_mul_round_ps::<UP>(a, b)],
            false => [_mm512_add_round_ps::<DOWN>(a, b), _mm512_add_round_ps::<UP>(a, b)],
        }
    }
);
