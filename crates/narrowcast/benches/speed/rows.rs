//! What is compared with what, and the ratio that each comparison aims for.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use narrowcast::DType::{self, Bf16, E2M1, E2M1Packed, E4M3, E5M2, F16, F32, F64, I16, I32, U8};
use narrowcast::Rounding::{self, NearestEven};
use narrowcast::{Function, ScaleRule, Scheme};

use crate::job::{self, Job, cast, copy, multiply, peer};

const LARGE: usize = 1 << 25;
const CACHED: usize = 1 << 14;
const MATRIX: [usize; 2] = [8192, 4096];

pub struct Row {
    pub name: String,
    pub against: &'static str,
    pub goal: Option<f64>,
    pub jobs: Box<dyn Fn() -> [Job; 2]>,
}

#[derive(Default)]
struct Rows(Vec<Row>);

impl Rows {
    fn add(
        &mut self,
        name: String,
        against: &'static str,
        goal: impl Into<Option<f64>>,
        jobs: impl Fn() -> [Job; 2] + 'static,
    ) {
        self.0.push(Row { name, against, goal: goal.into(), jobs: Box::new(jobs) });
    }

    fn against_copy(&mut self, from: DType, to: DType, goal: impl Into<Option<f64>>) {
        let jobs = move || [cast(from, to, NearestEven, LARGE), copy(&[from, to], LARGE)];
        self.add(format!("cast {from} to {to}"), "copy", goal, jobs);
    }
}

pub fn all() -> Vec<Row> {
    let mut rows = Rows::default();
    for add in [casts, modes, peers, views, arithmetic, quantization] {
        add(&mut rows);
    }
    rows.0
}

fn casts(rows: &mut Rows) {
    for half in [Bf16, F16] {
        rows.against_copy(F32, half, 0.8);
        rows.against_copy(half, F32, 0.8);
    }
    for wide in [F32, Bf16] {
        for narrow in [E4M3, E5M2, E2M1, E2M1Packed] {
            rows.against_copy(wide, narrow, 0.4);
            rows.against_copy(narrow, wide, 0.7);
        }
    }
    for (from, to) in [
        (Bf16, F16),
        (F64, Bf16),
        (F64, F32),
        (F32, F64),
        (F32, U8),
        (U8, F32),
        (F32, I32),
        (I32, U8),
    ] {
        rows.against_copy(from, to, None);
    }
    let jobs = || [job::measure(F32, Bf16, LARGE), cast(F32, Bf16, NearestEven, LARGE)];
    rows.add("cast f32 to bf16 with a loss report".into(), "plain cast", None, jobs);
}

fn modes(rows: &mut Rows) {
    for to in [Bf16, F16, E4M3] {
        for mode in Rounding::all(1).skip(1) {
            let goal = match mode {
                Rounding::Stochastic { .. } => (to == Bf16).then_some(0.5),
                _ => (to != E4M3).then_some(0.7),
            };
            let jobs = move || [mode, NearestEven].map(|mode| cast(F32, to, mode, LARGE));
            rows.add(format!("round f32 to {to}, {}", mode.name()), "nearest-even", goal, jobs);
        }
    }
}

fn peers(rows: &mut Rows) {
    macro_rules! half {
        ($dtype:ident, $half:ident) => {
            rows.add(format!("in cache, f32 to {}", $dtype), "half", 1.5, || {
                let convert = |from: &[f32], to: &mut [$half]| to.convert_from_f32_slice(from);
                [cast(F32, $dtype, NearestEven, CACHED), peer(|x| x, $half::ZERO, CACHED, convert)]
            });
            rows.add(format!("in cache, {} to f32", $dtype), "half", 1.5, || {
                let convert = <[$half]>::convert_to_f32_slice;
                [
                    cast($dtype, F32, NearestEven, CACHED),
                    peer($half::from_f32, 0.0, CACHED, convert),
                ]
            });
            rows.add(format!("get and set {}", $dtype), "ndarray with half", 0.67, || {
                [job::get_and_set($dtype), job::ndarray_get_and_set($half::from_f32, $half::to_f32)]
            });
        };
    }
    half!(Bf16, bf16);
    half!(F16, f16);
    rows.add("cast f32 to e4m3".into(), "float8", 10.0, || {
        let convert = |from: &[f32], to: &mut [float8::F8E4M3]| {
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = float8::F8E4M3::from_f32(from));
        };
        [cast(F32, E4M3, NearestEven, LARGE), peer(|x| x, float8::F8E4M3::ZERO, LARGE, convert)]
    });
    let jobs = || [16, CACHED].map(|len| cast(F32, Bf16, NearestEven, len));
    rows.add("16 elements, f32 to bf16".into(), "in cache", None, jobs);
}

fn views(rows: &mut Rows) {
    let jobs = || [job::transposed(F32, Bf16, MATRIX), cast(F32, Bf16, NearestEven, LARGE)];
    rows.add("transposed f32 to bf16".into(), "contiguous", 0.25, jobs);
    let jobs = || {
        let pixels = LARGE / 3;
        [Some([pixels, 1]), None].map(|mask| multiply(U8, 1.0 / 255.0, [pixels, 3, 3], mask))
    };
    rows.add("multiply u8, a grey mask over RGB".into(), "contiguous", None, jobs);
}

fn arithmetic(rows: &mut Rows) {
    const ROWS: usize = LARGE / 1000;
    let scales = [(U8, 1.0 / 255.0, "1/255"), (I16, 1.0 / 32768.0, "2^-15")];
    for (dtype, scale, name) in
        scales.into_iter().chain([F16, Bf16, F32].map(|dtype| (dtype, 0.3, "0.3")))
    {
        let contiguous = move || multiply(dtype, scale, [1, LARGE, LARGE], None);
        let goal = if dtype == U8 { 0.65 } else { 0.75 };
        rows.add(format!("multiply {dtype} at {name}"), "copy", goal, move || {
            [contiguous(), copy(&[dtype; 3], LARGE)]
        });
        rows.add(format!("multiply {dtype}, padded rows of 1000"), "contiguous", 0.85, move || {
            [multiply(dtype, scale, [ROWS, 1000, 1024], None), contiguous()]
        });
        rows.add(
            format!("multiply {dtype}, a broadcast row of 1000"),
            "contiguous",
            0.85,
            move || [multiply(dtype, scale, [ROWS, 1000, 1000], Some([1, 1000])), contiguous()],
        );
    }
    for (function, dtype) in
        [(Function::Exp, Bf16), (Function::Exp, F16), (Function::Log, Bf16), (Function::Log, F16)]
    {
        let jobs = move || [job::math(function, dtype, LARGE), copy(&[dtype; 2], LARGE)];
        rows.add(format!("math {function} on {dtype}"), "copy", 0.25, jobs);
    }
}

fn quantization(rows: &mut Rows) {
    use Scheme::{Fp8Block, Fp8Channel, Fp8Tensor, Mxfp4, Mxfp8, Nvfp4};
    for scheme in [Fp8Tensor, Fp8Channel, Fp8Block, Mxfp8, Mxfp4, Nvfp4] {
        let element = if matches!(scheme, Mxfp4 | Nvfp4) { E2M1Packed } else { E4M3 };
        let best =
            scheme.scale_rules().contains(&ScaleRule::Best).then_some((ScaleRule::Best, 0.15));
        let fixed = (scheme.default_scale_rule(), if scheme.needs_amax() { 0.4 } else { 0.6 });
        for (rule, goal) in [fixed].into_iter().chain(best) {
            for from in [F32, Bf16] {
                rows.add(
                    format!("quantize {from} to {scheme}, {rule}"),
                    "plain cast",
                    goal,
                    move || {
                        [
                            job::quantize(from, scheme, rule, MATRIX),
                            cast(from, element, NearestEven, LARGE),
                        ]
                    },
                );
            }
        }
        let jobs = move || {
            [job::dequantize(scheme, Bf16, MATRIX), cast(element, Bf16, NearestEven, LARGE)]
        };
        rows.add(format!("dequantize {scheme} to bf16"), "plain cast", None, jobs);
    }
}
