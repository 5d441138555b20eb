//! Sizes and the names of schemes. What is accepted must be read back as it is printed.
#![no_main]

use narrowcast::Scheme;
use narrowcast_files::parse_size;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(bytes) = parse_size(text) {
        assert_eq!(parse_size(&bytes.to_string()).ok(), Some(bytes));
    }
    if let Ok(scheme) = text.parse::<Scheme>() {
        assert_eq!(scheme.to_string().parse().ok(), Some(scheme));
        let _ = (scheme.codes_layout([3, 256]), scheme.scales_layout([3, 256]));
    }
});
