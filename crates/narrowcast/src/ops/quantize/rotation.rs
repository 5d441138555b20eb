//! Schemes that quantize a rotation of each run of a row, which spreads its outliers.

use super::{Dequantize, Quantize, Scheme};
use crate::dtype::DType;
use crate::error::Result;
use crate::exec;
use crate::ops::Options;
use crate::view::{Tensor, View, ViewMut};

impl Scheme {
    /// ComfyUI's ConvRot: `int8-channel`, of a Hadamard rotation of each 256 elements.
    #[doc(hidden)]
    pub const INT8_CONVROT: Self = Self::Other(Self::Int8Channel.definition().rotated(256));

    /// The scheme of the rotated values, if this one rotates them.
    pub(super) fn within_rotation(self) -> Option<Self> {
        let definition = self.definition();
        (definition.rotation > 1).then(|| Self::of(definition.rotated(1))).flatten()
    }
}

impl Quantize {
    pub(super) fn run_rotated(
        &self,
        inner: Scheme,
        source: &View<'_>,
        codes: &mut ViewMut<'_>,
        scales: &mut ViewMut<'_>,
    ) -> Result<Option<f32>> {
        let mut wide = Tensor::zeros(DType::F64, source.shape())?;
        cast(&self.options, source, &mut wide.view_mut())?;
        let mut rotated = Tensor::zeros(DType::F32, source.shape())?;
        rotate_into(&self.options, self.scheme, wide, &mut rotated.view_mut())?;
        Self { scheme: inner, ..self.clone() }.run_views(&rotated.view(), codes, scales)
    }

    pub(super) fn fake_rotated(&self, source: &View<'_>, target: &mut ViewMut<'_>) -> Result<()> {
        let quantized = self.to_quantized(source)?;
        let job = Dequantize { options: self.options.clone(), ..Dequantize::new(self.scheme) };
        job.run(&quantized.codes, &quantized.scales, target)
    }
}

impl Dequantize {
    /// The sums of a row's products are exact in f64, so each value is rounded once.
    pub(super) fn run_rotated(
        &self,
        inner: Scheme,
        [codes, scales]: [&View<'_>; 2],
        target: &mut ViewMut<'_>,
    ) -> Result<()> {
        let mut wide = Tensor::zeros(DType::F64, target.shape())?;
        Self { scheme: inner, ..self.clone() }.run(codes, scales, &mut wide)?;
        rotate_into(&self.options, self.scheme, wide, target)
    }
}

/// To nearest-even, whatever the codes are rounded with.
fn cast(options: &Options, source: &View<'_>, target: &mut ViewMut<'_>) -> Result<()> {
    let options = Options { execution: options.execution, ..Options::default() };
    options.compute(&options.cast(source.dtype(), target.dtype())?, &[source], target)
}

fn rotate_into(
    options: &Options,
    scheme: Scheme,
    mut wide: Tensor,
    target: &mut ViewMut<'_>,
) -> Result<()> {
    let runs = wide.as_slice_mut()?.chunks_exact_mut(scheme.definition().rotation);
    exec::in_default_environment(|| {
        options.execution.isa.vectorize(
            #[inline(always)]
            || {
                for run in runs {
                    rotate(run);
                }
            },
        );
    });
    cast(options, &wide.view(), target)
}

/// Multiplies by the Kronecker power of the 4 x 4 matrix of halves whose antidiagonal is negative.
/// That matrix is its own inverse.
#[inline(always)]
fn rotate(values: &mut [f64]) {
    #[inline(always)]
    fn mix([a, b, c, d]: [f64; 4]) -> [f64; 4] {
        let half = ((a + b) + (c + d)) * 0.5;
        [half - d, half - c, half - b, half - a]
    }
    values.as_chunks_mut().0.iter_mut().for_each(|four| *four = mix(*four));
    let mut stride = 4;
    while stride < values.len() {
        for run in values.chunks_exact_mut(4 * stride) {
            let (front, back) = run.split_at_mut(2 * stride);
            let ((a, b), (c, d)) = (front.split_at_mut(stride), back.split_at_mut(stride));
            for ((a, b), (c, d)) in a.iter_mut().zip(b).zip(c.iter_mut().zip(d)) {
                [*a, *b, *c, *d] = mix([*a, *b, *c, *d]);
            }
        }
        stride *= 4;
    }
}
