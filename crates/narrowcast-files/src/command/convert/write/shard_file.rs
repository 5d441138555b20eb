//! A staged shard that several threads write, while another sends it to the disk.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use narrowcast::DType;

use crate::container::reader::bytes_of;
use crate::tile::Tile;
use crate::{Error, Result, disk, file};

/// The disk starts on the output after this many bytes, instead of at the end.
const SYNC_BYTES: usize = 8 << 20;
/// Writes up to this size are joined with their neighbours, to this many bytes at most.
const SMALL_BYTES: usize = 16 << 10;
const JOINED_BYTES: usize = 256 << 10;
/// A weight's codes, scales and global scale lie in three places.
const MOST_PLACES: usize = 4;

/// One thread's own file, and the small writes that it has yet to make, by where they start.
#[derive(Default)]
pub struct Pen {
    file: Option<File>,
    pending: Vec<(u64, Vec<u8>)>,
}

pub struct ShardFile<'a> {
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

impl<'a> ShardFile<'a> {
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
            let syncer =
                scope.spawn(|| requests.into_iter().try_for_each(|()| disk::sync_data(&file)));
            let filled = fill(&Self { staged, shown, written: AtomicUsize::new(0), sync })?;
            syncer.join().expect("syncing does not panic").map_err(writing)?;
            Ok::<_, Error>(filled)
        })?;
        disk::sync(&file).map_err(writing)?;
        Ok(filled)
    }

    /// Writes a row-major tile of the tensor that starts at `offset`, or holds it until `flush`.
    pub fn write(
        &self,
        pen: &mut Pen,
        offset: u64,
        tile: &Tile,
        dtype: DType,
        bytes: &[u8],
    ) -> Result<()> {
        let (length, starts) = tile.runs();
        let runs = bytes[..bytes_of(dtype, tile.len())].chunks(bytes_of(dtype, length));
        for (run, start) in runs.zip(starts) {
            let offset = offset + bytes_of(dtype, start) as u64;
            if run.len() > SMALL_BYTES {
                self.write_now(&mut pen.file, offset, run)?;
                continue;
            }
            let continued = |(start, held): &&mut (u64, Vec<u8>)| {
                *start + held.len() as u64 == offset && held.len() < JOINED_BYTES
            };
            if let Some((_, held)) = pen.pending.iter_mut().find(continued) {
                held.extend_from_slice(run);
                continue;
            }
            if pen.pending.len() == MOST_PLACES {
                self.flush(pen)?;
            }
            pen.pending.push((offset, run.to_vec()));
        }
        Ok(())
    }

    pub fn flush(&self, Pen { file, pending }: &mut Pen) -> Result<()> {
        pending.drain(..).try_for_each(|(offset, bytes)| self.write_now(file, offset, &bytes))
    }

    fn write_now(&self, file: &mut Option<File>, offset: u64, bytes: &[u8]) -> Result<()> {
        let writing = |cause| Error::writing(self.shown, cause);
        let file = match file {
            Some(file) => file,
            None => file.insert(open(self.staged).map_err(writing)?),
        };
        file::write_at(file, bytes, offset).map_err(writing)?;
        if self.written.fetch_add(bytes.len(), Relaxed) % SYNC_BYTES + bytes.len() >= SYNC_BYTES {
            // A full channel already holds a request, and a closed one means an error to come.
            let _ = self.sync.try_send(());
        }
        Ok(())
    }
}
