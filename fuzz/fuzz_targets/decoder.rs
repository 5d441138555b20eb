//! A config, by which the probe runs the sample model.
#![no_main]

libfuzzer_sys::fuzz_target!(|config: &[u8]| {
    let model = narrowcast_fuzz::model_with([("config.json", config)]);
    let _ = narrowcast_files::probe_file(model.path(), 1);
});
