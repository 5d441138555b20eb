//! An optimizer's step has the same bits on every instruction set. Python's tests check those bits.

use narrowcast::optim::{self, Algorithm, Arrays, Numbering, Settings, Update};
use narrowcast::{DType, Isa, Layout};

/// The arrays after a step on random codes, among which are NaN, infinity and subnormals.
fn stepped(isa: Isa, update: &Update) -> Vec<Vec<u8>> {
    let mut state = 1u64;
    let mut byte = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    let mut random = |len: usize| Vec::from_iter((0..len).map(|_| byte()));
    let gradient = &random(update.bytes());
    let count = update.coefficients.method.written();
    let mut arrays = [0, 1, 2].map(|i| random(if i < count { update.bytes() } else { 0 }));
    let before = arrays.clone();
    let written = arrays.each_mut().map(|array| &mut array[..]);
    optim::step(isa, 1, [(update, Arrays { written, gradient })].into_iter());
    assert!((0..count).all(|i| arrays[i] != before[i]));
    arrays.into()
}

#[test]
fn every_instruction_set_steps_alike() {
    let algorithms = [
        Algorithm::AdamW { betas: [0.9, 0.99], eps: 1e-8 },
        Algorithm::Sgd { momentum: 0.0, dampening: 0.0, nesterov: false },
        Algorithm::Sgd { momentum: 0.9, dampening: 0.1, nesterov: false },
        Algorithm::Sgd { momentum: 0.9, dampening: 0.0, nesterov: true },
    ];
    let matrix = Layout::new(DType::U8, [41, 37]).unwrap();
    let numberings = [
        Numbering::consecutive(1500),
        // It starts at an odd index, and crosses the end of the generator's first page.
        Numbering::of_tile(&matrix, &[(1 << 33) / 37 - 5, 0], &[1 << 30, 37]).unwrap(),
        Numbering::of_tile(&matrix.transpose(0, 1).unwrap(), &[1, 2], &[50, 50]).unwrap(),
    ];
    for algorithm in algorithms {
        let settings = Settings { lr: 0.01, weight_decay: 0.1, maximize: false, algorithm };
        for (numbering, is_bf16) in numberings.iter().flat_map(|n| [(n, true), (n, false)]) {
            let (coefficients, seeds) = (settings.coefficients(3, false), optim::seeds(1, 2, 3));
            let update = Update { coefficients, is_bf16, seeds, numbering: numbering.clone() };
            let all = Vec::from_iter(Isa::available().into_iter().map(|isa| stepped(isa, &update)));
            assert!(all.iter().all(|each| *each == all[0]), "{update:?}");
        }
    }
}
