//! Block-scaled quantization.

mod block_decoder;
mod choose;
mod coded;
mod decode;
#[doc(hidden)]
pub(super) mod definition;
mod divide;
mod encode;
mod fake;
mod fitting;
mod importance;
mod names;
mod plain;
#[doc(hidden)]
pub(super) mod plan;
mod records;
mod rotation;
mod rows;
mod scheme;
mod spread;

use std::ops::Range;
use std::sync::Arc;

use narrowcast_core::Rounding;

pub(super) use self::coded::{Coded, CodedReader};
pub use self::decode::Dequantize;
use self::definition::{Codes, Scales};
pub(super) use self::rows::{RowDecoder, ScaledRows};
pub use self::scheme::{ScaleRule, Scheme};
use super::options::{option_methods, same_shape};
use super::{Loss, Options};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::view::{AsView, AsViewMut, Tensor, View, ViewMut};

pub(super) fn check_source(dtype: DType, role: &str) -> Result<()> {
    let taken = matches!(dtype, DType::F32 | DType::Bf16 | DType::F16);
    ensure!(taken, Type, "{role} must be f32, bf16 or f16, not {dtype}");
    Ok(())
}

/// The largest finite magnitude in a tensor of floats of at most 32 bits.
///
/// ```
/// assert_eq!(narrowcast::amax(&[1.0f32, -3.0, f32::INFINITY])?, 3.0);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Errors
///
/// Fails for any other type. [`Reduce::amax`](crate::Reduce::amax) takes f64 too.
pub fn amax(source: &(impl AsView + ?Sized)) -> Result<f32> {
    let source = source.as_view();
    if source.dtype().bits() > 8 {
        return Quantize::new(Scheme::Fp8Tensor).find_amax(&source);
    }
    let mut largest = 0f32;
    crate::Reduce::new().amax(&source, &mut largest).map(|()| largest)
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
///
/// # Errors
///
/// Fails if `source` is not f32, bf16 or f16, if its shape [does not suit the
/// scheme](Scheme::codes_layout), or if there is too little memory.
pub fn quantize(source: &(impl AsView + ?Sized), scheme: Scheme) -> Result<Quantized> {
    Quantize::new(scheme).to_quantized(source)
}

/// Quantizes `source` as [`quantize`] does, and decodes it into `target` in the same pass.
///
/// ```
/// let mut values = [0f32; 2];
/// narrowcast::fake_quantize(&[-2.375f32, -0.625], narrowcast::Scheme::Mxfp4, &mut values)?;
/// assert_eq!(values, [-2.0, -0.5]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Errors
///
/// Fails as [`Quantize::fake_quantize`] does.
pub fn fake_quantize(
    source: &(impl AsView + ?Sized),
    scheme: Scheme,
    target: &mut (impl AsViewMut + ?Sized),
) -> Result<()> {
    Quantize::new(scheme).fake_quantize(source, target)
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
    rule: Option<ScaleRule>,
    importance: Option<Arc<[f32]>>,
    amax: Option<f32>,
    scale_dtype: Option<DType>,
}

impl Quantize {
    /// `scheme` with the default options.
    pub fn new(scheme: Scheme) -> Self {
        let options = Options::default();
        Self { options, scheme, rule: None, importance: None, amax: None, scale_dtype: None }
    }

    option_methods!(rounding, execution);

    /// Sets how scales are chosen. It must be one of [`Scheme::scale_rules`].
    #[must_use]
    pub fn scale_rule(self, rule: ScaleRule) -> Self {
        Self { rule: Some(rule), ..self }
    }

    /// Gives a weight to each column, which is each index along the last axis. The scales then
    /// minimise the weighted squared error, so the rule is [`ScaleRule::Best`].
    ///
    /// ```
    /// use narrowcast::{DType, Quantize, Scheme};
    ///
    /// let values: [f32; 32] = std::array::from_fn(|i| (i as f32).sin());
    /// let mut importance = [1.0; 32];
    /// importance[3] = 1e4;
    /// let quantized = Quantize::new(Scheme::Q4_0).importance(importance).to_quantized(&values)?;
    /// assert!((quantized.dequantize(DType::F32)?.as_slice::<f32>()?[3] - values[3]).abs() < 1e-3);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    #[must_use]
    pub fn importance(self, importance: impl Into<Arc<[f32]>>) -> Self {
        Self { importance: Some(importance.into()), ..self }
    }

    /// Gives the [`amax`] of the whole tensor, where the input is a piece of it or shares its scale
    /// with other tensors. A scheme that does not [need it](Scheme::needs_amax) refuses it.
    #[must_use]
    pub fn amax(self, amax: f32) -> Self {
        Self { amax: Some(amax), ..self }
    }

    /// Rounds the scales of a scheme whose scales are f32 to this type. Use it where a model's loader would
    /// round the scales, so that the codes suit the rounded scales. The other schemes refuse this
    /// option.
    #[must_use]
    pub fn scale_dtype(self, scale_dtype: DType) -> Self {
        Self { scale_dtype: Some(scale_dtype), ..self }
    }

    /// [`amax`] on this builder's threads and instruction set.
    #[doc(hidden)]
    pub fn find_amax(&self, source: &(impl AsView + ?Sized)) -> Result<f32> {
        let source = source.as_view();
        check_source(source.dtype(), "the input of amax")?;
        encode::amax(&self.options, &source)
    }

    /// Quantizes `source`, which is f32, bf16 or f16, into new tensors.
    ///
    /// ```
    /// use narrowcast::{Quantize, ScaleRule, Scheme, View};
    ///
    /// let weights = View::new(&[0.25f32; 128], [2, 64])?;
    /// let best = Quantize::new(Scheme::Nvfp4).scale_rule(ScaleRule::Best);
    /// let quantized = best.to_quantized(&weights)?;
    /// assert_eq!(quantized.codes().shape(), [2, 32]);
    /// assert_eq!(quantized.scales().shape(), [2, 4]);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if there is too little memory, and in these cases:
    ///
    /// - `source` is not f32, bf16 or f16;
    /// - its shape [does not suit the scheme](Scheme::codes_layout);
    /// - the scale rule is not one of [`Scheme::scale_rules`];
    /// - [`importance`](Self::importance) is negative, is not finite, has another length than the
    ///   last axis, or goes with another rule than `best`;
    /// - the rounding mode is not nearest-even or stochastic, and the codes are integers of fewer
    ///   than 8 bits;
    /// - [`amax`](Self::amax) is negative or not finite;
    /// - [`scale_dtype`](Self::scale_dtype) is not f32, bf16 or f16, or the scheme has no f32
    ///   scales;
    /// - the [`tile`](Self::tile) does not lie within its whole array.
    pub fn to_quantized(&self, source: &(impl AsView + ?Sized)) -> Result<Quantized> {
        let (source, scheme) = (source.as_view(), self.scheme);
        self.check(source.dtype())?;
        let (codes, scales) =
            (scheme.codes_layout(source.shape())?, scheme.scales_layout(source.shape())?);
        let mut codes = Tensor::zeros(codes.dtype(), codes.shape())?;
        let mut scales = Tensor::zeros(scales.dtype(), scales.shape())?;
        let global_scale = self.run(&source, &mut codes, &mut scales)?;
        Ok(Quantized { scheme, shape: source.shape().to_vec(), codes, scales, global_scale })
    }

    /// Quantizes into buffers with the types and shapes of [`Scheme::codes_layout`] and
    /// [`Scheme::scales_layout`]. Returns the global scale, if the scheme has one.
    ///
    /// # Errors
    ///
    /// Fails as [`to_quantized`](Self::to_quantized) does, and if `codes` or `scales` has another
    /// type or shape than the scheme needs.
    pub fn run(
        &self,
        source: &(impl AsView + ?Sized),
        codes: &mut (impl AsViewMut + ?Sized),
        scales: &mut (impl AsViewMut + ?Sized),
    ) -> Result<Option<f32>> {
        self.run_views(&source.as_view(), &mut codes.as_view_mut(), &mut scales.as_view_mut())
    }

    /// Quantizes `source` and decodes it into `target` in one pass, without storing codes or
    /// scales.
    ///
    /// # Errors
    ///
    /// Fails as [`to_quantized`](Self::to_quantized) does, and if `target` has another shape than
    /// `source` or is not f64, f32, bf16 or f16.
    pub fn fake_quantize(
        &self,
        source: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        let (source, mut target) = (source.as_view(), target.as_view_mut());
        self.check_view(&source)?;
        decode::check_values(target.dtype(), "fake_quantize")?;
        same_shape(source.shape(), target.shape())?;
        match self.scheme.within_rotation() {
            Some(_) => self.fake_rotated(&source, &mut target),
            None => fake::run(self, &source, &mut target),
        }
    }

    /// Reports what quantizing `source` would lose, by comparing it with its decoded values in f32.
    ///
    /// ```
    /// let loss = narrowcast::Quantize::new(narrowcast::Scheme::Mxfp4).loss(&[-2.375f32, -0.625])?;
    /// assert_eq!(loss.max_abs_error(), 0.375);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`to_quantized`](Self::to_quantized) does.
    pub fn loss(&self, source: &(impl AsView + ?Sized)) -> Result<Loss> {
        let source = source.as_view();
        self.check_view(&source)?;
        if self.scheme.within_rotation().is_none() {
            return fake::loss(self, &source);
        }
        let mut restored = Tensor::zeros(DType::F32, source.shape())?;
        self.fake_rotated(&source, &mut restored.view_mut())?;
        super::measure::measure_pair(&self.options, &source, &restored.view())
    }

    fn rule(&self) -> ScaleRule {
        let implied = self.importance.as_ref().map(|_| ScaleRule::Best);
        self.rule.or(implied).unwrap_or(self.scheme.default_scale_rule())
    }

    /// The type that scales are rounded to.
    fn rounded_scale_dtype(&self) -> DType {
        self.scale_dtype.unwrap_or(self.scheme.definition().scales.dtype())
    }

    fn run_views(
        &self,
        source: &View<'_>,
        codes: &mut ViewMut<'_>,
        scales: &mut ViewMut<'_>,
    ) -> Result<Option<f32>> {
        let (scheme, shape) = (self.scheme, source.shape());
        self.check_view(source)?;
        scheme.check_parts(
            shape,
            [(codes.dtype(), codes.shape()), (scales.dtype(), scales.shape())],
        )?;
        match scheme.within_rotation() {
            Some(inner) => self.run_rotated(inner, source, codes, scales),
            None => encode::run(self, source, codes, scales),
        }
    }

    fn check(&self, source: DType) -> Result<()> {
        let (scheme, rounding) = (self.scheme, self.options.rounding);
        scheme.check_encodes()?;
        if self.importance.is_some() {
            importance::check_rule(scheme, self.rule())?;
        }
        scheme.check_rule(self.rule())?;
        ensure!(
            matches!(scheme.definition().codes, Codes::Elements(_))
                || matches!(rounding, Rounding::NearestEven | Rounding::Stochastic { .. }),
            Option,
            "{scheme} has offsets or scales of either sign, so it cannot round {rounding}; use \
             nearest-even or stochastic"
        );
        check_source(source, "the input of quantize")?;
        if let Some(dtype) = self.scale_dtype {
            ensure!(
                scheme.definition().scales == Scales::Single,
                Option,
                "{scheme} has its own scale type, so it takes no scale_dtype"
            );
            check_source(dtype, "the scale type")?;
        }
        ensure!(
            self.amax.is_none() || scheme.needs_amax(),
            Option,
            "amax has no effect on {scheme}, which has no scale for the whole array; leave it out"
        );
        let amax = self.amax.unwrap_or(0.0);
        ensure!(amax.is_finite() && amax >= 0.0, Option, "amax is a finite magnitude, not {amax}");
        Ok(())
    }

    fn check_view(&self, source: &View<'_>) -> Result<()> {
        self.check(source.dtype())?;
        self.scheme.codes_layout(source.shape())?;
        if let Some(importance) = &self.importance {
            importance::check(importance, source.shape())?;
        }
        self.options.indices(source.shape()).map(drop)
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
    ///
    /// # Errors
    ///
    /// Fails if `dtype` is not f64, f32, bf16 or f16, or if there is too little memory.
    pub fn dequantize(&self, dtype: DType) -> Result<Tensor> {
        let mut values = Tensor::zeros(dtype, &self.shape)?;
        self.decoder().run(&self.codes, &self.scales, &mut values)?;
        Ok(values)
    }

    /// A copy of a range along the first axis.
    ///
    /// To avoid the copy, give slices of the codes and scales to [`Dequantize`] or
    /// [`Reduce::vecdot_codes`](crate::Reduce::vecdot_codes).
    ///
    /// ```
    /// use narrowcast::{DType, Scheme, View};
    ///
    /// let all = narrowcast::quantize(&View::new(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?, Scheme::Mxfp4)?;
    /// assert_eq!(all.rows(1..2)?.dequantize(DType::F32)?.as_slice::<f32>()?, [3.0, 4.0]);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if there are fewer than two axes, if the range is outside the first axis, if the range
    /// starts within a tile of `fp8-block`, or if there is too little memory.
    pub fn rows(&self, range: Range<usize>) -> Result<Self> {
        let (scheme, mut shape) = (self.scheme, self.shape.clone());
        ensure!(
            shape.len() > 1,
            Shape,
            "the shape {shape:?} has no rows; dequantize it to take a part"
        );
        let codes = self.codes.view().slice(0, range.clone(), 1)?.to_tensor()?;
        let mut scales = self.scales.view();
        if let Some(&[height, ..]) = scheme.group_shape(&shape).as_deref() {
            ensure!(
                range.start.is_multiple_of(height),
                Index,
                "{height} rows share each scale of {scheme}, so a slice must start at a multiple of that, not at {}",
                range.start
            );
            scales = scales.slice(0, range.start / height..range.end.div_ceil(height), 1)?;
        }
        shape[0] = range.len();
        Ok(Self { shape, codes, scales: scales.to_tensor()?, ..*self })
    }

    pub(super) fn decoder(&self) -> Dequantize {
        self.global_scale.into_iter().fold(Dequantize::new(self.scheme), Dequantize::global_scale)
    }
}
