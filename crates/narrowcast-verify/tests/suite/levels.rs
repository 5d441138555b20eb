//! The schemes whose codes count levels. Their search is free, so the oracle takes its scales and
//! checks the codes, the values and the error.

use narrowcast::DType::{self, *};
use narrowcast::{
    Dequantize, ErrorKind, Quantize, Quantized, Reduce, Rounding, ScaleRule, Scheme, View,
};
use narrowcast_verify::oracle::{LevelScheme, Place, Value, decode, nearest};

use crate::quantize::{SOURCES, weights};
use crate::support::{Backend, Buffer, ELEMENT_SCHEMES, Rng, ok, scaled};

pub fn schemes() -> impl Iterator<Item = (Scheme, LevelScheme)> + Clone {
    let rows = Scheme::ALL.iter().copied().filter(|scheme| !ELEMENT_SCHEMES.contains(scheme));
    let spelled = ["int4-g48", "int4-g256"].map(|name| ok(name.parse()));
    rows.chain(spelled).map(|scheme| (scheme, LevelScheme::named(&scheme.to_string()).unwrap()))
}

/// Values with the bell shape of weights.
pub fn bell(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| (0..6).map(|_| rng.below(2001) as f32 - 1000.0).sum::<f32>() / 3e4).collect()
}

/// The one result that every back end gives.
pub fn agreed(quantize: &Quantize, source: &View) -> Quantized {
    let first = ok(quantize.to_quantized(source));
    for backend in Backend::all() {
        let other = ok(backend.run(|isa| quantize.clone().isa(isa).to_quantized(source)));
        assert!(other.scales().as_bytes() == first.scales().as_bytes(), "{backend}: {quantize:?}");
        assert!(other.codes().as_bytes() == first.codes().as_bytes(), "{backend}: {quantize:?}");
    }
    first
}

pub fn round_trip(quantize: &Quantize, values: &[f32]) -> Vec<f64> {
    ok(agreed(quantize, &View::from_slice(values)).dequantize(F64)).view().iter().collect()
}

fn exact_values(rules: &LevelScheme, codes: &[u8], scales: &[u8]) -> Vec<Value> {
    let (codes, groups) = (rules.codes(codes), rules.groups(scales));
    assert_eq!(codes.len(), groups.len() * rules.width);
    codes.iter().enumerate().map(|(i, &code)| rules.value(code, &groups[i / rules.width])).collect()
}

/// Checks the codes of `src`, and that each way to decode them gives their values.
fn check(scheme: Scheme, rules: &LevelScheme, src: &Buffer, rule: ScaleRule, rounding: Rounding) {
    let offset = if let Rounding::Stochastic { .. } = rounding { 5 } else { 0 };
    let quantize = Quantize::new(scheme).scale_rule(rule).rounding(rounding).offset(offset);
    let quantized = agreed(&quantize, &src.view());
    let (codes, scales) = (quantized.codes().as_bytes(), quantized.scales().as_bytes());
    let (found, groups) = (rules.codes(codes), rules.groups(scales));
    let inputs: Vec<Value> = src.codes().into_iter().map(|code| decode(src.dtype, code)).collect();
    let values = exact_values(rules, codes, scales);
    for (i, input) in inputs.iter().enumerate() {
        let (group, block) =
            (&groups[i / rules.width], &inputs[i - i % rules.block()..][..rules.block()]);
        let what =
            || format!("{scheme}, {rule}, {rounding}, {} in {group:?}, {src}", input.to_f64());
        let is_finite = block.iter().all(Value::is_finite);
        assert_eq!(
            decode(src.dtype, nearest(&values[i], src.dtype)).is_finite(),
            is_finite,
            "{}",
            what()
        );
        if is_finite && !group.scale.is_zero() {
            assert_eq!(
                found[i],
                rules.code(input, group, src.dtype, rounding, 5 + i as u64),
                "{}",
                what()
            );
        }
    }
    let expected: Vec<u64> = values.iter().map(|value| nearest(value, src.dtype)).collect();
    Buffer::row_major(src.dtype, &src.shape).expect(
        &expected,
        |i| format!("{scheme}, {i:?}"),
        |isa, mut dst| quantize.clone().isa(isa).fake_quantize(&src.view(), &mut dst),
    );
}

#[test]
fn codes_are_rounded_once_at_every_size() {
    let mut rng = Rng::new(1);
    let jobs = schemes().flat_map(|scheme| SOURCES.map(|source| (scheme.clone(), source)));
    for ((scheme, rules), source) in rng.thinned(jobs) {
        let columns = rules.block() * 256usize.div_ceil(rules.block());
        let tops = [0, -5, -14, -20, -26, 15, 16, 22, 30, 127, -130];
        let mut codes = tops.map(|top| weights(&mut rng, source, columns, top)).concat();
        codes.extend(rng.codes(source, columns));
        let src = Buffer::random(&mut rng, source, &[tops.len() + 1, columns], true).filled(&codes);
        check(scheme, &rules, &src, ScaleRule::Best, Rounding::NearestEven);
        let rounding = rng.pick(&[Rounding::NearestEven, Rounding::Stochastic { seed: 3 }]);
        check(scheme, &rules, &src, ScaleRule::Amax, rounding);
    }
}

/// Under `amax` the extremes fix the scales, so the other elements can be put on and beside ties.
#[test]
fn ties_go_to_even_codes() {
    let mut rng = Rng::new(2);
    for (scheme, rules) in rng.thinned(schemes()) {
        let len = rules.block() * 512usize.div_ceil(rules.block());
        let mut values = bell(&mut rng, len);
        values
            .chunks_mut(rules.width)
            .for_each(|group| group[..2].copy_from_slice(&[-0.2713, 0.2391]));
        let amax = Quantize::new(scheme).scale_rule(ScaleRule::Amax);
        let groups = rules.groups(ok(amax.to_quantized(&values)).scales().as_bytes());
        for (i, value) in values.iter_mut().enumerate().filter(|(i, _)| i % rules.width > 1) {
            let code = rng.below(rules.levels.len() - 1);
            let [low, high] =
                [code, code + 1].map(|code| rules.value(code, &groups[i / rules.width]).to_f64());
            let tie = ((low + high) / 2.0) as f32;
            *value = rng.pick(&[tie, tie.next_up(), tie.next_down()]).clamp(-0.2713, 0.2391);
        }
        let codes: Vec<u64> = values.iter().map(|value| value.to_bits().into()).collect();
        check(scheme, &rules, &Buffer::of(F32, &codes), ScaleRule::Amax, Rounding::NearestEven);
    }
}

/// Any bytes for the codes and the scales of `shape`, with the values that they stand for.
fn any_parts(
    rng: &mut Rng,
    scheme: Scheme,
    rules: &LevelScheme,
    shape: &[usize],
) -> ([Buffer; 2], Vec<Value>) {
    let parts = [ok(scheme.codes_layout(shape)), ok(scheme.scales_layout(shape))].map(|layout| {
        let codes = match layout.dtype() {
            U8 => (0..layout.len()).map(|_| rng.bits() & 0xff).collect(),
            dtype => rng.codes(dtype, layout.len()),
        };
        Buffer::random(rng, layout.dtype(), layout.shape(), true).filled(&codes)
    });
    let [codes, scales] = parts.each_ref().map(|part| ok(part.view().to_tensor()));
    let values = exact_values(rules, codes.as_bytes(), scales.as_bytes());
    (parts, values)
}

#[test]
fn any_bytes_decode_to_their_values() {
    let mut rng = Rng::new(3);
    for (scheme, rules) in rng.thinned(schemes()) {
        let shape = [3, rules.block() * scaled(1800).div_ceil(rules.block())];
        let ([codes, scales], values) = any_parts(&mut rng, scheme, &rules, &shape);
        for target in [F64, F32, Bf16, F16] {
            let expected: Vec<u64> = values.iter().map(|value| nearest(value, target)).collect();
            Buffer::random(&mut rng, target, &shape, true).expect(
                &expected,
                |i| format!("{scheme}, {i:?} of {codes} and {scales}"),
                |isa, mut dst| {
                    Dequantize::new(scheme).isa(isa).run(&codes.view(), &scales.view(), &mut dst)
                },
            );
        }
    }
}

#[test]
fn dot_products_are_exact() {
    let mut rng = Rng::new(4);
    for (scheme, rules) in rng.thinned(schemes()) {
        for (rows, least) in [(5, 256), (1, scaled(17_000))] {
            let columns = rules.block() * least.div_ceil(rules.block());
            let values = bell(&mut rng, rows * columns);
            let quantized =
                ok(narrowcast::quantize(&ok(View::new(&values, [rows, columns])), scheme));
            let values =
                exact_values(&rules, quantized.codes().as_bytes(), quantized.scales().as_bytes());
            let dtype = rng.pick(&[F32, Bf16]);
            let other = Buffer::row_major(dtype, &[2, 1, columns]).filled(&weights(
                &mut rng,
                dtype,
                2 * columns,
                3,
            ));
            let others: Vec<Value> =
                other.codes().into_iter().map(|code| decode(dtype, code)).collect();
            let dot = |(a, b): (&[Value], &[Value])| {
                a.iter().zip(b).map(|(a, b)| a.times(b)).reduce(|a, b| a.plus(&b)).unwrap()
            };
            let pairs = others
                .chunks(columns)
                .flat_map(|other| values.chunks(columns).map(move |row| (row, other)));
            let sums: Vec<Value> = pairs.map(dot).collect();
            for (target, rounding) in [(F32, Rounding::NearestEven), (F64, Rounding::Down)] {
                let round =
                    |sum| Place::new(sum, target).round(rounding, Default::default(), 0).code;
                Buffer::row_major(target, &[2, rows]).expect(
                    &Vec::from_iter(sums.iter().map(round)),
                    |i| format!("{scheme}, {i:?} of {rows} x {columns}"),
                    |isa, mut dst| {
                        Reduce::new().isa(isa).rounding(rounding).vecdot_quantized(
                            &quantized,
                            &other.view(),
                            &mut dst,
                        )
                    },
                );
            }
        }
    }
}

#[test]
fn zeros_repeats_and_outliers_survive() {
    for (scheme, rules) in schemes() {
        let (quantize, len) = (Quantize::new(scheme), rules.block());
        assert!(
            round_trip(&quantize, &vec![0.0; len]).iter().all(|&value| value == 0.0),
            "{scheme}"
        );
        for value in [1.0, -0.37, 0.37, 6e4, -6e4] {
            let near = |&got: &f64| (got / f64::from(value) - 1.0).abs() < 2e-3;
            assert!(round_trip(&quantize, &vec![value; len]).iter().all(near), "{scheme}, {value}");
            let mut lone = vec![0.0; len];
            lone[7] = value;
            let mut decoded = round_trip(&quantize, &lone);
            assert!(near(&decoded.remove(7)), "{scheme}, {value}");
            // The uneven levels have no zero, and their nearest is 1 beside 127.
            let allowed =
                f64::from(value.abs()) / if rules.levels.contains(&0) { 500.0 } else { 100.0 };
            assert!(decoded.iter().all(|rest| rest.abs() <= allowed), "{scheme}, {value}");
        }
    }
}

/// The squared error beside the values' own squares.
fn relative_error(quantize: &Quantize, values: &[f32]) -> f64 {
    let pairs = values.iter().map(|&value| f64::from(value)).zip(round_trip(quantize, values));
    let [error, size] =
        pairs.fold([0.0; 2], |[error, size], (x, y)| [error + (x - y).powi(2), size + x * x]);
    error / size
}

#[test]
fn the_search_gains_and_holds_to_the_ends_of_f16() {
    let mut rng = Rng::new(5);
    for (scheme, rules) in rng.thinned(schemes()) {
        let (best, values) = (Quantize::new(scheme), bell(&mut rng, 3072));
        let usual = relative_error(&best, &values);
        let spanning = relative_error(&best.clone().scale_rule(ScaleRule::Amax), &values);
        assert!(usual < 0.97 * spanning, "{scheme}: {usual} beside {spanning}");
        // A uniform quantizer of a bell over four deviations or more does no worse than this.
        assert!(usual < 2.6 / rules.levels.len().pow(2) as f64 * 1.6, "{scheme}: {usual}");
        // These take the stored scales among f16's subnormals, and to its largest values.
        let longest = rules.levels.iter().map(|level| level.abs()).max().unwrap() as f32;
        let reach = longest * if rules.block() > rules.width { 128.0 } else { 1.0 };
        for factor in [reach * 1e-5, 3e5] {
            let moved: Vec<f32> = values.iter().map(|value| value * factor).collect();
            let error = relative_error(&best, &moved);
            assert!(error < 1.15 * usual, "{scheme} times {factor}: {error} beside {usual}");
        }
        for factor in [1e-6, 1e-7, 1e-30, 1e12, 1e38] {
            let moved: Vec<f32> = values.iter().map(|value| value * factor).collect();
            assert!(relative_error(&best, &moved) <= 1.0, "{scheme} times {factor}");
        }
    }
}

#[test]
fn threads_and_pieces_give_the_bits_of_the_whole() {
    let (mut rng, shape) = (Rng::new(6), [scaled(720).max(4), 768]);
    let (values, importance) =
        (bell(&mut rng, shape[0] * shape[1]), Vec::from_iter((0..768).map(|i| (i % 13) as f32)));
    let matrix = ok(View::new(&values, shape));
    for (scheme, _) in rng.thinned(schemes()) {
        let quantize = Quantize::new(scheme).importance(&importance[..]);
        let whole = ok(quantize.clone().threads(3).to_quantized(&matrix));
        let piece = ok(quantize.threads(1).to_quantized(&ok(matrix.clone().slice(0, 3.., 1))));
        let same = ok(whole.rows(3..shape[0]));
        assert!(piece.codes().as_bytes() == same.codes().as_bytes(), "{scheme}");
        assert!(piece.scales().as_bytes() == same.scales().as_bytes(), "{scheme}");
    }
}

#[test]
fn the_loss_is_that_of_the_decoded_values() {
    let values = bell(&mut Rng::new(7), 6144);
    for (scheme, _) in schemes() {
        let (quantize, size) =
            (Quantize::new(scheme), values.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>());
        let ratio = ok(quantize.loss(&values)).noise() / size / relative_error(&quantize, &values);
        assert!((ratio - 1.0).abs() < 1e-4, "{scheme}");
    }
}

#[test]
fn wrong_shapes_and_modes_are_refused() {
    for (scheme, rules) in schemes() {
        let error = narrowcast::quantize(&vec![0f32; rules.block() + 8], scheme).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Shape
                && error.to_string().contains(&rules.block().to_string())
        );
        let upward =
            Quantize::new(scheme).rounding(Rounding::Up).to_quantized(&vec![0f32; rules.block()]);
        assert_eq!(upward.unwrap_err().kind(), ErrorKind::Option);
        let empty =
            ok(narrowcast::quantize(&ok(View::new(&[0f32; 0], [0, rules.block()])), scheme));
        assert_eq!(ok(empty.dequantize(F32)).shape(), [0, rules.block()]);
    }
}

/// Model files hold more schemes than are written. Their names spell them.
#[test]
fn spelled_schemes_decode() {
    let decoded = |name: &str, global: Option<f32>, codes: View, scales: View, len: usize| {
        let (scheme, mut values, mut dot): (Scheme, _, _) =
            (ok(name.parse()), vec![0f64; len], 0f64);
        assert_eq!(scheme.to_string(), name);
        assert_eq!(
            narrowcast::quantize(&vec![0f32; len], scheme).unwrap_err().kind(),
            ErrorKind::Option
        );
        let decoder = global.into_iter().fold(Dequantize::new(scheme), Dequantize::global_scale);
        ok(decoder.run(&codes, &scales, &mut values));
        ok(Reduce::new().vecdot_codes(&decoder, &codes, &scales, &vec![1u8; len], &mut dot));
        assert_eq!(dot, values.iter().sum::<f64>(), "{name}");
        values
    };
    let typed = |bytes, dtype: DType| ok(View::from_bytes(bytes, dtype, [<[u8]>::len(bytes)]));
    let with_zeros = View::from_slice(&[0.5f32, -128.0, 2.0, 3.0]);
    assert_eq!(
        decoded("int8-g2-zero", None, typed(&[127, 0, 3, 255], I8), with_zeros, 4),
        [127.5, 64.0, 0.0, -8.0]
    );
    let row = View::from_slice(&[0.25f32, 1.0]);
    assert_eq!(decoded("int4-channel-zero", None, typed(&[0xf0], U8), row, 2), [-2.25, 1.5]);
    assert_eq!(
        decoded("e5m2-channel", None, typed(&[0x3c, 0xc0], E5M2), View::from_slice(&[3f32]), 2),
        [3.0, -6.0]
    );
    let third = f64::from(1f32 / 3.0);
    let factored =
        decoded("e2m1-g16-factor", Some(1.0 / 3.0), typed(&[0xa7], U8), typed(&[0x3f], E4M3), 2);
    assert_eq!(factored, [6.0 * 1.875 * third, -1.875 * third]);
    assert_eq!(ok("INT4-g128".parse::<Scheme>()), Scheme::Int4);
    for name in ["int4-g0", "int4-g3", "e4m3-g32-zero", "int8-b4x24", "int5-g32", "int4-"] {
        assert!(name.parse::<Scheme>().is_err(), "{name}");
    }
}
