//! The order in which a kernel's steps visit memory.
#![allow(unsafe_code)]

use super::{Input, LINE, Output, PAGE, PREFETCH, READ_AHEAD, prefetch_ahead};

/// One core reads memory a third faster from several distant places at once than from one.
const STRANDS: usize = 5;

/// The elements that a strand is ahead of the one before it, beyond whole pages. Strands at the
/// same place in their pages would compete for the same sets of the cache.
const STAGGER: usize = PAGE / STRANDS;

/// Whether this processor gains from strands. AMD's from Zen 5 on read one place faster than five.
fn strands_help() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
        const ZEN_5: u32 = 0x1a;
        // Cached, because `cpuid` takes microseconds in a virtual machine.
        static FAMILY: AtomicU32 = AtomicU32::new(0);
        if FAMILY.load(Relaxed) == 0 {
            let [vendor, version] = [0, 1].map(std::arch::x86_64::__cpuid);
            let family = (version.eax >> 8 & 0xf) + (version.eax >> 20 & 0xff);
            FAMILY.store(if vendor.ebx.to_le_bytes() == *b"Auth" { family } else { 1 }, Relaxed);
        }
        FAMILY.load(Relaxed) < ZEN_5
    }
    #[cfg(not(target_arch = "x86_64"))]
    true
}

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

    /// The longest braid within `count` elements, if those are enough for one and it helps.
    pub fn within(count: usize, turn: usize) -> Option<Self> {
        let stagger = STAGGER.next_multiple_of(turn);
        let pages = (count / STRANDS).checked_sub(stagger)? / PAGE;
        (pages > 0 && strands_help()).then_some(Self { strand: pages * PAGE + stagger, turn })
    }

    pub fn len(self) -> usize {
        STRANDS * self.strand
    }
}

/// Calls `visit` with each line, in the order in which memory gives them soonest.
#[inline(always)]
pub(crate) fn for_each_line(lines: &[[u8; LINE]], mut visit: impl FnMut(&[u8; LINE])) {
    const WORTH_BRAIDING: usize = 1 << 12;
    let braid = Braid::within(LINE * lines.len(), LINE).filter(|_| lines.len() >= WORTH_BRAIDING);
    let strand = braid.map_or(0, |braid| braid.strand / LINE);
    let (braided, rest) = lines.split_at(STRANDS * strand);
    for turn in 0..strand {
        for first in (0..STRANDS).map(|index| index * strand) {
            prefetch_ahead(&braided[first + turn], PREFETCH / 2);
            visit(&braided[first + turn]);
        }
    }
    for line in rest {
        prefetch_ahead(line, READ_AHEAD);
        visit(line);
    }
}

/// The most inputs that a kernel has.
pub(crate) const INPUTS: usize = 3;

/// The most elements that a kernel gets at a time.
pub(crate) const MAX_BLOCK: usize = 1 << 24;

/// The room that an operand takes, as the bytes of 16 elements. So one f32 that 16 elements share
/// has a width too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Width(u8);

impl Width {
    pub const NONE: Self = Self(0);

    pub const fn of_bits(bits: usize) -> Self {
        Self((2 * bits) as u8)
    }

    /// That of one value of `bytes` bytes for each 16 elements.
    pub const fn per_scale_run(bytes: usize) -> Self {
        Self(bytes as u8)
    }

    /// The bytes of the first `count` elements, rounded down.
    #[inline(always)]
    pub const fn bytes(self, count: usize) -> usize {
        count.wrapping_mul(self.0 as usize) / 16
    }

    /// The fewest elements that fill whole bytes, or whole shared values.
    #[inline(always)]
    pub const fn grain(self) -> usize {
        match self.0 {
            1..8 => 16,
            8 => 2,
            _ => 1,
        }
    }

    /// The elements in `bytes` bytes.
    #[inline(always)]
    pub const fn count(self, bytes: usize) -> usize {
        (16 * bytes) >> self.0.trailing_zeros()
    }
}

/// Calls `work` with the position and the bytes of each `step` of `count` elements.
#[inline(always)]
pub(crate) fn for_each_step(
    (inputs, mut output): ([Input<'_>; INPUTS], Output<'_>),
    (input_widths, output_width): ([Width; INPUTS], Width),
    [count, step]: [usize; 2],
    Braid { strand, turn }: Braid,
    mut work: impl FnMut(usize, [Input<'_>; INPUTS], Output<'_>),
) {
    assert!(count <= MAX_BLOCK && step >= 16 && step.is_power_of_two());
    assert!((count | strand | turn) & (step - 1) == 0);
    assert!((0..INPUTS).all(|i| input_widths[i].bytes(count) <= inputs[i].bytes.len()));
    assert!(output_width.bytes(count) <= output.bytes().len());
    let mut at = 0;
    while at < count {
        let range = |width: Width| {
            // SAFETY: `at` is below `MAX_BLOCK`. Knowing that lets LLVM fold a constant width.
            let start = unsafe { at.unchecked_mul(width.0.into()) } / 16;
            start..start.wrapping_add(width.bytes(step))
        };
        // SAFETY: `at` and `count` are multiples of `step`, so a step ends within `count` elements.
        let (inputs, output) = unsafe {
            let inputs = super::each!(i in [0, 1, 2] => {
                Input { bytes: inputs[i].bytes.get_unchecked(range(input_widths[i])), ..inputs[i] }
            });
            (inputs, output.part_unchecked(range(output_width)))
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
