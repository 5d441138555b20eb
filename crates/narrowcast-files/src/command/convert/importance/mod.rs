//! Which columns of a model's weights matter: from a file of llama.cpp's, or from the probe.

mod file;
mod probe;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use self::file::read_dat;
use crate::command::pipeline::Machine;
use crate::container::Hints;
use crate::model::matrix::MatrixOf;
use crate::model::metadata::Provenance;
use crate::model::{Checkpoint, Subject};
use crate::{ErrorKind, Result};

/// The report's reason for a model whose columns all count alike.
pub const NOT_PROBED: &str = "its architecture is not among those that are probed";

/// Where the importance of each weight's columns comes from.
///
/// ```
/// use narrowcast::Scheme;
/// use narrowcast_files::{Convert, Imatrix};
///
/// # let folder = tempfile::tempdir()?;
/// # let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/tiny-llama.gguf");
/// let report = Convert::new(Scheme::Q4_0).imatrix(Imatrix::None).run(source, folder.path().join("q4.gguf"))?;
/// assert_eq!(report.importance.as_deref(), Some("equal"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Imatrix {
    /// From running the model on random tokens. A model that cannot be run so gets equal importance.
    #[default]
    Probe,
    /// All columns are alike.
    None,
    /// From a file of `llama-imatrix`, and as with `Probe` for what that lacks.
    File(PathBuf),
}

impl From<PathBuf> for Imatrix {
    /// What the command's `--imatrix` means: the word `none`, or a file.
    fn from(path: PathBuf) -> Self {
        if path.as_os_str() == "none" { Self::None } else { Self::File(path) }
    }
}

/// What is known of one matrix. A list is empty if it is not known.
#[derive(Clone, Default)]
pub struct Importance {
    /// The mean square of the input that each column multiplies.
    pub columns: Vec<f32>,
    /// For each column, how much the KL divergence grows per unit of its mean squared error.
    pub column_costs: Vec<f32>,
    /// Each row's share in that mean.
    pub rows: Vec<f32>,
}

/// By the names of the weights, with an entry for each expert of a stack.
pub type Importances = HashMap<String, Vec<Importance>>;

/// The importance of a model's weights.
#[derive(Default)]
pub struct Findings(Importances);

impl Findings {
    /// `needed` names the weights whose importance will be used. `with_costs` asks what their errors cost.
    pub fn new(
        imatrix: &Imatrix,
        subject: &Subject,
        machine: &Machine,
        needed: &[&str],
        with_costs: bool,
    ) -> Result<(Self, Provenance)> {
        let (mut findings, mut provenance) = Self::read(imatrix, subject)?;
        let is_known = |name: &&str| {
            findings.0.get(*name).is_some_and(|all| all.iter().all(|own| !own.columns.is_empty()))
        };
        if *imatrix != Imatrix::None && (with_costs || !needed.iter().all(is_known)) {
            match probe::measure(subject, machine, with_costs) {
                Ok(probed) => provenance.is_probed = findings.fill_in(probed, needed),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    provenance.misfit = Some(error.to_string())
                }
                Err(error) => return Err(error),
            }
        }
        Ok((findings, provenance))
    }

    /// The provenance that `new` will report if the probe succeeds. This does not run the model.
    pub fn expected(imatrix: &Imatrix, subject: &Subject) -> Result<Provenance> {
        let is_probed = *imatrix != Imatrix::None && subject.decoder.is_some();
        Ok(Provenance { is_probed, ..Self::read(imatrix, subject)?.1 })
    }

    fn read(imatrix: &Imatrix, subject: &Subject) -> Result<(Self, Provenance)> {
        let Imatrix::File(path) = imatrix else { return Ok(Default::default()) };
        let (matrices, file) = file::read(path, subject).map_err(|error| error.in_file(path))?;
        Ok((Self(matrices), Provenance { file: Some(file), ..Provenance::default() }))
    }

    /// Adds the probe's results, but keeps the columns' importance where a file gave it. Returns
    /// whether the probe had to supply any.
    fn fill_in(&mut self, mut probed: Importances, needed: &[&str]) -> bool {
        let mut has_lacked = false;
        for (name, probed) in needed.iter().filter_map(|&name| probed.remove_entry(name)) {
            let known = self.0.entry(name).or_default();
            known.resize_with(probed.len(), Importance::default);
            for (known, mut probed) in known.iter_mut().zip(probed) {
                match known.columns.is_empty() {
                    true => has_lacked |= !probed.columns.is_empty(),
                    false => probed.columns = std::mem::take(&mut known.columns),
                }
                *known = probed;
            }
        }
        has_lacked
    }

    pub fn of(&self, matrix: &MatrixOf) -> Option<&Importance> {
        self.0.get(matrix.weight.name())?.get(matrix.index)
    }

    /// The weights that the search gives the columns of each of a weight's matrices in turn, if any.
    pub fn take_weights(&mut self, name: &str, columns: usize) -> Vec<f32> {
        let matrices = self.0.remove(name).unwrap_or_default();
        matrices.iter().flat_map(|own| own.weights(columns)).collect()
    }
}

impl Importance {
    /// The weights that the search gives this matrix's `columns`.
    pub fn weights(&self, columns: usize) -> Vec<f32> {
        /// A column that a few tokens left idle may be busy on others, so each gets this share of the mean.
        const DOUBT: f64 = 0.01;
        let known = if self.columns.is_empty() { &self.column_costs } else { &self.columns };
        let mean = known.iter().map(|&own| f64::from(own)).sum::<f64>() / columns as f64;
        match mean > 0.0 {
            true => known.iter().map(|&own| (f64::from(own) / mean + DOUBT) as f32).collect(),
            false => vec![1.0; columns],
        }
    }
}

/// For the tests: the tokens that the probe gives a model of this `vocabulary`, and for each matrix of
/// the model at `path` its columns' importance and their costs.
#[doc(hidden)]
#[allow(clippy::type_complexity, clippy::missing_errors_doc)]
pub fn probe_file(
    path: &Path,
    vocabulary: usize,
) -> Result<(Vec<usize>, HashMap<String, Vec<[Vec<f32>; 2]>>)> {
    let machine = Machine::default();
    let [checkpoint] = Checkpoint::open([path], &Hints::default(), &machine.monitor)?;
    let model = &mut checkpoint.consistent()?.models[0];
    let weights = model.take_weights(model.assemble(&machine.monitor)?);
    let found = probe::measure(&Subject::new(model, weights, None)?, &machine, true)?;
    let pairs =
        |all: Vec<Importance>| all.into_iter().map(|own| [own.columns, own.column_costs]).collect();
    Ok((
        probe::tokens(vocabulary).into(),
        found.into_iter().map(|(name, all)| (name, pairs(all))).collect(),
    ))
}
