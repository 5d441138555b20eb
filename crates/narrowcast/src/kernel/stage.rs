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
    /// Whether the inputs come from memory, not from the cache.
    pub prefetch: bool,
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
    let step = K::STEP * dispatch!(spec.isa, simd => vector_bytes(simd));
    cover(io, K::WIDTHS, step, &|io| dispatch!(spec.isa, simd => steps(simd, kernel, io)));
}

#[inline(always)]
fn vector_bytes<S: Simd>(_: S) -> usize {
    S::u8s::LEN
}

#[inline(always)]
fn steps<S: Simd, K: Kernel>(simd: S, kernel: K, mut io: Io<'_>) {
    let step = K::STEP * S::u8s::LEN;
    let Widths { inputs: [a, b], noise, output } = K::WIDTHS;
    let [a, b, noise, output] = [a * step / 8, b * step / 8, noise * step / 8, output * step / 8];
    for index in 0..io.count / step {
        let inputs = [&io.inputs[0][index * a..][..a], &io.inputs[1][index * b..][..b]];
        if io.prefetch {
            prefetch_ahead(inputs[0]);
            prefetch_ahead(inputs[1]);
        }
        let noise = &io.noise[index * noise..][..noise];
        kernel.step(simd, inputs, noise, io.output.part(index * output, output));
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
        head = (gap * 8 / widths.output).min(io.count);
        multiple = step.max(LINE * 8 / widths.output);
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
    let mut result = [0; STEP_BYTES];
    let output = Output::cached(&mut result);
    let start = range.start.min(io.count.saturating_sub(step));
    let ([a, b], noise) = from(io, widths, start);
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
        steps(Io { count: step, inputs: [a, b], noise, output, prefetch: false });
    }
    let bytes = |count: usize| count * widths.output / 8;
    io.output.bytes[bytes(range.start)..bytes(range.end)]
        .copy_from_slice(&result[bytes(range.start - start)..bytes(range.end - start)]);
}
