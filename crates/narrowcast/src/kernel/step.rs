//! One step of a kernel, and the loop that covers a block with steps.

use std::ops::Range;

use fearless_simd::prelude::*;
use narrowcast_core::Rounding;

use super::Kernel;
use super::noise::{BlockNoise, StepBuffer, StepNoise};
use crate::simd::{
    Braid, INPUTS, Input, LINE, Output, Stores, Width, dispatch, each, for_each_step,
};

/// One block of work. An input that a kernel does not take is empty.
pub(crate) struct Io<'a> {
    pub count: usize,
    pub inputs: [Input<'a>; INPUTS],
    pub noise: BlockNoise<'a>,
    pub output: Output<'a>,
}

pub(crate) type Inputs<'a> = [Input<'a>; INPUTS];

#[derive(Clone, Copy)]
pub(super) struct Widths {
    pub inputs: [Width; INPUTS],
    pub output: Width,
}

impl Widths {
    /// Those of up to two inputs and an output with these bits for each element.
    pub const fn of_bits([a, b]: [usize; 2], output: usize) -> Self {
        let inputs = [Width::of_bits(a), Width::of_bits(b), Width::NONE];
        Self { inputs, output: Width::of_bits(output) }
    }

    /// Those of up to three operands, in the order of [`addend_input`].
    #[inline(always)]
    pub fn of_operands([a, b, c]: [Width; 3], output: Width) -> Self {
        Self { inputs: if b == Width::NONE { [a, c, Width::NONE] } else { [a, b, c] }, output }
    }
}

/// A constant takes no input, so the addend's comes second if the second factor is one.
#[inline(always)]
pub(super) fn addend_input(second: Width, inputs: Inputs<'_>) -> Input<'_> {
    if second == Width::NONE { inputs[1] } else { inputs[2] }
}

/// A computation on as many elements as a vector has bytes.
pub(super) trait Step {
    /// Whether it rounds stochastically if the kernel says so.
    const TAKES_NOISE: bool = false;
    /// Whether it has too many constants to keep in registers. They are then read as needed.
    const IS_GENERAL: bool = false;
    /// Whether a step is so short that choosing the kind of stores in each would show.
    const IS_SHORT: bool = false;

    fn widths(kernel: &Kernel<'_>) -> Widths;

    /// `noise` has two bytes for each element if the mode is stochastic.
    fn step<S: Simd>(
        simd: S,
        kernel: &Kernel<'_>,
        inputs: Inputs<'_>,
        noise: &[u8],
        out: Output<'_>,
    );
}

/// A kernel's loop over whole steps, compiled for every instruction set.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    run: fn(&Kernel<'_>, &mut Io<'_>, Braid),
    widths: fn(&Kernel<'_>) -> Widths,
}

impl Loop {
    pub const fn of<K: Step>() -> Self {
        Self { run: run::<K>, widths: K::widths }
    }
}

pub(super) fn run<K: Step>(kernel: &Kernel<'_>, io: &mut Io<'_>, braid: Braid) {
    dispatch!(kernel.isa, simd => if K::IS_SHORT && io.output.stores() == Stores::Cached {
        steps::<_, K, true>(simd, kernel, io, braid);
    } else {
        steps::<_, K, false>(simd, kernel, io, braid);
    });
}

#[cfg_attr(optimized, inline(always))]
fn steps<S: Simd, K: Step, const CACHED: bool>(
    simd: S,
    kernel: &Kernel<'_>,
    io: &mut Io<'_>,
    braid: Braid,
) {
    // No store can alias a copy, so its constants are loaded before the loop.
    let copy = *kernel;
    let widths = K::widths(kernel);
    let stochastic = K::TAKES_NOISE && matches!(kernel.rounding, Rounding::Stochastic { .. });
    let (noise, mut buffer) = (StepNoise::new(simd, io.noise), StepBuffer::EMPTY);
    let output = io.output.part(0, io.output.bytes().len());
    for_each_step(
        (io.inputs, if CACHED { Output::cached(output.into_bytes()) } else { output }),
        (widths.inputs, widths.output),
        [io.count, S::u8s::LEN],
        braid,
        #[cfg_attr(optimized, inline(always))]
        |at, inputs, output| {
            let noise = if stochastic { noise.step(at, &mut buffer) } else { &[] };
            let kernel = if K::IS_GENERAL { std::hint::black_box(kernel) } else { &copy };
            K::step(simd, kernel, inputs, noise, output);
        },
    );
}

/// The most bytes that one step reads from an input or writes.
const STEP_BYTES: usize = 512;

/// In a shorter block, the steps at its edges cost more than aligning saves.
const WORTH_ALIGNING: usize = 1 << 13;

/// The elements that a strand of a braid takes at a time.
const TURN: usize = 64;

impl<'a> Io<'a> {
    #[inline]
    pub fn new(
        count: usize,
        inputs: &[Input<'a>],
        noise: BlockNoise<'a>,
        output: Output<'a>,
    ) -> Self {
        let inputs = each!(index in [0, 1, 2] => inputs.get(index).copied().unwrap_or_default());
        Self { count, inputs, noise, output }
    }

    /// `count` elements from `start`.
    #[inline]
    fn part(&mut self, widths: Widths, start: usize, count: usize) -> Io<'_> {
        let inputs = each!(index in [0, 1, 2] => {
            let Input { bytes, ahead } = self.inputs[index];
            Input { bytes: &bytes[widths.inputs[index].bytes(start)..], ahead }
        });
        Io {
            count,
            inputs,
            noise: self.noise.skip(start),
            output: self.output.part(widths.output.bytes(start), widths.output.bytes(count)),
        }
    }
}

impl Kernel<'_> {
    /// Computes a block of any length.
    #[inline]
    pub fn run(&self, mut io: Io<'_>) {
        let (step, stores) = (self.isa.vector_bytes(), io.output.stores());
        // A line that is partly streamed costs more than it saves. A vector as wide as a line takes
        // two stores unless it is aligned.
        let aligns = stores == Stores::StreamedLines
            || stores == Stores::Cached && step == LINE && io.count >= WORTH_ALIGNING;
        if io.count & (step - 1) == 0 && !aligns {
            return (self.steps.run)(self, &mut io, Braid::NONE);
        }
        let widths = (self.steps.widths)(self);
        if io.count < step {
            let count = io.count;
            return self.padded(&mut io, widths, 0..count);
        }
        self.cover(io, widths, aligns);
    }

    /// Covers a block with whole steps. If it `aligns`, most start on the output's cache lines.
    fn cover(&self, mut io: Io<'_>, widths: Widths, aligns: bool) {
        let (step, streams) =
            (self.isa.vector_bytes(), io.output.stores() == Stores::StreamedLines);
        let (mut start, mut multiple) = (0, step);
        if aligns {
            let gap = io.output.bytes().as_ptr().addr().wrapping_neg() % LINE;
            start = widths.output.count(gap).min(io.count) & !(widths.grain() - 1);
            multiple = step.max(widths.output.count(LINE));
        }
        let end = start + ((io.count - start) & !(multiple - 1));
        for first in (0..start).step_by(step) {
            self.edge(&mut io, widths, first..start.min(first + step));
        }
        if streams && let Some(braid) = Braid::within(end - start, multiple.max(TURN)) {
            // The strands advance in turn, so each needs only a part of the prefetch distance.
            let mut part = io.part(widths, start, braid.len());
            part.inputs.iter_mut().for_each(|input| input.ahead /= 4);
            (self.steps.run)(self, &mut part, braid);
            start += braid.len();
        }
        if end > start {
            (self.steps.run)(self, &mut io.part(widths, start, end - start), Braid::NONE);
        }
        for first in (end..io.count).step_by(step) {
            let range = first..io.count.min(first + step);
            self.edge(&mut io, widths, range);
        }
    }

    /// Computes `range`, which is at most a step, by a whole step that overlaps its neighbour.
    fn edge(&self, io: &mut Io<'_>, widths: Widths, range: Range<usize>) {
        let step = self.isa.vector_bytes();
        let start = range.start.min(io.count - step);
        if start & (widths.grain() - 1) != 0 {
            return self.padded(io, widths, range);
        }
        if io.output.stores() == Stores::Cached {
            return (self.steps.run)(self, &mut io.part(widths, start, step), Braid::NONE);
        }
        let mut result = [0; STEP_BYTES];
        let mut part = Io { output: Output::cached(&mut result), ..io.part(widths, start, step) };
        (self.steps.run)(self, &mut part, Braid::NONE);
        let target = io.part(widths, range.start, range.len()).output.into_bytes();
        target.copy_from_slice(&result[widths.output.bytes(range.start - start)..][..target.len()]);
    }

    /// Computes `range`, which is at most a step, on padded copies of its inputs.
    fn padded(&self, io: &mut Io<'_>, widths: Widths, range: Range<usize>) {
        let Io { count, inputs, mut noise, output } = io.part(widths, range.start, range.len());
        // Only the first input can have 64-bit elements.
        let (mut first, [mut second, mut third]) = ([0; STEP_BYTES], [[0; STEP_BYTES / 2]; 2]);
        let (mut copies, mut stored) = ([Input::default(); INPUTS], [0; STEP_BYTES / 4]);
        for (index, copy) in [&mut first[..], &mut second, &mut third].into_iter().enumerate() {
            let width = widths.inputs[index];
            if width != Width::NONE {
                let len = width.bytes((count + width.grain() - 1) & !(width.grain() - 1));
                copy[..len].copy_from_slice(&inputs[index].bytes[..len]);
                copies[index] = Input::cached(copy);
            }
        }
        if let BlockNoise::Stored(bytes @ [_, ..]) = noise {
            stored[..2 * count].copy_from_slice(&bytes[..2 * count]);
            noise = BlockNoise::Stored(&stored);
        }
        let mut result = [0; STEP_BYTES];
        let (count, target) = (self.isa.vector_bytes(), output.into_bytes());
        let mut whole = Io { count, inputs: copies, noise, output: Output::cached(&mut result) };
        (self.steps.run)(self, &mut whole, Braid::NONE);
        target.copy_from_slice(&result[..target.len()]);
    }
}

impl Widths {
    /// Steps start at multiples of this.
    fn grain(self) -> usize {
        self.inputs.iter().fold(self.output.grain(), |grain, width| grain.max(width.grain()))
    }
}
