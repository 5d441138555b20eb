//! compressed-tensors' integers: an i8 `weight`, or `weight_packed` in words with `weight_shape`.
//! Either may have a `weight_zero_point`.

use narrowcast::backend::{Codes, Definition, Groups, Offsets, Scales};
use narrowcast::{DType, Scheme};

use super::SHAPE;
use crate::Result;
use crate::container::Stored;
use crate::container::reader::Files;
use crate::convention::parts::Parts;
use crate::convention::{Neighbours, Packing, Scaling};
use crate::tile::Tile;

/// How the names of their schemes start.
pub const FORMATS: [&str; 3] = ["int4", "int8", "q8_0"];

pub fn find(parts: &Parts, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let &Parts { name, codes, scales, .. } = parts;
    let (zero_points, marker) = (neighbours.get(name, "_zero_point"), neighbours.get(name, SHAPE));
    let mut parts = Parts { zero_points, marker, ..parts.clone() };
    match (&codes.shape[..], marker) {
        _ if !scales.encoding.is_wide_float() => return Ok(None),
        ([_, _], _) if codes.is(DType::I8) && name == codes.name => {}
        (&[rows, words], Some(stated)) if codes.is(DType::I32) && stated.shape == [2] => {
            let mut buffer = Vec::new();
            let lengths = Files::default().read(stated, &Tile::whole(&[2]), &mut buffer)?;
            let shape = Vec::from_iter(lengths.iter().map(|length| length as usize));
            let fits = |bits: &usize| [shape[0], shape[1].div_ceil(32 / bits)] == [rows, words];
            let [bits] = Vec::from_iter([4, 8].into_iter().filter(fits))[..] else {
                return Ok(None);
            };
            (parts.arrangement.packing, parts.shape) = (Packing::Words(bits), shape);
        }
        _ => return Ok(None),
    }
    let packing = parts.arrangement.packing;
    // Groups divide a row.
    let (columns, count) = (parts.shape[1], scales.shape.get(1).copied().unwrap_or(1).max(1));
    if !columns.is_multiple_of(count)
        || zero_points.is_some_and(|it| !zeros_fit(it, scales, packing))
    {
        return Ok(None);
    }
    let groups = match count {
        _ if scales.len() == 1 => Groups::Tensor,
        1 => Groups::Rows,
        _ => Groups::Runs(columns / count),
    };
    let offsets = if zero_points.is_some() { Offsets::ZeroPoints } else { Offsets::None };
    let scheme = |codes| Scheme::of(Definition::new(codes, groups, Scales::Single).with(offsets));
    let is_q8_0 = packing == Packing::Library && zero_points.is_none() && count * 32 == columns;
    // Groups of an odd length do not fill whole bytes, so their 4 bits are widened.
    let int4 = scheme(Codes::signed(4)).filter(|_| packing == Packing::Words(4));
    let schemes = [is_q8_0.then_some(Scheme::Q8_0), int4, scheme(Codes::Elements(DType::I8))];
    Ok(parts.fit(schemes.into_iter().flatten()))
}

fn zeros_fit(zeros: &Stored, scales: &Stored, packing: Packing) -> bool {
    match (packing, &scales.shape[..]) {
        _ if zeros.is(DType::I8) => zeros.shape == scales.shape,
        (Packing::Words(bits), &[rows, groups]) => {
            zeros.is(DType::I32) && zeros.shape == [rows.div_ceil(32 / bits), groups]
        }
        _ => false,
    }
}
