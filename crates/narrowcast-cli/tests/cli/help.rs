//! The examples in `--help` run.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::Scratch;

#[test]
fn the_examples_run() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../samples");
    let scratch = Scratch::new();
    let copy =
        |sample: &str, name: &str| scratch.write(name, fs::read(samples.join(sample)).unwrap());
    copy("tiny.safetensors", "model.safetensors");
    copy("tiny-llama.gguf", "model.gguf");
    ["photo.png", "mask.png", "weights.npy"].into_iter().for_each(|name| copy(name, name));
    for entry in fs::read_dir(samples.join("tiny-model")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        copy(&format!("tiny-model/{name}"), &format!("model/{name}"));
    }
    let tokenizer = json!({
        "model": {"vocab": {"a": 0, "b": 1, "ab": 2, "<end>": 3}, "merges": ["a b"]},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    });
    scratch.write("model/tokenizer.json", tokenizer.to_string());
    scratch.write("model/tokenizer_config.json", r#"{"eos_token": "<end>"}"#);

    // `compare` reads what `convert` has written.
    for command in ["convert", "compare", "inspect", "multiply", "explain"] {
        let help = scratch.ok(&format!("{command} --help"));
        let examples =
            Vec::from_iter(help.lines().filter_map(|line| line.strip_prefix("  narrowcast ")));
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            scratch.ok(example);
        }
    }
}
