//! The files of `torch.save`: a pickle that describes tensors, and the storages that they view.
//!
//! No crate is used, because those that read these files load whole tensors, or lack FP8 or the
//! legacy form.

mod names;
mod pickle;
mod tensor;

use std::collections::HashMap;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use narrowcast::DType;

use self::names::Contents;
use self::pickle::Pickle;
use self::tensor::{Storage, Tensor};
use super::zip::{self, Member};
use super::{Container, Encoding, Header, Input, ReadSeek, Source, Stored, cut_short, damaged};
use crate::limits::{FREE_EXPANSION_BYTES, MAX_EXPANSION, MAX_PICKLE_STEPS};
use crate::message::{Flag, message};
use crate::tile::Tile;
use crate::{Error, ErrorKind, Result, file};

pub static CONTAINER: Container = Container {
    name: "PyTorch",
    extensions: &["pt", "pth", "bin", "ckpt"],
    recognises: |file| {
        file.start.starts_with(zip::SIGNATURE) || is_legacy(file.start) || is_tar(file.start)
    },
    is_one_array: false,
    holds_words: false,
    read_header,
    writing: None,
};

/// The number that a legacy file's first pickle holds.
const LEGACY_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
/// The same pickle in protocol 1.
const LEGACY_MAGIC_AS_TEXT: &[u8] = b"L119547037146038801333356";

/// A pickle, and each storage's bytes by its key.
struct Archive {
    pickle: Pickle,
    storages: HashMap<String, Member>,
    big_endian: bool,
}

fn is_legacy(start: &[u8]) -> bool {
    start.starts_with(LEGACY_MAGIC_AS_TEXT)
        || start.starts_with(&[0x80])
            && start.windows(LEGACY_MAGIC.len()).take(16).any(|it| it == LEGACY_MAGIC)
}

fn is_tar(start: &[u8]) -> bool {
    matches!(start.get(257..263), Some(b"ustar\0" | b"ustar "))
}

fn read_header(Input { file, size, path, .. }: Input) -> Result<Header> {
    let reading = |cause| Error::reading(path, cause);
    let mut start = Vec::new();
    file.take(512).read_to_end(&mut start).and_then(|_| file.rewind()).map_err(reading)?;
    // A pickle may be deflated, and must not outgrow its file without bound.
    let most_steps = MAX_PICKLE_STEPS.min(size + (1 << 16));
    let archive = match start[..] {
        _ if start.starts_with(zip::SIGNATURE) => read_zip(file, size, path, most_steps)?,
        _ if is_legacy(&start) => read_legacy(file, size, path, most_steps)?,
        _ if is_tar(&start) => {
            return Err(Error::unsupported(
                "the file is a tar archive; if an early PyTorch wrote it and you trust it, save it \
                 again with torch.save(torch.load(OLD, weights_only=False), NEW), or else unpack it",
            ));
        }
        [0x80, 2..=5, ..] => {
            return Err(Error::unsupported(
                "the file is a pickle that torch.save did not write; save the tensors with that",
            ));
        }
        _ => {
            file::refuse_impostor(&start)?;
            return Err(Error::malformed(message![
                "not a PyTorch file; if it holds only numbers, end its name with .raw and give ",
                Flag::FROM,
            ]));
        }
    };

    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let Contents { tensors, objects } = Contents::of(&archive.pickle, &stem)?;
    if tensors.is_empty() {
        let kind = objects.iter().find_map(|object| object.tensor_kind.as_deref());
        return Err(Error::unsupported(format!(
            "the file holds no plain tensor{}; save the model's state_dict()",
            kind.map_or(String::new(), |kind| format!(", only {kind:?} and the like"))
        )));
    }
    let locate = |(name, tensor): (String, Tensor)| {
        locate(&archive, path, &name, tensor).map_err(|error| error.in_tensor(&name))
    };
    let mut tensors = tensors.into_iter().map(locate).collect::<Result<Vec<_>>>()?;
    tensors.sort_by_key(Stored::position);
    refuse_expansion(&tensors, archive.storages.values().map(|storage| storage.size).sum(), size)?;
    super::refuse_repeated_names(&tensors)?;
    // transformers wants to be told whose tensors a safetensors file holds.
    let metadata = Some([("format".into(), "pt".into())].into());
    Ok(Header { metadata, tensors, objects, ..Header::default() })
}

fn refuse_expansion(tensors: &[Stored], stored: u64, size: u64) -> Result<()> {
    // A tensor that is scattered in its storage takes a read for each piece.
    const BYTES_FOR_A_READ: u64 = 128;
    let cost = |tensor: &Stored| {
        tensor.bytes.max(
            (tensor.reads(&Tile::whole(&tensor.shape)) as u64).saturating_mul(BYTES_FOR_A_READ),
        )
    };
    let bytes = tensors.iter().map(cost).fold(0, u64::saturating_add);
    let limit = size.saturating_mul(MAX_EXPANSION).max(stored) + FREE_EXPANSION_BYTES;
    if bytes > limit {
        return Err(Error::new(
            ErrorKind::Limit,
            format!(
                "its tensors repeat or scatter the file's numbers as if to fill {bytes} bytes, which \
                 exceeds the limit of {limit}; save contiguous copies of them"
            ),
        ));
    }
    Ok(())
}

fn read_zip(file: &mut dyn ReadSeek, size: u64, path: &Path, most_steps: u64) -> Result<Archive> {
    let reading = |cause| Error::reading(path, cause);
    let members = zip::members(file, size)?;
    let roots = members.iter().filter_map(|member| member.name.strip_suffix("data.pkl"));
    let mut roots = roots.filter(|root| root.is_empty() || root.ends_with('/'));
    let root = roots.next().map(String::from).ok_or_else(|| {
        Error::unsupported("the zip archive is neither a PyTorch file nor an .npz; unpack it first")
    })?;
    let find = |name: &str| {
        members.iter().find(|it| it.name.strip_prefix(&root) == Some(name)).map(|it| it.member)
    };
    if find("constants.pkl").is_some() {
        return Err(Error::unsupported(
            "the file is TorchScript, a program and not a checkpoint; save \
             torch.jit.load(path).state_dict() with torch.save",
        ));
    }
    let mut order = Vec::new();
    if let Some(record) = find("byteorder") {
        record.open(file).and_then(|it| it.take(8).read_to_end(&mut order)).map_err(reading)?;
        record.verify(file).map_err(reading)?;
    }
    let record = find("data.pkl").expect("it gave the root");
    let pickle =
        Pickle::read(&mut BufReader::new(record.open(file).map_err(reading)?), path, most_steps)?;
    record.verify(file).map_err(reading)?;
    let folder = root + "data/";
    let keyed = |it: zip::Listed| Some((it.name.strip_prefix(&folder)?.into(), it.member));
    let storages = members.into_iter().filter_map(keyed).collect();
    Ok(Archive { pickle, storages, big_endian: order == b"big" })
}

/// Five pickles: a magic number, a version, the system, the object and the storages' keys. Each
/// storage follows, after its number of elements.
fn read_legacy(
    file: &mut dyn ReadSeek,
    size: u64,
    path: &Path,
    most_steps: u64,
) -> Result<Archive> {
    let reading = |cause| Error::reading(path, cause);
    let mut file = BufReader::new(file);
    let mut next = || Pickle::read(&mut file, path, most_steps);
    (0..3).try_for_each(|_| next().map(drop))?;
    let (pickle, keys) = (next()?, next()?);
    let described = pickle.nodes.iter().filter_map(|node| Storage::of(&pickle, node));
    let widths: HashMap<_, _> = described.map(|storage| (storage.key, storage.width())).collect();

    let mut storages = HashMap::new();
    let mut start = file.stream_position().map_err(reading)?;
    for &key in keys.list(keys.root).unwrap_or_default() {
        let key = keys.text(key).unwrap_or_default();
        let width = widths.get(key).copied().flatten();
        let width = width.ok_or_else(|| damaged(format!("storage {key:?} has no known type")))?;
        let mut count = [0; 8];
        file.read_exact(&mut count).map_err(reading)?;
        let bytes = u64::from_le_bytes(count).saturating_mul(width);
        let end = (start + 8).saturating_add(bytes);
        if end > size {
            return Err(cut_short(size, end));
        }
        file.seek_relative(bytes as i64).map_err(reading)?;
        storages.insert(key.into(), Member::stored(start + 8, bytes));
        start = end;
    }
    Ok(Archive { pickle, storages, big_endian: false })
}

fn locate(archive: &Archive, file: &Source, name: &str, tensor: Tensor) -> Result<Stored> {
    let Tensor { storage, encoding, offset, shape, strides } = tensor;
    let storage = (archive.storages.get(storage))
        .ok_or_else(|| damaged(format!("its storage {storage:?} is missing")))?;
    let is_pairs = encoding == Encoding::Number(DType::E2M1Packed);
    let unit = if is_pairs { Encoding::Number(DType::U8) } else { encoding };
    let mut stored = Stored::new(name.into(), unit, shape, file.clone(), 0)?;
    if stored.bytes > 0 {
        let width = u64::from(unit.bits() / 8);
        let reach = |(length, stride): (&usize, &usize)| (length - 1).saturating_mul(*stride);
        let last = stored.shape.iter().zip(&strides).map(reach).fold(offset, usize::saturating_add);
        if last as u64 >= storage.size / width {
            return Err(damaged("it reaches beyond its storage"));
        }
        stored.offset = offset as u64 * width;
        stored.set_strides(strides);
    }
    stored.big_endian = archive.big_endian && unit.bits() > 8;
    if (is_pairs || unit.readable().is_none()) && (stored.strides.is_some() || stored.big_endian) {
        return Err(Error::unsupported(format!(
            "{encoding} is read only where it is contiguous and little-endian; save it so"
        )));
    }
    if is_pairs {
        stored.unpack_pairs()?;
        stored.encoding = encoding;
    }
    Ok(storage.locate(stored))
}
