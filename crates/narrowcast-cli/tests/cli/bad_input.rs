//! Files that are not what they should be.

use crate::support::*;

#[test]
fn a_damaged_file_is_named_with_its_fault() {
    let entry = |name: &str, dtype: &str, shape: &str, start: u64, end: u64| {
        format!(
            r#""{name}":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{start},{end}]}}"#
        )
    };
    let file = |entries: &[String], bytes: usize| {
        with_header(&format!("{{{}}}", entries.join(",")), &vec![0; bytes])
    };
    let a = || entry("a", "F32", "1", 0, 4);
    let cases: [(Vec<u8>, &[&str]); 22] = [
        (vec![], &["empty"]),
        (vec![1, 0, 0], &["cut short"]),
        (file(&[a()], 4)[..20].to_vec(), &["cut short"]),
        (file(&[a(), entry("b", "F32", "2", 4, 12)], 9), &["\"b\"", "cut short", "download"]),
        (file(&[a()], 6), &["2 bytes follow"]),
        (file(&[entry("a", "F32", "2", 0, 4)], 4), &["\"a\"", "takes 8 bytes"]),
        (file(&[entry("a", "F32", "1", 4, 0)], 4), &["\"a\"", "offsets"]),
        (file(&[a(), entry("b", "F32", "1", 2, 6)], 6), &["\"b\"", "overlaps"]),
        (file(&[a(), entry("b", "F32", "1", 8, 12)], 12), &["\"b\"", "gap"]),
        (file(&[a(), entry("a", "F32", "1", 4, 8)], 8), &["\"a\"", "twice"]),
        (file(&[entry("a", "F128", "1", 0, 16)], 16), &["\"a\"", "F128"]),
        (file(&[entry("a", "F4", "3", 0, 2)], 2), &["\"a\"", "whole bytes"]),
        (file(&[entry("a", "F32", "-1", 0, 4)], 4), &["\"a\"", "invalid"]),
        (file(&[entry("a", "F32", "4294967296,4294967296", 0, 0)], 0), &["\"a\"", "too large"]),
        (file(&[entry("a", "F32", &["1"; 65].join(","), 0, 4)], 4), &["65 axes", "limit of 64"]),
        (with_header(r#"{"__metadata__":{"step":1}}"#, &[]), &["__metadata__"]),
        (with_header("{\"a\":", &[]), &["malformed JSON"]),
        ([&100_000_001u64.to_le_bytes()[..], b"{}"].concat(), &["limit of 100000000"]),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n".to_vec(),
            &["Git LFS", "git lfs pull"],
        ),
        (b"PK\x03\x04\0\0\x08\x08\0\0\0\0".to_vec(), &["zip archive", "cut short"]),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9".to_vec(), &["a pickle"]),
        (b"just some words in a file".to_vec(), &["not a safetensors file"]),
    ];
    let scratch = Scratch::new();
    scratch.write("out", "precious");
    for (bytes, parts) in cases {
        scratch.write("model.safetensors", bytes);
        for line in ["convert model.safetensors out --to bf16 --force", "inspect model.safetensors"]
        {
            scratch.refuses(line, &[&["error: model.safetensors: "], parts].concat());
        }
    }
    scratch.refuses("convert absent out --to bf16", &["absent: no such file"]);
    scratch.refuses("convert org/Model-0.5B out --to bf16", &["no such file", "hf download"]);
}

#[test]
fn a_header_whose_length_looks_like_a_pickle_is_read() {
    let scratch = Scratch::new();
    scratch.write("in", with_header(&format!("{:1$}", "{}", 0x0280), &[]));
    scratch.ok("convert in out --to bf16");
}

#[test]
fn too_many_tensors_are_refused() {
    let scratch = Scratch::new();
    let entries =
        (0..=narrowcast_files::limits::MAX_TENSORS).map(|number| format!("\"{number}\":\"s\","));
    scratch.write(
        &format!("in/{INDEX}"),
        format!("{{\"weight_map\":{{{}\"\":\"s\"}}}}", entries.collect::<String>()),
    );
    scratch.refuses("convert in out --to bf16", &[INDEX, "limit of 1000000"]);
}

#[test]
fn options_that_do_not_apply_are_refused() {
    let scratch = Scratch::new();
    scratch.write_model("model", "{}", &[&[("a.weight", random(1, &[2, 32]))]]);
    for (arguments, expected) in [
        ("model/model.safetensors out --to mxfp4", "mxfp4 is for a model folder"),
        ("model/model.safetensors out.npz --to nvfp4", "needs a model"),
        ("model out --to q8_0", "is for a GGUF file"),
        ("model/model.safetensors out --to f16 --from bf16", "--from is for NumPy files"),
        ("model/model.safetensors no/such/out --to f16", "create it first"),
        ("model/model.safetensors out.gguf --to f16", "give its folder"),
        ("model/model.safetensors out.PT --to f16", "only .safetensors, .npy, .raw, .gguf, .npz"),
        ("model/model.safetensors out.onnx --to f16", "only .safetensors"),
        ("model/model.safetensors out.npy --to e2m1-packed", "use --to e2m1,"),
        ("model out --to e4m3", "would be broken"),
        ("model out --to i8", "would be broken"),
        ("model out --to mxfp6-e2m3", "no loader reads mxfp6-e2m3"),
        ("model out --to nvfp4 --scale-rule floor", "no scale rule floor"),
        ("model out --to bf16 --scale-rule best", "--scale-rule needs"),
        ("model out --to bf16 --keep [", "--keep \"[\""),
        ("model out --to bf16 --rounding sideways", "nearest-even"),
        ("model out.safetensors --to bf16", "a folder converts to a folder"),
    ] {
        scratch.refuses(&format!("convert {arguments}"), &[expected]);
    }
    let run = finish(scratch.command("convert model out --to bf16").env("NARROWCAST_ISA", "mmx"));
    assert_eq!(run.status, 2);
    assert_mentions(&run.stderr, &["mmx"]);
}

#[test]
fn mlx_is_refused_by_name() {
    let scratch = Scratch::new();
    let codes = ("l.fc1.weight", raw("U32", &[1, 4], [0; 16]));
    scratch
        .write("file", safetensors(&[codes.clone(), ("l.fc1.scales", raw("U8", &[1, 1], [127]))]));
    scratch.refuses("convert file out --to bf16", &["MLX", "--dequantize"]);
    let config = r#"{"quantization_config": {"group_size": 64, "bits": 4}}"#;
    scratch.write_model("folder", config, &[&[codes]]);
    scratch.refuses("convert folder out --to bf16", &["MLX", "--dequantize"]);
}

#[test]
fn placeholders_are_no_weights() {
    let scratch = Scratch::new();
    scratch.write(
        "in",
        safetensors(&[("fc.weight", raw("F32", &[0], [])), ("fc.bias", random(1, &[2]))]),
    );
    scratch.refuses("convert in out --to bf16", &["fc.weight", "ZeRO-3", "zero_to_fp32.py"]);
    scratch.refuses("compare in in", &["ZeRO-3"]);
    assert_mentions(&scratch.json("inspect in")["problems"].to_string(), &["ZeRO-3"]);
}
