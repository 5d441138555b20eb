//! The header of a safetensors file.
//!
//! The safetensors crate is not used because it lets a repeated name hide a tensor, and does not
//! say which tensor a cut file ends in.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use narrowcast::DType;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::limits::{self, MAX_JSON_BYTES, MAX_RANK, MAX_TENSORS};
use crate::serde_with::to_json;
use crate::stored::{self, Encoding, Stored};
use crate::{Error, Result, json};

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

pub type Metadata = BTreeMap<String, String>;

#[derive(Debug, Default)]
pub struct Header {
    pub metadata: Option<Metadata>,
    /// In the order of their bytes.
    pub tensors: Vec<Stored>,
}

/// Reads and checks the header of a file of `size` bytes.
pub fn read_header(mut file: impl Read, size: u64, path: &Path) -> Result<Header> {
    let reading = |cause| Error::reading(path, cause);
    let mut start = Vec::new();
    file.by_ref().take(32).read_to_end(&mut start).map_err(reading)?;
    // A header's length can look like another format's signature, but a brace follows it.
    if start.get(8) != Some(&b'{') {
        stored::refuse_impostor(&start)?;
    }
    let Some((&length, json_start)) = start.split_first_chunk() else {
        return Err(cut_short(size, 8));
    };
    if !matches!(json_start.first(), None | Some(b'{' | b' ' | b'\n' | b'\r' | b'\t')) {
        return Err(Error::malformed(
            "not a safetensors file; give a safetensors file, a .npy file or a model folder",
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
    let path = Arc::from(path);
    json::each_member(&text, |name, value| {
        if name == METADATA {
            header.metadata = serde_json::from_str(value).map_err(|cause| {
                damaged(format!("{METADATA} must map strings to strings ({cause})"))
            })?;
        } else {
            let tensor = parse_entry(&name, value, &path, data_start);
            header.tensors.push(tensor.map_err(|error| error.in_tensor(&name))?);
        }
        Ok(())
    })?;
    header.tensors.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
    check_coverage(&header.tensors, data_start, size)?;
    Ok(header)
}

fn parse_entry(name: &str, json: &str, file: &Arc<Path>, data_start: u64) -> Result<Stored> {
    #[derive(Deserialize)]
    struct Entry<'a> {
        dtype: String,
        #[serde(borrow)]
        shape: &'a RawValue,
        data_offsets: [u64; 2],
    }

    let invalid = |cause| damaged(format!("its entry is invalid ({cause})"));
    let Entry { dtype, shape, data_offsets: [start, end] } =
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
    Ok(Stored {
        name: name.to_owned(),
        encoding,
        shape,
        file: file.clone(),
        offset: data_start.saturating_add(start),
        bytes,
        column_major: false,
        big_endian: false,
        untyped: false,
    })
}

/// Checks that the tensors have names of their own and fill the file without gap or overlap.
fn check_coverage(tensors: &[Stored], data_start: u64, size: u64) -> Result<()> {
    let mut names = HashSet::with_capacity(tensors.len());
    let mut end = data_start;
    for tensor in tensors {
        if !names.insert(&tensor.name) {
            return Err(tensor.blame(damaged("the name occurs twice")));
        }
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

fn damaged(fault: impl std::fmt::Display) -> Error {
    Error::malformed(format!("{fault}; the file is damaged, so download or save it again"))
}

pub fn cut_short(size: u64, needed: u64) -> Error {
    Error::malformed(format!(
        "the file is cut short at {size} bytes and needs {needed}; download or save it again"
    ))
}

/// A tensor to be written.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub encoding: Encoding,
    pub shape: Vec<usize>,
}

/// The first bytes of a new file, and where each entry's data goes.
#[derive(Debug)]
pub struct Placement {
    pub header: Vec<u8>,
    pub offsets: Vec<u64>,
    pub size: u64,
}

/// Lays out a file. Gaps are illegal, so wide types come first to keep every tensor aligned.
pub fn place(metadata: Option<&Metadata>, entries: &[Entry]) -> Result<Placement> {
    limits::check(
        entries.len() + usize::from(metadata.is_some()),
        MAX_TENSORS,
        "tensors in the output",
    )?;
    let mut order: Vec<usize> = (0..entries.len()).collect();
    order.sort_by_key(|&index| Reverse(entries[index].encoding.bits()));

    // The header's length takes the place of the first eight bytes.
    let mut header = b"--------{".to_vec();
    if let Some(metadata) = metadata {
        header.extend(format!("\"{METADATA}\":{},", to_json(metadata)).bytes());
    }
    let mut offsets = vec![0; entries.len()];
    let mut end = 0;
    for index in order {
        let Entry { name, encoding, shape } = &entries[index];
        if name == METADATA {
            return Err(Error::option(
                "safetensors reserves this name; give another with --tensor",
            )
            .in_tensor(name));
        }
        let Some((dtype, _)) = TYPES.iter().find(|(_, known)| known == encoding) else {
            return Err(Error::unsupported(format!(
                "{encoding} is not written to safetensors, because no loader confirms the bit \
                 order of packed FP6; write a .npy file or choose another format"
            )));
        };
        let start = end;
        end += encoding.byte_len(shape)?;
        offsets[index] = start;
        let (name, shape) = (to_json(name), to_json(shape));
        let fields = format!(r#""dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]"#);
        header.extend_from_slice(format!("{name}:{{{fields}}},").as_bytes());
    }
    header.pop_if(|last| *last == b',');
    header.push(b'}');
    header.resize(header.len().next_multiple_of(8), b' ');

    let length = header.len() as u64 - 8;
    limits::check(length, MAX_JSON_BYTES, "bytes of header in the output")?;
    header[..8].copy_from_slice(&length.to_le_bytes());
    let data_start = header.len() as u64;
    offsets.iter_mut().for_each(|offset| *offset += data_start);
    Ok(Placement { header, offsets, size: data_start + end })
}
