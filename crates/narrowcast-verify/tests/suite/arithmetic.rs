//! Bulk add, subtract, multiply and divide against exact arithmetic.

use narrowcast::DType::{self, *};
use narrowcast::{Arithmetic, Multiply, Operator, Rounding};
use narrowcast_verify::oracle::{Operation, decode, float, nearest};

use crate::support::{Buffer, Rng, Settings, check_arithmetic, edges, ok, operand_types, scaled};

const SCALES: [f32; 14] = [
    1.0 / 255.0,
    0.5,
    1.0 / 256.0,
    1.0 / 32768.0,
    0.3,
    -0.7,
    3.0,
    1e6,
    0.0,
    -0.0,
    -1.0,
    1e-41,
    1e30,
    f32::MAX,
];

fn check(
    operation: Operation,
    [a, b, output]: [DType; 3],
    pairs: &[(u64, u64)],
    settings: &[Settings],
) {
    let (xs, ys): (Vec<u64>, Vec<u64>) = pairs.iter().copied().unzip();
    let mut dst = Buffer::row_major(output, &[pairs.len()]);
    check_arithmetic(operation, Some(&Buffer::of(a, &xs)), &Buffer::of(b, &ys), &mut dst, settings);
}

fn product(xs: &[u64], ys: &[u64]) -> Vec<(u64, u64)> {
    xs.iter().flat_map(|&x| ys.iter().map(move |&y| (x, y))).collect()
}

fn random_pairs(rng: &mut Rng, a: DType, b: DType, count: usize) -> Vec<(u64, u64)> {
    rng.codes(a, count).into_iter().zip(rng.codes(b, count)).collect()
}

fn with_scales(scales: &[f32]) -> impl Iterator<Item = Operation> {
    Operation::PLAIN.into_iter().chain(scales.iter().map(|&scale| Operation::Multiply(scale)))
}

#[test]
fn all_pairs_of_bytes() {
    let mut rng = Rng::new(1);
    let bytes: Vec<u64> = (0..256).collect();
    let pairs = rng.thinned(product(&bytes, &bytes));
    for operation in with_scales(&SCALES) {
        check(operation, [U8; 3], &pairs, &Settings::all(U8));
    }
    for dtypes in [[U8, U8, I16], [I8; 3], [U8, I8, I16], [U8, U8, Bf16], [E4M3; 3], [E5M2; 3]] {
        for operation in with_scales(&SCALES[..1]) {
            check(operation, dtypes, &pairs, &Settings::all(dtypes[2]));
        }
    }
}

#[test]
fn every_mix_of_types() {
    let mut rng = Rng::new(2);
    let types = operand_types();
    for (a, b) in types.iter().flat_map(|&a| types.iter().map(move |&b| (a, b))) {
        let pairs = random_pairs(&mut rng, a, b, 140);
        let scale = [rng.pick(&SCALES)];
        let jobs = types.iter().flat_map(|&output| with_scales(&scale).map(move |op| (output, op)));
        for (output, operation) in rng.thinned(jobs) {
            let settings = [(); 4].map(|()| rng.pick(&Settings::all(output)));
            check(operation, [a, b, output], &pairs, &settings);
        }
    }
}

#[test]
fn wide_operands_in_every_mode() {
    let mut rng = Rng::new(3);
    let same = [U16, I16, F16, Bf16, F32].map(|dtype| [dtype; 3]);
    let mixed = [
        [I16, I16, F32],
        [U16, U16, F16],
        [F32, F32, Bf16],
        [F32, F32, F16],
        [F32, F32, I16],
        [F32, U16, U8],
        [Bf16, F16, F32],
        [Bf16, Bf16, U16],
        [F32, F32, E4M3],
        [F32, E8M0, E8M0],
    ];
    for dtypes @ [a, b, output] in same.into_iter().chain(mixed) {
        for operation in with_scales(&SCALES) {
            let mut pairs = rng.thinned(product(&edges(a), &edges(b)));
            pairs.extend(random_pairs(&mut rng, a, b, scaled(3000)));
            check(operation, dtypes, &pairs, &Settings::all(output));
        }
    }
}

/// The second operand is chosen so that the result all but meets a value or a tie of the output,
/// where rounding first to f32 or to f64 goes wrong.
#[test]
fn results_beside_ties() {
    let mut rng = Rng::new(4);
    for output in [F32, Bf16, F16, E4M3, I16, U8] {
        for a_type in [F32, Bf16, U16] {
            let ties = rng.ties(F64, output);
            for operation in Operation::PLAIN {
                let pair = |_| {
                    let goal = decode(F64, rng.pick(&ties));
                    let tiny = rng.below(150) as i32;
                    let x = nearest(&rng.value(16 - if a_type == U16 { 0 } else { tiny }), a_type);
                    let a = decode(a_type, x);
                    let b = match operation {
                        Operation::Add => goal.minus(&a),
                        Operation::Subtract => a.minus(&goal),
                        Operation::Multiply(_) => goal.over(&a),
                        Operation::Divide => a.over(&goal),
                    };
                    (x, nearest(&b, F32))
                };
                let pairs: Vec<_> = (0..scaled(4000)).map(pair).collect();
                check(operation, [a_type, F32, output], &pairs, &Settings::all(output));
            }
        }
    }
}

/// Two 16-bit integers and a scale have 56 significant bits, which is more than an f64 holds.
#[test]
fn integer_products_keep_all_their_bits() {
    let mut rng = Rng::new(5);
    for _ in 0..scaled(600) {
        let scale_digits = rng.bits() >> 40 | 1 << 23 | 1;
        let inverse = |odd: u64| {
            (0..5).fold(odd, |x, _| x.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(x))))
        };
        // Products that end in 1 or -1 after a long run of equal bits lie a hair from a tie.
        let candidates = (40_001..65_536u64).step_by(2).flat_map(|a| {
            let b = inverse(a * scale_digits) % (1 << 26);
            [(a, b), (a, (1 << 26) - b)]
        });
        let pairs: Vec<_> = candidates.filter(|&(_, b)| b < 65_536).collect();
        let scale = scale_digits as f32 * 2f32.powi(rng.pick(&[-26, -25, -24, -40, -10, 0, 8]));
        let output = rng.pick(&[U16, I16, U8, F32]);
        check(Operation::Multiply(scale), [U16, U16, output], &pairs, &Settings::all(output));
    }
}

#[test]
fn short_forms_and_new_outputs() {
    let mut rng = Rng::new(6);
    let a = Buffer::row_major(Bf16, &[4, 1]).filled(&rng.ordinary(Bf16, 4));
    let b = Buffer::row_major(U8, &[30]).sampled(&mut rng);
    let mut dst = Buffer::row_major(F16, &[4, 30]);
    macro_rules! check {
        ($short:ident, $builder:expr, $operation:expr) => {
            let settings = [Settings::default(), Settings::new(Rounding::Up)];
            let expected = check_arithmetic($operation, Some(&a), &b, &mut dst, &settings);
            let name = |_| stringify!($short).into();
            dst.expect(&expected[0], name, |_, mut dst| {
                narrowcast::$short(&a.view(), &b.view(), &mut dst)
            });
            let tensor = ok($builder.rounding(Rounding::Up).to_tensor(&a.view(), &b.view(), F16));
            dst.expect(&expected[1], name, |_, mut dst| dst.copy_from(&tensor).map(drop));
        };
    }
    check!(add, Arithmetic::new(Operator::Add), Operation::Add);
    check!(subtract, Arithmetic::new(Operator::Subtract), Operation::Subtract);
    check!(divide, Arithmetic::new(Operator::Divide), Operation::Divide);
    check!(multiply, Multiply::new(), Operation::Multiply(1.0));
}

#[test]
fn a_plain_number_is_an_operand() {
    let mut pixels = [10u8, 101, 200];
    ok(Multiply::new().run_in_place(&mut pixels, &1.5f32));
    assert_eq!(pixels, [15, 152, 255]);
}

#[test]
fn output_types_follow_the_table() {
    for a in operand_types() {
        for b in operand_types() {
            let either = |x, y| (a, b) == (x, y) || (a, b) == (y, x);
            let expected = match (float(a), float(b)) {
                _ if a == b => Some(a),
                (Some(_), Some(_)) => Some(F32),
                (Some(_), None) => Some(a),
                (None, Some(_)) => Some(b),
                _ if either(U8, U16) => Some(U16),
                _ if a == U16 || b == U16 => Some(I32),
                _ => Some(I16),
            };
            assert_eq!(DType::promote(a, b).ok(), expected, "{a} with {b}");
        }
    }
}
