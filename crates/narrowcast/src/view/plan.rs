//! The order of a loop over several operands: broadcasting, sorting of axes, and tiling.

use smallvec::SmallVec;

use super::copy::SQUARE_BYTES;
use super::walk::Axis;
use super::{Layout, PerAxis, Walk};
use crate::dtype::DType;
use crate::error::Result;
use crate::simd::INPUTS;

/// The columns of a strip, into which a transposed loop is cut.
const STRIP: usize = 64;

/// The same where the input's rows are too short to transpose, like the colours of a pixel. Each
/// row of a strip is then picked out of memory that stays in the cache.
const WIDE_STRIP: usize = 4096;

/// The row-major index in the whole array, which stochastic rounding goes by.
pub(crate) struct Indices {
    pub origin: u64,
    pub strides: PerAxis<i64>,
}

impl Indices {
    /// Those of an array of `shape` whose first element has the index `origin`.
    pub fn row_major(origin: u64, shape: &[usize]) -> Self {
        let mut strides = PerAxis::from_elem(0, shape.len());
        let mut stride = 1i64;
        for (slot, &len) in strides.iter_mut().zip(shape).rev() {
            *slot = stride;
            stride = stride.wrapping_mul(len as i64);
        }
        Self { origin, strides }
    }

    /// The indices of an output of `shape`, in row-major order.
    pub fn walk(&self, shape: &[usize]) -> Walk {
        let axes =
            shape.iter().zip(&self.strides).rev().map(|(&len, &stride)| Axis { len, stride });
        Walk::new(self.origin as i64, axes, 1)
    }
}

/// The operands of a loop, in this order. Those that a job lacks have strides of zero.
const OUTPUT: usize = 0;
const FIRST_INPUT: usize = 1;
pub(crate) const INDICES: usize = FIRST_INPUT + INPUTS;

#[derive(Clone, Copy)]
pub(crate) struct PlanAxis {
    pub len: usize,
    pub strides: [i64; INDICES + 1],
}

/// A nest of loops over an output, its inputs and the stochastic indices. It visits each
/// element of the output at most once.
#[derive(Clone)]
pub(crate) struct LoopPlan {
    pub dtypes: [DType; INDICES],
    pub origins: [i64; INDICES + 1],
    /// Innermost first.
    pub axes: PerAxis<PlanAxis>,
}

impl LoopPlan {
    /// The row-major loop over `output`, to which the inputs broadcast.
    pub fn new(output: &Layout, inputs: &[&Layout], indices: Option<Indices>) -> Result<Self> {
        let axes = output.shape.iter().rev().map(|&len| PlanAxis { len, strides: [0; _] });
        let mut plan = Self { dtypes: [DType::U8; _], origins: [0; _], axes: axes.collect() };
        for (operand, layout) in [output].iter().chain(inputs).enumerate() {
            let strides = layout.broadcast_strides(output.shape())?;
            plan.dtypes[operand] = layout.dtype;
            plan.set(operand, layout.offset as i64, strides.iter().map(|&stride| stride as i64));
        }
        if let Some(indices) = indices {
            plan.set(INDICES, indices.origin as i64, indices.strides.into_iter());
        }
        plan.axes.retain(|axis| axis.len != 1);
        Ok(plan)
    }

    fn set(&mut self, operand: usize, origin: i64, strides: impl DoubleEndedIterator<Item = i64>) {
        self.origins[operand] = origin;
        self.axes
            .iter_mut()
            .zip(strides.rev())
            .for_each(|(axis, stride)| axis.strides[operand] = stride);
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    fn has_packed(&self) -> bool {
        self.dtypes.iter().any(|dtype| dtype.is_packed())
    }

    /// Orders the axes as the output lies in memory, and merges those that every operand allows.
    pub fn sort(&mut self) {
        if self.axes.len() < 2 {
            return;
        }
        let fixed = usize::from(self.has_packed());
        self.axes[fixed..].sort_unstable_by_key(|axis| axis.strides[OUTPUT].unsigned_abs());
        self.axes.dedup_by(|outer, inner| {
            let continues =
                inner.strides.map(|stride| stride.wrapping_mul(inner.len as i64)) == outer.strides;
            inner.len *= if continues { outer.len } else { 1 };
            continues
        });
    }

    /// The axis along which an input is nearer to contiguous than along the innermost, and the
    /// bytes of that input's elements.
    fn transposed_axis(&self) -> Option<(usize, usize)> {
        (FIRST_INPUT..INDICES).find_map(|operand| {
            let gap = |axis: usize| self.axes[axis].strides[operand].unsigned_abs();
            let axis = (1..self.axes.len())
                .filter(|&axis| gap(axis) != 0)
                .min_by_key(|&axis| gap(axis))?;
            let dtype = self.dtypes[operand];
            (gap(axis) < gap(0) && !dtype.is_packed()).then_some((axis, dtype.unit()))
        })
    }

    /// If an input is transposed, cuts this loop into loops over strips of columns, so that a block
    /// uses whole cache lines of every operand. Whole strips start after `lead` columns.
    pub(super) fn strips(&self, lead: usize) -> Option<SmallVec<[Self; 3]>> {
        let (axis, size) = self.transposed_axis()?;
        let mut plan = self.clone();
        let rows = plan.axes.remove(axis);
        plan.axes.insert(1, rows);
        let strip = if rows.len.saturating_mul(size) < SQUARE_BYTES { WIDE_STRIP } else { STRIP };
        let columns = plan.axes[0];
        let lead = if self.has_packed() || columns.len < 2 * strip { 0 } else { lead };
        let (whole, rest) = ((columns.len - lead) / strip, (columns.len - lead) % strip);
        let parts = [(0, lead, 1), (lead, strip, whole), (columns.len - rest, rest, 1)];
        let parts = parts.into_iter().filter(|(_, width, count)| width * count > 0);
        let strips = parts.map(|(start, width, count)| {
            let mut part = plan.clone();
            for (origin, stride) in part.origins.iter_mut().zip(columns.strides) {
                *origin = origin.wrapping_add(stride.wrapping_mul(start as i64));
            }
            part.axes[0].len = width;
            let strides = columns.strides.map(|stride| stride.wrapping_mul(width as i64));
            part.axes.insert(2, PlanAxis { len: count, strides });
            part
        });
        Some(strips.collect())
    }

    fn walk(&self, operand: usize, unit: usize) -> Walk {
        let axes =
            self.axes.iter().map(|axis| Axis { len: axis.len, stride: axis.strides[operand] });
        Walk::new(self.origins[operand], axes, unit)
    }

    pub(super) fn output(&self) -> Walk {
        self.walk(OUTPUT, self.dtypes[OUTPUT].unit())
    }

    pub(super) fn input(&self, input: usize) -> Walk {
        self.walk(FIRST_INPUT + input, self.dtypes[FIRST_INPUT + input].unit())
    }

    pub(super) fn indices(&self) -> Walk {
        self.walk(INDICES, 1)
    }
}
