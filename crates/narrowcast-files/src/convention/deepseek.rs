//! DeepSeek's FP8, which transformers calls `fp8`: `weight` and `weight_scale_inv`. The
//! scales may be exponents, and the experts FP4.

use narrowcast::backend::Groups;
use narrowcast::{DType, Scheme};
use serde_json::{Value, json};

use super::parts::Parts;
use super::schemes::FP8_BLOCK_SIDE;
use super::{Convention, Neighbours, Scaling};
use crate::Result;
use crate::container::Stored;

pub static CONVENTION: Convention = Convention {
    maker: "DeepSeek's FP8 convention",
    find,
    way_out: "load it in transformers with FineGrainedFP8Config(dequantize=True) and save that",
    methods: &["fp8"],
    named_formats,
    activation_scales: &[".activation_scale", ".input_scale_ub"],
    ..Convention::DEFAULT
};

const GROUP: [usize; 2] = [1, 32];

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let name = &codes.name;
    // DeepSeek's own inference code names the scale of `P.weight` `P.scale`.
    let sibling = || {
        let scales = neighbours.get(name.strip_suffix(".weight")?, ".scale")?;
        (codes.encoding.float().is_some() || fp4(codes, scales).is_some()).then_some(scales)
    };
    let Some(scales) = neighbours.get(name, "_scale_inv").or_else(sibling) else { return Ok(None) };
    let exponents = if scales.is(DType::U8) { &scales.retyped(DType::E8M0) } else { scales };
    let parts = Parts::new(name, codes, exponents);
    let groups =
        [Groups::Tensor, Groups::Tiles([FP8_BLOCK_SIDE; 2]), Groups::Rows, Groups::Runs(GROUP[1])];
    let mxfp8 = parts.fit([Scheme::Mxfp8]).filter(|_| codes.is(DType::E4M3));
    let found = mxfp8.or_else(|| parts.fit_fp8(&groups)).or_else(|| fp4(codes, scales));
    Parts::new(name, codes, scales).or_refuse(found, &CONVENTION)
}

/// FP4 codes, as pairs in bytes or in safetensors' own type. Only scales that are exponents tell
/// such pairs from INT8 with a scale for each 16.
fn fp4(codes: &Stored, scales: &Stored) -> Option<Scaling> {
    let parts = Parts::new(&codes.name, codes, scales);
    match codes.encoding.readable()? {
        DType::I8 | DType::U8 => parts.in_pairs().fit([Scheme::Mxfp4]),
        DType::E2M1Packed => parts.fit([Scheme::Mxfp4]),
        _ => None,
    }
}

fn named_formats(convention: &Convention, quantization: &Value) -> Result<Vec<&'static str>> {
    match &quantization["weight_block_size"] {
        Value::Null => Ok(vec!["fp8-tensor", "fp8-channel"]),
        size if *size == json!([FP8_BLOCK_SIDE, FP8_BLOCK_SIDE]) => Ok(vec!["fp8-block", "mxfp4"]),
        size if *size == json!(GROUP) => Ok(vec!["mxfp8", "e4m3-g32", "mxfp4"]),
        size => Err(convention.refuse(format_args!("blocks of {size}"))),
    }
}
