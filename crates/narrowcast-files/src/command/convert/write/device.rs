//! What a conversion asks of a GPU. This crate does not depend on one.

use narrowcast::{Cast, Quantize, Scheme, View, ViewMut};

use crate::command::DeviceResult;

/// Computes a tile somewhere else than on the CPU, with the CPU's bits.
#[doc(hidden)]
pub trait ConvertDevice: Send + Sync {
    /// As [`Cast::run`].
    fn cast(&self, cast: &Cast, source: &View<'_>, target: &mut ViewMut<'_>) -> DeviceResult;

    /// As [`Quantize::run`], into the codes and the scales.
    fn quantize(
        &self,
        job: (&Quantize, Scheme),
        source: &View<'_>,
        parts: [&mut ViewMut<'_>; 2],
    ) -> DeviceResult<Option<f32>>;
}
