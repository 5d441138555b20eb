//! The random bits of stochastic rounding. They are part of the compatibility promise.

/// A counter-based generator: 16 bits for each element, from its index and a seed alone.
///
/// Elements `2p` and `2p + 1` take the low and the high half of a 32-bit hash of `p`.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// Added before the first multiplication, and mixed in after it. With only the first, two
    /// seeds would give shifted copies of one sequence.
    pub keys: [u32; 2],
}

impl Noise {
    /// Spreads consecutive counters over all 32 bits.
    pub const STEP: u32 = 0x9e37_79b9;
    /// The multipliers of the two mixing rounds, from Chris Wellons's search for low-bias hashes.
    pub const MULTIPLIERS: [u32; 2] = [0x7feb_352d, 0x846c_a68b];
    /// What each key gains for every 2^32 pairs of elements.
    pub const KEY_STEPS: [u32; 2] = [0x85eb_ca6b, 0xc2b2_ae35];

    /// The generator for `seed`, keyed by the first output of SplitMix64.
    #[inline]
    pub const fn new(seed: u64) -> Self {
        let key = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let key = (key ^ key >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let key = (key ^ key >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        let key = key ^ key >> 31;
        Self { keys: [key as u32, (key >> 32) as u32] }
    }

    /// The generator whose first 2^32 pairs are this one's pairs from `page * 2^32` on.
    #[inline(always)]
    pub const fn page(self, page: u32) -> Self {
        let first = self.keys[0].wrapping_add(page.wrapping_mul(Self::KEY_STEPS[0]));
        let second = self.keys[1].wrapping_add(page.wrapping_mul(Self::KEY_STEPS[1]));
        Self { keys: [first, second] }
    }

    /// The bits of elements `2 * pair` and `2 * pair + 1`.
    #[inline(always)]
    pub const fn pair(self, pair: u32) -> u32 {
        let hash = pair.wrapping_mul(Self::STEP).wrapping_add(self.keys[0]);
        let hash = (hash ^ hash >> 16).wrapping_mul(Self::MULTIPLIERS[0]) ^ self.keys[1];
        let hash = (hash ^ hash >> 15).wrapping_mul(Self::MULTIPLIERS[1]);
        hash ^ hash >> 16
    }

    /// The bits of the element at `index`.
    #[inline(always)]
    pub const fn at(self, index: u64) -> u16 {
        let hash = self.page((index >> 33) as u32).pair((index >> 1) as u32);
        (hash >> (16 * (index as u32 & 1))) as u16
    }
}
