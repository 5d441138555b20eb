//! The schemes and scale rules as data.

use crate::dtype::DType;
use crate::error::{Result, ensure, list, named};
use crate::view::{Layout, PerAxis};

/// The rows and columns of a tile of [`Scheme::Fp8Block`].
pub(super) const TILE: usize = 128;

/// An element format, and which elements share a scale.
///
/// ```
/// use narrowcast::{DType, Scheme};
///
/// let scheme: Scheme = "nvfp4".parse()?;
/// assert_eq!(scheme.codes_layout([8, 64])?.shape(), [8, 32]);
/// assert_eq!(scheme.scales_layout([8, 64])?.dtype(), DType::E4M3);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// e4m3, with one f32 scale.
    Fp8Tensor,
    /// e4m3, with an f32 scale for each row.
    Fp8Channel,
    /// e4m3, with an f32 scale for each 128 x 128 tile of a matrix.
    Fp8Block,
    /// e4m3, with a power of two for each 32 elements.
    Mxfp8,
    /// e2m3, with a power of two for each 32 elements.
    Mxfp6E2M3,
    /// e3m2, with a power of two for each 32 elements.
    Mxfp6E3M2,
    /// Packed e2m1, with a power of two for each 32 elements.
    Mxfp4,
    /// Packed e2m1, with an e4m3 scale for each 16 elements and a global f32 divisor.
    Nvfp4,
}

/// How a scale follows from the largest magnitude `a` of its elements. `emax` is the exponent of
/// the largest element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleRule {
    /// `a` becomes the largest element. For the FP8 schemes and NVFP4.
    Amax,
    /// `floor(log2 a) - emax`, as in OCP MX 1.0.
    Floor,
    /// `Floor`, after rounding `a` to the element's precision with ties up.
    Even,
    /// `ceil(log2(a / largest element))`, which never clips.
    Rceil,
    /// `ceil(log2 a) - emax`.
    Ceil,
    /// The nearby scale with the least squared error. For the MX schemes and NVFP4.
    Best,
}

named!(Scheme, "scheme");
named!(ScaleRule, "scale rule");

impl ScaleRule {
    /// Every rule.
    pub const ALL: &[Self] =
        &[Self::Amax, Self::Floor, Self::Even, Self::Rceil, Self::Ceil, Self::Best];

    /// The name that the command line and Python use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Amax => "amax",
            Self::Floor => "floor",
            Self::Even => "even",
            Self::Rceil => "rceil",
            Self::Ceil => "ceil",
            Self::Best => "best",
        }
    }
}

impl Scheme {
    /// Every scheme.
    pub const ALL: &[Self] = {
        use Scheme::*;
        &[Fp8Tensor, Fp8Channel, Fp8Block, Mxfp8, Mxfp6E2M3, Mxfp6E3M2, Mxfp4, Nvfp4]
    };

    /// The name, the element type and the scale type.
    const fn parts(self) -> (&'static str, DType, DType) {
        match self {
            Self::Fp8Tensor => ("fp8-tensor", DType::E4M3, DType::F32),
            Self::Fp8Channel => ("fp8-channel", DType::E4M3, DType::F32),
            Self::Fp8Block => ("fp8-block", DType::E4M3, DType::F32),
            Self::Mxfp8 => ("mxfp8", DType::E4M3, DType::E8M0),
            Self::Mxfp6E2M3 => ("mxfp6-e2m3", DType::E2M3, DType::E8M0),
            Self::Mxfp6E3M2 => ("mxfp6-e3m2", DType::E3M2, DType::E8M0),
            Self::Mxfp4 => ("mxfp4", DType::E2M1Packed, DType::E8M0),
            Self::Nvfp4 => ("nvfp4", DType::E2M1Packed, DType::E4M3),
        }
    }

    /// The name that the command line and Python use.
    pub const fn name(self) -> &'static str {
        self.parts().0
    }

    pub(super) const fn element_dtype(self) -> DType {
        self.parts().1
    }

    pub(super) const fn scale_dtype(self) -> DType {
        self.parts().2
    }

    /// The consecutive elements that share a scale, in the MX schemes and NVFP4.
    pub const fn group(self) -> Option<usize> {
        match self.scale_dtype() {
            DType::E8M0 => Some(32),
            DType::E4M3 => Some(16),
            _ => None,
        }
    }

    /// The rules that this scheme has, the default first.
    pub const fn scale_rules(self) -> &'static [ScaleRule] {
        use ScaleRule::*;
        match self.scale_dtype() {
            DType::E8M0 => &[Even, Floor, Rceil, Ceil, Best],
            DType::E4M3 => &[Amax, Best],
            _ => &[Amax],
        }
    }

    /// The rule that applies unless another is asked for.
    pub const fn default_scale_rule(self) -> ScaleRule {
        self.scale_rules()[0]
    }

    /// Whether there is a global scale beside those of the groups.
    pub const fn has_global_scale(self) -> bool {
        matches!(self, Self::Nvfp4)
    }

    /// Whether a scale depends on the whole tensor, so that a piece needs
    /// [`Quantize::amax`](crate::Quantize::amax).
    pub const fn needs_amax(self) -> bool {
        matches!(self, Self::Fp8Tensor | Self::Nvfp4)
    }

    pub(super) fn check_rule(self, rule: ScaleRule) -> Result<()> {
        let rules = self.scale_rules();
        ensure!(
            rules.contains(&rule),
            Option,
            "{self} has no scale rule {rule}; use one of {}",
            list(rules)
        );
        Ok(())
    }

    fn check_rank(self, shape: &[usize]) -> Result<()> {
        let (fits, needed) = match self {
            Self::Fp8Tensor => return Ok(()),
            Self::Fp8Block => (shape.len() == 2, "a matrix"),
            _ => (!shape.is_empty(), "at least one axis"),
        };
        ensure!(fits, Shape, "{self} needs {needed}, not the shape {shape:?}; reshape the tensor");
        Ok(())
    }

    /// The type and shape of the codes for a tensor of `shape`. FP4 codes are u8, two to a byte.
    pub fn codes_layout(self, shape: impl AsRef<[usize]>) -> Result<Layout> {
        let mut shape = PerAxis::from_slice(shape.as_ref());
        self.check_rank(&shape)?;
        match shape.last_mut() {
            Some(last) if self.element_dtype().is_packed() => {
                ensure!(
                    last.is_multiple_of(2),
                    Shape,
                    "{self} packs two elements in a byte, so the last axis must be even, not the odd \
                     length {last}; pad it"
                );
                *last /= 2;
                Layout::new(DType::U8, shape)
            }
            _ => Layout::new(self.element_dtype(), shape),
        }
    }

    /// The type and shape of the scales for a tensor of `shape`. MX scales are u8: the exponent
    /// plus 127.
    pub fn scales_layout(self, shape: impl AsRef<[usize]>) -> Result<Layout> {
        let mut shape = PerAxis::from_slice(shape.as_ref());
        self.check_rank(&shape)?;
        match (self, shape.last_mut()) {
            (Self::Fp8Tensor, _) | (_, None) => shape = PerAxis::from_elem(1, 1),
            (Self::Fp8Block, _) => shape.iter_mut().for_each(|len| *len = len.div_ceil(TILE)),
            (_, Some(last)) => *last = self.group().map_or(1, |group| last.div_ceil(group)),
        }
        let dtype = self.scale_dtype();
        Layout::new(if dtype == DType::E8M0 { DType::U8 } else { dtype }, shape)
    }
}

impl Scheme {
    /// Checks the types and shapes of the codes and scales of a tensor of the shape `whole`.
    pub(super) fn check_parts(self, whole: &[usize], parts: [(DType, &[usize]); 2]) -> Result<()> {
        let layouts =
            [("codes", self.codes_layout(whole)?), ("scales", self.scales_layout(whole)?)];
        for ((part, expected), (dtype, shape)) in layouts.iter().zip(parts) {
            ensure!(
                dtype == expected.dtype(),
                Type,
                "the {part} of {self} are {}, not {dtype}",
                expected.dtype()
            );
            ensure!(
                shape == expected.shape(),
                Shape,
                "codes, scales and values disagree: for values of shape {whole:?}, the {part} of \
                 {self} have the shape {:?}, not {shape:?}",
                expected.shape()
            );
        }
        Ok(())
    }
}
