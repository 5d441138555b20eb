//! A model's config.json.

use std::ops::Range;
use std::path::Path;

use narrowcast::{DType, Scheme};
use serde_json::{Value, json};

use crate::json::{Document, Member};
use crate::scaled::{BLOCK, SCHEMES, is_fp4, unknown_scheme};
use crate::{Error, Result};

pub const FILE_NAME: &str = "config.json";

const DTYPE_KEYS: [&str; 2] = ["dtype", "torch_dtype"];
const QUANTIZATION_KEYS: [&str; 2] = ["quantization_config", "compression_config"];
/// Configs nest two or three deep. Each level is parsed anew, so the depth is bounded.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub struct Config(pub Document);

impl Config {
    /// The config in `folder`, if it has one.
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        path.symlink_metadata().is_ok().then(|| Document::read(&path).map(Self)).transpose()
    }

    /// The members with one of `keys`, here and in nested configs, in the order of the text.
    fn find_all(&self, keys: &[&str]) -> Result<Vec<Member>> {
        let mut found = Vec::new();
        self.collect(&self.0.root(), keys, MAX_DEPTH, &mut found)?;
        Ok(found)
    }

    fn collect(
        &self,
        object: &Range<usize>,
        keys: &[&str],
        depth: usize,
        found: &mut Vec<Member>,
    ) -> Result<()> {
        for member in self.0.members(object)? {
            if keys.contains(&&*member.key) {
                found.push(member);
            } else if depth > 0
                && self.0.is_object(&member.value)
                && !QUANTIZATION_KEYS.contains(&&*member.key)
            {
                self.collect(&member.value, keys, depth - 1, found)?;
            }
        }
        Ok(())
    }

    fn float_at(&self, value: &Range<usize>) -> Option<DType> {
        let name: String = self.0.get(value)?;
        name.trim_start_matches("torch.").parse().ok().filter(|dtype: &DType| dtype.is_float())
    }

    /// The type that a loader gives the model.
    pub fn dtype(&self) -> Result<Option<DType>> {
        for key in DTYPE_KEYS {
            if let Some(dtype) =
                self.0.find(&self.0.root(), key)?.and_then(|value| self.float_at(&value))
            {
                return Ok(Some(dtype));
            }
        }
        Ok(None)
    }

    /// Updates every type that the config states, and adds none.
    pub fn update_dtype(&mut self, dtype: DType) -> Result<()> {
        let name = match dtype {
            DType::Bf16 => "\"bfloat16\"",
            DType::F16 => "\"float16\"",
            _ => "\"float32\"",
        };
        for member in self.find_all(&DTYPE_KEYS)?.into_iter().rev() {
            if self.float_at(&member.value).is_some() {
                self.0.replace(member.value, name);
            }
        }
        Ok(())
    }

    /// Makes a loader choose bf16.
    pub fn require_bf16(&mut self) -> Result<()> {
        self.update_dtype(DType::Bf16)?;
        if self.dtype()?.is_none() {
            self.0.set(&self.0.root(), DTYPE_KEYS[0], "\"bfloat16\"")?;
        }
        Ok(())
    }

    pub fn model_types(&self) -> Result<Vec<String>> {
        Ok(self
            .find_all(&["model_type"])?
            .iter()
            .filter_map(|member| self.0.get(&member.value))
            .collect())
    }

    pub fn model_type_among(&self, names: &[&str]) -> Result<Option<String>> {
        Ok(self.model_types()?.into_iter().find(|name| names.contains(&name.as_str())))
    }

    fn quantizations(&self) -> Result<Vec<Member>> {
        let mut members = self.find_all(&QUANTIZATION_KEYS)?;
        members.retain(|member| self.0.is_object(&member.value));
        Ok(members)
    }

    /// The schemes that the config names. An error if it names one that we do not know.
    pub fn schemes(&self) -> Result<Vec<Scheme>> {
        let mut schemes = Vec::new();
        for member in self.quantizations()? {
            let quantization = self.0.get(&member.value).unwrap_or(Value::Null);
            schemes
                .extend(named_schemes(&quantization).map_err(|error| error.in_file(&self.0.path))?);
        }
        Ok(schemes)
    }

    /// Whether the config calls the model quantized. An error if by a scheme that we do not know.
    pub fn is_quantized(&self) -> Result<bool> {
        self.schemes()?;
        Ok(!self.quantizations()?.is_empty())
    }

    pub fn remove_quantization(&mut self) -> Result<()> {
        while let Some(member) = self.quantizations()?.pop() {
            self.0.remove(&member);
        }
        Ok(())
    }

    /// Declares every linear layer quantized but those in `ignore`.
    pub fn set_quantization(&mut self, scheme: Scheme, ignore: &[String]) -> Result<()> {
        let (format, weights) = describe(scheme);
        let quantization = json!({
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            "format": format,
            "ignore": ignore,
            "quant_method": "compressed-tensors",
            "quantization_status": "compressed",
        });
        self.0.set(&self.0.root(), QUANTIZATION_KEYS[0], &format!("{quantization:#}"))
    }
}

/// What compressed-tensors calls a scheme's format, and its `weights` object.
fn describe(scheme: Scheme) -> (&'static str, Value) {
    let (format, strategy) = match scheme {
        Scheme::Fp8Tensor => ("float-quantized", "tensor"),
        Scheme::Fp8Channel => ("float-quantized", "channel"),
        Scheme::Fp8Block => ("float-quantized", "block"),
        Scheme::Mxfp8 => ("mxfp8-quantized", "group"),
        Scheme::Mxfp4 => ("mxfp4-pack-quantized", "group"),
        _ => ("nvfp4-pack-quantized", "tensor_group"),
    };
    let bits = if is_fp4(scheme) { 4 } else { 8 };
    let mut weights = json!({
        "type": "float", "num_bits": bits, "strategy": strategy,
        "symmetric": true, "dynamic": false,
    });
    if let Some(group) = scheme.group() {
        weights["group_size"] = group.into();
        weights["scale_dtype"] =
            if scheme == Scheme::Nvfp4 { "torch.float8_e4m3fn" } else { "torch.uint8" }.into();
    } else if scheme == Scheme::Fp8Block {
        weights["block_structure"] = json!([BLOCK, BLOCK]);
    }
    (format, weights)
}

fn named_schemes(quantization: &Value) -> Result<Vec<Scheme>> {
    let method = &quantization["quant_method"];
    match method.as_str() {
        Some("fp8") => match &quantization["weight_block_size"] {
            Value::Null => Ok(vec![Scheme::Fp8Tensor, Scheme::Fp8Channel]),
            size if *size == json!([BLOCK, BLOCK]) => Ok(vec![Scheme::Fp8Block]),
            size => Err(unknown_scheme(&format!("\"fp8\" in blocks of {size}"))),
        },
        Some("compressed-tensors") => compressed_tensors_schemes(quantization),
        _ => Err(unknown_scheme(&format!("quant_method {method}"))),
    }
}

fn compressed_tensors_schemes(quantization: &Value) -> Result<Vec<Scheme>> {
    let unknown =
        |what: String| -> Error { unknown_scheme(&format!("compressed-tensors' {what}")) };
    let is_set = |key: &str| quantization[key].as_object().is_some_and(|object| !object.is_empty());
    if is_set("transform_config") {
        return Err(unknown("transform_config".into()));
    }
    let sparsity = &quantization["sparsity_config"]["format"];
    if is_set("sparsity_config") && sparsity != "dense" {
        return Err(unknown(format!("sparsity format {sparsity}")));
    }
    let format = &quantization["format"];
    let ours = SCHEMES.map(describe);
    if !(ours.iter().map(|(name, _)| name).chain(&["naive-quantized", "mixed-precision"]))
        .any(|name| format == name)
    {
        return Err(unknown(format!("format {format}")));
    }
    let groups =
        quantization["config_groups"].as_object().into_iter().flat_map(|groups| groups.values());
    let scheme_of = |weights: &Value| {
        let keys = ["type", "num_bits", "strategy", "group_size", "block_structure"];
        let same = |known: &Value| {
            keys.iter().all(|key| known[key].is_null() || known[key] == weights[key])
        };
        let found = ours.iter().position(|(_, known)| same(known) && weights["symmetric"] != false);
        found
            .map(|position| SCHEMES[position])
            .ok_or_else(|| unknown(format!("format {format} with the weights {weights}")))
    };
    groups
        .map(|group| &group["weights"])
        .filter(|weights| !weights.is_null())
        .map(scheme_of)
        .collect()
}
