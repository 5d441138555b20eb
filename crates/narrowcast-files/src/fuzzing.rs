use std::io::Cursor;
use std::path::Path;

use narrowcast::{DType, Scheme};

use crate::command::convert::read_dat;
use crate::container::{self, Container, Entry, Hints, Input, Output, Source};
use crate::convention::{self, Assembly, AssemblyContext, Weight};
use crate::json::Document;
use crate::model::config::Config;
use crate::model::index::Index;
use crate::model::quantized::{Extras, Layer, QuantizedLayers};
use crate::{Monitor, Result};

/// An accepted file, of the container that `name` stands for, must hold its tensors. A file whose
/// header stands alone must be written as one with the same tensors.
pub fn container(name: &str, file: &[u8]) -> Result<()> {
    let path = Path::new(name);
    let container = Container::named(path).expect("a container's extension");
    let read = |file: &[u8], size, dtype| {
        let hints = &Hints { dtype, shape: None };
        (container.read_header)(Input {
            file: &mut Cursor::new(file),
            size,
            path: &Source::default(),
            hints,
        })
    };
    let header = read(file, file.len() as u64, Some(DType::E4M3))?;
    for tensor in header.tensors.iter().filter(|tensor| tensor.bytes > 0) {
        let bytes = tensor.strides.as_ref().map_or(tensor.bytes, |strides| {
            let steps =
                strides.iter().zip(&tensor.shape).map(|(stride, length)| stride * (length - 1));
            (steps.sum::<usize>() as u64 + 1) * u64::from(tensor.encoding.bits()) / 8
        });
        let size = tensor.member.as_ref().map_or(file.len() as u64, |member| member.size);
        assert!(tensor.offset + bytes <= size, "{tensor:?}");
    }

    if container == container::DEFAULT || container.is_one_array {
        let entries: Vec<Entry> = (header.tensors.iter().cloned())
            .map(|tensor| Entry {
                name: tensor.name,
                encoding: tensor.encoding,
                shape: tensor.shape,
            })
            .collect();
        let (mut written, metadata) = (Cursor::new(Vec::new()), header.metadata.as_ref());
        let output = Output { file: &mut written, path, metadata, fields: None, entries: &entries };
        let placed = (container.writing().write_header)(output)?;
        let again = read(written.get_ref(), placed.size, None).expect("our own header");
        assert_eq!((&again.metadata, again.tensors.len()), (&header.metadata, entries.len()));
        for Entry { name, encoding, shape } in &entries {
            let same =
                again.tensors.iter().find(|tensor| tensor.name == *name).expect("each tensor");
            assert_eq!((&same.encoding, &same.shape), (encoding, shape));
        }
    }

    let context = AssemblyContext {
        is_declared_quantized: false,
        plain_type: None,
        monitor: &Monitor::new(),
    };
    for weight in Assembly::new(&[&header], context)?.weights(header.tensors.into_iter()) {
        Weight::tiling(&[&weight], None, 0).count();
    }
    Ok(())
}

/// An accepted index must stay one after its edits.
pub fn index(file: &[u8]) -> Result<()> {
    let parse = |bytes: Vec<u8>| Index::new(Document::parse(Path::new("fuzz"), bytes)?);
    let (mut index, mut weight_map) = parse(file.to_vec())?;
    weight_map.insert("added".into(), "shard".into());
    index.set_totals(7, Some(1))?;
    let mut written = Vec::new();
    let entries = weight_map.iter().map(|(name, shard)| (&**name, &**shard));
    index.write_with(entries, &mut written).expect("a vector takes all");
    let (again, its_map) = parse(written).expect("our own index");
    assert_eq!((again.total_size(), its_map), (Some(7), weight_map));
    Ok(())
}

/// An accepted config must stay one after its edits.
pub fn config(file: &[u8]) -> Result<()> {
    let parse = |bytes: Vec<u8>| Document::parse(Path::new("fuzz"), bytes).map(Config);
    let mut config = parse(file.to_vec())?;
    let _ = config.is_quantized();
    config.remove_quantization()?;
    config.require_dtype(DType::Bf16)?;
    let architecture = config.architecture()?;
    let (module, scheme) = ("q_proj", Some(Scheme::Mxfp4));
    let role = architecture.role(module);
    let layer = Layer { module, position: 0, role, scheme, is_usual: true, columns: 32 };
    let declaration =
        QuantizedLayers::new(&architecture, vec![layer]).declaration(&Extras::default());
    config.set_quantization(&convention::compressed_tensors::declare(&declaration))?;
    let again = parse(config.0.text().into()).expect("our own config");
    assert_eq!((again.dtype()?, again.is_quantized()?), (Some(DType::Bf16), true));
    Ok(())
}

/// An importance matrix in the older form takes no more memory than its bytes.
pub fn imatrix(file: &[u8]) -> Result<()> {
    let (entries, _) =
        read_dat(std::io::Read::take(file, file.len() as u64), Path::new("imatrix.dat"))?;
    assert!(entries.values().map(|values| size_of_val(&values[..])).sum::<usize>() <= file.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    /// Each sample, and each with one byte of its start replaced, passes the targets' assertions.
    #[test]
    fn the_targets_hold_near_the_samples() {
        type Target = fn(&[u8]) -> crate::Result<()>;
        let targets: [(&str, Target); 8] = [
            ("tiny.safetensors", |file| super::container("a.safetensors", file)),
            ("weights.npy", |file| super::container("a.npy", file)),
            ("arrays.npz", |file| super::container("a.npz", file)),
            ("tiny.ckpt", |file| super::container("a.pt", file)),
            ("tiny-legacy.pt", |file| super::container("a.pt", file)),
            ("tiny.gguf", |file| super::container("a.gguf", file)),
            ("tiny-model/model.safetensors.index.json", super::index),
            ("tiny-model/config.json", super::config),
        ];
        for (name, target) in targets {
            let path = format!("{}/../../samples/{name}", env!("CARGO_MANIFEST_DIR"));
            let sample = std::fs::read(path).unwrap();
            target(&sample).unwrap();
            for (at, byte) in
                (0..sample.len().min(2000)).flat_map(|at| b"0_ ,}\0\xff".map(|byte| (at, byte)))
            {
                let _ = target(&[&sample[..at], &[byte], &sample[at + 1..]].concat());
            }
        }
    }
}
