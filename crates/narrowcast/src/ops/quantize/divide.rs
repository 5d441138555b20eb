//! The codes of a block whose scales are known.

use std::ops::Range;

use narrowcast_core::{Format, Overflow, Rounding};

use super::definition::{Definition, Scales};
use super::plain::Plain;
use super::spread::Spread;
use crate::dtype::DType;
use crate::exec::{Block, Grouping, Scratch, cut};
use crate::kernel::scaled::{
    Buckets, ElementLimit, Thresholds, all_finite, are_safe_divisors, invert, is_safe_divisor,
};
use crate::kernel::{BlockNoise, EVERY_BYTE, Factor, Io, Kernel, Operation, Recipe};
use crate::simd::{Input, Isa, Output};

/// The elements of a block as they are stored, and their noise.
#[derive(Clone)]
pub(super) struct Values<'a> {
    pub range: Range<usize>,
    pub input: Input<'a>,
    pub noise: BlockNoise<'a>,
}

impl<'a> Values<'a> {
    #[inline]
    pub fn of(block: &Block<'a>) -> Self {
        Self { range: block.range.clone(), input: block.inputs[0], noise: block.noise }
    }
}

/// Rounds each exact `value * global / scale` to an element.
pub(super) struct Division {
    pub isa: Isa,
    pub source: DType,
    pub element: DType,
    pub definition: Definition,
    pub grouping: Grouping,
    pub rounding: Rounding,
    pub global: f32,
    pub limit: ElementLimit,
    recipe: Recipe,
    lookup: Lookup,
    /// For nearest-even and scales of ordinary size.
    quick: Option<Kernel<'static>>,
    /// For any mode and scale, but only for finite values.
    general: Kernel<'static>,
    /// For the groups that the kernels cannot take.
    plain: Plain,
}

/// Which table serves a large tensor.
enum Lookup {
    None,
    /// 16-bit floats become FP4.
    Thresholds(Box<Thresholds>),
    /// bf16 becomes e4m3, under powers of two.
    EveryPower(Box<Buckets>),
    /// bf16 becomes e4m3, in groups so large that it pays to fill a row for each.
    EachGroup,
}

/// The fewest elements of a group for `Lookup::EachGroup`.
const WORTH_A_ROW: usize = 256;

/// A task's buffers for a [`Division`].
pub(super) struct Divisors<'a> {
    scales: Spread<'a, f32>,
    inverses: &'a mut [f32],
    codes: Spread<'a, u8>,
    /// For scales that are bytes, and have a row each.
    by_table: Option<Kernel<'a>>,
    own_buckets: Option<Box<Buckets>>,
}

pub(super) fn format(dtype: DType) -> Format {
    dtype.format().unwrap_or(Format::F32)
}

impl Division {
    pub fn new(
        (isa, rounding): (Isa, Rounding),
        (source, len): (DType, usize),
        definition: Definition,
        grouping: Grouping,
        global: Option<f32>,
    ) -> Self {
        let element = definition.codes.element();
        let cast =
            Recipe { rounding, overflow: Overflow::Saturate, ..Recipe::cast(isa, source, element) };
        let operand = Spread::<f32>::operand(grouping, definition.scales.dtype());
        let recipe =
            cast.with(Operation::Divide, operand, global.map_or(Factor::None, Factor::First));
        let quick = Kernel::quotient(&recipe, definition.scales.dtype())
            .filter(|_| grouping.has_aligned_groups() && global.is_none_or(is_safe_divisor));
        let (general, global) = (Kernel::new(&recipe).symmetric(), global.unwrap_or(1.0));
        let plain = Plain::new((isa, rounding), source, definition.codes, global);
        let scale_dtype = definition.scales.dtype();
        let has_buckets = Buckets::serve(&recipe, len)
            && len.is_multiple_of(Buckets::RUN)
            && grouping.starts_at_multiples_of(Buckets::RUN);
        let lookup = match scale_dtype {
            _ if Thresholds::serve(&recipe, scale_dtype, len) => {
                Lookup::Thresholds(Thresholds::new(&recipe, scale_dtype, global))
            }
            DType::E8M0 if has_buckets => Lookup::EveryPower(Buckets::of_every_power(isa)),
            DType::F32 if has_buckets && grouping.size() >= WORTH_A_ROW => Lookup::EachGroup,
            _ => Lookup::None,
        };
        let limit = ElementLimit::new(format(source), element, global);
        Self {
            isa,
            source,
            element,
            definition,
            grouping,
            rounding,
            global,
            limit,
            recipe,
            lookup,
            quick,
            general,
            plain,
        }
    }

    pub fn divisors<'a, 's: 'a>(
        &'a self,
        longest: usize,
        scratch: &mut Scratch<'s>,
    ) -> Divisors<'a> {
        let scales = Spread::new(self.isa, self.grouping, longest, scratch);
        let inverts = self.quick.is_some() && self.element.is_float();
        let inverses = scratch.take(if inverts { scales.most_groups() } else { 0 });
        let codes = Spread::new(self.isa, self.grouping, longest, scratch);
        let by_table = match &self.lookup {
            Lookup::Thresholds(thresholds) => Some(thresholds.kernel(&self.recipe)),
            Lookup::EveryPower(buckets) => {
                self.quick.as_ref().map(|quick| buckets.instead_of(quick))
            }
            _ => None,
        };
        let own_buckets = matches!(self.lookup, Lookup::EachGroup).then(Buckets::empty);
        Divisors { scales, inverses, codes, by_table, own_buckets }
    }

    /// As `run`, for scales that have these `codes`.
    pub fn run_coded(
        &self,
        values: &Values<'_>,
        (codes, scales): (&[u8], &[f32]),
        divisors: &mut Divisors<'_>,
        output: Output<'_>,
    ) {
        let has_rows =
            || matches!(self.lookup, Lookup::Thresholds(_)) || are_safe_divisors(self.isa, scales);
        match &divisors.by_table {
            Some(kernel) if has_rows() && !self.limit.applies_to_any(self.isa, scales) => {
                let codes = Input::cached(divisors.codes.over(&values.range, codes));
                kernel.run(Io::new(
                    values.range.len(),
                    &[values.input, codes],
                    values.noise,
                    output,
                ));
            }
            _ => self.run(values, scales, divisors, output),
        }
    }

    /// Writes the codes of `values`, whose groups have `scales`.
    pub fn run(
        &self,
        values: &Values<'_>,
        scales: &[f32],
        divisors: &mut Divisors<'_>,
        output: Output<'_>,
    ) {
        let (&Values { ref range, input, noise }, isa) = (values, self.isa);
        // Only f32 scales need the check. The other kinds are never extreme, and are NaN if their
        // group is not finite.
        let is_quotient = self.definition.scales == Scales::Single;
        let quick = self.quick.as_ref().filter(|_| !is_quotient || are_safe_divisors(isa, scales));
        let limits = self.limit.applies_to_any(isa, scales);
        if let (Some(buckets), Some(quick), false) = (&mut divisors.own_buckets, quick, limits) {
            // A group keeps its place in the table, so a tile's is filled once. A block has at most
            // 32 such groups, which fit behind any place in the table's first half.
            let first = self.grouping.groups(range).start % (Buckets::ROWS / 2);
            buckets.fill(isa, first, scales);
            let rows =
                Input::cached(divisors.codes.over(range, &EVERY_BYTE[first..][..scales.len()]));
            return buckets.instead_of(quick).run(Io::new(
                range.len(),
                &[input, rows],
                noise,
                output,
            ));
        }
        let spread = divisors.scales.over(range, scales);
        if quick.is_some() {
            invert(isa, self.global, spread, divisors.inverses);
        }
        let [spread, inverses] =
            [spread, divisors.inverses].map(|lanes| Input::cached(bytemuck::cast_slice(lanes)));
        let run = |output: Output<'_>| {
            quick.unwrap_or(&self.general).run(Io::new(
                range.len(),
                &[input, spread, inverses],
                noise,
                output,
            ));
        };
        let has_specials =
            is_quotient && quick.is_none() && !all_finite(isa, self.source, input.bytes);
        if !has_specials && !limits {
            return run(output);
        }
        let codes = output.into_bytes();
        run(Output::cached(codes));
        for (part, group) in self.grouping.parts(range) {
            for part in cut(part, Plain::MOST) {
                let bytes =
                    &input.bytes[self.source.bytes(part.start)..self.source.bytes(part.end)];
                if self.limit.applies(scales[group])
                    || has_specials && !all_finite(isa, self.source, bytes)
                {
                    let codes = &mut codes[self.element.bytes(part.start)..];
                    self.plain.encode(bytes, [scales[group], 0.0], noise.skip(part.start), codes);
                }
            }
        }
    }
}
