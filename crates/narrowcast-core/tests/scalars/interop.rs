//! The optional features.

#[cfg(feature = "bytemuck")]
#[test]
fn bytemuck_reads_words_as_scalars() {
    assert_eq!(bytemuck::cast::<_, [narrowcast_core::Bf16; 2]>([0x3f80u16, 0xc000]), [1.0, -2.0]);
}

#[cfg(feature = "half")]
#[test]
fn half_conversions_keep_every_bit() {
    use narrowcast_core::{Bf16, F16};
    for bits in 0..=u16::MAX {
        assert_eq!(half::bf16::from(Bf16::from(half::bf16::from_bits(bits))).to_bits(), bits);
        assert_eq!(half::f16::from(F16::from(half::f16::from_bits(bits))).to_bits(), bits);
    }
    assert_eq!((Bf16::from(half::bf16::PI), F16::from(half::f16::PI)), (Bf16::PI, F16::PI));
}

#[cfg(feature = "serde")]
#[test]
fn serde_writes_codes_or_numbers() {
    use narrowcast_core::{Bf16, E4M3};

    #[derive(serde::Serialize, serde::Deserialize)]
    struct Record {
        code: Bf16,
        #[serde(serialize_with = "E4M3::serialize_as_f32")]
        #[serde(deserialize_with = "E4M3::deserialize_from_f32")]
        number: E4M3,
    }
    let record: Record = serde_json::from_str(r#"{"code":32672,"number":0.3}"#).unwrap();
    assert_eq!((record.code.to_bits(), record.number.to_bits()), (0x7fa0, 0x2a));
    assert_eq!(serde_json::to_string(&record).unwrap(), r#"{"code":32672,"number":0.3125}"#);
    assert!(serde_json::from_str::<Bf16>("1.5").is_err());
}

#[cfg(feature = "num-traits")]
mod traits {
    use narrowcast_core::{Bf16, F16};
    use num_traits::{AsPrimitive, Float, FromPrimitive, Num, NumCast, ToPrimitive};

    fn everything<T: Float>(x: T) -> [T; 33] {
        let two = T::one() + T::one();
        [
            x.sin(),
            x.cos(),
            x.tan(),
            x.asin(),
            x.acos(),
            x.atan(),
            x.atan2(two),
            x.sinh(),
            x.cosh(),
            x.tanh(),
            x.asinh(),
            x.acosh(),
            x.atanh(),
            x.exp(),
            x.exp2(),
            x.exp_m1(),
            x.ln(),
            x.ln_1p(),
            x.log2(),
            x.log10(),
            x.log(two),
            x.sqrt(),
            x.cbrt(),
            x.hypot(two),
            x.powi(3),
            two.powf(x),
            x.abs_sub(two),
            x.sin_cos().1,
            x.mul_add(two, T::one()),
            x.floor(),
            x.round(),
            x.recip(),
            x.max(two),
        ]
    }

    #[test]
    fn float_gives_what_f64_gives() {
        for_types!([Bf16, F16], |T, reference| {
            for (x, value) in values!(T, reference) {
                let expected = everything(value).map(|result| reference.nearest(result));
                assert_eq!(everything(x).map(|result| result.to_bits() as u32), expected, "{x}");
                let (significand, exponent, sign) = x.integer_decode();
                let decoded = significand as f64 * 2f64.powi(exponent.into()) * sign as f64;
                assert!(decoded == value || !value.is_finite(), "{x}");
            }
        });
    }

    #[test]
    fn casts_follow_the_traits_and_round_once() {
        let x = F16::from_f32(-2.75);
        assert_eq!((ToPrimitive::to_i8(&x), ToPrimitive::to_u8(&x)), (Some(-2), None));
        assert_eq!(AsPrimitive::<i32>::as_(x), -2);
        // One above a tie, by less than f64 can hold.
        let above_tie = (257u64 << 55) + 1;
        assert_code!(<Bf16 as NumCast>::from(above_tie).unwrap(), 0x5f01, "");
        assert_code!(Bf16::from_i128(-(257 << 100) - 1).unwrap(), 0xf581, "");
        assert_code!(AsPrimitive::<Bf16>::as_(above_tie), 0x5f01, "");
        assert_code!(F16::from_str_radix("2049.00000000000000000001", 10).unwrap(), 0x6801, "");
        assert_eq!(F16::from_str_radix("10.8", 16).unwrap(), 16.5);
        assert!(F16::from_str_radix("z", 10).is_err());
    }
}
