//! The optimizers of the Python package: their settings, and their random bits.

use narrowcast_core::Rounding;
use narrowcast_core::raw::Noise;

use super::Cast;
use super::backend::plan_cast;
use crate::error::{Result, ensure};
use crate::exec;
pub use crate::kernel::optim::{Arrays, Coefficients, Method, WRITTEN};
use crate::simd::Isa;
use crate::view::{Indices, Layout, PerAxis};

/// PyTorch's settings, under its names.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub lr: f64,
    pub weight_decay: f64,
    pub maximize: bool,
    pub algorithm: Algorithm,
}

#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    AdamW { betas: [f64; 2], eps: f64 },
    Sgd { momentum: f64, dampening: f64, nesterov: bool },
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        let mut numbers = vec![("lr", self.lr), ("weight_decay", self.weight_decay)];
        match self.algorithm {
            Algorithm::AdamW { betas, eps } => {
                let fits = betas.iter().all(|beta| (0.0..1.0).contains(beta));
                ensure!(fits, Option, "betas must be at least 0 and below 1, not {betas:?}");
                numbers.push(("eps", eps));
            }
            Algorithm::Sgd { momentum, dampening, nesterov } => {
                let fits = (0.0..=1.0).contains(&dampening);
                ensure!(fits, Option, "dampening must be from 0 to 1, not {dampening}");
                let fits = !nesterov || (momentum > 0.0 && dampening == 0.0);
                ensure!(fits, Option, "nesterov needs a momentum above 0, and no dampening");
                numbers.push(("momentum", momentum));
            }
        }
        for (name, number) in numbers {
            let fits = (0.0..f64::INFINITY).contains(&number);
            ensure!(fits, Option, "{name} must be finite and at least 0, not {number}");
        }
        Ok(())
    }

    /// The constants of a parameter's step, which counts from 1. `is_fresh` says that the state is
    /// new, and so holds zeros.
    pub fn coefficients(&self, step: u64, is_fresh: bool) -> Coefficients {
        let Self { lr, weight_decay, maximize, algorithm } = *self;
        let sign = if maximize { -1.0 } else { 1.0 };
        exec::in_default_environment(|| match algorithm {
            Algorithm::AdamW { betas: [first, second], eps } => Coefficients {
                method: Method::AdamW,
                decay: (1.0 - lr * weight_decay) as f32,
                keep: [first as f32, second as f32],
                take: [(sign * (1.0 - first)) as f32, (1.0 - second) as f32],
                correction: (1.0 / (1.0 - power(second, step)).sqrt()) as f32,
                epsilon: eps as f32,
                rate: (lr / (1.0 - power(first, step))) as f32,
                ..Coefficients::default()
            },
            Algorithm::Sgd { momentum, dampening, nesterov } => Coefficients {
                method: match nesterov {
                    _ if momentum == 0.0 => Method::Descent,
                    true => Method::Nesterov,
                    false => Method::Momentum,
                },
                decay: weight_decay as f32,
                sign: sign as f32,
                keep: [momentum as f32, 0.0],
                take: [if is_fresh { 1.0 } else { (1.0 - dampening) as f32 }, 0.0],
                rate: lr as f32,
                ..Coefficients::default()
            },
        })
    }
}

/// Unlike `powi`, this has the same bits on every platform.
fn power(base: f64, exponent: u64) -> f64 {
    (0..u64::BITS - exponent.leading_zeros())
        .rev()
        .fold(1.0, |power, bit| power * power * if exponent >> bit & 1 == 1 { base } else { 1.0 })
}

/// The seed of each written array, for the parameter at `position` among an optimizer's.
pub fn seeds(seed: u64, position: u64, step: u64) -> [u64; WRITTEN] {
    let mix = |seed: u64, number: u64| {
        let [low, high] = Noise::new(seed).keys.map(u64::from);
        (high << 32 | low).wrapping_add(number)
    };
    let shared = mix(mix(seed, position), step);
    [0, 1, 2].map(|array| mix(shared, array))
}

/// The row-major index in the whole parameter of each element, in the order of memory.
#[derive(Clone, Debug)]
pub struct Numbering {
    pub origin: u64,
    /// Outermost first, and never empty.
    pub shape: PerAxis<usize>,
    pub strides: PerAxis<i64>,
}

impl Numbering {
    /// The numbering of a whole parameter in row-major order.
    pub fn consecutive(len: usize) -> Self {
        Self { origin: 0, shape: [len][..].into(), strides: [1][..].into() }
    }

    /// The numbering of a layout without gaps, which is the tile at `origin` within the shape
    /// `whole`.
    pub fn of_tile(layout: &Layout, origin: &[usize], whole: &[usize]) -> Result<Self> {
        let cast = Cast::new().rounding(Rounding::Stochastic { seed: 0 }).tile(origin, whole);
        let nest = plan_cast(&cast, layout, layout)?;
        let (shape, strides) = (nest.shape.into(), nest.index_strides.into());
        Ok(Self { origin: nest.index_origin, shape, strides })
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

/// One parameter's step, wherever its arrays are.
#[derive(Clone, Debug)]
pub struct Update {
    pub coefficients: Coefficients,
    /// Otherwise the arrays hold f32.
    pub is_bf16: bool,
    pub seeds: [u64; WRITTEN],
    pub numbering: Numbering,
}

impl Update {
    /// The length of each of its arrays.
    pub fn bytes(&self) -> usize {
        self.width() * self.numbering.elements()
    }

    fn width(&self) -> usize {
        if self.is_bf16 { 2 } else { 4 }
    }

    fn plan(&self) -> exec::optim::Plan {
        let Self { coefficients, is_bf16, seeds, ref numbering } = *self;
        let roundings =
            std::array::from_fn(|i| match is_bf16 && i < coefficients.method.written() {
                true => Rounding::Stochastic { seed: seeds[i] },
                false => Rounding::NearestEven,
            });
        let indices = Indices { origin: numbering.origin, strides: numbering.strides.clone() };
        let (width, indices) = (self.width(), indices.walk(&numbering.shape));
        exec::optim::Plan { coefficients, width, roundings, indices }
    }
}

/// Runs the updates on at most `threads` threads, or on all for 0. It cannot be interrupted, since
/// half a step could not be undone.
///
/// # Panics
///
/// Panics unless the arrays have the lengths that their update says.
pub fn step<'a>(isa: Isa, threads: usize, updates: impl Iterator<Item = (&'a Update, Arrays<'a>)>) {
    let checked = updates.map(|(update, arrays)| {
        let bytes = update.bytes();
        let written = update.coefficients.method.written();
        let fits = |i: usize| arrays.written[i].len() == if i < written { bytes } else { 0 };
        assert!(arrays.gradient.len() == bytes && (0..WRITTEN).all(fits));
        (update.plan(), arrays)
    });
    let (plans, arrays): (Vec<_>, _) = checked.unzip();
    exec::optim::run(isa, threads, &plans, arrays);
}
