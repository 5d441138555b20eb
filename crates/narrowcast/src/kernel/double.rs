//! Rounding in f64 lanes, for the jobs that need more bits than f32 has. Results are 64 bits each.

use fearless_simd::prelude::*;
use narrowcast_core::raw::{Bias, Encoder};
use narrowcast_core::{Format, Overflow, Rounding};

use super::Spec;
use super::stage::{Kernel, Stage, Widths};
use crate::dtype::DType;
use crate::simd::{Output, load};

const FRACTION: u32 = Format::F64.fraction_bits();
const ONE: i64 = 1f64.to_bits() as i64;
const INFINITY: i64 = f64::INFINITY.to_bits() as i64;
/// From here on, the last bit of an f64 is worth 1.
const UNIT: f64 = (1u64 << FRACTION) as f64;

/// The value of integers below 2^52.
#[cfg_attr(optimized, inline(always))]
fn float<S: Simd>(integers: S::i64s) -> S::f64s {
    (integers | UNIT.to_bits() as i64).bitcast::<S::f64s>() - UNIT
}

/// The inverse of `float`.
#[cfg_attr(optimized, inline(always))]
fn integer<S: Simd>(values: S::f64s) -> S::i64s {
    (values + UNIT).bitcast::<S::i64s>() - UNIT.to_bits() as i64
}

/// A [`Bias`] as the largest fraction that does not carry.
#[derive(Clone, Copy)]
struct Thresholds {
    /// For an even and an odd whole part, of a positive and of a negative value.
    table: [[f64; 2]; 2],
}

impl Thresholds {
    fn new(bias: Bias) -> Self {
        let threshold = |bias: u64| match !bias {
            half if half == u64::MAX >> 1 => 0.5f64.next_down(),
            largest => largest as f64 / 2f64.powi(64),
        };
        let row = |base: u64| [base, base.wrapping_add(bias.parity)].map(threshold);
        Self { table: [row(bias.positive), row(bias.negative)] }
    }

    /// Whether a magnitude of `whole + fraction` rounds up. Only the last bit of `whole` counts.
    #[cfg_attr(optimized, inline(always))]
    fn carries<S: Simd>(
        &self,
        whole: S::i64s,
        fraction: S::f64s,
        negative: S::mask64s,
        noise: Option<S::i64s>,
    ) -> S::mask64s {
        if let Some(noise) = noise {
            return (fraction * 65536.0).simd_ge(-float::<S>(noise) + 65536.0);
        }
        let (simd, even) = (whole.token(), (whole & 1).simd_eq(0));
        let [positive_limit, negative_limit] = crate::simd::each!(sign in 2 => {
            even.select(S::f64s::splat(simd, self.table[sign][0]), S::f64s::splat(simd, self.table[sign][1]))
        });
        fraction.simd_gt(negative.select(negative_limit, positive_limit))
    }
}

/// A function of 64-bit lanes.
trait Round: Copy {
    fn new(source: DType, spec: &Spec) -> Self;

    fn round<S: Simd>(&self, simd: S, bits: S::i64s, noise: Option<S::i64s>) -> S::i64s;
}

#[derive(Clone, Copy)]
struct Lanes<R, const STOCHASTIC: bool>(R);

impl<R: Round, const STOCHASTIC: bool> Kernel for Lanes<R, STOCHASTIC> {
    const WIDTHS: Widths = Widths::new([64, 0], STOCHASTIC, 64);

    fn new(source: DType, spec: &Spec) -> Self {
        Self(R::new(source, spec))
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], noise: &[u8], mut output: Output<'_>) {
        for vector in 0..8 {
            let mut bits = S::i64s::splat(simd, 0);
            if STOCHASTIC {
                let noise = &noise.as_chunks().0[vector * S::i64s::LEN..][..S::i64s::LEN];
                for (lane, &noise) in bits.as_mut_slice().iter_mut().zip(noise) {
                    *lane = u16::from_le_bytes(noise).into();
                }
            }
            let codes =
                self.0.round(simd, load(simd, inputs[0], vector), STOCHASTIC.then_some(bits));
            output.part(vector * S::u8s::LEN, S::u8s::LEN).store(simd, [codes]);
        }
    }
}

fn stage<R: Round>(source: DType, stochastic: bool) -> Stage {
    if stochastic {
        Stage::new::<Lanes<R, true>>(source)
    } else {
        Stage::new::<Lanes<R, false>>(source)
    }
}

/// From f64 to the codes of a narrower float.
#[derive(Clone, Copy)]
struct ToFloat {
    thresholds: Thresholds,
    encoder: Encoder,
}

impl Round for ToFloat {
    fn new(_: DType, spec: &Spec) -> Self {
        Self { thresholds: Thresholds::new(spec.encoder.bias), encoder: spec.encoder }
    }

    #[cfg_attr(optimized, inline(always))]
    fn round<S: Simd>(&self, simd: S, bits: S::i64s, noise: Option<S::i64s>) -> S::i64s {
        let Encoder { format, finite_limits, infinite_limit, .. } = self.encoder;
        let splat = |code: u64| S::i64s::splat(simd, code as i64);
        let power =
            |exponent: i32| f64::from_bits((ONE + (i64::from(exponent) << FRACTION)) as u64);
        let (lowest, dropped) = (power(format.min_exponent()), FRACTION - format.fraction_bits());
        let (negative, magnitude) = (bits.simd_lt(0), bits & i64::MAX);

        let floor = if format.has_zero() { 0.0 } else { lowest };
        let value = magnitude.bitcast::<S::f64s>().min(power(format.max_exponent() + 1)).max(floor);
        let binade: S::i64s = (value.max(lowest).to_bits() & INFINITY as u64).bitcast();
        let inverse = splat(power(format.fraction_bits() as i32).to_bits() + ONE as u64) - binade;
        let steps = value * inverse.bitcast::<S::f64s>();
        let binades = ((binade.cast_unsigned() - lowest.to_bits()) >> dropped).cast_signed();
        let whole = integer::<S>(steps.trunc()) + binades - i64::from(!format.has_zero());
        let rounded = whole
            - self
                .thresholds
                .carries::<S>(whole, steps - steps.trunc(), negative, noise)
                .to_vector();

        let limit = negative.select(splat(finite_limits[1]), splat(finite_limits[0]));
        let code = magnitude.simd_eq(INFINITY).select(splat(infinite_limit), rounded.min(limit));
        let sign = negative.to_vector() & format.sign_mask() as i64;
        let unsigned = code.simd_eq(if format.has_negative_zero() { -1 } else { 0 });
        let payload = if format.has_infinity() { format.fraction_mask() } else { 0 };
        let nan =
            ((magnitude.cast_unsigned() >> dropped) & payload | format.nan_code()).cast_signed();
        let below = bits.bitcast::<S::f64s>().simd_lt(if format.is_signed() {
            f64::NEG_INFINITY
        } else {
            0.0
        });
        let nan = nan | (sign & -i64::from(format.has_nan()));
        (magnitude.simd_gt(INFINITY) | below).select(nan, code | (sign & !unsigned.to_vector()))
    }
}

/// From f64 to the two's complement codes of an integer.
#[derive(Clone, Copy)]
struct ToInteger {
    thresholds: Thresholds,
    /// Values beyond these saturate.
    range: (f64, f64),
    max: i64,
    min: i64,
}

impl Round for ToInteger {
    fn new(_: DType, spec: &Spec) -> Self {
        let (bits, signed) = (spec.target.bits(), spec.target.is_signed());
        let max = (u64::MAX >> (64 - bits + u32::from(signed))) as i64;
        let range = if spec.overflow == Overflow::Wrap {
            (f64::MIN, f64::MAX)
        } else {
            spec.target.range()
        };
        Self {
            thresholds: Thresholds::new(Bias::new(spec.rounding)),
            range,
            max,
            min: if signed { !max } else { 0 },
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn round<S: Simd>(&self, simd: S, bits: S::i64s, noise: Option<S::i64s>) -> S::i64s {
        const WORD: f64 = (1u64 << 32) as f64;
        let (values, negative) = (bits.bitcast::<S::f64s>(), bits.simd_lt(0));
        let truncated = values.abs().trunc();
        let high = (truncated * (1.0 / WORD)).trunc();
        let [low, high] = [truncated - high * WORD, high - (high * (1.0 / WORD)).trunc() * WORD];
        let whole = integer::<S>(low) | (integer::<S>(high) << 32);
        let rounded = whole
            - self
                .thresholds
                .carries::<S>(whole, values.abs() - truncated, negative, noise)
                .to_vector();
        let code = (rounded ^ negative.to_vector()) - negative.to_vector();
        // The limits are integers, so a value within them stays there.
        let code = values.simd_gt(self.range.1).select(S::i64s::splat(simd, self.max), code);
        values.simd_lt(self.range.0).select(S::i64s::splat(simd, self.min), code)
            & !values.is_nan().to_vector()
    }
}

/// From a 64-bit integer to f64.
#[derive(Clone, Copy)]
struct FromInteger {
    thresholds: Thresholds,
    sign: i64,
}

impl Round for FromInteger {
    fn new(source: DType, spec: &Spec) -> Self {
        let rounding = if spec.target == DType::F64 { spec.rounding } else { Rounding::Odd };
        Self {
            thresholds: Thresholds::new(Bias::new(rounding)),
            sign: if source.is_signed() { i64::MIN } else { 0 },
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn round<S: Simd>(&self, _: S, bits: S::i64s, noise: Option<S::i64s>) -> S::i64s {
        let negative = (bits & self.sign).simd_lt(0);
        let magnitude = ((bits ^ negative.to_vector()) - negative.to_vector()).cast_unsigned();
        // The exponent of the bits beyond f64's precision counts them.
        let step =
            float::<S>(((magnitude >> FRACTION) | 1).cast_signed()).to_bits() & INFINITY as u64;
        let shift = (step - ONE as u64) >> FRACTION;
        let whole = magnitude >> shift;
        let step: S::f64s = step.bitcast();
        let fraction = float::<S>((magnitude - (whole << shift)).cast_signed()) / step;
        let rounded = whole.cast_signed()
            - self
                .thresholds
                .carries::<S>(whole.cast_signed(), fraction, negative, noise)
                .to_vector();
        let value = float::<S>((rounded.cast_unsigned() >> 2).cast_signed()) * 4.0
            + float::<S>(rounded & 3);
        (value * step).bitcast::<S::i64s>() | (bits & self.sign)
    }
}

/// From f64 to the target's codes.
pub(super) fn encode(spec: &Spec) -> Stage {
    let stage = if spec.target.is_float() { stage::<ToFloat> } else { stage::<ToInteger> };
    stage(DType::F64, spec.is_stochastic())
}

/// From a 64-bit integer to f64: by the job's mode if that is the target, and else to odd.
pub(super) fn decode(source: DType, spec: &Spec) -> Stage {
    stage::<FromInteger>(source, spec.is_stochastic() && spec.target == DType::F64)
}
