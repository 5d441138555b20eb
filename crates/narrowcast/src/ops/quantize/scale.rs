//! The arithmetic of scales: from a largest magnitude to a scale, and between codes and values.

use narrowcast_core::{Format, Mode};

use super::{ScaleRule, Scheme};
use crate::dtype::DType;
use crate::simd::{Isa, dispatch};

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
        let finish =
            |amax: f32, code: i32| if amax.is_finite() { code.max(min).min(max) } else { max + 1 };
        if self.powers_of_two {
            // Each rule rounds the exponent up from another fraction on, so it is a bias.
            let all = Format::F32.fraction_mask() as u32;
            let bias = match rule {
                ScaleRule::Even => 1 << (FRACTION - 1 - element.fraction_bits()),
                ScaleRule::Rceil => all - ((element.max_value() as f32).to_bits() & all),
                ScaleRule::Ceil => all,
                _ => 0,
            };
            let emax = element.max_exponent();
            dispatch!(self.isa, _simd => for (code, &amax) in codes.iter_mut().zip(maxima) {
                *code = finish(amax, (amax.to_bits().wrapping_add(bias) >> FRACTION) as i32 - emax);
            });
        } else {
            const DROPPED: u32 = Format::F64.fraction_bits() - E4M3.fraction_bits();
            const LOWEST: f64 = E4M3.decode(E4M3.fraction_mask() + 1);
            let (global, largest) = (f64::from(self.global), element.max_value());
            dispatch!(self.isa, _simd => for (code, &amax) in codes.iter_mut().zip(maxima) {
                // Adding a value whose last bit is worth e4m3's leaves the rounded steps in the sum.
                let ideal = f64::from(amax) * global / largest;
                let exponent = (if ideal > LOWEST { ideal } else { LOWEST }).to_bits() >> 52;
                let steps = (ideal + f64::from_bits((exponent + u64::from(DROPPED)) << 52)).to_bits() & 0xff;
                let binades = exponent - (LOWEST.to_bits() >> 52);
                *code = finish(amax, (steps + (binades << E4M3.fraction_bits())) as i32);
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
        dispatch!(self.isa, _simd => for (moved, &code) in moved.iter_mut().zip(codes) {
            *moved = if code > max { code } else { (code + distance).max(min).min(max) };
        });
    }

    pub fn decode(self, codes: &[i32], scales: &mut [f32]) {
        const REBIAS: i32 = (Format::F32.bias() - E4M3.bias()) << E4M3.fraction_bits();
        const TINY: [f32; 2] = [E4M3.decode(1) as f32, Format::E8M0.decode(0) as f32];
        let (max, powers_of_two) = (self.limits().1, self.powers_of_two);
        dispatch!(self.isa, _simd => for (scale, &code) in scales.iter_mut().zip(codes) {
            let power = f32::from_bits((code << FRACTION).max(TINY[1].to_bits() as i32) as u32);
            let normal = f32::from_bits(((code + REBIAS) << (FRACTION - E4M3.fraction_bits())) as u32);
            let short = if code > E4M3.fraction_mask() as i32 { normal } else { code as f32 * TINY[0] };
            *scale = if code > max { f32::NAN } else if powers_of_two { power } else { short };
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
        dispatch!(isa, _simd => scales.iter().fold(true, |all, &scale| all & (scale <= self.safe_scale)))
    }

    /// The largest element that may stand beside `scale`. Beside NaN that is zero.
    pub fn limit(self, scale: f32) -> f32 {
        let elements = (0..=self.element.max_code()).rev().map(|code| self.element.decode(code));
        let mut safe = elements.filter(|element| {
            let decoded =
                self.source.encode(element * f64::from(scale) / self.global, Mode::DEFAULT);
            decoded <= self.source.max_code()
        });
        if scale.is_nan() { 0.0 } else { safe.next().unwrap_or(0.0) as f32 }
    }
}
