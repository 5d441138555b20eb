//! What a tensor becomes in GGUF where the plan would leave it alone. A tensor from another kind of
//! file, or of a diffusion model, may be in a type that the loaders take only for a linear layer.

use narrowcast::DType;

use super::choice::{Choice, Reason};
use super::formats::Formats;
use crate::command::convert::write::tensor::{Action, ChosenBy};
use crate::container::Encoding;
use crate::convention::Weight;
use crate::model::config::MODEL_TYPES;
use crate::model::diffusion_families;
use crate::model::layers::{self, Role};
use crate::{Error, Result};

/// A diffusion model's tables of up to so many values get f32, and larger ones f16.
const SMALL_TABLE: usize = 1 << 16;

pub fn settle(formats: &Formats, weight: &Weight, choice: Choice) -> Result<Choice> {
    let Formats { options, route, subject, .. } = *formats;
    let (is_diffusion, encoding) = (subject.diffusion.is_some(), weight.data.encoding);
    if is_diffusion && route.makes_gguf() && diffusion_families::is_other_part(weight.name()) {
        return Ok(Choice::new(Action::Drop, Some(Reason::OtherPart)));
    }
    let is_meant = matches!(encoding, Encoding::Blocks(_))
        && matches!(choice.reason, Some(Reason::Kept | Reason::AlreadySo | Reason::Fits));
    if !(route.makes_gguf() || is_diffusion) || choice.action != Action::Copy || is_meant {
        return Ok(choice);
    }
    if !weight.is_readable() {
        return Err(Error::unsupported(format!("GGUF cannot hold {encoding}; remove the tensor")));
    }
    let own = encoding.float().filter(|it| weight.scaling.is_none() && MODEL_TYPES.contains(it));
    let is_large = weight.shape().len() > 1 && weight.len() > SMALL_TABLE;
    let needs_f32 = layers::needs_f32(weight)
        || !weight.is_float()
        || own != Some(DType::F16) && choice.reason == Some(Reason::Kept)
        || [options.to.dtype(), options.rest].contains(&Some(DType::F32));
    let dtype = match route.medium.role(subject, weight) {
        Some(Role::Linear | Role::Sensitive(_)) => own.unwrap_or(DType::F16),
        _ if is_diffusion && is_large && !needs_f32 => DType::F16,
        _ => DType::F32,
    };
    let reason = match choice.reason {
        Some(Reason::NeededWide) if is_diffusion => Some(Reason::NotLinear),
        Some(Reason::NeededWide | Reason::NotLinear) if own != Some(dtype) => {
            Some(Reason::NeededInF32)
        }
        reason => reason,
    };
    let action =
        if own == Some(dtype) { Action::Copy } else { Action::Cast(dtype, ChosenBy::Rest) };
    Ok(Choice { action, reason, ..choice })
}
