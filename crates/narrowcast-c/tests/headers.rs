//! The headers keep up with the library.

use std::fs;
use std::path::Path;

/// The GPU's source as a part of a C++ header: its macros get our prefix, and end with it.
fn rounding_source() -> String {
    let source = narrowcast_gpu::source();
    let start = source.find("// An element type.").unwrap();
    let shared = source[start..source.rfind("#endif").unwrap()].to_owned()
        + include_str!("../../narrowcast-gpu/src/c/exact_arithmetic.h");
    let mut text = String::from(
        "// Generated from the GPU kernels' source by crates/narrowcast-c/tests/headers.rs.\n\
         #ifdef __GNUC__\n#pragma GCC system_header\n#endif\n",
    );
    for line in shared.split_inclusive('\n').filter(|line| !line.starts_with("#pragma unroll")) {
        for word in line.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
            text += &match word {
                "NC_FN " => "NARROWCAST_FN ".into(),
                "min(" | "max(" => format!("nc_{word}"),
                _ if word.starts_with("NC_") => format!("NARROWCAST_{word}"),
                _ => word.into(),
            };
        }
    }
    let macros =
        text.lines().filter_map(|line| line.strip_prefix("#define ")?.split([' ', '(']).next());
    let endings: String = macros.map(|name| format!("#undef {name}\n")).collect();
    text + &endings
}

/// The file is committed so that the C++ scalars compile from a clone, without Rust.
#[test]
fn the_scalars_have_the_gpu_source() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("include/narrowcast/rounding.inc");
    let (expected, fresh) =
        (rounding_source(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("rounding.inc"));
    fs::write(&fresh, &expected).unwrap();
    assert!(fs::read_to_string(&path).unwrap() == expected, "copy {fresh:?} to {path:?}");
}

#[test]
fn every_operator_has_a_function() {
    for operator in narrowcast::Operator::ALL {
        let function = format!("narrowcast_{operator}(");
        assert!(include_str!("../include/narrowcast.h").contains(&function), "{operator} in C");
        assert!(include_str!("../include/narrowcast.hpp").contains(&function), "{operator} in C++");
    }
}
