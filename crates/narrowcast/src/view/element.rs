//! One element of any type: its bits in memory, and their value.
#![allow(unsafe_code)]

use narrowcast_core::raw::{Bias, IntegerEncoder, Noise, integer_to_f64};
use narrowcast_core::{Format, Mode, Overflow, Rounding};

use crate::dtype::DType;

/// # Safety
///
/// `offset` from `base` is a readable element of `dtype`.
#[inline(never)]
pub(super) unsafe fn read_code(base: *const u8, offset: usize, dtype: DType, swapped: bool) -> u64 {
    // SAFETY: each read has the element's size.
    let code = unsafe {
        match dtype.bits() {
            4 => u64::from(base.add(offset / 2).read() >> (4 * (offset % 2)) & 0xf),
            8 => base.add(offset).read().into(),
            16 => base.add(offset).cast::<u16>().read_unaligned().into(),
            32 => base.add(offset).cast::<u32>().read_unaligned().into(),
            _ => base.add(offset).cast::<u64>().read_unaligned(),
        }
    };
    if swapped { code.swap_bytes() >> (64 - dtype.bits()) } else { code }
}

/// # Safety
///
/// `offset` from `base` is a writable element of `dtype`.
#[inline(never)]
pub(super) unsafe fn write_code(
    base: *mut u8,
    offset: usize,
    dtype: DType,
    swapped: bool,
    code: u64,
) {
    let code = if swapped { code.swap_bytes() >> (64 - dtype.bits()) } else { code };
    // SAFETY: each write has the element's size. A packed view owns both halves of its bytes.
    unsafe {
        match dtype.bits() {
            4 => {
                let (byte, shift) = (base.add(offset / 2), 4 * (offset % 2));
                byte.write(byte.read() & (0xf0 >> shift) | (code as u8) << shift);
            }
            8 => base.add(offset).write(code as u8),
            16 => base.add(offset).cast::<u16>().write_unaligned(code as u16),
            32 => base.add(offset).cast::<u32>().write_unaligned(code as u32),
            _ => base.add(offset).cast::<u64>().write_unaligned(code),
        }
    }
}

/// The bits of an f32, with a NaN made quiet.
#[inline]
pub(super) fn quiet(bits: u32) -> u32 {
    if Format::F32.is_nan(bits.into()) { bits | Format::F32.nan_code() as u32 } else { bits }
}

/// The value of an integer's bits.
pub(super) fn integer(dtype: DType, code: u64) -> i128 {
    let unused = 128 - dtype.bits();
    if dtype.is_signed() { i128::from(code) << unused >> unused } else { code.into() }
}

/// The value of an element's bits. Only a 64-bit integer can need `rounding`.
#[inline(never)]
pub(super) fn decode(dtype: DType, code: u64, rounding: Rounding) -> f64 {
    match dtype.format() {
        Some(format) => format.decode(code),
        None => {
            let value = integer(dtype, code);
            integer_to_f64(value < 0, value.unsigned_abs() as u64, Bias::new(rounding), 0)
        }
    }
}

#[inline(never)]
pub(super) fn encode(
    dtype: DType,
    value: f64,
    rounding: Rounding,
    overflow: Overflow,
    index: u64,
) -> u64 {
    let Some(format) = dtype.format() else {
        let noise = match rounding {
            Rounding::Stochastic { seed } => Noise::new(seed).at(index),
            _ => 0,
        };
        let wrap = overflow == Overflow::Wrap;
        return IntegerEncoder::new(dtype.bits(), dtype.is_signed(), rounding, wrap)
            .encode(value, noise)
            .code;
    };
    let mode = Mode::new(rounding).offset(index);
    format.encode(value, if overflow == Overflow::Saturate { mode.saturating() } else { mode })
}
