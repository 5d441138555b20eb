//! Patterns for tensors' names: those that the user gives, and those that advice suggests.

use std::collections::BTreeMap;

use glob::Pattern;

use crate::message::{Message, message};
use crate::model::layers::without_numbers;
use crate::{Error, Result};

/// A pattern with `*`, `?` and `[...]`.
pub struct Glob {
    pattern: Pattern,
    /// The text between its wildcards, the longest first. Searching a name for that is much
    /// quicker than matching it, and rules out nearly all names.
    literals: Vec<String>,
    pub has_matched: bool,
}

impl Glob {
    /// `option` is how the user gave it.
    pub fn new(text: &str, option: impl FnOnce() -> Message) -> Result<Self> {
        let pattern = Pattern::new(text).map_err(|cause| {
            Error::option(message![
                option(),
                format!(": {}; patterns have *, ? and [...]", cause.msg)
            ])
        })?;
        // Only what lies before the first bracket and after the last is surely outside brackets.
        let outside = match (text.split_once('['), text.rsplit_once(']')) {
            (Some((before, _)), Some((_, after))) => [before, after],
            _ => [text, ""],
        };
        // `**/` matches nothing too, so a slash is no literal.
        let literals = outside.into_iter().flat_map(|part| part.split(['*', '?', '/']));
        let mut literals: Vec<String> =
            literals.filter(|part| !part.is_empty()).map(Into::into).collect();
        literals.sort_by_key(|literal| std::cmp::Reverse(literal.len()));
        Ok(Self { pattern, literals, has_matched: false })
    }

    pub fn as_str(&self) -> &str {
        self.pattern.as_str()
    }

    /// Whether it matches or is a tensor's name, with or without the first `prefix` bytes.
    pub fn matches(&mut self, name: &str, prefix: usize) -> bool {
        let matches = |name: &str| self.pattern.matches(name) || self.as_str() == name;
        let is_match = self.literals.iter().all(|literal| name.contains(&**literal))
            && (matches(name) || prefix > 0 && matches(&name[prefix..]));
        self.has_matched |= is_match;
        is_match
    }
}

/// The pattern that matches one name. No argument of a command can hold a NUL.
pub fn exactly(name: &str) -> String {
    Pattern::escape(name).replace('\0', "?")
}

/// The pattern for the tensors whose names differ from this one only in their numbers.
pub fn kind_of(name: &str) -> String {
    without_numbers(&exactly(name))
}

/// Tensors, gathered by their kinds for a note.
#[derive(Default)]
pub struct Kinds {
    /// The pattern of each kind's only tensor, or `None` if it has several, and its bytes.
    kinds: BTreeMap<String, (Option<String>, u64)>,
    pub tensors: u64,
}

impl Kinds {
    const MOST_NAMED: usize = 8;

    pub fn add(&mut self, name: &str, bytes: u64) {
        self.tensors += 1;
        let kind = self.kinds.entry(kind_of(name));
        kind.and_modify(|(only, total)| (*only, *total) = (None, *total + bytes))
            .or_insert_with(|| (Some(exactly(name)), bytes));
    }

    /// Patterns for the largest kinds, and what to say if there are more.
    pub fn patterns(self) -> (Vec<String>, String) {
        let mut kinds = Vec::from_iter(self.kinds);
        kinds.sort_by_key(|(_, (_, bytes))| std::cmp::Reverse(*bytes));
        let more = match kinds.len().saturating_sub(Self::MOST_NAMED) {
            0 => String::new(),
            more => format!(", and likewise for {more} smaller kinds"),
        };
        let named = kinds.into_iter().take(Self::MOST_NAMED);
        (named.map(|(kind, (only, _))| only.unwrap_or(kind)).collect(), more)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_for_literals_rules_out_no_match() {
        let words = |letters: &'static [&'static str], length: u32| {
            let digits = move |number: usize| {
                (0..length)
                    .map(move |place| letters[number / letters.len().pow(place) % letters.len()])
            };
            (0..letters.len().pow(length)).map(move |number| digits(number).collect::<String>())
        };
        let names = Vec::from_iter(words(&["", "a", "b", "/", "[", "]"], 3));
        for text in words(&["", "a", "*", "?", "[", "]", "!", "/"], 4) {
            let (Ok(pattern), Ok(mut glob)) =
                (Pattern::new(&text), Glob::new(&text, Message::default))
            else {
                continue;
            };
            for name in &names {
                assert_eq!(
                    glob.matches(name, 0),
                    pattern.matches(name) || text == *name,
                    "{text} {name}"
                );
            }
        }
    }
}
