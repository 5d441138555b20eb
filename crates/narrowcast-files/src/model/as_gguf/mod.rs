//! Presents a model as the GGUF file that it will become: with that file's names, order of rows and
//! fields. The plan and the writer then need not know where it came from.
//!
//! A language model is described by `families`, `settings`, `rope`, `tensors`, `tokenizer` and `card`.

mod card;
#[rustfmt::skip]
mod families;
mod rope;
mod settings;
mod side_files;
mod templates;
mod tensors;
mod tokenizer;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use self::settings::ModelSettings;
use self::side_files::SideFiles;
use super::config::Config;
use super::{Listing, Model, diffusion_families, listing};
use crate::container::gguf::{Fields, Value};
use crate::convention::Weight;
use crate::{Error, Result};

/// The refusal of a language model that would not be written faithfully.
fn beyond(cause: impl Display) -> Error {
    Error::unsupported(format!(
        "{cause}; make a GGUF file with llama.cpp's convert_hf_to_gguf.py --outtype bf16, and \
         convert that"
    ))
}

/// Leaves the one model of a checkpoint that the GGUF file will hold.
pub fn select(models: &mut Vec<Model>) -> Result<()> {
    let example = models.iter().max_by_key(|model| {
        let is_diffusers = |config: &Config| matches!(config.diffusers_class(), Ok(Some(_)));
        let size = model.shards.iter().map(|shard| shard.size).sum::<u64>();
        (model.config.as_ref().is_some_and(is_diffusers), size)
    });
    let example = example.map(|model| model.prefix.clone()).unwrap_or_default();
    models.retain(|model| model.prefix.is_empty() && model.config.is_some() || is_lone(model));
    match models.is_empty() {
        true if example.is_empty() => Err(Error::unsupported(
            "the folder has no config.json, which convert_hf_to_gguf.py needs too; download it",
        )),
        true => Err(Error::option(format!(
            "a GGUF file holds one model; name its folder, such as {example}"
        ))),
        false => Ok(()),
    }
}

fn is_lone(model: &Model) -> bool {
    model.shards.iter().all(|shard| shard.relative.as_os_str().is_empty())
}

/// Gives the model its fields. Returns its weights, and the side files that were read.
pub fn present(
    (root, listing): (&Path, Option<&Listing>),
    model: &mut Model,
    weights: Vec<Weight>,
) -> Result<(Vec<Weight>, Vec<PathBuf>)> {
    if listing.is_none()
        && listing::is_numbered(&root.file_name().unwrap_or_default().to_string_lossy())
    {
        return Err(Error::option("this is one shard of a model; give the model's folder"));
    }
    let class = model.config.as_ref().map(Config::diffusers_class).transpose()?.flatten();
    let (fields, weights, read) = match (diffusion_families::of(&weights), listing, &model.config) {
        (Some(family), ..) => (diffusion_fields(family.architecture, model), weights, Vec::new()),
        (None, Some(listing), Some(config)) if class.is_none() => {
            let mut files = SideFiles::new(root, listing);
            let (fields, weights) = language_model(config, &mut files, weights)?;
            files.read.push(config.0.path.clone());
            (fields, weights, files.read)
        }
        _ => {
            return Err(Error::unsupported(format!(
                "it is no diffusion model that is written as GGUF, which are {}; for a language \
                 model, give its folder with the config and the tokenizer, or a file from \
                 llama.cpp's convert_hf_to_gguf.py",
                diffusion_families::names()
            )));
        }
    };
    model.shards[0].header.fields = Some(fields);
    Ok((weights, read))
}

fn language_model(
    config: &Config,
    files: &mut SideFiles,
    weights: Vec<Weight>,
) -> Result<(Fields, Vec<Weight>)> {
    let settings = ModelSettings::new(config).map_err(|error| error.in_file(&config.0.path))?;
    if files.has("adapter_config.json") {
        return Err(Error::unsupported(
            "the folder holds an adapter, which the GGUF file would lack; merge it into the model \
             with PEFT's merge_and_unload, or move it away",
        ));
    }
    if files.has("modules.json") {
        return Err(beyond("the pooling of a sentence-transformers model is not carried over"));
    }
    let weights = tensors::arrange(&settings, weights)?;
    let mut fields = Fields::new(settings.family.architecture);
    card::describe(files, &mut fields)?;
    settings.describe(&mut fields);
    tokenizer::describe(files, &settings, &mut fields)?;
    Ok((fields, weights))
}

/// ComfyUI builds some models from the `config` in their metadata.
fn diffusion_fields(architecture: &str, model: &Model) -> Fields {
    const CARRIED: [(&str, &str); 3] = [
        ("modelspec.title", "general.name"),
        ("modelspec.license", "general.license"),
        ("config", "config"),
    ];
    let mut fields = Fields::new(architecture);
    for (old, new) in CARRIED {
        if let Some(text) = model.shards[0].header.metadata.as_ref().and_then(|all| all.get(old)) {
            fields.set(new, Value::text(text));
        }
    }
    fields
}
