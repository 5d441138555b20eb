//! compressed-tensors: `weight` or `weight_packed`, `weight_scale` and `weight_global_scale`.
//! ModelOpt's FP8 has the same tensors.

mod config;
mod integers;

use narrowcast::{DType, Scheme};

pub use self::config::{Declaration, Group, declare};
use super::schemes::{self, Parts, SCHEMES, is_fp4};
use super::{
    Layout, Neighbours, QuantizedTile, QuantizedWeight, Scaling, SideFile, WritePart, Writer,
};
use crate::Result;
use crate::container::{Entry, Stored};
use crate::tile::Tile;

pub static LAYOUT: Layout = Layout {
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
    ..Layout::DEFAULT
};

pub static WRITER: Writer = Writer {
    id: "compressed-tensors",
    schemes: &SCHEMES,
    most_axes: 2,
    grain: |scheme| if scheme == Scheme::Fp8Tensor { [1, 1] } else { schemes::scale_cell(scheme) },
    entries,
    write_tile,
};

const PACKED: &str = "_packed";
const SCALE: &str = "_scale";
const GLOBAL_SCALE: &str = "_global_scale";

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let name = codes.name.strip_suffix(PACKED).unwrap_or(&codes.name);
    let Some(scales) = neighbours.get(name, SCALE) else { return Ok(None) };
    let global_scale = neighbours.get(name, GLOBAL_SCALE);
    let parts = Parts { name, codes, scales, global_scale };
    let found = match parts.scheme() {
        None => integers::find(&parts, neighbours)?,
        found => found,
    };
    parts.or_refuse(found, &LAYOUT)
}

fn entries(weight: &QuantizedWeight) -> Result<Vec<Entry>> {
    let &QuantizedWeight { name, shape, scheme, fp8_scale, .. } = weight;
    let entry = |ending: &str, dtype, shape: &[usize]| Entry::new([name, ending], dtype, shape);
    let (codes, scales) = (scheme.codes_layout(shape)?, scheme.scales_layout(shape)?);
    let scale_dtype = if scheme.group().is_some() { scales.dtype() } else { fp8_scale };
    let mut entries = vec![
        entry(if is_fp4(scheme) { PACKED } else { "" }, codes.dtype(), codes.shape()),
        entry(SCALE, scale_dtype, scales.shape()),
    ];
    entries.extend(scheme.has_global_scale().then(|| entry(GLOBAL_SCALE, DType::F32, &[1])));
    Ok(entries)
}

fn write_tile(quantized: &QuantizedTile, write: &mut WritePart) -> Result<()> {
    let &QuantizedTile { weight, tile, codes, scales, global_scale, .. } = quantized;
    let scheme = weight.scheme;
    write(0, &tile.coarsened(schemes::code_cell(scheme)), codes.0, codes.1)?;
    write(1, &tile.coarsened(schemes::scale_cell(scheme)), scales.0, scales.1)?;
    match global_scale.filter(|_| tile.is_first()) {
        Some(global) => write(2, &Tile::whole(&[1]), DType::F32, &global.to_le_bytes()),
        None => Ok(()),
    }
}
