//! Finds what matters in a language model by running it on random tokens.
//!
//! The large activations belong to a model and not to a text, so random tokens find nearly the same
//! importance as real ones. This is a probe and no inference engine: it leaves out whatever changes
//! little over a hundred tokens, such as sliding windows, scaled rotary embeddings and capped scores.

mod block;
mod linear;
pub mod names;
mod operations;
mod tape;

use std::cell::RefCell;

use narrowcast::backend::{BATCH, Batch, Noise};

use self::block::Block;
use self::linear::Linear;
use self::tape::{Tape, Values, ZERO, batch};
use crate::command::convert::importance::Importances;
use crate::command::pipeline::Machine;
use crate::convention::Weight;
use crate::model::Subject;
use crate::model::decoder::Decoder;
use crate::model::matrix::{FloatReader, MatrixOf};
use crate::{Error, Result};

/// The error for a model that the probe does not understand. The report prints `cause` after
/// "equal, as".
fn misfit(cause: impl Into<String>) -> Error {
    Error::unsupported(cause.into())
}

pub struct Probe<'a> {
    subject: &'a Subject,
    settings: Decoder,
    machine: &'a Machine,
    found: RefCell<Importances>,
}

/// The tokens that a model with this vocabulary is run on.
pub fn tokens(vocabulary: usize) -> [usize; BATCH] {
    let noise = Noise::new(0);
    std::array::from_fn(|position| {
        let uniform = f64::from(noise.at(position as u64)) / 65536.0;
        // Tokenizers number their common tokens first, and the last ones may be untrained.
        (uniform * uniform * uniform * 0.9 * vocabulary as f64) as usize
    })
}

/// The importance of each matrix. `with_costs` also takes the gradient back through the model, which
/// takes three times as long. An error of the kind `Unsupported` says why the model is not understood.
pub fn measure(subject: &Subject, machine: &Machine, with_costs: bool) -> Result<Importances> {
    let settings = subject.decoder.ok_or_else(|| misfit(super::NOT_PROBED))?;
    let probe = Probe { subject, settings, machine, found: RefCell::default() };
    probe.run(with_costs)?;
    let found = probe.found.into_inner();
    let mut numbers = found
        .values()
        .flatten()
        .flat_map(|own| own.columns.iter().chain(&own.column_costs).chain(&own.rows));
    match numbers.all(|number| number.is_finite()) {
        true => Ok(found),
        false => Err(misfit("running it gives values that are not finite")),
    }
}

impl<'a> Probe<'a> {
    fn run(&'a self, with_costs: bool) -> Result<()> {
        let ending = |ending: &str| {
            self.subject.weights.iter().find(|weight| weight.name().ends_with(ending))
        };
        let (embedding, root, layers) =
            match (self.subject.find("token_embd.weight"), ending("embed_tokens.weight")) {
                (Some(weight), _) => (weight, "", "blk"),
                (_, Some(weight)) => {
                    (weight, weight.name().trim_end_matches("embed_tokens.weight"), "layers")
                }
                _ => return Err(misfit("it lacks an embedding")),
            };
        let head =
            self.subject.find("output.weight").or(ending("lm_head.weight")).unwrap_or(embedding);
        let [embedding, head] =
            [Linear::new(self, embedding, None)?, Linear::new(self, head, None)?];
        let layers = format!("{root}{layers}.");
        self.expect(&layers, head, with_costs);

        let factor =
            if self.settings.family.is_gemma { (embedding.columns as f32).sqrt() } else { 1.0 };
        let (mut tape, mut x) =
            Tape::new(embedding.look_up(tokens(embedding.rows()), factor)?.into());
        let block = |prefix, number| Block { probe: self, prefix, number, expert: None };
        for block in (0..)
            .map(|number| block(format!("{layers}{number}."), number))
            .take_while(Block::exists)
        {
            x = tape.without_memory(&x, move |tape, x| block.run(tape, x))?;
            if !with_costs {
                (tape, x) = Tape::new(x.values);
            }
        }
        let x = block(root.into(), 0).norm(&mut tape, names::FINAL_NORM, &x)?;
        if !with_costs {
            return head.observe(&x.values);
        }
        let mut scores = head.apply(&mut tape, &x)?;
        if let Some(bias) = self.subject.find("output.bias").or(ending("lm_head.bias")) {
            scores = tape.shift(&scores, &self.vector(bias, |len| len == head.rows())?);
        }
        let gradient =
            fisher_gradient(std::rc::Rc::unwrap_or_clone(std::mem::take(&mut scores.values)));
        embedding.observe_lookup(&tape.pull(&scores, gradient)?, factor);
        Ok(())
    }

    /// Tells the monitor about how much will be read.
    fn expect(&self, layers: &str, head: Linear, with_costs: bool) {
        let within = self
            .subject
            .weights
            .iter()
            .filter(|it| it.name().starts_with(layers) && it.shape().len() > 1);
        let elements: usize = within.map(Weight::len).sum();
        let all = if with_costs { 3 * elements + 2 * head.rows() * head.columns } else { elements };
        self.machine.monitor.expect(all);
    }

    /// Reads a norm's weights or a bias, whose length must fit.
    fn vector(&self, weight: &Weight, fits: impl Fn(usize) -> bool) -> Result<Vec<f32>> {
        let matrix = MatrixOf::new(weight, 0)
            .filter(|matrix| matrix.columns == weight.len() && fits(matrix.columns));
        let matrix =
            matrix.ok_or_else(|| misfit(format!("{} does not fit its input", weight.name())))?;
        Ok(FloatReader::default().row(&matrix, 0, self.machine.isa)?.to_vec())
    }
}

/// A random gradient of the scores whose covariance is the Fisher information of the predictions. The
/// square of what it gives for a weight is then what the KL divergence grows by with that weight's error.
fn fisher_gradient(mut scores: Values) -> Values {
    operations::softmax(&mut scores);
    let noise = Noise::new(1);
    let signed_roots = |row: usize, shares: &Batch| {
        let signs: [u16; BATCH / 16] =
            std::array::from_fn(|word| noise.at((row * BATCH / 16 + word) as u64));
        batch(|t| shares.0[t].sqrt() * if signs[t / 16] >> (t % 16) & 1 == 0 { 1.0 } else { -1.0 })
    };
    let mut total = ZERO;
    for (row, shares) in scores.iter_mut().enumerate() {
        *shares = signed_roots(row, shares);
        total = batch(|t| total.0[t] + shares.0[t]);
    }
    scores
        .iter_mut()
        .for_each(|root| *root = batch(|t| root.0[t] - root.0[t] * root.0[t] * total.0[t]));
    scores
}
