//! Element-wise arithmetic with broadcasting.

use narrowcast_core::{Format, Mode};

use super::Options;
use super::exact::{self, Formula};
use super::options::option_methods;
use super::planes::{for_each_plane, plane_axis};
use crate::dtype::DType;
use crate::error::{Result, ensure, named};
use crate::kernel::{Factor, Operand, Operation, Recipe, Second};
use crate::view::{AsView, AsViewMut, Layout, Tensor, View, ViewMut, broadcast};

/// [`multiply`] with options. It computes `a * b * scale` for each element.
///
/// The exact value is rounded once, with one exception: where an operand is a float, the scale is
/// not 1 and f32 holds every type, `(a * b) * scale` is computed in f32, as GPUs do, and then
/// converted.
///
/// ```
/// use narrowcast::Multiply;
///
/// let mut pixels = [200u8, 100, 50];
/// Multiply::new().scale(1.0 / 255.0).run_in_place(&mut pixels, &128u8)?;
/// assert_eq!(pixels, [100, 50, 25]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Multiply {
    pub(super) options: Options,
    pub(super) scale: f64,
}

impl Multiply {
    /// A multiplication with the default options.
    pub fn new() -> Self {
        Self { options: Options::default(), scale: 1.0 }
    }

    /// Sets the scale, which must be finite. The default is 1.
    #[must_use]
    pub fn scale(self, scale: f32) -> Self {
        self.scale_f64(Format::F32.decode(scale.to_bits().into()))
    }

    /// As [`scale`](Self::scale), from an f64. Where f32 holds every type, a scale within f32's
    /// normal range is read as the nearest f32. Any other keeps its value.
    ///
    /// ```
    /// let mut product = 0f64;
    /// narrowcast::Multiply::new().scale_f64(0.1).run(&1f64, &2i32, &mut product)?;
    /// assert_eq!(product, 0.2);
    /// # Ok::<(), narrowcast::Error>(())
    /// ```
    #[must_use]
    pub fn scale_f64(self, scale: f64) -> Self {
        Self { scale, ..self }
    }

    fn formula(&self) -> (Operation, Formula) {
        (Operation::Multiply, Formula::Multiply(self.scale))
    }
}

impl Default for Multiply {
    fn default() -> Self {
        Self::new()
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $variant:ident: $name:literal;)*) => {
        /// What an [`Arithmetic`] computes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Operator {
            $($(#[$doc])* $variant,)*
        }

        impl Operator {
            /// Every operator.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name of its short form, which Python uses too.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            fn formula(self) -> (Operation, Formula) {
                match self {
                    $(Self::$variant => (Operation::$variant, Formula::$variant),)*
                }
            }
        }
    };
}

operators! {
    /// `a + b`.
    Add: "add";
    /// `a - b`.
    Subtract: "subtract";
    /// `a / b`. Division by zero gives infinity or NaN, which then converts like any other.
    Divide: "divide";
}

named!(Operator, "operator");

/// [`add`], [`subtract`] or [`divide`] with options. The exact result is rounded once.
///
/// ```
/// use narrowcast::{Arithmetic, Bf16, Operator, Rounding};
///
/// let mut below = Bf16::from_bits(0);
/// let subtract = Arithmetic::new(Operator::Subtract).rounding(Rounding::TowardZero);
/// subtract.run(&1.0f32, &1e-30f32, &mut below)?;
/// assert_eq!(below.to_f32(), 0.99609375);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Arithmetic {
    pub(super) options: Options,
    pub(super) operator: Operator,
}

impl Arithmetic {
    /// `operator` with the default options.
    pub fn new(operator: Operator) -> Self {
        Self { options: Options::default(), operator }
    }

    fn formula(&self) -> (Operation, Formula) {
        self.operator.formula()
    }
}

/// The nearest f32, if it has all of f32's precision or is `value` itself. That is how a plain
/// number is read beside types that f32 holds.
#[inline]
pub fn ordinary_f32(value: f64) -> Option<f32> {
    let nearest = value as f32;
    if nearest.is_normal() || !value.is_finite() {
        return Some(nearest);
    }
    // Not by the processor, which may be set to flush subnormals.
    let code = Format::F32.encode(value, Mode::DEFAULT);
    (Format::F32.decode(code).to_bits() == value.to_bits()).then(|| f32::from_bits(code as u32))
}

pub(super) fn check(scale: f64, [a, b]: [&Layout; 2]) -> Result<()> {
    ensure!(scale.is_finite(), Option, "the scale must be finite, not {scale}");
    let agree = a.rank() == 0 || b.rank() == 0 || a.shape().iter().eq(b.shape());
    if agree { Ok(()) } else { broadcast(a.shape(), b.shape()).map(drop) }
}

/// `view` as a kernel takes it. The driver never sees a constant, so its shape is checked here.
#[inline]
pub(super) fn operand(view: &View<'_>, shape: &[usize]) -> Result<Operand> {
    let Some(value) = view.constant() else { return Ok(Operand::Run(view.dtype())) };
    if view.rank() > 0 {
        view.layout().broadcast_strides(shape)?;
    }
    Ok(Operand::Constant(view.dtype(), value))
}

fn run(
    options: &Options,
    (operation, formula): (Operation, Formula),
    [a, b]: [&View<'_>; 2],
    output: &mut ViewMut<'_>,
) -> Result<()> {
    let scale = if let Formula::Multiply(scale) = formula { scale } else { 1.0 };
    check(scale, [a.layout(), b.layout()])?;
    let is_narrow = [a.dtype(), b.dtype(), output.dtype()].into_iter().all(DType::fits_f32);
    let Some(scale) = ordinary_f32(scale).filter(|_| is_narrow) else {
        return exact::compute(options, formula, &[a, b], output);
    };
    if let Some(axis) = plane_axis(options, a, &[b], output) {
        return for_each_plane(axis, &[a, b], output, &|planes, output| {
            run(options, (operation, formula), [&planes[0], &planes[1]], output)
        });
    }
    // A kernel's first operand is a run, so a constant comes second.
    let leads = a.constant().is_some() && b.constant().is_none();
    let views @ [run, other] = if leads { [b, a] } else { [a, b] };
    let operand = operand(other, output.shape())?;
    let inputs = &views[..1 + usize::from(operand.is_run())];
    let factor = if scale == 1.0 { Factor::None } else { Factor::Last(scale) };
    let second = Some(Second { operation, operand, leads, factor });
    options.compute(
        &Recipe { second, ..options.cast(run.dtype(), output.dtype())? },
        inputs,
        output,
    )
}

macro_rules! methods {
    ($($builder:ident),*) => {$(
        impl $builder {
            option_methods!(rounding, overflow, execution);

            /// Computes into `target`, to whose shape `a` and `b` broadcast.
            ///
            /// # Errors
            ///
            /// Fails if an input does not broadcast to the shape of `target`, or if [an option is
            /// wrong](crate::Error#wrong-options). A multiplication also fails if its scale is not
            /// finite.
            pub fn run(
                &self,
                a: &(impl AsView + ?Sized),
                b: &(impl AsView + ?Sized),
                target: &mut (impl AsViewMut + ?Sized),
            ) -> Result<()> {
                run(&self.options, self.formula(), [&a.as_view(), &b.as_view()], &mut target.as_view_mut())
            }

            /// Computes into `a`.
            ///
            /// # Errors
            ///
            /// Fails as [`run`](Self::run) does.
            pub fn run_in_place(
                &self,
                a: &mut (impl AsViewMut + ?Sized),
                b: &(impl AsView + ?Sized),
            ) -> Result<()> {
                a.as_view_mut().in_place(|a, target| self.run(a, b, target))
            }

            /// Computes into a new tensor. [`DType::promote`] gives the usual type.
            ///
            /// # Errors
            ///
            /// Fails as [`run`](Self::run) does, and if [`Tensor::zeros`] fails for the result.
            pub fn to_tensor(
                &self,
                a: &(impl AsView + ?Sized),
                b: &(impl AsView + ?Sized),
                dtype: DType,
            ) -> Result<Tensor> {
                let (a, b) = (a.as_view(), b.as_view());
                let mut tensor = Tensor::zeros(dtype, broadcast(a.shape(), b.shape())?)?;
                self.run(&a, &b, &mut tensor)?;
                Ok(tensor)
            }
        }
    )*};
}
methods!(Multiply, Arithmetic);

macro_rules! short_forms {
    ($($name:ident: $sign:literal, $example:literal, $builder:expr;)*) => {$(
        #[doc = concat!("`a ", $sign, " b` into `target`, broadcasting, and rounding once to nearest-even.")]
        ///
        /// ```
        /// let mut results = [0i16; 2];
        #[doc = concat!("narrowcast::", stringify!($name), "(&[7u8, 255], &2.0f32, &mut results)?;")]
        #[doc = concat!("assert_eq!(results, ", $example, ");")]
        /// # Ok::<(), narrowcast::Error>(())
        /// ```
        ///
        /// # Errors
        ///
        /// Fails if an input does not broadcast to the shape of `target`.
        pub fn $name(
            a: &(impl AsView + ?Sized),
            b: &(impl AsView + ?Sized),
            target: &mut (impl AsViewMut + ?Sized),
        ) -> Result<()> {
            $builder.run(a, b, target)
        }
    )*};
}

short_forms! {
    add: "+", "[9, 257]", Arithmetic::new(Operator::Add);
    subtract: "-", "[5, 253]", Arithmetic::new(Operator::Subtract);
    multiply: "*", "[14, 510]", Multiply::new();
    divide: "/", "[4, 128]", Arithmetic::new(Operator::Divide);
}
