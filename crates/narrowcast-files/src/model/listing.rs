//! Sorts the files of a model folder by their names.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{config, private};
use crate::container::{self, Container, Source};
use crate::file::slashed;
use crate::limits::{self, MAX_PATHS_TO_A_FOLDER};
use crate::message::{Piece, Remark, message};
use crate::{Error, Monitor, Result, file, names};

/// Folders of other runtimes' copies of a model, and of the tools that downloaded it.
const LEFT_OUT_FOLDERS: [&str; 6] = ["onnx", "openvino", "coreml", "original", ".git", ".cache"];
/// What other frameworks call a whole model's weights. A file such as mm_projector.bin is a part
/// that the safetensors lack.
const WEIGHT_STEMS: [&str; 6] =
    ["pytorch_model", "tf_model", "flax_model", "rust_model", "model", "consolidated"];
/// What transformers, diffusers and PEFT call their weights in PyTorch's files, and in safetensors.
const PYTORCH_STEMS: [(&str, &str); 3] = [
    ("pytorch_model", "model"),
    ("diffusion_pytorch_model", "diffusion_pytorch_model"),
    ("adapter_model", "adapter_model"),
];
/// Files that share an extension with weights.
const NOT_WEIGHTS: [&str; 3] = ["training_args", "tokenizer", "vocab"];
/// diffusers keeps the same weights in other types as `NAME.VARIANT.safetensors`.
const VARIANTS: [&str; 4] = ["fp16", "bf16", "fp32", "non_ema"];

/// The files below a folder, by their relative paths, in order.
#[derive(Debug, Default)]
pub struct Listing {
    pub indexes: Vec<PathBuf>,
    pub weights: Vec<PathBuf>,
    pub side_files: Vec<PathBuf>,
    /// Side files that hold weights, and are no copy of those that are read.
    pub unconverted: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    pub left_out: Vec<PathBuf>,
    /// Those of `left_out` that may hold a secret, and those that link to what is not the model's.
    secrets: Vec<PathBuf>,
    pub foreign_links: Vec<PathBuf>,
    /// Each side file as it was when it was listed. An error is reported only if the file is
    /// copied.
    pub sources: HashMap<PathBuf, Result<Source>>,
}

/// Where a listing has been.
struct FolderWalk<'a> {
    root: &'a Path,
    /// Which names are those of the weights that are read, or of their indexes.
    is_read: fn(&str) -> bool,
    /// The real paths of the folders that are being listed.
    ancestors: Vec<PathBuf>,
    /// How often each real path has been reached.
    visits: HashMap<PathBuf, usize>,
    monitor: &'a Monitor,
}

impl Listing {
    /// Gives the weights' container too. PyTorch's files are read where there are no safetensors.
    pub fn new(root: &Path, monitor: &Monitor) -> Result<(Self, &'static Container)> {
        let list = |is_read| {
            let mut listing = Self::default();
            let mut walk = FolderWalk {
                root,
                is_read,
                ancestors: Vec::new(),
                visits: HashMap::new(),
                monitor,
            };
            listing.add_folder(&mut walk, Path::new(""), None).map(|()| listing)
        };
        match list(is_weights_or_index)? {
            listing if listing.weights.is_empty() && listing.indexes.is_empty() => {
                Ok((list(is_pytorch)?, container::PYTORCH))
            }
            listing => Ok((listing, container::DEFAULT)),
        }
    }

    /// What the user should know of the files that an output lacks.
    pub fn remarks(&self) -> impl Iterator<Item = Remark> {
        let listed = |paths: &[PathBuf]| {
            paths.iter().map(|path| slashed(path)).reduce(|all, next| format!("{all}, {next}"))
        };
        let secrets = listed(&self.secrets)
            .map(|names| format!("left out, as they may hold secrets: {names}"));
        let links = listed(&self.foreign_links).map(|names| {
            format!(
                "left out, as they link to files outside the model: {names}; copy those that the \
                 model needs into the output"
            )
        });
        let secrets = secrets.map(|text| Remark::Note(text.into()));
        secrets.into_iter().chain(links.map(|text| Remark::Warning(text.into())))
    }

    /// `home` is the real path of the model that the folder is a part of, unless it is one itself.
    fn add_folder(
        &mut self,
        walk: &mut FolderWalk,
        relative: &Path,
        home: Option<&Path>,
    ) -> Result<()> {
        let folder = walk.root.join(relative);
        let reading = |cause| Error::reading(&folder, cause);
        let real = folder.canonicalize().map_err(reading)?;
        if walk.ancestors.iter().any(|ancestor| ancestor.starts_with(&real)) {
            return Err(Error::malformed(
                "the link leads back to a folder that holds it; remove the link",
            )
            .in_file(&folder));
        }
        let visits = walk.visits.entry(real.clone()).or_default();
        *visits += 1;
        limits::check(*visits, MAX_PATHS_TO_A_FOLDER, "paths through links to this folder")
            .map_err(|error| error.in_file(&folder))?;
        refuse_hub_cache(&folder)?;
        walk.ancestors.push(real.clone());
        let home = home.unwrap_or(&real);
        let entries = fs::read_dir(&folder).map_err(reading)?.map(|entry| Ok(entry?.file_name()));
        let mut entries: Vec<_> = entries.collect::<std::io::Result<_>>().map_err(reading)?;
        // The config is opened by its usual name, so it must be listed under that.
        let usual = Path::new(config::FILE_NAME);
        if let Some(it) = entries.iter_mut().find(|it| names::are_same(&folder, it.as_ref(), usual))
        {
            *it = usual.into();
        }
        entries.sort();
        let names: Vec<_> = entries.iter().map(|name| name.to_string_lossy()).collect();
        let is_read = walk.is_read;
        let weights = || names.iter().filter(|name| is_read(name));
        let stems: HashSet<String> =
            weights().filter(|name| !is_variant(name)).map(|name| stem(name)).collect();
        let models: HashSet<String> = weights().map(|name| model_name(name)).collect();

        for (entry, name) in entries.iter().zip(&names) {
            walk.monitor.check()?;
            let (path, full) = (relative.join(entry), folder.join(entry));
            let is_folder = full.is_dir();
            let is_spare = match is_folder {
                true => LEFT_OUT_FOLDERS.contains(&&**name) || name.ends_with(".mlpackage"),
                false if is_read(name) => {
                    is_variant(name) && stems.contains(&stem(name))
                        || stem(name) == "consolidated" && stems.contains("model")
                }
                false => {
                    is_file_managers(name)
                        || is_other_weights(name) && models.contains(&model_name(name))
                }
            };
            // A link that leads back to the model is refused as a loop.
            let target = full.is_symlink().then(|| full.canonicalize().ok()).flatten();
            let is_foreign =
                target.is_some_and(|it| !home.starts_with(&it) && private::is_foreign(&it, home));
            // Pipelines share their parts through links.
            let is_linked_model = is_foreign && {
                private::is_model_config(&if is_folder {
                    full.join(config::FILE_NAME)
                } else {
                    full.clone()
                })
            };
            if is_spare {
                self.left_out.push(path);
            } else if is_read(name) && !is_folder {
                if name.ends_with(".json") { &mut self.indexes } else { &mut self.weights }
                    .push(path);
            } else if private::may_be_secret(name) {
                self.secrets.push(path.clone());
                self.left_out.push(path);
            } else if is_foreign && !is_linked_model {
                self.foreign_links.push(path.clone());
                self.left_out.push(path);
            } else if is_folder {
                self.folders.push(path.clone());
                self.add_folder(walk, &path, Some(home).filter(|_| !is_linked_model))?;
            } else {
                self.unconverted.extend(is_other_weights(name).then(|| path.clone()));
                self.sources.insert(path.clone(), Source::open(&full).map(|(source, _)| source));
                self.side_files.push(path);
            }
        }
        walk.ancestors.pop();
        Ok(())
    }
}

/// The hub's cache holds each file in `blobs/`, and each revision as links in `snapshots/`.
fn refuse_hub_cache(folder: &Path) -> Result<()> {
    let snapshots = folder.join("snapshots");
    if !(snapshots.is_dir() && folder.join("blobs").is_dir()) {
        return Ok(());
    }
    const LONGEST_REVISION: u64 = 256;
    let mut revision = String::new();
    let main = file::open(&folder.join("refs/main")).ok();
    let main =
        main.and_then(|(main, _)| main.take(LONGEST_REVISION).read_to_string(&mut revision).ok());
    let snapshot = match main.map(|_| snapshots.join(revision.trim())).filter(|path| path.is_dir())
    {
        Some(snapshot) => message![Piece::path(&snapshot)],
        None => message!["a folder in ", Piece::path(&snapshots)],
    };
    let message =
        message!["this is the hub's cache of a model's revisions; name ", snapshot, " instead"];
    Err(Error::unsupported(message).in_file(folder))
}

/// What the copies of one model's weights have in common, in whichever framework.
fn model_name(file: &str) -> String {
    let stem = stem(file);
    // Meta numbers its shards as in consolidated.00.pth.
    let unnumbered = stem.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('.');
    let is_whole = WEIGHT_STEMS.contains(&&*stem) || unnumbered == Some("consolidated");
    if is_whole { "model".into() } else { stem }
}

/// Whether Finder or Explorer writes a file of this name on its own.
pub fn is_file_managers(name: &str) -> bool {
    matches!(name, ".DS_Store" | "Thumbs.db" | "desktop.ini") || name.starts_with("._")
}

pub fn is_weights_or_index(name: &str) -> bool {
    is_safetensors(name) || is_index_of(name, "safetensors")
}

/// macOS writes `._NAME` beside each file on a foreign disk.
fn is_safetensors(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".safetensors") && !name.starts_with("._")
}

/// An index names its variant before or after `.index`.
fn is_index_of(name: &str, extension: &str) -> bool {
    let has = |wanted| name.split('.').skip(1).any(|part| part == wanted);
    name.ends_with(".json") && has("index") && has(extension) && !name.starts_with("._")
}

fn is_pytorch(name: &str) -> bool {
    (name.ends_with(".bin") || is_index_of(name, "bin"))
        && PYTORCH_STEMS.iter().any(|&(known, _)| stem(name) == known)
}

/// What loaders call a PyTorch file, or its index, once the weights are in safetensors.
pub fn as_safetensors(path: &str) -> String {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let renamed =
        PYTORCH_STEMS.iter().find_map(|(old, new)| Some([new, name.strip_prefix(old)?].concat()));
    let name = renamed.as_deref().unwrap_or(name);
    match name.split_once(".bin.").filter(|_| name.ends_with(".json")) {
        Some((stem, rest)) => format!("{folder}{stem}.safetensors.{rest}"),
        None => format!("{folder}{}.safetensors", name.strip_suffix(".bin").unwrap_or(name)),
    }
}

fn is_variant(name: &str) -> bool {
    family(name) != stem(name)
}

fn is_other_weights(name: &str) -> bool {
    let mut extensions = name.split('.').skip(1);
    // ONNX keeps a large model's weights in NAME.onnx.data.
    let is_weights = match name.contains(".index.") || name.ends_with(".onnx.data") {
        true => extensions.any(container::is_other_weights_extension),
        false => extensions.last().is_some_and(container::is_other_weights_extension),
    };
    is_weights && !NOT_WEIGHTS.iter().any(|side| name.starts_with(side))
}

/// What a file of weights, its shards and their index have in common: `model.fp16` for
/// model.fp16-00001-of-00002.safetensors and model.safetensors.index.fp16.json.
pub fn family(name: &str) -> String {
    let name = name.strip_suffix(".onnx.data").unwrap_or(name);
    let parts = name.split('.').map(|part| match is_numbered(part) {
        true => part.rsplitn(4, '-').last().unwrap_or(part),
        false => part,
    });
    let is_extension = |part: &str| {
        ["safetensors", "index", "json"].iter().any(|known| part.eq_ignore_ascii_case(known))
            || container::is_other_weights_extension(part)
    };
    let kept = parts.enumerate().filter(|&(at, part)| at == 0 || !is_extension(part));
    Vec::from_iter(kept.map(|(_, part)| part)).join(".")
}

/// The family without its variant.
pub fn stem(name: &str) -> String {
    let family = family(name);
    let kept = family.split('.').enumerate().filter(|(at, it)| *at == 0 || !VARIANTS.contains(it));
    Vec::from_iter(kept.map(|(_, part)| part)).join(".")
}

/// Whether a name has the `-00001-of-00002` of a shard.
pub fn is_numbered(name: &str) -> bool {
    name.split_once("-of-").is_some_and(|(before, after)| {
        before.ends_with(|c: char| c.is_ascii_digit())
            && after.starts_with(|c: char| c.is_ascii_digit())
    })
}
