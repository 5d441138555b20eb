//! Writes a GGUF header, with the metadata of the file that the tensors come from.

use std::io::{self, BufReader, Read, Seek, SeekFrom};

use super::super::{Encoding, Entry, Output, Placement};
use super::{MAGIC, U32, types};
use crate::{Error, Result};

const VERSION: u32 = 3;
const FILE_TYPE: &str = "general.file_type";
/// The version of the blocks' layouts, which a file with blocks must state.
const QUANTIZATION_VERSION: (&str, u32) = ("general.quantization_version", 2);

pub fn write_header(Output { file, path, fields, entries, .. }: Output) -> Result<Placement> {
    let fields = fields.expect("GGUF is only written from GGUF");
    let number = |entry: &Entry| types::number_of(entry.encoding).expect("`stored_as` checked it");
    let has_blocks = entries.iter().any(|entry| matches!(entry.encoding, Encoding::Blocks(_)));
    let new = [
        fields.file_type.map(|number| (FILE_TYPE, number)),
        has_blocks.then_some(QUANTIZATION_VERSION),
    ];
    let new = Vec::from_iter(new.into_iter().flatten());
    // A split model is written as one file.
    let holds = |key: &str| !key.starts_with("split.") && new.iter().all(|(new, _)| *new != key);
    let kept = Vec::from_iter(fields.places.iter().filter(|(key, _)| holds(key)));

    let counts = [entries.len(), kept.len() + new.len()].map(|count| (count as u64).to_le_bytes());
    let before = [&MAGIC[..], &VERSION.to_le_bytes(), counts.as_flattened()].concat();
    let mut after = Vec::new();
    for (key, value) in new {
        push_text(&mut after, key);
        after.extend([U32, value].map(u32::to_le_bytes).as_flattened());
    }
    let (mut offsets, mut end) = (Vec::new(), 0u64);
    for entry in entries {
        push_text(&mut after, &entry.name);
        after.extend((entry.shape.len() as u32).to_le_bytes());
        after.extend(entry.shape.iter().rev().flat_map(|&length| (length as u64).to_le_bytes()));
        after.extend(number(entry).to_le_bytes());
        after.extend(end.to_le_bytes());
        offsets.push(end);
        end = (end + entry.bytes()?).next_multiple_of(fields.alignment);
    }

    let mut source = BufReader::new(fields.file.reopen()?);
    let mut write = || {
        file.write_all(&before)?;
        let mut bytes = (before.len() + after.len()) as u64;
        for (_, place) in &kept {
            source.seek(SeekFrom::Start(place.start))?;
            bytes += io::copy(&mut source.by_ref().take(place.end - place.start), file)?;
        }
        file.write_all(&after).map(|()| bytes)
    };
    let header_bytes = write().map_err(|cause| Error::writing(path, cause))?;
    let data_start = header_bytes.next_multiple_of(fields.alignment);
    offsets.iter_mut().for_each(|offset| *offset += data_start);
    Ok(Placement { offsets, size: data_start + end })
}

fn push_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend((text.len() as u64).to_le_bytes());
    bytes.extend(text.as_bytes());
}
