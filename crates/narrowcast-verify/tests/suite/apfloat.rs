//! The oracle itself, against rustc_apfloat, a port of LLVM's software floats.

use narrowcast::{DType, Overflow, Rounding};
use narrowcast_verify::oracle::{Place, SplitMix64, Value, decode};
use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half, Single};
use rustc_apfloat::{Float, FloatConvert, Round};

use crate::support::{Rng, scaled};

const MODES: [(Rounding, Round); 5] = [
    (Rounding::NearestEven, Round::NearestTiesToEven),
    (Rounding::NearestAway, Round::NearestTiesToAway),
    (Rounding::TowardZero, Round::TowardZero),
    (Rounding::Up, Round::TowardPositive),
    (Rounding::Down, Round::TowardNegative),
];

/// NaNs only have to be NaNs: their bits are narrowcast's own rule.
fn agree<T: Float>(exact: &Value, dtype: DType, theirs: impl Fn(Round) -> T) {
    let place = Place::new(exact, dtype);
    for (rounding, round) in MODES {
        let (ours, theirs) = (place.round(rounding, Overflow::Standard, 0).code, theirs(round));
        // Beyond e4m3's -448, rustc_apfloat 0.2.3 overflows up where it should down, and the reverse.
        let directed = matches!(rounding, Rounding::Up | Rounding::Down);
        if dtype == DType::E4M3 && directed && exact.to_f64() < -448.0 {
            continue;
        }
        let both_nan = theirs.is_nan() && decode(dtype, ours).is_nan();
        assert!(both_nan || theirs.to_bits() == ours.into(), "{exact:?} {dtype} {rounding:?}");
    }
}

fn agree_in<T: Float>(dtype: DType)
where
    Double: FloatConvert<T>,
{
    let mut rng = Rng::new(1);
    for code in rng.ties(DType::F64, dtype) {
        let wide = Double::from_bits(code.into());
        agree(&decode(DType::F64, code), dtype, |round| wide.convert_r(round, &mut false).value);
    }
    for code in rng.ties(DType::I64, dtype) {
        let whole = (code as i64).into();
        agree(&decode(DType::I64, code), dtype, |round| T::from_i128_r(whole, round).value);
    }
    let codes = rng.codes(dtype, 3 * scaled(10_000));
    for &codes in codes.as_chunks::<3>().0 {
        let [a, b, c] = codes.map(|code| decode(dtype, code));
        let [x, y, z] = codes.map(|code| T::from_bits(code.into()));
        agree(&a.plus(&b), dtype, |round| x.add_r(y, round).value);
        agree(&a.minus(&b), dtype, |round| x.sub_r(y, round).value);
        agree(&a.times(&b), dtype, |round| x.mul_r(y, round).value);
        agree(&a.over(&b), dtype, |round| x.div_r(y, round).value);
        agree(&a.times(&b).plus(&c), dtype, |round| x.mul_add_r(y, z, round).value);
    }
}

#[test]
fn the_oracle_rounds_to_floats_as_apfloat_does() {
    agree_in::<Single>(DType::F32);
    agree_in::<Half>(DType::F16);
    agree_in::<BFloat>(DType::Bf16);
    agree_in::<Float8E5M2>(DType::E5M2);
    agree_in::<Float8E4M3FN>(DType::E4M3);
}

#[test]
fn the_oracle_rounds_to_integers_as_apfloat_does() {
    for code in Rng::new(2).ties(DType::F64, DType::I16) {
        let place = Place::new(&decode(DType::F64, code), DType::I16);
        for (rounding, round) in MODES {
            let theirs = Double::from_bits(code.into()).to_i128_r(16, round, &mut false).value;
            let ours = place.round(rounding, Overflow::Saturate, 0).code as i16;
            assert_eq!(i128::from(ours), theirs, "{code:#x} {rounding:?}");
        }
    }
}

#[test]
fn the_oracle_takes_roots_as_the_processor_does() {
    for code in Rng::new(3).codes(DType::F64, scaled(5000)) {
        let (ours, theirs) =
            (decode(DType::F64, code).sqrt().to_f64(), f64::from_bits(code).sqrt());
        assert!(
            ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(),
            "{code:#x}"
        );
    }
}

#[test]
fn splitmix_gives_its_known_first_output() {
    assert_eq!(SplitMix64(0).draw(), 0xe220_a839_7b1d_cdaf);
}
