//! The steps of a decoder that use no matrix of the model, each with its gradient.
//!
//! They use only operations that IEEE 754 defines, in a fixed order, so every machine gives the same bits.

use std::ops::Range;

use narrowcast::Isa;
use narrowcast::backend::{BATCH, Batch, Matrix, add_products};

use super::tape::{Flow, Tape, Values, ZERO, add_to, batch, dots, pairs};

/// `e^x` to about six digits, for `x` up to 60. Below -60 it is as at -60.
#[inline(always)]
fn exp(x: f32) -> f32 {
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    let power = x.clamp(-60.0, 60.0) * std::f32::consts::LOG2_E;
    let whole = power + ROUNDER;
    let rest = (power - (whole - ROUNDER)) * std::f32::consts::LN_2;
    let series = [5.0, 4.0, 3.0, 2.0, 1.0].iter().fold(1.0, |sum, n| 1.0 + rest * (1.0 / n) * sum);
    series * f32::from_bits(whole.to_bits().wrapping_add(127) << 23)
}

#[inline(always)]
fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Turns each token's scores into probabilities.
pub fn softmax(scores: &mut [Batch]) {
    let greatest = scores.iter().fold(Batch([f32::MIN; BATCH]), |most, score| {
        batch(|t| if score.0[t] > most.0[t] { score.0[t] } else { most.0[t] })
    });
    let mut total = ZERO;
    for score in &mut *scores {
        *score = batch(|t| exp(score.0[t] - greatest.0[t]));
        total = batch(|t| total.0[t] + score.0[t]);
    }
    scores.iter_mut().for_each(|score| *score = batch(|t| score.0[t] / total.0[t]));
}

/// `x * sigmoid(a x + b x^3)`.
#[derive(Clone, Copy)]
pub struct Activation([f32; 2]);

impl Activation {
    pub const SILU: Self = Self([1.0, 0.0]);
    /// GELU in its form with tanh.
    pub const GELU: Self = Self([1.595_769, 0.071_354_8]);

    /// The value and the slope.
    #[inline(always)]
    fn at(self, x: f32) -> [f32; 2] {
        let (Self([a, b]), square) = (self, x * x);
        let open = sigmoid(x * (a + b * square));
        [x * open, open + x * open * (1.0 - open) * (a + 3.0 * b * square)]
    }
}

/// The sigmoid of each token's `score`.
pub fn gate(score: &Batch) -> Batch {
    batch(|t| sigmoid(score.0[t]))
}

/// How a model normalises a vector, before it multiplies by its weights.
#[derive(Clone, Copy)]
pub struct Norm {
    pub epsilon: f32,
    /// Whether it takes the mean away first.
    pub centres: bool,
}

/// How the pairs of components of a head turn with a token's position.
#[derive(Clone, Copy)]
pub struct Rotation {
    pub head: usize,
    /// The components of a head that turn.
    pub width: usize,
    pub base: f32,
    /// Whether a pair is two neighbours, and not one from each half.
    pub is_interleaved: bool,
}

impl Rotation {
    fn turn(self, mut values: Values, direction: f32) -> Values {
        let half = self.width / 2;
        for pair in 0..half {
            let frequency = libm::powf(self.base, -(pair as f32) / half as f32) * direction;
            let [sin, cos] =
                [libm::sinf, libm::cosf].map(|wave| batch(|t| wave(t as f32 * frequency)));
            let [a, b] =
                if self.is_interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pair + half] };
            for head in values.chunks_exact_mut(self.head) {
                let (x, y) = (head[a], head[b]);
                head[a] = batch(|t| x.0[t] * cos.0[t] - y.0[t] * sin.0[t]);
                head[b] = batch(|t| y.0[t] * cos.0[t] + x.0[t] * sin.0[t]);
            }
        }
        values
    }
}

/// `matrix`, or its transpose, times `inputs`.
fn product(isa: Isa, matrix: &[Batch], is_transposed: bool, inputs: &[Batch]) -> Values {
    let mut outputs = vec![ZERO; if is_transposed { BATCH } else { matrix.len() }];
    let values = Vec::from_iter(matrix.iter().map(|row| row.0));
    let matrix = Matrix { values: values.as_flattened(), pitch: BATCH, is_transposed };
    add_products(isa, matrix, inputs, &mut outputs);
    outputs
}

fn transposed(square: &[Batch]) -> Values {
    (0..BATCH).map(|row| batch(|column| square[column].0[row])).collect()
}

fn centre(values: &mut [Batch]) {
    let sum = values.iter().fold(ZERO, |sum, value| batch(|t| sum.0[t] + value.0[t]));
    let share = 1.0 / values.len() as f32;
    values.iter_mut().for_each(|value| *value = batch(|t| value.0[t] - sum.0[t] * share));
}

impl Tape<'_> {
    pub fn add(&mut self, a: &Flow, b: &Flow) -> Flow {
        let sum = pairs(&a.values, &b.values, |a, b| a + b);
        self.record(&[a, b], sum, |gradient| Ok(vec![gradient.clone(), gradient]))
    }

    pub fn multiply(&mut self, a: &Flow, b: &Flow) -> Flow {
        let others = [b.values.clone(), a.values.clone()];
        self.record(&[a, b], pairs(&a.values, &b.values, |a, b| a * b), move |gradient| {
            Ok(others.iter().map(|other| pairs(&gradient, other, |a, b| a * b)).collect())
        })
    }

    /// Each token's vector times its own factor.
    pub fn weigh(&mut self, x: &Flow, factors: Batch) -> Flow {
        let times = move |values: &Values| -> Values {
            values.iter().map(|value| batch(|t| value.0[t] * factors.0[t])).collect()
        };
        self.record(&[x], times(&x.values), move |gradient| Ok(vec![times(&gradient)]))
    }

    /// Adds a number to each component.
    pub fn shift(&mut self, x: &Flow, bias: &[f32]) -> Flow {
        let values = x.values.iter().zip(bias).map(|(value, bias)| batch(|t| value.0[t] + bias));
        self.record(&[x], Values::from_iter(values), |gradient| Ok(vec![gradient]))
    }

    /// Some of the components.
    pub fn part(&mut self, x: &Flow, range: Range<usize>) -> Flow {
        let len = x.values.len();
        self.record(&[x], x.values[range.clone()].to_vec(), move |gradient| {
            let mut whole = vec![ZERO; len];
            whole[range].copy_from_slice(&gradient);
            Ok(vec![whole])
        })
    }

    pub fn activate(&mut self, x: &Flow, activation: Activation) -> Flow {
        let inputs = x.values.clone();
        self.record(&[x], pairs(&inputs, &inputs, |x, _| activation.at(x)[0]), move |gradient| {
            Ok(vec![pairs(&inputs, &gradient, |x, gradient| activation.at(x)[1] * gradient)])
        })
    }

    pub fn rotate(&mut self, x: &Flow, rotation: Rotation) -> Flow {
        let values = rotation.turn(x.values.to_vec(), 1.0);
        self.record(&[x], values, move |gradient| Ok(vec![rotation.turn(gradient, -1.0)]))
    }

    /// Normalises each run of as many components as there are `weights`.
    pub fn normalise(&mut self, x: &Flow, norm: Norm, weights: Vec<f32>) -> Flow {
        let (width, mut units, mut factors) = (weights.len(), x.values.to_vec(), Vec::new());
        for run in units.chunks_exact_mut(width) {
            if norm.centres {
                centre(run);
            }
            let squares = dots(run, run);
            let factor = batch(|t| 1.0 / (squares.0[t] / width as f32 + norm.epsilon).sqrt());
            run.iter_mut().for_each(|unit| *unit = batch(|t| unit.0[t] * factor.0[t]));
            factors.push(factor);
        }
        let weighted = move |values: &Values| -> Values {
            let all = values.iter().zip(weights.iter().cycle());
            all.map(|(value, weight)| batch(|t| value.0[t] * weight)).collect()
        };
        self.record(&[x], weighted(&units), move |gradient| {
            let mut gradient = weighted(&gradient);
            for ((run, units), factor) in
                gradient.chunks_exact_mut(width).zip(units.chunks(width)).zip(factors)
            {
                let along = dots(run, units);
                for (own, unit) in run.iter_mut().zip(units) {
                    *own = batch(|t| {
                        (own.0[t] - unit.0[t] * (along.0[t] / width as f32)) * factor.0[t]
                    });
                }
                if norm.centres {
                    centre(run);
                }
            }
            Ok(vec![gradient])
        })
    }

    /// Each token attends to itself and to those before it. Heads of the queries may share the others'.
    pub fn attend(&mut self, isa: Isa, inputs: [&Flow; 3], head: usize, scale: f32) -> Flow {
        let [queries, keys, values] = inputs.map(|input| input.values.clone());
        let sharing = queries.len() / keys.len();
        let places =
            move |index: usize| [index, index / sharing].map(|at| at * head..(at + 1) * head);
        let (mut result, mut all_shares) = (Values::new(), Vec::new());
        for [own, shared] in (0..queries.len() / head).map(places) {
            let mut shares = product(isa, &keys[shared.clone()], true, &queries[own]);
            for (key, score) in shares.iter_mut().enumerate() {
                *score = batch(|t| if key <= t { score.0[t] * scale } else { f32::MIN });
            }
            softmax(&mut shares);
            // `exp` leaves masked shares tiny but not zero, which would make subnormals.
            let shares =
                pairs(&shares, &shares, |share, _| if share < 1e-12 { 0.0 } else { share });
            result.extend(product(isa, &values[shared], false, &shares));
            all_shares.push(shares);
        }
        self.record(&inputs, result, move |gradient| {
            let mut of_queries = Values::new();
            let [mut of_keys, mut of_values] = [(); 2].map(|()| vec![ZERO; keys.len()]);
            for (shares, [own, shared]) in all_shares.iter().zip((0..).map(places)) {
                let gradient = &gradient[own.clone()];
                let of_shares = product(isa, &values[shared.clone()], true, gradient);
                let mean = dots(shares, &of_shares);
                let of_scores =
                    Values::from_iter(shares.iter().zip(&of_shares).map(|(share, own)| {
                        batch(|t| share.0[t] * (own.0[t] - mean.0[t]) * scale)
                    }));
                of_queries.extend(product(isa, &keys[shared.clone()], false, &of_scores));
                add_to(
                    &mut of_keys[shared.clone()],
                    &product(isa, &queries[own], false, &transposed(&of_scores)),
                );
                add_to(&mut of_values[shared], &product(isa, gradient, false, &transposed(shares)));
            }
            Ok(vec![of_queries, of_keys, of_values])
        })
    }
}
