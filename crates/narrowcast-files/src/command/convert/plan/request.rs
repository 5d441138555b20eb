//! What `--to`, `--set` and `--keep` mean for each tensor by itself.

use super::choice::{Choice, Reason};
use super::formats::Formats;
use super::gguf_types;
use super::patterns::{self, Glob};
use super::refusal::{Culprit, Refusal};
use crate::command::convert::write::tensor::{Action, ChosenBy};
use crate::command::convert::{Convert, Target};
use crate::container::Encoding;
use crate::convention::{self, Weight};
use crate::loader::{Loader, Medium};
use crate::message::{Flag, Piece, message};
use crate::model::Wish;
use crate::{Error, Result};

pub struct Request<'a> {
    options: &'a Convert,
    keep: Vec<Glob>,
    set: Vec<Glob>,
    /// For each of `set`, the reasons why tensors did not get its format.
    set_faults: Vec<Vec<Reason>>,
}

impl<'a> Request<'a> {
    pub fn new(options: &'a Convert) -> Result<Self> {
        let keep = options.keep.iter().map(|text| Glob::new(text, || keep_option(text).into()));
        let set = options.set.iter().map(|set| Glob::new(&set.0, || set_option(set).into()));
        Ok(Self {
            options,
            keep: keep.collect::<Result<_>>()?,
            set: set.collect::<Result<_>>()?,
            set_faults: vec![Vec::new(); options.set.len()],
        })
    }

    pub fn choose(&mut self, formats: &Formats) -> Result<Vec<Choice>> {
        let weights = &formats.subject.weights;
        let mut choices = Vec::with_capacity(weights.len());
        let mix = self.options.to.mix().filter(|_| formats.route.medium == Medium::Gguf);
        let wishes = match mix {
            Some(mix) => &mix.schemes(formats.subject).into_iter().map(Wish::Scheme).collect(),
            None => &formats.subject.wishes,
        };
        for (position, weight) in weights.iter().enumerate() {
            self.options.machine.monitor.check()?;
            let mut choice = self.choose_one(formats, weight, wishes.get(position).copied());
            if formats.route.medium == Medium::Gguf {
                choice = choice.and_then(|choice| gguf_types::settle(formats, weight, choice));
            }
            choices
                .push(choice.map_err(|error| weight.data.blame(error.in_tensor(weight.name())))?);
        }
        Ok(choices)
    }

    /// `wish` is the format that a mix or `--size` has chosen for `weight`.
    fn choose_one(
        &mut self,
        formats: &Formats,
        weight: &Weight,
        wish: Option<Wish>,
    ) -> Result<Choice> {
        let prefix = &formats.subject.prefix;
        let name = &[prefix, weight.name()].concat();
        // Every pattern is tried, so that each learns whether it matches anything.
        let matches = |glob: &mut Glob| glob.matches(name, prefix.len());
        let is_kept = self.keep.iter_mut().fold(false, |any, glob| matches(glob) | any);
        let set = self.set.iter_mut().map(matches).enumerate();
        let set = &Vec::from_iter(set.filter_map(|(index, is_match)| is_match.then_some(index)));

        let encoding = weight.data.encoding;
        let is_to_gguf = formats.route.medium == Medium::Gguf;
        let is_in_unknown_blocks =
            matches!(encoding, Encoding::Blocks(_)) && weight.scaling.is_none();
        let may_drop = !formats.is_picked();
        let drop = |reason| Ok(Choice::new(Action::Drop, Some(reason)));
        match () {
            _ if weight.scaling.is_some()
                && is_kept
                && (!is_to_gguf || formats.route.makes_gguf()) =>
            {
                Err(Error::option(message![
                    "it cannot stay scaled; narrow the ",
                    Flag::KEEP,
                    " pattern"
                ]))
            }
            _ if is_in_unknown_blocks && !(is_kept && is_to_gguf) => {
                let fault =
                    format!("{encoding} is not decoded; start from the model's bf16 or f16 file");
                Err(Error::unsupported(match is_to_gguf {
                    true => message![
                        fault,
                        ", or copy it with ",
                        Piece::Keep(vec![patterns::kind_of(name)])
                    ],
                    false => fault.into(),
                }))
            }
            _ if may_drop && convention::is_marker(name) => drop(Reason::Marker),
            _ if is_kept => Ok(self.overrule(set, Choice::copy(Reason::Kept))),
            _ if may_drop && formats.subject.is_scaled && convention::is_activation_scale(name) => {
                drop(Reason::ActivationScale)
            }
            _ if !weight.is_readable() => {
                Ok(self.overrule(set, Choice::copy(Reason::NotDecoded(encoding))))
            }
            _ if !weight.is_float() && !formats.route.input.is_one_array => {
                Ok(self.overrule(set, Choice::copy(Reason::NotFloat)))
            }
            _ => self.choose_float(formats, weight, wish, set),
        }
    }

    /// `set` holds the positions of the `--set` options that match. One whose format does not suit
    /// the tensor is treated as if it did not match.
    fn choose_float(
        &mut self,
        formats: &Formats,
        weight: &Weight,
        wish: Option<Wish>,
        set: &[usize],
    ) -> Result<Choice> {
        for &index in set.iter().rev() {
            let choice = match self.options.set[index].1 {
                Target::Plain(dtype) => {
                    let choice = formats.plain(weight, dtype, ChosenBy::Set)?;
                    choice.reason.map_or(Ok(choice), Err)
                }
                Target::Scaled(scheme) => formats.scaled(weight, scheme, true),
                Target::Mix(_) | Target::Size(_) => {
                    unreachable!("`option_checks` refuses these for a pattern")
                }
            };
            match choice {
                Ok(choice) => return Ok(Choice { set: Some(index), ..choice }),
                Err(reason) => self.fault(index, reason),
            }
        }
        let is_to_gguf = formats.route.medium == Medium::Gguf;
        match (self.options.to, wish) {
            (_, Some(Wish::Scheme(scheme))) | (Target::Scaled(scheme), None) => {
                formats.scaled(weight, scheme, false).or_else(|reason| formats.wide(weight, reason))
            }
            (Target::Plain(dtype), None) => formats.plain(weight, dtype, ChosenBy::To),
            (_, Some(Wish::Wide)) if !(is_to_gguf && weight.scaling.is_some()) => {
                // If the weight could have no scheme anyway, that is the more useful reason.
                let refusal =
                    formats.scaled(weight, formats.route.medium.usual_schemes()[1], false).err();
                formats.wide(weight, refusal.unwrap_or(Reason::Fits))
            }
            (_, Some(_)) | (Target::Size(_), None) => Ok(Choice::copy(Reason::Fits)),
            (Target::Mix(_), None) => unreachable!("`option_checks` refuses a mix outside GGUF"),
        }
    }

    fn overrule(&mut self, set: &[usize], choice: Choice) -> Choice {
        set.iter().zip(choice.reason.iter().cycle()).for_each(|(&set, &why)| self.fault(set, why));
        choice
    }

    /// Remembers why a `--set` was not followed.
    fn fault(&mut self, set: usize, reason: Reason) {
        let known = &mut self.set_faults[set];
        if !known.iter().any(|it| (it.rank(), it.loader()) == (reason.rank(), reason.loader())) {
            known.push(reason);
        }
    }

    /// Refuses the patterns that have no effect. One that a loader has changed for every tensor
    /// counts too, unless `is_needed` says that the output must serve that loader.
    pub fn check<'c>(
        &self,
        choices: impl Iterator<Item = &'c Choice>,
        is_needed: impl Fn(Loader) -> bool,
    ) -> std::result::Result<(), Refusal> {
        const UNMATCHED: &str = " matches no tensor; a pattern must match a whole name";
        let (mut is_followed, mut faults) = (vec![false; self.set.len()], self.set_faults.clone());
        for (set, choice) in choices.filter_map(|choice| Some((choice.set?, choice))) {
            match choice.reason.and_then(Reason::loader) {
                Some((loader, _)) if !is_needed(loader) => faults[set].extend(choice.reason),
                _ => is_followed[set] = true,
            }
        }
        let keep = self.keep.iter().enumerate().filter(|(_, glob)| !glob.has_matched);
        let keep = keep.map(|(index, glob)| {
            Refusal::of(Culprit::Keep(index), message![keep_option(glob.as_str()), UNMATCHED])
        });
        let set = (0..self.set.len()).filter(|&index| !is_followed[index]).map(|index| {
            // Prefer to blame a loader that the output need not serve, since it can be dropped.
            let may_go = |reason: &Reason| reason.loader().is_some_and(|(it, _)| !is_needed(it));
            let reason = faults[index].iter().copied().max_by_key(|it| (may_go(it), it.rank()));
            let fault = match reason {
                _ if !self.set[index].has_matched => UNMATCHED.into(),
                Some(reason) => format!(" changes no tensor ({reason})"),
                None => " changes no tensor, as a later one names them all again".into(),
            };
            let message = message![set_option(&self.options.set[index]), fault];
            Refusal::of(Culprit::Set(index), message).because(reason)
        });
        keep.chain(set).reduce(Refusal::and).map_or(Ok(()), Err)
    }
}

fn keep_option(pattern: &str) -> Piece {
    Piece::Keep(vec![pattern.into()])
}

fn set_option((pattern, to): &(String, Target)) -> Piece {
    Piece::set(vec![pattern.clone()], to)
}
