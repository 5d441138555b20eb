//! How stored codes and scales make a quantized tensor of the library's.

use narrowcast::backend::{Groups, Scales};
use narrowcast::{DType, Scheme};
use serde::{Deserialize, Serialize};

use crate::container::Stored;
use crate::serde_with;
use crate::tile::Tile;

/// How a file's order of the bytes differs from the library's. By default it does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrangement {
    pub packing: Packing,
    /// Whether the scales lie in the tiles of [`tiled`].
    pub is_tiled: bool,
    /// Whether the weight's last two axes are those of the codes, exchanged.
    pub is_transposed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Packing {
    #[default]
    Library,
    /// Pairs of FP4, with the even element in the high nibble.
    EvenHigh,
    /// Integers of this many bits, plus half their range, in 32-bit words from the lowest bits up.
    /// Zero points in words are packed alike, but down the columns.
    Words(usize),
}

/// What makes a tensor of codes a quantized tensor of the library's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaling {
    #[serde(with = "serde_with::name")]
    pub scheme: Scheme,
    /// The name and the shape of the decoded weight.
    pub name: String,
    pub shape: Vec<usize>,
    pub arrangement: Arrangement,
    /// `None` where GGUF's blocks hold them.
    pub scales: Option<Stored>,
    /// One, or one for each matrix. Without it, the global scale is 1.
    pub global_scale: Option<Stored>,
    pub zero_points: Option<Stored>,
    /// A tensor that only describes the others.
    pub marker: Option<Stored>,
}

impl Scaling {
    /// The tensors that belong to the codes.
    pub fn parts(&self) -> impl Iterator<Item = &Stored> {
        [&self.scales, &self.global_scale, &self.zero_points, &self.marker].into_iter().flatten()
    }

    /// Cuts a tile into the quantized tensors that it holds parts of, in row-major order.
    pub(super) fn pieces(&self, tile: &Tile) -> Vec<Tile> {
        let mut pieces = vec![tile.clone()];
        let rank = tile.shape.len();
        let mut cut = |axis: usize, step: usize| {
            for mut piece in std::mem::take(&mut pieces) {
                let end = piece.origin[axis] + piece.shape[axis];
                while piece.origin[axis] < end {
                    let at = piece.origin[axis];
                    piece.shape[axis] = (step - at % step).min(end - at);
                    pieces.push(piece.clone());
                    piece.origin[axis] += piece.shape[axis];
                }
            }
        };
        if self.is_stack() {
            (0..rank - 2).for_each(|axis| cut(axis, 1));
        }
        // The library counts its tiles from the first row that it is given.
        if let Groups::Tiles([rows, _]) = self.scheme.definition().groups {
            cut(rank - 2, rows);
        }
        pieces
    }

    /// Whether the scales are a tensor whose bytes the library takes as they are.
    pub fn holds_library_scales(&self) -> bool {
        let is_single = self.scheme.definition().scales == Scales::Single;
        let is_taken = |scales: &Stored| !is_single || scales.encoding.is_wide_float();
        self.scales.as_ref().is_some_and(is_taken)
            && self.zero_points.is_none()
            && !self.arrangement.is_tiled
    }

    /// The type in which the library gets the scales.
    pub fn scale_dtype(&self) -> DType {
        match (self.scheme.definition().scales.dtype(), &self.scales) {
            (DType::F32, Some(scales)) if self.holds_library_scales() => scales.read_as(),
            (DType::E8M0, _) => DType::U8,
            (dtype, _) => dtype,
        }
    }

    /// Whether each matrix of the weight is a quantized tensor of its own.
    pub fn is_stack(&self) -> bool {
        let definition = self.scheme.definition();
        let exceeds = |part: &Option<Stored>, one| part.as_ref().is_some_and(|it| it.len() > one);
        match definition.groups {
            Groups::Tiles(_) => self.shape.len() > 2,
            Groups::Tensor => exceeds(&self.scales, definition.record_len()),
            _ => exceeds(&self.global_scale, 1),
        }
    }
}
