//! Chooses each tensor's format so that an output has the least error within a size.
//!
//! The plan is asked what each tensor would become under each of a few wishes, so patterns and
//! loaders have their say as always. `costs` puts a cost on each answer, and `allocate` picks.

mod allocate;
mod costs;
mod parse;

use std::collections::BTreeMap;

use narrowcast::{DType, Scheme};

use self::allocate::{Offer, allocate, smallest};
pub use self::parse::parse_size;
use super::Convert;
use super::gather::ConvertInput;
use super::plan::fates;
use super::write::tensor::Action;
use crate::command::convert::importance::Findings;
use crate::convention::Weight;
use crate::loader::Medium;
use crate::message::{Flag, Piece, message};
use crate::model::layers::{self, Fusion};
use crate::model::{Subject, Wish};
use crate::{Error, Result};

/// A wish for each weight of each of an input's models.
pub type Wishes = Vec<Vec<Wish>>;

/// The size of the whole output under some wishes.
pub type Measure<'a> = &'a dyn Fn(&Wishes) -> Result<u64>;

/// What each weight becomes under each wish that the plan does not refuse.
pub struct Ladder {
    wishes: Vec<Wish>,
    /// Indexed by model, weight and wish.
    actions: Vec<Vec<Vec<Action>>>,
    /// Weights that must have one format, each as its model and its position in that.
    sets: Vec<Vec<[usize; 2]>>,
    /// The size of the output under the smallest choice.
    least: u64,
}

pub fn uniform(input: &ConvertInput, wish: Wish) -> Wishes {
    input.subjects.iter().map(|subject| vec![wish; subject.weights.len()]).collect()
}

impl Ladder {
    /// Refuses a `size` that cannot be reached.
    pub fn new(
        options: &Convert,
        input: &mut ConvertInput,
        size: u64,
        measure: Measure,
    ) -> Result<Self> {
        let schemes = input.route.medium.ladder().iter().copied().map(Wish::Scheme);
        let mut ladder =
            Self { wishes: Vec::new(), actions: Vec::new(), sets: sets(input), least: 0 };
        ladder
            .actions
            .extend(input.subjects.iter().map(|subject| vec![Vec::new(); subject.weights.len()]));
        let mut refusal = None;
        for wish in schemes.chain([Wish::Wide]) {
            input.wish(&uniform(input, wish));
            match fates::decide(options, input) {
                Ok(fates) => {
                    let choices = fates.models.into_iter().flat_map(|model| model.choices);
                    ladder
                        .actions
                        .iter_mut()
                        .flatten()
                        .zip(choices)
                        .for_each(|(own, choice)| own.push(choice.action));
                    ladder.wishes.push(wish);
                }
                Err(cause) => refusal = Some(cause),
            }
        }
        if let Some(refusal) = refusal.filter(|_| ladder.wishes.is_empty()) {
            return Err(refusal.explain(options, input));
        }
        ladder.least =
            measure(&ladder.wishes(input, &smallest(&ladder.offers(input, &|_, _| 0.0))))?;
        match ladder.least > size {
            true => Err(too_small(size, ladder.least)),
            false => Ok(ladder),
        }
    }

    /// The positions of a model's weights that may be quantized.
    pub fn quantized(&self, model: usize) -> impl Iterator<Item = usize> {
        let is_quantized =
            |actions: &Vec<Action>| actions.iter().any(|action| action.scheme().is_some());
        (0..)
            .zip(&self.actions[model])
            .filter_map(move |(position, own)| is_quantized(own).then_some(position))
    }

    /// The best wishes within `size`.
    pub fn choose(
        &self,
        options: &Convert,
        input: &ConvertInput,
        findings: &[Findings],
        size: u64,
        measure: Measure,
    ) -> Result<Wishes> {
        let mut costs = Vec::new();
        for ((subject, findings), actions) in input.subjects.iter().zip(findings).zip(&self.actions)
        {
            costs.push(costs::costs(subject, findings, actions, &options.machine)?);
        }
        let offers = self.offers(input, &|[model, position], wish| costs[model][position][wish]);
        let (mut spare, mut margin) = (size - self.least, 1);
        // Padding, a config and a loader's changes add bytes that only the whole output shows.
        loop {
            let wishes = self.wishes(input, &allocate(&offers, spare));
            match measure(&wishes)?.checked_sub(size) {
                None | Some(0) => return Ok(wishes),
                Some(excess) if spare == 0 => return Err(too_small(size, size + excess)),
                Some(excess) => {
                    spare = spare.saturating_sub(excess.min(size / 500).max(margin));
                    margin *= 2;
                    margin = margin.max(excess.min(size / 500));
                }
            }
        }
    }

    /// For each set, an offer for each wish.
    fn offers(
        &self,
        input: &ConvertInput,
        cost: &dyn Fn([usize; 2], usize) -> f64,
    ) -> Vec<Vec<Offer>> {
        let offer = |set: &[[usize; 2]], wish: usize| {
            let each = set.iter().map(|&place @ [model, position]| {
                let (subject, action) =
                    (&input.subjects[model], self.actions[model][position][wish]);
                (
                    bytes(input.route.medium, subject, &subject.weights[position], action),
                    cost(place, wish),
                )
            });
            let (bytes, cost) = each.fold((0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
            Offer { bytes, cost }
        };
        self.sets
            .iter()
            .map(|set| (0..self.wishes.len()).map(|wish| offer(set, wish)).collect())
            .collect()
    }

    fn wishes(&self, input: &ConvertInput, chosen: &[usize]) -> Wishes {
        let mut wishes = uniform(input, Wish::Wide);
        for (set, &chosen) in self.sets.iter().zip(chosen) {
            for &[model, position] in set {
                // Wish for the scheme that the weight will get, so that the report notes no
                // fallback.
                let granted = self.actions[model][position][chosen].scheme().map(Wish::Scheme);
                wishes[model][position] = granted.unwrap_or(self.wishes[chosen]);
            }
        }
        wishes
    }
}

fn too_small(size: u64, least: u64) -> Error {
    let fault = format!("the output cannot be as small as {size} bytes; the smallest is ");
    Error::option(message![fault, Piece::Number(Flag::SIZE, least)])
}

fn bytes(medium: Medium, subject: &Subject, weight: &Weight, action: Action) -> u64 {
    let in_scheme = |scheme: Scheme| {
        medium.bytes(weight.shape(), scheme, subject.stated_type.unwrap_or(DType::F32))
    };
    match action {
        Action::Drop => 0,
        Action::Copy => weight.bytes(),
        Action::Cast(dtype, _) => weight.len() as u64 * u64::from(dtype.bits()) / 8,
        Action::Quantize(scheme) => in_scheme(scheme).unwrap_or(weight.bytes()),
    }
}

/// In a folder, loaders want one format for the layers that they fuse, and one for all experts.
fn sets(input: &ConvertInput) -> Vec<Vec<[usize; 2]>> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for (model, subject) in input.subjects.iter().enumerate() {
        let fusion = Fusion::new(subject.weights.iter().filter_map(layers::module_of));
        for (position, weight) in subject.weights.iter().enumerate() {
            let module = layers::module_of(weight).filter(|_| input.route.is_folder());
            let shared = module
                .and_then(|it| layers::mixture_of(it).map(|_| ("", "experts")).or(fusion.key(it)));
            sets.entry((model, shared.unwrap_or((weight.name(), ""))))
                .or_default()
                .push([model, position]);
        }
    }
    sets.into_values().collect()
}
