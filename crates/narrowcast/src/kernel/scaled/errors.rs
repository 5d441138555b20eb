//! The squared errors by which the `best` rule compares scales.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x16, i32x4, i32x16};
use narrowcast_core::Format;

use super::{Groups, LANES, fold, lanes};
use crate::simd::{Isa, dispatch, each};

const INFINITY: i32 = f32::INFINITY.to_bits() as i32;

/// Runs `$body` with the chunks of a group as the constant `$chunks`.
macro_rules! by_group {
    ($group:expr, $chunks:ident => $body:expr) => {
        if $group == LANES {
            const $chunks: usize = 1;
            $body
        } else {
            const $chunks: usize = 2;
            $body
        }
    };
}

/// What the elements of each group would be under a candidate scale.
#[derive(Clone, Copy)]
pub(crate) enum Elements<'a> {
    /// The nearest values of a format, up to a limit for each group.
    Nearest(Format, &'a [f32]),
    /// These f32 values.
    Given(&'a [u8]),
}

/// For each group of 16 or 32, the sum of `(element * scale - value)^2`.
pub(crate) fn errors(isa: Isa, groups: Groups<'_>, elements: Elements<'_>, errors: &mut [f32]) {
    macro_rules! with {
        (|$simd:ident, $values:ident, $group:ident, $chunk:ident, $inverse:ident| $elements:expr) => {
            by_group!(groups.group, CHUNKS => dispatch!(isa, $simd => {
                let fours = groups.values.as_chunks().0.as_chunks::<CHUNKS>().0.as_chunks::<4>().0;
                let results = groups.scales.as_chunks().0.iter().zip(errors.as_chunks_mut().0);
                for (four, (values, (scales, errors))) in fours.iter().zip(results).enumerate() {
                    let inverses = f32x4::load_array_ref($simd, scales).recip();
                    let squares = each!(i in 4 => {
                        let mut sum = f32x16::splat($simd, -0.0);
                        for (part, values) in values[i].iter().enumerate() {
                            let ($values, $group, $inverse) = (lanes($simd, values).abs(), 4 * four + i, inverses[i]);
                            let $chunk = $group * CHUNKS + part;
                            // The product is exact, so it is the same whether or not this is fused.
                            let error = $elements.mul_sub(scales[i], $values);
                            sum += error * error;
                        }
                        let (low, high) = sum.split();
                        let (low, high) = (low + high).split();
                        low + high
                    });
                    fold!(squares, |low, high| -> f32x4<_> { low + high }).store_array(errors);
                }
            }))
        };
    }
    match elements {
        Elements::Nearest(format, limits) => {
            let lowest =
                (format.min_exponent() + Format::F32.bias()) << Format::F32.fraction_bits();
            let dropped = (Format::F32.fraction_bits() - format.fraction_bits())
                << Format::F32.fraction_bits();
            with!(|simd, values, group, _chunk, inverse| {
                let quotient =
                    (values * inverse).bitcast::<i32x16<_>>().min(limits[group].to_bits() as i32);
                let addend: f32x16<_> =
                    ((quotient & INFINITY).max(lowest) + dropped as i32).bitcast();
                (quotient.bitcast::<f32x16<_>>() + addend) - addend
            });
        }
        Elements::Given(elements) => {
            with!(|simd, values, _group, chunk, _inverse| lanes(
                simd,
                &elements.as_chunks().0[chunk]
            )
            .abs());
        }
    }
}

/// Where a group's error is below the least so far, keeps it and the code that was tried.
pub(crate) fn keep_better(
    isa: Isa,
    [errors, least]: [&mut [f32]; 2],
    tried: &[i32],
    codes: &mut [i32],
) {
    dispatch!(isa, simd => {
        let errors = errors.as_chunks().0.iter().zip(least.as_chunks_mut().0);
        for ((error, least), (tried, code)) in errors.zip(tried.as_chunks().0.iter().zip(codes.as_chunks_mut().0)) {
            let (error, so_far) = (f32x4::load_array_ref(simd, error), f32x4::load_array_ref(simd, least));
            let better = error.simd_lt(so_far);
            better.select(error, so_far).store_array(least);
            better.select(i32x4::load_array_ref(simd, tried), i32x4::load_array_ref(simd, code)).store_array(code);
        }
    });
}
