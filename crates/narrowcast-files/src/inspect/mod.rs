//! What a checkpoint's tensors hold, and where its parts disagree.

mod problems;
mod statistics;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use narrowcast::{Cast, DType};
use serde::Serialize;

use self::problems::disagreements;
pub use self::statistics::Statistics;
use crate::checkpoint::{Checkpoint, Container};
use crate::pipeline::{Machine, machine_options};
use crate::reader::Reader;
use crate::scaled::Values;
use crate::{Result, serde_with};

/// Surveys a safetensors file, a .npy file or a model folder. Scaled weights are decoded.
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
    source_dtype: Option<DType>,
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
    /// The `__metadata__` of each file that has one.
    pub metadata: BTreeMap<String, BTreeMap<String, String>>,
    /// Where the config, the index and the tensors disagree.
    pub problems: Vec<String>,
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
    /// Its values. Empty for complex numbers and packed FP6.
    #[serde(flatten)]
    pub statistics: Statistics,
}

impl Inspect {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The format of a .npy file that holds untyped bytes or raw integer words.
    pub fn source_dtype(mut self, dtype: DType) -> Self {
        self.source_dtype = Some(dtype);
        self
    }

    machine_options!();

    /// Reads every tensor. Parts that disagree are listed as problems, and are not an error.
    pub fn run(&self, path: impl AsRef<Path>) -> Result<Inspection> {
        let checkpoint = Checkpoint::open_as(path.as_ref(), self.source_dtype)?;
        let mut inspection = Inspection::default();
        inspection.problems.extend(checkpoint.faults.iter().map(ToString::to_string));
        let mut tensors = Vec::new();
        for model in checkpoint.models {
            let values = match model.values() {
                Ok(values) if checkpoint.container != Container::Folder => values,
                Ok(values) => {
                    inspection.problems.extend(disagreements(&model, &values)?);
                    values
                }
                Err(error) => {
                    inspection.problems.push(error.to_string());
                    model.tensors().cloned().map(Values::plain).collect()
                }
            };
            let files: HashMap<&Path, String> =
                model.shards.iter().map(|shard| (&*shard.path, shard.name())).collect();
            inspection.tensors.extend(values.iter().map(|values| TensorSummary {
                name: format!("{}{}", model.prefix, values.name()),
                file: files[&*values.data.file].clone(),
                dtype: values.format(),
                shape: values.shape().to_vec(),
                bytes: values.bytes(),
                statistics: Statistics::default(),
            }));
            let metadata = model
                .shards
                .iter()
                .filter_map(|shard| Some((shard.name(), shard.header.metadata.clone()?)));
            inspection.metadata.extend(metadata);
            tensors.extend(values);
        }

        let readable = tensors
            .iter()
            .zip(&mut inspection.tensors)
            .filter(|(values, _)| values.data.encoding.readable().is_some());
        let (tensors, mut summaries): (Vec<&Values>, Vec<&mut TensorSummary>) = readable.unzip();
        let tilings: Vec<_> = tensors.iter().map(|&values| Values::tiling(&[values])).collect();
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
        for (values, summary) in tensors.iter().zip(summaries) {
            summary.statistics.find_fits()?;
            if values.scaling.is_some() || values.data.encoding.float().is_some() {
                inspection.total.merge(&summary.statistics);
            }
        }
        Ok(inspection)
    }
}
