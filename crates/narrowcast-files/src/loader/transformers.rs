//! transformers and sentence-transformers. This was run with transformers 5.27 and
//! compressed-tensors 0.21.

use narrowcast::Scheme;

use super::{Case, Change, Demand, Medium, Objection, Rules, Why};
use crate::convention::Weight;
use crate::convention::schemes::FP8_BLOCK_SIDE;
use crate::model::Subject;
use crate::model::architectures::{READ_WEIGHTS_EARLY, RENAMED, UNSTACKED_WHEN_QUANTIZED};
use crate::model::layers::{self, Role};
use crate::model::quantized::{Layer, QuantizedLayers, is_fp8, runs_in_bf16};

pub const RULES: Rules = Rules {
    name: "transformers",
    media: &[Medium::Folder],
    rejects,
    objects,
    demands,
    rejects_activations,
    ignores_global_scale,
    needs_f32,
    ..Rules::NONE
};

pub const NO_MODEL_TYPE: Why = "does not load a model whose config has no model_type";

fn rejects(subject: &Subject, _: Medium) -> Option<Why> {
    let is_stacked = || subject.weights.iter().any(|weight| layers::stack_of(weight).is_some());
    if !subject.architecture.is_named() {
        Some(NO_MODEL_TYPE)
    } else if subject.architecture.among(UNSTACKED_WHEN_QUANTIZED).is_some() && is_stacked() {
        Some("does not find the stacked experts of this architecture once it is quantized")
    } else {
        None
    }
}

fn objects(case: &Case) -> Option<Objection> {
    layers::mixture_of(case.module())?;
    if matches!(case.scheme, Scheme::Fp8Block | Scheme::Mxfp8) {
        Objection::rather(Scheme::Fp8Channel, "loads no experts in fp8-block or mxfp8")
    } else if !is_fp8(case.scheme) && case.subject.architecture.has_reshaped_weights() {
        Objection::rather(Scheme::Fp8Channel, "loads this architecture's experts only in FP8")
    } else {
        None
    }
}

fn demands(subject: &Subject, model: &QuantizedLayers) -> Vec<Demand> {
    const STACKS: Why = "needs one format for the experts of a layer";
    const ONE_DECODER: Why = "has one scheme for all experts";
    let mut demands = Demand::agreements(&model.layers, |layer| layer.mixture(), STACKS);
    let is_quantized_expert = |layer: &Layer| layer.mixture().is_some() && layer.scheme.is_some();
    if demands.is_empty() {
        let key = |layer: &Layer| is_quantized_expert(layer).then_some(());
        demands = Demand::agreements(&model.layers, key, ONE_DECODER);
    }
    if demands.is_empty() && model.expert_schemes.contains(&None) {
        let packed = model.layers.iter().filter(|layer| is_quantized_expert(layer));
        let packed = packed.filter(|layer| !layer.scheme.is_some_and(is_fp8));
        let why = "loads unquantized experts only beside experts in FP8";
        demands.extend(Demand::of(packed, Change::To(Some(Scheme::Fp8Channel)), why));
    }
    if let Some(why) = needs_one_scheme(subject, model).filter(|_| demands.is_empty()) {
        demands = one_scheme(model, why);
    }
    demands
}

/// Why this model must have a single scheme. With several, transformers decodes the weights only at
/// the first call of the whole model.
fn needs_one_scheme(subject: &Subject, model: &QuantizedLayers) -> Option<Why> {
    let architecture = &subject.architecture;
    let is_odd = |layer: &Layer| layer.scheme.is_some() && layer.role != Role::Linear;
    let is_packed = model.dense_schemes.iter().any(|&scheme| !is_fp8(scheme));
    if model.decodes_on_load() {
        None
    } else if architecture.other_linear_class().is_some() {
        Some("takes only one scheme for layers that are not of the class Linear")
    } else if architecture.among(RENAMED).is_some() {
        Some("renames this architecture's layers, and so takes only one scheme")
    } else if subject.is_run_in_parts {
        Some("takes only one scheme in an encoder-decoder, a pipeline or sentence-transformers")
    } else if is_packed && architecture.among(READ_WEIGHTS_EARLY).is_some() {
        Some("reads this architecture's weights early, and so takes only one packed scheme")
    } else if model.layers.iter().any(is_odd) {
        Some("takes only one scheme if an embedding, a head or an unknown layer is quantized")
    } else if needs_f32(subject).is_some() && model.schemes().any(runs_in_bf16) {
        Some("runs several schemes in bf16, and this model's inputs are f32")
    } else {
        None
    }
}

/// The layers that have the scheme of `--to` keep it. No other becomes less precise than it was.
fn one_scheme(model: &QuantizedLayers, why: Why) -> Vec<Demand> {
    let dense = || model.layers.iter().filter(|layer| layer.mixture().is_none());
    let main = dense().find(|layer| layer.is_usual).and_then(|layer| layer.scheme);
    // Smaller groups that some layers need suit the others too.
    let smaller = std::iter::successors(main.or(Some(model.dense_schemes[0])), |&scheme| {
        Medium::Folder.fallback(scheme)
    });
    let main = smaller.filter(|scheme| model.dense_schemes.contains(scheme)).last();
    let main = main.expect("the first is among them");
    let nibbles = |scheme| (Medium::Folder.bits(scheme) / 4.0).floor();
    let others = model.dense_schemes.iter().filter(|&&scheme| scheme != main);
    let demand = |&scheme: &Scheme| {
        let change = Change::To((nibbles(scheme) <= nibbles(main)).then_some(main));
        Demand::of(dense().filter(|layer| layer.scheme == Some(scheme)), change, why)
    };
    others.filter_map(demand).collect()
}

fn rejects_activations(model: &QuantizedLayers, scheme: Scheme) -> Option<Why> {
    let is_ragged = |layer: &Layer| {
        layer.scheme == Some(scheme) && !layer.columns.is_multiple_of(FP8_BLOCK_SIDE)
    };
    (scheme == Scheme::Fp8Block && !model.decodes_on_load() && model.layers.iter().any(is_ragged))
        .then_some("quantizes the inputs of fp8-block only if their length is a multiple of 128")
}

fn ignores_global_scale(_: &Subject, weight: &Weight) -> Option<Why> {
    layers::mixture_of(layers::module_of(weight)?).map(|_| "drops the global scale of an expert")
}

fn needs_f32(subject: &Subject) -> Option<Why> {
    subject.takes_f32.then_some("gives this model its sound or images in f32")
}
