//! The scales of small groups: from a largest magnitude to a code, and from a code to its value.

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use crate::simd::{Isa, dispatch, each, pack};

const FRACTION: u32 = Format::F32.fraction_bits();

/// How the scales of a scheme with small groups are chosen. Their codes travel in i32 lanes.
#[derive(Clone, Copy)]
pub(crate) enum ScaleCodes {
    /// e8m0: the exponent of the largest magnitude, after `bias` is added to its bits, less that of
    /// the largest element. It is at least `least`.
    PowersOfTwo { bias: u32, largest_exponent: i32, least: i32 },
    /// The value nearest to `global` times the largest magnitude, over the largest element.
    Nearest { format: &'static ScaleFormat, global: f32, largest: f32 },
}

/// The constants of a scale's format, where that has a fraction.
pub(crate) struct ScaleFormat {
    bytes: usize,
    fraction_bits: u32,
    max_code: i32,
    nan_code: i32,
    /// The difference between f32's bias and this format's, at the place of this format's exponent.
    rebias: i32,
    least_subnormal: f32,
    least_normal: f64,
    /// The distances from a chosen code that the search for the best one tries, in rising order.
    candidates: &'static [i32],
}

impl ScaleFormat {
    /// Five steps reach about 1.5 times the scale, where FP4's largest value becomes 4.
    pub const E4M3: Self = Self::of(Format::E4M3, &[-2, -1, 0, 1, 2, 3, 4, 5]);
    /// Eight steps move the largest i8 by half a unit or more, so that each candidate has other
    /// errors.
    pub const F16: Self = Self::of(Format::F16, &[0, 8, 16, 24, 32, 40, 48, 56]);

    const fn of(format: Format, candidates: &'static [i32]) -> Self {
        Self {
            bytes: format.bits() as usize / 8,
            fraction_bits: format.fraction_bits(),
            max_code: format.max_code() as i32,
            nan_code: format.nan_code() as i32,
            rebias: (Format::F32.bias() - format.bias()) << format.fraction_bits(),
            least_subnormal: format.decode(1) as f32,
            least_normal: format.decode(format.fraction_mask() + 1),
            candidates,
        }
    }

    /// The nearest code, as if there were no largest one, in the low half of each lane.
    #[cfg_attr(optimized, inline(always))]
    fn nearest<S: Simd>(&self, values: S::f64s) -> S::u64s {
        const WIDE: u32 = Format::F64.fraction_bits();
        let dropped = WIDE - self.fraction_bits;
        let binade = values.max(self.least_normal).to_bits() & f64::INFINITY.to_bits();
        // Adding a value whose last bit is worth one step leaves the rounded steps in the sum.
        let steps = (values + S::f64s::from_bits(binade + (u64::from(dropped) << WIDE))).to_bits();
        steps + ((binade - self.least_normal.to_bits()) >> dropped)
    }
}

impl ScaleCodes {
    /// The least and the greatest code of a usable scale. The code of NaN is greater.
    #[inline(always)]
    fn limits(self) -> (i32, i32) {
        match self {
            Self::PowersOfTwo { .. } => (0, Format::E8M0.max_code() as i32),
            Self::Nearest { format, .. } => (1, format.max_code),
        }
    }

    /// The distances from a chosen code that the search for the best one tries, in rising order.
    pub fn candidates(self) -> &'static [i32] {
        match self {
            Self::PowersOfTwo { .. } => &[-1, 0, 1],
            Self::Nearest { format, .. } => format.candidates,
        }
    }

    /// The code for each of `maxima`, which are the bits of f32 values.
    pub fn choose(self, isa: Isa, maxima: &[u32], codes: &mut [i32]) {
        dispatch!(isa, simd => self.choose_all(simd, maxima, codes));
    }

    #[cfg_attr(optimized, inline(always))]
    fn choose_all<S: Simd>(self, simd: S, maxima: &[u32], codes: &mut [i32]) {
        let (lanes, (min, max)) = (S::i32s::LEN, self.limits());
        for (maxima, codes) in maxima.chunks_exact(lanes).zip(codes.chunks_exact_mut(lanes)) {
            let maxima = S::f32s::from_bits(S::u32s::from_slice(simd, maxima));
            let (chosen, nan) = match self {
                Self::PowersOfTwo { bias, largest_exponent, least } => {
                    let exponents = ((maxima.to_bits() + bias) >> FRACTION).cast_signed();
                    ((exponents - largest_exponent).max(least), max + 1)
                }
                Self::Nearest { format, global, largest } => {
                    let halves: [S::f64s; 2] = maxima.widen().into();
                    let [low, high] = each!(i in 2 => format.nearest::<S>(halves[i] * f64::from(global) / f64::from(largest)));
                    (
                        pack::even::<S>(low.bitcast(), high.bitcast()).max(min).min(max),
                        format.nan_code,
                    )
                }
            };
            maxima.is_finite().select(chosen, S::i32s::splat(simd, nan)).store_slice(codes);
        }
    }

    /// Moves each code by `distance`, within the limits. NaN stays.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn moved<S: Simd>(self, codes: S::i32s, distance: i32) -> S::i32s {
        let (min, max) = self.limits();
        codes.simd_gt(max).select(codes, (codes + distance).max(min).min(max))
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn values<S: Simd>(self, codes: S::i32s) -> S::f32s {
        const LEAST_POWER: f32 = Format::E8M0.decode(0) as f32;
        let values: S::f32s = match self {
            Self::PowersOfTwo { .. } => {
                (codes << FRACTION).max(LEAST_POWER.to_bits() as i32).bitcast()
            }
            Self::Nearest { format, .. } => {
                let normal =
                    ((codes + format.rebias) << (FRACTION - format.fraction_bits)).bitcast();
                let subnormal = codes.to_float::<S::f32s>() * format.least_subnormal;
                codes.simd_ge(1 << format.fraction_bits).select(normal, subnormal)
            }
        };
        codes.simd_gt(self.limits().1).select(S::f32s::splat(codes.token(), f32::NAN), values)
    }

    /// The scales that lie `distance` codes from `codes`. The first of `codes` also fill `bytes`.
    pub fn decode(
        self,
        isa: Isa,
        codes: &[i32],
        distance: i32,
        scales: &mut [f32],
        bytes: &mut [u8],
    ) {
        dispatch!(isa, simd => {
            self.decode_all(simd, codes, distance, scales);
            if let Self::Nearest { format: ScaleFormat { bytes: 2, .. }, .. } = self {
                let words = bytes.as_chunks_mut().0.iter_mut();
                words.zip(codes).for_each(|(word, &code)| *word = (code as u16).to_le_bytes());
            } else {
                bytes.iter_mut().zip(codes).for_each(|(byte, &code)| *byte = code as u8);
            }
        });
    }

    #[cfg_attr(optimized, inline(always))]
    fn decode_all<S: Simd>(self, simd: S, codes: &[i32], distance: i32, scales: &mut [f32]) {
        let lanes = S::i32s::LEN;
        for (codes, scales) in codes.chunks_exact(lanes).zip(scales.chunks_exact_mut(lanes)) {
            self.values::<S>(self.moved::<S>(S::i32s::from_slice(simd, codes), distance))
                .store_slice(scales);
        }
    }
}
