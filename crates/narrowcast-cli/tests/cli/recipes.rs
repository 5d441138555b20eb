//! Which tensors get which format: `--set`, `--rest`, the names of layers, and their costs.

use serde_json::{Value, json};

use crate::support::*;

/// Matrices of 4 x 32, each a `.weight` of the module, and a bias and a norm.
fn model(modules: &[&str]) -> Scratch {
    let names = Vec::from_iter(modules.iter().map(|module| format!("{module}.weight")));
    let mut tensors = Vec::from_iter(names.iter().map(|name| (&**name, random(1, &[4, 32]))));
    tensors.extend([("l.0.down_proj.bias", random(2, &[4])), ("norm.weight", random(3, &[32]))]);
    let scratch = Scratch::new();
    scratch.write_model("in", LLAMA, &[&tensors]);
    scratch
}

fn formats<const N: usize>(report: &Value, modules: [&str; N]) -> [Value; N] {
    modules.map(|module| row(report, &format!("{module}.weight"))["to"].clone())
}

#[test]
fn the_last_matching_set_wins_and_keep_beats_it() {
    let modules = ["l.0.down_proj", "l.1.down_proj", "l.2.down_proj", "l.0.o_proj", "embed"];
    let scratch = model(&modules);
    let report = scratch.json(
        "convert in out --to nvfp4 --scale-rule best --set *down_proj*=fp8-channel \
         --set l.1.*=f16 --keep l.2.* --rest bf16",
    );
    assert_eq!(formats(&report, modules), ["fp8-channel", "f16", "f32", "nvfp4", "bf16"]);
    let output = scratch.load("out/model.safetensors");
    assert_eq!(output["l.0.down_proj.bias"].data, bf16_bytes(&noise(2, 4)));
    assert_eq!(output["l.0.down_proj.weight_scale"].dtype, "BF16");
    assert_eq!(scratch.json("inspect out")["problems"], json!([]));

    // Each weight has the bytes that its scheme alone gives it.
    scratch.ok("convert in fp4 --to nvfp4 --scale-rule best");
    scratch.ok("convert in fp8 --to fp8-channel --rest bf16");
    for (folder, name) in [("fp4", "l.0.o_proj.weight_scale"), ("fp8", "l.0.down_proj.weight")] {
        assert_eq!(scratch.load(&format!("{folder}/model.safetensors"))[name], output[name]);
    }
}

#[test]
fn a_set_that_does_not_suit_a_tensor_leaves_it_to_the_one_before() {
    let scratch = model(&["l.0.o_proj"]);
    let report = scratch.json("convert in out --to bf16 --set norm*=f16 --set *=fp8-channel");
    assert_eq!(formats(&report, ["l.0.o_proj", "norm"]), ["fp8-channel", "f16"]);
    scratch.refuses("convert in new --to nvfp4 --rest e4m3", &["give --rest f32, bf16 or f16"]);
}

#[test]
fn several_schemes_are_declared_as_groups() {
    let scratch = model(&["l.0.q_proj", "l.0.o_proj", "l.0.down_proj", "l.0.shared_experts.fc"]);
    scratch.ok("convert in out --to mxfp4 --set *down_proj*=fp8-channel --set *.fc.*=fp8-tensor");
    let config = &scratch.read_json("out/config.json")["quantization_config"];
    let groups = config["config_groups"].as_object().unwrap().values();
    let groups = groups
        .map(|group| json!([group["format"], group["weights"]["strategy"], group["targets"]]));
    let expected = json!([
        ["mxfp4-pack-quantized", "group", ["Linear"]],
        ["float-quantized", "channel", [r"re:(.*\.)?(down_proj)$"]],
        ["float-quantized", "tensor", [r"re:(.*\.)?(fc)$"]],
    ]);
    assert_eq!(Value::from_iter(groups), expected);
    assert_eq!(
        [&config["format"], &config["dequantize"]],
        [&json!("mixed-precision"), &Value::Null]
    );
}

#[test]
fn a_plain_target_takes_schemes_and_formats_too() {
    let scratch = model(&["l.0.o_proj", "l.0.down_proj", "l.0.gate"]);
    let report = scratch.json("convert in out --to f16 --set l.0.[dg]*=fp8-tensor");
    assert_eq!(
        formats(&report, ["l.0.o_proj", "l.0.down_proj", "l.0.gate"]),
        ["f16", "fp8-tensor", "f16"]
    );
    assert_eq!(scratch.read_json("out/config.json")["dtype"], "float16");

    let report = scratch.json("convert in/model.safetensors lone --to e4m3 --set norm*=bf16");
    assert_eq!(formats(&report, ["l.0.o_proj", "norm"]), ["e4m3", "bf16"]);
}

#[test]
fn an_option_without_effect_is_an_error() {
    let scratch = model(&["l.0.o_proj", "l.0.gate"]);
    for (options, expected) in [
        ("--set typo=f16", "--set \"typo=f16\" matches no tensor"),
        ("--keep typo", "--keep \"typo\" matches no tensor"),
        ("--set *gate*=mxfp4", "\"*gate*=mxfp4\" changes no tensor (a router)"),
        ("--set norm*=f16 --keep norm*", "changes no tensor (matches --keep)"),
        ("--set norm*=f16 --set n*=f32", "a later one names them all again"),
        ("--seed 3", "--seed needs --rounding stochastic"),
    ] {
        scratch.refuses(&format!("convert in out --to mxfp8 {options}"), &[expected]);
    }
    let report = scratch.json("convert in out --to mxfp8 --set *gate*=mxfp4 --for none");
    assert_eq!(formats(&report, ["l.0.gate"]), ["mxfp4"]);
}

#[test]
fn recipes_that_make_no_sense_are_refused() {
    let scratch = model(&["l.0.o_proj"]);
    for (arguments, expected) in [
        ("in out --to nvfp4 --set x", "GLOB=FORMAT"),
        ("in out --to nvfp4 --set x=int3", "mxfp4"),
        ("in out --to nvfp4 --set [=bf16", "--set \"[=bf16\""),
        ("in out --to nvfp4 --set x=e4m3", "would be broken"),
        ("in out --to nvfp4 --rest e5m2", "would be broken"),
        ("in out --to bf16 --rest f16", "--rest is for what a scheme leaves"),
        ("in out --to nvfp4 --activations dynamic", "needs an FP8 scheme"),
        ("in out --to mxfp8 --activations static", "dynamic, none"),
        ("in out --to mxfp4 --expert-global-scale", "no experts in nvfp4"),
        ("in/model.safetensors out --to bf16 --set x=mxfp4", "mxfp4 is for a model folder"),
    ] {
        scratch.refuses(&format!("convert {arguments}"), &[expected]);
    }
}

#[test]
fn a_quantized_model_is_no_larger_than_in_f16() {
    let scratch = model(&["l.0.o_proj", "embed", "pos_embed", "lm_head"]);
    scratch.write("in/extra.safetensors", safetensors(&[("x", random(1, &[8]))]));
    let sizes = |options: &str| {
        let report = scratch.json(&format!("convert in out --dry-run --to {options}"));
        Vec::from_iter(report["tensors"].as_array().unwrap().iter().map(|it| it["bytes"].as_u64()))
    };
    for scheme in SCHEMES {
        assert!(sizes(scheme).iter().zip(sizes("f16")).all(|(&own, half)| own <= half), "{scheme}");
    }
    let report = scratch.json("convert in out --to nvfp4 --rest f32");
    assert_eq!(formats(&report, ["embed"]), ["f32"]);

    // Two columns with their scale would take more than two halves.
    let tensors = [("a.fc.weight", random(1, &[4, 2])), ("b.fc.weight", random(1, &[4, 32]))];
    scratch.write_model("thin", LLAMA, &[&tensors]);
    let report = scratch.json("convert thin new --to fp8-channel");
    assert_eq!(formats(&report, ["a.fc", "b.fc"]), ["bf16", "fp8-channel"]);
}

#[test]
fn the_default_scale_rule_is_best() {
    let scratch = model(&["l.0.o_proj"]);
    let output = |options: &str| {
        scratch.ok(&format!("convert in out --force --to nvfp4{options}"));
        scratch.read("out/model.safetensors")
    };
    assert_eq!(output(""), output(" --scale-rule best"));
    assert_ne!(output(""), output(" --scale-rule amax"));
}

#[test]
fn costs_predict_the_size_in_other_formats() {
    let scratch = model(&["l.0.down_proj", "l.1.down_proj", "l.0.o_proj"]);
    let costs = |options: &str| {
        scratch.json(&format!("convert in out --dry-run --to {options}"))["costs"].clone()
    };
    let bytes_by_format = &costs("nvfp4")[0]["bytes_by_format"];
    assert_eq!([&bytes_by_format["bf16"], &bytes_by_format["nvfp4"]], [2 * 256, 2 * (64 + 8 + 4)]);
    for (format, bytes) in bytes_by_format.as_object().unwrap() {
        let costs = costs(&format!("nvfp4 --set l.*.down_proj.weight={format}"));
        assert_eq!(
            [&costs[0]["pattern"], &costs[0]["bytes"]],
            [&json!("l.*.down_proj.weight"), bytes]
        );
        assert_eq!(
            costs[2],
            json!({"pattern": null, "tensor_count": 2, "bytes": 72, "bytes_by_format": {}})
        );
    }
    let table = scratch.ok("convert in out --dry-run --to nvfp4");
    assert_mentions(&table, &["in fp8-channel", "l.*.down_proj.weight", "152 B", "50.7%"]);
}

#[test]
fn an_unknown_layer_is_left_alone_until_the_advice_is_followed() {
    let unknown =
        ["w", "query", "l.0.rel_pos_emb", "l.1.rel_pos_emb", "l.0.global_relative_attention_bias"];
    let scratch = model(&[&unknown[..], &["l.0.query", "l.0.mlp.2", "projector.fc1"]].concat());
    let report = scratch.json("convert in out --to mxfp8");
    assert_eq!(formats(&report, unknown), ["bf16"; 5]);
    assert_eq!(formats(&report, ["l.0.query", "l.0.mlp.2", "projector.fc1"]), ["mxfp8"; 3]);

    let notes = report["notes"].as_array().unwrap().iter().map(|note| note.as_str().unwrap());
    let advice =
        notes.filter_map(|note| note.strip_prefix("5 layers are")?.split_once("use ")).next();
    let advice = advice.unwrap().1.replace('"', "");
    let report = scratch.json(&format!("convert in all --to mxfp8 {advice}"));
    assert_eq!(formats(&report, unknown), ["mxfp8"; 5]);
}

#[test]
fn a_name_is_never_a_pattern_or_a_class_in_the_config() {
    let scratch = model(&["l.0.o_proj", "re:.*", "m.re:(.*", "Linear", "m.Module"]);
    scratch.ok("convert in out --to mxfp4 --keep Linear*");
    let config = scratch.read_json("out/config.json");
    let ignore = config["quantization_config"]["ignore"].as_array().unwrap();
    for live in ["re:.*", "re:(.*", "Linear", "Module"] {
        assert!(!ignore.contains(&json!(live)), "{live}");
    }
    for inert in [r"re:re\:\.\*$", r"re:re\:\(\.\*$", "re:Linear$", "re:Module$"] {
        assert!(ignore.contains(&json!(inert)), "{inert} is not in {ignore:?}");
    }
}
