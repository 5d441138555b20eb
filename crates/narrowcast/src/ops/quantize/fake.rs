//! Quantizing and decoding in one pass, block by block.

use super::Quantize;
use super::block_decoder::Decoding;
use super::encode::{Encoding, Whole};
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::{Block, Task, cut};
use crate::kernel::BlockNoise;
use crate::ops::Loss;
use crate::ops::measure::{Meter, WideBlock, add_up};
use crate::simd::{Input, Output};
use crate::view::{Sink, View, ViewMut};

fn decoding(quantize: &Quantize, view: &View<'_>, whole: &Whole, target: DType) -> Decoding {
    let (isa, definition) = (quantize.options.execution.isa, quantize.scheme.definition());
    Decoding::new(isa, definition, [definition.scales.dtype(), target], view.shape(), whole.global)
}

/// Calls `take` with each block, and what writes its decoded values.
fn round_trip(
    (encoding, decoding): (&Encoding<'_>, &Decoding),
    task: &mut Task<'_>,
    mut take: impl FnMut(Block<'_>, &mut dyn FnMut(Output<'_>)),
) {
    let stored = decoding.definition.codes;
    let codes = task.scratch.take(stored.bytes(task.longest()));
    let mut decoder = decoding.block_decoder(task.longest(), &mut task.scratch);
    encoding.run(task, |block, scales, encode| {
        let (range, codes) = (block.range.clone(), &mut codes[..stored.bytes(block.range.len())]);
        encode(Output::cached(codes));
        take(block, &mut |output| decoder.run(&range, Input::cached(codes), scales, output));
    });
}

pub(super) fn run(quantize: &Quantize, view: &View<'_>, output: &mut ViewMut<'_>) -> Result<()> {
    if view.is_empty() {
        return Ok(());
    }
    let whole = Whole::new(quantize, view)?;
    Encoding::with_job((quantize, &whole), view, true, |encoding, mut job| {
        let decoding = decoding(quantize, view, &whole, output.dtype());
        job.output(Sink::row_major(output), None).fold(
            |task| {
                round_trip(
                    (encoding, &decoding),
                    task,
                    |Block { outputs: [output, _], .. }, decode| decode(output),
                )
            },
            drop,
        )
    })
}

/// Compares `view` with its decoded values in f32.
pub(super) fn loss(quantize: &Quantize, view: &View<'_>) -> Result<Loss> {
    /// The elements that are compared at a time.
    const PIECE: usize = 256;
    if view.is_empty() {
        return Ok(Loss::default());
    }
    let (whole, source) = (Whole::new(quantize, view)?, view.dtype());
    let meter = Meter::new(quantize.options.execution.isa, [source, DType::F32], None);
    Encoding::with_job((quantize, &whole), view, true, |encoding, mut job| {
        let decoding = decoding(quantize, view, &whole, DType::F32);
        add_up(&mut job, |task| {
            let values = task.scratch.take(DType::F32.bytes(task.longest()));
            let (mut wide, mut total) = (WideBlock::new(PIECE, &mut task.scratch), Loss::default());
            round_trip(
                (encoding, &decoding),
                task,
                |Block { range, inputs: [input, ..], .. }, decode| {
                    decode(Output::cached(&mut values[..DType::F32.bytes(range.len())]));
                    for piece in cut(0..range.len(), PIECE) {
                        let pair =
                            [(input.bytes, source), (values, DType::F32)].map(|(bytes, dtype)| {
                                Input::cached(
                                    &bytes[dtype.bytes(piece.start)..dtype.bytes(piece.end)],
                                )
                            });
                        total = total.merge(meter.block(
                            piece.len(),
                            pair,
                            BlockNoise::NONE,
                            &mut wide,
                        ));
                    }
                },
            );
            total
        })
    })
}
