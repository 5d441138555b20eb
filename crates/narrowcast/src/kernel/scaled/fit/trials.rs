//! What the search tries. The figures give about the least error for their time on the weights of
//! language models.

use super::super::Levels;

/// How much of the search to do.
pub(crate) struct Trials {
    /// Where a group's extremes are put among the levels: its largest magnitude, or with offsets its
    /// least and its greatest value.
    pub(super) ends: Vec<[f32; 2]>,
    /// How often the best line so far is then tried itself.
    pub(super) repeats: usize,
    /// How far beyond the longest multiple a block's largest scale is put.
    pub(super) unit_slacks: &'static [f32],
    /// What is added to the ideal multiples of a scale and an offset before they are rounded down.
    pub(super) neighbours: &'static [[f32; 2]],
}

const NEAREST: &[[f32; 2]] = &[[0.5, 0.5]];

impl Trials {
    /// The levels span each group, and nothing else is tried.
    pub const NONE: Self =
        Self { ends: Vec::new(), repeats: 0, unit_slacks: &[0.0], neighbours: NEAREST };

    pub fn new(levels: Levels, has_offsets: bool) -> Self {
        /// The golden ratio less one. Its multiples spread evenly over an interval, however many
        /// there are.
        const GOLDEN: f32 = 0.618;
        // An extreme is put this many levels beyond the end of the levels, or short of it.
        let (count, [short, beyond]) = match (levels, has_offsets) {
            (Levels::Table(_), _) => (6, [-24.0, 19.0]),
            (Levels::Integers { bits: ..=3, .. }, true) => (6, [-0.4, 1.1]),
            (Levels::Integers { bits: 4, .. }, true) => (14, [-0.8, 0.8]),
            (_, true) => (12, [-1.1, 0.6]),
            (Levels::Integers { bits: ..=3, .. }, false) => (3, [-1.2, 1.6]),
            (Levels::Integers { bits: 4, .. }, false) => (6, [-1.4, 1.6]),
            (Levels::Integers { bits: 5, .. }, false) => (8, [-3.0, 1.1]),
            (_, false) => (8, [-5.0, 0.7]),
        };
        let ([lowest, highest], is_table) = (levels.range(), matches!(levels, Levels::Table(_)));
        let mut ends = vec![[lowest, highest]];
        for index in 0..count {
            let fractions =
                [(index as f32 + 0.5) / count as f32, (index as f32 * GOLDEN + 0.5) % 1.0];
            let [below, above] = fractions.map(|fraction| short + (beyond - short) * fraction);
            ends.push([lowest - below, highest + above]);
            // A table is uneven, so a scale of the other sign gives other errors.
            ends.extend(is_table.then_some([highest + below, lowest]));
        }
        let (repeats, neighbours): (_, &[_]) = match levels.bits() {
            _ if has_offsets => (1, &[[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]),
            ..=3 => (0, NEAREST),
            _ => (usize::from(is_table), &[[0.0, 0.0], [1.0, 0.0]]),
        };
        Self { ends, repeats, unit_slacks: &[0.0, -0.4, 0.4, -0.9, -1.5], neighbours }
    }
}
