//! Why options cannot work, and the search for a command that does.

use std::path::{Path, PathBuf};

use narrowcast::{DType, Rounding};

use super::choice::Reason;
use super::fates;
use crate::command::convert::gather::ConvertInput;
use crate::command::convert::{Convert, Target};
use crate::loader::{Loader, Medium, Why};
use crate::message::{Flag, Message, Piece, message};
use crate::{Error, Imatrix};

pub struct Refusal {
    error: Box<Error>,
    /// The loader that is the cause.
    pub loader: Option<(Loader, Why)>,
    /// The options that cause the refusal. `None` if no change of options would help.
    culprits: Option<Vec<Culprit>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Culprit {
    Keep(usize),
    Set(usize),
    Rest,
    ScaleRule,
    Activations,
    ExpertGlobalScale,
    Loaders,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error: error.into(), loader: None, culprits: None }
    }
}

impl Refusal {
    /// A refusal of the output's format itself, for which no single option is to blame.
    pub fn new(message: impl Into<Message>) -> Self {
        Self { error: Error::unsupported(message).into(), loader: None, culprits: Some(Vec::new()) }
    }

    pub fn of(culprits: impl Into<Option<Culprit>>, message: impl Into<Message>) -> Self {
        let culprits = Some(Vec::from_iter(culprits.into()));
        Self { error: Error::option(message).into(), loader: None, culprits }
    }

    pub fn because(self, reason: Option<Reason>) -> Self {
        Self { loader: reason.and_then(Reason::loader), ..self }
    }

    /// Adds the culprits of `other`.
    pub fn and(mut self, other: Self) -> Self {
        self.culprits.get_or_insert_default().extend(other.culprits.into_iter().flatten());
        self
    }

    /// The error, ending in the nearest command that is not refused.
    pub fn explain(self, options: &Convert, input: &ConvertInput) -> Error {
        let command = self
            .culprits
            .and_then(|_| as_single_file(options, input).or_else(|| nearest(options, input)));
        match command {
            Some(command) => self.error.followed_by(message!["; this works: ", command]),
            None => *self.error,
        }
    }
}

/// Tries the same format first, then others of its size, and gives up on schemes last.
fn nearest(options: &Convert, input: &ConvertInput) -> Option<Piece> {
    let medium = input.route.medium;
    let with_to = |to: Target| Convert { to, ..options.clone() };
    let has_8_bits = !matches!(options.to, Target::Size(_)) && options.to.to_string().contains('8');
    let schemes = medium.usual_schemes().into_iter().skip(has_8_bits.into());
    let schemes = schemes.filter(|_| options.to.dtype().is_none_or(|dtype| dtype.bits() <= 8));
    let others = Loader::ALL.iter().filter(|&&loader| {
        options.loaders.is_empty()
            && loader != Loader::None
            && loader.rules().media.contains(&medium)
    });
    let candidates = [options.clone()]
        .into_iter()
        .chain(schemes.map(|scheme| with_to(scheme.into())))
        .chain(others.map(|&loader| options.clone().loader(loader)))
        .chain([with_to(DType::Bf16.into())]);
    let mut working = candidates.filter_map(|candidate| without_culprits(candidate, input));
    Some(command(&working.next()?, [&input.path, &input.target]))
}

/// diffusers loads scales only from a single file, which the largest part of a pipeline can become.
fn as_single_file(options: &Convert, input: &ConvertInput) -> Option<Piece> {
    let parts = input.models.iter().zip(&input.subjects);
    let (model, _) = parts
        .filter(|(_, subject)| subject.diffusers_class.is_some())
        .filter(|_| input.route.medium == Medium::Folder && options.to.dtype().is_none())
        .max_by_key(|(model, _)| model.shards.iter().map(|shard| shard.size).sum::<u64>())?;
    let source = crate::file::within(&input.path, &model.folder);
    let mut target = input.target.components().collect::<PathBuf>().into_os_string();
    target.push(".safetensors");
    nearest(options, &ConvertInput::gather(options, &source, target.as_ref()).ok()?)
}

/// Leaves out the options that stand in the way, if the rest then works.
fn without_culprits(mut options: Convert, input: &ConvertInput) -> Option<Convert> {
    loop {
        let Err(refusal) = fates::decide(&options, input) else { return Some(options) };
        let culprits = refusal.culprits.filter(|culprits| !culprits.is_empty())?;
        // From the last, so that the earlier patterns keep their positions.
        for culprit in culprits.into_iter().rev() {
            match culprit {
                Culprit::Keep(index) => drop(options.keep.remove(index)),
                Culprit::Set(index) => drop(options.set.remove(index)),
                Culprit::Rest => drop(options.rest.take()?),
                Culprit::ScaleRule => drop(options.scale_rule.take()?),
                Culprit::Activations => drop(options.activations.take()?),
                Culprit::ExpertGlobalScale => options.expert_global_scale = false,
                Culprit::Loaders => options.loaders.clear(),
            }
        }
    }
}

/// The whole command, but for the options that only choose the machine or the form of the report.
fn command(options: &Convert, [source, target]: [&Path; 2]) -> Piece {
    let set = options.set.iter().map(|(pattern, to)| (pattern.clone(), to.to_string()));
    let loaders = options.loaders.iter().map(|loader| loader.name());
    let seed = if let Rounding::Stochastic { seed } = options.rounding { Some(seed) } else { None };
    let pieces = [
        Some(Piece::path(source)),
        Some(Piece::path(target)),
        Some(options.to.option()),
        (!options.loaders.is_empty()).then(|| Piece::For(loaders.collect())),
        (!options.keep.is_empty()).then(|| Piece::Keep(options.keep.clone())),
        (!options.set.is_empty()).then(|| Piece::Set(set.collect())),
        options.rest.map(|dtype| Flag::REST.is(dtype)),
        options.scale_rule.map(|rule| Flag::SCALE_RULE.is(rule)),
        match &options.imatrix {
            Imatrix::Probe => None,
            Imatrix::None => Some(Flag::IMATRIX.is("none")),
            Imatrix::File(path) => {
                Some(Piece::Quoted(Flag::IMATRIX, path.to_string_lossy().into()))
            }
        },
        options.activations.map(|activations| Flag::ACTIVATIONS.is(activations.name())),
        options.expert_global_scale.then_some(Piece::Flag(Flag::EXPERT_GLOBAL_SCALE)),
        options.hints.dtype.map(|dtype| Flag::FROM.is(dtype)),
        options.hints.shape.clone().map(Piece::Shape),
        options.tensor.clone().map(|name| Piece::Quoted(Flag::TENSOR, name)),
        (options.rounding != Rounding::default())
            .then(|| Flag::ROUNDING.is(options.rounding.name())),
        seed.map(|seed| Piece::Number(Flag::SEED, seed)),
        options.overflow.map(|overflow| Flag::OVERFLOW.is(overflow)),
        options.dry_run.then_some(Piece::Flag(Flag::DRY_RUN)),
        options.force.then_some(Piece::Flag(Flag::FORCE)),
    ];
    Piece::Command(pieces.into_iter().flatten().collect())
}
