//! What a model's layers are, told from their names. A name that is not known is never taken for
//! a linear layer's.

use std::collections::HashSet;

use super::architectures::*;
use crate::convention::{Weight, split_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Linear,
    /// A linear layer that gets fewer than 8 bits only on request, for this reason.
    Sensitive(&'static str),
    /// It is quantized only on request, for this reason.
    Optional(&'static str),
    /// It is never quantized, for this reason.
    Protected(&'static str),
    Unknown,
}

/// The module of a tensor that may be a linear layer's weight.
pub fn module_of(weight: &Weight) -> Option<&str> {
    weight.name().strip_suffix(".weight").filter(|_| weight.shape().len() == 2)
}

fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `module` ends with the whole parts of `ending`.
fn ends_with(module: &str, ending: &str) -> bool {
    module.strip_suffix(ending).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

pub fn is_head(part: &str) -> bool {
    HEADS.contains(&part) || part.ends_with("_head")
}

pub fn is_embedding(module: &str) -> bool {
    module.split('.').any(|part| part.contains("embed") || EMBEDDINGS.contains(&part))
}

/// The layer that holds a module, if that is one of its numbered experts: `P.experts` of
/// `P.experts.7.up_proj`.
pub fn mixture_of(module: &str) -> Option<&str> {
    let (mixture, number) = module.rsplit_once('.')?.0.rsplit_once('.')?;
    (is_number(number) && ends_with(mixture, "experts")).then_some(mixture)
}

/// The layer of a tensor that holds a matrix for each expert: `P.experts` of `P.experts.down_proj`.
pub fn stack_of(weight: &Weight) -> Option<&str> {
    let (name, mark) = (weight.name(), "experts.");
    let end = name.rfind(mark)? + mark.len() - 1;
    (weight.shape().len() == 3).then(|| &name[..end])
}

pub fn needs_f32(weight: &Weight) -> bool {
    module_of(weight).is_none() && NEED_F32.iter().any(|part| weight.name().contains(part))
}

/// Whether an engine may fuse a module with others whose rows come after its own.
pub fn may_lead(module: &str) -> bool {
    let name = split_name(module).1;
    name != "kv_a_proj_with_mqa" && FUSED.iter().any(|set| set.contains(&name))
}

/// A model, by the `model_type`s in its config.
#[derive(Debug, Default)]
pub struct Architecture {
    types: HashSet<String>,
    /// The endings of the linear layers that its loader reshapes, if that reshapes any weight.
    reshaped: Option<Vec<&'static str>>,
}

impl Architecture {
    pub fn new(types: impl IntoIterator<Item = String>) -> Self {
        let mut architecture = Self { types: types.into_iter().collect(), reshaped: None };
        for &(types, endings) in RESHAPED {
            if architecture.among(types).is_some() {
                architecture.reshaped.get_or_insert_default().extend(endings);
            }
        }
        architecture
    }

    pub fn is_named(&self) -> bool {
        !self.types.is_empty()
    }

    /// The first of `types` that the model or a part of it has.
    pub fn among(&self, types: &[&'static str]) -> Option<&'static str> {
        types.iter().copied().find(|&name| self.types.contains(name))
    }

    pub fn has_reshaped_weights(&self) -> bool {
        self.reshaped.is_some()
    }

    /// The model's type and the class of its linear layers, if that is not `Linear`.
    pub fn other_linear_class(&self) -> Option<(&'static str, &'static str)> {
        OTHER_LINEAR_CLASSES.iter().copied().find(|(name, _)| self.types.contains(*name))
    }

    pub fn role(&self, module: &str) -> Role {
        let has_part = |is_it: &dyn Fn(&str) -> bool| module.split('.').any(is_it);
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| ends_with(module, ending));
        if has_part(&|part| part == "router") || ends_in(ROUTERS) {
            Role::Protected("a router")
        } else if ends_in(&["wo"]) {
            Role::Protected("T5 needs wo unquantized")
        } else if self.reshaped.as_deref().is_some_and(ends_in) {
            Role::Protected("transformers reshapes it while loading")
        } else if has_part(&|part| part == "pooler") {
            Role::Optional("a pooler")
        } else if has_part(&is_head) || module == "output" {
            Role::Optional("an output head")
        } else if is_embedding(module) {
            Role::Optional("an embedding")
        } else if has_part(&|part| UNQUANTIZED_IN_ENGINES.contains(&part)) {
            Role::Optional("engines build it unquantized")
        } else if is_linear(module) {
            Role::Linear
        } else {
            Role::Unknown
        }
    }
}

fn has_word(name: &str, known: &[&str]) -> bool {
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.any(|word| known.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

fn is_linear(module: &str) -> bool {
    let mut upwards = module.rsplit('.').skip_while(|part| is_number(part));
    let Some(name) = upwards.next() else { return false };
    let is_listed = || {
        LINEAR_IN_BLOCKS.iter().chain(FUSED.iter().copied().flatten()).any(|&known| known == name)
    };
    let is_in_block = upwards.any(|part| part.ends_with(|c: char| c.is_ascii_digit()));
    has_word(name, LINEAR_WORDS) && !has_word(name, TABLE_WORDS) || is_in_block && is_listed()
}

/// Tells which of a model's modules an engine fuses.
pub struct Fusion<'a>(HashSet<(&'a str, &'a str)>);

impl<'a> Fusion<'a> {
    pub fn new(modules: impl Iterator<Item = &'a str>) -> Self {
        let leads = |&(_, name): &(&str, &str)| FUSED.iter().any(|set| set[0] == name);
        Self(modules.map(split_name).filter(leads).collect())
    }

    /// The parent of a module that may be fused, and the first name of its set.
    pub fn key(&self, module: &'a str) -> Option<(&'a str, &'static str)> {
        let (parent, name) = split_name(module);
        let sets = || FUSED.iter().filter(|set| set.contains(&name));
        let set = sets().find(|set| self.0.contains(&(parent, set[0]))).or_else(|| sets().next());
        Some((parent, set?[0]))
    }
}

/// A name with `*` for each number between dots or underscores, and for a number that ends it.
/// Tensors that differ only in such numbers are of one kind.
pub fn without_numbers(name: &str) -> String {
    const SEPARATORS: [char; 2] = ['.', '_'];
    let is_digit = |c: char| c.is_ascii_digit();
    let stem = name.trim_end_matches(is_digit);
    let parts = stem.split_inclusive(SEPARATORS).flat_map(|part| {
        let rest = part.trim_start_matches(is_digit);
        if rest.len() < part.len() && rest.starts_with(SEPARATORS) {
            ["*", rest]
        } else {
            ["", part]
        }
    });
    parts.chain((stem.len() < name.len()).then_some("*")).collect()
}
