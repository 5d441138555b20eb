//! A language model's config. Each key is carried over, known to be harmless, or refused.

use serde_json::{Map, Value as Json};

use super::beyond;
use super::families::{Axis, FAMILIES, FIXED, GgufFamily, HARMLESS};
use super::rope::Rope;
use crate::container::gguf::{Fields, Value};
use crate::model::config::Config;
use crate::{Error, Result};

pub struct ModelSettings {
    pub family: &'static GgufFamily,
    /// The config as it is.
    pub config: Json,
    pub blocks: usize,
    pub vocabulary: usize,
    pub width: usize,
    pub head: usize,
    heads: usize,
    key_value_heads: usize,
    feed: usize,
    /// All three are 0 in a dense model.
    pub experts: usize,
    experts_used: usize,
    expert_feed: usize,
    context: usize,
    epsilon: f64,
    pub rope: Rope,
    pub is_tied: bool,
    /// GGUF's names of the layers that have a bias.
    pub biased: Vec<&'static str>,
}

/// The members of a JSON object that have not been dealt with. A null counts as absent.
pub struct Keys(pub Map<String, Json>);

impl Keys {
    pub fn take(&mut self, key: &str) -> Option<Json> {
        self.0.remove(key).filter(|value| !value.is_null())
    }

    pub fn typed<T>(
        &mut self,
        key: &str,
        kind: &str,
        read: fn(&Json) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = |value| Error::malformed(format!("{key:?} is {value}; make it {kind}"));
        self.take(key).map(|value| read(&value).ok_or_else(|| wrong(value))).transpose()
    }

    pub fn count(&mut self, key: &str) -> Result<Option<usize>> {
        self.typed(key, "a positive whole number", |value| {
            let is_count = |it: &f64| it.fract() == 0.0 && (1.0..=i32::MAX.into()).contains(it);
            value.as_f64().filter(is_count).map(|count| count as usize)
        })
    }

    pub fn number(&mut self, key: &str) -> Result<Option<f64>> {
        self.typed(key, "a positive number", |value| {
            value.as_f64().filter(|&number| number > 0.0 && (number as f32).is_normal())
        })
    }

    fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "true or false", Json::as_bool)
    }

    /// Reads a key that must be there, with `count` or `number`.
    pub fn need<T>(
        &mut self,
        key: &str,
        read: fn(&mut Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, key)?.ok_or_else(|| Error::malformed(format!("{key:?} is missing; add it")))
    }

    /// Refuses what is left, unless it is known not to change the computation.
    pub fn finish(self) -> Result<()> {
        for (key, value) in self.0.into_iter().filter(|(_, value)| !value.is_null()) {
            let matches =
                |pattern: &&str| glob::Pattern::new(pattern).is_ok_and(|it| it.matches(&key));
            match FIXED.iter().find(|(known, _)| *known == key) {
                Some((_, only)) => {
                    let text =
                        value.as_f64().map_or(value.to_string(), |number| number.to_string());
                    if text != *only {
                        return Err(beyond(format!(
                            "{key:?} is {value}, and only {only} is carried over"
                        )));
                    }
                }
                None if HARMLESS.iter().any(matches) => {}
                None => {
                    return Err(beyond(format!(
                        "{key:?} is not carried over, and may change what the model computes; if \
                         it does not, remove it"
                    )));
                }
            }
        }
        Ok(())
    }
}

impl ModelSettings {
    pub fn new(config: &Config) -> Result<Self> {
        let config = config.0.value()?;
        let family = family_of(&config)?;
        let mut keys = Keys(serde_json::from_str(family.defaults).expect("the table holds JSON"));
        keys.0.extend(
            config.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it.clone())),
        );
        keys.0.retain(|key, _| !matches!(&**key, "model_type" | "architectures"));

        let width = keys.need("hidden_size", Keys::count)?;
        let heads = keys.need("num_attention_heads", Keys::count)?;
        let head = keys.count("head_dim")?.unwrap_or(width / heads);
        if head == 0
            || head % 2 == 1
            || family.has_square_attention && head.checked_mul(heads) != Some(width)
        {
            return Err(beyond(format!("{heads} heads of {head} do not suit a width of {width}")));
        }
        let context = keys.need("max_position_embeddings", Keys::count)?;
        refuse_windows(&mut keys, context)?;
        let [experts, experts_used, expert_feed] = match family.has_experts() {
            true => [
                keys.count("num_experts")?.or(keys.count("num_local_experts")?).unwrap_or(128),
                keys.need("num_experts_per_tok", Keys::count)?,
                keys.need("moe_intermediate_size", Keys::count)?,
            ],
            false => [0; 3],
        };
        let mut biased = Vec::new();
        for &(key, layers) in family.biases {
            if key.map_or(Ok(Some(true)), |key| keys.flag(key))? == Some(true) {
                biased.extend(layers);
            }
        }
        let settings = Self {
            family,
            blocks: keys.need("num_hidden_layers", Keys::count)?,
            vocabulary: keys.need("vocab_size", Keys::count)?,
            width,
            head,
            heads,
            key_value_heads: keys.count("num_key_value_heads")?.unwrap_or(heads),
            feed: keys.need("intermediate_size", Keys::count)?,
            experts,
            experts_used,
            expert_feed,
            context,
            epsilon: keys.number("rms_norm_eps")?.unwrap_or(1e-6),
            rope: Rope::new(&mut keys, family, context)?,
            is_tied: keys.flag("tie_word_embeddings")?.unwrap_or(false),
            biased,
            config,
        };
        keys.finish().map(|()| settings)
    }

    pub fn length(&self, axis: Axis) -> usize {
        match axis {
            Axis::Width => self.width,
            Axis::Head => self.head,
            Axis::Queries => self.head.saturating_mul(self.heads),
            Axis::Keys => self.head.saturating_mul(self.key_value_heads),
            Axis::Feed => self.feed,
            Axis::Experts => self.experts,
            Axis::ExpertFeed => self.expert_feed,
        }
    }

    pub fn describe(&self, fields: &mut Fields) {
        let counts = [
            ("block_count", self.blocks),
            ("context_length", self.context),
            ("vocab_size", self.vocabulary),
            ("embedding_length", self.width),
            ("feed_forward_length", self.feed),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.key_value_heads),
            ("attention.key_length", self.head),
            ("attention.value_length", self.head),
            ("rope.dimension_count", self.head),
            ("expert_count", self.experts),
            ("expert_used_count", self.experts_used),
            ("expert_feed_forward_length", self.expert_feed),
        ];
        let counts = counts.into_iter().filter(|&(_, count)| count > 0);
        let epsilon = ("attention.layer_norm_rms_epsilon", Value::F32(self.epsilon as f32));
        let all = counts.map(|(key, count)| (key, Value::U32(count as u32))).chain([epsilon]);
        for (key, value) in all.chain(self.rope.fields()) {
            fields.set(&format!("{}.{key}", self.family.architecture), value);
        }
    }
}

fn family_of(config: &Json) -> Result<&'static GgufFamily> {
    let kind = &config["model_type"];
    let family = FAMILIES.iter().find(|family| kind == family.model_type).ok_or_else(|| {
        let known = Vec::from_iter(FAMILIES.iter().map(|family| family.model_type)).join(", ");
        beyond(format!("the model_type is {kind}, and GGUF is written only for {known}"))
    })?;
    let mut classes = config["architectures"].as_array().into_iter().flatten();
    match classes.find(|&class| class != family.class) {
        Some(class) => Err(beyond(format!("the model is a {class}, and not a {}", family.class))),
        None => Ok(family),
    }
}

/// llama.cpp lets these families attend to the whole context.
fn refuse_windows(keys: &mut Keys, context: usize) -> Result<()> {
    let is_used = keys.flag("use_sliding_window")?.unwrap_or(true);
    let window =
        if is_used { keys.count("sliding_window")? } else { keys.take("sliding_window").and(None) };
    if let Some(window) = window.filter(|&window| window < context) {
        return Err(beyond(format!("a \"sliding_window\" of {window} tokens is not carried over")));
    }
    let kinds = keys.take("layer_types").unwrap_or_default();
    match kinds.as_array().into_iter().flatten().find(|&kind| kind != "full_attention") {
        Some(kind) => Err(beyond(format!("{kind} among the \"layer_types\" is not carried over"))),
        None => Ok(()),
    }
}
