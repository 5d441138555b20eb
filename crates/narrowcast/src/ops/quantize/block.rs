//! Quantizing one block whose scales are known.

use narrowcast_core::{Overflow, Rounding};

use super::Scheme;
use super::scale::{Ceiling, Coder};
use super::tiling::BLOCK;
use crate::dtype::DType;
use crate::kernel::divide::{SHARED, factors};
use crate::kernel::scaled::{Groups, PADDING, moderate};
use crate::kernel::{Draws, Io, Pipeline, Spec};
use crate::simd::{Isa, Output};

/// The most scales that a block has.
pub(super) const GROUPS: usize = BLOCK / SHARED;

/// The elements of a block, as they are stored, and their noise.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub count: usize,
    pub input: &'a [u8],
    pub noise: Draws<'a>,
}

/// Buffers for the steps between a block's input and its codes.
pub(super) struct Space<'a> {
    pub values: &'a mut [u8],
    pub quotients: &'a mut [u8],
    pub wide: &'a mut [u8],
    pub scratch: &'a mut [u8],
}

pub(super) struct Quantizer {
    pub isa: Isa,
    pub rounding: Rounding,
    /// The elements of a row that share a scale.
    pub group: usize,
    pub coder: Coder,
    pub ceiling: Ceiling,
    /// How many bytes ahead to prefetch the input, or 0.
    prefetch: usize,
    widen: Pipeline,
    to_odd: Pipeline,
    pub encode: Pipeline,
    pub decode: Pipeline,
    fused: Pipeline,
}

impl Quantizer {
    pub fn new(
        scheme: Scheme,
        source: DType,
        rounding: Rounding,
        coder: Coder,
        group: usize,
        prefetch: usize,
    ) -> Self {
        let isa = coder.isa;
        let spec = Spec::new(isa, scheme.element_dtype(), rounding, Overflow::Saturate);
        let mut fused = Spec { scale: coder.global, ..spec };
        // Saturating an infinite element would hide it. In `quotients` it has become NaN.
        fused.encoder.infinite_limit = spec.encoder.format.nan_code();
        Self {
            isa,
            rounding,
            group: group.min(BLOCK),
            coder,
            ceiling: Ceiling::new(source, &coder),
            prefetch,
            widen: Pipeline::cast(source, Spec::nearest(isa, DType::F32)),
            to_odd: Pipeline::to_odd_f32(isa),
            encode: Pipeline::cast(DType::F32, spec),
            decode: Pipeline::cast(spec.target, Spec::nearest(isa, DType::F32)),
            fused: Pipeline::divide(source, scheme.scale_dtype(), fused),
        }
    }

    /// Writes the codes of `block`.
    pub fn run(&self, block: Block<'_>, scales: &[f32], output: Output<'_>, space: &mut Space<'_>) {
        let Block { count, input, noise } = block;
        if !self.can_fuse(count, scales) {
            let values = self.values(block, space.values);
            self.quotients(values, scales, space.quotients, space.wide);
            let io = Io { count, inputs: [space.quotients, &[]], noise, output, prefetch: 0 };
            return self.encode.run(io, space.scratch);
        }
        let pairs = bytemuck::cast_slice_mut(&mut space.wide[..8 * count / SHARED]);
        factors(self.isa, scales, self.group_of(scales), self.coder.global, pairs);
        let io = Io { count, inputs: [input, space.wide], noise, output, prefetch: self.prefetch };
        self.fused.run(io, &mut []);
    }

    fn can_fuse(&self, count: usize, scales: &[f32]) -> bool {
        let Coder { powers_of_two, global, element, .. } = self.coder;
        let short_scales = element.bits() == 4;
        self.rounding == Rounding::NearestEven
            && count.is_multiple_of(if self.encode.spec.target.is_packed() {
                PADDING
            } else {
                PADDING / 2
            })
            && (powers_of_two || if short_scales { moderate(&[global]) } else { moderate(scales) })
            && self.ceiling.clears(self.isa, scales)
    }

    fn group_of(&self, scales: &[f32]) -> usize {
        if scales.len() == 1 { BLOCK } else { self.group }
    }

    pub fn groups<'a>(&self, values: &'a [u8], scales: &'a [f32]) -> Groups<'a> {
        Groups { values, group: self.group_of(scales), scales, global: self.coder.global }
    }

    /// A block as f32, padded with zeros.
    pub fn values<'a>(&self, block: Block<'_>, values: &'a mut [u8]) -> &'a [u8] {
        let values = &mut values[..4 * block.count.next_multiple_of(PADDING)];
        self.widen.run_cached(block.count, block.input, Draws::NONE, values, &mut []);
        values[4 * block.count..].fill(0);
        values
    }

    /// Fills `quotients` with f32 values that round as the exact quotients do, in any mode.
    pub fn quotients(&self, values: &[u8], scales: &[f32], quotients: &mut [u8], wide: &mut [u8]) {
        let groups = self.groups(values, scales);
        let minds_underflow =
            matches!(self.rounding, Rounding::Up | Rounding::Down | Rounding::Odd);
        if self.coder.powers_of_two && !minds_underflow {
            groups.shift(self.isa, quotients);
        } else {
            groups.divide(self.isa, wide);
            self.to_odd.run_cached(values.len() / 4, wide, Draws::NONE, quotients, &mut []);
        }
        if self.ceiling.clears(self.isa, scales) {
            return;
        }
        let quotients = quotients[..values.len()].as_chunks_mut().0.chunks_mut(groups.group);
        for (quotients, &scale) in quotients.zip(scales) {
            let limit = self.ceiling.limit(scale);
            for quotient in quotients {
                let limited = f32::from_ne_bytes(*quotient).clamp(-limit, limit);
                *quotient = if scale.is_nan() { [0; 4] } else { limited.to_ne_bytes() };
            }
        }
    }
}
