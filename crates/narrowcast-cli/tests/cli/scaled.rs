//! Writing and reading scaled checkpoints.

use narrowcast::{DType, Quantize, Rounding, Scheme, View};
use serde_json::json;

use crate::support::*;

/// Tiles are cut along both axes, and the last ones are short.
#[test]
fn a_streamed_weight_equals_one_quantized_whole() {
    for shape in [[130, 8288], [2, 270_016]] {
        let scratch = Scratch::new();
        let values: Vec<f32> = noise(1, shape[0] * shape[1])
            .iter()
            .zip(1..)
            .map(|(value, at)| value * (at % 1777) as f32)
            .collect();
        scratch.write_model("in", LLAMA, &[&[("fc.weight", floats(&shape, &values))]]);
        let seed = "fc.weight".bytes().fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        for name in SCHEMES {
            let report =
                scratch.json(&format!("convert in out --to {name} --rounding stochastic --force"));
            let mut quantize = Quantize::new(name.parse::<Scheme>().unwrap())
                .rounding(Rounding::Stochastic { seed });
            if !name.starts_with("fp8") {
                quantize = quantize.scale_rule(narrowcast::ScaleRule::Best);
            }
            let whole = quantize.to_quantized(&View::new(&values, shape).unwrap()).unwrap();
            let output = scratch.load("out/model.safetensors");
            let codes = output.get("fc.weight").unwrap_or_else(|| &output["fc.weight_packed"]);
            assert!(
                codes.data == whole.codes().as_bytes()
                    && output["fc.weight_scale"].data == whole.scales().as_bytes(),
                "{name}"
            );
            assert_eq!(
                output.get("fc.weight_global_scale").map(|scale| scale.f32s()[0]),
                whole.global_scale()
            );

            scratch.ok("convert out back --to f32 --force");
            let decoded = scratch.load("back/model.safetensors");
            assert!(
                decoded.len() == 1
                    && decoded["fc.weight"].data
                        == whole.dequantize(DType::F32).unwrap().as_bytes(),
                "{name}"
            );
            assert_eq!(scratch.text("back/config.json"), LLAMA);
            let compared = scratch.json("compare in out --min-sqnr 5");
            let sqnr =
                |report: &serde_json::Value| report["tensors"][0]["sqnr_db"].as_f64().unwrap();
            assert!((sqnr(&compared) - sqnr(&report)).abs() < 1e-3, "{name}");
        }
    }
}

#[test]
fn layouts_and_configs_are_those_of_compressed_tensors() {
    let scratch = Scratch::new();
    scratch.write_model(
        "in",
        r#"{"model_type": "llama", "torch_dtype": "float16"}"#,
        &[&[("fc.weight", random(1, &[130, 64]))]],
    );
    let layouts = [
        json!(["float-quantized", 8, "tensor", null,
            {"fc.weight": ["F8_E4M3", [130, 64]], "fc.weight_scale": ["F16", [1]]}]),
        json!(["float-quantized", 8, "channel", null,
            {"fc.weight": ["F8_E4M3", [130, 64]], "fc.weight_scale": ["F16", [130, 1]]}]),
        json!(["float-quantized", 8, "block", null,
            {"fc.weight": ["F8_E4M3", [130, 64]], "fc.weight_scale": ["F16", [2, 1]]}]),
        json!(["mxfp8-quantized", 8, "group", 32,
            {"fc.weight": ["F8_E4M3", [130, 64]], "fc.weight_scale": ["U8", [130, 2]]}]),
        json!(["mxfp4-pack-quantized", 4, "group", 32,
            {"fc.weight_packed": ["U8", [130, 32]], "fc.weight_scale": ["U8", [130, 2]]}]),
        json!(["nvfp4-pack-quantized", 4, "tensor_group", 16,
            {"fc.weight_packed": ["U8", [130, 32]], "fc.weight_scale": ["F8_E4M3", [130, 4]],
             "fc.weight_global_scale": ["F32", [1]]}]),
    ];
    for (name, expected) in SCHEMES.into_iter().zip(layouts) {
        scratch.ok(&format!("convert in {name} --to {name}"));
        let config = scratch.read_json(&format!("{name}/config.json"));
        let quantization = &config["quantization_config"];
        let weights = &quantization["config_groups"]["group_0"]["weights"];
        let tensors = scratch.load(&format!("{name}/model.safetensors")).into_iter();
        let tensors: serde_json::Map<_, _> =
            tensors.map(|(name, tensor)| (name, json!([tensor.dtype, tensor.shape]))).collect();
        assert_eq!(
            json!([
                quantization["format"],
                weights["num_bits"],
                weights["strategy"],
                weights["group_size"],
                tensors
            ]),
            expected
        );
        assert_eq!(quantization["quantization_status"], "compressed");
        assert_eq!(
            config["torch_dtype"],
            if name.starts_with("fp8") { "float16" } else { "bfloat16" }
        );
        assert_eq!(scratch.json(&format!("inspect {name}"))["problems"], json!([]));
    }
}

#[test]
fn the_scale_rule_decides_the_bytes() {
    let scratch = Scratch::new();
    let mut values = [0.0; 32];
    values[0] = 957.0;
    scratch.write_model("in", LLAMA, &[&[("fc.weight", floats(&[1, 32], &values))]]);
    for (rule, expected) in [("floor", [0x80, 0x7e]), ("rceil", [0x81, 0x77])] {
        scratch.ok(&format!("convert in out --to mxfp8 --scale-rule {rule} --force"));
        let output = scratch.load("out/model.safetensors");
        assert_eq!([output["fc.weight_scale"].data[0], output["fc.weight"].data[0]], expected);
    }
}

#[test]
fn only_linear_layers_are_quantized_and_the_others_are_ignored() {
    let scratch = Scratch::new();
    let skipped = [
        "m.embed_tokens",
        "shared",
        "lm_head",
        "m.pooler.dense",
        "m.mlp.gate",
        "m.DenseReluDense.wo",
        "m.mine",
    ];
    let names = [&skipped[..], &["m.mlp.gate_proj", "m.shared_expert.up_proj"]].concat();
    let names: Vec<String> = names.iter().map(|module| format!("{module}.weight")).collect();
    let mut tensors: Vec<_> = names.iter().map(|name| (&**name, random(1, &[2, 32]))).collect();
    tensors.extend([
        ("m.odd.weight", random(1, &[2, 48])),
        ("m.conv.weight", random(1, &[1, 2, 32])),
        ("m.table", random(1, &[2, 32])),
    ]);
    scratch.write_model("in", LLAMA, &[&tensors]);
    scratch.ok("convert in out --to mxfp4 --keep *mine* --rest f32");

    let output = scratch.load("out/model.safetensors");
    let changed = tensors
        .iter()
        .filter(|(name, tensor)| output.get(*name) != Some(tensor))
        .map(|(name, _)| *name);
    assert_eq!(
        Vec::from_iter(changed),
        ["m.mlp.gate_proj.weight", "m.shared_expert.up_proj.weight"]
    );
    let ignore = scratch.read_json("out/config.json")["quantization_config"]["ignore"].clone();
    assert!(
        skipped
            .iter()
            .chain(&["m.odd"])
            .all(|module| ignore.as_array().unwrap().contains(&json!(module))),
        "{ignore}"
    );
}

#[test]
fn skipped_layers_are_also_ignored_by_endings_of_their_own() {
    let scratch = Scratch::new();
    let names = [
        "language_model.model.layers.0.q_proj.weight",
        "tower.vision_model.encoder.layers.0.q_proj.weight",
        "tower.vision_model.encoder.layers.0.fc+2.weight",
    ];
    scratch.write_model("in", LLAMA, &[&names.map(|name| (name, random(1, &[2, 32])))]);
    scratch.ok("convert in out --to mxfp8 --keep language* --keep *fc*");
    let ignore = &scratch.read_json("out/config.json")["quantization_config"]["ignore"];
    let pattern = json!(r"re:(.*\.)?(fc\+2|language_model\.(model\.)?layers\.0\.q_proj)$");
    assert!(ignore.as_array().unwrap().contains(&pattern), "{ignore}");
}

#[test]
fn fused_layers_share_a_global_scale_across_shards() {
    let scratch = Scratch::new();
    let weight = |name, amax| (name, floats(&[1, 16], &[amax; 16]));
    let first = [
        weight("a.q_proj.weight", 1.0),
        weight("a.o_proj.weight", 2.0),
        weight("a.gate_proj.weight", 21.0),
    ];
    let second = [
        weight("a.k_proj.weight", -4.0),
        weight("a.up_proj.weight", 3.0),
        weight("b.v_proj.weight", 8.0),
    ];
    scratch.write_model("in", LLAMA, &[&first, &second]);
    scratch.ok("convert in out --to nvfp4");
    let index = scratch.read_json(&format!("out/{INDEX}"));
    for (module, amax) in
        [("a.q", 4.0), ("a.k", 4.0), ("a.o", 2.0), ("a.gate", 21.0), ("a.up", 21.0), ("b.v", 8.0)]
    {
        let shard = index["weight_map"][format!("{module}_proj.weight_packed")].as_str().unwrap();
        let name = format!("{module}_proj.weight_global_scale");
        assert_eq!(index["weight_map"][&name], shard);
        assert_eq!(
            scratch.load(&format!("out/{shard}"))[&name].f32s(),
            [2688.0 / amax],
            "{module}"
        );
    }
    assert_eq!(
        (index["weight_map"].as_object().unwrap().len(), &index["metadata"]["total_size"]),
        (18, &json!(6 * 13))
    );
}

#[test]
fn deepseeks_scales_are_applied_from_another_shard() {
    let scratch = Scratch::new();
    let config = r#"{"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
        "torch_dtype": "float32"}"#;
    let codes = [("a.weight", raw("F8_E4M3", &[129, 130], vec![0x3c; 129 * 130]))];
    let scales = [
        ("a.weight_scale_inv", floats(&[2, 2], &[1.0, 2.0, 0.1, 1e5])),
        ("a.input_scale", floats(&[], &[1.0])),
    ];
    scratch.write_model("in", config, &[&codes, &scales]);
    let report = scratch.json("convert in out --to bf16");
    assert_eq!(
        [&row(&report, "a.weight")["from"], &row(&report, "a.input_scale")["fate"]],
        ["fp8-block", "dropped"]
    );

    let expected: Vec<f32> = (0..129 * 130)
        .map(|at| 1.5 * [[1.0, 2.0], [0.1, 1e5]][at / 130 / 128][at % 130 / 128])
        .collect();
    assert!(
        scratch.load(&format!("out/{}", SHARDS[0]))["a.weight"]
            == raw("BF16", &[129, 130], bf16_bytes(&expected))
    );
    assert_eq!(scratch.read_json("out/config.json"), json!({"torch_dtype": "bfloat16"}));
    assert_eq!(
        scratch.read_json(&format!("out/{INDEX}"))["weight_map"],
        json!({"a.weight": SHARDS[0]})
    );

    scratch.refuses("convert in new --to f16", &["\"a.weight\"", "2 values exceed f16's 65504"]);
    scratch.refuses("convert in new --to bf16 --keep a.weight", &["cannot stay scaled"]);
    for shard in SHARDS {
        scratch.refuses(&format!("convert in/{shard} new --to bf16"), &["other parts are missing"]);
    }
    scratch.write("whole", safetensors(&[&codes[..], &scales].concat()));
    scratch.ok("convert whole lone --to bf16");
    scratch.ok("compare lone out");
}

#[test]
fn a_lone_shards_fp8_is_not_taken_for_plain() {
    let scratch = Scratch::new();
    let codes = safetensors(&[("b.weight", raw("F8_E4M3", &[1, 2], [0x38; 2]))]);
    let line = format!("convert {} out --to bf16", SHARDS[1]);
    scratch.write(SHARDS[1], &codes);
    scratch.refuses(&line, &["\"b.weight\"", "another shard"]);
    scratch.write("config.json", "{");
    scratch.refuses(&line, &["config.json", "malformed JSON"]);
    scratch.write("config.json", "{}");
    scratch.refuses(&line, &["another shard"]);

    scratch.write(INDEX, r#"{"weight_map": {"b.weight": "layers-0.safetensors"}}"#);
    scratch.write("layers-0.safetensors", &codes);
    scratch.ok("convert layers-0.safetensors whole --to bf16");
    scratch.write(
        INDEX,
        r#"{"weight_map": {"b.weight": "layers-0.safetensors", "c": "layers-1.safetensors"}}"#,
    );
    scratch.refuses("convert layers-0.safetensors out --to bf16", &["another shard"]);
    scratch.write("plain.safetensors", &codes);
    scratch.ok("convert plain.safetensors out --to bf16");
}

#[test]
fn modelopts_config_goes_with_the_scales() {
    let scratch = Scratch::new();
    let codes = ("a.weight", raw("F8_E4M3", &[1, 2], [0x38; 2]));
    scratch.write_model("in", LLAMA, &[&[codes, ("a.weight_scale", floats(&[], &[0.5]))]]);
    scratch.write("in/hf_quant_config.json", r#"{"quantization": {"quant_algo": "FP8"}}"#);
    assert_eq!(
        scratch.json("convert in out --to f32")["left_out"],
        json!(["hf_quant_config.json"])
    );
    assert!(!scratch.path("out/hf_quant_config.json").exists());
}

#[test]
fn an_unknown_scheme_is_refused_by_name() {
    let scratch = Scratch::new();
    let int3 = json!({"group_0": {"weights": {"type": "int", "num_bits": 3, "strategy": "group"}}});
    for (quantization, name) in [
        (json!({"quant_method": "gptq"}), "gptq"),
        (json!({"quant_method": "fp8", "weight_block_size": [64, 64]}), "[64,64]"),
        (json!({"quant_method": "compressed-tensors", "format": "marlin-24"}), "marlin-24"),
        (
            json!({"quant_method": "compressed-tensors", "format": "naive-quantized",
                "config_groups": int3}),
            "\"int\"",
        ),
    ] {
        scratch.write_model(
            "in",
            &json!({"text_config": {"quantization_config": quantization}}).to_string(),
            &[&[]],
        );
        scratch.refuses("convert in out --to bf16", &["config.json", name]);
        scratch.refuses("compare in in", &[name]);
        assert_mentions(&scratch.ok("inspect in"), &["problem", name]);
    }
    let scale = ("a.weight_scale", floats(&[2, 2], &[1.0; 4]));
    for (tensors, name) in [
        (vec![("a.weight._data", raw("F8_E4M3", &[1, 2], [0; 2]))], "optimum-quanto"),
        (vec![("a.weight._scale", floats(&[1, 1], &[1.0]))], "optimum-quanto"),
        (vec![("a.qweight", raw("I32", &[0], []))], "GPTQ"),
        (vec![("a.weight", raw("I8", &[2, 3], [0; 6])), scale.clone()], "i8 codes"),
        (vec![("a.weight", raw("F8_E4M3", &[2, 4], [0; 8])), scale], "scales of shape [2, 2]"),
    ] {
        scratch.write("lone", safetensors(&tensors));
        scratch.refuses("convert lone out --to bf16", &[name]);
    }
}

#[test]
fn a_model_that_cannot_be_quantized_is_refused() {
    let scratch = Scratch::new();
    scratch.write_model("odd", LLAMA, &[&[("fc.weight", random(1, &[2, 33]))]]);
    scratch.refuses("convert odd out --to mxfp4", &["no tensor can be quantized", "33 columns"]);
    scratch.write_model("nan", LLAMA, &[&[("fc.weight", floats(&[1, 32], &[f32::NAN; 32]))]]);
    scratch.refuses("convert nan out --to mxfp4", &["\"fc.weight\"", "32 NaNs"]);
    scratch.ok("convert nan out --to mxfp4 --overflow standard");
}

#[test]
fn only_the_standard_policy_lets_an_infinity_become_nan() {
    let scratch = Scratch::new();
    let mut values = [1.0; 32];
    values[0] = f32::INFINITY;
    scratch.write_model("in", LLAMA, &[&[("fc.weight", floats(&[1, 32], &values))]]);
    for scheme in SCHEMES {
        let line = format!("convert in {scheme} --to {scheme} --overflow");
        scratch.refuses(&format!("{line} saturate"), &["1 infinity", "--overflow standard"]);
        assert_eq!(scratch.run(&format!("{line} saturate --dry-run")).status, 2);
        let summary = scratch.ok(&format!("{line} standard"));
        assert!(summary.contains("1 infinite") && !summary.contains("no rounding"), "{summary}");
    }
    let total = &scratch.json("convert in out --to f16 --overflow saturate")["total"];
    assert_eq!([&total["count"], &total["infinite"]], [32, 1]);
}

#[test]
fn a_device_quantizes_to_the_bytes_and_the_report_of_the_cpu() {
    let scratch = Scratch::new();
    let weights = [("fc.weight", random(1, &[130, 288])), ("b.fc.weight", random(2, &[3, 64]))];
    scratch.write_model("in", LLAMA, &[&weights]);
    scratch.ok("convert in scaled --to fp8-channel");
    let conversions = SCHEMES.map(|to| format!("in out --to {to} --rounding stochastic"));
    for device in scratch.json("info")["devices"].as_array().unwrap() {
        for arguments in conversions.iter().map(String::as_str).chain(["scaled out --to mxfp4"]) {
            let line = format!("convert {arguments} --force");
            let on_cpu = (scratch.json(&line), scratch.snapshot("out"));
            let report =
                scratch.json(&format!("{line} --device {}", device["id"].as_str().unwrap()));
            assert!((report, scratch.snapshot("out")) == on_cpu, "{device} {arguments}");
        }
    }
}
