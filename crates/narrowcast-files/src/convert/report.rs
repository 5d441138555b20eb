//! What a conversion did.

use narrowcast::Loss;
use serde::{Serialize, Serializer};

use super::task::{Action, Step};
use crate::scaled::Values;
use crate::serde_with;
use crate::stored::Encoding;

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
    /// Whether nothing was written.
    pub dry_run: bool,
    /// The side files that were copied as they are.
    pub copied: Vec<String>,
    /// What the output lacks: other copies of the weights, download tools' folders, stale configs.
    pub left_out: Vec<String>,
    /// What else the user should know.
    pub notes: Vec<String>,
}

impl Report {
    /// What `narrowcast convert --json` prints.
    pub fn to_json(&self) -> String {
        serde_with::to_json(self)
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
    /// Why it was kept, dropped or refused.
    pub reason: Option<String>,
    /// Its size in the output, with its scales.
    pub bytes: u64,
    /// What it lost.
    #[serde(flatten, serialize_with = "serde_with::loss")]
    pub loss: Loss,
}

impl TensorReport {
    pub(super) fn kept(values: &Values, prefix: &str, file: String) -> Self {
        Self {
            name: [prefix, values.name()].concat(),
            file,
            shape: values.shape().into(),
            from: values.format(),
            to: values.format(),
            fate: Fate::Kept,
            reason: None,
            bytes: 0,
            loss: Loss::default(),
        }
    }

    pub(super) fn of_step(step: Step, loss: Loss, prefix: &str, file: String) -> Self {
        let kept = Self { bytes: step.bytes, loss, ..Self::kept(&step.values, prefix, file) };
        match step.action {
            Action::Copy { reason } => Self { reason: Some(reason), ..kept },
            Action::Cast(dtype) => {
                let fate =
                    if step.values.scaling.is_some() { Fate::Dequantized } else { Fate::Cast };
                Self { fate, to: Encoding::Number(dtype).to_string(), ..kept }
            }
            Action::Quantize { scheme, .. } => {
                Self { fate: Fate::Quantized, to: scheme.to_string(), ..kept }
            }
        }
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
    /// Not written: an activation's scale, which only a quantized model uses.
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
