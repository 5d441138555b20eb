//! Printing of views and tensors, shortened as NumPy shortens arrays.

use std::fmt::{self, Display, Formatter};

use narrowcast_core::{Bf16, F16};

use super::element::integer;
use super::{AsView, Tensor, View, ViewMut};
use crate::dtype::DType;

/// Above this many elements, only the ends of long axes are printed.
const SHORTEN_ABOVE: usize = 1000;
const ENDS: usize = 3;

/// Prints elements with the formatter's width and precision. Above 1,000 elements it leaves out
/// the middle of long axes, unless the `#` flag is given.
impl Display for View<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("[]");
        }
        // Many short axes have no middles, so the whole is bounded too.
        let mut budget = if f.alternate() { usize::MAX } else { 2 * SHORTEN_ABOVE };
        let shorten = self.len() > SHORTEN_ABOVE && !f.alternate();
        self.print(f, &mut Vec::new(), shorten, &mut budget)
    }
}

impl View<'_> {
    fn print(
        &self,
        f: &mut Formatter<'_>,
        index: &mut Vec<usize>,
        shorten: bool,
        budget: &mut usize,
    ) -> fmt::Result {
        let Some(&len) = self.shape().get(index.len()) else {
            *budget -= 1;
            return print_element(f, self.dtype(), self.code_at(index).map_err(|_| fmt::Error)?);
        };
        let separator = match self.rank() - index.len() - 1 {
            0 => ", ".to_owned(),
            inner => format!(",{}{}", "\n".repeat(inner), " ".repeat(index.len() + 1)),
        };
        f.write_str("[")?;
        let mut at = 0;
        while at < len {
            f.write_str(if at > 0 { &separator } else { "" })?;
            if *budget == 0 || shorten && at == ENDS && len > 2 * ENDS {
                f.write_str("...")?;
                at = if *budget == 0 { len } else { len - ENDS };
                continue;
            }
            index.push(at);
            self.print(f, index, shorten, budget)?;
            index.pop();
            at += 1;
        }
        f.write_str("]")
    }
}

fn print_element(f: &mut Formatter<'_>, dtype: DType, code: u64) -> fmt::Result {
    match (dtype, dtype.format()) {
        (DType::Bf16, _) => Bf16::from_bits(code as u16).fmt(f),
        (DType::F16, _) => F16::from_bits(code as u16).fmt(f),
        (DType::F64, _) => f64::from_bits(code).fmt(f),
        (_, Some(format)) => (format.decode(code) as f32).fmt(f),
        (_, None) => integer(dtype, code).fmt(f),
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} {self}", self.dtype(), self.shape())
    }
}

macro_rules! as_a_view {
    ($($trait:ident for $type:ty),*) => {$(
        impl fmt::$trait for $type {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                fmt::$trait::fmt(&self.as_view(), f)
            }
        }
    )*};
}
as_a_view!(Display for ViewMut<'_>, Debug for ViewMut<'_>, Display for Tensor, Debug for Tensor);
