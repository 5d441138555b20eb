//! The `best` rule: a search for each group's scale.

use narrowcast_core::Rounding;

use super::block::{Block, GROUPS, Quantizer, Space};
use crate::kernel::Draws;
use crate::kernel::scaled::{Elements, errors, keep_better};

/// Moves each of `codes` to the nearby one with the least squared error. `targets` and `elements`
/// are buffers for an f32 and a code for each element.
pub(super) fn search(
    quantizer: &Quantizer,
    block: Block<'_>,
    codes: &mut [i32],
    [targets, elements]: [&mut [u8]; 2],
    space: &mut Space<'_>,
) {
    let Quantizer { isa, coder, ceiling, rounding, ref encode, ref decode, .. } = *quantizer;
    let values = quantizer.values(block, space.values);
    let (groups, targets) = (codes.len(), &mut targets[..values.len()]);
    let ([mut start, mut tried], mut least) = ([[0; GROUPS]; 2], [f32::INFINITY; GROUPS]);
    let [mut units, mut scales, mut sums] = [[1.0; GROUPS]; 3];
    let largest = [coder.element.max_value() as f32; GROUPS];
    let (start, tried, scales) =
        (&mut start[..groups], &mut tried[..groups], &mut scales[..groups]);
    start.copy_from_slice(codes);
    // Errors are taken in units that keep their squares within f32.
    if coder.powers_of_two {
        coder.decode(start, &mut units);
    }
    quantizer.groups(values, &units[..groups]).shift(isa, targets);
    for distance in coder.candidates() {
        coder.step(start, distance, tried);
        coder.decode(tried, scales);
        let mut limits;
        let elements = if rounding != Rounding::NearestEven {
            quantizer.quotients(values, scales, space.quotients, space.wide);
            encode.run_cached(block.count, space.quotients, block.noise, elements, space.scratch);
            decode.run_cached(block.count, elements, Draws::NONE, space.quotients, space.scratch);
            Elements::Given(space.quotients)
        } else if ceiling.clears(isa, scales) {
            Elements::Nearest(coder.element, &largest)
        } else {
            limits = largest;
            limits
                .iter_mut()
                .zip(&*scales)
                .for_each(|(limit, &scale)| *limit = ceiling.limit(scale));
            Elements::Nearest(coder.element, &limits)
        };
        if coder.powers_of_two {
            scales.iter_mut().zip(&units).for_each(|(scale, unit)| *scale /= unit);
        }
        errors(isa, quantizer.groups(targets, scales), elements, &mut sums);
        keep_better(isa, [&mut sums, &mut least], tried, codes);
    }
}
