//! Reads tiles of stored tensors.

use std::fs::File;
use std::io;
use std::ops::Range;

use narrowcast::{DType, Layout, View, ViewMut};

use super::inflate::Inflater;
use super::strided::Gather;
use super::{Source, Stored};
use crate::tile::Tile;
use crate::{Error, ErrorKind, Result, file};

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
pub struct Files(Vec<OpenFile>);

struct OpenFile {
    source: Source,
    file: File,
    /// Where the deflated member that is being read starts, and its inflater.
    inflater: Option<(u64, Inflater)>,
}

impl OpenFile {
    /// `offset` counts from the start of the tensor's zip member, or else of its file.
    fn read_at(&mut self, tensor: &Stored, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let Some(member) = &tensor.member else { return file::read_at(&self.file, bytes, offset) };
        match &mut self.inflater {
            Some((_, inflater)) => inflater.read_at((&self.file, member), bytes, offset)?,
            None => file::read_at(&self.file, bytes, member.start + offset)?,
        }
        tensor.file.checksums().add(member, offset, bytes)
    }

    /// Reads what a member's checksum covers and the tensor's tiles may not.
    fn read_surroundings(&mut self, tensor: &Stored, size: u64) -> io::Result<()> {
        const PIECE: u64 = 1 << 18;
        let own =
            if tensor.is_dense() { tensor.offset..tensor.offset + tensor.bytes } else { 0..0 };
        let mut piece = Vec::new();
        for Range { start, end } in [0..own.start, own.end..size] {
            for offset in (start..end).step_by(PIECE as usize) {
                piece.resize(PIECE.min(end - offset) as usize, 0);
                self.read_at(tensor, &mut piece, offset)?;
            }
        }
        Ok(())
    }
}

impl Files {
    const MOST: usize = 4;

    /// The open file of a tensor. The one that was used longest ago is closed for it.
    fn open(&mut self, tensor: &Stored) -> Result<&mut OpenFile> {
        let (source, deflated) = (&tensor.file, tensor.deflated());
        let is_it = |open: &OpenFile| {
            open.inflater.as_ref().map(|(start, _)| *start) == deflated.map(|member| member.start)
                && open.source == *source
        };
        match self.0.iter().position(is_it) {
            Some(index) => self.0[..=index].rotate_right(1),
            None => {
                self.0.truncate(Self::MOST - 1);
                let file = source.reopen()?;
                let inflater = deflated.map(|it| Ok((it.start, Inflater::new(&file, it)?)));
                let inflater =
                    inflater.transpose().map_err(|cause| Error::reading(source, cause))?;
                self.0.insert(0, OpenFile { source: source.clone(), file, inflater });
            }
        }
        Ok(&mut self.0[0])
    }

    /// Fills `bytes` with runs of `length` elements.
    fn read_runs(
        &mut self,
        tensor: &Stored,
        (length, starts): (usize, impl Iterator<Item = usize>),
        bytes: &mut [u8],
    ) -> Result<()> {
        let (dtype, open) = (tensor.read_as(), self.open(tensor)?);
        let unchecked = tensor.member.as_ref().filter(|it| tensor.file.checksums().begin(it));
        let read = unchecked.map_or(Ok(()), |member| open.read_surroundings(tensor, member.size));
        let read = read.and_then(|()| {
            let mut runs = bytes.chunks_mut(bytes_of(dtype, length).max(1)).zip(starts);
            runs.try_for_each(|(run, start)| {
                open.read_at(tensor, run, tensor.offset + bytes_of(dtype, start) as u64)
            })
        });
        // If the file has changed, that is the better error to report.
        tensor.file.check(&open.file)?;
        read.map_err(|cause| Error::reading(&tensor.file, cause))
    }

    /// Reads a tile. A row-major tensor may be seen in any shape, and one that cannot be decoded
    /// is seen as bytes.
    pub fn read<'a>(
        &mut self,
        tensor: &Stored,
        tile: &Tile,
        buffer: &'a mut Vec<u8>,
    ) -> Result<View<'a>> {
        let dtype = tensor.read_as();
        let view = match &tensor.strides {
            None => {
                let bytes = grown(buffer, bytes_of(dtype, tile.len()))?;
                self.read_runs(tensor, tile.runs(), bytes)?;
                View::from_bytes(bytes, dtype, &tile.shape)?
            }
            Some(strides) if tile.whole == tensor.shape => {
                let gather = Gather::new(tile, strides);
                let bytes = grown(buffer, bytes_of(dtype, gather.run_length * gather.runs()))?;
                self.read_runs(tensor, (gather.run_length, gather.starts()), bytes)?;
                View::with_layout(
                    bytes,
                    Layout::with_strides(dtype, &tile.shape, gather.strides, 0)?,
                )?
            }
            Some(_) => {
                let message = "this part of a scaled weight is not contiguous; save it so";
                return Err(tensor.blame(Error::unsupported(message)));
            }
        };
        Ok(if tensor.big_endian { view.swap_bytes() } else { view })
    }

    /// Reads a tile as row-major, little-endian bytes, however the file holds it.
    pub fn read_bytes<'a>(
        &mut self,
        tensor: &Stored,
        tile: &Tile,
        buffer: &'a mut Vec<u8>,
    ) -> Result<&'a mut [u8]> {
        let view = self.read(tensor, tile, buffer)?;
        if tensor.strides.is_some() || tensor.big_endian {
            let mut plain = Vec::new();
            scratch(&mut plain, view.dtype(), &tile.shape)?.copy_from(&view)?;
            *buffer = plain;
        }
        Ok(&mut buffer[..bytes_of(tensor.read_as(), tile.len())])
    }
}
