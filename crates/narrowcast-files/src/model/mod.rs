//! Models: what a file or a folder holds, by its headers alone, and what its layers are.

// rustfmt would give each name in the tables a line of its own.
#[rustfmt::skip]
pub mod architectures;
pub mod as_gguf;
pub mod config;
pub mod decoder;
#[rustfmt::skip]
pub mod diffusion;
pub mod diffusion_families;
#[rustfmt::skip]
pub mod gguf_kinds;
mod incomplete;
pub mod index;
pub mod layers;
pub mod listing;
pub mod matrix;
pub mod metadata;
pub mod mixes;
mod private;
pub mod quantized;
mod subject;
mod targets;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use narrowcast::DType;

use self::config::Config;
use self::index::{Index, WeightMap};
pub use self::listing::Listing;
pub use self::subject::{Subject, Wish};
use crate::container::{self, Container, Encoding, Header, Hints, Stored};
use crate::convention::{Assembly, AssemblyContext, Weight};
use crate::file::{self, slashed};
use crate::json::Document;
use crate::limits::{self, MAX_TENSORS};
use crate::message::{Flag, message};
use crate::names::{self, folded};
use crate::{Error, ErrorKind, Monitor, Result};

/// A file or a folder.
#[derive(Debug)]
pub struct Checkpoint {
    pub path: PathBuf,
    pub container: &'static Container,
    pub models: Vec<Model>,
    /// `None` for a lone file.
    pub listing: Option<Listing>,
    /// Where an index and the shards disagree, or weights are missing. Only an inspection goes on despite them.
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
    /// The narrow type whose tensors the user calls plain numbers.
    plain_type: Option<DType>,
    pub shards: Vec<Shard>,
}

#[derive(Debug)]
pub struct Shard {
    pub path: PathBuf,
    /// Its path within the checkpoint, which is empty for a lone file.
    pub relative: PathBuf,
    /// How its index spells it, if it has one.
    pub listed_as: String,
    pub size: u64,
    pub header: Header,
}

impl Shard {
    fn open(container: &Container, root: &Path, relative: &Path) -> Result<Self> {
        let path = root.join(relative);
        let (header, size) = container.open(&path, &Hints::default())?;
        Ok(Self { path, relative: relative.to_owned(), listed_as: String::new(), size, header })
    }

    /// Its file, and the other parts of one that is split.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.path].into_iter().chain(&self.header.continued_in)
    }

    /// How reports call one of its files.
    pub fn name_of(&self, file: &Path) -> String {
        match file.file_name() {
            Some(name) if self.relative.as_os_str().is_empty() => slashed(name.as_ref()),
            _ => slashed(&self.relative),
        }
    }
}

impl Model {
    fn tensors(&self) -> impl Iterator<Item = &Stored> {
        self.shards.iter().flat_map(|shard| &shard.header.tensors)
    }

    /// What its files hold beside tensors, by name within the checkpoint.
    pub fn objects(&self) -> impl Iterator<Item = String> {
        let objects = self.shards.iter().flat_map(|shard| &shard.header.objects);
        objects.map(|object| [&*self.prefix, &object.name].concat())
    }

    pub fn is_declared_quantized(&self) -> Result<bool> {
        self.config.as_ref().map_or(Ok(false), Config::is_quantized)
    }

    /// Finds which tensors belong together.
    pub fn assemble(&self, monitor: &Monitor) -> Result<Assembly> {
        let headers: Vec<&Header> = self.shards.iter().map(|shard| &shard.header).collect();
        let is_declared_quantized = self.is_declared_quantized()?;
        let context =
            AssemblyContext { is_declared_quantized, plain_type: self.plain_type, monitor };
        let assembly = Assembly::new(&headers, context)?;
        let is_bare =
            |tensor: &&Stored| tensor.encoding.is_narrow_float() && !assembly.claims(tensor);
        match self.tensors().filter(|_| self.is_partial).find(is_bare) {
            Some(bare) => Err(bare.blame(Error::unsupported(
                "its scale may lie in another shard; give the whole model folder, or if this is \
                 plain FP8, a copy of the file with a name that is not a shard's",
            ))),
            None => Ok(assembly),
        }
    }

    /// Makes the shards one, as they are written to a single file.
    pub fn join_shards(&mut self) {
        let others = self.shards.split_off(1);
        let first = &mut self.shards[0];
        first.header.continued_in.extend(others.into_iter().map(|shard| shard.path));
        (first.relative, self.index) = (PathBuf::new(), None);
    }

    /// Takes the tensors out of the shards' headers, in their order, each joined with its scales.
    pub fn take_weights(&mut self, assembly: Assembly) -> Vec<Weight> {
        let headers = self.shards.iter_mut().map(|shard| &mut shard.header);
        let weights =
            assembly.weights(headers.flat_map(|header| std::mem::take(&mut header.tensors)));
        let Some(fields) = self.shards.first().and_then(|shard| shard.header.fields.as_ref())
        else {
            return weights;
        };
        let mut shapes = fields.true_shapes();
        let reshape = |weight: Weight| match shapes.remove(weight.name()).flatten() {
            Some(shape) => weight.reshaped(shape),
            None => weight,
        };
        weights.into_iter().map(reshape).collect()
    }
}

impl Checkpoint {
    /// Opens a command's inputs. The hints' type is that of arrays' bytes or raw words, or of a
    /// checkpoint's narrow tensors that are plain numbers whatever lies beside them.
    pub fn open<const N: usize>(
        paths: [&Path; N],
        hints: &Hints,
        monitor: &Monitor,
    ) -> Result<[Self; N]> {
        let from = hints.dtype;
        let mut inputs = Vec::new();
        for path in paths {
            let opened = if path.is_dir() {
                Self::open_folder(path, monitor)
            } else {
                Self::open_file(path, hints)
            };
            let mut input = opened.map_err(|error| error.in_file(path))?;
            for shard in input.models.iter().flat_map(|model| &model.shards) {
                let faults =
                    incomplete::faults(&shard.header).filter(|_| !input.container.is_one_array);
                input.faults.extend(faults.map(|fault| fault.in_file(&shard.path)));
            }
            inputs.push(input);
        }
        if hints.shape.is_some() && inputs.iter().all(|input| input.container != container::RAW) {
            let message =
                message![Flag::SHAPE, " is for a .raw file, and no input is one; leave it out"];
            return Err(Error::option(message));
        }
        let has_type = |tensor: &Stored| {
            from.map(Encoding::Number) == Some(tensor.encoding) && !tensor.encoding.is_wide_float()
        };
        let mut is_applied = false;
        let checkpoints = inputs.iter_mut().filter(|input| !input.container.is_one_array);
        for model in checkpoints.flat_map(|input| &mut input.models) {
            is_applied |= model.tensors().any(has_type);
            model.plain_type = from;
        }
        let arrays = inputs.iter_mut().filter(|input| input.container.holds_words);
        let arrays = arrays.flat_map(|input| &mut input.models[0].shards[0].header.tensors);
        match container::reinterpret(arrays, from) {
            Err(error) if !(is_applied && error.kind() == ErrorKind::Option) => {
                Err(if N == 1 { error.in_file(paths[0]) } else { error })
            }
            _ => Ok(inputs.try_into().expect("there is one for each path")),
        }
    }

    /// Refuses a checkpoint whose parts disagree.
    pub fn consistent(mut self) -> Result<Self> {
        if self.faults.is_empty() { Ok(self) } else { Err(self.faults.swap_remove(0)) }
    }

    /// Each weight of a consistent checkpoint, with its name within that.
    pub fn named_weights(self, monitor: &Monitor) -> Result<Vec<(String, Weight)>> {
        let mut named = Vec::new();
        for mut model in self.consistent()?.models {
            let weights = model.take_weights(model.assemble(monitor)?).into_iter();
            named.extend(weights.map(|weight| ([&model.prefix, weight.name()].concat(), weight)));
        }
        Ok(named)
    }

    fn open_file(path: &Path, hints: &Hints) -> Result<Self> {
        let container = Container::of(path)?;
        let (header, size) = container.open(path, hints)?;
        let is_partial = !container.is_one_array
            && header.tensors.iter().any(|tensor| tensor.encoding.is_narrow_float())
            && is_shard(path)?;
        let config = if is_partial { Config::find(file::parent(path))? } else { None };

        let (path, relative, listed_as) = (path.to_owned(), PathBuf::new(), String::new());
        let shard = Shard { path: path.clone(), relative, listed_as, size, header };
        let models = vec![Model { config, is_partial, shards: vec![shard], ..Model::default() }];
        Ok(Self { path, container, models, listing: None, faults: Vec::new() })
    }

    fn open_folder(root: &Path, monitor: &Monitor) -> Result<Self> {
        let (listing, container) = Listing::new(root, monitor)?;
        let mut faults = Vec::new();
        let mut named_models = Vec::new();
        let mut indexed = HashSet::new();
        let mut tensors = 0;
        let mut open_shard = |relative: &Path| {
            monitor.check()?;
            let shard = Shard::open(container, root, relative)?;
            tensors += shard.header.tensors.len();
            limits::check(tensors, MAX_TENSORS, "tensors").map(|()| shard)
        };

        for relative in &listing.indexes {
            let (index, weight_map) = Index::new(Document::read(&root.join(relative))?)?;
            let folder = relative.parent().unwrap_or(Path::new(""));
            let names: BTreeSet<&String> = weight_map.values().collect();
            let paths: BTreeMap<PathBuf, &String> = names
                .into_iter()
                .map(|name| (folder.join(Index::shard_path(name)), name))
                .collect();
            let mut shards = Vec::new();
            for (path, name) in paths {
                let fault =
                    |kind, message: &str| Error::new(kind, message).in_file(&root.join(&path));
                match open_shard(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        faults.push(fault(
                            ErrorKind::NotFound,
                            "the index lists this shard, but it is missing; download it again",
                        ));
                    }
                    shard => shards.push(Shard { listed_as: name.clone(), ..shard? }),
                }
                if !indexed.insert(path.clone()) {
                    faults.push(fault(
                        ErrorKind::Malformed,
                        "two indexes list this shard; remove the stale one",
                    ));
                }
            }
            faults.extend(index.disagreements(&weight_map, folder, &shards));
            named_models.push((relative, Model { index: Some(index), shards, ..Model::default() }));
        }
        let indexes: HashMap<_, _> =
            listing.indexes.iter().map(|index| (family(index), index)).collect();
        // An index may spell a shard in another case than a disk that ignores case does.
        let spellings: HashMap<_, _> = indexed.iter().map(|path| (folded(path), path)).collect();
        let is_indexed = |path: &PathBuf| {
            indexed.contains(path)
                || spellings.get(&folded(path)).is_some_and(|it| names::are_same(root, it, path))
        };
        for relative in listing.weights.iter().filter(|path| !is_indexed(path)) {
            faults.extend(
                unindexed_fault(relative, indexes.get(&family(relative)).copied())
                    .map(|fault| Error::malformed(fault).in_file(&root.join(relative))),
            );
            named_models.push((
                relative,
                Model { shards: vec![open_shard(relative)?], ..Model::default() },
            ));
        }
        if named_models.is_empty() {
            let way_out = match listing.unconverted.first() {
                Some(other) if Container::named(other).is_some() => {
                    format!(", only {other:?}; name that file itself")
                }
                other => format!(
                    "{}; download the model's safetensors, or save it with save_pretrained",
                    other.map_or(String::new(), |other| format!(
                        ", only {other:?}, which is not read"
                    ))
                ),
            };
            return Err(Error::unsupported(format!(
                "the folder holds no safetensors file and no pytorch_model.bin{way_out}"
            )));
        }

        // A folder's config describes its model.safetensors, or else its first weights.
        let is_first = |stem: String| matches!(&*stem, "model" | "pytorch_model");
        named_models
            .sort_by_key(|(relative, _)| (relative.parent(), !is_first(file_stem(relative))));
        let mut models = Vec::<Model>::new();
        for (relative, mut model) in named_models {
            model.folder = relative.parent().unwrap_or(Path::new("")).to_owned();
            let is_main = models.last().is_none_or(|previous| previous.folder != model.folder);
            model.prefix = slashed(if is_main { &model.folder } else { relative });
            model.prefix.extend((!model.prefix.is_empty()).then_some('/'));
            if is_main && !listing.foreign_links.contains(&model.folder.join(config::FILE_NAME)) {
                model.config = Config::find(&root.join(&model.folder))?;
            }
            models.push(model);
        }
        let mut listing = listing;
        listing.side_files.retain(|path| !is_indexed(path));
        listing.left_out.retain(|path| !is_indexed(path));
        Ok(Self { path: root.to_owned(), container, models, listing: Some(listing), faults })
    }
}

/// Whether a file is numbered as a shard, or the index beside it lists it among others.
fn is_shard(path: &Path) -> Result<bool> {
    let name = path.file_name().unwrap_or_default();
    let index = file::parent(path).join("model.safetensors.index.json");
    let is_it = |shard: &String| Index::shard_path(shard) == name;
    let is_among = |map: WeightMap| map.values().any(is_it) && !map.values().all(is_it);
    Ok(listing::is_numbered(&name.to_string_lossy())
        || index.exists() && is_among(Index::new(Document::read(&index)?)?.1))
}

fn file_stem(path: &Path) -> String {
    listing::stem(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// What an index and its shards have in common.
fn family(path: &Path) -> (Option<&Path>, String) {
    (path.parent(), listing::family(&path.file_name().unwrap_or_default().to_string_lossy()))
}

/// What is wrong with a file of weights that no index lists, unless it is a model of its own.
fn unindexed_fault(relative: &Path, index: Option<&PathBuf>) -> Option<String> {
    let name = relative.file_name()?.to_string_lossy();
    let numbered = listing::is_numbered(&name);
    match index.map(|index| slashed(index)) {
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
