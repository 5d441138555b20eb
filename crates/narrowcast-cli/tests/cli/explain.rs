use serde_json::{Value, json};

use crate::support::{Scratch, assert_mentions};

/// Some fields of one format's row.
fn fields(arguments: &str, format: &str, names: &str) -> Value {
    let report = Scratch::new().json(&format!("explain {arguments}"));
    let row = report["formats"].as_array().unwrap().iter().find(|row| row["format"] == format);
    names.split(' ').map(|name| row.unwrap()[name].clone()).collect()
}

#[test]
fn a_decimal_is_shown_in_every_format() {
    let report = Scratch::new().json("explain 0.1");
    let rows = report["formats"].as_array().unwrap().iter();
    let codes: Value =
        rows.map(|row| (row["format"].as_str().unwrap(), row["code"].clone())).collect();
    let expected = json!({
        "f64": "0x3fb999999999999a", "f32": "0x3dcccccd", "f16": "0x2e66", "bf16": "0x3dcd",
        "e4m3": "0x1d", "e5m2": "0x2e", "e4m3fnuz": "0x25", "e5m2fnuz": "0x32",
        "e2m3": "0x01", "e3m2": "0x02", "e2m1": "0x0", "e8m0": "0x7c",
    });
    assert_eq!((codes, report["formats"].as_array().unwrap().len()), (expected, 12));
    assert_eq!(
        fields("0.1", "bf16", "sign exponent fraction below stored above error outcome"),
        json!([
            "0",
            "01111011",
            "1001101",
            0.099609375,
            0.10009765625,
            0.1005859375,
            9.765625e-5,
            "rounded"
        ])
    );
    let text = Scratch::new().ok("explain 0.1");
    assert_mentions(
        &text,
        &["0x3dcd", "01111011", "1001101", "0.10009765625", "+9.77e-5", "underflow"],
    );
}

#[test]
fn the_error_is_against_the_decimal_itself() {
    let error = |arguments, format| fields(arguments, format, "error")[0].as_f64().unwrap();
    assert!((error("0.1", "f64") / 5.551115123125783e-18 - 1.0).abs() < 1e-15);
    assert_eq!(error("-1.00000000000000000001", "bf16"), 1e-20);
    assert_eq!(error("0.99999999999999999999", "bf16"), 1e-20);
    assert_eq!(fields("2049.00000000000000000001", "f16", "stored"), json!([2050.0]));
    assert_eq!(fields("-00.150e+1", "e2m1", "error outcome"), json!([0.0, "exact"]));
}

#[test]
fn from_reads_a_code_or_rounds_first() {
    for value in ["0x3dcd", "0X3DCD", "0b0_01111011_1001101", "0.1"] {
        let arguments = format!("{value} --from bf16");
        assert_eq!(fields(&arguments, "f32", "code outcome"), json!(["0x3dcd0000", "exact"]));
    }
    assert_eq!(fields("0x7f81 --from bf16", "bf16", "code class"), json!(["0x7f81", "nan"]));
    assert_eq!(fields("0x1 --from f64", "f64", "class below"), json!(["subnormal", 0.0]));
}

#[test]
fn values_that_a_format_lacks_are_named() {
    for (value, format, expected) in [
        ("70000", "f16", json!(["infinite", "overflow", 65504.0, null])),
        ("-500", "e4m3", json!(["nan", "overflow", null, -448.0])),
        ("100", "e2m1", json!(["normal", "overflow", 4.0, null])),
        ("1e999999999999999999999", "e2m1", json!(["normal", "overflow", 4.0, null])),
        ("-1e-999", "e2m1", json!(["zero", "underflow", -0.5, 0.5])),
        ("-inf", "e2m1", json!(["normal", "no-infinity", null, -4.0])),
        ("nan", "e2m1", json!(["zero", "no-nan", -0.5, 0.5])),
        ("nan", "f16", json!(["nan", "exact", null, null])),
    ] {
        assert_eq!(fields(value, format, "class outcome below above"), expected, "{value}");
    }
    assert_eq!(fields("-1", "e8m0", "code sign outcome"), json!(["0xff", "", "no-sign"]));
    assert_eq!(fields("0", "e8m0", "code below outcome"), json!(["0x00", null, "no-zero"]));
    assert_eq!(fields("1e999", "f64", "outcome"), json!(["overflow"]));
}

#[test]
fn bad_values_are_refused() {
    let scratch = Scratch::new();
    scratch.refuses("explain 0,1", &["\"0,1\" is not a number", "0.1"]);
    scratch.refuses("explain 0x3dcd", &["--from bf16"]);
    scratch.refuses("explain 0x3dcd --from e4m3", &["e4m3", "8 bits"]);
    scratch.refuses("explain 0xzz --from bf16", &["not a code"]);
    scratch.refuses("explain 0x10 --from i16", &["float format", "i16"]);
    scratch.refuses("explain 1 --from fp8", &["e4m3", "e5m2"]);
}
