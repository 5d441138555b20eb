//! A tensor as a model sees it, and how it is read.

use narrowcast::backend::Groups;
use narrowcast::{Cast, DType, Dequantize, Isa, Scheme, View, ViewMut};
use serde::{Deserialize, Serialize};

use super::arrangement::{Arrangement, Arrays, Packing};
use super::parts::NVFP4_WITH_FACTOR;
use super::rearranged::Rearranged;
use super::schemes::{WHOLE_AXIS, scale_cell};
use crate::container::reader::{bytes_of, grown, scratch};
use crate::container::{Encoding, Stored};
use crate::tile::{Tile, Tiling};
use crate::{Result, serde_with};

/// The rows of a tile whose file holds it column by column, so that each read is worth its call.
const TALL_TILE: usize = 512;

/// A stored tensor, or codes with their scales.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weight {
    pub data: Stored,
    pub scaling: Option<Box<Scaling>>,
    /// With this, the other two only give its name and its format.
    pub rearranged: Option<Box<Rearranged>>,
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
    fn pieces(&self, tile: &Tile) -> Vec<Tile> {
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

    /// The name of the scheme or of the type. Tools call NVFP4 so whichever way its scale applies.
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
    pub(super) fn grain(&self) -> Option<[usize; 2]> {
        if let Some(rearranged) = &self.rearranged {
            return rearranged.grain();
        }
        let Scaling { scheme, arrangement, .. } = **self.scaling.as_ref()?;
        let stored = match (self.data.encoding, arrangement.packing) {
            (Encoding::Blocks(block), _) => block.values(),
            (_, Packing::Words(bits)) => 32 / bits,
            _ => scheme.definition().column_multiple(),
        };
        // A scale for a whole axis serves any part of it, and one for a block any of its rows.
        let columns = match scale_cell(scheme) {
            [_, WHOLE_AXIS] => stored,
            [_, columns] => common_multiple(stored, columns),
        };
        Some(match arrangement.is_transposed {
            true => [common_multiple(TALL_TILE, columns), 1],
            false => [1, columns],
        })
    }

    /// What a [`Reader`] holds for each element of a tile.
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
                // Tiles of whole rows are written at once, and in channels-last order read so too.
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

/// The least one. That of a whole axis is the whole axis.
fn common_multiple(a: usize, b: usize) -> usize {
    let (mut divisor, mut rest) = (a, b);
    while rest > 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (a / divisor).saturating_mul(b)
}

/// One thread's means to read a [`Weight`].
#[derive(Default)]
pub struct Reader {
    arrays: Arrays,
    values: Vec<u8>,
    rearranged: Vec<u8>,
}

impl Reader {
    /// Reads a tile. Scaled values are decoded to f64, which holds a code times its scales exactly,
    /// and NVFP4's quotient so nearly that a later rounding cannot tell. GGUF defines its blocks'
    /// values in f32.
    pub fn read(&mut self, weight: &Weight, tile: &Tile, isa: Isa) -> Result<View<'_>> {
        let is_only_blocks = weight.scaling.as_ref().is_some_and(|it| it.parts().next().is_none());
        self.read_at_most(if is_only_blocks { DType::F32 } else { DType::F64 }, weight, tile, isa)
    }

    /// As `read`, but decoded values are rounded to f32, which is the widest type to be quantized.
    pub fn read_to_quantize(&mut self, weight: &Weight, tile: &Tile, isa: Isa) -> Result<View<'_>> {
        self.read_at_most(DType::F32, weight, tile, isa)
    }

    pub(super) fn read_at_most(
        &mut self,
        widest: DType,
        weight: &Weight,
        tile: &Tile,
        isa: Isa,
    ) -> Result<View<'_>> {
        if let Some(rearranged) = &weight.rearranged {
            let mut bytes = std::mem::take(&mut self.rearranged);
            let dtype = rearranged.read(self, widest, tile, isa, &mut bytes)?;
            self.rearranged = bytes;
            let bytes = &self.rearranged[..bytes_of(dtype, tile.len())];
            return Ok(View::from_bytes(bytes, dtype, &tile.shape)?);
        }
        let Self { arrays, values, .. } = self;
        let dtype = if let Some(scaling) = &weight.scaling {
            let bytes = grown(values, bytes_of(widest, tile.len()))?;
            decode(arrays, (&weight.data, scaling), tile, isa, (widest, bytes))?;
            widest
        } else {
            let view = arrays.files.read(&weight.data, tile, &mut arrays.codes)?;
            // Plain FP8 is quantized from f32 too.
            let is_widened = widest == DType::F32 && view.dtype().bits() <= 8;
            if weight.data.strides.is_none() && !is_widened {
                return Ok(view);
            }
            // A copy transposes within the cache. Measuring, with its fixed order, cannot.
            let mut copy =
                scratch(values, if is_widened { widest } else { view.dtype() }, &tile.shape)?;
            match is_widened {
                true => Cast::new().threads(1).isa(isa).run(&view, &mut copy)?,
                false => _ = copy.copy_from(&view)?,
            }
            copy.dtype()
        };
        Ok(View::from_bytes(&values[..bytes_of(dtype, tile.len())], dtype, &tile.shape)?)
    }
}

fn decode(
    arrays: &mut Arrays,
    (data, scaling): (&Stored, &Scaling),
    tile: &Tile,
    isa: Isa,
    (dtype, mut values): (DType, &mut [u8]),
) -> Result<()> {
    let rank = tile.shape.len();
    for mut piece in scaling.pieces(tile) {
        let bytes = values.split_off_mut(..bytes_of(dtype, piece.len()));
        let first_axis = if scaling.is_stack() { rank - 2 } else { 0 };
        let bytes = bytes.expect("the pieces make up the tile");
        let mut target = ViewMut::from_bytes(bytes, dtype, &piece.shape[first_axis..])?;
        if scaling.arrangement.is_transposed {
            (piece, target) = (piece.transposed(), target.transpose(rank - 2, rank - 1)?);
        }
        arrays.read(data, scaling, &piece, isa)?;
        let global = arrays.global_scale(scaling, piece.origin.first().copied().unwrap_or(0))?;
        let job = Dequantize::new(scaling.scheme).threads(1).isa(isa);
        let [codes, scales] = arrays.views(scaling, target.shape())?;
        global.into_iter().fold(job, Dequantize::global_scale).run(&codes, &scales, &mut target)?;
    }
    Ok(())
}
