//! Containers: between a file's bytes and its named tensors and metadata.
//!
//! A new container is a file with one [`Container`], and its line in [`CONTAINERS`].

mod checksum;
pub mod gguf;
mod inflate;
mod npy;
mod npz;
mod png;
mod raw;
pub mod reader;
mod safetensors;
mod source;
mod stored;
mod strided;
mod torch;
pub mod whole;
mod zip;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use narrowcast::DType;

pub use self::source::Source;
pub use self::stored::{Encoding, Stored, reinterpret};
use crate::{Error, Result, file};

/// A file belongs to the first that recognises it.
pub static CONTAINERS: &[&Container] = &[
    &safetensors::CONTAINER,
    &npy::CONTAINER,
    &raw::CONTAINER,
    &gguf::CONTAINER,
    &npz::CONTAINER,
    &torch::CONTAINER,
];

/// What a model folder's weights are written in, and what a file is that nothing else claims.
pub static DEFAULT: &Container = &safetensors::CONTAINER;
pub static RAW: &Container = &raw::CONTAINER;
pub static PYTORCH: &Container = &torch::CONTAINER;

/// The extensions of weights that no container reads.
const FOREIGN_EXTENSIONS: [&str; 8] =
    ["h5", "msgpack", "ot", "onnx", "onnx_data", "tflite", "mlmodel", "nemo"];

/// Whether files with this extension hold a model's weights, and are not safetensors.
pub fn is_other_weights_extension(extension: &str) -> bool {
    [&FOREIGN_EXTENSIONS, PYTORCH.extensions, gguf::CONTAINER.extensions]
        .iter()
        .any(|known| known.contains(&extension))
}

#[derive(Debug)]
pub struct Container {
    /// How messages call it.
    pub name: &'static str,
    pub extensions: &'static [&'static str],
    pub recognises: fn(&Glimpse<'_>) -> bool,
    /// Whether a file is one array without a name, instead of a checkpoint of named tensors.
    pub is_one_array: bool,
    /// Whether it lacks the narrow types, so that their bits may be stored as integers.
    pub holds_words: bool,
    pub read_header: fn(Input<'_>) -> Result<Header>,
    /// `None` if such files are only read.
    pub writing: Option<Writing>,
}

#[derive(Debug)]
pub struct Writing {
    /// The type in which the container holds a format, or why it holds none.
    pub stored_as: fn(DType) -> Result<DType>,
    /// Writes all of a file but its tensors' data.
    pub write_header: fn(Output<'_>) -> Result<Placement>,
    /// Fills in what depends on the tensors' data, once that is written.
    pub seal: Option<fn(&File) -> io::Result<()>>,
}

impl PartialEq for Container {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// What a file is recognised by.
pub struct Glimpse<'a> {
    pub start: &'a [u8],
    pub size: u64,
    /// The container that its name stands for.
    pub named: Option<&'static Container>,
}

pub trait ReadSeek: Read + Seek {}
impl<T: Read + Seek> ReadSeek for T {}

pub trait WriteSeek: Write + Seek {}
impl<T: Write + Seek> WriteSeek for T {}

/// What the user says of a file that does not describe itself.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// The type of elements that are stored as bytes or as integer words.
    pub dtype: Option<DType>,
    /// The shape of a raw buffer.
    pub shape: Option<Vec<usize>>,
}

/// A file whose header is to be read and checked.
pub struct Input<'a> {
    pub file: &'a mut dyn ReadSeek,
    pub size: u64,
    pub path: &'a Source,
    pub hints: &'a Hints,
}

/// A file whose header is to be written.
pub struct Output<'a> {
    pub file: &'a mut dyn WriteSeek,
    /// The name that errors give it.
    pub path: &'a Path,
    pub metadata: Option<&'a Metadata>,
    /// The typed metadata of a GGUF file.
    pub fields: Option<&'a gguf::Fields>,
    pub entries: &'a [Entry],
}

pub type Metadata = BTreeMap<String, String>;

#[derive(Debug, Default)]
pub struct Header {
    pub metadata: Option<Metadata>,
    /// A GGUF file's typed metadata. `metadata` has a summary of it.
    pub fields: Option<gguf::Fields>,
    /// In the order of their bytes.
    pub tensors: Vec<Stored>,
    /// What the file holds beside tensors.
    pub objects: Vec<Object>,
    /// The other parts of a file that is split.
    pub continued_in: Vec<PathBuf>,
}

/// Something in a file that is not read.
#[derive(Clone, Debug)]
pub struct Object {
    pub name: String,
    /// What kind of tensor it is, if it is one after all.
    pub tensor_kind: Option<String>,
}

/// A tensor to be written.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub encoding: Encoding,
    pub shape: Vec<usize>,
}

impl Entry {
    pub fn new(name: [&str; 2], dtype: DType, shape: &[usize]) -> Self {
        Self { name: name.concat(), encoding: Encoding::Number(dtype), shape: shape.into() }
    }

    pub fn bytes(&self) -> Result<u64> {
        self.encoding.byte_len(&self.shape)
    }
}

/// Where each entry's data goes in a new file, and the file's size.
#[derive(Debug)]
pub struct Placement {
    pub offsets: Vec<u64>,
    pub size: u64,
}

impl Container {
    /// The container that a file's name stands for.
    pub fn named(path: &Path) -> Option<&'static Self> {
        CONTAINERS.iter().copied().find(|known| has_extension(path, known.extensions))
    }

    /// As `named`, for an output. An error if the name promises a format that is not written.
    pub fn for_output(path: &Path) -> Result<Option<&'static Self>> {
        let named = Self::named(path);
        if named.map_or(has_extension(path, &FOREIGN_EXTENSIONS), |named| named.writing.is_none()) {
            let written = CONTAINERS.iter().filter(|container| container.writing.is_some());
            let names = Vec::from_iter(written.map(|container| container.extensions[0]));
            let message = format!(
                "only .{} files are written; give a file one of those extensions, and a folder none",
                names.join(", .")
            );
            return Err(Error::option(message).in_file(path));
        }
        Ok(named)
    }

    /// The container of an existing file, by its first bytes or else by its name.
    pub fn of(path: &Path) -> Result<&'static Self> {
        let (file, size) = file::open(path)?;
        let mut start = Vec::new();
        file.take(1024).read_to_end(&mut start).map_err(|cause| Error::reading(path, cause))?;
        let glimpse = Glimpse { start: &start, size, named: Self::named(path) };
        let recognised = CONTAINERS.iter().copied().find(|known| (known.recognises)(&glimpse));
        Ok(recognised.or(glimpse.named).unwrap_or(DEFAULT))
    }

    /// How to write a container that was chosen for an output.
    pub fn writing(&self) -> &Writing {
        self.writing.as_ref().expect("an output's container is written")
    }

    /// Gives a file's header and its size. A split file's has the tensors of all its parts.
    pub fn open(&self, path: &Path, hints: &Hints) -> Result<(Header, u64)> {
        let open_part = |path: &Path| {
            let (source, mut file) = Source::open(path)?;
            let size = source.size();
            let header = (self.read_header)(Input { file: &mut file, size, path: &source, hints });
            source.check(&file)?;
            Ok((header.map_err(|error| error.in_file(path))?, size))
        };
        let (header, size) = open_part(path)?;
        match header.fields {
            Some(_) => gguf::join_parts(path, (header, size), open_part),
            None => Ok((header, size)),
        }
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    extensions.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn cut_short(size: u64, needed: u64) -> Error {
    Error::malformed(format!(
        "the file is cut short at {size} bytes and needs {needed}; download or save it again"
    ))
}

fn damaged(fault: impl std::fmt::Display) -> Error {
    Error::malformed(format!("{fault}; the file is damaged, so download or save it again"))
}

fn refuse_repeated_names(tensors: &[Stored]) -> Result<()> {
    let mut names = std::collections::HashSet::with_capacity(tensors.len());
    match tensors.iter().find(|tensor| !names.insert(&tensor.name)) {
        Some(tensor) => Err(tensor.blame(Error::malformed(
            "the name occurs twice; save the tensors under different names",
        ))),
        None => Ok(()),
    }
}
