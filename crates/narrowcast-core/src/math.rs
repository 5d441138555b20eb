//! Elementary functions in plain f64 arithmetic, good to about 13 digits.
//!
//! No 16-bit input has a result that near to a tie without being one, and the ties are exact here,
//! so one more rounding is correct. The tests show that for every input.

use core::f64::consts::{LN_2, LOG2_E, SQRT_2};

use crate::codec::power_of_two;
use crate::format::Format;

const F64: Format = Format::F64;

/// 1/1!, 1/2!, ...: the series of (e^x - 1) / x.
const EXP_SERIES: [f64; 11] = {
    let mut series = [1.0; 11];
    let mut n = 1;
    while n < series.len() {
        series[n] = series[n - 1] / (n + 1) as f64;
        n += 1;
    }
    series
};

/// 1, 1/3, 1/5, ...: the series of atanh(x) / x in x^2.
const ATANH_SERIES: [f64; 9] = {
    let mut series = [1.0; 9];
    let mut n = 1;
    while n < series.len() {
        series[n] /= (2 * n + 1) as f64;
        n += 1;
    }
    series
};

#[inline(always)]
const fn polynomial<const N: usize>(coefficients: &[f64; N], x: f64) -> f64 {
    let mut n = N - 1;
    let mut sum = coefficients[n];
    while n > 0 {
        n -= 1;
        sum = sum * x + coefficients[n];
    }
    sum
}

/// 2^x as `scale * (1 + rest)`, where `scale` is a power of two.
#[inline(always)]
const fn exp2_parts(x: f64) -> (f64, f64) {
    /// Beyond every narrow format's range, and within f64's.
    const LIMIT: f64 = 256.0;
    let x = x.clamp(-LIMIT, LIMIT);
    let whole = (x + 0.5f64.copysign(x)) as i32;
    let reduced = (x - whole as f64) * LN_2;
    (power_of_two(whole), reduced * polynomial(&EXP_SERIES, reduced))
}

pub(crate) const fn exp2(x: f64) -> f64 {
    let (scale, rest) = exp2_parts(x);
    scale * (1.0 + rest)
}

pub(crate) const fn exp(x: f64) -> f64 {
    exp2(x * LOG2_E)
}

pub(crate) const fn log2(x: f64) -> f64 {
    if x == 0.0 {
        return f64::NEG_INFINITY;
    }
    if !(x > 0.0 && x.is_finite()) {
        return if x < 0.0 { f64::NAN } else { x };
    }
    // The exponent that leaves a factor between 1/sqrt(2) and sqrt(2).
    let exponent = ((x * SQRT_2).to_bits() >> F64.fraction_bits()) as i32 - F64.bias();
    let factor = x * power_of_two(-exponent);
    let ratio = (factor - 1.0) / (factor + 1.0);
    exponent as f64 + 2.0 * LOG2_E * ratio * polynomial(&ATANH_SERIES, ratio * ratio)
}

pub(crate) const fn ln(x: f64) -> f64 {
    log2(x) * LN_2
}

pub(crate) const fn tanh(x: f64) -> f64 {
    // e^2x - 1, in a form that does not cancel near zero.
    let (scale, rest) = exp2_parts(2.0 * LOG2_E * x.abs());
    let growth = scale * rest + (scale - 1.0);
    (growth / (growth + 2.0)).copysign(x)
}
