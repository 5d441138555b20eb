//! Rates on resident data, beside a device-to-device copy and PyTorch.
//!
//! `cargo bench -p narrowcast-gpu --bench speed -- DEVICE [LOG2_ELEMENTS]`

use std::error::Error;
use std::process::Command;
use std::time::Instant;

use narrowcast::DType::{self, *};
use narrowcast::{Cast, Multiply, Rounding};
use narrowcast_gpu::{Device, DeviceId, DeviceTensor};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CALLS_PER_SAMPLE: u32 = 10;
const SAMPLES: usize = 7;
/// Inputs repeat after this many elements.
const ROW: usize = 1 << 14;

struct Bench {
    device: Device,
    len: usize,
    /// PyTorch's seconds for each job that it has, one `name<TAB>seconds` to a line.
    torch: String,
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
    fn input(&self, dtype: DType, len: usize) -> Result<DeviceTensor> {
        let (low, span) = if dtype.is_float() { (-4.0, 8.0) } else { (0.0, 255.0) };
        let value = |index: usize| low + span * (index as f64 * 0.618_033_988_75).fract() as f32;
        let row: Vec<f32> = (0..ROW).map(value).collect();
        let shape = [len / ROW, ROW];
        let tensor = self.device.zeros(dtype, shape)?;
        self.device.cast(&Cast::new(), &self.device.upload(&row)?.broadcast(shape)?, &tensor)?;
        Ok(tensor.reshape([len])?)
    }

    fn report(&self, name: &str, types: &[DType], seconds: f64) -> Result<()> {
        let bytes = types.iter().map(|dtype| dtype.bits() as usize * self.len / 8).sum::<usize>();
        // A copy reads and writes each of its bytes.
        let (src, dst) = (self.input(U8, bytes / 2)?, self.device.zeros(U8, [bytes / 2])?);
        let copy = self.seconds(|| self.device.copy(&src, &dst))?;
        let torch = self.torch.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('\t'));
        let torch = match torch {
            Some(text) => format!("{:.2}x", text.parse::<f64>()? / seconds),
            None => "-".into(),
        };
        let rate = bytes as f64 / seconds / 1e9;
        println!("| {name:34} | {rate:7.1} | {:5.2}x | {torch:>7} |", copy / seconds);
        Ok(())
    }

    fn cast(&self, from: DType, to: DType, rounding: Rounding) -> Result<()> {
        let (src, dst) = (self.input(from, self.len)?, self.device.zeros(to, [self.len])?);
        let cast = Cast::new().rounding(rounding);
        let seconds = self.seconds(|| self.device.cast(&cast, &src, &dst))?;
        self.report(&format!("{from} to {to}, {}", rounding.name()), &[from, to], seconds)
    }

    fn multiply(&self, dtype: DType, scale: f32) -> Result<()> {
        let [a, b] = [self.input(dtype, self.len)?, self.input(dtype, self.len)?];
        let (dst, multiply) = (self.device.zeros(dtype, [self.len])?, Multiply::new().scale(scale));
        let seconds = self.seconds(|| self.device.multiply(&multiply, &a, &b, &dst))?;
        self.report(&format!("multiply {dtype}"), &[dtype; 3], seconds)
    }
}

/// PyTorch has no OpenCL, so beside such a device it runs on the CPU.
fn time_torch(id: DeviceId, len: usize) -> String {
    let device = if matches!(id, DeviceId::Cuda(_)) { id } else { DeviceId::Cpu };
    let arguments =
        [device.to_string(), len.to_string(), CALLS_PER_SAMPLE.to_string(), SAMPLES.to_string()];
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/torch_times.py");
    match Command::new("python3").arg(script).args(arguments).stderr(std::io::stderr()).output() {
        Ok(output) if output.status.success() => {
            println!("PyTorch ran on {device}.");
            String::from_utf8_lossy(&output.stdout).into_owned()
        }
        _ => {
            println!("PyTorch is left out: python3 could not run it on {device}.");
            String::new()
        }
    }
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
    let device = Device::open(name.parse()?).map_err(|error| error.to_string())?;
    let (info, len) = (device.info().clone(), 1 << log2);
    println!("2^{log2} elements on {} ({}). A ratio above 1 is faster.", info.id(), info.name());
    let bench = Bench { device, len, torch: time_torch(info.id(), len) };

    println!("\n| Job | GB/s | Of a copy | Of PyTorch |\n|---|---|---|---|");
    for narrow in [Bf16, F16, E4M3] {
        for rounding in Rounding::all(1) {
            bench.cast(F32, narrow, rounding)?;
        }
        bench.cast(narrow, F32, Rounding::NearestEven)?;
    }
    for (from, to) in [(F32, E5M2), (F32, E2M1Packed), (Bf16, F16), (Bf16, E4M3), (E4M3, Bf16)] {
        bench.cast(from, to, Rounding::NearestEven)?;
    }
    bench.cast(Bf16, E4M3, Rounding::Stochastic { seed: 1 })?;
    for (dtype, scale) in
        [(U8, 1.0 / 255.0), (I16, 1.0 / 32768.0), (F16, 0.3), (Bf16, 0.3), (F32, 0.3)]
    {
        bench.multiply(dtype, scale)?;
    }
    Ok(())
}
