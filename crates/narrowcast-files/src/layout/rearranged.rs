//! A weight whose values lie otherwise in its files: in another order or shape, or in several
//! tensors. They are put in place tile by tile, as they are read.

use narrowcast::{Cast, DType, Isa, Layout, View, ViewMut};
use serde::{Deserialize, Serialize};

use super::{Reader, Weight};
use crate::Result;
use crate::container::reader::{bytes_of, grown, scratch};
use crate::container::{Encoding, Source, Stored};
use crate::tile::Tile;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rearranged {
    pub shape: Vec<usize>,
    /// They all have one format.
    pub sources: Vec<Weight>,
    rule: Rule,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Rule {
    /// In each group of so many rows, those of the first half alternate with those of the second.
    Interleaved(usize),
    /// Each source is a matrix of the stack.
    Stacked,
    /// The rows of each matrix, from this one on.
    RowsFrom(usize),
    /// The source is a vector of blocks of so many values.
    Reshaped(usize),
    /// No file holds them.
    Computed(Vec<f32>),
}

/// A tile of a source, and its place in the tile that is read. The figures count elements.
struct Piece {
    source: usize,
    tile: Tile,
    offset: usize,
    /// 2 if it fills every other row.
    row_step: usize,
    /// What is needed of a vector that is read in whole blocks.
    needed: Option<std::ops::Range<usize>>,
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
    /// `None` if it can be read in any tiles, and as one axis.
    pub(super) fn grain(&self) -> Option<[usize; 2]> {
        match self.rule {
            Rule::Reshaped(_) | Rule::Computed(_) => None,
            _ => self.sources[0].grain().or(Some([1, 1])),
        }
    }

    fn pieces(&self, tile: &Tile) -> Vec<Piece> {
        let piece =
            |source, tile, offset| Piece { source, tile, offset, row_step: 1, needed: None };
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
                        pieces
                            .push(Piece { row_step: 2, ..piece(0, own, (row - first) * row_len) });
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
                    Piece { needed: Some(spare..spare + length), ..piece(0, blocks, run * length) }
                };
                starts.enumerate().map(each).collect()
            }
            Rule::Computed(_) => Vec::new(),
        }
    }

    /// Fills `bytes` with a tile, and gives their type. `widest` is that of decoded values.
    pub(super) fn read(
        &self,
        reader: &mut Reader,
        widest: DType,
        tile: &Tile,
        isa: Isa,
        bytes: &mut Vec<u8>,
    ) -> Result<DType> {
        let mut dtype = DType::F32;
        if let Rule::Computed(values) = &self.rule {
            let values = View::new(&values[tile.origin[0]..][..tile.len()], &tile.shape)?;
            Cast::new().threads(1).run(&values, &mut scratch(bytes, dtype, &tile.shape)?)?;
        }
        for Piece { source, tile: own, offset, row_step, needed } in self.pieces(tile) {
            let mut view = reader.read_at_most(widest, &self.sources[source], &own, isa)?;
            if let Some(needed) = needed {
                view = view.slice(0, needed, 1)?;
            }
            dtype = view.dtype();
            let shape = view.shape();
            let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() as isize;
            let mut strides = Vec::from_iter((0..shape.len()).map(stride));
            strides[0] *= row_step as isize;
            let place = &mut grown(bytes, bytes_of(dtype, tile.len()))?[bytes_of(dtype, offset)..];
            let layout = Layout::with_strides(dtype, shape, strides, 0)?;
            ViewMut::with_layout(place, layout)?.copy_from(&view)?;
        }
        Ok(dtype)
    }
}
