//! The error between two checkpoints, tensor by tensor.

use std::collections::HashMap;
use std::path::Path;

use narrowcast::{Cast, DType, Loss, View};
use serde::Serialize;

use super::pipeline::{Machine, machine_options};
use crate::container::{self, Hints};
use crate::convention::{Reader, Weight};
use crate::model::Checkpoint;
use crate::{Error, Result, serde_with};

/// Compares two checkpoints of any kinds and formats. The first is the reference, and scaled
/// weights are decoded.
///
/// ```
/// use narrowcast::DType;
/// use narrowcast_files::{Compare, Convert};
///
/// # let folder = tempfile::tempdir()?;
/// # let original = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/tiny.safetensors");
/// let halves = folder.path().join("bf16.safetensors");
/// Convert::new(DType::Bf16).run(original, &halves)?;
/// assert!(!Compare::new().run(original, &halves)?.matches);
/// assert!(Compare::new().min_sqnr(40.0).run(original, &halves)?.matches);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Compare {
    tolerance: Option<f64>,
    min_sqnr: Option<f64>,
    hints: Hints,
    machine: Machine,
}

/// What [`Compare`] found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// Whether every tensor is equal or within the tolerance.
    pub matches: bool,
    /// Every tensor of either checkpoint, the worst first.
    pub tensors: Vec<TensorDifference>,
    /// The error of all tensors that could be paired.
    #[serde(serialize_with = "serde_with::loss")]
    pub total: Loss,
}

impl Comparison {
    /// What `narrowcast compare --json` prints.
    pub fn to_json(&self) -> String {
        serde_with::to_json(self)
    }
}

/// One tensor of a [`Comparison`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorDifference {
    /// Its name, after its sub-folder's if it is in one.
    pub name: String,
    /// Its shape in the first checkpoint that has it.
    pub shape: Vec<usize>,
    /// Its format or scheme in the first checkpoint.
    pub from: Option<String>,
    /// Its format or scheme in the second checkpoint.
    pub to: Option<String>,
    /// How the two compare.
    pub verdict: Verdict,
    /// The differences that count as an infinite error: a NaN or an infinity on only one side, and
    /// bytes that differ in a type that is not decoded.
    pub mismatched: u64,
    /// The error of the second against the first.
    #[serde(flatten, serialize_with = "serde_with::loss")]
    pub loss: Loss,
}

/// How two tensors compare, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// The second checkpoint lacks it.
    OnlyInFirst,
    /// The first checkpoint lacks it.
    OnlyInSecond,
    /// The shapes differ, or the types where one is not decoded.
    Incomparable,
    /// The values differ by more than the tolerance.
    Different,
    /// The values differ, within the tolerance.
    Close,
    /// The values are equal. NaN equals NaN, and -0 equals 0.
    Equal,
}

impl Verdict {
    /// The name in JSON and in tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::OnlyInFirst => "only-in-first",
            Self::OnlyInSecond => "only-in-second",
            Self::Incomparable => "incomparable",
            Self::Different => "different",
            Self::Close => "close",
            Self::Equal => "equal",
        }
    }
}

impl Serialize for Verdict {
    fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}

impl Compare {
    /// Accepts only equal values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Accepts a tensor whose largest absolute error is at most this.
    pub fn tolerance(mut self, max_abs_error: f64) -> Self {
        self.tolerance = Some(max_abs_error);
        self
    }

    /// Accepts a tensor whose signal-to-noise ratio is at least this many decibels.
    /// With a [`tolerance`](Self::tolerance) too, both must hold.
    pub fn min_sqnr(mut self, decibels: f64) -> Self {
        self.min_sqnr = Some(decibels);
        self
    }

    /// The format of a .raw file, or of NumPy arrays of untyped bytes or else of raw integer words.
    pub fn source_dtype(mut self, dtype: DType) -> Self {
        self.hints.dtype = Some(dtype);
        self
    }

    /// The shape of a .raw file. Without one, it takes the other input's.
    pub fn shape(mut self, shape: impl Into<Vec<usize>>) -> Self {
        self.hints.shape = Some(shape.into());
        self
    }

    machine_options!();

    /// Pairs the tensors by name. A lone array also pairs with a checkpoint's only tensor.
    ///
    /// # Errors
    ///
    /// Fails [as every run can](crate::Error#errors-of-every-run), if the tolerance is negative, or
    /// if either limit is NaN. A difference is no error: [`Comparison::matches`] is then false.
    pub fn run(&self, first: impl AsRef<Path>, second: impl AsRef<Path>) -> Result<Comparison> {
        if self.tolerance.is_some_and(|limit| limit.is_nan() || limit < 0.0)
            || self.min_sqnr.is_some_and(f64::is_nan)
        {
            return Err(Error::option(
                "--tolerance must be a number of at least 0, and --min-sqnr a number",
            ));
        }
        let monitor = &self.machine.monitor;
        let [first, second] =
            Checkpoint::open([first.as_ref(), second.as_ref()], &self.hints, monitor)?;
        let has_array = first.container.is_one_array || second.container.is_one_array;
        let is_shapeless = [&first, &second]
            .map(|input| input.container == container::RAW && self.hints.shape.is_none());
        let (mut first, mut second) =
            (first.named_weights(monitor)?, second.named_weights(monitor)?);
        if let ([(name, a)], [(other, b)], true) = (&mut first[..], &mut second[..], has_array) {
            other.clone_from(name);
            match is_shapeless {
                _ if a.len() != b.len() => {}
                [true, _] => a.data.shape = b.shape().into(),
                [_, true] => b.data.shape = a.shape().into(),
                _ => {}
            }
        }

        let mut unpaired: HashMap<&String, &Weight> =
            second.iter().map(|(name, weight)| (name, weight)).collect();
        let mut sides: Vec<_> = first
            .iter()
            .map(|(name, weight)| (name, Some(weight), unpaired.remove(name)))
            .collect();
        sides.extend(
            second
                .iter()
                .filter(|(name, _)| unpaired.contains_key(name))
                .map(|(name, weight)| (name, None, Some(weight))),
        );

        let mut comparison = Comparison::default();
        let mut pairs = Vec::new();
        for (name, first, second) in sides {
            let verdict = match (first, second) {
                (Some(first), Some(second)) if are_comparable(first, second) => {
                    pairs.push((comparison.tensors.len(), [first, second]));
                    Verdict::Equal
                }
                (Some(_), Some(_)) => Verdict::Incomparable,
                (Some(_), None) => Verdict::OnlyInFirst,
                (None, _) => Verdict::OnlyInSecond,
            };
            let shape = first.or(second).map_or(Vec::new(), |weight| weight.shape().to_vec());
            let (from, to) = (first.map(Weight::format), second.map(Weight::format));
            comparison.tensors.push(TensorDifference {
                name: name.clone(),
                shape,
                from,
                to,
                verdict,
                mismatched: 0,
                // A tensor without a counterpart must not look exact.
                loss: match verdict {
                    Verdict::Equal => Loss::default(),
                    _ => Loss::default().unbounded(),
                },
            });
        }
        self.measure(&pairs, &mut comparison.tensors)?;

        for &(row, _) in &pairs {
            let tensor = &mut comparison.tensors[row];
            tensor.verdict = self.judge(tensor);
            comparison.total = comparison.total.merge(tensor.loss);
        }
        comparison.matches =
            comparison.tensors.iter().all(|tensor| tensor.verdict >= Verdict::Close);
        let noise = |tensor: &TensorDifference| tensor.loss.sqnr_db();
        comparison
            .tensors
            .sort_by(|a, b| a.verdict.cmp(&b.verdict).then(noise(a).total_cmp(&noise(b))));
        Ok(comparison)
    }

    fn measure(
        &self,
        pairs: &[(usize, [&Weight; 2])],
        rows: &mut [TensorDifference],
    ) -> Result<()> {
        let tilings: Vec<_> = pairs.iter().map(|(_, pair)| Weight::tiling(pair, None, 0)).collect();
        self.machine.monitor.expect(tilings.iter().map(|tiling| tiling.elements()).sum());
        self.machine.for_each_tile(
            &tilings,
            |[left, right]: &mut [Reader; 2], pair, tile| {
                let [first, second] = pairs[pair].1;
                let a = left
                    .read(first, tile, self.machine.isa)
                    .map_err(|error| first.data.blame(error))?;
                let b = right
                    .read(second, tile, self.machine.isa)
                    .map_err(|error| second.data.blame(error))?;
                if !first.is_readable() {
                    return Ok((
                        Loss::default(),
                        a.iter().zip(b.iter()).filter(|(a, b)| a != b).count(),
                    ));
                }
                let loss = Cast::new().threads(1).isa(self.machine.isa).compare(&a, &b)?;
                Ok((loss, mismatches(&a, &b, &loss)))
            },
            |position, (loss, mismatched)| {
                let row = &mut rows[pairs[position.tensor].0];
                row.loss = row.loss.merge(if mismatched > 0 { loss.unbounded() } else { loss });
                row.mismatched += mismatched as u64;
                Ok(())
            },
        )?;
        Ok(())
    }

    fn judge(&self, tensor: &TensorDifference) -> Verdict {
        let error = tensor.loss.max_abs_error();
        let is_close = (self.tolerance.is_some() || self.min_sqnr.is_some())
            && self.tolerance.is_none_or(|limit| error <= limit)
            && self.min_sqnr.is_none_or(|limit| tensor.loss.sqnr_db() >= limit);
        match tensor.mismatched {
            0 if error == 0.0 => Verdict::Equal,
            0 if is_close => Verdict::Close,
            _ => Verdict::Different,
        }
    }
}

fn are_comparable(first: &Weight, second: &Weight) -> bool {
    let are_alike = first.data.encoding == second.data.encoding;
    first.shape() == second.shape() && (are_alike || first.is_readable() && second.is_readable())
}

/// Counts the NaNs and infinities that are on only one side.
fn mismatches(a: &View, b: &View, loss: &Loss) -> usize {
    if loss.nan() + loss.infinite() + loss.overflowed() == 0 {
        return 0;
    }
    let is_alike =
        |&(a, b): &(f64, f64)| a == b || a.is_nan() && b.is_nan() || a.is_finite() && b.is_finite();
    a.iter().zip(b.iter()).filter(|pair| !is_alike(pair)).count()
}
