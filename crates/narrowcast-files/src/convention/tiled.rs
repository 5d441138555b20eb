//! Scales in the order that NVIDIA's matrix units read: padded, and in tiles of 128 x 4.

use crate::Result;
use crate::container::Stored;
use crate::container::reader::Files;
use crate::tile::Tile;

pub const ROWS: usize = 128;
pub const COLUMNS: usize = 4;

/// The shape in which a matrix of scales is stored.
pub fn shape([rows, columns]: [usize; 2]) -> [usize; 2] {
    [rows.next_multiple_of(ROWS), columns.next_multiple_of(COLUMNS)]
}

/// The stored tiles that cover some `scales`, and where each of the scales lies in them.
fn locate(scales: &Tile) -> (Tile, impl Iterator<Item = usize>) {
    let covering = scales.coarsened([ROWS, COLUMNS]).in_blocks(1, ROWS * COLUMNS);
    let (top, left) = (scales.origin[0] % ROWS, scales.origin[1] % COLUMNS);
    let (band, columns) = (covering.columns(), left..left + scales.shape[1]);
    let places = (top..top + scales.shape[0]).flat_map(move |row| {
        let start = row / ROWS * band + row % 32 * 16 + row % ROWS / 32 * COLUMNS;
        columns
            .clone()
            .map(move |column| start + column / COLUMNS * ROWS * COLUMNS + column % COLUMNS)
    });
    (covering, places)
}

/// Reads some scales of a byte each, in row-major order.
pub fn read(stored: &Stored, scales: &Tile, files: &mut Files, bytes: &mut [u8]) -> Result<()> {
    let ((covering, places), mut buffer) = (locate(scales), Vec::new());
    let tiles = files.read_bytes(stored, &covering, &mut buffer)?;
    places.enumerate().for_each(|(index, place)| bytes[index] = tiles[place]);
    Ok(())
}

/// Arranges row-major `bytes` of scales that no other tile's share a stored tile with.
pub fn arrange(scales: &Tile, bytes: &[u8]) -> (Tile, Vec<u8>) {
    let (covering, places) = locate(scales);
    let mut tiles = vec![0; covering.len()];
    places.enumerate().for_each(|(index, place)| tiles[place] = bytes[index]);
    (covering, tiles)
}
