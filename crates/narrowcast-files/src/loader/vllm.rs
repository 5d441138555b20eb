//! vLLM. This is read from the source of 0.36, and `scripts/check-vllm` runs its dense layers.

use narrowcast::Scheme;

use super::transformers::NO_MODEL_TYPE;
use super::{Case, Demand, Medium, Objection, Rules, Why};
use crate::convention::schemes::FP8_BLOCK_SIDE;
use crate::model::Subject;
use crate::model::layers::{self, Fusion, Role};
use crate::model::quantized::{Layer, QuantizedLayers, is_fp8};

pub const RULES: Rules = Rules {
    name: "vllm",
    media: &[Medium::Folder],
    rejects,
    objects: |case| objects_like_any_engine(case).or_else(|| objects(case)),
    demands,
    needs_activations,
    ..Rules::NONE
};

fn rejects(subject: &Subject, _: Medium) -> Option<Why> {
    match subject.architecture.other_linear_class() {
        _ if !subject.architecture.is_named() => Some(NO_MODEL_TYPE),
        Some(_) => Some("drops the scales of layers that are not of the class Linear"),
        None => None,
    }
}

pub fn objects_like_any_engine(case: &Case) -> Option<Objection> {
    let is_whole = |axis: usize| case.weight.shape()[axis].is_multiple_of(FP8_BLOCK_SIDE);
    let is_in_whole_blocks = || is_whole(1) && (is_whole(0) || !layers::may_lead(case.module()));
    if case.role != Role::Linear {
        Objection::plain("quantizes only the linear layers of the blocks")
    } else if case.scheme == Scheme::Fp8Block && !is_in_whole_blocks() {
        Objection::rather(Scheme::Fp8Channel, "runs fp8-block only in whole blocks of 128 x 128")
    } else {
        None
    }
}

fn objects(case: &Case) -> Option<Objection> {
    if case.scheme == Scheme::Mxfp4 && layers::mixture_of(case.module()).is_none() {
        return Objection::rather(Scheme::Nvfp4, "may round the inputs of mxfp4 layers to FP4 too");
    }
    None
}

fn demands(_: &Subject, model: &QuantizedLayers) -> Vec<Demand> {
    let is_dense = |layer: &&Layer| layer.mixture().is_none();
    let fusion = Fusion::new(model.layers.iter().filter(is_dense).map(|layer| layer.module));
    Demand::agreements(
        &model.layers,
        |layer| layer.mixture().map(|mixture| (mixture, "")).or_else(|| fusion.key(layer.module)),
        "fuses layers, which must then have one format",
    )
}

fn needs_activations(model: &QuantizedLayers, scheme: Scheme) -> Option<Why> {
    if scheme == Scheme::Fp8Block {
        Some("runs fp8-block only with FP8 inputs")
    } else {
        (is_fp8(scheme) && model.expert_schemes.contains(&Some(scheme)))
            .then_some("runs experts in FP8 only with FP8 inputs")
    }
}
