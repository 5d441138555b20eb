#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = narrowcast_files::fuzzing::imatrix(file);
});
