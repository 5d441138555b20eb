//! A weight as one matrix or a stack of experts' matrices, read as f32.

use narrowcast::{Cast, Isa, ViewMut};

use crate::Result;
use crate::convention::{Reader, Weight};
use crate::tile::Tile;

/// One matrix of a weight. A vector is a matrix of one row.
#[derive(Clone, Copy)]
pub struct MatrixOf<'a> {
    pub weight: &'a Weight,
    pub index: usize,
    pub rows: usize,
    pub columns: usize,
}

impl<'a> MatrixOf<'a> {
    /// The matrices that a weight has.
    pub fn count(weight: &Weight) -> usize {
        if let &[experts, _, _] = weight.shape() { experts } else { 1 }
    }

    /// `None` unless the weight has floats and such a matrix.
    pub fn new(weight: &'a Weight, index: usize) -> Option<Self> {
        let (rows, columns) = match *weight.shape() {
            [columns] => (1, columns),
            [rows, columns] | [_, rows, columns] => (rows, columns),
            _ => return None,
        };
        let exists = weight.is_float()
            && weight.is_readable()
            && weight.len() > 0
            && index < Self::count(weight);
        exists.then_some(Self { weight, index, rows, columns })
    }
}

#[derive(Default)]
pub struct FloatReader {
    reader: Reader,
    values: Vec<f32>,
}

impl FloatReader {
    /// Reads a tile of two axes.
    pub fn read(&mut self, matrix: &MatrixOf, tile: &Tile, isa: Isa) -> Result<&[f32]> {
        let whole = matrix.weight.shape().to_vec();
        let [origin, shape] = [(matrix.index, &tile.origin), (1, &tile.shape)]
            .map(|(first, rest)| [first, rest[0], rest[1]][3 - whole.len()..].to_vec());
        let tile = Tile { whole, origin, shape };
        self.values.resize(tile.len(), 0.0);
        let stored = self.reader.read_to_quantize(matrix.weight, &tile, isa)?;
        Cast::new()
            .threads(1)
            .isa(isa)
            .run(&stored, &mut ViewMut::new(&mut self.values, &tile.shape)?)?;
        Ok(&self.values)
    }

    pub fn row(&mut self, matrix: &MatrixOf, row: usize, isa: Isa) -> Result<&[f32]> {
        let whole = vec![matrix.rows, matrix.columns];
        self.read(
            matrix,
            &Tile { whole, origin: vec![row, 0], shape: vec![1, matrix.columns] },
            isa,
        )
    }
}
