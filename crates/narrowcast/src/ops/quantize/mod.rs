//! Block-scaled quantization.

mod block;
mod decode;
mod encode;
mod scale;
mod scheme;
mod search;
mod tiling;

pub use self::decode::Dequantize;
pub use self::scheme::{ScaleRule, Scheme};
use super::Options;
use super::options::option_methods;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::view::{AsView, AsViewMut, Tensor, View, ViewMut};

fn check_source(dtype: DType, role: &str) -> Result<()> {
    let taken = matches!(dtype, DType::F32 | DType::Bf16 | DType::F16);
    ensure!(taken, Type, "{role} must be f32, bf16 or f16, not {dtype}");
    Ok(())
}

/// The largest finite magnitude in a tensor of f32, bf16 or f16.
///
/// ```
/// assert_eq!(narrowcast::amax(&[1.0f32, -3.0, f32::INFINITY])?, 3.0);
/// # Ok::<(), narrowcast::Error>(())
/// ```
pub fn amax(source: &(impl AsView + ?Sized)) -> Result<f32> {
    Quantize::new(Scheme::Fp8Tensor).find_amax(source)
}

/// Quantizes `source` with the scheme's default rule, to nearest-even.
///
/// ```
/// use narrowcast::{DType, Scheme};
///
/// let quantized = narrowcast::quantize(&[-2.375f32, -0.625], Scheme::Mxfp4)?;
/// assert_eq!(quantized.codes().as_bytes(), [0xae]);
/// assert_eq!(quantized.scales().as_bytes(), [0x7e]);
/// assert_eq!(quantized.dequantize(DType::F32)?.as_slice::<f32>()?, [-2.0, -0.5]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
pub fn quantize(source: &(impl AsView + ?Sized), scheme: Scheme) -> Result<Quantized> {
    Quantize::new(scheme).to_quantized(source)
}

/// [`quantize`] with options. Groups run along the last axis.
///
/// ```
/// use narrowcast::{Quantize, ScaleRule, Scheme};
///
/// let (mut codes, mut scales) = ([0u8; 1], [0u8; 1]);
/// let quantize = Quantize::new(Scheme::Mxfp4).scale_rule(ScaleRule::Ceil);
/// quantize.run(&[5.0f32, 1.0], &mut codes, &mut scales)?;
/// assert_eq!((codes, scales), ([0x14], [128]));
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantize {
    options: Options,
    scheme: Scheme,
    rule: ScaleRule,
    amax: Option<f32>,
    scale_dtype: Option<DType>,
}

impl Quantize {
    /// `scheme` with the default options.
    pub fn new(scheme: Scheme) -> Self {
        let rule = scheme.default_scale_rule();
        Self { options: Options::default(), scheme, rule, amax: None, scale_dtype: None }
    }

    option_methods!(rounding, execution);

    /// Sets how scales are chosen. It must be one of [`Scheme::scale_rules`].
    #[must_use]
    pub fn scale_rule(self, rule: ScaleRule) -> Self {
        Self { rule, ..self }
    }

    /// Gives the [`amax`] of the whole tensor, where the input is a piece of it or shares its scale
    /// with other tensors. Only a scheme that [needs it](Scheme::needs_amax) uses it.
    #[must_use]
    pub fn amax(self, amax: f32) -> Self {
        Self { amax: Some(amax), ..self }
    }

    /// Rounds the f32 scales of the FP8 schemes to this type, for a loader that would. It is an
    /// error for the other schemes.
    #[must_use]
    pub fn scale_dtype(self, scale_dtype: DType) -> Self {
        Self { scale_dtype: Some(scale_dtype), ..self }
    }

    /// [`amax`] on this builder's threads and instruction set.
    #[doc(hidden)]
    pub fn find_amax(&self, source: &(impl AsView + ?Sized)) -> Result<f32> {
        let source = source.as_view();
        check_source(source.dtype(), "the input of amax")?;
        Ok(encode::amax(&self.options, &source))
    }

    /// Quantizes `source`, which is f32, bf16 or f16, into new tensors.
    pub fn to_quantized(&self, source: &(impl AsView + ?Sized)) -> Result<Quantized> {
        let (source, scheme) = (source.as_view(), self.scheme);
        self.check(&source)?;
        let (codes, scales) =
            (scheme.codes_layout(source.shape())?, scheme.scales_layout(source.shape())?);
        let mut codes = Tensor::zeros(codes.dtype(), codes.shape())?;
        let mut scales = Tensor::zeros(scales.dtype(), scales.shape())?;
        let global_scale = self.run(&source, &mut codes, &mut scales)?;
        Ok(Quantized { scheme, shape: source.shape().to_vec(), codes, scales, global_scale })
    }

    /// Quantizes into buffers with the types and shapes of [`Scheme::codes_layout`] and
    /// [`Scheme::scales_layout`]. Returns the global scale, if the scheme has one.
    pub fn run(
        &self,
        source: &(impl AsView + ?Sized),
        codes: &mut (impl AsViewMut + ?Sized),
        scales: &mut (impl AsViewMut + ?Sized),
    ) -> Result<Option<f32>> {
        self.run_views(&source.as_view(), &mut codes.as_view_mut(), &mut scales.as_view_mut())
    }

    fn run_views(
        &self,
        source: &View<'_>,
        codes: &mut ViewMut<'_>,
        scales: &mut ViewMut<'_>,
    ) -> Result<Option<f32>> {
        let (scheme, shape) = (self.scheme, source.shape());
        self.check(source)?;
        scheme.check_parts(
            shape,
            [(codes.dtype(), codes.shape()), (scales.dtype(), scales.shape())],
        )?;
        encode::run(self, source, codes, scales)
    }

    fn check(&self, source: &View<'_>) -> Result<()> {
        self.scheme.check_rule(self.rule)?;
        check_source(source.dtype(), "the input of quantize")?;
        if let Some(dtype) = self.scale_dtype {
            let scheme = self.scheme;
            ensure!(
                scheme.group().is_none(),
                Option,
                "{scheme} has its own scale type, so it takes no scale_dtype"
            );
            check_source(dtype, "the scale type")?;
        }
        let amax = self.amax.unwrap_or(0.0);
        ensure!(amax.is_finite() && amax >= 0.0, Option, "amax is a finite magnitude, not {amax}");
        Ok(())
    }
}

/// A quantized tensor: its codes and scales, with the scheme and shape that explain them.
#[derive(Clone, Debug)]
pub struct Quantized {
    scheme: Scheme,
    shape: Vec<usize>,
    codes: Tensor,
    scales: Tensor,
    global_scale: Option<f32>,
}

impl Quantized {
    /// The scheme.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The shape of the tensor that was quantized.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, laid out as [`Scheme::codes_layout`] says.
    pub fn codes(&self) -> &Tensor {
        &self.codes
    }

    /// The scales, laid out as [`Scheme::scales_layout`] says.
    pub fn scales(&self) -> &Tensor {
        &self.scales
    }

    /// What every value is divided by, in a scheme that has such a scale.
    pub fn global_scale(&self) -> Option<f32> {
        self.global_scale
    }

    /// The codes, the scales and the global scale, without copying.
    pub fn into_parts(self) -> (Tensor, Tensor, Option<f32>) {
        (self.codes, self.scales, self.global_scale)
    }

    /// The values, rounded once to `dtype`. [`Dequantize`] has options, and takes parts.
    pub fn dequantize(&self, dtype: DType) -> Result<Tensor> {
        let mut values = Tensor::zeros(dtype, &self.shape)?;
        let dequantize = self
            .global_scale
            .into_iter()
            .fold(Dequantize::new(self.scheme), Dequantize::global_scale);
        dequantize.run(&self.codes, &self.scales, &mut values)?;
        Ok(values)
    }
}
