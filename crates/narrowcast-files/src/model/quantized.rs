//! A model as it is about to be written with some layers quantized, and what its config must say.

use std::collections::{BTreeSet, HashSet};

use narrowcast::Scheme;

use super::architectures::FUSED_NAMES;
use super::layers::{self, Architecture, Role};
use super::targets;
use crate::convention::compressed_tensors::{Declaration, Group};
use crate::convention::split_name;

/// Whether a config asks engines to quantize the inputs of FP8 layers too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// They are quantized to FP8, with scales found as the model runs.
    Dynamic,
    /// They stay in the model's type.
    None,
}

impl Activations {
    /// The name that the command and Python take.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dynamic => "dynamic",
            Self::None => "none",
        }
    }
}

impl std::str::FromStr for Activations {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        let mut all = [Self::Dynamic, Self::None].into_iter();
        all.find(|known| known.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            crate::Error::option(format!("unknown activations {name:?}; choose from dynamic, none"))
        })
    }
}

/// Whether a scheme's codes are FP8, one to a byte.
pub fn is_fp8(scheme: Scheme) -> bool {
    matches!(scheme, Scheme::Fp8Tensor | Scheme::Fp8Channel | Scheme::Fp8Block | Scheme::Mxfp8)
}

/// Whether loaders decode a scheme to bf16, whatever the model's type.
pub fn runs_in_bf16(scheme: Scheme) -> bool {
    matches!(scheme, Scheme::Mxfp8 | Scheme::Mxfp4 | Scheme::Nvfp4)
}

/// A module with a matrix called `weight`.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub module: &'a str,
    /// Its place among the model's weights.
    pub position: usize,
    pub role: Role,
    pub scheme: Option<Scheme>,
    /// Whether that is the scheme which the user chose for the model as a whole.
    pub is_usual: bool,
    pub columns: usize,
}

impl<'a> Layer<'a> {
    /// The layer that holds it, if it is an expert.
    pub fn mixture(&self) -> Option<&'a str> {
        layers::mixture_of(self.module)
    }
}

/// What a config must say beyond the layers' schemes.
#[derive(Default)]
pub struct Extras<'a> {
    /// The schemes whose layers' inputs are quantized too.
    pub with_activations: &'a [Scheme],
    pub has_fused_names: bool,
    /// The layers whose experts are stacked, and so stay unquantized.
    pub stacks: BTreeSet<&'a str>,
    /// Unquantized modules in other files.
    pub modules_beside: &'a [String],
}

pub struct QuantizedLayers<'a> {
    pub architecture: &'a Architecture,
    pub layers: Vec<Layer<'a>>,
    /// The schemes of the layers that are not experts, the most common first.
    pub dense_schemes: Vec<Scheme>,
    /// What the experts are in. `None` stands for those that are not quantized.
    pub expert_schemes: Vec<Option<Scheme>>,
}

impl<'a> QuantizedLayers<'a> {
    pub fn new(architecture: &'a Architecture, layers: Vec<Layer<'a>>) -> Self {
        let (mut dense_schemes, mut expert_schemes) = (Vec::new(), Vec::new());
        for layer in &layers {
            if layer.mixture().is_none() {
                dense_schemes.extend(layer.scheme.filter(|scheme| !dense_schemes.contains(scheme)));
            } else if !expert_schemes.contains(&layer.scheme) {
                expert_schemes.push(layer.scheme);
            }
        }
        let count = |scheme| layers.iter().filter(|layer| layer.scheme == Some(scheme)).count();
        dense_schemes.sort_by_cached_key(|&scheme| std::cmp::Reverse(count(scheme)));
        Self { architecture, layers, dense_schemes, expert_schemes }
    }

    /// Each scheme once, starting with the most common one among the dense layers.
    pub fn schemes(&self) -> impl Iterator<Item = Scheme> {
        let experts = self.expert_schemes.iter().flatten();
        let experts = experts.filter(|scheme| !self.dense_schemes.contains(scheme));
        self.dense_schemes.iter().chain(experts).copied()
    }

    /// transformers can decode weights while it loads them, and then every entry point and every
    /// class of layer works. But it has only one scheme for the experts and one for all else.
    pub fn decodes_on_load(&self) -> bool {
        self.dense_schemes.len() <= 1
    }

    pub fn declaration(&self, extras: &Extras) -> Declaration {
        // With one scheme, the class `Linear` stands for the fused layers too.
        let fused = match extras.has_fused_names && self.dense_schemes.len() > 1 {
            true => self.fused_layers(),
            false => Vec::new(),
        };
        let fused = fused.iter().map(|(module, first)| Layer { module, ..*first });
        let layers = Vec::from_iter(self.layers.iter().copied().chain(fused));
        let classes = Vec::from_iter(layers.iter().map(|layer| (layer.module, layer.scheme)));
        let endings = targets::own_endings(&classes);
        // Experts that are all alike have one pattern.
        let is_listed = |layer: &Layer| self.expert_schemes.len() > 1 || layer.mixture().is_none();
        let listed = |scheme: Option<Scheme>| {
            let all = layers.iter().zip(&endings).map(|(layer, ending)| (layer, *ending));
            all.filter(move |(layer, _)| layer.scheme == scheme && is_listed(layer))
        };

        let mut groups = Vec::<Group>::new();
        for scheme in self.schemes() {
            let is_first = groups.is_empty();
            let mut targets = Vec::new();
            if is_first {
                targets.push("Linear".into());
                targets
                    .extend(self.architecture.other_linear_class().map(|(_, class)| class.into()));
            } else if self.expert_schemes == [Some(scheme)] {
                targets.push(targets::EXPERTS.into());
            } else if self.expert_schemes.contains(&Some(scheme)) {
                targets.push(targets::NO_EXPERTS.into());
            }
            let named = || {
                listed(Some(scheme)).filter(|(layer, _)| !is_first || layer.role != Role::Linear)
            };
            targets.extend(targets::ending_in(named().filter_map(|(_, ending)| ending)));
            let unending = named().filter(|(_, ending)| ending.is_none());
            targets.extend(unending.map(|(layer, _)| targets::exactly(layer.module)));
            let dynamic_activations = extras.with_activations.contains(&scheme);
            groups.push(Group { scheme, targets, dynamic_activations });
        }
        if self.needs_empty_group() {
            let targets = vec![targets::NO_EXPERTS.into()];
            groups.push(Group { scheme: Scheme::Fp8Tensor, targets, dynamic_activations: false });
        }
        let mut ignore = self.ignore(&listed(None).collect::<Vec<_>>());
        if self.expert_schemes.iter().any(Option::is_some) {
            ignore.extend(extras.stacks.iter().map(|stack| targets::within(stack)));
        } else if !extras.stacks.is_empty() {
            ignore.push(targets::ALL_OF_THE_EXPERTS.into());
        }
        ignore.extend(extras.modules_beside.iter().map(|module| targets::exactly(module)));
        Declaration { groups, ignore, decode_on_load: self.decodes_on_load() }
    }

    /// The layers that an engine makes of several, each with the first of those.
    fn fused_layers(&self) -> Vec<(String, Layer<'a>)> {
        let own: HashSet<&str> = self.layers.iter().map(|layer| layer.module).collect();
        let fused = |layer: &Layer<'a>| {
            let (parent, name) = split_name(layer.module);
            let (_, fused) = FUSED_NAMES.iter().find(|(first, _)| *first == name)?;
            let module = format!("{parent}.{fused}");
            (layer.mixture().is_none() && !own.contains(&*module)).then_some((module, *layer))
        };
        self.layers.iter().filter_map(fused).collect()
    }

    /// Whether the config needs an FP8 group without layers. transformers passes each weight that
    /// it reshapes to the experts' decoder. The decoder of a packed scheme drops an unquantized
    /// weight, but the one for FP8 keeps it.
    fn needs_empty_group(&self) -> bool {
        let has_reshaped = self.expert_schemes == [None]
            || self.expert_schemes.is_empty() && self.architecture.has_reshaped_weights();
        has_reshaped && self.schemes().next().is_some_and(|scheme| !is_fp8(scheme))
    }

    /// An unquantized linear layer that is missing here loads as nonsense.
    fn ignore(&self, skipped: &[(&Layer, Option<&str>)]) -> Vec<String> {
        let quantized = || self.layers.iter().filter(|layer| layer.scheme.is_some());
        let optional = quantized().filter(|layer| layer.role != Role::Linear);
        let parts = optional.flat_map(|layer| layer.module.split('.'));
        let quantized_heads: HashSet<&str> = parts.filter(|part| layers::is_head(part)).collect();
        let skipped_modules = || skipped.iter().map(|(layer, _)| layer.module);

        let mut ignore =
            Vec::from_iter((!quantized_heads.contains("lm_head")).then(|| "lm_head".to_owned()));
        ignore
            .extend(skipped_modules().filter(|&module| module != "lm_head").map(targets::exactly));
        ignore.push(targets::heads(&quantized_heads));
        ignore.extend(targets::ending_in(skipped.iter().filter_map(|&(_, ending)| ending)));
        ignore.extend((self.expert_schemes == [None]).then(|| targets::EXPERTS.into()));

        // Loaded without its head, a model loses the first part of its modules' names.
        fn bare(module: &str) -> Option<&str> {
            Some(module.split_once('.')?.1)
        }
        let names = quantized().flat_map(|layer| [Some(layer.module), bare(layer.module)]);
        let taken: HashSet<&str> = names.flatten().collect();
        let aliases = skipped_modules().filter_map(bare);
        ignore.extend(aliases.filter(|alias| !taken.contains(alias)).map(|alias| {
            if alias.contains('.') { targets::exactly(alias) } else { targets::anchored(alias) }
        }));
        ignore
    }
}
