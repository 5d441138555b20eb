//! Conversion: `rules` decides each tensor's fate, `plan` lays out the output, a `task` writes one
//! shard, and `job` stages the output and completes it.

mod job;
mod layers;
mod plan;
mod refusal;
mod report;
mod rules;
mod sink;
mod task;
mod worker;

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use narrowcast::{Cast, DType, Overflow, Rounding, ScaleRule, Scheme, View, ViewMut};

pub use self::job::Job;
pub use self::report::{Fate, Report, TensorReport};
pub use self::task::run_task;
use crate::pipeline::{Machine, machine_options};
use crate::scaled::SCHEMES;
use crate::{Error, Result};

pub(crate) type DeviceResult = std::result::Result<(), Box<dyn std::error::Error + Send + Sync>>;
type DeviceCast = dyn Fn(&Cast, &View<'_>, &mut ViewMut<'_>) -> DeviceResult + Send + Sync;

/// What to convert to.
///
/// ```
/// use narrowcast::Scheme;
/// use narrowcast_files::Target;
///
/// assert_eq!("MXFP4".parse::<Target>()?, Target::Scaled(Scheme::Mxfp4));
/// # Ok::<(), narrowcast_files::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// A format. Scaled weights are decoded on the way.
    Plain(DType),
    /// A scheme, written as a compressed-tensors checkpoint.
    Scaled(Scheme),
}

impl From<DType> for Target {
    fn from(dtype: DType) -> Self {
        Self::Plain(dtype)
    }
}

impl From<Scheme> for Target {
    fn from(scheme: Scheme) -> Self {
        Self::Scaled(scheme)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        name.parse().map(Self::Scaled).or_else(|_| name.parse().map(Self::Plain)).map_err(|error| {
            Error::option(format!("{error}; a model folder also takes {}", scheme_names()))
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => dtype.fmt(f),
            Self::Scaled(scheme) => scheme.fmt(f),
        }
    }
}

fn scheme_names() -> String {
    SCHEMES.map(Scheme::name).join(", ")
}

/// Converts a safetensors file, a .npy file or a model folder. The crate's page has an example.
#[derive(Clone)]
pub struct Convert {
    to: Target,
    source_dtype: Option<DType>,
    rounding: Rounding,
    /// `None` refuses.
    overflow: Option<Overflow>,
    keep: Vec<String>,
    scale_rule: Option<ScaleRule>,
    tensor: Option<String>,
    dry_run: bool,
    force: bool,
    machine: Machine,
    device: Option<Arc<DeviceCast>>,
}

impl fmt::Debug for Convert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Convert").field("to", &self.to).finish_non_exhaustive()
    }
}

impl Convert {
    /// Rounds to nearest-even, refuses to overflow and replaces nothing.
    pub fn new(to: impl Into<Target>) -> Self {
        Self {
            to: to.into(),
            source_dtype: None,
            rounding: Rounding::default(),
            overflow: None,
            keep: Vec::new(),
            scale_rule: None,
            tensor: None,
            dry_run: false,
            force: false,
            machine: Machine::default(),
            device: None,
        }
    }

    /// The format of a .npy file that holds untyped bytes or raw integer words.
    pub fn source_dtype(mut self, dtype: DType) -> Self {
        self.source_dtype = Some(dtype);
        self
    }

    /// The rounding mode. A checkpoint's tensor rounds stochastically with the seed XOR the 64-bit
    /// FNV-1a hash of its name; a .npy file's array takes the seed as it is.
    pub fn rounding(mut self, rounding: Rounding) -> Self {
        self.rounding = rounding;
        self
    }

    /// Accepts overflow, and the loss of infinities and NaNs, instead of refusing them.
    /// A scheme turns those into NaN, which only [`Overflow::Standard`] accepts.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.overflow = Some(overflow);
        self
    }

    /// Leaves alone the tensors whose names match a pattern with `*`, `?` and `[...]`.
    /// Each call adds one.
    pub fn keep(mut self, pattern: impl Into<String>) -> Self {
        self.keep.push(pattern.into());
        self
    }

    /// How a scheme's scales are chosen, instead of its default rule.
    pub fn scale_rule(mut self, rule: ScaleRule) -> Self {
        self.scale_rule = Some(rule);
        self
    }

    /// Takes only this tensor of a safetensors file, or gives a .npy file's array this name.
    pub fn tensor(mut self, name: impl Into<String>) -> Self {
        self.tensor = Some(name.into());
        self
    }

    /// Measures everything and writes nothing. What a real run would refuse is reported as
    /// [`Fate::Refused`].
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    /// Replaces an existing file or checkpoint folder, unless it is or holds the input.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    machine_options!();

    /// Hands each tile's cast to `cast`, which runs it elsewhere, such as on a GPU. The loss is
    /// still measured on the CPU. Scaled weights are then refused.
    #[doc(hidden)]
    pub fn device(
        mut self,
        cast: impl Fn(&Cast, &View<'_>, &mut ViewMut<'_>) -> DeviceResult + Send + Sync + 'static,
    ) -> Self {
        self.device = Some(Arc::new(cast));
        self
    }

    /// Converts `source` to `target`. A file's kind follows `target`'s extension, or else `source`.
    pub fn run(&self, source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<Report> {
        Job::new(self, source.as_ref(), target.as_ref())?.run(self.device.as_deref())
    }

    /// Checks the conversion and stages its output, so that other processes can write the shards.
    #[doc(hidden)]
    pub fn prepare(&self, source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<Job> {
        if self.device.is_some() {
            return Err(Error::option("a device cannot be handed to other processes; use the CPU"));
        }
        Job::new(self, source.as_ref(), target.as_ref())
    }
}
