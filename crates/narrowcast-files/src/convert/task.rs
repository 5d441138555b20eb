//! The work for one shard, complete enough to be done by another process.

use std::fs::File;
use std::path::PathBuf;

use narrowcast::{
    Cast, DType, Dequantize, Isa, Loss, Overflow, Quantize, Rounding, ScaleRule, Scheme, View,
};
use serde::{Deserialize, Serialize};

use super::sink::Sink;
use super::{DeviceCast, refusal};
use crate::pipeline::Machine;
use crate::reader::{Files, Reader, scratch};
use crate::scaled::{self, Values};
use crate::stored::Stored;
use crate::tile::{Tile, Tiling};
use crate::{Error, ErrorKind, Monitor, Result, serde_with};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub version: String,
    /// The output file as the user knows it.
    pub shown: PathBuf,
    /// The output file, with its header and its full size. `None` in a dry run.
    pub staged: Option<PathBuf>,
    pub settings: Settings,
    /// Tensors, of any shard, that share one largest magnitude.
    pub amax_groups: Vec<Vec<Stored>>,
    pub steps: Vec<Step>,
}

/// The options, by their names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub rounding: String,
    pub overflow: Option<String>,
    pub scale_rule: Option<String>,
    pub threads: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Step {
    pub values: Values,
    pub action: Action,
    pub seed: u64,
    /// Where each tensor that it writes starts.
    pub offsets: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Action {
    Copy,
    Cast(#[serde(with = "serde_with::name")] DType),
    Quantize {
        #[serde(with = "serde_with::name")]
        scheme: Scheme,
        #[serde(with = "serde_with::name")]
        fp8_scale: DType,
        amax_group: Option<usize>,
    },
}

/// What a task sends back.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub shown: PathBuf,
    pub staged: Option<PathBuf>,
    pub losses: Vec<Vec<u8>>,
}

/// Does one of [`Job::tasks`](crate::Job::tasks), in any process that sees the same files, and
/// returns what [`Job::finish`](crate::Job::finish) needs. [`Job`](crate::Job) has an example.
pub fn run_task(task: &str, isa: Isa, monitor: &Monitor) -> Result<String> {
    let parsed = serde_json::from_str::<(PathBuf, Task)>(task).ok();
    let (folder, mut task) =
        parsed.filter(|(_, task)| task.version == VERSION).ok_or_else(|| {
            Error::option(format!(
                "not a task of narrowcast {VERSION}; install the same version on every worker"
            ))
        })?;
    // The inputs' paths are relative to the folder in which the job was prepared.
    let inputs = task.steps.iter_mut().flat_map(|step| step.values.parts_mut());
    for input in inputs.chain(task.amax_groups.iter_mut().flatten()) {
        input.file = folder.join(&input.file).into();
    }
    let machine = Machine { threads: task.settings.threads, isa, monitor: monitor.clone() };
    monitor.expect(task.elements());
    let losses = task.run(&machine, None)?.iter().map(|loss| loss.to_bytes().to_vec()).collect();
    Ok(serde_with::to_json(&Outcome { shown: task.shown, staged: task.staged, losses }))
}

impl Step {
    fn tiling(&self) -> Tiling {
        match self.action {
            Action::Quantize { scheme, .. } => {
                let cell =
                    if scheme == Scheme::Fp8Tensor { [1, 1] } else { scaled::scale_cell(scheme) };
                Tiling::matrix(self.values.shape(), cell)
            }
            Action::Copy | Action::Cast(_) => Values::tiling(&[&self.values]),
        }
    }

    /// Why this loss is refused, if it is.
    pub fn refusal(&self, loss: &Loss) -> Option<String> {
        let name = self.values.name();
        match self.action {
            Action::Copy => None,
            Action::Cast(dtype) => {
                refusal::of_cast(loss, dtype, self.values.scaling.is_none().then_some(name))
            }
            Action::Quantize { scheme, .. } => refusal::of_quantizing(loss, scheme, name),
        }
    }
}

impl Task {
    /// How many elements it reads.
    pub fn elements(&self) -> usize {
        let scanned = self.amax_groups.iter().flatten().map(Stored::len);
        self.steps.iter().map(|step| step.tiling().elements()).chain(scanned).sum()
    }

    /// Writes the shard's tensors, and gives the loss of each step.
    pub fn run(&self, machine: &Machine, device: Option<&DeviceCast>) -> Result<Vec<Loss>> {
        let Settings { rounding, overflow, scale_rule, .. } = &self.settings;
        let unknown = || Error::option("the task's options are damaged");
        let context = Context {
            rounding: Rounding::from_name(rounding, 0).ok_or_else(unknown)?,
            overflow: overflow
                .as_deref()
                .map_or(Some(Overflow::Standard), Overflow::from_name)
                .ok_or_else(unknown)?,
            scale_rule: scale_rule.as_deref().map(str::parse).transpose()?,
            amaxes: self.amaxes(machine)?,
            isa: machine.isa,
            device,
        };
        match &self.staged {
            Some(staged) => {
                Sink::fill(staged, &self.shown, |sink| self.convert(machine, &context, Some(sink)))
            }
            None => self.convert(machine, &context, None),
        }
    }

    fn amaxes(&self, machine: &Machine) -> Result<Vec<f32>> {
        let members = self
            .amax_groups
            .iter()
            .enumerate()
            .flat_map(|(group, tensors)| tensors.iter().map(move |tensor| (group, tensor)));
        let members: Vec<(usize, &Stored)> = members.collect();
        let tilings: Vec<Tiling> =
            members.iter().map(|(_, tensor)| Tiling::flat(tensor.len())).collect();
        let mut amaxes = vec![0f32; self.amax_groups.len()];
        machine.for_each_tile(
            &tilings,
            |(files, buffer): &mut (Files, Vec<u8>), member, tile| {
                let tensor = members[member].1;
                let view = files.read(tensor, tile, buffer).map_err(|error| tensor.blame(error))?;
                Ok(narrowcast::amax(&view)?)
            },
            |position, amax| {
                let largest = &mut amaxes[members[position.tensor].0];
                *largest = largest.max(amax);
                Ok(())
            },
        )?;
        Ok(amaxes)
    }

    fn convert(
        &self,
        machine: &Machine,
        context: &Context,
        sink: Option<&Sink>,
    ) -> Result<Vec<Loss>> {
        let tilings: Vec<Tiling> = self.steps.iter().map(Step::tiling).collect();
        let refusing = self.settings.overflow.is_none() && sink.is_some();
        let mut losses = vec![Loss::default(); self.steps.len()];
        machine.for_each_tile(
            &tilings,
            |worker: &mut Worker, step, tile| {
                let step = &self.steps[step];
                worker
                    .convert(context, sink, step, tile)
                    .map_err(|error| step.values.data.blame(error))
            },
            |position, loss| {
                let (step, total) = (&self.steps[position.tensor], &mut losses[position.tensor]);
                *total = total.merge(loss);
                match (refusing && position.is_last_tile).then(|| step.refusal(total)).flatten() {
                    Some(message) => {
                        let error =
                            Error::new(ErrorKind::Overflow, message).in_tensor(step.values.name());
                        Err(step.values.data.blame(error))
                    }
                    None => Ok(()),
                }
            },
        )?;
        Ok(losses)
    }
}

/// What all of a task's threads share.
struct Context<'a> {
    rounding: Rounding,
    overflow: Overflow,
    scale_rule: Option<ScaleRule>,
    amaxes: Vec<f32>,
    isa: Isa,
    device: Option<&'a DeviceCast>,
}

#[derive(Default)]
struct Worker {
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
    fn convert(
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
            Action::Copy => self.buffers.copy(&source, tile, &mut write),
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
            Action::Quantize { scheme, fp8_scale, amax_group } => {
                let mut quantize =
                    Quantize::new(scheme).rounding(rounding).tile(&tile.origin, &tile.whole);
                if let Some(rule) = context.scale_rule {
                    quantize = quantize.scale_rule(rule);
                }
                if let Some(group) = amax_group {
                    quantize = quantize.amax(context.amaxes[group]);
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
    fn copy(&mut self, source: &View, tile: &Tile, write: &mut Write) -> Result<Loss> {
        scratch(&mut self.data, source.dtype(), &tile.shape)?.copy_from(source)?;
        write(0, tile, source.dtype(), &self.data)?;
        // Nothing is lost, but the report counts the NaNs.
        Ok(if source.dtype().is_float() { Loss::between(source, source)? } else { Loss::default() })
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
        let global_scale =
            quantize.threads(1).isa(isa).run_into(source, &mut codes, &mut scales)?;

        let mut dequantize = Dequantize::new(scheme).threads(1).isa(isa);
        if let Some(global_scale) = global_scale {
            dequantize = dequantize.global_scale(global_scale);
            if tile.origin == [0, 0] {
                write(2, &Tile::whole(&[1]), DType::F32, &global_scale.to_le_bytes())?;
            }
        }
        let mut decoded = scratch(&mut self.spare, DType::F32, &tile.shape)?;
        dequantize.run(&codes, &scales, &mut decoded)?;
        let loss = Loss::between(source, &decoded)?;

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
