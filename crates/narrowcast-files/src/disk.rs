//! Syncing and renaming, which each system does its own way.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use tempfile::TempPath;

/// Returns once a file is on the disk.
pub fn sync(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|cause| sync_to_server(file, cause))
}

/// As [`sync`], for the contents alone.
pub fn sync_data(file: &File) -> io::Result<()> {
    file.sync_data().or_else(|cause| sync_to_server(file, cause))
}

/// On macOS the standard library also asks the drive to empty its cache, which a share refuses.
#[cfg(target_os = "macos")]
fn sync_to_server(file: &File, cause: io::Error) -> io::Result<()> {
    use rustix::io::Errno;

    match Errno::from_io_error(&cause) {
        Some(Errno::NOTSUP | Errno::NOTTY | Errno::INVAL) => Ok(rustix::fs::fsync(file)?),
        _ => Err(cause),
    }
}

#[cfg(not(target_os = "macos"))]
fn sync_to_server(_: &File, cause: io::Error) -> io::Result<()> {
    Err(cause)
}

/// Makes the names in a folder durable. Not every disk can, and the data is synced already.
pub fn sync_folder(folder: &Path) {
    let mut options = File::options();
    #[cfg(windows)]
    {
        /// Windows opens a folder only with this flag, and syncs only what is open for writing.
        const BACKUP_SEMANTICS: u32 = 0x0200_0000;
        std::os::windows::fs::OpenOptionsExt::custom_flags(options.write(true), BACKUP_SEMANTICS);
    }
    let _ = options.read(true).open(folder).and_then(|folder| sync(&folder));
}

/// Whether Windows may have refused because a program has the file open, or one in the folder.
pub fn may_be_in_use(cause: &io::Error) -> bool {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    cfg!(windows) && matches!(cause.raw_os_error(), Some(ACCESS_DENIED | SHARING_VIOLATION))
}

/// A virus scanner holds a new file for a moment. This waits four seconds at most.
fn when_free(mut rename: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    for doubling in 0..10 {
        match rename() {
            Err(cause) if may_be_in_use(&cause) => {
                std::thread::sleep(Duration::from_millis(4 << doubling));
            }
            outcome => return outcome,
        }
    }
    rename()
}

/// Replaces a file that is at `to`.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    when_free(|| fs::rename(from, to))
}

/// Fails with `AlreadyExists` instead of replacing anything.
pub fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    when_free(|| {
        let mut path = TempPath::try_from_path(from)?;
        path.disable_cleanup(true);
        match path.persist_noclobber(to).map_err(|failure| failure.error) {
            // Some network file systems have only the plain rename, which at least never replaces a
            // folder with contents.
            Err(cause) if cfg!(unix) && cause.kind() != io::ErrorKind::AlreadyExists => {
                fs::rename(from, to)
            }
            outcome => outcome,
        }
    })
}
