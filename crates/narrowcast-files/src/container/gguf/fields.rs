//! A GGUF file's metadata: typed values by their keys, in the file's order.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use super::{ARCHITECTURE_KEY, DEFAULT_ALIGNMENT};
use crate::container::Source;

/// The numbers of the types of values that are not numbers themselves.
pub const TEXT: u32 = 8;
pub const ARRAY: u32 = 9;

#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub(super) values: Vec<(String, Value)>,
    pub(super) alignment: u64,
}

#[derive(Clone, Debug)]
pub enum Value {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    F32(f32),
    Bool(bool),
    /// Tokenizers hold bytes that are not UTF-8.
    Text(Vec<u8>),
    /// The type of its items, and the items.
    Array(u32, Vec<Value>),
    U64(u64),
    I64(i64),
    F64(f64),
    /// A large value, such as a vocabulary, which is copied from file to file.
    Unread(Box<Unread>),
    Packed(Arc<Packed>),
}

/// A large array that is built as a file holds it, which takes a fraction of the memory.
#[derive(Debug)]
pub struct Packed {
    kind: u32,
    length: u64,
    bytes: Vec<u8>,
}

impl Packed {
    pub fn of_texts() -> Self {
        Self { kind: TEXT, length: 0, bytes: Vec::new() }
    }

    pub fn of_i32s() -> Self {
        Self { kind: Value::I32(0).kind(), ..Self::of_texts() }
    }

    pub fn push_text(&mut self, text: &str) {
        self.length += 1;
        write_text(text.as_bytes(), &mut self.bytes).expect("a vector takes any bytes");
    }

    pub fn push_i32(&mut self, number: i32) {
        self.length += 1;
        self.bytes.extend(number.to_le_bytes());
    }
}

impl From<Packed> for Value {
    fn from(array: Packed) -> Self {
        Self::Packed(Arc::new(array))
    }
}

#[derive(Clone, Debug)]
pub struct Unread {
    pub(super) kind: u32,
    /// Its items, or the bytes of a text.
    pub(super) length: u64,
    pub(super) file: Source,
    pub(super) place: Range<u64>,
}

impl Fields {
    pub fn new(architecture: &str) -> Self {
        let values = vec![(ARCHITECTURE_KEY.into(), Value::text(architecture))];
        Self { values, alignment: DEFAULT_ALIGNMENT }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.values.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        if let Value::Text(bytes) = self.get(key)? { str::from_utf8(bytes).ok() } else { None }
    }

    /// A count. If the key has one for each block of the model, this is the first.
    pub fn count(&self, key: &str) -> Option<usize> {
        match self.get(key)? {
            Value::Array(_, items) => items.first()?.count(),
            value => value.count(),
        }
    }

    /// A float or a count.
    pub fn number(&self, key: &str) -> Option<f64> {
        if let Value::F32(number) = self.get(key)? {
            Some(f64::from(*number))
        } else {
            self.count(key).map(|it| it as f64)
        }
    }

    /// Replaces a key's value where it is, or adds it at the end.
    pub fn set(&mut self, key: &str, value: Value) {
        match self.values.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = value,
            None => self.values.push((key.into(), value)),
        }
    }

    /// Gives the keys that it removes.
    pub fn remove(&mut self, is_stale: impl Fn(&str) -> bool) -> Vec<String> {
        self.values.extract_if(.., |(key, _)| is_stale(key)).map(|(key, _)| key).collect()
    }
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub(super) fn count(&self) -> Option<usize> {
        match *self {
            Self::U32(count) => Some(count as usize),
            Self::I32(count) => count.try_into().ok(),
            Self::U64(count) => count.try_into().ok(),
            _ => None,
        }
    }

    /// A number or a flag from its type and its little-endian bits.
    pub(super) fn of_bits(kind: u32, bits: u64) -> Option<Self> {
        Some(match kind {
            0 => Self::U8(bits as u8),
            1 => Self::I8(bits as i8),
            2 => Self::U16(bits as u16),
            3 => Self::I16(bits as i16),
            4 => Self::U32(bits as u32),
            5 => Self::I32(bits as i32),
            6 => Self::F32(f32::from_bits(bits as u32)),
            7 => Self::Bool(bits != 0),
            10 => Self::U64(bits),
            11 => Self::I64(bits as i64),
            12 => Self::F64(f64::from_bits(bits)),
            _ => return None,
        })
    }

    pub(super) fn kind(&self) -> u32 {
        match self {
            Self::U8(_) => 0,
            Self::I8(_) => 1,
            Self::U16(_) => 2,
            Self::I16(_) => 3,
            Self::U32(_) => 4,
            Self::I32(_) => 5,
            Self::F32(_) => 6,
            Self::Bool(_) => 7,
            Self::Text(_) => TEXT,
            Self::Array(..) | Self::Packed(_) => ARRAY,
            Self::U64(_) => 10,
            Self::I64(_) => 11,
            Self::F64(_) => 12,
            Self::Unread(unread) => unread.kind,
        }
    }

    /// The value as text, or the length of one that is long.
    pub(super) fn summary(&self) -> String {
        match self {
            Self::U8(number) => number.to_string(),
            Self::I8(number) => number.to_string(),
            Self::U16(number) => number.to_string(),
            Self::I16(number) => number.to_string(),
            Self::U32(number) => number.to_string(),
            Self::I32(number) => number.to_string(),
            Self::F32(number) => number.to_string(),
            Self::Bool(flag) => flag.to_string(),
            Self::U64(number) => number.to_string(),
            Self::I64(number) => number.to_string(),
            Self::F64(number) => number.to_string(),
            Self::Text(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            Self::Array(_, items) => format!("an array of {}", items.len()),
            Self::Unread(text) if text.kind == TEXT => format!("a text of {} bytes", text.length),
            Self::Unread(array) => format!("an array of {}", array.length),
            Self::Packed(array) => format!("an array of {}", array.length),
        }
    }

    /// Writes it without its type.
    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::U8(number) => out.write_all(&number.to_le_bytes()),
            Self::I8(number) => out.write_all(&number.to_le_bytes()),
            Self::U16(number) => out.write_all(&number.to_le_bytes()),
            Self::I16(number) => out.write_all(&number.to_le_bytes()),
            Self::U32(number) => out.write_all(&number.to_le_bytes()),
            Self::I32(number) => out.write_all(&number.to_le_bytes()),
            Self::F32(number) => out.write_all(&number.to_le_bytes()),
            Self::Bool(flag) => out.write_all(&[u8::from(*flag)]),
            Self::U64(number) => out.write_all(&number.to_le_bytes()),
            Self::I64(number) => out.write_all(&number.to_le_bytes()),
            Self::F64(number) => out.write_all(&number.to_le_bytes()),
            Self::Text(bytes) => write_text(bytes, out),
            Self::Array(kind, items) => {
                out.write_all(&kind.to_le_bytes())?;
                out.write_all(&(items.len() as u64).to_le_bytes())?;
                items.iter().try_for_each(|item| item.write(out))
            }
            Self::Unread(unread) => unread.copy(out),
            Self::Packed(array) => {
                out.write_all(&array.kind.to_le_bytes())?;
                out.write_all(&array.length.to_le_bytes())?;
                out.write_all(&array.bytes)
            }
        }
    }
}

impl Unread {
    fn copy(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut file = self.file.reopen().map_err(io::Error::other)?;
        file.seek(SeekFrom::Start(self.place.start))?;
        io::copy(&mut file.take(self.place.end - self.place.start), out).map(drop)
    }
}

pub(super) fn write_text(bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&(bytes.len() as u64).to_le_bytes())?;
    out.write_all(bytes)
}
