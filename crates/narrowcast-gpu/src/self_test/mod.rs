//! The comparison with the CPU that a device must pass before it is used.

pub(crate) mod call;
pub(crate) mod cases;

use std::sync::{Mutex, PoisonError};

use narrowcast::DType::{self, Bf16, E4M3, F16, F32, F64, I16, U8};
use narrowcast::{Arithmetic, Cast, Fma, Function, Math, Multiply, Operator, Overflow, Rounding};

use self::call::Call;
use self::cases::Random;
use crate::launch::SPECIALISE_FROM;
use crate::{Device, DeviceId, Error, ErrorKind, Result};

const CASES_PER_CALL: usize = 48;

/// A name, the call, its inputs' types and its output's type.
type Case = (&'static str, Call, &'static [DType], DType);

/// Together they lean on all that the general kernels take from a device: subnormals, uncontracted
/// and fused products, inverses and roots that are nearly right, and 64-bit integers.
fn calls() -> Vec<Case> {
    let cast = |rounding| Call::Cast(Cast::new().rounding(rounding));
    let multiply =
        |scale, rounding| Call::Multiply(Multiply::new().scale(scale).rounding(rounding));
    let operate =
        |operator, rounding| Call::Arithmetic(Arithmetic::new(operator).rounding(rounding));
    let (nearest, stochastic) = (Rounding::NearestEven, Rounding::Stochastic { seed: 1 });
    vec![
        ("a cast", cast(nearest), &[F32], F16),
        ("a cast", cast(nearest), &[F16], E4M3),
        ("a stochastic cast", cast(stochastic), &[F32], Bf16),
        ("a cast rounded up", cast(Rounding::Up), &[F64], F32),
        ("a product times 0.3", multiply(0.3, nearest), &[F32, F32], F32),
        ("a product rounded down", multiply(1.0, Rounding::Down), &[F32, F32], Bf16),
        ("a product times 0.3", multiply(0.3, nearest), &[I16, U8], I16),
        ("a sum", operate(Operator::Add, nearest), &[F32, F32], F32),
        (
            "a difference rounded to odd",
            operate(Operator::Subtract, Rounding::Odd),
            &[F32, F16],
            F16,
        ),
        ("a quotient", operate(Operator::Divide, nearest), &[F32, F32], F32),
        ("a stochastic quotient", operate(Operator::Divide, stochastic), &[Bf16, U8], Bf16),
        ("an fma", Call::Fma(Fma::new()), &[F32, F32, F32], F32),
        ("a stochastic fma", Call::Fma(Fma::new().rounding(stochastic)), &[F32, F32, Bf16], Bf16),
        ("a square root", Call::Math(Math::new(Function::Sqrt)), &[F16], F16),
    ]
}

/// Only a specialised kernel uses NVIDIA's conversion instructions.
fn large_cuda_calls() -> Vec<Case> {
    vec![
        ("a large cast", Call::Cast(Cast::new().overflow(Overflow::Saturate)), &[F32], E4M3),
        ("a large cast", Call::Cast(Cast::new()), &[E4M3], Bf16),
    ]
}

/// `device`, unless it differs from the CPU. A process tests each device once.
pub(crate) fn passed(device: Device) -> Result<Device> {
    static PASSED: Mutex<Vec<DeviceId>> = Mutex::new(Vec::new());
    let mut passed = PASSED.lock().unwrap_or_else(PoisonError::into_inner);
    let (id, random) = (device.info().id(), &mut Random(1));
    if passed.contains(&id) {
        return Ok(device);
    }
    let mut cases = Vec::from_iter(calls().into_iter().map(|case| (case, CASES_PER_CALL)));
    if matches!(id, DeviceId::Cuda(_)) {
        cases.extend(large_cuda_calls().into_iter().map(|case| (case, SPECIALISE_FROM)));
    }
    for ((name, call, types, to), len) in cases {
        let inputs: Vec<_> = types.iter().map(|&dtype| random.tensor(dtype, len)).collect();
        if let Some(difference) = call.compare(&device, &Vec::from_iter(&inputs), to)? {
            let message = format!(
                "{id} ({}) does not give the CPU's bits: in {name}, {difference}; update its driver, \
                 or use another device",
                device.info().name()
            );
            return Err(Error::new(ErrorKind::SelfTest, message));
        }
    }
    passed.push(id);
    Ok(device)
}
