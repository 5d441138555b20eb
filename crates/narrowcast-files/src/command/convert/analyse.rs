//! The second phase: reads the weights, to find their importance and their formats for `--size`.

use narrowcast::{ScaleRule, Scheme};

use super::gather::ConvertInput;
use super::plan::fates;
use super::size::{self, Ladder, Wishes};
use super::{Convert, Target};
use crate::command::convert::importance::{Findings, Imatrix};
use crate::loader::Medium;
use crate::message::{Flag, message};
use crate::model::Wish;
use crate::{Error, Result};

/// Plans an input without writing anything, and gives the output's size or the refusal.
pub type Rehearse<'a> = &'a dyn Fn(ConvertInput) -> Result<u64>;

impl Convert {
    /// Whether importance changes what a weight becomes in `scheme`.
    pub(super) fn uses_importance(&self, scheme: Scheme) -> bool {
        let rules = scheme.scale_rules();
        rules.contains(&ScaleRule::Best)
            && self.scale_rule.is_none_or(|rule| rule == ScaleRule::Best || !rules.contains(&rule))
    }
}

pub fn analyse(options: &Convert, input: &mut ConvertInput, rehearse: Rehearse) -> Result<()> {
    let (path, target) = (input.path.clone(), input.target.clone());
    let again = || ConvertInput::gather(options, &path, &target);
    let Target::Size(size) = options.to else {
        let is_probed = options.imatrix == Imatrix::Probe
            && input.subjects.iter().any(|it| it.decoder.is_some());
        if !(matches!(options.imatrix, Imatrix::File(_)) || is_probed && options.has_schemes()) {
            return Ok(());
        }
        // Rehearse first, so that a refusal comes before the slow work.
        rehearse(again()?)?;
        let fates =
            fates::decide(options, input).map_err(|refusal| refusal.explain(options, input))?;
        let needed = fates.models.iter().map(|model| {
            let all = model.choices.iter().enumerate();
            Vec::from_iter(all.filter_map(|(at, it)| {
                it.scheme().filter(|&it| options.uses_importance(it)).map(|_| at)
            }))
        });
        let needed = Vec::from_iter(needed);
        if matches!(options.imatrix, Imatrix::File(_)) && needed.iter().all(Vec::is_empty) {
            let fault = " has no effect, as no tensor's scales are searched for; leave it out";
            return Err(Error::option(message![Flag::IMATRIX, fault]));
        }
        return find(options, input, &needed, false);
    };

    let measure = |known: &[_], wishes: &Wishes| {
        let mut input = again()?;
        input
            .subjects
            .iter_mut()
            .zip(known)
            .for_each(|(subject, known)| subject.importance = Clone::clone(known));
        input.wish(wishes);
        rehearse(input)
    };
    let unchanged = size::uniform(input, Wish::Unchanged);
    // Outside GGUF, a weight cannot be copied with its scales.
    if input.route.medium != Medium::Gguf && input.subjects.iter().any(|subject| subject.is_scaled)
    {
        if input.bytes <= size {
            return Err(Error::option(
                "the model is quantized and within that size already; use it as it is",
            ));
        }
    } else if measure(&[], &unchanged)? <= size {
        input.wish(&unchanged);
        return Ok(());
    }
    // The metadata that names the importance's source takes room too.
    let expected = (0..input.subjects.len())
        .map(|model| Findings::expected(options.imatrix_of(input, model), &input.subjects[model]));
    let expected = expected.collect::<Result<Vec<_>>>()?;
    let ladder = Ladder::new(options, input, size, &|wishes| measure(&expected, wishes))?;
    let needed = Vec::from_iter(
        (0..input.subjects.len()).map(|model| Vec::from_iter(ladder.quantized(model))),
    );
    find(options, input, &needed, true)?;
    let known = Vec::from_iter(input.subjects.iter().map(|subject| subject.importance.clone()));
    let wishes =
        ladder.choose(options, input, &input.findings, size, &|wishes| measure(&known, wishes))?;
    input.wish(&wishes);
    Ok(())
}

impl Convert {
    /// A file of importance is for the model that the user named, and not for its parts.
    fn imatrix_of(&self, input: &ConvertInput, model: usize) -> &Imatrix {
        match &self.imatrix {
            Imatrix::File(_) if model > 0 && !input.subjects[model].is_main => &Imatrix::Probe,
            imatrix => imatrix,
        }
    }
}

/// Finds the importance of each model's `needed` weights.
fn find(
    options: &Convert,
    input: &mut ConvertInput,
    needed: &[Vec<usize>],
    with_costs: bool,
) -> Result<()> {
    for (model, needed) in needed.iter().enumerate() {
        let subject = &input.subjects[model];
        let names = Vec::from_iter(needed.iter().map(|&position| subject.weights[position].name()));
        let (findings, source) = Findings::new(
            options.imatrix_of(input, model),
            subject,
            &options.machine,
            &names,
            with_costs,
        )?;
        input.subjects[model].importance = source;
        input.findings.push(findings);
    }
    Ok(())
}
