//! Arithmetic on the types that f32 does not hold.

use narrowcast::DType::{self, *};
use narrowcast::{Multiply, Reduce, Scheme};
use narrowcast_verify::oracle::{Operation, Place, decode};

use crate::layouts::random_shape;
use crate::support::{Buffer, Rng, Settings, check_arithmetic, check_fma, ok, scaled};

pub const WIDE: [DType; 5] = [F64, I32, U32, I64, U64];

/// The types of `N - 1` inputs and an output, of which at least one is wide.
fn some_wide<const N: usize>(rng: &mut Rng) -> [DType; N] {
    let mut dtypes = [(); N].map(|()| {
        let choices = rng.pick(&[DType::ALL, &WIDE, &[F64]]);
        rng.pick(choices)
    });
    dtypes[rng.below(N)] = rng.pick(&WIDE);
    dtypes
}

#[test]
fn every_operation_in_every_mode() {
    let mut rng = Rng::new(1);
    for _ in 0..scaled(250) {
        let [a, b, target] = some_wide(&mut rng);
        let [a, b, c] = [a, b, rng.pick(DType::ALL)].map(|x| Buffer::of(x, &rng.codes(x, 140)));
        let (mut dst, settings) = (Buffer::row_major(target, &[140]), Settings::all(target));
        for operation in Operation::PLAIN {
            check_arithmetic(operation, Some(&a), &b, &mut dst, &settings);
        }
        check_fma([&a, &b, &c], &mut dst, &settings);
    }
}

#[test]
fn any_layouts_with_broadcasting_and_in_place() {
    let mut rng = Rng::new(2);
    for round in 0..scaled(300) {
        let dtypes @ [a, b, target] = some_wide(&mut rng);
        let shape = if round < 4 { vec![50, 70] } else { random_shape(&mut rng, &dtypes) };
        let row = &shape[shape.len().saturating_sub(1)..];
        let a = Buffer::random(&mut rng, a, &shape, false).sampled(&mut rng);
        let b = Buffer::random(&mut rng, b, row, false).sampled(&mut rng);
        let mut dst = Buffer::random(&mut rng, target, &shape, true).sampled(&mut rng);
        let (operation, settings) =
            (rng.pick(&Operation::PLAIN), Settings::random(&mut rng, target));
        check_arithmetic(operation, rng.one_in(2).then_some(&a), &b, &mut dst, &[settings]);
    }
}

#[test]
fn a_scale_keeps_its_value() {
    let mut rng = Rng::new(3);
    for round in 0..scaled(300) {
        let (dtypes, scale) = match round % 4 {
            0 => ([Bf16, U8, F32], rng.pick(&[1e50, 1e-50, -1e-42])),
            _ => (some_wide(&mut rng), rng.pick(&[0.1, -1.0 / 255.0, 0.0, 1e300, 5e-324])),
        };
        let [a, b, mut dst] = dtypes.map(|dtype| Buffer::of(dtype, &rng.codes(dtype, 140)));
        let place = |(x, y)| {
            let product = decode(a.dtype, x).times(&decode(b.dtype, y));
            Place::new(&product.times(&decode(F64, f64::to_bits(scale))), dtypes[2])
        };
        let places = Vec::from_iter(a.codes().into_iter().zip(b.codes()).map(place));
        let settings @ Settings { rounding, overflow, .. } = rng.pick(&Settings::all(dst.dtype));
        let job = Multiply::new().scale_f64(scale).rounding(rounding).overflow(overflow);
        dst.expect(
            &settings.expected(&places),
            |_| format!("{settings:?}, {a} times {b} times {scale}"),
            |isa, mut dst| job.clone().isa(isa).run(&a.view(), &b.view(), &mut dst),
        );
    }
}

#[test]
fn quantized_rows_of_any_scheme_against_a_wide_vector() {
    let ones = ok(narrowcast::quantize(&[1f32; 32], Scheme::Q4_0));
    let (mut vector, mut score) = ([0i64; 32], 0i64);
    vector[..2].copy_from_slice(&[i64::MAX, 1 - i64::MAX]);
    ok(Reduce::new().vecdot_quantized(&ones, &vector, &mut score));
    assert_eq!(score, 1);
}

#[test]
fn amax_takes_a_byte_float() {
    assert_eq!(ok(narrowcast::amax(&[1.0, -448.0, 1e9].map(narrowcast::E4M3::from_f32))), 448.0);
}

#[test]
fn the_usual_type_holds_both_operands() {
    let cases =
        [(F64, Bf16, F64), (I64, F16, F16), (I32, U32, I64), (U8, I32, I32), (U64, U8, U64)];
    for (a, b, expected) in cases {
        assert_eq!([ok(DType::promote(a, b)), ok(DType::promote(b, a))], [expected; 2]);
    }
}
