//! The importance matrices that `llama-imatrix` writes: GGUF files, and the older `.dat` form.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use narrowcast::Cast;

use super::probe::names;
use super::{Importance, Importances};
use crate::container::gguf::{self, Value};
use crate::container::reader::Files;
use crate::container::{Hints, Stored};
use crate::limits::{self, MAX_TENSORS};
use crate::model::Subject;
use crate::model::matrix::MatrixOf;
use crate::model::metadata::ImatrixFile;
use crate::tile::Tile;
use crate::{Error, Result, file};

/// For a tensor's name in GGUF, a number for each column of each expert. Only their ratios count.
type Entries = HashMap<String, Vec<f32>>;

pub fn read(path: &Path, subject: &Subject) -> Result<(Importances, ImatrixFile)> {
    let (opened, size) = file::open(path)?;
    let mut bytes = BufReader::new(opened);
    let start = bytes.fill_buf().map_err(|cause| Error::reading(path, cause))?;
    let (entries, origin) = match start.starts_with(b"GGUF") {
        true => read_gguf(path)?,
        false => file::refuse_impostor(start).and_then(|()| read_dat(bytes.take(size), path))?,
    };
    let wrong =
        entries.iter().filter(|(_, values)| !values.iter().all(|it| it.is_finite() && *it >= 0.0));
    if let Some(name) = wrong.map(|(name, _)| name).min() {
        let message = "its importance is negative or not finite; run llama-imatrix again";
        return Err(Error::malformed(message).in_tensor(name));
    }
    let name = last_part(&path.to_string_lossy());
    Ok((assign(&entries, subject)?, ImatrixFile { name, entries: entries.len(), ..origin }))
}

fn last_part(path: &str) -> String {
    path.rsplit(['/', '\\']).next().unwrap_or(path).into()
}

fn no_imatrix() -> Error {
    Error::malformed("not an importance matrix; name a file that llama-imatrix wrote")
}

fn read_gguf(path: &Path) -> Result<(Entries, ImatrixFile)> {
    let (header, _) = gguf::CONTAINER.open(path, &Hints::default())?;
    let (mut files, mut buffer, mut entries) = (Files::default(), Vec::new(), Entries::new());
    let mut read = |tensor: &Stored| match tensor.encoding.float() {
        Some(_) => {
            let stored = files.read(tensor, &Tile::whole(&tensor.shape), &mut buffer)?;
            Ok(Cast::new().threads(1).to_vec::<f64>(&stored)?)
        }
        None => Err(no_imatrix()),
    };
    let by_name: HashMap<_, _> =
        header.tensors.iter().map(|tensor| (&*tensor.name, tensor)).collect();
    for (name, sums) in
        header.tensors.iter().filter_map(|it| Some((it.name.strip_suffix(".in_sum2")?, it)))
    {
        let counts = read(by_name.get(&*format!("{name}.counts")).ok_or_else(no_imatrix)?)?;
        let sums = read(sums)?;
        if sums.is_empty() || !sums.len().is_multiple_of(counts.len()) {
            return Err(no_imatrix());
        }
        let experts = sums.chunks(sums.len() / counts.len()).zip(counts);
        let means = experts.flat_map(|(sums, count)| {
            sums.iter().map(move |sum| if count == 0.0 { sum * 0.0 } else { sum / count } as f32)
        });
        entries.insert(name.into(), means.collect());
    }
    let fields = header.fields.filter(|_| !entries.is_empty()).ok_or_else(no_imatrix)?;
    let dataset = match fields.get("imatrix.datasets") {
        Some(Value::Array(_, names)) => match names.first() {
            Some(Value::Text(name)) => Some(name),
            _ => None,
        },
        _ => None,
    };
    let chunks = if let Some(&Value::U32(count)) = fields.get("imatrix.chunk_count") {
        Some(count)
    } else {
        None
    };
    let dataset = dataset.map(|name| last_part(&String::from_utf8_lossy(name)));
    Ok((entries, ImatrixFile { dataset, chunks, ..ImatrixFile::default() }))
}

/// A count of entries, the entries, and perhaps the number of chunks and the text's name.
pub fn read_dat(mut file: std::io::Take<impl Read>, path: &Path) -> Result<(Entries, ImatrixFile)> {
    /// No tensor's name is longer, so a longer one shows that this is another kind of file.
    const LONGEST_NAME: u32 = 1024;
    let bytes = |file: &mut std::io::Take<_>, len: u64| {
        // A length beyond the file's end is cut to one byte too many, so that the read fails
        // without a huge allocation.
        let mut bytes = vec![0; len.min(file.limit() + 1) as usize];
        file.read_exact(&mut bytes).map(|()| bytes).map_err(|cause| Error::reading(path, cause))
    };
    let word =
        |file: &mut _| bytes(file, 4).map(|it| u32::from_le_bytes([it[0], it[1], it[2], it[3]]));
    let (count, mut entries) = (word(&mut file)?, Entries::new());
    for _ in 0..count {
        let len = Some(word(&mut file)?)
            .filter(|len| (1..=LONGEST_NAME).contains(len))
            .ok_or_else(no_imatrix)?;
        let name = String::from_utf8(bytes(&mut file, len.into())?).map_err(|_| no_imatrix())?;
        limits::check(count.into(), MAX_TENSORS as u64, "tensors")?;
        let (_calls, len) = (word(&mut file)?, word(&mut file)?);
        let values = bytes(&mut file, 4 * u64::from(len))?;
        entries.insert(
            name,
            values.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect(),
        );
    }
    let mut origin = ImatrixFile::default();
    if count == 0 {
        return Err(no_imatrix());
    } else if file.limit() > 0 {
        let (chunks, len) = (word(&mut file)?, word(&mut file)?);
        let dataset = last_part(&String::from_utf8_lossy(&bytes(&mut file, len.into())?));
        (origin.chunks, origin.dataset) =
            (Some(chunks), Some(dataset).filter(|name| !name.is_empty()));
    }
    Ok((entries, origin))
}

/// Gives each weight its entry, and refuses a file that was made for another model.
fn assign(entries: &Entries, subject: &Subject) -> Result<Importances> {
    let other_model = |name: &str, fault: String| {
        let advice =
            "it was made for another model, so name this model's own or leave the option out";
        Error::option(format!("{fault}; {advice}")).in_tensor(name)
    };
    let (mut matrices, mut unused) =
        (Importances::new(), std::collections::BTreeSet::from_iter(entries.keys()));
    for weight in &subject.weights {
        let (name, expert) = names::in_gguf(weight.name());
        let (Some(values), Some(matrix)) = (entries.get(&name), MatrixOf::new(weight, 0)) else {
            continue;
        };
        let (count, columns) = (MatrixOf::count(weight), matrix.columns);
        let own = match expert {
            Some(expert) if values.len().is_multiple_of(columns) => {
                values.chunks(columns).nth(expert)
            }
            _ => Some(&values[..]).filter(|values| values.len() == count * columns),
        };
        let fault = || {
            format!(
                "it has {} values, but the model's tensor has {} columns",
                values.len(),
                count * columns
            )
        };
        // An expert that got no token has zeros, or ones in the older form.
        let importance = |row: &[f32]| Importance {
            columns: if row.iter().all(|&value| value == row[0]) { Vec::new() } else { row.into() },
            ..Importance::default()
        };
        let rows = own.ok_or_else(|| other_model(&name, fault()))?.chunks(columns);
        matrices.insert(weight.name().into(), rows.map(importance).collect());
        unused.remove(&name);
    }
    // Entries outside the blocks may go unused, as some files tie the head to the embedding.
    match unused.into_iter().find(|name| matrices.is_empty() || name.starts_with("blk.")) {
        Some(name) => Err(other_model(name, "the model has no such tensor".into())),
        None => Ok(matrices),
    }
}
