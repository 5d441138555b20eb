//! What an input holds, found from its headers alone.

pub mod config;
pub mod index;
pub mod listing;

use std::collections::{BTreeSet, HashSet};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use narrowcast::DType;

use self::config::Config;
use self::index::Index;
pub use self::listing::Listing;
use crate::json::Document;
use crate::limits::{self, MAX_TENSORS};
use crate::safetensors::{self, Header};
use crate::scaled::{self, Values};
use crate::stored::{self, Stored};
use crate::{Error, ErrorKind, Result, npy, output};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Safetensors,
    Npy,
    Folder,
}

impl Container {
    /// The container that a file's name stands for.
    pub fn named(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "safetensors" => Some(Self::Safetensors),
            "npy" => Some(Self::Npy),
            _ => None,
        }
    }
}

/// A file or a folder.
#[derive(Debug)]
pub struct Checkpoint {
    pub path: PathBuf,
    pub container: Container,
    pub models: Vec<Model>,
    pub listing: Listing,
    /// Where an index and the shards disagree. Only an inspection goes on despite them.
    pub faults: Vec<Error>,
}

/// Tensors with one name space: a file, or the shards of an index.
#[derive(Debug, Default)]
pub struct Model {
    /// Its folder within the checkpoint.
    pub folder: PathBuf,
    /// What tells its tensors' names from those of the other models, such as `text_encoder/`.
    pub prefix: String,
    pub index: Option<Index>,
    pub config: Option<Config>,
    /// Whether this is one shard of several with FP8 in it, whose scales may lie in the others.
    is_partial: bool,
    pub shards: Vec<Shard>,
}

#[derive(Debug)]
pub struct Shard {
    pub path: PathBuf,
    /// Its path within the checkpoint, which is empty for a lone file.
    pub relative: PathBuf,
    pub size: u64,
    pub header: Header,
}

impl Shard {
    fn open(root: &Path, relative: &Path) -> Result<Self> {
        let path = root.join(relative);
        let (file, size) = stored::open(&path)?;
        let header =
            safetensors::read_header(file, size, &path).map_err(|error| error.in_file(&path))?;
        Ok(Self { path, relative: relative.to_owned(), size, header })
    }

    /// How reports call it.
    pub fn name(&self) -> String {
        match self.path.file_name() {
            Some(name) if self.relative.as_os_str().is_empty() => slashed(name.as_ref()),
            _ => slashed(&self.relative),
        }
    }
}

/// A relative path as text that is the same on every system.
pub fn slashed(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

impl Model {
    pub fn tensors(&self) -> impl Iterator<Item = &Stored> + Clone {
        self.shards.iter().flat_map(|shard| &shard.header.tensors)
    }

    pub fn is_declared_quantized(&self) -> Result<bool> {
        self.config.as_ref().map_or(Ok(false), Config::is_quantized)
    }

    /// The tensors with their scales joined to them, in the order of the shards.
    pub fn values(&self) -> Result<Vec<Values>> {
        let values = scaled::assemble(self.tensors(), self.is_declared_quantized()?)?;
        let is_bare = |values: &&Values| values.scaling.is_none() && values.data.encoding.is_fp8();
        match values.iter().find(is_bare).filter(|_| self.is_partial) {
            Some(bare) => Err(bare.data.blame(Error::unsupported(
                "its scale may lie in another shard; give the whole model folder, or if this is \
                 plain FP8, a copy of the file with a name that is not a shard's",
            ))),
            None => Ok(values),
        }
    }

    /// As `values`, and frees the shards' own lists, which are large where tensors are many.
    pub fn take_values(&mut self) -> Result<Vec<Values>> {
        let values = self.values()?;
        self.shards.iter_mut().for_each(|shard| shard.header.tensors = Vec::new());
        Ok(values)
    }
}

impl Checkpoint {
    /// Opens a command's only input. `from` is the format of a .npy file's bytes or raw words.
    pub fn open_as(path: &Path, from: Option<DType>) -> Result<Self> {
        let mut checkpoint = Self::open(path, from)?;
        npy::reinterpret(checkpoint.array_mut(), from).map_err(|error| error.in_file(path))?;
        Ok(checkpoint)
    }

    /// `untyped` is the type of a .npy file's elements that its header describes only as bytes.
    pub fn open(path: &Path, untyped: Option<DType>) -> Result<Self> {
        let opened =
            if path.is_dir() { Self::open_folder(path) } else { Self::open_file(path, untyped) };
        opened.map_err(|error| error.in_file(path))
    }

    /// Refuses a checkpoint whose parts disagree.
    pub fn consistent(mut self) -> Result<Self> {
        if self.faults.is_empty() { Ok(self) } else { Err(self.faults.swap_remove(0)) }
    }

    fn open_file(path: &Path, untyped: Option<DType>) -> Result<Self> {
        let (mut file, size) = stored::open(path)?;
        let mut start = Vec::new();
        let sniffed = (&file).take(npy::header::MAGIC.len() as u64).read_to_end(&mut start);
        sniffed.and_then(|_| file.rewind()).map_err(|cause| Error::reading(path, cause))?;

        let (container, header) =
            if start == npy::header::MAGIC || Container::named(path) == Some(Container::Npy) {
                let array = npy::header::read_header(file, size, path, untyped)?;
                (Container::Npy, Header { metadata: None, tensors: vec![array] })
            } else {
                (Container::Safetensors, safetensors::read_header(file, size, path)?)
            };
        let is_partial = container == Container::Safetensors
            && header.tensors.iter().any(|tensor| tensor.encoding.is_fp8())
            && is_shard(path)?;
        let config = if is_partial { Config::find(output::parent(path))? } else { None };

        let shard = Shard { path: path.to_owned(), relative: PathBuf::new(), size, header };
        let models = vec![Model { config, is_partial, shards: vec![shard], ..Model::default() }];
        Ok(Self {
            path: path.to_owned(),
            container,
            models,
            listing: Listing::default(),
            faults: Vec::new(),
        })
    }

    /// A .npy file's array.
    pub fn array_mut(&mut self) -> Option<&mut Stored> {
        (self.container == Container::Npy).then(|| &mut self.models[0].shards[0].header.tensors[0])
    }

    fn open_folder(root: &Path) -> Result<Self> {
        let listing = Listing::new(root)?;
        let mut faults = Vec::new();
        let mut named_models = Vec::new();
        let mut indexed = HashSet::new();
        let mut tensors = 0;
        let mut open_shard = |relative: &Path| {
            let shard = Shard::open(root, relative)?;
            tensors += shard.header.tensors.len();
            limits::check(tensors, MAX_TENSORS, "tensors").map(|()| shard)
        };

        for relative in &listing.indexes {
            let index = Index::new(Document::read(&root.join(relative))?)?;
            let folder = relative.parent().unwrap_or(Path::new(""));
            let names: BTreeSet<&String> = index.weight_map.values().collect();
            let paths: BTreeSet<PathBuf> =
                names.into_iter().map(|name| folder.join(Index::shard_path(name))).collect();
            let mut shards = Vec::new();
            for path in paths {
                let fault =
                    |kind, message: &str| Error::new(kind, message).in_file(&root.join(&path));
                match open_shard(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        faults.push(fault(
                            ErrorKind::NotFound,
                            "the index lists this shard, but it is missing; download it again",
                        ));
                    }
                    shard => shards.push(shard?),
                }
                if !indexed.insert(path.clone()) {
                    faults.push(fault(
                        ErrorKind::Malformed,
                        "two indexes list this shard; remove the stale one",
                    ));
                }
            }
            faults.extend(index.disagreements(folder, &shards));
            named_models.push((relative, Model { index: Some(index), shards, ..Model::default() }));
        }
        for relative in listing.safetensors.iter().filter(|path| !indexed.contains(*path)) {
            faults.extend(
                unindexed_fault(relative, &listing)
                    .map(|fault| Error::malformed(fault).in_file(&root.join(relative))),
            );
            named_models.push((
                relative,
                Model { shards: vec![open_shard(relative)?], ..Model::default() },
            ));
        }
        if named_models.is_empty() {
            let found = listing
                .unconverted
                .first()
                .map_or(String::new(), |other| format!(", only {other:?}, which is not read"));
            return Err(Error::unsupported(format!(
                "the folder holds no safetensors file{found}; download the model's safetensors, \
                 or save it with save_pretrained"
            )));
        }

        // A folder's config describes its model.safetensors, or else its first weights.
        named_models
            .sort_by_key(|(relative, _)| (relative.parent(), file_stem(relative) != "model"));
        let mut models = Vec::<Model>::new();
        for (relative, mut model) in named_models {
            model.folder = relative.parent().unwrap_or(Path::new("")).to_owned();
            let is_main = models.last().is_none_or(|previous| previous.folder != model.folder);
            model.prefix = slashed(if is_main { &model.folder } else { relative });
            model.prefix.extend((!model.prefix.is_empty()).then_some('/'));
            if is_main {
                model.config = Config::find(&root.join(&model.folder))?;
            }
            models.push(model);
        }
        let mut listing = listing;
        listing.side_files.retain(|path| !indexed.contains(path));
        listing.left_out.retain(|path| !indexed.contains(path));
        Ok(Self { path: root.to_owned(), container: Container::Folder, models, listing, faults })
    }
}

/// Whether a file is numbered as a shard, or the index beside it lists it among others.
fn is_shard(path: &Path) -> Result<bool> {
    let name = path.file_name().unwrap_or_default();
    let index = output::parent(path).join("model.safetensors.index.json");
    let is_it = |shard: &String| Index::shard_path(shard) == name;
    let is_among = |index: Index| {
        index.weight_map.values().any(is_it) && !index.weight_map.values().all(is_it)
    };
    Ok(listing::is_numbered(&name.to_string_lossy())
        || index.exists() && is_among(Index::new(Document::read(&index)?)?))
}

fn file_stem(path: &Path) -> String {
    listing::stem(&path.file_name().unwrap_or_default().to_string_lossy()).to_owned()
}

/// What is wrong with a safetensors file that no index lists, unless it is a model of its own.
fn unindexed_fault(relative: &Path, listing: &Listing) -> Option<String> {
    let name = relative.file_name()?.to_string_lossy();
    let numbered = listing::is_numbered(&name);
    let index = listing.indexes.iter().find(|index| {
        index.parent() == relative.parent() && file_stem(index) == file_stem(relative)
    });
    match index {
        Some(index) if numbered => {
            Some(format!("{index:?} does not list this shard; remove whichever is stale"))
        }
        Some(index) => {
            Some(format!("loaders take this file and ignore {index:?}; remove whichever is stale"))
        }
        None if numbered => Some("the index of this shard is missing; download it again".into()),
        None => None,
    }
}
