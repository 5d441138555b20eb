//! Which kind of file or folder is read, and which is written.

use std::path::Path;

use super::Convert;
use crate::container::{self, Container, gguf};
use crate::convention::Weight;
use crate::loader::Medium;
use crate::message::{Flag, counted, message};
use crate::model::{Checkpoint, Model};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub input: &'static Container,
    pub output: &'static Container,
    pub medium: Medium,
}

impl Route {
    pub fn new(options: &Convert, source: &Checkpoint, target: &Path) -> Result<Self> {
        let is_from_folder = source.listing.is_some();
        // A final slash says that a folder is meant, whatever its name looks like.
        let is_marked = target.to_string_lossy().ends_with(std::path::is_separator);
        let named = if is_from_folder && is_marked { None } else { Container::for_output(target)? };
        let input = source.container;
        let output =
            named.unwrap_or(if input.writing.is_some() { input } else { container::DEFAULT });
        let medium = match named {
            _ if *output == gguf::CONTAINER => Medium::Gguf,
            None if is_from_folder => Medium::Folder,
            _ => Medium::File,
        };
        let may_join =
            || Ok::<_, Error>(output == container::DEFAULT && is_diffusers(&source.models)?);
        let fault = if medium == Medium::Gguf && input != output && options.tensor.is_some() {
            message!["a GGUF file is made of a whole model; leave out ", Flag::TENSOR]
        } else if is_from_folder && medium == Medium::File && !may_join()? {
            message![
                "a folder converts to a folder; name one, or convert one of the folder's files"
            ]
        } else if is_from_folder && options.tensor.is_some() {
            message![Flag::TENSOR, " is for a single file; name the file that holds the tensor"]
        } else {
            return Ok(Self { input, output, medium });
        };
        Err(Error::option(fault))
    }

    pub fn is_folder(self) -> bool {
        self.medium == Medium::Folder
    }

    /// Whether the output is GGUF, and the input is not.
    pub fn makes_gguf(self) -> bool {
        self.medium == Medium::Gguf && self.input != self.output
    }

    /// Leaves the tensors that `--tensor` picks.
    pub fn select(self, options: &Convert, weights: &mut Vec<Weight>) -> Result<()> {
        let example = weights.first().map(|first| format!(", such as {:?}", first.name()));
        let contents = format!(
            "the file holds {}{}",
            counted(weights.len() as u64, "tensor", "tensors"),
            example.unwrap_or_default()
        );
        match &options.tensor {
            Some(name) if self.input.is_one_array => weights[0].data.name = name.clone(),
            Some(name) => {
                weights.retain(|weight| weight.name() == name);
                if weights.is_empty() {
                    return Err(Error::option(format!("no tensor is called {name:?}; {contents}")));
                }
            }
            None if self.output.is_one_array && weights.len() != 1 => {
                let fault = format!("{contents}, and a {} file holds one", self.output.name);
                return Err(Error::option(message![fault, "; pick it with ", Flag::TENSOR]));
            }
            None => {}
        }
        Ok(())
    }
}

/// Whether a folder is one part of a pipeline, which diffusers also loads from a single file.
fn is_diffusers(models: &[Model]) -> Result<bool> {
    match models {
        [Model { config: Some(config), prefix, .. }] if prefix.is_empty() => {
            Ok(config.diffusers_class()?.is_some())
        }
        _ => Ok(false),
    }
}
