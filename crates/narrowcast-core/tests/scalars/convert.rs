use narrowcast_core::{Bf16, F16, Format, Mode, Rounding};

use crate::reference::{deterministic, modes, random};

#[test]
fn every_code_widens_exactly() {
    for_types!(all, |T, reference| {
        for (x, value) in values!(T, reference) {
            let context = (reference.name, x.to_bits());
            if value.is_nan() {
                assert_eq!(x.to_f32().to_bits() & 0x7fc0_0000, 0x7fc0_0000, "{context:x?}");
                assert_eq!(x.to_f32().is_sign_negative(), value.is_sign_negative(), "{context:x?}");
                let through_f32 = Format::F32.decode(x.to_f32().to_bits().into());
                assert_eq!(x.to_f64().to_bits(), through_f32.to_bits(), "{context:x?}");
            } else {
                assert_eq!(f64::from(x).to_bits(), value.to_bits(), "{context:x?}");
                assert_eq!(f32::from(x).to_bits(), (value as f32).to_bits(), "{context:x?}");
            }
        }
    });
}

#[test]
fn every_boundary_and_its_neighbours_round_once() {
    for_types!(all, |T, reference| {
        let extremes = [0.0, f64::MAX, f64::MIN, f32::MAX.into(), f32::MIN.into()];
        for point in reference.boundaries().chain(extremes) {
            let single = point as f32;
            for rounding in deterministic() {
                let mode = Mode::new(rounding);
                for x in [point.next_down(), point, point.next_up()] {
                    let expected = reference.round(x, rounding);
                    assert_code!(T::from_f64_with(x, mode), expected, "{x:e} {mode:?}");
                }
                for x in [single.next_down(), single, single.next_up()] {
                    let expected = reference.round(x.into(), rounding);
                    assert_code!(T::from_f32_with(x, mode), expected, "{x:e} {mode:?}");
                }
            }
        }
    });
}

/// This covers what the reference lacks: NaN payloads, saturation and random bits.
#[test]
fn the_shortcuts_agree_with_the_codec() {
    for_types!(all, |T, _| {
        let mut random = random(1);
        for upper in 0..1u32 << 16 {
            for lower in [0, random() as u32 >> 16] {
                let single = f32::from_bits(upper << 16 | lower);
                let double = Format::F32.decode(single.to_bits().into());
                for mode in modes(random()) {
                    let expected = T::FORMAT.encode(double, mode) as u32;
                    assert_code!(T::from_f32_with(single, mode), expected, "{single:e} {mode:?}");
                    assert_code!(T::from_f64_with(double, mode), expected, "{double:e} {mode:?}");
                }
            }
        }
    });
}

#[test]
fn a_nan_keeps_its_sign_and_leading_payload_and_becomes_quiet() {
    assert_code!(Bf16::from_f32(f32::from_bits(0xff80_0001)), 0xffc0, "");
    assert_code!(Bf16::from_f64(f64::from_bits(0x7ff2_2000_0000_0000)), 0x7fd1, "");
    assert_code!(F16::from_f32(f32::from_bits(0x7f82_2000)), 0x7e11, "");
    assert_code!(Bf16::from_bits(0xff81).to_f16(), 0xfe08, "");
    assert_code!(F16::from_bits(0x7c09).to_bf16(), 0x7fc1, "");
    assert_code!(Bf16::from_f32_upper_bits(f32::from_bits(0x7f81_ffff)), 0x7f81, "");
}

#[test]
fn the_sixteen_bit_types_convert_to_each_other() {
    macro_rules! check {
        ($source:ident, $target:ident, $to:ident, $from:ident) => {
            let target = crate::reference::Reference::new(stringify!($target));
            for_types!([$source], |T, source| {
                for (x, value) in values!(T, source).filter(|(_, value)| !value.is_nan()) {
                    for rounding in deterministic() {
                        let expected = target.round(value, rounding);
                        assert_code!(x.$to(rounding.into()), expected, "{x} {rounding:?}");
                        assert_code!($target::$from(x, rounding.into()), expected, "{x}");
                    }
                }
            });
        };
    }
    check!(Bf16, F16, to_f16_with, from_bf16_with);
    check!(F16, Bf16, to_bf16_with, from_f16_with);
}

#[test]
fn from_loses_nothing() {
    let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    for_types!([E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, E2M3, E3M2, E2M1], |T, reference| {
        for (x, value) in values!(T, reference) {
            assert!(same(Bf16::from(x).into(), value) && same(F16::from(x).into(), value), "{x}");
        }
    });
    for_types!([E8M0], |T, reference| {
        assert!(values!(T, reference).all(|(x, value)| same(Bf16::from(x).into(), value)));
    });
    for_types!([Bf16, F16], |T, _| {
        assert!((0..=u8::MAX).all(|n| T::from(n) == f32::from(n)));
        assert!((i8::MIN..=i8::MAX).all(|n| T::from(n) == f32::from(n)));
        assert_eq!([T::from(false), T::from(true)], [0.0, 1.0]);
    });
}

#[test]
fn integers_round_once() {
    for_types!(all, |T, reference| {
        let near = reference.boundaries().filter(|point| (1.0..2e19).contains(&point.abs()));
        let near = near.flat_map(|point| [-1, 0, 1].map(|step| point as i128 + step));
        let ends = [i64::MIN.into(), i64::MAX.into(), u64::MAX.into(), i32::MIN.into()];
        for n in near.chain(ends).chain(-300..300) {
            let error = (n - n as f64 as i128) as f64;
            for rounding in deterministic() {
                let expected = reference.round_beside(n as f64, error, rounding);
                macro_rules! check {
                    ($from:ident) => {
                        if let Ok(n) = n.try_into() {
                            assert_code!(
                                T::$from(n, rounding.into()),
                                expected,
                                "{n} {rounding:?}"
                            );
                        }
                    };
                }
                check!(from_u8_with);
                check!(from_i8_with);
                check!(from_u16_with);
                check!(from_i16_with);
                check!(from_u32_with);
                check!(from_i32_with);
                check!(from_u64_with);
                check!(from_i64_with);
            }
        }
    });
}

macro_rules! check_integers {
    ($x:expr, $whole:expr, $mode:expr; $($int:ty: $with:ident $wrapping:ident),*) => {$(
        assert_eq!($x.$with($mode), $whole as $int, "{} {:?}", $x, $mode);
        let low_bits = ($whole % 2f64.powi(64)) as i128 as $int;
        let wrapped = if $whole.is_finite() { low_bits } else { $whole as $int };
        assert_eq!($x.$wrapping($mode), wrapped, "{} {:?}", $x, $mode);
    )*};
}

#[test]
fn every_value_becomes_the_right_integer() {
    for_types!([Bf16, F16, E4M3, E8M0], |T, reference| {
        for (x, value) in values!(T, reference) {
            for rounding in deterministic() {
                let whole = match rounding {
                    Rounding::NearestEven => value.round_ties_even(),
                    Rounding::NearestAway => value.round(),
                    Rounding::TowardZero => value.trunc(),
                    Rounding::Up => value.ceil(),
                    Rounding::Odd if value.floor() % 2.0 == 0.0 => value.ceil(),
                    _ => value.floor(),
                };
                check_integers!(x, whole, Mode::new(rounding);
                    u8: to_u8_with to_u8_wrapping_with, i8: to_i8_with to_i8_wrapping_with,
                    u16: to_u16_with to_u16_wrapping_with, i16: to_i16_with to_i16_wrapping_with,
                    u32: to_u32_with to_u32_wrapping_with, i32: to_i32_with to_i32_wrapping_with,
                    u64: to_u64_with to_u64_wrapping_with, i64: to_i64_with to_i64_wrapping_with);
            }
            assert_eq!(x.to_i32(), value.round_ties_even() as i32);
        }
    });
}

#[test]
fn conversions_are_const() {
    const VALUES: [Bf16; 3] = [Bf16::from_f64(2.5), Bf16::from_u64(3), F16::ONE.to_bf16()];
    const WHOLE: i8 = VALUES[0].to_i8();
    assert_eq!((VALUES.map(f32::from), WHOLE), ([2.5, 3.0, 1.0], 2));
    assert_eq!(Bf16::ONE.to_be_bytes(), [0x3f, 0x80]);
    assert_eq!(Bf16::from_le_bytes([0x80, 0x3f]), 1.0);
}
