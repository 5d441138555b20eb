//! The loops that quantize a tensor.

use std::ops::Range;

use narrowcast_core::{Format, Mode};

use super::block::{Block, GROUPS, Quantizer, Space};
use super::scale::{self, Coder};
use super::search::search;
use super::tiling::{BLOCK, Tiling, cut};
use super::{Quantize, ScaleRule, Scheme};
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::{Dealer, in_order, leaves_cache, with_buffers, workers};
use crate::kernel::scaled::{self, PADDING};
use crate::ops::Options;
use crate::simd::{DefaultEnvironment, Isa, Output, PREFETCH};
use crate::view::{Sink, Source, Target, View, ViewMut};

pub(super) fn amax(options: &Options, view: &View<'_>) -> f32 {
    let (source, isa, mut amax) = (Source::row_major(view), options.isa, 0);
    let work = |task: Range<usize>| {
        let mut largest = [0];
        with_buffers([4 * BLOCK.min(task.len())], |[buffer]| {
            cut(task, BLOCK)
                .for_each(|block| raise(isa, &source, block, BLOCK, &mut largest, buffer));
        });
        largest[0]
    };
    let tasks = cut(0..view.len(), 1 << 18);
    in_order(workers(options.threads, view.len()), tasks, work, |largest| amax = largest.max(amax));
    magnitude(view.dtype(), amax)
}

fn raise(
    isa: Isa,
    source: &Source<'_>,
    block: Range<usize>,
    tile: usize,
    maxima: &mut [u32],
    buffer: &mut [u8],
) {
    let bytes = source.read(isa, block.start, block.len(), buffer);
    scaled::raise_to_finite_maxima(isa, source.dtype(), bytes, tile, maxima);
}

/// The value of a code, by integer steps, whatever the caller's floating-point settings.
fn magnitude(dtype: DType, code: u32) -> f32 {
    let value = dtype.format().map_or(0.0, |format| format.decode(code.into()));
    f32::from_bits(Format::F32.encode(value, Mode::DEFAULT) as u32)
}

pub(super) fn run(
    quantize: &Quantize,
    view: &View<'_>,
    codes: &mut ViewMut<'_>,
    scales: &mut ViewMut<'_>,
) -> Result<Option<f32>> {
    let Quantize { ref options, scheme, rule, scale_dtype, .. } = *quantize;
    let scale_dtype = scale_dtype.unwrap_or(DType::F32);
    let indices = options.indices(view.shape())?.map(|indices| indices.walk(view.shape()));
    let _environment = DefaultEnvironment::enter();
    let whole = if scheme.needs_amax() {
        quantize.amax.unwrap_or_else(|| amax(options, view))
    } else {
        0.0
    };
    let global = scheme.has_global_scale().then(|| scale::global(whole));
    let lone_scale = scale::fp8(whole, scale_dtype);
    if scheme == Scheme::Fp8Tensor || view.is_empty() && !scales.is_empty() {
        scales.copy_from(&View::scalar(&lone_scale).broadcast(scales.shape())?)?;
    }
    if view.is_empty() {
        return Ok(global);
    }
    let tiling = Tiling::new(scheme, view.shape());
    let coder = Coder::new(options.isa, scheme, global.unwrap_or(1.0));
    // While one piece is encoded, the next one arrives, whose scales are wanted first.
    let piece = match scheme {
        Scheme::Fp8Tensor => 0,
        Scheme::Fp8Channel | Scheme::Fp8Block => tiling.band().min(view.len()),
        _ => BLOCK,
    };
    let large = leaves_cache(view.len(), view.dtype().bits());
    let prefetch = if large { view.dtype().bytes(piece) + PREFETCH } else { 0 };
    let quantizer = &Quantizer::new(
        scheme,
        view.dtype(),
        options.rounding,
        coder,
        tiling.tile_columns,
        prefetch,
    );
    let source = &Source::row_major(view);
    let dealer = Dealer::new(&quantizer.encode.spec, indices.as_ref());
    let (mut codes, mut scales) = (Target::row_major(codes), Target::row_major(scales));
    let (mut codes, mut scales) = (codes.sink(), scales.sink());
    let tasks = tiling.tasks().map(|task| {
        let count = if scheme == Scheme::Fp8Tensor { 0 } else { tiling.scales(&task).len() };
        let bytes = scheme.element_dtype().bytes(task.len());
        (codes.split_off_front(bytes), scales.split_off_front(count), task)
    });
    let work = |(codes, scales, task): (Sink<'_>, Sink<'_>, Range<usize>)| {
        let block = BLOCK.min(task.len().next_multiple_of(PADDING));
        let lens = [4, 2, 1, 4, 4, 4, 8, 2].map(|width| width * block);
        with_buffers(lens, |[input, noise, output, targets, values, quotients, wide, scratch]| {
            let reader = Reader { source, dealer, input, noise };
            let space = Space { values, quotients, wide, scratch };
            let environment = DefaultEnvironment::enter();
            let writer = Writer { quantizer, environment, codes, scales, output, space };
            let mut worker = Worker { tiling, reader, writer };
            match scheme {
                Scheme::Fp8Tensor => worker.tensor(task, lone_scale),
                Scheme::Fp8Channel | Scheme::Fp8Block => worker.bands(task, scale_dtype),
                _ => worker.groups(task, rule, targets),
            }
        });
    };
    in_order(workers(options.threads, view.len()), tasks, work, drop);
    Ok(global)
}

struct Reader<'a> {
    source: &'a Source<'a>,
    dealer: Dealer<'a>,
    input: &'a mut [u8],
    noise: &'a mut [u8],
}

impl Reader<'_> {
    fn block(&mut self, quantizer: &Quantizer, range: &Range<usize>) -> Block<'_> {
        let (start, count) = (range.start, range.len());
        let noise = self.dealer.deal(start, count, self.noise);
        Block { count, input: self.source.read(quantizer.isa, start, count, self.input), noise }
    }
}

struct Writer<'a> {
    quantizer: &'a Quantizer,
    environment: DefaultEnvironment,
    codes: Sink<'a>,
    scales: Sink<'a>,
    output: &'a mut [u8],
    space: Space<'a>,
}

impl Writer<'_> {
    fn codes(&mut self, block: Block<'_>, scales: &[f32]) {
        let quantizer = self.quantizer;
        let bytes = quantizer.encode.spec.target.bytes(block.count);
        let fill = |output: Output<'_>| quantizer.run(block, scales, output, &mut self.space);
        self.codes.write(quantizer.isa, &self.environment, bytes, self.output, fill);
    }

    fn scales(&mut self, count: usize, fill: impl FnOnce(&mut [u8])) {
        self.scales.write(self.quantizer.isa, &self.environment, count, self.output, |output| {
            fill(output.into_bytes())
        });
    }
}

struct Worker<'a> {
    tiling: Tiling,
    reader: Reader<'a>,
    writer: Writer<'a>,
}

impl Worker<'_> {
    fn tensor(&mut self, task: Range<usize>, scale: f32) {
        for range in self.tiling.blocks(task) {
            self.writer.codes(self.reader.block(self.writer.quantizer, &range), &[scale]);
        }
    }

    /// Takes each row of tiles twice: for its scales, and for its codes.
    fn bands(&mut self, task: Range<usize>, scale_dtype: DType) {
        let (tiling, quantizer) = (self.tiling, self.writer.quantizer);
        let Reader { source, .. } = self.reader;
        let (mut scales, mut maxima) =
            (vec![0f32; tiling.scale_columns()], vec![0; tiling.scale_columns()]);
        for band in cut(task, tiling.band()) {
            let first = tiling.scales(&band).start;
            maxima.fill(0);
            for block in tiling.blocks(band.clone()) {
                let maxima = &mut maxima[tiling.scales(&block).start - first..];
                raise(quantizer.isa, source, block, quantizer.group, maxima, self.reader.input);
            }
            for (scale, &amax) in scales.iter_mut().zip(&maxima) {
                *scale = scale::fp8(magnitude(source.dtype(), amax), scale_dtype);
                self.writer.scales(1, |bytes| bytes.copy_from_slice(&scale.to_ne_bytes()));
            }
            for range in tiling.blocks(band) {
                let used = tiling.scales(&range);
                let scales = &scales[used.start - first..used.end - first];
                self.writer.codes(self.reader.block(quantizer, &range), scales);
            }
        }
    }

    /// Chooses the scales of small groups block by block.
    fn groups(&mut self, task: Range<usize>, rule: ScaleRule, targets: &mut [u8]) {
        let (quantizer, dtype) = (self.writer.quantizer, self.reader.source.dtype());
        let Quantizer { isa, coder, group, .. } = *quantizer;
        let (mut scales, mut codes) = ([0.0; GROUPS], [0; GROUPS]);
        for range in self.tiling.blocks(task) {
            let block = self.reader.block(quantizer, &range);
            let (count, padded) =
                (block.count.div_ceil(group), block.count.div_ceil(group).next_multiple_of(8));
            let (scales, codes) = (&mut scales[..padded], &mut codes[..padded]);
            scales[count - count % 8..].fill(0.0);
            if block.count.is_multiple_of(4 * group) {
                scaled::maxima(isa, dtype, block.input, group, scales);
            } else {
                let values = quantizer.values(block, self.writer.space.values);
                scaled::maxima(isa, DType::F32, values, group, scales);
            }
            coder.choose(rule, scales, codes);
            if rule == ScaleRule::Best {
                search(
                    quantizer,
                    block,
                    codes,
                    [targets, self.writer.output],
                    &mut self.writer.space,
                );
            }
            coder.decode(codes, scales);
            self.writer.scales(count, |bytes| {
                bytes.iter_mut().zip(&*codes).for_each(|(byte, &code)| *byte = code as u8)
            });
            self.writer.codes(block, scales);
        }
    }
}
