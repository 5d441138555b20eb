//! Tails, alignment, and outputs large enough for threads and streaming stores.

use narrowcast::DType::{self, *};
use narrowcast::{Function, Rounding};
use narrowcast_verify::oracle::{Operation, Place, decode, width};

use crate::support::{
    Buffer, Rng, Settings, check_arithmetic, check_cast, check_math, scaled, thinning, types,
};

/// The pairs that are most likely to have a kernel of their own.
const COMMON: [(DType, DType); 17] = [
    (F32, Bf16),
    (F32, F16),
    (Bf16, F32),
    (F16, F32),
    (Bf16, F16),
    (F16, Bf16),
    (F64, Bf16),
    (F32, E4M3),
    (Bf16, E4M3),
    (E4M3, F32),
    (E4M3, Bf16),
    (F32, E2M1Packed),
    (E2M1Packed, F32),
    (E2M1, Bf16),
    (F64, F32),
    (F32, F64),
    (F32, I32),
];

const PRODUCTS: [(DType, f32); 5] =
    [(U8, 1.0 / 255.0), (I16, 1.0 / 32768.0), (F16, 0.3), (Bf16, 0.3), (F32, 0.3)];

fn row(dtype: DType, length: usize, misalignment: usize) -> Buffer {
    Buffer::ordered(dtype, &[length], &[0], misalignment)
}

fn fits(length: usize, source: DType, target: DType) -> bool {
    length.is_multiple_of(2) || source != E2M1Packed && target != E2M1Packed
}

#[test]
fn common_casts_at_every_length_and_alignment() {
    let mut rng = Rng::new(1);
    for (source, target) in COMMON {
        let codes = rng.codes(source, 300);
        let places: Vec<_> =
            codes.iter().map(|&code| Place::new(&decode(source, code), target)).collect();
        let jobs = (0..=300).flat_map(|length| (0..64).map(move |shift| (length, shift)));
        for (length, shift) in rng.thinned(jobs.filter(|&(length, _)| fits(length, source, target)))
        {
            let src = row(source, length, (shift * 5 + length) % 64).filled(&codes[..length]);
            let settings = if rng.one_in(2) {
                Settings::default()
            } else {
                Settings::random(&mut rng, target)
            };
            row(target, length, shift).expect(
                &settings.expected(&places[..length]),
                |_| format!("{settings:?}, {src}"),
                |isa, mut dst| settings.cast(isa).run(&src.view(), &mut dst),
            );
        }
    }
}

#[test]
fn all_casts_at_lengths_around_vectors_and_blocks() {
    let mut rng = Rng::new(2);
    let lengths = (0..12).flat_map(|power| {
        [-2, -1, 0, 1, 2].map(|step| (1usize << power).saturating_add_signed(step))
    });
    let pairs = types().flat_map(|source| types().map(move |target| (source, target)));
    let jobs = pairs.flat_map(|(source, target)| lengths.clone().map(move |n| (n, source, target)));
    for (length, source, target) in rng.thinned(jobs.filter(|&(n, a, b)| fits(n, a, b))) {
        let codes: Vec<u64> = rng.codes(source, 13).into_iter().cycle().take(length).collect();
        let src = row(source, length, rng.below(64)).filled(&codes);
        let mut dst = row(target, length, rng.below(64));
        check_cast(&src, &mut dst, &[Settings::random(&mut rng, target)]);
    }
}

#[test]
fn products_and_functions_at_every_length() {
    let mut rng = Rng::new(3);
    for length in rng.thinned(0..=300) {
        for (dtype, scale) in PRODUCTS {
            let size = width(dtype) as usize / 8;
            let [a, b, mut dst] =
                [(); 3].map(|()| row(dtype, length, size * rng.below(64)).sampled(&mut rng));
            let settings = [Settings::default(), Settings::random(&mut rng, dtype)];
            check_arithmetic(Operation::Multiply(scale), Some(&a), &b, &mut dst, &settings);
            check_arithmetic(Operation::Multiply(scale), None, &b, &mut dst, &settings);
            if [F16, Bf16].contains(&dtype) {
                check_math(Function::Exp, Some(&a), &mut dst);
            }
        }
    }
}

/// Enough elements for threads, and for the streaming stores of a job that moves over 16 MiB.
fn large(operands: &[DType]) -> usize {
    let bits: u32 = operands.iter().map(|&dtype| width(dtype)).sum();
    ((17 << 23) / bits as usize + 1234).next_multiple_of(2)
}

/// The inputs repeat, so that the oracle's part stays small.
fn repeated(codes: &[u64], length: usize) -> Vec<u64> {
    codes.iter().copied().cycle().take(length).collect()
}

#[test]
fn large_casts() {
    let mut rng = Rng::new(4);
    for (source, target) in COMMON.into_iter().take(scaled(COMMON.len())) {
        let (length, size) = (large(&[source, target]), width(target).div_ceil(8) as usize);
        let period = Buffer::of(source, &rng.codes(source, 1022));
        let expected = check_cast(&period, &mut row(target, 1022, 0), &[Settings::default()]);
        let src = Buffer::of(source, &repeated(&period.codes(), length));
        let settings = Settings { threads: rng.below(2), ..Settings::default() };
        row(target, length, size * rng.below(8)).expect(
            &repeated(&expected[0], length),
            |_| format!("{settings:?}, {src}"),
            |isa, mut dst| settings.cast(isa).run(&src.view(), &mut dst),
        );
    }
}

#[test]
fn large_products_and_functions() {
    let mut rng = Rng::new(5);
    for (dtype, scale) in PRODUCTS.into_iter().take(PRODUCTS.len() / thinning()) {
        let (multiply, length) = (Operation::Multiply(scale), large(&[dtype; 2]));
        let [a, b, mut dst] = [(); 3].map(|()| row(dtype, 1021, 0).sampled(&mut rng));
        let expected = check_arithmetic(multiply, Some(&a), &b, &mut dst, &[Settings::default()]);
        let [long_a, long_b] =
            [&a, &b].map(|short| Buffer::of(dtype, &repeated(&short.codes(), length)));
        let mut long_dst = row(dtype, length, 4 * rng.below(8));
        long_dst.expect(
            &repeated(&expected[0], length),
            |_| format!("{multiply:?}"),
            |isa, dst| {
                crate::support::operate(
                    multiply,
                    (Settings::default(), isa),
                    Some(long_a.view()),
                    long_b.view(),
                    dst,
                )
            },
        );
        if [F16, Bf16].contains(&dtype) {
            let expected = repeated(&check_math(Function::Log, Some(&a), &mut dst), length);
            long_dst.expect(
                &expected,
                |_| "log".into(),
                |isa, mut dst| {
                    narrowcast::Math::new(Function::Log).isa(isa).run(&long_a.view(), &mut dst)
                },
            );
        }
    }
}

#[test]
fn large_strided_casts_keep_each_elements_random_bits() {
    let mut rng = Rng::new(6);
    let shapes: [&[usize]; 6] = [
        &[4_800_002],
        &[1030, 1100],
        &[3, 600_002],
        &[400_001, 4],
        &[70, 130, 150],
        &[2, 1200, 2002],
    ];
    for shape in shapes.into_iter().take(shapes.len() / thinning()) {
        let (source, target) = if shape.len() == 1 { COMMON[0] } else { rng.pick(&COMMON) };
        let src = Buffer::random(&mut rng, source, shape, false).sampled(&mut rng);
        let stochastic = Settings::new(Rounding::Stochastic { seed: 9 });
        let settings =
            [1, 3].map(|threads| Settings { threads, offset: (1 << 33) - 700_001, ..stochastic });
        check_cast(&src, &mut Buffer::row_major(target, shape), &settings);
        check_cast(&src, &mut Buffer::random(&mut rng, target, shape, true), &settings[1..]);
    }
}
