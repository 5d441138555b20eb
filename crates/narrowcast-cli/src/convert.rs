//! `narrowcast convert`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use narrowcast::{DType, Loss, Overflow, ScaleRule};
use narrowcast_files::{Activations, Convert, Fate, Loader, Report, Target, parse_size};

use crate::options::{self, InputOptions, MachineOptions, RoundingOptions};
use crate::print::{self, Table};
use crate::watch::watch;
use crate::{Result, Status};

/// Convert or quantize a file of tensors or a model folder
#[derive(clap::Args)]
#[command(after_help = "Examples:
  narrowcast convert model small.gguf --to q4_k_m
  narrowcast convert model fitted.gguf --size 5GB
  narrowcast convert model.safetensors model-bf16.safetensors --to bf16
  narrowcast convert model.gguf model-iq4.gguf --to iq4_xs
  narrowcast convert model model-nvfp4 --to nvfp4 --dry-run
  narrowcast convert model model-fp8 --to fp8-channel --for vllm")]
pub struct Args {
    /// A model folder, or a safetensors, GGUF, PyTorch, .npz, .npy or .raw file
    #[arg(value_name = "IN")]
    source: PathBuf,
    /// The folder to make, or the .safetensors, .gguf, .npz, .npy or .raw file
    #[arg(value_name = "OUT")]
    target: PathBuf,
    /// A format such as f32, bf16, f16, e4m3, e5m2, e2m1 or u8, or a scheme with scales. A GGUF
    /// file takes llama.cpp's types and mixes, such as q8_0, q6_k, q4_k_m and iq4_xs, and nvfp4. A
    /// model folder takes int8-channel, int4, fp8-tensor, fp8-channel, fp8-block, mxfp8, mxfp4 and
    /// nvfp4. A lone safetensors file takes int8-convrot, int8-channel, fp8-tensor, mxfp8 and nvfp4
    #[arg(long, value_name = "FORMAT", required_unless_present = "size")]
    to: Option<Target>,
    /// In place of --to: give each tensor the type that makes the best model within this size, such
    /// as 95MB, 4.5GiB or a number of bytes
    #[arg(long, value_name = "SIZE", value_parser = parse_size, conflicts_with = "to")]
    size: Option<u64>,
    /// Which columns of the weights matter: a file from llama-imatrix, or none for all alike. By
    /// default a language model is run on random tokens to find out
    #[arg(long, value_name = "FILE")]
    imatrix: Option<PathBuf>,
    /// The program that will load the output: transformers, vllm, sglang, diffusers, comfyui,
    /// llama.cpp, ollama, or none for one of your own; may be repeated. The default follows from
    /// the kind of output
    #[arg(long = "for", value_name = "LOADER")]
    loaders: Vec<Loader>,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    rounding: RoundingOptions,
    /// What to do where a value would overflow, an infinity or a NaN would be lost, or a whole
    /// tensor would become zero
    #[arg(long, value_name = "POLICY", value_enum, default_value_t, ignore_case = true)]
    overflow: Policy,
    /// Leave alone the tensors whose names match; may be repeated
    #[arg(long, value_name = "GLOB")]
    keep: Vec<String>,
    /// Give the tensors whose names match another scheme or format; may be repeated, and the last
    /// match wins
    #[arg(long, value_name = "GLOB=FORMAT", value_parser = assignment)]
    set: Vec<(String, Target)>,
    /// Cast the float tensors that a scheme leaves alone, such as embeddings, to f32, bf16 or f16.
    /// By default, those with more than 16 bits get 16
    #[arg(long, value_name = "FORMAT")]
    rest: Option<DType>,
    /// Whether engines quantize the inputs of FP8 layers too: dynamic or none. The default is
    /// dynamic where a loader needs it
    #[arg(long, value_name = "MODE")]
    activations: Option<Activations>,
    /// Insist that nvfp4's global scale is fitted to each expert of a mixture of experts. That is
    /// the default unless transformers is among the loaders
    #[arg(long)]
    expert_global_scale: bool,
    /// How to choose scales. The default is best, which searches for the least error. The MX
    /// schemes also take even, floor, rceil and ceil, and the others amax
    #[arg(long, value_name = "RULE")]
    scale_rule: Option<ScaleRule>,
    /// Take only this tensor of a file, or give a .npy or .raw file's array this name
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    /// Write nothing, but show what each tensor would become and lose, and each kind of layer's size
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
    /// Give infinity. A format without infinity gives NaN, or without NaN its largest value
    Standard,
    /// Take the largest finite value
    Saturate,
}

/// A pattern may hold `=` too, and a format's name does not.
fn assignment(text: &str) -> Result<(String, Target)> {
    let (pattern, format) =
        text.rsplit_once('=').ok_or("give GLOB=FORMAT, such as \"*down_proj*=fp8-channel\"")?;
    Ok((pattern.into(), format.parse()?))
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
        if args.dry_run {
            print::text(format_args!("{}\n", costs(&report)))?;
        }
        summarize(&report, &args)?;
    }
    let notes = report.notes.iter().filter(|note| !report.warnings.contains(note));
    notes.for_each(|note| print::remark("note", note));
    report.warnings.iter().for_each(|warning| print::remark("WARNING", warning));
    match report.tensors.iter().find(|tensor| tensor.fate == Fate::Refused) {
        Some(refused) => {
            let reason = refused.reason.as_deref().unwrap_or_default();
            Err(format!("{}: tensor {:?}: {reason}", refused.file, refused.name).into())
        }
        None => Ok(Status::Done),
    }
}

fn configure(args: &Args) -> Result<Convert> {
    let mut convert =
        Convert::new(args.to.or(args.size.map(Target::Size)).ok_or("give --to or --size")?)
            .imatrix(args.imatrix.clone().map(Into::into).unwrap_or_default())
            .rounding(args.rounding.rounding()?)
            .dry_run(args.dry_run)
            .force(args.force)
            .expert_global_scale(args.expert_global_scale)
            .threads(args.machine.threads)
            .isa(options::isa()?);
    convert = args.loaders.iter().copied().fold(convert, Convert::loader);
    convert = args.keep.iter().fold(convert, Convert::keep);
    convert = args.set.iter().fold(convert, |convert, (pattern, to)| convert.set(pattern, *to));
    convert = args.rest.into_iter().fold(convert, Convert::rest);
    convert = args.activations.into_iter().fold(convert, Convert::activations);
    convert = match args.overflow {
        Policy::Refuse => convert,
        Policy::Standard => convert.overflow(Overflow::Standard),
        Policy::Saturate => convert.overflow(Overflow::Saturate),
    };
    convert = args.input.from.into_iter().fold(convert, Convert::source_dtype);
    convert = args.input.shape.clone().into_iter().fold(convert, Convert::shape);
    if let Some(rule) = args.scale_rule {
        convert = convert.scale_rule(rule);
    }
    if let Some(name) = &args.tensor {
        convert = convert.tensor(name);
    }
    Ok(args.machine.open_device()?.into_iter().fold(convert, Convert::device))
}

fn table(report: &Report, all: bool) -> Table {
    let mut table =
        Table::new(&["tensor", "shape", "from", "to", ">size", ">max error", ">SQNR", "fate"]);
    let rows = print::rows(&report.tensors, all, |tensor| {
        (&tensor.name, (&tensor.shape, &tensor.from, &tensor.to, tensor.fate, &tensor.reason))
    });
    for (label, tensors) in rows {
        let first = tensors[0];
        let loss = tensors.iter().map(|tensor| tensor.loss).fold(Loss::default(), Loss::merge);
        let remarks = first.reason.clone().into_iter().chain(casualties(&loss));
        let remarks = remarks.reduce(|reason, casualties| format!("{reason}; {casualties}"));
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

fn costs(report: &Report) -> Table {
    let is_offered =
        |format: &&str| report.costs.iter().any(|cost| cost.bytes_by_format.contains_key(*format));
    let eight_bit = ["fp8-channel", "fp8-tensor", "q8_0"].into_iter().find(is_offered);
    let formats = ["bf16"]
        .into_iter()
        .chain(eight_bit)
        .chain(["q6_k", "q4_k", "nvfp4", "mxfp4"].into_iter().filter(is_offered));
    let headers = Vec::from_iter(formats.clone().map(|format| format!(">in {format}")));
    let headers = Vec::from_iter(headers.iter().map(String::as_str));
    let mut table = Table::new(&[&["kind", ">tensors", ">size", ">share"], &headers[..]].concat());
    let total: u64 = report.costs.iter().map(|cost| cost.bytes).sum();
    for cost in &report.costs {
        let own = [
            cost.pattern.clone().unwrap_or("all others".into()),
            cost.tensor_count.to_string(),
            print::bytes(cost.bytes),
            format!("{:.1}%", cost.bytes as f64 / total as f64 * 100.0),
        ];
        let others = formats.clone().map(|format| {
            cost.bytes_by_format.get(format).map_or("-".into(), |&bytes| print::bytes(bytes))
        });
        table.row(own.into_iter().chain(others));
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

/// Each type's share of the values, the largest first.
fn shares(report: &Report) -> String {
    let mut values = BTreeMap::<&str, usize>::new();
    for tensor in report.tensors.iter().filter(|tensor| tensor.fate != Fate::Dropped) {
        *values.entry(&tensor.to).or_default() += tensor.shape.iter().product::<usize>();
    }
    let total = values.values().sum::<usize>() as f64;
    let mut shares =
        Vec::from_iter(values.into_iter().map(|(to, count)| (to, count as f64 / total * 100.0)));
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    let shown = shares.iter().filter(|(_, share)| *share >= 0.5);
    Vec::from_iter(shown.map(|(to, share)| format!("{share:.0}% {to}"))).join(", ")
}

fn summarize(report: &Report, args: &Args) -> Result<()> {
    let mut fates = BTreeMap::<&str, usize>::new();
    report.tensors.iter().for_each(|tensor| *fates.entry(tensor.fate.name()).or_default() += 1);
    let fates: String = fates.iter().map(|(fate, count)| format!(", {count} {fate}")).collect();
    let mut lines = vec![
        format!(
            "{} {}{}: {} from {}",
            if report.dry_run { "would write" } else { "wrote" },
            args.target.display(),
            args.to.map(|to| format!(" in {to}")).unwrap_or_default(),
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
    if args.size.is_some() {
        lines.push(format!("types: {}", shares(report)));
    }
    lines.extend(report.importance.iter().map(|importance| format!("importance: {importance}")));
    if !report.copied.is_empty() {
        lines.push(format!("{} copied", print::counted(report.copied.len(), "side file")));
    }
    if !report.left_out.is_empty() {
        lines.push(format!("left out: {}", report.left_out.join(", ")));
    }
    if !report.loaders.is_empty() {
        lines.push(format!("loaders: {}", report.loaders.join(", ")));
    }
    lines.iter().try_for_each(|line| print::text(print::escape(line)))
}
