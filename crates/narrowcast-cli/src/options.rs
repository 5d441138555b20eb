//! Options that several commands share.

use clap::builder::PossibleValuesParser;
use narrowcast::{DType, Isa, Rounding};
use narrowcast_gpu::DeviceId;

use crate::Result;

/// What an input may not say of itself.
#[derive(clap::Args)]
pub struct InputOptions {
    /// The format of a .raw file, of NumPy arrays that hold untyped bytes or raw integer words, or
    /// of a checkpoint's narrow tensors that have no scale
    #[arg(long, value_name = "FORMAT")]
    pub from: Option<DType>,
    /// The shape of a .raw file, such as 4096,1024
    #[arg(long, value_name = "LENGTHS", value_parser = shape)]
    pub shape: Option<Box<[usize]>>,
}

/// Takes a shape as people write it: `2,3`, `2x3`, `[2, 3]` or `(6,)`.
fn shape(text: &str) -> Result<Box<[usize]>> {
    let lengths = text.trim_matches(['[', ']', '(', ')', ',', ' ']).split_terminator([',', 'x']);
    let lengths = lengths.map(|length| length.trim().parse().ok());
    Ok(lengths.collect::<Option<_>>().ok_or("give whole numbers with commas, such as 4096,1024")?)
}

#[derive(clap::Args)]
pub struct RoundingOptions {
    /// How to round
    #[arg(long, value_name = "MODE", default_value = Rounding::default().name())]
    #[arg(ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Rounding::all(0).map(Rounding::name)))]
    rounding: String,
    /// The seed of stochastic rounding. The default is 0
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl RoundingOptions {
    pub fn rounding(&self) -> Result<Rounding> {
        let rounding = Rounding::from_name(&self.rounding, self.seed.unwrap_or_default());
        match rounding.expect("clap accepts only the modes' names") {
            stochastic @ Rounding::Stochastic { .. } => Ok(stochastic),
            _ if self.seed.is_some() => Err("--seed needs --rounding stochastic".into()),
            other => Ok(other),
        }
    }
}

#[derive(clap::Args)]
pub struct MachineOptions {
    /// The most threads to use; 0 means NARROWCAST_THREADS, OMP_NUM_THREADS or all cores
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub threads: usize,
    /// Where to compute: cpu, opencl[:N] or cuda[:N]
    #[arg(long, default_value = "cpu")]
    device: DeviceId,
}

impl MachineOptions {
    /// `None` for the CPU.
    pub fn open_device(&self) -> Result<Option<crate::Gpu>> {
        Ok(crate::Gpu::open(self.device)?)
    }
}

/// The options of the commands that only read.
#[derive(clap::Args)]
pub struct SurveyOptions {
    /// Give every tensor a row of its own
    #[arg(long)]
    pub all: bool,
    /// Print everything as JSON
    #[arg(long)]
    pub json: bool,
    /// The most threads to use; 0 means NARROWCAST_THREADS, OMP_NUM_THREADS or all cores
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub threads: usize,
}

/// The instruction set that `NARROWCAST_ISA` asks for, or the processor's best. Every command asks,
/// so this also refuses a `NARROWCAST_THREADS` that the library would pass over.
pub fn isa() -> Result<Isa> {
    narrowcast::backend::threads_from_env()?;
    Ok(Isa::from_env()?)
}
