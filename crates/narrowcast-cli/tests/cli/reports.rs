//! `inspect`, `compare`, `info`, and how results are printed.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn inspect_counts_every_kind_of_value() {
    let scratch = Scratch::new();
    let mut values = vec![1.5; 400_000];
    values.extend([0.0, -0.0, f32::NAN, f32::NEG_INFINITY, -460.0, f32::from_bits(1)]);
    let tiny = raw("F64", &[1], 3u64.to_le_bytes());
    scratch.write(
        "in",
        safetensors(&[
            ("a", floats(&[400_006], &values)),
            ("b", floats(&[1], &[65520.0])),
            ("ids", raw("U8", &[1], [200])),
            ("tiny", tiny),
        ]),
    );
    let report = scratch.json("inspect in");
    let expected = json!({
        "name": "a", "file": "in", "dtype": "f32", "shape": [400_006], "bytes": 1_600_024,
        "min": -460.0, "max": 1.5, "zeros": 2, "nan": 1, "infinite": 1,
        "exponents": {"-149": 1, "0": 400_000, "8": 1},
        "fits": ["f32", "bf16", "f16", "e5m2", "e5m2fnuz", "e4m3"],
    });
    assert_eq!(row(&report, "a"), &expected);
    assert_eq!(row(&report, "tiny")["exponents"], json!({"-1073": 1}));
    assert_eq!(
        (&report["total"]["fits"], &report["total"]["exponents"]["7"]),
        (&json!(["f32", "bf16"]), &Value::Null)
    );
    assert_mentions(
        &scratch.ok("inspect in"),
        &["[400006]", "-460", "####", "fit f64, f32, bf16\n"],
    );
}

#[test]
fn inspect_says_where_the_parts_disagree() {
    let scratch = Scratch::new();
    scratch.write_model(
        "in",
        r#"{"dtype": "float16", "torch_dtype": "float32"}"#,
        &[&[("a", random(1, &[2]))], &[("b", random(1, &[2]))]],
    );
    std::fs::remove_file(scratch.path(&format!("in/{}", SHARDS[1]))).unwrap();
    assert_mentions(
        &scratch.ok("inspect in"),
        &["it is missing", "total_size is 16", "it says f16", "are f32"],
    );

    scratch.write_model("linear", LLAMA, &[&[("fc.weight", random(1, &[2, 32]))]]);
    scratch.ok("convert linear mx --to mxfp4");
    scratch.ok("convert linear nv --to nvfp4");
    scratch.write("mx/config.json", scratch.read("nv/config.json"));
    scratch.write("linear/config.json", scratch.read("nv/config.json"));
    scratch.write("nv/config.json", "{}");
    for (folder, problem) in [
        ("mx", "does not describe"),
        ("linear", "no tensor is scaled"),
        ("nv", "no quantization config"),
    ] {
        assert_mentions(&scratch.ok(&format!("inspect {folder}")), &[problem]);
    }
}

#[test]
fn compare_puts_the_worst_first() {
    let scratch = Scratch::new();
    let one = |name, value| (name, floats(&[1], &[value]));
    let word = |value: u64| ("word", raw("U64", &[1], value.to_le_bytes()));
    let first = [
        one("same", f32::NAN),
        one("near", 100.0),
        one("far", 1.0),
        one("inf", f32::INFINITY),
        word(1 << 60),
        one("shape", 1.0),
        one("gone", 1.0),
    ];
    let second = [
        one("new", 1.0),
        ("shape", floats(&[], &[1.0])),
        word((1 << 60) + 1),
        one("inf", f32::NEG_INFINITY),
        one("far", 1.5),
        one("near", 101.0),
        one("same", -f32::NAN),
    ];
    scratch.write("a", safetensors(&first));
    scratch.write("b", safetensors(&second));
    let run = scratch.run("compare a b --json --tolerance 0.5");
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    let rows =
        report["tensors"].as_array().unwrap().iter().map(|row| {
            json!([row["name"], row["verdict"], row["max_abs_error"], row["mismatched"]])
        });
    let expected = json!([
        ["gone", "only-in-first", f64::MAX, 0],
        ["new", "only-in-second", f64::MAX, 0],
        ["shape", "incomparable", f64::MAX, 0],
        ["inf", "different", f64::MAX, 1],
        ["near", "different", 1.0, 0],
        ["word", "different", 1.0, 0],
        ["far", "close", 0.5, 0],
        ["same", "equal", 0.0, 0],
    ]);
    assert_eq!((run.status, Value::from_iter(rows)), (1, expected));

    scratch.write("a", safetensors(&first[..3]));
    scratch.write("b", safetensors(&second[4..]));
    let table = scratch.run("compare a b").stdout;
    assert!(table.find("far").unwrap() < table.find("near").unwrap(), "{table}");
    for (arguments, status) in [
        ("a a", 0),
        ("a b", 1),
        ("a b --tolerance 1", 0),
        ("a b --min-sqnr 6", 0),
        ("a b --min-sqnr 7 --tolerance 1", 1),
        ("a c", 2),
        ("a b --tolerance NaN", 2),
    ] {
        assert_eq!(scratch.run(&format!("compare {arguments}")).status, status, "{arguments}");
    }
}

fn with_many_tensors() -> Scratch {
    let scratch = Scratch::new();
    let names: Vec<String> =
        (0..3000).map(|number| format!("layers.{}.w{}.weight", number / 3, number % 3)).collect();
    scratch.write(
        "in",
        safetensors(&Vec::from_iter(names.iter().map(|name| (&**name, random(1, &[2]))))),
    );
    scratch
}

#[test]
fn numbers_between_underscores_are_shortened_too() {
    let scratch = Scratch::new();
    let names =
        Vec::from_iter((0..100).map(|n| format!("lora_{}_to_{}_q2.weight", n / 10, n % 10)));
    let tensors = Vec::from_iter(names.iter().map(|name| (&**name, random(1, &[2]))));
    scratch.write("in", safetensors(&tensors));
    assert_mentions(&scratch.ok("inspect in"), &["lora_*_to_*_q2.weight (x100)"]);
}

#[test]
fn long_tables_are_shortened_unless_all_is_asked_for() {
    let scratch = with_many_tensors();
    scratch.ok("convert in out --to bf16");
    for (line, summary) in [
        ("inspect in", "layers.*.w2.weight (x1000)"),
        ("convert in new --to f16 --dry-run", "layers.*.w2.weight (x1000)"),
        ("compare in out --tolerance 1", "and 2980 more"),
    ] {
        let short = scratch.ok(line);
        assert!(short.lines().count() < 40 && short.contains(summary), "{short}");
        assert_eq!(
            scratch
                .ok(&format!("{line} --all"))
                .lines()
                .filter(|line| line.starts_with("layers."))
                .count(),
            3000
        );
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let scratch = with_many_tensors();
    for line in ["inspect in --all", "inspect in --json", "completions zsh"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = finish(scratch.command(line).stdout(writer).stderr(Stdio::piped()));
        assert_eq!((run.status, &*run.stderr), (0, ""), "{line}");
    }
}

#[test]
fn names_cannot_drive_the_terminal() {
    let scratch = Scratch::new();
    let name = "a\x1b[2J\r\u{9b}\u{202e}é";
    scratch.write("in", safetensors(&[(name, floats(&[1], &[1.001e6]))]));
    for line in [
        "convert in out --to bf16 --all",
        "convert in new --to f16",
        "inspect in",
        "compare in out",
        "inspect in --json",
    ] {
        let run = scratch.run(line);
        let text = run.stdout + &run.stderr;
        let letter = if cfg!(windows) && line.ends_with("--json") { r"\u00e9" } else { "é" };
        assert!(
            text.contains(letter) && !text.contains(['\x1b', '\r', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
    assert_eq!(scratch.json("inspect in")["tensors"][0]["name"], name);
    assert!(scratch.load("out").contains_key(name));
}

#[test]
fn usage_errors_cannot_drive_the_terminal() {
    let scratch = Scratch::new();
    for line in
        ["inspect a @", "@", "convert a b --to @", "convert a b --to f16 --@", "multiply @ 1 c"]
    {
        let run = finish(
            scratch
                .command(&line.replace('@', "x\x1b]0;\r\u{9b}\u{202e}é"))
                .env("CLICOLOR_FORCE", "1"),
        );
        assert_eq!(run.status, 2);
        assert_mentions(&run.stderr, &[r"x\u{1b}]0;\r\u{9b}\u{202e}é"]);
        assert!(!run.stderr.contains("\x1b]") && !run.stderr.contains(['\r', '\u{9b}']), "{line}");
    }
}

#[cfg(unix)]
#[test]
fn advice_can_be_pasted_into_a_shell() {
    let names = [
        "a$(touch x)",
        "`touch x`",
        "w[0]",
        "w*",
        "w?",
        "it's \"w\"!",
        "-w",
        "w\\0",
        "w\n'\x1b;touch x",
        "é w",
    ];
    for name in names {
        let scratch = Scratch::new();
        let tensors = [(name, floats(&[1], &[1e6])), ("w0", floats(&[1], &[1.0]))];
        scratch.write("in", safetensors(&tensors));
        let error = scratch.run("convert in out --to f16").stderr;
        let keep = error.split_once("--to bf16, ").unwrap().1.rsplit_once(" or ").unwrap().0;
        let script = format!("\"$0\" convert in out --to f16 {keep}");
        let mut shell = std::process::Command::new("bash");
        let run = finish(shell.args(["-c", &script, BINARY]).current_dir(scratch.path("")));
        assert_eq!(run.status, 0, "{script}: {}", run.stderr);
        let output = scratch.load("out");
        assert_eq!([&output[name].dtype, &output["w0"].dtype], ["F32", "F16"], "{script}");
        assert!(!scratch.path("x").exists());
    }
}

#[test]
fn info_and_completions_describe_this_program() {
    let scratch = Scratch::new();
    let info = scratch.json("info");
    assert!(
        info["available"][0] == "scalar"
            && info["available"].as_array().unwrap().contains(&info["isa"])
    );
    assert_mentions(
        &finish(scratch.command("info").env("NARROWCAST_ISA", "scalar")).stdout,
        &["instruction set  scalar"],
    );
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert_mentions(&scratch.ok(&format!("completions {shell}")), &["scale-rule"]);
    }
}

#[test]
fn the_environment_sets_the_default_threads() {
    let scratch = Scratch::new();
    let info = |own, open_mp| {
        let variables = [("NARROWCAST_THREADS", own), ("OMP_NUM_THREADS", open_mp)];
        finish(scratch.command("info --json").envs(variables))
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    for (own, open_mp, expected) in
        [("3", "5", 3), ("", "5,2", 5), ("0", "1", cores), ("", "auto", cores), ("", "", cores)]
    {
        let info: serde_json::Value = serde_json::from_str(&info(own, open_mp).stdout).unwrap();
        assert_eq!(info["threads"], expected, "{own:?} and {open_mp:?}");
    }
    let refused = info("many", "1");
    assert_eq!(refused.status, 2);
    assert_mentions(&refused.stderr, &["NARROWCAST_THREADS", "many"]);
}
