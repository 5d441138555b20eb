//! The files beside a language model's weights, on the way to GGUF. What is written must open.
#![no_main]

use narrowcast::DType;
use narrowcast_files::{Convert, Inspect};

/// The input holds them in this order, with a form feed after each. An empty one is left out.
const NAMES: [&str; 8] = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "README.md",
    "chat_template.json",
    "chat_template.jinja",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let files = NAMES.into_iter().zip(input.split(|&byte| byte == b'\x0c'));
    let model = narrowcast_fuzz::model_with(files.filter(|(_, bytes)| !bytes.is_empty()));
    let output = model.path().join("output.gguf");
    if Convert::new(DType::F32).threads(1).run(model.path(), &output).is_ok() {
        Inspect::new().threads(1).run(&output).expect("our own file");
    }
});
