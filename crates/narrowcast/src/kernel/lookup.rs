//! Functions of one element: by table for the 16-bit formats, and by bit tests for the rest.

use bytemuck::Pod;
use fearless_simd::prelude::*;

use super::Spec;
use super::stage::{Io, Kernel, Stage, Widths};
use super::wide::{map, stage};
use crate::dtype::DType;
use crate::simd::{Output, each, look_up};

/// One entry for each 16-bit code.
pub(crate) const TABLE_LEN: usize = 1 << 16;

/// A function of 16-bit codes.
#[derive(Clone, Copy)]
pub(crate) enum Table {
    Filled(&'static [u16; TABLE_LEN]),
    /// For so few elements that filling the table would take longer.
    Unfilled(fn(u16) -> u16),
}

#[derive(Clone, Copy)]
struct LookUp(&'static [u16; TABLE_LEN]);

impl Kernel for LookUp {
    const WIDTHS: Widths = Widths::new([16, 0], false, 16);
    const STEP: usize = 2;

    fn new(_: DType, spec: &Spec) -> Self {
        match spec.table {
            Table::Filled(table) => Self(table),
            Table::Unfilled(_) => unreachable!("this kernel is chosen for a filled table"),
        }
    }

    #[cfg_attr(optimized, inline(always))]
    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], _: &[u8], output: Output<'_>) {
        let len = S::u8s::LEN;
        output.store(simd, each!(i in 4 => look_up(simd, self.0, &inputs[0][i * len..][..len])));
    }
}

pub(super) fn function(dtype: DType, table: Table) -> Stage {
    match table {
        Table::Filled(_) => Stage::new::<LookUp>(dtype),
        Table::Unfilled(_) => stage(dtype, 16, |_, spec, io| {
            if let Table::Unfilled(function) = spec.table {
                map(spec, io, function);
            }
        }),
    }
}

/// The unsigned integers that hold codes.
trait Code: Pod + Ord + std::ops::BitAnd<Output = Self> {}
impl<T: Pod + Ord + std::ops::BitAnd<Output = T>> Code for T {}

fn low<T: Code>(bits: u64) -> T {
    bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<T>()])
}

macro_rules! by_width {
    ($function:ident, $dtype:expr) => {
        match $dtype.unit() {
            1 => $function::<u8>,
            2 => $function::<u16>,
            4 => $function::<u32>,
            _ => $function::<u64>,
        }
    };
}

/// Clears the sign bit, unless that bit alone is NaN.
pub(super) fn abs(dtype: DType) -> Stage {
    fn run<T: Code>(_: DType, spec: &Spec, io: Io<'_>) {
        let format = spec.encoder.format;
        let lone_nan = if format.is_nan(format.sign_mask()) { format.sign_mask() } else { 0 };
        let (mask, kept) = (low::<T>(format.magnitude_mask()), low::<T>(lone_nan));
        map(
            spec,
            io,
            #[inline(always)]
            move |code: T| if code == kept { code } else { code & mask },
        );
    }
    stage(dtype, 8 * dtype.unit() as u32, by_width!(run, dtype))
}

pub(super) fn is_nan(dtype: DType) -> Stage {
    fn run<T: Code>(source: DType, spec: &Spec, io: Io<'_>) {
        let Some(format) = source.format() else { return };
        let (mask, first, last) = if format.is_nan(format.sign_mask()) {
            (u64::MAX, format.sign_mask(), format.sign_mask())
        } else {
            (format.magnitude_mask(), format.max_code() + 1 + u64::from(format.has_infinity()), !0)
        };
        let [mask, first, last] = [mask, first, last].map(low::<T>);
        map(
            spec,
            io,
            #[inline(always)]
            move |code: T| u8::from((code & mask >= first) & (code <= last)),
        );
    }
    stage(dtype, 8, by_width!(run, dtype))
}

/// The bytes as they are.
pub(super) fn copy(dtype: DType) -> Stage {
    stage(dtype, dtype.bits(), |dtype, _, io| {
        let len = dtype.bytes(io.count);
        io.output.into_bytes()[..len].copy_from_slice(&io.inputs[0][..len]);
    })
}
