//! The output appears whole or not at all, and nothing else is ever lost.

use narrowcast::{DType, Isa};
use narrowcast_files::{Convert, ErrorKind, Monitor, run_task};

use crate::support::*;

fn with_model() -> Scratch {
    let scratch = Scratch::new();
    scratch.write_model("model", "{}", &[&[("a", random(1, &[300_000]))]]);
    scratch
}

#[test]
fn only_force_replaces_an_output() {
    let scratch = with_model();
    scratch.write("file", "old");
    scratch.refuses("convert model/model.safetensors file --to bf16", &["file: ", "--force"]);
    scratch.ok("convert model/model.safetensors file --to bf16 --force");
    assert_eq!(scratch.load("file")["a"].dtype, "BF16");

    scratch.write_model("out", "{}", &[&[("x", random(1, &[1]))], &[("y", random(1, &[1]))]]);
    scratch.refuses("convert model out --to bf16", &["out: ", "--force"]);
    scratch.ok("convert model out/ --to bf16 --force");
    assert_eq!(
        Vec::from_iter(scratch.snapshot("out").keys()),
        ["config.json", "model.safetensors"]
    );
    assert!(scratch.snapshot("").keys().all(|name| !name.starts_with('.')));
}

#[test]
fn force_spares_the_input_and_other_folders() {
    let scratch = with_model();
    scratch.write("documents/thesis.tex", "precious");
    scratch.write("documents/stray.safetensors", safetensors(&[]));
    scratch.write_model("clone", "{}", &[&[]]);
    scratch.write("clone/.git/HEAD", "precious");
    scratch.write_model("clone/inner", "{}", &[&[]]);
    for (arguments, expected) in [
        ("model model", "replace the input"),
        ("model ./model/.", "replace the input"),
        ("model .", "replace the input"),
        ("clone/inner clone", "replace the input"),
        ("model model/bf16", "inside the input"),
        ("model documents", "not just a checkpoint"),
        ("model clone", "not just a checkpoint"),
        ("model documents/thesis.tex", "not a folder"),
        ("model/model.safetensors model/../model/model.safetensors", "replace the input"),
        ("model/model.safetensors documents", "not a file"),
    ] {
        scratch.refuses(&format!("convert {arguments} --to bf16 --force"), &[expected]);
    }
}

#[test]
fn a_final_slash_or_dot_skips_no_check() {
    let scratch = with_model();
    scratch.write("notes", "precious");
    scratch.write("a.npy", array("'|u1'", "(1,)", &[1]));
    for end in ["/", "//", "/.", "/./"] {
        for line in [
            "convert --to bf16 model/model.safetensors model/model.safetensors",
            "convert --to bf16 model/model.safetensors new",
            "multiply a.npy 0 a.npy",
        ] {
            scratch.refuses(&format!("{line}{end} --force"), &["the output is a file"]);
        }
        scratch.refuses(&format!("convert model notes{end} --to bf16 --force"), &["not a folder"]);
    }
    scratch.refuses("convert model notes/.. --to bf16 --force", &["does not exist"]);
    scratch.refuses("convert model model/.. --to bf16 --force", &["replace the input"]);
    scratch.ok("convert model new/. --to bf16");
    scratch.ok("convert model new/../new --to bf16 --force");
    scratch.refuses("convert model new/. --to bf16", &["the output exists"]);
}

#[test]
fn force_spares_a_model_with_other_things_in_its_folder() {
    for (file, foreign) in [
        ("train.py", "\"train.py\""),
        ("adapter_model.safetensors", "\"adapter_model.safetensors\""),
        ("model.best.safetensors", "model.best.safetensors"),
        ("model.v2-00001-of-00002.safetensors", "model.v2-00001"),
        ("model.fp16.safetensors", "model.fp16.safetensors"),
        ("model.safetensors.index.fp16.json", "index.fp16.json"),
        ("data/rows.csv", "\"data\""),
        ("step-1/model.safetensors", "\"step-1\""),
        ("x.safetensors/notes", "\"x.safetensors\""),
        ("1_Pooling/notes.txt", "notes.txt"),
    ] {
        let scratch = with_model();
        scratch.write("model/1_Pooling/config.json", "{}");
        scratch.ok("convert model out --to bf16");
        for spare in [".DS_Store", "._config.json", "model-00002-of-00009.safetensors"] {
            scratch.write(&format!("out/{spare}"), "");
        }
        scratch.ok("convert model out --to f16 --force");
        scratch.write(&format!("out/{file}"), "precious");
        scratch.refuses("convert model out --to bf16 --force", &["not just a checkpoint", foreign]);
    }
    let scratch = with_model();
    scratch.write("adapters/style.safetensors", safetensors(&[]));
    scratch.refuses("convert model adapters --to bf16 --force", &["style.safetensors"]);
}

#[test]
fn force_removes_a_variants_old_shards_with_their_index() {
    let scratch = Scratch::new();
    scratch.write("model/unet/model.fp16.safetensors", safetensors(&[]));
    for old in ["fp16-00001-of-00002.safetensors", "safetensors.fp16.index.json"] {
        scratch.write(&format!("out/unet/model.{old}"), "");
    }
    scratch.ok("convert model out --to bf16 --force");
    assert_eq!(Vec::from_iter(scratch.snapshot("out/unet").keys()), ["model.fp16.safetensors"]);
}

#[test]
fn an_input_that_changes_during_a_run_stops_it() {
    for (name, is_renamed) in [(SHARDS[1], true), (SHARDS[1], false), ("vocab.txt", true)] {
        let scratch = Scratch::new();
        for (folder, seed) in [("model", 1), ("next", 2)] {
            let tensor = random(seed, &[4]);
            scratch.write_model(folder, "{}", &[&[("a", tensor.clone())], &[("b", tensor)]]);
            scratch.write(&format!("{folder}/vocab.txt"), seed.to_string());
        }
        let [old, new] = ["model", "next"].map(|folder| scratch.path(folder).join(name));
        let file = std::fs::File::options().write(true).open(&old).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        drop(file);
        let job = Convert::new(DType::Bf16).prepare(scratch.path("model"), scratch.path("out"));
        match is_renamed {
            true => std::fs::rename(new, old).unwrap(),
            false => std::fs::write(old, std::fs::read(new).unwrap()).unwrap(),
        }
        let job = job.unwrap();
        let run = |task: &String| run_task(task, Isa::detect(), &Monitor::new());
        let results: Result<Vec<_>, _> = job.tasks().unwrap().iter().map(run).collect();
        let error = results.and_then(|results| job.finish(results)).unwrap_err();
        assert_mentions(&error.to_string(), &[name, "changed while it was read"]);
        assert!(!scratch.path("out").exists());
    }
}

#[test]
fn what_appears_during_a_run_is_spared() {
    for (force, expected) in [(false, "thesis.tex"), (true, "not just a checkpoint")] {
        let scratch = with_model();
        let convert = Convert::new(DType::Bf16).force(force);
        let job = convert.prepare(scratch.path("model"), scratch.path("out")).unwrap();
        let result = run_task(&job.tasks().unwrap()[0], Isa::detect(), &Monitor::new()).unwrap();
        scratch.write("out/thesis.tex", "precious");
        assert_mentions(&job.finish([result]).unwrap_err().to_string(), &[expected]);
        assert_eq!(scratch.text("out/thesis.tex"), "precious");
    }
}

#[test]
fn of_runs_that_finish_together_only_one_succeeds() {
    let scratch = Scratch::new();
    scratch.write_model("model", "{}", &[&[]]);
    for round in 0..100 {
        let source = scratch.path(["model", "model/model.safetensors"][round % 2]);
        let (target, start) = (scratch.path(&round.to_string()), std::sync::Barrier::new(4));
        let run = || {
            let job = Convert::new(DType::Bf16).prepare(&source, &target).unwrap();
            let result = run_task(&job.tasks().unwrap()[0], Isa::detect(), &Monitor::new());
            start.wait();
            job.finish(result).err().map(|error| error.kind())
        };
        let errors = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(run)).map(|run| run.join().unwrap())
        });
        assert_eq!(Vec::from_iter(errors.into_iter().flatten()), [ErrorKind::Exists; 3]);
    }
}

#[cfg(unix)]
mod unix {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::process::{Child, Command, Stdio};
    use std::time::Duration;

    use super::*;

    #[test]
    fn links_are_never_written_through() {
        let scratch = with_model();
        scratch.write("blob", "precious");
        symlink("blob", scratch.path("link")).unwrap();
        scratch.ok("convert model/model.safetensors link --to bf16 --force");
        assert_eq!(scratch.text("blob"), "precious");

        fs::create_dir(scratch.path("snapshot")).unwrap();
        symlink("../model/model.safetensors", scratch.path("snapshot/model.safetensors")).unwrap();
        scratch.refuses("convert snapshot model --to bf16 --force", &["replace the input"]);
        scratch.refuses("convert snapshot snapshot --to bf16 --force", &["replace the input"]);

        symlink("model", scratch.path("alias")).unwrap();
        scratch.refuses("convert model alias/ --to bf16 --force", &["replace the input"]);
        scratch.ok("convert model old --to f16");
        let old = scratch.snapshot("old");
        symlink("old", scratch.path("latest")).unwrap();
        scratch.ok("convert model latest/ --to bf16 --force");
        assert!(scratch.snapshot("old") == old && !scratch.path("latest").is_symlink());
        symlink("nowhere", scratch.path("dangling")).unwrap();
        scratch.refuses("convert model dangling/ --to bf16", &["the output exists"]);
    }

    fn shell(scratch: &Scratch, setup: &str, arguments: &str) -> Command {
        let script = format!("{setup} && exec \"$0\" {arguments}");
        let mut command = Command::new("sh");
        command.args(["-c", &script, BINARY]).current_dir(scratch.path(""));
        command
    }

    fn in_shell(scratch: &Scratch, setup: &str, arguments: &str) -> Run {
        finish(&mut shell(scratch, setup, arguments))
    }

    fn send(signal: &str, child: &Child) {
        let kill = format!("kill -{signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    #[test]
    fn permissions_follow_the_umask() {
        let scratch = with_model();
        assert_eq!(in_shell(&scratch, "umask 022", "convert model out --to bf16").status, 0);
        let mode = |name| fs::metadata(scratch.path(name)).unwrap().permissions().mode() & 0o777;
        assert_eq!(
            ["out", "out/model.safetensors", "out/config.json"].map(mode),
            [0o755, 0o644, 0o644]
        );
    }

    /// A limit on the size of files stands in for a full disk, which only root could make.
    #[test]
    fn a_full_disk_leaves_everything_as_it_was() {
        let scratch = with_model();
        scratch.ok("convert model out --to f16");
        scratch.write_model("small", "{}", &[&[]]);
        scratch.write("small/tokenizer.json", vec![b' '; 500_000]);
        let before = scratch.snapshot("");
        for (paths, file) in [
            ("model out", "out/model.safetensors"),
            ("model/model.safetensors out/model.safetensors", "out/model.safetensors"),
            ("small out", "out/tokenizer.json"),
        ] {
            let run =
                in_shell(&scratch, "ulimit -f 100", &format!("convert {paths} --to bf16 --force"));
            assert_eq!(run.status, 2);
            assert_mentions(&run.stderr, &[file, "free some space"]);
            assert!(before == scratch.snapshot(""));
        }
    }

    fn hidden(scratch: &Scratch) -> Vec<std::path::PathBuf> {
        let entries = fs::read_dir(scratch.path("")).unwrap().map(Result::unwrap);
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with('.'))
            .map(|entry| entry.path())
            .collect()
    }

    /// Starts on a sparse file of 64 GB, and returns once the output is being written.
    fn start_long_run(scratch: &Scratch, setup: &str) -> Child {
        let header = with_header(
            r#"{"a":{"dtype":"F64","shape":[8000000000],"data_offsets":[0,64000000000]}}"#,
            &[],
        );
        scratch.write("huge/model.safetensors", &header);
        let file =
            fs::File::options().write(true).open(scratch.path("huge/model.safetensors")).unwrap();
        file.set_len(header.len() as u64 + 64_000_000_000).unwrap();
        let mut child = shell(scratch, setup, "convert huge out --to bf16")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        while !hidden(scratch).iter().any(|staging| staging.join("new/model.safetensors").exists())
        {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(2));
        }
        child
    }

    #[test]
    fn ctrl_c_removes_the_temporary_files() {
        // With a handler here, a child gets the default action even if the tests run under nohup.
        signal_hook::flag::register_conditional_default(
            libc::SIGHUP,
            std::sync::Arc::new(true.into()),
        )
        .unwrap();
        for signal in ["INT", "TERM", "HUP"] {
            let scratch = Scratch::new();
            let child = start_long_run(&scratch, "true");
            send(signal, &child);
            let output = child.wait_with_output().unwrap();
            assert_eq!(output.status.code(), Some(2));
            assert_mentions(&String::from_utf8_lossy(&output.stderr), &["interrupted"]);
            assert!(hidden(&scratch).is_empty() && !scratch.path("out").exists());
        }
    }

    #[test]
    fn a_run_under_nohup_outlasts_the_terminal() {
        let scratch = Scratch::new();
        let mut child = start_long_run(&scratch, "trap '' HUP");
        send("HUP", &child);
        std::thread::sleep(Duration::from_millis(400));
        let status = child.try_wait().unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(status, None);
    }

    #[test]
    fn a_kill_leaves_no_output_and_the_next_run_tidies_up() {
        let scratch = with_model();
        let mut child = start_long_run(&scratch, "true");
        // A run beside a live one leaves its folder alone.
        scratch.ok("convert model out --to bf16");
        assert_eq!(hidden(&scratch).len(), 1);
        fs::remove_dir_all(scratch.path("out")).unwrap();

        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!scratch.path("out").exists());
        scratch.ok("convert model out --to bf16");
        assert!(hidden(&scratch).is_empty());
    }
}
