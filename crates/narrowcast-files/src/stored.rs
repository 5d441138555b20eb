//! A tensor as a file holds it.

use std::fmt;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use narrowcast::DType;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, serde_with};

/// An element type in a file: one of narrowcast's, or one that only passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    Number(#[serde(with = "serde_with::name")] DType),
    Bool,
    Complex64,
    /// No loader confirms the bit order of packed FP6, so it is never decoded.
    PackedE2M3,
    PackedE3M2,
}

impl Encoding {
    pub fn bits(self) -> u32 {
        match self {
            Self::Number(dtype) => dtype.bits(),
            Self::Bool => 8,
            Self::Complex64 => 64,
            Self::PackedE2M3 | Self::PackedE3M2 => 6,
        }
    }

    /// The type to read the elements as, if they can be read.
    pub fn readable(self) -> Option<DType> {
        match self {
            Self::Number(dtype) => Some(dtype),
            Self::Bool => Some(DType::U8),
            Self::Complex64 | Self::PackedE2M3 | Self::PackedE3M2 => None,
        }
    }

    pub fn float(self) -> Option<DType> {
        self.readable().filter(|dtype| dtype.is_float())
    }

    pub fn is_fp8(self) -> bool {
        self.float().is_some() && self.bits() == 8
    }

    pub fn is_wide_float(self) -> bool {
        self.float().is_some() && self.bits() >= 16
    }

    /// The size of a tensor. Once it is known, no product of the shape's lengths can overflow.
    pub fn byte_len(self, shape: &[usize]) -> Result<u64> {
        let bits = (shape.iter())
            .try_fold(self.bits() as usize, |bits, &length| bits.checked_mul(length.max(1)))
            .ok_or_else(|| Error::malformed(format!("the shape {shape:?} is too large")))?;
        match bits {
            _ if shape.contains(&0) => Ok(0),
            _ if bits.is_multiple_of(8) => Ok(bits as u64 / 8),
            _ => Err(Error::malformed(format!(
                "{self} of shape {shape:?} does not fill whole bytes"
            ))),
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Number(DType::E2M1Packed) => DType::E2M1.name(),
            Self::Number(dtype) => dtype.name(),
            Self::Bool => "bool",
            Self::Complex64 => "c64",
            Self::PackedE2M3 => "e2m3-packed",
            Self::PackedE3M2 => "e3m2-packed",
        })
    }
}

/// Where a tensor's bytes are and what they mean. Its size has been checked against the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub name: String,
    pub encoding: Encoding,
    pub shape: Vec<usize>,
    pub file: Arc<Path>,
    pub offset: u64,
    pub bytes: u64,
    pub column_major: bool,
    pub big_endian: bool,
    /// Whether a .npy file describes its elements only as bytes.
    pub untyped: bool,
}

impl Stored {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn blame(&self, error: Error) -> Error {
        error.in_file(&self.file).in_tensor(&self.name)
    }
}

/// Opens a regular file and gives its size. Opening a pipe would block, and it cannot be sought.
pub fn open(path: &Path) -> Result<(File, u64)> {
    let metadata = fs::metadata(path).map_err(|cause| Error::reading(path, cause))?;
    if !metadata.is_file() {
        let message = "not a regular file; save the data to a file and name that";
        return Err(Error::unsupported(message).in_file(path));
    }
    Ok((File::open(path).map_err(|cause| Error::reading(path, cause))?, metadata.len()))
}

/// Refuses the files that are often mistaken for a checkpoint, by their first bytes.
pub fn refuse_impostor(start: &[u8]) -> Result<()> {
    const PICKLE: &str = "a PyTorch pickle, which is never loaded because it can run code; \
        download the model's safetensors, or save it with safetensors.torch.save_file";
    let what = match start {
        [] => "empty; download or save it again",
        _ if start.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer, not the data; fetch the data with `git lfs pull`"
        }
        [b'P', b'K', 3, 4, ..] => {
            "a zip archive, such as a PyTorch pickle or an .npz; save a model with \
             safetensors.torch.save_file, or unzip an .npz into .npy files"
        }
        [0x80, 2..=5, ..] => PICKLE,
        [b'G', b'G', b'U', b'F', ..] => "GGUF; download the model's safetensors",
        [0x89, b'H', b'D', b'F', ..] => "HDF5; download the model's safetensors",
        [0x1f, 0x8b, 8, ..] => "compressed with gzip; unpack it first",
        [b'<', b'!' | b'h' | b'?', ..] => "a web page; download the file that it links to",
        _ => return Ok(()),
    };
    Err(Error::unsupported(format!("the file is {what}")))
}
