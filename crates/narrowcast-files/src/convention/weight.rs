//! A tensor as a model sees it, and the tiles in which it can be read.

use narrowcast::Scheme;
use serde::{Deserialize, Serialize};

use super::schemes::{NVFP4_WITH_FACTOR, WHOLE_AXIS, scale_cell};
use super::{Packing, Scaling};
use crate::container::{Encoding, Stored};
use crate::tile::Tiling;

/// The rows of a tile whose file holds it column by column, so that each read is worth its call.
const TALL_TILE: usize = 512;

/// A stored tensor, or codes with their scales.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weight {
    pub data: Stored,
    pub scaling: Option<Box<Scaling>>,
    /// If this is set, `data` and `scaling` give only the weight's name and format.
    pub rearranged: Option<Box<Rearranged>>,
}

/// Where the values of a weight come from, if its files hold them in another order or shape.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rearranged {
    pub shape: Vec<usize>,
    /// They all have one format.
    pub sources: Vec<Weight>,
    pub(super) rule: Rule,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Rule {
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

impl Rearranged {
    /// `None` if it can be read in any tiles, and as one axis.
    fn grain(&self) -> Option<[usize; 2]> {
        match self.rule {
            Rule::Reshaped(_) | Rule::Computed(_) => None,
            _ => self.sources[0].grain().or(Some([1, 1])),
        }
    }
}

impl Weight {
    pub fn name(&self) -> &str {
        self.scaling.as_ref().map_or(&self.data.name, |scaling| &scaling.name)
    }

    pub fn shape(&self) -> &[usize] {
        let stored = self.scaling.as_ref().map_or(&self.data.shape, |scaling| &scaling.shape);
        self.rearranged.as_ref().map_or(stored, |rearranged| &rearranged.shape)
    }

    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// The name of the scheme or of the type. NVFP4 has one name, whether its global scale divides
    /// or multiplies.
    pub fn format(&self) -> String {
        match self.scaling.as_ref().map(|scaling| scaling.scheme) {
            Some(NVFP4_WITH_FACTOR) => Scheme::Nvfp4.to_string(),
            Some(scheme) => scheme.to_string(),
            None => self.data.encoding.to_string(),
        }
    }

    /// Whether its values are floats, as they are stored or once they are decoded.
    pub fn is_float(&self) -> bool {
        self.scaling.is_some() || self.data.encoding.float().is_some()
    }

    /// Whether it is read as numbers. Otherwise it is read as bytes.
    pub fn is_readable(&self) -> bool {
        self.scaling.is_some() || self.data.encoding.readable().is_some()
    }

    pub fn parts(&self) -> impl Iterator<Item = &Stored> {
        [&self.data].into_iter().chain(self.scaling.iter().flat_map(|scaling| scaling.parts()))
    }

    pub fn parts_mut(&mut self) -> Vec<&mut Stored> {
        let sources = self.rearranged.iter_mut().flat_map(|it| &mut it.sources);
        let scales = self.scaling.iter_mut().flat_map(|it| {
            [&mut it.scales, &mut it.global_scale, &mut it.zero_points, &mut it.marker]
        });
        let own = [&mut self.data].into_iter().chain(scales.flatten());
        own.chain(sources.flat_map(Self::parts_mut)).collect()
    }

    /// Its tensors, each as a weight of its own.
    pub fn into_parts(self) -> impl Iterator<Item = Self> {
        let mut rearranged = self.rearranged.filter(|_| self.scaling.is_none());
        let scales = self.scaling.map_or(Vec::new(), |scaling| scaling.parts().cloned().collect());
        [self.data].into_iter().chain(scales).map(move |data| Self {
            data,
            scaling: None,
            rearranged: rearranged.take(),
        })
    }

    pub fn bytes(&self) -> u64 {
        self.parts().map(|part| part.bytes).sum()
    }

    /// The rows and columns that a tile must not cut through.
    fn grain(&self) -> Option<[usize; 2]> {
        if let Some(rearranged) = &self.rearranged {
            return rearranged.grain();
        }
        let Scaling { scheme, arrangement, .. } = **self.scaling.as_ref()?;
        let stored = match (self.data.encoding, arrangement.packing) {
            (Encoding::Blocks(block), _) => block.values(),
            (_, Packing::Words(bits)) => 32 / bits,
            _ => scheme.definition().column_multiple(),
        };
        // A tile may cut through a scale's rows, and through its columns only if the scale spans
        // the whole axis.
        let columns = match scale_cell(scheme) {
            [_, WHOLE_AXIS] => stored,
            [_, columns] => common_multiple(stored, columns),
        };
        Some(match arrangement.is_transposed {
            true => [common_multiple(TALL_TILE, columns), 1],
            false => [1, columns],
        })
    }

    /// What a reader holds for each element of a tile.
    fn reading_bytes(&self) -> usize {
        let stored = self.data.encoding.bits().div_ceil(8) as usize;
        let is_decoded = self.scaling.is_some() || self.data.encoding.is_narrow_float();
        let decoded = if is_decoded { size_of::<f64>() + size_of::<f32>() } else { 0 };
        let placed = if self.rearranged.is_some() { stored.max(decoded) } else { 0 };
        decoded + placed + if self.data.strides.is_some() { 3 * stored } else { stored }
    }

    /// Tiles in which all of `weights`, which have one shape, can be read. The caller needs them
    /// not to cut through `grain`, and `own_bytes` of its own for each element.
    pub fn tiling(weights: &[&Self], grain: Option<[usize; 2]>, own_bytes: usize) -> Tiling {
        let first = weights[0];
        let is_strided = weights.iter().any(|weight| weight.data.strides.is_some());
        let grains = weights.iter().filter_map(|weight| weight.grain()).chain(grain);
        let mut tiling = match grains
            .reduce(|a, b| [0, 1].map(|axis| common_multiple(a[axis], b[axis])))
        {
            Some([rows, columns]) if is_strided && columns != WHOLE_AXIS => {
                Tiling::grained(first.shape(), [common_multiple(rows, TALL_TILE), columns])
            }
            Some(grain) => Tiling::grained(first.shape(), grain),
            None if is_strided => {
                // Tiles of whole rows take one write. Prefer them if they also take one read, as in
                // channels-last order.
                let rows = Tiling::grained(first.shape(), [1, 1]);
                let is_dense = weights.iter().all(|weight| weight.data.reads(&rows.tile(0)) <= 1);
                if is_dense { rows } else { Tiling::transposing(first.shape()) }
            }
            None if first.is_readable() => Tiling::flat(first.len()),
            None => Tiling::flat(first.data.bytes as usize),
        };
        tiling.is_sequential = weights.iter().any(|weight| weight.data.deflated().is_some());
        tiling.bytes_per_element =
            own_bytes + weights.iter().map(|weight| weight.reading_bytes()).sum::<usize>();
        tiling
    }
}

/// The least common multiple. With `WHOLE_AXIS`, it is `WHOLE_AXIS`.
fn common_multiple(a: usize, b: usize) -> usize {
    let (mut divisor, mut rest) = (a, b);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).saturating_mul(b)
}
