//! The ways that only some jobs take: constants, tables, shuffled gathers and streamed
//! groups. Each test's sizes are just beyond those at which its way begins.

use narrowcast::DType::{self, *};
use narrowcast::{Dequantize, Isa, Quantize, Reduce, Rounding, ScaleRule, Scheme};
use narrowcast_verify::oracle::{Operation, Value, decode, nearest, width};

use crate::quantize::{SOURCES, rules, weights};
use crate::support::{
    Buffer, ELEMENT_SCHEMES, Job, Rng, Settings, check_arithmetic, check_cast, edges, every_code,
    ok, operand_types, scaled, thinning, types,
};

const TABLED: usize = 8192 + 70;

fn constant(dtype: DType, code: u64) -> Buffer {
    Buffer::row_major(dtype, &[]).filled(&[code])
}

fn cycled(dtype: DType, codes: &[u64], shape: &[usize]) -> Buffer {
    let buffer = Buffer::row_major(dtype, shape);
    let codes: Vec<u64> = codes.iter().copied().cycle().take(buffer.len()).collect();
    buffer.filled(&codes)
}

fn any_operation(rng: &mut Rng) -> Operation {
    let operations = [&Operation::PLAIN[..], &[Operation::Multiply(0.3)]].concat();
    rng.pick(&operations)
}

/// Short numbers, whose results may be exact, as well as long ones and the ends of the range.
fn any_constant(rng: &mut Rng) -> Buffer {
    let dtype = rng.pick(&[F32, F32, F32, Bf16, U8, I16, E8M0]);
    let short = Value::new(rng.one_in(2), rng.below(300) as u64, rng.below(300) as i32 - 160);
    let plain = Value::new(rng.one_in(2), rng.below(300) as u64, rng.below(12) as i32 - 9);
    let codes = [
        nearest(&short, dtype),
        nearest(&plain, dtype),
        rng.ordinary(dtype, 1)[0],
        rng.pick(&edges(dtype)),
    ];
    constant(dtype, rng.pick(&codes))
}

#[test]
fn a_constant_on_either_side() {
    let (mut rng, types) = (Rng::new(1), operand_types());
    for _ in 0..scaled(12_000) {
        let (source, target) = (rng.pick(&types), rng.pick(&types));
        let codes = [rng.ordinary(source, 64), rng.codes(source, 70)].concat();
        let (run, number) = (Buffer::of(source, &codes), any_constant(&mut rng));
        let [a, b] = if rng.one_in(2) { [&run, &number] } else { [&number, &run] };
        let settings = [rng.pick(&Settings::all(target)), Settings::random(&mut rng, target)];
        let mut dst = Buffer::row_major(target, &run.shape);
        check_arithmetic(any_operation(&mut rng), Some(a), b, &mut dst, &settings);
    }
}

#[test]
fn every_code_of_a_byte_through_a_table() {
    let mut rng = Rng::new(2);
    let pairs = types().flat_map(|source| types().map(move |target| (source, target)));
    for (source, target) in rng.thinned(pairs.filter(|&(a, b)| width(a) <= 8 && width(b) <= 16)) {
        let src = cycled(source, &rng.shuffled(every_code(source)), &[TABLED]);
        let mut dst = Buffer::row_major(target, &src.shape);
        let stochastic =
            Settings { offset: rng.bits() / 2, ..Settings::new(Rounding::Stochastic { seed: 3 }) };
        let settings = [Settings::default(), rng.pick(&Settings::all(target)), stochastic];
        check_cast(&src, &mut dst, &settings);
        let number = any_constant(&mut rng);
        let [a, b] = if rng.one_in(2) { [&src, &number] } else { [&number, &src] };
        check_arithmetic(any_operation(&mut rng), Some(a), b, &mut dst, &settings);
    }
}

/// Each constant takes one of the values so near a tie that the nearest f32 is that tie.
#[test]
fn a_constant_that_rounding_twice_would_get_wrong() {
    let mut rng = Rng::new(9);
    for (source, target) in [(U8, F16), (U8, Bf16), (F16, F16), (Bf16, Bf16)] {
        let ties = rng.ties(F64, target);
        for _ in 0..scaled(120) {
            let hard = rng.ordinary(source, 1)[0] | 3;
            let (goal, a) = (decode(F64, rng.pick(&ties)), decode(source, hard));
            let (operation, b) = match rng.below(4) {
                0 => (Operation::Add, goal.minus(&a)),
                1 => (Operation::Divide, a.over(&goal)),
                _ => (Operation::Multiply(1.0), goal.over(&a)),
            };
            let mut codes = rng.ordinary(source, 200);
            codes[rng.below(200)] = hard;
            let src = cycled(source, &codes, &[if source == U8 { TABLED } else { 200 }]);
            let (number, mut dst) =
                (constant(F32, nearest(&b, F32)), Buffer::row_major(target, &src.shape));
            check_arithmetic(operation, Some(&src), &number, &mut dst, &[Settings::default()]);
        }
    }
}

/// Channels of pixels, planes, masks, steps and short rows, forward and backward.
#[test]
fn elements_that_lie_close_together() {
    let mut rng = Rng::new(4);
    for _ in 0..scaled(600) {
        let dtype = rng.pick(&[U8, U8, Bf16, F32, F64]);
        let (size, few, many) =
            (width(dtype) as isize / 8, 1 + rng.below(9), 2050 + rng.below(2500));
        let (gap, plane) = (rng.below(3) as isize, many as isize + rng.below(3) as isize);
        let [outer, inner] =
            rng.pick(&[[few as isize + gap, 1], [1 + gap, 0], [1, plane], [2 * few as isize, 2]]);
        let [outer, inner] = [outer, inner].map(|stride| stride * size * rng.pick(&[1, 1, -1]));
        let (shape, strides) =
            rng.pick(&[([many, few], [outer, inner]), ([few, many], [inner, outer])]);
        let src = Buffer::strided(dtype, &shape, &strides, rng.below(64)).sampled(&mut rng);
        check_cast(&src, &mut Buffer::row_major(F32, &shape), &[Settings::random(&mut rng, F32)]);
    }
}

/// Rows of every kind of length: shorter than a group, out of step with groups, and beyond a block.
#[test]
fn quantizing_rows_of_any_length() {
    let mut rng = Rng::new(5);
    let columns = [1, 2, 3, 6, 16, 20, 32, 48, 50, 130, 144, 510, 514, 576, 2050, 4096, 4130];
    let jobs = ELEMENT_SCHEMES.iter().flat_map(|&scheme| columns.map(|columns| (scheme, columns)));
    for (scheme, columns) in rng.thinned(jobs) {
        if scheme.codes_layout([1, columns]).is_err() {
            continue;
        }
        let (source, shape) = (rng.pick(&SOURCES), [2 + 5000 / columns, columns]);
        let mut codes = weights(&mut rng, source, shape[0] * columns, 0);
        for _ in 0..rng.below(3) {
            let at = rng.below(codes.len());
            codes[at] = rng.pick(&edges(source));
        }
        let job = Job::new(scheme, rng.pick(rules(scheme)), Settings::random(&mut rng, E4M3));
        let blocks = job.check(&Buffer::row_major(source, &shape).filled(&codes), None);
        blocks.check_dequantize(
            &mut Buffer::row_major(rng.pick(&[F64, F32, Bf16, F16]), &shape),
            None,
        );
    }
}

/// A few rows are confirmed by the oracle. Repeated, they fill tables and leave the cache.
#[test]
fn large_tensors_repeat_what_small_ones_give() {
    let mut rng = Rng::new(6);
    let schemes = [Scheme::Mxfp4, Scheme::Nvfp4, Scheme::Fp8Channel, Scheme::Mxfp8, Scheme::Q8_0];
    for (scheme, columns) in schemes.into_iter().flat_map(|scheme| [(scheme, 576), (scheme, 50)]) {
        let row = |row: i32| weights(&mut rng, Bf16, columns, 3 - 2 * row);
        let mut values = (0..7).map(row).collect::<Vec<_>>().concat();
        values[columns + 5] = nearest(&Value::NAN, Bf16);
        let few = Buffer::row_major(Bf16, &[7, columns]).filled(&values);
        let job = Job::new(scheme, scheme.default_scale_rule(), Settings::default());
        let blocks = job.check(&few, None);
        let decoded = blocks.check_dequantize(&mut Buffer::row_major(Bf16, &few.shape), None);

        let len = if thinning() == 1 && columns == 576 { 7_000_000 } else { 140_000 };
        let shape = [len / columns / 7 * 7, columns];
        let many = cycled(Bf16, &values, &shape);
        let expected = cycled(Bf16, &decoded, &shape).codes();
        let misalignment = rng.pick(&[0, 16, 48, 2]);
        Buffer::ordered(Bf16, &shape, &[1, 0], misalignment).expect(
            &expected,
            |_| format!("{scheme}, {shape:?}"),
            |isa, mut dst| {
                let quantized = ok(job.builder(isa).to_quantized(&many.view()));
                let dequantize = Dequantize::new(scheme).isa(isa);
                let dequantize =
                    quantized.global_scale().into_iter().fold(dequantize, Dequantize::global_scale);
                dequantize.run(quantized.codes(), quantized.scales(), &mut dst)
            },
        );
    }
}

/// These jobs take the most scratch memory.
#[test]
fn a_thread_of_64_kib_is_enough() {
    let src = Buffer::ordered(F32, &[400, 400], &[0, 1], 0).sampled(&mut Rng::new(7));
    let work = || {
        let stochastic = Rounding::Stochastic { seed: 1 };
        let halves = ok(Settings::new(stochastic).cast(Isa::detect()).to_tensor(&src.view(), Bf16));
        let best = Quantize::new(Scheme::Nvfp4).scale_rule(ScaleRule::Best);
        [best.clone(), best.rounding(stochastic)].map(|quantize| {
            let quantized = ok(quantize.to_quantized(&ok(halves.view().transpose(0, 1))));
            ok(quantized.dequantize(F16)).as_bytes().to_vec()
        })
    };
    let small = std::thread::Builder::new().stack_size(64 << 10);
    let results = std::thread::scope(|scope| small.spawn_scoped(scope, work).unwrap().join());
    assert!(results.unwrap() == work());
}

#[test]
fn fake_quantization_and_sums_fit_that_thread_too() {
    let src = Buffer::ordered(F32, &[400, 400], &[0, 1], 0).sampled(&mut Rng::new(8));
    let best = Quantize::new(Scheme::Nvfp4).scale_rule(ScaleRule::Best);
    let (stochastic, quantized) = (
        best.clone().rounding(Rounding::Stochastic { seed: 1 }),
        ok(best.to_quantized(&src.view())),
    );
    let (src, mut dst) = (src.view(), Buffer::ordered(F64, &src.shape, &[0, 1], 0));
    let (mut dst, mut sums) = (dst.view_mut(), vec![0f32; 400]);
    let mut work = || {
        for quantize in [&best, &stochastic] {
            ok(quantize.fake_quantize(&src, &mut dst));
            assert_eq!(ok(quantize.loss(&src)).count(), 160_000);
        }
        ok(Reduce::new().vecdot_quantized(&quantized, &src, &mut sums));
        ok(narrowcast::vecdot(&src, &src, &mut sums));
        ok(narrowcast::divide(&src, &3i64, &mut dst));
    };
    let small = std::thread::Builder::new().stack_size(64 << 10);
    std::thread::scope(|scope| small.spawn_scoped(scope, &mut work).unwrap().join()).unwrap();
}
