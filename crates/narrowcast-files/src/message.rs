//! Text for the user in which options stay data, so that each interface spells them its own way.

use std::fmt::{self, Display};
use std::path::Path;

use crate::serde_with::to_json;
use crate::shell;

/// How an interface writes an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// `--keep "a*"`, safe to paste into this system's shells.
    Flags,
    /// `keep="a*"`, safe to paste into Python.
    Keywords,
}

/// An option of `convert`, as a flag and as a keyword.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag(&'static str, &'static str);

impl Flag {
    pub const ACTIVATIONS: Self = Self("--activations", "activations=");
    pub const DRY_RUN: Self = Self("--dry-run", "dry_run=True");
    pub const EXPERT_GLOBAL_SCALE: Self = Self("--expert-global-scale", "expert_global_scale=True");
    pub const FOR: Self = Self("--for", "loader=");
    pub const FORCE: Self = Self("--force", "force=True");
    pub const FROM: Self = Self("--from", "source_dtype=");
    pub const IMATRIX: Self = Self("--imatrix", "imatrix=");
    pub const KEEP: Self = Self("--keep", "keep=");
    pub const OVERFLOW: Self = Self("--overflow", "overflow=");
    pub const REST: Self = Self("--rest", "rest=");
    pub const ROUNDING: Self = Self("--rounding", "rounding=");
    pub const SCALE_RULE: Self = Self("--scale-rule", "scale_rule=");
    pub const SEED: Self = Self("--seed", "seed=");
    pub const SET: Self = Self("--set", "set=");
    pub const SHAPE: Self = Self("--shape", "shape=");
    pub const SIZE: Self = Self("--size", "size=");
    pub const TENSOR: Self = Self("--tensor", "tensor=");
    pub const TO: Self = Self("--to", "to=");

    /// The option with one of narrowcast's own names, which needs no quoting.
    pub fn is(self, name: impl Display) -> Piece {
        Piece::Named(self, name.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Flag(Flag),
    Named(Flag, String),
    /// `--keep` with each of these patterns.
    Keep(Vec<String>),
    /// `--set` with each of these patterns and formats.
    Set(Vec<(String, String)>),
    /// An option with a text of the user's.
    Quoted(Flag, String),
    Number(Flag, u64),
    Shape(Vec<usize>),
    /// `--for` with each of these names.
    For(Vec<&'static str>),
    /// A whole conversion: its two paths, and then its options.
    Command(Vec<Piece>),
    /// A path that the user is to pass.
    Argument(String),
}

impl Piece {
    pub fn path(path: &Path) -> Self {
        Self::Argument(path.to_string_lossy().into_owned())
    }

    /// `--set` with one format for each of the patterns.
    pub fn set(patterns: Vec<String>, to: impl Display) -> Self {
        Self::Set(patterns.into_iter().map(|pattern| (pattern, to.to_string())).collect())
    }

    fn as_flags(&self) -> String {
        // A value that starts with a minus would be taken for a flag.
        let with = |flag: Flag, value: &str| {
            let joint = if value.starts_with('-') { '=' } else { ' ' };
            format!("{}{joint}{}", flag.0, shell::quoted(value))
        };
        match self {
            Self::Text(text) => text.clone(),
            Self::Flag(flag) => flag.0.into(),
            Self::Named(flag, name) => format!("{} {name}", flag.0),
            Self::Keep(patterns) => joined(patterns, " ", |pattern| with(Flag::KEEP, pattern)),
            Self::Set(pairs) => {
                joined(pairs, " ", |(pattern, to)| with(Flag::SET, &format!("{pattern}={to}")))
            }
            Self::Quoted(flag, text) => with(*flag, text),
            Self::Number(flag, number) => format!("{} {number}", flag.0),
            Self::Shape(lengths) => with(Flag::SHAPE, &joined(lengths, ",", usize::to_string)),
            Self::For(names) => joined(names, " ", |name| format!("{} {name}", Flag::FOR.0)),
            Self::Command(parts) => {
                format!("narrowcast convert {}", joined(parts, " ", Self::as_flags))
            }
            Self::Argument(text) => shell::quoted(text),
        }
    }

    fn as_keywords(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Flag(flag) => flag.1.into(),
            Self::Named(flag, name) => format!("{}\"{name}\"", flag.1),
            Self::Keep(patterns) => one_or_list(Flag::KEEP, patterns),
            Self::Set(pairs) => {
                let pair =
                    |(pattern, to): &(String, String)| format!("{}: \"{to}\"", to_json(pattern));
                format!("{}{{{}}}", Flag::SET.1, joined(pairs, ", ", pair))
            }
            Self::Quoted(flag, text) => format!("{}{}", flag.1, to_json(text)),
            Self::Number(flag, number) => format!("{}{number}", flag.1),
            Self::Shape(lengths) => format!("{}{lengths:?}", Flag::SHAPE.1),
            Self::For(names) => one_or_list(Flag::FOR, names),
            Self::Command(parts) => {
                format!("narrowcast.convert({})", joined(parts, ", ", Self::as_keywords))
            }
            Self::Argument(text) => to_json(text),
        }
    }
}

fn one_or_list(flag: Flag, texts: &[impl serde::Serialize]) -> String {
    match texts {
        [only] => format!("{}{}", flag.1, to_json(only)),
        _ => format!("{}[{}]", flag.1, joined(texts, ", ", to_json)),
    }
}

fn joined<T>(items: &[T], separator: &str, spell: impl Fn(&T) -> String) -> String {
    items.iter().map(spell).collect::<Vec<_>>().join(separator)
}

/// Whether a terminal obeys a character instead of showing it: controls, and what reorders text.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// An error's or a note's text. It displays with [`Spelling::Flags`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message(Vec<Piece>);

impl Message {
    #[must_use]
    pub fn then(mut self, more: impl Into<Self>) -> Self {
        self.0.extend(more.into().0);
        self
    }

    pub fn spelled(&self, spelling: Spelling) -> String {
        let spell = match spelling {
            Spelling::Flags => Piece::as_flags,
            Spelling::Keywords => Piece::as_keywords,
        };
        self.0.iter().map(spell).collect()
    }
}

/// Joins strings, flags and pieces into a [`Message`].
macro_rules! message {
    ($($part:expr),+ $(,)?) => {
        $crate::message::Message::default()$(.then($part))+
    };
}
pub(crate) use message;

impl Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(Spelling::Flags))
    }
}

impl From<Piece> for Message {
    fn from(piece: Piece) -> Self {
        Self(vec![piece])
    }
}

impl From<Flag> for Message {
    fn from(flag: Flag) -> Self {
        Piece::Flag(flag).into()
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Piece::Text(text).into()
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// What the user should know about an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remark {
    Note(Message),
    /// Something of the input is lost that the user may not expect to lose.
    Warning(Message),
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
