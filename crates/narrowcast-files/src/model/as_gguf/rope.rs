//! The rotary embedding of positions, and how it is stretched to a longer context.

use serde_json::Value as Json;

use super::beyond;
use super::families::GgufFamily;
use super::settings::Keys;
use crate::container::gguf::Value;
use crate::{Error, Result};

pub struct Rope {
    base: f64,
    scaling: RopeScaling,
}

/// `context` is the one that the model was first trained on.
enum RopeScaling {
    None,
    Linear {
        factor: f64,
    },
    Yarn {
        factor: f64,
        context: usize,
    },
    /// A pair that turns fewer than `low` times within the context is slowed by the factor, and one
    /// that turns more than `high` times is not.
    Llama3 {
        factor: f64,
        context: usize,
        low: f64,
        high: f64,
    },
}

impl Rope {
    pub fn new(config: &mut Keys, family: &GgufFamily, context: usize) -> Result<Self> {
        const FIRST_CONTEXT: &str = "original_max_position_embeddings";
        let mut keys = match [config.take("rope_scaling"), config.take("rope_parameters")] {
            [Some(old), Some(new)] if old != new => {
                return Err(Error::malformed(
                    "\"rope_scaling\" and \"rope_parameters\" disagree; join them in the latter",
                ));
            }
            [Some(Json::Object(own)), _] | [None, Some(Json::Object(own))] => Keys(own),
            [None, None] => Keys(Default::default()),
            _ => return Err(Error::malformed("the rope's settings are no object; make them one")),
        };
        let base = keys.number("rope_theta")?.or(config.number("rope_theta")?).unwrap_or(1e4);
        let context = keys.count(FIRST_CONTEXT)?.unwrap_or(context);
        let kind = keys.take("rope_type").or(keys.take("type")).unwrap_or("default".into());
        let mut number = |key| keys.need(key, Keys::number);
        let scaling = match kind.as_str() {
            Some("default") => RopeScaling::None,
            Some("linear") => RopeScaling::Linear { factor: number("factor")? },
            Some("yarn") => RopeScaling::Yarn { factor: number("factor")?, context },
            Some("llama3") if family.architecture == "llama" => RopeScaling::Llama3 {
                factor: number("factor")?,
                context,
                low: number("low_freq_factor")?,
                high: number("high_freq_factor")?,
            },
            _ => return Err(beyond(format!("the rope scaling {kind} is not carried over"))),
        };
        keys.finish().map(|()| Self { base, scaling })
    }

    /// By their keys after the architecture.
    pub fn fields(&self) -> Vec<(&'static str, Value)> {
        let mut fields = vec![("rope.freq_base", Value::F32(self.base as f32))];
        let (kind, factor, context) = match self.scaling {
            RopeScaling::None | RopeScaling::Llama3 { .. } => return fields,
            RopeScaling::Linear { factor } => ("linear", factor, None),
            RopeScaling::Yarn { factor, context } => ("yarn", factor, Some(context as u32)),
        };
        fields.push(("rope.scaling.type", Value::text(kind)));
        fields.push(("rope.scaling.factor", Value::F32(factor as f32)));
        fields.extend(context.map(|it| ("rope.scaling.original_context_length", Value::U32(it))));
        fields
    }

    /// What the frequency of each pair of a head is divided by, where that takes a tensor.
    pub fn divisors(&self, head: usize) -> Option<Vec<f32>> {
        let RopeScaling::Llama3 { factor, context, low, high } = self.scaling else { return None };
        let divisor = |pair: usize| {
            let frequency = libm::pow(self.base, -2.0 * pair as f64 / head as f64);
            let turns = context as f64 * frequency / std::f64::consts::TAU;
            let kept =
                if turns >= high { 1.0 } else { ((turns - low) / (high - low)).clamp(0.0, 1.0) };
            (1.0 / (kept + (1.0 - kept) / factor)) as f32
        };
        Some((0..head / 2).map(divisor).collect())
    }
}
