//! Joins each scaled weight with its scales, in whichever shards they lie.

use std::collections::{HashMap, HashSet};

use narrowcast::DType;

use super::{CONVENTIONS, Neighbours, Scaling, Weight, describes_quantization, strays};
use crate::container::{Header, Stored};
use crate::{Error, Monitor, Result};

/// What is known of a model beside its headers.
#[derive(Clone, Copy)]
pub struct AssemblyContext<'a> {
    /// Whether its config calls it quantized, so that FP8 without a scale cannot be plain.
    pub is_declared_quantized: bool,
    /// The narrow type whose tensors the user calls plain numbers.
    pub plain_type: Option<DType>,
    pub monitor: &'a Monitor,
}

/// Which tensors belong together. By default none do.
#[derive(Default)]
pub struct Assembly {
    /// By the name of the codes.
    scalings: HashMap<String, Box<Scaling>>,
    scale_names: HashSet<String>,
}

impl Assembly {
    /// Refuses codes that cannot be decoded, and tensors that may have a scale which was not found.
    pub fn new(headers: &[&Header], context: AssemblyContext) -> Result<Self> {
        let tensors = || headers.iter().flat_map(|header| &header.tensors);
        let neighbours = Neighbours::new(headers)?;
        let mut assembly = Self::default();
        for convention in CONVENTIONS {
            for tensor in tensors() {
                context.monitor.check()?;
                if tensor.encoding.is_wide_float() || assembly.claims(tensor) {
                    continue;
                }
                let found = (convention.find)(tensor, &neighbours);
                if let Some(scaling) = found.map_err(|error| tensor.blame(error))? {
                    assembly.scale_names.extend(scaling.parts().map(|part| part.name.clone()));
                    assembly.scalings.insert(tensor.name.clone(), Box::new(scaling));
                }
            }
            for ending in convention.undecoded {
                let is_sign =
                    |tensor: &&Stored| tensor.name.ends_with(ending) && !assembly.claims(tensor);
                if let Some(sign) = tensors().find(is_sign) {
                    let variant = format!("the kind with {}", ending.trim_start_matches('.'));
                    return Err(sign.blame(convention.refuse(variant)));
                }
            }
        }

        let is_scaled = |tensor: &Stored| assembly.scalings.contains_key(&tensor.name);
        let unclaimed = tensors().filter(|tensor| !assembly.scale_names.contains(&tensor.name));
        for tensor in tensors().filter(|tensor| !assembly.claims(tensor)) {
            refuse_orphan(tensor, &neighbours, context.is_declared_quantized)?;
        }
        let metadata = headers.iter().flat_map(|header| header.metadata.iter().flatten());
        let described = metadata
            .filter(|(key, text)| describes_quantization(key) && !is_denial(text))
            .map(|(key, _)| &**key)
            .min()
            .filter(|_| assembly.scalings.is_empty());
        strays::refuse(unclaimed, is_scaled, described, context.plain_type)?;
        Ok(assembly)
    }

    /// Whether a tensor is a part of a scaled weight.
    pub fn claims(&self, tensor: &Stored) -> bool {
        self.scalings.contains_key(&tensor.name) || self.scale_names.contains(&tensor.name)
    }

    /// The weights that `tensors` make, in their order.
    pub fn weights(mut self, tensors: impl Iterator<Item = Stored>) -> Vec<Weight> {
        let tensors = tensors.filter(|tensor| !self.scale_names.contains(&tensor.name));
        tensors
            .map(|data| Weight {
                scaling: self.scalings.remove(&data.name),
                data,
                rearranged: None,
            })
            .collect()
    }
}

/// Whether the value of an entry about quantization says that there is none.
fn is_denial(text: &str) -> bool {
    ["", "0", "false", "no", "none", "null"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Refuses a part of a scaled weight that no convention has claimed.
fn refuse_orphan(tensor: &Stored, neighbours: &Neighbours, is_declared: bool) -> Result<()> {
    const SCALES: [&str; 5] = [
        ".weight_scale",
        ".weight_scale_inv",
        ".weight_global_scale",
        ".qscale_weight",
        "_proj_scales",
    ];
    let is_codes =
        tensor.name.ends_with("weight_packed") || is_declared && tensor.encoding.is_narrow_float();
    let module = SCALES.iter().find_map(|ending| tensor.name.strip_suffix(ending));
    let is_scale =
        module.is_some_and(|module| is_declared || neighbours.get(module, ".weight").is_none());
    if is_codes || is_scale {
        return Err(tensor.blame(missing_parts()));
    }
    Ok(())
}

pub fn missing_parts() -> Error {
    Error::malformed(
        "it is part of a scaled weight whose other parts are missing; give the whole model folder, \
         with all of its shards",
    )
}
