//! Choosing the scales that small groups have, by a fixed rule or by a search.

use std::ops::Range;

use narrowcast_core::{Format, Rounding};

use super::ScaleRule;
use super::definition::{Definition, Groups, Scales};
use super::divide::{Division, Divisors, Values, format};
use crate::dtype::DType;
use crate::exec::Scratch;
use crate::kernel::scaled::{
    Elements, GROUP_LANES, MAXIMA_PER_GROUP, ScaleCodes, ScaleFormat, Search, group_maxima,
    transpose_groups, transpose_weights,
};
use crate::kernel::{Kernel, Recipe};
use crate::simd::Output;

pub(super) struct Chooser<'a> {
    division: &'a Division,
    codes: ScaleCodes,
    /// The elements of a whole group.
    pub width: usize,
    searches: bool,
    /// One for each column of a row of whole groups, or none.
    weights: &'a [f32],
    /// To f32 from the source and from the elements.
    widen: [Kernel<'static>; 2],
}

/// A task's buffers for a [`Chooser`]. Those that its rule and layout do not need are empty.
pub(super) struct ChooserBuffers<'a> {
    codes: &'a mut [i32],
    scales: &'a mut [f32],
    maxima: &'a mut [u32],
    /// The values with each short group padded by zeros.
    padded: &'a mut [u8],
    start: &'a mut [i32],
    least: &'a mut [f32],
    values: &'a mut [f32],
    weights: &'a mut [f32],
    /// The elements under a candidate scale: as codes, as codes with padding, and as values.
    tried: &'a mut [u8],
    padded_tried: &'a mut [u8],
    tried_values: &'a mut [f32],
}

/// How a scheme with small groups chooses their scales under `rule`.
pub(super) fn scale_codes(
    definition: Definition,
    rule: ScaleRule,
    global: f32,
) -> Option<ScaleCodes> {
    const FRACTION: u32 = Format::F32.fraction_bits();
    const ALL: u32 = Format::F32.fraction_mask() as u32;
    let largest = definition.codes.element().range().1 as f32;
    let (element, searches) = (format(definition.codes.element()), rule == ScaleRule::Best);
    Some(match definition.scales {
        Scales::Single | Scales::TimesGlobal | Scales::Multiples { .. } => return None,
        Scales::UnderGlobal => ScaleCodes::Nearest { format: &ScaleFormat::E4M3, global, largest },
        Scales::Half => ScaleCodes::Nearest { format: &ScaleFormat::F16, global, largest },
        Scales::PowersOfTwo => ScaleCodes::PowersOfTwo {
            // The bias sets the fraction from which a rule rounds the exponent up.
            bias: match rule {
                ScaleRule::Even => 1 << (FRACTION - 1 - element.fraction_bits()),
                ScaleRule::Rceil => ALL - (largest.to_bits() & ALL),
                ScaleRule::Ceil => ALL,
                _ => 0,
            },
            largest_exponent: element.max_exponent(),
            // A search may start one code below the least. Its candidates are then all the least.
            least: -i32::from(searches),
        },
    })
}

impl<'a> Chooser<'a> {
    /// Gives `None` unless the scales are narrow floats, each for a short run of elements.
    pub fn new(division: &'a Division, rule: ScaleRule, weights: &'a [f32]) -> Option<Self> {
        let Division { isa, source, element, definition, global, .. } = *division;
        let Groups::Runs(width) = definition.groups else { return None };
        let (codes, searches) = (scale_codes(definition, rule, global)?, rule == ScaleRule::Best);
        let widen =
            [source, element].map(|dtype| Kernel::new(&Recipe::cast(isa, dtype, DType::F32)));
        Some(Self { division, codes, width, searches, weights, widen })
    }

    /// Whether each row ends with a short group, which must be padded.
    pub fn pads(&self) -> bool {
        !self.division.grouping.is_runs_of(self.width)
    }

    pub fn weighs(&self) -> bool {
        !self.weights.is_empty()
    }

    /// Whether the search must really encode the elements, because they are not the nearest ones.
    pub fn encodes_candidates(&self) -> bool {
        self.searches && self.division.rounding != Rounding::NearestEven
    }

    /// For blocks of at most `room` elements after padding.
    pub fn buffers<'b>(&self, room: usize, scratch: &mut Scratch<'b>) -> ChooserBuffers<'b> {
        let groups = room.div_ceil(self.width).next_multiple_of(GROUP_LANES);
        let len = |needed: bool| if needed { groups * self.width } else { 0 };
        let (pads, encodes) = (self.pads(), self.encodes_candidates());
        ChooserBuffers {
            codes: scratch.take(groups),
            scales: scratch.take(groups),
            maxima: scratch.take(MAXIMA_PER_GROUP * groups),
            padded: scratch.take(self.division.source.bytes(len(pads))),
            start: scratch.take(groups),
            least: scratch.take(groups),
            values: scratch.take(len(self.searches)),
            weights: scratch.take(len(self.weighs())),
            tried: scratch.take(len(encodes)),
            padded_tried: scratch.take(len(pads && encodes)),
            tried_values: scratch.take(len(encodes)),
        }
    }

    /// Fills `stored` with the codes of the scales of `values`, and returns those scales.
    pub fn choose<'b>(
        &self,
        values: &Values<'_>,
        stored: &mut [u8],
        choice: &'b mut ChooserBuffers<'_>,
        divisors: &mut Divisors<'_>,
    ) -> &'b [f32] {
        let count = self.division.definition.scales.dtype().count(stored.len());
        let groups = count.next_multiple_of(GROUP_LANES);
        self.find_codes(values, count, choice, divisors);
        self.codes.decode(self.division.isa, &choice.codes[..groups], 0, choice.scales, stored);
        &choice.scales[..count]
    }

    /// Fills the codes of `choice` for the `count` groups of `values`.
    fn find_codes(
        &self,
        values: &Values<'_>,
        count: usize,
        choice: &mut ChooserBuffers<'_>,
        divisors: &mut Divisors<'_>,
    ) {
        let (&Division { isa, source, element, limit, .. }, width) = (self.division, self.width);
        let groups = count.next_multiple_of(GROUP_LANES);
        let (codes, scales) = (&mut choice.codes[..groups], &mut choice.scales[..groups]);
        let whole = self.pad(source, &values.range, values.input.bytes, choice.padded);
        group_maxima(isa, source, whole, width, choice.maxima);
        if !self.searches {
            return self.codes.choose(isa, choice.maxima, codes);
        }
        let (start, least) = (&mut choice.start[..groups], &mut choice.least[..groups]);
        self.codes.choose(isa, choice.maxima, start);
        let transposed = &mut choice.values[..groups * width];
        transpose_groups(&self.widen[0], width, whole, transposed);
        let weights = choice.weights.get_mut(..groups * width).unwrap_or_default();
        let first = self.division.grouping.groups(&values.range).start;
        transpose_weights(isa, width, self.weights, first, weights);
        let mut search = Search {
            isa,
            codes: self.codes,
            limit,
            width,
            values: transposed,
            weights,
            start,
            best: codes,
            least,
        };
        search.begin();
        if !self.encodes_candidates() {
            return search.consider(self.codes.candidates(), Elements::Nearest);
        }
        for &distance in self.codes.candidates() {
            self.codes.decode(isa, start, distance, scales, &mut []);
            let tried = &mut choice.tried[..element.bytes(values.range.len())];
            self.division.run(values, &scales[..count], divisors, Output::cached(tried));
            let tried = self.pad(element, &values.range, tried, choice.padded_tried);
            let elements = &mut choice.tried_values[..groups * width];
            transpose_groups(&self.widen[1], width, tried, elements);
            search.consider(&[distance], Elements::Given(elements));
        }
    }

    /// The elements of `block` in whole groups but for the last: as they are, or padded in `buffer`.
    fn pad<'b>(
        &self,
        dtype: DType,
        block: &Range<usize>,
        bytes: &'b [u8],
        buffer: &'b mut [u8],
    ) -> &'b [u8] {
        let grouping = self.division.grouping;
        if grouping.width == self.width && grouping.rows(block).nth(1).is_none() {
            return bytes;
        }
        let mut len = 0;
        for (part, _) in grouping.parts(block) {
            let (part, group) =
                (&bytes[dtype.bytes(part.start)..dtype.bytes(part.end)], dtype.bytes(self.width));
            buffer[len..][..group].fill(0);
            buffer[len..][..part.len()].copy_from_slice(part);
            len += group;
        }
        &buffer[..len]
    }
}
