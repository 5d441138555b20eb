//! Converts and writes one tile.

use std::collections::HashMap;

use narrowcast::backend::Scales;
use narrowcast::{Cast, DType, Dequantize, Format, Isa, Loss, Quantize, Scheme, View};

use super::device::ConvertDevice;
use super::shard_file::{Pen, ShardFile};
use super::tensor::{Action, Amax, TensorStep, WriteSettings};
use crate::container::reader::scratch;
use crate::convention::{QuantizedTile, Reader, WritePart};
use crate::tile::Tile;
use crate::{Error, ErrorKind, Result};

/// NVFP4's global scale takes the amax to this: the largest code times the largest scale.
const NVFP4_TOP: f32 = (Format::E2M1.max_value() * Format::E4M3.max_value()) as f32;

/// What all of a shard's threads share.
pub struct ShardContext<'a> {
    pub settings: &'a WriteSettings,
    /// Where each of the shard's entries starts.
    pub offsets: &'a [u64],
    /// The amax of each group of weights, by the group's number.
    pub amaxes: HashMap<u32, f32>,
    pub isa: Isa,
    pub device: Option<&'a dyn ConvertDevice>,
}

#[derive(Default)]
pub struct TileWorker {
    reader: Reader,
    pub pen: Pen,
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers {
    data: Vec<u8>,
    scales: Vec<u8>,
    spare: Vec<u8>,
}

impl TileWorker {
    pub fn convert(
        &mut self,
        context: &ShardContext,
        shard_file: Option<&ShardFile>,
        step: &TensorStep,
        tile: &Tile,
    ) -> Result<Loss> {
        let source = match step.action {
            Action::Quantize(_) => self.reader.read_to_quantize(&step.weight, tile, context.isa)?,
            _ => self.reader.read(&step.weight, tile, context.isa)?,
        };
        let write = &mut |part: usize, tile: &Tile, dtype, bytes: &[u8]| {
            let offset = context.offsets[step.first_entry + part];
            shard_file.map_or(Ok(()), |shard_file| {
                shard_file.write(&mut self.pen, offset, tile, dtype, bytes)
            })
        };
        match step.action {
            Action::Drop => Ok(Loss::default()),
            Action::Copy => self.buffers.copy(context.isa, &source, tile, write),
            Action::Cast(dtype, _) => {
                self.buffers.cast(context, (step, dtype), &source, tile, write)
            }
            Action::Quantize(scheme) => {
                self.buffers.quantize(context, (step, scheme), &source, tile, write)
            }
        }
    }
}

fn device_failed(cause: impl ToString) -> Error {
    Error::new(ErrorKind::Device, cause.to_string())
}

impl Buffers {
    fn copy(
        &mut self,
        isa: Isa,
        source: &View,
        tile: &Tile,
        write: &mut WritePart,
    ) -> Result<Loss> {
        scratch(&mut self.data, source.dtype(), &tile.shape)?.copy_from(source)?;
        write(0, tile, source.dtype(), &self.data)?;
        // Nothing is lost, but the report counts the NaNs.
        Ok(if source.dtype().is_float() {
            Cast::new().threads(1).isa(isa).compare(source, source)?
        } else {
            Loss::default()
        })
    }

    fn cast(
        &mut self,
        context: &ShardContext,
        (step, dtype): (&TensorStep, DType),
        source: &View,
        tile: &Tile,
        write: &mut WritePart,
    ) -> Result<Loss> {
        let rounding = context.settings.rounding_of(step);
        let mut cast = Cast::new().rounding(rounding).threads(1).isa(context.isa);
        if let narrowcast::Rounding::Stochastic { .. } = rounding {
            cast = cast.tile(&tile.origin, &tile.whole);
        }
        let cast = &cast.overflow(context.settings.overflow.unwrap_or_default());
        let mut target = scratch(&mut self.data, dtype, &tile.shape)?;
        let loss = match context.device {
            None => cast.measure(source, &mut target)?,
            Some(device) => {
                device.cast(cast, source, &mut target).map_err(device_failed)?;
                cast.loss(source, dtype)?
            }
        };
        write(0, tile, dtype, &self.data)?;
        Ok(loss)
    }

    fn quantize(
        &mut self,
        context: &ShardContext,
        (step, scheme): (&TensorStep, Scheme),
        source: &View,
        tile: &Tile,
        write: &mut WritePart,
    ) -> Result<Loss> {
        let &ShardContext { settings, isa, .. } = context;
        let mut quantize = Quantize::new(scheme).rounding(settings.rounding_of(step));
        quantize = quantize.scale_rule(settings.scale_rule_of(scheme)).threads(1).isa(isa);
        if let narrowcast::Rounding::Stochastic { .. } = settings.rounding_of(step) {
            quantize = quantize.tile(&tile.origin, &tile.whole);
        }
        quantize = match step.amax {
            Amax::Unused => quantize,
            Amax::OfGroup(group) => quantize.amax(context.amaxes[&group]),
            Amax::ForUnitScale => quantize.amax(NVFP4_TOP),
        };
        // No device has a search with importance.
        let device = context.device.filter(|_| step.importance.is_empty());
        quantize = step.importance_of(tile).into_iter().fold(quantize, Quantize::importance);
        let weight = step.quantized(settings, scheme);
        let fp8_scale = (scheme.definition().scales == Scales::Single).then_some(weight.fp8_scale);
        if let Some(dtype) = fp8_scale {
            quantize = quantize.scale_dtype(dtype);
        }
        let (code_layout, scale_layout) =
            (scheme.codes_layout(&tile.shape)?, scheme.scales_layout(&tile.shape)?);
        let mut codes = scratch(&mut self.data, code_layout.dtype(), code_layout.shape())?;
        let mut scales = scratch(&mut self.scales, scale_layout.dtype(), scale_layout.shape())?;
        let global_scale = match device {
            None => quantize.run(source, &mut codes, &mut scales)?,
            Some(device) => device
                .quantize((&quantize, scheme), source, [&mut codes, &mut scales])
                .map_err(device_failed)?,
        };

        let mut dequantize = Dequantize::new(scheme).threads(1).isa(isa);
        if let Some(global_scale) = global_scale {
            dequantize = dequantize.global_scale(global_scale);
        }
        let mut decoded = scratch(&mut self.spare, DType::F32, &tile.shape)?;
        dequantize.run(&codes, &scales, &mut decoded)?;
        let loss = Cast::new().threads(1).isa(isa).compare(source, &decoded)?;

        let scales = match fp8_scale {
            Some(dtype) => {
                narrowcast::cast(
                    &scales,
                    &mut scratch(&mut self.spare, dtype, scale_layout.shape())?,
                )?;
                (dtype, &*self.spare)
            }
            None => (scale_layout.dtype(), &*self.scales),
        };
        let codes = (code_layout.dtype(), &*self.data);
        (settings.writer.write_tile)(
            &QuantizedTile { weight, tile, codes, scales, global_scale, isa },
            write,
        )?;
        Ok(loss)
    }
}
