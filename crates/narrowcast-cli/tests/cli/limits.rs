//! Small inputs that could demand much time or memory.

use std::process::Stdio;
use std::time::{Duration, Instant};

use narrowcast::DType;
use narrowcast_files::{Convert, ErrorKind, Monitor};

use crate::support::*;

/// The exit status and the errors of a command that needs a fraction of a second.
#[track_caller]
fn promptly(scratch: &Scratch, line: &str) -> (Option<i32>, String) {
    let errors = std::fs::File::create(scratch.path("errors")).unwrap();
    let mut child = scratch.command(line).stdout(Stdio::null()).stderr(errors).spawn().unwrap();
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() && start.elapsed() < Duration::from_secs(8) {
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill().unwrap();
    (child.wait().unwrap().code(), scratch.text("errors"))
}

#[test]
fn names_with_many_parts_take_linear_time() {
    let scratch = Scratch::new();
    let names = ["embed", "fc"].map(|first| format!("{first}{}.fc.weight", ".a".repeat(60_000)));
    scratch.write_model(
        "in",
        LLAMA,
        &[&names.each_ref().map(|name| (&**name, random(1, &[1, 32])))],
    );
    assert_eq!(promptly(&scratch, "convert in out --to nvfp4").0, Some(0));
    assert_eq!(promptly(&scratch, "convert out back --to bf16 --dry-run").0, Some(0));
}

#[test]
fn a_config_is_edited_in_one_pass() {
    let scratch = Scratch::new();
    let config = |part: &str| {
        let parts = Vec::from_iter((0..100_000).map(|number| format!("\"{number}\":{{{part}}}")));
        format!("{{{}}}", parts.join(","))
    };
    let part = r#""dtype":"float32","quantization_config":{"quant_method":"fp8"}"#;
    scratch.write_model("in", &config(part), &[&[("a", raw("BF16", &[1], [0, 0]))]]);
    assert_eq!(promptly(&scratch, "convert in out --to f16").0, Some(0));
    assert!(scratch.text("out/config.json") == config(r#""dtype":"float16""#));
}

#[test]
fn json_that_would_fill_the_memory_is_refused() {
    let scratch = Scratch::new();
    let json = format!(r#"{{"a":[{}0]}}"#, r#"{"":0},"#.repeat(800_000));
    let tensors = [("w", random(1, &[1]))];
    scratch.write_model("folder", &json, &[&tensors]);
    let metadata = serde_json::json!({"_quantization_metadata": json});
    scratch.write("file", with_metadata(metadata, &tensors));
    for name in ["folder", "file"] {
        scratch.refuses(&format!("convert {name} out --to f16"), &[name, "memory for JSON"]);
    }
}

#[test]
fn many_patterns_are_quick_and_planning_can_be_cancelled() {
    let scratch = Scratch::new();
    let name = |number| {
        format!("model.layers.{}.mlp.experts.{}.up_proj.weight", number / 100, number % 100)
    };
    let names = Vec::from_iter((0..10_000).map(name));
    scratch.write(
        "in",
        safetensors(&Vec::from_iter(names.iter().map(|name| (&**name, random(1, &[1]))))),
    );
    let patterns: String =
        (0..1000).map(|n| format!(" --keep *.{}.*experts.{}.*", n / 10, n % 10)).collect();
    assert_eq!(promptly(&scratch, &format!("convert in out --to bf16{patterns}")).0, Some(0));
    assert_eq!(scratch.load("out").values().filter(|tensor| tensor.dtype == "F32").count(), 1000);

    let monitor = Monitor::new();
    monitor.cancel();
    let planned =
        Convert::new(DType::Bf16).monitor(monitor).prepare(scratch.path("in"), scratch.path("new"));
    assert_eq!(planned.unwrap_err().kind(), ErrorKind::Cancelled);
}

#[cfg(unix)]
#[test]
fn links_that_multiply_are_refused() {
    let scratch = Scratch::new();
    for level in (0..24).rev() {
        scratch.write_model(&level.to_string(), LLAMA, &[&[]]);
        for name in ["a", "b"].iter().filter(|_| level < 23) {
            let link = scratch.path(&format!("{level}/{name}"));
            std::os::unix::fs::symlink(format!("../{}", level + 1), link).unwrap();
        }
    }
    let (status, errors) = promptly(&scratch, "convert 0 out --to bf16");
    assert_eq!(status, Some(2));
    assert_mentions(&errors, &["paths through links", "limit of 16"]);
    scratch.ok("convert 22 out --to bf16");
}

#[cfg(unix)]
#[test]
fn no_pipe_is_waited_for() {
    for (pipe, line, status) in [
        ("hub/refs/main", "inspect hub", 2),
        ("in/tokenizer.json", "convert in out --to bf16", 2),
        (".out.narrowcast-old/lock", "convert in out --to bf16", 0),
    ] {
        let scratch = Scratch::new();
        scratch.write_model("in", LLAMA, &[&[]]);
        ["hub/blobs/a", "hub/snapshots/a/b", pipe].iter().for_each(|name| scratch.write(name, ""));
        std::fs::remove_file(scratch.path(pipe)).unwrap();
        assert!(
            std::process::Command::new("mkfifo")
                .arg(scratch.path(pipe))
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(promptly(&scratch, line).0, Some(status), "{pipe}");
    }
}
