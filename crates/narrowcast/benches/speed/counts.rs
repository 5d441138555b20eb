//! The hot jobs, run once each for `.ci/instructions`, which counts what `counted` executes.

use narrowcast::DType::{Bf16, E2M1Packed, E4M3, E5M2, F16, F32, F64, I16, I64, U8};
use narrowcast::Rounding::{self, NearestEven};
use narrowcast::{Function, ScaleRule, Scheme};

use crate::job::{self, Job};

const LEN: usize = 1 << 16;
const MATRIX: [usize; 2] = [256, 256];

/// The job called `name`.
fn named(name: &str) -> Option<Job> {
    let cast = |from, to| job::cast(from, to, NearestEven, LEN);
    let multiply = |dtype, scale| job::multiply(dtype, scale, LEN);
    let quantize = |scheme, rule| job::quantize(Bf16, (scheme, rule, NearestEven), MATRIX);
    Some(match name {
        "f32-bf16" => cast(F32, Bf16),
        "f32-f16" => cast(F32, F16),
        "bf16-f32" => cast(Bf16, F32),
        "f16-f32" => cast(F16, F32),
        "bf16-f16" => cast(Bf16, F16),
        "f64-bf16" => cast(F64, Bf16),
        "f32-e4m3" => cast(F32, E4M3),
        "bf16-e4m3" => cast(Bf16, E4M3),
        "e4m3-f32" => cast(E4M3, F32),
        "e4m3-bf16" => cast(E4M3, Bf16),
        "f32-e2m1-packed" => cast(F32, E2M1Packed),
        "f32-bf16-up" => job::cast(F32, Bf16, Rounding::Up, LEN),
        "f32-bf16-stochastic" => job::cast(F32, Bf16, Rounding::Stochastic { seed: 1 }, LEN),
        "f32-bf16-transposed" => job::transposed(F32, Bf16, MATRIX),
        "f32-bf16-loss" => job::measure(F32, Bf16, LEN),
        "multiply-u8" => multiply(U8, 1.0 / 255.0),
        "multiply-i16" => multiply(I16, 1.0 / 32768.0),
        "multiply-f16" => multiply(F16, 0.3),
        "multiply-bf16" => multiply(Bf16, 0.3),
        "multiply-f32" => multiply(F32, 0.3),
        "multiply-number" => job::times_number(LEN),
        "fma-bf16" => job::fma((Bf16, None, Bf16), NearestEven, LEN),
        "fma-stochastic" => job::fma((F32, None, Bf16), Rounding::Stochastic { seed: 1 }, LEN),
        "adamw-bf16" => crate::optim::adamw(LEN),
        "sum-bf16" => job::sums(Bf16, [1, LEN], 1, None),
        "sum-bf16-columns" => job::sums(Bf16, MATRIX, 0, None),
        "vecdot-bf16" => job::sums(Bf16, [256, 384], 1, Some(&[384])),
        "vecdot-f32" => job::sums(F32, [256, 384], 1, Some(&[384])),
        "fake-quantize-mxfp4" => job::fake_quantize(Scheme::Mxfp4, MATRIX),
        "i64-bf16" => cast(I64, Bf16),
        "e4m3-e5m2" => cast(E4M3, E5M2),
        "exp-bf16" => job::math(Function::Exp, Bf16, LEN),
        "quantize-fp8" => quantize(Scheme::Fp8Channel, ScaleRule::Amax),
        "quantize-mxfp4" => quantize(Scheme::Mxfp4, ScaleRule::Even),
        "quantize-nvfp4" => quantize(Scheme::Nvfp4, ScaleRule::Amax),
        "quantize-nvfp4-best" => quantize(Scheme::Nvfp4, ScaleRule::Best),
        "dequantize-fp8" => job::dequantize(Scheme::Fp8Channel, Bf16, MATRIX),
        "dequantize-nvfp4" => job::dequantize(Scheme::Nvfp4, Bf16, MATRIX),
        _ => return None,
    })
}

/// Runs a job twice, so that tables are filled the second time. Returns its number of elements.
pub fn run(name: &str) -> Option<usize> {
    let mut job = named(name)?;
    (job.run)();
    counted(&mut job);
    Some(job.len)
}

#[inline(never)]
fn counted(job: &mut Job) {
    (job.run)();
    std::hint::black_box(());
}
