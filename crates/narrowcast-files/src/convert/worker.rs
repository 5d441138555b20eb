//! Converts and writes one tile.

use std::collections::HashMap;
use std::fs::File;

use narrowcast::{
    Cast, DType, Dequantize, Isa, Loss, Overflow, Quantize, Rounding, ScaleRule, Scheme, View,
};

use super::DeviceCast;
use super::sink::Sink;
use super::task::{Action, Step};
use crate::reader::{Reader, scratch};
use crate::tile::Tile;
use crate::{Error, ErrorKind, Result, scaled};

/// What all of a task's threads share.
pub struct Context<'a> {
    pub rounding: Rounding,
    pub overflow: Overflow,
    pub scale_rule: Option<ScaleRule>,
    /// By the name of each group's first tensor.
    pub amaxes: HashMap<&'a str, f32>,
    pub isa: Isa,
    pub device: Option<&'a DeviceCast>,
}

#[derive(Default)]
pub struct Worker {
    reader: Reader,
    output: Option<File>,
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers {
    data: Vec<u8>,
    scales: Vec<u8>,
    spare: Vec<u8>,
}

/// Writes a tile of the step's first, second or third tensor.
type Write<'a> = dyn FnMut(usize, &Tile, DType, &[u8]) -> Result<()> + 'a;

impl Worker {
    pub fn convert(
        &mut self,
        context: &Context,
        sink: Option<&Sink>,
        step: &Step,
        tile: &Tile,
    ) -> Result<Loss> {
        let source = self.reader.read(&step.values, tile, context.isa)?;
        let mut write = |part: usize, tile: &Tile, dtype, bytes: &[u8]| {
            sink.map_or(Ok(()), |sink| {
                sink.write(&mut self.output, step.offsets[part], tile, dtype, bytes)
            })
        };
        let rounding = match context.rounding {
            Rounding::Stochastic { .. } => Rounding::Stochastic { seed: step.seed },
            other => other,
        };
        match step.action {
            Action::Copy { .. } => self.buffers.copy(context.isa, &source, tile, &mut write),
            Action::Cast(dtype) => {
                let cast = Cast::new()
                    .rounding(rounding)
                    .overflow(context.overflow)
                    .tile(&tile.origin, &tile.whole);
                self.buffers.cast(
                    &cast.threads(1).isa(context.isa),
                    context.device,
                    &source,
                    dtype,
                    tile,
                    &mut write,
                )
            }
            Action::Quantize { scheme, fp8_scale } => {
                let mut quantize =
                    Quantize::new(scheme).rounding(rounding).tile(&tile.origin, &tile.whole);
                if let Some(rule) = context.scale_rule {
                    quantize = quantize.scale_rule(rule);
                }
                if let Some(group) = &step.amax_group {
                    quantize = quantize.amax(context.amaxes[&*group[0].name]);
                }
                self.buffers.quantize(
                    quantize,
                    context.isa,
                    (scheme, fp8_scale),
                    &source,
                    tile,
                    &mut write,
                )
            }
        }
    }
}

impl Buffers {
    fn copy(&mut self, isa: Isa, source: &View, tile: &Tile, write: &mut Write) -> Result<Loss> {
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
        cast: &Cast,
        device: Option<&DeviceCast>,
        source: &View,
        dtype: DType,
        tile: &Tile,
        write: &mut Write,
    ) -> Result<Loss> {
        let mut target = scratch(&mut self.data, dtype, &tile.shape)?;
        let loss = match device {
            None => cast.measure(source, &mut target)?,
            Some(device) => {
                device(cast, source, &mut target)
                    .map_err(|cause| Error::new(ErrorKind::Device, cause.to_string()))?;
                cast.loss(source, dtype)?
            }
        };
        write(0, tile, dtype, &self.data)?;
        Ok(loss)
    }

    fn quantize(
        &mut self,
        mut quantize: Quantize,
        isa: Isa,
        (scheme, fp8_scale): (Scheme, DType),
        source: &View,
        tile: &Tile,
        write: &mut Write,
    ) -> Result<Loss> {
        let is_fp8 = scheme.group().is_none();
        if is_fp8 {
            quantize = quantize.scale_dtype(fp8_scale);
        }
        let (code_layout, scale_layout) =
            (scheme.codes_layout(&tile.shape)?, scheme.scales_layout(&tile.shape)?);
        let mut codes = scratch(&mut self.data, code_layout.dtype(), code_layout.shape())?;
        let mut scales = scratch(&mut self.scales, scale_layout.dtype(), scale_layout.shape())?;
        let global_scale = quantize.threads(1).isa(isa).run(source, &mut codes, &mut scales)?;

        let mut dequantize = Dequantize::new(scheme).threads(1).isa(isa);
        if let Some(global_scale) = global_scale {
            dequantize = dequantize.global_scale(global_scale);
            if tile.origin == [0, 0] {
                write(2, &Tile::whole(&[1]), DType::F32, &global_scale.to_le_bytes())?;
            }
        }
        let mut decoded = scratch(&mut self.spare, DType::F32, &tile.shape)?;
        dequantize.run(&codes, &scales, &mut decoded)?;
        let loss = Cast::new().threads(1).isa(isa).compare(source, &decoded)?;

        let scale_tile = tile.coarsened(scaled::scale_cell(scheme));
        if is_fp8 {
            narrowcast::cast(
                &scales,
                &mut scratch(&mut self.spare, fp8_scale, scale_layout.shape())?,
            )?;
            write(1, &scale_tile, fp8_scale, &self.spare)?;
        } else {
            write(1, &scale_tile, scale_layout.dtype(), &self.scales)?;
        }
        write(0, &tile.coarsened(scaled::code_cell(scheme)), code_layout.dtype(), &self.data)?;
        Ok(loss)
    }
}
