//! Seeded inputs, and the one setting that thins them.

use std::sync::LazyLock;

use narrowcast::{DType, Overflow, Rounding};
use narrowcast_verify::oracle::{Kind, Place, SplitMix64, Value, float, kind, nearest, width};

/// `NARROWCAST_VERIFY_THIN=N` keeps about one sample in N, for emulators.
pub fn thinning() -> usize {
    static THIN: LazyLock<usize> = LazyLock::new(|| {
        std::env::var("NARROWCAST_VERIFY_THIN").map_or(1, |text| {
            text.parse().ok().filter(|&n| n > 0).expect("NARROWCAST_VERIFY_THIN must be 1 or more")
        })
    });
    *THIN
}

/// How many of `count` samples to take.
pub fn scaled(count: usize) -> usize {
    count.div_ceil(thinning())
}

pub fn types() -> impl Iterator<Item = DType> + Clone {
    DType::ALL.iter().copied()
}

/// The types that the kernels of arithmetic take and give.
pub fn operand_types() -> Vec<DType> {
    types().filter(|&dtype| width(dtype) <= 16 || dtype == DType::F32).collect()
}

pub fn every_code(dtype: DType) -> Vec<u64> {
    (0..1 << width(dtype)).collect()
}

pub fn mask(dtype: DType) -> u64 {
    u64::MAX >> (64 - width(dtype))
}

/// Codes of `dtype` at the ends of its ranges, and its special values.
pub fn edges(dtype: DType) -> Vec<u64> {
    let marks = match kind(dtype) {
        Kind::Integer(range) => vec![0, 2, range.code(range.max)],
        Kind::Float(format) => {
            let one = nearest(&Value::integer(1), dtype);
            let smallest_normal = 1 << format.fraction_bits;
            let quiet_nan = format.largest + 1 + smallest_normal / 2;
            let marks = [0, smallest_normal, one, format.largest + 1, quiet_nan];
            marks.into_iter().flat_map(|mark| [mark, mark | format.sign]).collect()
        }
    };
    marks.into_iter().flat_map(|mark| around(mark, dtype)).collect()
}

fn around(code: u64, dtype: DType) -> [u64; 3] {
    [code.wrapping_sub(1), code, code.wrapping_add(1)].map(|code| code & mask(dtype))
}

pub struct Rng(SplitMix64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(SplitMix64(seed))
    }

    pub fn bits(&mut self) -> u64 {
        self.0.draw()
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn shuffled<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        for last in 1..items.len() {
            items.swap(last, self.below(last + 1));
        }
        items
    }

    /// All of `items`, or when thinning a random part that is never empty.
    pub fn thinned<T>(&mut self, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        let keep = scaled(items.len());
        if keep < items.len() {
            for first in 0..keep {
                let other = first + self.below(items.len() - first);
                items.swap(first, other);
            }
            items.truncate(keep);
        }
        items
    }

    /// A number of either sign below `2^top`, with up to 64 significant bits.
    pub fn value(&mut self, top: i32) -> Value {
        let bits = 1 + self.below(64) as i32;
        Value::new(self.one_in(2), self.bits() >> (64 - bits), top - bits)
    }

    /// Finite codes of moderate size.
    pub fn ordinary(&mut self, dtype: DType, count: usize) -> Vec<u64> {
        let code = |_| {
            let top = self.below(16) as i32 - 6;
            let value = self.value(top);
            toward_zero(&if dtype == DType::E8M0 { value.abs() } else { value }, dtype)
        };
        (0..count).map(code).collect()
    }

    /// A mixture of edges, random bits and ordinary values. Some stretches hold only the last,
    /// because kernels have a path of their own for a vector without special values.
    pub fn codes(&mut self, dtype: DType, count: usize) -> Vec<u64> {
        let edges = edges(dtype);
        let mut codes = self.ordinary(dtype, count);
        for stretch in codes.chunks_mut(100).step_by(2) {
            for code in stretch {
                match self.below(4) {
                    0 => *code = self.pick(&edges),
                    1 | 2 => *code = self.bits() & mask(dtype),
                    _ => {}
                }
            }
        }
        codes
    }

    /// The codes of `source` at and beside the values of `target` and the ties between them: all of
    /// them for a target of up to 16 bits, and a sample with the extremes for a wider one.
    pub fn ties(&mut self, source: DType, target: DType) -> Vec<u64> {
        let magnitudes: Vec<Value> = match kind(target) {
            Kind::Float(format) => {
                let mut codes = match width(target) {
                    ..=8 => (0..=format.largest).collect(),
                    16 => self.thinned(0..=format.largest),
                    _ => self.codes(target, scaled(4000)),
                };
                if float(source).is_none() {
                    codes.extend(
                        (0..scaled(2000)).map(|n| nearest(&self.value(n as i32 % 65), target)),
                    );
                }
                codes.extend(edges(target));
                let codes = codes.into_iter().map(|code| code & !format.sign);
                let codes = codes.filter(|&code| code <= format.largest + 1);
                codes.flat_map(|code| [0, 32768].map(|steps| format.between(code, steps))).collect()
            }
            Kind::Integer(range) => {
                let mut halves = self.thinned(0..2 * range.max.min(65535) as u128);
                halves.extend((0..scaled(2000)).map(|n| u128::from(self.bits()) << 16 >> (n % 80)));
                halves.extend((0..5).flat_map(|n| [n, 2 * range.max as u128 + n - 1]));
                halves.extend((2..90).map(|power| 1 << power));
                halves.into_iter().map(|halves| Value::new(false, halves, -1)).collect()
            }
        };
        let signed = magnitudes.into_iter().flat_map(|value| [value.negated(), value]);
        let mut codes: Vec<u64> =
            signed.flat_map(|value| around(toward_zero(&value, source), source)).collect();
        codes.sort_unstable();
        codes.dedup();
        codes
    }
}

fn toward_zero(value: &Value, dtype: DType) -> u64 {
    Place::new(value, dtype).round(Rounding::TowardZero, Overflow::Saturate, 0).code
}
