//! What a convention needs in order to be written.

use narrowcast::{DType, Isa, Scheme};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{CONVENTIONS, split_name};
use crate::Result;
use crate::container::Entry;
use crate::tile::Tile;

#[derive(Debug)]
pub struct Writer {
    /// A name that no other writer has, by which another process finds this one.
    pub id: &'static str,
    pub schemes: &'static [Scheme],
    /// The most axes of a weight that is quantized.
    pub most_axes: usize,
    /// The rows and columns that a tile must not cut through.
    pub grain: fn(Scheme) -> [usize; 2],
    /// The tensors that hold a weight.
    pub entries: fn(&QuantizedWeight) -> Result<Vec<Entry>>,
    pub write_tile: fn(&QuantizedTile, &mut WritePart) -> Result<()>,
}

/// A weight that is to be written in a scheme.
#[derive(Clone, Copy)]
pub struct QuantizedWeight<'a> {
    pub name: &'a str,
    pub shape: &'a [usize],
    pub scheme: Scheme,
    /// The type of its scales, in a scheme whose scales are f32 or narrower floats.
    pub fp8_scale: DType,
    /// Whether its global scale is 1, because a loader would ignore any other.
    pub has_unit_scale: bool,
}

impl QuantizedWeight<'_> {
    pub fn module(&self) -> &str {
        split_name(self.name).0
    }
}

/// Writes a row-major tile of one of a weight's entries, which is given by its position.
pub type WritePart<'a> = dyn FnMut(usize, &Tile, DType, &[u8]) -> Result<()> + 'a;

/// A tile of a weight, as the library has quantized it.
pub struct QuantizedTile<'a> {
    pub weight: QuantizedWeight<'a>,
    pub tile: &'a Tile,
    pub codes: (DType, &'a [u8]),
    pub scales: (DType, &'a [u8]),
    pub global_scale: Option<f32>,
    pub isa: Isa,
}

impl QuantizedTile<'_> {
    /// The f32 that stands for the global scale, where a loader multiplies instead of dividing.
    pub fn global_factor(&self) -> Option<[u8; 4]> {
        self.global_scale.map(|scale| scale.recip().to_le_bytes())
    }
}

impl Serialize for &'static Writer {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_str(self.id)
    }
}

impl<'de> Deserialize<'de> for &'static Writer {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let id = String::deserialize(from)?;
        let mut all = CONVENTIONS.iter().filter_map(|convention| convention.writer);
        all.find(|writer| writer.id == id).ok_or_else(|| de::Error::custom("unknown writer"))
    }
}
