//! Values for a batch of tokens, and the record that takes a gradient back through them.

use std::rc::Rc;

use narrowcast::backend::{BATCH, Batch};

use crate::Result;

/// A vector for each token. Each entry holds one component of them all.
pub type Values = Vec<Batch>;

pub const ZERO: Batch = Batch([0.0; BATCH]);

/// A value for each token.
#[inline(always)]
pub fn batch(value: impl FnMut(usize) -> f32) -> Batch {
    Batch(std::array::from_fn(value))
}

/// `combine` on the pairs of numbers at the same place.
#[inline(always)]
pub fn pairs(a: &[Batch], b: &[Batch], combine: impl Fn(f32, f32) -> f32) -> Values {
    a.iter().zip(b).map(|(a, b)| batch(|t| combine(a.0[t], b.0[t]))).collect()
}

/// Each token's dot product.
pub fn dots(a: &[Batch], b: &[Batch]) -> Batch {
    a.iter().zip(b).fold(ZERO, |sum, (a, b)| batch(|t| sum.0[t] + a.0[t] * b.0[t]))
}

pub fn add_to(sums: &mut [Batch], terms: &[Batch]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = batch(|t| sum.0[t] + term.0[t]));
}

/// Values with their place on a [`Tape`].
#[derive(Clone)]
pub struct Flow {
    step: usize,
    pub values: Rc<Values>,
}

/// From the gradient of a step's result to those of its inputs.
type Pullback<'a> = Box<dyn FnOnce(Values) -> Result<Vec<Values>> + 'a>;

/// The steps that led from one input to a result.
pub struct Tape<'a>(Vec<(Vec<usize>, Pullback<'a>)>);

impl<'a> Tape<'a> {
    pub fn new(values: Rc<Values>) -> (Self, Flow) {
        (Self(Vec::new()), Flow { step: 0, values })
    }

    pub fn record(
        &mut self,
        inputs: &[&Flow],
        values: impl Into<Rc<Values>>,
        pullback: impl FnOnce(Values) -> Result<Vec<Values>> + 'a,
    ) -> Flow {
        self.0.push((inputs.iter().map(|input| input.step).collect(), Box::new(pullback)));
        Flow { step: self.0.len(), values: values.into() }
    }

    /// Runs `steps` and keeps only their input. They run again for the gradient, so that memory holds
    /// the values of one layer or one expert at a time.
    pub fn without_memory(
        &mut self,
        input: &Flow,
        steps: impl Fn(&mut Tape<'a>, &Flow) -> Result<Flow> + 'a,
    ) -> Result<Flow> {
        let values = input.values.clone();
        let run = move || {
            let (mut tape, input) = Tape::new(values.clone());
            steps(&mut tape, &input).map(|result| (tape, result))
        };
        let result = run()?.1.values;
        Ok(self.record(&[input], result, move |gradient| {
            let (tape, result) = run()?;
            Ok(vec![tape.pull(&result, gradient)?])
        }))
    }

    /// The gradient of the input, given that of `result`.
    pub fn pull(mut self, result: &Flow, gradient: Values) -> Result<Values> {
        let mut gradients = vec![Values::new(); self.0.len() + 1];
        gradients[result.step] = gradient;
        while let Some((inputs, pullback)) = self.0.pop() {
            let Some(gradient) = gradients.pop().filter(|own| !own.is_empty()) else { continue };
            for (input, gradient) in inputs.into_iter().zip(pullback(gradient)?) {
                match &mut gradients[input] {
                    sum if sum.is_empty() => *sum = gradient,
                    sum => add_to(sum, &gradient),
                }
            }
        }
        Ok(gradients.swap_remove(0))
    }
}
