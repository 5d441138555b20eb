//! Tells the crate whether it is optimised. If it is not, forced inlining would gain nothing and
//! give the kernels stack frames of over a megabyte.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(optimized)");
    if std::env::var("OPT_LEVEL").is_ok_and(|level| level != "0") {
        println!("cargo::rustc-cfg=optimized");
    }
}
