//! A model's config.json.

use std::ops::Range;
use std::path::Path;

use narrowcast::DType;
use serde_json::Value;

use super::architectures::FLOAT_INPUT_KEYS;
use super::decoder::Decoder;
use super::layers::Architecture;
use crate::json::{Document, JsonMember};
use crate::{Result, convention};

pub const FILE_NAME: &str = "config.json";

/// The types that a model runs in.
pub const MODEL_TYPES: [DType; 3] = [DType::F32, DType::Bf16, DType::F16];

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
    fn find_all(&self, keys: &[&str]) -> Result<Vec<JsonMember>> {
        let mut found = Vec::new();
        self.collect(&self.0.root(), keys, MAX_DEPTH, &mut found)?;
        Ok(found)
    }

    fn collect(
        &self,
        object: &Range<usize>,
        keys: &[&str],
        depth: usize,
        found: &mut Vec<JsonMember>,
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
        let name = quoted_name(dtype);
        let values = self.find_all(&DTYPE_KEYS)?.into_iter().map(|member| member.value);
        let floats = values.filter(|value| self.float_at(value).is_some());
        self.0.replace(&floats.map(|value| (value, name)).collect::<Vec<_>>());
        Ok(())
    }

    /// Makes a loader choose a type, even if the config stated none.
    pub fn require_dtype(&mut self, dtype: DType) -> Result<()> {
        self.update_dtype(dtype)?;
        if self.dtype()?.is_none() {
            self.0.set(&self.0.root(), DTYPE_KEYS[0], quoted_name(dtype))?;
        }
        Ok(())
    }

    pub fn architecture(&self) -> Result<Architecture> {
        let members = self.find_all(&["model_type"])?;
        Ok(Architecture::new(members.iter().filter_map(|member| self.0.get(&member.value))))
    }

    /// What it says of its language model, if that is of a family that the probe understands.
    pub fn decoder(&self) -> Option<Decoder> {
        let whole: Value = self.0.get(&self.0.root())?;
        let text = whole.get("text_config").unwrap_or(&whole);
        let number = |key: &str| {
            let value = text.get(key).or(text["rope_parameters"].get(key))?;
            value.as_f64().or(value.as_bool().map(f64::from))
        };
        Decoder::new(text["model_type"].as_str()?, false, &number)
    }

    /// The class that diffusers builds the model with.
    pub fn diffusers_class(&self) -> Result<Option<String>> {
        Ok(self.0.find(&self.0.root(), "_class_name")?.and_then(|value| self.0.get(&value)))
    }

    pub fn is_encoder_decoder(&self) -> Result<bool> {
        let flag = self.0.find(&self.0.root(), "is_encoder_decoder")?;
        Ok(flag.and_then(|value| self.0.get(&value)) == Some(true))
    }

    /// Whether the model's input is sound or images, and not only tokens.
    pub fn takes_floats(&self) -> Result<bool> {
        Ok(!self.find_all(FLOAT_INPUT_KEYS)?.is_empty())
    }

    fn quantizations(&self) -> Result<Vec<JsonMember>> {
        let mut members = self.find_all(&QUANTIZATION_KEYS)?;
        members.retain(|member| self.0.is_object(&member.value));
        Ok(members)
    }

    /// The formats that the config names. An error if it names one that we do not know.
    pub fn formats(&self) -> Result<Vec<&'static str>> {
        let mut formats = Vec::new();
        for member in self.quantizations()? {
            let quantization = self.0.get(&member.value).unwrap_or(Value::Null);
            let named = convention::named_formats(&quantization);
            formats.extend(named.map_err(|error| error.in_file(&self.0.path))?);
        }
        Ok(formats)
    }

    /// Whether the config calls the model quantized. An error if by a scheme that we do not know.
    pub fn is_quantized(&self) -> Result<bool> {
        self.formats()?;
        Ok(!self.quantizations()?.is_empty())
    }

    pub fn remove_quantization(&mut self) -> Result<()> {
        let members = self.quantizations()?;
        self.0.remove(&members);
        Ok(())
    }

    pub fn set_quantization(&mut self, quantization: &Value) -> Result<()> {
        self.0.set(&self.0.root(), QUANTIZATION_KEYS[0], &format!("{quantization:#}"))
    }
}

fn quoted_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bf16 => "\"bfloat16\"",
        DType::F16 => "\"float16\"",
        _ => "\"float32\"",
    }
}
