//! ComfyUI, and for GGUF its extension ComfyUI-GGUF. This is read from their source.

use narrowcast::Scheme;

use super::{Case, Medium, Objection, Rules, Why};
use crate::convention::schemes::is_fp4;
use crate::model::layers::Role;
use crate::model::{Subject, diffusion};

pub const RULES: Rules = Rules {
    name: "comfyui",
    media: &[Medium::File, Medium::Gguf],
    rejects,
    objects,
    ..Rules::NONE
};

const RENAMES: Why = "renames layers that have diffusers' names, and then loses their scales";
const CONTROLNET: Why = "ignores the scales of a ControlNet";

/// Models whose scales ComfyUI ignores. Each has a tensor with all of these parts in its name.
const UNSCALED: &[(&[&str], Why)] = &[
    (&["controlnet_"], CONTROLNET),
    (&["control_model."], CONTROLNET),
    (&["input_hint_block."], CONTROLNET),
    (&["control_layers."], CONTROLNET),
    (&["decoder.up_blocks."], "ignores the scales of a VAE"),
    (&["transformer_blocks.", ".norm1_context."], RENAMES),
    (&["transformer_blocks.", "down_blocks."], RENAMES),
    (&["single_transformer_blocks."], RENAMES),
    (&["noise_refiner.", ".attention.to_k."], RENAMES),
    (&["pos_embed.proj."], RENAMES),
];

/// The endings of the layers whose number of columns ComfyUI reads to recognise a model.
const MEASURED: &[&str] = &[
    "transformer_blocks.0.attn2.to_k",
    "transformer.layers.0.self_attn.to_qkv",
    "transformer.layers.0.to_local_embed.0",
    "down_blocks.1.0.channelwise.0",
    "blocks.0.norm1.linear",
    "block.23.layer.1.DenseReluDense.wi_1",
];

fn rejects(subject: &Subject, medium: Medium) -> Option<Why> {
    if medium == Medium::Gguf {
        return (!subject.diffusion.is_some_and(|family| family.is_for_comfyui))
            .then_some("loads no GGUF file of this model, or not with these names of tensors");
    }
    // A bundled part stays unquantized, whatever it is.
    let names = subject.weights.iter().map(|weight| weight.name());
    let names = Vec::from_iter(names.filter(|name| !diffusion::is_bundled(name)));
    let has =
        |parts: &[&str]| names.iter().any(|name| parts.iter().all(|part| name.contains(part)));
    let unscaled = UNSCALED.iter().find(|(parts, _)| has(parts)).map(|&(_, why)| why);
    let is_small_t5 =
        || names.iter().any(|name| name.starts_with("encoder.block.")) && !is_xxl(subject);
    unscaled.or_else(|| is_small_t5().then_some("ignores the scales of every T5 but XXL"))
}

fn is_xxl(subject: &Subject) -> bool {
    const GATED_ROWS: usize = 10240;
    let last =
        |layer| subject.find(&format!("encoder.block.23.layer.1.DenseReluDense.{layer}.weight"));
    last("wi").is_some()
        || last("wi_1").is_some_and(|gate| gate.shape().first() == Some(&GATED_ROWS))
}

fn objects(case: &Case) -> Option<Objection> {
    if case.medium == Medium::Gguf {
        return objects_in_gguf(case);
    }
    let is_measured = || {
        matches!(case.role, Role::Optional(_))
            || MEASURED.iter().any(|ending| case.module().ends_with(ending))
    };
    if is_fp4(case.scheme) && is_measured() {
        let why = "tells the model by a weight's columns, which FP4 would halve";
        return Objection::rather(Scheme::Fp8Tensor, why);
    }
    objects_to_padding(case)
}

pub fn objects_in_gguf(case: &Case) -> Option<Objection> {
    Objection::plain("has no FP4 among its types for GGUF").filter(|_| is_fp4(case.scheme))
}

/// Its kernels pad a weight to whole groups along both axes, and expect the file to have done so.
pub fn objects_to_padding(case: &Case) -> Option<Objection> {
    let is_padded = matches!(case.scheme, Scheme::Mxfp8 | Scheme::Nvfp4)
        && !case.weight.shape()[0].is_multiple_of(case.scheme.group()?);
    Objection::rather(Scheme::Fp8Tensor, "would pad a weight's rows").filter(|_| is_padded)
}
