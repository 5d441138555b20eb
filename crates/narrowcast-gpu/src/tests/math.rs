use narrowcast::DType::*;
use narrowcast::Function;

use super::*;

/// Returns how many of the pairs exist.
fn check_all(device: &Device, len: usize, wanted: impl Fn(Function, DType) -> bool) -> usize {
    let mut checked = 0;
    for &dtype in DType::ALL {
        let src = Random(8).covering(dtype, len);
        for &function in Function::ALL.iter().filter(|&&function| wanted(function, dtype)) {
            if let Ok(to) = function.output(dtype) {
                Call::Math(Math::new(function)).check(device, &[&src], to, function);
                checked += 1;
            }
        }
    }
    checked
}

#[test]
fn every_function_on_every_input() {
    let Some(device) = device() else { return };
    let floats = DType::ALL.iter().filter(|dtype| dtype.is_float()).count();
    assert_eq!(check_all(&device, 1 << 16, |_, _| true), 6 * 2 + 2 * floats);
}

#[test]
fn specialised_kernels() {
    let Some(device) = device() else { return };
    let chosen = [(Function::Exp, F16), (Function::Log, Bf16), (Function::IsNan, F32)];
    let wanted = |function, dtype| exhaustive() || chosen.contains(&(function, dtype));
    assert!(check_all(&device, LARGE, wanted) >= chosen.len());
}
