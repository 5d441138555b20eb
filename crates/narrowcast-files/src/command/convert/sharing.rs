//! What several weights have in common: the amax that sets a scale, and random bits.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use narrowcast::Scheme;

use super::step::{Action, Amax};
use crate::layout::Weight;
use crate::model::layers::{self, Fusion};
use crate::model::llama_cpp;

/// Whose weights have a global scale of their own choosing.
pub enum GlobalScales<'a> {
    /// Weights that an engine fuses share one. transformers drops that of an expert.
    Fused {
        for_experts: bool,
    },
    /// Those for which llama.cpp applies one, in a model of this architecture.
    LlamaCpp(&'a str),
    All,
}

pub fn amaxes(weights: &[Weight], actions: &[Action], rule: GlobalScales) -> Vec<Amax> {
    let has_global_scale = |action: &Action| action.scheme().is_some_and(Scheme::has_global_scale);
    let scaled = || weights.iter().zip(actions).filter(|(_, action)| has_global_scale(action));
    let fusion = Fusion::new(scaled().filter_map(|(weight, _)| layers::module_of(weight)));
    let names: HashSet<&str> = match rule {
        GlobalScales::LlamaCpp(_) => weights.iter().map(Weight::name).collect(),
        _ => HashSet::new(),
    };
    let mut groups = HashMap::new();
    let amax =
        |((weight, action), own): ((_, &Action), u32)| match (&rule, layers::module_of(weight)) {
            _ if !action.scheme().is_some_and(Scheme::needs_amax) => Amax::Unused,
            _ if !has_global_scale(action) => Amax::OfGroup(own),
            (GlobalScales::Fused { for_experts }, Some(module)) => {
                match *for_experts || layers::mixture_of(module).is_none() {
                    true => Amax::OfGroup(*groups.entry(fusion.key(module)).or_insert(own)),
                    false => Amax::ForUnitScale,
                }
            }
            (GlobalScales::LlamaCpp(architecture), _)
                if !llama_cpp::applies_scale(architecture, weight.name(), |name| {
                    names.contains(name)
                }) =>
            {
                Amax::ForUnitScale
            }
            _ => Amax::OfGroup(own),
        };
    weights.iter().zip(actions).zip(0..).map(amax).collect()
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
