//! The options that the builders share.

use narrowcast_core::{Overflow, Rounding};

use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::exec::{self, Execution};
use crate::kernel::{ByteFunction, CodeTable, Kernel, Recipe};
use crate::view::{Indices, PerAxis, View, ViewMut, Walk};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub rounding: Rounding,
    pub overflow: Overflow,
    pub offset: u64,
    /// The origin of the output within a whole array, and that array's shape.
    pub tile: Option<Box<[PerAxis<usize>; 2]>>,
    pub execution: Execution,
}

impl Options {
    /// A cast with these options, if they suit `target`.
    #[inline]
    pub fn cast(&self, source: DType, target: DType) -> Result<Recipe> {
        let Self { rounding, overflow, .. } = *self;
        target.check_overflow(overflow)?;
        Ok(Recipe { rounding, overflow, ..Recipe::cast(self.execution.isa, source, target) })
    }

    fn is_stochastic(&self) -> bool {
        matches!(self.rounding, Rounding::Stochastic { .. })
    }

    /// The stochastic indices of an output of `shape`, if the mode needs them.
    pub fn indices(&self, shape: &[usize]) -> Result<Option<Indices>> {
        if !self.is_stochastic() {
            ensure!(
                self.offset == 0 && self.tile.is_none(),
                Option,
                "an offset or a tile has no effect with the rounding mode {}; round stochastically, \
                 or leave it out",
                self.rounding
            );
            return Ok(None);
        }
        let Some([origin, whole]) = self.tile.as_deref() else {
            return Ok(Some(Indices::row_major(self.offset, shape)));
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
        Ok(Some(indices))
    }

    /// The same in row-major order.
    pub fn row_major_indices(&self, shape: &[usize]) -> Result<Option<Walk>> {
        Ok(self.indices(shape)?.map(|indices| indices.walk(shape)))
    }

    /// Computes `recipe` for each element of `output`, to which the inputs broadcast.
    #[inline]
    pub fn compute(
        &self,
        recipe: &Recipe,
        inputs: &[&View<'_>],
        output: &mut ViewMut<'_>,
    ) -> Result<()> {
        if CodeTable::serves(recipe, output.len()) {
            let function = exec::in_default_environment(|| ByteFunction::new(recipe));
            return self.map(&function.kernel(recipe), inputs, output);
        }
        self.map(&Kernel::new(recipe), inputs, output)
    }

    /// Runs `kernel` over `output`, to which the inputs broadcast.
    pub fn map(
        &self,
        kernel: &Kernel<'_>,
        inputs: &[&View<'_>],
        output: &mut ViewMut<'_>,
    ) -> Result<()> {
        if self.tile.is_none()
            && (self.offset == 0 || self.is_stochastic())
            && exec::map_at_once(kernel, inputs, output, (self.rounding, self.offset))
        {
            return Ok(());
        }
        let noise = (self.rounding, self.indices(output.shape())?);
        exec::map(self.execution, kernel, inputs, output, noise)
    }
}

#[inline]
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

        /// Sets the row-major index of the first element within a larger array. Stochastic rounding
        /// then gives a piece the same bits as a call on the whole array would.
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
        /// Sets the most threads to use. The default, 0, means
        /// [`available_threads`](crate::available_threads). A small input stays on the calling thread.
        #[must_use]
        pub fn threads(mut self, threads: usize) -> Self {
            self.options.execution.threads = threads;
            self
        }

        /// Sets the instruction set. The default is the fastest.
        #[must_use]
        pub fn isa(mut self, isa: $crate::Isa) -> Self {
            self.options.execution.isa = isa;
            self
        }

        /// Has a long call ask `interrupt`, on the caller's thread and after at most 2^24
        /// elements, whether to stop. It then fails with its output partly written.
        #[doc(hidden)]
        #[must_use]
        pub fn interrupt_when(mut self, interrupt: fn() -> bool) -> Self {
            self.options.execution.interrupt = Some(interrupt);
            self
        }
    };
}
pub(super) use option_methods;
