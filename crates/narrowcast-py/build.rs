//! Lets `cargo build` link the extension on macOS, where maturin would otherwise add the flags.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
