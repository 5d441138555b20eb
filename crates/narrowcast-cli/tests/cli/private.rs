//! An output holds nothing that is not the model's, and is no more public than its input.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::*;

fn with_model() -> Scratch {
    let scratch = Scratch::new();
    scratch.write_model("model", LLAMA, &[&[("a", random(1, &[4]))]]);
    scratch
}

fn leaks(scratch: &Scratch) -> bool {
    scratch.snapshot("out").values().any(|bytes| bytes.windows(6).any(|it| it == b"hunter"))
}

#[test]
fn secrets_are_left_out_and_named() {
    let scratch = with_model();
    let secrets =
        [".aws/config", ".env", ".env.local", "hf_token.txt", "prod.env", "sub/.netrc", "tls.PEM"];
    let public = [".gitattributes", "tokenizer.json", "tokens.txt"];
    secrets.iter().for_each(|name| scratch.write(&format!("model/{name}"), "hunter2"));
    public.iter().for_each(|name| scratch.write(&format!("model/{name}"), "words"));
    let report = scratch.json("convert model out --to bf16");
    let named = secrets.map(|name| name.trim_end_matches("/config"));
    assert_eq!([&report["copied"], &report["left_out"]], [&json!(public), &json!(named)]);
    assert_mentions(&report["notes"].to_string(), &named);
    assert!(!leaks(&scratch));
}

#[test]
fn links_are_followed_only_to_what_is_the_models() {
    let scratch = with_model();
    scratch.write("home/notes.txt", "hunter2");
    scratch.write("home/config.json", r#"{"auth": "hunter2"}"#);
    scratch.write("model/.git/config", "hunter2");
    scratch.write("model/.git/annex/objects/key", "merges");
    scratch.write("model/vocab.txt", "words");
    scratch.write("model/head/model.safetensors", safetensors(&[]));
    scratch.write("hub/models--o--m/blobs/0", "tokens");
    scratch.write_model("shared", LLAMA, &[&[("b", random(2, &[4]))]]);
    for (link, target) in [
        ("model/README.md", "../home/notes.txt"),
        ("model/assets", "../home"),
        ("model/head/config.json", "../../home/config.json"),
        ("model/remote.txt", ".git/config"),
        ("shared/card.md", "../home/notes.txt"),
        ("model/merges.txt", ".git/annex/objects/key"),
        ("model/words.txt", "vocab.txt"),
        ("model/tokenizer.json", "../hub/models--o--m/blobs/0"),
        ("model/text_encoder", "../shared"),
    ] {
        symlink(target, scratch.path(link)).unwrap();
    }
    let report = scratch.json("convert model out --to bf16");
    assert!(!leaks(&scratch));
    assert_mentions(
        &report["warnings"].to_string(),
        &["README.md, assets, head/config.json, remote.txt, text_encoder/card.md;"],
    );
    let copies = ["merges.txt", "words.txt", "tokenizer.json"];
    assert_eq!(
        copies.map(|name| scratch.text(&format!("out/{name}"))),
        ["merges", "words", "tokens"]
    );
    assert_eq!(scratch.load("out/text_encoder/model.safetensors")["b"].dtype, "BF16");
}

#[test]
fn a_private_input_gives_a_private_output() {
    let scratch = with_model();
    let set = |name, mode| fs::set_permissions(scratch.path(name), PermissionsExt::from_mode(mode));
    let mode = |name| fs::metadata(scratch.path(name)).unwrap().permissions().mode() & 0o777;
    scratch.write("model/notes.txt", "");
    scratch.write("a.npy", array("'|u1'", "(1,)", &[1]));
    let usual = mode("model/config.json");
    for name in ["model/model.safetensors", "model/notes.txt", "a.npy"] {
        set(name, 0o600).unwrap();
    }
    set("model", 0o700).unwrap();
    scratch.ok("convert model out --to bf16");
    scratch.ok("convert model/model.safetensors file --to bf16");
    scratch.ok("multiply a.npy 2 b.npy");
    let outputs = ["out/model.safetensors", "out/notes.txt", "file", "b.npy"];
    assert_eq!(outputs.map(mode), [0o600; 4]);
    assert_eq!(["out", "out/config.json"].map(mode), [0o700, usual]);

    // What was private stays so when it is replaced.
    set("a.npy", 0o644).unwrap();
    scratch.ok("multiply a.npy 3 b.npy --force");
    assert_eq!(mode("b.npy"), 0o600);
}
