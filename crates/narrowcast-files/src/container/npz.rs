//! NumPy's .npz files: a zip archive with a .npy file for each array.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use rawzip::path::ZipFilePath;
use rawzip::{DataDescriptorOutput, ZipArchiveWriter};

use super::{
    Container, Glimpse, Header, Input, Object, Output, Placement, WriteSeek, Writing, npy,
    refuse_repeated_names, zip,
};
use crate::{Error, Result, file};

pub static CONTAINER: Container = Container {
    name: ".npz",
    extensions: &["npz"],
    recognises,
    is_one_array: false,
    holds_words: true,
    read_header,
    writing: Some(Writing { stored_as: npy::stored_as, write_header, seal: Some(seal) }),
};

const ENDING: &str = ".npy";
const PIECE: usize = 1 << 20;

/// By the name of the archive's first file, which follows 30 bytes of header.
fn recognises(&Glimpse { start, named, .. }: &Glimpse) -> bool {
    let length = start.get(26..28).map(|length| u16::from_le_bytes([length[0], length[1]]));
    let first = length.and_then(|length| start.get(30..30 + usize::from(length)));
    start.starts_with(zip::SIGNATURE)
        && (named == Some(&CONTAINER)
            || first.is_some_and(|name| name.ends_with(ENDING.as_bytes())))
}

fn read_header(Input { file, size, path, hints }: Input) -> Result<Header> {
    let reading = |cause| Error::reading(path, cause);
    let mut start = Vec::new();
    file.take(32).read_to_end(&mut start).map_err(reading)?;
    if !start.starts_with(b"PK") {
        file::refuse_impostor(&start)?;
        return Err(Error::malformed("not an .npz file; save the arrays with numpy.savez"));
    }
    let mut header = Header::default();
    for zip::Listed { name: own, member, .. } in zip::members(file, size)? {
        let name = own.strip_suffix(ENDING).filter(|name| !name.starts_with("__MACOSX/"));
        let array = name.map(|name| {
            let mut bytes = member.open(file).map_err(reading)?;
            npy::read_array(&mut bytes, member.size, (path, name), hints.dtype)
                .map_err(|error| error.in_tensor(name))
        });
        let array = array.transpose()?.flatten();
        // A damaged header could make an array look empty, or like text.
        if name.is_some() && array.as_ref().is_none_or(|array| array.bytes == 0) {
            member.verify(file).map_err(reading)?;
        }
        match array {
            Some(array) => header.tensors.push(member.locate(array)),
            None => {
                let name = name.unwrap_or(&own).into();
                header.objects.push(Object { name, tensor_kind: None });
            }
        }
    }
    if let (None, Some(first)) = (header.tensors.first(), header.objects.first()) {
        return Err(Error::unsupported(format!(
            "the archive holds no array of numbers, only {:?} and the like; save the arrays with \
             numpy.savez",
            first.name
        )));
    }
    refuse_repeated_names(&header.tensors).map(|()| header)
}

/// Leaves a hole instead of writing, while `is_skipping` is set.
struct Holey<'a> {
    file: &'a mut dyn WriteSeek,
    is_skipping: &'a Cell<bool>,
}

impl Write for Holey<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.is_skipping.get() {
            true => self.file.seek(SeekFrom::Current(bytes.len() as i64)).map(|_| bytes.len()),
            false => self.file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// The arrays are stored, so that their tiles can be written in any order. `seal` adds checksums.
fn write_header(Output { file, path, entries, .. }: Output) -> Result<Placement> {
    let writing = |cause| Error::writing(path, cause);
    let zipping = |cause| writing(io::Error::other(cause));
    let (is_skipping, filler) = (&Cell::new(false), vec![0; PIECE]);
    let mut archive = ZipArchiveWriter::new(Holey { file, is_skipping });
    let mut offsets = Vec::new();
    for entry in entries {
        let name = [&entry.name, ENDING].concat();
        let member_path = ZipFilePath::from_str(&name);
        if member_path.as_str() != name || name.contains('\0') || name.len() > u16::MAX.into() {
            let message = "a zip archive cannot hold this name; write safetensors";
            return Err(Error::unsupported(message).in_tensor(&entry.name));
        }
        let header = npy::header_of(entry).map_err(|error| error.in_tensor(&entry.name))?;
        let (mut member, _) = archive.new_file(member_path).start().map_err(zipping)?;
        member.write_all(&header).map_err(writing)?;
        offsets.push(member.stream_offset());
        let bytes = entry.bytes()?;
        is_skipping.set(true);
        for start in (0..bytes).step_by(PIECE) {
            member.write_all(&filler[..PIECE.min((bytes - start) as usize)]).map_err(writing)?;
        }
        is_skipping.set(false);
        let size = header.len() as u64 + bytes;
        member.finish(DataDescriptorOutput::new(0, size)).map_err(zipping)?;
    }
    let size = archive.finish().map_err(zipping)?.file.stream_position().map_err(writing)?;
    Ok(Placement { offsets, size })
}

fn seal(mut file: &File) -> io::Result<()> {
    // Where a checksum lies in the descriptor after a member's data, and in the directory's record.
    const IN_DESCRIPTOR: u64 = 4;
    const IN_RECORD: u64 = 16;
    let size = file.seek(SeekFrom::End(0))?;
    for zip::Listed { record, member, .. } in
        zip::members(&mut file, size).map_err(io::Error::other)?
    {
        let crc = member.compute_crc(&mut file)?.to_le_bytes();
        for offset in [member.start + member.size + IN_DESCRIPTOR, record + IN_RECORD] {
            file::write_at(file, &crc, offset)?;
        }
    }
    Ok(())
}
