//! Remarks on what a conversion did to the tensors.

use narrowcast::{DType, Loss, Scheme};

use crate::command::TOLERATED_ZEROS;
use crate::command::convert::Target;
use crate::command::convert::plan::choice::Reason;
use crate::command::convert::plan::patterns::Kinds;
use crate::command::convert::write::tensor::{Action, Amax, TensorStep};
use crate::container::Encoding;
use crate::loader::{Loader, Why};
use crate::message::{Flag, Message, Piece, Remark, counted, message};
use crate::{Error, ErrorKind, Result};

/// NVFP4 reaches 20 dB with a global scale that fits the weights, and MXFP4 18.
const LEAST_UNIT_SCALED_SQNR: f64 = 15.0;

/// What is gathered while tensors are planned and measured.
#[derive(Default)]
pub struct Notes {
    /// The default loaders that the output does not suit, and why.
    unserved: Vec<(Loader, Why)>,
    mended: Vec<Mended>,
    /// Weights that were quantized from codes.
    requantized: u64,
    /// Tensors of the parts that were bundled with a diffusion model.
    other_parts: u64,
    /// Layers that were left alone because their names are not known.
    unknown: Kinds,
    /// For each plain format, what was cast to it.
    casts: Vec<(DType, Loss)>,
    /// The weights that have a global scale of 1, and the loader that needs that.
    unit_scaled: Loss,
    pub unit_scale_cause: Option<(Loader, Why)>,
}

/// The tensors that got one format, or none, for one reason.
struct Mended {
    change: (Reason, Option<Scheme>),
    first: String,
    count: u64,
}

impl Notes {
    pub fn new(unserved: Vec<(Loader, Why)>) -> Self {
        Self { unserved, ..Self::default() }
    }

    /// `prefix` comes before the tensor's name.
    pub fn observe(&mut self, step: &TensorStep, loss: Loss, prefix: &str) {
        let (weight, name) = (&step.weight, || [prefix, step.weight.name()].concat());
        match step.action {
            Action::Cast(dtype, _) => {
                match self.casts.iter_mut().find(|(known, _)| *known == dtype) {
                    Some((_, total)) => *total = total.merge(loss),
                    None => self.casts.push((dtype, loss)),
                }
            }
            Action::Quantize(_) => {
                self.requantized +=
                    u64::from(weight.scaling.is_some() || weight.data.encoding.is_narrow_float());
            }
            Action::Copy | Action::Drop => {}
        }
        if step.amax == Amax::ForUnitScale {
            self.unit_scaled = self.unit_scaled.merge(loss);
        }
        match step.reason {
            Some(Reason::OtherPart) => self.other_parts += 1,
            Some(Reason::UnknownLayer) => self.unknown.add(&name(), weight.bytes()),
            Some(reason @ (Reason::Loader(..) | Reason::Undivided { .. })) => {
                let change = (reason, step.action.scheme());
                match self.mended.iter_mut().find(|mended| mended.change == change) {
                    Some(mended) => mended.count += 1,
                    None => self.mended.push(Mended { change, first: name(), count: 1 }),
                }
            }
            _ => {}
        }
    }

    /// Refuses weights that are too small for a global scale of 1, which only their loss shows.
    pub fn check(&self) -> Result<()> {
        let sqnr = self.unit_scaled.sqnr_db();
        match self.unit_scale_cause {
            Some((loader, why)) if sqnr < LEAST_UNIT_SCALED_SQNR => {
                let fault = format!(
                    "{loader} {why}, and without one these weights keep only {sqnr:.1} dB in \
                     nvfp4; use mxfp4 in its place"
                );
                Err(Error::new(ErrorKind::Unsupported, fault))
            }
            _ => Ok(()),
        }
    }

    pub fn remarks(self, to: Target) -> Vec<Remark> {
        let mut notes = Vec::<Message>::new();
        for (loader, why) in self.unserved {
            notes.push(format!("the output is not for {loader}, which {why}").into());
        }
        for Mended { change: (reason, scheme), first, count } in self.mended {
            let tensors = match count - 1 {
                0 => format!("{first:?} is"),
                more => format!("{first:?} and {} are", counted(more, "other", "others")),
            };
            let format = scheme.map_or("not quantized".into(), |scheme| format!("in {scheme}"));
            notes.push(format!("{tensors} {format}, as {reason}").into());
        }
        if self.other_parts > 0 {
            notes.push(message![
                "the VAE and the text encoders are left out; loaders take them from other files"
            ]);
        }
        if self.requantized > 0 {
            let count = counted(self.requantized, "weight was", "weights were");
            notes.push(message![format!(
                "{count} quantized already, so the loss adds to an earlier one that is not shown; \
                 start from the unquantized model if you can"
            )]);
        }
        if self.unknown.tensors > 0 {
            let count = counted(self.unknown.tensors, "layer is", "layers are");
            let (patterns, more) = self.unknown.patterns();
            notes.push(message![
                format!(
                    "{count} not known to be linear, and not quantized; to include what is \
                     linear, use "
                ),
                Piece::set(patterns, to),
                more,
            ]);
        }
        if let Some((loader, why)) = self.unit_scale_cause {
            notes.push(format!("some weights have no global scale, as {loader} {why}").into());
        }
        let warnings = self.casts.iter().filter_map(underflow).map(Remark::Warning);
        notes.into_iter().map(Remark::Note).chain(warnings).collect()
    }
}

fn underflow(&(dtype, loss): &(DType, Loss)) -> Option<Message> {
    if !dtype.is_float() || loss.underflowed() <= loss.count() / TOLERATED_ZEROS {
        return None;
    }
    let percent = loss.underflowed() as f64 / loss.count() as f64 * 100.0;
    let fault = format!("{percent:.0}% of the values became zero in {}", Encoding::Number(dtype));
    let with_scheme = |scheme: Scheme| {
        let advice = ", which has no scale; a scheme keeps small values, so convert a model \
            with ";
        message![fault.clone(), advice, Flag::TO.is(scheme)]
    };
    match dtype {
        DType::F16 => Some(message![fault, "; ", Flag::TO.is(DType::Bf16), " keeps small values"]),
        _ if dtype.bits() > 8 => None,
        DType::E2M1 | DType::E2M1Packed => Some(with_scheme(Scheme::Nvfp4)),
        _ => Some(with_scheme(Scheme::Fp8Tensor)),
    }
}
