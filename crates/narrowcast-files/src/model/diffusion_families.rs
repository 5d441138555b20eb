//! The diffusion models that are written as GGUF, told by a tensor that only their family has.

use std::collections::HashSet;

use super::diffusion;
use crate::convention::Weight;

#[derive(Debug)]
pub struct DiffusionFamily {
    /// What `general.architecture` says.
    pub architecture: &'static str,
    mark: &'static str,
    /// Whether ComfyUI-GGUF knows the architecture, with these names of tensors.
    pub is_for_comfyui: bool,
    /// Whether diffusers loads a single file with these names.
    pub is_for_diffusers: bool,
}

const fn family(
    architecture: &'static str,
    mark: &'static str,
    [is_for_comfyui, is_for_diffusers]: [bool; 2],
) -> DiffusionFamily {
    DiffusionFamily { architecture, mark, is_for_comfyui, is_for_diffusers }
}

const BOTH: [bool; 2] = [true, true];
const COMFYUI: [bool; 2] = [true, false];
const DIFFUSERS: [bool; 2] = [false, true];
const NEITHER: [bool; 2] = [false, false];

/// The first that matches counts.
const FAMILIES: &[DiffusionFamily] = &[
    family("hyvid", "txt_in.individual_token_refiner.blocks.0.norm1.weight", COMFYUI),
    family("hyvid", "context_embedder.token_refiner.refiner_blocks.0.norm1.weight", DIFFUSERS),
    family("flux", "single_blocks.0.linear1.weight", BOTH),
    family("flux", "single_transformer_blocks.0.proj_mlp.weight", DIFFUSERS),
    family("qwen_image", "transformer_blocks.0.img_mod.1.weight", BOTH),
    family("sd3", "joint_blocks.0.x_block.attn.qkv.weight", BOTH),
    family("sd3", "transformer_blocks.0.norm1_context.linear.weight", DIFFUSERS),
    family("wan", "head.modulation", BOTH),
    family("wan", "condition_embedder.time_proj.weight", DIFFUSERS),
    family("hidream", "double_stream_blocks.0.block.adaLN_modulation.1.weight", BOTH),
    family("aura", "double_layers.0.modX.1.weight", BOTH),
    family("aura", "joint_transformer_blocks.0.ff.linear_1.weight", DIFFUSERS),
    family("ltxv", "patchify_proj.weight", COMFYUI),
    family("lumina2", "context_refiner.0.attention.qkv.weight", COMFYUI),
    family("sdxl", "label_emb.0.0.weight", BOTH),
    family("sdxl", "add_embedding.linear_1.weight", DIFFUSERS),
    family("sd1", "input_blocks.1.1.transformer_blocks.0.attn1.to_q.weight", BOTH),
    family("sd1", "down_blocks.0.attentions.0.transformer_blocks.0.attn1.to_q.weight", DIFFUSERS),
    family("stable_cascade", "clip_txt_pooled_mapper.weight", DIFFUSERS),
    family("kandinsky5", "visual_embeddings.in_layer.weight", NEITHER),
];

/// What a file with several parts puts before the names of its diffusion model's tensors.
const PREFIX: &str = "model.diffusion_model.";
/// A ControlNet copies the blocks of the model that it steers.
const CONTROLNETS: [&str; 2] = ["controlnet_", "input_hint_block."];

pub fn of(weights: &[Weight]) -> Option<&'static DiffusionFamily> {
    let names = weights.iter().map(|weight| weight.name().trim_start_matches(PREFIX));
    if names.clone().any(|name| CONTROLNETS.iter().any(|start| name.starts_with(start))) {
        return None;
    }
    let marks: HashSet<_> = FAMILIES.iter().map(|family| family.mark).collect();
    let found: HashSet<_> = names.filter(|name| marks.contains(name)).collect();
    FAMILIES.iter().find(|family| found.contains(family.mark))
}

pub fn names() -> String {
    let mut names = Vec::from_iter(FAMILIES.iter().map(|family| family.architecture));
    names.dedup();
    names.join(", ")
}

/// Whether a tensor belongs to a VAE or a text encoder, which loaders take from other files.
pub fn is_other_part(name: &str) -> bool {
    !name.starts_with(PREFIX) && name.split('.').next().is_some_and(diffusion::is_bundled)
}
