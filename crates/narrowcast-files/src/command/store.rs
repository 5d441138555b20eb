//! Saves one quantized tensor, and loads one from any checkpoint without decoding it.

use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use narrowcast::{DType, Dequantize, Isa, Scheme, View};

use super::output::OutputFile;
use crate::container::reader::bytes_of;
use crate::container::{self, Hints, Output, Stored};
use crate::convention::compressed_tensors::ARRAY_WRITER;
use crate::convention::saved::{self, Facts};
use crate::convention::{Arrays, Packing, QuantizedTile, QuantizedWeight, Scaling, Weight};
use crate::model::Checkpoint;
use crate::tile::Tile;
use crate::{Error, Monitor, Result, serde_with};

/// A quantized tensor, whose codes and scales are each a `P`.
pub struct Quantized<P> {
    /// The scheme of the codes and scales.
    pub scheme: Scheme,
    /// The shape of the values.
    pub shape: Vec<usize>,
    /// The codes and the scales.
    pub parts: [P; 2],
    /// For a scheme that has one.
    pub global_scale: Option<f32>,
}

/// Loaded codes or scales, in row-major order.
pub struct Part {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Its bytes.
    pub data: Data,
}

/// Where the bytes of a [`Part`] are.
pub enum Data {
    /// In memory.
    Read(Vec<u8>),
    /// Still in their file.
    InFile(Place),
}

/// A stretch of a file.
pub struct Place(Stored);

impl Place {
    /// Gives what `open` makes of the file's path, the first byte and the number of bytes.
    ///
    /// # Errors
    ///
    /// Fails if the path has come to lead to other contents.
    pub fn open<T>(&self, open: impl FnOnce(&Path, u64, u64) -> T) -> Result<T> {
        let opened = open(&self.0.file, self.0.offset, self.0.bytes);
        self.0.file.reopen().map(|_| opened)
    }
}

/// Writes a safetensors file, from parts that are little-endian and in row-major order.
///
/// # Errors
///
/// Fails if the parts do not fit the scheme, if `path` exists and `force` is not set, or if it
/// cannot be written.
pub fn save(
    path: &Path,
    name: &str,
    quantized: &Quantized<(View, &[u8])>,
    force: bool,
) -> Result<()> {
    let &Quantized { scheme, ref shape, ref parts, global_scale } = quantized;
    let job = global_scale.into_iter().fold(Dequantize::new(scheme), Dequantize::global_scale);
    job.check_parts(parts.each_ref().map(|(view, _)| view.layout()), shape)?;
    let [codes, scales] = parts.each_ref().map(|(view, bytes)| (view.dtype(), *bytes));
    let matrix = &saved::as_matrix(shape);
    let weight =
        QuantizedWeight { name, shape: matrix, scheme, fp8_scale: scales.0, has_unit_scale: false };
    let facts = serde_with::to_json(&Facts { scheme, shape: shape.clone() });
    let metadata = [([saved::FACTS, name].concat(), facts)].into();

    let mut output = OutputFile::create(path, force, Vec::new())?;
    let (file, entries) = (&mut output.writer, &(ARRAY_WRITER.entries)(&weight)?);
    let header = Output { file, path, metadata: Some(&metadata), fields: None, entries };
    let offsets = (container::DEFAULT.writing().write_header)(header)?.offsets;
    let (tile, isa) = (&Tile::whole(matrix), Isa::detect());
    let whole = QuantizedTile { weight, tile, codes, scales, global_scale, isa };
    (ARRAY_WRITER.write_tile)(&whole, &mut |entry, _, _, bytes| {
        let written =
            file.seek(SeekFrom::Start(offsets[entry])).and_then(|_| file.write_all(bytes));
        written.map_err(|cause| Error::writing(path, cause))
    })?;
    output.commit()
}

/// Loads the quantized tensor called `name`, or the only one. With `in_place`, parts that lie in
/// their file as the library has them are not read.
///
/// # Errors
///
/// Fails as any reading can, and if there is no such tensor or it is not one array in a scheme.
pub fn load(path: &Path, name: Option<&str>, in_place: bool, isa: Isa) -> Result<Quantized<Part>> {
    let (data, scaling) = find(path, name).map_err(|error| error.in_file(path))?;
    read(&data, &scaling, in_place, isa).map_err(|error| data.blame(error))
}

fn find(path: &Path, wanted: Option<&str>) -> Result<(Stored, Box<Scaling>)> {
    const MOST_NAMED: usize = 8;
    let monitor = &Monitor::new();
    let [checkpoint] = Checkpoint::open([path], &Hints::default(), monitor)?;
    // Blocks that run across a weight's rows are no quantized tensor of its shape.
    let scaled = |(name, Weight { data, scaling, rearranged })| {
        Some((name, (data, scaling.filter(|_| rearranged.is_none())?)))
    };
    let mut weights =
        Vec::from_iter(checkpoint.named_weights(monitor)?.into_iter().filter_map(scaled));
    let is_it = |(name, _): &(String, _)| wanted.map_or(weights.len() == 1, |it| it == name);
    if let Some(position) = weights.iter().position(is_it) {
        return Ok(weights.swap_remove(position).1);
    }
    let names = Vec::from_iter(weights.iter().take(MOST_NAMED).map(|(name, _)| name));
    let which =
        wanted.map_or("single quantized tensor".into(), |it| format!("quantized tensor {it:?}"));
    let choices = if names.is_empty() {
        "it has none".into()
    } else {
        format!("pass one of {names:?} as name")
    };
    Err(Error::option(format!("there is no {which}; {choices}")))
}

fn read(data: &Stored, scaling: &Scaling, in_place: bool, isa: Isa) -> Result<Quantized<Part>> {
    let (scheme, shape) = (scaling.scheme, scaling.shape.clone());
    let mut arrays = Arrays::default();
    let global_scale = arrays.global_scale(scaling, 0)?;
    // GGUF stores a global factor for each expert. If all are equal, the stack is one array.
    let mut is_one_array = !scaling.is_stack() || scaling.global_scale.is_some();
    for matrix in 1..scaling.global_scale.as_ref().map_or(0, Stored::len) {
        is_one_array &= arrays.global_scale(scaling, matrix)? == global_scale;
    }
    if !is_one_array || scaling.arrangement.is_transposed {
        return Err(Error::unsupported(
            "it is a stack of matrices with scales of their own or exchanged axes, and not one \
             array in a scheme; decode it with convert",
        ));
    }
    let (codes, scales) = (scheme.codes_layout(&shape)?, scheme.scales_layout(&shape)?);
    let code_bytes = bytes_of(codes.dtype(), codes.shape().iter().product());
    let lies_plain = |part: &&Stored| {
        in_place
            && part.bytes > 0
            && part.strides.is_none()
            && part.member.is_none()
            && !part.big_endian
    };
    let are_codes_plain = match scaling.arrangement.packing {
        Packing::Library => scaling.scales.is_some(),
        packing => packing == Packing::Words(4) && data.bytes == code_bytes as u64,
    };
    let place =
        |part: Option<&Stored>| part.filter(lies_plain).map(|it| Data::InFile(Place(it.clone())));
    let mapped_codes = place(Some(data).filter(|_| are_codes_plain));
    let mapped_scales = place(scaling.scales.as_ref().filter(|_| scaling.holds_library_scales()));

    let tile = &Tile::whole(&shape);
    match (&scaling.scales, &mapped_codes, &mapped_scales) {
        (_, Some(_), Some(_)) => {}
        // An empty tensor may still have its one scale.
        (Some(stored), ..) if mapped_codes.is_some() || tile.len() == 0 => {
            if stored.len() > 0 {
                arrays.read_scales(stored, scaling, tile)?;
            }
        }
        _ if tile.len() == 0 => {}
        _ => arrays.read(data, scaling, tile, isa)?,
    }
    let part = |dtype, shape: &[usize], mapped: Option<Data>, mut bytes: Vec<u8>| {
        bytes.truncate(bytes_of(dtype, shape.iter().product()));
        Part { dtype, shape: shape.into(), data: mapped.unwrap_or(Data::Read(bytes)) }
    };
    let parts = [
        part(codes.dtype(), codes.shape(), mapped_codes, arrays.codes),
        part(scaling.scale_dtype(), scales.shape(), mapped_scales, arrays.scales),
    ];
    Ok(Quantized { scheme, shape, parts, global_scale })
}
