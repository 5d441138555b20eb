//! No output is silently wrong, and nothing in it describes what it no longer is.

use serde_json::json;

use crate::support::*;

/// 448 and -224.
fn codes() -> Tensor {
    raw("F8_E4M3", &[1, 2], [0x7e, 0xf6])
}

fn scale() -> Tensor {
    floats(&[], &[2f32.powi(-10)])
}

fn decoded() -> Tensor {
    raw("BF16", &[1, 2], bf16_bytes(&[0.4375, -0.21875]))
}

fn marker(json: &str) -> Tensor {
    raw("U8", &[json.len()], json)
}

#[test]
fn mistrals_scales_are_applied_and_forgotten() {
    let scratch = Scratch::new();
    let tensors =
        [("wq.weight", codes()), ("wq.qscale_weight", scale()), ("wq.qscale_act", scale())];
    scratch.write("in/consolidated.safetensors", safetensors(&tensors));
    scratch
        .write("in/params.json", r#"{"quantization": {"qformat_weight": "fp8_e4m3"}, "dim": 2}"#);
    scratch.write("in/recipe.yaml", "");
    assert_eq!(scratch.json("convert in out --to bf16")["left_out"], json!(["recipe.yaml"]));
    assert_eq!(
        scratch.load("out/consolidated.safetensors"),
        [("wq.weight".into(), decoded())].into()
    );
    assert_eq!(scratch.read_json("out/params.json"), json!({"dim": 2}));
}

#[test]
fn codes_beside_what_may_be_their_scale_are_refused() {
    let scratch = Scratch::new();
    let int8 = raw("I8", &[1, 2], [1, 2]);
    for (name, codes, suspect) in [
        ("a.weight", codes(), "a.w_scale"),
        ("a.weight", codes(), "a.alpha"),
        ("a.weight", codes(), "a.weight.s"),
        ("a.weight", codes(), "a.weight_quantizer.step"),
        ("a.weight", codes(), "scales.a.weight"),
        ("a.weight", codes(), "a_scale"),
        ("a.weight", codes(), "scales.a"),
        ("a.weight", codes(), "a.fp8_meta.scale"),
        ("a.weight", codes(), "a.weight_scale_bias"),
        ("a.w", codes(), "a.s"),
        ("a.lora_A", codes(), "a.lora_A_scales"),
        ("a.bias", codes(), "a.bias.scale"),
        ("a.kernel", codes(), "a.alpha"),
        ("w", codes(), "scale"),
        ("w", codes(), "w_s"),
        ("a.kernel", codes(), "a.dequant_factor"),
        ("a.weight", raw("F4", &[1, 2], [0x21]), "a.scales"),
        ("a.weight", int8, "a.scales"),
    ] {
        scratch.write("in", safetensors(&[(name, codes), (suspect, scale())]));
        let parts = [&format!("{name:?}: {suspect:?} may hold its scale"), "--from"];
        scratch.refuses("convert in out --to bf16", &parts);
        scratch.refuses("compare in in", &parts);
        assert_mentions(&scratch.ok("inspect in"), &parts);
    }
    scratch.ok("convert in out --to bf16 --from i8");
    scratch.refuses("convert in new --to bf16 --from e4m3", &["leave it out"]);

    let scaled = [("a.weight", codes()), ("a.weight_scale", scale()), ("a.smooth_factor", scale())];
    scratch.write("in", safetensors(&scaled));
    scratch.refuses("convert in new --to bf16 --from e4m3", &["a.smooth_factor"]);
    scratch.write("in", with_metadata(json!({"quant_method": "x"}), &[("a.weight", codes())]));
    scratch.refuses("convert in new --to bf16", &["the metadata's \"quant_method\""]);
    scratch.ok("convert in new --to f32 --from e4m3");
    let (header, tensors) = scratch.load_with_header("new");
    assert_eq!(
        (&header["__metadata__"], tensors["a.weight"].f32s()),
        (&json!({}), vec![448.0, -224.0])
    );
}

#[test]
fn ordinary_neighbours_are_not_taken_for_scales() {
    let scratch = Scratch::new();
    for (name, narrow, neighbour) in [
        ("a.weight", codes(), "a.bias"),
        ("a.weight", codes(), "b.scale"),
        ("a.lora_up.weight", codes(), "a.alpha"),
        ("weight", codes(), "scalar"),
        ("w", codes(), "w_2"),
        ("text_projection", codes(), "logit_scale"),
        ("image", raw("U8", &[1, 2], [1, 2]), "scale"),
    ] {
        scratch.write("in", safetensors(&[(name, narrow), (neighbour, scale())]));
        scratch.ok("convert in out --to bf16 --force");
    }
}

#[test]
fn a_plain_cast_opens_again() {
    let scratch = Scratch::new();
    let (matrix, vector) = (random(1, &[4, 32]), random(2, &[4]));
    for (options, first, second) in [
        ("i8", ("a.weight", &matrix), ("a.scale", &vector)),
        ("e4m3", ("a.weight", &matrix), ("a.scaling", &vector)),
        ("e4m3", ("a.weight", &matrix), ("a.quantizer.codebook", &vector)),
        ("e4m3", ("a.weight", &matrix), ("a.position_ids", &raw("I64", &[1], [0; 8]))),
        ("e4m3", ("a.weight", &matrix), ("a.initialized", &raw("BOOL", &[1], [1]))),
        ("e4m3 --keep *lora*", ("a.weight", &matrix), ("a.lora_A", &vector)),
        ("e4m3 --keep *eps", ("a.weight", &matrix), ("a.eps", &vector)),
        ("e4m3 --keep *count", ("embed", &matrix), ("embed_count", &vector)),
        ("e4m3 --keep *conv*", ("cls", &matrix), ("quant_conv.weight", &vector)),
        ("e4m3 --keep *norm*", ("a.proj", &matrix), ("a.proj_norm.weight", &vector)),
        ("e4m3 --keep *scale", ("norm.shift", &vector), ("norm.scale", &vector)),
    ] {
        let tensors = [first, second].map(|(name, tensor)| (name, tensor.clone()));
        scratch.write("in", with_metadata(json!({"quantization": "None"}), &tensors));
        scratch.ok(&format!("convert in narrow --force --to {options}"));
        scratch.ok("convert narrow out --force --to f32");
        scratch.ok("compare narrow out");
    }
    let blocks = raw("F8_E4M3", &[1, 1], [0x38]);
    scratch.write("in", safetensors(&[("a.weight", codes()), ("a.scales", blocks)]));
    scratch.refuses("convert in new --to f32", &["may hold its scale"]);
}

#[test]
fn scales_of_a_type_that_is_not_decoded_are_refused_by_their_maker() {
    let scratch = Scratch::new();
    let exponent = raw("I16", &[1, 1], [120, 0]);
    scratch.write("in", safetensors(&[("a.weight", codes()), ("a.scale", exponent)]));
    scratch.refuses("convert in out --to bf16", &["DeepSeek", "i16 scales"]);
}

#[test]
fn widening_fp8_without_scales_forgets_it_too() {
    let scratch = Scratch::new();
    scratch.write("in/consolidated.safetensors", safetensors(&[("wq.weight", codes())]));
    scratch.write("in/params.json", r#"{"quantization": {"qformat_weight": "fp8_e4m3"}}"#);
    scratch.ok("convert in out --to bf16");
    assert_eq!(scratch.read_json("out/params.json"), json!({}));
}

#[test]
fn a_model_that_was_f32_throughout_is_cast_whole() {
    let scratch = Scratch::new();
    let tensors = [("fc.weight", random(1, &[2, 32])), ("embed.weight", random(2, &[2, 32]))];
    scratch.write_model("in", r#"{"model_type": "t5"}"#, &[&tensors]);
    scratch.ok("convert in scaled --to fp8-channel");
    let stale = [("fc.weight", random(1, &[2])), ("fc.comfy_quant", marker("{}"))];
    scratch.write("decoded", safetensors(&stale));
    for (number, input) in ["scaled", "scaled/model.safetensors", "decoded"].iter().enumerate() {
        let report = scratch.json(&format!("convert {input} out{number} --to bf16"));
        let mut tensors = report["tensors"].as_array().unwrap().iter();
        assert!(tensors.all(|tensor| tensor["to"] != "f32"), "{report}");
    }
}

#[test]
fn comfyuis_markers_go_with_its_scales() {
    let scratch = Scratch::new();
    let listing = json!({"layers": {"a": {"format": "float8_e4m3fn"}}}).to_string();
    let metadata =
        json!({"_quantization_metadata": listing, "modelspec.hash_sha256": "0x1", "title": "t"});
    let tensors = [
        ("a.weight", codes()),
        ("a.weight_scale", scale()),
        ("a.input_scale", scale()),
        ("a.comfy_quant", marker(r#"{"format": "float8_e4m3fn"}"#)),
    ];
    scratch.write("in", with_metadata(metadata, &tensors));
    let run = scratch.run("convert in out --to bf16 --keep *quant");
    assert_mentions(&run.stderr, &["no longer true", "modelspec.hash_sha256"]);
    let (header, tensors) = scratch.load_with_header("out");
    assert_eq!(header["__metadata__"], json!({"title": "t"}));
    assert_eq!(tensors, [("a.weight".into(), decoded())].into());
}

#[test]
fn comfyuis_other_formats_are_not_mistaken_for_ours() {
    let scratch = Scratch::new();
    // These have the shapes of compressed-tensors' MXFP8, but the scales lie in another order.
    let mxfp8 = [
        ("m.a.weight", raw("F8_E4M3", &[1, 32], [0x38; 32])),
        ("m.a.weight_scale", raw("U8", &[1, 1], [127])),
    ];
    let fp8 = [("m.a.weight", codes()), ("m.a.weight_scale", scale())];
    let marked = |tensors: &[_], json| {
        safetensors(&[tensors, &[("m.a.comfy_quant", marker(json))]].concat())
    };
    let listed = |listing: &str| with_metadata(json!({"_quantization_metadata": listing}), &mxfp8);
    for file in [
        marked(&mxfp8, r#"{"format": "mxfp8"}"#),
        marked(&fp8, r#"{"format": "float8_e4m3fn", "convrot": true}"#),
        marked(&fp8, "{"),
        listed(r#"{"layers": {"a": "mxfp8"}}"#),
        listed("{}"),
        safetensors(&[("a.weight", decoded()), ("a.scale_weight", scale())]),
    ] {
        scratch.write("in", file);
        scratch
            .refuses("convert in out --to bf16", &["quantized with ComfyUI", "bf16 or fp16 file"]);
    }
}

#[test]
fn decoding_keeps_what_the_maker_kept_in_f32() {
    let scratch = Scratch::new();
    let bias = floats(&[3], &[6.8, 6.804, 6.808]);
    let mut tensors = vec![("a.weight", codes()), ("a.weight_scale_inv", scale())];
    tensors.extend([("gate.e_score_correction_bias", bias.clone()), ("other", bias.clone())]);
    let types = |dtype, options| {
        let config = json!({"dtype": dtype, "quantization_config": {"quant_method": "fp8"}});
        scratch.write_model("in", &config.to_string(), &[&tensors]);
        scratch.ok(&format!("convert in out --force --to bf16{options}"));
        let output = scratch.load("out/model.safetensors");
        assert_eq!(output["a.weight"], decoded());
        ["gate.e_score_correction_bias", "other"].map(|name| output[name] == bias)
    };
    assert_eq!(types("bfloat16", ""), [true, true]);
    assert_eq!(types("bfloat16", " --set other=bf16"), [true, false]);
    // Here f32 was the whole model's type, and no choice.
    assert_eq!(types("float32", ""), [true, false]);
}

#[test]
fn tensors_that_need_f32_keep_it_unless_they_are_named() {
    let scratch = Scratch::new();
    let names = ["l.0.A_log", "l.0.gate.bias", "rope.inv_freq", "alphas_cumprod", "l.0.fc.bias"];
    let mut tensors = names.map(|name| (name, random(1, &[2]))).to_vec();
    tensors.push(("l.0.fc.weight", random(1, &[2, 32])));
    scratch.write_model("in", LLAMA, &[&tensors]);
    let types = |options: &str| {
        scratch.ok(&format!("convert in out --force --to {options}"));
        let output = scratch.load("out/model.safetensors");
        names.map(|name| output[name].dtype.clone())
    };
    for options in ["bf16", "nvfp4", "fp8-tensor --rest bf16"] {
        assert_eq!(types(options), ["F32", "F32", "F32", "F32", "BF16"]);
    }
    assert_eq!(types("bf16 --set rope*=f16"), ["F32", "F32", "F16", "F32", "BF16"]);
}

#[test]
fn a_tensor_that_would_become_all_zeros_is_refused() {
    let scratch = Scratch::new();
    let write = |values: &[f32]| {
        let tensors = [("eps", floats(&[2], values)), ("zeros", floats(&[2], &[0.0; 2]))];
        scratch.write("in", safetensors(&tensors));
    };
    write(&[1e-9, 0.0]);
    scratch.refuses("convert in out --to f16", &["all values would become zero", "eps=f32"]);
    scratch.ok("convert in out --to f16 --set eps=f32");
    scratch.ok("convert in zeros --to f16 --overflow standard");
    write(&[1e-9, 1e-7]);
    scratch.ok("convert in some --to f16");
}

#[test]
fn a_config_and_an_index_follow_the_tensors() {
    let scratch = Scratch::new();
    let shards: [&[_]; 2] = [&[("fc.weight", random(1, &[2, 32]))], &[("b", random(1, &[3]))]];
    scratch.write_model("in", LLAMA, &shards);
    scratch.ok("convert in same --to bf16 --keep *");
    assert_eq!(scratch.text("same/config.json"), LLAMA);
    scratch.ok("convert in scaled --to mxfp4");
    scratch.ok("convert scaled out --to f16");
    let totals = json!({"total_parameters": 67, "total_size": 134});
    assert_eq!(scratch.read_json(&format!("out/{INDEX}"))["metadata"], totals);
}

#[test]
fn neighbouring_quantization_configs_are_all_removed() {
    let scratch = Scratch::new();
    let tensors = [("a.weight", codes()), ("a.weight_scale", scale())];
    for (given, left) in [
        ("{Q,Q}", "{}"),
        (r#"{Q, Q, "a": 1, Q, Q}"#, r#"{"a": 1}"#),
        (r#"{"t": {Q}, Q, "u": {"a": 1, Q}}"#, r#"{"t": {}, "u": {"a": 1}}"#),
    ] {
        let config = given.replace('Q', r#""quantization_config": {"quant_method": "fp8"}"#);
        scratch.write_model("in", &config, &[&tensors]);
        scratch.ok("convert in out --to bf16 --force");
        assert_eq!(
            scratch.read_json("out/config.json"),
            left.parse::<serde_json::Value>().unwrap()
        );
    }
}

#[test]
fn a_format_that_zeroes_the_weights_is_not_recommended() {
    let scratch = Scratch::new();
    let weights = Vec::from_iter(noise(1, 1000).iter().map(|value| value * 0.02));
    let grid = floats(&[4], &[0.0, 0.5, -6.0, 3.0]);
    scratch.write("in", safetensors(&[("grid", grid), ("small", floats(&[1000], &weights))]));
    let table = scratch.ok("inspect in");
    let narrowest = |name| table.lines().find(|line| line.starts_with(name))?.rsplit(' ').next();
    assert_eq!([narrowest("grid"), narrowest("small")], [Some("e2m1"), Some("e5m2fnuz")]);
    assert_mentions(&table, &["would become zero in e4m3, e4m3fnuz, e3m2, e2m3, e2m1"]);

    let run = scratch.run("convert in out --to e2m1 --overflow standard");
    assert_mentions(&run.stderr, &["WARNING: 100% of the values became zero", "--to nvfp4"]);
    assert_eq!(scratch.run("convert in new --to e5m2").stderr, "");
}

#[test]
fn a_folder_is_not_written_under_a_files_name() {
    let scratch = Scratch::new();
    scratch.write_model("in", LLAMA, &[&[]]);
    for (name, reason) in [
        ("m.PT", "a folder none"),
        ("m.onnx", "a folder none"),
        ("m.npz", "a folder converts to a folder"),
    ] {
        scratch.refuses(&format!("convert in {name} --to bf16"), &[reason]);
    }
    scratch.ok("convert in m.pt/ --to bf16");
}
