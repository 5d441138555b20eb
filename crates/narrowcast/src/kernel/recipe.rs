//! What a kernel is to compute.

use narrowcast_core::{Overflow, Rounding};

use crate::dtype::DType;
use crate::simd::Isa;

/// A cast or arithmetic, rounded once. The first operand is a run of `source`.
#[derive(Clone, Copy)]
pub(crate) struct Recipe {
    pub isa: Isa,
    pub source: DType,
    /// Absent in a cast.
    pub second: Option<Second>,
    /// What a fused multiply-add adds to the product of the first two operands.
    pub addend: Option<Operand>,
    pub target: DType,
    pub rounding: Rounding,
    pub overflow: Overflow,
    /// Whether arithmetic may round to the nearest f32 first, because that was seen to do no harm.
    pub rounds_twice: bool,
}

/// A special kernel names the operations that it serves, so that a new one takes the general kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// The second operand of arithmetic, and how it joins the first.
#[derive(Clone, Copy)]
pub(crate) struct Second {
    pub operation: Operation,
    pub operand: Operand,
    /// Whether it stands on the left of the operator.
    pub leads: bool,
    pub factor: Factor,
}

#[derive(Clone, Copy)]
pub(crate) enum Operand {
    /// One element of this type for each of the result's.
    Run(DType),
    /// One value, which came from this type. It takes no input.
    Constant(DType, f32),
    /// One f32 for each [`SCALE_RUN`](super::SCALE_RUN) elements. They came from this type.
    Scales(DType),
    /// One f32 for each element. They came from this type.
    Widened(DType),
}

/// A constant that is a third operand.
#[derive(Clone, Copy)]
pub(crate) enum Factor {
    None,
    /// The result is `(a * b) op factor`.
    Last(f32),
    /// The result is `(a * factor) op b`.
    First(f32),
}

impl Recipe {
    /// A cast with the default rounding and overflow.
    pub fn cast(isa: Isa, source: DType, target: DType) -> Self {
        let (rounding, overflow) = Default::default();
        Self {
            isa,
            source,
            second: None,
            addend: None,
            target,
            rounding,
            overflow,
            rounds_twice: false,
        }
    }

    /// The same with `source op operand` in place of `source`.
    pub fn with(self, operation: Operation, operand: Operand, factor: Factor) -> Self {
        Self { second: Some(Second { operation, operand, leads: false, factor }), ..self }
    }

    pub fn is_stochastic(&self) -> bool {
        matches!(self.rounding, Rounding::Stochastic { .. })
    }

    pub(super) fn is_nearest_even(&self) -> bool {
        matches!(self.rounding, Rounding::NearestEven)
    }

    pub(super) fn wraps(&self) -> bool {
        self.overflow == Overflow::Wrap
    }

    pub(super) fn saturates(&self) -> bool {
        self.overflow == Overflow::Saturate
    }
}

impl Operand {
    /// Whether it takes an input.
    pub fn is_run(self) -> bool {
        !matches!(self, Self::Constant(..))
    }

    pub(super) fn dtype(self) -> DType {
        match self {
            Self::Run(dtype)
            | Self::Constant(dtype, _)
            | Self::Scales(dtype)
            | Self::Widened(dtype) => dtype,
        }
    }
}
