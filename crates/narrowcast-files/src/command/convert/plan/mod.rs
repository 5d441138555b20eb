//! The third phase: decides everything that a conversion will write.
//!
//! `fates` gives each tensor its format. On the way, `option_checks` refuses options that conflict,
//! `request` applies the patterns, `formats` says what one tensor can be, and `loader_demands`
//! makes layers agree where a loader needs that. After a failure, `refusal` finds a command that
//! works. This file then arranges the tensors into shards, with `config` and `sharing`.

pub mod choice;
mod config;
pub mod fates;
mod formats;
mod gguf_types;
mod loader_demands;
mod option_checks;
pub mod patterns;
mod refusal;
mod request;
mod sharing;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use narrowcast::{DType, Scheme};

use self::choice::Choice;
use self::config::{Converted, Descriptions};
use self::fates::{Fates, ModelFates};
use super::gather::ConvertInput;
use super::report::notes::Notes;
use super::route::Route;
use super::write::shard::{ShardWork, VERSION};
use super::write::tensor::{Action, Amax, TensorStep, WriteSettings};
use super::{Convert, Target};
use crate::Result;
use crate::command::convert::importance::{Findings, Imatrix, NOT_PROBED};
use crate::container::{self, Metadata, gguf};
use crate::file::{slashed, within};
use crate::loader::{Loader, Medium};
use crate::message::{Remark, counted, message};
use crate::model::index::Index;
use crate::model::metadata::{self, TensorChanges};
use crate::model::{Model, Subject, listing};

pub struct Plan {
    pub route: Route,
    pub loaders: Vec<Loader>,
    pub models: Vec<PlannedModel>,
    pub descriptions: Descriptions,
    pub remarks: Vec<Remark>,
    pub notes: Notes,
    /// Where the importance came from, for the first model that uses any.
    pub importance: Option<String>,
    /// The input's shards and indexes, and their size.
    pub inputs: Vec<PathBuf>,
    pub input_bytes: u64,
    pub left_out_objects: Vec<String>,
}

pub struct PlannedModel {
    /// With its path within the output.
    pub index: Option<(PathBuf, Index)>,
    pub shards: Vec<PlannedShard>,
    pub has_renamed_files: bool,
}

pub struct PlannedShard {
    /// Its path within the output. `None` if it is not written, because nothing is left of it.
    pub relative: Option<PathBuf>,
    /// How the report calls each file that it is read from.
    pub files: Vec<(PathBuf, String)>,
    /// How the output's index calls it.
    pub listed_as: String,
    pub metadata: Option<Metadata>,
    pub fields: Option<gguf::Fields>,
    pub work: ShardWork,
}

impl Plan {
    /// Takes the models out of `input`.
    pub fn new(options: &Convert, input: &mut ConvertInput) -> Result<Self> {
        let Fates { loaders, unserved, models: fates } =
            fates::decide(options, input).map_err(|refusal| refusal.explain(options, input))?;
        let route = input.route;
        let present = input.listing.iter().flat_map(|listing| listing.side_files.clone()).collect();
        let mut planner = Planner {
            options,
            route,
            loaders: &loaders,
            target: &input.target,
            descriptions: Descriptions {
                source: input.path.clone(),
                present,
                ..Descriptions::default()
            },
            stale_metadata: BTreeSet::new(),
            notes: Notes::new(unserved),
            importance: None,
        };
        let (left_out_objects, object_remarks) = left_out_objects(&input.models);
        let all = input.models.drain(..).zip(input.subjects.drain(..)).zip(fates);
        let mut findings = input.findings.drain(..);
        let models = all.map(|((model, subject), fates)| {
            planner.plan_model(model, subject, fates, findings.next().unwrap_or_default())
        });
        let models = models.collect::<Result<_>>()?;

        let Planner { mut descriptions, stale_metadata, notes, importance, .. } = planner;
        let mut remarks = std::mem::take(&mut descriptions.remarks);
        remarks.extend(object_remarks);
        if *route.input == gguf::CONTAINER
            && route.input != route.output
            && options.tensor.is_none()
        {
            remarks.push(Remark::Note(message![
                "the tensors keep GGUF's names and order of rows, and its metadata and tokenizer \
                 are left out"
            ]));
        }
        if !stale_metadata.is_empty() {
            let keys =
                Vec::from_iter(stale_metadata.iter().map(|key| format!("{key:?}"))).join(", ");
            remarks.push(Remark::Note(
                format!("left out of the metadata as no longer true: {keys}").into(),
            ));
        }
        let (inputs, input_bytes) = (std::mem::take(&mut input.files), input.bytes);
        Ok(Self {
            route,
            loaders,
            models,
            descriptions,
            remarks,
            notes,
            importance,
            inputs,
            input_bytes,
            left_out_objects,
        })
    }

    /// The shards that are written.
    pub fn written(&self) -> impl Iterator<Item = (&PathBuf, &ShardWork)> + Clone {
        let shards = self.models.iter().flat_map(|model| &model.shards);
        shards.filter_map(|shard| Some((shard.relative.as_ref()?, &shard.work)))
    }
}

struct Planner<'a> {
    options: &'a Convert,
    route: Route,
    loaders: &'a [Loader],
    target: &'a Path,
    descriptions: Descriptions,
    stale_metadata: BTreeSet<String>,
    notes: Notes,
    importance: Option<String>,
}

impl Planner<'_> {
    fn plan_model(
        &mut self,
        mut model: Model,
        subject: Subject,
        fates: ModelFates,
        mut findings: Findings,
    ) -> Result<PlannedModel> {
        let (options, medium, loaders) = (self.options, self.route.medium, self.loaders);
        let widens = subject.weights.iter().zip(&fates.choices).any(|(weight, choice)| {
            weight.data.encoding.is_narrow_float() && choice.action.cast_type().is_some()
        });
        if subject.is_scaled || widens {
            self.descriptions.forget_quantization(&model.folder)?;
        }
        let converted =
            Converted { folder: &model.folder, subject: &subject, fates: &fates, loaders };
        let model_dtype = match model.config.take().filter(|_| self.route.is_folder()) {
            Some(config) => self.descriptions.update_config(options, config, &converted)?,
            None => None,
        };
        let settings = WriteSettings {
            rounding: options.rounding,
            seeds_by_name: !self.route.input.is_one_array,
            overflow: options.overflow,
            scale_rule: options.scale_rule,
            fp8_scale: if medium == Medium::File { Some(DType::F32) } else { model_dtype },
            writer: medium.writer(),
            threads: options.machine.threads,
        };

        let (amaxes, cause) = sharing::amaxes(&subject, &fates.choices, medium, loaders);
        self.notes.unit_scale_cause = self.notes.unit_scale_cause.or(cause);
        let uses_importance =
            |choice: &Choice| choice.scheme().is_some_and(|scheme| options.uses_importance(scheme));
        let Subject { weights, is_scaled, mut importance, decoder, .. } = subject;
        if decoder.is_none() && options.imatrix == Imatrix::Probe {
            importance.misfit = Some(NOT_PROBED.into());
        }
        let importance = fates.choices.iter().any(uses_importance).then_some(importance);
        self.importance = self.importance.take().or(importance.as_ref().map(ToString::to_string));
        let (mut guests, twins) = (sharing::guests(&weights, &amaxes), sharing::twins(&weights));
        let steps = weights.into_iter().zip(fates.choices).zip(amaxes.into_iter().zip(twins));
        let steps = steps.flat_map(|((weight, choice), (amax, twin))| {
            // A scaled weight that stays as it is has each of its tensors copied.
            let (whole, parts) = match choice.action {
                Action::Copy => (None, Some(weight.into_parts())),
                _ => {
                    let columns = weight.shape().last().copied().unwrap_or(1);
                    let importance = uses_importance(&choice)
                        .then(|| findings.take_weights(weight.name(), columns));
                    let step = TensorStep::new(weight, choice, amax, twin);
                    (
                        Some(TensorStep {
                            importance: importance.unwrap_or_default().into(),
                            ..step
                        }),
                        None,
                    )
                }
            };
            let parts = parts.into_iter().flatten();
            parts.map(move |part| TensorStep::new(part, choice, Amax::Unused, None)).chain(whole)
        });
        let mut steps = steps.peekable();
        let has_renamed_files = self.route.is_folder() && self.route.input == container::PYTORCH;
        let renamed = |path: PathBuf| match has_renamed_files {
            true => listing::as_safetensors(&slashed(&path)).into(),
            false => path,
        };
        let (is_one_shard, mut shards) = (model.shards.len() == 1, Vec::new());
        for shard in model.shards {
            let is_here = |step: &TensorStep| {
                is_one_shard || step.weight.data.file.as_os_str() == shard.path.as_os_str()
            };
            let mut steps = Vec::from_iter(std::iter::from_fn(|| steps.next_if(is_here)));
            steps.shrink_to_fit();
            let files = shard.files().map(|file| (file.clone(), shard.name_of(file))).collect();
            let mut fields = shard.header.fields;
            if let Some(fields) = fields.as_mut().filter(|_| medium == Medium::Gguf) {
                let stale = metadata::update_gguf(
                    fields,
                    options.to.file_type().or_else(|| {
                        main_scheme(&steps).and_then(|it| Target::from(it).file_type())
                    }),
                    steps.iter().any(TensorStep::alters),
                    importance.as_ref(),
                );
                self.stale_metadata.extend(stale);
            }
            let relative = renamed(shard.relative);
            // A GGUF file's `metadata` is only a summary of its fields.
            let mut metadata = shard.header.metadata.filter(|_| fields.is_none());
            if let Some(metadata) = &mut metadata {
                let widens = |step: &TensorStep| {
                    step.alters() && step.weight.data.encoding.is_narrow_float()
                };
                let change = TensorChanges {
                    alters: options.tensor.is_some() || steps.iter().any(TensorStep::alters),
                    decodes: is_scaled || steps.iter().any(widens),
                };
                self.stale_metadata.extend(metadata::remove_stale(metadata, change));
            }
            // An index cannot list a shard that held only scales.
            let is_empty = steps.iter().all(|step| step.action == Action::Drop);
            let work = ShardWork {
                version: VERSION.into(),
                shown: within(self.target, &relative),
                staged: None,
                prefix: model.prefix.clone(),
                settings: settings.clone(),
                steps,
                guests: guests.remove(&shard.path).unwrap_or_default(),
                offsets: Vec::new(),
            };
            let relative = (!is_empty || model.index.is_none()).then_some(relative);
            let listed_as = if has_renamed_files {
                listing::as_safetensors(&shard.listed_as)
            } else {
                shard.listed_as
            };
            shards.push(PlannedShard { relative, files, listed_as, metadata, fields, work });
        }
        let place = |index: Index| {
            (renamed(model.folder.join(index.document.path.file_name().unwrap_or_default())), index)
        };
        Ok(PlannedModel { index: model.index.map(place), shards, has_renamed_files })
    }
}

/// The scheme that most values are quantized to.
fn main_scheme(steps: &[TensorStep]) -> Option<Scheme> {
    let values = |scheme: &Scheme| -> usize {
        steps
            .iter()
            .filter(|step| step.action.scheme() == Some(*scheme))
            .map(|step| step.weight.len())
            .sum()
    };
    Scheme::ALL.iter().copied().max_by_key(values).filter(|scheme| values(scheme) > 0)
}

/// The names of what the files hold beside tensors, and what to say of it.
fn left_out_objects(models: &[Model]) -> (Vec<String>, Option<Remark>) {
    const MOST_NAMED: usize = 8;
    let objects = Vec::from_iter(models.iter().flat_map(Model::objects));
    let named = Vec::from_iter(objects.iter().take(MOST_NAMED).map(|name| format!("{name:?}")));
    let more = match objects.len() - named.len() {
        0 => String::new(),
        more => format!(" and {}", counted(more as u64, "other", "others")),
    };
    let note = format!("left out, as they are not tensors: {}{more}", named.join(", "));
    (objects, (!named.is_empty()).then(|| Remark::Note(note.into())))
}
