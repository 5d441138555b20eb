//! What `--overflow refuse` refuses, and the ways out.

use narrowcast::{DType, Format, Loss, Scheme};

use crate::stored::Encoding;

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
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

/// `keep` is the pattern that would leave the tensor alone, if one can.
pub fn of_cast(loss: &Loss, dtype: DType, keep: Option<&str>) -> Option<String> {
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
    let wider = [Format::BF16, Format::F32].into_iter().find(|wider| largest <= wider.max_value());
    let keep = keep.map_or(String::new(), |name| format!(", --keep {name:?}"));
    Some(format!(
        "{fault}; use --to {}{keep} or --overflow saturate",
        wider.unwrap_or(Format::F64).name()
    ))
}

pub fn of_quantizing(loss: &Loss, scheme: Scheme, name: &str) -> Option<String> {
    let fault = match scheme.group() {
        None if loss.infinite() > 0 => format!("{} would become NaN", infinities(loss)),
        Some(_) if loss.infinite() + loss.nan() > 0 => {
            format!("{} and {} would make their blocks NaN", infinities(loss), nans(loss))
        }
        _ => return None,
    };
    Some(format!("{fault} in {scheme}; use --keep {name:?} or --overflow standard"))
}
