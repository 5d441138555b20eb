//! The schemes whose codes count levels, as the manual lays out their bytes.

use narrowcast::{DType, Rounding};

use super::{Value, decode, nearest, noise};

const UNEVEN: [i128; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// What the bytes of a scheme mean.
#[derive(Clone, Debug)]
pub struct LevelScheme {
    /// The value of each code.
    pub levels: Vec<i128>,
    /// The elements of a group.
    pub width: usize,
    /// The type of a scale, or of its unit.
    unit: DType,
    /// The bits of a multiple and the least one, in blocks of 256.
    multiples: Option<(usize, i128)>,
    /// What the stored offset is multiplied by, or 0 without one.
    offset_sign: i128,
}

/// The scale and the offset of a group.
#[derive(Clone, Debug)]
pub struct Group {
    /// What a level is multiplied by.
    pub scale: Value,
    /// What is then added.
    pub offset: Option<Value>,
}

/// The number in `bits` bits of `bytes` from the bit `start` on.
fn field(bytes: &[u8], start: usize, bits: usize) -> u64 {
    (0..bits).map(|bit| u64::from(bytes[(start + bit) / 8] >> ((start + bit) % 8) & 1) << bit).sum()
}

impl LevelScheme {
    /// The scheme of this name, if it is one of these.
    pub fn named(name: &str) -> Option<Self> {
        use DType::{F16, F32};
        let (levels, width, unit, multiples, offset_sign) = match name {
            "q4_0" => (Vec::from_iter(-8..8), 32, F16, None, 0),
            "q4_1" => (Vec::from_iter(0..16), 32, F16, None, 1),
            "q5_0" => (Vec::from_iter(-16..16), 32, F16, None, 0),
            "q5_1" => (Vec::from_iter(0..32), 32, F16, None, 1),
            "q2_k" => (Vec::from_iter(0..4), 16, F16, Some((4, 0)), -1),
            "q3_k" => (Vec::from_iter(-4..4), 16, F16, Some((6, -32)), 0),
            "q4_k" => (Vec::from_iter(0..16), 32, F16, Some((6, 0)), -1),
            "q5_k" => (Vec::from_iter(0..32), 32, F16, Some((6, 0)), -1),
            "q6_k" => (Vec::from_iter(-32..32), 16, F16, Some((8, -128)), 0),
            "iq4_nl" => (UNEVEN.into(), 32, F16, None, 0),
            "iq4_xs" => (UNEVEN.into(), 32, F16, Some((6, -32)), 0),
            "int4" => (Vec::from_iter(-8..8), 128, F32, None, 0),
            _ => (Vec::from_iter(-8..8), name.strip_prefix("int4-g")?.parse().ok()?, F32, None, 0),
        };
        Some(Self { levels, width, unit, multiples, offset_sign })
    }

    /// The elements that share a record of the scales.
    pub fn block(&self) -> usize {
        if self.multiples.is_some() { 256 } else { self.width }
    }

    /// The codes in these bytes.
    pub fn codes(&self, bytes: &[u8]) -> Vec<usize> {
        let bits = self.levels.len().ilog2() as usize;
        (0..8 * bytes.len() / bits).map(|i| field(bytes, i * bits, bits) as usize).collect()
    }

    /// The groups in these bytes of the scales.
    pub fn groups(&self, bytes: &[u8]) -> Vec<Group> {
        let (parts, groups) = (1 + usize::from(self.offset_sign != 0), self.block() / self.width);
        let (unit_bits, bits) =
            (super::width(self.unit) as usize, self.multiples.map_or(0, |it| it.0));
        let number = |record: &[u8], part: usize, group: usize| {
            let unit = decode(self.unit, field(record, part * unit_bits, unit_bits));
            let stored = field(record, parts * unit_bits + (part * groups + group) * bits, bits);
            unit.times(&Value::integer(
                self.multiples.map_or(1, |(_, least)| least + i128::from(stored)),
            ))
        };
        let records = bytes.chunks(parts * (unit_bits + groups * bits) / 8);
        let group = |(record, group)| Group {
            scale: number(record, 0, group),
            offset: (parts == 2)
                .then(|| number(record, 1, group).times(&Value::integer(self.offset_sign))),
        };
        records
            .flat_map(|record| (0..groups).map(move |group| (record, group)))
            .map(group)
            .collect()
    }

    /// The exact value of a code.
    pub fn value(&self, code: usize, group: &Group) -> Value {
        let product = Value::integer(self.levels[code]).times(&group.scale);
        group.offset.iter().fold(product, |sum, offset| sum.plus(offset))
    }

    /// The code of the element at `index` of a tensor of type `source`, under a scale that is
    /// finite and not zero.
    pub fn code(
        &self,
        value: &Value,
        group: &Group,
        source: DType,
        rounding: Rounding,
        index: u64,
    ) -> usize {
        let shifted = group.offset.iter().fold(value.clone(), |rest, offset| rest.minus(offset));
        // The sign of `shifted / scale - numerator / 65536`, without a division.
        let side = |numerator: i128| {
            let rest = shifted
                .times(&Value::integer(65536))
                .minus(&Value::integer(numerator).times(&group.scale));
            if rest.is_zero() {
                0
            } else if rest.negative == group.scale.negative {
                1
            } else {
                -1
            }
        };
        let below =
            self.levels[1..self.levels.len() - 1].partition_point(|level| side(level << 16) >= 0);
        let (low, gap) = (self.levels[below], self.levels[below + 1] - self.levels[below]);
        let at = |steps: i128| side((low << 16) + steps * gap);
        let rises = match rounding {
            Rounding::Stochastic { seed } => {
                // The magnitude grows with the probability of its fraction, cut to 16 bits.
                let bits = i128::from(noise(seed, index));
                let is_negative = gap == 1 && low < 0;
                if is_negative { at(bits) > 0 } else { at(65536 - bits) >= 0 }
            }
            _ => at(32768) > 0 || at(32768) == 0 && below % 2 == 1,
        };
        let is_finite =
            |&code: &usize| decode(source, nearest(&self.value(code, group), source)).is_finite();
        let wanted = below + usize::from(rises);
        let by_distance =
            (0..self.levels.len()).flat_map(|far| [wanted.checked_sub(far), Some(wanted + far)]);
        by_distance
            .flatten()
            .filter(|&code| code < self.levels.len())
            .find(is_finite)
            .expect("a finite level")
    }
}
