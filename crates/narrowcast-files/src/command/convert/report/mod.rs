//! What a conversion did.

pub mod cost;
pub mod notes;

use narrowcast::Loss;
use serde::{Serialize, Serializer};

use self::cost::Cost;
use super::write::tensor::{Action, TensorStep};
use crate::container::Encoding;
use crate::message::{Message, Remark, Spelling};
use crate::serde_with;

/// What a conversion did, or in a dry run would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Every tensor, in the order of the input's bytes, but the dropped ones first.
    pub tensors: Vec<TensorReport>,
    /// The loss of the tensors that were converted.
    #[serde(serialize_with = "serde_with::loss")]
    pub total: Loss,
    /// The size of the files that were read.
    pub input_bytes: u64,
    /// The size of the output's files.
    pub output_bytes: u64,
    /// The loaders that the output is made for. It runs in each of them if its input did.
    pub loaders: Vec<String>,
    /// Where the importance of the weights' columns came from, if any scheme has a use for it.
    pub importance: Option<String>,
    /// Whether nothing was written.
    pub dry_run: bool,
    /// The side files that were copied as they are.
    pub copied: Vec<String>,
    /// What the output lacks: other copies of the weights, download tools' folders, stale configs.
    pub left_out: Vec<String>,
    /// What a PyTorch or .npz file holds beside its tensors, such as a training step.
    pub left_out_objects: Vec<String>,
    /// What else the user should know, the warnings included.
    pub notes: Vec<String>,
    /// The notes that tell of a loss which the user may not expect.
    pub warnings: Vec<String>,
    /// The bytes of each kind of layer, the largest first.
    pub costs: Vec<Cost>,
    #[serde(skip)]
    warning_messages: Vec<Message>,
}

impl Report {
    /// What `narrowcast convert --json` prints.
    pub fn to_json(&self) -> String {
        serde_with::to_json(self)
    }

    /// The warnings, with the options that they suggest as an interface writes them.
    #[doc(hidden)]
    pub fn spelled_warnings(&self, spelling: Spelling) -> Vec<String> {
        self.warning_messages.iter().map(|warning| warning.spelled(spelling)).collect()
    }

    pub(super) fn add(&mut self, remark: Remark) {
        let (Remark::Note(message) | Remark::Warning(message)) = &remark;
        self.notes.push(message.to_string());
        if let Remark::Warning(message) = remark {
            self.warnings.push(message.to_string());
            self.warning_messages.push(message);
        }
    }
}

/// What became of one tensor.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorReport {
    /// Its name, after its sub-folder's if it is in one.
    pub name: String,
    /// The input file that holds it.
    pub file: String,
    /// Its shape, in elements.
    pub shape: Vec<usize>,
    /// Its format or scheme in the input.
    pub from: String,
    /// Its format or scheme in the output.
    pub to: String,
    /// What was done with it.
    pub fate: Fate,
    /// Why it was refused, or did not get the format of `to`.
    pub reason: Option<String>,
    /// Its size in the output, with its scales.
    pub bytes: u64,
    /// What it lost.
    #[serde(flatten, serialize_with = "serde_with::loss")]
    pub loss: Loss,
}

impl TensorReport {
    pub(super) fn of_step(step: TensorStep, loss: Loss, prefix: &str, file: String) -> Self {
        let TensorStep { weight, action, reason, bytes, .. } = step;
        let from = weight.format();
        let (fate, to) = match action {
            Action::Drop => (Fate::Dropped, from.clone()),
            Action::Copy => (Fate::Kept, from.clone()),
            Action::Cast(dtype, _) => {
                let fate = if weight.scaling.is_some() { Fate::Dequantized } else { Fate::Cast };
                (fate, Encoding::Number(dtype).to_string())
            }
            Action::Quantize(scheme) => (Fate::Quantized, scheme.to_string()),
        };
        let reason = reason.map(|reason| reason.to_string());
        let (name, shape) = ([prefix, weight.name()].concat(), weight.shape().into());
        Self { name, file, shape, from, to, fate, reason, bytes, loss }
    }
}

/// What is done with a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fate {
    /// Rounded to the format.
    Cast,
    /// Turned into codes and scales.
    Quantized,
    /// Multiplied by its scales and rounded to the format.
    Dequantized,
    /// Copied bit for bit.
    Kept,
    /// Not written: an activation's scale or a marker, which only a quantized model uses.
    Dropped,
    /// In a dry run: it would stop the conversion.
    Refused,
}

impl Fate {
    /// The name in JSON and in tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cast => "cast",
            Self::Quantized => "quantized",
            Self::Dequantized => "dequantized",
            Self::Kept => "kept",
            Self::Dropped => "dropped",
            Self::Refused => "refused",
        }
    }
}

impl Serialize for Fate {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}
