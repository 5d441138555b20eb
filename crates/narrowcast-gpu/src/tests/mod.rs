//! Comparisons with the CPU, bit for bit. docs/gpu.md lists the environment variables.

mod cast;
mod device;
mod layouts;
mod math;
mod multiply;
mod nvrtc;
mod user_kernel;

use std::io::Write;
use std::sync::LazyLock;

use narrowcast::{Cast, DType, Math, Multiply, Overflow, Rounding, Tensor, View, ViewMut};

use crate::launch::SPECIALISE_FROM;
use crate::{Device, DeviceId, DeviceTensor, ErrorKind, Result};

const SEED: u64 = 0x5eed_0123_4567_89ab;
const STOCHASTIC: Rounding = Rounding::Stochastic { seed: SEED };

fn modes() -> Vec<Rounding> {
    Rounding::all(SEED).collect()
}
/// Gets a specialised kernel, a last group that is not full, and elements after the last vector.
const LARGE: usize = SPECIALISE_FROM + 1014;

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

fn exhaustive() -> bool {
    is_set("NARROWCAST_GPU_EXHAUSTIVE")
}

/// `None`, after saying so, where a driver or device is missing and not required.
fn or_skip<T>(found: Result<T>, required: bool) -> Option<T> {
    let error = match found {
        Ok(found) => return Some(found),
        Err(error) => error,
    };
    let missing =
        matches!(error.kind(), ErrorKind::NoDriver | ErrorKind::NoDevice | ErrorKind::Unsupported);
    assert!(missing && !required, "{error}");
    // The test harness hides what `eprintln!` prints.
    let line = format!("SKIPPED {}: {error}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    None
}

/// The device under test. All tests share it, and so its kernels.
fn device() -> Option<Device> {
    const NAMED: &str = "NARROWCAST_TEST_DEVICE";
    static DEVICE: LazyLock<Result<Device>> = LazyLock::new(|| {
        Device::open(std::env::var(NAMED).map_or(Ok(DeviceId::OpenCl(0)), |name| name.parse())?)
    });
    or_skip(DEVICE.clone(), is_set(NAMED))
}

fn policies(to: DType) -> [Overflow; 2] {
    [Overflow::Standard, if to.is_float() { Overflow::Saturate } else { Overflow::Wrap }]
}

/// Xorshift64*.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 ^= self.0 >> 12;
        self.0 ^= self.0 << 25;
        self.0 ^= self.0 >> 27;
        self.0.wrapping_mul(0x2545_f491_4f6c_dd1d)
    }

    fn below(&mut self, end: usize) -> usize {
        (self.next() >> 32) as usize % end
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A code that is often a tie, a limit or a special value in some type, or next to one.
    fn hard_code(&mut self, dtype: DType) -> u64 {
        let bits = dtype.bits().max(8) as usize;
        let mut code = self.next();
        if let Some(format) = dtype.format().filter(|_| bits >= 32) {
            let reach = self.pick(&[4, 20, 70, 160, 1100]);
            let field = format.bias() + self.below(2 * reach) as i32 - reach as i32;
            let field = field.clamp(0, 2 * format.bias() + 1) as u64;
            code &= format.sign_mask() | format.fraction_mask();
            code |= field << format.fraction_bits();
        } else if !dtype.is_float() {
            code = ((code as i64) >> (64 - bits + self.below(bits))) as u64;
        }
        let kept = dtype.format().map_or(bits, |format| format.fraction_bits() as usize + 1);
        let low = (1u64 << self.below(kept)) - 1;
        match self.below(5) {
            0 => code & !low,
            1 => code | low,
            2 => code & !low | 1,
            3 => (code & !low).wrapping_sub(1),
            _ => code,
        }
    }

    fn tensor(&mut self, dtype: DType, len: usize) -> Tensor {
        from_codes(dtype, len, |_| self.hard_code(dtype))
    }

    /// Every code of a type of at most 16 bits, as far as `len` allows.
    fn covering(&mut self, dtype: DType, len: usize) -> Tensor {
        if dtype.bits() > 16 {
            self.tensor(dtype, len)
        } else {
            from_codes(dtype, len, |i| i as u64)
        }
    }
}

/// A code of packed FP4 is a byte.
fn from_codes(dtype: DType, len: usize, mut code: impl FnMut(usize) -> u64) -> Tensor {
    let mut tensor = Tensor::zeros(dtype, [len]).unwrap();
    for (index, bytes) in tensor.as_bytes_mut().chunks_mut(width(dtype)).enumerate() {
        bytes.copy_from_slice(&code(index).to_le_bytes()[..bytes.len()]);
    }
    tensor
}

fn width(dtype: DType) -> usize {
    dtype.bits().div_ceil(8) as usize
}

enum Call {
    Copy,
    Cast(Cast),
    Multiply(Multiply),
    Math(Math),
}

impl Call {
    fn on_cpu(&self, inputs: &[View], dst: &mut ViewMut) {
        match self {
            Self::Copy => dst.copy_from(&inputs[0]).map(drop),
            Self::Cast(cast) => cast.run(&inputs[0], dst),
            Self::Multiply(multiply) => multiply.run(&inputs[0], &inputs[1], dst),
            Self::Math(math) => math.run(&inputs[0], dst),
        }
        .unwrap();
    }

    fn on_device(&self, inputs: &[DeviceTensor], dst: &DeviceTensor) {
        let device = dst.device();
        match self {
            Self::Copy => device.copy(&inputs[0], dst),
            Self::Cast(cast) => device.cast(cast, &inputs[0], dst),
            Self::Multiply(multiply) => device.multiply(multiply, &inputs[0], &inputs[1], dst),
            Self::Math(math) => device.math(math, &inputs[0], dst),
        }
        .unwrap();
    }

    /// Compares the two on contiguous inputs of one length.
    fn check(&self, device: &Device, inputs: &[&Tensor], to: DType, case: impl std::fmt::Debug) {
        let mut expected = from_codes(to, inputs[0].len(), |_| 0xa5a5_a5a5_a5a5_a5a5);
        let dst = device.upload(&expected).unwrap();
        let uploaded: Vec<_> = inputs.iter().map(|input| device.upload(*input).unwrap()).collect();
        self.on_device(&uploaded, &dst);
        let views: Vec<_> = inputs.iter().map(|input| input.view()).collect();
        self.on_cpu(&views, &mut expected.view_mut());
        assert_same(&dst.to_tensor().unwrap(), &expected, inputs, case);
    }
}

fn assert_same(got: &Tensor, expected: &Tensor, inputs: &[&Tensor], case: impl std::fmt::Debug) {
    assert_eq!((got.dtype(), got.shape()), (expected.dtype(), expected.shape()), "{case:?}");
    if got.as_bytes() == expected.as_bytes() {
        return;
    }
    let byte = got.as_bytes().iter().zip(expected.as_bytes()).take_while(|(a, b)| a == b).count();
    let index = byte * 8 / got.dtype().bits() as usize;
    let show = |tensor: &&Tensor| {
        let start = index * tensor.dtype().bits() as usize / 8;
        let bytes = tensor.as_bytes()[start..][..width(tensor.dtype())].iter().rev();
        format!(
            "{} {}",
            tensor.dtype(),
            bytes.map(|byte| format!("{byte:02x}")).collect::<String>()
        )
    };
    let inputs: Vec<_> = inputs.iter().map(show).collect();
    panic!("{case:?}: element {index} of {inputs:?} is {}, not {}", show(&got), show(&expected));
}
