//! What a weight's error in each scheme costs, from a sample of its rows.

use narrowcast::{Isa, Quantize, ScaleRule, Scheme, View};

use crate::Result;
use crate::command::convert::importance::{Findings, Importance};
use crate::command::convert::write::tensor::Action;
use crate::command::pipeline::Machine;
use crate::model::Subject;
use crate::model::matrix::{FloatReader, MatrixOf};
use crate::tile::Tiling;

/// One row in so many is sampled, within the limits below.
const ONE_IN: usize = 64;
const FEWEST_ROWS: usize = 16;
const MOST_ELEMENTS: usize = 1 << 18;

/// For each of a model's weights, the cost of each of its `actions`.
pub fn costs(
    subject: &Subject,
    findings: &Findings,
    actions: &[Vec<Action>],
    machine: &Machine,
) -> Result<Vec<Vec<f64>>> {
    let mut matrices = Vec::new();
    for (position, (weight, own)) in subject.weights.iter().zip(actions).enumerate() {
        // A weight that has only one possible format needs no costs.
        if own.iter().any(|action| action.scheme() != own[0].scheme()) {
            let all = (0..MatrixOf::count(weight)).filter_map(|index| MatrixOf::new(weight, index));
            matrices.extend(all.map(|matrix| (position, matrix)));
        }
    }
    // Each matrix counts as one tile, because it reads only its sampled rows.
    let tilings = Vec::from_iter(
        matrices.iter().map(|(_, matrix)| Tiling::flat(MOST_ELEMENTS.min(matrix.weight.len()))),
    );
    machine.monitor.expect(tilings.iter().map(Tiling::elements).sum());
    let (unknown, mut costs) =
        (Importance::default(), Vec::from_iter(actions.iter().map(|own| vec![0.0; own.len()])));
    machine.for_each_tile(
        &tilings,
        |reader: &mut FloatReader, index, _| {
            let (position, matrix) = &matrices[index];
            let sample =
                Sample::new(reader, matrix, findings.of(matrix).unwrap_or(&unknown), machine.isa)?;
            let mut known = Vec::<(Option<Scheme>, f64)>::from([(None, 0.0)]);
            let cost =
                |action: &Action| match known.iter().find(|(scheme, _)| *scheme == action.scheme())
                {
                    Some(&(_, cost)) => Ok(cost),
                    None => sample
                        .cost(action.scheme().expect("no scheme has no cost"))
                        .inspect(|&cost| known.push((action.scheme(), cost))),
                };
            actions[*position].iter().map(cost).collect::<Result<Vec<_>>>()
        },
        |done, own| {
            costs[matrices[done.tensor].0].iter_mut().zip(own).for_each(|(sum, cost)| *sum += cost);
            Ok(())
        },
    )?;
    let is_priced =
        |matrix: &MatrixOf| findings.of(matrix).is_some_and(|own| !own.column_costs.is_empty());
    let mut positions =
        Vec::from_iter(matrices.iter().map(|(position, matrix)| (*position, is_priced(matrix))));
    positions.dedup();
    for &(at, _) in positions.iter().filter(|(_, is_priced)| *is_priced) {
        temper(&mut costs[at], subject.weights[at].len());
    }
    // The costs of weights that the probe never met have another unit. Scale them so that an
    // element costs as much, on average, as one of the probed weights.
    let dearest = |position: usize| costs[position].iter().copied().fold(0.0, f64::max);
    let [priced, unpriced] = [true, false].map(|wanted| {
        let own = positions.iter().filter(|(_, is_priced)| *is_priced == wanted);
        let (cost, len) = own.fold((0.0, 0.0), |sum, &(at, _)| {
            (sum.0 + dearest(at), sum.1 + subject.weights[at].len() as f64)
        });
        cost / len
    });
    if priced > 0.0 && unpriced > 0.0 {
        let others = positions.iter().filter(|(_, is_priced)| !is_priced);
        others
            .for_each(|&(at, _)| costs[at].iter_mut().for_each(|cost| *cost *= priced / unpriced));
    }
    Ok(costs)
}

/// Takes the square root of how much one of `len` elements matters, as the finest scheme's cost shows it.
///
/// Random tokens have no context to follow, so the probe finds the middle layers far less needed than
/// real text does. Trusting it fully would leave them two bits.
fn temper(costs: &mut [f64], len: usize) {
    if let Some(finest) = costs.iter().copied().filter(|&cost| cost > 0.0).reduce(f64::min) {
        costs.iter_mut().for_each(|cost| *cost /= (finest / len as f64).sqrt());
    }
}

struct Sample {
    isa: Isa,
    values: Vec<f32>,
    /// Each column's weight in the search for scales.
    weights: Vec<f32>,
    /// What a squared error in each column of the sample costs.
    prices: Vec<f64>,
}

impl Sample {
    fn new(
        reader: &mut FloatReader,
        matrix: &MatrixOf,
        importance: &Importance,
        isa: Isa,
    ) -> Result<Self> {
        let wanted = (matrix.rows / ONE_IN).max(FEWEST_ROWS).min(MOST_ELEMENTS / matrix.columns);
        let (count, mut values) = (wanted.clamp(1, matrix.rows), Vec::new());
        for row in rows(matrix.rows, &importance.rows, count) {
            let own = reader.row(matrix, row, isa)?.iter();
            values.extend(own.map(|&value| if value.is_finite() { value } else { 0.0 }));
        }
        let weights = importance.weights(matrix.columns);
        let prices = match &importance.column_costs[..] {
            // Without the probe's costs, the error counts relative to the size of the values.
            [] => {
                let energy: f64 =
                    values.iter().map(|&value| f64::from(value) * f64::from(value)).sum();
                let price =
                    if energy > 0.0 { (matrix.rows * matrix.columns) as f64 / energy } else { 0.0 };
                weights.iter().map(|&weight| f64::from(weight) * price).collect()
            }
            costs => costs.iter().map(|&cost| f64::from(cost) / count as f64).collect(),
        };
        Ok(Self { isa, values, weights, prices })
    }

    fn cost(&self, scheme: Scheme) -> Result<f64> {
        let shape = [self.values.len() / self.prices.len(), self.prices.len()];
        let mut quantize = Quantize::new(scheme).threads(1).isa(self.isa);
        if scheme.scale_rules().contains(&ScaleRule::Best) {
            quantize = quantize.importance(&self.weights[..]);
        }
        let mut decoded = vec![0f32; self.values.len()];
        quantize.fake_quantize(
            &View::new(&self.values, shape)?,
            &mut narrowcast::ViewMut::new(&mut decoded, shape)?,
        )?;
        let errors = decoded
            .iter()
            .zip(&self.values)
            .map(|(&after, &before)| f64::from(after) - f64::from(before));
        Ok(errors.zip(self.prices.iter().cycle()).map(|(error, price)| error * error * price).sum())
    }
}

/// `count` of `all` rows, spread evenly over the sum of their `shares`, if those are known.
fn rows(all: usize, shares: &[f32], count: usize) -> Vec<usize> {
    let total: f64 = shares.iter().copied().map(f64::from).sum();
    let share =
        |row: usize| if total > 0.0 { f64::from(shares[row]) / total } else { 1.0 / all as f64 };
    let (mut row, mut reached) = (0, share(0));
    let next = |pick: usize| {
        while reached < (pick as f64 + 0.5) / count as f64 && row + 1 < all {
            row += 1;
            reached += share(row);
        }
        row
    };
    (0..count).map(next).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_weight_that_matters_a_hundred_times_as_much_counts_ten_times() {
        let [mut small, mut large] = [[64.0, 4.0, 0.0], [25_600.0, 1600.0, 0.0]];
        super::temper(&mut small, 4);
        super::temper(&mut large, 16);
        assert_eq!([small, large], [[64.0, 4.0, 0.0], [2560.0, 160.0, 0.0]]);
    }
}
