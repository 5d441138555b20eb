//! What earlier releases wrote opens whole, with the values that they read.
//!
//! In `release-0.1.0/`, that release made each file or folder from `model`, and then `decoded/`
//! from those with `--to bf16`. Each later release made its `decoded/` with `--to f32`, or with
//! `nc.dequantize` for what `nc.save` wrote into `saved/`.

use crate::support::*;

fn with_release(version: &str) -> Scratch {
    let scratch = Scratch::new();
    // Under Wine, the path still lacks its drive.
    let package = std::path::absolute(env!("CARGO_MANIFEST_DIR")).unwrap();
    let files = scratch.snapshot(&format!("{}/tests/release-{version}", package.display()));
    let files = files.iter().filter(|(_, bytes)| !bytes.is_empty());
    files.for_each(|(name, bytes)| scratch.write(name, bytes));
    scratch
}

#[test]
fn folders_in_every_scheme_have_the_same_tensors_and_decode_alike() {
    let scratch = with_release("0.1.0");
    for scheme in SCHEMES {
        let rule = scheme.parse::<narrowcast::Scheme>().unwrap().default_scale_rule();
        let as_then = format!("--scale-rule {rule} --rest f32 --for none");
        scratch.ok(&format!("convert model new --to {scheme} {as_then} --force"));
        let old = scratch.read(&format!("{scheme}/model.safetensors"));
        assert!(scratch.read("new/model.safetensors") == old, "{scheme}");

        scratch.ok(&format!("convert {scheme} new --to bf16 --force"));
        let old = scratch.read(&format!("decoded/{scheme}.safetensors"));
        assert!(scratch.read("new/model.safetensors") == old, "{scheme}");
        assert_eq!(scratch.json(&format!("inspect {scheme}"))["problems"], serde_json::json!([]));
    }
}

/// They have parameters called `scale` that are no scales, some narrow and some wide.
#[test]
fn plain_narrow_files_decode_alike() {
    let scratch = with_release("0.1.0");
    for name in ["e4m3.safetensors", "e2m1.safetensors", "e3m2.npy"] {
        scratch.ok(&format!("convert {name} new-{name} --to bf16"));
        assert!(scratch.read(&format!("new-{name}")) == scratch.read(&format!("decoded/{name}")));
    }
}

#[test]
fn gguf_comfyui_and_mixed_outputs_decode_alike() {
    let scratch = with_release("0.2.0");
    let gguf = ["f32", "f16", "bf16", "q8_0", "mxfp4", "nvfp4"].map(|to| format!("{to}.gguf"));
    let comfyui = ["fp8-tensor", "mxfp8", "nvfp4"].map(|to| format!("comfyui-{to}"));
    for name in gguf.iter().chain(&comfyui) {
        scratch.ok(&format!("convert {name} new.safetensors --to f32 --force"));
        let old = scratch.load(&format!("decoded/{name}.safetensors"));
        assert!(scratch.load("new.safetensors") == old, "{name}");
    }
    scratch.ok("convert mixed new --to f32");
    assert!(scratch.load("new/model.safetensors") == scratch.load("decoded/mixed.safetensors"));
    assert_eq!(scratch.json("inspect mixed")["problems"], serde_json::json!([]));
}

#[test]
fn an_archive_and_a_sharded_folder_decode_alike() {
    let scratch = with_release("0.2.0");
    scratch.ok("convert e4m3.npz new.safetensors --to f32");
    assert!(scratch.load("new.safetensors") == scratch.load("decoded/e4m3.npz.safetensors"));
    scratch.ok("convert sharded new --to f32");
    for shard in [1, 2].map(|number| format!("model-0000{number}-of-00002.safetensors")) {
        let old = scratch.load(&format!("decoded/sharded/{shard}"));
        assert!(scratch.load(&format!("new/{shard}")) == old, "{shard}");
    }
}

#[test]
fn block_types_and_integer_weights_decode_alike() {
    let scratch = with_release("0.3.0");
    for name in ["types.gguf", "comfyui-int8-convrot"] {
        scratch.ok(&format!("convert {name} new.safetensors --to f32 --force"));
        let old = scratch.load(&format!("decoded/{name}.safetensors"));
        assert!(scratch.load("new.safetensors") == old, "{name}");
    }
    scratch.ok("convert integers new --to f32");
    assert!(scratch.load("new/model.safetensors") == scratch.load("decoded/integers.safetensors"));
}

#[test]
fn saved_arrays_decode_alike() {
    for (version, count) in [("0.2.0", 14), ("0.3.0", 13)] {
        let scratch = with_release(version);
        let saved = scratch.snapshot("saved");
        assert_eq!(saved.len(), count);
        for name in saved.keys() {
            scratch.ok(&format!("convert saved/{name} new.safetensors --to f32 --force"));
            let old = scratch.load(&format!("decoded/saved-{name}.safetensors"));
            assert!(scratch.load("new.safetensors") == old, "{name}");
        }
    }
}
