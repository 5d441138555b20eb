//! The checks and loop plans that `narrowcast-gpu` shares with the CPU, and the definitions of
//! schemes that `narrowcast-files` arranges. Not covered by the compatibility promise.
#![allow(missing_docs)]

pub use narrowcast_core::raw::*;
use narrowcast_core::{Overflow, Rounding};

pub use super::arithmetic::ordinary_f32;
use super::options::same_shape;
pub use super::quantize::definition::*;
pub use super::quantize::plan::*;
use super::{Arithmetic, Cast, Fma, Function, Math, Multiply, Operator, Options, arithmetic};
use crate::dtype::DType;
use crate::error::{Result, ensure, error};
pub use crate::exec::threads_from_env;
pub use crate::kernel::product::{BATCH, Batch, Matrix, add_products};
pub use crate::kernel::scaled::{Levels, fields};
use crate::view::{INDICES, Layout, LoopPlan};

/// A checked operation as a nest of loops, outermost first.
#[derive(Clone, Debug)]
pub struct LoopNest {
    pub rounding: Rounding,
    pub overflow: Overflow,
    pub scale: f32,
    /// Sorted by the output's strides, and merged. It has an axis even for one element or none.
    pub shape: Vec<usize>,
    pub output: LoopOperand,
    pub inputs: Vec<LoopOperand>,
    /// An element's stochastic index is this plus its indices times `index_strides`, wrapping.
    pub index_origin: u64,
    pub index_strides: Vec<i64>,
}

/// The offset and strides count bytes, or nibbles for a packed type, whose last axis stays last.
#[derive(Clone, Debug)]
pub struct LoopOperand {
    pub dtype: DType,
    pub offset: usize,
    pub strides: Vec<isize>,
}

pub fn check_buffer(layout: &Layout, buffer_bytes: usize) -> Result<()> {
    layout.check(buffer_bytes)
}

pub fn plan_cast(cast: &Cast, source: &Layout, target: &Layout) -> Result<LoopNest> {
    target.check_writable()?;
    same_shape(source.shape(), target.shape())?;
    loop_nest(&cast.options, &[source], target, 1.0)
}

pub fn plan_multiply(
    multiply: &Multiply,
    a: &Layout,
    b: &Layout,
    target: &Layout,
) -> Result<LoopNest> {
    let Multiply { options, scale } = multiply;
    target.check_writable()?;
    arithmetic::check(*scale, [a, b])?;
    check_narrow(&[a, b], target)?;
    let Some(scale) = ordinary_f32(*scale) else {
        return Err(error!(
            Option,
            "a GPU needs a scale in f32's range, not {scale:e}; use the CPU"
        ));
    };
    loop_nest(options, &[a, b], target, scale)
}

pub fn plan_arithmetic(
    job: &Arithmetic,
    inputs: [&Layout; 2],
    target: &Layout,
) -> Result<(Operator, LoopNest)> {
    target.check_writable()?;
    arithmetic::check(1.0, inputs)?;
    check_narrow(&inputs, target)?;
    Ok((job.operator, loop_nest(&job.options, &inputs, target, 1.0)?))
}

pub fn plan_fma(job: &Fma, inputs: [&Layout; 3], target: &Layout) -> Result<LoopNest> {
    target.check_writable()?;
    check_narrow(&inputs, target)?;
    loop_nest(&job.options, &inputs, target, 1.0)
}

pub fn plan_math(math: &Math, source: &Layout, target: &Layout) -> Result<(Function, LoopNest)> {
    target.check_writable()?;
    math.check(source, target)?;
    Ok((math.function, loop_nest(&math.options, &[source], target, 1.0)?))
}

fn check_narrow(inputs: &[&Layout], target: &Layout) -> Result<()> {
    for dtype in inputs.iter().chain([&target]).map(|layout| layout.dtype()) {
        ensure!(
            dtype.fits_f32(),
            Type,
            "arithmetic on a GPU takes 8- and 16-bit integers and floats of at most 32 bits, not \
             {dtype}; cast to f32 first, or use the CPU"
        );
    }
    Ok(())
}

fn loop_nest(
    options: &Options,
    inputs: &[&Layout],
    target: &Layout,
    scale: f32,
) -> Result<LoopNest> {
    target.dtype().check_overflow(options.overflow)?;
    let mut plan = LoopPlan::new(target, inputs, options.indices(target.shape())?)?;
    plan.sort();
    let mut axes: Vec<_> = plan.axes.iter().rev().map(|axis| (axis.len, axis.strides)).collect();
    if plan.len() <= 1 {
        let unit = |operand: usize| plan.dtypes.get(operand).map_or(1, |dtype| dtype.unit() as i64);
        axes = vec![(plan.len(), std::array::from_fn(unit))];
    }
    let operand = |operand: usize| LoopOperand {
        dtype: plan.dtypes[operand],
        offset: plan.origins[operand] as usize,
        strides: axes.iter().map(|(_, strides)| strides[operand] as isize).collect(),
    };
    Ok(LoopNest {
        rounding: options.rounding,
        overflow: options.overflow,
        scale,
        shape: axes.iter().map(|&(len, _)| len).collect(),
        output: operand(0),
        inputs: (1..=inputs.len()).map(operand).collect(),
        index_origin: plan.origins[INDICES] as u64,
        index_strides: axes.iter().map(|(_, strides)| strides[INDICES]).collect(),
    })
}
