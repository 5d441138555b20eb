//! What is to become of one tensor, and why.

use std::fmt;

use narrowcast::Scheme;

use crate::command::convert::write::tensor::Action;
use crate::container::Encoding;
use crate::loader::{Loader, Why};

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub action: Action,
    /// Why it does not simply get the format that the options give it.
    pub reason: Option<Reason>,
    /// The position of the `--set` that it follows.
    pub set: Option<usize>,
}

impl Choice {
    pub fn new(action: Action, reason: Option<Reason>) -> Self {
        Self { action, reason, set: None }
    }

    pub fn copy(reason: Reason) -> Self {
        Self::new(Action::Copy, Some(reason))
    }

    pub fn scheme(&self) -> Option<Scheme> {
        self.action.scheme()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Kept,
    Marker,
    ActivationScale,
    NotFloat,
    NotDecoded(Encoding),
    ChosenF32,
    NeedsPrecision,
    NeededWide,
    NeededInF32,
    OtherPart,
    AlreadySo,
    NoConfig,
    NotLinear,
    UnknownLayer,
    /// What kind of layer it is.
    Role(&'static str),
    NotAModelType,
    Undivided {
        group: usize,
        columns: usize,
    },
    LongRows,
    NoSmaller,
    Fits,
    Loader(Loader, Why),
}

impl Reason {
    pub fn loader(self) -> Option<(Loader, Why)> {
        if let Self::Loader(loader, why) = self { Some((loader, why)) } else { None }
    }

    /// Higher for a reason that better explains why no tensor got a format.
    pub fn rank(self) -> u8 {
        match self {
            Self::Loader(..) => 4,
            Self::Undivided { .. } | Self::LongRows | Self::NoSmaller | Self::NotAModelType => 3,
            Self::UnknownLayer | Self::Kept => 2,
            Self::Role(_) | Self::NoConfig => 1,
            _ => 0,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Kept => "matches --keep",
            Self::Marker => "a marker of the old encoding",
            Self::ActivationScale => "an activation's scale",
            Self::NotFloat => "not a float",
            Self::NotDecoded(encoding) => return write!(f, "{encoding} is not decoded"),
            Self::ChosenF32 => "its maker kept it in f32",
            Self::NeedsPrecision => "a model needs all of its precision",
            Self::NeededWide => "llama.cpp needs it as it is",
            Self::NeededInF32 => "llama.cpp needs it in f32",
            Self::OtherPart => "not of the diffusion model",
            Self::AlreadySo => "it has that scheme already",
            Self::NoConfig => "no model config describes it",
            Self::NotLinear => "not a linear layer's weight",
            Self::UnknownLayer => "not known as a linear layer",
            Self::Role(role) => role,
            Self::NotAModelType => "not f32, bf16 or f16",
            Self::Undivided { group, columns } => {
                return write!(f, "groups of {group} do not divide {columns} columns");
            }
            Self::LongRows => "its rows are too long",
            Self::Fits => "the size has room for it",
            Self::NoSmaller => "with its scales it would be no smaller",
            Self::Loader(loader, why) => return write!(f, "{loader} {why}"),
        })
    }
}
