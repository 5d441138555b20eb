//! Quantizing and decoding in one pass.

use narrowcast::DType::*;
use narrowcast::{ErrorKind, Loss, Quantize, Scheme};

use crate::quantize::{SOURCES, rules, weights};
use crate::support::{Backend, Buffer, ELEMENT_SCHEMES, Job, Rng, Settings, edges, ok};

#[test]
fn it_gives_what_the_codes_decode_to_and_reports_that_loss() {
    let mut rng = Rng::new(1);
    let shapes = [[40, 2], [9, 50], [140, 130], [5, 576], [3, 514], [2, 4130]];
    let jobs = ELEMENT_SCHEMES.iter().flat_map(|&scheme| shapes.map(|shape| (scheme, shape)));
    for (scheme, shape) in rng.thinned(jobs) {
        let source = rng.pick(&SOURCES);
        let mut codes = weights(&mut rng, source, shape[0] * shape[1], 0);
        codes[rng.below(shape[0] * shape[1])] = rng.pick(&edges(source));
        let src = Buffer::random(&mut rng, source, &shape, true).filled(&codes);
        let mut job = Job::new(scheme, rng.pick(rules(scheme)), Settings::random(&mut rng, E4M3));
        job.scale_dtype = (scheme.group().is_none() && rng.one_in(2)).then_some(Bf16);
        let (blocks, target) = (job.check(&src, None), rng.pick(&[source, source, F32, F64]));
        job.check_fake(&src, &blocks, &mut Buffer::random(&mut rng, target, &shape, true));

        let decoded = Buffer::row_major(F32, &shape).filled(&blocks.decoded(F32));
        let expected = ok(Loss::between(&src.view(), &decoded.view()));
        let losses =
            Backend::all().iter().map(|on| on.run(|isa| ok(job.builder(isa).loss(&src.view()))));
        let losses: Vec<Loss> = losses.collect();
        assert!(losses.iter().all(|loss| *loss == losses[0]), "{job:?}");
        let exact = |loss: Loss| {
            let counts =
                [loss.count(), loss.overflowed(), loss.underflowed(), loss.nan(), loss.infinite()];
            (counts, loss.max_abs_error(), loss.max_abs_input())
        };
        assert_eq!(exact(losses[0]), exact(expected), "{job:?}");
        let (got, noise) = (losses[0].noise(), expected.noise());
        assert!((noise * (1.0 - 1e-12)..=noise * (1.0 + 1e-12)).contains(&got), "{job:?}");
    }
}

#[test]
fn a_refusal_leaves_the_output() {
    let (mut floats, mut bytes) = ([7f32; 3], [7u8; 3]);
    let fake = |scheme| Quantize::new(scheme);
    let refusals = [
        (fake(Scheme::Mxfp8).fake_quantize(&[1f32; 4], &mut floats), ErrorKind::Shape),
        (fake(Scheme::Mxfp4).fake_quantize(&[1f32; 3], &mut floats), ErrorKind::Shape),
        (fake(Scheme::Fp8Block).fake_quantize(&[1f32; 3], &mut floats), ErrorKind::Shape),
        (fake(Scheme::Mxfp8).fake_quantize(&[1f64; 3], &mut floats), ErrorKind::Type),
        (fake(Scheme::Mxfp8).fake_quantize(&[1f32; 3], &mut bytes), ErrorKind::Type),
        (
            fake(Scheme::Mxfp8).scale_dtype(Bf16).fake_quantize(&[1f32; 3], &mut floats),
            ErrorKind::Option,
        ),
    ];
    for (result, kind) in refusals {
        assert_eq!(result.unwrap_err().kind(), kind);
    }
    assert_eq!((floats, bytes), ([7.0; 3], [7; 3]));
}
