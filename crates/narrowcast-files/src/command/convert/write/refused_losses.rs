//! The losses that `--overflow refuse` refuses, and the ways out.

use narrowcast::backend::Scales;
use narrowcast::{DType, Format, Loss, Overflow, Scheme};

use super::tensor::{Action, ChosenBy, TensorStep};
use crate::command::convert::plan::patterns;
use crate::container::Encoding;
use crate::message::{Flag, Message, Piece, counted, message};

/// The largest magnitude that a scheme surely holds, if its scales or offsets are f16.
fn largest_in(scheme: Scheme) -> f64 {
    match scheme.definition().scales {
        _ if scheme == Scheme::Q8_0 => f64::from(i8::MAX) * Format::F16.max_value(),
        Scales::Half | Scales::Multiples { .. } => Format::F16.max_value(),
        _ => f64::INFINITY,
    }
}

/// Why a step's loss is refused, if it is. `prefix` comes before the tensor's name in patterns.
pub fn refusal(
    step: &TensorStep,
    loss: &Loss,
    overflow: Option<Overflow>,
    prefix: &str,
) -> Option<Message> {
    let pattern = || vec![patterns::exactly(&[prefix, step.weight.name()].concat())];
    let widen = |chosen_by, wider: &str| match chosen_by {
        ChosenBy::To => Flag::TO.is(wider),
        ChosenBy::Rest => Flag::REST.is(wider),
        ChosenBy::Set => Piece::set(pattern(), wider),
    };
    match step.action {
        Action::Cast(..) | Action::Quantize(_) if overflow.is_none() && is_erased(loss) => {
            let is_f32 = loss.max_abs_input() >= f64::from(f32::MIN_POSITIVE);
            let wider = if is_f32 { Format::F32 } else { Format::F64 }.name();
            Some(message![
                format!(
                    "all values would become zero (largest {:.3e}); use ",
                    loss.max_abs_input()
                ),
                widen(ChosenBy::Set, wider),
                " or ",
                Flag::OVERFLOW.is(Overflow::Standard),
            ])
        }
        Action::Cast(dtype, chosen_by) if overflow.is_none() => {
            let fault = fault_of_cast(loss, dtype)?;
            let holds = |wider: &Format| loss.max_abs_input() <= wider.max_value();
            let wider =
                [Format::BF16, Format::F32].into_iter().find(holds).unwrap_or(Format::F64).name();
            let keep = match step.weight.scaling {
                Some(_) => Message::default(),
                None => message![", ", Piece::Keep(pattern())],
            };
            Some(message![
                fault,
                "; use ",
                widen(chosen_by, wider),
                keep,
                " or ",
                Flag::OVERFLOW.is(Overflow::Saturate)
            ])
        }
        Action::Quantize(scheme)
            if overflow.is_none() && loss.max_abs_input() > largest_in(scheme) =>
        {
            let (limit, largest) = (number(largest_in(scheme)), number(loss.max_abs_input()));
            Some(message![
                format!("values exceed {scheme}'s {limit} (largest {largest}); use "),
                Piece::Keep(pattern()),
                " or ",
                Flag::OVERFLOW.is(Overflow::Saturate),
            ])
        }
        // A scheme cannot saturate an infinity: it becomes NaN.
        Action::Quantize(scheme) if overflow != Some(Overflow::Standard) => Some(message![
            format!("{} in {scheme}; use ", fault_of_quantizing(loss, scheme)?),
            Piece::Keep(pattern()),
            " or ",
            Flag::OVERFLOW.is(Overflow::Standard),
        ]),
        _ => None,
    }
}

/// Whether the whole tensor became zero. The error is then as large as the values.
fn is_erased(loss: &Loss) -> bool {
    const SLACK: f64 = 1.0 - 1e-6;
    loss.underflowed() > 0
        && loss.max_abs_error() == loss.max_abs_input()
        && loss.noise() >= loss.signal() * SLACK
}

fn infinities(loss: &Loss) -> String {
    counted(loss.infinite(), "infinity", "infinities")
}

fn nans(loss: &Loss) -> String {
    counted(loss.nan(), "NaN", "NaNs")
}

fn number(value: f64) -> String {
    if value < 1e9 { (value as f32).to_string() } else { format!("{value:.3e}") }
}

fn fault_of_cast(loss: &Loss, dtype: DType) -> Option<String> {
    let (format, name) = (dtype.format(), Encoding::Number(dtype));
    let largest = loss.max_abs_input();
    let fault = if loss.overflowed() > 0 {
        let values = counted(loss.overflowed(), "value exceeds", "values exceed");
        match format.filter(|format| format.is_signed()) {
            Some(format) => format!(
                "{values} {name}'s {} (largest {})",
                number(format.max_value()),
                number(largest)
            ),
            None => format!("{values} the range of {name} (largest magnitude {})", number(largest)),
        }
    } else if loss.infinite() > 0 && !format.is_some_and(Format::has_infinity) {
        format!("{} would be lost in {name}", infinities(loss))
    } else if loss.nan() > 0 && !format.is_some_and(Format::has_nan) {
        format!("{} would be lost in {name}", nans(loss))
    } else {
        return None;
    };
    Some(fault)
}

fn fault_of_quantizing(loss: &Loss, scheme: Scheme) -> Option<String> {
    match scheme.group() {
        None if loss.infinite() > 0 => Some(format!("{} would become NaN", infinities(loss))),
        Some(_) if loss.infinite() + loss.nan() > 0 => {
            Some(format!("{} and {} would make their blocks NaN", infinities(loss), nans(loss)))
        }
        _ => None,
    }
}
