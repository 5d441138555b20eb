//! The rows with the largest dot products.

use narrowcast::{AsViewMut, Search, Tensor};

use crate::elementwise::read;
use crate::options::{Options, configured};
use crate::quantize::Quantized;
use crate::status::{Error, Result, Status, guard};
use crate::view::{Array, View, read_shape};

/// A search for as many rows as `scores` has room for.
fn search_for(scores: &Array, options: Options) -> Result<Search> {
    let output = scores.output()?.as_view_mut().layout().clone();
    let k = output.shape().last().copied().unwrap_or(0);
    Ok(configured!(Search::new(k).dtype(output.dtype()), options))
}

fn store((scores, indices): (Tensor, Tensor), targets: [&Array; 2]) -> Result<()> {
    if targets[0].foreign().overlaps(&targets[1].foreign()) {
        return Err(Error::argument(
            "the scores and the indices overlap; give each its own memory",
        ));
    }
    let pairs = [(&scores, "scores", targets[0]), (&indices, "indices", targets[1])];
    for (found, name, target) in pairs {
        let (dtype, shape) = (found.dtype(), found.shape());
        let given = target.output()?.as_view_mut().layout().clone();
        if given.dtype() != dtype {
            return Err(Error(
                Status::Type,
                format!("the {name} are {dtype}, not {}", given.dtype()),
            ));
        }
        if given.shape() != shape {
            let given = given.shape();
            let cause = format!("the {name} need the shape {shape:?}, not {given:?}");
            return Err(Error(Status::Shape, cause + "; ask for no more rows than there are"));
        }
    }
    for (found, _, target) in pairs {
        target.output()?.as_view_mut().copy_from(found)?;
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
        let found =
            search_for(&scores, options)?.run(&rows.input(false)?, &queries.input(false)?)?;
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
        let ([codes, scales], decoder) = unsafe {
            let (buffers, scheme) = Quantized::read(rows)?;
            (buffers.parts(scheme, &read_shape(2, shape, "rows")?)?, buffers.decoder(scheme)?)
        };
        let (search, queries) = (search_for(&scores, options)?, queries.input(false)?);
        let found =
            search.run_codes(&decoder, &codes.input(false)?, &scales.input(false)?, &queries)?;
        store(found, [&scores, &indices])
    })
}
