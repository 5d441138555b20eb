//! diffusers. It loads a pipeline's text encoders through transformers, and single files through
//! ComfyUI's kernels. This was run with 0.44.

use super::{Case, Medium, Objection, Rules, Why, comfyui, transformers};
use crate::model::Subject;

pub const RULES: Rules = Rules {
    name: "diffusers",
    media: &[Medium::Folder, Medium::File, Medium::Gguf],
    rejects,
    objects,
    needs_f32,
    reads_bare_fp8: false,
    ..transformers::RULES
};

/// The starts of the classes that have `from_single_file`, and linear layers in blocks.
#[rustfmt::skip]
const SINGLE_FILE_CLASSES: &[&str] = &[
    "AuraFlowTransformer", "ChromaTransformer", "ChronoEditTransformer", "ControlNetModel",
    "CosmosTransformer", "ErnieImageTransformer", "Flux2Transformer", "Flux3Transformer",
    "FluxTransformer", "HiDreamImageTransformer", "HunyuanVideoTransformer",
    "Ideogram46Transformer", "Krea2Transformer", "LTX2VideoTransformer", "LTXVideoTransformer",
    "Lumina2Transformer", "MiniMaxH3Transformer", "MochiTransformer", "MotifVideoTransformer",
    "QwenImage21Transformer", "QwenImageTransformer", "SD3Transformer", "SanaTransformer",
    "SkyReelsV2Transformer", "StableCascadeUNet", "UNet2DConditionModel", "WanAnimate",
    "WanTransformer", "WanVACETransformer", "ZImageControlNet", "ZImageTransformer",
];
/// The starts of the names of a text encoder's layers.
const TEXT_ENCODERS: [&str; 2] = ["encoder.block.", "model.layers."];

fn rejects(subject: &Subject, medium: Medium) -> Option<Why> {
    let is_text = |name: &str| TEXT_ENCODERS.iter().any(|start| name.starts_with(start));
    match (medium, &subject.diffusers_class) {
        (Medium::Folder, None) if subject.architecture.is_named() => {
            (transformers::RULES.rejects)(subject, medium)
        }
        (Medium::Folder, _) => Some("loads scales from a single file, and not from a folder"),
        (Medium::Gguf, _) if !subject.diffusion.is_some_and(|family| family.is_for_diffusers) => {
            Some("is not known to load a GGUF file of this model")
        }
        (_, Some(class)) => (!SINGLE_FILE_CLASSES.iter().any(|start| class.starts_with(start)))
            .then_some("loads no single file of this model's class"),
        (_, None) => (subject.weights.iter().any(|weight| is_text(weight.name())))
            .then_some("loads no single file of a text encoder"),
    }
}

fn objects(case: &Case) -> Option<Objection> {
    match case.medium {
        Medium::Folder => (transformers::RULES.objects)(case),
        Medium::File => comfyui::objects_to_padding(case),
        Medium::Gguf => comfyui::objects_in_gguf(case),
    }
}

fn needs_f32(subject: &Subject) -> Option<Why> {
    (subject.runs_in_f32 && subject.architecture.is_named())
        .then_some("runs the other parts of a pipeline in f32")
}
