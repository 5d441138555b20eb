//! Writes a GGUF header.

use std::io;

use super::super::{Encoding, Entry, Output, Placement, WriteSeek};
use super::fields::{Fields, Value, write_text};
use super::{MAGIC, types};
use crate::{Error, Result};

const VERSION: u32 = 3;
/// The version of the blocks' layouts, which a file with blocks must state.
const QUANTIZATION_VERSION: (&str, u32) = ("general.quantization_version", 2);

pub fn write_header(Output { file, path, fields, entries, .. }: Output) -> Result<Placement> {
    let mut fields = fields.expect("a GGUF file is given its fields").clone();
    if entries.iter().any(|entry| matches!(entry.encoding, Encoding::Blocks(_))) {
        fields.set(QUANTIZATION_VERSION.0, Value::U32(QUANTIZATION_VERSION.1));
    }
    let (mut offsets, mut end) = (Vec::new(), 0u64);
    for entry in entries {
        offsets.push(end);
        end = (end + entry.bytes()?).next_multiple_of(fields.alignment);
    }
    // A wrapped `Error` comes from the input that a large value is copied from, and names that
    // file.
    let blame = |cause: io::Error| cause.downcast().unwrap_or_else(|it| Error::writing(path, it));
    let header_bytes = write(file, &fields, entries, &offsets).map_err(blame)?;
    let data_start = header_bytes.next_multiple_of(fields.alignment);
    offsets.iter_mut().for_each(|offset| *offset += data_start);
    Ok(Placement { offsets, size: data_start + end })
}

/// Gives the header's size.
fn write(
    out: &mut dyn WriteSeek,
    fields: &Fields,
    entries: &[Entry],
    offsets: &[u64],
) -> io::Result<u64> {
    let counts = [entries.len(), fields.values.len()].map(|count| (count as u64).to_le_bytes());
    out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes(), counts.as_flattened()].concat())?;
    for (key, value) in &fields.values {
        write_text(key.as_bytes(), out)?;
        out.write_all(&value.kind().to_le_bytes())?;
        value.write(out)?;
    }
    for (entry, offset) in entries.iter().zip(offsets) {
        write_text(entry.name.as_bytes(), out)?;
        out.write_all(&(entry.shape.len() as u32).to_le_bytes())?;
        for &length in entry.shape.iter().rev() {
            out.write_all(&(length as u64).to_le_bytes())?;
        }
        let number = types::number_of(entry.encoding).expect("`stored_as` checked it");
        out.write_all(&number.to_le_bytes())?;
        out.write_all(&offset.to_le_bytes())?;
    }
    out.stream_position()
}
