//! What the codes and the scales of a scheme mean.
//!
//! An element's value is always `(level - zero point) * scale + offset`, exactly, where a scheme
//! has either a zero point, an offset or neither. A global scale then divides or multiplies that.
//!
//! A quantized tensor is two arrays with the tensor's leading axes:
//!
//! - The *codes* have one code for each element.
//! - The *scales* have one record for each *block* of elements. A block is one group, or several
//!   if the scales are [multiples](Scales::Multiples).
//!
//! *Fields* are unsigned numbers of a few bits. They follow each other without gaps, from the lowest
//! bit of the first byte on, as [`fields`](crate::backend::fields) packs them.

use crate::dtype::DType;
use crate::exec::Grouping;
use crate::kernel::SCALE_RUN;
use crate::kernel::scaled::Levels;

/// All that defines a scheme.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    /// What a code stands for.
    pub codes: Codes,
    /// Which elements share a scale.
    pub groups: Groups,
    /// What a scale is.
    pub scales: Scales,
    /// What a group has beside its scale.
    pub offsets: Offsets,
    /// The codes stand for a Hadamard rotation of each run of so many elements. It is a power of 4,
    /// and 1 for none.
    pub rotation: usize,
}

/// What a code stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Codes {
    /// An element of this type. Packed FP4 is stored as u8, and quantizing never gives the i8 -128.
    Elements(DType),
    /// A field that counts these levels from the lowest. The array is u8.
    Fields(Levels),
}

/// Which elements share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Groups {
    /// All of them.
    Tensor,
    /// Each run along the last axis.
    Rows,
    /// Rectangles of a matrix with this many rows and columns.
    Tiles([usize; 2]),
    /// This many neighbours along the last axis.
    Runs(usize),
}

/// What a scale is. One that is NaN marks a group with an element that was not finite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scales {
    /// An f32. Decoding also takes bf16 and f16.
    Single,
    /// An f16.
    Half,
    /// An e8m0, stored as u8.
    PowersOfTwo,
    /// An e4m3 that is divided by one f32 for the whole tensor.
    UnderGlobal,
    /// An e4m3 that is multiplied by one f32 for the whole tensor.
    TimesGlobal,
    /// A whole multiple of an f16 *unit* that `groups` neighbouring groups share. The array is u8.
    /// A record has the unit of the scales, then that of any offsets, then a field for each scale,
    /// and then one for each offset.
    Multiples {
        /// The groups of a block.
        groups: usize,
        /// The width of a field.
        bits: u32,
        /// The multiple that the field 0 stands for.
        least: i8,
    },
}

/// What a group has beside its scale. It is of the scale's kind, and follows that in the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offsets {
    /// Nothing.
    None,
    /// A number that is added to each product.
    Added,
    /// A number that is subtracted from each product.
    Subtracted,
    /// A whole number from -128 to 127 that is subtracted from each level.
    ZeroPoints,
}

impl Codes {
    /// Whole numbers from 0 on.
    pub const fn unsigned(bits: u32) -> Self {
        Self::Fields(Levels::Integers { bits, least: 0 })
    }

    /// Whole numbers in the range of two's complement.
    pub const fn signed(bits: u32) -> Self {
        Self::Fields(Levels::Integers { bits, least: -1 << (bits - 1) })
    }

    /// The type that holds the levels.
    pub const fn element(self) -> DType {
        match self {
            Self::Elements(dtype) => dtype,
            Self::Fields(_) => DType::I8,
        }
    }

    /// The fewest codes that fill whole items of their array, and how many items those are.
    pub const fn packing(self) -> (usize, usize) {
        let bits = match self {
            Self::Elements(dtype) if dtype.is_packed() => 4,
            Self::Elements(_) => 8,
            Self::Fields(levels) => levels.bits() as usize,
        };
        (8 >> bits.trailing_zeros(), bits >> bits.trailing_zeros())
    }

    /// The bytes of `count` codes.
    pub const fn bytes(self, count: usize) -> usize {
        let (codes, bytes) = self.packing();
        count.div_ceil(codes) * bytes
    }
}

impl Scales {
    /// The type of the array of scales, except that e8m0 is stored as u8.
    pub const fn dtype(self) -> DType {
        match self {
            Self::Single => DType::F32,
            Self::Half => DType::F16,
            Self::PowersOfTwo => DType::E8M0,
            Self::UnderGlobal | Self::TimesGlobal => DType::E4M3,
            Self::Multiples { .. } => DType::U8,
        }
    }
}

impl Definition {
    /// One without offsets.
    pub const fn new(codes: Codes, groups: Groups, scales: Scales) -> Self {
        Self { codes, groups, scales, offsets: Offsets::None, rotation: 1 }
    }

    /// The same with these offsets.
    pub const fn with(self, offsets: Offsets) -> Self {
        Self { offsets, ..self }
    }

    /// The same with this rotation.
    pub const fn rotated(self, rotation: usize) -> Self {
        Self { rotation, ..self }
    }

    /// Which elements share a record.
    pub const fn blocks(self) -> Groups {
        match (self.groups, self.scales) {
            (Groups::Runs(width), Scales::Multiples { groups, .. }) => Groups::Runs(groups * width),
            (groups, _) => groups,
        }
    }

    /// The items of a record.
    pub const fn record_len(self) -> usize {
        let each = match self.scales {
            Scales::Multiples { groups, bits, .. } => size_of::<u16>() + groups * bits as usize / 8,
            _ => 1,
        };
        if matches!(self.offsets, Offsets::None) { each } else { 2 * each }
    }

    /// The length of the last axis must be a multiple of this.
    pub const fn column_multiple(self) -> usize {
        match (self.codes, self.blocks()) {
            _ if self.rotation > 1 => self.rotation,
            (Codes::Fields(_), Groups::Runs(width)) => width,
            (_, Groups::Runs(width)) if !may_end_short(width) => width,
            (codes, _) => codes.packing().0,
        }
    }

    /// The codes of a row-major tensor as an operand of a job.
    pub(super) fn code_grouping(self) -> Option<Grouping> {
        let (codes, items) = self.codes.packing();
        (codes > 1).then_some(Grouping::runs(codes).with_values(items))
    }

    /// The records of a tensor of `shape` as an operand of a job.
    pub(super) fn record_grouping(self, shape: &[usize]) -> Grouping {
        self.blocks().over(shape).with_values(self.record_len())
    }
}

/// Whether the last group of a row may be shorter than `width`. Only these widths stay in step with
/// the driver's blocks.
pub(super) const fn may_end_short(width: usize) -> bool {
    width.is_power_of_two() && width >= SCALE_RUN
}

impl Groups {
    /// The consecutive elements that share a scale, unless all of a row's do.
    pub(super) const fn width(self) -> Option<usize> {
        match self {
            Self::Runs(width) | Self::Tiles([_, width]) => Some(width),
            Self::Tensor | Self::Rows => None,
        }
    }

    /// The grouping of a tensor of `shape`, which is not empty.
    pub(super) fn over(self, shape: &[usize]) -> Grouping {
        let (len, columns) = (shape.iter().product(), shape.last().copied().unwrap_or(1));
        match self {
            Self::Tensor => Grouping::runs(len),
            Self::Rows => Grouping::runs(columns),
            Self::Tiles(sides) => Grouping::tiles(len, columns, sides),
            Self::Runs(width) => Grouping::tiles(len, columns, [1, width]),
        }
    }
}
