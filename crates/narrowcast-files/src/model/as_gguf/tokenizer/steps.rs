//! Recognises what a tokenizer does around its merges. llama.cpp has each such procedure built in
//! under a name, and a wrong name degrades a model silently, so only exact matches count.

use serde_json::{Value as Json, json};

use super::super::beyond;
use crate::Result;

const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// The steps of a part of a tokenizer, which is null, one step or a `Sequence` with this key.
fn steps<'a>(part: &'a Json, key: &str) -> Vec<&'a Json> {
    match part[key].as_array() {
        Some(all) if part["type"] == "Sequence" => {
            all.iter().flat_map(|it| steps(it, key)).collect()
        }
        _ => Vec::from_iter(Some(part).filter(|part| !part.is_null())),
    }
}

/// llama.cpp's name for a pre-tokenizer. `ignores_merges` says that a word which is a token is
/// taken whole.
pub fn pre_tokenizer(part: &Json, ignores_merges: bool) -> Result<&'static str> {
    let bytes =
        |splits| json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": splits});
    let split = |pattern| {
        let pattern = json!({"Regex": pattern});
        let first =
            json!({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false});
        vec![first, bytes(false)]
    };
    let known = [
        ("gpt-2", false, vec![bytes(true)]),
        ("smollm", false, vec![json!({"type": "Digits", "individual_digits": true}), bytes(true)]),
        ("llama-bpe", true, split(LLAMA3)),
        ("smaug-bpe", false, split(LLAMA3)),
        ("qwen2", false, split(QWEN2)),
        ("tekken", true, split(TEKKEN)),
    ];
    let mut own = Vec::from_iter(steps(part, "pretokenizers").into_iter().cloned());
    for step in
        own.iter_mut().filter(|step| step["type"] == "ByteLevel").filter_map(Json::as_object_mut)
    {
        // `trim_offsets` changes no token, and files that lack `use_regex` always split.
        step.remove("trim_offsets");
        step.entry("use_regex").or_insert(true.into());
    }
    let found =
        known.iter().find(|(_, ignores, steps)| *ignores == ignores_merges && *steps == own);
    found.map(|&(name, ..)| name).ok_or_else(|| {
        let with = if ignores_merges { "with" } else { "without" };
        beyond(format!("the pre-tokenizer {part}, {with} ignore_merges, is not recognised"))
    })
}

/// Whether the normalizer composes accents, as Qwen's does. No other is carried over.
pub fn composes(part: &Json, pre_tokenizer: &str) -> Result<bool> {
    match steps(part, "normalizers")[..] {
        [] => Ok(false),
        [only] if only["type"] == "NFC" && pre_tokenizer == "qwen2" => Ok(true),
        _ => Err(beyond(format!("the normalizer {part} is not recognised"))),
    }
}

pub fn check_decoder(part: &Json) -> Result<()> {
    match steps(part, "decoders").iter().all(|step| step["type"] == "ByteLevel") {
        true => Ok(()),
        false => Err(beyond(format!("the decoder {part} is not recognised"))),
    }
}

/// The tokens that a post-processor puts before and after a text.
pub fn frame(part: &Json) -> Result<[Option<&str>; 2]> {
    let mut all = steps(part, "processors");
    all.retain(|step| step["type"] != "ByteLevel");
    let template = match all[..] {
        [] => return Ok([None; 2]),
        [only] if only["type"] == "TemplateProcessing" => only["single"].as_array(),
        _ => None,
    };
    let pieces = template.into_iter().flatten().map(|piece| piece["SpecialToken"]["id"].as_str());
    match Vec::from_iter(pieces)[..] {
        [None] => Ok([None; 2]),
        [first @ Some(_), None] => Ok([first, None]),
        [None, last @ Some(_)] => Ok([None, last]),
        [first @ Some(_), None, last @ Some(_)] => Ok([first, last]),
        _ => Err(beyond(format!("the post-processor {part} is not recognised"))),
    }
}
