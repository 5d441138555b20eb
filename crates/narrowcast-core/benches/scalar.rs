//! Scalar conversions and arithmetic in plain loops, beside the `half` crate.
//!
//! `cargo bench -p narrowcast-core` prints nanoseconds per element, and our speed over `half`'s.

use std::hint::black_box;
use std::time::Instant;

use narrowcast_core::{Bf16, F16};

const LEN: usize = 4096;

/// The best time per element of each job. They take turns, so that they meet the same noise.
fn race<const N: usize>(mut jobs: [&mut dyn FnMut(); N]) -> [f64; N] {
    let mut best = [f64::INFINITY; N];
    for _ in 0..1000 {
        for (job, best) in jobs.iter_mut().zip(&mut best) {
            let start = Instant::now();
            job();
            *best = best.min(start.elapsed().as_secs_f64() * 1e9 / LEN as f64);
        }
    }
    best
}

/// Values of both signs between 2^-4 and 2^4.
fn sample(seed: u32) -> Vec<f32> {
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        f32::from_bits((state & 0x8000_0000) + (123 << 23) + (state >> 5 & 0x03ff_ffff))
    };
    (0..LEN).map(|_| next()).collect()
}

/// A job that fills a buffer with `function` of two others.
fn map<T: Copy, R: Clone + Default>(
    a: Vec<T>,
    b: Vec<T>,
    function: impl Fn(T, T) -> R,
) -> impl FnMut() {
    let mut results = vec![R::default(); LEN];
    move || {
        for ((result, &a), &b) in results.iter_mut().zip(black_box(&a)).zip(black_box(&b)) {
            *result = function(a, b);
        }
        black_box(&mut results);
    }
}

/// A job in which each step waits for the one before.
fn fold<T: Copy>(a: Vec<T>, b: Vec<T>, step: impl Fn(T, T, T) -> T) -> impl FnMut() {
    move || {
        black_box(black_box(&a).iter().zip(&b).fold(a[0], |total, (&a, &b)| step(total, a, b)));
    }
}

macro_rules! jobs {
    ($t:ty) => {{
        let narrow = |seed| sample(seed).into_iter().map(<$t>::from_f32).collect::<Vec<_>>();
        let wide = || sample(1).into_iter().map(f64::from).collect::<Vec<_>>();
        let jobs: Vec<(_, Box<dyn FnMut()>)> = vec![
            ("from_f32", Box::new(map(sample(1), sample(1), |a, _| <$t>::from_f32(a)))),
            ("from_f64", Box::new(map(wide(), wide(), |a, _| <$t>::from_f64(a)))),
            ("to_f32", Box::new(map(narrow(1), narrow(2), |a, _| a.to_f32()))),
            ("to_f64", Box::new(map(narrow(1), narrow(2), |a, _| a.to_f64()))),
            (
                "from_f32, singly",
                Box::new(map(sample(1), sample(1), |a, _| <$t>::from_f32(black_box(a)))),
            ),
            ("to_f32, singly", Box::new(map(narrow(1), narrow(2), |a, _| black_box(a).to_f32()))),
            ("a + b", Box::new(map(narrow(1), narrow(2), |a, b| a + b))),
            ("a * b", Box::new(map(narrow(1), narrow(2), |a, b| a * b))),
            ("a / b", Box::new(map(narrow(1), narrow(2), |a, b| a / b))),
            ("a % b", Box::new(map(narrow(1), narrow(2), |a, b| a % b))),
            ("a < b", Box::new(map(narrow(1), narrow(2), |a, b| a < b))),
            ("a * b + a", Box::new(map(narrow(1), narrow(2), |a, b| a * b + a))),
            ("total += a", Box::new(fold(narrow(1), narrow(2), |total, a, _| total + a))),
            ("total += a * b", Box::new(fold(narrow(1), narrow(2), |total, a, b| total + a * b))),
        ];
        jobs
    }};
}

fn main() {
    println!("{:24}{:>8}{:>8}{:>8}", "", "ours", "half", "speed");
    let formats = [("bf16", jobs!(Bf16), jobs!(half::bf16)), ("f16", jobs!(F16), jobs!(half::f16))];
    for (format, ours, theirs) in formats {
        for ((name, mut ours), (_, mut theirs)) in ours.into_iter().zip(theirs) {
            let [ours, theirs] = race([&mut ours, &mut theirs]);
            println!("{format:5}{name:19}{ours:8.2}{theirs:8.2}{:7.2}x", theirs / ours);
        }
    }
    let functions = [F16::sqrt, F16::exp, F16::exp2, F16::ln, F16::log2, F16::tanh];
    for (name, function) in ["sqrt", "exp", "exp2", "ln", "log2", "tanh"].iter().zip(functions) {
        let inputs: Vec<_> = sample(1).into_iter().map(|x| F16::from_f32(x.abs())).collect();
        let [time] = race([&mut map(inputs.clone(), inputs, |a, _| function(a))]);
        println!("f16  {name:19}{time:8.2}");
    }
}
