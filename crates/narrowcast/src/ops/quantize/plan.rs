//! Quantization as plain data, checked as on the CPU, for `narrowcast-gpu`.
#![allow(missing_docs)]

use narrowcast_core::Rounding;

use super::choose::scale_codes;
use super::definition::{Codes, Scales};
use super::{Dequantize, Quantize, ScaleRule, Scheme};
use crate::dtype::DType;
use crate::error::{Result, ensure, list};
use crate::kernel::scaled::ScaleCodes;
use crate::view::Layout;

#[derive(Clone, Debug)]
pub struct QuantizePlan {
    pub scheme: Scheme,
    pub element: DType,
    /// The type that a scale is rounded to. FP8's are stored as f32 whatever it is.
    pub scale: DType,
    /// Added to the bits of a largest magnitude before its exponent gives a power of two.
    pub exponent_bias: u32,
    /// The distances from a scale's code that the rule tries. Empty unless it searches.
    pub candidates: &'static [i32],
    pub amax: Option<f32>,
    pub rounding: Rounding,
    /// An element's stochastic index is this plus its indices times `index_strides`, wrapping.
    pub index_origin: u64,
    pub index_strides: Vec<i64>,
}

#[derive(Clone, Debug)]
pub struct DequantizePlan {
    pub scheme: Scheme,
    pub element: DType,
    /// The type of the given scales, whatever their tensor calls it.
    pub scale: DType,
    pub global_scale: Option<f32>,
}

/// The schemes that devices have kernels for: floats under any scale, and i8 under f16 scales.
pub fn device_schemes() -> Vec<Scheme> {
    Scheme::ALL.iter().copied().filter(|&scheme| has_device_kernels(scheme)).collect()
}

fn has_device_kernels(scheme: Scheme) -> bool {
    let definition = scheme.definition();
    matches!(definition.codes, Codes::Elements(element) if element.is_float() || definition.scales == Scales::Half)
        && !matches!(scheme, Scheme::Other(_))
}

fn check_device_scheme(scheme: Scheme) -> Result<()> {
    ensure!(
        has_device_kernels(scheme),
        Option,
        "{scheme} runs only on the CPU; run it there, or use one of {}",
        list(device_schemes())
    );
    Ok(())
}

/// `parts` are the codes and the scales, if those are to be stored.
pub fn plan_quantize(
    job: &Quantize,
    source: &Layout,
    parts: Option<[&Layout; 2]>,
) -> Result<QuantizePlan> {
    let (scheme, definition, shape) = (job.scheme, job.scheme.definition(), source.shape());
    check_device_scheme(scheme)?;
    ensure!(
        job.importance.is_none(),
        Option,
        "importance works only on the CPU; move the array there"
    );
    job.check(source.dtype())?;
    scheme.scales_layout(shape)?;
    if let Some(parts) = parts {
        scheme.check_parts(shape, parts.map(|part| (part.dtype(), part.shape())))?;
        parts.iter().try_for_each(|part| part.check_writable())?;
    }
    let codes = scale_codes(definition, job.rule(), 1.0);
    let indices = job.options.indices(shape)?;
    Ok(QuantizePlan {
        scheme,
        element: definition.codes.element(),
        scale: job.rounded_scale_dtype(),
        exponent_bias: if let Some(ScaleCodes::PowersOfTwo { bias, .. }) = codes {
            bias
        } else {
            0
        },
        candidates: codes
            .filter(|_| job.rule() == ScaleRule::Best)
            .map_or(&[], |it| it.candidates()),
        amax: job.amax,
        rounding: job.options.rounding,
        index_origin: indices.as_ref().map_or(0, |indices| indices.origin),
        index_strides: indices.map_or(vec![0; shape.len()], |indices| indices.strides.to_vec()),
    })
}

pub fn plan_dequantize(
    job: &Dequantize,
    parts @ [_, scales]: [&Layout; 2],
    target: &Layout,
) -> Result<DequantizePlan> {
    target.check_writable()?;
    check_device_scheme(job.scheme)?;
    job.check(parts, target)?;
    Ok(DequantizePlan {
        scheme: job.scheme,
        element: job.scheme.definition().codes.element(),
        scale: job.scale_dtype(scales),
        global_scale: job.global_scale,
    })
}

pub fn plan_fake_quantize(
    job: &Quantize,
    source: &Layout,
    target: &Layout,
) -> Result<QuantizePlan> {
    target.check_writable()?;
    crate::ops::options::same_shape(source.shape(), target.shape())?;
    super::decode::check_values(target.dtype(), "fake_quantize")?;
    plan_quantize(job, source, None)
}
