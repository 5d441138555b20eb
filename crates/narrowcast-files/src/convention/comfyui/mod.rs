//! ComfyUI's single files. They borrow other conventions' names for tensors that are packed, tiled or
//! rotated otherwise, and say so in a marker beside each layer or in the file's metadata.

mod write;

use narrowcast::backend::{Definition, Groups};
use narrowcast::{DType, Scheme};
use serde_json::Value;

pub use self::write::WRITER;
use super::parts::Parts;
use super::schemes::NVFP4_WITH_FACTOR;
use super::{Arrangement, Convention, Neighbours, Packing, Scaling};
use crate::Result;
use crate::container::Stored;
use crate::container::reader::Files;
use crate::tile::Tile;

pub static CONVENTION: Convention = Convention {
    maker: "ComfyUI",
    find,
    undecoded: &[OLD_SCALE],
    way_out: "from its bf16 or fp16 file",
    activation_scales: &[".scale_input"],
    markers: &[MARKER, "scaled_fp8"],
    metadata_markers: &[METADATA_KEY],
    writer: Some(&WRITER),
    ..Convention::DEFAULT
};

const SCALE: &str = "_scale";
const FACTOR: &str = "_scale_2";
const OLD_SCALE: &str = ".scale_weight";
const MARKER: &str = ".comfy_quant";
const METADATA_KEY: &str = "_quantization_metadata";
const LONGEST_MARKER: u64 = 1 << 16;
const DEFAULT_ROTATION: u64 = 256;
const LONGEST_ROTATION: u64 = 1 << 16;
/// One scale, or one for each row.
const WHOLE_ROWS: [Groups; 2] = [Groups::Tensor, Groups::Rows];

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let name = &codes.name;
    let Some(module) = name.strip_suffix(".weight") else { return Ok(None) };
    let marker = neighbours.get(module, MARKER).map(read_marker).transpose()?;
    let listing = neighbours.metadata(METADATA_KEY);
    let old_scales = neighbours.get(module, OLD_SCALE);
    let unmarked = Value::from("float8_");
    let description = match marker.as_ref().or_else(|| listed(listing?, module)) {
        Some(description) => description,
        None if listing.is_some() || old_scales.is_some() => &unmarked,
        None => return Ok(None),
    };
    // A description is a format's name, or an object with a `format`.
    let format = description.as_str().or(description["format"].as_str()).unwrap_or_default();
    let is_fp8 = format.starts_with("float8_");
    let rotation = rotation(description).filter(|&size| size == 1 || format == "int8_tensorwise");
    let scales = neighbours.get(name, SCALE).or(old_scales);
    let (scales, rotation) = match (scales, rotation) {
        (Some(scales), Some(rotation)) => (scales, rotation),
        (None, Some(_)) if is_fp8 => return Ok(None),
        _ => return Err(CONVENTION.refuse(description)),
    };

    let parts = Parts::new(name, codes, scales);
    let tiled = |packing| {
        let arrangement = Arrangement { packing, is_tiled: true, is_transposed: false };
        Parts { arrangement, ..parts.clone() }
    };
    let found = match format {
        _ if is_fp8 => parts.fit_fp8(&WHOLE_ROWS).filter(|_| scales.encoding.is_wide_float()),
        "mxfp8" => tiled(Packing::Library).fit([Scheme::Mxfp8]).filter(|_| codes.is(DType::E4M3)),
        "nvfp4" => {
            let global_scale = neighbours.get(name, FACTOR);
            let parts = Parts { global_scale, ..tiled(Packing::EvenHigh).in_pairs() };
            parts.fit([NVFP4_WITH_FACTOR]).filter(|_| codes.is(DType::U8))
        }
        "int8_tensorwise" => {
            let int8 = Scheme::Int8Channel.definition().rotated(rotation);
            let schemes = WHOLE_ROWS.map(|groups| Scheme::of(Definition { groups, ..int8 }));
            parts.fit(schemes.into_iter().flatten()).filter(|_| codes.is(DType::I8))
        }
        _ => return Err(CONVENTION.refuse(description)),
    };
    parts.or_refuse(found, &CONVENTION)
}

/// How many columns are rotated together, which is 1 for none. `None` if that is not decoded.
fn rotation(description: &Value) -> Option<usize> {
    let option = |key| description.get(key).or_else(|| description.get("params")?.get(key));
    match option("convrot") {
        None | Some(Value::Null | Value::Bool(false)) => Some(1),
        Some(_) => {
            let size = option("convrot_groupsize").map_or(Some(DEFAULT_ROTATION), Value::as_u64)?;
            let is_power_of_4 = size.is_power_of_two() && size.ilog2().is_multiple_of(2);
            (is_power_of_4 && (4..=LONGEST_ROTATION).contains(&size)).then_some(size as usize)
        }
    }
}

fn read_marker(marker: &Stored) -> Result<Value> {
    let damaged = || CONVENTION.refuse("a marker that is not JSON").in_tensor(&marker.name);
    if !marker.is(DType::U8) || marker.bytes > LONGEST_MARKER {
        return Err(damaged());
    }
    let mut buffer = Vec::new();
    let bytes = Files::default().read_bytes(marker, &Tile::whole(&marker.shape), &mut buffer)?;
    serde_json::from_slice(bytes).map_err(|_| damaged())
}

/// A layer's description in the metadata, which may name it without the model's prefix.
fn listed<'a>(listing: &'a Value, module: &str) -> Option<&'a Value> {
    const LONGEST_PREFIX: usize = 4;
    let starts = [0].into_iter().chain(module.match_indices('.').map(|(dot, _)| dot + 1));
    starts.take(LONGEST_PREFIX + 1).find_map(|start| listing["layers"].get(&module[start..]))
}
