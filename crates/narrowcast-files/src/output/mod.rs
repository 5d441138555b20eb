//! Outputs that appear whole or not at all: they are built in a hidden folder beside their place,
//! synced, and renamed.

mod destination;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub use self::destination::{Destination, Shape};
use crate::Result;

const LOCK: &str = "lock";

/// The folder that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the names in a folder durable. Not every system can, and the data is synced already.
pub fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// The hidden folder in which an output is built. Dropping it removes everything in it.
#[derive(Debug)]
pub struct Staging {
    /// Held while the process lives, which tells its folder from one that a killed process left.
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
            // The lock gets its name once it is held, and never on a file system without locks.
            let unnamed = folder.path().join("unlocked");
            let lock = File::create(&unnamed)?;
            if lock.try_lock().is_ok() {
                fs::rename(unnamed, folder.path().join(LOCK))?;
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
        // Much may have been put there while the output was written.
        let exists = self.destination.check()?;
        let moved = if exists && new.is_dir() {
            // Only a file can be renamed over another.
            let old = self.folder.path().join("old");
            fs::rename(target, &old).and_then(|()| {
                fs::rename(&new, target).or_else(|cause| fs::rename(&old, target).and(Err(cause)))
            })
        } else {
            fs::rename(&new, target)
        };
        moved.map_err(|cause| self.destination.writing(cause))?;
        sync_folder(parent(target));
        Ok(())
    }
}

/// Removes what killed runs left while they built the same output.
fn remove_abandoned(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let unlocked = || {
            File::options()
                .write(true)
                .open(entry.path().join(LOCK))
                .is_ok_and(|lock| lock.try_lock().is_ok())
        };
        if entry.file_name().to_string_lossy().starts_with(prefix) && unlocked() {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// A file that appears when it is committed, and leaves nothing behind if it is dropped.
#[derive(Debug)]
pub struct OutputFile {
    writer: BufWriter<File>,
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
        file.and_then(|file| file.sync_all())
            .map_err(|cause| self.staging.destination.writing(cause))?;
        self.staging.commit()
    }

    fn explain(&self, cause: io::Error) -> io::Error {
        io::Error::new(cause.kind(), self.staging.destination.writing(cause))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|cause| self.explain(cause))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|cause| self.explain(cause))
    }
}
