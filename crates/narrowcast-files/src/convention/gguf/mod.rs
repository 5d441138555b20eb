//! GGUF's blocks. NVFP4's global factor is a tensor `P.scale` beside `P.weight`.

mod blocks;
mod pieces;
mod write;

use narrowcast::{DType, Isa, Scheme};

pub use self::write::WRITER;
use super::schemes::NVFP4_WITH_FACTOR;
use super::{Arrangement, Convention, Neighbours, Scaling};
use crate::Result;
use crate::container::gguf::Block;
use crate::container::{Encoding, Stored};

pub static CONVENTION: Convention =
    Convention { maker: "llama.cpp", find, writer: Some(&WRITER), ..Convention::DEFAULT };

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
        return Err(CONVENTION.refuse(variant));
    }
    Ok(blocks::scheme_of(block).map(|scheme| Scaling {
        scheme: if factors.is_some() { NVFP4_WITH_FACTOR } else { scheme },
        name: codes.name.clone(),
        shape: codes.shape.clone(),
        arrangement: Arrangement::default(),
        scales: None,
        global_scale: factors.cloned(),
        zero_points: None,
        marker: None,
    }))
}

/// Fills the library's codes and scales from whole blocks.
pub fn unpack(block: Block, isa: Isa, blocks: &mut [u8], [codes, scales]: [&mut [u8]; 2]) {
    blocks::unpack(block, isa, blocks, [codes, scales]);
    let scheme = blocks::scheme_of(block);
    // GGUF's FP4 has no -0, and its e4m3 has no sign and takes the usual NaN for 0.
    if scheme.is_some_and(super::schemes::is_fp4) {
        let unsigned = |code: u8| if code == 8 { 0 } else { code };
        codes.iter_mut().for_each(|pair| *pair = unsigned(*pair & 15) | unsigned(*pair >> 4) << 4);
    }
    if scheme == Some(Scheme::Nvfp4) {
        scales.iter_mut().for_each(|scale| *scale = if *scale == 0x7f { 0 } else { *scale & 0x7f });
    }
}
