//! Casts between any two types.

use super::measure::{measure_cast, measure_pair};
use super::options::{option_methods, same_shape};
use super::{Loss, Options};
use crate::dtype::DType;
use crate::element::Element;
use crate::error::Result;
use crate::view::{AsView, AsViewMut, Tensor, View, ViewMut, zeroed};

/// Casts `source` into `target`, which has the same shape, rounding once to nearest-even.
///
/// ```
/// use narrowcast::F16;
///
/// let mut halves = [F16::from_bits(0); 2];
/// narrowcast::cast(&[0.1f32, 1e9], &mut halves)?;
/// assert_eq!(halves.map(F16::to_f32), [0.099975586, f32::INFINITY]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Errors
///
/// Fails if the shapes differ.
pub fn cast(source: &(impl AsView + ?Sized), target: &mut (impl AsViewMut + ?Sized)) -> Result<()> {
    Cast::new().run(source, target)
}

/// A [`cast`] with options.
///
/// ```
/// use narrowcast::{Cast, E4M3, Overflow, Rounding};
///
/// let mut codes = [E4M3::from_bits(0); 3];
/// let cast = Cast::new().rounding(Rounding::TowardZero).overflow(Overflow::Saturate);
/// let loss = cast.measure(&[1.99f32, 1e-9, 1e9], &mut codes)?;
/// assert_eq!(codes.map(E4M3::to_f32), [1.875, 0.0, 448.0]);
/// assert_eq!((loss.underflowed(), loss.overflowed()), (1, 1));
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cast {
    pub(super) options: Options,
}

impl Cast {
    /// A cast with the default options.
    pub fn new() -> Self {
        Self::default()
    }

    option_methods!(rounding, overflow, execution);

    /// Casts `source` into `target`, which has the same shape.
    ///
    /// # Errors
    ///
    /// Fails if the shapes differ, or if [an option is wrong](crate::Error#wrong-options).
    pub fn run(
        &self,
        source: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.run_views(&source.as_view(), &mut target.as_view_mut())
    }

    fn run_views(&self, source: &View<'_>, target: &mut ViewMut<'_>) -> Result<()> {
        same_shape(source.shape(), target.shape())?;
        self.options.compute(&self.options.cast(source.dtype(), target.dtype())?, &[source], target)
    }

    /// As [`run`](Self::run), and reports what was lost, in the same pass.
    ///
    /// # Errors
    ///
    /// Fails as [`run`](Self::run) does.
    pub fn measure(
        &self,
        source: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<Loss> {
        let mut target = target.as_view_mut();
        measure_cast(&self.options, &source.as_view(), target.dtype(), Some(&mut target))
    }

    /// Reports what a cast to `dtype` would lose, without keeping the result.
    ///
    /// ```
    /// use narrowcast::{Cast, DType};
    ///
    /// let weights = [0.1f32, 1000.0];
    /// assert_eq!(Cast::new().loss(&weights, DType::F16)?.overflowed(), 0);
    /// assert_eq!(Cast::new().loss(&weights, DType::E4M3)?.overflowed(), 1);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if [an option is wrong](crate::Error#wrong-options).
    pub fn loss(&self, source: &(impl AsView + ?Sized), dtype: DType) -> Result<Loss> {
        measure_cast(&self.options, &source.as_view(), dtype, None)
    }

    /// [`Loss::between`] on this cast's threads and instruction set.
    #[doc(hidden)]
    pub fn compare(
        &self,
        original: &(impl AsView + ?Sized),
        converted: &(impl AsView + ?Sized),
    ) -> Result<Loss> {
        measure_pair(&self.options, &original.as_view(), &converted.as_view())
    }

    /// Casts `source` into a new tensor.
    ///
    /// # Errors
    ///
    /// Fails if [an option is wrong](crate::Error#wrong-options), or if [`Tensor::zeros`] fails for
    /// this type and shape.
    pub fn to_tensor(&self, source: &(impl AsView + ?Sized), dtype: DType) -> Result<Tensor> {
        let source = source.as_view();
        let mut tensor = Tensor::zeros(dtype, source.shape())?;
        self.run(&source, &mut tensor)?;
        Ok(tensor)
    }

    /// Casts `source` into a new vector, in row-major order.
    ///
    /// ```
    /// use narrowcast::{Bf16, Cast};
    ///
    /// let halves: Vec<Bf16> = Cast::new().to_vec(&[1.0f32, 257.0])?;
    /// assert_eq!(halves, [1.0, 256.0]);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if [an option is wrong](crate::Error#wrong-options), or if there is too little memory.
    pub fn to_vec<T: Element>(&self, source: &(impl AsView + ?Sized)) -> Result<Vec<T>> {
        let source = source.as_view();
        let mut values = zeroed(source.len())?;
        self.run(&source, &mut ViewMut::new(&mut values, source.shape())?)?;
        Ok(values)
    }
}

impl Loss {
    /// Compares `converted` with `original`. They have the same shape and any types. A finite
    /// element that is no longer finite counts as overflowed.
    ///
    /// ```
    /// let loss = narrowcast::Loss::between(&[3.0f32, 4.0], &[3.0f64, 4.5])?;
    /// assert_eq!((loss.max_abs_error(), loss.sqnr_db()), (0.5, 20.0));
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the shapes differ.
    pub fn between(
        original: &(impl AsView + ?Sized),
        converted: &(impl AsView + ?Sized),
    ) -> Result<Self> {
        Cast::new().compare(original, converted)
    }
}
