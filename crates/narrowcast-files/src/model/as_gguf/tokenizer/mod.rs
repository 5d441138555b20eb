//! Carries a byte-level BPE tokenizer over to GGUF's fields.

mod steps;
mod vocabulary;

use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use self::vocabulary::Vocabulary;
use super::settings::ModelSettings;
use super::side_files::SideFiles;
use super::{beyond, templates};
use crate::container::gguf::{Fields, Value};
use crate::{Error, Result, json};

/// The special tokens by transformers' names, and by GGUF's with its own spelling.
const SPECIAL: [(&str, &str); 6] = [
    ("bos", "bos"),
    ("eos", "eos"),
    ("unk", "unknown"),
    ("sep", "seperator"),
    ("pad", "padding"),
    ("mask", "mask"),
];

/// tokenizer.json. Its large parts stay text until they are packed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokenizer<'a> {
    added_tokens: Vec<Json>,
    normalizer: Json,
    pre_tokenizer: Json,
    post_processor: Json,
    decoder: Json,
    #[serde(borrow)]
    model: Bpe<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Bpe<'a> {
    r#type: Option<String>,
    dropout: Option<f64>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    byte_fallback: bool,
    ignore_merges: bool,
    #[serde(borrow)]
    vocab: Option<&'a RawValue>,
    merges: Vec<&'a RawValue>,
}

/// What the other files say of the tokenizer.
struct Configs<'a> {
    tokenizer: Json,
    special_tokens: Json,
    model: &'a ModelSettings,
}

pub fn describe(files: &mut SideFiles, model: &ModelSettings, fields: &mut Fields) -> Result<()> {
    let document = files.document("tokenizer.json")?.ok_or_else(|| {
        beyond("the folder has no tokenizer.json, as when its download left that file out")
    })?;
    let configs = Configs {
        tokenizer: files.json("tokenizer_config.json")?,
        special_tokens: files.json("special_tokens_map.json")?,
        model,
    };
    let tokenizer = serde_json::from_str::<Tokenizer>(document.text()).map_err(json::malformed);
    let values = tokenizer.and_then(|tokenizer| tokenizer.values(&configs));
    for (key, value) in values.map_err(|error| error.in_file(&document.path))? {
        fields.set(&format!("tokenizer.ggml.{key}"), value);
    }
    templates::describe(files, &configs.tokenizer, fields)
}

impl Tokenizer<'_> {
    /// The fields, by their keys after `tokenizer.ggml.`.
    fn values(&self, configs: &Configs) -> Result<Vec<(String, Value)>> {
        let tokens = self.model.tokens()?;
        let pre = steps::pre_tokenizer(&self.pre_tokenizer, self.model.ignore_merges)?;
        let composes = steps::composes(&self.normalizer, pre)?;
        steps::check_decoder(&self.decoder)?;
        for key in ["add_prefix_space", "split_special_tokens", "do_lower_case"] {
            if configs.tokenizer[key] == true {
                return Err(beyond(format!(
                    "{key:?} in tokenizer_config.json is not carried over"
                )));
            }
        }

        let mut vocabulary = Vocabulary::new(tokens, configs.model.vocabulary)?;
        for token in &self.added_tokens {
            vocabulary.add(&token["id"].to_string(), token)?;
        }
        for (id, token) in
            configs.tokenizer["added_tokens_decoder"].as_object().into_iter().flatten()
        {
            vocabulary.add(id, token)?;
        }
        let special = self.special_tokens(configs, &mut vocabulary)?;
        let [tokens, kinds] = vocabulary.into_values()?;
        let values = [
            ("model", Some(Value::text("gpt2"))),
            ("pre", Some(Value::text(pre))),
            ("tokens", Some(tokens)),
            ("token_type", Some(kinds)),
            ("merges", Some(vocabulary::merges(&self.model.merges)?)),
            ("add_space_prefix", Some(Value::Bool(false))),
            ("normalizer.nfc", composes.then_some(Value::Bool(true))),
            (
                "clean_spaces",
                configs.tokenizer["clean_up_tokenization_spaces"].as_bool().map(Value::Bool),
            ),
        ];
        let values = values.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
        Ok(values.chain(special).collect())
    }

    /// The fields for the special tokens: their numbers, and whether one is added at the start or
    /// the end of a text.
    fn special_tokens(
        &self,
        configs: &Configs,
        vocabulary: &mut Vocabulary,
    ) -> Result<Vec<(String, Value)>> {
        let [first, last] = steps::frame(&self.post_processor)?;
        let mut values = Vec::new();
        for (theirs, ours) in SPECIAL {
            let named = configs.special_token(theirs);
            let id = match if theirs == "bos" { first.or(named) } else { named } {
                Some(text) => Some(vocabulary.special(text)?),
                None => configs.special_id(theirs),
            };
            if theirs == "eos" && id.is_none() {
                let fault = "no token ends a text; give tokenizer_config.json an \"eos_token\"";
                return Err(Error::malformed(fault));
            }
            values.extend(id.map(|id| (format!("{ours}_token_id"), Value::U32(id as u32))));
        }
        if let Some(last) = last.filter(|&last| configs.special_token("eos") != Some(last)) {
            return Err(beyond(format!("each text ends in {last:?}, which is not the eos_token")));
        }
        for (key, token) in [("add_bos_token", first), ("add_eos_token", last)] {
            let is_added =
                token.is_some() || self.post_processor.is_null() && configs.tokenizer[key] == true;
            values.push((key.into(), Value::Bool(is_added)));
        }
        Ok(values)
    }
}

impl Bpe<'_> {
    fn tokens(&self) -> Result<&RawValue> {
        let is_set = |affix: &Option<String>| affix.as_ref().is_some_and(|it| !it.is_empty());
        let is_plain = self.r#type.as_ref().is_none_or(|kind| kind == "BPE")
            && !self.byte_fallback
            && self.dropout.is_none_or(|share| share == 0.0)
            && !is_set(&self.continuing_subword_prefix)
            && !is_set(&self.end_of_word_suffix);
        self.vocab
            .filter(|_| is_plain)
            .ok_or_else(|| beyond("the tokenizer is not a byte-level BPE"))
    }
}

impl Configs<'_> {
    fn special_token(&self, kind: &str) -> Option<&str> {
        let key = format!("{kind}_token");
        let token = self.tokenizer.get(&key).or(self.special_tokens.get(&key))?;
        token.get("content").unwrap_or(token).as_str().filter(|text| !text.is_empty())
    }

    /// The model's config may list several, or use -1 for none.
    fn special_id(&self, kind: &str) -> Option<usize> {
        let id = &self.model.config[format!("{kind}_token_id")];
        let id = id.get(0).unwrap_or(id).as_u64()?;
        usize::try_from(id).ok().filter(|&id| id < self.model.vocabulary)
    }
}
