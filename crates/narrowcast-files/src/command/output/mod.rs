//! Outputs that appear whole or not at all: they are built in a hidden folder beside their place,
//! synced, and renamed.

mod destination;
mod privacy;

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub use self::destination::{Destination, Shape};
use crate::file::parent;
use crate::names::folded;
use crate::{Result, disk};

const LOCK: &str = "lock";

/// The hidden folder in which an output is built. Dropping it removes everything in it.
#[derive(Debug)]
pub struct Staging {
    /// Locked while the process lives, so that other runs can tell this folder from one that a
    /// killed process left.
    _lock: File,
    folder: TempDir,
    destination: Destination,
}

impl Staging {
    pub fn new(destination: Destination) -> Result<Self> {
        let target = destination.path();
        let create = || {
            let (parent, name) = (parent(target), target.file_name().unwrap_or_default());
            let prefix = format!(".{:.32}.narrowcast-", name.to_string_lossy());
            remove_abandoned(parent, &prefix);
            let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(parent)?;
            destination.shield(folder.path());
            // The lock gets its name once it is held, and never on a file system without locks.
            let unnamed = folder.path().join("unlocked");
            let lock = File::create(&unnamed)?;
            if lock.try_lock().is_ok() {
                disk::rename(&unnamed, &folder.path().join(LOCK))?;
            }
            Ok((lock, folder))
        };
        let (lock, folder) = create().map_err(|cause| destination.writing(cause))?;
        Ok(Self { _lock: lock, folder, destination })
    }

    /// Where to build the output.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("new")
    }

    /// Moves the output, which must be synced, into place.
    pub fn commit(self) -> Result<()> {
        let (new, target) = (self.path(), self.destination.path());
        self.destination.keep_private(&new);
        // Checked again, because files may have appeared there while the output was written.
        let moved = match self.destination.check()? {
            false => disk::rename_unless_taken(&new, target),
            // Only a file can be renamed over another.
            true if new.is_dir() => {
                let old = self.folder.path().join("old");
                disk::rename(target, &old).and_then(|()| {
                    disk::rename(&new, target)
                        .or_else(|cause| disk::rename(&old, target).and(Err(cause)))
                })
            }
            true => disk::rename(&new, target),
        };
        if let Err(cause) = moved {
            // Another run may have taken the place since the check.
            let is_taken = matches!(
                cause.kind(),
                io::ErrorKind::AlreadyExists | io::ErrorKind::DirectoryNotEmpty
            );
            return if is_taken { self.commit() } else { Err(self.destination.writing(cause)) };
        }
        disk::sync_folder(parent(target));
        Ok(())
    }
}

/// Removes what killed runs left while they built the same output.
fn remove_abandoned(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let lock = entry.path().join(LOCK);
        let unlocked = || {
            lock.is_file()
                && File::options().write(true).open(&lock).is_ok_and(|lock| lock.try_lock().is_ok())
        };
        if folded(entry.file_name()).starts_with(&folded(prefix)) && unlocked() {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// A file that appears when it is committed, and leaves nothing behind if it is dropped.
#[derive(Debug)]
pub struct OutputFile {
    pub writer: BufWriter<File>,
    staging: Staging,
}

impl OutputFile {
    /// Starts a file. An existing one is replaced only with `force`, and one of `inputs` never.
    pub fn create(target: &Path, force: bool, inputs: Vec<PathBuf>) -> Result<Self> {
        let staging = Staging::new(Destination::new(target, Shape::File, force, inputs)?)?;
        let file =
            File::create(staging.path()).map_err(|cause| staging.destination.writing(cause))?;
        Ok(Self { writer: BufWriter::new(file), staging })
    }

    /// Syncs the file and moves it into place.
    pub fn commit(self) -> Result<()> {
        let file = self.writer.into_inner().map_err(io::IntoInnerError::into_error);
        file.and_then(|file| disk::sync(&file))
            .map_err(|cause| self.staging.destination.writing(cause))?;
        self.staging.commit()
    }
}
