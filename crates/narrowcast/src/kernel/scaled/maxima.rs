//! The largest magnitudes, from which scales follow.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, i16x8, i16x16, i16x32, i32x4, i32x8, i32x16, u8x32, u8x64};
use narrowcast_core::Format;

use super::fold;
use crate::dtype::DType;
use crate::simd::{Isa, LINE, PREFETCH, dispatch, each, prefetch_ahead};

/// Raises each of `maxima` to the code of the largest finite magnitude in its tile of `tile`
/// elements of f32, bf16 or f16.
pub(crate) fn raise_to_finite_maxima(
    isa: Isa,
    dtype: DType,
    bytes: &[u8],
    tile: usize,
    maxima: &mut [u32],
) {
    let max_code = dtype.format().map_or(0, Format::max_code);
    let tiles = bytes.chunks(dtype.bytes(tile)).zip(maxima);
    macro_rules! with {
        ($code:ty, $vector:ident) => {{
            // The offset turns infinity and NaN negative.
            let offset = <$code>::MAX - max_code as $code;
            dispatch!(isa, simd => for (tile, maximum) in tiles {
                let (lines, rest) = tile.as_chunks::<LINE>();
                let mut largest = $vector::splat(simd, offset);
                for line in lines {
                    prefetch_ahead(line, PREFETCH);
                    let codes: $vector<_> = u8x64::load_array_ref(simd, line).bitcast();
                    largest = largest.max((codes & <$code>::MAX) + offset);
                }
                let rest = rest.as_chunks().0.iter().map(|&code| <$code>::from_ne_bytes(code) & <$code>::MAX);
                let largest = rest.map(|code| code.wrapping_add(offset)).fold(largest.reduce_max(), Ord::max);
                *maximum = (*maximum).max((largest - offset) as u32);
            })
        }};
    }
    if dtype == DType::F32 { with!(i32, i32x16) } else { with!(i16, i16x32) }
}

/// The largest magnitude of each group of 16 or 32 elements of f32, bf16 or f16, four groups at a
/// time. It is not finite if one of them is not.
pub(crate) fn maxima(isa: Isa, dtype: DType, bytes: &[u8], group: usize, maxima: &mut [f32]) {
    match (dtype.bits(), dtype.bytes(group)) {
        (16, 32) => dispatch!(isa, simd => group_maxima::<_, 1, true>(simd, dtype, bytes, maxima)),
        (16, _) => dispatch!(isa, simd => group_maxima::<_, 2, true>(simd, dtype, bytes, maxima)),
        (_, 64) => dispatch!(isa, simd => group_maxima::<_, 2, false>(simd, dtype, bytes, maxima)),
        _ => dispatch!(isa, simd => group_maxima::<_, 4, false>(simd, dtype, bytes, maxima)),
    }
}

/// A group has `VECTORS` times 32 bytes. With `HALVES`, each 32-bit lane holds two elements.
#[cfg_attr(optimized, inline(always))]
fn group_maxima<S: Simd, const VECTORS: usize, const HALVES: bool>(
    simd: S,
    dtype: DType,
    bytes: &[u8],
    maxima: &mut [f32],
) {
    macro_rules! max {
        ($a:expr, $b:expr, $halves:ident) => {
            if HALVES {
                $a.bitcast::<$halves<S>>().max($b.bitcast::<$halves<S>>()).bitcast()
            } else {
                $a.max($b)
            }
        };
    }
    let mask = if HALVES { 0x7fff_7fff } else { i32::MAX };
    let fours = bytes.as_chunks().0.as_chunks::<VECTORS>().0.as_chunks::<4>().0;
    for (groups, maxima) in fours.iter().zip(maxima.as_chunks_mut().0) {
        let quarters: [i32x4<S>; 4] = each!(i in 4 => {
            let mut largest = u8x32::load_array_ref(simd, &groups[i][0]).bitcast::<i32x8<S>>() & mask;
            for vector in &groups[i][1..] {
                let magnitudes = u8x32::load_array_ref(simd, vector).bitcast::<i32x8<S>>() & mask;
                largest = max!(largest, magnitudes, i16x16);
            }
            let (low, high) = largest.split();
            max!(low, high, i16x8)
        });
        let largest = fold!(quarters, |low, high| -> i32x4<S> { max!(low, high, i16x8) });
        let bits = if HALVES { largest.max(largest << 16) & !0xffff } else { largest };
        let value: f32x4<S> =
            if HALVES && dtype == DType::F16 { f16_magnitudes(bits >> 16) } else { bits.bitcast() };
        value.store_array(maxima);
    }
}

/// The values of f16 magnitudes, with infinity for NaN.
#[cfg_attr(optimized, inline(always))]
fn f16_magnitudes<S: Simd>(codes: i32x4<S>) -> f32x4<S> {
    const REBIAS: f32 = (1u128 << (Format::F32.bias() - Format::F16.bias())) as f32;
    let shifted: f32x4<S> =
        (codes << (Format::F32.fraction_bits() - Format::F16.fraction_bits())).bitcast();
    codes
        .simd_gt(Format::F16.max_code() as i32)
        .select(f32x4::splat(codes.token(), f32::INFINITY), shifted * REBIAS)
}
