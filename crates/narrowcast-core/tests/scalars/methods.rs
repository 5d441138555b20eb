use std::num::FpCategory;

use narrowcast_core::{Bf16, E2M1, E4M3, E4M3Fnuz, E8M0};

#[test]
fn every_value_has_its_class_and_sign() {
    for_types!(all, |T, reference| {
        for (x, value) in values!(T, reference) {
            let subnormal = value != 0.0 && value.abs() < T::MIN_POSITIVE.to_f64();
            let class = if subnormal { FpCategory::Subnormal } else { value.classify() };
            assert_eq!(x.classify(), class, "{x}");
            assert_eq!(
                [x.is_nan(), x.is_infinite(), x.is_finite(), x.is_subnormal(), x.is_normal()],
                [
                    value.is_nan(),
                    value.is_infinite(),
                    value.is_finite(),
                    subnormal,
                    class == FpCategory::Normal
                ],
            );
            assert_eq!(x.is_sign_negative(), value.is_sign_negative(), "{x}");
            assert_eq!(x.is_sign_positive(), value.is_sign_positive(), "{x}");
        }
    });
}

#[test]
fn sign_operations_touch_only_the_sign() {
    for_types!(signed, |T, reference| {
        for (x, value) in values!(T, reference) {
            let code = u32::from(x.to_bits());
            let unsigned = reference.nan == Some(code | reference.sign);
            let sign = if unsigned { 0 } else { reference.sign };
            assert_code!(x.abs(), code & !sign, "{x}");
            assert_code!(-x, code ^ sign, "{x}");
            assert_code!(x.copysign(T::NEG_ONE), code | sign, "{x}");
            assert_code!(x.signum(), reference.nearest(value.signum()), "{x}");
        }
    });
}

#[test]
fn order_is_that_of_the_values() {
    for_types!(all, |T, reference| {
        for (a, b) in reference.pairs() {
            let (x, y) = (T::from_bits(a as _), T::from_bits(b as _));
            let (a, b) = (reference.value(a), reference.value(b));
            assert_eq!(x.partial_cmp(&y), a.partial_cmp(&b), "{a} {b}");
            assert_eq!(
                [x == y, x < y, x <= y, x > y, x >= y],
                [a == b, a < b, a <= b, a > b, a >= b]
            );
            if a.is_nan() && b.is_nan() {
                assert!(x.min(y).is_nan() && x.max(y).is_nan());
                assert_eq!(x.total_cmp(&y).is_eq(), x.to_bits() == y.to_bits());
                continue;
            }
            assert_eq!(x.total_cmp(&y), a.total_cmp(&b), "{a} {b}");
            let numbers = [a, b].into_iter().filter(|value| !value.is_nan());
            let least = numbers.clone().min_by(f64::total_cmp).unwrap();
            let greatest = numbers.max_by(f64::total_cmp).unwrap();
            assert_code!(x.min(y), reference.nearest(least), "{a} {b}");
            assert_code!(x.max(y), reference.nearest(greatest), "{a} {b}");
            if b <= 1.0 {
                let clamped = a.clamp(b, 1.0);
                let expected =
                    if a.is_nan() { x.to_bits().into() } else { reference.nearest(clamped) };
                assert_code!(x.clamp(y, T::ONE), expected, "{a} {b}");
            }
        }
    });
}

#[test]
#[should_panic(expected = "min <= max")]
fn clamp_refuses_a_nan_bound() {
    let _ = Bf16::ONE.clamp(Bf16::ZERO, Bf16::NAN);
}

#[test]
fn neighbours_are_the_next_values() {
    use narrowcast_core::Rounding::{Down, Up};
    for_types!(all, |T, reference| {
        for (x, value) in values!(T, reference).filter(|(_, value)| !value.is_nan()) {
            assert_code!(x.next_up(), reference.round(value.next_up(), Up), "{x}");
            assert_code!(x.next_down(), reference.round(value.next_down(), Down), "{x}");
        }
    });
    assert!(Bf16::NAN.next_up().is_nan() && E4M3Fnuz::NAN.next_down().is_nan());
    assert!(E4M3::MAX.next_up().is_nan());
    assert_eq!(E8M0::MIN.next_down(), E8M0::MIN);
}

#[test]
fn unused_high_bits_are_ignored() {
    let (dirty, clean) = (E2M1::from_bits(0xfb), E2M1::from_bits(0x0b));
    assert_eq!((dirty, dirty.to_string()), (clean, "-1.5".to_owned()));
    let results = |x: E2M1| {
        [-x, x.abs(), x + x, x.next_up(), x.min(E2M1::ONE), x.clamp(E2M1::MIN, E2M1::MAX)]
    };
    assert_eq!(results(dirty).map(E2M1::to_bits), results(clean).map(E2M1::to_bits));
}

macro_rules! same_as_f64 {
    ($reference:expr, $x:expr, $value:expr, $arguments:tt $values:tt: $($method:ident)*) => {$(
        let expected = $reference.nearest($value.$method $values);
        assert_code!($x.$method $arguments, expected, "{} of {}", stringify!($method), $x);
    )*};
}

#[test]
fn every_value_gives_what_f64_gives() {
    for_types!([Bf16, F16], |T, reference| {
        for (x, value) in values!(T, reference) {
            same_as_f64!(reference, x, value, () (): floor ceil trunc round round_ties_even fract);
            same_as_f64!(reference, x, value, () (): recip to_degrees to_radians);
            same_as_f64!(reference, x, value, () (): sqrt exp exp2 ln log2 tanh);
        }
        for (a, b) in reference.pairs() {
            let (x, y) = (T::from_bits(a as _), T::from_bits(b as _));
            let (a, b) = (reference.value(a), reference.value(b));
            same_as_f64!(reference, x, a, (y) (b): div_euclid rem_euclid midpoint);
        }
    });
}
