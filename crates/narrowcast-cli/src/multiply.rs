//! `narrowcast multiply`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use narrowcast::{DType, Multiply, Overflow};
use narrowcast_files::{Factor, MultiplyFiles};
use serde_json::json;

use crate::options::{self, MachineOptions, RoundingOptions};
use crate::watch::watch;
use crate::{Result, Status, print};

/// Multiply .npy arrays or PNG images element by element, with a scale
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(after_help = "Examples:
  narrowcast multiply photo.png mask.png masked.png
  narrowcast multiply weights.npy 0.5 halved.npy --to bf16")]
pub struct Args {
    /// A .npy file, a PNG image, or a number such as 0.5 or 2/3
    #[arg(value_parser = OsStringValueParser::new().try_map(factor), allow_hyphen_values = true)]
    a: Factor,
    /// The other factor. Shapes broadcast as in NumPy, and a grey mask spreads over colour channels
    #[arg(value_parser = OsStringValueParser::new().try_map(factor), allow_hyphen_values = true)]
    b: Factor,
    /// The .npy or PNG file to make
    #[arg(value_name = "OUT")]
    target: PathBuf,
    /// A further factor, as a number or a fraction. By default 1, but of two images one is a mask
    /// whose white keeps a pixel
    #[arg(long, value_parser = scale, allow_hyphen_values = true)]
    scale: Option<f64>,
    /// The product's format; by default that of the operands, or f32 for integers times a fraction
    #[arg(long, value_name = "FORMAT")]
    to: Option<DType>,
    /// The format of a .npy file that holds untyped bytes or raw integer words
    #[arg(long, value_name = "FORMAT")]
    from: Option<DType>,
    #[command(flatten)]
    rounding: RoundingOptions,
    /// What becomes of a product beyond the range. Under standard, integers saturate and floats
    /// follow IEEE 754
    #[arg(long, value_name = "POLICY", default_value = Overflow::default().name(), ignore_case = true)]
    #[arg(value_parser = overflow_policies())]
    overflow: Overflow,
    /// Replace an existing output
    #[arg(long)]
    force: bool,
    /// Print the result's description as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: MachineOptions,
}

fn overflow_policies() -> impl TypedValueParser<Value = Overflow> {
    PossibleValuesParser::new(Overflow::ALL.iter().map(|policy| policy.name()))
        .map(|name| Overflow::from_name(&name).expect("clap accepts only the policies' names"))
}

/// The f64 nearest to a decimal, or to a quotient of two.
fn number(text: &str) -> Option<f64> {
    let Some((numerator, denominator)) = text.split_once('/') else { return text.parse().ok() };
    let [numerator, denominator] = [numerator, denominator].map(|part| part.trim().parse::<f64>());
    Some(numerator.ok()? / denominator.ok()?)
}

fn scale(text: &str) -> std::result::Result<f64, &'static str> {
    let scale = number(text).filter(|scale| scale.is_finite());
    scale.ok_or("give a finite number, such as 0.5 or 1/255")
}

/// A factor may start with a minus, so a mistyped option arrives here too.
fn factor(argument: OsString) -> std::result::Result<Factor, &'static str> {
    let (text, path) = (argument.to_string_lossy(), PathBuf::from(&argument));
    match number(&text) {
        Some(number) => Ok(Factor::Number(number)),
        None if text.starts_with("--") && !path.exists() => Err("there is no such option"),
        None if path.exists() || path.extension().is_some() => Ok(Factor::File(path)),
        None => Err("it is neither a file nor a number such as 0.5 or 2/3"),
    }
}

pub fn run(args: Args) -> Result<Status> {
    let scale = args.scale.unwrap_or(1.0);
    let multiply = Multiply::new()
        .scale_f64(scale)
        .rounding(args.rounding.rounding()?)
        .overflow(args.overflow)
        .threads(args.machine.threads)
        .isa(options::isa()?);
    let mut job = MultiplyFiles::new(multiply).masking(args.scale.is_none()).force(args.force);
    if let Some(dtype) = args.to {
        job = job.to(dtype);
    }
    if let Some(dtype) = args.from {
        job = job.source_dtype(dtype);
    }
    if let Some(device) = args.machine.open_device()? {
        job = job.device(move |multiply, inputs, target| device.multiply(multiply, inputs, target));
    }
    let product = watch(|monitor| job.monitor(monitor).run(&args.a, &args.b, &args.target))?;

    let (output, dtype, shape) =
        (args.target.to_string_lossy(), product.dtype.name(), product.shape);
    if args.json {
        let (alpha, scale) = (product.alpha, product.mask_scale.unwrap_or(scale));
        print::json(
            &json!({"output": output, "to": dtype, "shape": shape, "scale": scale, "alpha": alpha}),
        )?;
    } else {
        let alpha = if product.alpha { ", with alpha" } else { "" };
        print::text(format_args!("wrote {}: {dtype} {shape:?}{alpha}", print::escape(&output)))?;
    }
    product.notes.iter().for_each(|note| print::remark("note", note));
    Ok(Status::Done)
}
