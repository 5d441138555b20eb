//! A tensor as a file holds it.

use std::fmt;

use narrowcast::DType;
use serde::{Deserialize, Serialize};

use super::Source;
use super::gguf::Block;
use super::strided::Gather;
use super::zip::Member;
use crate::message::{Flag, message};
use crate::tile::Tile;
use crate::{Error, Result, serde_with};

/// An element type in a file: one of narrowcast's, or one that only passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    Number(#[serde(with = "serde_with::name")] DType),
    Bool,
    Complex64,
    /// No loader confirms the bit order of packed FP6, so it is never decoded.
    PackedE2M3,
    PackedE3M2,
    /// GGUF's blocks, which hold codes and their scales. The shape counts values.
    Blocks(Block),
}

impl Encoding {
    /// For blocks, rounded down.
    pub fn bits(self) -> u32 {
        match self {
            Self::Number(dtype) => dtype.bits(),
            Self::Bool => 8,
            Self::Complex64 => 64,
            Self::PackedE2M3 | Self::PackedE3M2 => 6,
            Self::Blocks(block) => (block.bytes() * 8 / block.values()) as u32,
        }
    }

    /// The type to read the elements as, if they can be read.
    pub fn readable(self) -> Option<DType> {
        match self {
            Self::Number(dtype) => Some(dtype),
            Self::Bool => Some(DType::U8),
            Self::Complex64 | Self::PackedE2M3 | Self::PackedE3M2 | Self::Blocks(_) => None,
        }
    }

    pub fn float(self) -> Option<DType> {
        self.readable().filter(|dtype| dtype.is_float())
    }

    pub fn is_narrow_float(self) -> bool {
        self.float().is_some() && self.bits() <= 8
    }

    pub fn is_wide_float(self) -> bool {
        self.float().is_some() && self.bits() >= 16
    }

    /// The size of a tensor. Once it is known, no product of the shape's lengths can overflow.
    pub fn byte_len(self, shape: &[usize]) -> Result<u64> {
        let bits = (shape.iter())
            .try_fold(self.bits() as usize, |bits, &length| bits.checked_mul(length.max(1)))
            .ok_or_else(|| Error::malformed(format!("the shape {shape:?} is too large")))?;
        if let Self::Blocks(block) = self {
            return match shape.last() {
                Some(columns) if columns.is_multiple_of(block.values()) => {
                    let blocks = shape.iter().product::<usize>() / block.values();
                    Ok(blocks as u64 * block.bytes() as u64)
                }
                _ => Err(Error::malformed(format!(
                    "{self}'s blocks of {} do not divide the rows of the shape {shape:?}",
                    block.values()
                ))),
            };
        }
        match bits {
            _ if shape.contains(&0) => Ok(0),
            _ if bits.is_multiple_of(8) => Ok(bits as u64 / 8),
            _ => Err(Error::malformed(format!(
                "{self} of shape {shape:?} does not fill whole bytes"
            ))),
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Number(DType::E2M1Packed) => DType::E2M1.name(),
            Self::Number(dtype) => dtype.name(),
            Self::Bool => "bool",
            Self::Complex64 => "c64",
            Self::PackedE2M3 => "e2m3-packed",
            Self::PackedE3M2 => "e3m2-packed",
            Self::Blocks(block) => block.name(),
        })
    }
}

/// Where a tensor's bytes are and what they mean. Its size has been checked against the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub name: String,
    pub encoding: Encoding,
    pub shape: Vec<usize>,
    pub file: Source,
    /// Where its first element lies in the file, or in its member of a zip archive.
    pub offset: u64,
    /// Its size, were it row-major.
    pub bytes: u64,
    /// In elements. `None` is row-major.
    pub strides: Option<Box<[usize]>>,
    pub member: Option<Box<Member>>,
    pub big_endian: bool,
    /// Whether the file describes its elements only as bytes.
    pub untyped: bool,
}

impl Stored {
    /// A row-major, little-endian tensor. An error if its shape does not suit its encoding.
    pub fn new(
        name: String,
        encoding: Encoding,
        shape: Vec<usize>,
        file: Source,
        offset: u64,
    ) -> Result<Self> {
        let bytes = encoding.byte_len(&shape)?;
        let (strides, member, big_endian, untyped) = (None, None, false, false);
        Ok(Self {
            name,
            encoding,
            shape,
            file,
            offset,
            bytes,
            strides,
            member,
            big_endian,
            untyped,
        })
    }

    /// Orders the tensors of a file as their bytes lie.
    pub fn position(&self) -> (u64, u64) {
        (self.member.as_ref().map_or(0, |member| member.start), self.offset)
    }

    /// Its member of a zip archive, if that is deflated.
    pub fn deflated(&self) -> Option<&Member> {
        self.member.as_deref().filter(|member| member.is_deflated)
    }

    /// Sets the strides, unless they are as good as row-major.
    pub fn set_strides(&mut self, strides: Vec<usize>) {
        let mut dense = 1;
        let is_row_major = self.shape.iter().zip(&strides).rev().all(|(&length, &stride)| {
            let fits = length == 1 || stride == dense;
            dense *= length;
            fits
        });
        // The stride of an axis with one element may be anything.
        let used = self
            .shape
            .iter()
            .zip(strides)
            .map(|(&length, stride)| stride * usize::from(length > 1));
        self.strides = (!is_row_major && self.bytes > 0).then(|| used.collect());
    }

    /// Whether its elements fill a stretch of the file, in whichever order.
    pub fn is_dense(&self) -> bool {
        let axes =
            self.strides.iter().flatten().zip(&self.shape).filter(|(_, length)| **length > 1);
        let mut axes = Vec::from_iter(axes);
        axes.sort();
        axes.iter()
            .try_fold(1, |dense, &(&stride, length)| (stride == dense).then(|| dense * length))
            .is_some()
    }

    /// How many reads a tile takes, if the tensor has strides.
    pub fn reads(&self, tile: &Tile) -> usize {
        self.strides.as_ref().map_or(0, |strides| Gather::new(tile, strides).runs())
    }

    /// The type in which its tiles are read.
    pub fn read_as(&self) -> DType {
        self.encoding.readable().unwrap_or(DType::U8)
    }

    /// The same bytes as another type of the same width.
    pub fn retyped(&self, dtype: DType) -> Self {
        Self { encoding: Encoding::Number(dtype), ..self.clone() }
    }

    pub fn is(&self, dtype: DType) -> bool {
        self.encoding == Encoding::Number(dtype)
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Turns a shape that counts bytes into one that counts their FP4 elements.
    pub fn unpack_pairs(&mut self) -> Result<()> {
        match self.shape.last_mut() {
            Some(last) if self.strides.is_none() => *last = last.saturating_mul(2),
            _ => {
                let message =
                    "packed FP4 needs C order and an axis; save numpy.ascontiguousarray of it";
                return Err(Error::unsupported(message).in_file(&self.file));
            }
        }
        Ok(())
    }

    pub fn blame(&self, error: Error) -> Error {
        error.in_file(&self.file).in_tensor(&self.name)
    }
}

/// Applies `--from` to a command's arrays, which were opened with it. It is meant for arrays of
/// untyped bytes. If there are none, arrays of integers of its width are retyped, and this returns
/// how many.
pub fn reinterpret<'a>(
    arrays: impl IntoIterator<Item = &'a mut Stored>,
    from: Option<DType>,
) -> Result<usize> {
    let Some(dtype) = from else { return Ok(0) };
    let encoding = Encoding::Number(dtype);
    let (already, others): (Vec<_>, Vec<_>) =
        arrays.into_iter().partition(|array| array.encoding == encoding);
    if already.iter().any(|array| array.untyped) {
        return Ok(0);
    }
    let (mut words, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|array| {
        matches!(array.encoding, Encoding::Number(word) if !word.is_float() && word.bits() == dtype.bits().max(8))
    });
    if already.is_empty() && words.is_empty() {
        return Err(match others.first() {
            Some(array) => Error::option(message![
                format!("the file holds {}, which cannot be read as {dtype}; ", array.encoding),
                "leave out ",
                Flag::FROM,
            ])
            .in_file(&array.file),
            None => Error::option(message![
                Flag::FROM,
                " is for NumPy files, raw buffers and a checkpoint's plain 8-bit tensors, and no input has \
                 those; leave it out",
            ]),
        });
    }
    for array in &mut words {
        if dtype == DType::E2M1Packed {
            array.unpack_pairs()?;
        }
        array.encoding = encoding;
        encoding.byte_len(&array.shape)?;
    }
    Ok(words.len())
}
