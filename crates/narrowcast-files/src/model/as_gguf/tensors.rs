//! Gives a language model's weights GGUF's names and order of rows, and stacks its experts.

use std::collections::BTreeMap;

use super::beyond;
use super::families::Layer;
use super::settings::ModelSettings;
use crate::convention::{self, Weight};
use crate::{Error, Result};

/// The weights that have no place yet, by their names.
struct Unplaced<'a> {
    weights: BTreeMap<String, Weight>,
    settings: &'a ModelSettings,
}

/// Refuses a model with more, fewer or other tensors than its config describes.
pub fn arrange(settings: &ModelSettings, weights: Vec<Weight>) -> Result<Vec<Weight>> {
    let is_needless = |name: &str| {
        name.ends_with("rotary_emb.inv_freq")
            || convention::is_marker(name)
            || convention::is_activation_scale(name)
    };
    let weights = weights.into_iter().filter(|weight| !is_needless(weight.name()));
    let weights = weights.map(|weight| (weight.name().to_owned(), weight)).collect();
    let mut unplaced = Unplaced { weights, settings };

    let table = [settings.vocabulary, settings.width];
    let embedding = unplaced.take("model.embed_tokens.weight", &table)?;
    let head = match settings.is_tied && !unplaced.weights.contains_key("lm_head.weight") {
        true => None,
        false => Some(unplaced.take("lm_head.weight", &table)?),
    };
    // PyTorch's files name a tied tensor twice.
    let place =
        |Weight { data, .. }: &Weight| (data.file.clone(), data.position(), data.strides.clone());
    let head = head.filter(|head| place(head) != place(&embedding));
    let file = embedding.data.file.clone();

    let mut placed = vec![embedding.renamed("token_embd.weight".into())];
    for block in 0..settings.blocks {
        unplaced.split_fused_experts(block)?;
        for layer in settings.family.layers.iter().copied().flatten() {
            placed.extend(unplaced.take_layer(block, layer)?);
        }
    }
    let norm = unplaced.take("model.norm.weight", &[settings.width])?;
    placed.push(norm.renamed("output_norm.weight".into()));
    placed.extend(head.map(|head| head.renamed("output.weight".into())));
    if let Some(divisors) = settings.rope.divisors(settings.head) {
        placed.push(Weight::computed("rope_freqs.weight", divisors, file)?);
    }
    match unplaced.weights.values().next() {
        Some(stray) => {
            let cause = format!("the config describes a {} without it", settings.family.class);
            Err(stray.data.blame(beyond(cause)))
        }
        None => Ok(placed),
    }
}

impl Unplaced<'_> {
    fn take(&mut self, name: &str, shape: &[usize]) -> Result<Weight> {
        let weight = self.weights.remove(name).ok_or_else(|| {
            let fault = "the config calls for it, but it is missing; download the whole model";
            Error::malformed(fault).in_tensor(name)
        })?;
        let fault = if weight.shape() != shape {
            format!("its shape is {:?}, and by the config {shape:?}", weight.shape())
        } else if !weight.is_float() || weight.scaling.is_none() && weight.data.encoding.bits() < 8
        {
            format!("it is in {} without a scale", weight.format())
        } else {
            return Ok(weight);
        };
        Err(weight.data.blame(Error::malformed(format!("{fault}; download the model again"))))
    }

    /// Its weight, and its bias if it has one.
    fn take_layer(&mut self, block: usize, &(theirs, ours, axes): &Layer) -> Result<Vec<Weight>> {
        let settings = self.settings;
        let shape = Vec::from_iter(axes.iter().map(|&axis| settings.length(axis)));
        let module = format!("model.layers.{block}.{theirs}");
        let bias = settings.biased.contains(&ours).then(|| ("bias", &shape[..1]));
        let parts = [("weight", &shape[..])].into_iter().chain(bias).map(|(part, shape)| {
            let mut weight = match module.contains('#') {
                true => self.take_experts(&module, shape)?,
                false => self.take(&format!("{module}.{part}"), shape)?,
            };
            if settings.family.interleaves && matches!(ours, "attn_q" | "attn_k") {
                weight = weight.interleaved(settings.head);
            }
            Ok(weight.renamed(format!("blk.{block}.{ours}.{part}")))
        });
        parts.collect()
    }

    fn take_experts(&mut self, module: &str, shape: &[usize]) -> Result<Weight> {
        let (count, stack) = (self.settings.experts, module.replace(".#", ""));
        if self.weights.contains_key(&stack) {
            return self.take(&stack, &[&[count], shape].concat());
        }
        let names = (0..count).map(|expert| module.replace('#', &expert.to_string()) + ".weight");
        let experts = names.map(|name| self.take(&name, shape)).collect::<Result<Vec<_>>>()?;
        let form = |it: &Weight| {
            (it.data.encoding, it.scaling.as_ref().map(|own| (own.scheme, own.arrangement)))
        };
        match experts.iter().find(|expert| form(expert) != form(&experts[0])) {
            Some(odd) => Err(odd.data.blame(Error::unsupported(
                "its format is not that of the layer's other experts; convert the folder to bf16 first",
            ))),
            None => Ok(Weight::stacked(experts)),
        }
    }

    /// transformers can save all experts' gate and up projections as one tensor.
    fn split_fused_experts(&mut self, block: usize) -> Result<()> {
        let name = |layer| format!("model.layers.{block}.mlp.experts.{layer}");
        if self.weights.contains_key(&name("gate_up_proj")) {
            let rows = 2 * self.settings.length(super::families::Axis::ExpertFeed);
            let shape = [self.settings.experts, rows, self.settings.width];
            let halves = self.take(&name("gate_up_proj"), &shape)?.halves();
            self.weights.extend(["gate_proj", "up_proj"].map(name).into_iter().zip(halves));
        }
        Ok(())
    }
}
