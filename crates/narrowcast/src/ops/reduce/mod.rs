//! Reductions: exact sums, means and dot products, and the largest magnitude.

mod axes;
mod decoded;
mod estimated;
mod maxima;
mod parts;
mod plain;
mod scales;
mod sums;

use narrowcast_core::Overflow;

use self::axes::{Arranged, Axes, with_last};
use self::decoded::DecodedSums;
use self::estimated::{Estimated, Estimates};
use self::plain::PlainSums;
use self::scales::RowScales;
use self::sums::Sums;
use super::exact::{Rounder, summing_sign};
use super::options::option_methods;
use super::quantize::Coded;
use super::{Cast, Dequantize, Options, Quantized};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::exec::reduce::Write;
use crate::view::{AsView, AsViewMut, PerAxis, View, ViewMut};

/// The exact sum of all elements, rounded once to nearest-even into a `target` of one element.
///
/// ```
/// let mut total = 0f32;
/// narrowcast::sum(&[1e30f32, 1.0, -1e30], &mut total)?;
/// assert_eq!(total, 1.0);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Errors
///
/// Fails as [`Reduce::sum`] does.
pub fn sum(source: &(impl AsView + ?Sized), target: &mut (impl AsViewMut + ?Sized)) -> Result<()> {
    Reduce::new().sum(source, target)
}

/// The exact mean of all elements, rounded once to nearest-even into a `target` of one element.
///
/// ```
/// let mut mean = 0f32;
/// narrowcast::mean(&[255u8, 255, 0], &mut mean)?;
/// assert_eq!(mean, 170.0);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Errors
///
/// Fails as [`Reduce::sum`] does.
pub fn mean(source: &(impl AsView + ?Sized), target: &mut (impl AsViewMut + ?Sized)) -> Result<()> {
    Reduce::new().mean(source, target)
}

/// The exact dot products along the last axis, rounded once to nearest-even. The other axes broadcast.
///
/// ```
/// use narrowcast::View;
///
/// let mut products = [0i64; 2];
/// narrowcast::vecdot(&View::new(&[1i8, 2, 3, 4], [2, 2])?, &[10u8, 200], &mut products)?;
/// assert_eq!(products, [410, 830]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Errors
///
/// Fails as [`Reduce::vecdot`] does.
pub fn vecdot(
    a: &(impl AsView + ?Sized),
    b: &(impl AsView + ?Sized),
    target: &mut (impl AsViewMut + ?Sized),
) -> Result<()> {
    Reduce::new().vecdot(a, b, target)
}

/// [`sum`], [`mean`], [`vecdot`] and [`amax`](crate::amax) along chosen axes, with options.
///
/// Each result is the exact value, rounded once, so it does not depend on the order of the
/// elements. The target may have any type. It has the shape of the inputs without the reduced axes,
/// or with a length of 1 for each of them.
///
/// ```
/// use narrowcast::{Bf16, Reduce, Rounding, View};
///
/// let ones = View::from_slice(&[Bf16::ONE; 2]).broadcast([257, 2])?;
/// let mut columns = [Bf16::ZERO; 2];
/// Reduce::new().axes([0]).rounding(Rounding::Up).sum(&ones, &mut columns)?;
/// assert_eq!(columns.map(Bf16::to_f32), [258.0; 2]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Reduce {
    options: Options,
    axes: Option<PerAxis<isize>>,
}

impl Reduce {
    /// A reduction with the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the axes to reduce. A negative one counts from the end. The default is all of them, or
    /// the last for a dot product.
    #[must_use]
    pub fn axes(self, axes: impl AsRef<[isize]>) -> Self {
        Self { axes: Some(axes.as_ref().into()), ..self }
    }

    option_methods!(rounding, overflow, execution);

    /// Adds up `source` into `target`. The sum of no elements is 0.
    ///
    /// # Errors
    ///
    /// Fails in these cases:
    ///
    /// - an axis does not exist, or is named twice;
    /// - `target` does not have the shape of the result;
    /// - the overflow policy is to wrap, or [an option is wrong](crate::Error#wrong-options).
    pub fn sum(
        &self,
        source: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.add_up(&source.as_view(), None, false, &mut target.as_view_mut())
    }

    /// As [`sum`](Self::sum), and divides by the number of terms before rounding. The mean of no
    /// elements is NaN.
    ///
    /// # Errors
    ///
    /// Fails as [`sum`](Self::sum) does.
    pub fn mean(
        &self,
        source: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.add_up(&source.as_view(), None, true, &mut target.as_view_mut())
    }

    /// Adds up the products of `a` and `b` along one axis of each. Their other axes broadcast.
    ///
    /// # Errors
    ///
    /// Fails as [`sum`](Self::sum) does. It also fails unless exactly one axis is reduced, `a` and
    /// `b` have the same length along that axis, and their other axes broadcast.
    pub fn vecdot(
        &self,
        a: &(impl AsView + ?Sized),
        b: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.add_up(&a.as_view(), Some(&b.as_view()), false, &mut target.as_view_mut())
    }

    /// As [`vecdot`](Self::vecdot) on the exact values that `a` stands for, without decoding it first.
    ///
    /// ```
    /// use narrowcast::{Reduce, Scheme, View};
    ///
    /// let rows = View::new(&[1.0f32, 0.5, -4.0, 6.0], [2, 2])?;
    /// let mut scores = [0f32; 2];
    /// let stored = narrowcast::quantize(&rows, Scheme::Mxfp4)?;
    /// Reduce::new().vecdot_quantized(&stored, &[2.0f32, 1.0], &mut scores)?;
    /// assert_eq!(scores, [2.5, -2.0]);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`vecdot`](Self::vecdot) does, and if the reduced axis is not the last axis of `a`.
    pub fn vecdot_quantized(
        &self,
        a: &Quantized,
        b: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.vecdot_codes(&a.decoder(), a.codes(), a.scales(), b, target)
    }

    /// As [`vecdot_quantized`](Self::vecdot_quantized), for codes and scales in your own buffers.
    /// `dequantize` gives their scheme and global scale.
    ///
    /// ```
    /// use narrowcast::{Dequantize, Reduce, Scheme};
    ///
    /// // These bytes stand for -2 and -0.5.
    /// let (codes, scales, mxfp4) = ([0xaeu8], [0x7eu8], Dequantize::new(Scheme::Mxfp4));
    /// let mut score = 0f32;
    /// Reduce::new().vecdot_codes(&mxfp4, &codes, &scales, &[1.0f32, 4.0], &mut score)?;
    /// assert_eq!(score, -4.0);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`vecdot_quantized`](Self::vecdot_quantized) does, and if [`Dequantize::run`] would
    /// refuse the codes, the scales or the global scale.
    pub fn vecdot_codes(
        &self,
        dequantize: &Dequantize,
        codes: &(impl AsView + ?Sized),
        scales: &(impl AsView + ?Sized),
        b: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.dot_codes(
            dequantize,
            [&codes.as_view(), &scales.as_view(), &b.as_view()],
            &mut target.as_view_mut(),
        )
    }

    /// Writes the largest finite magnitudes of `source` to `target`, or 0 where there is none.
    ///
    /// # Errors
    ///
    /// Fails if an axis does not exist or is named twice, if `target` does not have the shape of
    /// the result, if `source` is not of a float type, or if [an option is
    /// wrong](crate::Error#wrong-options).
    pub fn amax(
        &self,
        source: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.find_maxima(source.as_view(), &mut target.as_view_mut())
    }

    /// The shape of the result for one operand, or for the two of a dot product.
    ///
    /// ```
    /// let columns = narrowcast::Reduce::new().axes([0]);
    /// assert_eq!(columns.result_shape(&[5, 3], None)?, [3]);
    /// assert_eq!(columns.result_shape(&[5, 3], Some(&[5, 2, 1]))?, [2, 3]);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if an axis does not exist or is named twice, or if [`vecdot`](Self::vecdot) would
    /// refuse the two shapes.
    pub fn result_shape(&self, a: &[usize], b: Option<&[usize]>) -> Result<Vec<usize>> {
        Ok(self.find_axes(a, b)?.0.result_shape().into_vec())
    }

    /// The shape of the result for one operand, with a length of 1 for each reduced axis.
    #[doc(hidden)]
    pub fn kept_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        Ok(self.find_axes(shape, None)?.0.kept_shape().collect())
    }

    /// Also gives the place of the reduced axis in each of two operands.
    fn find_axes(&self, a: &[usize], b: Option<&[usize]>) -> Result<(Axes, Option<[usize; 2]>)> {
        match b {
            None => Ok((Axes::of(a, self.axes.as_deref())?, None)),
            Some(b) => {
                Axes::of_pair([a, b], self.axes.as_deref()).map(|(axes, at)| (axes, Some(at)))
            }
        }
    }

    /// Calls `work` with the factors of a sum, in the order that suits their memory.
    fn arranged<R>(
        &self,
        a: &View<'_>,
        b: Option<&View<'_>>,
        in_rows: bool,
        work: impl FnOnce(&Axes, &Arranged<'_>) -> Result<R>,
    ) -> Result<R> {
        let (axes, places) = self.find_axes(a.shape(), b.map(View::shape))?;
        let (mut copies, mut views) = ([None, None], smallvec::SmallVec::<[View<'_>; 2]>::new());
        for (index, (view, copy)) in [a].into_iter().chain(b).zip(&mut copies).enumerate() {
            let (place, last) = (places.map(|places| places[index]), view.rank().wrapping_sub(1));
            let reduces_last =
                place.map_or(axes.reduced.last() == Some(&true), |place| place == last);
            // Packed FP4 is unpacked first where the two halves of a byte belong to different
            // results.
            let view = match view.dtype().is_packed() && !reduces_last {
                true => copy.insert(self.cast().to_tensor(view, DType::E2M1)?).view(),
                false => view.clone(),
            };
            views.push(match place {
                Some(place) => with_last(view, place)?,
                None => view,
            });
        }
        if !in_rows && b.is_some_and(|b| b.len() > a.len()) {
            views.reverse();
        }
        work(&axes, &axes.arrange(self.options.execution, &views, in_rows)?)
    }

    /// An exact cast on this builder's threads.
    fn cast(&self) -> Cast {
        Cast { options: Options { execution: self.options.execution, ..Options::default() } }
    }

    fn add_up(
        &self,
        a: &View<'_>,
        b: Option<&View<'_>>,
        is_mean: bool,
        output: &mut ViewMut<'_>,
    ) -> Result<()> {
        self.arranged(a, b, false, |axes, arranged| {
            let divisor = if is_mean { axes.terms() as f64 } else { 1.0 };
            let estimates = Self::gains_by_estimates(arranged, output.dtype()).then(|| {
                let (isa, rows) = (self.options.execution.isa, arranged.sources[0].clone());
                self.estimates(arranged, Coded::plain(isa, rows, axes.terms()), || 1.0)
            });
            self.write_sums((axes, arranged), (None, estimates), divisor, output)
        })
    }

    fn write_sums(
        &self,
        (axes, arranged): (&Axes, &Arranged<'_>),
        (scales, estimates): (Option<&RowScales<'_>>, Option<Estimates<'_>>),
        divisor: f64,
        output: &mut ViewMut<'_>,
    ) -> Result<()> {
        let options = &self.options;
        axes.check_output(output.shape())?;
        let rounder = self.rounder(output.dtype(), axes.terms(), divisor)?;
        let indices = options.row_major_indices(output.shape())?;
        let (target, reduction) = ((output, options.rounding, indices), arranged.reduction);
        let write: Write<'_, _> = &|sums, noise, output| rounder.write(sums, noise, output);
        if arranged.is_narrow() {
            let exact = Sums::new(options, arranged, scales, Some(&rounder));
            return reduction.run(
                &Estimated { estimates, rounder: &rounder, exact },
                target,
                write,
            );
        }
        reduction.run(
            &PlainSums { arranged, scales, sign: summing_sign(options.rounding) },
            target,
            write,
        )
    }

    fn rounder(&self, target: DType, terms: usize, divisor: f64) -> Result<Rounder> {
        ensure!(
            self.options.overflow != Overflow::Wrap,
            Option,
            "a sum does not wrap; use the overflow policy standard or saturate"
        );
        Rounder::new(&self.options, target, terms, divisor)
    }

    fn dot_codes(
        &self,
        decoder: &Dequantize,
        [codes, scales, b]: [&View<'_>; 3],
        output: &mut ViewMut<'_>,
    ) -> Result<()> {
        let (mut codes_copy, mut scales_copy) = (None, None);
        let rows = decoder.rows(codes, scales, &mut scales_copy)?;
        let (shape, place) = (&rows.shape, self.find_axes(&rows.shape, Some(b.shape()))?.1);
        ensure!(
            place.is_some_and(|[place, _]| place + 1 == shape.len()),
            Index,
            "a quantized operand's groups run along its last axis, so vecdot must too; dequantize it first"
        );
        let (isa, target) = (self.options.execution.isa, output.dtype());
        let estimates = |axes: &Axes, arranged: &Arranged<'_>, divisor: f64| -> Result<_> {
            if !Self::gains_by_estimates(arranged, target) {
                return Ok(None);
            }
            let coded = rows.coded(isa, &axes.result_shape())?.filter(Coded::is_exact);
            Ok(coded.map(|coded| self.estimates(arranged, coded, || decoder.factor() * divisor)))
        };
        if let Some(elements) = rows.elements(&mut codes_copy)? {
            return self.arranged(&elements, Some(b), true, |axes, arranged| {
                let scales = RowScales::new(&rows, &axes.result_shape())?;
                let estimates = estimates(axes, arranged, rows.divisor())?;
                self.write_sums(
                    (axes, arranged),
                    (Some(&scales), estimates),
                    rows.divisor(),
                    output,
                )
            });
        }
        let (options, stand_in) = (&self.options, View::scalar(&0u8).broadcast(shape)?);
        self.arranged(&stand_in, Some(b), true, |axes, arranged| {
            let Arranged { reduction, sources } = arranged;
            axes.check_output(output.shape())?;
            let rounder = &self.rounder(output.dtype(), axes.terms(), 1.0)?;
            let rows = rows.decoder(isa, &axes.result_shape())?;
            let exact =
                DecodedSums { options, rows, other: &sources[1], terms: axes.terms(), rounder };
            let sums = Estimated { estimates: estimates(axes, arranged, 1.0)?, rounder, exact };
            let indices = options.row_major_indices(output.shape())?;
            reduction.run(&sums, (output, options.rounding, indices), &|sums, noise, output| {
                rounder.write(sums, noise, output)
            })
        })
    }

    fn find_maxima(&self, source: View<'_>, output: &mut ViewMut<'_>) -> Result<()> {
        let dtype = source.dtype();
        ensure!(dtype.is_float(), Type, "amax takes a float type, not {dtype}; cast it first");
        self.arranged(&source, None, false, |axes, arranged| {
            axes.check_output(output.shape())?;
            maxima::run(&self.options, arranged, output)
        })
    }
}
