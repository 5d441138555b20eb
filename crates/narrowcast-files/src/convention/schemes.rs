//! Where a tile of a weight lies in the library's arrays of codes and scales.

use narrowcast::backend::{Codes, Definition, Groups, Scales};
use narrowcast::{DType, Scheme};

use crate::tile::Tile;

/// The side of an `fp8-block` tile.
pub const FP8_BLOCK_SIDE: usize = 128;

/// The length of a cell that spans its axis.
pub const WHOLE_AXIS: usize = usize::MAX;

/// FP4 with a scale for each 16, and a factor for all where `nvfp4` has a divisor.
pub const NVFP4_WITH_FACTOR: Scheme = Scheme::Other(Definition::new(
    Codes::Elements(DType::E2M1Packed),
    Groups::Runs(16),
    Scales::TimesGlobal,
));

pub fn is_fp4(scheme: Scheme) -> bool {
    scheme.definition().codes.element() == DType::E2M1Packed
}

/// The rows and columns of a matrix that share a record of the scales.
pub fn scale_cell(scheme: Scheme) -> [usize; 2] {
    match scheme.definition().blocks() {
        Groups::Tensor => [WHOLE_AXIS; 2],
        Groups::Rows => [1, WHOLE_AXIS],
        Groups::Tiles(sides) => sides,
        Groups::Runs(width) => [1, width],
    }
}

pub fn codes_of(scheme: Scheme, tile: &Tile) -> Tile {
    let (codes, items) = scheme.definition().codes.packing();
    tile.in_blocks(codes, items)
}

pub fn scales_of(scheme: Scheme, tile: &Tile) -> Tile {
    tile.coarsened(scale_cell(scheme)).in_blocks(1, scheme.definition().record_len())
}
