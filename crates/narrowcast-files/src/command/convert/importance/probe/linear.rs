//! A matrix of the model, which is streamed tile by tile, and what passes through it.

use narrowcast::backend::{BATCH, Batch, Matrix, add_products};

use super::tape::{Flow, Tape, Values, ZERO, add_to, batch, dots};
use super::{Probe, misfit};
use crate::Result;
use crate::command::convert::importance::Importance;
use crate::convention::Weight;
use crate::model::matrix::{FloatReader, MatrixOf};
use crate::tile::Tiling;

#[derive(Clone, Copy)]
pub struct Linear<'a> {
    probe: &'a Probe<'a>,
    matrix: MatrixOf<'a>,
    pub columns: usize,
    /// Each token's weight in the means.
    counts: Batch,
}

impl<'a> Linear<'a> {
    pub fn new(
        probe: &'a Probe<'a>,
        weight: &'a Weight,
        expert: Option<(usize, Batch)>,
    ) -> Result<Self> {
        let (index, counts) = expert.unwrap_or((0, Batch([1.0; BATCH])));
        let matrix = MatrixOf::new(weight, if weight.shape().len() == 3 { index } else { 0 });
        let matrix =
            matrix.ok_or_else(|| misfit(format!("{} is no matrix of floats", weight.name())))?;
        Ok(Self { probe, matrix, columns: matrix.columns, counts })
    }

    pub fn apply(self, tape: &mut Tape<'a>, x: &Flow) -> Result<Flow> {
        self.observe(&x.values)?;
        let inputs = x.values.clone();
        Ok(tape.record(&[x], self.times(&x.values, false)?, move |gradient| {
            self.observe_gradient(&inputs, &gradient);
            Ok(vec![self.times(&gradient, true)?])
        }))
    }

    /// Notes the mean square of each input.
    pub fn observe(&self, inputs: &[Batch]) -> Result<()> {
        if inputs.len() != self.columns {
            return Err(misfit(format!("{} does not fit its input", self.matrix.weight.name())));
        }
        let total: f32 = self.counts.0.iter().sum();
        let squares = weighted_squares(inputs, &batch(|t| self.counts.0[t] / total));
        self.note(|found| found.columns = squares);
        Ok(())
    }

    /// Notes how much an error in each column and in each row changes the model's predictions.
    fn observe_gradient(&self, inputs: &[Batch], gradient: &[Batch]) {
        let costs = weighted_squares(inputs, &dots(gradient, gradient));
        let rows = weighted_squares(gradient, &Batch([1.0; BATCH]));
        self.note(|found| (found.column_costs, found.rows) = (costs, rows));
    }

    /// As `observe_gradient`, for an embedding, whose rows are looked up and not multiplied.
    pub fn observe_lookup(&self, gradient: &[Batch], factor: f32) {
        let costs = weighted_squares(gradient, &Batch([factor * factor; BATCH]));
        self.note(|found| {
            found.column_costs.resize(costs.len(), 0.0);
            found.column_costs.iter_mut().zip(&costs).for_each(|(sum, cost)| *sum += cost);
        });
    }

    fn note(&self, change: impl FnOnce(&mut Importance)) {
        let mut found = self.probe.found.borrow_mut();
        let matrices = found.entry(self.matrix.weight.name().into()).or_default();
        matrices.resize_with(MatrixOf::count(self.matrix.weight), Importance::default);
        change(&mut matrices[self.matrix.index]);
    }

    /// The rows of these numbers, one for each token.
    pub fn look_up(&self, rows: [usize; BATCH], factor: f32) -> Result<Values> {
        let (mut reader, mut values) = (FloatReader::default(), vec![ZERO; self.columns]);
        for (token, row) in rows.into_iter().enumerate() {
            let own = reader.row(&self.matrix, row, self.probe.machine.isa)?;
            values.iter_mut().zip(own).for_each(|(value, own)| value.0[token] = own * factor);
        }
        Ok(values)
    }

    pub fn rows(&self) -> usize {
        self.matrix.rows
    }

    /// The matrix, or its transpose, times `inputs`.
    fn times(&self, inputs: &[Batch], is_transposed: bool) -> Result<Values> {
        /// No block of a scheme is wider.
        const GRAIN: usize = 256;
        let (matrix, machine) = (self.matrix, self.probe.machine);
        // A tile of the transpose gives sums of its own for all its columns, so it must be tall.
        let mut tiling = Tiling::grained(
            &[matrix.rows, matrix.columns],
            [if is_transposed { GRAIN } else { 1 }, GRAIN],
        );
        tiling.bytes_per_element = 2 * size_of::<f32>();
        let [to, from] = if is_transposed { [1, 0] } else { [0, 1] };
        let mut outputs = vec![ZERO; [matrix.rows, matrix.columns][to]];
        machine.for_each_tile(
            &[tiling],
            |reader: &mut FloatReader, _, tile| {
                let (values, mut sums) =
                    (reader.read(&matrix, tile, machine.isa)?, vec![ZERO; tile.shape[to]]);
                let own = Matrix { values, pitch: tile.columns(), is_transposed };
                add_products(
                    machine.isa,
                    own,
                    &inputs[tile.origin[from]..][..tile.shape[from]],
                    &mut sums,
                );
                Ok((tile.origin[to], sums))
            },
            |_, (start, sums): (usize, Values)| {
                add_to(&mut outputs[start..], &sums);
                Ok(())
            },
        )?;
        Ok(outputs)
    }
}

/// For each component, the sum of its squares over the tokens, with these `weights`.
fn weighted_squares(values: &[Batch], weights: &Batch) -> Vec<f32> {
    const LANES: usize = 8;
    let sum = |value: &Batch| {
        let mut sums = [0.0; LANES];
        for (values, weights) in
            value.0.as_chunks::<LANES>().0.iter().zip(weights.0.as_chunks::<LANES>().0)
        {
            (0..LANES).for_each(|lane| sums[lane] += values[lane] * values[lane] * weights[lane]);
        }
        sums.iter().sum::<f32>()
    };
    values.iter().map(sum).collect()
}
