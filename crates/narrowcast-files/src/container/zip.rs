//! The members of a zip archive, for .npz and PyTorch files.

use std::io::{self, BufReader, Read, SeekFrom};

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive};
use serde::{Deserialize, Serialize};

use super::{ReadSeek, Stored, damaged};
use crate::limits::{self, MAX_JSON_BYTES, MAX_TENSORS};
use crate::{Error, Result};

pub const SIGNATURE: &[u8] = b"PK\x03\x04";

/// No deflated stream grows by more than this factor.
const BEST_RATIO: u64 = 1032;

/// A file in an archive, as the directory lists it.
pub struct Listed {
    pub name: String,
    /// Where the directory describes it.
    pub record: u64,
    pub member: Member,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Member {
    /// Where its bytes start in the archive.
    pub start: u64,
    pub stored_bytes: u64,
    /// Its size once it is inflated.
    pub size: u64,
    pub is_deflated: bool,
    pub crc: u32,
}

impl Member {
    /// A stretch of a plain file, treated as an uncompressed member.
    pub fn stored(start: u64, size: u64) -> Self {
        Self { start, stored_bytes: size, size, is_deflated: false, crc: 0 }
    }

    /// PyTorch can be told to skip the CRCs, and then writes 0.
    pub fn has_crc(&self) -> bool {
        self.crc != 0
    }

    pub fn open<'a>(&self, file: &'a mut dyn ReadSeek) -> io::Result<Box<dyn Read + 'a>> {
        file.seek(SeekFrom::Start(self.start))?;
        let stored = file.take(self.stored_bytes);
        Ok(match self.is_deflated {
            true => Box::new(DeflateDecoder::new(stored).take(self.size)),
            false => Box::new(stored),
        })
    }

    pub fn compute_crc(&self, file: &mut dyn ReadSeek) -> io::Result<u32> {
        let mut checksum = flate2::CrcWriter::new(io::sink());
        let capacity = self.size.min(1 << 20) as usize;
        io::copy(&mut BufReader::with_capacity(capacity, self.open(file)?), &mut checksum)?;
        Ok(checksum.crc().sum())
    }

    pub fn compare(&self, crc: u32) -> io::Result<()> {
        if self.has_crc() && crc != self.crc {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a checksum is wrong"));
        }
        Ok(())
    }

    /// For a member that is not read as a tensor. Those are checked as they stream.
    pub fn verify(&self, file: &mut dyn ReadSeek) -> io::Result<()> {
        self.compare(self.compute_crc(file)?)
    }

    /// Places a tensor whose offset counts from the start of this member.
    pub fn locate(&self, tensor: Stored) -> Stored {
        Stored { member: Some(Box::new(*self)), ..tensor }
    }
}

/// The archive's files, in the order of their bytes.
pub fn members(file: &mut dyn ReadSeek, size: u64) -> Result<Vec<Listed>> {
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let archive = ZipArchive::from_seekable(file, &mut buffer).map_err(|_| {
        Error::malformed(
            "the zip archive's directory is missing, so the file is cut short; download or save it \
             again",
        )
    })?;
    let directory_bytes = size.saturating_sub(archive.directory_offset());
    limits::check(directory_bytes, MAX_JSON_BYTES, "bytes of zip directory")?;
    let broken = |cause| damaged(format!("the zip archive cannot be read ({cause})"));
    let (mut entries, mut members) = (archive.entries(&mut buffer), Vec::new());
    while let Some(record) = entries.next_entry().map_err(broken)? {
        if record.is_dir() {
            continue;
        }
        limits::check(members.len() + 1, MAX_TENSORS, "files in the archive")?;
        let name = String::from_utf8_lossy(record.file_path().as_bytes()).into_owned();
        let (start, end) =
            archive.get_entry(record.wayfinder()).map_err(broken)?.compressed_data_range();
        let (bytes, inflated) = (end - start, record.uncompressed_size_hint());
        let is_deflated = match record.compression_method() {
            _ if record.flags().is_encrypted() => {
                return Err(Error::unsupported(format!("{name:?} is encrypted; unpack it first")));
            }
            CompressionMethod::STORE => false,
            CompressionMethod::DEFLATE => true,
            method => {
                return Err(Error::unsupported(format!(
                    "{name:?} is compressed with {method}; pack it again with deflate or none"
                )));
            }
        };
        let fits = if is_deflated { inflated / BEST_RATIO <= bytes } else { inflated == bytes };
        if end > size || !fits {
            return Err(damaged(format!("{name:?} cannot have the size that the archive states")));
        }
        let (record, crc) = (record.central_directory_offset(), record.crc32());
        let member = Member { start, stored_bytes: bytes, size: inflated, is_deflated, crc };
        members.push(Listed { name, record, member });
    }
    members.sort_by_key(|listed| listed.member.start);
    let end = |member: Member| member.start + member.stored_bytes;
    match members.array_windows().find(|[first, next]| end(first.member) > next.member.start) {
        Some([first, _]) => Err(damaged(format!("{:?} overlaps another file", first.name))),
        None => Ok(members),
    }
}
