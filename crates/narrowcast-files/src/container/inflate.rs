//! Reads at offsets in a deflated member of a zip archive.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Take};

use flate2::bufread::DeflateDecoder;

use super::zip::Member;
use crate::file;

/// To go back in a member up to this size, it is inflated again.
const SMALL_BYTES: u64 = 1 << 16;

/// A deflated stream is read from its start. One that must be read out of order, as a
/// column-major array is, is inflated once into a temporary file.
pub enum Inflater {
    Stream { stream: Box<DeflateDecoder<BufReader<Take<File>>>>, position: u64 },
    Unpacked(File),
}

impl Inflater {
    pub fn new(archive: &File, member: &Member) -> io::Result<Self> {
        let mut file = archive.try_clone()?;
        file.seek(SeekFrom::Start(member.start))?;
        let packed = BufReader::with_capacity(1 << 16, file.take(member.stored_bytes));
        Ok(Self::Stream { stream: Box::new(DeflateDecoder::new(packed)), position: 0 })
    }

    pub fn read_at(
        &mut self,
        (archive, member): (&File, &Member),
        bytes: &mut [u8],
        offset: u64,
    ) -> io::Result<()> {
        match self {
            Self::Unpacked(file) => file::read_at(file, bytes, offset),
            Self::Stream { position, .. } if offset < *position => {
                *self = Self::new(archive, member)?;
                if member.size > SMALL_BYTES {
                    *self = Self::Unpacked(self.unpack((archive, member))?);
                }
                self.read_at((archive, member), bytes, offset)
            }
            Self::Stream { stream, position } => {
                io::copy(&mut stream.take(offset - *position), &mut io::sink())?;
                *position = offset + bytes.len() as u64;
                stream.read_exact(bytes)
            }
        }
    }

    fn unpack(&mut self, source: (&File, &Member)) -> io::Result<File> {
        const PIECE: u64 = 1 << 18;
        let (unpacked, mut piece) = (tempfile::tempfile()?, vec![0; PIECE as usize]);
        for start in (0..source.1.size).step_by(PIECE as usize) {
            let piece = &mut piece[..PIECE.min(source.1.size - start) as usize];
            self.read_at(source, piece, start)?;
            file::write_at(&unpacked, piece, start).map_err(|cause| {
                io::Error::other(format!("no room to inflate it in the temporary folder: {cause}"))
            })?;
        }
        Ok(unpacked)
    }
}
