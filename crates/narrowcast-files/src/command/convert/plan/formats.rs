//! Which formats one tensor can have, by its role, its shape and what the loaders run.

use narrowcast::{DType, Scheme};

use super::choice::{Choice, Reason};
use super::patterns;
use crate::command::convert::Convert;
use crate::command::convert::route::Route;
use crate::command::convert::write::tensor::{Action, ChosenBy};
use crate::convention::Weight;
use crate::loader::{Case, Loader, Medium};
use crate::message::{Piece, message};
use crate::model::Subject;
use crate::model::config::MODEL_TYPES;
use crate::model::layers::{self, Role};
use crate::{Error, Result};

/// A scheme with a scale for each row holds a whole row in memory.
const LONGEST_ROW: usize = 1 << 22;

/// The formats of one model's tensors.
pub struct Formats<'a> {
    pub options: &'a Convert,
    pub route: Route,
    pub loaders: &'a [Loader],
    pub subject: &'a Subject,
    /// Why the model can have no scheme at all.
    pub rejection: Option<Reason>,
}

impl<'a> Formats<'a> {
    pub fn new(
        options: &'a Convert,
        route: Route,
        loaders: &'a [Loader],
        subject: &'a Subject,
    ) -> Self {
        let rejects = |&loader: &Loader| {
            Some(Reason::Loader(loader, (loader.rules().rejects)(subject, route.medium)?))
        };
        let rejection = match subject.is_described {
            true => loaders
                .iter()
                .filter(|_| options.has_schemes() || route.medium == Medium::Gguf)
                .find_map(rejects),
            false => Some(Reason::NoConfig),
        };
        Self { options, route, loaders, subject, rejection }
    }

    /// Whether the user means one tensor, which is then converted whatever it is.
    pub fn is_picked(&self) -> bool {
        self.options.tensor.is_some()
            || self.route.input.is_one_array
            || self.route.output.is_one_array
    }

    /// With `--for none`, a tensor that `--set` names gets its scheme whatever kind of layer it is.
    fn is_free(&self, is_asked: bool) -> bool {
        is_asked && self.loaders == [Loader::None]
    }

    /// A float tensor in `scheme` or in the nearest that it can have, or why it can have none.
    /// `is_asked` says that `--set` names it.
    pub fn scaled(
        &self,
        weight: &Weight,
        mut scheme: Scheme,
        is_asked: bool,
    ) -> std::result::Result<Choice, Reason> {
        let medium = self.route.medium;
        let role = medium.role(self.subject, weight).ok_or(Reason::NotLinear)?;
        let is_quantizable = weight.scaling.is_some()
            || medium != Medium::Folder && weight.data.encoding.is_narrow_float()
            || MODEL_TYPES.map(Some).contains(&weight.data.encoding.float());
        let mut reason = None;
        match role {
            Role::Protected(role) if !self.is_free(is_asked) => return Err(Reason::Role(role)),
            Role::Optional(role) if !is_asked => return Err(Reason::Role(role)),
            _ if !is_quantizable => return Err(Reason::NotAModelType),
            Role::Unknown if !is_asked => {
                return Err(self.rejection.unwrap_or(Reason::UnknownLayer));
            }
            Role::Sensitive(role) if !is_asked && medium.bits(scheme) < 8.0 => {
                (scheme, reason) = (medium.usual_schemes()[1], Some(Reason::Role(role)));
            }
            _ => {}
        }
        while let Some((obstacle, instead)) = self.obstacle(weight, role, scheme) {
            (scheme, reason) = (instead.ok_or(obstacle)?, Some(obstacle));
        }
        let may_copy = medium == Medium::Gguf && !self.route.makes_gguf();
        Ok(match may_copy && weight.format() == scheme.name() {
            true => Choice::copy(Reason::AlreadySo),
            false => Choice::new(Action::Quantize(scheme), reason),
        })
    }

    /// Why a weight cannot have a scheme, and which to try next.
    fn obstacle(
        &self,
        weight: &Weight,
        role: Role,
        scheme: Scheme,
    ) -> Option<(Reason, Option<Scheme>)> {
        let (medium, shape) = (self.route.medium, weight.shape());
        let (group, columns) = (medium.column_multiple(scheme), shape[shape.len() - 1]);
        let is_smaller = |bytes| bytes < 2 * weight.len() as u64;
        if let Some(rejection) = self.rejection {
            Some((rejection, None))
        } else if !columns.is_multiple_of(group) {
            Some((Reason::Undivided { group, columns }, medium.fallback(scheme)))
        } else if columns > LONGEST_ROW && (medium.writer().grain)(scheme)[1] > LONGEST_ROW {
            Some((Reason::LongRows, None))
        } else if let Some(objection) = self.objection(weight, role, scheme) {
            Some(objection)
        } else if !medium.bytes(shape, scheme, DType::F32).is_some_and(is_smaller) {
            Some((Reason::NoSmaller, None))
        } else {
            None
        }
    }

    pub fn objection(
        &self,
        weight: &Weight,
        role: Role,
        scheme: Scheme,
    ) -> Option<(Reason, Option<Scheme>)> {
        let case = Case { subject: self.subject, medium: self.route.medium, weight, role, scheme };
        self.loaders.iter().find_map(|&loader| {
            let objection = (loader.rules().objects)(&case)?;
            Some((Reason::Loader(loader, objection.why), objection.instead))
        })
    }

    /// A float tensor that gets no scheme, for this reason. It takes 16 bits at most, so that a
    /// quantized model is never larger than the same model in f16.
    pub fn wide(&self, weight: &Weight, reason: Reason) -> Result<Choice> {
        let (medium, encoding) = (self.route.medium, weight.data.encoding);
        let is_f16 = medium == Medium::Gguf || self.subject.stated_type == Some(DType::F16);
        let half = if is_f16 { DType::F16 } else { DType::Bf16 };
        let may_stay = match encoding.bits() {
            _ if weight.scaling.is_some() => false,
            _ if medium == Medium::Gguf => weight.data.is(half),
            16 => true,
            bits => bits < 16 && self.loaders.iter().all(|loader| loader.rules().reads_bare_fp8),
        };
        let choice = match (self.options.to.dtype(), self.options.rest) {
            (Some(dtype), _) => self.plain(weight, dtype, ChosenBy::To)?,
            (None, Some(dtype)) => self.plain(weight, dtype, ChosenBy::Rest)?,
            (None, None) if may_stay => Choice::copy(reason),
            (None, None) => self.plain(weight, half, ChosenBy::Rest)?,
        };
        Ok(Choice { reason: choice.reason.or(Some(reason)), ..choice })
    }

    /// A float tensor in a plain format, or copied if that would harm the model.
    pub fn plain(&self, weight: &Weight, dtype: DType, chosen_by: ChosenBy) -> Result<Choice> {
        let (is_asked, shape) = (chosen_by == ChosenBy::Set, weight.shape());
        if self.route.medium == Medium::Gguf && !self.is_free(is_asked) {
            // Some convolutions take their kernels only in f16.
            let widens = dtype == DType::F32 && (shape.len() <= 2 || weight.scaling.is_some());
            match self.route.medium.role(self.subject, weight) {
                Some(Role::Linear | Role::Sensitive(_)) => {}
                Some(Role::Optional(_) | Role::Unknown) if is_asked => {}
                _ if widens => {}
                Some(Role::Protected(role)) => return Ok(Choice::copy(Reason::Role(role))),
                _ => return Ok(Choice::copy(Reason::NeededWide)),
            }
        }
        let narrows =
            weight.scaling.is_none() && dtype.bits() < weight.data.encoding.bits().min(32);
        if narrows && !is_asked && !self.is_picked() {
            if layers::needs_f32(weight) {
                return Ok(Choice::copy(Reason::NeedsPrecision));
            }
            let is_chosen = self.subject.has_chosen_f32 && weight.data.is(DType::F32);
            if is_chosen && self.options.rest.is_none() {
                return Ok(Choice::copy(Reason::ChosenF32));
            }
        }
        let dtype = (self.route.output.writing().stored_as)(dtype)?;
        if dtype == DType::E2M1Packed && shape.last().is_none_or(|last| last % 2 == 1) {
            let name = [&self.subject.prefix, weight.name()].concat();
            return Err(Error::unsupported(message![
                format!(
                    "FP4 is packed in pairs, which needs an even last axis, not the shape \
                     {shape:?}; use "
                ),
                Piece::Keep(vec![patterns::exactly(&name)]),
                " or write a .npy file",
            ]));
        }
        Ok(Choice::new(Action::Cast(dtype, chosen_by), None))
    }
}
