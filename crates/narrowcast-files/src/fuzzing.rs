use std::path::Path;

use narrowcast::{DType, Scheme};

use crate::checkpoint::config::Config;
use crate::checkpoint::index::Index;
use crate::json::Document;
use crate::safetensors::{self, Entry};
use crate::scaled::{self, Values};
use crate::{Result, npy};

/// An accepted file must be filled by its tensors, and be written as one that is accepted too.
pub fn safetensors(file: &[u8]) -> Result<()> {
    let path = Path::new("fuzz");
    let header = safetensors::read_header(file, file.len() as u64, path)?;
    assert!(header.tensors.iter().all(|tensor| tensor.offset + tensor.bytes <= file.len() as u64));
    let entries: Vec<Entry> = (header.tensors.iter().cloned())
        .map(|tensor| Entry { name: tensor.name, encoding: tensor.encoding, shape: tensor.shape })
        .collect();
    let placed = safetensors::place(header.metadata.as_ref(), &entries)?;
    let again =
        safetensors::read_header(&*placed.header, placed.size, path).expect("our own header");
    assert_eq!((again.metadata, again.tensors.len()), (header.metadata, entries.len()));
    for values in scaled::assemble(header.tensors.iter(), false)? {
        Values::tiling(&[&values]).count();
    }
    Ok(())
}

/// An accepted array must be written as one with the same type and shape.
pub fn npy(file: &[u8]) -> Result<()> {
    let path = Path::new("fuzz");
    let array = npy::header::read_header(file, file.len() as u64, path, Some(DType::E4M3))?;
    let placed = npy::header::place(array.encoding, &array.shape)?;
    let again =
        npy::header::read_header(&*placed.header, placed.size, path, None).expect("our own header");
    assert_eq!((again.encoding, &again.shape), (array.encoding, &array.shape));
    Values::tiling(&[&Values::plain(array)]).count();
    Ok(())
}

/// An accepted index must stay one after its edits.
pub fn index(file: &[u8]) -> Result<()> {
    let parse = |bytes: Vec<u8>| Index::new(Document::parse(Path::new("fuzz"), bytes)?);
    let index = parse(file.to_vec())?;
    let mut weight_map = index.weight_map.clone();
    weight_map.insert("added".into(), "shard".into());
    let again = parse(index.updated(&weight_map, 7)?.into()).expect("our own index");
    assert_eq!((again.total_size(), again.weight_map), (Some(7), weight_map));
    Ok(())
}

/// An accepted config must stay one after its edits.
pub fn config(file: &[u8]) -> Result<()> {
    let parse = |bytes: Vec<u8>| Document::parse(Path::new("fuzz"), bytes).map(Config);
    let mut config = parse(file.to_vec())?;
    let _ = config.is_quantized();
    config.remove_quantization()?;
    config.require_bf16()?;
    config.set_quantization(Scheme::Mxfp4, &[])?;
    let again = parse(config.0.into_text().into()).expect("our own config");
    assert_eq!((again.dtype()?, again.is_quantized()?), (Some(DType::Bf16), true));
    Ok(())
}
