//! From codes and scales back to values.

use super::Scheme;
use super::block_decoder::Decoding;
use super::definition::Scales;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::exec::{Block, Job};
use crate::ops::Options;
use crate::ops::options::option_methods;
use crate::view::{AsView, AsViewMut, Layout, Sink, Source, View, ViewMut};

/// Turns codes and scales from any source back into values, rounded once to nearest-even.
///
/// ```
/// use narrowcast::{Dequantize, Scheme};
///
/// let mut values = [0f32; 2];
/// Dequantize::new(Scheme::Mxfp4).run(&[0xaeu8], &[0x7eu8], &mut values)?;
/// assert_eq!(values, [-2.0, -0.5]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Dequantize {
    pub(super) options: Options,
    pub(super) scheme: Scheme,
    pub(super) global_scale: Option<f32>,
}

impl Dequantize {
    /// `scheme` with the default options.
    pub fn new(scheme: Scheme) -> Self {
        Self { options: Options::default(), scheme, global_scale: None }
    }

    option_methods!(execution);

    /// Gives the global scale of a scheme that [has one](Scheme::has_global_scale).
    #[must_use]
    pub fn global_scale(self, global_scale: f32) -> Self {
        Self { global_scale: Some(global_scale), ..self }
    }

    /// Fills `target`, which has the shape of the tensor that was quantized.
    ///
    /// Scales that are f32 may also be given as bf16 or f16, and those of the MX schemes e8m0.
    ///
    /// # Errors
    ///
    /// Fails in these cases:
    ///
    /// - `target` is not f64, f32, bf16 or f16;
    /// - `codes` or `scales` does not have the type and shape that [`Scheme::codes_layout`] and
    ///   [`Scheme::scales_layout`] give for the shape of `target`;
    /// - the global scale is missing, is given to a scheme without one, or is not positive and
    ///   finite.
    pub fn run(
        &self,
        codes: &(impl AsView + ?Sized),
        scales: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.run_views(&codes.as_view(), &scales.as_view(), &mut target.as_view_mut())
    }

    fn run_views(
        &self,
        codes: &View<'_>,
        scales: &View<'_>,
        target: &mut ViewMut<'_>,
    ) -> Result<()> {
        self.check([codes.layout(), scales.layout()], target.layout())?;
        match self.scheme.within_rotation() {
            Some(inner) => self.run_rotated(inner, [codes, scales], target),
            None => self.restore(codes, scales, target),
        }
    }

    pub(super) fn check(&self, parts: [&Layout; 2], target: &Layout) -> Result<()> {
        check_values(target.dtype(), "dequantize")?;
        self.check_parts(parts, target.shape())
    }

    /// Checks that these are the parts of a tensor of `shape`.
    #[doc(hidden)]
    pub fn check_parts(&self, [codes, scales]: [&Layout; 2], shape: &[usize]) -> Result<()> {
        let scheme = self.scheme;
        // Other tools store MX scales as e8m0, and f32 scales as bf16 or f16.
        let stored = match (scheme.definition().scales.dtype(), scales.dtype()) {
            (DType::E8M0, DType::E8M0) => DType::U8,
            (DType::F32, DType::Bf16 | DType::F16) => DType::F32,
            (_, dtype) => dtype,
        };
        scheme.check_parts(shape, [(codes.dtype(), codes.shape()), (stored, scales.shape())])?;
        let global = self.global_scale.unwrap_or(1.0);
        ensure!(
            self.global_scale.is_some() == scheme.has_global_scale(),
            Option,
            "{scheme} {} global scale",
            if scheme.has_global_scale() { "needs its" } else { "has no" }
        );
        // Only a divisor must be positive. Tools give a weight of zeros the factor 0.
        let is_factor = scheme.definition().scales == Scales::TimesGlobal;
        ensure!(
            global.is_finite() && (global > 0.0 || is_factor),
            Option,
            "a global scale is positive and finite, not {global}"
        );
        Ok(())
    }

    /// The type of checked `scales`, whose bytes may be e8m0.
    pub(super) fn scale_dtype(&self, scales: &Layout) -> DType {
        let is_e8m0 = self.scheme.definition().scales == Scales::PowersOfTwo;
        if is_e8m0 { DType::E8M0 } else { scales.dtype() }
    }

    fn restore(&self, codes: &View<'_>, scales: &View<'_>, output: &mut ViewMut<'_>) -> Result<()> {
        let (execution, definition) = (self.options.execution, self.scheme.definition());
        if output.is_empty() {
            return Ok(());
        }
        let (dtypes, shape) = ([self.scale_dtype(scales.layout()), output.dtype()], output.shape());
        let decoding = Decoding::new(execution.isa, definition, dtypes, shape, self.global_scale);
        let mut job = Job::new(execution, output.len(), Some(decoding.cuts(shape)));
        job.input(Source::row_major(codes), definition.code_grouping())
            .input(Source::row_major(scales), Some(definition.record_grouping(shape)));
        job.output(Sink::row_major(output), None).fold(
            |task| {
                let mut decoder = decoding.block_decoder(task.longest(), &mut task.scratch);
                task.run(
                    |Block { range, inputs: [codes, scales, _], outputs: [output, _], .. }| {
                        decoder.run(&range, codes, scales.bytes, output);
                    },
                );
            },
            drop,
        )
    }
}

pub(super) fn check_values(dtype: DType, function: &str) -> Result<()> {
    let taken = dtype.is_float() && dtype.bits() >= 16;
    ensure!(taken, Type, "{function} gives f64, f32, bf16 or f16, not {dtype}");
    Ok(())
}
