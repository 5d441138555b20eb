//! The four operations in f32 or f64 lanes: to nearest, or with a record of what was lost.
//!
//! A result that is rounded to odd has its last bit set if it is inexact. Rounding it again to at
//! least two bits fewer, in any mode, gives what rounding the exact value would.

use fearless_simd::prelude::*;
use narrowcast_core::Rounding;
use narrowcast_core::raw::{to_odd, two_sum};

use super::bounds::{Analysis, Method, TurningPoints};
use super::{Factor, Operation, Recipe};
use crate::dtype::DType;
use crate::simd::{is_portable, rarely};

/// The arithmetic of a recipe.
#[derive(Clone, Copy)]
pub(super) struct Formula {
    /// Absent in a cast.
    pub operation: Option<Operation>,
    pub order: Order,
    /// 1 if there is none.
    pub factor: f32,
    pub method: Method,
    /// Whether it needs f64 lanes, but most steps have results that f32 holds exactly.
    pub tries_f32: bool,
    pub may_underflow: bool,
    /// The values at which the nearest f32 may round differently from the exact result. `None` if
    /// results meet them too often for a test to pay.
    pub turning_points: Option<TurningPoints>,
    /// The least magnitude for which the method's f32 result is not enough, if there is one.
    pub too_large: Option<f32>,
    /// Whether a sum that cancels is -0, which it is only when rounding down.
    pub cancels_to_negative: bool,
    /// Whether the sides are `a * b` and a third operand.
    pub is_fused: bool,
    /// Whether that product has no more significant bits than f32.
    pub product_fits: bool,
    /// Whether its operands are so short that many results are exactly a turning point.
    pub has_exact_ties: bool,
    /// Whether the turning points are those of stochastic rounding to bf16, which follow the noise.
    pub turns_with_noise: bool,
}

/// What the two sides of the operation are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// `a` and `b`.
    Plain,
    /// `b` and `a`.
    Reversed,
    /// `a * b` and the factor.
    FactorLast,
    /// `a * factor` and `b`.
    FactorFirst,
}

impl Formula {
    const CAST: Self = Self {
        operation: None,
        order: Order::Plain,
        factor: 1.0,
        method: Method::Nearest,
        tries_f32: false,
        may_underflow: false,
        turning_points: None,
        too_large: None,
        cancels_to_negative: false,
        is_fused: false,
        product_fits: false,
        has_exact_ties: false,
        turns_with_noise: false,
    };

    /// `a * b` to the nearest bf16, or else f16, where the product has more bits than f32.
    pub const fn long_product(to_bf16: bool) -> Self {
        Self {
            operation: Some(Operation::Multiply),
            method: Method::Odd,
            // A product that underflows f32 is zero in f16.
            may_underflow: to_bf16,
            // f16 has so many turning points that a decimal constant meets one in most steps.
            turning_points: if to_bf16 { Some(TurningPoints::BF16_TIES) } else { None },
            ..Self::CAST
        }
    }

    #[inline]
    pub fn new(recipe: &Recipe) -> Self {
        let Some(second) = recipe.second else {
            let is_wide =
                matches!(recipe.source, DType::I32 | DType::U32 | DType::I64 | DType::U64);
            return Self { tries_f32: is_wide && recipe.target.fits_f32(), ..Self::CAST };
        };
        let commutes = matches!(second.operation, Operation::Add | Operation::Multiply);
        let (order, factor) = match second.factor {
            Factor::None if second.leads && !commutes => (Order::Reversed, 1.0),
            Factor::None => (Order::Plain, 1.0),
            Factor::Last(factor) => (Order::FactorLast, factor),
            Factor::First(factor) => (Order::FactorFirst, factor),
        };
        let analysis = Analysis::new(recipe, second);
        let (method, operation) = (analysis.method(), analysis.operation());
        let is_plain = !matches!(method, Method::Odd | Method::Truncated);
        let tries_f32 = matches!(method, Method::NearestDouble | Method::OddDouble)
            && recipe.target.fits_f32()
            && analysis.is_usually_exact();
        Self {
            operation: Some(operation),
            order,
            factor,
            method,
            tries_f32,
            may_underflow: (!is_plain || tries_f32) && analysis.may_underflow(),
            turning_points: if is_plain { None } else { analysis.turning_points() },
            too_large: if is_plain { None } else { analysis.too_large() },
            cancels_to_negative: matches!(recipe.rounding, Rounding::Down)
                && matches!(operation, Operation::Add | Operation::Subtract),
            is_fused: recipe.addend.is_some(),
            product_fits: analysis.product_fits(),
            has_exact_ties: analysis.has_exact_ties(),
            turns_with_noise: method == Method::Truncated && recipe.target == DType::Bf16,
        }
    }

    /// The two sides of the operation.
    #[cfg_attr(optimized, inline(always))]
    pub fn sides<S: Simd, V: Lanes<S>, const N: usize>(
        &self,
        simd: S,
        mut a: [V; N],
        mut b: [V; N],
    ) -> [[V; N]; 2] {
        if self.order != Order::Plain {
            rarely();
            let factor = [V::splat(simd, self.factor.into()); N];
            [a, b] = match self.order {
                Order::FactorLast => [zip!(|a, b| a * b), factor],
                Order::FactorFirst => [zip!(|a, factor| a * factor), b],
                _ => [b, a],
            };
        }
        [a, b]
    }

    /// Gives each sum that is zero the sign that rounding down does: plus only if both terms have it.
    #[cfg_attr(optimized, inline(always))]
    pub fn sign_zeros<S: Simd, V: Lanes<S>, const N: usize>(
        &self,
        mut sums: [V; N],
        [a, b]: [[V; N]; 2],
    ) -> [V; N] {
        if let (true, Some(operation)) = (self.cancels_to_negative, self.operation) {
            rarely();
            let b = second_term(operation, b);
            for i in 0..N {
                sums[i] = sums[i].simd_eq(V::Element::from(0.0)).select(-(-a[i] - b[i]), sums[i]);
            }
        }
        sums
    }
}

/// Vectors of f32 or of f64.
pub(super) trait Lanes<S: Simd>: SimdFloat<S, Element: From<f32>> {}
impl<S: Simd, V: SimdFloat<S, Element: From<f32>>> Lanes<S> for V {}

/// The array of `$result` for the vectors at each place of two arrays.
macro_rules! zip {
    (|$a:ident, $b:ident| $result:expr) => {{
        let mut results = $a;
        for i in 0..results.len() {
            let $a = $a[i];
            let $b = $b[i];
            results[i] = $result;
        }
        results
    }};
}
use zip;

/// What a sum or a difference adds to its first side.
#[cfg_attr(optimized, inline(always))]
pub(super) fn second_term<S: Simd, V: Lanes<S>, const N: usize>(
    operation: Operation,
    mut b: [V; N],
) -> [V; N] {
    if operation == Operation::Subtract {
        for term in &mut b {
            *term = -*term;
        }
    }
    b
}

/// The operation on the two sides, to nearest.
#[cfg_attr(optimized, inline(always))]
pub(super) fn nearest<S: Simd, V: Lanes<S>, const N: usize>(
    operation: Operation,
    [a, b]: [[V; N]; 2],
) -> [V; N] {
    match operation {
        Operation::Multiply => zip!(|a, b| a * b),
        Operation::Divide => zip!(|a, b| a / b),
        Operation::Add => zip!(|a, b| a + b),
        Operation::Subtract => zip!(|a, b| a - b),
    }
}

/// The operation on the two sides toward zero, with `sticky` set in each result that is inexact.
///
/// The error of a product and the remainder of a quotient must not underflow. A result that
/// overflows has an infinite error, and so steps back to the largest finite value.
#[cfg_attr(optimized, inline(always))]
pub(super) fn truncated<S: Simd, V: Lanes<S>, const N: usize>(
    operation: Operation,
    [a, b]: [[V; N]; 2],
    sticky: V::Bits,
) -> [V; N] {
    match operation {
        Operation::Multiply => zip!(|a, b| truncate(a * b, fused(a, b, -(a * b)), a * b, sticky)),
        Operation::Divide => zip!(|a, b| truncate(a / b, fused(-(a / b), b, a), a, sticky)),
        Operation::Add | Operation::Subtract => {
            let b = second_term(operation, b);
            zip!(|a, b| {
                // Taking the larger term from the sum is exact, and gives the error. Taking the smaller
                // gives zero or something of the same sign.
                let sum = a + b;
                truncate(sum, (b - (sum - a)) + (a - (sum - b)), sum, sticky)
            })
        }
    }
}

/// In place of a large result, a small one that wraps to the same 16-bit integer, rounded to odd.
pub(super) fn low_bits(operation: Operation, a: f64, b: f64) -> f64 {
    const SPAN: f64 = 65536.0;
    let (large, error) = match operation {
        Operation::Divide => return quotient_to_odd(a % (b * SPAN), b),
        Operation::Multiply => (a * b, a.mul_add(b, -(a * b))),
        Operation::Add => two_sum(a, b),
        Operation::Subtract => two_sum(a, -b),
    };
    // The added spans keep the sign, on which the direction of rounding depends.
    let (sum, error) = two_sum(large % SPAN + (2.0 * SPAN).copysign(large), error % SPAN);
    to_odd(sum, error)
}

/// `a / b`, rounded to odd.
pub(crate) fn quotient_to_odd(a: f64, b: f64) -> f64 {
    to_odd(a / b, (-(a / b)).mul_add(b, a) * b)
}

/// Takes the `nearest` result toward zero. It is exact where `error` is zero or NaN, and too large
/// where `error` and `reference` have different signs.
#[cfg_attr(optimized, inline(always))]
pub(super) fn truncate<S: Simd, V: Lanes<S>>(
    nearest: V,
    error: V,
    reference: V,
    sticky: V::Bits,
) -> V {
    let sign_bit = 8 * size_of::<V::Element>() as u32 - 1;
    let too_large = (error.to_bits() ^ reference.to_bits()) >> sign_bit;
    let inexact = error.abs().simd_gt(V::Element::from(0.0));
    inexact.select(V::from_bits((nearest.to_bits() - too_large) | sticky), nearest)
}

/// `a * b + c`, rounded once.
#[cfg_attr(optimized, inline(always))]
pub(super) fn fused<S: Simd, V: SimdFloat<S>>(a: V, b: V, c: V) -> V {
    /// Without the instruction this is kilobytes of code, and slow to compile in many places.
    #[inline(never)]
    fn emulated<S: Simd, V: SimdFloat<S>>(a: V, b: V, c: V) -> V {
        a.mul_add_precise(b, c)
    }
    if const { is_portable::<S>() } { emulated(a, b, c) } else { a.mul_add_precise(b, c) }
}
