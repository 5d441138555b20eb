//! compressed-tensors: `weight` or `weight_packed`, `weight_scale` and `weight_global_scale`.
//! ModelOpt's FP8 has the same tensors.

mod config;
mod integers;

use narrowcast::backend::{Codes, Groups, Offsets, Scales};
use narrowcast::{DType, Scheme};

pub use self::config::{Declaration, Group, declare};
use super::parts::Parts;
use super::schemes::{self, FP8_BLOCK_SIDE};
use super::{
    Convention, Neighbours, QuantizedTile, QuantizedWeight, Scaling, SideFile, WritePart, Writer,
};
use crate::Result;
use crate::container::{Entry, Stored};
use crate::tile::Tile;

pub static CONVENTION: Convention = Convention {
    maker: "compressed-tensors",
    find,
    undecoded: &[".weight_zero_point", ".weight_shape", ".weight_g_idx"],
    way_out: "load it in transformers with CompressedTensorsConfig(dequantize=True) and save that",
    methods: &["compressed-tensors"],
    named_formats: config::named_formats,
    activation_scales: &[
        ".input_scale",
        ".input_global_scale",
        ".input_zero_point",
        ".output_scale",
        ".output_zero_point",
        ".q_scale",
        ".k_scale",
        ".v_scale",
        ".kv_scale",
        ".q_zero_point",
        ".k_zero_point",
        ".v_zero_point",
    ],
    side_files: &[SideFile::Whole("recipe.yaml"), SideFile::Whole("quantization_config.json")],
    writer: Some(&WRITER),
    ..Convention::DEFAULT
};

pub static WRITER: Writer = Writer {
    id: "compressed-tensors",
    schemes: {
        use Scheme::*;
        &[Fp8Tensor, Fp8Channel, Fp8Block, Mxfp8, Mxfp4, Nvfp4, Int8Channel, Int4, Int4G64, Int4G32]
    },
    most_axes: 2,
    grain: |scheme| if scheme == Scheme::Fp8Tensor { [1, 1] } else { schemes::scale_cell(scheme) },
    entries: |weight| entries(weight, word_bits(weight)),
    write_tile: |tile, write| write_tile(tile, word_bits(&tile.weight), write),
};

/// For a saved array, whose bytes are the library's, so that it can be mapped into memory.
pub static ARRAY_WRITER: Writer = Writer {
    entries: |weight| entries(weight, word_bits(weight).filter(|&bits| bits == 4)),
    write_tile: |tile, write| {
        write_tile(tile, word_bits(&tile.weight).filter(|&bits| bits == 4), write)
    },
    ..WRITER
};

pub const PACKED: &str = "_packed";
pub const SCALE: &str = "_scale";
pub const SHAPE: &str = "_shape";

/// The ending of the global scale's name. A factor, which only saved arrays have, gets its own
/// ending so that no loader mistakes it for the divisor.
pub fn global_ending(scheme: Scheme) -> &'static str {
    match scheme.definition().scales {
        Scales::TimesGlobal => "_global_factor",
        _ => "_global_scale",
    }
}

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let name = codes.name.strip_suffix(PACKED).unwrap_or(&codes.name);
    let Some(scales) = neighbours.get(name, SCALE) else { return Ok(None) };
    let global_scale = neighbours.get(name, global_ending(Scheme::Nvfp4));
    let parts = Parts { global_scale, ..Parts::new(name, codes, scales) };
    let found = match floats(&parts) {
        None => integers::find(&parts, neighbours)?,
        found => found,
    };
    parts.or_refuse(found, &CONVENTION)
}

/// A matrix of FP8 or of FP4.
pub fn floats(parts: &Parts) -> Option<Scaling> {
    let (Parts { codes, scales, .. }, is_packed) = (parts, parts.name != parts.codes.name);
    match codes.read_as() {
        _ if codes.shape.len() != 2 => None,
        DType::U8 if is_packed && scales.is(DType::U8) => {
            parts.clone().in_pairs().fit([Scheme::Mxfp4])
        }
        DType::U8 if is_packed => parts.clone().in_pairs().fit([Scheme::Nvfp4]),
        DType::E4M3 if !is_packed && scales.encoding.is_wide_float() => {
            parts.fit_fp8(&[Groups::Tensor, Groups::Rows, Groups::Tiles([FP8_BLOCK_SIDE; 2])])
        }
        DType::E4M3 if !is_packed => parts.fit([Scheme::Mxfp8]),
        _ => None,
    }
}

/// The bits of a code, if codes are stored in 32-bit words. vLLM needs words for integer weights
/// with 16-bit inputs, and transformers for integer experts.
fn word_bits(&QuantizedWeight { scheme, shape, .. }: &QuantizedWeight) -> Option<usize> {
    let definition = scheme.definition();
    let is_int4 = (definition.codes, definition.scales) == (Codes::signed(4), Scales::Single)
        && definition.offsets == Offsets::None;
    let bits = if is_int4 { Some(4) } else { (scheme == Scheme::Int8Channel).then_some(8) };
    bits.filter(|bits| shape[1].is_multiple_of(32 / bits))
}

/// Any scheme has entries here, for saved arrays. The name `weight` is only for codes that give the
/// values when they are multiplied by their scales, since a reader will assume that.
fn entries(weight: &QuantizedWeight, word_bits: Option<usize>) -> Result<Vec<Entry>> {
    let &QuantizedWeight { name, shape, scheme, fp8_scale, .. } = weight;
    let entry = |ending: &str, dtype, shape: &[usize]| Entry::new([name, ending], dtype, shape);
    let (codes, scales) = (scheme.codes_layout(shape)?, scheme.scales_layout(shape)?);
    let definition = scheme.definition();
    let is_plain = definition.codes.packing().0 == 1
        && (definition.offsets, definition.rotation) == (Offsets::None, 1);
    let code_dtype = if codes.dtype().format().is_some_and(|it| it.bits() == 6) {
        DType::U8
    } else {
        codes.dtype()
    };
    let scale_dtype = if definition.scales == Scales::Single { fp8_scale } else { scales.dtype() };
    let mut entries = vec![
        match word_bits {
            Some(bits) => entry(PACKED, DType::I32, &[shape[0], shape[1] * bits / 32]),
            None => entry(if is_plain { "" } else { PACKED }, code_dtype, codes.shape()),
        },
        entry(SCALE, scale_dtype, scales.shape()),
    ];
    entries
        .extend(scheme.has_global_scale().then(|| entry(global_ending(scheme), DType::F32, &[1])));
    entries.extend(word_bits.map(|_| entry(SHAPE, DType::I64, &[2])));
    Ok(entries)
}

fn write_tile(
    quantized: &QuantizedTile,
    word_bits: Option<usize>,
    write: &mut WritePart,
) -> Result<()> {
    let &QuantizedTile { weight, tile, codes, scales, global_scale, .. } = quantized;
    let place = schemes::codes_of(weight.scheme, tile);
    if word_bits == Some(8) {
        let plus_128 = Vec::from_iter(codes.1[..place.len()].iter().map(|code| code ^ 0x80));
        write(0, &place, DType::U8, &plus_128)?;
    } else {
        write(0, &place, codes.0, codes.1)?;
    }
    write(1, &schemes::scales_of(weight.scheme, tile), scales.0, scales.1)?;
    match global_scale {
        _ if !tile.is_first() => Ok(()),
        Some(global) => write(2, &Tile::whole(&[1]), DType::F32, &global.to_le_bytes()),
        None if word_bits.is_some() => {
            let lengths = [0, 1].map(|axis| (weight.shape[axis] as i64).to_le_bytes());
            write(2, &Tile::whole(&[2]), DType::I64, lengths.as_flattened())
        }
        None => Ok(()),
    }
}
