//! `convert` on one safetensors file.

use narrowcast::{Cast, DType, Isa, Rounding};
use serde_json::json;

use crate::support::*;

#[test]
fn floats_are_cast_and_everything_else_passes_through() {
    let scratch = Scratch::new();
    let large = noise(1, 700_001);
    let others = [
        ("mask", raw("BOOL", &[3], [1, 0, 1])),
        ("ids", raw("I64", &[1], i64::MAX.to_le_bytes())),
        ("complex", raw("C64", &[1], [1, 2, 3, 4, 5, 6, 7, 8])),
        ("six", raw("F6_E2M3", &[4], [9, 8, 7])),
        ("norm.weight", floats(&[2], &[0.1, f32::from_bits(0x7f80_0001)])),
    ];
    let cast = [
        ("large", floats(&[700_001], &large)),
        ("scalar", floats(&[], &[1.5])),
        ("empty", floats(&[0, 4], &[])),
    ];
    scratch.write("in.safetensors", safetensors(&[&others[..], &cast].concat()));
    let report = scratch.json("convert in.safetensors out.safetensors --to BFloat16 --keep norm.*");

    let (header, output) = scratch.load_with_header("out.safetensors");
    assert_eq!(header["__metadata__"], json!({"format": "pt"}));
    for (name, tensor) in others {
        assert_eq!((&output[name], &row(&report, name)["fate"]), (&tensor, &json!("kept")));
    }
    for (name, tensor) in cast {
        assert!(output[name] == raw("BF16", &tensor.shape, bf16_bytes(&tensor.f32s())), "{name}");
    }
    assert_eq!(row(&report, "norm.weight")["nan"], 1);
    assert_eq!(row(&report, "large")["max_abs_error"], 2f64.powi(-9));
    assert_eq!(report["output_bytes"], scratch.read("out.safetensors").len());
}

#[test]
fn the_report_has_every_figure() {
    let scratch = Scratch::new();
    scratch.write(
        "in",
        safetensors(&[
            ("t", floats(&[5], &[2049.0, 1e6, 1e-30, f32::NAN, 0.0])),
            ("rounded", floats(&[1], &[2049.0])),
            ("exact", floats(&[1], &[1.0])),
        ]),
    );
    let report = scratch.json("convert in out --to f16 --overflow standard");
    let tensor = row(&report, "t");
    let figures = ["shape", "from", "to", "overflowed", "underflowed", "nan", "max_abs_error"]
        .map(|key| tensor[key].clone());
    assert_eq!(json!(figures), json!([[5], "f32", "f16", 1, 1, 1, f64::MAX]));
    assert_eq!(tensor["sqnr_db"], f64::MIN);
    let tensor = row(&report, "rounded");
    assert!((tensor["sqnr_db"].as_f64().unwrap() - 20.0 * 2049f64.log10()).abs() < 1e-4);
    assert_eq!(row(&report, "exact").get("sqnr_db"), Some(&json!(null)));
}

#[test]
fn every_format_is_written_and_read_back() {
    let scratch = Scratch::new();
    scratch.write("in", safetensors(&[("t", floats(&[2, 2], &[1.0, 2.0, 4.0, 1.0]))]));
    let formats: [(&str, &str, &[u8]); 9] = [
        ("f16", "F16", &[0, 0x3c, 0, 0x40, 0, 0x44, 0, 0x3c]),
        ("e4m3", "F8_E4M3", &[0x38, 0x40, 0x48, 0x38]),
        ("e5m2", "F8_E5M2", &[0x3c, 0x40, 0x44, 0x3c]),
        ("e4m3fnuz", "F8_E4M3FNUZ", &[0x40, 0x48, 0x50, 0x40]),
        ("e5m2fnuz", "F8_E5M2FNUZ", &[0x40, 0x44, 0x48, 0x40]),
        ("e8m0", "F8_E8M0", &[127, 128, 129, 127]),
        ("e2m1", "F4", &[0x42, 0x26]),
        ("u8", "U8", &[1, 2, 4, 1]),
        ("i16", "I16", &[1, 0, 2, 0, 4, 0, 1, 0]),
    ];
    for (name, dtype, data) in formats {
        scratch.ok(&format!("convert in {name} --to {name}"));
        assert_eq!(scratch.load(name)["t"], raw(dtype, &[2, 2], data));
        scratch.ok(&format!("compare in {name}"));
    }
    scratch.refuses("convert in out --to e2m3", &["FP6", ".npy"]);
    scratch.refuses("convert in out --to fp8", &["e4m3", "e5m2", "fp8-block"]);

    scratch.write("odd", safetensors(&[("t", raw("F4", &[2, 3], [0x21, 0x43, 0xf5]))]));
    scratch.ok("convert odd wide --to f32");
    assert_eq!(scratch.load("wide")["t"].f32s(), [0.5, 1.0, 1.5, 2.0, 3.0, -6.0]);
    scratch.refuses("convert wide out --to e2m1", &["\"t\"", "even", "--keep"]);
}

#[test]
fn bytes_and_reports_do_not_depend_on_the_machine() {
    let scratch = Scratch::new();
    let values = noise(2, 1_500_000);
    scratch.write("in", safetensors(&[("a", floats(&[1000, 1500], &values))]));
    let run = |isa: &str, threads: usize| {
        let line = format!(
            "convert in out --force --to bf16 --rounding stochastic --seed 9 --json \
             --threads {threads}"
        );
        (finish(scratch.command(&line).env("NARROWCAST_ISA", isa)).stdout, scratch.read("out"))
    };
    let reference = run("scalar", 1);
    for (isa, threads) in Isa::available().into_iter().zip([7, 3, 2]) {
        assert!(run(isa.name(), threads) == reference, "{isa}");
    }
    let fnv1a_of_a = 0xaf63_dc4c_8601_ec8c;
    let whole = Cast::new()
        .rounding(Rounding::Stochastic { seed: 9 ^ fnv1a_of_a })
        .to_tensor(&values, DType::Bf16)
        .unwrap();
    assert!(scratch.load("out")["a"].data == whole.as_bytes());
}

#[test]
fn metadata_is_kept_in_order() {
    let scratch = Scratch::new();
    for (given, written) in [
        (r#"{"__metadata__":{"b":"\"1\n","a":"é"}}"#, r#"{"__metadata__":{"a":"é","b":"\"1\n"}}"#),
        (r#"{"__metadata__":{}}"#, r#"{"__metadata__":{}}"#),
        (r#"{"__metadata__":null}"#, "{}"),
        ("{}", "{}"),
    ] {
        scratch.write("in", with_header(given, &[]));
        scratch.ok("convert in out --to f16 --force");
        assert_eq!(String::from_utf8_lossy(&scratch.read("out")[8..]).trim_end(), written);
    }
}

#[test]
fn losses_are_refused_unless_asked_for() {
    let scratch = Scratch::new();
    let mut values = vec![1.0; 600_000];
    (values[5], values[599_999]) = (70_000.0, -81_920.0);
    scratch.write("in", safetensors(&[("h.3.w", floats(&[600_000], &values))]));
    scratch.write("out", "precious");
    let message = "in: tensor \"h.3.w\": 2 values exceed f16's 65504 (largest 81920); \
        use --to bf16, --keep \"h.3.w\" or --overflow saturate";
    scratch.refuses("convert in out --to f16 --force", &[message]);
    scratch.refuses("convert in out --to f16 --force --rounding toward-zero", &[message]);

    let dry = scratch.run("convert in new --to f16 --dry-run");
    assert_eq!(dry.status, 2);
    assert_mentions(&dry.stdout, &["refused: 2 values exceed"]);
    for (policy, code) in [("saturate", [0xff, 0x7b]), ("standard", [0, 0x7c])] {
        scratch.ok(&format!("convert in out --to f16 --force --overflow {policy}"));
        assert_eq!(scratch.load("out")["h.3.w"].data[10..12], code);
    }

    scratch.write(
        "special",
        safetensors(&[
            ("inf", floats(&[2], &[f32::INFINITY, 0.0])),
            ("nan", floats(&[2], &[f32::NAN, 0.0])),
        ]),
    );
    scratch.ok("convert special kept --to e5m2");
    scratch.refuses("convert special lost --to e4m3", &["\"inf\"", "1 infinity would be lost"]);
    scratch
        .refuses("convert special lost --to e2m1 --keep inf", &["\"nan\"", "1 NaN would be lost"]);
}

#[test]
fn a_name_with_brackets_is_its_own_pattern() {
    let scratch = Scratch::new();
    scratch.write("in", safetensors(&[("w[0]", random(1, &[2]))]));
    scratch.ok("convert in out --to f16 --keep w[0]");
    assert_eq!(scratch.load("out")["w[0]"].dtype, "F32");
}

#[test]
fn a_device_gives_the_bytes_of_the_cpu_or_an_error() {
    let scratch = Scratch::new();
    scratch
        .write("in", safetensors(&[("a", random(3, &[600, 500])), ("empty", floats(&[0], &[]))]));
    scratch.refuses("convert in out --to bf16 --device opencl:99", &["error: "]);
    for device in scratch.json("info")["devices"].as_array().unwrap() {
        for to in ["bf16", "e2m1"] {
            let line = format!("convert in out --force --to {to} --rounding stochastic");
            let on_cpu = (scratch.json(&line), scratch.read("out"));
            let on_device =
                scratch.json(&format!("{line} --device {}", device["id"].as_str().unwrap()));
            assert!((on_device, scratch.read("out")) == on_cpu, "{device} {to}");
        }
    }
}
