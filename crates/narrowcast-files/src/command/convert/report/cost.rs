//! What each kind of layer costs in bytes.

use std::collections::{BTreeMap, HashMap};

use narrowcast::DType;
use serde::Serialize;

use crate::command::convert::plan::patterns;
use crate::command::convert::write::shard::ShardWork;
use crate::loader::Medium;

/// Only so many of the largest kinds get an entry. The rest are counted together.
const MOST_KINDS: usize = 32;

/// The bytes that one kind of matrix takes in an output, and would take in other formats.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Cost {
    /// A pattern for the tensors, whose names differ only in their numbers. `None` stands for all
    /// tensors that are in no other entry.
    pub pattern: Option<String>,
    /// How many tensors the pattern stands for.
    pub tensor_count: u64,
    /// Their size in the output, with their scales.
    pub bytes: u64,
    /// The size that they would have in bf16 and in each scheme that suits them, by the format's name.
    pub bytes_by_format: BTreeMap<String, u64>,
}

/// The largest kinds first, and all other tensors last.
pub fn costs<'a>(shards: impl Iterator<Item = &'a ShardWork>, medium: Medium) -> Vec<Cost> {
    let (mut kinds, mut others) = (HashMap::<String, KindTotal>::new(), Cost::default());
    for work in shards {
        for step in work.steps.iter().filter(|step| step.bytes > 0) {
            let weight = &step.weight;
            let cost = if weight.is_float() && weight.shape().len() > 1 {
                let pattern = patterns::kind_of(&[&work.prefix, weight.name()].concat());
                let kind = kinds.entry(pattern).or_insert_with(|| KindTotal {
                    work,
                    cost: Cost::default(),
                    shapes: BTreeMap::new(),
                });
                *kind.shapes.entry(weight.shape()).or_default() += 1;
                &mut kind.cost
            } else {
                &mut others
            };
            (cost.tensor_count, cost.bytes) = (cost.tensor_count + 1, cost.bytes + step.bytes);
        }
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds
        .sort_by(|(a, first), (b, second)| second.cost.bytes.cmp(&first.cost.bytes).then(a.cmp(b)));
    for (_, KindTotal { cost, .. }) in kinds.drain(MOST_KINDS.min(kinds.len())..) {
        (others.tensor_count, others.bytes) =
            (others.tensor_count + cost.tensor_count, others.bytes + cost.bytes);
    }
    let costs = kinds.into_iter().map(|(pattern, kind)| Cost {
        pattern: Some(pattern),
        bytes_by_format: kind.bytes_by_format(medium),
        ..kind.cost
    });
    costs.chain((others.tensor_count > 0).then_some(others)).collect()
}

struct KindTotal<'a> {
    /// The shard of its first tensor.
    work: &'a ShardWork,
    cost: Cost,
    /// How many of its tensors have each shape.
    shapes: BTreeMap<&'a [usize], u64>,
}

impl KindTotal<'_> {
    fn bytes_by_format(&self, medium: Medium) -> BTreeMap<String, u64> {
        let total = |bytes: &dyn Fn(&[usize]) -> Option<u64>| {
            self.shapes
                .iter()
                .map(|(shape, count)| Some(bytes(shape)? * count))
                .sum::<Option<u64>>()
        };
        let fp8_scale = self.work.settings.fp8_scale.unwrap_or(DType::Bf16);
        let schemes = medium.writer().schemes.iter();
        let in_schemes = schemes
            .map(|&scheme| (scheme.name(), total(&|shape| medium.bytes(shape, scheme, fp8_scale))));
        let in_bf16 =
            (DType::Bf16.name(), total(&|shape| Some(2 * shape.iter().product::<usize>() as u64)));
        in_schemes
            .chain([in_bf16])
            .filter_map(|(name, bytes)| Some((name.into(), bytes?)))
            .collect()
    }
}
