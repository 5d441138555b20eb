//! Stages so simple that the compiler vectorises a plain loop for each instruction set.

use bytemuck::{Pod, pod_read_unaligned};
use narrowcast_core::raw::IntegerEncoder;
use narrowcast_core::{Format, Overflow};

use super::Spec;
use super::stage::{Io, Stage};
use crate::dtype::DType;
use crate::simd::dispatch;

/// Applies `function` to each element of the first input and of `second`.
#[inline(always)]
pub(super) fn zip<A: Pod, B: Pod, R: Pod>(io: Io<'_>, second: &[u8], function: impl Fn(A, B) -> R) {
    let outputs =
        io.output.into_bytes()[..io.count * size_of::<R>()].chunks_exact_mut(size_of::<R>());
    let inputs = io.inputs[0].chunks_exact(size_of::<A>()).zip(second.chunks_exact(size_of::<B>()));
    for (output, (a, b)) in outputs.zip(inputs) {
        let result = function(pod_read_unaligned(a), pod_read_unaligned(b));
        output.copy_from_slice(bytemuck::bytes_of(&result));
    }
}

/// Applies `function` to each element.
pub(super) fn map<A: Pod, R: Pod>(spec: &Spec, io: Io<'_>, function: impl Fn(A) -> R) {
    let unused = io.inputs[0];
    dispatch!(spec.isa, _simd => zip(io, unused, #[inline(always)] move |a, _: A| function(a)));
}

pub(super) fn stage(source: DType, output_bits: u32, run: fn(DType, &Spec, Io<'_>)) -> Stage {
    Stage { run, source, output_bits: output_bits as usize }
}

/// From a 32-bit integer to f64, which is exact.
pub(super) fn to_f64(source: DType) -> Stage {
    stage(source, 64, |source, spec, io| match source {
        DType::U32 => map(spec, io, |value: u32| f64::from(value)),
        _ => map(spec, io, |value: i32| f64::from(value)),
    })
}

/// From f64 to itself, which leaves only infinity and NaN to see to.
pub(super) fn f64_to_f64() -> Stage {
    stage(DType::F64, 64, |_, spec, io| {
        let limit = f64::from_bits(spec.encoder.infinite_limit);
        map(
            spec,
            io,
            #[inline(always)]
            move |value: f64| {
                let quiet = f64::from_bits(value.to_bits() | Format::F64.nan_code());
                let limited = if value.is_infinite() { limit.copysign(value) } else { value };
                if value.is_nan() { quiet } else { limited }
            },
        );
    })
}

/// From an integer to the target integer's codes in 64 bits each.
pub(super) fn encode_integer(source: DType) -> Stage {
    fn fit<T: Pod + Into<i128>>(source: DType, spec: &Spec, io: Io<'_>) {
        let (target, wrap, signed) =
            (spec.target, spec.overflow == Overflow::Wrap, source.is_signed());
        let encoder = IntegerEncoder::new(target.bits(), target.is_signed(), spec.rounding, wrap);
        map(
            spec,
            io,
            #[inline(always)]
            move |value: T| {
                let bits = value.into() as i64;
                let negative = signed & (bits < 0);
                let magnitude = if negative { bits.wrapping_neg() } else { bits } as u64;
                encoder.encode_integer(negative, magnitude).code
            },
        );
    }
    let run = match source {
        DType::U8 => fit::<u8>,
        DType::I8 => fit::<i8>,
        DType::U16 => fit::<u16>,
        DType::I16 => fit::<i16>,
        DType::U32 => fit::<u32>,
        DType::I32 => fit::<i32>,
        _ => fit::<u64>,
    };
    stage(source, 64, run)
}

/// From codes in 64 bits each to codes of `bits` bits.
pub(super) fn truncate(bits: u32) -> Stage {
    stage(DType::U64, bits, |_, spec, io| match spec.target.unit() {
        1 => map(spec, io, |code: u64| code as u8),
        2 => map(spec, io, |code: u64| code as u16),
        _ => map(spec, io, |code: u64| code as u32),
    })
}
