//! What is done with one tensor, and the options that all tensors share.

use narrowcast::{DType, Overflow, Rounding, ScaleRule, Scheme};
use serde::{Deserialize, Serialize};

use crate::command::convert::plan::choice::{Choice, Reason};
use crate::container::{Encoding, Entry};
use crate::convention::{QuantizedWeight, Weight, Writer};
use crate::tile::{Tile, Tiling};
use crate::{Result, serde_with};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteSettings {
    #[serde(with = "serde_with::rounding")]
    pub rounding: Rounding,
    /// Whether each tensor's seed is mixed with its name.
    pub seeds_by_name: bool,
    /// `None` refuses to overflow.
    #[serde(with = "serde_with::overflow")]
    pub overflow: Option<Overflow>,
    /// Schemes that lack this rule take `best`, or else their only rule.
    #[serde(with = "serde_with::optional_name")]
    pub scale_rule: Option<ScaleRule>,
    /// The type in which a loader holds FP8's scales. Without one, each weight's own is taken.
    #[serde(with = "serde_with::optional_name")]
    pub fp8_scale: Option<DType>,
    pub writer: &'static Writer,
    pub threads: usize,
}

impl WriteSettings {
    pub fn scale_rule_of(&self, scheme: Scheme) -> ScaleRule {
        let mut rules = self.scale_rule.into_iter().chain([ScaleRule::Best]);
        rules
            .find(|rule| scheme.scale_rules().contains(rule))
            .unwrap_or(scheme.default_scale_rule())
    }

    /// A checkpoint's tensors each get their own random bits.
    pub fn rounding_of(&self, step: &TensorStep) -> Rounding {
        let name = step.twin.as_deref().unwrap_or(step.weight.name());
        let fnv1a = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        match self.rounding {
            Rounding::Stochastic { seed } if self.seeds_by_name => Rounding::Stochastic {
                seed: seed ^ name.bytes().fold(0xcbf2_9ce4_8422_2325, fnv1a),
            },
            other => other,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TensorStep {
    pub weight: Weight,
    pub action: Action,
    /// Only the report needs it.
    #[serde(skip)]
    pub reason: Option<Reason>,
    pub amax: Amax,
    /// The weight that it is tied to, whose random bits it takes.
    pub twin: Option<Box<str>>,
    /// A weight for each column of each of its matrices, or none where all are alike.
    pub importance: Box<[f32]>,
    /// The position of its first entry among the shard's.
    pub first_entry: usize,
    /// The size of its entries.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Drop,
    Copy,
    Cast(#[serde(with = "serde_with::name")] DType, ChosenBy),
    Quantize(#[serde(with = "serde_with::name")] Scheme),
}

/// The option that gave a tensor its format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChosenBy {
    To,
    Set,
    Rest,
}

/// Where the largest magnitude comes from that sets a scale for a whole weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Amax {
    Unused,
    /// From the weights, in any shard, whose steps have this number.
    OfGroup(u32),
    /// The amax that makes NVFP4's global scale 1.
    ForUnitScale,
}

impl Amax {
    pub fn group(self) -> Option<u32> {
        if let Self::OfGroup(group) = self { Some(group) } else { None }
    }
}

impl Action {
    pub fn cast_type(&self) -> Option<DType> {
        if let Self::Cast(dtype, _) = *self { Some(dtype) } else { None }
    }

    pub fn scheme(&self) -> Option<Scheme> {
        if let Self::Quantize(scheme) = *self { Some(scheme) } else { None }
    }
}

impl TensorStep {
    pub fn new(weight: Weight, choice: Choice, amax: Amax, twin: Option<Box<str>>) -> Self {
        let Choice { action, reason, .. } = choice;
        Self {
            weight,
            action,
            reason,
            amax,
            twin,
            importance: Box::default(),
            first_entry: 0,
            bytes: 0,
        }
    }

    /// The tensors that it writes.
    pub fn entries(&self, settings: &WriteSettings) -> Result<Vec<Entry>> {
        let (name, shape) = (self.weight.name(), self.weight.shape());
        let plain = |encoding| Ok(vec![Entry { name: name.into(), encoding, shape: shape.into() }]);
        match self.action {
            Action::Drop => Ok(Vec::new()),
            Action::Copy => plain(self.weight.data.encoding),
            Action::Cast(dtype, _) => plain(Encoding::Number(dtype)),
            Action::Quantize(scheme) => {
                (settings.writer.entries)(&self.quantized(settings, scheme))
            }
        }
    }

    pub fn quantized(&self, settings: &WriteSettings, scheme: Scheme) -> QuantizedWeight<'_> {
        let own = self.weight.data.encoding.float().filter(|_| self.weight.scaling.is_none());
        QuantizedWeight {
            name: self.weight.name(),
            shape: self.weight.shape(),
            scheme,
            fp8_scale: settings.fp8_scale.or(own).unwrap_or(DType::F32),
            has_unit_scale: self.amax == Amax::ForUnitScale,
        }
    }

    pub fn tiling(&self, settings: &WriteSettings) -> Tiling {
        let (grain, own_bytes) = match self.action {
            Action::Drop => return Tiling::flat(0),
            Action::Copy => (None, self.weight.data.read_as().bits() as usize / 8),
            Action::Cast(dtype, _) => (None, dtype.bits() as usize / 8),
            // The codes, their copy in the convention's order, and their values.
            Action::Quantize(scheme) => {
                (Some((settings.writer.grain)(scheme)), 2 + size_of::<f32>())
            }
        };
        let tiling = Weight::tiling(&[&self.weight], grain, own_bytes);
        let tiling = if self.importance.is_empty() { tiling } else { tiling.by_matrix() };
        let searches = |scheme| settings.scale_rule_of(scheme) == ScaleRule::Best;
        if self.action.scheme().is_some_and(searches) { tiling.thinned() } else { tiling }
    }

    /// The importance of a tile's columns, if it is known.
    pub fn importance_of(&self, tile: &Tile) -> Option<&[f32]> {
        let (matrix, last) =
            (if tile.shape.len() == 3 { tile.origin[0] } else { 0 }, tile.shape.len() - 1);
        self.importance.get(matrix * tile.whole[last] + tile.origin[last]..)?.get(..tile.columns())
    }

    /// Whether the output's tensors have other names than the input's.
    pub fn renames(&self) -> bool {
        self.weight.scaling.is_some() || matches!(self.action, Action::Drop | Action::Quantize(_))
    }

    pub fn alters(&self) -> bool {
        self.renames()
            || self
                .action
                .cast_type()
                .is_some_and(|dtype| Encoding::Number(dtype) != self.weight.data.encoding)
    }
}
