//! The derived constants against the figures in IEEE 754, the OCP specifications and ml_dtypes.

use narrowcast_core::{Bf16, E4M3, E4M3Fnuz, E5M2, E8M0, F16};

#[test]
fn every_type_has_its_known_limits() {
    for_types!(signed, |T, reference| {
        let two = |power| 2f64.powi(power);
        let (widths, max, normal, subnormal) = match reference.name {
            "Bf16" => ([16, 8, 7], 3.3895313892515355e38, two(-126), two(-133)),
            "F16" => ([16, 5, 10], 65504.0, two(-14), two(-24)),
            "E4M3" => ([8, 4, 3], 448.0, two(-6), two(-9)),
            "E5M2" => ([8, 5, 2], 57344.0, two(-14), two(-16)),
            "E4M3Fnuz" => ([8, 4, 3], 240.0, two(-7), two(-10)),
            "E5M2Fnuz" => ([8, 5, 2], 57344.0, two(-15), two(-17)),
            "E2M3" => ([6, 2, 3], 7.5, 1.0, 0.125),
            "E3M2" => ([6, 3, 2], 28.0, 0.25, 0.0625),
            _ => ([4, 2, 1], 6.0, 1.0, 0.5),
        };
        assert_eq!([T::BITS, T::EXPONENT_BITS, T::FRACTION_BITS], widths);
        assert_eq!(
            [T::MAX, T::MIN, T::MIN_POSITIVE, T::MIN_POSITIVE_SUBNORMAL, T::MAX_SUBNORMAL]
                .map(f64::from),
            [max, -max, normal, subnormal, normal - subnormal]
        );
        assert_eq!(T::EPSILON.to_f64(), subnormal / normal);
        assert_eq!([T::ZERO, T::ROUND_ERROR, T::ONE, T::NEG_ONE], [0.0, 0.5, 1.0, -1.0]);
    });
    let limits = [E8M0::MAX, E8M0::MIN, E8M0::MIN_POSITIVE, E8M0::ONE, E8M0::EPSILON, E8M0::NAN];
    assert_eq!(limits.map(E8M0::to_bits), [0xfe, 0, 0, 0x7f, 0x7f, 0xff]);
}

#[test]
fn special_values_have_their_known_codes() {
    macro_rules! codes {
        ($t:ty) => {
            [<$t>::INFINITY, <$t>::NEG_INFINITY, <$t>::NAN, <$t>::SIGNALING_NAN, <$t>::NEG_ZERO]
                .map(<$t>::to_bits)
        };
    }
    assert_eq!(codes!(Bf16), [0x7f80, 0xff80, 0x7fc0, 0x7fa0, 0x8000]);
    assert_eq!(codes!(F16), [0x7c00, 0xfc00, 0x7e00, 0x7d00, 0x8000]);
    assert_eq!(codes!(E5M2), [0x7c, 0xfc, 0x7e, 0x7d, 0x80]);
    assert_eq!([E4M3::NAN.to_bits(), E4M3Fnuz::NAN.to_bits()], [0x7f, 0x80]);
    assert_eq!([Bf16::PI.to_bits(), F16::PI.to_bits()], [0x4049, 0x4248]);
}

#[test]
fn digits_and_exponents_count_as_f32_does() {
    macro_rules! counts {
        ($t:ty) => {
            (
                [<$t>::MANTISSA_DIGITS, <$t>::DIGITS],
                [<$t>::MIN_EXP, <$t>::MAX_EXP, <$t>::MIN_10_EXP, <$t>::MAX_10_EXP],
            )
        };
    }
    assert_eq!(counts!(Bf16), ([8, 2], counts!(f32).1));
    assert_eq!(counts!(F16), ([11, 3], [-13, 16, -4, 4]));
    assert_eq!(counts!(E4M3), ([4, 0], [-5, 9, -1, 2]));
}
