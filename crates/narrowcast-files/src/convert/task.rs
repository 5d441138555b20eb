//! The work for one shard, complete enough to be done by another process.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use narrowcast::{DType, Isa, Loss, Overflow, Quantize, Rounding, Scheme};
use serde::{Deserialize, Serialize};

use super::sink::Sink;
use super::worker::{Context, Worker};
use super::{DeviceCast, refusal};
use crate::pipeline::Machine;
use crate::reader::Files;
use crate::scaled::{self, Values};
use crate::stored::Stored;
use crate::tile::Tiling;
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
    /// The tensors, of any shard, whose largest magnitude sets its scale.
    pub amax_group: Option<Arc<[Stored]>>,
    /// Where each tensor that it writes starts.
    pub offsets: Vec<u64>,
    /// Their size together.
    pub bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Copy {
        reason: String,
    },
    Cast(#[serde(with = "serde_with::name")] DType),
    Quantize {
        #[serde(with = "serde_with::name")]
        scheme: Scheme,
        #[serde(with = "serde_with::name")]
        fp8_scale: DType,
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
    for step in &mut task.steps {
        let group = step.amax_group.iter_mut().flat_map(Arc::make_mut);
        step.values
            .parts_mut()
            .chain(group)
            .for_each(|input| input.file = folder.join(&input.file).into());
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
            Action::Copy { .. } | Action::Cast(_) => Values::tiling(&[&self.values]),
        }
    }

    /// Why this loss is refused, if it is.
    pub fn refusal(&self, loss: &Loss, settings: &Settings) -> Option<String> {
        let name = self.values.name();
        match (&self.action, settings.overflow.as_deref()) {
            (&Action::Cast(dtype), None) => {
                refusal::of_cast(loss, dtype, self.values.scaling.is_none().then_some(name))
            }
            // A scheme cannot saturate an infinity: it becomes NaN.
            (&Action::Quantize { scheme, .. }, policy)
                if policy != Some(Overflow::Standard.name()) =>
            {
                refusal::of_quantizing(loss, scheme, name)
            }
            _ => None,
        }
    }
}

impl Task {
    /// How many elements it reads.
    pub fn elements(&self) -> usize {
        let scanned = self.amax_members().map(|(_, tensor)| tensor.len());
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

    /// Each tensor of each amax group once, with the name of its group's first.
    fn amax_members(&self) -> impl Iterator<Item = (&str, &Stored)> {
        let groups = self.steps.iter().filter_map(|step| step.amax_group.as_deref());
        let in_file_order: BTreeMap<_, _> =
            groups.map(|group| ((&group[0].file, group[0].offset), group)).collect();
        in_file_order
            .into_values()
            .flat_map(|group| group.iter().map(|tensor| (&*group[0].name, tensor)))
    }

    fn amaxes(&self, machine: &Machine) -> Result<HashMap<&str, f32>> {
        let members: Vec<(&str, &Stored)> = self.amax_members().collect();
        let tilings: Vec<Tiling> =
            members.iter().map(|(_, tensor)| Tiling::flat(tensor.len())).collect();
        let finder = Quantize::new(Scheme::Fp8Tensor).threads(1).isa(machine.isa);
        let mut amaxes = HashMap::new();
        machine.for_each_tile(
            &tilings,
            |(files, buffer): &mut (Files, Vec<u8>), member, tile| {
                let tensor = members[member].1;
                let view = files.read(tensor, tile, buffer).map_err(|error| tensor.blame(error))?;
                Ok(finder.find_amax(&view)?)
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
        context: &Context,
        sink: Option<&Sink>,
    ) -> Result<Vec<Loss>> {
        let tilings: Vec<Tiling> = self.steps.iter().map(Step::tiling).collect();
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
                let is_due = sink.is_some() && position.is_last_tile;
                match is_due.then(|| step.refusal(total, &self.settings)).flatten() {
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
