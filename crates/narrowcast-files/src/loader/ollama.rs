//! Ollama, which has an older llama.cpp within it. `scripts/check-ollama` ran 0.24.

use narrowcast::Scheme;

use super::{Case, Objection, Rules, llama_cpp};

pub const RULES: Rules = Rules { name: "ollama", objects, ..llama_cpp::RULES };

fn objects(case: &Case) -> Option<Objection> {
    match case.scheme {
        Scheme::Nvfp4 => Objection::plain("loads no file with nvfp4 in it"),
        _ => (llama_cpp::RULES.objects)(case),
    }
}
