//! `narrowcast convert`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use narrowcast::{DType, Loss, Overflow, ScaleRule};
use narrowcast_files::{Convert, Fate, Report, Target};

use crate::options::{self, MachineOptions, RoundingOptions};
use crate::print::{self, Table};
use crate::watch::watch;
use crate::{Result, Status};

/// Convert or quantize a safetensors file, a .npy file or a model folder
#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file, a .npy file or a model folder
    #[arg(value_name = "IN")]
    source: PathBuf,
    /// The file or folder to make
    #[arg(value_name = "OUT")]
    target: PathBuf,
    /// f32, bf16, f16, e4m3, e5m2, e2m1, u8 and so on; or for a model folder fp8-tensor,
    /// fp8-channel, fp8-block, mxfp8, mxfp4 or nvfp4
    #[arg(long, value_name = "FORMAT")]
    to: Target,
    /// The format of a .npy file that holds untyped bytes or raw integer words
    #[arg(long, value_name = "FORMAT")]
    from: Option<DType>,
    #[command(flatten)]
    rounding: RoundingOptions,
    /// What to do where a value would overflow, or an infinity or a NaN would be lost
    #[arg(long, value_name = "POLICY", value_enum, default_value_t, ignore_case = true)]
    overflow: Policy,
    /// Leave alone the tensors whose names match; may be repeated
    #[arg(long, value_name = "GLOB")]
    keep: Vec<String>,
    /// How to choose scales: even (default), floor, rceil, ceil or best for MX; amax (default) or
    /// best for nvfp4
    #[arg(long, value_name = "RULE")]
    scale_rule: Option<ScaleRule>,
    /// Take only this tensor of a safetensors file, or give a .npy file's array this name
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    /// Show each tensor's fate and loss, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Show every tensor on a row of its own
    #[arg(long)]
    all: bool,
    /// Replace an existing output
    #[arg(long)]
    force: bool,
    /// Print the whole report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: MachineOptions,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Policy {
    /// Stop and write nothing
    #[default]
    Refuse,
    /// Follow IEEE 754: infinity, or else NaN, or else the largest value
    Standard,
    /// Take the largest finite value
    Saturate,
}

pub fn run(args: Args) -> Result<Status> {
    let convert = configure(&args)?;
    let report = watch(|monitor| convert.monitor(monitor).run(&args.source, &args.target))?;
    if args.json {
        print::json(&report)?;
    } else {
        if args.dry_run || args.all {
            print::text(format_args!("{}\n", table(&report, args.all)))?;
        }
        summarize(&report, &args)?;
    }
    report.notes.iter().for_each(|note| print::remark("note", note));
    match report.tensors.iter().find(|tensor| tensor.fate == Fate::Refused) {
        Some(refused) => {
            let reason = refused.reason.as_deref().unwrap_or_default();
            Err(format!("{}: tensor {:?}: {reason}", refused.file, refused.name).into())
        }
        None => Ok(Status::Done),
    }
}

fn configure(args: &Args) -> Result<Convert> {
    let mut convert = Convert::new(args.to)
        .rounding(args.rounding.rounding())
        .dry_run(args.dry_run)
        .force(args.force)
        .threads(args.machine.threads)
        .isa(options::isa()?);
    convert = args.keep.iter().fold(convert, Convert::keep);
    convert = match args.overflow {
        Policy::Refuse => convert,
        Policy::Standard => convert.overflow(Overflow::Standard),
        Policy::Saturate => convert.overflow(Overflow::Saturate),
    };
    if let Some(dtype) = args.from {
        convert = convert.source_dtype(dtype);
    }
    if let Some(rule) = args.scale_rule {
        convert = convert.scale_rule(rule);
    }
    if let Some(name) = &args.tensor {
        convert = convert.tensor(name);
    }
    if let Some(device) = args.machine.open_device()? {
        convert = convert.device(move |cast, source, target| {
            let result = device.zeros(target.dtype(), target.shape())?;
            device.cast(cast, &device.upload(source)?, &result)?;
            Ok(device.download(&result, target)?)
        });
    }
    Ok(convert)
}

fn table(report: &Report, all: bool) -> Table {
    let mut table =
        Table::new(&["tensor", "shape", "from", "to", ">size", ">max error", ">SQNR", "fate"]);
    let rows = print::rows(&report.tensors, all, |tensor| {
        (&tensor.name, (&tensor.shape, &tensor.from, tensor.fate, &tensor.reason))
    });
    for (label, tensors) in rows {
        let first = tensors[0];
        let loss = tensors.iter().map(|tensor| tensor.loss).fold(Loss::default(), Loss::merge);
        let remarks = first.reason.clone().or_else(|| casualties(&loss));
        table.row([
            label,
            format!("{:?}", first.shape),
            first.from.clone(),
            first.to.clone(),
            print::bytes(tensors.iter().map(|tensor| tensor.bytes).sum()),
            print::number(loss.max_abs_error()),
            print::sqnr(&loss),
            remarks.map_or(first.fate.name().into(), |remarks| {
                format!("{}: {remarks}", first.fate.name())
            }),
        ]);
    }
    table
}

/// The values that did not survive as numbers, if there are any.
fn casualties(loss: &Loss) -> Option<String> {
    let counts = [
        (loss.overflowed(), "overflowed"),
        (loss.underflowed(), "became zero"),
        (loss.nan(), "NaN in the input"),
        (loss.infinite(), "infinite in the input"),
    ];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"));
    counts.reduce(|all, next| format!("{all}, {next}"))
}

fn summarize(report: &Report, args: &Args) -> Result<()> {
    let mut fates = BTreeMap::<&str, usize>::new();
    report.tensors.iter().for_each(|tensor| *fates.entry(tensor.fate.name()).or_default() += 1);
    let fates: String = fates.iter().map(|(fate, count)| format!(", {count} {fate}")).collect();
    let mut lines = vec![
        format!(
            "{} {} in {}: {} from {}",
            if report.dry_run { "would write" } else { "wrote" },
            args.target.display(),
            args.to,
            print::bytes(report.output_bytes),
            print::bytes(report.input_bytes),
        ),
        print::counted(report.tensors.len(), "tensor") + &fates,
    ];
    let inexact = report.tensors.iter().filter(|tensor| tensor.loss.max_abs_error() > 0.0);
    if let Some(worst) = inexact.min_by(|a, b| a.loss.sqnr_db().total_cmp(&b.loss.sqnr_db())) {
        let (sqnr, error) =
            (print::sqnr(&report.total), print::number(report.total.max_abs_error()));
        lines.push(format!(
            "SQNR {sqnr}, largest error {error}; worst is {} at {}",
            worst.name,
            print::sqnr(&worst.loss)
        ));
    } else if report.total.overflowed() + report.total.infinite() == 0 {
        lines.push("no rounding error".into());
    }
    lines.extend(casualties(&report.total).map(|casualties| format!("values: {casualties}")));
    if !report.copied.is_empty() {
        lines.push(format!("{} copied", print::counted(report.copied.len(), "side file")));
    }
    if !report.left_out.is_empty() {
        lines.push(format!("left out as spare or stale: {}", report.left_out.join(", ")));
    }
    lines.iter().try_for_each(|line| print::text(print::escape(line)))
}
