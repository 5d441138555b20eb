//! Quantizing and dequantizing, in every scheme, rule and mode.

use narrowcast::DType::{self, *};
use narrowcast::{Dequantize, Isa, Quantize, Rounding, ScaleRule, Scheme, View, amax};
use narrowcast_verify::oracle::{Place, Value, decode, float, nearest, width};

use crate::levels::agreed;
use crate::support::{
    Backend, Blocks, Buffer, ELEMENT_SCHEMES, Job, Rng, Settings, edges, ok, scale_map, scaled,
    scheme_types, storage, thinning,
};

pub const SOURCES: [DType; 3] = [F32, Bf16, F16];

pub fn rules(scheme: Scheme) -> &'static [ScaleRule] {
    use ScaleRule::*;
    match scheme_types(scheme).1 {
        F32 => &[Amax],
        E4M3 | F16 => &[Amax, Best],
        _ => &[Floor, Even, Rceil, Ceil, Best],
    }
}

/// Every scheme with each of its rules and each type of source.
pub fn combinations() -> impl Iterator<Item = (Scheme, ScaleRule, DType)> {
    let rules = ELEMENT_SCHEMES
        .iter()
        .flat_map(|&scheme| rules(scheme).iter().map(move |&rule| (scheme, rule)));
    rules.flat_map(|(scheme, rule)| SOURCES.map(|source| (scheme, rule, source)))
}

fn finite_code(value: &Value, dtype: DType) -> u64 {
    Place::new(value, dtype).round(Rounding::NearestEven, narrowcast::Overflow::Saturate, 0).code
}

/// Values that fall off from about `2^top`, as weights do.
pub fn weights(rng: &mut Rng, dtype: DType, count: usize, top: i32) -> Vec<u64> {
    let weight = |_| {
        let fall = rng.pick(&[0, 0, 0, 1, 1, 2, 3, 5, 9, 17]);
        finite_code(&rng.value(top - fall), dtype)
    };
    (0..count).map(weight).collect()
}

/// Any exponent that `dtype` has, and often an extreme one.
fn random_top(rng: &mut Rng, dtype: DType) -> i32 {
    let [least, most] =
        [1, float(dtype).unwrap().largest].map(|code| decode(dtype, code).floor_log2() + 1);
    let any = least + rng.below((most - least) as usize) as i32;
    let choices = [any, any, 0, least + rng.below(30) as i32, most - rng.below(3) as i32];
    rng.pick(&choices)
}

fn round_trip(job: Job, src: &Buffer) -> Blocks {
    let blocks = job.check(src, None);
    let decoded = blocks.check_dequantize(&mut Buffer::row_major(src.dtype, &src.shape), None);
    let all_finite =
        |codes: Vec<u64>| codes.into_iter().all(|code| decode(src.dtype, code).is_finite());
    assert!(
        all_finite(decoded) || !all_finite(src.codes()),
        "{job:?}: finite input did not stay so"
    );
    blocks
}

#[test]
fn every_scheme_rule_and_mode() {
    let mut rng = Rng::new(1);
    let jobs = combinations()
        .flat_map(|combination| Rounding::all(5).map(move |mode| (combination, mode)));
    for ((scheme, rule, source), rounding) in rng.thinned(jobs) {
        for _ in 0..2 {
            let top = random_top(&mut rng, source);
            let row = |row| weights(&mut rng, source, 114, top - [0, 0, 3, 14][row]);
            let src = Buffer::row_major(source, &[4, 114]).filled(&[0, 1, 2, 3].map(row).concat());
            round_trip(Job::new(scheme, rule, Settings::new(rounding)), &src);
        }
    }
}

/// Blocks that are all zero, tiny, huge, infinite or NaN, each beside an ordinary one.
#[test]
fn edge_blocks() {
    let mut rng = Rng::new(2);
    let jobs = combinations().flat_map(|job| edges(job.2).into_iter().map(move |edge| (job, edge)));
    for ((scheme, rule, source), edge) in rng.thinned(jobs) {
        let mut lone = vec![0; 32];
        lone[rng.below(32)] = edge;
        let mut among = weights(&mut rng, source, 64, 0);
        among[rng.below(32)] = edge;
        let job = Job::new(scheme, rule, Settings::random(&mut rng, E4M3));
        round_trip(
            job,
            &Buffer::row_major(source, &[2, 32]).filled(&[vec![edge; 32], lone].concat()),
        );
        round_trip(job, &Buffer::row_major(source, &[2, 32]).filled(&among));
    }
}

/// Every leading fraction of a block's largest value, where the rules step to the next scale.
#[test]
fn scales_step_at_the_right_maximum() {
    let mut rng = Rng::new(3);
    for (scheme, rule, source) in rng.thinned(combinations()) {
        let maxima = (32..64u8).flat_map(|digits| {
            let code = finite_code(
                &Value::new(digits % 3 == 0, digits, random_top(&mut rng, source) - 6),
                source,
            );
            [code.saturating_sub(1), code, code + 1]
        });
        let codes: Vec<u64> = maxima.flat_map(|maximum| [0, maximum]).collect();
        round_trip(
            Job::new(scheme, rule, Settings::default()),
            &Buffer::row_major(source, &[96, 2]).filled(&codes),
        );
    }
}

/// With a scale that is no power of two, a quotient that is first rounded to f32 meets false ties.
#[test]
fn elements_beside_ties() {
    let mut rng = Rng::new(4);
    for (scheme, rule, source) in rng.thinned(combinations().filter(|job| job.1 != ScaleRule::Best))
    {
        let element = float(scheme_types(scheme).0);
        for rounding in Rounding::all(6) {
            let job = Job::new(scheme, rule, Settings::new(rounding));
            // f16 scales serve only a part of f32's range.
            let top = random_top(&mut rng, if scheme == Scheme::Q8_0 { F16 } else { source });
            let maximum = finite_code(&Value::new(false, rng.bits() | 1 << 63, top - 64), source);
            let probe = job.check(&Buffer::row_major(source, &[1, 2]).filled(&[maximum, 0]), None);
            let scale = decode(scheme_types(scheme).1, probe.scales[0]);
            let global = decode(F32, probe.global.unwrap_or(1.0).to_bits().into());
            let input = |index| {
                let steps = rng.pick(&[
                    0,
                    32768,
                    narrowcast_verify::oracle::noise(6, index).wrapping_neg(),
                ]);
                let point = match element {
                    Some(element) => element.between(rng.bits() % element.largest, steps),
                    None => Value::new(false, rng.bits() % 127 * 65536 + u64::from(steps), -16),
                };
                let code = finite_code(&point.times(&scale).over(&global), source) + rng.bits() % 3;
                let sign = rng.pick(&[0, float(source).unwrap().sign]);
                if index % 16 == 0 { maximum } else { code.saturating_sub(1).min(maximum) | sign }
            };
            round_trip(
                job,
                &Buffer::row_major(source, &[1, 768])
                    .filled(&(0..768).map(input).collect::<Vec<_>>()),
            );
        }
    }
}

#[test]
fn random_shapes_and_layouts() {
    let mut rng = Rng::new(5);
    let all: Vec<_> = combinations().collect();
    for _ in 0..scaled(400) {
        let (scheme, rule, source) = rng.pick(&all);
        let mut shape: Vec<usize> = (0..rng.below(3)).map(|_| 1 + rng.below(4)).collect();
        if scheme == Scheme::Fp8Block {
            shape = vec![rng.pick(&[1, 3, 128, 131])];
        }
        let columns = if rng.one_in(20) && shape.len() < 2 && scheme != Scheme::Fp8Block {
            5000
        } else {
            150
        };
        let columns = 1 + rng.below(columns);
        shape.push(if scheme_types(scheme).0 == E2M1 {
            columns.next_multiple_of(2)
        } else {
            columns
        });
        let src = Buffer::random(&mut rng, source, &shape, true);
        let codes = weights(&mut rng, source, src.len(), 2);
        let job = Job::new(scheme, rule, Settings::random(&mut rng, E4M3));
        let blocks = job.check(&src.filled(&codes), Some(&mut rng));
        let output = rng.pick(&[F64, F32, Bf16, F16]);
        blocks
            .check_dequantize(&mut Buffer::random(&mut rng, output, &shape, true), Some(&mut rng));
    }
}

#[test]
fn tiles_that_do_not_divide_the_matrix() {
    let mut rng = Rng::new(6);
    for shape in [[129, 130], [257, 300]].into_iter().take(scaled(2)) {
        let owners = scale_map(Scheme::Fp8Block, &shape).1;
        let codes: Vec<u64> =
            owners.into_iter().map(|tile| weights(&mut rng, Bf16, 1, 3 * tile as i32)[0]).collect();
        let job = Job::new(Scheme::Fp8Block, ScaleRule::Amax, Settings::default());
        round_trip(job, &Buffer::row_major(Bf16, &shape).filled(&codes));
    }
}

#[test]
fn a_given_maximum_and_a_narrow_scale() {
    let mut rng = Rng::new(7);
    for (scheme, rule, source) in
        rng.thinned(combinations().filter(|job| scheme_types(job.0).1 != E8M0))
    {
        for _ in 0..30 {
            let top = random_top(&mut rng, source);
            let src =
                Buffer::row_major(source, &[2, 40]).filled(&weights(&mut rng, source, 80, top));
            let largest = src
                .codes()
                .into_iter()
                .map(|code| decode(source, code).to_f64().abs())
                .fold(0.0, f64::max);
            for backend in Backend::all() {
                assert_eq!(f64::from(ok(backend.run(|_| amax(&src.view())))), largest, "{backend}");
            }
            let whole = [Scheme::Fp8Tensor, Scheme::Nvfp4].contains(&scheme);
            let job = Job {
                amax: whole.then(|| {
                    (largest * rng.pick(&[1.0, 1.7, 300.0, 0.5])).min(f32::MAX.into()) as f32
                }),
                scale_dtype: scheme.group().is_none().then(|| rng.pick(&SOURCES)),
                ..Job::new(scheme, rule, Settings::random(&mut rng, E4M3))
            };
            round_trip(job, &src);
        }
    }
}

#[test]
fn every_code_with_every_scale() {
    let mut rng = Rng::new(8);
    for &scheme in ELEMENT_SCHEMES {
        let (element, scale_type) = scheme_types(scheme);
        let count = float(element).map_or(256, |format| format.sign as usize * 2);
        for round in
            0..scaled(if scheme == Scheme::Fp8Tensor || scheme == Scheme::Nvfp4 { 30 } else { 1 })
        {
            let rows = if scheme == Scheme::Fp8Tensor { 1 } else { scaled(256) };
            let shape = vec![rows, count.max(32)];
            let (scales_shape, _) = scale_map(scheme, &shape);
            let scale_count = scales_shape.iter().product();
            let scales = match width(scale_type) {
                8 => (0..scale_count)
                    .map(|i| (255 - i / scales_shape[1] * thinning() % 256) as u64)
                    .collect(),
                _ => rng.codes(scale_type, scale_count),
            };
            let codes = (0..rows * shape[1]).map(|i| (i % count) as u64).collect();
            let any = f32::from_bits(1 + rng.bits() as u32 % 0x7f7f_ffff);
            let global = [2688.0 / 0.37, 1.0, f32::MAX, 2688.0 / f32::MAX]
                .get(round)
                .copied()
                .unwrap_or(any);
            let blocks = Blocks {
                scheme,
                shape,
                codes,
                scales,
                global: (scheme == Scheme::Nvfp4).then_some(global),
            };
            for output in [F64, F32, Bf16, F16] {
                blocks.check_dequantize(&mut Buffer::row_major(output, &blocks.shape), None);
            }
        }
    }
}

/// A large tensor of bf16 goes to e4m3 through tables. Its pieces are too small for those, and take the
/// kernels that the other tests compare with the oracle.
#[test]
fn every_bf16_in_a_large_tensor_of_e4m3() {
    const COLUMNS: usize = 2816;
    let mut rng = Rng::new(13);
    let mut codes = Vec::new();
    // Each row has every code of 22 binades, below a maximum with a fraction of its own.
    for row in rng.thinned(0..128).into_iter().cycle().take(128) {
        let maximum = 128 * rng.pick(&[127, 127, 127, 100, 140, 30, 254]) + row;
        let signs = rng.bits();
        codes.extend(
            (0..COLUMNS).map(|at| (maximum - at as u16) | (signs >> (at % 61)) as u16 & 0x8000),
        );
        let spoiled = codes.len() - 1 - rng.below(COLUMNS - 1);
        codes[spoiled] = rng.pick(&[0, 0x8000, 0, 0x8000, 1, 0x7f80, 0xffc1]);
    }
    let values = ok(View::from_words(&codes, Bf16, [128, COLUMNS]));
    for scheme in [Scheme::Fp8Channel, Scheme::Mxfp8, Scheme::Fp8Tensor] {
        let mut quantize = Quantize::new(scheme);
        if scheme == Scheme::Fp8Tensor {
            quantize = quantize.amax(1.3);
        }
        let whole = agreed(&quantize, &values);
        for (row, codes) in whole.codes().as_bytes().chunks(COLUMNS).enumerate() {
            let piece = ok(quantize.to_quantized(&ok(values.clone().slice(0, row..=row, 1))));
            assert!(piece.codes().as_bytes() == codes, "{scheme}, row {row}");
        }
    }
    // Neighbouring tiles of these have different scales, and rows of many tiles take several blocks.
    let values = ok(values.slice(0, ..126, 1).and_then(|rows| rows.reshape([42, 3 * COLUMNS])));
    let whole = agreed(&Quantize::new(Scheme::Fp8Block), &values);
    for first in (0..3 * COLUMNS).step_by(128) {
        let [tile, codes] =
            [values.clone(), whole.codes().view()].map(|x| ok(x.slice(1, first..first + 128, 1)));
        let piece = ok(narrowcast::quantize(&tile, Scheme::Fp8Block));
        assert!(piece.codes().as_bytes() == ok(codes.to_tensor()).as_bytes(), "column {first}");
    }
}

/// A large tensor of e4m3 goes to bf16 through tables, unless a scale of its block is extreme.
#[test]
fn every_e4m3_code_in_a_large_tensor() {
    let mut rng = Rng::new(12);
    let schemes = [Scheme::Fp8Tensor, Scheme::Fp8Channel, Scheme::Fp8Block, Scheme::Mxfp8];
    let shapes = [[130, 256], [9, 4224], [65, 523]];
    for (scheme, shape) in rng.thinned(schemes.into_iter().flat_map(|s| shapes.map(|at| (s, at)))) {
        let scale_type = scheme_types(scheme).1;
        let count = scale_map(scheme, &shape).0.iter().product();
        let mut scales: Vec<u64> = (0..count)
            .map(|_| {
                let top = rng.below(190) as i32 - 95;
                let value = rng.value(top);
                if scale_type == F32 { nearest(&value, F32) } else { (top + 127) as u64 }
            })
            .collect();
        if let [_, .., last] = &mut scales[..] {
            *last = nearest(&Value::new(false, 1u8, rng.pick(&[-124, 122, 300])), scale_type);
        }
        let codes = (0..shape[0] * shape[1]).map(|i| (i * 7 % 256) as u64).collect();
        let blocks = Blocks { scheme, shape: shape.to_vec(), codes, scales, global: None };
        blocks.check_dequantize(&mut Buffer::row_major(Bf16, &shape), None);
    }
}

#[test]
fn fp8_scales_may_have_the_models_type() {
    let codes = [1.5, -448.0].map(narrowcast::E4M3::from_f32);
    for dtype in SOURCES {
        let scale = Buffer::of(dtype, &[nearest(&Value::new(false, 1u8, -2), dtype)]);
        let mut values = [0f32; 2];
        ok(Dequantize::new(Scheme::Fp8Tensor).run(&codes, &scale.view(), &mut values));
        assert_eq!(values, [0.375, -112.0], "{dtype}");
    }
}

#[test]
fn best_is_never_worse_than_another_rule() {
    let mut rng = Rng::new(9);
    for &scheme in ELEMENT_SCHEMES.iter().filter(|&&scheme| rules(scheme).len() > 1) {
        for rounding in Rounding::all(2) {
            let src = Buffer::of(Bf16, &weights(&mut rng, Bf16, 32 * scaled(300), 0));
            let inputs: Vec<f64> = src.view().iter().collect();
            let errors = |rule| {
                let quantized = ok(Quantize::new(scheme)
                    .scale_rule(rule)
                    .rounding(rounding)
                    .to_quantized(&src.view()));
                let decoded = ok(quantized.dequantize(F64));
                let squares: Vec<f64> =
                    decoded.view().iter().zip(&inputs).map(|(y, x)| (x - y).powi(2)).collect();
                squares
                    .chunks(scheme.group().unwrap())
                    .map(|block| block.iter().sum())
                    .collect::<Vec<f64>>()
            };
            let best = errors(ScaleRule::Best);
            for &rule in rules(scheme).iter().filter(|&&rule| rule != ScaleRule::Best) {
                let other = errors(rule);
                let what = format!("{scheme}, {rule}, {rounding:?}");
                assert!(
                    best.iter().zip(&other).all(|(best, other)| *best <= other * (1.0 + 1e-5)),
                    "{what}"
                );
                let must_gain = rounding == Rounding::NearestEven && thinning() == 1;
                assert!(best != other || !must_gain, "{what}: best gains nothing");
            }
        }
    }
}

/// Large enough for threads. The rows repeat, but for the random bits, so one thread is the reference.
#[test]
fn threads_and_pieces_give_the_bits_of_the_whole() {
    let mut rng = Rng::new(10);
    let shape = [256 + 128 * (6 / thinning()), 2 * scaled(650)];
    let codes: Vec<u64> =
        weights(&mut rng, Bf16, 9973, 0).into_iter().cycle().take(shape[0] * shape[1]).collect();
    let src = Buffer::row_major(Bf16, &shape).filled(&codes);
    for &scheme in ELEMENT_SCHEMES {
        let builder = Quantize::new(scheme).rounding(Rounding::Stochastic { seed: 1 });
        let whole = ok(builder.clone().threads(1).to_quantized(&src.view()));
        let decoded = ok(whole.dequantize(F32));
        for isa in Isa::available() {
            let threaded = ok(builder.clone().threads(3).isa(isa).to_quantized(&src.view()));
            assert!(threaded.codes().as_bytes() == whole.codes().as_bytes(), "{isa}, {scheme}");
            assert!(threaded.scales().as_bytes() == whole.scales().as_bytes(), "{isa}, {scheme}");
        }
        let builder =
            if scheme.needs_amax() { builder.amax(ok(amax(&src.view()))) } else { builder };
        let lower = ok(src.view().slice(0, 128.., 1));
        let tile = ok(lower.clone().slice(1, ..shape[1].min(128), 1));
        let mut pieces =
            vec![ok(builder.clone().offset(128 * shape[1] as u64).to_quantized(&lower))];
        if !matches!(scheme, Scheme::Fp8Channel | Scheme::Int8Channel) {
            pieces.push(ok(builder.tile([128, 0], shape).to_quantized(&tile)));
        }
        for piece in pieces {
            let part = ok(ok(decoded.view().slice(0, 128.., 1)).slice(1, ..piece.shape()[1], 1));
            assert!(
                ok(piece.dequantize(F32)).as_bytes() == ok(part.to_tensor()).as_bytes(),
                "{scheme}"
            );
        }
    }
}

#[test]
fn defaults_layouts_and_worked_examples() {
    for &scheme in ELEMENT_SCHEMES {
        let default =
            if scheme_types(scheme).1 == E8M0 { ScaleRule::Even } else { ScaleRule::Amax };
        assert_eq!(
            (scheme.default_scale_rule(), scheme.scale_rules().len()),
            (default, rules(scheme).len())
        );
        let src = Buffer::row_major(F32, &[3, 70]).filled(&weights(&mut Rng::new(11), F32, 210, 0));
        let expected = Job::new(scheme, default, Settings::default()).check(&src, None);
        let quantized = ok(Quantize::new(scheme).to_quantized(&src.view()));
        assert_eq!(
            (quantized.shape(), quantized.global_scale()),
            (&src.shape[..], expected.global)
        );
        let (mut codes, mut scales) = storage(scheme, &src.shape, None);
        let name = |_| scheme.to_string();
        codes.expect(&expected.stored_codes(), name, |_, mut codes| {
            codes.copy_from(quantized.codes()).map(drop)
        });
        scales.expect(&expected.scales, name, |_, mut scales| {
            scales.copy_from(quantized.scales()).map(drop)
        });
        for shape in [[0, 32], [3, 0]] {
            let empty =
                ok(Quantize::new(scheme).to_quantized(&Buffer::row_major(F32, &shape).view()));
            assert_eq!(ok(empty.dequantize(F32)).shape(), shape);
        }
    }
    let first_bytes = |scheme, rule, start: [f32; 2]| {
        let quantized = ok(Quantize::new(scheme)
            .scale_rule(rule)
            .to_quantized(&[&start[..], &[0.0; 30]].concat()));
        [quantized.scales().as_bytes()[0], quantized.codes().as_bytes()[0]]
    };
    assert_eq!(first_bytes(Scheme::Mxfp8, ScaleRule::Floor, [957.0, 0.0]), [0x80, 0x7e]);
    assert_eq!(first_bytes(Scheme::Mxfp8, ScaleRule::Rceil, [957.0, 0.0]), [0x81, 0x77]);
    assert_eq!(first_bytes(Scheme::Mxfp4, ScaleRule::Floor, [-2.375, -0.625]), [0x7e, 0xae]);
    let q8 = ok(narrowcast::quantize(&[-63.5f32, 1.25, 1.75], Scheme::Q8_0));
    assert_eq!(q8.scales().as_bytes(), [0x00, 0x38]);
    assert_eq!(ok(q8.codes().as_slice::<i8>()), [-127, 2, 4]);
}
