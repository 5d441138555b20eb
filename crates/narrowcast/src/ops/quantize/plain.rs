//! The encoder that defines the codes of every scheme, once the scales are known. Kernels give the
//! same codes sooner, and leave the rare groups to it.

use narrowcast_core::raw::two_sum;
use narrowcast_core::{Format, Mode, Overflow, Rounding};

use super::definition::Codes;
use super::divide::format;
use crate::dtype::DType;
use crate::kernel::scaled::{ElementLimit, Levels, quotient_to_odd};
use crate::kernel::{BlockNoise, Kernel, Recipe};
use crate::simd::Isa;

pub(super) struct Plain {
    source: DType,
    codes: Codes,
    global: f64,
    limit: ElementLimit,
    from_f64: Kernel<'static>,
}

impl Plain {
    /// The most elements that `encode` takes.
    pub const MOST: usize = 64;

    pub fn new((isa, rounding): (Isa, Rounding), source: DType, codes: Codes, global: f32) -> Self {
        let cast = Recipe::cast(isa, DType::F64, codes.element());
        let from_f64 = Kernel::new(&Recipe { rounding, overflow: Overflow::Saturate, ..cast });
        let limit = ElementLimit::new(format(source), codes.element(), global);
        Self { source, codes, global: global.into(), limit, from_f64 }
    }

    /// Writes the codes of a few elements of one group. A field takes a whole byte.
    pub fn encode(&self, bytes: &[u8], group: [f32; 2], noise: BlockNoise<'_>, codes: &mut [u8]) {
        let (source, count) = (format(self.source), self.source.count(bytes.len()));
        let values = bytes.chunks_exact(self.source.unit()).map(|code| {
            source.decode(code.iter().rev().fold(0, |code, &byte| code << 8 | u64::from(byte)))
        });
        let (mut positions, [scale, offset]) = ([0f64; Self::MOST], group.map(f64::from));
        let pairs = positions.iter_mut().zip(values);
        let first = match self.codes {
            _ if scale.is_nan() => 0,
            Codes::Elements(_) => {
                let limit = f64::from(self.limit.beside(group[0]));
                pairs.for_each(|(position, value)| {
                    // Saturating an infinite element would hide it.
                    *position = match value.is_finite() {
                        true => quotient_to_odd(value.abs() * self.global, scale).min(limit),
                        false => f64::NAN,
                    }
                    .copysign(value);
                });
                0
            }
            Codes::Fields(levels) => {
                let [lowest, highest] = finite_levels(levels, source, [scale, offset]);
                pairs.for_each(|(position, value)| {
                    let level = match scale {
                        0.0 => 0.0,
                        _ => quotient_to_odd(difference_to_odd(value, offset), scale),
                    };
                    *position = place(levels, level.clamp(lowest, highest));
                });
                if let Levels::Integers { least, .. } = levels { least } else { 0 }
            }
        };
        self.from_f64.run_cached(count, bytemuck::cast_slice(&positions), noise, codes);
        if first != 0 {
            codes[..count].iter_mut().for_each(|code| *code = code.wrapping_sub(first as u8));
        }
    }
}

/// The lowest and the highest level that decode to a finite value of the `source`.
fn finite_levels(levels: Levels, source: Format, [scale, offset]: [f64; 2]) -> [f64; 2] {
    let all = (0..=levels.last()).map(|field| f64::from(levels.level(field)));
    let mut finite = all.filter(|level| {
        source.encode((level * scale + offset).abs(), Mode::DEFAULT) <= source.max_code()
    });
    let lowest = finite.next().unwrap_or(0.0);
    [lowest, finite.next_back().unwrap_or(lowest)]
}

/// What is rounded to a whole number for `level`: itself, or its place among the entries of a table.
fn place(levels: Levels, level: f64) -> f64 {
    let Levels::Table(table) = levels else { return level };
    let below = table[1..15].partition_point(|&entry| f64::from(entry) <= level);
    let [low, high] = [table[below], table[below + 1]].map(f64::from);
    below as f64 + (level - low) / (high - low)
}

/// `a - b`, with the last bit set if more bits follow.
fn difference_to_odd(a: f64, b: f64) -> f64 {
    match two_sum(a, -b) {
        (sum, error) if error == 0.0 || sum.to_bits() & 1 == 1 => sum,
        (sum, error) if error > 0.0 => sum.next_up(),
        (sum, _) => sum.next_down(),
    }
}
