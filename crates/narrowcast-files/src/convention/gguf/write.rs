//! Packs the library's codes and scales into GGUF's blocks.

use narrowcast::{DType, Scheme};

use super::{SCALE, blocks};
use crate::Result;
use crate::container::gguf::Block;
use crate::container::{Encoding, Entry};
use crate::convention::{QuantizedTile, QuantizedWeight, WritePart, Writer};
use crate::tile::Tile;

pub static WRITER: Writer = Writer {
    id: "gguf",
    schemes: {
        use Scheme::*;
        &[Q8_0, Q6K, Q5K, Q4K, Q3K, Q2K, Q5_1, Q5_0, Q4_1, Q4_0, Iq4Nl, Iq4Xs, Mxfp4, Nvfp4]
    },
    most_axes: 3,
    grain: |scheme| [1, block_of(scheme).values()],
    entries,
    write_tile,
};

fn block_of(scheme: Scheme) -> Block {
    Block::named(scheme.name()).expect("each of the schemes is a block type")
}

/// Stacked experts need a factor each.
fn factor_count(shape: &[usize]) -> usize {
    if shape.len() == 3 { shape[0] } else { 1 }
}

fn entries(weight: &QuantizedWeight) -> Result<Vec<Entry>> {
    let &QuantizedWeight { name, shape, scheme, has_unit_scale, .. } = weight;
    let encoding = Encoding::Blocks(block_of(scheme));
    let mut entries = vec![Entry { name: name.into(), encoding, shape: shape.into() }];
    if scheme.has_global_scale() && !has_unit_scale {
        entries.push(Entry::new([weight.module(), SCALE], DType::F32, &[factor_count(shape)]));
    }
    Ok(entries)
}

fn write_tile(quantized: &QuantizedTile, write: &mut WritePart) -> Result<()> {
    let &QuantizedTile { weight, tile, codes: (_, codes), scales: (_, scales), .. } = quantized;
    let block = block_of(weight.scheme);
    let place = tile.in_blocks(block.values(), block.bytes());
    let mut bytes = vec![0; place.len()];
    let code_bytes = weight.scheme.definition().codes.bytes(tile.len());
    let (codes, scales) = (&codes[..code_bytes], &scales[..bytes.len() - code_bytes]);
    blocks::pack(block, quantized.isa, [codes, scales], &mut bytes);
    write(0, &place, DType::U8, &bytes)?;
    match quantized.global_factor().filter(|_| !weight.has_unit_scale && tile.is_first()) {
        Some(factor) => {
            let count = factor_count(weight.shape);
            write(1, &Tile::whole(&[count]), DType::F32, &factor.repeat(count))
        }
        None => Ok(()),
    }
}
