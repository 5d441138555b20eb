//! What is compared with what, for the jobs that the matrix does not have.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use narrowcast::DType::{self, Bf16, E2M1Packed, E4M3, F16, F32, U8};
use narrowcast::Rounding::{self, NearestEven};
use narrowcast::{Function, ScaleRule, Scheme};

use crate::job::{self, Job, cast, copy, peer};

const LARGE: usize = 1 << 25;
const CACHED: usize = 1 << 14;
const MATRIX: [usize; 2] = [8192, 4096];

pub struct Row {
    pub name: String,
    pub against: &'static str,
    pub jobs: Box<dyn Fn() -> [Job; 2]>,
}

#[derive(Default)]
struct Rows(Vec<Row>);

impl Rows {
    fn add(&mut self, name: String, against: &'static str, jobs: impl Fn() -> [Job; 2] + 'static) {
        self.0.push(Row { name, against, jobs: Box::new(jobs) });
    }

    /// `moved` are the types of which the job reads or writes one element for each of its own.
    fn against_copy<const N: usize>(
        &mut self,
        name: String,
        moved: [DType; N],
        job: impl Fn() -> Job + 'static,
    ) {
        self.add(name, "copy", move || [job(), copy(&moved)]);
    }
}

pub fn all() -> Vec<Row> {
    let mut rows = Rows::default();
    for add in [peers, loss_and_math, fused, sums, search, quantization] {
        add(&mut rows);
    }
    rows.0
}

fn peers(rows: &mut Rows) {
    macro_rules! half {
        ($dtype:ident, $half:ident) => {
            rows.add(format!("in cache, f32 to {}", $dtype), "half", || {
                let convert = |from: &[f32], to: &mut [$half]| to.convert_from_f32_slice(from);
                [cast(F32, $dtype, NearestEven, CACHED), peer(|x| x, $half::ZERO, CACHED, convert)]
            });
            rows.add(format!("in cache, {} to f32", $dtype), "half", || {
                let convert = <[$half]>::convert_to_f32_slice;
                [
                    cast($dtype, F32, NearestEven, CACHED),
                    peer($half::from_f32, 0.0, CACHED, convert),
                ]
            });
            rows.add(format!("get and set {}", $dtype), "ndarray with half", || {
                [job::get_and_set($dtype), job::ndarray_get_and_set($half::from_f32, $half::to_f32)]
            });
        };
    }
    half!(Bf16, bf16);
    half!(F16, f16);
    rows.add("cast f32 to e4m3".into(), "float8", || {
        let convert = |from: &[f32], to: &mut [float8::F8E4M3]| {
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = float8::F8E4M3::from_f32(from));
        };
        [cast(F32, E4M3, NearestEven, LARGE), peer(|x| x, float8::F8E4M3::ZERO, LARGE, convert)]
    });
    let jobs = || [16, CACHED].map(|len| cast(F32, Bf16, NearestEven, len));
    rows.add("16 elements, f32 to bf16".into(), "in cache", jobs);
    let jobs = || [16, CACHED].map(job::times_number);
    rows.add("16 elements, bf16 * 0.3".into(), "in cache", jobs);
}

fn loss_and_math(rows: &mut Rows) {
    for to in [Bf16, E4M3] {
        let name = format!("cast f32 to {to} with a loss report");
        rows.against_copy(name, [F32, to], move || job::measure(F32, to, LARGE));
    }
    for (function, dtype) in [(Function::Exp, Bf16), (Function::Log, F16), (Function::Abs, Bf16)] {
        let job = move || job::math(function, dtype, LARGE);
        rows.against_copy(format!("math {function} on {dtype}"), [dtype; 2], job);
    }
}

fn fused(rows: &mut Rows) {
    for dtype in [Bf16, F16, F32, E4M3] {
        let job = move |b| move || job::fma((dtype, b, dtype), NearestEven, LARGE);
        rows.against_copy(format!("fma {dtype}, three arrays"), [dtype; 4], job(Some(dtype)));
        rows.against_copy(format!("fma {dtype}, with a number"), [dtype; 3], job(None));
    }
    for from in [Bf16, F32] {
        let job = move || job::fma((from, None, Bf16), Rounding::Stochastic { seed: 1 }, LARGE);
        let name = format!("fma {from} with a number into bf16, stochastic");
        rows.against_copy(name, [from, Bf16, Bf16], job);
    }
    let name = "fma u8 pixels to f16 planes".into();
    rows.against_copy(name, [U8, F16], || job::normalise(LARGE / 2));
}

fn sums(rows: &mut Rows) {
    const SHAPES: [(&str, [usize; 2], usize); 4] = [
        ("a long vector", [1, LARGE], 1),
        ("rows", MATRIX, 1),
        ("columns", MATRIX, 0),
        ("rows of 384", [100_000, 384], 1),
    ];
    for dtype in [Bf16, F16, E4M3, F32] {
        for (name, shape, axis) in SHAPES {
            let sum = move || job::sums(dtype, shape, axis, None);
            rows.against_copy(format!("sum {dtype}, {name}"), [dtype], sum);
            let dot = move || job::sums(dtype, shape, axis, Some(&shape));
            rows.against_copy(format!("vecdot {dtype}, {name}"), [dtype; 2], dot);
        }
        let search = move || job::sums(dtype, [100_000, 384], 1, Some(&[384]));
        rows.against_copy(format!("vecdot {dtype}, rows of 384 with one vector"), [dtype], search);
    }
}

fn search(rows: &mut Rows) {
    use Scheme::{Fp8Channel, Nvfp4, Q4_0, Q4_1, Q5_0, Q8_0};
    let calls = [("vecdot of", None), ("search for 1 in", Some(1)), ("search for 64 in", Some(64))];
    for scheme in [Q8_0, Fp8Channel, Nvfp4, Q4_0, Q5_0, Q4_1] {
        let element = if matches!(scheme, Q8_0 | Fp8Channel) { E4M3 } else { E2M1Packed };
        for (call, queries) in calls {
            let job = move || job::search(scheme, [200_000, 384], queries);
            rows.against_copy(format!("{call} {scheme} rows of 384"), [element], job);
        }
    }
}

fn quantization(rows: &mut Rows) {
    use Scheme::{Fp8Block, Fp8Channel, Fp8Tensor, Mxfp4, Mxfp8, Nvfp4, Q8_0};
    let stochastic = Rounding::Stochastic { seed: 1 };
    for scheme in [Fp8Tensor, Fp8Channel, Fp8Block, Mxfp8, Mxfp4, Nvfp4, Q8_0] {
        let element = if matches!(scheme, Mxfp4 | Nvfp4) { E2M1Packed } else { E4M3 };
        let rule = scheme.default_scale_rule();
        let mut ways =
            vec![(Bf16, rule, NearestEven), (F32, rule, NearestEven), (Bf16, rule, stochastic)];
        if scheme.scale_rules().contains(&ScaleRule::Best) {
            ways.push((Bf16, ScaleRule::Best, NearestEven));
        }
        for (from, rule, mode) in ways {
            let job = move || job::quantize(from, (scheme, rule, mode), MATRIX);
            rows.against_copy(
                format!("quantize {from} to {scheme}, {rule}, {mode}"),
                [from, element],
                job,
            );
        }
        let job = move || job::fake_quantize(scheme, MATRIX);
        rows.against_copy(format!("fake-quantize bf16 by {scheme}"), [Bf16; 2], job);
        for to in [Bf16, F32] {
            let job = move || job::dequantize(scheme, to, MATRIX);
            rows.against_copy(format!("dequantize {scheme} to {to}"), [element, to], job);
        }
    }
    for (scheme, columns) in
        [1, 3, 32, 1000].map(|n| (Fp8Channel, n)).into_iter().chain([(Mxfp8, 20), (Mxfp8, 1000)])
    {
        let (way, shape) =
            ((scheme, scheme.default_scale_rule(), NearestEven), [LARGE / 2 / columns, columns]);
        let job = move || job::quantize(Bf16, way, shape);
        rows.against_copy(
            format!("quantize bf16 to {scheme}, rows of {columns}"),
            [Bf16, E4M3],
            job,
        );
    }
}
