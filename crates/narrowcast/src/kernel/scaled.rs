//! Kernels for elements that share a scale: their largest magnitude, their quotients, their error.
//!
//! These use vectors of 16 lanes on every instruction set, which fixes the order of their sums.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x16, i16x8, i16x16, i16x32, i32x4, i32x8, i32x16, u8x32, u8x64};
use narrowcast_core::Format;

use super::exact::quotient;
use crate::dtype::DType;
use crate::simd::{Isa, LINE, PREFETCH, dispatch, each, prefetch_ahead};

/// Blocks of values are padded with zeros to a multiple of this: four of the largest groups.
pub(crate) const PADDING: usize = 128;

const LANES: usize = 16;
const INFINITY: i32 = f32::INFINITY.to_bits() as i32;

/// Sixteen f32 values, at any alignment.
type Chunk = [u8; 4 * LANES];

#[cfg_attr(optimized, inline(always))]
fn lanes<S: Simd>(simd: S, chunk: &Chunk) -> f32x16<S> {
    u8x64::load_array_ref(simd, chunk).bitcast()
}

/// Raises each of `maxima` to the code of the largest finite magnitude in its tile of `tile`
/// elements of f32, bf16 or f16.
pub(crate) fn raise_to_finite_maxima(
    isa: Isa,
    dtype: DType,
    bytes: &[u8],
    tile: usize,
    maxima: &mut [u32],
) {
    let max_code = dtype.format().map_or(0, Format::max_code);
    let tiles = bytes.chunks(dtype.bytes(tile)).zip(maxima);
    macro_rules! with {
        ($code:ty, $vector:ident) => {{
            // The offset turns infinity and NaN negative.
            let offset = <$code>::MAX - max_code as $code;
            dispatch!(isa, simd => for (tile, maximum) in tiles {
                let (lines, rest) = tile.as_chunks::<LINE>();
                let mut largest = $vector::splat(simd, offset);
                for line in lines {
                    prefetch_ahead(line, PREFETCH);
                    let codes: $vector<_> = u8x64::load_array_ref(simd, line).bitcast();
                    largest = largest.max((codes & <$code>::MAX) + offset);
                }
                let rest = rest.as_chunks().0.iter().map(|&code| <$code>::from_ne_bytes(code) & <$code>::MAX);
                let largest = rest.map(|code| code.wrapping_add(offset)).fold(largest.reduce_max(), Ord::max);
                *maximum = (*maximum).max((largest - offset) as u32);
            })
        }};
    }
    if dtype == DType::F32 { with!(i32, i32x16) } else { with!(i16, i16x32) }
}

/// Folds four vectors of four lanes to one lane each, by halves.
macro_rules! fold {
    ($quarters:expr, |$low:ident, $high:ident| -> $vector:ty $body:block) => {{
        let [even, odd]: [$vector; 2] = each!(i in 2 => {
            let ($low, $high) = $quarters[i].interleave($quarters[i + 2]);
            $body
        });
        let ($low, $high) = even.interleave(odd);
        let folded: $vector = $body;
        folded
    }};
}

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

/// The largest magnitude of each group of 16 or 32 elements of f32, bf16 or f16, four groups at a
/// time. It is not finite if one of them is not.
pub(crate) fn maxima(isa: Isa, dtype: DType, bytes: &[u8], group: usize, maxima: &mut [f32]) {
    match (dtype.bits(), dtype.bytes(group)) {
        (16, 32) => dispatch!(isa, simd => group_maxima::<_, 1, true>(simd, dtype, bytes, maxima)),
        (16, _) => dispatch!(isa, simd => group_maxima::<_, 2, true>(simd, dtype, bytes, maxima)),
        (_, 64) => dispatch!(isa, simd => group_maxima::<_, 2, false>(simd, dtype, bytes, maxima)),
        _ => dispatch!(isa, simd => group_maxima::<_, 4, false>(simd, dtype, bytes, maxima)),
    }
}

/// A group has `VECTORS` times 32 bytes. With `HALVES`, each 32-bit lane holds two elements.
#[cfg_attr(optimized, inline(always))]
fn group_maxima<S: Simd, const VECTORS: usize, const HALVES: bool>(
    simd: S,
    dtype: DType,
    bytes: &[u8],
    maxima: &mut [f32],
) {
    macro_rules! max {
        ($a:expr, $b:expr, $halves:ident) => {
            if HALVES {
                $a.bitcast::<$halves<S>>().max($b.bitcast::<$halves<S>>()).bitcast()
            } else {
                $a.max($b)
            }
        };
    }
    let mask = if HALVES { 0x7fff_7fff } else { i32::MAX };
    let fours = bytes.as_chunks().0.as_chunks::<VECTORS>().0.as_chunks::<4>().0;
    for (groups, maxima) in fours.iter().zip(maxima.as_chunks_mut().0) {
        let quarters: [i32x4<S>; 4] = each!(i in 4 => {
            let mut largest = u8x32::load_array_ref(simd, &groups[i][0]).bitcast::<i32x8<S>>() & mask;
            for vector in &groups[i][1..] {
                let magnitudes = u8x32::load_array_ref(simd, vector).bitcast::<i32x8<S>>() & mask;
                largest = max!(largest, magnitudes, i16x16);
            }
            let (low, high) = largest.split();
            max!(low, high, i16x8)
        });
        let largest = fold!(quarters, |low, high| -> i32x4<S> { max!(low, high, i16x8) });
        let bits = if HALVES { largest.max(largest << 16) & !0xffff } else { largest };
        let value: f32x4<S> =
            if HALVES && dtype == DType::F16 { f16_magnitudes(bits >> 16) } else { bits.bitcast() };
        value.store_array(maxima);
    }
}

/// The values of f16 magnitudes, with infinity for NaN.
#[cfg_attr(optimized, inline(always))]
fn f16_magnitudes<S: Simd>(codes: i32x4<S>) -> f32x4<S> {
    const REBIAS: f32 = (1u128 << (Format::F32.bias() - Format::F16.bias())) as f32;
    let shifted: f32x4<S> =
        (codes << (Format::F32.fraction_bits() - Format::F16.fraction_bits())).bitcast();
    codes
        .simd_gt(Format::F16.max_code() as i32)
        .select(f32x4::splat(codes.token(), f32::INFINITY), shifted * REBIAS)
}

/// Values in groups of `group`, each of which is divided by its scale and multiplied by `global`.
#[derive(Clone, Copy)]
pub(crate) struct Groups<'a> {
    pub values: &'a [u8],
    /// A power of two from 16 on, or at least the length of a lone group.
    pub group: usize,
    pub scales: &'a [f32],
    pub global: f32,
}

impl Groups<'_> {
    /// Applies `function` to each vector with its group's scale. Both the
    /// values and the output are padded.
    #[cfg_attr(optimized, inline(always))]
    fn map<S: Simd>(
        self,
        simd: S,
        output: &mut [u8],
        mut function: impl FnMut(f32x16<S>, f32) -> f32x16<S>,
    ) {
        let shift = self.group.div_ceil(LANES).next_power_of_two().ilog2();
        let chunks = self.values.as_chunks().0.iter().zip(output.as_chunks_mut().0);
        for (index, (values, output)) in chunks.enumerate() {
            function(lanes(simd, values), self.scales[index >> shift])
                .to_bytes()
                .store_array(output);
        }
    }

    /// The quotients by powers of two. They are exact unless they underflow.
    pub fn shift(self, isa: Isa, output: &mut [u8]) {
        dispatch!(isa, simd => self.map(simd, output, #[cfg_attr(optimized, inline(always))] move |values, scale| values * (self.global / scale)));
    }

    /// Applies `function` to each value with its group's scale.
    #[inline(always)]
    fn each<const N: usize>(self, output: &mut [u8], function: impl Fn(f32, f32) -> [u8; N]) {
        let groups = self
            .values
            .as_chunks()
            .0
            .chunks(self.group)
            .zip(output.as_chunks_mut().0.chunks_mut(self.group));
        for ((values, output), &scale) in groups.zip(self.scales) {
            for (&value, output) in values.iter().zip(output) {
                *output = function(f32::from_ne_bytes(value), scale);
            }
        }
    }

    /// The quotients as f64 rounded to odd, which serve any mode. Infinity becomes NaN.
    pub fn divide(self, isa: Isa, output: &mut [u8]) {
        dispatch!(isa, _simd => self.each(output, #[inline(always)] move |value, scale| {
            let magnitude = if value.is_finite() { f64::from(value.abs()) } else { f64::NAN };
            let sign = u64::from(value.to_bits() >> 31) << 63;
            (quotient(magnitude * f64::from(self.global), scale.into()).to_bits() | sign).to_ne_bytes()
        }));
    }

    /// The way back in f32, `value * scale / global` where one of the two operations is exact,
    /// with a canonical NaN. It rounds to nearest-even, or to odd if another rounding follows.
    ///
    /// To odd, it needs a `global` and scales so moderate that no remainder underflows.
    pub fn restore(self, isa: Isa, to_odd: bool, output: &mut [u8]) {
        macro_rules! with {
            (|$values:ident, $scale:ident| $result:expr) => {
                dispatch!(isa, simd => self.map(simd, output, #[cfg_attr(optimized, inline(always))] move |$values, $scale| {
                    let result: f32x16<_> = $result;
                    result.is_nan().select(f32x16::splat(simd, f32::from_bits(Format::F32.nan_code() as u32)), result)
                }))
            };
        }
        match (self.global == 1.0, to_odd) {
            (true, false) => with!(|values, scale| values * scale),
            (false, false) => with!(|values, scale| values * scale / self.global),
            (true, true) => with!(|values, scale| odd(
                values * scale,
                remainder(values, scale, -(values * scale))
            )),
            (false, true) => with!(|values, scale| {
                let quotient = values * scale / self.global;
                odd(quotient, remainder(quotient, -self.global, values * scale))
            }),
        }
    }

    /// The way back in f64, for any scale. The numerator is so short that this quotient can be
    /// rounded to nearest again.
    pub fn restore_f64(self, isa: Isa, output: &mut [u8]) {
        dispatch!(isa, _simd => self.each(output, #[inline(always)] move |value, scale| {
            let result = f64::from(value) * f64::from(scale) / f64::from(self.global);
            (if result.is_nan() { Format::F64.nan_code() } else { result.to_bits() }).to_ne_bytes()
        }));
    }
}

/// `a * b + c`, rounded once.
#[cfg_attr(optimized, inline(always))]
fn remainder<S: Simd>(a: f32x16<S>, b: f32, c: f32x16<S>) -> f32x16<S> {
    /// Without the instruction this is kilobytes of code, and slow to compile in many places.
    #[inline(never)]
    fn emulated<S: Simd>(a: f32x16<S>, b: f32, c: f32x16<S>) -> f32x16<S> {
        a.mul_add_precise(b, c)
    }
    if a.token().level().is_fallback() { emulated(a, b, c) } else { a.mul_add_precise(b, c) }
}

/// `rounded + error` to odd, where only the error's sign counts.
#[cfg_attr(optimized, inline(always))]
fn odd<S: Simd>(rounded: f32x16<S>, error: f32x16<S>) -> f32x16<S> {
    let bits: i32x16<S> = rounded.bitcast();
    let odd = (bits + ((bits ^ error.bitcast::<i32x16<S>>()) >> 31)) | 1;
    error.abs().simd_gt(0.0).select(odd.bitcast(), rounded)
}

/// Whether scales are within the range where no remainder underflows and nothing overflows.
pub(crate) fn moderate(scales: &[f32]) -> bool {
    scales.iter().fold(true, |all, scale| all & (1e-30..1e30).contains(&scale.abs()))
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
