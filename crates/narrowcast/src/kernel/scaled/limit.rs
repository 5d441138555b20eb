//! Keeping elements from decoding to infinity in the type that they came from.

use narrowcast_core::{Format, Mode};

use crate::dtype::DType;
use crate::simd::{Isa, dispatch};

/// The largest element that still decodes to a finite value under a given scale.
#[derive(Clone, Copy)]
pub(crate) struct ElementLimit {
    source: Format,
    pub(super) element: DType,
    pub(super) largest: f32,
    global: f64,
    /// A scale up to this limits no element.
    pub(super) safe_scale: f32,
}

impl ElementLimit {
    pub fn new(source: Format, element: DType, global: f32) -> Self {
        let (global, largest) = (f64::from(global), element.range().1);
        let safe_scale = ((source.max_value() * global / largest) as f32).next_down();
        Self { source, element, largest: largest as f32, global, safe_scale }
    }

    /// Whether `scale` is NaN, or large enough to limit its elements.
    #[inline(always)]
    pub fn applies(self, scale: f32) -> bool {
        scale.to_bits() > self.safe_scale.to_bits()
    }

    pub fn applies_to_any(self, isa: Isa, scales: &[f32]) -> bool {
        let largest =
            dispatch!(isa, _simd => scales.iter().fold(0, |most, scale| scale.to_bits().max(most)));
        self.applies(f32::from_bits(largest))
    }

    /// The limit under `scale`. It is zero if that is NaN.
    #[inline(never)]
    pub fn beside(self, scale: f32) -> f32 {
        let format = self.element.format();
        let codes = 0..=format.map_or(self.largest as u64, Format::max_code);
        let mut elements = codes.rev().map(|code| format.map_or(code as f64, |it| it.decode(code)));
        let safe = |element: &f64| {
            let decoded =
                self.source.encode(element * f64::from(scale) / self.global, Mode::DEFAULT);
            decoded <= self.source.max_code()
        };
        if scale.is_nan() { 0.0 } else { elements.find(safe).unwrap_or(0.0) as f32 }
    }
}
