//! Stochastic rounding: its exact rule, its statistics, and its independence of how work is split.

use narrowcast::DType::{self, *};
use narrowcast::{Cast, Multiply, Rounding};
use narrowcast_verify::oracle::{Operation, Value, float, nearest, noise, width};

use crate::support::{Buffer, Rng, Settings, check_arithmetic, check_cast, ok, scaled, types};

fn stochastic(seed: u64) -> Settings {
    Settings::new(Rounding::Stochastic { seed })
}

/// Every input is at, or one code beside, the point where its own random bits start to round it up.
#[test]
fn the_threshold_is_exact() {
    let mut rng = Rng::new(1);
    for source in [F64, F32, I64, U32] {
        for target in types() {
            let input = |index| {
                let steps = noise(7, index).wrapping_neg();
                let threshold = match float(target) {
                    Some(format) => format.between(rng.bits() % (format.largest + 1), steps),
                    None => {
                        let whole = rng.bits() >> (64 - 1 - rng.below(width(target) as usize));
                        Value::new(false, u128::from(whole) << 16 | u128::from(steps), -16)
                    }
                };
                let threshold = if rng.one_in(2) { threshold.negated() } else { threshold };
                nearest(&threshold, source).saturating_sub(rng.bits() % 2)
            };
            let src =
                Buffer::of(source, &(0..2 * scaled(2000) as u64).map(input).collect::<Vec<_>>());
            check_cast(&src, &mut Buffer::row_major(target, &src.shape), &[stochastic(7)]);
        }
    }
}

#[test]
fn offsets_reach_every_part_of_the_index() {
    let mut rng = Rng::new(2);
    for (source, target) in [(F32, Bf16), (F32, F16), (F64, F32), (Bf16, E2M1Packed), (F32, I16)] {
        let src = Buffer::of(source, &rng.ordinary(source, 600));
        let starts = [301, 1 << 32, 1 << 33, 3 << 33, 1 << 48, 1 << 63, u64::MAX - 400];
        let offsets = starts.into_iter().flat_map(|start| [start - 300, start - 301]);
        let settings: Vec<_> =
            offsets.map(|offset| Settings { offset, ..stochastic(rng.bits()) }).collect();
        check_cast(&src, &mut Buffer::row_major(target, &[600]), &settings);
    }
}

#[test]
fn pieces_give_the_bits_of_the_whole() {
    let mut rng = Rng::new(3);
    let src = Buffer::of(F32, &rng.ordinary(F32, 3000));
    let mut dst = Buffer::row_major(Bf16, &[3000]);
    let whole = check_cast(&src, &mut dst, &[stochastic(1)]).remove(0);
    for _ in 0..scaled(50) {
        let mut cuts = [0, rng.below(3000), rng.below(3000), rng.below(3000), 3000];
        cuts.sort_unstable();
        dst.expect(
            &whole,
            |_| format!("cuts {cuts:?}"),
            |isa, mut dst| {
                cuts.array_windows().try_for_each(|&[start, end]| {
                    let piece = stochastic(1).cast(isa).offset(start as u64);
                    piece.run(
                        &src.view().slice(0, start..end, 1)?,
                        &mut dst.view_mut().slice(0, start..end, 1)?,
                    )
                })
            },
        );
    }
}

#[test]
fn tiles_give_the_bits_of_the_whole() {
    let mut rng = Rng::new(4);
    for _ in 0..scaled(200) {
        let shape = [2 + rng.below(3), 2 + rng.below(20), 2 + rng.below(70)];
        let cut = shape.map(|length| 1 + rng.below(length - 1));
        let src = Buffer::random(&mut rng, F32, &shape, false).sampled(&mut rng);
        let mut dst = Buffer::random(&mut rng, F16, &shape, true);
        let settings = stochastic(rng.bits());
        let cast = check_cast(&src, &mut dst, &[settings]).remove(0);
        let squared =
            check_arithmetic(Operation::Multiply(1.0), Some(&src), &src, &mut dst, &[settings]);
        for (multiply, whole) in [(false, &cast), (true, &squared[0])] {
            dst.expect(
                whole,
                |_| format!("{src} cut at {cut:?}"),
                |isa, mut dst| {
                    (0..8).try_for_each(|corner: usize| {
                        let (mut from, mut to, mut origin) = (src.view(), dst.view_mut(), [0; 3]);
                        for axis in 0..3 {
                            let part = if corner >> axis & 1 == 0 {
                                0..cut[axis]
                            } else {
                                cut[axis]..shape[axis]
                            };
                            origin[axis] = part.start;
                            (from, to) =
                                (from.slice(axis, part.clone(), 1)?, to.slice(axis, part, 1)?);
                        }
                        let product = Multiply::new().rounding(settings.rounding).isa(isa);
                        match multiply {
                            true => product.tile(origin, shape).run(&from, &from, &mut to),
                            false => settings.cast(isa).tile(origin, shape).run(&from, &mut to),
                        }
                    })
                },
            );
        }
    }
}

#[test]
fn a_tile_may_lie_deep_in_a_huge_array() {
    let (origin, whole) = ([(1 << 20) - 2, 1 << 19], [1 << 21, (1 << 20) + 1]);
    let rows = [(); 4].map(|()| Rng::new(5).ordinary(F32, 100));
    let expected = rows.iter().zip(origin[0]..).flat_map(|(codes, row)| {
        let settings = Settings { offset: (row * whole[1] + origin[1]) as u64, ..stochastic(3) };
        check_cast(&Buffer::of(F32, codes), &mut Buffer::row_major(E4M3, &[100]), &[settings])
            .remove(0)
    });
    let src = Buffer::row_major(F32, &[4, 100]).filled(&rows.concat());
    Buffer::row_major(E4M3, &[4, 100]).expect(
        &expected.collect::<Vec<_>>(),
        |_| "a tile".into(),
        |isa, mut dst| stochastic(3).cast(isa).tile(origin, whole).run(&src.view(), &mut dst),
    );
}

/// For copies of a value that lies `fraction` of the way from 1 to 1 + `gap`, which went up.
fn went_up(target: DType, gap: f32, fraction: f32, seed: u64, offset: u64) -> Vec<bool> {
    let cast = Cast::new().rounding(Rounding::Stochastic { seed }).offset(offset);
    let rounded = ok(cast.to_tensor(&vec![1.0 + gap * fraction; scaled(1 << 20)], target));
    let values = ok(Cast::new().to_vec::<f32>(&rounded));
    assert!(values.iter().all(|&value| value == 1.0 || value == 1.0 + gap));
    values.into_iter().map(|value| value > 1.0).collect()
}

/// Within five standard deviations.
#[track_caller]
fn assert_rate(events: impl ExactSizeIterator<Item = bool>, probability: f64, what: &str) {
    let trials = events.len() as f64;
    let count = events.filter(|&event| event).count() as f64;
    let deviation = (trials * probability * (1.0 - probability)).sqrt();
    assert!((count - trials * probability).abs() <= 5.0 * deviation, "{what}: {count} of {trials}");
}

#[test]
fn there_is_no_bias() {
    for (target, gap) in
        [(Bf16, 1.0 / 128.0), (F16, 1.0 / 1024.0), (E4M3, 0.125), (E2M1, 0.5), (U8, 1.0)]
    {
        for fraction in [0.0, 1.0 / 4096.0, 1.0 / 64.0, 0.25, 0.5, 0.8125, 4095.0 / 4096.0] {
            let events = went_up(target, gap, fraction, 11, 0).into_iter();
            assert_rate(events, fraction.into(), &format!("{target} at {fraction}"));
        }
    }
}

#[test]
fn neighbours_seeds_and_pages_are_uncorrelated() {
    for fraction in [0.5, 0.125] {
        let both = f64::from(fraction * fraction);
        let sample = |seed, offset| went_up(Bf16, 1.0 / 128.0, fraction, seed, offset);
        let base = sample(0, 0);
        for lag in [1, 2, 3, 4, 8, 16, 64, 1024, 4096, 1 << 16, 1 << 32, 1 << 33, 1 << 34] {
            let pairs = base.iter().zip(sample(0, lag));
            assert_rate(pairs.map(|(&a, b)| a && b), both, &format!("lag {lag}"));
        }
        for seed in [1, 2, 3, 1 << 32, 1 << 63, u64::MAX] {
            for lag in 0..3 {
                let pairs = base.iter().zip(sample(seed, lag));
                assert_rate(pairs.map(|(&a, b)| a && b), both, &format!("seed {seed}, lag {lag}"));
            }
        }
    }
}

#[test]
fn one_element_is_unbiased_over_seeds() {
    for offset in [0, 1] {
        let up = |seed: usize| {
            let mut out = [0u8];
            let cast = Cast::new().rounding(Rounding::Stochastic { seed: seed as u64 });
            ok(cast.offset(offset).run(&[0.25f32], &mut out));
            out[0] == 1
        };
        assert_rate((0..scaled(50_000)).map(up), 0.25, "consecutive seeds");
    }
}
