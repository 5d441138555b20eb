//! What a kernel is, and the loop around it, with the edges of a block.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::Spec;
use super::noise::{Drawer, Draws, StepBuffer};
use crate::dtype::DType;
use crate::simd::{Braid, LINE, Output, dispatch, for_each_step, prefetch_ahead};

/// One block of work. An input that a kernel does not take is empty.
pub(crate) struct Io<'a> {
    pub count: usize,
    pub inputs: [&'a [u8]; 2],
    pub noise: Draws<'a>,
    pub output: Output<'a>,
    /// How many bytes ahead to prefetch, or 0 for inputs that are in the cache.
    pub prefetch: usize,
}

/// The bits for each element of a kernel's two inputs and of its output.
#[derive(Clone, Copy)]
pub(super) struct Widths {
    pub inputs: [usize; 2],
    pub stochastic: bool,
    pub output: usize,
}

impl Widths {
    pub const fn new(inputs: [usize; 2], stochastic: bool, output: usize) -> Self {
        Self { inputs, stochastic, output }
    }
}

/// A computation on whole vectors.
pub(super) trait Kernel: Copy {
    const WIDTHS: Widths;
    /// The elements of one step, in vectors of bytes.
    const STEP: usize = 1;

    fn new(source: DType, spec: &Spec) -> Self;

    fn step<S: Simd>(&self, simd: S, inputs: [&[u8]; 2], noise: &[u8], output: Output<'_>);
}

/// A kernel, ready to run on any number of elements.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub run: fn(DType, &Spec, Io<'_>),
    pub source: DType,
    pub output_bits: usize,
}

impl Stage {
    pub fn new<K: Kernel>(source: DType) -> Self {
        Self { run: run::<K>, source, output_bits: K::WIDTHS.output }
    }
}

fn run<K: Kernel>(source: DType, spec: &Spec, io: Io<'_>) {
    let kernel = K::new(source, spec);
    let step = K::STEP * spec.isa.vector_bytes();
    let steps = |io: Io<'_>, braid| dispatch!(spec.isa, simd => steps(simd, kernel, io, braid));
    if io.count & (step - 1) == 0 && !io.output.streams() {
        return steps(io, Braid::NONE);
    }
    cover(io, K::WIDTHS, step, &steps);
}

#[cfg_attr(optimized, inline(always))]
fn steps<S: Simd, K: Kernel>(simd: S, kernel: K, io: Io<'_>, braid: Braid) {
    const { assert!(K::WIDTHS.inputs[0] * K::STEP * S::u8s::LEN <= 8 * STEP_BYTES) };
    const { assert!(K::WIDTHS.output * K::STEP * S::u8s::LEN <= 8 * STEP_BYTES) };
    const { assert!(!K::WIDTHS.stochastic || K::STEP == 1) };
    let Widths { inputs: [a, b], stochastic, output } = K::WIDTHS;
    let Io { count, inputs, noise, output: target, prefetch } = io;
    let drawer = Drawer::new(simd, noise);
    let (step, mut buffer) = (K::STEP * S::u8s::LEN, StepBuffer::EMPTY);
    for_each_step(
        (inputs, target.streaming_from(S::u8s::LEN)),
        [a, b, output],
        [count, step],
        braid,
        #[cfg_attr(optimized, inline(always))]
        |at, inputs, output| {
            prefetch_ahead(inputs[0], prefetch);
            prefetch_ahead(if b < 8 { &[] } else { inputs[1] }, prefetch);
            let noise = if stochastic { drawer.step(at, &mut buffer) } else { &[] };
            kernel.step(simd, inputs, noise, output);
        },
    );
}

/// The bytes that one step of any kernel reads from an input or writes.
const STEP_BYTES: usize = 512;

/// A kernel's loop over whole steps.
type Steps<'a> = &'a dyn Fn(Io<'_>, Braid);

impl Io<'_> {
    /// `count` elements from `start`.
    #[inline]
    fn part(&mut self, widths: Widths, start: usize, count: usize) -> Io<'_> {
        Io {
            count,
            inputs: [0, 1].map(|input| &self.inputs[input][start * widths.inputs[input] / 8..]),
            noise: self.noise.skip(start),
            output: self.output.part(start * widths.output / 8, count * widths.output / 8),
            prefetch: self.prefetch,
        }
    }
}

/// Covers a block with whole steps. A streamed output is split at cache lines, because a line that
/// is partly streamed costs more than it saves.
fn cover(mut io: Io<'_>, widths: Widths, step: usize, steps: Steps<'_>) {
    let (mut head, mut multiple) = (0, step);
    if io.output.streams() {
        let gap = io.output.bytes().as_ptr().addr().wrapping_neg() % LINE;
        head = ((gap * 8) >> widths.output.ilog2()).min(io.count);
        multiple = step.max((LINE * 8) >> widths.output.ilog2());
    }
    // Packed data splits only between bytes.
    if widths.inputs[0] == 4 {
        head -= head % 2;
    }
    let end = head + ((io.count - head) & !(multiple - 1));
    for start in (0..head).step_by(step) {
        edge(&mut io, widths, step, start..head.min(start + step), steps);
    }
    if io.output.streams()
        && let Some(braid) = Braid::within(end - head, multiple.max(TURN))
    {
        // All strands together are as far ahead as one would be, and a little more.
        let prefetch = io.prefetch / 2;
        steps(Io { prefetch, ..io.part(widths, head, braid.len()) }, braid);
        head += braid.len();
    }
    if end > head {
        steps(io.part(widths, head, end - head), Braid::NONE);
    }
    for start in (end..io.count).step_by(step) {
        let end = io.count.min(start + step);
        edge(&mut io, widths, step, start..end, steps);
    }
}

/// The elements that a strand of a braid takes at a time.
const TURN: usize = 64;

/// Computes at most a step: one that overlaps its neighbour, or a padded one if there is none.
fn edge(io: &mut Io<'_>, widths: Widths, step: usize, range: Range<usize>, steps: Steps<'_>) {
    let bytes = |count: usize| count * widths.output / 8;
    let start = range.start.min(io.count.saturating_sub(step));
    if io.count >= step && !io.output.streams() {
        return steps(io.part(widths, start, step), Braid::NONE);
    }
    let mut result = [0; STEP_BYTES];
    let output = Output::cached(&mut result);
    if io.count >= step {
        steps(Io { output, ..io.part(widths, start, step) }, Braid::NONE);
    } else {
        let mut padded = [[0; STEP_BYTES]; 3];
        let pad = |padded: &mut [u8; STEP_BYTES], bytes: &[u8], bits: usize| {
            let len = io.count * bits / 8;
            padded[..len].copy_from_slice(&bytes[..len]);
        };
        let [a, b, stored] = &mut padded;
        pad(a, io.inputs[0], widths.inputs[0]);
        pad(b, io.inputs[1], widths.inputs[1]);
        let noise = match io.noise {
            Draws::Stored(bytes) if widths.stochastic => {
                pad(stored, bytes, 16);
                Draws::Stored(stored)
            }
            noise => noise,
        };
        steps(Io { count: step, inputs: [a, b], noise, output, prefetch: 0 }, Braid::NONE);
    }
    let result = &result[bytes(range.start - start)..bytes(range.end - start)];
    io.output.part(bytes(range.start), result.len()).into_bytes().copy_from_slice(result);
}
