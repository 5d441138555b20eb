//! An input file as it was when it was first opened.

use std::fs::{File, Metadata};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::checksum::Checksums;
use crate::{Error, ErrorKind, Result, file};

/// A path that refuses to be read once it leads to other contents. A model may have more shards
/// than a process may keep open, so each is opened again when its turn comes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source(Arc<Shared>);

#[derive(Debug, Default, Serialize, Deserialize)]
struct Shared {
    path: PathBuf,
    stamp: Stamp,
    /// Another machine may number the same file differently.
    #[serde(skip)]
    inode: Option<u64>,
    #[serde(skip)]
    checksums: Checksums,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Stamp {
    size: u64,
    modified: Option<Duration>,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        Self { size: metadata.len(), modified }
    }
}

#[cfg(unix)]
fn inode(metadata: &Metadata) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(metadata))
}

#[cfg(not(unix))]
fn inode(_: &Metadata) -> Option<u64> {
    None
}

impl Source {
    pub fn open(path: &Path) -> Result<(Self, File)> {
        let (file, _) = file::open(path)?;
        let metadata = file.metadata().map_err(|cause| Error::reading(path, cause))?;
        let (path, stamp, inode) = (path.to_owned(), Stamp::of(&metadata), inode(&metadata));
        Ok((Self(Arc::new(Shared { path, stamp, inode, ..Shared::default() })), file))
    }

    pub fn size(&self) -> u64 {
        self.0.stamp.size
    }

    /// The same file, for a process in which relative paths start elsewhere than in `folder`.
    pub fn below(&self, folder: &Path) -> Self {
        let (path, stamp) = (folder.join(&self.0.path), self.0.stamp);
        Self(Arc::new(Shared { path, stamp, ..Shared::default() }))
    }

    pub fn reopen(&self) -> Result<File> {
        let (file, _) = file::open(self)?;
        self.check(&file).map(|()| file)
    }

    /// Call it after a read, since a file may also be rewritten while it is open.
    pub fn check(&self, file: &File) -> Result<()> {
        let now = file.metadata().map_err(|cause| Error::reading(self, cause))?;
        if Stamp::of(&now) == self.0.stamp && self.0.inode.is_none_or(|it| inode(&now) == Some(it))
        {
            return Ok(());
        }
        let message = "the file changed while it was read; run again once nothing writes to it";
        Err(Error::new(ErrorKind::Io, message).in_file(self))
    }

    pub(super) fn checksums(&self) -> &Checksums {
        &self.0.checksums
    }
}

impl Deref for Source {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0.path
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.as_os_str() == other.as_os_str()
    }
}
