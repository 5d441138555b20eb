//! Turns the README and every page under docs/ into a doctest module. Reading the folder, in place
//! of keeping a list, means that a new page cannot be forgotten.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs"))? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();
    let module = |page: &Path| {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_");
        format!("#[doc = include_str!({page:?})]\nmod r#{} {{}}\n", name.to_lowercase())
    };
    let modules: String = pages.iter().map(|page| module(page)).collect();
    fs::write(Path::new(&env::var("OUT_DIR").map_err(io::Error::other)?).join("manual.rs"), modules)
}
