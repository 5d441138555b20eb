//! The rows with the largest dot products.

use narrowcast::{AsViewMut, DType, Search, Tensor};

use crate::elementwise::read;
use crate::options::{Options, configured};
use crate::quantize::Quantized;
use crate::status::{Error, Result, Status, guard};
use crate::view::{Array, View, read_shape};

/// A search for as many of `rows` as the outputs have room for, if those suit `queries`.
fn search_for(
    rows: &[usize],
    queries: &Array,
    outputs: [&Array; 2],
    options: Options,
) -> Result<Search> {
    let [scores, indices] = outputs.map(Array::foreign);
    if scores.overlaps(&indices) {
        return Err(Error::argument(
            "the scores and the indices overlap; give each its own memory",
        ));
    }
    let [scores, indices] = outputs.map(|x| Result::Ok(x.output()?.as_view_mut().layout().clone()));
    let (scores, indices, mut shape) =
        (scores?, indices?, queries.foreign().element_shape().to_vec());
    if indices.dtype() != DType::I64 {
        return Err(Error(Status::Type, format!("the indices are i64, not {}", indices.dtype())));
    }
    let k = scores.shape().last().copied().unwrap_or(0);
    shape.pop();
    shape.push(k);
    if let Some(given) = [scores.shape(), indices.shape()].into_iter().find(|&own| own != shape) {
        let cause = format!("the scores and the indices need the shape {shape:?}, not {given:?}");
        return Err(Error(Status::Shape, cause));
    }
    if let Some(count) = rows.first().filter(|&&count| k > count) {
        return Err(Error(
            Status::Shape,
            format!("there are {count} rows; ask for no more, not {k}"),
        ));
    }
    Ok(configured!(Search::new(k).dtype(scores.dtype()), options))
}

fn store((scores, indices): (Tensor, Tensor), outputs: [&Array; 2]) -> Result<()> {
    for (found, output) in [scores, indices].iter().zip(outputs) {
        output.output()?.as_view_mut().copy_from(found)?;
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_search(
    rows: *const View,
    queries: *const View,
    scores: *const View,
    indices: *const View,
    options: *const Options,
) -> Status {
    guard(|| {
        read!(rows, queries, scores, indices; options);
        let search =
            search_for(&rows.foreign().element_shape(), &queries, [&scores, &indices], options)?;
        let found = search.run(&rows.input(false)?, &queries.input(false)?)?;
        store(found, [&scores, &indices])
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_search_quantized(
    rows: *const Quantized,
    shape: *const i64,
    queries: *const View,
    scores: *const View,
    indices: *const View,
    options: *const Options,
) -> Status {
    guard(|| {
        read!(queries, scores, indices; options);
        // SAFETY: the caller's pointers are valid, and `shape` has two lengths.
        let ((buffers, scheme), shape) =
            unsafe { (Quantized::read(rows)?, read_shape(2, shape, "rows")?) };
        // SAFETY: as above.
        let ([codes, scales], decoder) =
            (unsafe { buffers.parts(scheme, &shape) }?, buffers.decoder(scheme)?);
        let search = search_for(&shape, &queries, [&scores, &indices], options)?;
        let queries = queries.input(false)?;
        let found =
            search.run_codes(&decoder, &codes.input(false)?, &scales.input(false)?, &queries)?;
        store(found, [&scores, &indices])
    })
}
