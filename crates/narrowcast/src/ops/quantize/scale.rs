//! The arithmetic of scales: from a largest magnitude to a scale, and between codes and values.

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, i32x8, i64x4};
use narrowcast_core::{Format, Mode};

use super::{ScaleRule, Scheme};
use crate::dtype::DType;
use crate::simd::{Isa, dispatch, each};

const FRACTION: u32 = Format::F32.fraction_bits();
const E4M3: Format = Format::E4M3;

/// The scale of an FP8 scheme for the magnitude `amax`, as a value of `dtype`.
pub(super) fn fp8(amax: f32, dtype: DType) -> f32 {
    let format = dtype.format().unwrap_or(Format::F32);
    let code = format.encode(f64::from(amax) / E4M3.max_value(), Mode::DEFAULT.saturating());
    format.decode(code.max(1)) as f32
}

/// The global scale of NVFP4, which takes `amax` to the largest element times the largest scale.
pub(super) fn global(amax: f32) -> f32 {
    let top = (E4M3.max_value() * Format::E2M1.max_value()) as f32;
    if amax == 0.0 { 1.0 } else { (top / amax).min(f32::MAX) }
}

/// Maps the groups of a block eight at a time. Both slices hold a multiple of eight.
macro_rules! by_eights {
    ($isa:expr, $input:ident => $output:ident, |$simd:ident, $lanes:ident: $vector:ident| $body:expr) => {
        dispatch!($isa, $simd => for (input, output) in $input.as_chunks().0.iter().zip($output.as_chunks_mut().0) {
            let $lanes = $vector::load_array_ref($simd, input);
            $body.store_array(output);
        })
    };
}

/// The scales of the schemes with small groups, as codes in i32 lanes.
#[derive(Clone, Copy)]
pub(super) struct Coder {
    pub isa: Isa,
    pub element: Format,
    /// Whether scales are e8m0, not e4m3.
    pub powers_of_two: bool,
    pub global: f32,
}

impl Coder {
    pub fn new(isa: Isa, scheme: Scheme, global: f32) -> Self {
        let element = scheme.element_dtype().format().unwrap_or(E4M3);
        Self { isa, element, powers_of_two: scheme.scale_dtype() == DType::E8M0, global }
    }

    /// The least and the greatest code of a usable scale. The next one is NaN.
    fn limits(self) -> (i32, i32) {
        match self.powers_of_two {
            true => (0, Format::E8M0.max_code() as i32),
            false => (1, E4M3.max_code() as i32),
        }
    }

    /// The code for each group's largest magnitude. For `Best`, the one to search from.
    pub fn choose(self, rule: ScaleRule, maxima: &[f32], codes: &mut [i32]) {
        let ((min, max), element) = (self.limits(), self.element);
        if self.powers_of_two {
            // Each rule rounds the exponent up from another fraction on, so it is a bias.
            let all = Format::F32.fraction_mask() as u32;
            let bias = match rule {
                ScaleRule::Even => 1 << (FRACTION - 1 - element.fraction_bits()),
                ScaleRule::Rceil => all - ((element.max_value() as f32).to_bits() & all),
                ScaleRule::Ceil => all,
                _ => 0,
            };
            let (emax, min) = (element.max_exponent(), min - i32::from(rule == ScaleRule::Best));
            by_eights!(self.isa, maxima => codes, |simd, amax: f32x8| {
                let code = ((amax.to_bits() + bias) >> FRACTION).cast_signed() - emax;
                amax.is_finite().select(code.max(min), i32x8::splat(simd, max + 1))
            });
        } else {
            const WIDE: u32 = Format::F64.fraction_bits();
            const LOWEST: f64 = E4M3.decode(E4M3.fraction_mask() + 1);
            const DROPPED: i64 = ((WIDE - E4M3.fraction_bits()) as i64) << WIDE;
            let (global, largest) = (f64::from(self.global), element.max_value());
            by_eights!(self.isa, maxima => codes, |simd, amax: f32x8| {
                let halves: [_; 2] = amax.widen().into();
                let [low, high] = each!(half in 2 => {
                    // Adding a value whose last bit is worth e4m3's leaves the rounded steps in the sum.
                    let ideal = halves[half] * global / largest;
                    let binade = ideal.max(LOWEST).to_bits() & f64::INFINITY.to_bits();
                    let steps = (ideal + (binade.cast_signed() + DROPPED).bitcast::<fearless_simd::f64x4<_>>()).to_bits();
                    (steps + ((binade - LOWEST.to_bits()) >> (WIDE - E4M3.fraction_bits()))).bitcast::<i64x4<_>>()
                });
                amax.is_finite().select(low.narrow(high).max(min).min(max), i32x8::splat(simd, max + 1))
            });
        }
    }

    /// The distances from the rule's code that `Best` tries, in rising order.
    pub fn candidates(self) -> std::ops::RangeInclusive<i32> {
        // Five steps of e4m3 reach about 1.5 times the scale, where the largest value becomes 4.
        if self.powers_of_two { -1..=1 } else { -2..=5 }
    }

    /// Moves each code by `distance`, within the limits. NaN stays.
    pub fn step(self, codes: &[i32], distance: i32, moved: &mut [i32]) {
        let (min, max) = self.limits();
        by_eights!(self.isa, codes => moved, |simd, code: i32x8| {
            code.simd_gt(max).select(code, (code + distance).max(min).min(max))
        });
    }

    pub fn decode(self, codes: &[i32], scales: &mut [f32]) {
        const REBIAS: i32 = (Format::F32.bias() - E4M3.bias()) << E4M3.fraction_bits();
        const TINY: [f32; 2] = [E4M3.decode(1) as f32, Format::E8M0.decode(0) as f32];
        let max = self.limits().1;
        by_eights!(self.isa, codes => scales, |simd, code: i32x8| {
            let scale: f32x8<_> = if self.powers_of_two {
                (code << FRACTION).max(TINY[1].to_bits() as i32).bitcast()
            } else {
                let normal = ((code + REBIAS) << (FRACTION - E4M3.fraction_bits())).bitcast();
                code.simd_gt(E4M3.fraction_mask() as i32).select(normal, code.to_float::<f32x8<_>>() * TINY[0])
            };
            code.simd_gt(max).select(f32x8::splat(simd, f32::NAN), scale)
        });
    }
}

/// Keeps elements from decoding to infinity in the type that they came from.
#[derive(Clone, Copy)]
pub(super) struct Ceiling {
    source: Format,
    element: Format,
    global: f64,
    /// With a scale up to this, every element is safe.
    safe_scale: f32,
}

impl Ceiling {
    pub fn new(source: DType, coder: &Coder) -> Self {
        let (source, global) = (source.format().unwrap_or(Format::F32), f64::from(coder.global));
        let safe_scale =
            ((source.max_value() * global / coder.element.max_value()) as f32).next_down();
        Self { source, element: coder.element, global, safe_scale }
    }

    /// Whether no scale is NaN or large enough to limit its elements.
    pub fn clears(self, isa: Isa, scales: &[f32]) -> bool {
        let largest =
            dispatch!(isa, _simd => scales.iter().fold(0, |most, scale| scale.to_bits().max(most)));
        largest <= self.safe_scale.to_bits()
    }

    /// The largest element that may stand beside `scale`. Beside NaN that is zero.
    pub fn limit(self, scale: f32) -> f32 {
        let mut elements =
            (0..=self.element.max_code()).rev().map(|code| self.element.decode(code));
        let safe = |element: &f64| {
            let decoded =
                self.source.encode(element * f64::from(scale) / self.global, Mode::DEFAULT);
            decoded <= self.source.max_code()
        };
        if scale.is_nan() { 0.0 } else { elements.find(safe).unwrap_or(0.0) as f32 }
    }
}
