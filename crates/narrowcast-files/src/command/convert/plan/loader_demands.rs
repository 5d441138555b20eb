//! Changes a folder's choices until every loader runs its layers together.

use narrowcast::Scheme;

use super::choice::{Choice, Reason};
use super::formats::Formats;
use crate::Result;
use crate::loader::{Change, Demand, Loader};
use crate::model::quantized::{Layer, QuantizedLayers};
use crate::model::{Subject, layers};

/// The layers of a model as they are to be written. `usual` is the scheme of `--to`.
pub fn quantized<'a>(
    subject: &'a Subject,
    choices: &[Choice],
    usual: Option<Scheme>,
) -> QuantizedLayers<'a> {
    let all = subject.weights.iter().zip(choices).enumerate();
    let layers = all.filter_map(|(position, (weight, choice))| {
        let (module, scheme) = (layers::module_of(weight)?, choice.scheme());
        let (role, columns) = (subject.architecture.role(module), weight.shape()[1]);
        let is_usual = scheme.is_some() && scheme == usual;
        Some(Layer { module, position, role, scheme, is_usual, columns })
    });
    QuantizedLayers::new(&subject.architecture, layers.collect())
}

/// Gives the layers as they are in the end.
pub fn mend<'a>(formats: &Formats<'a>, choices: &mut [Choice]) -> Result<QuantizedLayers<'a>> {
    let Formats { options, subject, loaders, .. } = *formats;
    // A weight that is changed too often loses its scheme, which no loader objects to.
    const MOST_CHANGES: u8 = 4;
    let mut changes = vec![0; choices.len()];
    loop {
        options.machine.monitor.check()?;
        let model = quantized(subject, choices, options.to.scheme());
        let demands_of = |&loader: &Loader| {
            Some((loader, (loader.rules().demands)(subject, &model)))
                .filter(|(_, demands)| !demands.is_empty())
        };
        let Some((loader, demands)) = loaders.iter().find_map(demands_of) else { return Ok(model) };
        for Demand { members, change, why } in demands {
            let scheme = match change {
                _ if members.iter().any(|&member| changes[member] >= MOST_CHANGES) => None,
                Change::Agree => agreed(formats, &members, choices),
                Change::To(scheme) => scheme,
            };
            let reason = Reason::Loader(loader, why);
            for member in members {
                let (weight, old) = (&subject.weights[member], choices[member]);
                if old.scheme() == scheme {
                    continue;
                }
                let new = match scheme
                    .and_then(|scheme| formats.scaled(weight, scheme, true).ok())
                    .filter(|new| new.scheme() == scheme)
                {
                    Some(new) => new,
                    None => formats.wide(weight, reason)?,
                };
                choices[member] = Choice { action: new.action, reason: Some(reason), ..old };
                changes[member] += 1;
            }
        }
    }
}

/// Picks one scheme for a set of layers, which all of them can have. A pattern's choice comes
/// before `--to`'s, and then a wider scheme before a narrower one.
fn agreed(formats: &Formats, members: &[usize], choices: &[Choice]) -> Option<Scheme> {
    let mut wishes = Vec::new();
    for choice in members.iter().map(|&member| choices[member]) {
        let wish = (choice.set.is_some() || choice.reason == Some(Reason::Kept), choice.scheme());
        if !wishes.contains(&wish) {
            wishes.push(wish);
        }
    }
    let bits = |scheme: Option<_>| scheme.map_or(f64::MAX, |it| formats.route.medium.bits(it));
    wishes.sort_by(|a, b| b.0.cmp(&a.0).then(bits(b.1).total_cmp(&bits(a.1))));
    let suits_all = |&scheme: &Scheme| {
        members.iter().all(|&member| {
            let is_asked = choices[member].scheme().is_some();
            let choice = formats.scaled(&formats.subject.weights[member], scheme, is_asked);
            choice.is_ok_and(|choice| choice.scheme() == Some(scheme))
        })
    };
    wishes.into_iter().map_while(|(_, scheme)| scheme).find(suits_all)
}
