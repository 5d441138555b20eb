//! A GGUF or safetensors file, read as its metadata says: saved arrays, reshaped tensors, diffusion
//! models and language models. What is written from it must open.
#![no_main]

use narrowcast::{DType, Isa, Scheme};
use narrowcast_files::{Convert, Inspect, store};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let name = if file.starts_with(b"GGUF") { "input.gguf" } else { "input.safetensors" };
    let folder = narrowcast_fuzz::folder_with([(name, file)]);
    let (input, inspect) = (folder.path().join(name), Inspect::new().threads(1));
    let Ok(inspection) = inspect.run(&input) else { return };
    for tensor in &inspection.tensors {
        let _ = store::load(&input, Some(&tensor.name), false, Isa::detect());
    }
    let conversions =
        [(Convert::new(DType::F32), "f32.safetensors"), (Convert::new(Scheme::Q4_0), "q4_0.gguf")];
    for (convert, name) in conversions {
        let output = folder.path().join(name);
        if convert.threads(1).run(&input, &output).is_ok() {
            inspect.run(&output).expect("our own file");
        }
    }
});
