//! The weights that columns have in the error which a search minimises.

use super::definition::Groups;
use super::{Quantize, ScaleRule, Scheme};
use crate::error::{Result, ensure, error};

/// The least weight, relative to the greatest in its block. So a column of no importance still
/// keeps its values where that costs the others next to nothing.
const FLOOR: f32 = 1.0 / 65536.0;

pub(super) fn check_rule(scheme: Scheme, rule: ScaleRule) -> Result<()> {
    ensure!(
        scheme.scale_rules().contains(&ScaleRule::Best),
        Option,
        "{scheme} has no choice of scales, so importance has no effect; leave it out"
    );
    ensure!(
        rule == ScaleRule::Best,
        Option,
        "importance has no effect under the scale rule {rule}; use the rule best"
    );
    Ok(())
}

pub(super) fn check(importance: &[f32], shape: &[usize]) -> Result<()> {
    ensure!(
        shape.last() == Some(&importance.len()),
        Shape,
        "importance has {} weights, but the shape {shape:?} needs one for each index of its last axis",
        importance.len()
    );
    // By the bits, because the processor may be set to take a subnormal for zero.
    let is_wrong = |weight: &f32| !weight.is_finite() || weight.to_bits() > (-0f32).to_bits();
    match importance.iter().position(is_wrong) {
        None => Ok(()),
        Some(column) => Err(error!(
            Option,
            "importance must be finite and not negative, but column {column} has {}",
            importance[column]
        )),
    }
}

/// A weight from `FLOOR` to 1 for each column of a row of whole blocks, or none without importance.
pub(super) fn weights(quantize: &Quantize) -> Vec<f32> {
    let (Some(importance), Groups::Runs(width)) =
        (&quantize.importance, quantize.scheme.definition().blocks())
    else {
        return Vec::new();
    };
    let mut weights = importance.to_vec();
    weights.resize(weights.len().next_multiple_of(width), 0.0);
    for block in weights.chunks_mut(width) {
        let greatest = block.iter().fold(0, |most, weight| weight.abs().to_bits().max(most));
        match greatest {
            0 => block.fill(1.0),
            _ => {
                block.iter_mut().for_each(|own| *own = (*own / f32::from_bits(greatest)).max(FLOOR))
            }
        }
    }
    weights
}
