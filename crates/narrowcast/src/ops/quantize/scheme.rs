//! The schemes and scale rules as data.

use super::definition::Codes::{self, Elements, Fields};
use super::definition::Definition;
use super::definition::Groups::{Rows, Runs, Tensor, Tiles};
use super::definition::Offsets::{self, Added, Subtracted};
use super::definition::Scales::{Half, Multiples, PowersOfTwo, Single, TimesGlobal, UnderGlobal};
use crate::dtype::DType::{self, E2M1Packed, E2M3, E3M2, E4M3, I8};
use crate::error::{Result, ensure, list, named};
use crate::kernel::scaled::{Levels, fit};
use crate::view::{Layout, PerAxis};

macro_rules! schemes {
    ($($(#[$doc:meta])* $variant:ident: $name:literal, $codes:expr, $groups:expr, $scales:expr $(, $offsets:expr)?;)*) => {
        /// What the codes stand for, which elements share a scale, and what a scale is.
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
            $($(#[$doc])* $variant,)*
            /// One that a model file holds, or that a name such as `int4-g256` spells.
            #[doc(hidden)]
            Other(Definition),
        }

        impl Scheme {
            /// Every scheme that has a name of its own.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that the command line and Python use. For a scheme outside
            /// [`ALL`](Self::ALL) it is "other", and only `Display` gives the full name.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(Definition { rotation: 256, .. }) => "int8-convrot",
                    Self::Other(_) => "other",
                }
            }

            /// What its codes and scales mean.
            #[doc(hidden)]
            pub const fn definition(self) -> Definition {
                match self {
                    $(Self::$variant => Definition::new($codes, $groups, $scales)$(.with($offsets))?,)*
                    Self::Other(definition) => definition,
                }
            }
        }
    };
}

/// The levels of GGUF's IQ4 types, which lie closer together where weights are more common.
const NONLINEAR: Codes = Fields(Levels::Table(&[
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113,
]));

schemes! {
    /// e4m3, with one f32 scale.
    Fp8Tensor: "fp8-tensor", Elements(E4M3), Tensor, Single;
    /// e4m3, with an f32 scale for each row.
    Fp8Channel: "fp8-channel", Elements(E4M3), Rows, Single;
    /// e4m3, with an f32 scale for each 128 x 128 tile of a matrix.
    Fp8Block: "fp8-block", Elements(E4M3), Tiles([128, 128]), Single;
    /// e4m3, with a power of two for each 32 elements.
    Mxfp8: "mxfp8", Elements(E4M3), Runs(32), PowersOfTwo;
    /// e2m3, with a power of two for each 32 elements.
    Mxfp6E2M3: "mxfp6-e2m3", Elements(E2M3), Runs(32), PowersOfTwo;
    /// e3m2, with a power of two for each 32 elements.
    Mxfp6E3M2: "mxfp6-e3m2", Elements(E3M2), Runs(32), PowersOfTwo;
    /// Packed e2m1, with a power of two for each 32 elements.
    Mxfp4: "mxfp4", Elements(E2M1Packed), Runs(32), PowersOfTwo;
    /// Packed e2m1, with an e4m3 scale for each 16 elements and a global f32 divisor.
    Nvfp4: "nvfp4", Elements(E2M1Packed), Runs(16), UnderGlobal;
    /// i8 from -127 to 127, with an f16 scale for each 32 elements, as in GGUF's Q8_0.
    Q8_0: "q8_0", Elements(I8), Runs(32), Half;
    /// GGUF's Q4_0: -8 to 7, with an f16 scale for each 32 elements.
    Q4_0: "q4_0", Codes::signed(4), Runs(32), Half;
    /// GGUF's Q4_1: 0 to 15, with an f16 scale and an f16 offset for each 32 elements.
    Q4_1: "q4_1", Codes::unsigned(4), Runs(32), Half, Added;
    /// GGUF's Q5_0: -16 to 15, with an f16 scale for each 32 elements.
    Q5_0: "q5_0", Codes::signed(5), Runs(32), Half;
    /// GGUF's Q5_1: 0 to 31, with an f16 scale and an f16 offset for each 32 elements.
    Q5_1: "q5_1", Codes::unsigned(5), Runs(32), Half, Added;
    /// GGUF's Q2_K: 0 to 3, with a 4-bit scale and offset for each 16 elements, in blocks of 256.
    Q2K: "q2_k", Codes::unsigned(2), Runs(16), Multiples { groups: 16, bits: 4, least: 0 }, Subtracted;
    /// GGUF's Q3_K: -4 to 3, with a 6-bit scale for each 16 elements, in blocks of 256.
    Q3K: "q3_k", Codes::signed(3), Runs(16), Multiples { groups: 16, bits: 6, least: -32 };
    /// GGUF's Q4_K: 0 to 15, with a 6-bit scale and offset for each 32 elements, in blocks of 256.
    Q4K: "q4_k", Codes::unsigned(4), Runs(32), Multiples { groups: 8, bits: 6, least: 0 }, Subtracted;
    /// GGUF's Q5_K: 0 to 31, with a 6-bit scale and offset for each 32 elements, in blocks of 256.
    Q5K: "q5_k", Codes::unsigned(5), Runs(32), Multiples { groups: 8, bits: 6, least: 0 }, Subtracted;
    /// GGUF's Q6_K: -32 to 31, with an 8-bit scale for each 16 elements, in blocks of 256.
    Q6K: "q6_k", Codes::signed(6), Runs(16), Multiples { groups: 16, bits: 8, least: -128 };
    /// GGUF's IQ4_NL: 16 uneven levels, with an f16 scale for each 32 elements.
    Iq4Nl: "iq4_nl", NONLINEAR, Runs(32), Half;
    /// GGUF's IQ4_XS: 16 uneven levels, with a 6-bit scale for each 32 elements, in blocks of 256.
    Iq4Xs: "iq4_xs", NONLINEAR, Runs(32), Multiples { groups: 8, bits: 6, least: -32 };
    /// i8 from -127 to 127, with an f32 scale for each row.
    Int8Channel: "int8-channel", Elements(I8), Rows, Single;
    /// -8 to 7, with an f32 scale for each 128 elements.
    Int4: "int4", Codes::signed(4), Runs(128), Single;
    /// -8 to 7, with an f32 scale for each 64 elements.
    Int4G64: "int4-g64", Codes::signed(4), Runs(64), Single;
    /// -8 to 7, with an f32 scale for each 32 elements.
    Int4G32: "int4-g32", Codes::signed(4), Runs(32), Single;
}

/// How a scale follows from the largest magnitude `a` of its elements. `emax` is the exponent of
/// the largest element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleRule {
    /// `a` becomes the largest element, or the levels span a group that has an offset. For all but
    /// the MX schemes.
    Amax,
    /// `floor(log2 a) - emax`, as in OCP MX 1.0.
    Floor,
    /// `Floor`, after rounding `a` to the element's precision with ties up.
    Even,
    /// `ceil(log2(a / largest element))`, which never clips.
    Rceil,
    /// `ceil(log2 a) - emax`.
    Ceil,
    /// A search for the least squared error. For all but the FP8 schemes and `int8-channel`.
    Best,
}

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
    /// The consecutive elements that share a scale, in the schemes that fix their number.
    pub const fn group(self) -> Option<usize> {
        match self.definition().groups {
            Runs(width) => Some(width),
            _ => None,
        }
    }

    /// How many elements share a record of the scales along each axis of `shape`, unless they all do.
    #[doc(hidden)]
    pub fn group_shape(self, shape: &[usize]) -> Option<Vec<usize>> {
        let mut extent = vec![1; shape.len()];
        match self.definition().blocks() {
            Tensor => return None,
            Rows => *extent.last_mut()? = *shape.last()?,
            Tiles(sides) => *extent.last_chunk_mut()? = sides,
            Runs(width) => *extent.last_mut()? = width,
        }
        Some(extent)
    }

    /// The rules that this scheme has, the default first.
    pub const fn scale_rules(self) -> &'static [ScaleRule] {
        use ScaleRule::*;
        let Definition { codes, scales, .. } = self.definition();
        match (codes, scales) {
            (Fields(_), _) => &[Best, Amax],
            (_, Single) => &[Amax],
            (_, PowersOfTwo) => &[Even, Floor, Rceil, Ceil, Best],
            _ => &[Amax, Best],
        }
    }

    /// The rule that applies unless another is asked for.
    pub const fn default_scale_rule(self) -> ScaleRule {
        self.scale_rules()[0]
    }

    /// Whether there is a global scale beside those of the groups.
    pub const fn has_global_scale(self) -> bool {
        matches!(self.definition().scales, UnderGlobal | TimesGlobal)
    }

    /// Whether a scale depends on the whole tensor, so that a piece needs
    /// [`Quantize::amax`](crate::Quantize::amax).
    pub const fn needs_amax(self) -> bool {
        self.has_global_scale() || matches!(self.definition().groups, Tensor)
    }

    /// Fails for a scheme that is only decoded.
    pub(super) fn check_encodes(self) -> Result<()> {
        let Self::Other(Definition { codes, groups, scales, offsets, rotation: 1 }) = self else {
            return Ok(());
        };
        let fits = matches!((codes, groups), (Fields(_), Runs(width)) if fit::takes_width(width));
        ensure!(
            fits && (scales, offsets) == (Single, Offsets::None),
            Option,
            "{self} is only decoded; quantize to one of {}, or to int4 in groups of a multiple of \
             16 up to {}, such as int4-g256",
            list(Self::ALL),
            fit::WIDEST_BLOCK
        );
        Ok(())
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
        let (fits, needed) = match self.definition().groups {
            Tensor => return Ok(()),
            Tiles(_) => (shape.len() == 2, "a matrix"),
            _ => (!shape.is_empty(), "at least one axis"),
        };
        ensure!(fits, Shape, "{self} needs {needed}, not the shape {shape:?}; reshape the tensor");
        Ok(())
    }

    /// The type and shape of the codes for a tensor of `shape`. FP4 and integers of fewer than 8
    /// bits are packed into u8 without gaps, from the lowest bit on.
    ///
    /// # Errors
    ///
    /// Fails if the shape does not suit the scheme. `fp8-block` needs a matrix, and `mxfp4` and
    /// `nvfp4` need a last axis of even length. Integers of fewer than 8 bits need whole groups, and
    /// whole blocks of 256 where the scheme has those. Only `fp8-tensor` takes a shape without
    /// axes. It also fails as [`Layout::new`] does.
    pub fn codes_layout(self, shape: impl AsRef<[usize]>) -> Result<Layout> {
        let (mut shape, definition) = (PerAxis::from_slice(shape.as_ref()), self.definition());
        self.check_rank(&shape)?;
        let (last, multiple) = (shape.last().copied().unwrap_or(1), definition.column_multiple());
        ensure!(
            multiple != 2 || last.is_multiple_of(2),
            Shape,
            "{self} packs two elements in a byte, so the last axis must be even, not the odd \
             length {last}; pad it"
        );
        ensure!(
            last.is_multiple_of(multiple),
            Shape,
            "{self} has blocks of {multiple} elements, so the last axis must be a multiple of \
             that, not {last}; pad it, or use a scheme with shorter blocks"
        );
        shape.last_mut().into_iter().for_each(|last| *last = definition.codes.bytes(*last));
        let is_packed = definition.codes.packing().0 > 1;
        Layout::new(if is_packed { DType::U8 } else { definition.codes.element() }, shape)
    }

    /// The type and shape of the scales for a tensor of `shape`. MX scales are u8: the exponent
    /// plus 127. An offset follows its scale, and a block of 256 has its scales as a run of u8.
    ///
    /// # Errors
    ///
    /// Fails as [`codes_layout`](Self::codes_layout) does, except that the last axis may have any
    /// length.
    pub fn scales_layout(self, shape: impl AsRef<[usize]>) -> Result<Layout> {
        let (shape, definition) = (shape.as_ref(), self.definition());
        self.check_rank(shape)?;
        let mut records = PerAxis::from_slice(shape);
        match (definition.blocks(), &mut records[..]) {
            (Tiles(sides), [rows, columns]) => {
                [*rows, *columns] = [rows.div_ceil(sides[0]), columns.div_ceil(sides[1])];
            }
            (Rows, [.., last]) => *last = 1,
            (Runs(width), [.., last]) => *last = last.div_ceil(width),
            _ => records = PerAxis::from_elem(1, 1),
        }
        let record = definition.record_len();
        records.last_mut().into_iter().for_each(|last| *last = last.saturating_mul(record));
        let dtype = definition.scales.dtype();
        Layout::new(if dtype == DType::E8M0 { DType::U8 } else { dtype }, records)
    }

    /// The shape of the tensor whose codes have the shape `codes`.
    #[doc(hidden)]
    pub fn shape_of_codes(self, codes: &[usize]) -> Vec<usize> {
        let (mut shape, (count, items)) = (codes.to_vec(), self.definition().codes.packing());
        shape.last_mut().into_iter().for_each(|last| *last = (*last / items).saturating_mul(count));
        shape
    }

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
