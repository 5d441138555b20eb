//! safetensors files.
//!
//! The safetensors crate is not used because it lets a repeated name hide a tensor, and does not
//! say which tensor a cut file ends in.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{Read, SeekFrom};

use narrowcast::{DType, Format};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Container, Encoding, Entry, Glimpse, Header, Input, Output, Placement, Source, Stored, Writing,
    cut_short, damaged, refuse_repeated_names,
};
use crate::limits::{self, MAX_JSON_BYTES, MAX_RANK, MAX_TENSORS};
use crate::message::{Flag, message};
use crate::serde_with::to_json;
use crate::{Error, Result, file, json};

pub static CONTAINER: Container = Container {
    name: "safetensors",
    extensions: &["safetensors"],
    recognises,
    is_one_array: false,
    holds_words: false,
    read_header,
    writing: Some(Writing {
        stored_as: |dtype| Ok(if dtype == DType::E2M1 { DType::E2M1Packed } else { dtype }),
        write_header,
        seal: None,
    }),
};

const METADATA: &str = "__metadata__";

const TYPES: [(&str, Encoding); 22] = {
    use {DType::*, Encoding::*};
    [
        ("F32", Number(F32)),
        ("BF16", Number(Bf16)),
        ("F16", Number(F16)),
        ("F64", Number(F64)),
        ("F8_E4M3", Number(E4M3)),
        ("F8_E5M2", Number(E5M2)),
        ("F8_E4M3FNUZ", Number(E4M3Fnuz)),
        ("F8_E5M2FNUZ", Number(E5M2Fnuz)),
        ("F8_E8M0", Number(E8M0)),
        ("F6_E2M3", PackedE2M3),
        ("F6_E3M2", PackedE3M2),
        ("F4", Number(E2M1Packed)),
        ("U8", Number(U8)),
        ("I8", Number(I8)),
        ("U16", Number(U16)),
        ("I16", Number(I16)),
        ("U32", Number(U32)),
        ("I32", Number(I32)),
        ("U64", Number(U64)),
        ("I64", Number(I64)),
        ("BOOL", Bool),
        ("C64", Complex64),
    ]
};

fn recognises(&Glimpse { start, size, .. }: &Glimpse) -> bool {
    start.split_first_chunk().is_some_and(|(&length, json)| {
        (2..size).contains(&u64::from_le_bytes(length)) && matches!(json, [b'{', b'"' | b'}', ..])
    })
}

fn read_header(Input { file, size, path, .. }: Input) -> Result<Header> {
    let reading = |cause| Error::reading(path, cause);
    let mut start = Vec::new();
    file.take(32).read_to_end(&mut start).map_err(reading)?;
    // A header's length can look like another format's signature, but a brace follows it.
    if start.get(8) != Some(&b'{') {
        file::refuse_impostor(&start)?;
    }
    let Some((&length, json_start)) = start.split_first_chunk() else {
        return Err(cut_short(size, 8));
    };
    if !matches!(json_start.first(), None | Some(b'{' | b' ' | b'\n' | b'\r' | b'\t')) {
        return Err(Error::malformed(
            "not a safetensors file; give a safetensors, PyTorch, GGUF, .npy or .npz file, a raw \
             buffer named .raw, or a model folder",
        ));
    }
    let length = u64::from_le_bytes(length);
    limits::check(length, MAX_JSON_BYTES, "bytes of header")?;
    let data_start = 8 + length;
    if data_start > size {
        return Err(cut_short(size, data_start));
    }
    let mut text = vec![0; length as usize];
    json_start.chain(file).read_exact(&mut text).map_err(reading)?;
    let text = String::from_utf8(text)
        .map_err(|cause| damaged(format!("the header is not text ({cause})")))?;

    let mut header = Header::default();
    json::each_member(&text, |name, value| {
        if name == METADATA {
            header.metadata = serde_json::from_str(value).map_err(|cause| {
                damaged(format!("{METADATA} must map strings to strings ({cause})"))
            })?;
        } else {
            let tensor = parse_entry(&name, value, path, data_start);
            header.tensors.push(tensor.map_err(|error| error.in_tensor(&name))?);
        }
        Ok(())
    })?;
    header.tensors.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
    check_coverage(&header.tensors, data_start, size)?;
    Ok(header)
}

fn parse_entry(name: &str, json: &str, file: &Source, data_start: u64) -> Result<Stored> {
    #[derive(Deserialize)]
    struct Fields<'a> {
        #[serde(borrow)]
        dtype: Cow<'a, str>,
        #[serde(borrow)]
        shape: &'a RawValue,
        data_offsets: [u64; 2],
    }

    let invalid = |cause| damaged(format!("its entry is invalid ({cause})"));
    let Fields { dtype, shape, data_offsets: [start, end] } =
        serde_json::from_str(json).map_err(invalid)?;
    limits::check(shape.get().split(',').count(), MAX_RANK, "axes")?;
    let shape: Vec<usize> = serde_json::from_str(shape.get()).map_err(invalid)?;
    let Some(&(_, encoding)) = TYPES.iter().find(|(known, _)| *known == dtype) else {
        return Err(Error::unsupported(format!("unknown type {dtype:?}; save the tensor as F32")));
    };
    let bytes = encoding.byte_len(&shape)?;
    if end.checked_sub(start) != Some(bytes) {
        return Err(damaged(format!(
            "{dtype} of shape {shape:?} takes {bytes} bytes, but its offsets are {start} and {end}"
        )));
    }
    Stored::new(name.to_owned(), encoding, shape, file.clone(), data_start.saturating_add(start))
}

/// Checks that the tensors have names of their own and fill the file without gap or overlap.
fn check_coverage(tensors: &[Stored], data_start: u64, size: u64) -> Result<()> {
    refuse_repeated_names(tensors)?;
    let mut end = data_start;
    for tensor in tensors {
        if tensor.offset != end {
            let fault =
                if tensor.offset < end { "it overlaps another" } else { "a gap lies before it" };
            return Err(tensor.blame(damaged(fault)));
        }
        end += tensor.bytes;
        if end > size {
            let last = &tensors[tensors.len() - 1];
            return Err(tensor.blame(cut_short(size, last.offset.saturating_add(last.bytes))));
        }
    }
    if end < size {
        return Err(damaged(format!("{} bytes follow the last tensor", size - end)));
    }
    Ok(())
}

/// Gaps are illegal, so wide types come first to keep every tensor aligned.
fn write_header(Output { file, path, metadata, entries, .. }: Output) -> Result<Placement> {
    limits::check(
        entries.len() + usize::from(metadata.is_some()),
        MAX_TENSORS,
        "tensors in the output",
    )?;
    let mut order: Vec<usize> = (0..entries.len()).collect();
    order.sort_by_key(|&index| Reverse(entries[index].encoding.bits()));

    let writing = |cause| Error::writing(path, cause);
    let mut data_start = 0;
    let mut write = |text: &str| {
        data_start += text.len() as u64;
        limits::check(data_start - 8, MAX_JSON_BYTES, "bytes of header in the output")?;
        file.write_all(text.as_bytes()).map(|()| data_start).map_err(writing)
    };
    // The header's length takes the place of the first eight bytes.
    write("--------{")?;
    if let Some(metadata) = metadata {
        write(&format!("\"{METADATA}\":{}", to_json(metadata)))?;
    }
    let mut offsets = vec![0; entries.len()];
    let mut end = 0;
    for (position, index) in order.into_iter().enumerate() {
        let entry = &entries[index];
        let start = end;
        end += entry.bytes()?;
        offsets[index] = start;
        let comma = if position > 0 || metadata.is_some() { "," } else { "" };
        let (dtype, name, shape) = (type_name(entry)?, to_json(&entry.name), to_json(&entry.shape));
        write(&format!(
            r#"{comma}{name}:{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]}}"#
        ))?;
    }
    let unpadded = write("}")? as usize;
    let data_start = write(&" ".repeat(unpadded.next_multiple_of(8) - unpadded))?;

    file.seek(SeekFrom::Start(0)).map_err(writing)?;
    file.write_all(&(data_start - 8).to_le_bytes()).map_err(writing)?;
    offsets.iter_mut().for_each(|offset| *offset += data_start);
    Ok(Placement { offsets, size: data_start + end })
}

/// What the header calls an entry's type. An error if a file cannot hold the entry.
fn type_name(Entry { name, encoding, .. }: &Entry) -> Result<&'static str> {
    if name == METADATA {
        let message = message!["safetensors reserves this name; give another with ", Flag::TENSOR];
        return Err(Error::option(message).in_tensor(name));
    }
    let found = TYPES.iter().find(|(_, known)| known == encoding);
    found.map(|&(dtype, _)| dtype).ok_or_else(|| {
        let format = encoding.float().and_then(DType::format);
        let reason = match format.map_or(encoding.bits(), Format::bits) {
            6 => "no loader confirms the bit order of packed FP6",
            _ => "it has no name there",
        };
        Error::unsupported(format!(
            "{encoding} is not written to safetensors, because {reason}; write a .npy file or \
             choose another format"
        ))
    })
}
