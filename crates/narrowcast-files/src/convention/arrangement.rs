//! Reads a weight's codes and scales into the order in which the library has them.

use narrowcast::backend::{Groups, fields};
use narrowcast::{Cast, DType, Isa, View};

use super::schemes::{codes_of, scale_cell, scales_of};
use super::{Packing, Scaling, gguf, tiled};
use crate::Result;
use crate::container::reader::{Files, bytes_of, grown, scratch};
use crate::container::{Encoding, Stored};
use crate::tile::Tile;

/// One thread's open files, and the library's arrays for the tile that it read last.
#[derive(Default)]
pub struct Arrays {
    pub files: Files,
    pub codes: Vec<u8>,
    pub scales: Vec<u8>,
    spare: Vec<u8>,
}

impl Arrays {
    /// Fills the codes and the scales of a tile, whose axes are those of the codes.
    pub fn read(&mut self, data: &Stored, scaling: &Scaling, tile: &Tile, isa: Isa) -> Result<()> {
        let Some(scales) = &scaling.scales else {
            let Encoding::Blocks(block) = data.encoding else {
                unreachable!("only blocks hold scales")
            };
            let place = tile.in_blocks(block.values(), block.bytes());
            let blocks = self.files.read_bytes(data, &place, &mut self.spare)?;
            let code_bytes = scaling.scheme.definition().codes.bytes(tile.len());
            let codes = grown(&mut self.codes, code_bytes)?;
            gguf::unpack(
                block,
                isa,
                blocks,
                [codes, grown(&mut self.scales, place.len() - code_bytes)?],
            );
            return Ok(());
        };
        self.read_codes(data, scaling, tile)?;
        self.read_scales(scales, scaling, tile)
    }

    fn read_codes(&mut self, data: &Stored, scaling: &Scaling, tile: &Tile) -> Result<()> {
        let Self { files, codes, spare, .. } = self;
        let place = codes_of(scaling.scheme, tile);
        let Packing::Words(bits) = scaling.arrangement.packing else {
            // safetensors' own FP4 counts elements, and not their bytes.
            let place = if data.is(DType::E2M1Packed) { tile } else { &place };
            let bytes = files.read_bytes(data, place, codes)?;
            if scaling.arrangement.packing == Packing::EvenHigh {
                bytes.iter_mut().for_each(|pair| *pair = pair.rotate_left(4));
            }
            return Ok(());
        };
        let words = tile.coarsened([32 / bits]);
        let padded = files.read_bytes(data, &words, spare)?.chunks(words.columns() * 4);
        let is_widened = place.columns() == tile.columns();
        for (row, padded) in grown(codes, place.len())?.chunks_mut(place.columns()).zip(padded) {
            if !is_widened {
                row.copy_from_slice(&padded[..row.len()]);
                continue;
            }
            fields::unpack(bits as u32, &padded[..row.len() * bits / 8], row);
            if let (4, [.., last]) = (bits * (row.len() % 2), &mut *row) {
                *last = padded[tile.columns() / 2] & 15;
            }
            row.iter_mut().for_each(|code| *code = code.wrapping_sub(1 << (bits - 1)));
        }
        Ok(())
    }

    pub fn read_scales(&mut self, stored: &Stored, scaling: &Scaling, tile: &Tile) -> Result<()> {
        let Self { files, scales, spare, .. } = self;
        let is_for_all =
            scaling.scheme.definition().groups == Groups::Tensor && !scaling.is_stack();
        let place = match &scaling.zero_points {
            _ if is_for_all => Tile::whole(&[stored.len()]),
            Some(_) => tile.coarsened(scale_cell(scaling.scheme)),
            None => scales_of(scaling.scheme, tile),
        };
        if scaling.arrangement.is_tiled {
            return tiled::read(stored, &place, files, grown(scales, place.len())?);
        }
        if scaling.holds_library_scales() {
            return files.read_bytes(stored, &place, scales).map(drop);
        }
        let record = scaling.scheme.definition().record_len();
        let mut records = scratch(scales, DType::F32, &[&place.shape[..], &[record]].concat())?;
        let (cast, axis) = (Cast::new().threads(1), place.shape.len());
        cast.run(&files.read(stored, &place, spare)?, &mut records.view_mut().select(axis, 0)?)?;
        let Some(zeros) = &scaling.zero_points else { return Ok(()) };
        let zeros = match scaling.arrangement.packing {
            Packing::Words(bits) if zeros.is(DType::I32) => {
                unpack_zeros(zeros, bits, &place, files)?
            }
            _ => files.read_bytes(zeros, &place, spare)?.to_vec(),
        };
        let zeros = View::from_bytes(&zeros, DType::I8, &place.shape)?;
        Ok(cast.run(&zeros, &mut records.select(axis, 1)?)?)
    }

    /// What [`read`](Self::read) filled in, for a tile of this shape.
    pub fn views(&self, scaling: &Scaling, shape: &[usize]) -> Result<[View<'_>; 2]> {
        let (codes, scales) =
            (scaling.scheme.codes_layout(shape)?, scaling.scheme.scales_layout(shape)?);
        let view = |bytes, dtype, shape: &[usize]| {
            let bytes = <[u8]>::split_at(bytes, bytes_of(dtype, shape.iter().product())).0;
            View::from_bytes(bytes, dtype, shape)
        };
        Ok([
            view(&self.codes[..], codes.dtype(), codes.shape())?,
            view(&self.scales[..], scaling.scale_dtype(), scales.shape())?,
        ])
    }

    /// The global scale of the matrix with this index, if each matrix has its own.
    pub fn global_scale(&mut self, scaling: &Scaling, matrix: usize) -> Result<Option<f32>> {
        let Some(stored) = &scaling.global_scale else {
            return Ok(scaling.scheme.has_global_scale().then_some(1.0));
        };
        let place =
            Tile { whole: vec![stored.len()], origin: vec![matrix % stored.len()], shape: vec![1] };
        Ok(Some(self.files.read(stored, &place, &mut self.spare)?.get([0])?))
    }
}

/// The i8 zero points of some `cells` of a matrix.
fn unpack_zeros(stored: &Stored, bits: usize, cells: &Tile, files: &mut Files) -> Result<Vec<u8>> {
    let (in_word, columns, mut buffer) = (32 / bits, cells.columns(), Vec::new());
    let covering = match cells.shape.len() {
        2 => cells.coarsened([in_word, 1]),
        _ => cells.clone(),
    };
    let words = files.read_bytes(stored, &covering, &mut buffer)?.as_chunks().0;
    let zero = |index: usize| {
        let row = cells.origin[0] + index / columns;
        let word = words[(row / in_word - covering.origin[0]) * columns + index % columns];
        let field = u32::from_le_bytes(word) >> (row % in_word * bits) & ((1 << bits) - 1);
        (field as u8).wrapping_sub(1 << (bits - 1))
    };
    Ok((0..cells.len()).map(zero).collect())
}
