//! ModelOpt's NVFP4: `weight`, `weight_scale` and `weight_scale_2`. Its FP8 is stored as
//! compressed-tensors' is.

use narrowcast::DType;
use serde_json::Value;

use super::parts::Parts;
use super::schemes::NVFP4_WITH_FACTOR;
use super::{Convention, Neighbours, Scaling, SideFile};
use crate::Result;
use crate::container::Stored;

pub static CONVENTION: Convention = Convention {
    maker: "ModelOpt",
    find,
    undecoded: &[".weight_scale_2", ".pre_quant_scale", "._pre_quant_scale", ".svdquant_lora_a"],
    methods: &["modelopt", "modelopt_fp4"],
    named_formats,
    activation_scales: &["_quantizer._amax"],
    side_files: &[SideFile::Whole("hf_quant_config.json")],
    ..Convention::DEFAULT
};

fn find(codes: &Stored, neighbours: &Neighbours) -> Result<Option<Scaling>> {
    let name = &codes.name;
    let (Some(scales), Some(factor)) =
        (neighbours.get(name, "_scale"), neighbours.get(name, "_scale_2"))
    else {
        return Ok(None);
    };
    let parts = Parts { global_scale: Some(factor), ..Parts::new(name, codes, scales).in_pairs() };
    let is_nvfp4 = codes.is(DType::U8) && scales.is(DType::E4M3) && codes.shape.len() == 2;
    parts.or_refuse(parts.fit([NVFP4_WITH_FACTOR]).filter(|_| is_nvfp4), &CONVENTION)
}

fn named_formats(convention: &Convention, quantization: &Value) -> Result<Vec<&'static str>> {
    let algorithm = quantization.get("quantization").unwrap_or(quantization).get("quant_algo");
    match algorithm.map(|algorithm| algorithm.as_str().ok_or(algorithm)) {
        Some(Ok("FP8" | "FP8_PER_CHANNEL_PER_TOKEN")) => Ok(vec!["fp8-tensor", "fp8-channel"]),
        Some(Ok("NVFP4" | "W4A16_NVFP4" | "MIXED_PRECISION")) | None => {
            Ok(vec!["nvfp4", "fp8-tensor", "fp8-channel"])
        }
        Some(Ok(other)) => Err(convention.refuse(format_args!("quant_algo {other:?}"))),
        Some(Err(other)) => Err(convention.refuse(format_args!("quant_algo {other}"))),
    }
}
