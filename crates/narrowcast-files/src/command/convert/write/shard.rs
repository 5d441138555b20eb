//! The work for one shard, complete enough to be done by another process.

use std::collections::HashMap;
use std::path::PathBuf;

use narrowcast::{Isa, Loss, Quantize, Scheme};
use serde::{Deserialize, Serialize};

use super::device::ConvertDevice;
use super::refused_losses;
use super::shard_file::ShardFile;
use super::tensor::{TensorStep, WriteSettings};
use super::tile::{ShardContext, TileWorker};
use crate::command::pipeline::Machine;
use crate::convention::{Reader, Weight};
use crate::tile::Tiling;
use crate::{Error, ErrorKind, Monitor, Result, serde_with};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Serialize, Deserialize)]
pub struct ShardWork {
    pub version: String,
    /// The output file as the user knows it.
    pub shown: PathBuf,
    /// The output file, with its header and its full size. `None` in a dry run.
    pub staged: Option<PathBuf>,
    /// What reports and patterns put before its tensors' names.
    pub prefix: String,
    pub settings: WriteSettings,
    pub steps: Vec<TensorStep>,
    /// The weights in other shards that share an amax with one in this shard, each with its group's
    /// number.
    pub guests: Vec<(u32, Weight)>,
    /// Where each tensor that it writes starts.
    pub offsets: Vec<u64>,
}

/// What [`run_task`] sends back.
#[derive(Serialize, Deserialize)]
pub struct ShardOutcome {
    pub shown: PathBuf,
    pub staged: Option<PathBuf>,
    pub losses: Vec<Vec<u8>>,
}

/// Does one of [`Conversion::tasks`](crate::Conversion::tasks), in any process that sees the same
/// files, and returns what [`Conversion::finish`](crate::Conversion::finish) needs.
/// [`Conversion`](crate::Conversion) has an example.
#[doc(hidden)]
pub fn run_task(task: &str, isa: Isa, monitor: &Monitor) -> Result<String> {
    let parsed = serde_json::from_str::<(PathBuf, ShardWork)>(task).ok();
    let (folder, mut work) =
        parsed.filter(|(_, work)| work.version == VERSION).ok_or_else(|| {
            Error::option(format!(
                "not a task of narrowcast {VERSION}; install the same version on every worker"
            ))
        })?;
    // The inputs' paths are relative to the folder in which the conversion was prepared.
    let own = work.steps.iter_mut().map(|step| &mut step.weight);
    let weights = own.chain(work.guests.iter_mut().map(|(_, guest)| guest));
    let mut sources = HashMap::new();
    for input in weights.flat_map(Weight::parts_mut) {
        let source = sources.entry(input.file.to_path_buf());
        input.file = source.or_insert_with(|| input.file.below(&folder)).clone();
    }
    let machine = Machine { threads: work.settings.threads, isa, monitor: monitor.clone() };
    monitor.expect(work.elements());
    let losses = work.run(&machine, None)?.iter().map(|loss| loss.to_bytes().to_vec()).collect();
    Ok(serde_with::to_json(&ShardOutcome { shown: work.shown, staged: work.staged, losses }))
}

impl ShardWork {
    /// How many elements it reads.
    pub fn elements(&self) -> usize {
        let scanned = self.amax_members().map(|(_, tensor)| tensor.len());
        self.steps.iter().map(|step| step.tiling(&self.settings).elements()).chain(scanned).sum()
    }

    /// Writes the shard's tensors, and gives the loss of each step.
    pub fn run(&self, machine: &Machine, device: Option<&dyn ConvertDevice>) -> Result<Vec<Loss>> {
        let (settings, offsets, isa) = (&self.settings, &*self.offsets, machine.isa);
        let context =
            ShardContext { settings, offsets, amaxes: self.amaxes(machine)?, isa, device };
        match &self.staged {
            Some(staged) => ShardFile::fill(staged, &self.shown, |shard_file| {
                self.convert(machine, &context, Some(shard_file))
            }),
            None => self.convert(machine, &context, None),
        }
    }

    /// Each tensor of each amax group, with the group's number.
    fn amax_members(&self) -> impl Iterator<Item = (u32, &Weight)> {
        let own = self.steps.iter().filter_map(|step| Some((step.amax.group()?, &step.weight)));
        own.chain(self.guests.iter().map(|(group, guest)| (*group, guest)))
    }

    fn amaxes(&self, machine: &Machine) -> Result<HashMap<u32, f32>> {
        let members = Vec::from_iter(self.amax_members());
        let tilings: Vec<Tiling> =
            members.iter().map(|&(_, weight)| Weight::tiling(&[weight], None, 0)).collect();
        let finder = Quantize::new(Scheme::Fp8Tensor).threads(1).isa(machine.isa);
        let mut amaxes = HashMap::new();
        machine.for_each_tile(
            &tilings,
            |reader: &mut Reader, member, tile| {
                let weight = members[member].1;
                let view = reader.read_to_quantize(weight, tile, machine.isa);
                Ok(finder.find_amax(&view.map_err(|error| weight.data.blame(error))?)?)
            },
            |position, amax| {
                let largest: &mut f32 = amaxes.entry(members[position.tensor].0).or_default();
                *largest = largest.max(amax);
                Ok(())
            },
        )?;
        Ok(amaxes)
    }

    fn convert(
        &self,
        machine: &Machine,
        context: &ShardContext,
        shard_file: Option<&ShardFile>,
    ) -> Result<Vec<Loss>> {
        let tilings: Vec<Tiling> =
            self.steps.iter().map(|step| step.tiling(&self.settings)).collect();
        let mut losses = vec![Loss::default(); self.steps.len()];
        let workers = machine.for_each_tile(
            &tilings,
            |worker: &mut TileWorker, step, tile| {
                let step = &self.steps[step];
                worker
                    .convert(context, shard_file, step, tile)
                    .map_err(|error| step.weight.data.blame(error))
            },
            |position, loss| {
                let (step, total) = (&self.steps[position.tensor], &mut losses[position.tensor]);
                *total = total.merge(loss);
                let is_due = shard_file.is_some() && position.is_last_tile;
                match is_due
                    .then(|| {
                        refused_losses::refusal(step, total, self.settings.overflow, &self.prefix)
                    })
                    .flatten()
                {
                    Some(message) => {
                        let error =
                            Error::new(ErrorKind::Overflow, message).in_tensor(step.weight.name());
                        Err(step.weight.data.blame(error))
                    }
                    None => Ok(()),
                }
            },
        )?;
        if let Some(shard_file) = shard_file {
            workers.into_iter().try_for_each(|mut worker| shard_file.flush(&mut worker.pen))?;
        }
        Ok(losses)
    }
}
