//! A tensor as a model sees it, and how it is read.

use narrowcast::{Cast, DType, Isa, Scheme, View, ViewMut};
use serde::{Deserialize, Serialize};

use super::product::Product;
use super::schemes::WHOLE_AXIS;
use super::{gguf, schemes};
use crate::container::reader::{Files, bytes_of, scratch};
use crate::container::{Encoding, Stored};
use crate::tile::{Tile, Tiling};
use crate::{Result, serde_with};

/// The rows of a tile whose file holds it column by column, so that each read is worth its call.
pub const TALL_TILE: usize = 512;

/// A stored tensor, or codes with their scales.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Weight {
    pub data: Stored,
    pub scaling: Option<Box<Scaling>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaling {
    pub decoder: Decoder,
    /// The name and the shape of the decoded weight.
    pub name: String,
    pub shape: Vec<usize>,
    /// The tensors that belong to the codes, in the order in which the decoder expects them.
    pub scales: Vec<Stored>,
}

/// How codes and scales become numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Decoder {
    /// They lie as the library has them in memory.
    Scheme(#[serde(with = "serde_with::name")] Scheme),
    Product(Product),
    /// GGUF's blocks, which hold both.
    Blocks,
}

/// What a decoder reads with.
pub struct Reading<'a> {
    pub files: &'a mut Files,
    pub buffers: &'a mut [Vec<u8>; 2],
    pub isa: Isa,
}

impl Weight {
    pub fn name(&self) -> &str {
        self.scaling.as_ref().map_or(&self.data.name, |scaling| &scaling.name)
    }

    pub fn shape(&self) -> &[usize] {
        self.scaling.as_ref().map_or(&self.data.shape, |scaling| &scaling.shape)
    }

    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub fn decoder(&self) -> Option<&Decoder> {
        self.scaling.as_ref().map(|scaling| &scaling.decoder)
    }

    /// The name of the scheme or of the type.
    pub fn format(&self) -> String {
        match self.decoder() {
            Some(Decoder::Scheme(scheme)) => scheme.to_string(),
            Some(Decoder::Product(product)) => product.format.to_string(),
            Some(Decoder::Blocks) | None => self.data.encoding.to_string(),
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
        [&self.data].into_iter().chain(self.scaling.iter().flat_map(|scaling| &scaling.scales))
    }

    pub fn parts_mut(&mut self) -> impl Iterator<Item = &mut Stored> {
        let scales = self.scaling.iter_mut().flat_map(|scaling| &mut scaling.scales);
        [&mut self.data].into_iter().chain(scales)
    }

    /// Its tensors, each as a weight of its own.
    pub fn into_parts(self) -> impl Iterator<Item = Self> {
        let scales = self.scaling.into_iter().flat_map(|scaling| scaling.scales);
        [self.data].into_iter().chain(scales).map(|data| Self { data, scaling: None })
    }

    pub fn bytes(&self) -> u64 {
        self.parts().map(|part| part.bytes).sum()
    }

    /// The rows and columns that a tile must not cut through, which are powers of two.
    fn grain(&self) -> Option<[usize; 2]> {
        Some(match (self.decoder()?, self.data.encoding) {
            (Decoder::Scheme(scheme), _) => schemes::decoding_grain(*scheme),
            (Decoder::Product(product), _) => product.grain(),
            (Decoder::Blocks, Encoding::Blocks(block)) => [1, block.values()],
            (Decoder::Blocks, _) => [1, 1],
        })
    }

    /// What a [`Reader`] holds for each element of a tile.
    fn reading_bytes(&self) -> usize {
        let stored = self.data.encoding.bits().div_ceil(8) as usize;
        let is_decoded = self.scaling.is_some() || self.data.encoding.is_narrow_float();
        let decoded = if is_decoded { size_of::<f64>() + size_of::<f32>() } else { 0 };
        decoded + if self.data.strides.is_some() { 3 * stored } else { stored }
    }

    /// Tiles in which all of `weights`, which have one shape, can be read. The caller needs them
    /// not to cut through `grain`, and `own_bytes` of its own for each element.
    pub fn tiling(weights: &[&Self], grain: Option<[usize; 2]>, own_bytes: usize) -> Tiling {
        let first = weights[0];
        let is_strided = weights.iter().any(|weight| weight.data.strides.is_some());
        let grains = weights.iter().filter_map(|weight| weight.grain()).chain(grain);
        let mut tiling = match grains.reduce(|a, b| [a[0].max(b[0]), a[1].max(b[1])]) {
            Some([rows, columns]) if is_strided && columns != WHOLE_AXIS => {
                Tiling::grained(first.shape(), [rows.max(TALL_TILE), columns])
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

/// One thread's means to read a [`Weight`].
#[derive(Default)]
pub struct Reader {
    files: Files,
    buffers: [Vec<u8>; 2],
    doubles: Vec<f64>,
    singles: Vec<f32>,
}

impl Reader {
    /// Reads a tile. Scaled values are decoded to f64, which holds a code times its scales exactly,
    /// and NVFP4's quotient so nearly that a later rounding cannot tell. GGUF defines its blocks'
    /// values in f32.
    pub fn read(&mut self, weight: &Weight, tile: &Tile, isa: Isa) -> Result<View<'_>> {
        self.read_at_most(DType::F64, weight, tile, isa)
    }

    /// As `read`, but decoded values are rounded to f32, which is the widest type to be quantized.
    pub fn read_to_quantize(&mut self, weight: &Weight, tile: &Tile, isa: Isa) -> Result<View<'_>> {
        self.read_at_most(DType::F32, weight, tile, isa)
    }

    fn read_at_most(
        &mut self,
        widest: DType,
        weight: &Weight,
        tile: &Tile,
        isa: Isa,
    ) -> Result<View<'_>> {
        let Self { files, buffers, doubles, singles } = self;
        let Some(scaling) = &weight.scaling else {
            let [stored, dense] = buffers;
            let view = files.read(&weight.data, tile, stored)?;
            // Plain FP8 is quantized from f32 too.
            let dtype = if widest == DType::F32 && view.dtype().bits() <= 8 {
                widest
            } else {
                view.dtype()
            };
            if weight.data.strides.is_none() && dtype == view.dtype() {
                return Ok(view);
            }
            // A copy transposes within the cache. Measuring, with its fixed order, cannot.
            let mut copy = scratch(dense, dtype, &tile.shape)?;
            if dtype == view.dtype() {
                copy.copy_from(&view)?;
            } else {
                Cast::new().threads(1).isa(isa).run(&view, &mut copy)?;
            }
            return Ok(View::from_bytes(
                &dense[..bytes_of(dtype, tile.len())],
                dtype,
                &tile.shape,
            )?);
        };
        let (reading, parts) = (Reading { files, buffers, isa }, (&weight.data, &*scaling.scales));
        match &scaling.decoder {
            Decoder::Scheme(scheme) => {
                schemes::decode(*scheme, parts, tile, reading, first(doubles, tile))?;
            }
            Decoder::Product(product) => {
                product.decode(parts, tile, reading, first(doubles, tile))?;
            }
            Decoder::Blocks => {
                let values = first(singles, tile);
                let Some(factors) = gguf::decode(parts, tile, reading, values)? else {
                    return Ok(View::new(&singles[..tile.len()], &tile.shape)?);
                };
                let each = tile.len() / factors.len();
                let runs = first(doubles, tile).chunks_mut(each).zip(values.chunks(each));
                for ((products, values), factor) in runs.zip(factors) {
                    let pairs = products.iter_mut().zip(values);
                    pairs.for_each(|(product, &value)| *product = f64::from(value) * factor);
                }
            }
        }
        let decoded = View::new(&doubles[..tile.len()], &tile.shape)?;
        if widest == DType::F64 {
            return Ok(decoded);
        }
        let mut narrowed = ViewMut::new(first(singles, tile), &tile.shape)?;
        Cast::new().threads(1).isa(isa).run(&decoded, &mut narrowed)?;
        Ok(View::new(&singles[..tile.len()], &tile.shape)?)
    }
}

/// Room for a tile, in a buffer that is kept from tile to tile.
fn first<'a, T: Default + Clone>(buffer: &'a mut Vec<T>, tile: &Tile) -> &'a mut [T] {
    if buffer.len() < tile.len() {
        *buffer = vec![T::default(); tile.len()];
    }
    &mut buffer[..tile.len()]
}
