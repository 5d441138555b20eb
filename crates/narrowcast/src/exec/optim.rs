//! An optimizer's step on many parameters, which threads take in pieces.
//!
//! It is no `Job`: it writes three arrays in place, and a thousand parameters share one call.
//! For the same reasons it has its own CUDA kernel.

use narrowcast_core::Rounding;

use super::grouping::cut;
use super::noise::NoiseSupply;
use super::threads::{in_order, workers};
use crate::kernel::optim::{Arrays, Coefficients, WRITTEN, update};
use crate::simd::{DefaultEnvironment, Isa};
use crate::view::Walk;

/// The elements that a thread takes at a time.
const PIECE: usize = 1 << 17;

/// The elements of a block whose noise is stored, which stays in the first-level cache.
const STORED_BLOCK: usize = 1 << 10;

/// The elements of a cast that take as long as one of a step.
const WEIGHT: usize = 4;

/// What all pieces of one parameter share.
pub(crate) struct Plan {
    pub coefficients: Coefficients,
    /// The bytes of an element.
    pub width: usize,
    /// The rounding of each written array.
    pub roundings: [Rounding; WRITTEN],
    /// The stochastic indices, in the order of memory.
    pub indices: Walk,
}

/// Updates the arrays of each plan.
pub(crate) fn run(isa: Isa, threads: usize, plans: &[Plan], arrays: Vec<Arrays<'_>>) {
    let len = |plan: &Plan, arrays: &Arrays<'_>| arrays.gradient.len() / plan.width;
    let total: usize = plans.iter().zip(&arrays).map(|(plan, arrays)| len(plan, arrays)).sum();
    let pieces = plans.iter().zip(arrays).flat_map(|(plan, mut arrays)| {
        cut(0..len(plan, &arrays), PIECE)
            .map(move |range| (plan, range.start, arrays.split_off_front(range.len() * plan.width)))
    });
    let work = |(plan, start, arrays), _| run_piece(isa, plan, start, arrays);
    in_order(workers(threads, total.saturating_mul(WEIGHT)), pieces, work, drop);
}

fn run_piece(isa: Isa, plan: &Plan, mut position: usize, mut arrays: Arrays<'_>) {
    let _environment = DefaultEnvironment::enter();
    let supplies = plan.roundings.map(|mode| NoiseSupply::new(isa, mode, Some(&plan.indices)));
    let (bytes_for_each, spare) = supplies[0].buffer(true);
    let longest = if bytes_for_each == 0 { PIECE } else { STORED_BLOCK };
    let mut buffers =
        [(); WRITTEN].map(|()| SmallBuffer::from_elem(0, bytes_for_each * longest + spare));
    while !arrays.gradient.is_empty() {
        let len =
            (arrays.gradient.len() / plan.width).min(longest).min(supplies[0].limit(position));
        let mut supplies = supplies.iter();
        let noise = buffers.each_mut().map(|buffer| {
            supplies.next().expect("each buffer has a supply").take(position, len, buffer)
        });
        update(
            isa,
            &plan.coefficients,
            plan.width,
            arrays.split_off_front(len * plan.width),
            noise,
        );
        position += len;
    }
}

type SmallBuffer = smallvec::SmallVec<[u8; 16]>;
