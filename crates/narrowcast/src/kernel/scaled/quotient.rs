//! Dividing by scales and rounding to nearest-even: the usual case of quantizing.
//!
//! The second input has a scale for each 16 elements. For float elements the third has the global
//! scale over it, which spares them a division.

use fearless_simd::prelude::*;
use narrowcast_core::Format;

use crate::dtype::DType;
use crate::kernel::arithmetic::fused;
use crate::kernel::decode::{Decode, FromScales, FromWideFloat};
use crate::kernel::encode::{Encode, ToByteFloat, surely_finite};
use crate::kernel::integer::ROUNDS_TO_INTEGER;
use crate::kernel::round::{pair, saturated};
use crate::kernel::step::{Inputs, Loop, Step, Widths};
use crate::kernel::{Kernel, Recipe};
use crate::simd::{Isa, Output, Width, dispatch, each, pack};

/// What the scales are: powers of two, any f32, or short ones beside a global scale.
type ScaleKind = u8;
const POWERS: ScaleKind = 0;
pub(super) const ANY: ScaleKind = 1;
const SHORT: ScaleKind = 2;

pub(super) struct Quotient<const SCALES: ScaleKind>;

impl<const SCALES: ScaleKind> Step for Quotient<SCALES> {
    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        let inputs = [
            FromWideFloat::width(&kernel.decoders[0]),
            Width::per_scale_run(4),
            Width::per_scale_run(4),
        ];
        Widths { inputs, output: ToByteFloat::<true>::width(&kernel.encoder) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        /// An element has at most four significant bits, so rounding turns at values with five.
        const HALF_TURN: i32 = 1 << (Format::F32.fraction_bits() - 5);
        let values = FromWideFloat::load(simd, &kernel.decoders[0], inputs[0]);
        let [scales, inverses] =
            each!(i in 2 => FromScales::load(simd, &kernel.decoders[1], inputs[1 + i]));
        let magnitudes = each!(i in 4 => {
            let magnitude = values[i].abs();
            let estimate = magnitude * inverses[i];
            if SCALES == POWERS {
                estimate
            } else {
                // The estimate picks the nearest value at which rounding may turn. The sign of the
                // exact remainder says on which side of it the quotient lies, and the neighbouring
                // f32 on that side rounds as the quotient does.
                let turn = (estimate.bitcast::<S::i32s>() + HALF_TURN) & -(2 * HALF_TURN);
                let point: S::f32s = turn.bitcast();
                let remainder = match SCALES {
                    ANY => fused(-point, scales[i], magnitude),
                    _ => fused(magnitude, S::f32s::splat(simd, kernel.formula.factor), -(point * scales[i])),
                };
                (turn + pack::signum::<S>(remainder.bitcast())).bitcast()
            }
        });
        // A small group with an element that is not finite has a NaN scale, and does not come here.
        let finite = SCALES != ANY || surely_finite::<S>(values);
        let codes = kernel.encoder.grid.nearest::<S, true>(simd, magnitudes);
        ToByteFloat::<true>::store_signed(simd, &kernel.encoder, codes, values, finite, out);
    }
}

/// To i8 from -127 to 127, by f16 scales or else by any.
struct WholeQuotient<const BY_HALVES: bool>;

impl<const BY_HALVES: bool> Step for WholeQuotient<BY_HALVES> {
    #[inline(always)]
    fn widths(kernel: &Kernel<'_>) -> Widths {
        let values = FromWideFloat::width(&kernel.decoders[0]);
        Widths { inputs: [values, Width::per_scale_run(4), Width::NONE], output: Width::of_bits(8) }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(simd: S, kernel: &Kernel<'_>, inputs: Inputs<'_>, _: &[u8], out: Output<'_>) {
        let values = FromWideFloat::load(simd, &kernel.decoders[0], inputs[0]);
        let scales = FromScales::load(simd, &kernel.decoders[1], inputs[1]);
        let codes = each!(i in 4 => {
            let mut quotient = (values[i] / scales[i]).max(-127.0).min(127.0);
            // A tie times an f16 is an f32, and any other f32 is too far from that product for its
            // quotient to be rounded onto the tie. Under other scales, the remainder tells.
            if !BY_HALVES {
                let tie = quotient.floor() + 0.5;
                let side = pack::signum::<S>(fused(-tie, scales[i], values[i]).bitcast());
                quotient = (tie + side.to_float::<S::f32s>() * 0.25).max(-127.0).min(127.0);
            }
            let sum = quotient + ROUNDS_TO_INTEGER;
            sum.bitcast::<S::i32s>() - ROUNDS_TO_INTEGER.to_bits() as i32
        });
        let [low, high] = each!(half in 2 => saturated::<S>(pair(codes, half)));
        out.store(simd, [pack::bytes_to_memory::<S>(pack::signed_bytes::<S>(low, high).bitcast())]);
    }
}

impl Kernel<'static> {
    /// The same kernel, but an integer result is never below the negative of the greatest.
    pub fn symmetric(mut self) -> Self {
        self.encoder.range[0] = -self.encoder.range[1];
        self
    }

    /// A quicker kernel for a recipe that divides by scales of `scale_dtype`, if there is one. It
    /// needs [safe divisors](is_safe_divisor), and turns an infinite element into NaN.
    pub fn quotient(recipe: &Recipe, scale_dtype: DType) -> Option<Self> {
        let steps = match scale_dtype {
            _ if !recipe.is_nearest_even() => return None,
            DType::F16 => Loop::of::<WholeQuotient<true>>(),
            _ if !recipe.target.is_float() => Loop::of::<WholeQuotient<false>>(),
            DType::E8M0 => Loop::of::<Quotient<POWERS>>(),
            DType::E4M3 => Loop::of::<Quotient<SHORT>>(),
            _ => Loop::of::<Quotient<ANY>>(),
        };
        let kernel = Self::prepare(recipe, steps);
        Some(Self { encoder: kernel.encoder.with_infinity_as_nan(), ..kernel })
    }
}

/// Whether an f32 scale or a global scale is in the range where no remainder underflows and nothing
/// overflows.
#[inline(always)]
pub(crate) fn is_safe_divisor(scale: f32) -> bool {
    (1e-30..1e30).contains(&scale)
}

pub(crate) fn are_safe_divisors(isa: Isa, scales: &[f32]) -> bool {
    dispatch!(isa, _simd => scales.iter().fold(true, |all, &scale| all & is_safe_divisor(scale)))
}

/// Writes the kernel's third input.
pub(crate) fn invert(isa: Isa, global: f32, scales: &[f32], inverses: &mut [f32]) {
    dispatch!(isa, _simd => inverses.iter_mut().zip(scales).for_each(|(inverse, scale)| *inverse = global / scale));
}
