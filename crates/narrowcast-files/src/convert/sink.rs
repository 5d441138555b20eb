//! A staged shard that several threads write, while another sends it to the disk.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use narrowcast::DType;

use crate::reader::bytes_of;
use crate::tile::Tile;
use crate::{Error, Result};

/// The disk starts on the output after this many bytes, instead of at the end.
const SYNC_BYTES: usize = 8 << 20;

pub struct Sink<'a> {
    staged: &'a Path,
    /// The name that errors give it.
    shown: &'a Path,
    written: AtomicUsize,
    sync: SyncSender<()>,
}

/// The file is never created here, so that a late task cannot bring back an aborted output.
fn open(staged: &Path) -> io::Result<File> {
    File::options().write(true).open(staged)
}

impl<'a> Sink<'a> {
    /// Runs `fill`, and returns once what it wrote is on the disk.
    pub fn fill<T>(
        staged: &'a Path,
        shown: &'a Path,
        fill: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let writing = |cause| Error::writing(shown, cause);
        let file = open(staged).map_err(writing)?;
        let (sync, requests) = mpsc::sync_channel(1);
        let filled = thread::scope(|scope| {
            let syncer = scope.spawn(|| requests.into_iter().try_for_each(|()| file.sync_data()));
            let filled = fill(&Self { staged, shown, written: AtomicUsize::new(0), sync })?;
            syncer.join().expect("syncing does not panic").map_err(writing)?;
            Ok::<_, Error>(filled)
        })?;
        file.sync_all().map_err(writing)?;
        Ok(filled)
    }

    /// Writes a row-major tile of the tensor that starts at `offset`, through a thread's own file.
    pub fn write(
        &self,
        file: &mut Option<File>,
        offset: u64,
        tile: &Tile,
        dtype: DType,
        bytes: &[u8],
    ) -> Result<()> {
        let bytes = &bytes[..bytes_of(dtype, tile.len())];
        let mut write = || -> io::Result<()> {
            let file = match file {
                Some(file) => file,
                None => file.insert(open(self.staged)?),
            };
            let (length, starts) = tile.runs();
            for (run, start) in bytes.chunks(bytes_of(dtype, length)).zip(starts) {
                file.seek(SeekFrom::Start(offset + bytes_of(dtype, start) as u64))?;
                file.write_all(run)?;
            }
            Ok(())
        };
        write().map_err(|cause| Error::writing(self.shown, cause))?;
        if self.written.fetch_add(bytes.len(), Relaxed) % SYNC_BYTES + bytes.len() >= SYNC_BYTES {
            // A full channel already holds a request, and a closed one means an error to come.
            let _ = self.sync.try_send(());
        }
        Ok(())
    }
}
