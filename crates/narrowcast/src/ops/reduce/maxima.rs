//! The largest finite magnitude along axes.

use super::axes::Arranged;
use super::plain::PlainMaxima;
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::reduce::{Fetcher, Order, Patch, Reducer};
use crate::kernel::scaled::{magnitudes, update_finite_maxima};
use crate::kernel::{Io, Kernel};
use crate::ops::Options;
use crate::simd::Input;
use crate::view::ViewMut;

struct Maxima<'a, 's>(&'a Arranged<'s>);

impl Reducer for Maxima<'_, '_> {
    /// The code of a magnitude.
    type Total = u32;

    fn worker(&self) -> impl FnMut(&Patch, &mut [u32]) {
        let (reduction, source) = (self.0.reduction, &self.0.sources[0]);
        let (isa, dtype) = (reduction.execution.isa, source.dtype());
        let mut fetcher = Fetcher::new(isa, source);
        move |Patch { results, terms, .. }, maxima| match reduction.order {
            Order::Rows => {
                let start = results.start * reduction.terms + terms.start;
                let bytes = fetcher.run(start..start + results.len() * terms.len(), 0);
                update_finite_maxima(isa, dtype, bytes, terms.len(), maxima);
            }
            Order::Columns { .. } => {
                for row in terms.clone().map(|term| term * reduction.results) {
                    let bytes = fetcher.run(row + results.start..row + results.end, 0);
                    update_finite_maxima(isa, dtype, bytes, 1, maxima);
                }
            }
        }
    }

    fn merge(total: &mut u32, other: &u32) {
        *total = (*total).max(*other);
    }
}

pub(super) fn run(
    options: &Options,
    arranged: &Arranged<'_>,
    output: &mut ViewMut<'_>,
) -> Result<()> {
    let has_kernel = matches!(arranged.sources[0].dtype(), DType::F32 | DType::Bf16 | DType::F16);
    let found = if has_kernel { DType::F32 } else { DType::F64 };
    let kernel = Kernel::new(&options.cast(found, output.dtype())?);
    let indices = options.row_major_indices(output.shape())?;
    let target = (output, options.rounding, indices);
    if !has_kernel {
        return arranged.reduction.run(&PlainMaxima(arranged), target, &|values, noise, output| {
            let input = Input::cached(bytemuck::cast_slice(values));
            kernel.run(Io::new(values.len(), &[input], noise, output));
        });
    }
    arranged.reduction.run(&Maxima(arranged), target, &|codes, noise, output| {
        let mut values = codes.to_vec();
        magnitudes(arranged.sources[0].dtype(), &mut values);
        let input = Input::cached(bytemuck::cast_slice(&values));
        kernel.run(Io::new(codes.len(), &[input], noise, output));
    })
}
