//! What the targets that need files on a disk share.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../samples").join(name)
}

pub fn folder_with<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

/// These files, beside the weights of the sample model.
pub fn model_with<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> TempDir {
    let folder = folder_with(files);
    for entry in fs::read_dir(sample("tiny-model")).unwrap().map(Result::unwrap) {
        if entry.file_name().to_string_lossy().starts_with("model") {
            fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
    }
    folder
}
