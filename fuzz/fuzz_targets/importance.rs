//! An importance matrix in either form, as it is matched with a model and used.
#![no_main]

use narrowcast::Scheme;
use narrowcast_files::{Convert, Imatrix};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let folder = narrowcast_fuzz::folder_with([("imatrix", file)]);
    let convert = Convert::new(Scheme::Q4_0).imatrix(Imatrix::File(folder.path().join("imatrix")));
    let _ = convert.threads(1).run(narrowcast_fuzz::sample("tiny.gguf"), folder.path().join("out"));
});
