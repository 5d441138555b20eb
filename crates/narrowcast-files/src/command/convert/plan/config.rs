//! Updates a model's config and side files to describe its converted tensors.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use narrowcast::DType;

use super::fates::ModelFates;
use super::loader_demands;
use crate::Result;
use crate::command::convert::Convert;
use crate::command::convert::write::tensor::Action;
use crate::convention::{self, SideFile};
use crate::file::slashed;
use crate::json::Document;
use crate::loader::Loader;
use crate::message::Remark;
use crate::model::config::{self, Config, MODEL_TYPES};
use crate::model::quantized::{Extras, runs_in_bf16};
use crate::model::{Subject, layers};

/// The output's files other than tensors and indexes, by their paths within it.
#[derive(Debug, Default)]
pub struct Descriptions {
    pub source: PathBuf,
    /// The input's side files.
    pub present: HashSet<PathBuf>,
    pub rewritten: BTreeMap<PathBuf, Document>,
    /// Side files that would be untrue of the output.
    pub stale: HashSet<PathBuf>,
    pub remarks: Vec<Remark>,
}

/// A model and what is done with each of its tensors.
pub struct Converted<'a> {
    pub folder: &'a Path,
    pub subject: &'a Subject,
    pub fates: &'a ModelFates,
    pub loaders: &'a [Loader],
}

impl Descriptions {
    /// Takes out of a folder what described its quantization.
    pub fn forget_quantization(&mut self, folder: &Path) -> Result<()> {
        for side_file in convention::side_files() {
            let (SideFile::Whole(name) | SideFile::Keys(name, _)) = side_file;
            let path = folder.join(name);
            match side_file {
                _ if !self.present.contains(&path) => {}
                SideFile::Whole(_) => drop(self.stale.insert(path)),
                SideFile::Keys(_, keys) => {
                    let mut document = Document::read(&self.source.join(&path))?;
                    let mut members = document.members(&document.root())?;
                    members.retain(|member| keys.contains(&&*member.key));
                    document.remove(&members);
                    self.rewritten.insert(path, document);
                }
            }
        }
        Ok(())
    }

    /// Gives the type that a loader will give the model, if that is known.
    pub fn update_config(
        &mut self,
        options: &Convert,
        mut config: Config,
        model: &Converted,
    ) -> Result<Option<DType>> {
        let Converted { subject, fates, loaders, .. } = *model;
        let choices = &fates.choices;
        let casts = || choices.iter().filter_map(|choice| choice.action.cast_type());
        let schemes = || choices.iter().filter_map(|choice| choice.scheme());
        let (usual, is_quantized) =
            (options.to.dtype().or(options.rest), schemes().next().is_some());
        if usual.is_none() && !is_quantized && !subject.is_scaled {
            return Ok(None);
        }
        config.remove_quantization()?;

        let path = model.folder.join(config::FILE_NAME);
        let mut note =
            |text| self.remarks.push(Remark::Note(format!("{} {text}", slashed(&path)).into()));
        let is_narrowed = casts().any(|dtype| dtype != DType::F32);
        let needs_f32 = |&loader: &Loader| Some((loader, (loader.rules().needs_f32)(subject)?));
        if let Some((loader, why)) = loaders.iter().find_map(needs_f32) {
            if is_narrowed {
                config.require_dtype(DType::F32)?;
                note(format!("says float32, the type to run the model in, as {loader} {why}"));
            }
        } else if let Some(scheme) = schemes().find(|&scheme| runs_in_bf16(scheme)) {
            if usual.or(subject.stated_type) != Some(DType::Bf16) {
                note(format!("now says bfloat16, the type that loaders run {scheme} in"));
            }
            config.require_dtype(DType::Bf16)?;
        } else if let Some(usual) = usual {
            // The config gets the format that the options name, if any tensor ends up in it.
            let is_kept = subject.weights.iter().zip(choices).any(|(weight, choice)| {
                choice.action == Action::Copy && weight.data.encoding.float() == Some(usual)
            });
            let is_used = is_kept || casts().any(|dtype| dtype == usual);
            if let Some(dtype) = is_used.then_some(usual).or_else(|| casts().next()) {
                config.update_dtype(dtype)?;
            }
        } else if is_narrowed && subject.runs_in_f32 {
            // A loader that is told no type would take that of the first tensor.
            config.require_dtype(DType::F32)?;
        }

        if is_quantized {
            options.machine.monitor.check()?;
            let declaration =
                loader_demands::quantized(subject, choices, None).declaration(&Extras {
                    with_activations: &fates.with_activations,
                    has_fused_names: loaders.iter().any(|loader| loader.rules().needs_fused_names),
                    stacks: subject.weights.iter().filter_map(layers::stack_of).collect(),
                    modules_beside: &subject.modules_beside,
                });
            config.set_quantization(&convention::compressed_tensors::declare(&declaration))?;
        }
        let dtype = config.dtype()?.filter(|dtype| MODEL_TYPES.contains(dtype));
        self.rewritten.insert(path, config.0);
        Ok(dtype)
    }
}
