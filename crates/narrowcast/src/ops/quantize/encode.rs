//! Quantizing a tensor: its scales, and then its codes.

use std::ops::Range;

use narrowcast_core::{Format, Mode};

use super::Quantize;
use super::choose::Chooser;
use super::definition::{Codes, Definition, Groups};
use super::divide::{Division, Values, format};
use super::fitting::Fitter;
use super::importance;
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::{self, Block, Cuts, Job, Task};
use crate::kernel::scaled::{all_finite, magnitudes, update_finite_maxima};
use crate::ops::Options;
use crate::simd::Output;
use crate::view::{Sink, Source, View, ViewMut};

/// The most elements of a block. It has half as many where it needs more buffers.
const ROOM: usize = 4096;

/// The largest finite magnitude.
pub(super) fn amax(options: &Options, view: &View<'_>) -> Result<f32> {
    let (isa, dtype, mut largest) = (options.execution.isa, view.dtype(), [0]);
    let mut job = Job::new(options.execution, view.len(), None);
    job.input(Source::row_major(view), None).fold(
        |task| {
            let mut largest = [0];
            task.run(|block| {
                update_finite_maxima(isa, dtype, block.inputs[0].bytes, usize::MAX, &mut largest)
            });
            largest
        },
        |code| largest = largest.max(code),
    )?;
    exec::in_default_environment(|| magnitudes(dtype, &mut largest));
    Ok(f32::from_bits(largest[0]))
}

/// Replaces the bits of each largest magnitude by those of its scale: the quotient by the `largest`
/// element, rounded to `dtype`, and never zero.
fn quotient_scales(largest: f64, dtype: DType, maxima: &mut [u32]) {
    if dtype == DType::F32 {
        let quotient = |amax: u32| (f32::from_bits(amax) / largest as f32).to_bits().max(1);
        return maxima.iter_mut().for_each(|amax| *amax = quotient(*amax));
    }
    let scale = format(dtype);
    for amax in maxima {
        let code =
            scale.encode(f64::from(f32::from_bits(*amax)) / largest, Mode::DEFAULT.saturating());
        *amax = (scale.decode(code.max(1)) as f32).to_bits();
    }
}

/// The global scale that takes `amax` to the largest element times the largest scale.
fn global_scale(definition: Definition, amax: f32) -> f32 {
    let top = (definition.codes.element().range().1 * Format::E4M3.max_value()) as f32;
    if amax == 0.0 { 1.0 } else { (top / amax).min(f32::MAX) }
}

/// What a tensor's scales need from the whole tensor, and not only from their own groups.
pub(super) struct Whole {
    pub global: Option<f32>,
    /// The scale if there is only one, and that of an empty group.
    lone_scale: f32,
}

impl Whole {
    pub fn new(quantize: &Quantize, view: &View<'_>) -> Result<Self> {
        let (scheme, definition) = (quantize.scheme, quantize.scheme.definition());
        let amax = match quantize.amax {
            _ if !scheme.needs_amax() => 0.0,
            Some(amax) => amax,
            None => amax(&quantize.options, view)?,
        };
        Ok(exec::in_default_environment(|| {
            let mut lone_scale = [amax.abs().to_bits()];
            quotient_scales(
                definition.codes.element().range().1,
                quantize.rounded_scale_dtype(),
                &mut lone_scale,
            );
            let global = scheme.has_global_scale().then(|| global_scale(definition, amax));
            Self { global, lone_scale: f32::from_bits(lone_scale[0]) }
        }))
    }
}

/// Writes the codes of a block.
pub(super) type Encode<'a> = &'a mut dyn FnMut(Output<'_>);

/// Finds the scales and the codes of each block of a tensor that is not empty.
#[allow(clippy::large_enum_variant, reason = "a call has one, and must not allocate for it")]
pub(super) enum Encoding<'a> {
    /// The codes are quotients of a type that kernels cast to.
    Divided(Divider<'a>),
    /// The codes count levels.
    Fitted(Fitter<'a>),
}

pub(super) struct Divider<'a> {
    quantize: &'a Quantize,
    division: &'a Division,
    chooser: Option<Chooser<'a>>,
    lone_scale: f32,
    room: usize,
}

impl Encoding<'_> {
    /// Calls `work` with an encoding and its job, which has no outputs yet. With `shares_scratch`,
    /// its tasks leave room for more buffers.
    pub fn with_job<'v, R>(
        (quantize, whole): (&Quantize, &Whole),
        view: &View<'v>,
        shares_scratch: bool,
        work: impl FnOnce(&Encoding<'_>, Job<'v>) -> Result<R>,
    ) -> Result<R> {
        let (options, definition) = (&quantize.options, quantize.scheme.definition());
        let (grouping, mode) =
            (definition.blocks().over(view.shape()), (options.execution.isa, options.rounding));
        let weights = exec::in_default_environment(|| importance::weights(quantize));
        let division;
        let (encoding, cuts) = if let Codes::Fields(levels) = definition.codes {
            let fitter = exec::in_default_environment(|| {
                Fitter::new(quantize, levels, view.dtype(), &weights)
            });
            (Encoding::Fitted(fitter), Cuts::of_groups(grouping, ROOM, 1))
        } else {
            division = exec::in_default_environment(|| {
                Division::new(mode, (view.dtype(), view.len()), definition, grouping, whole.global)
            });
            let chooser = Chooser::new(&division, quantize.rule(), &weights);
            let is_plain = chooser.as_ref().is_none_or(|chooser| {
                !chooser.pads() && !chooser.encodes_candidates() && !chooser.weighs()
            });
            let room = match (is_plain && grouping.has_aligned_groups(), shares_scratch) {
                (true, _) => ROOM,
                (false, false) => ROOM / 2,
                (false, true) => ROOM / 4,
            };
            let cuts = match (&chooser, definition.groups) {
                (Some(chooser), _) => Cuts::of_groups(grouping, room, chooser.width),
                (None, Groups::Tensor) => Cuts::even(room),
                (None, _) => Cuts::of_groups(grouping, room, 1).surveyed(),
            };
            let (division, lone_scale) = (&division, whole.lone_scale);
            (Encoding::Divided(Divider { quantize, division, chooser, lone_scale, room }), cuts)
        };
        let mut job = Job::new(options.execution, view.len(), Some(cuts));
        job.input(Source::row_major(view), None)
            .noise(options.rounding, options.row_major_indices(view.shape())?);
        work(&encoding, job)
    }

    /// Calls `take` with each block, the records of its scales, and what writes its codes.
    pub fn run(&self, task: &mut Task<'_>, mut take: impl FnMut(Block<'_>, &[u8], Encode<'_>)) {
        match self {
            Self::Divided(divider) => divider.run(task, take),
            Self::Fitted(fitter) => fitter.run(task, &mut take),
        }
    }
}

impl Divider<'_> {
    fn run(&self, task: &mut Task<'_>, mut take: impl FnMut(Block<'_>, &[u8], Encode<'_>)) {
        let division = self.division;
        let mut divisors = division.divisors(task.longest(), &mut task.scratch);
        if let Some(chooser) = &self.chooser {
            let room = if chooser.pads() { self.room } else { task.longest() };
            let mut choice = chooser.buffers(room, &mut task.scratch);
            let scale_dtype = division.definition.scales.dtype();
            let stored = task.scratch.take(scale_dtype.bytes(room.div_ceil(chooser.width)));
            return task.run(|block| {
                let values = Values::of(&block);
                let stored =
                    &mut stored[..scale_dtype.bytes(division.grouping.groups(&block.range).len())];
                let scales = chooser.choose(&values, stored, &mut choice, &mut divisors);
                take(block, stored, &mut |codes| {
                    division.run_coded(&values, (stored, scales), &mut divisors, codes)
                });
            });
        }
        let mut take = |block: Block<'_>, scales: &[f32]| {
            let values = Values::of(&block);
            take(block, bytemuck::cast_slice(scales), &mut |codes| {
                division.run(&values, scales, &mut divisors, codes)
            });
        };
        match division.definition.groups {
            Groups::Tensor => task.run(|block| take(block, &[self.lone_scale])),
            _ => self.with_quotient_scales(task, take),
        }
    }

    /// Takes each span twice, since a group may be longer than a block: for its scales, and for its codes.
    fn with_quotient_scales(&self, task: &mut Task<'_>, mut take: impl FnMut(Block<'_>, &[f32])) {
        let Division { isa, source, element, grouping, .. } = *self.division;
        let (mut scales, mut spoiled) = (Vec::new(), Vec::new());
        for span in task.spans() {
            let groups = grouping.groups(&span);
            scales.clear();
            scales.resize(groups.len(), 0);
            task.survey(span.clone(), |Block { range, inputs: [input, ..], .. }| {
                let before = grouping.groups(&range).start - groups.start;
                let bytes = |part: Range<usize>| {
                    &input.bytes[source.bytes(part.start)..source.bytes(part.end)]
                };
                for (row, first) in grouping.rows(&range) {
                    update_finite_maxima(
                        isa,
                        source,
                        bytes(row),
                        grouping.width,
                        &mut scales[before + first..],
                    );
                }
                // An integer cannot be NaN, so its scale must be.
                if !element.is_float() && !all_finite(isa, source, input.bytes) {
                    let parts = grouping
                        .parts(&range)
                        .filter(|(part, _)| !all_finite(isa, source, bytes(part.clone())));
                    spoiled.extend(parts.map(|(_, group)| before + group));
                }
            });
            magnitudes(source, &mut scales);
            quotient_scales(element.range().1, self.quantize.rounded_scale_dtype(), &mut scales);
            spoiled.drain(..).for_each(|group| scales[group] = f32::NAN.to_bits());
            task.run_span(span, |block| {
                let own = grouping.groups(&block.range);
                take(block, bytemuck::cast_slice(&scales[own.start - groups.start..][..own.len()]));
            });
        }
    }
}

pub(super) fn run(
    quantize: &Quantize,
    view: &View<'_>,
    codes: &mut ViewMut<'_>,
    scales: &mut ViewMut<'_>,
) -> Result<Option<f32>> {
    let (definition, whole) = (quantize.scheme.definition(), Whole::new(quantize, view)?);
    if definition.groups == Groups::Tensor || view.is_empty() && !scales.is_empty() {
        scales.copy_from(&View::scalar(&whole.lone_scale).broadcast(scales.shape())?)?;
    }
    if view.is_empty() {
        return Ok(whole.global);
    }
    Encoding::with_job((quantize, &whole), view, false, |encoding, mut job| {
        job.output(Sink::row_major(codes), definition.code_grouping());
        if definition.groups != Groups::Tensor {
            job.output(Sink::row_major(scales), Some(definition.record_grouping(view.shape())));
        }
        let store = |Block { outputs: [codes, scales], .. }: Block<'_>,
                     stored: &[u8],
                     encode: Encode<'_>| {
            let scales = scales.into_bytes();
            scales.copy_from_slice(&stored[..scales.len()]);
            encode(codes);
        };
        job.fold(|task| encoding.run(task, store), drop)
    })?;
    Ok(whole.global)
}
