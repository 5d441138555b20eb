//! The exhaustive sweeps. docs/verification.md has their results.

use std::num::{NonZeroU64, NonZeroUsize};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use narrowcast::{DType, Isa, Overflow, Rounding};
use narrowcast_verify::oracle::Operation;
use narrowcast_verify::sweep::{
    CastSweep, Coverage, DETERMINISTIC, Verdict, narrow_formats, sweep_pairs,
};

/// Checks all 2^32 inputs of casts from f32, and of the scalar operations on bf16 and f16.
///
/// Filters can be repeated. One that is left out means every choice.
#[derive(Parser)]
struct Args {
    /// Run only this sweep
    part: Option<Part>,
    /// Only this format
    #[arg(long)]
    format: Vec<DType>,
    /// Casts: only this mode
    #[arg(long, value_parser = deterministic_mode)]
    rounding: Vec<Rounding>,
    /// Casts: only this instruction set
    #[arg(long)]
    isa: Vec<Isa>,
    /// Casts: saturate, in place of the standard overflow
    #[arg(long)]
    saturate: bool,
    /// Pairs: only this operation
    #[arg(long, value_parser = OPERATIONS)]
    operation: Vec<String>,
    /// Check a seeded sample of one input in N
    #[arg(long, value_name = "N", default_value = "1")]
    one_in: NonZeroU64,
    /// The seed of that sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many threads to use [default: all]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Every f32 to each narrow format, in bulk
    Casts,
    /// Every pair of operands, in every deterministic mode
    Pairs,
}

const OPERATIONS: [&str; 4] = ["add", "subtract", "multiply", "divide"];

fn deterministic_mode(name: &str) -> Result<Rounding, String> {
    let mode = DETERMINISTIC.into_iter().find(|mode| mode.name() == name);
    mode.ok_or_else(|| format!("use one of {}", DETERMINISTIC.map(Rounding::name).join(", ")))
}

fn chosen<T: PartialEq>(filter: &[T], choice: &T) -> bool {
    filter.is_empty() || filter.contains(choice)
}

/// Prints one line, and returns whether the sweep passed.
fn report(name: String, sweep: impl FnOnce() -> Verdict) -> bool {
    let start = Instant::now();
    let verdict = sweep();
    match &verdict {
        Ok(count) => println!("{name:<44} {count} right in {:.1?}", start.elapsed()),
        Err(fault) => println!("{name:<44} WRONG: {fault}"),
    }
    verdict.is_ok()
}

fn main() -> ExitCode {
    let args = Args::parse();
    let threads = args.threads.map_or_else(narrowcast::available_threads, NonZeroUsize::get);
    let coverage = Coverage { one_in: args.one_in.get(), seed: args.seed, threads };
    let overflow = if args.saturate { Overflow::Saturate } else { Overflow::Standard };
    let formats =
        |part| narrow_formats().filter(move |_| args.part.is_none_or(|only| only == part));
    let mut passed = Vec::new();
    for format in formats(Part::Casts).filter(|format| chosen(&args.format, format)) {
        let sweep = CastSweep::new(format);
        for rounding in DETERMINISTIC.into_iter().filter(|mode| chosen(&args.rounding, mode)) {
            for isa in Isa::available().into_iter().filter(|isa| chosen(&args.isa, isa)) {
                let name = format!("f32 to {format}, {}, {isa}", rounding.name());
                passed.push(report(name, || sweep.run(rounding, overflow, isa, coverage)));
            }
        }
    }
    for format in
        formats(Part::Pairs).filter(|format| format.bits() == 16 && chosen(&args.format, format))
    {
        for (operation, name) in Operation::PLAIN.into_iter().zip(OPERATIONS) {
            if chosen(&args.operation, &name.into()) {
                passed.push(report(format!("{format} {name}"), || {
                    sweep_pairs(format, operation, coverage)
                }));
            }
        }
    }
    if passed.is_empty() {
        eprintln!(
            "the filters leave nothing to sweep: casts take a narrow float, pairs bf16 or f16"
        );
        return ExitCode::from(2);
    }
    let failed = passed.iter().filter(|&&passed| !passed).count();
    println!("{} sweeps, {failed} failed", passed.len());
    ExitCode::from(u8::from(failed > 0))
}
