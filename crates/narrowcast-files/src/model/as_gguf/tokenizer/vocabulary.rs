//! A tokenizer's tokens with their types, and its merges.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::super::beyond;
use crate::container::gguf::{Packed, Value};
use crate::limits::{self, MAX_TENSORS};
use crate::{Error, Result, json};

/// The discriminants are GGUF's numbers.
#[derive(Clone, Copy, PartialEq)]
enum TokenKind {
    Normal = 1,
    /// It is never shown, and found in a text only where special tokens are asked for.
    Control = 3,
    /// It is shown, and always found whole in a text.
    UserDefined = 4,
    Unused = 5,
}

/// One token for each row of the embedding.
pub struct Vocabulary(Vec<(Box<str>, TokenKind)>);

impl Vocabulary {
    /// `tokens` is a JSON object of their numbers.
    pub fn new(tokens: &RawValue, rows: usize) -> Result<Self> {
        limits::check(rows, MAX_TENSORS, "tokens")?;
        let mut all = Self(vec![(Box::default(), TokenKind::Unused); rows]);
        json::each_member(tokens.get(), |text, id| all.insert(id, text.into(), TokenKind::Normal))?;
        for (id, (text, _)) in
            all.0.iter_mut().enumerate().filter(|(_, it)| it.1 == TokenKind::Unused)
        {
            *text = format!("[PAD{id}]").into();
        }
        Ok(all)
    }

    fn insert(&mut self, id: &str, text: Box<str>, kind: TokenKind) -> Result<()> {
        let rows = self.0.len();
        let place = id.parse().ok().and_then(|id: usize| self.0.get_mut(id));
        let fault = match place {
            Some(old) if old.1 == TokenKind::Unused || old.0 == text => {
                *old = (text, kind);
                return Ok(());
            }
            Some(old) => format!("{:?} and {text:?} are both token {id}", old.0),
            None if id.parse::<u64>().is_err() => {
                format!("the id {id} of {text:?} is no plain whole number")
            }
            None => format!("{text:?} is token {id}, but the embedding has {rows} rows"),
        };
        Err(Error::malformed(format!("{fault}; use the model's own tokenizer")))
    }

    /// Takes an entry of `added_tokens` or of `added_tokens_decoder`.
    pub fn add(&mut self, id: &str, token: &Json) -> Result<()> {
        let text = token["content"].as_str().filter(|text| !text.is_empty());
        let text =
            text.ok_or_else(|| Error::malformed(format!("token {id} has no content; mend it")))?;
        if let Some(flag) =
            ["lstrip", "rstrip", "single_word"].iter().find(|&flag| token[flag] == true)
        {
            return Err(beyond(format!("the {flag} of the token {text:?} is not carried over")));
        }
        // Some models do not mark their control tokens, which a chat would then show.
        let frames =
            [("<|", "|>"), ("<｜", "｜>"), ("<unused", ">"), ("<pad>", ""), ("<mask>", "")];
        let is_control = token["special"] == true
            || frames.iter().any(|(start, end)| text.starts_with(start) && text.ends_with(end));
        self.insert(
            id,
            text.into(),
            if is_control { TokenKind::Control } else { TokenKind::UserDefined },
        )
    }

    /// Makes a token that the tokenizer's config names a control token, and gives its number.
    pub fn special(&mut self, text: &str) -> Result<usize> {
        let id = self.0.iter().position(|(own, _)| **own == *text).ok_or_else(|| {
            Error::malformed(format!("the special token {text:?} is not in the vocabulary; add it"))
        })?;
        self.0[id].1 = TokenKind::Control;
        Ok(id)
    }

    /// The tokens and their types.
    pub fn into_values(self) -> Result<[Value; 2]> {
        let mut seen = HashSet::with_capacity(self.0.len());
        let (mut texts, mut kinds) = (Packed::of_texts(), Packed::of_i32s());
        for (text, kind) in &self.0 {
            if !seen.insert(&**text) {
                let fault =
                    format!("the token {text:?} has two numbers, which llama.cpp refuses; mend it");
                return Err(Error::malformed(fault));
            }
            texts.push_text(text);
            kinds.push_i32(*kind as i32);
        }
        Ok([texts.into(), kinds.into()])
    }
}

/// Each merge as its two tokens with a space between them.
pub fn merges(all: &[&RawValue]) -> Result<Value> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Merge {
        Joined(String),
        Pair([String; 2]),
    }

    let mut merges = Packed::of_texts();
    for merge in all {
        let text = serde_json::from_str(merge.get()).ok().map(|merge| match merge {
            Merge::Joined(text) => text,
            Merge::Pair(pair) => pair.join(" "),
        });
        // Each byte has a character up to this one. Any other shows that the text was re-encoded.
        let is_bytes = |text: &String| text.chars().all(|c| c <= '\u{143}');
        let text = text.filter(|text| text.matches(' ').count() == 1 && is_bytes(text));
        merges.push_text(
            &text.ok_or_else(|| {
                beyond(format!("the merge {merge} is no pair of byte-level tokens"))
            })?,
        );
    }
    if all.is_empty() {
        return Err(beyond("the tokenizer has no merges"));
    }
    Ok(merges.into())
}
