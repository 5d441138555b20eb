//! Where a model's config and index disagree with its tensors.

use std::collections::BTreeMap;

use crate::Result;
use crate::convention::Weight;
use crate::model::Model;

pub fn disagreements(model: &Model, weights: &[Weight]) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    if let Some(index) = &model.index {
        let (path, actual) =
            (index.document.path.display(), weights.iter().map(Weight::bytes).sum::<u64>());
        match index.total_size() {
            Some(stated) if stated == actual => {}
            Some(stated) => problems.push(format!(
                "{path}: total_size is {stated}, but the tensors take {actual} bytes"
            )),
            None => problems.push(format!(
                "{path}: there is no metadata.total_size; the tensors take {actual} bytes"
            )),
        }
    }
    let Some(config) = &model.config else { return Ok(problems) };
    let path = config.0.path.display();
    let formats = config.formats()?;
    let scaled = || weights.iter().filter_map(|weight| Some((weight, weight.scaling.as_ref()?)));
    match (config.is_quantized()?, scaled().next()) {
        (true, None) => {
            problems.push(format!("{path}: it has a quantization config, but no tensor is scaled"))
        }
        (false, Some((first, _))) => problems.push(format!(
            "{path}: it has no quantization config, but {:?} is {}",
            first.name(),
            first.format()
        )),
        (true, Some(_)) => {
            // A weight with one scale fits every FP8 scheme.
            let stray = scaled().find(|(weight, scaling)| {
                let is_named = formats.iter().any(|name| weight.format().starts_with(name));
                !is_named && scaling.parts().any(|scales| scales.len() > 1)
            });
            problems.extend(stray.map(|(stray, _)| {
                format!(
                    "{path}: its quantization config does not describe {:?}, which is {}",
                    stray.name(),
                    stray.format()
                )
            }));
        }
        (false, None) => {
            let mut elements = BTreeMap::<&str, usize>::new();
            for (dtype, count) in weights
                .iter()
                .filter_map(|weight| Some((weight.data.encoding.float()?, weight.data.len())))
            {
                *elements.entry(dtype.name()).or_default() += count;
            }
            if let (Some(stated), Some((most, _))) =
                (config.dtype()?, elements.into_iter().max_by_key(|&(_, count)| count))
                && stated.name() != most
            {
                problems.push(format!("{path}: it says {stated}, but most weights are {most}"));
            }
        }
    }
    Ok(problems)
}
