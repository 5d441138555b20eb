//! Outputs that appear whole or not at all: they are built in a hidden folder beside their place,
//! synced, and renamed.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Error, ErrorKind, Result};

const LOCK: &str = "lock";

/// Checks that `target` is free, or that it may be replaced by a file or a folder.
pub fn check_target<'a>(
    target: &Path,
    force: bool,
    folder: bool,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let refuse = |kind, message: &str| Err(Error::new(kind, message).in_file(target));
    if !parent(target).is_dir() {
        return refuse(
            ErrorKind::NotFound,
            "the folder to write into does not exist; create it first",
        );
    }
    if fs::symlink_metadata(target).is_err() && target.file_name().is_some() {
        return Ok(());
    }
    if let Ok(real) = target.canonicalize() {
        // A linked input is lost with the folder of its name, and with that of its data.
        let inside = |path: &Path| path.canonicalize().is_ok_and(|path| path.starts_with(&real));
        if inputs.into_iter().any(|input| inside(input) || inside(parent(input))) {
            return refuse(
                ErrorKind::Exists,
                "not even --force lets the output replace the input; choose another name",
            );
        }
        if target.file_name().is_none() || !(if folder { real.is_dir() } else { real.is_file() }) {
            let what = if folder { "folder" } else { "file" };
            return refuse(
                ErrorKind::Exists,
                &format!("this is not a {what} that --force could replace; name a new {what}"),
            );
        }
    }
    if !force {
        return refuse(
            ErrorKind::Exists,
            "the output exists; use --force to replace it, or choose another name",
        );
    }
    Ok(())
}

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
    target: PathBuf,
    force: bool,
}

impl Staging {
    pub fn new(target: &Path, force: bool) -> Result<Self> {
        let create = || {
            let name = target.file_name().unwrap_or_default();
            let parent = std::path::absolute(parent(target))?;
            let prefix = format!(".{:.32}.narrowcast-", name.to_string_lossy());
            remove_abandoned(&parent, &prefix);
            let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(&parent)?;
            // The lock gets its name once it is held, and never on a file system without locks.
            let unnamed = folder.path().join("unlocked");
            let lock = File::create(&unnamed)?;
            if lock.try_lock().is_ok() {
                fs::rename(unnamed, folder.path().join(LOCK))?;
            }
            Ok(Self { _lock: lock, folder, target: parent.join(name), force })
        };
        create().map_err(|cause| Error::writing(target, cause))
    }

    /// Where to build the output.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("new")
    }

    /// Moves the output, which must be synced, into place.
    pub fn commit(self) -> Result<()> {
        let (new, target) = (self.path(), &self.target);
        let exists = fs::symlink_metadata(target).is_ok();
        if exists && !self.force {
            let message = "the output has appeared meanwhile; use --force to replace it";
            return Err(Error::new(ErrorKind::Exists, message).in_file(target));
        }
        let moved = if exists && new.is_dir() {
            // Only a file can be renamed over another.
            let old = self.folder.path().join("old");
            fs::rename(target, &old).and_then(|()| {
                fs::rename(&new, target).or_else(|cause| fs::rename(&old, target).and(Err(cause)))
            })
        } else {
            fs::rename(&new, target)
        };
        moved.map_err(|cause| Error::writing(target, cause))?;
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
///
/// See [`npy`](crate::npy) for an example.
#[derive(Debug)]
pub struct OutputFile {
    writer: BufWriter<File>,
    staging: Staging,
    target: PathBuf,
}

impl OutputFile {
    /// Starts a file. An existing one is replaced only with `force`, and one of `inputs` never.
    pub fn create(target: impl AsRef<Path>, force: bool, inputs: &[&Path]) -> Result<Self> {
        let target = target.as_ref();
        check_target(target, force, false, inputs.iter().copied())?;
        let staging = Staging::new(target, force)?;
        let file = File::create(staging.path()).map_err(|cause| Error::writing(target, cause))?;
        Ok(Self { writer: BufWriter::new(file), staging, target: target.to_owned() })
    }

    /// Syncs the file and moves it into place.
    pub fn commit(self) -> Result<()> {
        let file = self.writer.into_inner().map_err(io::IntoInnerError::into_error);
        file.and_then(|file| file.sync_all())
            .map_err(|cause| Error::writing(&self.target, cause))?;
        self.staging.commit()
    }

    fn explain(&self, cause: io::Error) -> io::Error {
        io::Error::new(cause.kind(), Error::writing(&self.target, cause))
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
