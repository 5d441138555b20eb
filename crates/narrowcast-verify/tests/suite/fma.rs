//! The fused multiply-add against exact arithmetic.

use narrowcast::DType::{self, *};
use narrowcast::{Cast, ErrorKind, Fma, Rounding};
use narrowcast_verify::oracle::{Operation, Value, decode, nearest, noise};

use crate::support::{
    Buffer, Rng, Settings, check_arithmetic, check_fma, edges, every_code, ok, operand_types,
    scaled,
};

fn check(dtypes: [DType; 4], triples: &[[u64; 3]], settings: &[Settings]) {
    let column = |i: usize| triples.iter().map(|triple| triple[i]).collect::<Vec<_>>();
    let operands = [0, 1, 2].map(|i| Buffer::of(dtypes[i], &column(i)));
    check_fma(operands.each_ref(), &mut Buffer::row_major(dtypes[3], &[triples.len()]), settings);
}

#[test]
fn any_types_as_runs_or_constants() {
    let (mut rng, types) = (Rng::new(1), operand_types());
    for _ in 0..scaled(5000) {
        let dtypes = match rng.below(4) {
            0 => [rng.pick(&[F32, Bf16, Bf16, F16]); 4],
            1 => [rng.pick(&[U8, Bf16, F32]), F32, F32, rng.pick(&[F16, Bf16])],
            _ => [(); 4].map(|()| rng.pick(&types)),
        };
        let operands = [0, 1, 2].map(|i| {
            if rng.one_in(3) {
                let dtype = rng.pick(&[F32, F32, Bf16, U8]);
                let codes = [rng.ordinary(dtype, 3), rng.codes(dtype, 1)].concat();
                return Buffer::row_major(dtype, &[]).filled(&[rng.pick(&codes)]);
            }
            Buffer::of(dtypes[i], &[rng.ordinary(dtypes[i], 64), rng.codes(dtypes[i], 70)].concat())
        });
        let target = dtypes[3];
        let settings = [rng.pick(&Settings::all(target)), Settings::random(&mut rng, target)];
        check_fma(operands.each_ref(), &mut Buffer::row_major(target, &[134]), &settings);
    }
}

#[test]
fn the_ends_of_the_range_in_every_mode() {
    let mut rng = Rng::new(2);
    for dtypes in [[F32; 4], [Bf16; 4], [F16; 4], [F32, F32, F32, Bf16], [F32, Bf16, F32, I16]] {
        let edges = dtypes.map(edges);
        let triples: Vec<_> =
            (0..scaled(6000)).map(|_| [0, 1, 2].map(|i| rng.pick(&edges[i]))).collect();
        check(dtypes, &triples, &Settings::all(dtypes[3]));
    }
}

/// The addend takes the result to within a hair of a point where rounding turns. Each such element
/// stands alone in a step of harmless ones, which could take the shortcut.
#[test]
fn one_result_beside_a_turning_point() {
    const STEP: usize = 64;
    let mut rng = Rng::new(3);
    let narrow = [Bf16, F16, E4M3, E8M0, U8, I16, F32].map(|output| [F32, F32, F32, output]);
    for dtypes in narrow.into_iter().chain([[Bf16, Bf16, F32, Bf16], [F16, F16, F32, F16]]) {
        let ties = rng.ties(F64, dtypes[3]);
        let easy = [0x3fa1_2345, 0x3f47_6543, 0x3e12_3457].map(|code| decode(F32, code));
        let mut triples = vec![[0, 1, 2].map(|i| nearest(&easy[i], dtypes[i])); STEP * scaled(300)];
        for step in 0..triples.len() / STEP {
            let at = step * STEP + rng.below(STEP);
            let mut goal = decode(F32, nearest(&decode(F64, rng.pick(&ties)), F32));
            if dtypes[3] == Bf16 && rng.one_in(2) {
                let carried = u64::from(noise(0x5eed, at as u64).wrapping_neg());
                goal = decode(F32, nearest(&goal, F32) & !0xffff | carried);
            }
            let size = if goal.is_finite() && !goal.is_zero() { goal.floor_log2() } else { 0 };
            let top = size + rng.pick(&[0, -1, -12, -24, -30, -60, -140]);
            let [a, b] = [(top / 2, 0), (top - top / 2, 1)]
                .map(|(top, i)| nearest(&rng.value(top), dtypes[i]));
            let product = decode(dtypes[0], a).times(&decode(dtypes[1], b));
            triples[at] = [a, b, nearest(&goal.minus(&product), dtypes[2])];
        }
        check(dtypes, &triples, &Settings::all(dtypes[3]));
    }
}

/// A product that is a tie of bf16, beside an addend that f32 cannot add to it.
#[test]
fn a_tiny_addend_breaks_a_tie() {
    let code =
        |negative, digits: u32, exponent| nearest(&Value::new(negative, digits, exponent), Bf16);
    let odd = (129..170).step_by(2);
    let triples: Vec<_> = (odd.flat_map(|a| [false, true].map(|negative| (a, negative))))
        .map(|(a, negative)| [code(false, a, 0), code(false, 3, 0), code(negative, 1, -40)])
        .collect();
    check([Bf16; 4], &triples, &Settings::all(Bf16));
}

/// Products beside half of the least bf16, where f32 no longer holds all their bits.
#[test]
fn products_that_underflow() {
    let code = |digits: u32, exponent| nearest(&Value::new(false, digits, exponent), Bf16);
    let mut rng = Rng::new(7);
    let pairs = (128..256).flat_map(|a| (128..256).map(move |b| (a, b)));
    let near = pairs.filter(|(a, b)| (a * b + 700) % 32_768 < 1400);
    let triples: Vec<_> = near
        .flat_map(|(a, b)| {
            [-75, -74].map(|last| [code(a, -75), code(b, last), rng.pick(&[0, 1, 0x8001, 2])])
        })
        .collect();
    check([Bf16; 4], &triples, &[Settings::default()]);
}

#[test]
fn any_layouts_broadcast() {
    let mut rng = Rng::new(4);
    for _ in 0..scaled(200) {
        let shape = [1 + rng.below(3), 1 + rng.below(4), rng.pick(&[1, 3, 70, 300, 800])];
        let operands = [(); 3].map(|()| {
            let own = shape.map(|len| if rng.one_in(3) { 1 } else { len });
            let (dtype, first) = (rng.pick(&[U8, Bf16, F32]), rng.below(3));
            Buffer::random(&mut rng, dtype, &own[first..], false).sampled(&mut rng)
        });
        let target = rng.pick(&[F16, Bf16, U8]);
        let mut dst = Buffer::random(&mut rng, target, &shape, true);
        check_fma(operands.each_ref(), &mut dst, &[Settings::random(&mut rng, target)]);
    }
}

#[test]
fn a_byte_and_two_constants_through_a_table() {
    let mut rng = Rng::new(5);
    let [b, c] =
        [0.0171f32, -2.118].map(|x| Buffer::row_major(F32, &[]).filled(&[x.to_bits().into()]));
    for (source, target) in [(U8, F16), (E4M3, E4M3), (I8, U8)] {
        let a = Buffer::row_major(source, &[8300]).sampled(&mut rng);
        let settings = [Settings::default(), Settings::new(Rounding::Down)];
        check_fma([&a, &b, &c], &mut Buffer::row_major(target, &a.shape), &settings);
        check_fma([&a, &b, &a], &mut Buffer::row_major(target, &a.shape), &settings);
    }
}

#[test]
fn an_image_with_constants_for_each_plane() {
    let mut rng = Rng::new(8);
    let shape = [2, 3, 50, 111];
    for (order, target) in [([1, 3, 2, 0], F16), ([3, 2, 1, 0], U8), ([1, 3, 2, 0], Bf16)] {
        let image = Buffer::ordered(U8, &shape, &order, 0).sampled(&mut rng);
        let [b, c] =
            [(); 2].map(|()| Buffer::row_major(F32, &[3, 1, 1]).filled(&rng.ordinary(F32, 3)));
        let (mut planes, settings) = (Buffer::row_major(target, &shape), [Settings::default()]);
        check_fma([&image, &b, &c], &mut planes, &settings);
        check_arithmetic(Operation::Divide, Some(&image), &b, &mut planes, &settings);
    }
}

/// Sums that f32 cannot hold, of a term that the target holds and one that is a tie or tiny.
#[test]
fn short_terms_that_lie_far_apart() {
    let mut rng = Rng::new(9);
    let modes = [Rounding::NearestEven, Rounding::NearestAway].map(Settings::new);
    for held in [E4M3, E4M3Fnuz, E5M2, E3M2, U8, I8] {
        for dtypes in [[E4M3, E4M3, held, held], [E5M2, E5M2, held, held], [Bf16, E5M2, held, held]]
        {
            let codes = [0, 1, 2].map(|i| every_code(dtypes[i]));
            let triples: Vec<_> =
                (0..scaled(20_000)).map(|_| [0, 1, 2].map(|i| rng.pick(&codes[i]))).collect();
            check(dtypes, &triples, &modes);
        }
    }
}

#[test]
fn accumulating_gives_what_a_separate_output_gets() {
    let mut rng = Rng::new(6);
    let [a, c] = [F32, Bf16].map(|dtype| Buffer::of(dtype, &rng.ordinary(dtype, 5000)));
    let fma = Fma::new().rounding(Rounding::Stochastic { seed: 1 });
    let mut weights = ok(Cast::new().to_tensor(&c.view(), Bf16));
    ok(fma.accumulate(&a.view(), &0.3f32, &mut weights));
    assert_eq!(
        weights.as_bytes(),
        ok(fma.to_tensor(&a.view(), &0.3f32, &c.view(), Bf16)).as_bytes()
    );
}

#[test]
fn a_refusal_leaves_the_output() {
    let mut output = [7u8; 3];
    let refusals = [
        (narrowcast::fma(&[1u8; 3], &[1u8; 3], &[1u8; 2], &mut output), ErrorKind::Shape),
        (narrowcast::fma(&[1u8; 3], &[1u8; 4], &1u8, &mut output), ErrorKind::Shape),
        (narrowcast::fma(&[1u8; 3], &1u8, &[1f64; 2], &mut output), ErrorKind::Shape),
    ];
    for (result, kind) in refusals {
        assert_eq!(result.unwrap_err().kind(), kind);
    }
    assert_eq!(output, [7; 3]);
}
