//! Writes a layer as ComfyUI loads it: `weight`, its scales, and a marker that names the format.

use narrowcast::{DType, Scheme};

use super::{FACTOR, MARKER, SCALE};
use crate::Result;
use crate::container::Entry;
use crate::convention::schemes::{WHOLE_AXIS, codes_of, is_fp4, scales_of};
use crate::convention::{QuantizedTile, QuantizedWeight, WritePart, Writer, tiled};
use crate::tile::Tile;

pub static WRITER: Writer = Writer {
    id: "comfyui",
    schemes: &[
        Scheme::Fp8Tensor,
        Scheme::Mxfp8,
        Scheme::Nvfp4,
        Scheme::INT8_CONVROT,
        Scheme::Int8Channel,
    ],
    most_axes: 2,
    grain: |scheme| match scheme.group() {
        Some(group) => [tiled::ROWS, tiled::COLUMNS * group],
        None if scheme == Scheme::Fp8Tensor => [1, 1],
        None => [1, WHOLE_AXIS],
    },
    entries,
    write_tile,
};

fn marker(scheme: Scheme) -> String {
    match scheme {
        // With no `input_scale`, a product in FP8 would clip the activations at 448.
        Scheme::Fp8Tensor => {
            r#"{"format": "float8_e4m3fn", "full_precision_matrix_mult": true}"#.into()
        }
        Scheme::Int8Channel => r#"{"format": "int8_tensorwise"}"#.into(),
        Scheme::INT8_CONVROT => {
            let size = scheme.definition().rotation;
            format!(
                r#"{{"format": "int8_tensorwise", "convrot": true, "convrot_groupsize": {size}}}"#
            )
        }
        _ => format!(r#"{{"format": "{scheme}"}}"#),
    }
}

fn entries(weight: &QuantizedWeight) -> Result<Vec<Entry>> {
    let &QuantizedWeight { name, shape, scheme, .. } = weight;
    let (codes, scales) = (scheme.codes_layout(shape)?, scheme.scales_layout(shape)?);
    let scale_shape = match *scales.shape() {
        [rows, columns] if scheme.group().is_some() => tiled::shape([rows, columns]).to_vec(),
        [rows, columns] => vec![rows, columns],
        _ => Vec::new(),
    };
    let mut entries = vec![
        Entry::new([name, ""], codes.dtype(), codes.shape()),
        Entry::new([name, SCALE], scales.dtype(), &scale_shape),
        Entry::new([weight.module(), MARKER], DType::U8, &[marker(scheme).len()]),
    ];
    entries.extend(scheme.has_global_scale().then(|| Entry::new([name, FACTOR], DType::F32, &[])));
    Ok(entries)
}

fn write_tile(quantized: &QuantizedTile, write: &mut WritePart) -> Result<()> {
    let &QuantizedTile { weight, tile, codes: (code_type, codes), scales, .. } = quantized;
    let (scheme, one) = (weight.scheme, &Tile::whole(&[1]));
    let place = codes_of(scheme, tile);
    if is_fp4(scheme) {
        let even_high = Vec::from_iter(codes[..place.len()].iter().map(|pair| pair.rotate_left(4)));
        write(0, &place, code_type, &even_high)?;
    } else {
        write(0, &place, code_type, codes)?;
    }
    if scheme.group().is_some() {
        let (place, bytes) = tiled::arrange(&scales_of(scheme, tile), scales.1);
        write(1, &place, scales.0, &bytes)?;
    } else if scheme != Scheme::Fp8Tensor || tile.is_first() {
        write(1, &scales_of(scheme, tile), scales.0, scales.1)?;
    }
    if !tile.is_first() {
        return Ok(());
    }
    let marker = marker(scheme);
    write(2, &Tile::whole(&[marker.len()]), DType::U8, marker.as_bytes())?;
    quantized.global_factor().map_or(Ok(()), |factor| write(3, one, DType::F32, &factor))
}
