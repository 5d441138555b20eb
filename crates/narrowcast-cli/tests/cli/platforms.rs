//! What differs between systems and disks. `scripts/check-windows` runs the other half of each.

use std::fs;

use crate::support::*;

/// A model with two shards, and whether the disk ignores case.
fn with_model() -> (Scratch, bool) {
    let scratch = Scratch::new();
    scratch.write_model("model", LLAMA, &[&[("a", random(1, &[4]))], &[("b", random(2, &[4]))]]);
    let ignores_case = scratch.path("MODEL").exists();
    (scratch, ignores_case)
}

#[test]
fn another_case_names_the_input_only_where_the_disk_says_so() {
    let (scratch, ignores_case) = with_model();
    scratch.write("ä.safetensors", safetensors(&[]));
    for (paths, refusal) in [
        ("model MODEL", "replace the input"),
        ("model Model/bf16", "inside the input"),
        ("ä.safetensors Ä.safetensors", "replace the input"),
    ] {
        let line = format!("convert {paths} --to bf16 --force");
        if ignores_case {
            scratch.refuses(&line, &[refusal]);
        } else {
            fs::create_dir_all(scratch.path("Model")).unwrap();
            // The second run finds its output.
            scratch.ok(&line);
            scratch.ok(&line);
        }
    }
}

#[test]
fn a_model_converts_in_any_case_in_which_its_loaders_find_it() {
    let (scratch, ignores_case) = with_model();
    scratch.ok("convert model expected --to bf16");
    for name in ["config.json", SHARDS[0]] {
        let folder = scratch.path("model");
        fs::rename(folder.join(name), folder.join(name.to_uppercase())).unwrap();
    }
    if ignores_case {
        scratch.ok("convert model out --to bf16");
        assert!(scratch.snapshot("out") == scratch.snapshot("expected"));
    } else {
        scratch.refuses("convert model out --to bf16", &[SHARDS[0], "missing"]);
    }
}

#[cfg(windows)]
mod windows {
    use std::os::windows::fs::OpenOptionsExt;
    use std::os::windows::process::CommandExt;
    use std::process::Command;
    use std::time::Duration;

    use super::*;

    #[test]
    fn names_that_windows_lacks_are_refused() {
        let (scratch, _) = with_model();
        for name in ["out.", "a:b", "out?", "NUL", "con.v2", "com1"] {
            scratch.refuses(&format!("convert model ./{name} --to bf16"), &["on Windows"]);
        }
        scratch.ok(r"convert .\model\ .\console\ --to bf16");
    }

    #[test]
    fn an_output_in_use_is_waited_for_and_then_spared() {
        let scratch = Scratch::new();
        scratch.write("in", safetensors(&[("a", random(1, &[4]))]));
        scratch.write("out", "old");
        const SHARE_READING: u32 = 1;
        let held =
            fs::File::options().read(true).share_mode(SHARE_READING).open(scratch.path("out"));
        scratch.refuses("convert in out --to bf16 --force", &["close any program"]);
        let mut child = scratch.command("convert in out --to bf16 --force").spawn().unwrap();
        std::thread::sleep(Duration::from_secs(1));
        drop(held.unwrap());
        assert!(child.wait().unwrap().success());
    }

    #[test]
    fn advice_can_be_pasted_into_cmd() {
        for name in ["w\\", "a\"&echo>x&\"", "%PATH%", "w[0]&w", "-w", "it's w", "w\n\x1b"] {
            let scratch = Scratch::new();
            let tensors = [(name, floats(&[1], &[1e6])), ("v", floats(&[1], &[1.0]))];
            scratch.write("in", safetensors(&tensors));
            let error = scratch.run("convert in out --to f16").stderr;
            let keep = error.split_once("--to bf16, ").unwrap().1.rsplit_once(" or ").unwrap().0;
            let line = format!("/s /c \"\"{BINARY}\" convert in out --to f16 {keep}\"");
            let run = finish(Command::new("cmd").raw_arg(&line).current_dir(scratch.path("")));
            assert_eq!(run.status, 0, "{line}: {}", run.stderr);
            let output = scratch.load("out");
            assert_eq!([&output[name].dtype, &output["v"].dtype], ["F32", "F16"], "{line}");
            assert!(!scratch.path("x").exists());
        }
    }

    #[test]
    fn json_survives_any_code_page() {
        let scratch = Scratch::new();
        scratch.write("in", safetensors(&[("é🦀", random(1, &[4]))]));
        assert!(scratch.ok("inspect in --json").is_ascii());
        assert_eq!(scratch.json("inspect in")["tensors"][0]["name"], "é🦀");
    }
}
