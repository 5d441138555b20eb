//! What `--to` and `--set` name.

use std::fmt;
use std::str::FromStr;

use narrowcast::{DType, Scheme};

use crate::loader::Medium;
use crate::message::{Flag, Piece};
use crate::{Error, Mix, Result};

/// What to convert to.
///
/// ```
/// use narrowcast::Scheme;
/// use narrowcast_files::Target;
///
/// assert_eq!("MXFP4".parse::<Target>()?, Target::Scaled(Scheme::Mxfp4));
/// # Ok::<(), narrowcast_files::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A format. Scaled weights are decoded on the way.
    Plain(DType),
    /// A scheme: in a folder for transformers, in a lone file for ComfyUI, or in GGUF. As the
    /// target of a whole GGUF file, it stands for llama.cpp's mix of that name.
    Scaled(Scheme),
    /// One of llama.cpp's mixes, such as `q4_k_m`, for a whole GGUF file.
    Mix(Mix),
    /// The best model that takes at most so many bytes, as [`parse_size`](crate::parse_size) reads them.
    Size(u64),
}

impl Target {
    pub(super) fn dtype(self) -> Option<DType> {
        if let Self::Plain(dtype) = self { Some(dtype) } else { None }
    }

    /// The option that gives it to a whole output.
    pub(super) fn option(self) -> Piece {
        if let Self::Size(bytes) = self {
            Piece::Number(Flag::SIZE, bytes)
        } else {
            Flag::TO.is(self)
        }
    }

    /// What a GGUF file says of its tensors.
    pub(super) fn file_type(self) -> Option<u32> {
        match self {
            Self::Plain(DType::F32) => Some(0),
            Self::Plain(DType::F16) => Some(1),
            Self::Plain(DType::Bf16) => Some(32),
            _ => self.mix().map(Mix::file_type),
        }
    }

    /// What it means for a GGUF file.
    pub(super) fn mix(self) -> Option<Mix> {
        match self {
            Self::Plain(_) | Self::Size(_) => None,
            Self::Scaled(scheme) => Mix::of(scheme),
            Self::Mix(mix) => Some(mix),
        }
    }

    /// For a mix, that of most tensors.
    pub(super) fn scheme(self) -> Option<Scheme> {
        match self {
            Self::Plain(_) | Self::Size(_) => None,
            Self::Scaled(scheme) => Some(scheme),
            Self::Mix(mix) => Some(mix.base()),
        }
    }
}

impl From<DType> for Target {
    fn from(dtype: DType) -> Self {
        Self::Plain(dtype)
    }
}

impl From<Scheme> for Target {
    fn from(scheme: Scheme) -> Self {
        Self::Scaled(scheme)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(nearest) = Mix::nearest_to(name) {
            return Err(Error::option(format!("{name} is not written; the nearest is {nearest}")));
        }
        let scaled =
            name.parse().ok().map(Self::Scaled).or_else(|| Mix::named(name).map(Self::Mix));
        scaled.map_or_else(|| name.parse().map(Self::Plain), Ok).map_err(|error| {
            let (folder, gguf) = (Medium::Folder.scheme_names(), Mix::names());
            Error::option(format!(
                "{error}; a model folder also takes {folder}, and a GGUF file {gguf}"
            ))
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Scaled(scheme) => scheme.fmt(f),
            Self::Mix(mix) => mix.fmt(f),
            Self::Size(bytes) => write!(f, "a size of {bytes} bytes"),
        }
    }
}
