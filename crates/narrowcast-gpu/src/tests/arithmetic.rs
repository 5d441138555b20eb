use narrowcast::DType::*;
use narrowcast::{Arithmetic, AsView, Fma, Operator};

use super::*;

/// An operator, or `None` for `a * b + c`.
pub(super) type Formula = Option<Operator>;

pub(super) fn call(formula: Formula, rounding: Rounding, overflow: Overflow) -> Call {
    match formula.map(Arithmetic::new) {
        Some(job) => Call::Arithmetic(job.rounding(rounding).overflow(overflow).threads(1)),
        None => Call::Fma(Fma::new().rounding(rounding).overflow(overflow).threads(1)),
    }
}

fn formulas() -> Vec<Formula> {
    Operator::ALL.iter().copied().map(Some).chain([None]).collect()
}

fn check(device: &Device, inputs: &[Tensor; 3], to: DType, case: (Formula, Rounding, Overflow)) {
    let inputs = &inputs.each_ref()[..if case.0.is_some() { 2 } else { 3 }];
    call(case.0, case.1, case.2).check(device, inputs, to, case);
}

/// Hard values. In the first half the last operand nearly cancels the product of the others, and in
/// the first quarter the second operand is nearly the first.
fn operands(random: &mut Random, types: [DType; 3], len: usize) -> [Tensor; 3] {
    let [a, mut b, mut c] = types.map(|dtype| random.tensor(dtype, len));
    let mut blend = |tensor: &mut Tensor, near: Tensor, share: usize| {
        let (step, bytes) = (width(tensor.dtype()), near.as_bytes().len() / share);
        let pairs =
            tensor.as_bytes_mut().chunks_mut(step).zip(near.as_bytes()[..bytes].chunks_exact(step));
        for (code, near) in pairs {
            code.copy_from_slice(near);
            code[0] ^= random.pick(&[0, 0, 1, 2]);
        }
    };
    blend(&mut b, Cast::new().to_tensor(&a, types[1]).unwrap(), 4);
    blend(&mut c, Multiply::new().scale(-1.0).to_tensor(&a, &b, types[2]).unwrap(), 2);
    [a, b, c]
}

#[test]
fn every_mix_of_types() {
    let Some(device) = device() else { return };
    let random = &mut Random(17);
    let (types, len) = (operand_types(), if exhaustive() { 1 << 14 } else { 1 << 9 });
    for (&a, &b) in types.iter().flat_map(|a| types.iter().map(move |b| (a, b))) {
        let c = random.pick(&types);
        let inputs = operands(random, [a, b, c], len);
        for &to in &types {
            let chosen = if exhaustive() { formulas() } else { vec![random.pick(&formulas())] };
            for formula in chosen {
                let case = (formula, random.pick(&modes()), random.pick(&policies(to)));
                check(&device, &inputs, to, case);
            }
        }
    }
}

#[test]
fn every_mode() {
    let Some(device) = device() else { return };
    let random = &mut Random(18);
    let len = if exhaustive() { SPECIALISE_FROM - 2 } else { 1 << 12 };
    let same = [U8, I16, E4M3, E5M2, F16, Bf16, F32].map(|dtype| (dtype, dtype));
    let mixed = [(F32, Bf16), (F32, F16), (F32, I16), (Bf16, F32), (U16, F32), (Bf16, U8)];
    for (from, to) in same.into_iter().chain(mixed) {
        let inputs = operands(random, [from; 3], len);
        for formula in formulas() {
            for rounding in modes() {
                for overflow in policies(to) {
                    check(&device, &inputs, to, (formula, rounding, overflow));
                }
            }
        }
    }
}

pub(super) const SPECIALISED: [(Formula, [DType; 3], DType, Rounding); 6] = [
    (Some(Operator::Add), [Bf16; 3], Bf16, Rounding::NearestEven),
    (Some(Operator::Subtract), [Bf16, F32, F32], Bf16, STOCHASTIC),
    (Some(Operator::Divide), [F16; 3], F16, Rounding::NearestEven),
    (Some(Operator::Add), [U8; 3], U8, Rounding::NearestEven),
    (None, [Bf16; 3], Bf16, Rounding::NearestEven),
    (None, [F32, F32, Bf16], Bf16, STOCHASTIC),
];

#[test]
fn specialised_kernels() {
    let Some(device) = device() else { return };
    let random = &mut Random(19);
    for (formula, types, to, rounding) in SPECIALISED {
        let inputs = operands(random, types, LARGE);
        check(&device, &inputs, to, (formula, rounding, Overflow::Standard));
    }
    if !exhaustive() {
        return;
    }
    in_parallel(&[U8, I16, E4M3, E5M2, F16, Bf16, F32], |&dtype| {
        let (device, random) = (own_device().unwrap(), &mut Random(28));
        let inputs = operands(random, [dtype; 3], LARGE);
        for formula in formulas() {
            for to in [dtype, Bf16, random.pick(&operand_types())] {
                for rounding in [Rounding::NearestEven, random.pick(&modes())] {
                    check(&device, &inputs, to, (formula, rounding, random.pick(&policies(to))));
                }
            }
        }
    });
}

#[test]
fn a_constant_is_an_operand_on_either_side() {
    let Some(device) = device() else { return };
    let divide = Arithmetic::new(Operator::Divide).rounding(STOCHASTIC);
    for (len, leads) in [(100, false), (100, true), (LARGE, false)] {
        let values = Random(20).tensor(Bf16, len);
        let mut views = [values.view(), 0.3f32.as_view()];
        let mut tensors = [device.upload(&values).unwrap(), device.constant(0.3)];
        views.rotate_left(leads.into());
        tensors.rotate_left(leads.into());
        let dst = device.zeros(Bf16, [len]).unwrap();
        device.arithmetic(&divide, &tensors[0], &tensors[1], &dst).unwrap();
        let expected = divide.to_tensor(&views[0], &views[1], Bf16).unwrap();
        assert_same(&dst.to_tensor().unwrap(), &expected, &[&values], (len, leads));
    }
    let repeated = device.constant(0.3).broadcast([2]).unwrap().to_tensor().unwrap();
    assert_eq!(repeated.as_slice::<f32>().unwrap(), [0.3; 2]);
}
