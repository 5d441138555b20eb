//! Giving each lane a run of its own, so that no sum over a run crosses lanes.

use fearless_simd::prelude::*;

use super::GROUP_LANES;
use crate::simd::pack;

/// Fills `vectors` so that each lane has the run of `values` that begins at its entry of `starts`.
/// The length of a run is a multiple of `GROUP_LANES`.
#[cfg_attr(optimized, inline(always))]
pub(super) fn transpose<S: Simd>(
    simd: S,
    values: &[f32],
    starts: &[usize; GROUP_LANES],
    vectors: &mut [f32],
) {
    let lanes = S::f32s::LEN;
    for (index, square) in vectors.chunks_exact_mut(lanes * lanes).enumerate() {
        let mut rows = [S::i32s::splat(simd, 0); GROUP_LANES];
        for lane in 0..lanes {
            let run = &values[starts[lane] + index * lanes..][..lanes];
            rows[lane] = S::f32s::from_slice(simd, run).bitcast();
        }
        // Each round moves one bit of an element's place in its run to the number of its vector.
        for _ in 0..lanes.ilog2() {
            let mut sorted = rows;
            for pair in 0..lanes / 2 {
                sorted[pair] = pack::even::<S>(rows[2 * pair], rows[2 * pair + 1]);
                sorted[pair + lanes / 2] = pack::odd::<S>(rows[2 * pair], rows[2 * pair + 1]);
            }
            rows = sorted;
        }
        for (row, vector) in rows.iter().zip(square.chunks_exact_mut(lanes)) {
            row.bitcast::<S::f32s>().store_slice(vector);
        }
    }
}

/// The starts of runs of `width` from the run `first` on, in an array that repeats after `count` runs.
#[inline(always)]
pub(super) fn starts(first: usize, count: usize, width: usize) -> [usize; GROUP_LANES] {
    let mut next = first % count;
    std::array::from_fn(|_| {
        let start = next * width;
        next = if next + 1 == count { 0 } else { next + 1 };
        start
    })
}
