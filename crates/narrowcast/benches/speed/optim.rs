//! An optimizer's step as a job. benchmarks/optimizers.py times it beside its peers.

use narrowcast::DType::Bf16;
use narrowcast::optim::{self, Algorithm, Arrays, Numbering, Settings, Update};

use crate::job::{Job, data, isa, job};

pub fn adamw(len: usize) -> Job {
    let algorithm = Algorithm::AdamW { betas: [0.9, 0.999], eps: 1e-8 };
    let settings = Settings { lr: 1e-3, weight_decay: 0.01, maximize: false, algorithm };
    let (coefficients, numbering) = (settings.coefficients(1, true), Numbering::consecutive(len));
    let update = Update { coefficients, is_bf16: true, seeds: [1, 2, 3], numbering };
    let (gradient, mut written) = (data(Bf16, &[len]), [(); 3].map(|()| vec![0; 2 * len]));
    job(len, move || {
        let written = written.each_mut().map(|array| &mut array[..]);
        let arrays = Arrays { written, gradient: gradient.as_bytes() };
        optim::step(isa(), 1, [(&update, arrays)].into_iter());
    })
}
