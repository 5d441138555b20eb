//! The random bits of stochastic rounding, from their documented definition.

use std::num::Wrapping;

/// Steele, Lea and Flood's generator, holding its state.
#[derive(Clone, Debug)]
pub struct SplitMix64(pub u64);

impl SplitMix64 {
    /// The next output.
    pub fn draw(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)]
            .into_iter()
            .fold(self.0, |z, (shift, factor)| (z ^ z >> shift).wrapping_mul(factor));
        mixed ^ mixed >> 31
    }
}

/// The 16 random bits of the element with this row-major index.
pub fn noise(seed: u64, index: u64) -> u16 {
    let low = |word: u64| Wrapping(word as u32);
    let key = SplitMix64(seed).draw();
    let page = low(index >> 33);
    let k0 = low(key) + page * low(0x85eb_ca6b);
    let k1 = low(key >> 32) + page * low(0xc2b2_ae35);
    let h = low(index / 2) * low(0x9e37_79b9) + k0;
    let h = ((h ^ h >> 16) * low(0x7feb_352d)) ^ k1;
    let h = (h ^ h >> 15) * low(0x846c_a68b);
    let Wrapping(h) = h ^ h >> 16;
    (if index.is_multiple_of(2) { h % 65536 } else { h / 65536 }) as u16
}
