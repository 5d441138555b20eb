//! GGUF's blocks. NVFP4's global factor is a tensor `P.scale` beside `P.weight`.

mod blocks;
mod pieces;
mod values;
mod write;

use narrowcast::DType;

pub use self::write::WRITER;
use super::weight::Reading;
use super::{Decoder, Layout, Neighbours, Scaling};
use crate::Result;
use crate::container::{Encoding, Stored};
use crate::tile::Tile;

pub static LAYOUT: Layout =
    Layout { maker: "llama.cpp", find, writer: Some(&WRITER), ..Layout::DEFAULT };

pub const SCALE: &str = ".scale";

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let Encoding::Blocks(block) = codes.encoding else { return Ok(None) };
    // Beside any other type, and beside Gemma 4's experts, `.scale` is the model's own parameter.
    let is_own = |module: &str| {
        neighbours.architecture == Some("gemma4") && module.ends_with("ffn_down_exps")
    };
    let module = codes
        .name
        .strip_suffix(".weight")
        .filter(|module| block.name() == "nvfp4" && !is_own(module));
    let factors = module.and_then(|module| neighbours.get(module, SCALE));
    let fits = |factors: &Stored| {
        let is_for_each_expert = codes.shape.len() == 3 && factors.shape == codes.shape[..1];
        factors.is(DType::F32) && (factors.len() == 1 || is_for_each_expert)
    };
    if let Some(factors) = factors.filter(|factors| !fits(factors)) {
        let variant = format!("a {} scale of shape {:?}", factors.encoding, factors.shape);
        return Err(LAYOUT.refuse(variant));
    }
    Ok(values::decoder(block).map(|_| Scaling {
        decoder: Decoder::Blocks,
        name: codes.name.clone(),
        shape: codes.shape.clone(),
        scales: factors.into_iter().cloned().collect(),
    }))
}

/// Fills `values`. Gives the factors for equal parts of them, if the weight has any.
pub fn decode(
    (codes, scales): (&Stored, &[Stored]),
    tile: &Tile,
    Reading { files, buffers: [buffer, _], isa }: Reading,
    values: &mut [f32],
) -> Result<Option<Vec<f64>>> {
    let Encoding::Blocks(block) = codes.encoding else { unreachable!("`find` saw blocks") };
    let bytes = files.read_bytes(codes, &tile.in_blocks(block.values(), block.bytes()), buffer)?;
    values::decoder(block).expect("`find` saw a decoder")(bytes, values, isa);
    let Some(factors) = scales.first() else { return Ok(None) };
    let mut experts = Tile::whole(&[factors.len()]);
    if factors.len() > 1 {
        (experts.origin[0], experts.shape[0]) = (tile.origin[0], tile.shape[0]);
    }
    files.read_f64(factors, &experts).map(Some)
}
