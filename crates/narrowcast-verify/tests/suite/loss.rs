//! The loss report: its figures, and that nothing but the data decides them.

use narrowcast::DType::{self, *};
use narrowcast::{Cast, Isa, Loss, Overflow};
use narrowcast_verify::oracle::{Place, Value, decode};

use crate::layouts::{random_shape, random_type};
use crate::support::{
    Backend, Buffer, Rng, Settings, check_cast, is_misrounded, ok, scaled, thinning, types,
};

#[derive(Debug, Default)]
struct Figures {
    /// Elements, overflowed, underflowed, NaN and infinite.
    counts: [u64; 5],
    max_abs_input: f64,
    max_abs_error: f64,
    signal: f64,
    noise: f64,
}

impl Figures {
    fn add(&mut self, input: &Value, output: &Value, overflowed: bool, underflowed: bool) {
        let events =
            [true, overflowed, underflowed, input.is_nan(), !input.is_finite() && !input.is_nan()];
        self.counts.iter_mut().zip(events).for_each(|(count, event)| *count += u64::from(event));
        let is_kept = match (input.is_finite(), output.is_finite()) {
            (true, true) => true,
            _ if input.is_nan() => output.is_nan(),
            _ => input.to_f64() == output.to_f64(),
        };
        if !is_kept {
            (self.max_abs_error, self.noise) = (f64::INFINITY, f64::INFINITY);
        }
        if input.is_finite() {
            let size = input.to_f64().abs();
            self.max_abs_input = self.max_abs_input.max(size);
            if output.is_finite() {
                let error = input.minus(output).to_f64().abs();
                self.max_abs_error = self.max_abs_error.max(error);
                self.signal += size * size;
                self.noise += error * error;
            }
        }
    }

    fn of_cast(src: &Buffer, target: DType, settings: Settings) -> Self {
        let mut figures = Self::default();
        for (code, index) in src.codes().into_iter().zip(settings.offset..) {
            let input = decode(src.dtype, code);
            let result =
                Place::new(&input, target).round(settings.rounding, settings.overflow, index);
            figures.add(
                &input,
                &decode(target, result.code),
                result.overflowed,
                result.underflowed,
            );
        }
        figures
    }

    #[track_caller]
    fn assert_match(&self, loss: Loss, what: &str) {
        let close = |a: f64, b: f64| a == b || (a - b).abs() <= 1e-12 * a.abs().min(b.abs());
        // Only a 64-bit integer is inexact in f64, and may be rounded either way.
        let near =
            |a: f64, b: f64| a == b || b > 2f64.powi(53) && a.to_bits().abs_diff(b.to_bits()) <= 2;
        let counts =
            [loss.count(), loss.overflowed(), loss.underflowed(), loss.nan(), loss.infinite()];
        let sqnr = 10.0 * (self.signal.log10() - self.noise.log10());
        let right = counts == self.counts
            && near(loss.max_abs_input(), self.max_abs_input)
            && near(loss.max_abs_error(), self.max_abs_error)
            && close(loss.signal(), self.signal)
            && close(loss.noise(), self.noise)
            && (loss.sqnr_db() == f64::INFINITY) == (self.max_abs_error == 0.0)
            && (!sqnr.is_finite() || (loss.sqnr_db() - sqnr).abs() < 1e-9);
        assert!(right, "{what}: {loss:?}, not {self:?}");
    }
}

/// The report of a cast, which must be the same on every back end, with and without an output.
fn measure(src: &Buffer, dst: &mut Buffer, settings: Settings) -> Loss {
    let first = ok(settings.cast(Isa::available()[0]).loss(&src.view(), dst.dtype));
    let expected = check_cast(src, dst, &[settings]).remove(0);
    dst.expect(
        &expected,
        |_| format!("measuring {src}"),
        |isa, mut dst| {
            let cast = settings.cast(isa);
            for loss in [cast.measure(&src.view(), &mut dst)?, cast.loss(&src.view(), dst.dtype())?]
            {
                assert!(
                    loss.to_bytes() == first.to_bytes() || is_misrounded(dst.dtype()),
                    "{isa}, {src} to {}: {loss:?} and {first:?}",
                    dst.dtype()
                );
            }
            Ok(())
        },
    );
    first
}

#[test]
fn figures_for_every_pair_of_types() {
    let mut rng = Rng::new(1);
    let pairs = types().flat_map(|source| types().map(move |target| (source, target)));
    for (source, target) in rng.thinned(pairs) {
        let ties = rng.ties(source, if target == E8M0 { E8M0 } else { E4M3 });
        let ties = (0..100).map(|_| rng.pick(&ties)).collect();
        for codes in [rng.ordinary(source, 150), rng.codes(source, 100), ties] {
            let src = Buffer::of(source, &codes);
            for settings in
                rng.shuffled(Settings::all(target)).into_iter().take(4).chain([Settings::default()])
            {
                let loss = measure(&src, &mut Buffer::row_major(target, &src.shape), settings);
                let what = format!("{source} to {target}, {settings:?}");
                Figures::of_cast(&src, target, settings).assert_match(loss, &what);
            }
        }
    }
}

#[test]
fn counts_at_the_ends_of_every_range() {
    let mut rng = Rng::new(2);
    for source in [F64, F32, I64] {
        for target in rng.thinned(types()) {
            let value = |&code: &u64| decode(target, code);
            let ends: Vec<Value> = crate::support::edges(target).iter().map(value).collect();
            let factors = [0x0800, 0x1000, 0x1001, 0x1008, 0x1040, 0x1080, 0x1100, 0x1400, 0x1800];
            let factors = factors.map(|factor: u32| Value::new(false, factor, -12));
            let near = ends.iter().flat_map(|end| factors.iter().map(|factor| end.times(factor)));
            let codes: Vec<u64> =
                near.map(|x| narrowcast_verify::oracle::nearest(&x, source)).collect();
            let src = Buffer::of(source, &[&codes[..], &codes[..]].concat());
            for settings in Settings::all(target) {
                let loss = measure(&src, &mut Buffer::row_major(target, &src.shape), settings);
                let what = format!("{source} to {target}, {settings:?}");
                Figures::of_cast(&src, target, settings).assert_match(loss, &what);
            }
        }
    }
}

#[test]
fn layouts_and_threads_change_no_bit_of_it() {
    let mut rng = Rng::new(3);
    for round in 0..scaled(600) {
        let (source, target) = (random_type(&mut rng), random_type(&mut rng));
        let large = round < 2 && thinning() == 1;
        let shape =
            if large { vec![1100, 1202] } else { random_shape(&mut rng, &[source, target]) };
        let src = Buffer::random(&mut rng, source, &shape, true);
        let codes = rng.ordinary(source, src.len().min(5003));
        let codes: Vec<u64> = codes.into_iter().cycle().take(src.len()).collect();
        let settings = Settings::random(&mut rng, target);
        let plain = Buffer::row_major(source, &shape).filled(&codes);
        let expected = measure(
            &plain,
            &mut Buffer::row_major(target, &shape),
            Settings { threads: 1, ..settings },
        );
        let (src, mut dst) = (src.filled(&codes), Buffer::random(&mut rng, target, &shape, true));
        let loss = measure(&src, &mut dst, Settings { threads: 2 + round, ..settings });
        assert!(
            loss.to_bytes() == expected.to_bytes(),
            "{src} to {dst}: {loss:?}, not {expected:?}"
        );
    }
}

#[test]
fn between_compares_any_two_arrays() {
    let mut rng = Rng::new(4);
    for _ in 0..scaled(500) {
        let (source, target) = (random_type(&mut rng), random_type(&mut rng));
        let shape = [1 + rng.below(3), 2 * rng.below(60)];
        let [a, b] = [source, target]
            .map(|dtype| Buffer::random(&mut rng, dtype, &shape, false).sampled(&mut rng));
        let mut figures = Figures::default();
        for (x, y) in a.codes().into_iter().zip(b.codes()) {
            let (x, y) = (decode(source, x), decode(target, y));
            figures.add(
                &x,
                &y,
                x.is_finite() && !y.is_finite(),
                x.is_finite() && !x.is_zero() && y.is_zero(),
            );
        }
        for backend in Backend::all() {
            let loss = ok(backend.run(|_| Loss::between(&a.view(), &b.view())));
            figures.assert_match(loss, &format!("{backend}: {a} and {b}"));
        }
    }
}

#[test]
fn reports_of_pieces_merge_and_cross_processes() {
    let src = Buffer::row_major(F32, &[500]).sampled(&mut Rng::new(5));
    let piece = |range| ok(Cast::new().loss(&ok(src.view().slice(0, range, 1)), F16));
    let merged = Loss::default().merge(piece(0..33)).merge(piece(33..500));
    let figures = Figures::of_cast(&src, F16, Settings::default());
    figures.assert_match(merged, "merged");
    figures.assert_match(Loss::from_bytes(merged.to_bytes()), "through bytes");
}

#[test]
fn an_example_worked_by_hand() {
    let values = [1.0f32, 70000.0, 1e-10, f32::NAN, f32::NEG_INFINITY, 2049.0];
    let loss = ok(Cast::new().loss(&values, F16));
    assert_eq!([loss.overflowed(), loss.underflowed(), loss.nan(), loss.infinite()], [1; 4]);
    assert_eq!((loss.max_abs_error(), loss.max_abs_input()), (f64::INFINITY, 70000.0));
    assert_eq!(loss.sqnr_db(), f64::NEG_INFINITY);
    let saturated = ok(Cast::new().overflow(Overflow::Saturate).loss(&values[..4], F16));
    assert_eq!((saturated.overflowed(), saturated.max_abs_error()), (1, 4496.0));
    assert_eq!(ok(Cast::new().loss(&[1.0, 1e-200], F32)).sqnr_db().round(), 4000.0);
    assert_eq!(ok(Cast::new().loss(&[1.0f32], F16)).sqnr_db(), f64::INFINITY);
}
