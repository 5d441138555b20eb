//! The arrays that Python's `save` writes: compressed-tensors' tensors, for any scheme, with an
//! entry in the metadata that names the scheme and the shape.

use narrowcast::{DType, Scheme};
use serde::{Deserialize, Serialize};

use super::compressed_tensors::{PACKED, SCALE, SHAPE, global_ending};
use super::parts::Parts;
use super::{Convention, Neighbours, Packing, Scaling};
use crate::container::{Encoding, Stored};
use crate::limits::MAX_RANK;
use crate::{Error, Result, serde_with};

pub static CONVENTION: Convention = Convention { maker: "narrowcast", find, ..Convention::DEFAULT };

/// Before a weight's name, the key of its [`Facts`].
pub const FACTS: &str = "narrowcast.quantized.";

#[derive(Serialize, Deserialize)]
pub struct Facts {
    #[serde(with = "serde_with::name")]
    pub scheme: Scheme,
    pub shape: Vec<usize>,
}

/// Checkpoints hold matrices, so the leading axes become one. The shape's size does not overflow.
pub fn as_matrix(shape: &[usize]) -> [usize; 2] {
    shape.split_last().map_or([1, 1], |(&columns, rows)| [rows.iter().product(), columns])
}

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let mut names = [&*codes.name].into_iter().chain(codes.name.strip_suffix(PACKED));
    let described =
        names.find_map(|name| Some((name, neighbours.metadata(&[FACTS, name].concat())?)));
    let Some((name, facts)) = described else { return Ok(None) };
    let damaged = |fault: &dyn std::fmt::Display| {
        Error::malformed(format!(
            "it is not what the metadata says ({fault}); the file is damaged or from a later \
             narrowcast, so save it again"
        ))
    };
    let Facts { scheme, shape } = Facts::deserialize(facts).map_err(|cause| damaged(&cause))?;
    crate::limits::check(shape.len(), MAX_RANK, "axes")?;
    Encoding::Number(DType::F64).byte_len(&shape)?;
    scheme.codes_layout(&shape).map_err(|cause| damaged(&cause))?;
    let matrix = as_matrix(&shape);
    let wanted = scheme.codes_layout(matrix)?;
    let scales = neighbours.get(name, SCALE).ok_or_else(super::assemble::missing_parts)?;

    let mut parts = Parts::new(name, codes, scales);
    parts.shape = matrix.into();
    parts.global_scale = neighbours.get(name, global_ending(scheme));
    parts.marker = neighbours.get(name, SHAPE);
    let is_fp6 = wanted.dtype().format().is_some_and(|format| format.bits() == 6);
    let codes_fit = if codes.is(DType::I32) {
        parts.arrangement.packing = Packing::Words(4);
        scheme.definition().codes.bytes(8) == 4 && codes.shape == [matrix[0], matrix[1].div_ceil(8)]
    } else {
        codes.is(if is_fp6 { DType::U8 } else { wanted.dtype() }) && codes.shape == wanted.shape()
    };
    let is_widened = |scaling: &Scaling| !scaling.holds_library_scales();
    match parts.fit([scheme]).filter(|scaling| codes_fit && !is_widened(scaling)) {
        Some(scaling) => Ok(Some(Scaling { shape, ..scaling })),
        None => Err(damaged(&format_args!("{scheme} of shape {shape:?}"))),
    }
}
