//! The rows with the largest dot products.
//!
//! A quick pass bounds every dot product. Only the rows that those bounds cannot rule out get their
//! exact scores, from `vecdot`.

mod best;
mod scan;
mod table;

use self::scan::Scan;
use self::table::Table;
use super::options::option_methods;
use super::{Dequantize, Options, Quantized};
use crate::dtype::DType;
use crate::error::{Result, ensure, error};
use crate::exec::cut;
use crate::view::{AsView, Tensor, View};

/// The `k` rows with the largest dot products with each query: their f32 scores and their i64
/// indices, best first. [`Search`] has options, and takes quantized rows.
///
/// ```
/// use narrowcast::View;
///
/// let rows = View::new(&[1i8, 0, 0, 5, 2, 2], [3, 2])?;
/// let (scores, indices) = narrowcast::search(&rows, &[1.0f32, 0.5], 2)?;
/// assert_eq!(scores.as_slice::<f32>()?, [3.0, 2.5]);
/// assert_eq!(indices.as_slice::<i64>()?, [2, 1]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
///
/// # Errors
///
/// Fails as [`Search::run`] does.
pub fn search(
    rows: &(impl AsView + ?Sized),
    queries: &(impl AsView + ?Sized),
    k: usize,
) -> Result<(Tensor, Tensor)> {
    Search::new(k).run(rows, queries)
}

/// [`search`] with options.
///
/// The scores are those of [`vecdot`](crate::vecdot). Of equal scores the lower index comes first,
/// and NaN comes last. The results have a row for each query, or one axis if the query is a vector.
/// Their last axis has `k` entries, or one for each row if there are fewer rows.
///
/// ```
/// use narrowcast::{Scheme, Search, View};
///
/// let rows = narrowcast::quantize(&View::new(&[1.0f32, 0.5, -4.0, 6.0], [2, 2])?, Scheme::Mxfp4)?;
/// let queries = View::new(&[2.0f32, 1.0, 0.0, 1.0], [2, 2])?;
/// let (scores, indices) = Search::new(1).threads(1).run_quantized(&rows, &queries)?;
/// assert_eq!(scores.as_slice::<f32>()?, [2.5, 6.0]);
/// assert_eq!(indices.as_slice::<i64>()?, [0, 1]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Search {
    options: Options,
    k: usize,
    dtype: DType,
}

impl Search {
    /// A search for `k` rows with the default options.
    pub fn new(k: usize) -> Self {
        Self { options: Options::default(), k, dtype: DType::F32 }
    }

    /// Sets the type of the scores: f32, which is the default, f64 or i64.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    option_methods!(execution);

    /// The scores and the indices of the best `rows` for one query, or for each row of a matrix.
    ///
    /// # Errors
    ///
    /// Fails in these cases:
    ///
    /// - `rows` is not a matrix, or has a type that f32 does not hold;
    /// - `queries` is not a vector or a matrix with as many columns as `rows`;
    /// - the type of the scores is not one of those that [`dtype`](Self::dtype) names;
    /// - there is too little memory for the results.
    pub fn run(
        &self,
        rows: &(impl AsView + ?Sized),
        queries: &(impl AsView + ?Sized),
    ) -> Result<(Tensor, Tensor)> {
        self.run_plain(rows.as_view(), queries.as_view())
    }

    /// As [`run`](Self::run), on the exact values that `rows` stand for.
    ///
    /// # Errors
    ///
    /// Fails as [`run`](Self::run) does, and for `int8-convrot`, whose codes are rotated.
    pub fn run_quantized(
        &self,
        rows: &Quantized,
        queries: &(impl AsView + ?Sized),
    ) -> Result<(Tensor, Tensor)> {
        self.run_codes(&rows.decoder(), rows.codes(), rows.scales(), queries)
    }

    /// As [`run_quantized`](Self::run_quantized), for codes and scales in your own buffers, such
    /// as a mapped file. `dequantize` gives their scheme and global scale.
    ///
    /// # Errors
    ///
    /// Fails as [`run`](Self::run) does, and if [`Dequantize::run`] would refuse the codes, the
    /// scales or the global scale.
    pub fn run_codes(
        &self,
        dequantize: &Dequantize,
        codes: &(impl AsView + ?Sized),
        scales: &(impl AsView + ?Sized),
        queries: &(impl AsView + ?Sized),
    ) -> Result<(Tensor, Tensor)> {
        self.run_scaled(dequantize, [codes.as_view(), scales.as_view()], queries.as_view())
    }

    fn run_plain(&self, rows: View<'_>, queries: View<'_>) -> Result<(Tensor, Tensor)> {
        let (dtype, columns) = (rows.dtype(), columns(rows.shape())?);
        ensure!(dtype.fits_f32(), Type, "search takes no rows of {dtype}; cast them to f32");
        self.find(&Table { codes: rows, scaled: None, columns }, queries)
    }

    fn run_scaled(
        &self,
        decoder: &Dequantize,
        [codes, scales]: [View<'_>; 2],
        queries: View<'_>,
    ) -> Result<(Tensor, Tensor)> {
        let columns = columns(&decoder.shape_of_rows(&codes, &scales)?)?;
        self.find(&Table { codes, scaled: Some((decoder, scales)), columns }, queries)
    }

    fn find(&self, table: &Table<'_>, queries: View<'_>) -> Result<(Tensor, Tensor)> {
        /// More queries would not stay in the cache.
        const BATCH: usize = 512;
        let (dtype, k) = (self.dtype, self.k.min(table.len()));
        let mut shape = self.check(table, &queries)?;
        let count = shape.iter().product::<usize>();
        shape.push(k);
        let mut scores = Tensor::zeros(dtype, &shape)?;
        let mut indices = Tensor::zeros(DType::I64, &shape)?;
        let own_scores = scores.as_bytes_mut().chunks_exact_mut(dtype.unit());
        let mut results = own_scores.zip(indices.as_slice_mut::<i64>()?);
        if k == 0 || table.columns == 0 {
            // Every score is 0.
            results.enumerate().for_each(|(place, (_, index))| *index = (place % k) as i64);
            return Ok((scores, indices));
        }
        let (execution, queries) =
            (self.options.execution, queries.broadcast([count, table.columns])?);
        for batch in cut(0..count, BATCH) {
            let scan =
                Scan { execution, table, queries: queries.clone().slice(0, batch, 1)?, k, dtype };
            for (found, (score, index)) in scan.run()?.iter().flatten().zip(&mut results) {
                score.copy_from_slice(&found.score[..score.len()]);
                *index = found.row as i64;
            }
        }
        Ok((scores, indices))
    }

    /// Gives the shape of `queries` without its last axis.
    fn check(&self, table: &Table<'_>, queries: &View<'_>) -> Result<Vec<usize>> {
        let (dtype, shape, columns) = (self.dtype, queries.shape(), table.columns);
        ensure!(
            shape.len() <= 2 && shape.last() == Some(&columns),
            Shape,
            "the rows have {columns} elements, so the queries need the shape [{columns}] or \
             [n, {columns}], not {shape:?}"
        );
        ensure!(
            matches!(dtype, DType::F32 | DType::F64 | DType::I64),
            Type,
            "search gives scores in f32, f64 or i64, not in {dtype}; choose one, or cast the queries"
        );
        Ok(shape[..shape.len() - 1].to_vec())
    }
}

fn columns(shape: &[usize]) -> Result<usize> {
    match *shape {
        [_, columns] => Ok(columns),
        _ => {
            Err(error!(Shape, "search needs a matrix of rows, not the shape {shape:?}; reshape it"))
        }
    }
}
