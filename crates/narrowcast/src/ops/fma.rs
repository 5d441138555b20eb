//! The fused multiply-add.

use smallvec::SmallVec;

use super::Options;
use super::arithmetic::operand;
use super::exact::{self, Formula};
use super::options::option_methods;
use super::planes::{for_each_plane, plane_axis};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{Factor, Operation, Recipe};
use crate::simd::INPUTS;
use crate::view::{AsView, AsViewMut, Tensor, View, ViewMut, broadcast};

/// `a * b + c` into `target`, broadcasting, and rounding once to nearest-even.
///
/// ```
/// use narrowcast::F16;
///
/// let mut centred = [F16::ZERO; 3];
/// narrowcast::fma(&[0u8, 64, 255], &(1.0f32 / 128.0), &-1.0f32, &mut centred)?;
/// assert_eq!(centred.map(F16::to_f32), [-1.0, -0.5, 0.9921875]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Errors
///
/// Fails as [`Fma::run`] does.
pub fn fma(
    a: &(impl AsView + ?Sized),
    b: &(impl AsView + ?Sized),
    c: &(impl AsView + ?Sized),
    target: &mut (impl AsViewMut + ?Sized),
) -> Result<()> {
    Fma::new().run(a, b, c, target)
}

/// [`fma`] with options. The exact `a * b + c` is rounded once.
///
/// ```
/// use narrowcast::{Bf16, Fma, Rounding};
///
/// let mut weights = [Bf16::ONE; 1000];
/// let update = Fma::new().rounding(Rounding::Stochastic { seed: 7 });
/// update.accumulate(&[0.5f32; 1000], &-1e-3f32, &mut weights)?;
/// let mean = weights.iter().map(|weight| weight.to_f32()).sum::<f32>() / 1000.0;
/// assert!((mean - 0.9995).abs() < 1e-4);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Fma {
    pub(super) options: Options,
}

impl Fma {
    /// A fused multiply-add with the default options.
    pub fn new() -> Self {
        Self::default()
    }

    option_methods!(rounding, overflow, execution);

    /// Computes into `target`, to whose shape `a`, `b` and `c` broadcast.
    ///
    /// # Errors
    ///
    /// Fails if an input does not broadcast to the shape of `target`, or if [an option is
    /// wrong](crate::Error#wrong-options).
    pub fn run(
        &self,
        a: &(impl AsView + ?Sized),
        b: &(impl AsView + ?Sized),
        c: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.run_views([&a.as_view(), &b.as_view(), &c.as_view()], &mut target.as_view_mut())
    }

    /// Adds `a * b` to `c` in place, rounding once.
    ///
    /// # Errors
    ///
    /// Fails as [`run`](Self::run) does.
    pub fn accumulate(
        &self,
        a: &(impl AsView + ?Sized),
        b: &(impl AsView + ?Sized),
        c: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        c.as_view_mut().in_place(|c, target| self.run(a, b, c, target))
    }

    /// Computes into a new tensor.
    ///
    /// # Errors
    ///
    /// Fails as [`run`](Self::run) does, and if [`Tensor::zeros`] fails for the result.
    pub fn to_tensor(
        &self,
        a: &(impl AsView + ?Sized),
        b: &(impl AsView + ?Sized),
        c: &(impl AsView + ?Sized),
        dtype: DType,
    ) -> Result<Tensor> {
        let (a, b, c) = (a.as_view(), b.as_view(), c.as_view());
        let shape = broadcast(&broadcast(a.shape(), b.shape())?, c.shape())?;
        let mut tensor = Tensor::zeros(dtype, shape)?;
        self.run(&a, &b, &c, &mut tensor)?;
        Ok(tensor)
    }

    fn run_views(&self, [a, b, c]: [&View<'_>; 3], output: &mut ViewMut<'_>) -> Result<()> {
        if ![a.dtype(), b.dtype(), c.dtype(), output.dtype()].into_iter().all(DType::fits_f32) {
            return exact::compute(&self.options, Formula::Fma, &[a, b, c], output);
        }
        if let Some(axis) = plane_axis(&self.options, a, &[b, c], output) {
            return for_each_plane(axis, &[a, b, c], output, &|planes, output| {
                self.run_views([&planes[0], &planes[1], &planes[2]], output)
            });
        }
        // A kernel's first operand is a run, so a constant factor comes second.
        let [a, b] = if a.constant().is_some() { [b, a] } else { [a, b] };
        let (factor, addend) = (operand(b, output.shape())?, operand(c, output.shape())?);
        let mut inputs = SmallVec::<[&View<'_>; INPUTS]>::from_slice(&[a]);
        inputs.extend(factor.is_run().then_some(b).into_iter().chain(addend.is_run().then_some(c)));
        let cast = self.options.cast(a.dtype(), output.dtype())?;
        let product = cast.with(Operation::Multiply, factor, Factor::None);
        self.options.compute(&Recipe { addend: Some(addend), ..product }, &inputs, output)
    }
}
