//! What the options mean for a given input, and so for each of its tensors.

use std::path::Path;

use glob::Pattern;
use narrowcast::{DType, Overflow, Rounding, Scheme};

use super::{Convert, Target, layers, scheme_names};
use crate::checkpoint::{Checkpoint, Container, Model, listing};
use crate::scaled::{self, SCHEMES, Values};
use crate::{Error, Result};

const CPU_ONLY: &str = "scaled weights are converted on the CPU only; use --device cpu";

pub enum Decision {
    Keep(String),
    Drop,
    Cast(DType),
    Quantize(Scheme),
}

pub struct Rules<'a> {
    pub options: &'a Convert,
    pub input: Container,
    pub output: Container,
    /// Each with whether it has matched.
    patterns: Vec<(Pattern, bool)>,
}

impl<'a> Rules<'a> {
    /// Checks the options against each other and against the kinds of input and output.
    pub fn new(options: &'a Convert, source: &Checkpoint, target: &Path) -> Result<Self> {
        let patterns = options.keep.iter().map(|text| {
            let invalid = |cause| {
                Error::option(format!("--keep {text:?}: {cause}; patterns have *, ? and [...]"))
            };
            Ok((Pattern::new(text).map_err(|cause| invalid(cause.msg))?, false))
        });
        let input = source.container;
        if input != Container::Folder && listing::has_foreign_extension(target) {
            let message = "only safetensors and .npy files are written; give the output one of those extensions";
            return Err(Error::option(message).in_file(target));
        }
        let output = Container::named(target).unwrap_or(input);
        let rules = Self { options, input, output, patterns: patterns.collect::<Result<_>>()? };
        let fault = rules.folder_fault().or_else(|| match options.to {
            Target::Plain(dtype) => rules.format_fault(dtype),
            Target::Scaled(scheme) => rules.scheme_fault(scheme, &source.models),
        });
        fault.map_or(Ok(rules), |fault| Err(Error::option(fault).in_file(&source.path)))
    }

    fn folder_fault(&self) -> Option<String> {
        let fault = if self.input != Container::Folder {
            return None;
        } else if self.output != Container::Folder {
            "a folder converts to a folder; name one, or convert one of the folder's files"
        } else if self.options.tensor.is_some() {
            "--tensor is for a single file; name the file that holds the tensor"
        } else {
            return None;
        };
        Some(fault.into())
    }

    fn format_fault(&self, dtype: DType) -> Option<String> {
        let schemes = scheme_names();
        if self.options.scale_rule.is_some() {
            Some(format!("--scale-rule needs a scaled scheme; leave it out, or use {schemes}"))
        } else if self.input == Container::Folder && !layers::MODEL_TYPES.contains(&dtype) {
            Some(format!("a model in plain {dtype} would be broken; use f32, bf16, f16, {schemes}"))
        } else if self.output == Container::Npy && dtype == DType::E2M1Packed {
            Some("a .npy file holds FP4 one to a byte; use --to e2m1, or write safetensors".into())
        } else if self.options.overflow == Some(Overflow::Wrap) && dtype.is_float() {
            Some("only integers wrap; use --overflow standard or saturate".into())
        } else {
            None
        }
    }

    fn scheme_fault(&self, scheme: Scheme, models: &[Model]) -> Option<String> {
        if !SCHEMES.contains(&scheme) {
            Some(format!("no loader reads FP6, so {scheme} is not written; use {}", scheme_names()))
        } else if self.input != Container::Folder || !models.iter().any(is_quantizable) {
            Some(format!(
                "{scheme} needs a model folder with a config.json, which tells loaders about the \
                 scales; give the folder, or a plain format"
            ))
        } else if self.options.device.is_some() {
            Some(CPU_ONLY.into())
        } else {
            let rule =
                self.options.scale_rule.filter(|rule| !scheme.scale_rules().contains(rule))?;
            let rules: Vec<&str> = scheme.scale_rules().iter().map(|rule| rule.name()).collect();
            Some(format!("{scheme} has no scale rule {rule}; use {}", rules.join(", ")))
        }
    }

    /// The tensors that `--tensor` leaves.
    pub fn select(&self, mut values: Vec<Values>) -> Result<Vec<Values>> {
        let example = values.first().map(|first| format!(", such as {:?}", first.name()));
        let contents =
            format!("the file holds {} tensors{}", values.len(), example.unwrap_or_default());
        match &self.options.tensor {
            Some(name) if self.input == Container::Npy => values[0].data.name = name.clone(),
            Some(name) => {
                values.retain(|values| values.name() == name);
                if values.is_empty() {
                    return Err(Error::option(format!("no tensor is called {name:?}; {contents}")));
                }
            }
            None if self.output == Container::Npy && values.len() != 1 => {
                let message =
                    format!("{contents}, and a .npy file holds one; pick it with --tensor");
                return Err(Error::option(message));
            }
            None => {}
        }
        Ok(values)
    }

    /// What to do with each of a model's tensors.
    pub fn decide(&mut self, model: &Model, values: &[Values]) -> Result<Vec<Decision>> {
        let is_scaled =
            model.is_declared_quantized()? || values.iter().any(|values| values.scaling.is_some());
        if let Target::Scaled(_) = self.options.to {
            check_quantizable(model, is_scaled)?;
        }
        let is_quantizable = is_quantizable(model);
        let decisions = values.iter().map(|values| {
            let is_kept = self.is_kept(&model.prefix, values.name());
            let keep = |reason: &str| Ok(Decision::Keep(reason.into()));
            let refuse =
                |message| Err(values.data.blame(Error::option(message).in_tensor(values.name())));
            let encoding = values.data.encoding;
            match self.options.to {
                Target::Plain(dtype) if values.scaling.is_some() => match self.options.device {
                    Some(_) => refuse(CPU_ONLY),
                    None if is_kept => refuse("it cannot stay scaled; narrow the --keep pattern"),
                    None => Ok(Decision::Cast(self.stored_as(dtype))),
                },
                _ if is_kept => keep("matches --keep"),
                _ if is_scaled
                    && scaled::is_activation_scale(values.name())
                    && self.options.tensor.is_none()
                    && self.output != Container::Npy =>
                {
                    Ok(Decision::Drop)
                }
                _ if encoding.readable().is_none() => keep(&format!("{encoding} is not decoded")),
                _ if encoding.float().is_none() && self.input != Container::Npy => {
                    keep("not a float")
                }
                Target::Plain(dtype) => Ok(Decision::Cast(self.stored_as(dtype))),
                Target::Scaled(_) if !is_quantizable => keep("no model config describes it"),
                Target::Scaled(scheme) => Ok(layers::reason_to_skip(&values.data, scheme)
                    .map_or(Decision::Quantize(scheme), Decision::Keep)),
            }
        });
        decisions.collect()
    }

    fn is_kept(&mut self, prefix: &str, name: &str) -> bool {
        let mut kept = false;
        for (pattern, matched) in &mut self.patterns {
            let matches = |name: &str| pattern.matches(name) || pattern.as_str() == name;
            if matches(name) || matches(&format!("{prefix}{name}")) {
                (*matched, kept) = (true, true);
            }
        }
        kept
    }

    pub fn unmatched_patterns(&self) -> impl Iterator<Item = &str> {
        self.patterns.iter().filter(|(_, matched)| !matched).map(|(pattern, _)| pattern.as_str())
    }

    /// FP4 is packed in safetensors, and one to a byte in a .npy file.
    fn stored_as(&self, dtype: DType) -> DType {
        match dtype {
            DType::E2M1 if self.output != Container::Npy => DType::E2M1Packed,
            other => other,
        }
    }

    /// A checkpoint's tensors each get their own random bits.
    pub fn seed(&self, name: &str) -> u64 {
        let fnv1a = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        match self.options.rounding {
            Rounding::Stochastic { seed } if self.input == Container::Npy => seed,
            Rounding::Stochastic { seed } => seed ^ name.bytes().fold(0xcbf2_9ce4_8422_2325, fnv1a),
            _ => 0,
        }
    }
}

/// A sub-folder's config may belong to a module that knows no quantization, as in `2_Dense/`.
fn is_quantizable(model: &Model) -> bool {
    let Some(config) = &model.config else { return false };
    model.folder.as_os_str().is_empty() || config.model_types().is_ok_and(|types| !types.is_empty())
}

fn check_quantizable(model: &Model, is_scaled: bool) -> Result<()> {
    if is_scaled {
        return Err(Error::unsupported(
            "the model is quantized already; start from the original, or convert --to bf16 first",
        ));
    }
    let Some(config) = &model.config else { return Ok(()) };
    let Some(name) = config.model_type_among(&layers::CONV1D_MODELS)? else { return Ok(()) };
    let message = format!(
        "a {name:?} model cannot be quantized: its layers are Conv1D, whose scales loaders drop; \
         use --to bf16 or --to f16"
    );
    Err(Error::unsupported(message).in_file(&config.0.path))
}
