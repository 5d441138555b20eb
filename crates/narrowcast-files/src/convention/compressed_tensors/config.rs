//! compressed-tensors' `quantization_config`.

use narrowcast::Scheme;
use serde_json::{Map, Value, json};

use super::{CONVENTION, WRITER, integers};
use crate::Result;
use crate::convention::Convention;
use crate::convention::schemes::FP8_BLOCK_SIDE;

const MIXED_FORMAT: &str = "mixed-precision";
/// The formats that no scheme is written in.
const OTHER_FORMATS: [&str; 3] = ["naive-quantized", "int-quantized", MIXED_FORMAT];

/// What a loader must be told about a quantized model.
#[derive(Debug, Default)]
pub struct Declaration {
    /// The first group covers the linear layers that no other group names.
    pub groups: Vec<Group>,
    /// The layers that are not quantized, by name or as `re:` and a regular expression.
    pub ignore: Vec<String>,
    /// Whether to decode the weights while loading, and not at the model's first call.
    pub decode_on_load: bool,
}

/// The layers in one scheme.
#[derive(Debug)]
pub struct Group {
    pub scheme: Scheme,
    /// Classes of layers, or names as in `ignore`.
    pub targets: Vec<String>,
    /// Whether an engine is to quantize the layers' inputs as it runs.
    pub dynamic_activations: bool,
}

pub fn declare(Declaration { groups, ignore, decode_on_load }: &Declaration) -> Value {
    let mut config_groups = Map::new();
    for (number, group) in groups.iter().enumerate() {
        let (format, weights) = describe(group.scheme);
        let mut fields = json!({"targets": group.targets, "weights": weights});
        if group.dynamic_activations {
            fields["input_activations"] = dynamic_activations(group.scheme);
        }
        if groups.len() > 1 {
            fields["format"] = format.into();
        }
        config_groups.insert(format!("group_{number}"), fields);
    }
    let format = match &groups[..] {
        [only] => describe(only.scheme).0,
        _ => MIXED_FORMAT,
    };
    let mut config = json!({
        "config_groups": config_groups,
        "format": format,
        "ignore": ignore,
        "quant_method": CONVENTION.methods[0],
        "quantization_status": "compressed",
    });
    if *decode_on_load {
        // `run_compressed` is the older name, and is deprecated.
        config["dequantize"] = true.into();
        config["run_compressed"] = false.into();
    }
    config
}

/// What compressed-tensors calls a scheme's format, and its `weights` object.
fn describe(scheme: Scheme) -> (&'static str, Value) {
    let (format, strategy) = match scheme {
        Scheme::Fp8Tensor => ("float-quantized", "tensor"),
        Scheme::Fp8Channel => ("float-quantized", "channel"),
        Scheme::Fp8Block => ("float-quantized", "block"),
        Scheme::Mxfp8 => ("mxfp8-quantized", "group"),
        Scheme::Mxfp4 => ("mxfp4-pack-quantized", "group"),
        Scheme::Nvfp4 => ("nvfp4-pack-quantized", "tensor_group"),
        Scheme::Int8Channel => ("pack-quantized", "channel"),
        Scheme::Int4 | Scheme::Int4G64 | Scheme::Int4G32 => ("pack-quantized", "group"),
        _ => unreachable!("{scheme} is not among the writer's schemes"),
    };
    let codes = scheme.definition().codes;
    let (kind, bits) = (if codes.element().is_float() { "float" } else { "int" }, codes.bytes(8));
    let mut weights = json!({
        "type": kind, "num_bits": bits, "strategy": strategy,
        "symmetric": true, "dynamic": false,
    });
    if let Some(group) = scheme.group() {
        weights["group_size"] = group.into();
    }
    match scheme {
        Scheme::Nvfp4 => weights["scale_dtype"] = "torch.float8_e4m3fn".into(),
        Scheme::Mxfp8 | Scheme::Mxfp4 => weights["scale_dtype"] = "torch.uint8".into(),
        Scheme::Fp8Block => weights["block_structure"] = json!([FP8_BLOCK_SIDE, FP8_BLOCK_SIDE]),
        _ => {}
    }
    (format, weights)
}

/// FP8 inputs whose scales run along the same columns as the weights', as engines' kernels need.
fn dynamic_activations(scheme: Scheme) -> Value {
    let mut activations = describe(scheme).1;
    activations["dynamic"] = true.into();
    if scheme == Scheme::Fp8Channel {
        activations["strategy"] = "token".into();
    } else if scheme == Scheme::Fp8Block {
        activations["strategy"] = "group".into();
        activations["group_size"] = FP8_BLOCK_SIDE.into();
        activations["block_structure"] = Value::Null;
    }
    activations
}

pub fn named_formats(convention: &Convention, quantization: &Value) -> Result<Vec<&'static str>> {
    let is_set = |key: &str| quantization[key].as_object().is_some_and(|object| !object.is_empty());
    if is_set("transform_config") {
        return Err(convention.refuse("a transform_config"));
    }
    let sparsity = &quantization["sparsity_config"]["format"];
    if is_set("sparsity_config") && sparsity != "dense" {
        return Err(convention.refuse(format_args!("sparsity format {sparsity}")));
    }
    let format = &quantization["format"];
    let ours = Vec::from_iter(WRITER.schemes.iter().copied().map(describe));
    let mut formats = ours.iter().map(|(name, _)| name).chain(&OTHER_FORMATS);
    if !formats.any(|name| format == name) {
        return Err(convention.refuse(format_args!("format {format}")));
    }
    let formats_of = |weights: &Value| {
        let is_integer = weights["type"] == "int"
            && [4, 8].iter().any(|bits| weights["num_bits"] == *bits)
            && ["tensor", "channel", "group"].iter().any(|known| weights["strategy"] == *known);
        if is_integer {
            return Ok(integers::FORMATS.to_vec());
        }
        let keys = ["type", "num_bits", "strategy", "group_size", "block_structure"];
        let same = |known: &Value| {
            keys.iter().all(|key| known[key].is_null() || known[key] == weights[key])
        };
        let found = ours.iter().position(|(_, known)| same(known) && weights["symmetric"] != false);
        found.map(|position| vec![WRITER.schemes[position].name()]).ok_or_else(|| {
            convention.refuse(format_args!("format {format} with the weights {weights}"))
        })
    };
    let groups = quantization["config_groups"].as_object().into_iter().flat_map(Map::values);
    let weights = groups.map(|group| &group["weights"]).filter(|weights| !weights.is_null());
    Ok(weights.map(formats_of).collect::<Result<Vec<_>>>()?.concat())
}
