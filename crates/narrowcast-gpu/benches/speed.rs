//! Rates on resident data, beside a device-to-device copy, the Python package, PyTorch and torchao.
//!
//! `cargo bench -p narrowcast-gpu --bench gpu_speed -- DEVICE [LOG2_ELEMENTS [WORDS...]]`
//!
//! With `WORDS`, only the jobs run whose names contain one of them.

use std::collections::HashMap;
use std::error::Error;
use std::process::Command;
use std::time::Instant;

use narrowcast::DType::{self, *};
use narrowcast::{
    Arithmetic, Cast, Dequantize, Fma, Multiply, Operator, Quantize, Rounding, Scheme,
};
use narrowcast_gpu::{Device, DeviceId, DeviceTensor};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CALLS_PER_SAMPLE: u32 = 10;
const SAMPLES: usize = 7;
/// The share of a copy's speed that every job should reach.
const TARGET: f64 = 0.9;
/// Inputs are matrices, and repeat after this many elements.
const COLUMNS: usize = 1 << 12;
const NEAREST: Rounding = Rounding::NearestEven;
const STOCHASTIC: Rounding = Rounding::Stochastic { seed: 1 };

#[derive(Clone, Copy, Debug)]
enum Work {
    Cast(DType),
    /// A cast of a transposed matrix.
    Transpose(DType),
    /// With this scale.
    Multiply(f32),
    Arithmetic(Operator),
    Fma,
    Quantize(Scheme),
    Dequantize(Scheme),
    FakeQuantize(Scheme),
}

/// The work, the type of its values, and the mode.
#[derive(Clone, Copy)]
struct Job(Work, DType, Rounding);

impl Job {
    fn all() -> Vec<Self> {
        let mut jobs = Vec::new();
        for narrow in [Bf16, F16, E4M3] {
            jobs.extend(Rounding::all(1).map(|mode| Self(Work::Cast(narrow), F32, mode)));
            jobs.push(Self(Work::Cast(F32), narrow, NEAREST));
        }
        let casts = [(F32, E5M2), (F32, E2M1Packed), (Bf16, F16), (Bf16, E4M3), (E4M3, Bf16)];
        jobs.extend(casts.map(|(from, to)| Self(Work::Cast(to), from, NEAREST)));
        jobs.push(Self(Work::Cast(E4M3), Bf16, STOCHASTIC));
        jobs.extend([F32, Bf16].map(|from| Self(Work::Transpose(Bf16), from, NEAREST)));
        let scaled = [(U8, 1.0 / 255.0), (I16, 1.0 / 32768.0), (F16, 0.3), (Bf16, 0.3), (F32, 0.3)];
        jobs.extend(scaled.map(|(dtype, scale)| Self(Work::Multiply(scale), dtype, NEAREST)));
        let operators = Operator::ALL.iter().copied().map(Work::Arithmetic);
        for work in operators.chain([Work::Multiply(1.0), Work::Fma]) {
            let cases = [(F32, NEAREST), (Bf16, NEAREST), (Bf16, STOCHASTIC)];
            jobs.extend(cases.map(|(dtype, mode)| Self(work, dtype, mode)));
        }
        for work in [Work::Quantize, Work::Dequantize] {
            jobs.extend(
                narrowcast::backend::device_schemes()
                    .iter()
                    .map(|&scheme| Self(work(scheme), Bf16, NEAREST)),
            );
        }
        for scheme in [Scheme::Mxfp8, Scheme::Nvfp4] {
            jobs.extend(
                [Work::Quantize, Work::Dequantize].map(|work| Self(work(scheme), F32, NEAREST)),
            );
            jobs.push(Self(Work::Quantize(scheme), Bf16, STOCHASTIC));
            jobs.push(Self(Work::FakeQuantize(scheme), Bf16, NEAREST));
        }
        jobs
    }

    /// Four words, by which python_times.py knows it too.
    fn name(self) -> String {
        let (work, detail) = match self.0 {
            Work::Cast(to) => ("cast", to.to_string()),
            Work::Transpose(to) => ("transpose", to.to_string()),
            Work::Multiply(scale) => ("multiply", scale.to_string()),
            Work::Arithmetic(operator) => (operator.name(), "-".into()),
            Work::Fma => ("fma", "-".into()),
            Work::Quantize(scheme) => ("quantize", scheme.to_string()),
            Work::Dequantize(scheme) => ("dequantize", scheme.to_string()),
            Work::FakeQuantize(scheme) => ("fake_quantize", scheme.to_string()),
        };
        format!("{work} {} {detail} {}", self.1, self.2.name())
    }
}

struct Bench {
    device: Device,
    shape: [usize; 2],
}

impl Bench {
    /// The median time of a call, after one that compiles the kernel.
    fn seconds(&self, call: impl Fn() -> narrowcast_gpu::Result<()>) -> Result<f64> {
        call()?;
        self.device.wait()?;
        let mut samples = Vec::new();
        for _ in 0..SAMPLES {
            let start = Instant::now();
            (0..CALLS_PER_SAMPLE).try_for_each(|_| call())?;
            self.device.wait()?;
            samples.push(start.elapsed() / CALLS_PER_SAMPLE);
        }
        samples.sort();
        Ok(samples[SAMPLES / 2].as_secs_f64())
    }

    /// Varied values, since zeros can run faster than real data.
    fn input(&self, dtype: DType, shape: [usize; 2]) -> Result<DeviceTensor> {
        let (low, span) = if dtype.is_float() { (-4.0, 8.0) } else { (0.0, 255.0) };
        let value = |index: usize| low + span * (index as f64 * 0.618_033_988_75).fract() as f32;
        let row = self.device.upload(&Vec::from_iter((0..shape[1]).map(value)))?;
        let tensor = self.device.zeros(dtype, shape)?;
        self.device.cast(&Cast::new(), &row.broadcast(shape)?, &tensor)?;
        Ok(tensor)
    }

    /// The seconds of one call, and the bytes that it must read and write.
    fn time(&self, Job(work, dtype, mode): Job) -> Result<(f64, usize)> {
        let (device, shape @ [rows, columns]) = (&self.device, self.shape);
        let to = if let Work::Cast(to) | Work::Transpose(to) = work { to } else { dtype };
        let (input, dst) = (|| self.input(dtype, shape), device.zeros(to, shape)?);
        let (a, cast) = (input()?, Cast::new().rounding(mode));
        let (seconds, moved) = match work {
            Work::Cast(_) => (self.seconds(|| device.cast(&cast, &a, &dst))?, vec![a, dst]),
            Work::Transpose(_) => {
                let a = a.reshape([columns, rows])?.transpose(0, 1)?;
                (self.seconds(|| device.cast(&cast, &a, &dst))?, vec![a, dst])
            }
            Work::Multiply(scale) => {
                let (job, b) = (Multiply::new().scale(scale).rounding(mode), input()?);
                (self.seconds(|| device.multiply(&job, &a, &b, &dst))?, vec![a, b, dst])
            }
            Work::Arithmetic(operator) => {
                let (job, b) = (Arithmetic::new(operator).rounding(mode), input()?);
                (self.seconds(|| device.arithmetic(&job, &a, &b, &dst))?, vec![a, b, dst])
            }
            Work::Fma => {
                let (job, b, c) = (Fma::new().rounding(mode), input()?, input()?);
                (self.seconds(|| device.fma(&job, &a, &b, &c, &dst))?, vec![a, b, c, dst])
            }
            Work::Quantize(scheme) | Work::Dequantize(scheme) | Work::FakeQuantize(scheme) => {
                let parts = [scheme.codes_layout(shape)?, scheme.scales_layout(shape)?];
                let [codes, scales] = parts.map(|part| device.zeros(part.dtype(), part.shape()));
                let (codes, scales, job) = (codes?, scales?, Quantize::new(scheme).rounding(mode));
                let global =
                    scheme.has_global_scale().then(|| device.zeros(F32, [])).transpose()?;
                let quantize = || device.quantize(&job, &a, &codes, &scales, global.as_ref());
                // A scale for the whole tensor takes a pass of its own.
                let reads = vec![a.clone(); 1 + usize::from(scheme.needs_amax())];
                let (seconds, moved) = match work {
                    Work::Quantize(_) => (self.seconds(quantize)?, [reads, vec![codes, scales]]),
                    Work::FakeQuantize(_) => {
                        (self.seconds(|| device.fake_quantize(&job, &a, &dst))?, [reads, vec![dst]])
                    }
                    _ => {
                        quantize()?;
                        let job = Dequantize::new(scheme);
                        let call =
                            || device.dequantize(&job, &codes, &scales, global.as_ref(), &dst);
                        (self.seconds(call)?, [vec![codes, scales], vec![dst]])
                    }
                };
                (seconds, moved.concat())
            }
        };
        Ok((seconds, moved.iter().map(|tensor| tensor.layout().byte_range().len()).sum()))
    }

    /// The seconds of a copy that reads and writes this many bytes together.
    fn time_copy(&self, bytes: usize) -> Result<f64> {
        let shape = [bytes.div_ceil(2 * COLUMNS), COLUMNS];
        let (src, dst) = (self.input(U8, shape)?, self.device.zeros(U8, shape)?);
        self.seconds(|| self.device.copy(&src, &dst))
    }
}

/// For each job's name, the seconds of the Python package and of the best peer. NaN means none.
fn time_python(
    device: DeviceId,
    [rows, columns]: [usize; 2],
    jobs: &[Job],
) -> HashMap<String, [f64; 2]> {
    if !matches!(device, DeviceId::Cuda(_)) {
        println!("Python is left out: its arrays are on CUDA devices only.");
        return HashMap::new();
    }
    let sizes = [rows, columns, CALLS_PER_SAMPLE as usize, SAMPLES].map(|size| size.to_string());
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/python_times.py"));
    python.arg(device.to_string()).args(sizes).args(jobs.iter().map(|job| job.name()));
    let output = python.stderr(std::io::stderr()).output().ok();
    let Some(output) = output.filter(|output| output.status.success()) else {
        println!("Python is left out: python3 could not run narrowcast and PyTorch on {device}.");
        return HashMap::new();
    };
    let read = |line: &str| {
        let mut fields = line.split('\t');
        let name = fields.next()?.to_owned();
        Some((name, [fields.next()?.parse().ok()?, fields.next()?.parse().ok()?]))
    };
    String::from_utf8_lossy(&output.stdout).lines().filter_map(read).collect()
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let Some(name) = arguments.next() else {
        println!("skipped; name a device: crates/narrowcast-gpu/check DEVICE [LOG2_ELEMENTS]");
        return Ok(());
    };
    let log2: u32 = arguments.next().map_or(Ok(28), |text| text.parse())?;
    if !(18..=34).contains(&log2) {
        return Err("LOG2_ELEMENTS must be from 18 to 34".into());
    }
    let (words, mut jobs) = (Vec::from_iter(arguments), Job::all());
    jobs.retain(|job| words.is_empty() || words.iter().any(|word| job.name().contains(word)));
    let device = Device::open(name.parse()?).map_err(|error| error.to_string())?;
    let (info, shape) = (device.info().clone(), [(1 << log2) / COLUMNS, COLUMNS]);
    println!("2^{log2} elements on {} ({}). A ratio above 1 is faster.", info.id(), info.name());
    let (python, bench) = (time_python(info.id(), shape, &jobs), Bench { device, shape });

    println!("\n| Job | GB/s | Of a copy | From Python | Python against its peer | Target |");
    println!("|---|---|---|---|---|---|");
    let mut misses = 0;
    for &job in &jobs {
        let ((seconds, bytes), name) = (bench.time(job)?, job.name());
        let copy = bench.time_copy(bytes)?;
        let [ours, peer] = python.get(&name).copied().unwrap_or([f64::NAN; 2]);
        let ratios = [copy / seconds, copy / ours, peer / ours];
        let misses_target = ratios[0] < TARGET || ratios[1] < TARGET || ratios[2] < 1.0;
        misses += usize::from(misses_target);
        let shown = ratios.map(|it| if it.is_nan() { "    -".into() } else { format!("{it:5.2}") });
        let (rate, verdict) =
            (bytes as f64 / seconds / 1e9, if misses_target { "missed" } else { "met" });
        println!("| {name:42} | {rate:7.1} | {} | {verdict} |", shown.join(" | "));
    }
    println!("\n{misses} of {} jobs miss their target.", jobs.len());
    Ok(())
}
