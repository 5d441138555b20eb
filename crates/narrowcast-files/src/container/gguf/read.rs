//! Reads and checks a GGUF header.

use std::io::{BufReader, Read};

use super::super::{
    Header, Input, Metadata, ReadSeek, Source, Stored, cut_short, damaged, refuse_repeated_names,
};
use super::fields::{ARRAY, Fields, TEXT, Unread, Value};
use super::{DEFAULT_ALIGNMENT, MAGIC, shapes, types};
use crate::limits::{self, MAX_JSON_BYTES, MAX_NESTING, MAX_RANK, MAX_TENSORS};
use crate::{Error, Result, file};

const MAX_ALIGNMENT: u64 = 1 << 16;
const MAX_KEYS: u64 = 1 << 16;
/// GGUF's own limit on a key. A longer value is summarised.
const LONGEST_TEXT: u64 = 65_535;

/// The items of all arrays that are read. Any further array stays in its file.
const MOST_ITEMS: u64 = 1 << 13;

/// The bytes of each type of value. Texts and arrays take at least these.
const WIDTHS: [u64; 13] = [1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8];

struct Cursor<'a> {
    file: BufReader<&'a mut dyn ReadSeek>,
    path: &'a Source,
    size: u64,
    position: u64,
    items_left: u64,
}

pub fn read_header(Input { file, size, path, .. }: Input) -> Result<Header> {
    let mut start = Vec::new();
    let read = file.take(32).read_to_end(&mut start).and_then(|_| file.rewind());
    read.map_err(|cause| Error::reading(path, cause))?;
    if !start.starts_with(MAGIC) {
        file::refuse_impostor(&start)?;
        return Err(Error::malformed("not a GGUF file; download it again"));
    }
    let mut cursor =
        Cursor { file: BufReader::new(file), path, size, position: 0, items_left: MOST_ITEMS };
    cursor.skip(MAGIC.len() as u64)?;
    match cursor.number(4)? as u32 {
        2 | 3 => {}
        version if matches!(version.swap_bytes(), 2 | 3) => {
            return Err(Error::unsupported(
                "the GGUF file is big-endian; convert it with gguf-convert-endian",
            ));
        }
        version => {
            return Err(Error::unsupported(format!(
                "GGUF version {version} is not read, only 2 and 3; convert the model again"
            )));
        }
    }
    let (tensor_count, key_count) = (cursor.number(8)?, cursor.number(8)?);
    limits::check(tensor_count, MAX_TENSORS as u64, "tensors")?;
    limits::check(key_count, MAX_KEYS, "keys of metadata")?;

    let (mut metadata, mut values) = (Metadata::new(), Vec::new());
    for _ in 0..key_count {
        let (key, kind) = (cursor.name()?, cursor.number(4)? as u32);
        if key.starts_with(shapes::KEY_START) {
            cursor.items_left = cursor.items_left.max(MAX_RANK as u64);
        }
        let value = cursor.value(kind, 1)?;
        if metadata.insert(key.clone(), value.summary()).is_some() {
            return Err(damaged(format!("the key {key:?} occurs twice")));
        }
        values.push((key, value));
    }
    let alignment = match metadata.get("general.alignment") {
        Some(text) => (text.parse().ok().filter(|number: &u64| number.is_power_of_two()))
            .ok_or_else(|| damaged(format!("the alignment {text:?} is no power of two")))?,
        None => DEFAULT_ALIGNMENT,
    };
    limits::check(alignment, MAX_ALIGNMENT, "bytes of alignment")?;

    let tensors = (0..tensor_count).map(|_| {
        let name = cursor.name()?;
        cursor.tensor(&name, path).map_err(|error| error.in_tensor(&name))
    });
    let mut tensors = tensors.collect::<Result<Vec<_>>>()?;
    tensors.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
    let data_start = cursor.position.next_multiple_of(alignment);
    let mut end = 0;
    for tensor in &mut tensors {
        tensor.offset = tensor.offset.saturating_add(data_start);
        if tensor.offset < end {
            return Err(tensor.blame(damaged("it overlaps another")));
        }
        end = tensor.offset.saturating_add(tensor.bytes);
        if end > size {
            return Err(tensor.blame(cut_short(size, end)));
        }
    }
    refuse_repeated_names(&tensors)?;
    let fields = Fields { values, alignment };
    shapes::check(&fields, &tensors)?;
    Ok(Header { metadata: Some(metadata), fields: Some(fields), tensors, ..Header::default() })
}

impl Cursor<'_> {
    /// Checks that the header has so many more bytes, and counts them as read.
    fn claim(&mut self, bytes: u64) -> Result<()> {
        self.position = self.position.saturating_add(bytes);
        if self.position > self.size {
            return Err(cut_short(self.size, self.position));
        }
        limits::check(self.position, MAX_JSON_BYTES, "bytes of header")
    }

    fn skip(&mut self, bytes: u64) -> Result<()> {
        self.claim(bytes)?;
        self.file.seek_relative(bytes as i64).map_err(|cause| Error::reading(self.path, cause))
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.claim(bytes.len() as u64)?;
        self.file.read_exact(bytes).map_err(|cause| Error::reading(self.path, cause))
    }

    fn number(&mut self, bytes: u64) -> Result<u64> {
        let mut word = [0; 8];
        self.read(&mut word[..bytes as usize]).map(|()| u64::from_le_bytes(word))
    }

    fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length as usize];
        self.read(&mut bytes).map(|()| bytes)
    }

    fn name(&mut self) -> Result<String> {
        let length = self.number(8)?;
        limits::check(length, LONGEST_TEXT, "bytes of a name")?;
        String::from_utf8(self.bytes(length)?).map_err(|_| damaged("a name is not text"))
    }

    /// `depth` counts the arrays around it, from 1.
    fn value(&mut self, kind: u32, depth: usize) -> Result<Value> {
        let start = self.position;
        let length = if kind == ARRAY {
            let (item, length) = self.array_start(depth)?;
            if length <= self.items_left {
                self.items_left -= length;
                let items = (0..length).map(|_| self.value(item, depth + 1));
                return items.collect::<Result<_>>().map(|items| Value::Array(item, items));
            }
            self.skip_items(item, length, depth).map(|()| length)?
        } else {
            let bits = self.number(width(kind)?)?;
            match Value::of_bits(kind, bits) {
                Some(number) => return Ok(number),
                None if bits <= LONGEST_TEXT => return self.bytes(bits).map(Value::Text),
                None => self.skip(bits).map(|()| bits)?,
            }
        };
        let (file, place) = (self.path.clone(), start..self.position);
        Ok(Value::Unread(Box::new(Unread { kind, length, file, place })))
    }

    /// The type of an array's items, and their number.
    fn array_start(&mut self, depth: usize) -> Result<(u32, u64)> {
        limits::check(depth, MAX_NESTING, "levels of nesting")?;
        let kind = self.number(4)? as u32;
        width(kind)?;
        Ok((kind, self.number(8)?))
    }

    fn skip_items(&mut self, kind: u32, length: u64, depth: usize) -> Result<()> {
        match kind {
            TEXT => (0..length).try_for_each(|_| self.number(8).and_then(|bytes| self.skip(bytes))),
            ARRAY => (0..length).try_for_each(|_| {
                let (kind, length) = self.array_start(depth + 1)?;
                self.skip_items(kind, length, depth + 1)
            }),
            _ => self.skip(length.saturating_mul(width(kind)?)),
        }
    }

    /// Its offset counts from the start of the data.
    fn tensor(&mut self, name: &str, file: &Source) -> Result<Stored> {
        let rank = self.number(4)?;
        limits::check(rank, MAX_RANK as u64, "axes")?;
        let lengths = (0..rank).map(|_| Ok(self.number(8)? as usize));
        let mut shape = lengths.collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let number = self.number(4)? as u32;
        let encoding = types::encoding_of(number).ok_or_else(|| {
            Error::unsupported(format!(
                "its type has the unknown number {number}; start from the model's bf16 or f16 file"
            ))
        })?;
        Stored::new(name.into(), encoding, shape, file.clone(), self.number(8)?)
    }
}

fn width(kind: u32) -> Result<u64> {
    let width = WIDTHS.get(kind as usize).copied();
    width.ok_or_else(|| damaged(format!("a value has the unknown type {kind}")))
}
