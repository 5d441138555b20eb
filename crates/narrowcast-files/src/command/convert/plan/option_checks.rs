//! Checks the options against each other and against the kinds of input and output.

use narrowcast::{DType, Overflow, Scheme};

use super::refusal::{Culprit, Refusal};
use crate::Error;
use crate::command::convert::gather::ConvertInput;
use crate::command::convert::route::Route;
use crate::command::convert::{Convert, Target};
use crate::container::{self, gguf};
use crate::loader::{Loader, Medium};
use crate::message::{Flag, Message, message};
use crate::model::config::MODEL_TYPES;
use crate::model::listing;
use crate::model::quantized::is_fp8;

pub fn check(options: &Convert, input: &ConvertInput) -> Result<(), Refusal> {
    let route = input.route;
    let set = options.set.iter().enumerate().map(|(index, set)| (Some(Culprit::Set(index)), set.1));
    let rest = options.rest.map(|dtype| (Some(Culprit::Rest), Target::Plain(dtype)));
    for (culprit, target) in [(None, options.to)].into_iter().chain(set).chain(rest) {
        let fault = match target {
            Target::Plain(dtype) => {
                (route.output.writing().stored_as)(dtype)?;
                format_fault(options, route, dtype)
            }
            Target::Scaled(scheme) => {
                check_holds_schemes(input, target)?;
                scheme_fault(route.medium, scheme)
            }
            Target::Size(_) if culprit.is_some() => Some(message![Flag::SET, " takes no size"]),
            Target::Size(_) => check_holds_schemes(input, target).map(|()| None)?,
            Target::Mix(mix) if culprit.is_some() => {
                let fault =
                    format!(" takes a plain type such as {}, and {mix} is a mix", mix.base());
                Some(message![Flag::SET, fault])
            }
            Target::Mix(mix) => {
                check_holds_schemes(input, target)?;
                match route.medium {
                    Medium::Gguf => scheme_fault(route.medium, mix.base()),
                    _ => Some(format!("{mix} is for {}", Medium::Gguf.name()).into()),
                }
            }
        };
        fault.map_or(Ok(()), |fault| Err(Refusal::of(culprit, fault)))?;
    }
    if let Some(fault) = loader_fault(options, route) {
        return Err(Refusal::of(Culprit::Loaders, fault));
    }
    unused_option(options, route)
        .map_or(Ok(()), |(culprit, fault)| Err(Refusal::of(culprit, fault)))
}

fn format_fault(options: &Convert, route: Route, dtype: DType) -> Option<Message> {
    if options.rest == Some(dtype) && !MODEL_TYPES.contains(&dtype) {
        let fault = format!("a model in plain {dtype} would be broken; give ");
        Some(message![fault, Flag::REST, " f32, bf16 or f16"])
    } else if route.is_folder() && !MODEL_TYPES.contains(&dtype) {
        let schemes = route.medium.scheme_names();
        Some(
            format!("a model in plain {dtype} would be broken; use f32, bf16, f16, {schemes}")
                .into(),
        )
    } else if options.overflow == Some(Overflow::Wrap) && dtype.is_float() {
        let standard = Flag::OVERFLOW.is(Overflow::Standard);
        Some(message!["only integers wrap; use ", standard, " or saturate"])
    } else {
        None
    }
}

/// Refuses an input or an output that takes no scheme at all.
fn check_holds_schemes(input: &ConvertInput, to: Target) -> Result<(), Error> {
    let Route { input: from, output, medium } = input.route;
    let is_shard = || {
        let name = input.path.file_name().unwrap_or_default();
        listing::is_numbered(&name.to_string_lossy())
    };
    let fault = match medium {
        Medium::File if from.is_one_array || output != container::DEFAULT => format!(
            "{to} needs a model, whose loader knows the scales: a folder with a config.json, a \
             .gguf file, or a .safetensors file for ComfyUI; give one, or a plain format"
        ),
        Medium::File if *from == gguf::CONTAINER => {
            format!("{to} from GGUF is written as GGUF; end the output's name with .gguf")
        }
        Medium::File if is_shard() => {
            "this is one shard of a model; give the model folder with its config.json".into()
        }
        Medium::Folder if !input.subjects.iter().any(|subject| subject.is_described) => format!(
            "{to} needs a model folder with a config.json, which tells loaders about the scales; \
             give the folder, or a plain format"
        ),
        _ => return Ok(()),
    };
    Err(Error::option(fault))
}

fn scheme_fault(medium: Medium, scheme: Scheme) -> Option<Message> {
    let holds = |medium: &Medium| medium.writer().schemes.contains(&scheme);
    let names = medium.scheme_names();
    let fault = match [medium, Medium::Folder, Medium::Gguf, Medium::File].into_iter().find(holds) {
        Some(own) if own == medium => return None,
        Some(other) => {
            format!("{scheme} is for {}, and {} takes {names}", other.name(), medium.name())
        }
        None => format!("no loader reads {scheme}, so it is not written; use {names}"),
    };
    Some(fault.into())
}

fn loader_fault(options: &Convert, route: Route) -> Option<Message> {
    let is_model = route.output == container::DEFAULT || route.medium == Medium::Gguf;
    options.loaders.iter().find_map(|&loader| {
        let media = loader.rules().media;
        let fault = if loader == Loader::None {
            (options.loaders.len() > 1).then(|| " cannot stand beside another loader".to_owned())
        } else if !is_model || !media.contains(&route.medium) {
            let media = Vec::from_iter(media.iter().map(|medium| medium.name())).join(" or ");
            Some(format!(" needs {media} as the output"))
        } else {
            None
        };
        Some(message![Flag::FOR.is(loader), fault?])
    })
}

/// An option that none of the formats and schemes has a use for.
fn unused_option(options: &Convert, route: Route) -> Option<(Culprit, Message)> {
    const FOR_FOLDERS: &str = " is for a model folder";
    let ladder = if let Target::Size(_) = options.to { route.medium.ladder() } else { &[] };
    let schemes = || options.targets().filter_map(Target::scheme).chain(ladder.iter().copied());
    let unknown_rule = options
        .scale_rule
        .filter(|rule| !schemes().any(|scheme| scheme.scale_rules().contains(rule)));
    if let Some(rule) = unknown_rule {
        let fault = match schemes().next() {
            None => message![Flag::SCALE_RULE, " needs a scaled scheme"],
            Some(scheme) => {
                let rules = Vec::from_iter(scheme.scale_rules().iter().map(|rule| rule.name()));
                format!("{scheme} has no scale rule {rule}; use {}", rules.join(", ")).into()
            }
        };
        Some((Culprit::ScaleRule, fault))
    } else if options.rest.is_some() && options.to.dtype().is_some() {
        let (fault, to) = (" is for what a scheme leaves alone, and ", Flag::TO.is(options.to));
        Some((Culprit::Rest, message![Flag::REST, fault, to, " leaves nothing"]))
    } else if options.activations.is_some() && !(route.is_folder() && schemes().any(is_fp8)) {
        let fault = if route.is_folder() { " needs an FP8 scheme" } else { FOR_FOLDERS };
        Some((Culprit::Activations, message![Flag::ACTIVATIONS, fault]))
    } else if options.expert_global_scale && !route.is_folder() {
        Some((Culprit::ExpertGlobalScale, message![Flag::EXPERT_GLOBAL_SCALE, FOR_FOLDERS]))
    } else {
        None
    }
}
