//! Lays out, from the headers alone, everything that a conversion will write.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use narrowcast::{DType, Scheme};

use super::report::{Fate, Report, TensorReport};
use super::rules::{Decision, Rules};
use super::task::{Action, Settings, Step, Task, VERSION};
use super::{Convert, Target, layers};
use crate::checkpoint::config::{self, Config};
use crate::checkpoint::index::Index;
use crate::checkpoint::{Checkpoint, Container, Model, Shard, slashed};
use crate::safetensors::{self, Entry};
use crate::scaled::{self, Values};
use crate::stored::{Encoding, Stored};
use crate::{Error, Result, npy};

/// Where ModelOpt says that a model is quantized.
const MODELOPT_CONFIG: &str = "hf_quant_config.json";

#[derive(Debug, Default)]
pub struct Plan {
    pub shards: Vec<PlannedShard>,
    /// Indexes and configs, by their paths within the output.
    pub documents: BTreeMap<PathBuf, String>,
    /// Side files that would be untrue of the output, if the input has them.
    pub stale: Vec<PathBuf>,
    /// Its tensors are only the dropped ones so far. The others follow from the shards' steps.
    pub report: Report,
}

#[derive(Debug)]
pub struct PlannedShard {
    pub relative: PathBuf,
    /// How the report calls its input, and what it puts before its tensors' names.
    pub file: String,
    pub prefix: String,
    pub header: Vec<u8>,
    pub size: u64,
    pub task: Task,
}

/// A path within a checkpoint. Joining an empty one would add a slash to a file's name.
pub fn within(root: &Path, relative: &Path) -> PathBuf {
    if relative.as_os_str().is_empty() { root.to_owned() } else { root.join(relative) }
}

impl Plan {
    /// Takes the models out of `source`.
    pub fn new(options: &Convert, source: &mut Checkpoint, target: &Path) -> Result<Self> {
        let mut planner =
            Planner { rules: Rules::new(options, source, target)?, target, plan: Self::default() };
        let added = source.models.drain(..).try_for_each(|model| planner.add_model(model));
        added.and_then(|()| planner.finish()).map_err(|error| error.in_file(&source.path))
    }
}

struct Planner<'a> {
    rules: Rules<'a>,
    target: &'a Path,
    plan: Plan,
}

/// A tensor, what to do with it, and the tensors whose largest magnitude sets its scale.
type Decided = ((Values, Decision), Option<Arc<[Stored]>>);

impl Planner<'_> {
    fn add_model(&mut self, mut model: Model) -> Result<()> {
        let values = self.rules.select(model.take_values()?)?;
        let decisions = self.rules.decide(&model, &values)?;
        if values.iter().any(|values| values.scaling.is_some()) {
            self.plan.stale.push(model.folder.join(MODELOPT_CONFIG));
        }
        let mut model_dtype = None;
        if let Some(config) = model.config.take().filter(|_| self.rules.input == Container::Folder)
        {
            model_dtype = config.dtype()?.filter(|dtype| layers::MODEL_TYPES.contains(dtype));
            self.add_config(config, model.folder.join(config::FILE_NAME), &values, &decisions)?;
        }

        let listed = model.index.iter().flat_map(|index| index.weight_map.values());
        let spellings: HashMap<PathBuf, &String> =
            listed.map(|name| (model.folder.join(Index::shard_path(name)), name)).collect();
        let mut weight_map = BTreeMap::new();
        let mut total_size = 0;
        let amax_groups = amax_groups(&values, &decisions);

        let mut tensors = values.into_iter().zip(decisions).zip(amax_groups).peekable();
        for shard in &model.shards {
            let (mut steps, mut entries) = (Vec::new(), Vec::new());
            while let Some(tensor) =
                tensors.next_if(|((values, _), _)| *values.data.file == *shard.path)
            {
                steps.extend(self.add_tensor(tensor, &model, shard, model_dtype, &mut entries)?);
            }
            self.plan.report.input_bytes += shard.size;
            // An index cannot list a shard that held only scales.
            if entries.is_empty() && model.index.is_some() {
                continue;
            }
            total_size += self.add_shard(&model, shard, steps, &entries)?;
            let spelling = spellings.get(&shard.relative).map_or("", |name| name);
            for Entry { name, .. } in entries {
                if weight_map.contains_key(&name) {
                    let message = "the output would hold this name twice; rename the tensor";
                    return Err(Error::unsupported(message).in_tensor(&name));
                }
                weight_map.insert(name, spelling.to_owned());
            }
        }
        if let Some(index) = model.index {
            let relative = model.folder.join(index.document.path.file_name().unwrap_or_default());
            self.plan.documents.insert(relative, index.updated(&weight_map, total_size)?);
        }
        Ok(())
    }

    fn add_config(
        &mut self,
        mut config: Config,
        relative: PathBuf,
        values: &[Values],
        decisions: &[Decision],
    ) -> Result<()> {
        match self.rules.options.to {
            Target::Plain(dtype) => {
                config.remove_quantization()?;
                config.update_dtype(dtype)?;
            }
            Target::Scaled(scheme) => {
                let (mut quantized, mut skipped) = (HashSet::new(), Vec::new());
                for (values, decision) in values.iter().zip(decisions) {
                    let module = layers::module_of(&values.data);
                    match decision {
                        Decision::Quantize(_) => quantized.extend(module),
                        _ => skipped.extend(module),
                    }
                }
                if quantized.is_empty() {
                    return Ok(());
                }
                let notes = &mut self.plan.report.notes;
                if scheme.group().is_some() {
                    if config.dtype()? != Some(DType::Bf16) {
                        let path = slashed(&relative);
                        notes.push(format!(
                            "{path} now says bfloat16, the only type that {scheme} runs in"
                        ));
                    }
                    config.require_bf16()?;
                }
                if let Some(name) = config
                    .model_type_among(&layers::NO_FP4_MODELS)?
                    .filter(|_| scaled::is_fp4(scheme))
                {
                    notes.push(format!(
                        "transformers 5.27 fails to load a {name:?} model in FP4; it loads FP8"
                    ));
                }
                if !layers::EXPERT_SCHEMES.contains(&scheme)
                    && quantized.iter().any(|module| layers::is_expert(module))
                {
                    notes.push(format!(
                        "transformers 5.27 {} a mixture of experts in {scheme}; it loads {}",
                        if scheme == Scheme::Nvfp4 {
                            "computes nonsense from"
                        } else {
                            "fails to load"
                        },
                        layers::EXPERT_SCHEMES.map(Scheme::name).join(", ")
                    ));
                }
                config.set_quantization(scheme, &layers::ignore_list(&skipped, &quantized))?;
            }
        }
        self.plan.documents.insert(relative, config.0.into_text());
        Ok(())
    }

    /// Adds what a tensor becomes to `entries`, and gives the step that writes that.
    fn add_tensor(
        &mut self,
        ((values, decision), amax_group): Decided,
        model: &Model,
        shard: &Shard,
        model_dtype: Option<DType>,
        entries: &mut Vec<Entry>,
    ) -> Result<Option<Step>> {
        let (name, shape) = (values.name(), values.shape());
        let plain = |encoding| vec![Entry { name: name.into(), encoding, shape: shape.into() }];
        let (action, outputs) = match decision {
            Decision::Drop => {
                let reason = Some("an activation's scale".into());
                let dropped = TensorReport {
                    fate: Fate::Dropped,
                    reason,
                    ..TensorReport::kept(&values, &model.prefix, shard.name())
                };
                self.plan.report.tensors.push(dropped);
                return Ok(None);
            }
            Decision::Keep(reason) => (Action::Copy { reason }, plain(values.data.encoding)),
            Decision::Cast(DType::E2M1Packed) if shape.last().is_none_or(|last| last % 2 == 1) => {
                return Err(values.data.blame(Error::unsupported(format!(
                    "FP4 is packed in pairs, which needs an even last axis, not the shape \
                     {shape:?}; use --keep {name:?} or write a .npy file"
                ))));
            }
            Decision::Cast(dtype) => (Action::Cast(dtype), plain(Encoding::Number(dtype))),
            Decision::Quantize(scheme) => {
                // The loader rounds FP8's scales to the model's type.
                let fp8_scale = model_dtype.or(values.data.encoding.float()).unwrap_or(DType::F32);
                let outputs = scaled::entries(name, shape, scheme, fp8_scale)?;
                (Action::Quantize { scheme, fp8_scale }, outputs)
            }
        };
        let sizes = outputs.iter().map(|entry| entry.encoding.byte_len(&entry.shape));
        let bytes = sizes.sum::<Result<u64>>()?;
        let (seed, offsets) = (self.rules.seed(name), vec![0; outputs.len()]);
        entries.extend(outputs);
        Ok(Some(Step { values, action, seed, amax_group, offsets, bytes }))
    }

    /// Gives the bytes of the shard's tensors.
    fn add_shard(
        &mut self,
        model: &Model,
        shard: &Shard,
        mut steps: Vec<Step>,
        entries: &[Entry],
    ) -> Result<u64> {
        let shown = within(self.target, &shard.relative);
        let placement = match self.rules.output {
            Container::Npy => npy::header::place(entries[0].encoding, &entries[0].shape),
            _ => safetensors::place(shard.header.metadata.as_ref(), entries),
        };
        let safetensors::Placement { header, offsets, size } =
            placement.map_err(|error| error.in_file(&shown))?;
        let slots = steps.iter_mut().flat_map(|step| &mut step.offsets);
        slots.zip(offsets).for_each(|(slot, offset)| *slot = offset);

        let options = self.rules.options;
        let settings = Settings {
            rounding: options.rounding.name().into(),
            overflow: options.overflow.map(|overflow| overflow.name().into()),
            scale_rule: options.scale_rule.map(|rule| rule.name().into()),
            threads: options.machine.threads,
        };
        let task = Task { version: VERSION.into(), shown, staged: None, settings, steps };
        let tensor_bytes = size - header.len() as u64;
        self.plan.report.output_bytes += size;
        self.plan.shards.push(PlannedShard {
            relative: shard.relative.clone(),
            file: shard.name(),
            prefix: model.prefix.clone(),
            header,
            size,
            task,
        });
        Ok(tensor_bytes)
    }

    fn finish(mut self) -> Result<Plan> {
        let steps = || self.plan.shards.iter().flat_map(|shard| &shard.task.steps);
        if let Target::Scaled(scheme) = self.rules.options.to
            && !steps().any(|step| matches!(step.action, Action::Quantize { .. }))
        {
            let largest = steps().max_by_key(|step| (step.values.shape().len() == 2, step.bytes));
            let example = largest.and_then(|step| match &step.action {
                Action::Copy { reason } => Some(format!(" ({:?}: {reason})", step.values.name())),
                _ => None,
            });
            return Err(Error::unsupported(format!(
                "no tensor can be quantized to {scheme}{}; use another scheme, or --to bf16",
                example.unwrap_or_default()
            )));
        }
        let unmatched = self.rules.unmatched_patterns();
        let notes = unmatched.map(|pattern| format!("--keep {pattern:?} matches no tensor"));
        self.plan.report.notes.extend(notes);
        Ok(self.plan)
    }
}

/// For each tensor that has a scale for the whole of it, the tensors that share that scale.
fn amax_groups(values: &[Values], decisions: &[Decision]) -> Vec<Option<Arc<[Stored]>>> {
    let mut sharing = HashMap::<_, Vec<usize>>::new();
    for (position, (Values { data, .. }, decision)) in values.iter().zip(decisions).enumerate() {
        let key = match decision {
            Decision::Quantize(Scheme::Nvfp4) => layers::module_of(data).map(layers::fusion_key),
            Decision::Quantize(scheme) if scheme.needs_amax() => Some((&*data.name, "")),
            _ => None,
        };
        if let Some(key) = key {
            sharing.entry(key).or_default().push(position);
        }
    }
    let mut groups = vec![None; values.len()];
    for positions in sharing.values() {
        let group: Arc<[Stored]> =
            positions.iter().map(|&position| values[position].data.clone()).collect();
        positions.iter().for_each(|&position| groups[position] = Some(group.clone()));
    }
    groups
}
