//! Comparisons with the CPU, bit for bit. By default they run on the first OpenCL device.
//!
//! | Setting | Effect |
//! |---|---|
//! | `NARROWCAST_TEST_DEVICE=cuda:0` | Tests that device, and fails if it is missing. |
//! | `NARROWCAST_GPU_EXHAUSTIVE=1` | Adds samples, and the specialised kernels for every pair of types and every scale rule. |
//! | `-- --include-ignored` | Adds a tensor of more than 2^32 elements. |
//! | `NARROWCAST_REQUIRE_NVRTC=1` | Fails if NVRTC is missing. |
//! | `NARROWCAST_TEST_PACKAGES=A:B` | Tests the choice between NVRTC 13 and 12, which pip has installed in `A` and `B`. |
//! | `NARROWCAST_GPU_SHOW_CODE=1` | With `-- --show-output nvrtc`, prints each kernel's PTX and registers. |

mod arithmetic;
mod cast;
mod device;
mod foreign;
mod layouts;
mod math;
mod multiply;
mod nvrtc;
mod quantize;
mod stand_in;
mod user_kernel;

use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use narrowcast::{Cast, DType, Math, Multiply, Overflow, Rounding, Tensor, View, ViewMut};

use crate::launch::SPECIALISE_FROM;
use crate::self_test::call::{Call, difference};
use crate::self_test::cases::{Random, from_codes, width};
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

/// For the exhaustive tests, most of whose time goes to compiling.
fn in_parallel<T: Sync>(cases: &[T], check: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| cases.iter().for_each(|case| _ = scope.spawn(|| check(case))));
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
    say_skipped(error);
    None
}

fn say_skipped(reason: impl std::fmt::Display) {
    // The test harness hides what `eprintln!` prints.
    let line = format!("SKIPPED {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// The device under test. All tests share it, and so its kernels.
fn device() -> Option<Device> {
    const NAMED: &str = "NARROWCAST_TEST_DEVICE";
    static DEVICE: LazyLock<Result<Device>> = LazyLock::new(|| {
        Device::open(std::env::var(NAMED).map_or(Ok(DeviceId::OpenCl(0)), |name| name.parse())?)
    });
    or_skip(DEVICE.clone(), is_set(NAMED))
}

/// The same device opened again, which compiles without waiting for the other tests.
fn own_device() -> Option<Device> {
    Some(Device::open(device()?.info().id()).unwrap())
}

/// The types that arithmetic takes.
fn operand_types() -> Vec<DType> {
    let is_operand = |dtype: &&DType| dtype.bits() <= if dtype.is_float() { 32 } else { 16 };
    DType::ALL.iter().filter(is_operand).copied().collect()
}

fn policies(to: DType) -> [Overflow; 2] {
    [Overflow::Standard, if to.is_float() { Overflow::Saturate } else { Overflow::Wrap }]
}

impl Random {
    /// Every code of a type of at most 16 bits, as far as `len` allows.
    fn covering(&mut self, dtype: DType, len: usize) -> Tensor {
        if dtype.bits() > 16 {
            self.tensor(dtype, len)
        } else {
            from_codes(dtype, len, |i| i as u64)
        }
    }
}

impl Call {
    /// Compares the device with the CPU on contiguous inputs of one length.
    fn check(&self, device: &Device, inputs: &[&Tensor], to: DType, case: impl std::fmt::Debug) {
        if let Some(difference) = self.compare(device, inputs, to).unwrap() {
            panic!("{case:?}: {difference}");
        }
    }
}

#[track_caller]
fn assert_same(got: &Tensor, expected: &Tensor, inputs: &[&Tensor], case: impl std::fmt::Debug) {
    assert_eq!((got.dtype(), got.shape()), (expected.dtype(), expected.shape()), "{case:?}");
    if let Some(difference) = difference(got, expected, inputs) {
        panic!("{case:?}: {difference}");
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

fn this_test() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    command
}

/// Runs the calling test again in a process of its own, whose environment `prepare` sets. Returns
/// whether this is that process.
fn is_rerun_with(prepare: impl FnOnce(&mut Command) -> &mut Command) -> bool {
    const MARK: &str = "NARROWCAST_TEST_RERUN";
    if is_set(MARK) {
        return true;
    }
    let output = prepare(this_test().env(MARK, "1")).output().unwrap();
    let report = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(report[0].contains("ok. 1 passed"), "{}", report.concat());
    false
}
