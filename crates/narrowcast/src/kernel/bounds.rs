//! What the types of the operands prove about a result, and so how much care it needs.

use narrowcast_core::{Format, Rounding};

use super::{Factor, Operand, Operation, Recipe, Second};
use crate::dtype::DType;

/// What holds for every finite value of an operand or a result.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// The most significant bits.
    pub precision: i32,
    /// Each value is a multiple of two to this power.
    pub lowest: i32,
    /// Each magnitude is below two to this power.
    pub highest: i32,
}

impl Bounds {
    pub(super) const fn of_format(format: Format) -> Self {
        let fraction = format.fraction_bits() as i32;
        let (lowest, highest) = (format.min_exponent() - fraction, format.max_exponent() + 1);
        Self { precision: fraction + 1, lowest, highest }
    }

    #[inline]
    fn of_type(dtype: DType) -> Self {
        static TYPES: [Bounds; DType::ALL.len()] = {
            let (mut all, mut index) = ([Bounds { precision: 0, lowest: 0, highest: 0 }; _], 0);
            while index < DType::ALL.len() {
                let bits = DType::ALL[index].bits() as i32;
                all[index] = match DType::ALL[index].format() {
                    Some(format) => Bounds::of_format(format),
                    None => Bounds { precision: bits, lowest: 0, highest: bits },
                };
                index += 1;
            }
            all
        };
        TYPES[dtype as usize]
    }

    /// From its bits, since the caller's processor may be set to flush subnormals.
    fn of_value(value: f32) -> Self {
        const F32: Format = Format::F32;
        let (bits, leading) = (value.abs().to_bits(), 1 << F32.fraction_bits());
        if bits == 0 || !value.is_finite() {
            return Self { precision: 1, lowest: 0, highest: 1 };
        }
        let exponent = (bits >> F32.fraction_bits()) as i32;
        let significand = (bits % leading) | if exponent > 0 { leading } else { 0 };
        let last = exponent.max(1) - F32.bias() - F32.fraction_bits() as i32;
        let lowest = last + significand.trailing_zeros() as i32;
        let highest = last + significand.ilog2() as i32 + 1;
        Self { precision: highest - lowest, lowest, highest }
    }

    pub(super) fn of(operand: Operand) -> Self {
        match operand {
            Operand::Constant(_, value) => Self::of_value(value),
            _ => Self::of_type(operand.dtype()),
        }
    }

    pub(super) fn times(self, other: Self) -> Self {
        // A power of two adds no significant bit.
        let spared = i32::from(self.precision == 1 || other.precision == 1);
        Self {
            precision: self.precision + other.precision - spared,
            lowest: self.lowest + other.lowest,
            highest: self.highest + other.highest,
        }
    }

    fn plus(self, other: Self) -> Self {
        let (lowest, highest) =
            (self.lowest.min(other.lowest), self.highest.max(other.highest) + 1);
        Self { precision: highest - lowest, lowest, highest }
    }

    fn within(self, outer: Self) -> bool {
        self.precision <= outer.precision
            && self.lowest >= outer.lowest
            && self.highest <= outer.highest
    }
}

/// How a result is computed, so that its encoder rounds it as it would round the exact value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// To nearest in f32 lanes, where that is exact or does no harm.
    Nearest,
    /// To odd in f32 lanes.
    Odd,
    /// Toward zero in f32 lanes, for a rounding that reads all of their bits.
    Truncated,
    /// To nearest in f64 lanes, where that is exact or does no harm.
    NearestDouble,
    /// To odd in f64 lanes.
    OddDouble,
}

/// The f32 values at which a rounding may change its result: those with `bits & mask == pattern`.
#[derive(Clone, Copy)]
pub(super) struct TurningPoints {
    pub mask: u32,
    pub pattern: u32,
}

impl TurningPoints {
    /// The turning points of any target of at most 11 bits in a deterministic mode.
    pub const SHORT: Self = Self { mask: 0xfff, pattern: 0 };
    pub const BF16_TIES: Self = Self { mask: 0xffff, pattern: 0x8000 };
}

/// The two sides of the last operation of a recipe.
pub(super) struct Analysis<'a> {
    recipe: &'a Recipe,
    second: Second,
    sides: [Bounds; 2],
}

impl<'a> Analysis<'a> {
    #[inline]
    pub fn new(recipe: &'a Recipe, second: Second) -> Self {
        let (a, b) = (Bounds::of_type(recipe.source), Bounds::of(second.operand));
        if let Some(addend) = recipe.addend {
            let second = Second { operation: Operation::Add, ..second };
            return Self { recipe, second, sides: [a.times(b), Bounds::of(addend)] };
        }
        let sides = match second.factor {
            Factor::None if second.leads => [b, a],
            Factor::None => [a, b],
            Factor::Last(factor) => [a.times(b), Bounds::of_value(factor)],
            Factor::First(factor) => [a.times(Bounds::of_value(factor)), b],
        };
        Self { recipe, second, sides }
    }

    /// The last operation.
    pub fn operation(&self) -> Operation {
        self.second.operation
    }

    /// Whether the first side has no more significant bits than f32.
    pub fn product_fits(&self) -> bool {
        self.sides[0].precision <= Bounds::of_format(Format::F32).precision
    }

    /// Whether the operands and the nearest-even result of a fused multiply-add are all bf16 or all f16.
    /// The second factor may be a constant that the type holds.
    pub fn has_exact_ties(&self) -> bool {
        let Recipe { source, addend, target, .. } = *self.recipe;
        matches!(addend, Some(Operand::Run(dtype @ (DType::Bf16 | DType::F16))) if [source, target] == [dtype; 2])
            && self.recipe.is_nearest_even()
            && Bounds::of(self.second.operand).within(Bounds::of_type(target))
    }

    pub fn method(&self) -> Method {
        let Recipe { source, target, .. } = *self.recipe;
        if target == DType::F64 {
            return Method::NearestDouble;
        }
        if self.recipe.rounds_twice || is_defined_in_f32(self.recipe) {
            return Method::Nearest;
        }
        // The processor fuses a product of any length with its sum.
        let is_fused = self.recipe.addend.is_some();
        if is_fused || self.sides[0].within(Bounds::of_format(Format::F32)) {
            // Rounding to nearest twice is harmless where the first keeps twice the bits, plus two.
            let one_type = [self.second.operand.dtype(), target] == [source; 2]
                && matches!(self.second.factor, Factor::None)
                && !is_fused
                && target.format().is_some_and(Format::has_zero);
            let rounds_alike = self.recipe.is_nearest_even() && (one_type || target == DType::F32);
            if rounds_alike || self.nearest_suffices(Format::F32) {
                return Method::Nearest;
            }
            match bits_that_rounding_reads(self.recipe) {
                _ if is_fused && self.recipe.wraps() => {}
                ..24 => return Method::Odd,
                24 if self.recipe.is_stochastic() => return Method::Truncated,
                // Only f32 and stochastic rounding are left. These two methods give an f32 result.
                _ if self.recipe.rounding == Rounding::Odd => return Method::Odd,
                _ if self.recipe.rounding == Rounding::TowardZero => return Method::Truncated,
                _ => {}
            }
        }
        if self.nearest_suffices(Format::F64) { Method::NearestDouble } else { Method::OddDouble }
    }

    /// Whether the sides are so short that f32 holds the result, unless two terms differ much in size
    /// or a product leaves its range.
    pub fn is_usually_exact(&self) -> bool {
        let ([a, b], lanes) = (self.sides, Bounds::of_format(Format::F32));
        match self.second.operation {
            _ if self.recipe.addend.is_some() || !a.within(lanes) => false,
            Operation::Add | Operation::Subtract => {
                a.precision + b.precision + 2 <= lanes.precision
            }
            Operation::Multiply => a.times(b).precision <= lanes.precision,
            Operation::Divide => false,
        }
    }

    /// Whether the error of a product, or the remainder of a quotient, can be too small for f32 where
    /// that changes the result.
    pub fn may_underflow(&self) -> bool {
        let ([a, b], lanes) = (self.sides, Bounds::of_format(Format::F32));
        match self.second.operation {
            _ if self.recipe.addend.is_some() => a.lowest < lanes.lowest,
            Operation::Multiply => a.times(b).lowest < lanes.lowest && !self.tiny_is_zero(),
            Operation::Divide => {
                let gives_zero = self.tiny_is_zero() && LEAST_SAFE_EXPONENT - b.lowest <= TINY;
                a.lowest < LEAST_SAFE_EXPONENT && !gives_zero
            }
            _ => false,
        }
    }

    /// Whether every result below two to the power [`TINY`] becomes zero.
    fn tiny_is_zero(&self) -> bool {
        !matches!(self.recipe.target, DType::F32 | DType::Bf16 | DType::E8M0)
            && !matches!(self.recipe.rounding, Rounding::Up | Rounding::Down | Rounding::Odd)
    }

    /// The target's turning points, if results have so many bits that they seldom meet one.
    pub fn turning_points(&self) -> Option<TurningPoints> {
        let (recipe, [a, b]) = (self.recipe, self.sides);
        let is_long = match self.second.operation {
            // The error of a fused multiply-add costs more than a branch that often goes wrong.
            _ if recipe.addend.is_some() => true,
            Operation::Divide => b.precision > 4,
            _ => a.precision.max(b.precision) > 16,
        };
        match (recipe.target, recipe.rounding) {
            _ if !is_long || recipe.wraps() || bits_that_rounding_reads(self.recipe) > 12 => None,
            (DType::Bf16, Rounding::NearestEven | Rounding::NearestAway) => {
                Some(TurningPoints::BF16_TIES)
            }
            _ => Some(TurningPoints::SHORT),
        }
    }

    /// The least magnitude at which a result in f32 has lost bits that rounding reads.
    pub fn too_large(&self) -> Option<f32> {
        match (self.recipe.wraps(), self.recipe.is_stochastic()) {
            // The low bits of a large integer count, and so do 16 or 2 bits of its fraction.
            (true, true) => Some(256.0),
            (true, false) => Some((1 << 22) as f32),
            // Without a sticky bit, the largest f32 stands for all beyond it too.
            (false, true) if self.recipe.target == DType::Bf16 => Some(f32::MAX),
            _ => None,
        }
    }

    /// Whether the nearest value of `lanes` rounds as the exact result does.
    fn nearest_suffices(&self, lanes: Format) -> bool {
        let (recipe, [a, b], lanes) = (self.recipe, self.sides, Bounds::of_format(lanes));
        let result = match self.second.operation {
            Operation::Multiply => a.times(b),
            Operation::Add | Operation::Subtract => a.plus(b),
            // A quotient equals a value at which rounding changes, or differs from it within this
            // many bits. So rounding to more bits cannot carry it there.
            Operation::Divide if !recipe.wraps() => {
                let precision =
                    a.precision.max(b.precision + bits_that_rounding_reads(self.recipe)) + 1;
                let lowest = a.lowest - b.highest - lanes.precision;
                Bounds { precision, lowest, highest: a.highest - b.lowest + 1 }
            }
            Operation::Divide => return false,
        };
        let to_nearest = matches!(recipe.rounding, Rounding::NearestEven | Rounding::NearestAway);
        let huge_is_infinite = match recipe.target.is_float() {
            true => to_nearest || recipe.is_stochastic() || recipe.saturates(),
            false => !recipe.wraps(),
        };
        (result.precision <= lanes.precision || to_nearest && self.long_sums_avoid_ties(lanes))
            && (result.lowest >= lanes.lowest || self.tiny_is_zero())
            && (result.highest <= lanes.highest || huge_is_infinite)
    }

    /// Whether a sum that is too long for `lanes` is never near a tie of the target.
    ///
    /// Say that the target holds one term. If that term has the sum's last bit, the sum overflows.
    /// If the other has it, that one is tiny, and the sum lies right beside a value of the target.
    fn long_sums_avoid_ties(&self, lanes: Bounds) -> bool {
        let ([a, b], target) = (self.sides, Bounds::of_type(self.recipe.target));
        let avoids = |held: Bounds, other: Bounds| {
            held.within(target)
                && held.lowest + lanes.precision >= target.highest
                && other.precision + target.precision + 3 <= lanes.precision
        };
        matches!(self.second.operation, Operation::Add | Operation::Subtract)
            && !self.recipe.wraps()
            && (avoids(a, b) || avoids(b, a))
    }
}

/// The significant bits of the values at which the rounded result changes.
pub(crate) fn bits_that_rounding_reads(recipe: &Recipe) -> i32 {
    let beyond_target = if recipe.is_stochastic() { 16 } else { 1 };
    Bounds::of_type(recipe.target).precision + beyond_target
}

/// From two to this power on, the error of a product or the remainder of a dividend cannot
/// underflow in f32: neither is more than 48 bits below it.
pub(super) const LEAST_SAFE_EXPONENT: i32 = -100;

/// Stochastic rounding to f16 reads no bit below 2^-40.
const TINY: i32 = -48;

/// Whether this is a float product with a scale, which is promised as `(a * b) * scale` in f32.
fn is_defined_in_f32(recipe: &Recipe) -> bool {
    recipe.second.is_some_and(|second| {
        matches!((second.operation, second.factor), (Operation::Multiply, Factor::Last(_)))
            && (recipe.source.is_float() || second.operand.dtype().is_float())
    })
}
