//! What a kernel is, and the loop around it, with the edges of a block.

use fearless_simd::prelude::*;

use super::Spec;
use crate::dtype::DType;
use crate::simd::{LINE, Output, dispatch, prefetch_ahead};

/// The bits of noise for each element.
pub(super) const NOISE_BITS: usize = 16;

/// One block of work. An input that a kernel does not take is empty.
pub(crate) struct Io<'a> {
    pub count: usize,
    pub inputs: [&'a [u8]; 2],
    pub noise: &'a [u8],
    pub output: Output<'a>,
    /// How many bytes ahead to prefetch, or 0 for inputs that are in the cache.
    pub prefetch: usize,
}

/// The bits for each element of a kernel's two inputs, its noise and its output.
#[derive(Clone, Copy)]
pub(super) struct Widths {
    pub inputs: [usize; 2],
    pub noise: usize,
    pub output: usize,
}

impl Widths {
    pub const fn new(inputs: [usize; 2], stochastic: bool, output: usize) -> Self {
        Self { inputs, noise: if stochastic { NOISE_BITS } else { 0 }, output }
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
    let steps = |io: Io<'_>| dispatch!(spec.isa, simd => steps(simd, kernel, io));
    if io.count & (step - 1) == 0 && !io.output.streams() {
        return steps(io);
    }
    cover(io, K::WIDTHS, step, &steps);
}

#[cfg_attr(optimized, inline(always))]
fn steps<S: Simd, K: Kernel>(simd: S, kernel: K, mut io: Io<'_>) {
    const { assert!(K::WIDTHS.inputs[0] * K::STEP * S::u8s::LEN <= 8 * STEP_BYTES) };
    const { assert!(K::WIDTHS.output * K::STEP * S::u8s::LEN <= 8 * STEP_BYTES) };
    let bytes = |bits: usize| bits * K::STEP * S::u8s::LEN / 8;
    let Widths { inputs: [a, b], noise, output } = K::WIDTHS;
    // The first input stands in for one that is absent, so that all are cut to one count.
    let first = io.inputs[0].chunks_exact(bytes(a));
    let second = if b == 0 { first.clone() } else { io.inputs[1].chunks_exact(bytes(b)) };
    let noises = if noise == 0 { first.clone() } else { io.noise.chunks_exact(bytes(noise)) };
    let outputs = io.output.part(0, io.count * output / 8).chunks(bytes(output));
    for (((first, second), noise), output) in first.zip(second).zip(noises).zip(outputs) {
        prefetch_ahead(first, io.prefetch);
        prefetch_ahead(if b < 8 { &[] } else { second }, io.prefetch);
        kernel.step(simd, [first, if b == 0 { &[] } else { second }], noise, output);
    }
}

/// The bytes that one step of any kernel reads from an input or writes.
const STEP_BYTES: usize = 512;

/// Covers a block with whole steps. A streamed output is split at cache lines, because a line that
/// is partly streamed costs more than it saves.
fn cover(mut io: Io<'_>, widths: Widths, step: usize, steps: &dyn Fn(Io<'_>)) {
    let (mut head, mut multiple) = (0, step);
    if io.output.streams() {
        let gap = io.output.bytes.as_ptr().addr().wrapping_neg() % LINE;
        head = ((gap * 8) >> widths.output.ilog2()).min(io.count);
        multiple = step.max((LINE * 8) >> widths.output.ilog2());
    }
    // Packed data splits only between bytes.
    if widths.inputs[0] == 4 {
        head -= head % 2;
    }
    let body = (io.count - head) & !(multiple - 1);
    for start in (0..head).step_by(step) {
        edge(&mut io, widths, step, start..head.min(start + step), steps);
    }
    if body > 0 {
        let (inputs, noise) = from(&io, widths, head);
        let output = io.output.part(head * widths.output / 8, body * widths.output / 8);
        steps(Io { count: body, inputs, noise, output, prefetch: io.prefetch });
    }
    for start in (head + body..io.count).step_by(step) {
        let end = io.count.min(start + step);
        edge(&mut io, widths, step, start..end, steps);
    }
}

/// The inputs and the noise from element `start` on.
#[inline]
fn from<'a>(io: &Io<'a>, widths: Widths, start: usize) -> ([&'a [u8]; 2], &'a [u8]) {
    let skip = |bytes: &'a [u8], bits: usize| &bytes[start * bits / 8..];
    let [a, b] = io.inputs;
    ([skip(a, widths.inputs[0]), skip(b, widths.inputs[1])], skip(io.noise, widths.noise))
}

/// Computes at most a step: one that overlaps its neighbour, or a padded one if there is none.
fn edge(
    io: &mut Io<'_>,
    widths: Widths,
    step: usize,
    range: std::ops::Range<usize>,
    steps: &dyn Fn(Io<'_>),
) {
    let bytes = |count: usize| count * widths.output / 8;
    let start = range.start.min(io.count.saturating_sub(step));
    let ([a, b], noise) = from(io, widths, start);
    if io.count >= step && !io.output.streams() {
        let output = io.output.part(bytes(start), bytes(step));
        return steps(Io { count: step, inputs: [a, b], noise, output, prefetch: io.prefetch });
    }
    let mut result = [0; STEP_BYTES];
    let output = Output::cached(&mut result);
    if io.count >= step {
        steps(Io { count: step, inputs: [a, b], noise, output, prefetch: io.prefetch });
    } else {
        let mut padded = [[0; STEP_BYTES]; 3];
        let bits = [widths.inputs[0], widths.inputs[1], widths.noise];
        for ((padded, bytes), bits) in padded.iter_mut().zip([a, b, noise]).zip(bits) {
            let len = io.count * bits / 8;
            padded[..len].copy_from_slice(&bytes[..len]);
        }
        let [a, b, noise] = &padded;
        steps(Io { count: step, inputs: [a, b], noise, output, prefetch: 0 });
    }
    io.output.bytes[bytes(range.start)..bytes(range.end)]
        .copy_from_slice(&result[bytes(range.start - start)..bytes(range.end - start)]);
}
