//! An optimizer's step: one pass over a parameter, its gradient and its state.
//!
//! Each operation is rounded to f32 and none is fused, so every processor gives the same bits.
//! `c/optim.h` in the GPU crate has the same operations in the same order.

use std::array::from_fn;

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use super::noise::{BlockNoise, StepNoise};
use crate::simd::{Isa, PREFETCH, dispatch, each, load, pack, prefetch_ahead, rarely};

/// The arrays that a step can write: the parameter, and two of state.
pub const WRITTEN: usize = 3;

/// The elements of the longest step.
const STEP: usize = 64;

const UPPER: u32 = 0xffff_0000;

/// How a gradient becomes a change of the parameter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Method {
    /// Plain gradient descent.
    #[default]
    Descent,
    /// Descent along a running sum of gradients.
    Momentum,
    /// The same, looking one step ahead.
    Nesterov,
    /// Adam with decoupled weight decay.
    AdamW,
}

impl Method {
    /// The arrays that it writes, of which the first is the parameter.
    pub const fn written(self) -> usize {
        match self {
            Self::Descent => 1,
            Self::Momentum | Self::Nesterov => 2,
            Self::AdamW => 3,
        }
    }
}

/// The constants of one step. A GPU reads them as `nc_coefficients`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Coefficients {
    /// Decides which of the other fields are used.
    pub method: Method,
    /// AdamW multiplies the parameter by it. The others add that product to the gradient.
    pub(crate) decay: f32,
    /// The factor of the gradient, which AdamW has within `take`.
    pub(crate) sign: f32,
    /// Each array of state becomes `keep` times itself plus `take` times its sample.
    pub(crate) keep: [f32; 2],
    pub(crate) take: [f32; 2],
    /// Undoes the bias of the second moment's root.
    pub(crate) correction: f32,
    pub(crate) epsilon: f32,
    pub(crate) rate: f32,
}

impl Coefficients {
    /// The new values of the first `N` written arrays.
    #[cfg_attr(optimized, inline(always))]
    fn apply<S: Simd, const N: usize>(
        &self,
        [parameter, first, second]: [S::f32s; WRITTEN],
        gradient: S::f32s,
    ) -> [S::f32s; WRITTEN] {
        let Self { method, decay, sign, keep, take, correction, epsilon, rate } = *self;
        if N == Method::AdamW.written() {
            let first = first * keep[0] + gradient * take[0];
            let second = second * keep[1] + gradient * take[1] * gradient;
            let direction = first / (second.sqrt() * correction + epsilon);
            return [parameter * decay - direction * rate, first, second];
        }
        let mut direction = gradient * sign;
        // Skipped for a zero decay, since an infinite parameter, as in a mask, times zero is NaN.
        if decay != 0.0 {
            direction += parameter * decay;
        }
        let sum = first * keep[0] + direction * take[0];
        if N == Method::Momentum.written() {
            direction = if method == Method::Nesterov { direction + sum * keep[0] } else { sum };
        }
        [parameter - direction * rate, sum, second]
    }
}

/// The same run of elements in each array.
pub struct Arrays<'a> {
    /// The parameter and its state. Those that the method lacks are empty.
    pub written: [&'a mut [u8]; WRITTEN],
    /// The parameter's gradient.
    pub gradient: &'a [u8],
}

impl Arrays<'_> {
    /// Takes the first `bytes` of each array, or all that it has.
    pub(crate) fn split_off_front(&mut self, bytes: usize) -> Self {
        const FITS: &str = "the range ends within the array";
        let written = (self.written.each_mut())
            .map(|array| array.split_off_mut(..bytes.min(array.len())).expect(FITS));
        let gradient = self.gradient.split_off(..bytes.min(self.gradient.len())).expect(FITS);
        Self { written, gradient }
    }
}

/// Updates elements of `width` bytes: bf16, or f32, which takes no noise.
pub(crate) fn update(
    isa: Isa,
    coefficients: &Coefficients,
    width: usize,
    mut arrays: Arrays<'_>,
    mut noise: [BlockNoise<'_>; WRITTEN],
) {
    let steps = match (width, coefficients.method.written()) {
        (2, 1) => whole_steps::<2, 1>,
        (2, 2) => whole_steps::<2, 2>,
        (2, _) => whole_steps::<2, 3>,
        (_, 1) => whole_steps::<4, 1>,
        (_, 2) => whole_steps::<4, 2>,
        _ => whole_steps::<4, 3>,
    };
    let part_of_a_step = |arrays: Arrays<'_>, noise: [BlockNoise<'_>; WRITTEN]| {
        let stored = noise.map(|noise| match noise {
            BlockNoise::Stored(bytes) => Some(padded(bytes)),
            BlockNoise::Counted { .. } => None,
        });
        let noise =
            from_fn(|i| stored[i].as_ref().map_or(noise[i], |bytes| BlockNoise::Stored(bytes)));
        let mut results = arrays.written.each_ref().map(|array| padded(array));
        let written = results.each_mut().map(|bytes| &mut bytes[..]);
        let gradient = &padded(arrays.gradient)[..width * STEP];
        steps(isa, coefficients, Arrays { written, gradient }, noise);
        for (array, result) in arrays.written.into_iter().zip(&results) {
            array.copy_from_slice(&result[..array.len()]);
        }
    };
    // The two elements of a lane must share a hash.
    if matches!(noise[0], BlockNoise::Counted { first, .. } if first % 2 == 1) {
        let bits = noise.map(|noise| noise.at(0).to_le_bytes());
        part_of_a_step(arrays.split_off_front(width), from_fn(|i| BlockNoise::Stored(&bits[i])));
        noise = noise.map(|noise| noise.skip(1));
    }
    let whole = arrays.gradient.len() / width / STEP * STEP;
    steps(isa, coefficients, arrays.split_off_front(whole * width), noise);
    if !arrays.gradient.is_empty() {
        part_of_a_step(arrays, noise.map(|noise| noise.skip(whole)));
    }
}

fn padded(bytes: &[u8]) -> [u8; 4 * STEP] {
    let mut buffer = [0; _];
    buffer[..bytes.len()].copy_from_slice(bytes);
    buffer
}

/// Updates `N` arrays, whose elements have `WIDTH` bytes.
fn whole_steps<const WIDTH: usize, const N: usize>(
    isa: Isa,
    coefficients: &Coefficients,
    Arrays { written, gradient }: Arrays<'_>,
    noise: [BlockNoise<'_>; WRITTEN],
) {
    dispatch!(isa, simd => run::<_, WIDTH, N>(simd, *coefficients, written, gradient, noise));
}

macro_rules! each_array {
    ($index:ident => $body:expr) => { each!($index in [0, 1, 2] => $body) };
}

#[cfg_attr(optimized, inline(always))]
fn run<S: Simd, const WIDTH: usize, const N: usize>(
    simd: S,
    coefficients: Coefficients,
    [parameter, first, second]: [&mut [u8]; WRITTEN],
    gradient: &[u8],
    noise: [BlockNoise<'_>; WRITTEN],
) {
    let mut noise = each_array!(i => StepNoise::new(simd, noise[i]));
    let len = WIDTH * S::u8s::LEN;
    for start in (0..gradient.len() / len).map(|step| step * len) {
        let gradient = &gradient[start..start + len];
        let arrays = [
            &mut parameter[start..start + len],
            if N > 1 { &mut first[start..start + len] } else { &mut [] },
            if N > 2 { &mut second[start..start + len] } else { &mut [] },
        ];
        prefetch_ahead(gradient, PREFETCH);
        each_array!(i => prefetch_ahead(arrays[i], PREFETCH));
        each!(half in 2 => {
            let gradient = widen::<S, WIDTH>(simd, gradient, half);
            let old = each_array!(i => widen::<S, WIDTH>(simd, arrays[i.min(N - 1)], half));
            let mut new = each!(j in 2 => {
                coefficients.apply::<S, N>(each_array!(i => old[i][j]), gradient[j])
            });
            // Processors differ in the NaN that they make, so it is replaced. Testing the parameter
            // is enough, since a NaN in the state reaches it.
            if !S::mask32s::from_vector(pack::unordered::<S>(new[0][0], new[1][0])).all_false() {
                rarely();
                let nan = S::f32s::splat(simd, f32::from_bits(const { Format::F32.nan_code() } as u32));
                new = each!(j in 2 => each_array!(i => new[j][i].is_nan().select(nan, new[j][i])));
            }
            each_array!(i => if i < N {
                narrow::<S, WIDTH>(simd, [new[0][i], new[1][i]], &mut noise[i], arrays[i], half);
            });
        });
    }
}

/// Half a step of elements. A vector of bf16 gives its even elements and its odd ones.
#[cfg_attr(optimized, inline(always))]
fn widen<S: Simd, const WIDTH: usize>(simd: S, bytes: &[u8], half: usize) -> [S::f32s; 2] {
    if WIDTH == 4 {
        return each!(j in 2 => load(simd, bytes, 2 * half + j));
    }
    let pairs: S::u32s = load(simd, bytes, half);
    [(pairs << 16).bitcast(), (pairs & UPPER).bitcast()]
}

/// Undoes `widen`, and rounds stochastically.
#[cfg_attr(optimized, inline(always))]
fn narrow<S: Simd, const WIDTH: usize>(
    simd: S,
    values: [S::f32s; 2],
    noise: &mut StepNoise<'_, S>,
    bytes: &mut [u8],
    half: usize,
) {
    let len = S::u8s::LEN;
    if WIDTH == 4 {
        each!(j in 2 => values[j].to_bytes().store_slice(&mut bytes[(2 * half + j) * len..][..len]));
        return;
    }
    let noise = noise.take_pairs(simd);
    let even = values[0].bitcast::<S::u32s>() + (noise & !UPPER);
    let odd = values[1].bitcast::<S::u32s>() + (noise >> 16);
    ((even >> 16) | (odd & UPPER)).to_bytes().store_slice(&mut bytes[half * len..][..len]);
}
