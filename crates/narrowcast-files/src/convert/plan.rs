//! Decides, from the headers alone, what becomes of each tensor and each file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use glob::Pattern;
use narrowcast::{DType, Overflow, Rounding, Scheme};

use super::report::{Fate, Report, TensorReport};
use super::task::{Action, Settings, Step, Task, VERSION};
use super::{Convert, Target, layers, scheme_names};
use crate::checkpoint::index::Index;
use crate::checkpoint::{Checkpoint, Container, Model, Shard, config, slashed};
use crate::safetensors::{self, Entry, Placement};
use crate::scaled::{self, SCHEMES, Values};
use crate::stored::{Encoding, Stored};
use crate::{Error, Result, npy};

/// Everything that a conversion will write.
#[derive(Debug, Default)]
pub struct Plan {
    pub shards: Vec<PlannedShard>,
    /// Indexes and configs, by their paths within the output.
    pub documents: BTreeMap<PathBuf, String>,
    /// Its tensors that are not dropped match the shards' steps, in order.
    pub report: Report,
}

#[derive(Debug)]
pub struct PlannedShard {
    pub relative: PathBuf,
    pub header: Vec<u8>,
    pub size: u64,
    pub task: Task,
}

/// A path within a checkpoint. Joining an empty one would add a slash to a file's name.
pub fn within(root: &Path, relative: &Path) -> PathBuf {
    if relative.as_os_str().is_empty() { root.to_owned() } else { root.join(relative) }
}

enum Decision {
    Keep(String),
    Drop,
    Cast(DType),
    Quantize(Scheme),
}

pub struct Planner<'a> {
    options: &'a Convert,
    source: Container,
    target: &'a Path,
    output: Container,
    /// Each with whether it has matched.
    patterns: Vec<(Pattern, bool)>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    /// Checks the options against each other and against the kinds of input and output.
    pub fn new(options: &'a Convert, source: &Checkpoint, target: &'a Path) -> Result<Self> {
        let is_folder = source.container == Container::Folder;
        let output = Container::named(target).unwrap_or(source.container);
        let fault = match options.to {
            _ if is_folder && output != Container::Folder => Some(format!(
                "a folder converts to a folder, not to {target:?}; name a folder, or convert one of its files"
            )),
            _ if is_folder && options.tensor.is_some() => {
                Some("--tensor is for a single file; name the file that holds it".into())
            }
            Target::Plain(_) if options.scale_rule.is_some() => Some(format!(
                "--scale-rule needs a scaled scheme; leave it out, or use one of {}",
                scheme_names()
            )),
            Target::Plain(dtype)
                if is_folder && !matches!(dtype, DType::F32 | DType::Bf16 | DType::F16) =>
            {
                Some(format!(
                    "a model in plain {dtype} would be broken; a folder takes f32, bf16, f16, {}",
                    scheme_names()
                ))
            }
            Target::Plain(dtype)
                if options.overflow == Some(Overflow::Wrap) && dtype.is_float() =>
            {
                Some("only integers wrap; use --overflow standard or saturate".into())
            }
            Target::Plain(_) => None,
            Target::Scaled(scheme) if !SCHEMES.contains(&scheme) => Some(format!(
                "{scheme} is not written to checkpoints, because no loader reads FP6; use one of {}",
                scheme_names()
            )),
            Target::Scaled(scheme) if !source.models.iter().any(is_quantizable) || !is_folder => {
                Some(format!(
                    "{scheme} needs a model folder with a {}, which tells loaders about the scales; give the folder, or a plain format",
                    config::FILE_NAME
                ))
            }
            Target::Scaled(_) if options.device.is_some() => Some(CPU_ONLY.into()),
            Target::Scaled(scheme) => {
                options.scale_rule.filter(|rule| !scheme.rules().contains(rule)).map(|rule| {
                    let rules: Vec<&str> = scheme.rules().iter().map(|rule| rule.name()).collect();
                    format!("{scheme} has no scale rule {rule}; use {}", rules.join(", "))
                })
            }
        };
        if let Some(fault) = fault {
            return Err(Error::option(fault).in_file(&source.path));
        }
        let patterns = options.keep.iter().map(|text| match Pattern::new(text) {
            Ok(pattern) => Ok((pattern, false)),
            Err(cause) => Err(Error::option(format!(
                "--keep {text:?}: {}; patterns have *, ? and [...]",
                cause.msg
            ))),
        });
        let patterns = patterns.collect::<Result<_>>()?;
        Ok(Self {
            options,
            source: source.container,
            target,
            output,
            patterns,
            plan: Plan::default(),
        })
    }

    pub fn plan(mut self, source: &Path, models: Vec<Model>) -> Result<Plan> {
        for model in models {
            self.add_model(model).map_err(|error| error.in_file(source))?;
        }
        let report = &mut self.plan.report;
        if let Target::Scaled(scheme) = self.options.to
            && !report.tensors.iter().any(|tensor| tensor.fate == Fate::Quantized)
        {
            let example =
                report.tensors.iter().max_by_key(|tensor| (tensor.shape.len() == 2, tensor.bytes));
            let example = example.map_or(String::new(), |tensor| {
                format!(" ({:?}: {})", tensor.name, tensor.reason.as_deref().unwrap_or_default())
            });
            let message = format!(
                "no tensor can be quantized to {scheme}{example}; use another scheme, or --to bf16"
            );
            return Err(Error::unsupported(message).in_file(source));
        }
        let unused = self.patterns.iter().filter(|(_, matched)| !matched);
        report.notes.extend(
            unused.map(|(pattern, _)| format!("--keep {:?} matches no tensor", pattern.as_str())),
        );
        Ok(self.plan)
    }

    fn add_model(&mut self, mut model: Model) -> Result<()> {
        let values = self.select(model.values()?)?;
        let is_scaled =
            model.is_declared_quantized()? || values.iter().any(|values| values.scaling.is_some());
        if let Target::Scaled(_) = self.options.to {
            check_quantizable(&model, is_scaled)?;
        }
        let decisions = values.iter().map(|values| {
            self.decide(&model, values, is_scaled)
                .map_err(|error| values.data.blame(error.in_tensor(values.name())))
        });
        let decisions: Vec<Decision> = decisions.collect::<Result<_>>()?;
        let model_dtype = model.config.as_ref().map(|config| config.dtype()).transpose()?.flatten();
        self.add_config(&mut model, &values, &decisions)?;
        // From here on each tensor is described once, by `values`, which keeps the memory down.
        model.shards.iter_mut().for_each(|shard| shard.header.tensors = Vec::new());

        let mut fused = HashMap::<(String, String), Vec<Stored>>::new();
        for (values, decision) in values.iter().zip(&decisions) {
            if let Decision::Quantize(Scheme::Nvfp4) = decision {
                fused.entry(fusion_key(&values.data)).or_default().push(values.data.clone());
            }
        }
        let shard_names = model.index.iter().flat_map(|index| index.weight_map.values());
        let shard_names: HashMap<PathBuf, &String> =
            shard_names.map(|name| (model.folder.join(Index::shard_path(name)), name)).collect();
        let mut weight_map = BTreeMap::new();
        let mut total_size = 0;
        let mut tensors = values.into_iter().zip(decisions).peekable();
        for shard in &model.shards {
            let mut builder = ShardBuilder::default();
            while let Some((values, decision)) =
                tensors.next_if(|(values, _)| *values.data.file == *shard.path)
            {
                let report = builder.add(values, decision, self, model_dtype, &fused)?;
                self.plan.report.tensors.push(TensorReport {
                    name: format!("{}{}", model.prefix, report.name),
                    file: shard.name(),
                    ..report
                });
            }
            // An index cannot list a shard that held only scales.
            if builder.entries.is_empty() && model.index.is_some() {
                self.plan.report.input_bytes += shard.size;
                continue;
            }
            let placement = self.place(shard, &builder.entries)?;
            total_size += placement.size - placement.header.len() as u64;
            let shard_name =
                shard_names.get(&shard.relative).map_or(String::new(), |&name| name.clone());
            for entry in std::mem::take(&mut builder.entries) {
                if weight_map.contains_key(&entry.name) {
                    return Err(Error::unsupported(
                        "the output would hold this name twice; rename or --keep its weight",
                    )
                    .in_tensor(&entry.name));
                }
                weight_map.insert(entry.name, shard_name.clone());
            }
            self.add_shard(shard, builder, placement);
        }
        if let Some(index) = model.index {
            let relative = model.folder.join(index.document.path.file_name().unwrap_or_default());
            self.plan.documents.insert(relative, index.updated(&weight_map, total_size)?);
        }
        Ok(())
    }

    /// Applies `--tensor`.
    fn select(&self, mut values: Vec<Values>) -> Result<Vec<Values>> {
        let choices = |values: &[Values]| {
            let example = values
                .first()
                .map_or(String::new(), |first| format!(", such as {:?}", first.name()));
            format!("the file holds {} tensors{example}", values.len())
        };
        match &self.options.tensor {
            Some(name) if self.source == Container::Npy => values[0].data.name = name.clone(),
            Some(name) => match values.iter().position(|values| values.name() == name) {
                Some(position) => values = vec![values.swap_remove(position)],
                None => {
                    return Err(Error::option(format!(
                        "no tensor is called {name:?}; {}",
                        choices(&values)
                    )));
                }
            },
            None if self.output == Container::Npy && values.len() != 1 => {
                return Err(Error::option(format!(
                    "{}, and a .npy file holds one; pick it with --tensor",
                    choices(&values)
                )));
            }
            None => {}
        }
        Ok(values)
    }

    fn is_kept(&mut self, prefix: &str, name: &str) -> bool {
        let mut kept = false;
        for (pattern, matched) in &mut self.patterns {
            if [name, &format!("{prefix}{name}")]
                .iter()
                .any(|name| pattern.matches(name) || pattern.as_str() == *name)
            {
                (*matched, kept) = (true, true);
            }
        }
        kept
    }

    fn decide(&mut self, model: &Model, values: &Values, is_scaled: bool) -> Result<Decision> {
        let is_kept = self.is_kept(&model.prefix, values.name());
        let keep = |reason: &str| Decision::Keep(reason.into());
        let encoding = values.data.encoding;
        Ok(match self.options.to {
            _ if values.scaling.is_some() && self.options.device.is_some() => {
                return Err(Error::option(CPU_ONLY));
            }
            _ if values.scaling.is_some() && is_kept => {
                return Err(Error::option(
                    "it cannot stay scaled in an unscaled checkpoint; narrow the --keep pattern",
                ));
            }
            Target::Plain(dtype) if values.scaling.is_some() => {
                Decision::Cast(self.stored_as(dtype))
            }
            _ if is_kept => keep("matches --keep"),
            _ if is_scaled
                && scaled::is_activation_scale(values.name())
                && self.output != Container::Npy =>
            {
                Decision::Drop
            }
            _ if encoding.readable().is_none() => keep(&format!("{encoding} is not decoded")),
            _ if encoding.float().is_none() && self.source != Container::Npy => keep("not a float"),
            Target::Plain(dtype) => Decision::Cast(self.stored_as(dtype)),
            Target::Scaled(_) if !is_quantizable(model) => keep("no model config describes it"),
            Target::Scaled(scheme) => layers::reason_to_skip(&values.data, scheme)
                .map_or(Decision::Quantize(scheme), Decision::Keep),
        })
    }

    /// FP4 is packed in safetensors, and one to a byte in a .npy file.
    fn stored_as(&self, dtype: DType) -> DType {
        match dtype {
            DType::E2M1 | DType::E2M1Packed if self.output == Container::Npy => DType::E2M1,
            DType::E2M1 => DType::E2M1Packed,
            other => other,
        }
    }

    /// A checkpoint's tensors each get their own random bits.
    fn seed(&self, name: &str) -> u64 {
        let fnv1a = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        match self.options.rounding {
            Rounding::Stochastic { seed } if self.source == Container::Npy => seed,
            Rounding::Stochastic { seed } => seed ^ name.bytes().fold(0xcbf2_9ce4_8422_2325, fnv1a),
            _ => 0,
        }
    }

    fn add_config(
        &mut self,
        model: &mut Model,
        values: &[Values],
        decisions: &[Decision],
    ) -> Result<()> {
        let Some(mut config) = model.config.clone().filter(|_| self.source == Container::Folder)
        else {
            return Ok(());
        };
        let relative = model.folder.join(config::FILE_NAME);
        match self.options.to {
            Target::Plain(dtype) => {
                config.remove_quantization()?;
                config.update_dtype(dtype)?;
            }
            Target::Scaled(scheme) => {
                let modules = |quantized: bool| {
                    let chosen = values.iter().zip(decisions).filter(move |(_, decision)| {
                        matches!(decision, Decision::Quantize(_)) == quantized
                    });
                    chosen.filter_map(|(values, _)| layers::module_of(&values.data))
                };
                let quantized: HashSet<&str> = modules(true).collect();
                if quantized.is_empty() {
                    return Ok(());
                }
                if scaled::is_fp4(scheme) && config.dtype()? != Some(DType::Bf16) {
                    self.plan.report.notes.push(format!(
                        "{} now says bfloat16, the only type that FP4 models run in",
                        slashed(&relative)
                    ));
                }
                if scaled::is_fp4(scheme) {
                    config.require_bf16()?;
                }
                config.set_quantization(
                    scheme,
                    &layers::ignore_list(&modules(false).collect::<Vec<_>>(), &quantized),
                )?;
            }
        }
        self.plan.documents.insert(relative, config.0.into_text());
        Ok(())
    }

    fn place(&self, shard: &Shard, entries: &[Entry]) -> Result<Placement> {
        match self.output {
            Container::Npy => npy::header::place(entries[0].encoding, &entries[0].shape),
            _ => safetensors::place(shard.header.metadata.as_ref(), entries),
        }
        .map_err(|error| error.in_file(&within(self.target, &shard.relative)))
    }

    fn add_shard(&mut self, shard: &Shard, builder: ShardBuilder, placement: Placement) {
        let ShardBuilder { mut steps, amax_groups, .. } = builder;
        let slots = steps.iter_mut().flat_map(|step| &mut step.offsets);
        slots.zip(placement.offsets).for_each(|(slot, offset)| *slot = offset);
        let settings = Settings {
            rounding: self.options.rounding.name().into(),
            overflow: self.options.overflow.map(|overflow| overflow.name().into()),
            scale_rule: self.options.scale_rule.map(|rule| rule.name().into()),
            threads: self.options.machine.threads,
        };
        let shown = within(self.target, &shard.relative);
        let task =
            Task { version: VERSION.into(), shown, staged: None, settings, amax_groups, steps };
        self.plan.report.input_bytes += shard.size;
        self.plan.report.output_bytes += placement.size;
        self.plan.shards.push(PlannedShard {
            relative: shard.relative.clone(),
            header: placement.header,
            size: placement.size,
            task,
        });
    }
}

const CPU_ONLY: &str = "scaled weights are converted on the CPU only; use --device cpu";

/// A sub-folder's config may belong to a module that knows no quantization, as in `2_Dense/`.
fn is_quantizable(model: &Model) -> bool {
    let is_root = model.folder.as_os_str().is_empty();
    model
        .config
        .as_ref()
        .is_some_and(|config| is_root || config.model_types().is_ok_and(|types| !types.is_empty()))
}

fn check_quantizable(model: &Model, is_scaled: bool) -> Result<()> {
    if is_scaled {
        return Err(Error::unsupported(
            "the model is quantized already; start from the original, or convert it --to bf16 first",
        ));
    }
    let Some(config) = &model.config else { return Ok(()) };
    match config.model_types()?.iter().find(|name| layers::CONV1D_MODELS.contains(&name.as_str())) {
        Some(name) => Err(Error::unsupported(format!(
            "a {name:?} model cannot be quantized: its layers are Conv1D, whose scales loaders drop; use --to bf16 or f16"
        ))
        .in_file(&config.0.path)),
        None => Ok(()),
    }
}

fn fusion_key(weight: &Stored) -> (String, String) {
    let (parent, kind) = layers::fusion_key(layers::module_of(weight).unwrap_or(&weight.name));
    (parent.into(), kind.into())
}

#[derive(Default)]
struct ShardBuilder {
    entries: Vec<Entry>,
    steps: Vec<Step>,
    amax_groups: Vec<Vec<Stored>>,
    fused_groups: HashMap<(String, String), usize>,
}

impl ShardBuilder {
    fn add(
        &mut self,
        values: Values,
        decision: Decision,
        planner: &Planner,
        model_dtype: Option<DType>,
        fused: &HashMap<(String, String), Vec<Stored>>,
    ) -> Result<TensorReport> {
        let (name, shape) = (values.name().to_owned(), values.shape().to_vec());
        let mut report = TensorReport {
            name: name.clone(),
            file: String::new(),
            shape: shape.clone(),
            from: values.format(),
            to: values.format(),
            fate: Fate::Kept,
            reason: None,
            bytes: 0,
            loss: Default::default(),
        };
        let (action, entries) = match decision {
            Decision::Drop => {
                return Ok(TensorReport {
                    fate: Fate::Dropped,
                    reason: Some("an activation's scale".into()),
                    ..report
                });
            }
            Decision::Keep(reason) => {
                report.reason = Some(reason);
                (Action::Copy, vec![Entry { name, encoding: values.data.encoding, shape }])
            }
            Decision::Cast(dtype) => {
                if dtype == DType::E2M1Packed && shape.last().is_none_or(|last| last % 2 == 1) {
                    return Err(values.data.blame(Error::unsupported(format!(
                        "FP4 is packed in pairs, which needs an even last axis, not the shape {shape:?}; use --keep {name:?} or write a .npy file"
                    ))));
                }
                let encoding = Encoding::Number(dtype);
                report.to = encoding.to_string();
                report.fate = if values.scaling.is_some() { Fate::Dequantized } else { Fate::Cast };
                (Action::Cast(dtype), vec![Entry { name, encoding, shape }])
            }
            Decision::Quantize(scheme) => {
                // The loader rounds FP8's scales to the model's type.
                let model_dtype = model_dtype
                    .filter(|dtype| matches!(dtype, DType::F32 | DType::Bf16 | DType::F16));
                let fp8_scale = model_dtype.or(values.data.encoding.float()).unwrap_or(DType::F32);
                let amax_group = scheme.needs_amax().then(|| self.amax_group(&values.data, fused));
                (report.fate, report.to) = (Fate::Quantized, scheme.to_string());
                (
                    Action::Quantize { scheme, fp8_scale, amax_group },
                    scaled::entries(&name, &shape, scheme, fp8_scale)?,
                )
            }
        };
        report.bytes = entries
            .iter()
            .map(|entry| entry.encoding.byte_len(&entry.shape))
            .sum::<Result<u64>>()?;
        self.steps.push(Step {
            seed: planner.seed(values.name()),
            values,
            action,
            offsets: vec![0; entries.len()],
        });
        self.entries.extend(entries);
        Ok(report)
    }

    fn amax_group(
        &mut self,
        weight: &Stored,
        fused: &HashMap<(String, String), Vec<Stored>>,
    ) -> usize {
        let next = self.amax_groups.len();
        let (group, members) = match fused.get_key_value(&fusion_key(weight)) {
            Some((key, members)) => {
                (*self.fused_groups.entry(key.clone()).or_insert(next), &members[..])
            }
            None => (next, std::slice::from_ref(weight)),
        };
        if group == next {
            self.amax_groups.push(members.to_vec());
        }
        group
    }
}
