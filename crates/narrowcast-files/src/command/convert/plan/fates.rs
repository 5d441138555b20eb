//! The heart of a plan: from tensors, options and loaders to each tensor's fate, or to a refusal.
//! It reads no file and changes nothing, so it can be tried with other options.

use narrowcast::Scheme;

use super::choice::{Choice, Reason};
use super::formats::Formats;
use super::refusal::{Culprit, Refusal};
use super::request::Request;
use super::{loader_demands, option_checks};
use crate::Activations;
use crate::command::convert::Convert;
use crate::command::convert::gather::ConvertInput;
use crate::command::convert::write::tensor::Action;
use crate::convention::Weight;
use crate::loader::{Loader, Medium, Why};
use crate::message::{Flag, message};
use crate::model::layers::{self, Role};
use crate::model::quantized::{QuantizedLayers, is_fp8};

pub struct Fates {
    /// Whom the output is for.
    pub loaders: Vec<Loader>,
    /// The default loaders that the output does not suit, and why.
    pub unserved: Vec<(Loader, Why)>,
    pub models: Vec<ModelFates>,
}

pub struct ModelFates {
    pub choices: Vec<Choice>,
    /// The schemes whose layers' inputs are quantized too.
    pub with_activations: Vec<Scheme>,
}

pub fn decide(options: &Convert, input: &ConvertInput) -> Result<Fates, Refusal> {
    option_checks::check(options, input)?;
    let (mut loaders, needed) = match &options.loaders[..] {
        [] => {
            (input.route.medium.usual_loaders(&input.subjects, options.has_schemes()).to_vec(), 1)
        }
        named => (named.to_vec(), named.len()),
    };
    let mut unserved = Vec::new();
    loop {
        let is_needed = |loader| loaders.iter().take(needed).any(|&other| other == loader);
        match decide_for(options, input, &loaders, &is_needed) {
            Ok(models) => return Ok(Fates { loaders, unserved, models }),
            Err(Refusal { loader: Some((loader, why)), .. }) if !is_needed(loader) => {
                loaders.retain(|&other| other != loader);
                unserved.push((loader, why));
            }
            Err(refusal) => return Err(refusal),
        }
    }
}

fn decide_for(
    options: &Convert,
    input: &ConvertInput,
    loaders: &[Loader],
    is_needed: &dyn Fn(Loader) -> bool,
) -> Result<Vec<ModelFates>, Refusal> {
    let (mut request, mut models) = (Request::new(options)?, Vec::new());
    for subject in &input.subjects {
        let formats = Formats::new(options, input.route, loaders, subject);
        if let Some(reason @ Reason::Loader(..)) = formats.rejection
            && (options.to.dtype().is_none() || input.route.medium == Medium::Gguf)
            && (subject.is_main || subject.is_in_pipeline)
        {
            return Err(Refusal::new(reason.to_string()).because(Some(reason)));
        }
        let mut choices = request.choose(&formats)?;
        check_copied_schemes(&formats, &choices)?;
        let mut with_activations = Vec::new();
        if input.route.is_folder() && choices.iter().any(|choice| choice.scheme().is_some()) {
            let model = loader_demands::mend(&formats, &mut choices)?;
            with_activations = activations(options, loaders, &model)?;
        }
        models.push(ModelFates { choices, with_activations });
    }
    request.check(models.iter().flat_map(|model| &model.choices), is_needed)?;
    check_to(options, input, &models)?;
    check_expert_global_scale(options, input, loaders, &models)?;
    Ok(models)
}

fn each<'a>(
    input: &'a ConvertInput,
    models: &'a [ModelFates],
) -> impl Iterator<Item = (&'a Weight, &'a Choice)> + Clone {
    let pairs = input.subjects.iter().zip(models);
    pairs.flat_map(|(subject, model)| subject.weights.iter().zip(&model.choices))
}

/// A weight that stays in its old scheme must suit the loaders too.
fn check_copied_schemes(formats: &Formats, choices: &[Choice]) -> Result<(), Refusal> {
    let all = formats.subject.weights.iter().zip(choices);
    let mut copied =
        all.filter(|(weight, it)| weight.scaling.is_some() && it.action == Action::Copy);
    let refusal = copied.find_map(|(weight, _)| {
        let (reason, _) = formats.objection(weight, Role::Linear, weight.format().parse().ok()?)?;
        let fault = format!("{:?} would stay {}, and {reason}", weight.name(), weight.format());
        Some(Refusal::new(fault).because(Some(reason)))
    });
    refusal.map_or(Ok(()), Err)
}

fn activations(
    options: &Convert,
    loaders: &[Loader],
    model: &QuantizedLayers,
) -> Result<Vec<Scheme>, Refusal> {
    let mut schemes = Vec::new();
    for scheme in model.schemes().filter(|&scheme| is_fp8(scheme)) {
        let first = |ask: &dyn Fn(Loader) -> Option<Why>| {
            loaders.iter().find_map(|&loader| Some(Reason::Loader(loader, ask(loader)?)))
        };
        let need = first(&|loader| (loader.rules().needs_activations)(model, scheme));
        let rejection = first(&|loader| (loader.rules().rejects_activations)(model, scheme));
        let usual = if need.is_some() { Activations::Dynamic } else { Activations::None };
        let activations = options.activations.unwrap_or(usual);
        let is_dynamic = activations == Activations::Dynamic;
        if let Some(reason) = if is_dynamic { rejection } else { need } {
            let option = Flag::ACTIVATIONS.is(activations.name());
            let message = message![option, format!(" cannot work, as {reason}")];
            return Err(Refusal::of(Culprit::Activations, message).because(Some(reason)));
        }
        schemes.extend(is_dynamic.then_some(scheme));
    }
    Ok(schemes)
}

/// Refuses a scheme of `--to` that no tensor gets.
fn check_to(options: &Convert, input: &ConvertInput, models: &[ModelFates]) -> Result<(), Refusal> {
    let (to, all) = (options.to, each(input, models));
    let scheme_of = |(weight, choice): (&Weight, &Choice)| match choice.reason {
        Some(Reason::AlreadySo) => weight.format().parse().ok(),
        _ => choice.scheme(),
    };
    let mut schemes = all.clone().filter_map(scheme_of);
    // In a folder, the fallback is the same scheme with smaller groups, so it counts as `--to`'s.
    let smaller =
        |&scheme: &Scheme| input.route.medium.fallback(scheme).filter(|_| input.route.is_folder());
    let is_asked = |scheme| std::iter::successors(to.scheme(), smaller).any(|it| it == scheme);
    if to.scheme().is_none() || schemes.clone().any(is_asked) {
        return Ok(());
    }
    let unasked = all.filter(|(_, choice)| choice.set.is_none());
    let reasons = unasked.filter_map(|(weight, choice)| Some((weight, choice.reason?)));
    let example = reasons.max_by_key(|(weight, reason)| (reason.rank(), weight.bytes()));
    let reason = example.map(|(_, reason)| reason);
    if reason.and_then(Reason::loader).is_none() && schemes.next().is_some() {
        return Ok(());
    }
    let example = example.map(|(weight, reason)| format!(" ({:?}: {reason})", weight.name()));
    let fault = format!("no tensor can be quantized to {to}{}", example.unwrap_or_default());
    let advice = match reason {
        Some(Reason::UnknownLayer) => message!["; name the linear layers with ", Flag::SET],
        _ => message![""],
    };
    Err(Refusal::new(message![fault, advice]).because(reason))
}

fn check_expert_global_scale(
    options: &Convert,
    input: &ConvertInput,
    loaders: &[Loader],
    models: &[ModelFates],
) -> Result<(), Refusal> {
    if !options.expert_global_scale {
        return Ok(());
    }
    let refusal = |fault| Refusal::of(Culprit::ExpertGlobalScale, fault);
    let is_expert = |weight| layers::module_of(weight).and_then(layers::mixture_of).is_some();
    let expert = input.subjects.iter().zip(models).find_map(|(subject, model)| {
        let mut all = subject.weights.iter().zip(&model.choices);
        let found =
            all.find(|(it, choice)| choice.scheme() == Some(Scheme::Nvfp4) && is_expert(it));
        Some((subject, found?.0))
    });
    let Some((subject, weight)) = expert else {
        return Err(refusal(message![Flag::EXPERT_GLOBAL_SCALE, " finds no experts in nvfp4"]));
    };
    let reason = loaders.iter().find_map(|&loader| {
        Some(Reason::Loader(loader, (loader.rules().ignores_global_scale)(subject, weight)?))
    });
    reason.map_or(Ok(()), |reason| {
        let fault = format!(" cannot work, as {reason}; it is the default with ");
        let engine = Flag::FOR.is(Loader::Vllm);
        Err(refusal(message![Flag::EXPERT_GLOBAL_SCALE, fault, engine]).because(Some(reason)))
    })
}
