//! What several weights have in common: the amax that sets a scale, and random bits.

use std::collections::HashMap;
use std::path::PathBuf;

use narrowcast::Scheme;

use super::choice::Choice;
use crate::command::convert::write::tensor::Amax;
use crate::convention::Weight;
use crate::loader::{Loader, Medium, Why};
use crate::model::Subject;
use crate::model::layers::{self, Fusion};

/// Where each weight's amax comes from. Also gives the loader, if any, for whose sake some global
/// scales are 1.
pub fn amaxes(
    subject: &Subject,
    choices: &[Choice],
    medium: Medium,
    loaders: &[Loader],
) -> (Vec<Amax>, Option<(Loader, Why)>) {
    let has_global_scale = |choice: &Choice| choice.scheme().is_some_and(Scheme::has_global_scale);
    let all = subject.weights.iter().zip(choices);
    let scaled = all.clone().filter(|(_, choice)| has_global_scale(choice));
    let fusion = Fusion::new(scaled.filter_map(|(weight, _)| layers::module_of(weight)));
    let (mut groups, mut cause) = (HashMap::new(), None);
    let amax = |((weight, choice), own): ((_, &Choice), u32)| {
        if !has_global_scale(choice) {
            let needs_amax = choice.scheme().is_some_and(Scheme::needs_amax);
            return if needs_amax { Amax::OfGroup(own) } else { Amax::Unused };
        }
        let ignores =
            |&it: &Loader| Some((it, (it.rules().ignores_global_scale)(subject, weight)?));
        if let Some(found) = loaders.iter().find_map(ignores) {
            cause = Some(found);
            return Amax::ForUnitScale;
        }
        // Weights that an engine fuses share one.
        let module = layers::module_of(weight).filter(|_| medium == Medium::Folder);
        let key = module.and_then(|module| fusion.key(module));
        Amax::OfGroup(key.map_or(own, |key| *groups.entry(key).or_insert(own)))
    };
    (all.zip(0..).map(amax).collect(), cause)
}

/// For each file, the weights in other files that share a scale with one of its own.
pub fn guests(weights: &[Weight], amaxes: &[Amax]) -> HashMap<PathBuf, Vec<(u32, Weight)>> {
    let members =
        weights.iter().zip(amaxes).filter_map(|(weight, amax)| Some((amax.group()?, weight)));
    let mut members = Vec::from_iter(members);
    members.sort_by_key(|&(group, _)| group);
    let mut guests = HashMap::<PathBuf, Vec<_>>::new();
    for group in members.chunk_by(|a, b| a.0 == b.0) {
        // Weights are in the order of their files.
        let files = group.chunk_by(|a, b| a.1.data.file == b.1.data.file);
        for hosts in files.filter(|hosts| hosts.len() < group.len()) {
            let file = &hosts[0].1.data.file;
            let others = group.iter().filter(|(_, weight)| weight.data.file != *file);
            guests
                .entry(file.to_path_buf())
                .or_default()
                .extend(others.map(|&(group, weight)| (group, weight.clone())));
        }
    }
    guests
}

/// For each weight, the name of an earlier one that is the very same numbers, as tied weights are.
/// Those must be rounded alike to stay tied.
pub fn twins(weights: &[Weight]) -> Vec<Option<Box<str>>> {
    let mut twins = Vec::with_capacity(weights.len());
    // Weights are in the order of their bytes.
    let start = |weight: &Weight| weight.data.position();
    for neighbours in weights.chunk_by(|a, b| start(a) == start(b) && a.data.file == b.data.file) {
        let mut firsts = HashMap::new();
        twins.extend(neighbours.iter().map(|Weight { data, .. }| {
            if neighbours.len() == 1 {
                return None;
            }
            let first = *firsts.entry((&data.shape, &data.strides)).or_insert(&data.name);
            (*first != data.name).then(|| first.as_str().into())
        }));
    }
    twins
}
