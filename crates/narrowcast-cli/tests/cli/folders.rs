//! `convert` on model folders.

use narrowcast::{DType, Isa, Rounding, Scheme};
use narrowcast_files::{Convert, Monitor, run_task};
use serde_json::json;

use crate::support::*;

fn sharded(config: &str) -> Scratch {
    let scratch = Scratch::new();
    let first = [("l.q_proj.weight", random(1, &[4, 32])), ("ids", raw("I32", &[1], [7, 0, 0, 0]))];
    scratch.write_model("in", config, &[&first, &[("l.k_proj.weight", random(2, &[4, 32]))]]);
    scratch
}

#[test]
fn only_the_types_and_the_size_change() {
    let config = r#"{
    "z": 1e-05, "big": 123456789012345678901234567890, "limit": [0.0, Infinity, NaN],
    "torch_dtype" : "TYPE", "name": "caf\u00e9 NaN \" float32",
    "text_config": {"dtype": "TYPE", "inner": {"dtype": null}}, "id2label": {"dtype": "cat"}
}"#
    .replace('\n', "\r\n");
    let scratch = sharded(&format!("\u{feff}{}", config.replace("TYPE", "float32")));
    for name in [
        "tokenizer.json",
        "training_args.bin",
        "1_Pooling/config.json",
        "2_Dense/pytorch_model.bin",
    ] {
        scratch.write(&format!("in/{name}"), name);
    }
    let copies = [
        "._model.safetensors",
        ".git",
        "consolidated.safetensors",
        "model.fp16.safetensors",
        "onnx",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
    ];
    for name in copies {
        scratch.write(
            &format!("in/{name}{}", if [".git", "onnx"].contains(&name) { "/file" } else { "" }),
            "copy",
        );
    }
    let report = scratch.json("convert in out --to bf16");
    assert_eq!(report["left_out"], json!(copies));
    assert_mentions(&report["notes"].to_string(), &["2_Dense/pytorch_model.bin"]);

    let mut expected = scratch.snapshot("in");
    expected.retain(|name, _| !copies.contains(&name.split('/').next().unwrap()));
    expected.insert("config.json".into(), config.replace("TYPE", "bfloat16").into());
    expected
        .insert(INDEX.into(), scratch.text(&format!("in/{INDEX}")).replace("1028", "516").into());
    expected.extend(SHARDS.map(|shard| (shard.into(), scratch.read(&format!("out/{shard}")))));
    let output = scratch.snapshot("out");
    assert_eq!(output, expected);
    assert_eq!(report["output_bytes"], output.values().map(Vec::len).sum::<usize>());
    assert_eq!(
        scratch.load(&format!("out/{}", SHARDS[1]))["l.k_proj.weight"].data,
        bf16_bytes(&noise(2, 128))
    );
    assert_mentions(
        &scratch.ok("convert in out --to bf16 --force"),
        &["left out", "pytorch_model.bin"],
    );
}

#[test]
fn weights_that_the_safetensors_lack_are_copied() {
    let scratch = sharded("{}");
    scratch.write("in/extra.safetensors", safetensors(&[]));
    let parts = ["mm_projector.bin", "spk_dict.pt"];
    let copies =
        ["consolidated.00.pth", "extra.pt", "pytorch_model-00001-of-00002.bin", "tf_model.h5"];
    parts.iter().chain(&copies).for_each(|name| scratch.write(&format!("in/{name}"), name));
    let report = scratch.json("convert in out --to bf16");
    assert_eq!([&report["copied"], &report["left_out"]], [&json!(parts), &json!(copies)]);
    assert_mentions(&report["notes"].to_string(), &parts);
    assert_eq!(scratch.text("out/spk_dict.pt"), "spk_dict.pt");

    scratch.write("lora/adapter_model.safetensors", safetensors(&[]));
    scratch.write("lora/pytorch_model.bin", "the base model");
    assert_eq!(scratch.json("convert lora new --to bf16")["copied"], json!(["pytorch_model.bin"]));
}

#[test]
fn a_variant_is_left_out_with_its_index_and_another_model_is_kept() {
    let scratch = sharded(LLAMA);
    let copies = [
        "model-00001-of-00002.fp16.safetensors",
        "model.fp16-00001-of-00002.safetensors",
        "model.onnx.data",
        "model.safetensors.fp16.index.json",
        "model.safetensors.index.fp16.json",
        "pytorch_model.bin.fp16.index.json",
    ];
    copies
        .iter()
        .chain(&["model.last.pt"])
        .for_each(|name| scratch.write(&format!("in/{name}"), "?"));
    let others = ["model.best.safetensors", "model.v2.fp16.safetensors"];
    others.iter().for_each(|name| {
        scratch.write(&format!("in/{name}"), safetensors(&[("x", random(3, &[2]))]))
    });
    let report = scratch.json("convert in out --to bf16");
    assert_eq!(
        [&report["left_out"], &report["copied"]],
        [&json!(copies), &json!(["model.last.pt"])]
    );
    assert_eq!(row(&report, "l.q_proj.weight")["fate"], "cast");
    for name in others {
        assert_eq!(scratch.load(&format!("out/{name}"))["x"].dtype, "BF16");
    }
}

#[test]
fn the_hubs_cache_is_refused_for_its_snapshot() {
    let scratch = Scratch::new();
    scratch.write("hub/models--o--m/blobs/0", "");
    scratch.write_model("hub/models--o--m/snapshots/abc123", "{}", &[&[]]);
    scratch.refuses("inspect hub/models--o--m", &["a folder in", "snapshots"]);
    scratch.write("hub/models--o--m/refs/main", "abc123\n");
    for line in [
        "convert hub/models--o--m out --to bf16",
        "convert hub out --to bf16",
        "compare hub/models--o--m hub/models--o--m",
    ] {
        scratch.refuses(line, &["snapshots", "abc123\" instead"]);
    }
    scratch.ok("convert hub/models--o--m/snapshots/abc123 out --to bf16");
}

#[test]
fn a_pipeline_is_converted_part_by_part() {
    let scratch = Scratch::new();
    scratch.write("in/model_index.json", "{}");
    let weights = [("l.weight", random(1, &[2, 32]))];
    scratch.write_model(
        "in/text_encoder",
        r#"{"model_type":"clip","dtype":"float32"}"#,
        &[&weights],
    );
    scratch.write("in/unet/config.json", "{}");
    scratch.write("in/unet/diffusion_pytorch_model.safetensors", safetensors(&weights));
    scratch.write("in/vae/diffusion_pytorch_model.fp16.safetensors", safetensors(&weights));
    let report = scratch.json("convert in out --to f16");
    for part in ["text_encoder", "unet", "vae"] {
        assert_eq!(row(&report, &format!("{part}/l.weight"))["fate"], "cast");
    }
    assert_eq!(scratch.read_json("out/text_encoder/config.json")["dtype"], "float32");
    assert_eq!(scratch.text("out/unet/config.json"), "{}");

    scratch.refuses("convert in new --to mxfp8", &["from a single file"]);
    let report = scratch.json("convert in new --to f16 --set */l.weight=mxfp8");
    let formats =
        ["text_encoder", "unet"].map(|part| &row(&report, &format!("{part}/l.weight"))["to"]);
    assert_eq!(formats, ["mxfp8", "f16"]);
}

#[cfg(unix)]
#[test]
fn a_hub_snapshot_becomes_plain_files() {
    use std::os::unix::fs::symlink;

    let scratch = sharded(r#"{"dtype": "float32"}"#);
    scratch.write("in/vocab.txt", "words");
    std::fs::create_dir(scratch.path("snapshot")).unwrap();
    for (number, (name, bytes)) in scratch.snapshot("in").into_iter().enumerate() {
        scratch.write(&format!("blobs/{number}"), bytes);
        symlink(format!("../blobs/{number}"), scratch.path(&format!("snapshot/{name}"))).unwrap();
    }
    let blobs = scratch.snapshot("blobs");
    scratch.ok("convert in plain --to bf16");
    scratch.ok("convert snapshot out --to bf16");
    assert_eq!(
        (scratch.snapshot("out"), scratch.snapshot("blobs")),
        (scratch.snapshot("plain"), blobs)
    );

    symlink("nowhere", scratch.path("snapshot/merges.txt")).unwrap();
    scratch.refuses("convert snapshot new --to bf16", &["merges.txt", "leads nowhere"]);
    symlink("..", scratch.path("in/loop")).unwrap();
    scratch.refuses("convert in new --to bf16", &["loop", "leads back"]);
}

#[test]
fn a_folder_whose_parts_disagree_is_refused() {
    let index = |entries: &str| {
        format!(
            r#"{{"weight_map": {{"l.q_proj.weight": "{}", "l.k_proj.weight": "{}"{entries}}}}}"#,
            SHARDS[0], SHARDS[1]
        )
    };
    let ids_in = |shard: &str| index(&format!(r#", "ids": {}"#, json!(shard))).into_bytes();
    let cases: [(&str, Vec<u8>, &[&str]); 14] = [
        (INDEX, ids_in("gone.safetensors"), &["gone.safetensors", "missing"]),
        (INDEX, ids_in(SHARDS[1]), &[INDEX, "\"ids\"", "places it in"]),
        (INDEX, index("").into(), &[INDEX, "\"ids\"", "does not list it"]),
        (
            INDEX,
            index(&format!(r#", "ids": "{0}", "ghost": "{0}""#, SHARDS[0])).into(),
            &["\"ghost\"", "does not hold it"],
        ),
        (INDEX, ids_in("../secret.safetensors"), &["../secret.safetensors", "outside"]),
        (INDEX, ids_in("/secret.safetensors"), &["outside"]),
        (INDEX, ids_in("..\\secret.safetensors"), &["outside"]),
        (INDEX, "{}".into(), &[INDEX, "weight_map"]),
        (INDEX, "{\"weight_map\": {".into(), &[INDEX, "malformed JSON", "line 1"]),
        ("config.json", "{\n\"a\": 1,\n}".into(), &["config.json", "malformed JSON", "line 3"]),
        ("config.json", b"\xff\xfe{\0}\0".into(), &["config.json", "UTF-8"]),
        ("model.safetensors", safetensors(&[]), &["model.safetensors", "stale"]),
        (
            "model-00001-of-00003.safetensors",
            safetensors(&[]),
            &["00003", "does not list this shard"],
        ),
        (SHARDS[1], "version https://git-lfs.github.com/spec/v1".into(), &[SHARDS[1], "Git LFS"]),
    ];
    for (name, bytes, parts) in cases {
        let scratch = sharded("{}");
        scratch.write(&format!("in/{name}"), bytes);
        scratch.refuses("convert in out --to bf16", parts);
    }
    let scratch = sharded("{}");
    std::fs::remove_file(scratch.path(&format!("in/{INDEX}"))).unwrap();
    scratch.refuses("convert in out --to bf16", &["index of this shard is missing"]);
    scratch.write("old/tf_model.h5", "");
    scratch.refuses("convert old out --to bf16", &["no safetensors", "tf_model.h5"]);
    scratch.write("old/last.ckpt", "");
    scratch.refuses("convert old out --to bf16", &["last.ckpt", "name that file"]);
}

#[test]
fn an_index_without_metadata_gets_it() {
    let scratch = sharded("{}");
    let weight_map = scratch.read_json(&format!("in/{INDEX}"))["weight_map"].clone();
    scratch.write(&format!("in/{INDEX}"), json!({"weight_map": weight_map}).to_string());
    scratch.ok("convert in out --to f16");
    assert_eq!(
        scratch.read_json(&format!("out/{INDEX}")),
        json!({"weight_map": weight_map, "metadata": {"total_size": 516}})
    );
}

#[test]
fn a_dry_run_predicts_the_real_one() {
    let scratch = sharded(LLAMA);
    let before = scratch.snapshot("");
    let mut dry = scratch.json("convert in out --to nvfp4 --keep *k_proj* --dry-run");
    let table = scratch.ok("convert in out --to nvfp4 --keep *k_proj* --dry-run");
    assert_mentions(
        &table,
        &[
            "l.q_proj.weight",
            "quantized",
            "kept: matches --keep",
            "kept: not a float",
            "dB",
            "would write",
        ],
    );
    assert_eq!(scratch.snapshot(""), before);
    dry["dry_run"] = json!(false);
    assert_eq!(dry, scratch.json("convert in out --to nvfp4 --keep *k_proj*"));
}

#[test]
fn tasks_give_the_bytes_of_a_run_in_any_order() {
    let scratch = sharded(LLAMA);
    let convert = Convert::new(Scheme::Nvfp4).rounding(Rounding::Stochastic { seed: 3 });
    let report = convert.run(scratch.path("in"), scratch.path("whole")).unwrap();
    let job = convert.prepare(scratch.path("in"), scratch.path("split")).unwrap();
    let run = |task: &String| run_task(task, Isa::detect(), &Monitor::new());
    let results: Vec<String> =
        job.tasks().unwrap().iter().rev().map(|task| run(task).unwrap()).collect();
    assert_eq!(results.len(), 2);
    assert_eq!(job.finish(&results).unwrap().to_json(), report.to_json());
    assert_eq!(scratch.snapshot("split"), scratch.snapshot("whole"));

    let before = scratch.snapshot("");
    let job =
        Convert::new(DType::Bf16).prepare(scratch.path("in"), scratch.path("partial")).unwrap();
    let tasks = job.tasks().unwrap();
    let error = job.finish([run(&tasks[0]).unwrap(), results[0].clone()]).unwrap_err();
    assert_mentions(&error.to_string(), &[SHARDS[1], "missing"]);
    assert!(run(&tasks[1]).is_err());
    assert_eq!(scratch.snapshot(""), before);
}
