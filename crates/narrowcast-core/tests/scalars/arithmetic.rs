use narrowcast_core::{Bf16, E2M1, E4M3, F16, Mode, Rounding};

use crate::reference::{Reference, deterministic, random};

/// The code of `a + b`, whose error in f64 is found by ordering the terms.
fn sum(reference: &Reference, a: f64, b: f64, rounding: Rounding) -> u32 {
    let (large, small) = if a.abs() > b.abs() { (a, b) } else { (b, a) };
    let cancels = a + b == 0.0 && a.is_sign_negative() != b.is_sign_negative();
    let sum = if cancels && rounding == Rounding::Down { -0.0 } else { a + b };
    let error = if sum.is_finite() { small - (sum - large) } else { 0.0 };
    reference.round_beside(sum, error, rounding)
}

/// The code of `a / b`, whose error in f64 is found with a fused multiply-add.
fn quotient(reference: &Reference, a: f64, b: f64, rounding: Rounding) -> u32 {
    let error = (-(a / b)).mul_add(b, a) * b;
    reference.round_beside(a / b, if error.is_nan() { 0.0 } else { error }, rounding)
}

#[test]
fn binary_operations_round_once() {
    for_types!(all, |T, reference| {
        for (a, b) in reference.pairs() {
            let (x, y) = (T::from_bits(a as _), T::from_bits(b as _));
            let (a, b) = (reference.value(a), reference.value(b));
            for rounding in deterministic() {
                let mode = Mode::new(rounding);
                let got = [
                    x.add_with(y, mode),
                    x.sub_with(y, mode),
                    x.mul_with(y, mode),
                    x.div_with(y, mode),
                ];
                let expected = [
                    sum(reference, a, b, rounding),
                    sum(reference, a, -b, rounding),
                    reference.round(a * b, rounding),
                    quotient(reference, a, b, rounding),
                ];
                let code = |result: T| u32::from(result.to_bits());
                assert_eq!(got.map(code), expected, "{} {a} {b} {rounding:?}", reference.name);
                if rounding == Rounding::NearestEven {
                    assert_eq!([x + y, x - y, x * y, x / y].map(code), expected, "{a} {b}");
                }
            }
            assert_code!(x % y, reference.nearest(a % b), "{a} % {b}");
        }
    });
}

#[test]
fn mul_add_rounds_once() {
    for_types!(all, |T, reference| {
        let mut random = random(2);
        for (a, b) in reference.pairs() {
            let (x, y) = (T::from_bits(a as _), T::from_bits(b as _));
            let product = reference.value(a) * reference.value(b);
            for c in [random() as u32 % reference.codes().end, reference.nearest(-product)] {
                let z = T::from_bits(c as _);
                for rounding in deterministic() {
                    let expected = sum(reference, product, reference.value(c), rounding);
                    let got = x.mul_add_with(y, z, rounding.into());
                    assert_code!(got, expected, "{x} * {y} + {z} {rounding:?}");
                }
            }
        }
    });
}

#[test]
fn every_square_root_rounds_once() {
    for_types!(all, |T, reference| {
        for (x, value) in values!(T, reference) {
            let root = value.sqrt();
            let error = if root.is_finite() { (-root).mul_add(root, value) } else { 0.0 };
            for rounding in deterministic() {
                let expected = reference.round_beside(root, error, rounding);
                assert_code!(x.sqrt_with(rounding.into()), expected, "sqrt {x} {rounding:?}");
            }
            let stochastic = Mode::new(Rounding::Stochastic { seed: 3 }).offset(x.to_bits().into());
            if !root.is_nan() {
                assert_eq!(x.sqrt_with(stochastic), T::from_f64_with(root, stochastic));
            }
        }
    });
}

#[test]
fn directed_cases() {
    let [toward_zero, up, down] =
        [Rounding::TowardZero, Rounding::Up, Rounding::Down].map(Mode::new);
    let (one, tiny) = (Bf16::ONE, Bf16::from_f32(2f32.powi(-30)));
    assert_code!(one.sub_with(tiny, toward_zero), 0x3f7f, "f32 would give 1");
    assert_code!(one.add_with(Bf16::from_bits(1), up), 0x3f81, "f64 would give 1");
    assert_code!(one.sub_with(one, down), 0x8000, "");
    assert_code!(one.sub_with(one, up), 0, "");
    assert_code!(Bf16::MAX.add_with(Bf16::MAX, toward_zero), 0x7f7f, "");
    assert_code!(Bf16::MAX.mul_with(Bf16::MAX, Mode::DEFAULT.saturating()), 0x7f7f, "");
    assert_code!(one.div_with(Bf16::ZERO, toward_zero), 0x7f80, "an exact infinity");
    assert_code!(Bf16::from_bits(0xffa1) + one, 0x7fc0, "");
    assert_code!(F16::INFINITY - F16::INFINITY, 0x7e00, "");
    // 1.5 * 1.0234375 is a tie, which the smallest addend breaks.
    let (a, b) = (Bf16::from_f32(1.5), Bf16::from_bits(0x3f83));
    assert_code!(a * b, 0x3fc4, "");
    assert_code!(a.mul_add(b, Bf16::from_bits(1)), 0x3fc5, "");
    assert!((E4M3::MAX + E4M3::MAX).is_nan());
    assert_eq!([E2M1::ONE / E2M1::ZERO, E2M1::ZERO / E2M1::ZERO], [6.0, 0.0]);
}

#[test]
fn stochastic_sums_keep_small_terms() {
    let step = Bf16::from_f32(1.0 / 1024.0);
    let mode = Mode::new(Rounding::Stochastic { seed: 1 });
    let raised = (0..80_000).filter(|&i| Bf16::ONE.add_with(step, mode.offset(i)) > 1.0).count();
    assert!((9_600..10_400).contains(&raised), "{raised} is not an eighth");
}

#[test]
#[expect(clippy::op_ref)]
fn operators_take_references_and_f32() {
    let (mut x, y) = (F16::from_f32(7.0), F16::from_f32(2.0));
    assert_eq!([&x + y, x - &y, &x * &y, x / y, x % y, -&x], [9.0, 5.0, 14.0, 3.5, 1.0, -7.0]);
    let mixed: [f32; 4] = [x + 1e-4, 1e-4 - x, &x * &0.1, 1.0 / x];
    assert_eq!(mixed, [7.0 + 1e-4, 1e-4 - 7.0, 7.0 * 0.1, 1.0 / 7.0]);
    assert!(x > 6.999 && 7.001 > x && x != 7.001 && 7.0 == x);
    x += y;
    x -= &y;
    x *= 3.0;
    x /= y;
    x %= &y;
    assert_eq!(x, 0.5);

    let mut total = 1.0f32;
    total -= x;
    assert_eq!(total, 0.5);

    // In f32 this sum would be the tie itself.
    let mut one = F16::ONE;
    one += 2f32.powi(-11).next_up();
    assert_code!(one, 0x3c01, "");
}

#[test]
fn sums_and_products_accumulate_in_f64() {
    assert_eq!(std::iter::repeat_n(Bf16::ONE, 1 << 25).sum::<Bf16>(), 2f32.powi(25));
    assert_eq!([Bf16::MAX, Bf16::MAX, Bf16::MIN].iter().sum::<Bf16>(), Bf16::MAX);
    let [large, small] = [100, -100].map(|power| Bf16::from_f32(2f32.powi(power)));
    assert_eq!([large, large, small, small].iter().product::<Bf16>(), 1.0);
    assert_code!([F16::INFINITY, F16::NEG_INFINITY].into_iter().sum::<F16>(), 0x7e00, "");
    assert_eq!(std::iter::empty::<F16>().product::<F16>(), 1.0);
}
