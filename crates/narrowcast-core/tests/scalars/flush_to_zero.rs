//! What changes when a library in the process has told the processor to flush subnormals.
#![allow(unsafe_code)]

use std::arch::asm;
use std::hint::black_box;

use narrowcast_core::{Bf16, Mode, Rounding};

/// Switches flushing of subnormal inputs and results on or off, for this thread.
fn toggle_flushing() {
    // SAFETY: only the flushing bits change. The compiler assumes that they do not, so callers keep
    // it from moving or folding their arithmetic.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!("stmxcsr [{0}]", "xor dword ptr [{0}], 0x8040", "ldmxcsr [{0}]", in(reg) &mut 0u32);
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!("mrs {0}, fpcr", "eor {0}, {0}, #0x1000000", "msr fpcr, {0}", out(reg) _);
    }
}

/// The results of `run` without and with flushing.
fn both_ways<R>(run: &dyn Fn() -> R) -> (R, R) {
    let normal = black_box(run)();
    toggle_flushing();
    let flushed = black_box(run)();
    toggle_flushing();
    (normal, flushed)
}

#[test]
fn conversions_methods_and_text_do_not_change() {
    for_types!(all, |T, reference| {
        let (normal, flushed) = both_ways(&|| {
            let results = |(a, b): (u32, u32)| {
                let (x, y) = (T::from_bits(a as _), T::from_bits(b as _));
                let (single, double) = (f32::from_bits(a << 15 | b), f64::from_bits(a.into()));
                let up = Mode::new(Rounding::Up);
                let scalars = [
                    [
                        T::from_f32(single),
                        T::from_f32_with(single, up),
                        T::from_f64_with(double, up),
                    ],
                    [x.add_with(y, up), x.sub_with(y, up), x.mul_with(y, up)],
                    [x.div_with(y, up), x.mul_add(y, y), x.sqrt()],
                    [x.max(y), [x, y].iter().sum(), [x, y].iter().product()],
                ];
                let codes = scalars.map(|row| row.map(T::to_bits));
                (
                    codes,
                    x.to_f32().to_bits(),
                    x.to_f64().to_bits(),
                    x.to_i8_with(up),
                    x.partial_cmp(&y),
                )
            };
            let text = (0..256).map(|code| T::from_bits(code as _).to_string());
            let text: Vec<_> =
                text.map(|text| (text.parse::<T>().unwrap().to_bits(), text)).collect();
            (reference.pairs().into_iter().map(results).collect::<Vec<_>>(), text)
        });
        assert!(normal == flushed, "{}", reference.name);
    });
    for_types!([Bf16, F16], |T, reference| {
        let functions = [T::exp, T::exp2, T::ln, T::log2, T::tanh, T::ceil, T::fract, T::recip];
        let results = |code| functions.map(|function| function(T::from_bits(code as _)).to_bits());
        let (normal, flushed) = both_ways(&|| reference.codes().map(results).collect::<Vec<_>>());
        assert!(normal == flushed, "{}", reference.name);
    });
}

#[test]
fn operators_change_only_for_subnormal_bf16() {
    for_types!(all, |T, reference| {
        let pairs = reference.pairs();
        let operands = |&(a, b): &(u32, u32)| [a, b].map(|code| T::from_bits(code as _));
        let results = |[x, y]: [T; 2]| [x + y, x - y, x * y, x / y, x % y];
        let (normal, flushed) =
            both_ways(&|| pairs.iter().map(operands).map(results).collect::<Vec<_>>());
        for ((pair, normal), flushed) in pairs.iter().zip(normal).zip(flushed) {
            let [x, y] = operands(pair);
            for (normal, flushed) in normal.into_iter().zip(flushed) {
                let tiny = normal.to_f64().abs() <= T::MIN_POSITIVE.to_f64();
                let exempt =
                    reference.name == "Bf16" && (x.is_subnormal() || y.is_subnormal() || tiny);
                assert!(exempt || normal.to_bits() == flushed.to_bits(), "{x} {y}: {flushed}");
            }
        }
    });
    let quarter = || black_box(Bf16::MIN_POSITIVE) / black_box(Bf16::from_f32(4.0));
    assert_eq!(both_ways(&|| quarter().to_bits()), (0x20, 0), "flushing was not on");
}
