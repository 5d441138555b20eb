//! Reads a weight's values, tile by tile.

use narrowcast::{Cast, DType, Dequantize, Isa, Layout, View, ViewMut};

use super::rearranged::SourceTile;
use super::weight::{Rearranged, Rule, Weight};
use super::{Arrays, Scaling};
use crate::Result;
use crate::container::Stored;
use crate::container::reader::{bytes_of, grown, scratch};
use crate::tile::Tile;

/// The elements of a transposed weight that are decoded at a time.
const STRIP: usize = 1 << 15;

/// One thread's means to read a [`Weight`].
#[derive(Default)]
pub struct Reader {
    arrays: Arrays,
    values: Vec<u8>,
    transposed: Vec<u8>,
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

    fn read_at_most(
        &mut self,
        widest: DType,
        weight: &Weight,
        tile: &Tile,
        isa: Isa,
    ) -> Result<View<'_>> {
        if let Some(rearranged) = &weight.rearranged {
            let mut bytes = std::mem::take(&mut self.rearranged);
            let dtype = self.read_rearranged(rearranged, widest, tile, isa, &mut bytes)?;
            self.rearranged = bytes;
            let bytes = &self.rearranged[..bytes_of(dtype, tile.len())];
            return Ok(View::from_bytes(bytes, dtype, &tile.shape)?);
        }
        let Self { arrays, values, transposed, .. } = self;
        let dtype = if let Some(scaling) = &weight.scaling {
            let bytes = grown(values, bytes_of(widest, tile.len()))?;
            decode((arrays, transposed), (&weight.data, scaling), tile, isa, (widest, bytes))?;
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

    /// Fills `bytes` with a tile, and gives their type. `widest` is that of decoded values.
    fn read_rearranged(
        &mut self,
        rearranged: &Rearranged,
        widest: DType,
        tile: &Tile,
        isa: Isa,
        bytes: &mut Vec<u8>,
    ) -> Result<DType> {
        let mut dtype = DType::F32;
        if let Rule::Computed(values) = &rearranged.rule {
            let values = View::new(&values[tile.origin[0]..][..tile.len()], &tile.shape)?;
            Cast::new().threads(1).run(&values, &mut scratch(bytes, dtype, &tile.shape)?)?;
        }
        for SourceTile { source, tile: own, offset, row_step, needed } in rearranged.pieces(tile) {
            let mut view = self.read_at_most(widest, &rearranged.sources[source], &own, isa)?;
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

fn decode(
    (arrays, spare): (&mut Arrays, &mut Vec<u8>),
    (data, scaling): (&Stored, &Scaling),
    tile: &Tile,
    isa: Isa,
    (dtype, mut values): (DType, &mut [u8]),
) -> Result<()> {
    let rank = tile.shape.len();
    for piece in scaling.pieces(tile) {
        let bytes = values.split_off_mut(..bytes_of(dtype, piece.len()));
        let first_axis = if scaling.is_stack() { rank - 2 } else { 0 };
        let bytes = bytes.expect("the pieces make up the tile");
        let mut target = ViewMut::from_bytes(bytes, dtype, &piece.shape[first_axis..])?;
        if !scaling.arrangement.is_transposed {
            decode_piece(arrays, (data, scaling), &piece, isa, &mut target)?;
            continue;
        }
        // Dequantizing into the target would scatter each row over the cache. So a few rows at a
        // time are decoded as they lie, and a copy transposes them square by square.
        let (mut strip, axis) = (piece.transposed(), rank - 2);
        let (rows, first) = (strip.shape[axis], strip.origin[axis]);
        let step = (STRIP * rows / piece.len().max(1)).max(1);
        for start in (0..rows).step_by(step) {
            let end = rows.min(start + step);
            (strip.origin[axis], strip.shape[axis]) = (first + start, end - start);
            let mut decoded = scratch(spare, dtype, &strip.shape)?;
            decode_piece(arrays, (data, scaling), &strip, isa, &mut decoded)?;
            let place = target.view_mut().slice(rank - 1, start..end, 1)?;
            place.transpose(axis, rank - 1)?.copy_from(&decoded)?;
        }
    }
    Ok(())
}

fn decode_piece(
    arrays: &mut Arrays,
    (data, scaling): (&Stored, &Scaling),
    piece: &Tile,
    isa: Isa,
    target: &mut ViewMut<'_>,
) -> Result<()> {
    arrays.read(data, scaling, piece, isa)?;
    let global = arrays.global_scale(scaling, piece.origin.first().copied().unwrap_or(0))?;
    let job = Dequantize::new(scaling.scheme).threads(1).isa(isa);
    let [codes, scales] = arrays.views(scaling, target.shape())?;
    Ok(global.into_iter().fold(job, Dequantize::global_scale).run(&codes, &scales, target)?)
}
