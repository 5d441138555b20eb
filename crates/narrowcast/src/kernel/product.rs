//! A matrix times a batch of vectors in f32, for the probe of `narrowcast-files`.
//!
//! Each lane has a vector of the batch, and adds its products one after the other with fused
//! multiply-adds. So the sums have the same bits at every vector width.

use fearless_simd::prelude::*;

use crate::simd::{DefaultEnvironment, Isa, dispatch, each};

/// The vectors of a batch. A pair of the widest registers divides it.
pub const BATCH: usize = 96;

/// One component of each vector of a batch.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub struct Batch(pub [f32; BATCH]);

/// A row-major matrix, or its transpose.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    /// The rows as they are stored.
    pub values: &'a [f32],
    /// The distance from one of those to the next.
    pub pitch: usize,
    /// Whether they are the matrix's columns.
    pub is_transposed: bool,
}

/// With two vectors each, the sums of this many rows fill the registers of AVX2.
const ROWS: usize = 6;

/// The inputs that are used for all rows before the next, so that they stay in the cache.
const DEPTH: usize = 256;

/// Adds `matrix` times `inputs` to `outputs`. It has a row for each output and a column for each input.
pub fn add_products(isa: Isa, matrix: Matrix<'_>, inputs: &[Batch], outputs: &mut [Batch]) {
    let _environment = DefaultEnvironment::enter();
    dispatch!(isa, simd => add_all(simd, matrix, inputs, outputs));
}

macro_rules! each_row {
    ($index:ident => $body:expr) => { each!($index in [0, 1, 2, 3, 4, 5] => $body) };
}

#[cfg_attr(optimized, inline(always))]
fn add_all<S: Simd>(simd: S, matrix: Matrix<'_>, inputs: &[Batch], outputs: &mut [Batch]) {
    let Matrix { values, pitch, is_transposed } = matrix;
    let mut staged = [[0.0; ROWS]; DEPTH];
    for (first, inputs) in (0..).step_by(DEPTH).zip(inputs.chunks(DEPTH)) {
        for (row, outputs) in (0..).step_by(ROWS).zip(outputs.chunks_mut(ROWS)) {
            // Where rows are missing, the last stands in, and its sums are dropped.
            let rows = each_row!(i => row + i.min(outputs.len() - 1));
            if !is_transposed {
                let rows = each_row!(i => &values[rows[i] * pitch + first..][..inputs.len()]);
                add_rows(
                    simd,
                    #[inline(always)]
                    |column, row| rows[row][column],
                    inputs,
                    outputs,
                );
                continue;
            }
            let staged = &mut staged[..inputs.len()];
            for (column, staged) in staged.iter_mut().enumerate() {
                let stored = &values[(first + column) * pitch..];
                *staged = match stored[row..].first_chunk() {
                    Some(&run) => run,
                    None => each_row!(i => stored[rows[i]]),
                };
            }
            add_rows(
                simd,
                #[inline(always)]
                |column, row| staged[column][row],
                inputs,
                outputs,
            );
        }
    }
}

/// Adds to up to `ROWS` outputs. `entry` gives the matrix's for a column and one of those rows.
#[cfg_attr(optimized, inline(always))]
fn add_rows<S: Simd>(
    simd: S,
    entry: impl Fn(usize, usize) -> f32,
    inputs: &[Batch],
    outputs: &mut [Batch],
) {
    let (lanes, last) = (S::f32s::LEN, outputs.len() - 1);
    for strip in 0..BATCH / (2 * lanes) {
        macro_rules! load {
            ($batch:expr) => {
                each!(j in 2 => S::f32s::from_slice(simd, &$batch.0[(2 * strip + j) * lanes..][..lanes]))
            };
        }
        let mut sums = each_row!(i => load!(outputs[i.min(last)]));
        for (column, input) in inputs.iter().enumerate() {
            let input = load!(input);
            sums = each_row!(i => {
                let weight = S::f32s::splat(simd, entry(column, i));
                each!(j in 2 => weight.mul_add_precise(input[j], sums[i][j]))
            });
        }
        each_row!(i => if let Some(output) = outputs.get_mut(i) {
            each!(j in 2 => sums[i][j].store_slice(&mut output.0[(2 * strip + j) * lanes..][..lanes]));
        });
    }
}
