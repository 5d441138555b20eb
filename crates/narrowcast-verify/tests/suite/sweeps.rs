//! A seeded sample of the exhaustive sweeps.

use narrowcast::{DType, Isa, Overflow};
use narrowcast_verify::oracle::Operation;
use narrowcast_verify::sweep::{CastSweep, Coverage, DETERMINISTIC, narrow_formats, sweep_pairs};

use crate::support::{scaled, thinning};

fn sample(seed: u64) -> Coverage {
    Coverage { one_in: 4096 * thinning().next_power_of_two() as u64, seed, threads: 1 }
}

#[test]
fn casts() {
    // Listing the runs of a 16-bit format takes an emulator too long.
    for format in narrow_formats().filter(|format| format.bits() == 8 || thinning() == 1) {
        let sweep = CastSweep::new(format);
        for (rounding, seed) in DETERMINISTIC.into_iter().zip(0..) {
            for isa in Isa::available() {
                let verdict = sweep.run(rounding, Overflow::Standard, isa, sample(seed));
                assert_eq!(
                    verdict,
                    Ok((1 << 32) / sample(seed).one_in),
                    "{isa}, {format}, {rounding:?}"
                );
            }
        }
    }
}

#[test]
fn pairs() {
    let jobs = Operation::PLAIN
        .into_iter()
        .flat_map(|operation| [DType::Bf16, DType::F16].map(|format| (operation, format)));
    for ((operation, format), seed) in jobs.zip(0..).take(scaled(8)) {
        let verdict = sweep_pairs(format, operation, sample(seed));
        assert_eq!(verdict, Ok((1 << 32) / sample(seed).one_in), "{format}, {operation:?}");
    }
}
