//! Conversion, in four phases:
//!
//! 1. `gather` reads the headers and configs.
//! 2. `analyse` reads the weights, to find their `importance` and the formats that meet a `size`.
//! 3. `plan` decides what becomes of each tensor.
//! 4. `write` streams the tensors.
//!
//! `run` takes a conversion through them, and `report` tells the user what happened.

mod analyse;
mod gather;
mod importance;
mod plan;
mod report;
mod route;
mod run;
mod size;
mod target;
mod write;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use narrowcast::{DType, Overflow, Rounding, ScaleRule};

pub use self::importance::{Imatrix, probe_file, read_dat};
pub use self::report::cost::Cost;
pub use self::report::{Fate, Report, TensorReport};
pub use self::run::Conversion;
pub use self::size::parse_size;
pub use self::target::Target;
pub use self::write::device::ConvertDevice;
pub use self::write::shard::run_task;
use super::pipeline::{Machine, machine_options};
use crate::container::Hints;
use crate::{Activations, Error, Loader, Result};

/// Converts a file of tensors or a model folder.
///
/// ```
/// use narrowcast::Scheme;
/// use narrowcast_files::{Convert, Fate};
///
/// # let folder = tempfile::tempdir()?;
/// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/tiny-model");
/// let report = Convert::new(Scheme::Fp8Channel).run(model, folder.path().join("fp8"))?;
/// assert!(report.tensors.iter().any(|tensor| tensor.fate == Fate::Quantized));
/// assert!(report.output_bytes < report.input_bytes);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Convert {
    to: Target,
    /// Empty means the default loaders.
    loaders: Vec<Loader>,
    hints: Hints,
    rounding: Rounding,
    /// `None` refuses to overflow.
    overflow: Option<Overflow>,
    keep: Vec<String>,
    set: Vec<(String, Target)>,
    rest: Option<DType>,
    activations: Option<Activations>,
    expert_global_scale: bool,
    scale_rule: Option<ScaleRule>,
    imatrix: Imatrix,
    tensor: Option<String>,
    dry_run: bool,
    force: bool,
    machine: Machine,
    device: Option<Arc<dyn ConvertDevice>>,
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
            loaders: Vec::new(),
            hints: Hints::default(),
            rounding: Rounding::default(),
            overflow: None,
            keep: Vec::new(),
            set: Vec::new(),
            rest: None,
            activations: None,
            expert_global_scale: false,
            scale_rule: None,
            imatrix: Imatrix::default(),
            tensor: None,
            dry_run: false,
            force: false,
            machine: Machine::default(),
            device: None,
        }
    }

    /// Names a program that must run the output. Each call adds one.
    ///
    /// Tensors get another format where a loader needs that, and the report's notes say so. By
    /// default a folder is for transformers, a GGUF file for llama.cpp, and a lone file with a
    /// scheme for ComfyUI. vLLM, SGLang and Ollama are then served too where that is possible.
    ///
    /// ```
    /// use narrowcast::Scheme;
    /// use narrowcast_files::{Convert, Loader};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/tiny-model");
    /// let convert = Convert::new(Scheme::Fp8Channel).loader(Loader::Vllm);
    /// assert_eq!(convert.run(model, folder.path().join("fp8"))?.loaders, ["vllm"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn loader(mut self, loader: Loader) -> Self {
        if !self.loaders.contains(&loader) {
            self.loaders.push(loader);
        }
        self
    }

    /// The format of a .raw file, or of NumPy arrays of untyped bytes or raw integer words. For a
    /// checkpoint, it says that the tensors of this narrow type are plain numbers, whatever lies
    /// beside them.
    pub fn source_dtype(mut self, dtype: DType) -> Self {
        self.hints.dtype = Some(dtype);
        self
    }

    /// The shape of a .raw file. Without one, it is a vector.
    pub fn shape(mut self, shape: impl Into<Vec<usize>>) -> Self {
        self.hints.shape = Some(shape.into());
        self
    }

    /// The rounding mode. A checkpoint's tensor rounds stochastically with the seed XOR the 64-bit
    /// FNV-1a hash of its name; a .npy file's array takes the seed as it is.
    pub fn rounding(mut self, rounding: Rounding) -> Self {
        self.rounding = rounding;
        self
    }

    /// Accepts overflow, the loss of infinities and NaNs, and tensors that become all zeros.
    /// A scheme turns an infinity into NaN, which only [`Overflow::Standard`] accepts.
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

    /// Gives the tensors whose names match another scheme or format. Each call adds one pattern,
    /// and the last that matches wins. A tensor that matches [`keep`](Self::keep) is still kept.
    ///
    /// ```
    /// use narrowcast::{DType, Scheme};
    /// use narrowcast_files::Convert;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/tiny-model");
    /// let recipe = Convert::new(Scheme::Nvfp4).set("*down_proj*", Scheme::Fp8Channel);
    /// let report = recipe.rest(DType::Bf16).run(model, folder.path().join("mixed"))?;
    /// let formats = Vec::from_iter(report.tensors.iter().map(|tensor| &*tensor.to));
    /// assert!(["nvfp4", "fp8-channel", "bf16"].iter().all(|name| formats.contains(name)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set(mut self, pattern: impl Into<String>, to: impl Into<Target>) -> Self {
        self.set.push((pattern.into(), to.into()));
        self
    }

    /// Casts the float tensors that a scheme leaves alone, such as embeddings and norms. By default
    /// those with more than 16 bits get 16.
    pub fn rest(mut self, dtype: DType) -> Self {
        self.rest = Some(dtype);
        self
    }

    /// Whether the config asks engines to quantize the inputs of FP8 layers. By default it does
    /// where one of the loaders needs that.
    pub fn activations(mut self, activations: Activations) -> Self {
        self.activations = Some(activations);
        self
    }

    /// Insists that NVFP4's global scale is fitted to each expert of a mixture of experts.
    ///
    /// That is the default unless transformers is among the loaders, which drops such a scale.
    pub fn expert_global_scale(mut self, fitted: bool) -> Self {
        self.expert_global_scale = fitted;
        self
    }

    /// How to choose the scales, in the schemes that have this rule. The default is `best`.
    pub fn scale_rule(mut self, rule: ScaleRule) -> Self {
        self.scale_rule = Some(rule);
        self
    }

    /// Says where the importance of the weights' columns comes from. By default a language model is
    /// run on random tokens to find it.
    pub fn imatrix(mut self, imatrix: Imatrix) -> Self {
        self.imatrix = imatrix;
        self
    }

    /// Takes only this tensor of a file, or gives a .npy or .raw file's array this name.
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

    /// Casts and quantizes each tile on `device`. The CPU still decodes scaled inputs, finds the
    /// largest magnitude of a whole tensor, and measures the loss.
    #[doc(hidden)]
    pub fn device(mut self, device: impl ConvertDevice + 'static) -> Self {
        self.device = Some(Arc::new(device));
        self
    }

    /// Every format and scheme that the options name.
    fn targets(&self) -> impl Iterator<Item = Target> {
        [self.to]
            .into_iter()
            .chain(self.set.iter().map(|&(_, to)| to))
            .chain(self.rest.map(Target::Plain))
    }

    fn has_schemes(&self) -> bool {
        self.targets().any(|target| target.dtype().is_none())
    }

    /// Converts `source` to `target`.
    ///
    /// The extension of `target` says which kind of file to write. Without a known extension, the
    /// output is of the same kind as `source`, or safetensors if `source` is a PyTorch file.
    ///
    /// # Errors
    ///
    /// Fails [as every run can](crate::Error#errors-of-every-run), and in these cases:
    ///
    /// - `target` exists, and [`force`](Self::force) is not set or does not allow replacing it;
    /// - `target` cannot be written, or its kind of file cannot hold the format or scheme;
    /// - an option has no effect, or a [`loader`](Self::loader) would not run the output. The
    ///   error then ends in a command that works;
    /// - a value would overflow, an infinity or a NaN would be lost, or a tensor become zero, and
    ///   [`overflow`](Self::overflow) does not accept that. A dry run reports such a tensor
    ///   instead.
    ///
    /// A run that fails leaves no output behind.
    pub fn run(&self, source: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<Report> {
        Conversion::new(self, source.as_ref(), target.as_ref())?.run(self.device.as_deref())
    }

    /// Checks the conversion and stages its output, so that other processes can write the shards.
    #[doc(hidden)]
    pub fn prepare(
        &self,
        source: impl AsRef<Path>,
        target: impl AsRef<Path>,
    ) -> Result<Conversion> {
        if self.device.is_some() {
            return Err(Error::option("a device cannot be handed to other processes; use the CPU"));
        }
        Conversion::new(self, source.as_ref(), target.as_ref())
    }
}
