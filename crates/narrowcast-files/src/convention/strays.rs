//! Finds narrow tensors that may have a scale which no convention knows. To cast them as plain numbers
//! would give weights that are wrong by that scale, with no error to show for it.

use std::collections::HashMap;

use narrowcast::DType;

use super::{is_activation_scale, is_marker, split_name};
use crate::container::{Encoding, Stored};
use crate::message::{Flag, message};
use crate::{Error, Result};

/// Parts of the names that tools give to scales and their like.
const SCALE_WORDS: [&str; 8] =
    ["scale", "scaling", "amax", "absmax", "zero_point", "qzeros", "quant", "smooth"];
/// Parts of the names of a model's own parameters that sound like scales.
const LEARNED_SCALES: [&str; 4] = ["logit_scale", "layer_scale", "layerscale", "scale_shift"];
/// Parts of the names of a layer's ordinary parameters.
const ORDINARY_WORDS: [&str; 7] =
    ["bias", "mask", "running_", "num_batches", "lora_", "count", "eps"];
/// What a layer calls its main parameter.
const WEIGHT_NAMES: [&str; 3] = ["weight", "kernel", "w"];

/// `tensors` are those that are not a known scale. `described` is a key of the files' metadata
/// that speaks of a quantization which no convention found.
pub fn refuse<'a>(
    tensors: impl Iterator<Item = &'a Stored> + Clone,
    is_scaled: impl Fn(&Stored) -> bool,
    described: Option<&str>,
    plain_type: Option<DType>,
) -> Result<()> {
    let is_called_plain = |tensor: &Stored| {
        plain_type.map(Encoding::Number) == Some(tensor.encoding) && !is_scaled(tensor)
    };
    let codes = tensors.clone().filter(|tensor| may_be_codes(tensor) && !is_called_plain(tensor));
    let refusal = |codes: &Stored, suspect: String| {
        let mut message = message![
            format!("{suspect} may hold its scale, in a way that narrowcast does not know; "),
            "start from the unquantized model, or dequantize it with the library that wrote it",
        ];
        if !is_scaled(codes) {
            let flag = Flag::FROM.is(codes.encoding);
            message = message![message, ", or if these are plain numbers, say so with ", flag];
        }
        Err(codes.blame(Error::unsupported(message)))
    };
    let mut floats = codes.clone().filter(|tensor| tensor.encoding.is_narrow_float());
    if let (Some(key), Some(first)) = (described, floats.next()) {
        return refusal(first, format!("the metadata's {key:?}"));
    }

    let (mut by_name, mut by_module) = (HashMap::new(), HashMap::new());
    for tensor in codes {
        by_name.insert(&*tensor.name, tensor);
        if is_ordinary(&tensor.name) {
            continue;
        }
        let (module, leaf) = split_name(&tensor.name);
        let chosen = by_module.entry(module).or_insert(tensor);
        if leaf.starts_with("weight") && split_name(&chosen.name).1 != "weight" {
            *chosen = tensor;
        }
    }
    if by_name.is_empty() {
        return Ok(());
    }
    // Quantizing leaves some floats wide, and a cast of the whole model leaves none.
    let is_cast_whole = !tensors.clone().any(|tensor| tensor.encoding.is_wide_float());
    for suspect in tensors.filter(|tensor| !is_scaled(tensor) && !is_ordinary(&tensor.name)) {
        let mut owners = owners(&suspect.name, &by_name, &by_module);
        let is_owner = |&(codes, relation): &(&Stored, Relation)| {
            let is_parameter = is_cast_whole
                && suspect.encoding == codes.encoding
                && !has_blocks_of(suspect, codes);
            codes.name != suspect.name
                && !is_parameter
                && may_scale(suspect, codes, relation, is_scaled(codes))
        };
        if let Some((codes, _)) = owners.find(is_owner) {
            return refusal(codes, format!("{:?}", suspect.name));
        }
    }
    Ok(())
}

fn has_word(name: &str, words: &[&str]) -> bool {
    let name = name.to_ascii_lowercase();
    words.iter().any(|word| name.contains(word))
}

fn is_ordinary(name: &str) -> bool {
    let leaf = split_name(name).1;
    has_word(leaf, &ORDINARY_WORDS) && !has_word(leaf, &SCALE_WORDS)
        || has_word(leaf, &LEARNED_SCALES)
        || is_activation_scale(name)
        || is_marker(name)
}

fn may_be_codes(tensor: &Stored) -> bool {
    let leaf = split_name(&tensor.name).1;
    let is_integer = matches!(tensor.encoding, Encoding::Number(dtype) if !dtype.is_float());
    let is_packed = tensor.encoding.bits() <= 32 && leaf.contains("weight");
    tensor.encoding.is_narrow_float() || is_integer && is_packed
}

/// How a tensor's name relates to that of some codes.
#[derive(Clone, Copy)]
enum Relation<'a> {
    /// It is the codes' name and this text: `w_s`, `w.scale`, `scales.w`.
    Derived(&'a str),
    /// It is the name of the codes' module and this text: `m_scale` or `scales.m` by `m.weight`.
    OfModule(&'a str),
    /// It has this name in the codes' module: `m.alpha` or `m.quantizer.scale` by `m.weight`.
    Beside(&'a str),
}

/// The codes that a tensor of this name could belong to.
fn owners<'a>(
    name: &'a str,
    by_name: &HashMap<&str, &'a Stored>,
    by_module: &HashMap<&str, &'a Stored>,
) -> impl Iterator<Item = (&'a Stored, Relation<'a>)> {
    const LONGEST_ENDING: usize = 4;
    let cuts =
        name.rmatch_indices(['.', '_']).take(LONGEST_ENDING).map(|(at, _)| name.split_at(at));
    let prefixed = name.split_once('.').filter(|(first, _)| has_word(first, &SCALE_WORDS));
    let derived = cuts.chain(prefixed.map(|(first, rest)| (rest, first)));
    let derived = derived.filter_map(|(stem, rest)| match by_name.get(stem) {
        Some(codes) => Some((*codes, Relation::Derived(rest))),
        None => Some((*by_module.get(stem)?, Relation::OfModule(rest))),
    });

    let (module, leaf) = split_name(name);
    let (outer, inner) = split_name(module);
    // What has a `weight` is a layer of its own, such as `quant_conv`.
    let is_helper = inner.starts_with("weight")
        || (inner.contains("quant") || inner.contains("fp8")) && !is_weight(name);
    let nested = is_helper.then(|| (outer, &name[outer.len()..]));
    let beside = [(module, leaf)].into_iter().chain(nested);
    derived.chain(
        beside.filter_map(|(module, rest)| Some((*by_module.get(module)?, Relation::Beside(rest)))),
    )
}

fn is_weight(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, leaf)| WEIGHT_NAMES.contains(&leaf))
}

/// Whether `suspect` has one number for each block of a row of `codes`.
fn has_blocks_of(suspect: &Stored, codes: &Stored) -> bool {
    match (suspect.shape.split_last(), codes.shape.split_last()) {
        (Some((&blocks, rows)), Some((&columns, all_rows))) => {
            !rows.is_empty() && rows == all_rows && blocks < columns
        }
        _ => false,
    }
}

fn may_scale(suspect: &Stored, codes: &Stored, relation: Relation, is_scaled: bool) -> bool {
    let (rest, is_close) = match relation {
        Relation::Derived(rest) => (rest, rest.contains(char::is_alphabetic)),
        Relation::Beside(rest) => (rest, is_weight(&codes.name)),
        Relation::OfModule(rest) => {
            let is_only_scale =
                ["scale", "scales", "scale_inv"].contains(&rest.trim_start_matches('_'));
            return is_only_scale && is_weight(&codes.name) && suspect.len() < codes.len();
        }
    };
    // In a model that was cast as a whole, a parameter called `scale` has the type of the others.
    let is_alike = suspect.encoding == codes.encoding;
    // A norm's `scale` is as long as its `shift`.
    let is_twin = codes.shape.len() == 1 && codes.len() > 1 && suspect.shape == codes.shape;
    let is_named_so = has_word(rest, &SCALE_WORDS) && (is_close || !is_alike && !is_twin);
    // A scale is a float, or an exponent in a byte. Other integers count or index something.
    let is_typed_so = matches!(
        suspect.encoding,
        Encoding::Number(dtype) if dtype.is_float() || dtype.bits() == 8
    );
    // Under any name, a few wider numbers that belong to a narrow weight may be its scale.
    let is_shaped_so = is_close
        && !is_scaled
        && !is_alike
        && is_typed_so
        && !is_weight(&suspect.name)
        && codes.encoding.is_narrow_float()
        && suspect.len() < codes.len();
    is_named_so || is_shaped_so
}
