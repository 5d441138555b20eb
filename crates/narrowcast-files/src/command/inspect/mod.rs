//! What a checkpoint's tensors hold, and where its parts disagree.

mod problems;
mod statistics;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use narrowcast::{Cast, DType};
use serde::Serialize;

use self::problems::disagreements;
pub use self::statistics::Statistics;
use super::pipeline::{Machine, machine_options};
use crate::container::Hints;
use crate::convention::{Reader, Weight};
use crate::model::Checkpoint;
use crate::{Result, serde_with};

/// Surveys a file of tensors or a model folder. Scaled weights are decoded.
///
/// ```
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/tiny-model");
/// let inspection = narrowcast_files::Inspect::new().run(path)?;
/// assert!(inspection.problems.is_empty());
/// assert!(inspection.total.fits.contains(&narrowcast::DType::F16));
/// # Ok::<(), narrowcast_files::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Inspect {
    hints: Hints,
    machine: Machine,
}

/// What [`Inspect`] found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// Every tensor, in the order of the input's bytes.
    pub tensors: Vec<TensorSummary>,
    /// The float tensors together.
    pub total: Statistics,
    /// The metadata of each file that has any. Of GGUF's arrays, only the lengths are given.
    pub metadata: BTreeMap<String, BTreeMap<String, String>>,
    /// Where the config, the index and the tensors disagree.
    pub problems: Vec<String>,
    /// What a PyTorch or .npz file holds beside its tensors, such as a training step.
    pub left_out_objects: Vec<String>,
}

impl Inspection {
    /// What `narrowcast inspect --json` prints.
    pub fn to_json(&self) -> String {
        serde_with::to_json(self)
    }
}

/// One tensor of an [`Inspection`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorSummary {
    /// Its name, after its sub-folder's if it is in one.
    pub name: String,
    /// The file that holds it.
    pub file: String,
    /// Its format or scheme.
    pub dtype: String,
    /// Its shape, in elements.
    pub shape: Vec<usize>,
    /// Its size, with its scales.
    pub bytes: u64,
    /// Its values. Empty for a type that is not decoded.
    #[serde(flatten)]
    pub statistics: Statistics,
}

impl Inspect {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The format of a .raw file, or of NumPy arrays of untyped bytes or raw integer words.
    pub fn source_dtype(mut self, dtype: DType) -> Self {
        self.hints.dtype = Some(dtype);
        self
    }

    /// The shape of a .raw file. Without one, it is a vector.
    pub fn shape(mut self, shape: impl Into<Vec<usize>>) -> Self {
        self.hints.shape = Some(shape.into());
        self
    }

    machine_options!();

    /// Reads every tensor.
    ///
    /// # Errors
    ///
    /// Fails [as every run can](crate::Error#errors-of-every-run). A config, an index and tensors
    /// that disagree are no error: [`Inspection::problems`] lists them.
    pub fn run(&self, path: impl AsRef<Path>) -> Result<Inspection> {
        let monitor = &self.machine.monitor;
        let [checkpoint] = Checkpoint::open([path.as_ref()], &self.hints, monitor)?;
        let mut inspection = Inspection::default();
        inspection.problems.extend(checkpoint.faults.iter().map(ToString::to_string));
        let mut tensors = Vec::new();
        for mut model in checkpoint.models {
            let assembly = model.assemble(monitor);
            monitor.check()?;
            let problem = assembly.as_ref().err().map(ToString::to_string);
            let weights = model.take_weights(assembly.unwrap_or_default());
            match problem {
                Some(problem) => inspection.problems.push(problem),
                None if checkpoint.listing.is_some() => {
                    inspection.problems.extend(disagreements(&model, &weights)?)
                }
                None => {}
            }
            inspection.left_out_objects.extend(model.objects());
            let files: HashMap<&Path, String> = (model.shards.iter())
                .flat_map(|shard| shard.files().map(|file| (&**file, shard.name_of(file))))
                .collect();
            inspection.tensors.extend(weights.iter().map(|weight| TensorSummary {
                name: format!("{}{}", model.prefix, weight.name()),
                file: files[&*weight.data.file].clone(),
                dtype: weight.format(),
                shape: weight.shape().to_vec(),
                bytes: weight.bytes(),
                statistics: Statistics::default(),
            }));
            let metadata = model.shards.iter().filter_map(|shard| {
                Some((shard.name_of(&shard.path), shard.header.metadata.clone()?))
            });
            inspection.metadata.extend(metadata);
            tensors.extend(weights);
        }

        let readable =
            tensors.iter().zip(&mut inspection.tensors).filter(|(weight, _)| weight.is_readable());
        let (tensors, mut summaries): (Vec<&Weight>, Vec<&mut TensorSummary>) = readable.unzip();
        let tilings: Vec<_> = tensors
            .iter()
            .map(|&weight| Weight::tiling(&[weight], None, size_of::<f64>()))
            .collect();
        self.machine.monitor.expect(tilings.iter().map(|tiling| tiling.elements()).sum());
        let isa = self.machine.isa;
        self.machine.for_each_tile(
            &tilings,
            |(reader, wide): &mut (Reader, Vec<f64>), tensor, tile| {
                let view = reader
                    .read(tensors[tensor], tile, isa)
                    .map_err(|error| tensors[tensor].data.blame(error))?;
                wide.resize(tile.len(), 0.0);
                Cast::new()
                    .threads(1)
                    .isa(isa)
                    .run(&view, &mut narrowcast::ViewMut::new(wide, &tile.shape)?)?;
                Ok(Statistics::of(wide))
            },
            |position, statistics| {
                summaries[position.tensor].statistics.merge(&statistics);
                Ok(())
            },
        )?;
        for (weight, summary) in tensors.iter().zip(summaries) {
            summary.statistics.find_fits()?;
            if weight.is_float() {
                inspection.total.merge(&summary.statistics);
            }
        }
        Ok(inspection)
    }
}
