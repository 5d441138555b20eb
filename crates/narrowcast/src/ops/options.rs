//! The options that the builders share.

use narrowcast_core::{Overflow, Rounding};

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::exec;
use crate::kernel::{Pipeline, Spec};
use crate::simd::Isa;
use crate::view::{Indices, Layout, PerAxis, Plan, View, ViewMut};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub rounding: Rounding,
    pub overflow: Overflow,
    pub offset: u64,
    /// The origin of the output within a whole array, and that array's shape.
    pub tile: Option<Box<[PerAxis<usize>; 2]>>,
    pub threads: usize,
    pub isa: Isa,
}

impl Options {
    pub fn check_overflow(overflow: Overflow, target: DType) -> Result<()> {
        ensure!(
            overflow != Overflow::Wrap || !target.is_float(),
            Option,
            "only integers wrap, and {target} is a float; use the overflow policy standard or saturate"
        );
        Ok(())
    }

    pub fn spec(&self, target: DType) -> Spec {
        Spec::new(self.isa, target, self.rounding, self.overflow)
    }

    /// The stochastic indices of an output of `shape`, if the mode needs them.
    pub fn indices(&self, shape: &[usize]) -> Result<Option<Indices>> {
        let stochastic = matches!(self.rounding, Rounding::Stochastic { .. });
        let Some([origin, whole]) = self.tile.as_deref() else {
            return Ok(stochastic.then(|| Indices::row_major(self.offset, shape)));
        };
        let (origin, whole) = (origin.as_slice(), whole.as_slice());
        let inside = |axis: usize| {
            origin[axis].checked_add(shape[axis]).is_some_and(|end| end <= whole[axis])
        };
        ensure!(
            origin.len() == shape.len()
                && whole.len() == shape.len()
                && (0..shape.len()).all(inside),
            Shape,
            "a tile of shape {shape:?} at {origin:?} does not lie within the whole shape {whole:?}"
        );
        let mut indices = Indices::row_major(self.offset, whole);
        for (&at, &stride) in origin.iter().zip(&indices.strides) {
            indices.origin = indices.origin.wrapping_add((at as u64).wrapping_mul(stride as u64));
        }
        Ok(stochastic.then_some(indices))
    }

    /// Checks the options against `output`, and plans the loop.
    pub fn plan(&self, inputs: &[&Layout], output: &Layout) -> Result<Plan> {
        Self::check_overflow(self.overflow, output.dtype())?;
        Plan::new(output, inputs, self.indices(output.shape())?)
    }

    /// Checks the options against `output`, and runs `pipeline`.
    pub fn run(
        &self,
        pipeline: &Pipeline,
        inputs: &[&View<'_>],
        output: &mut ViewMut<'_>,
    ) -> Result<()> {
        let plain = self.tile.is_none() && self.overflow != Overflow::Wrap;
        if !(plain && exec::run_at_once(pipeline, inputs, output)) {
            let layouts = [inputs[0].layout(), inputs[inputs.len() - 1].layout()];
            let plan = self.plan(&layouts[..inputs.len()], output.layout())?;
            exec::run(pipeline, plan, inputs, output, self.threads);
        }
        Ok(())
    }

    /// As `plan`, for an operation that does not broadcast.
    pub fn plan_unary(&self, input: &Layout, output: &Layout) -> Result<Plan> {
        same_shape(input.shape(), output.shape())?;
        self.plan(&[input], output)
    }
}

pub(super) fn same_shape(input: &[usize], output: &[usize]) -> Result<()> {
    ensure!(
        input.iter().eq(output),
        Shape,
        "the input has the shape {input:?} but the output has {output:?}; they must be the same"
    );
    Ok(())
}

/// Adds the named groups of methods to a builder that has a field `options`.
macro_rules! option_methods {
    ($($group:ident),+) => { $($crate::ops::options::option_methods!(@$group);)+ };
    (@rounding) => {
        /// Sets the rounding mode. The default is nearest-even.
        #[must_use]
        pub fn rounding(mut self, rounding: $crate::Rounding) -> Self {
            self.options.rounding = rounding;
            self
        }

        /// Sets the row-major index of the first element within a larger array, so that
        /// stochastic rounding gives a piece the bits that it has in the whole.
        #[must_use]
        pub fn offset(mut self, offset: u64) -> Self {
            self.options.offset = offset;
            self
        }

        /// As [`offset`](Self::offset), for a tile that starts at `origin` within an array of the
        /// shape `whole`. An offset is added to that.
        #[must_use]
        pub fn tile(mut self, origin: impl AsRef<[usize]>, whole: impl AsRef<[usize]>) -> Self {
            self.options.tile = Some(Box::new([origin.as_ref().into(), whole.as_ref().into()]));
            self
        }
    };
    (@overflow) => {
        /// Sets what becomes of a result beyond the output's range. The default is
        /// [`Overflow::Standard`](crate::Overflow::Standard).
        #[must_use]
        pub fn overflow(mut self, overflow: $crate::Overflow) -> Self {
            self.options.overflow = overflow;
            self
        }
    };
    (@execution) => {
        /// Sets the most threads to use. The default, 0, means all. A small input uses only the
        /// caller's.
        #[must_use]
        pub fn threads(mut self, threads: usize) -> Self {
            self.options.threads = threads;
            self
        }

        /// Sets the instruction set. The default is the fastest.
        #[must_use]
        pub fn isa(mut self, isa: $crate::Isa) -> Self {
            self.options.isa = isa;
            self
        }
    };
}
pub(super) use option_methods;
