//! What a config tells loaders, and what is mended or refused for them. tests/models runs them.

use serde_json::{Value, json};

use crate::support::*;

const DENSE: [&str; 4] = ["l.0.q_proj", "l.0.k_proj", "l.0.o_proj", "l.0.down_proj"];
const MIXTURE: [&str; 4] =
    ["l.0.o_proj", "l.0.experts.0.w1", "l.0.experts.0.w2", "l.1.experts.0.w1"];

/// The first weight's largest magnitude is 1, the second's 2, and so on.
fn model(config: &str, modules: &[&str]) -> Scratch {
    let names = Vec::from_iter(modules.iter().map(|module| format!("{module}.weight")));
    let weights = (1..).map(|amax| floats(&[128, 128], &[amax as f32; 128 * 128]));
    let scratch = Scratch::new();
    scratch.write_model(
        "in",
        config,
        &[&Vec::from_iter(names.iter().map(|name| &**name).zip(weights))],
    );
    scratch
}

fn declared(scratch: &Scratch, options: &str) -> Value {
    scratch.ok(&format!("convert in out --force --to {options}"));
    scratch.read_json("out/config.json")["quantization_config"].clone()
}

#[test]
fn activations_are_dynamic_where_engines_need_them() {
    for (modules, options, expected) in [
        (DENSE, "fp8-tensor", json!(null)),
        (DENSE, "fp8-channel", json!(null)),
        (DENSE, "fp8-channel --activations dynamic", json!(["token", null, true])),
        (DENSE, "fp8-block", json!(["group", 128, true])),
        (DENSE, "fp8-block --activations none", json!(null)),
        (DENSE, "fp8-block --for transformers", json!(null)),
        (DENSE, "mxfp8 --for vllm", json!(null)),
        (DENSE, "mxfp8", json!(["group", 32, true])),
        (MIXTURE, "fp8-tensor", json!(["tensor", null, true])),
        (MIXTURE, "fp8-channel", json!(["token", null, true])),
        (MIXTURE, "nvfp4", json!(null)),
    ] {
        let config = declared(&model(LLAMA, &modules), options);
        let inputs = config["config_groups"]["group_0"].get("input_activations");
        let found = inputs
            .map(|inputs| json!([inputs["strategy"], inputs["group_size"], inputs["dynamic"]]));
        assert_eq!(json!(found), expected, "{options}");
        assert_eq!([&config["dequantize"], &config["run_compressed"]], [true, false]);
    }
}

fn typed(name: &str) -> String {
    json!({"model_type": name, "is_encoder_decoder": name == "t5"}).to_string()
}

const ALL: &str = "transformers vllm sglang";
const MIXED: &str = "nvfp4 --set *down*=fp8-channel";
const EMBEDDED: [&str; 4] = ["l.0.o_proj", "l.0.down_proj", "l.0.fc1", "embed"];

#[test]
fn a_recipe_is_mended_for_its_loaders_and_a_note_says_why() {
    #[rustfmt::skip]
    let cases = [
        ("llama", DENSE, "nvfp4", "nvfp4 nvfp4 nvfp4 nvfp4", ALL, ""),
        ("llama", DENSE, MIXED, "nvfp4 nvfp4 nvfp4 fp8-channel", ALL, ""),
        ("llama", DENSE, "nvfp4 --keep *k_proj*", "bf16 f32 nvfp4 nvfp4", ALL, "vllm fuses"),
        ("llama", DENSE, "nvfp4 --keep *k_proj* --for transformers", "nvfp4 f32 nvfp4 nvfp4", "transformers", ""),
        ("llama", DENSE, "f16 --set *q_proj*=fp8-tensor", "fp8-tensor fp8-tensor f16 f16", ALL, "vllm fuses"),
        ("llama", DENSE, "nvfp4 --set *q_*=mxfp8 --set *k_*=mxfp4 --for sglang", "mxfp8 mxfp8 nvfp4 nvfp4", "sglang", "sglang fuses"),
        ("llama", DENSE, "mxfp4", "mxfp4 mxfp4 mxfp4 mxfp4", "transformers sglang", "not for vllm"),
        ("llama", DENSE, "fp8-block --activations none", "fp8-block fp8-block fp8-block fp8-block", "transformers", "not for sglang"),
        ("llama", EMBEDDED, "nvfp4 --set embed*=nvfp4", "nvfp4 nvfp4 nvfp4 nvfp4", "transformers", "not for vllm"),
        ("llama", EMBEDDED, "nvfp4 --set *=fp8-tensor", "fp8-tensor fp8-tensor fp8-tensor bf16", ALL, ""),
        ("gpt-sw3", DENSE, "mxfp8", "mxfp8 mxfp8 mxfp8 mxfp8", "transformers", "class Linear"),
        ("gpt2", DENSE, MIXED, "nvfp4 nvfp4 nvfp4 bf16", "transformers", "only one scheme"),
        ("nomic_bert", DENSE, MIXED, "nvfp4 nvfp4 nvfp4 bf16", ALL, "renames"),
        ("falcon", DENSE, MIXED, "nvfp4 nvfp4 nvfp4 bf16", ALL, "early"),
        ("t5", DENSE, "mxfp8 --set *down*=nvfp4", "mxfp8 mxfp8 mxfp8 mxfp8", ALL, "only one scheme"),
        ("t5", DENSE, MIXED, "nvfp4 nvfp4 nvfp4 bf16", ALL, "encoder-decoder"),
        ("t5", DENSE, "nvfp4 --set *down*=fp8-channel --for none", "nvfp4 nvfp4 nvfp4 fp8-channel", "none", ""),
        ("llama", MIXTURE, "fp8-block", "fp8-block fp8-channel fp8-channel fp8-channel", ALL, "no experts in"),
        ("llama", MIXTURE, "fp8-block --for vllm", "fp8-block fp8-block fp8-block fp8-block", "vllm", ""),
        ("llama", MIXTURE, "mxfp8 --for sglang", "mxfp8 fp8-channel fp8-channel fp8-channel", "sglang", "no kernel"),
        ("llama", MIXTURE, "mxfp4", "nvfp4 mxfp4 mxfp4 mxfp4", ALL, "inputs of mxfp4"),
        ("llama", MIXTURE, "fp8-channel --keep *w2*", "fp8-channel bf16 f32 fp8-channel", ALL, "experts of a layer"),
        ("llama", MIXTURE, "nvfp4 --keep l.1.*", "nvfp4 fp8-channel fp8-channel f32", ALL, "beside experts in FP8"),
        ("llama", MIXTURE, "nvfp4 --set l.1.*=fp8-tensor", "nvfp4 fp8-tensor fp8-tensor fp8-tensor", ALL, "all experts"),
        ("kimi_linear", MIXTURE, "nvfp4", "nvfp4 fp8-channel fp8-channel fp8-channel", ALL, "only in FP8"),
    ];
    for (kind, modules, options, formats, loaders, note) in cases {
        let scratch = model(&typed(kind), &modules);
        let line = format!("convert in out --to {options}");
        let report = scratch.json(&line);
        let found = modules.map(|module| row(&report, &format!("{module}.weight"))["to"].clone());
        assert_eq!(json!(found), json!(Vec::from_iter(formats.split(' '))), "{kind} {options}");
        assert_eq!(report["loaders"], json!(Vec::from_iter(loaders.split(' '))), "{options}");
        assert_eq!(report["warnings"], json!([]));
        assert_mentions(&report["notes"].to_string(), &[note]);
    }
}

/// Checks the refusal, runs the command that it ends in, and gives that command's options.
#[track_caller]
fn way_out(scratch: &Scratch, line: &str, cause: &str) -> String {
    scratch.refuses(line, &[cause]);
    let error = scratch.run(line).stderr.replace('"', "");
    let command = error.trim().split_once("; this works: narrowcast ").expect(&error).1;
    scratch.ok(command);
    command.split_once(" --to ").unwrap().1.into()
}

#[test]
fn what_cannot_work_is_refused_with_a_command_that_works() {
    let timm = r#"{"architecture": "resnet18"}"#;
    #[rustfmt::skip]
    let cases = [
        (timm, DENSE, "mxfp8", "no model_type", "bf16"),
        (LLAMA, DENSE, "mxfp4 --for vllm --rest f16", "inputs of mxfp4", "nvfp4 --for vllm --rest f16"),
        (LLAMA, DENSE, "fp8-block --activations none --for vllm", "FP8 inputs", "fp8-block --for vllm"),
        (LLAMA, DENSE, "q8_0", "is for a GGUF file", "fp8-channel"),
        (LLAMA, DENSE, "nvfp4 --for ollama", "needs a GGUF file", "nvfp4"),
        (LLAMA, DENSE, "nvfp4 --for none --for vllm", "beside another", "nvfp4"),
        (LLAMA, DENSE, "nvfp4 --keep a --keep *o_* --set b=f16", "matches no tensor", "nvfp4 --keep *o_*"),
        (LLAMA, DENSE, "nvfp4 --expert-global-scale", "finds no experts", "nvfp4"),
        (LLAMA, DENSE, "bf16 --activations none", "needs an FP8 scheme", "bf16"),
        (LLAMA, EMBEDDED, "nvfp4 --set embed*=nvfp4 --for vllm", "only the linear", "nvfp4 --for vllm"),
        (LLAMA, MIXTURE, "nvfp4 --expert-global-scale", "drops the global scale", "nvfp4"),
        (&typed("gpt2"), DENSE, "mxfp8 --for sglang", "class Linear", "bf16 --for sglang"),
        (LLAMA, ["a", "b", "c", "embed"], "nvfp4", "name the linear layers with --set", "bf16"),
    ];
    for (config, modules, options, cause, expected) in cases {
        let line = format!("convert in out --to {options}");
        assert_eq!(way_out(&model(config, &modules), &line, cause), expected);
    }
}

fn ignored(scratch: &Scratch, options: &str) -> Vec<Value> {
    declared(scratch, options)["ignore"].as_array().unwrap().clone()
}

#[test]
fn what_stays_unquantized_is_declared_to_the_engines() {
    let matrix = || random(1, &[4, 32]);
    let tensors = [
        ("l.0.o_proj.weight", matrix()),
        ("l.0.eh_proj.weight", matrix()),
        ("l.0.mlp.experts.down_proj", random(1, &[2, 4, 32])),
    ];
    let scratch = Scratch::new();
    scratch.write_model("in", LLAMA, &[&tensors]);
    scratch.write("in/mtp.safetensors", safetensors(&[("mtp.0.up_proj.weight", matrix())]));
    let ignore = ignored(&scratch, "fp8-channel");
    for entry in ["l.0.eh_proj", r"re:(.*\.)?experts(\..*)?$", "mtp.0.up_proj"] {
        assert!(ignore.contains(&json!(entry)), "{entry} is not in {ignore:?}");
    }

    scratch.write("in/config.json", typed("llama4"));
    let line = "convert in new --to fp8-channel";
    assert_eq!(way_out(&scratch, line, "stacked experts"), "fp8-channel --for vllm");
}

#[test]
fn sglang_finds_a_second_scheme_under_the_fused_name() {
    let scratch = model(LLAMA, &[&DENSE[..], &["l.0.fc1"]].concat());
    let targets = |loader| {
        let options = format!("nvfp4 --set *[qk]_proj*=fp8-channel --for {loader}");
        declared(&scratch, &options)["config_groups"]["group_1"]["targets"].clone()
    };
    assert_eq!(targets("sglang"), json!([r"re:(.*\.)?(k_proj|q_proj|qkv_proj)$"]));
    assert_eq!(targets("vllm"), json!([r"re:(.*\.)?(k_proj|q_proj)$"]));
}

#[test]
fn engines_get_fp8_block_only_in_whole_blocks() {
    let shapes = [("q_proj", [64, 128]), ("o_proj", [64, 128]), ("down_proj", [128, 192])];
    let names = shapes.map(|(name, _)| format!("l.0.{name}.weight"));
    let tensors = Vec::from_iter(
        names.iter().zip(shapes).map(|(name, (_, shape))| (&**name, random(1, &shape))),
    );
    let scratch = Scratch::new();
    scratch.write_model("in", LLAMA, &[&tensors]);
    let report = scratch.json("convert in out --to fp8-block");
    let formats = names.each_ref().map(|name| &row(&report, name)["to"]);
    assert_eq!(formats, ["fp8-channel", "fp8-block", "fp8-channel"]);

    let options = "fp8-block --set *q_*=nvfp4 --activations dynamic --for transformers";
    let line = format!("convert in new --to {options}");
    assert!(!way_out(&scratch, &line, "multiple of 128").contains("--activations"));
}

#[test]
fn global_scales_follow_the_engines_fused_sets() {
    let modules = [
        "l.0.in_proj_qkv",
        "l.0.in_proj_z",
        "l.0.in_proj_b",
        "l.0.in_proj_a",
        "l.1.q_a_proj",
        "l.1.g_proj",
        "l.2.w1",
        "l.2.w2",
        "l.3.experts.0.w1",
        "l.3.experts.0.w3",
        "l.3.experts.0.w2",
    ];
    let scratch = model(LLAMA, &modules);
    let amaxes = |options| {
        declared(&scratch, options);
        let output = scratch.load("out/model.safetensors");
        let global_scale = |module| output[&format!("{module}.weight_global_scale")].f32s()[0];
        modules.map(|module| (2688.0 / global_scale(module)).round() as u32)
    };
    assert_eq!(amaxes("nvfp4 --for vllm"), [2, 2, 4, 4, 6, 6, 8, 8, 10, 10, 11]);
    assert_eq!(amaxes("nvfp4 --for sglang --expert-global-scale"), amaxes("nvfp4 --for none"));
    assert_eq!(amaxes("nvfp4"), [2, 2, 4, 4, 6, 6, 8, 8, 2688, 2688, 2688]);
}

#[test]
fn experts_too_small_for_a_global_scale_of_one_are_refused() {
    let scratch = Scratch::new();
    let tiny = Vec::from_iter(noise(1, 64).iter().map(|value| value * 1e-3));
    scratch.write_model("in", LLAMA, &[&[("l.0.experts.0.w1.weight", floats(&[2, 32], &tiny))]]);
    scratch.refuses("convert in out --to nvfp4", &["dB in nvfp4; use mxfp4"]);
    scratch.ok("convert in out --to nvfp4 --for vllm");
    scratch.ok("convert in new --to mxfp4");
}

#[test]
fn a_model_of_sound_or_images_stays_in_f32() {
    let scratch =
        model(r#"{"model_type": "whisper", "dtype": "float32", "num_mel_bins": 80}"#, &DENSE);
    for (options, dtype) in [
        ("nvfp4", "float32"),
        (MIXED, "float32"),
        ("f16", "float32"),
        ("nvfp4 --rest f16", "float32"),
        ("f16 --for none", "float16"),
    ] {
        declared(&scratch, options);
        assert_eq!(scratch.read_json("out/config.json")["dtype"], dtype);
    }
}
