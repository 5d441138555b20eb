//! Reads tiles from files, as the numbers that they stand for.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use narrowcast::{DType, Dequantize, Isa, View, ViewMut};

use crate::scaled::{self, Values};
use crate::stored::Stored;
use crate::tile::Tile;
use crate::{Error, ErrorKind, Result};

/// The first `len` bytes of a buffer that is kept from tile to tile.
pub fn grown(buffer: &mut Vec<u8>, len: usize) -> Result<&mut [u8]> {
    if let Some(more) = len.checked_sub(buffer.len()) {
        let no_memory =
            |_| Error::new(ErrorKind::Memory, format!("{len} bytes do not fit in memory"));
        buffer.try_reserve_exact(more).map_err(no_memory)?;
        buffer.resize(len, 0);
    }
    Ok(&mut buffer[..len])
}

/// The bytes of a number of elements that fills whole bytes.
pub fn bytes_of(dtype: DType, count: usize) -> usize {
    count * dtype.bits() as usize / 8
}

/// A row-major view in a buffer that is kept from tile to tile.
pub fn scratch<'a>(buffer: &'a mut Vec<u8>, dtype: DType, shape: &[usize]) -> Result<ViewMut<'a>> {
    let bytes = grown(buffer, bytes_of(dtype, shape.iter().product()))?;
    Ok(ViewMut::from_bytes(bytes, dtype, shape)?)
}

/// One thread's open files. They are few, since a checkpoint may have thousands of shards.
#[derive(Default)]
pub struct Files(Vec<(Arc<Path>, File)>);

impl Files {
    const MOST: usize = 4;

    fn open(&mut self, path: &Arc<Path>) -> std::io::Result<&File> {
        if let Some(index) =
            self.0.iter().position(|(open, _)| open.as_os_str() == path.as_os_str())
        {
            return Ok(&self.0[index].1);
        }
        self.0.truncate(Self::MOST - 1);
        self.0.insert(0, (path.clone(), File::open(path)?));
        Ok(&self.0[0].1)
    }

    /// Reads a tile. A row-major tensor may be seen in any shape, and one that cannot be decoded
    /// is seen as bytes.
    pub fn read<'a>(
        &mut self,
        tensor: &Stored,
        tile: &Tile,
        buffer: &'a mut Vec<u8>,
    ) -> Result<View<'a>> {
        let dtype = tensor.encoding.readable().unwrap_or(DType::U8);
        let transposed = tensor.column_major.then(|| tile.transposed());
        let in_file = transposed.as_ref().unwrap_or(tile);
        let bytes = grown(buffer, bytes_of(dtype, tile.len()))?;
        let reading = |cause| Error::reading(&tensor.file, cause);
        let mut file = self.open(&tensor.file).map_err(reading)?;
        let (length, starts) = in_file.runs();
        for (run, start) in bytes.chunks_mut(bytes_of(dtype, length).max(1)).zip(starts) {
            file.seek(SeekFrom::Start(tensor.offset + bytes_of(dtype, start) as u64))
                .map_err(reading)?;
            file.read_exact(run).map_err(reading)?;
        }
        let mut view = View::from_bytes(bytes, dtype, &in_file.shape)?;
        if tensor.column_major {
            view = view.permute((0..tile.shape.len()).rev().collect::<Vec<_>>())?;
        }
        Ok(if tensor.big_endian { view.swap_bytes() } else { view })
    }
}

/// One thread's means to read [`Values`].
#[derive(Default)]
pub struct Reader {
    files: Files,
    data: Vec<u8>,
    scales: Vec<u8>,
    decoded: Vec<u8>,
}

impl Reader {
    /// Reads a tile. Scaled values are decoded to f64, which holds a code times its scale exactly,
    /// and NVFP4's quotient so nearly that a later rounding cannot tell.
    pub fn read(&mut self, values: &Values, tile: &Tile, isa: Isa) -> Result<View<'_>> {
        let Some(scaling) = &values.scaling else {
            return self.files.read(&values.data, tile, &mut self.data);
        };
        let scheme = scaling.scheme;
        let mut dequantize = Dequantize::new(scheme).threads(1).isa(isa);
        if let Some(global) = &scaling.global_scale {
            let global = self.files.read(global, &Tile::whole(&[1]), &mut self.scales)?.get([0])?;
            dequantize = dequantize.global_scale(global);
        }
        let codes = self.files.read(
            &values.data,
            &tile.coarsened(scaled::code_cell(scheme)),
            &mut self.data,
        )?;
        let scales = self.files.read(
            &scaling.scales,
            &tile.coarsened(scaled::scale_cell(scheme)),
            &mut self.scales,
        )?;
        let scales = scales.reshape(scheme.scales_layout(&tile.shape)?.shape())?;
        dequantize.run(
            &codes,
            &scales,
            &mut scratch(&mut self.decoded, DType::F64, &tile.shape)?,
        )?;
        Ok(View::from_bytes(
            &self.decoded[..bytes_of(DType::F64, tile.len())],
            DType::F64,
            &tile.shape,
        )?)
    }
}
