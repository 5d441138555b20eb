//! Sorts the files of a model folder by their names.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Folders of other runtimes' copies of a model, and of the tools that downloaded it.
const LEFT_OUT_FOLDERS: [&str; 6] = ["onnx", "openvino", "coreml", "original", ".git", ".cache"];
const OTHER_WEIGHTS: [&str; 13] = [
    "bin",
    "pt",
    "pth",
    "ckpt",
    "h5",
    "msgpack",
    "ot",
    "onnx",
    "onnx_data",
    "gguf",
    "tflite",
    "mlmodel",
    "nemo",
];
/// What other frameworks call a whole model's weights. A file such as mm_projector.bin is a part
/// that the safetensors lack.
const WEIGHT_STEMS: [&str; 6] =
    ["pytorch_model", "tf_model", "flax_model", "rust_model", "model", "consolidated"];
/// Files that share an extension with weights.
const NOT_WEIGHTS: [&str; 3] = ["training_args", "tokenizer", "vocab"];
/// diffusers keeps the same weights in other types as `NAME.VARIANT.safetensors`.
const VARIANTS: [&str; 4] = ["fp16", "bf16", "fp32", "non_ema"];

/// The files below a folder, by their relative paths, in order.
#[derive(Debug, Default)]
pub struct Listing {
    pub indexes: Vec<PathBuf>,
    pub safetensors: Vec<PathBuf>,
    pub side_files: Vec<PathBuf>,
    /// Side files that hold weights, and are no copy of a safetensors file.
    pub unconverted: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    pub left_out: Vec<PathBuf>,
}

impl Listing {
    pub fn new(root: &Path) -> Result<Self> {
        let mut listing = Self::default();
        listing.add_folder(root, Path::new(""), &mut Vec::new())?;
        Ok(listing)
    }

    fn add_folder(
        &mut self,
        root: &Path,
        relative: &Path,
        ancestors: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let folder = root.join(relative);
        let reading = |cause| Error::reading(&folder, cause);
        let real = folder.canonicalize().map_err(reading)?;
        if ancestors.iter().any(|ancestor| ancestor.starts_with(&real)) {
            return Err(Error::malformed(
                "the link leads back to a folder that holds it; remove the link",
            )
            .in_file(&folder));
        }
        refuse_hub_cache(&folder)?;
        ancestors.push(real);
        let entries = fs::read_dir(&folder).map_err(reading)?.map(|entry| Ok(entry?.file_name()));
        let mut entries: Vec<_> = entries.collect::<std::io::Result<_>>().map_err(reading)?;
        entries.sort();
        let names: Vec<_> = entries.iter().map(|name| name.to_string_lossy()).collect();
        let weights: Vec<&str> =
            names.iter().map(|name| &**name).filter(|name| is_weights_or_index(name)).collect();
        let stems: Vec<&str> =
            weights.iter().filter(|name| !is_variant(name)).map(|name| stem(name)).collect();

        for (entry, name) in entries.iter().zip(&names) {
            let path = relative.join(entry);
            let is_copy = is_variant(name) && stems.contains(&stem(name))
                || stem(name) == "consolidated" && stems.contains(&"model");
            if root.join(&path).is_dir() {
                if LEFT_OUT_FOLDERS.contains(&&**name) || name.ends_with(".mlpackage") {
                    self.left_out.push(path);
                } else {
                    self.folders.push(path.clone());
                    self.add_folder(root, &path, ancestors)?;
                }
            } else if is_weights_or_index(name) {
                let list = match () {
                    _ if is_copy => &mut self.left_out,
                    _ if is_index(name) => &mut self.indexes,
                    _ => &mut self.safetensors,
                };
                list.push(path);
            } else if is_other_weights(name) && weights.iter().any(|ours| is_same_model(name, ours))
            {
                self.left_out.push(path);
            } else {
                self.unconverted.extend(is_other_weights(name).then(|| path.clone()));
                self.side_files.push(path);
            }
        }
        ancestors.pop();
        Ok(())
    }
}

/// The hub's cache holds each file in `blobs/`, and each revision as links in `snapshots/`.
fn refuse_hub_cache(folder: &Path) -> Result<()> {
    let snapshots = folder.join("snapshots");
    if !(snapshots.is_dir() && folder.join("blobs").is_dir()) {
        return Ok(());
    }
    let main = fs::read_to_string(folder.join("refs/main")).ok();
    let main = main.map(|revision| snapshots.join(revision.trim())).filter(|path| path.is_dir());
    let snapshot = main.map_or(format!("a folder in {snapshots:?}"), |path| format!("{path:?}"));
    let message =
        format!("this is the hub's cache of a model's revisions; name {snapshot} instead");
    Err(Error::unsupported(message).in_file(folder))
}

fn is_same_model(other: &str, safetensors: &str) -> bool {
    let stems = [other, safetensors].map(stem);
    stems[0] == stems[1] || stems.iter().all(|stem| WEIGHT_STEMS.contains(stem))
}

/// Whether a file's extension is that of a format of weights or arrays that is not written.
pub fn has_foreign_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    OTHER_WEIGHTS.iter().chain(&["npz"]).any(|other| extension.eq_ignore_ascii_case(other))
}

pub fn is_weights_or_index(name: &str) -> bool {
    is_safetensors(name) || is_index(name)
}

/// macOS writes `._NAME` beside each file on a foreign disk.
fn is_safetensors(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".safetensors") && !name.starts_with("._")
}

fn is_index(name: &str) -> bool {
    name.contains(".safetensors.index.") && name.ends_with(".json") && !name.starts_with("._")
}

fn is_variant(name: &str) -> bool {
    name.split('.').skip(1).any(|part| VARIANTS.contains(&part.split('-').next().unwrap_or(part)))
}

fn is_other_weights(name: &str) -> bool {
    let name = name.split_once(".index.").map_or(name, |(weights, _)| weights);
    name.rsplit_once('.').is_some_and(|(stem, extension)| {
        OTHER_WEIGHTS.contains(&extension) && !NOT_WEIGHTS.iter().any(|side| stem.starts_with(side))
    })
}

/// `model` for model.safetensors, its index, its shards and its variants.
pub fn stem(name: &str) -> &str {
    let stem = name.split('.').next().unwrap_or(name);
    if is_numbered(stem) { stem.rsplitn(4, '-').last().unwrap_or(stem) } else { stem }
}

/// Whether a name has the `-00001-of-00002` of a shard.
pub fn is_numbered(name: &str) -> bool {
    name.split_once("-of-").is_some_and(|(before, after)| {
        before.ends_with(|c: char| c.is_ascii_digit())
            && after.starts_with(|c: char| c.is_ascii_digit())
    })
}
