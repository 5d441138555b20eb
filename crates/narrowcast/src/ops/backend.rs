//! The checks and loop plans that `narrowcast-gpu` shares with the CPU. Not covered by the
//! compatibility promise.
#![allow(missing_docs)]

pub use narrowcast_core::raw::*;
use narrowcast_core::{Overflow, Rounding};

use super::{Cast, Function, Math, Multiply, Options, arithmetic};
use crate::dtype::DType;
use crate::error::Result;
use crate::view::{Layout, Plan};

/// A checked operation as a nest of loops, outermost first.
#[derive(Clone, Debug)]
pub struct Job {
    pub rounding: Rounding,
    pub overflow: Overflow,
    pub scale: f32,
    /// Sorted by the output's strides, and merged. It has an axis even for one element or none.
    pub shape: Vec<usize>,
    pub output: Operand,
    pub inputs: Vec<Operand>,
    /// An element's stochastic index is this plus its indices times `index_strides`, wrapping.
    pub index_origin: u64,
    pub index_strides: Vec<i64>,
}

/// The offset and strides count bytes, or nibbles for a packed type, whose last axis stays last.
#[derive(Clone, Debug)]
pub struct Operand {
    pub dtype: DType,
    pub offset: usize,
    pub strides: Vec<isize>,
}

pub fn check_buffer(layout: &Layout, buffer_bytes: usize) -> Result<()> {
    layout.check(buffer_bytes)
}

pub fn plan_cast(cast: &Cast, source: &Layout, target: &Layout) -> Result<Job> {
    target.check_writable()?;
    Ok(job(cast.options.plan_unary(source, target)?, &cast.options, 1, 1.0))
}

pub fn plan_multiply(multiply: &Multiply, a: &Layout, b: &Layout, target: &Layout) -> Result<Job> {
    let Multiply { options, scale } = multiply;
    target.check_writable()?;
    arithmetic::check(*scale, [a, b], target)?;
    Ok(job(options.plan(&[a, b], target)?, options, 2, *scale))
}

pub fn plan_math(math: &Math, source: &Layout, target: &Layout) -> Result<(Function, Job)> {
    target.check_writable()?;
    math.check(source, target)?;
    Ok((math.function, job(math.options.plan(&[source], target)?, &math.options, 1, 1.0)))
}

fn job(mut plan: Plan, options: &Options, inputs: usize, scale: f32) -> Job {
    plan.sort();
    let mut axes: Vec<_> = plan.axes.iter().rev().map(|axis| (axis.len, axis.strides)).collect();
    if plan.len() <= 1 {
        let [output, a, b] = plan.dtypes.map(|dtype| dtype.unit() as i64);
        axes = vec![(plan.len(), [output, a, b, 1])];
    }
    let operand = |operand: usize| Operand {
        dtype: plan.dtypes[operand],
        offset: plan.origins[operand] as usize,
        strides: axes.iter().map(|(_, strides)| strides[operand] as isize).collect(),
    };
    Job {
        rounding: options.rounding,
        overflow: options.overflow,
        scale,
        shape: axes.iter().map(|&(len, _)| len).collect(),
        output: operand(0),
        inputs: (1..=inputs).map(operand).collect(),
        index_origin: plan.origins[3] as u64,
        index_strides: axes.iter().map(|(_, strides)| strides[3]).collect(),
    }
}
