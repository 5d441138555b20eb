//! Exact sums of the pieces of an array, which a scheduler such as Dask's merges.
//!
//! The parts of a sum are pairs of f64 along a last axis: a value, and the power of two that it counts.
//! They add up to the sum exactly. Joining two arrays of parts along that axis adds the sums. All
//! calls for one sum need the same rounding mode.

use super::Reduce;
use super::plain::PlainSums;
use super::sums::Sums;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::exec::in_default_environment;
use crate::exec::reduce::{filled, write_totals};
use crate::ops::exact::{ExactSum, Number, summing_sign};
use crate::ops::options::same_shape;
use crate::view::{Tensor, View, ViewMut};

#[doc(hidden)]
impl Reduce {
    /// The parts of the sums of `a`, or of its dot products with `b`.
    pub fn parts(&self, a: &View<'_>, b: Option<&View<'_>>) -> Result<Tensor> {
        self.arranged(a, b, false, |axes, arranged| {
            let (reduction, sign) = (arranged.reduction, summing_sign(self.options.rounding));
            let sums = match arranged.is_narrow() {
                true => reduction.totals(&Sums::new(&self.options, arranged, None, None)),
                false => reduction.totals(&PlainSums { arranged, scales: None, sign }),
            };
            to_parts(&sums?, &axes.result_shape())
        })
    }

    /// The same sums in fewer parts.
    pub fn merge_parts(&self, parts: &View<'_>) -> Result<Tensor> {
        let (sums, shape) = self.read_parts(parts)?;
        to_parts(&sums, shape)
    }

    /// Rounds sums of `terms` terms, or their means, into `output`.
    pub fn round_parts(
        &self,
        parts: &View<'_>,
        terms: usize,
        is_mean: bool,
        output: &mut ViewMut<'_>,
    ) -> Result<()> {
        let (options, (sums, shape)) = (&self.options, self.read_parts(parts)?);
        same_shape(shape, output.shape())?;
        let divisor = if is_mean { terms as f64 } else { 1.0 };
        let rounder = self.rounder(output.dtype(), terms, divisor)?;
        let target = (output, options.rounding, options.row_major_indices(shape)?);
        write_totals(options.execution, &sums, target, &|sums, noise, output| {
            rounder.write(sums, noise, output)
        })
    }

    fn read_parts<'a>(&self, parts: &'a View<'_>) -> Result<(Vec<ExactSum>, &'a [usize])> {
        let values: Vec<f64> = self.cast().to_vec(parts)?;
        let (&count, shape) = parts.shape().split_last().unwrap_or((&0, &[]));
        // A product of two f64 lies well within this power of two.
        let is_part = |&[value, power]: &[f64; 2]| {
            !(1e150..f64::INFINITY).contains(&value.abs()) && power.abs() < 4096.0
        };
        let are_parts = count > 0 && count % 2 == 0 && values.as_chunks().0.iter().all(is_part);
        ensure!(are_parts, Option, "these are not the parts of sums");
        let mut sums: Vec<ExactSum> = filled(values.len() / count)?;
        in_default_environment(|| {
            for (sum, parts) in sums.iter_mut().zip(values.chunks(count)) {
                for &[value, power] in parts.as_chunks().0 {
                    match power as i32 {
                        0 => sum.add(value),
                        exponent => {
                            let unit = Number::Regular { negative: false, whole: 1, exponent };
                            sum.add_number(Number::of_f64(value).times(unit));
                        }
                    }
                }
            }
        });
        Ok((sums, shape))
    }
}

fn to_parts(sums: &[ExactSum], shape: &[usize]) -> Result<Tensor> {
    let mut most = 1;
    for sum in sums {
        let mut count = 0;
        sum.for_each_part(|_, _| count += 1);
        most = most.max(count);
    }
    let mut parts = Tensor::zeros(DType::F64, [shape, &[2 * most]].concat())?;
    let pairs = parts.as_slice_mut::<f64>()?.as_chunks_mut().0;
    for (sum, slots) in sums.iter().zip(pairs.chunks_mut(most)) {
        slots.fill([-0.0, 0.0]);
        let mut slots = slots.iter_mut();
        sum.for_each_part(|value, power| {
            *slots.next().expect("the parts were counted") = [value, power.into()];
        });
    }
    Ok(parts)
}
