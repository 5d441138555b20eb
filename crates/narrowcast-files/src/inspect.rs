//! What a checkpoint's tensors hold, and where its parts disagree.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use narrowcast::{Cast, DType};
use serde::Serialize;

use crate::checkpoint::{Checkpoint, Container, Model};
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
/// assert!(inspection.total.fits.contains(&"f16"));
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

/// The range and the spread of some values.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Statistics {
    /// The least finite value.
    pub min: Option<f64>,
    /// The greatest finite value.
    pub max: Option<f64>,
    /// How many are zero.
    pub zeros: u64,
    /// How many are NaN.
    pub nan: u64,
    /// How many are infinite.
    pub infinite: u64,
    /// For each `e`, how many magnitudes lie in [2^e, 2^(e+1)).
    pub exponents: BTreeMap<i16, u64>,
    /// The float formats that hold every finite value without overflow, the widest first.
    pub fits: Vec<&'static str>,
}

const CANDIDATES: [DType; 10] = {
    use DType::*;
    [F32, Bf16, F16, E5M2, E5M2Fnuz, E4M3, E4M3Fnuz, E3M2, E2M3, E2M1]
};

impl Statistics {
    /// The statistics of these values and `other`'s together.
    pub fn merge(&mut self, other: &Self) {
        let has_range = self.min.is_some();
        if has_range {
            self.fits.retain(|format| other.min.is_none() || other.fits.contains(format));
        } else if other.min.is_some() || self.fits.is_empty() {
            self.fits.clone_from(&other.fits);
        }
        self.min = self.min.into_iter().chain(other.min).reduce(f64::min);
        self.max = self.max.into_iter().chain(other.max).reduce(f64::max);
        self.zeros += other.zeros;
        self.nan += other.nan;
        self.infinite += other.infinite;
        for (&exponent, &count) in &other.exponents {
            *self.exponents.entry(exponent).or_default() += count;
        }
    }

    fn of(values: &[f64]) -> Self {
        const FIELDS: usize = 1 << 11;
        let (mut min, mut max) = (f64::INFINITY, f64::NEG_INFINITY);
        let mut by_field = [0u32; FIELDS];
        let mut statistics = Self::default();
        for &value in values {
            let field = (value.to_bits() >> 52) as usize % FIELDS;
            if field == FIELDS - 1 {
                *(if value.is_nan() { &mut statistics.nan } else { &mut statistics.infinite }) += 1;
                continue;
            }
            by_field[field] += 1;
            min = if value < min { value } else { min };
            max = if value > max { value } else { max };
        }
        // The lowest field holds the zeros and f64's subnormals, which have many exponents.
        if std::mem::take(&mut by_field[0]) > 0 {
            statistics.zeros = values.iter().filter(|&&value| value == 0.0).count() as u64;
            for value in values.iter().filter(|value| value.is_subnormal()) {
                *statistics
                    .exponents
                    .entry(value.abs().to_bits().ilog2() as i16 - 1074)
                    .or_default() += 1;
            }
        }
        let counted = (-1023..).zip(by_field).filter(|&(_, count)| count > 0);
        statistics.exponents.extend(counted.map(|(exponent, count)| (exponent, count.into())));
        if min <= max {
            (statistics.min, statistics.max) = (Some(min), Some(max));
        }
        statistics
    }

    fn find_fits(&mut self) -> Result<()> {
        let extremes = [self.min.unwrap_or(0.0), self.max.unwrap_or(0.0)];
        for dtype in CANDIDATES {
            if Cast::new().loss(&extremes, dtype)?.overflowed() == 0 {
                self.fits.push(dtype.name());
            }
        }
        Ok(())
    }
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

/// Where a model's config and its index's size disagree with its tensors.
fn disagreements(model: &Model, values: &[Values]) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    if let Some(index) = &model.index {
        let (path, actual) =
            (index.document.path.display(), values.iter().map(Values::bytes).sum::<u64>());
        match index.total_size() {
            Some(stated) if stated == actual => {}
            Some(stated) => problems.push(format!(
                "{path}: total_size is {stated}, but the tensors take {actual} bytes"
            )),
            None => problems.push(format!(
                "{path}: there is no metadata.total_size; the tensors take {actual} bytes"
            )),
        }
    }
    let Some(config) = &model.config else { return Ok(problems) };
    let path = config.0.path.display();
    let schemes = config.schemes()?;
    let scaled = || values.iter().filter_map(|values| Some((values, values.scaling.as_ref()?)));
    match (config.is_quantized()?, scaled().next()) {
        (true, None) => {
            problems.push(format!("{path}: it has a quantization config, but no tensor is scaled"))
        }
        (false, Some((first, _))) => problems.push(format!(
            "{path}: it has no quantization config, but {:?} is {}",
            first.name(),
            first.format()
        )),
        (true, Some(_)) => {
            // A weight with one scale fits every FP8 scheme.
            let stray = scaled().find(|(_, scaling)| {
                !schemes.contains(&scaling.scheme) && scaling.scales.len() > 1
            });
            problems.extend(stray.map(|(stray, _)| {
                format!(
                    "{path}: its quantization config does not describe {:?}, which is {}",
                    stray.name(),
                    stray.format()
                )
            }));
        }
        (false, None) => {
            let mut elements = BTreeMap::<&str, usize>::new();
            for (dtype, count) in values
                .iter()
                .filter_map(|values| Some((values.data.encoding.float()?, values.data.len())))
            {
                *elements.entry(dtype.name()).or_default() += count;
            }
            if let (Some(stated), Some((most, _))) =
                (config.dtype()?, elements.into_iter().max_by_key(|&(_, count)| count))
                && stated.name() != most
            {
                problems.push(format!("{path}: it says {stated}, but most weights are {most}"));
            }
        }
    }
    Ok(problems)
}
