//! SGLang, which builds its layers much as vLLM does. This is read from the source of 1.0.

use narrowcast::Scheme;

use super::{Case, Objection, Rules, Why, vllm};
use crate::model::layers;
use crate::model::quantized::QuantizedLayers;

pub const RULES: Rules =
    Rules { name: "sglang", objects, needs_activations, needs_fused_names: true, ..vllm::RULES };

fn objects(case: &Case) -> Option<Objection> {
    if case.scheme == Scheme::Mxfp8 && layers::mixture_of(case.module()).is_some() {
        return Objection::rather(Scheme::Fp8Channel, "has no kernel for experts in mxfp8");
    }
    vllm::objects_like_any_engine(case)
}

fn needs_activations(model: &QuantizedLayers, scheme: Scheme) -> Option<Why> {
    match scheme {
        Scheme::Mxfp8 => Some("runs mxfp8 only with FP8 inputs"),
        _ => (vllm::RULES.needs_activations)(model, scheme),
    }
}
