//! The order in which a kernel's steps visit memory.
#![allow(unsafe_code)]

use super::Output;

/// One core gets a third more from memory out of several distant places than out of one.
const STRANDS: usize = 5;

/// The elements that a strand is ahead of the one before it, beyond whole pages. Strands at the
/// same place in their pages would compete for the same sets of the cache.
const STAGGER: usize = PAGE / STRANDS;
const PAGE: usize = 4096;

/// Cuts a run of elements into strands, which take turns.
#[derive(Clone, Copy)]
pub(crate) struct Braid {
    strand: usize,
    /// The elements of a turn, a power of two.
    turn: usize,
}

impl Braid {
    /// From front to back.
    pub const NONE: Self = Self { strand: 0, turn: 1 << (usize::BITS - 1) };

    /// The longest braid within `count` elements, if those are enough for one.
    pub fn within(count: usize, turn: usize) -> Option<Self> {
        let stagger = STAGGER.next_multiple_of(turn);
        let pages = (count / STRANDS).checked_sub(stagger)? / PAGE;
        (pages > 0).then_some(Self { strand: pages * PAGE + stagger, turn })
    }

    pub fn len(self) -> usize {
        STRANDS * self.strand
    }
}

/// Calls `work` with the position and the bytes of each `step` of `count` elements. `bits` are those
/// of an element in the two inputs and in the output.
#[inline(always)]
pub(crate) fn for_each_step(
    (inputs, mut output): ([&[u8]; 2], Output<'_>),
    bits: [usize; 3],
    [count, step]: [usize; 2],
    Braid { strand, turn }: Braid,
    mut work: impl FnMut(usize, [&[u8]; 2], Output<'_>),
) {
    let bytes = |operand: usize, count: usize| match bits[operand] {
        4 => count / 2,
        bits => count.wrapping_mul(bits / 8),
    };
    let lens = [inputs[0].len(), inputs[1].len(), output.bytes().len()];
    assert!((0..3).all(|i| bits[i] == 0 || count <= lens[i] / bytes(i, 2) * 2));
    assert!(step.is_power_of_two() && (count | strand | turn) & (step - 1) == 0);
    let mut at = 0;
    while at < count {
        let range = |operand: usize| {
            bytes(operand, at)..bytes(operand, at).wrapping_add(bytes(operand, step))
        };
        // SAFETY: `at` and `count` are multiples of `step`, so a step ends within `count` elements.
        let (inputs, output) = unsafe {
            let [a, b] = inputs;
            (
                [a.get_unchecked(range(0)), b.get_unchecked(range(1))],
                output.part_unchecked(range(2)),
            )
        };
        work(at, inputs, output);
        at = at.wrapping_add(step);
        if at & turn.wrapping_sub(1) == 0 {
            at = at.wrapping_sub(turn).wrapping_add(strand);
            if at >= count {
                at = at.wrapping_sub(count).wrapping_add(turn);
                if at >= strand {
                    break;
                }
            }
        }
    }
}
