//! A weight that its files hold in another order or shape, or in several tensors. Its values are
//! put in place tile by tile, as they are read.

use narrowcast::DType;

use super::weight::{Rearranged, Rule, Weight};
use crate::Result;
use crate::container::{Encoding, Source, Stored};
use crate::tile::Tile;

/// A tile of a source, and its place in the tile that is read. The figures count elements.
pub(super) struct SourceTile {
    pub source: usize,
    pub tile: Tile,
    pub offset: usize,
    /// 2 if it fills every other row.
    pub row_step: usize,
    /// What is needed of a vector that is read in whole blocks.
    pub needed: Option<std::ops::Range<usize>>,
}

impl Weight {
    fn rearrange(mut self, sources: Vec<Self>, shape: Vec<usize>, rule: Rule) -> Self {
        let values = shape.iter().product::<usize>() as u128;
        self.data.bytes = (u128::from(self.data.bytes) * values / self.len().max(1) as u128) as u64;
        Self { rearranged: Some(Box::new(Rearranged { shape, sources, rule })), ..self }
    }

    /// With the halves of each `group` of rows interleaved. The group is even, and divides the rows.
    pub fn interleaved(self, group: usize) -> Self {
        let shape = self.shape().to_vec();
        self.clone().rearrange(vec![self], shape, Rule::Interleaved(group))
    }

    /// A stack of matrices of one shape and format. There is at least one.
    pub fn stacked(matrices: Vec<Self>) -> Self {
        let shape = [&[matrices.len()], matrices[0].shape()].concat();
        matrices[0].clone().rearrange(matrices, shape, Rule::Stacked)
    }

    /// The upper and the lower half of each matrix of a stack.
    pub fn halves(self) -> [Self; 2] {
        let mut shape = self.shape().to_vec();
        shape[1] /= 2;
        [0, shape[1]].map(|first| {
            self.clone().rearrange(vec![self.clone()], shape.clone(), Rule::RowsFrom(first))
        })
    }

    /// A tensor of a GGUF file in another shape with as many values.
    pub fn reshaped(mut self, shape: Vec<usize>) -> Self {
        let Encoding::Blocks(block) = self.data.encoding else {
            self.data.shape = shape;
            return self;
        };
        let mut vector = self.clone();
        let Some(scaling) = vector.scaling.as_mut().filter(|it| it.shape != shape) else {
            return self;
        };
        (scaling.shape, vector.data.shape) = (vec![self.len()], vec![self.len()]);
        self.rearrange(vec![vector], shape, Rule::Reshaped(block.values()))
    }

    /// A vector that reports ascribe to `file`.
    pub fn computed(name: &str, values: Vec<f32>, file: Source) -> Result<Self> {
        let shape = vec![values.len()];
        let data = Stored::new(name.into(), Encoding::Number(DType::F32), shape.clone(), file, 0)?;
        let plain = Self { data, scaling: None, rearranged: None };
        Ok(plain.rearrange(Vec::new(), shape, Rule::Computed(values)))
    }

    pub fn renamed(mut self, name: String) -> Self {
        *self.scaling.as_mut().map_or(&mut self.data.name, |scaling| &mut scaling.name) = name;
        self
    }
}

impl Rearranged {
    pub(super) fn pieces(&self, tile: &Tile) -> Vec<SourceTile> {
        let piece =
            |source, tile, offset| SourceTile { source, tile, offset, row_step: 1, needed: None };
        let row_len: usize = tile.shape[1.min(tile.shape.len())..].iter().product();
        match self.rule {
            Rule::Interleaved(group) => {
                let (first, end) = (tile.origin[0], tile.origin[0] + tile.shape[0]);
                let mut pieces = Vec::new();
                for base in (first / group * group..end).step_by(group) {
                    let (start, end) = (base.max(first), end.min(base + group));
                    for row in start..end.min(start + 2) {
                        let mut own = tile.clone();
                        own.origin[0] = base + row % 2 * group / 2 + (row - base) / 2;
                        own.shape[0] = (end - row).div_ceil(2);
                        pieces.push(SourceTile {
                            row_step: 2,
                            ..piece(0, own, (row - first) * row_len)
                        });
                    }
                }
                pieces
            }
            Rule::Stacked => {
                let [whole, origin, shape] =
                    [&tile.whole, &tile.origin, &tile.shape].map(|axes| axes[1..].to_vec());
                let matrix = Tile { whole, origin, shape };
                let each = |at| piece(tile.origin[0] + at, matrix.clone(), at * row_len);
                (0..tile.shape[0]).map(each).collect()
            }
            Rule::RowsFrom(first) => {
                let mut own = Tile { whole: self.sources[0].shape().to_vec(), ..tile.clone() };
                own.origin[1] += first;
                vec![piece(0, own, 0)]
            }
            Rule::Reshaped(block) => {
                let (length, starts) = tile.runs();
                let each = |(run, start): (usize, usize)| {
                    let spare = start % block;
                    let blocks = Tile {
                        whole: self.sources[0].shape().to_vec(),
                        origin: vec![start - spare],
                        shape: vec![(spare + length).next_multiple_of(block)],
                    };
                    SourceTile {
                        needed: Some(spare..spare + length),
                        ..piece(0, blocks, run * length)
                    }
                };
                starts.enumerate().map(each).collect()
            }
            Rule::Computed(_) => Vec::new(),
        }
    }
}
