//! NumPy's .npy files.

mod literal;

use std::io::Read;

use narrowcast::DType;

use self::literal::Literal;
use super::{
    Container, Encoding, Entry, Header, Input, Output, Placement, Source, Stored, Writing,
    cut_short,
};
use crate::limits::{self, MAX_NPY_HEADER_BYTES, MAX_RANK};
use crate::message::{Flag, message};
use crate::{Error, Result, file};

pub static CONTAINER: Container = Container {
    name: ".npy",
    extensions: &["npy"],
    recognises: |file| file.start.starts_with(MAGIC),
    is_one_array: true,
    holds_words: true,
    read_header,
    writing: Some(Writing { stored_as, write_header, seal: None }),
};

const MAGIC: &[u8; 6] = b"\x93NUMPY";

const TYPES: [(&str, Encoding); 13] = {
    use {DType::*, Encoding::*};
    [
        ("f8", Number(F64)),
        ("f4", Number(F32)),
        ("f2", Number(F16)),
        ("u1", Number(U8)),
        ("i1", Number(I8)),
        ("u2", Number(U16)),
        ("i2", Number(I16)),
        ("u4", Number(U32)),
        ("i4", Number(I32)),
        ("u8", Number(U64)),
        ("i8", Number(I64)),
        ("b1", Bool),
        ("c8", Complex64),
    ]
};

/// How ml_dtypes' types are saved.
const UNTYPED: [&str; 3] = ["V1", "V2", "f1"];

/// The array is named after the file.
fn read_header(Input { file, size, path, hints }: Input) -> Result<Header> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    match read_array(file, size, (path, &name), hints.dtype)? {
        Some(array) if array.encoding.readable().is_some() => {
            Ok(Header { tensors: vec![array], ..Header::default() })
        }
        _ => Err(not_real("the array's type")),
    }
}

fn not_real(what: &str) -> Error {
    Error::unsupported(format!(
        "{what} is not a real number of at most 64 bits; save the array as float32 or float64"
    ))
}

/// Reads the header of a .npy file of `size` bytes. `None` if it holds text or dates.
pub fn read_array(
    file: &mut dyn Read,
    size: u64,
    (path, name): (&Source, &str),
    untyped: Option<DType>,
) -> Result<Option<Stored>> {
    let reading = |cause| Error::reading(path, cause);
    let mut start = Vec::new();
    file.take(32).read_to_end(&mut start).map_err(reading)?;
    let Some(after_magic) = start.strip_prefix(MAGIC) else {
        file::refuse_impostor(&start)?;
        return Err(Error::malformed("not a .npy file; save the array with numpy.save"));
    };
    let (length, text_start) = match *after_magic {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        [version @ (0 | 4..), ..] => {
            return Err(Error::unsupported(format!(
                "unknown .npy version {version}; save it as version 1, 2 or 3"
            )));
        }
        _ => return Err(cut_short(size, 12)),
    };
    limits::check(length.into(), MAX_NPY_HEADER_BYTES, "bytes of header")?;
    let offset = (start.len() - text_start.len()) as u64 + u64::from(length);
    let mut text = vec![0; length as usize];
    text_start.chain(file).read_exact(&mut text).map_err(reading)?;

    let text = String::from_utf8_lossy(&text);
    let header = literal::parse(&text);
    let (descr, column_major, shape) = header.as_ref().and_then(fields).ok_or_else(|| {
        Error::malformed("the .npy header is damaged; save the array again with numpy.save")
    })?;
    limits::check(shape.len(), MAX_RANK, "axes")?;
    let code = if let Literal::Text(text) = descr { type_code(text) } else { "" };
    if code.starts_with(['U', 'S', 'M', 'm']) {
        return Ok(None);
    }
    let (encoding, big_endian) = element_type(descr, untyped)?;
    let stored = if encoding.bits() < 8 { Encoding::Number(DType::U8) } else { encoding };
    let array = Stored::new(name.into(), stored, shape, path.clone(), offset)?;
    let mut array = Stored { encoding, big_endian, untyped: UNTYPED.contains(&code), ..array };
    if column_major {
        let ends = array
            .shape
            .iter()
            .scan(1, |dense, &length| Some(std::mem::replace(dense, *dense * length)));
        array.set_strides(ends.collect());
    }
    if encoding.readable().is_none() && (big_endian || array.strides.is_some()) {
        return Err(not_real("the array's type"));
    }
    if encoding == Encoding::Number(DType::E2M1Packed) {
        array.unpack_pairs()?;
    }
    let bytes = encoding.byte_len(&array.shape)?;
    if offset + bytes > size {
        return Err(cut_short(size, offset + bytes));
    }
    if offset + bytes < size {
        let extra = size - offset - bytes;
        return Err(Error::malformed(format!(
            "{extra} bytes follow the array; save each array to a file of its own"
        )));
    }
    Ok(Some(array))
}

fn fields<'a>(header: &'a Literal<'a>) -> Option<(&'a Literal<'a>, bool, Vec<usize>)> {
    let Literal::Items(items) = header else { return None };
    let field =
        |key| items.chunks_exact(2).find(|pair| pair[0] == Literal::Text(key)).map(|pair| &pair[1]);
    let (Literal::Bool(column_major), Literal::Items(shape)) =
        (field("fortran_order")?, field("shape")?)
    else {
        return None;
    };
    let shape = shape.iter().map(|length| match length {
        Literal::Number(length) => Some(*length),
        _ => None,
    });
    Some((field("descr")?, *column_major, shape.collect::<Option<_>>()?))
}

/// The encoding that `descr` names, and whether it is big-endian.
fn element_type(descr: &Literal, untyped: Option<DType>) -> Result<(Encoding, bool)> {
    let structured =
        || Error::unsupported("the array is structured; save the field to convert on its own");
    let (field, text) = match descr {
        Literal::Text(text) => (None, *text),
        Literal::Items(fields) => match fields.as_slice() {
            [Literal::Items(field)] => match field.as_slice() {
                [Literal::Text(name), Literal::Text(text)] => (Some(*name), *text),
                _ => return Err(structured()),
            },
            _ => return Err(structured()),
        },
        _ => return Err(structured()),
    };
    let code = type_code(text);
    let encoding = match (field, code) {
        (Some(name), _) => {
            let named = name.parse().ok().filter(|&dtype| code == word_code(dtype));
            Encoding::Number(named.ok_or_else(structured)?)
        }
        (None, _) if UNTYPED.contains(&code) => {
            let width = if code == "V2" { 2 } else { 1 };
            let given = untyped.filter(|dtype| dtype.bits().div_ceil(8) == width);
            Encoding::Number(match (given, code) {
                (Some(dtype), _) => dtype,
                // How ml_dtypes saves these two; its other types cannot be told apart.
                (None, "V2") => DType::Bf16,
                (None, "f1") => DType::E5M2,
                (None, _) => {
                    return Err(Error::option(message![
                        format!("the file does not say which format its bytes ({text}) hold; "),
                        "name it with ",
                        Flag::FROM,
                        ", such as ",
                        Flag::FROM.is(DType::E4M3),
                    ]));
                }
            })
        }
        (None, _) => match TYPES.iter().find(|(known, _)| *known == code) {
            Some(&(_, encoding)) => encoding,
            None if code == "O" => {
                return Err(Error::unsupported(
                    "it is an array of Python objects, which are never loaded because that can run \
                     code; save the numbers in it as arrays of their own",
                ));
            }
            None => return Err(not_real(&format!("the type {text:?}"))),
        },
    };
    Ok((encoding, text.starts_with('>') && encoding.bits() > 8))
}

/// A type without its byte order.
fn type_code(text: &str) -> &str {
    text.trim_start_matches(['<', '>', '|', '='])
}

/// The unsigned integer that stores a type that NumPy lacks.
fn word_code(dtype: DType) -> String {
    format!("u{}", dtype.bits().div_ceil(8))
}

pub fn stored_as(dtype: DType) -> Result<DType> {
    if dtype == DType::E2M1Packed {
        return Err(Error::option(message![
            "a .npy file holds FP4 one to a byte; use ",
            Flag::TO.is(DType::E2M1),
            ", or write safetensors",
        ]));
    }
    Ok(dtype)
}

fn write_header(Output { file, path, entries, .. }: Output) -> Result<Placement> {
    let header = header_of(&entries[0])?;
    file.write_all(&header).map_err(|cause| Error::writing(path, cause))?;
    let data_start = header.len() as u64;
    Ok(Placement { offsets: vec![data_start], size: data_start + entries[0].bytes()? })
}

/// What precedes a row-major array.
pub fn header_of(&Entry { encoding, ref shape, .. }: &Entry) -> Result<Vec<u8>> {
    let order = if encoding.bits() > 8 { '<' } else { '|' };
    let descr = match (TYPES.iter().find(|(_, known)| *known == encoding), encoding) {
        (Some((code, _)), _) => format!("'{order}{code}'"),
        (None, Encoding::Number(dtype)) if dtype != DType::E2M1Packed => {
            format!("[('{dtype}', '{order}{}')]", word_code(dtype))
        }
        _ => {
            return Err(Error::unsupported(format!(
                "a .npy file cannot hold {encoding} packed; write safetensors"
            )));
        }
    };
    let lengths: Vec<String> = shape.iter().map(usize::to_string).collect();
    let (lengths, comma) = (lengths.join(", "), if shape.len() == 1 { "," } else { "" });
    let text =
        format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({lengths}{comma}), }}");

    const PREFIX: usize = MAGIC.len() + 4;
    let data_start = (PREFIX + text.len() + 1).next_multiple_of(64);
    let length = u16::try_from(data_start - PREFIX).expect("the rank is limited");
    let mut header = [&MAGIC[..], &[1, 0], &length.to_le_bytes(), text.as_bytes()].concat();
    header.resize(data_start - 1, b' ');
    header.push(b'\n');
    Ok(header)
}
