//! Searching, and the dot products that come from estimates, on data that tries their bounds.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use narrowcast::DType::{self, *};
use narrowcast::{
    Cast, Dequantize, ErrorKind, Isa, Overflow, Reduce, Rounding, Scheme, Search, Tensor, View,
};

use crate::levels::bell;
use crate::support::{Backend, Rng, ok, scaled, thinning};

/// Plain rows, or codes with their decoder and scales.
struct Rows(Tensor, Option<(Dequantize, Tensor)>);

impl Rows {
    fn plain(values: &Tensor, dtype: DType) -> Self {
        Self(ok(Cast::new().overflow(Overflow::Saturate).to_tensor(values, dtype)), None)
    }

    fn quantized(values: &Tensor, scheme: Scheme) -> Self {
        let (codes, scales, global) = ok(narrowcast::quantize(values, scheme)).into_parts();
        Self(codes, Some((decoder(scheme, global), scales)))
    }

    /// Any bytes, from a few rows that are repeated with small changes.
    fn of_any_bytes(rng: &mut Rng, scheme: Scheme, shape: [usize; 2]) -> Self {
        let [codes, scales] =
            [scheme.codes_layout(shape), scheme.scales_layout(shape)].map(|part| {
                let part = ok(part);
                let mut tensor = ok(Tensor::zeros(part.dtype(), part.shape()));
                let (period, bytes) =
                    (3 * tensor.as_bytes().len() / shape[0], tensor.as_bytes_mut());
                let ceiling = rng.pick(&[0x47, 0x7b, 0x100]);
                for at in 0..bytes.len() {
                    let is_new = at < period.max(1) || rng.one_in(200);
                    let sign = rng.pick(&[0, 0x80]);
                    bytes[at] = if is_new {
                        rng.below(ceiling) as u8 | sign
                    } else {
                        bytes[at - period.max(1)]
                    };
                }
                tensor
            });
        let global = scheme.has_global_scale().then(|| rng.pick(&[0.3, 1e-40, 3e38]));
        Self(codes, Some((decoder(scheme, global), scales)))
    }

    fn vecdot(&self, reduce: &Reduce, query: &View, dtype: DType) -> Tensor {
        let mut scores = ok(Tensor::zeros(dtype, [self.0.shape()[0]]));
        ok(match &self.1 {
            Some((decoder, scales)) => {
                reduce.vecdot_codes(decoder, &self.0, scales, query, &mut scores)
            }
            None => reduce.vecdot(&self.0, query, &mut scores),
        });
        scores
    }

    /// The scores of a query in f64, for which `vecdot` makes no estimates.
    fn exact(&self, reduce: &Reduce, query: &View, dtype: DType) -> Tensor {
        self.vecdot(reduce, &ok(Cast::new().to_tensor(query, F64)).view(), dtype)
    }

    fn search(&self, search: &Search, queries: &View) -> (Tensor, Tensor) {
        ok(match &self.1 {
            Some((decoder, scales)) => search.run_codes(decoder, &self.0, scales, queries),
            None => search.run(&self.0, queries),
        })
    }

    /// Compares every back end with a stable sort of all exact scores, for one query and for all.
    #[track_caller]
    fn check(&self, queries: &Tensor, k: usize, dtype: DType, name: &str) {
        let (mut scores, mut indices, size) = (Vec::new(), Vec::new(), dtype.bits() as usize / 8);
        for query in 0..queries.shape()[0] {
            let all = self.exact(&Reduce::new(), &ok(queries.view().select(0, query)), dtype);
            let mut ranked = Vec::from_iter(all.iter().enumerate());
            ranked
                .sort_by(|(_, a), (_, b)| b.partial_cmp(a).unwrap_or(a.is_nan().cmp(&b.is_nan())));
            for &(row, _) in ranked.iter().take(k) {
                scores.extend_from_slice(&all.as_bytes()[row * size..][..size]);
                indices.push(row as i64);
            }
        }
        for backend in Backend::all() {
            for queries in [queries.view(), ok(queries.view().select(0, 0))] {
                let search = Search::new(k).dtype(dtype);
                let found = backend.run(|isa| self.search(&search.isa(isa), &queries));
                let count = queries.len() / queries.shape().last().unwrap();
                let len = count * k.min(self.0.shape()[0]);
                assert_eq!(ok(found.1.as_slice::<i64>()), &indices[..len], "{name}, {backend}");
                assert_eq!(found.0.as_bytes(), &scores[..len * size], "{name}, {backend}");
            }
        }
    }
}

fn decoder(scheme: Scheme, global: Option<f32>) -> Dequantize {
    global.into_iter().fold(Dequantize::new(scheme), Dequantize::global_scale)
}

#[derive(Clone, Copy, Debug)]
enum Data {
    Ordinary,
    /// The rows differ in the last bits of a few elements, or not at all.
    NearTies,
    /// Each row has a size of its own, from subnormal to huge.
    Norms,
    /// Large parts of the rows cancel in every dot product.
    Cancelling,
    /// All terms are positive, and small ones follow large ones, so that roundings add up.
    Lopsided,
    Tiny,
    Huge,
    /// There are zeros, infinities and NaN.
    Special,
}

impl Data {
    const ALL: [Self; 8] = {
        use Data::*;
        [Ordinary, NearTies, Norms, Cancelling, Lopsided, Tiny, Huge, Special]
    };

    /// Rows and queries in f32.
    fn draw(self, rng: &mut Rng, [count, queries]: [usize; 2], columns: usize) -> [Tensor; 2] {
        let [mut rows, mut queries] = [count, queries].map(|count| bell(rng, count * columns));
        let first = rows[..columns].to_vec();
        for row in rows.chunks_mut(columns) {
            let size = 2f32.powi(rng.below(250) as i32 - 125);
            for (column, value) in row.iter_mut().enumerate() {
                *value = match self {
                    Self::Ordinary => *value,
                    Self::NearTies if rng.one_in(columns) => first[column] * (1.0 + *value / 8.0),
                    Self::NearTies => first[column],
                    Self::Norms => *value * size,
                    Self::Cancelling if column % 8 < 2 => first[column / 8 * 8] * 1e6,
                    Self::Cancelling => *value,
                    Self::Lopsided if column < 64 => 1.0,
                    Self::Lopsided => value.abs() * 2e-6,
                    Self::Tiny => *value * 1e-39,
                    Self::Huge => *value * 3e38,
                    Self::Special if size > 1e30 => 0.0,
                    Self::Special if !rng.one_in(4 * columns) => *value,
                    Self::Special => rng.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]),
                };
            }
        }
        for query in queries.chunks_mut(columns) {
            let size = match self {
                Self::Norms | Self::Tiny | Self::Huge => rng.pick(&[1.0, 1e-7, 1e-38, 1e3, 3e38]),
                Self::Special => rng.pick(&[1.0, 1.0, 1.0, -0.0]),
                _ => 1.0,
            };
            for column in 0..columns {
                query[column] = match self {
                    Self::Cancelling if column % 8 == 1 => -query[column - 1],
                    Self::Lopsided => query[column].abs() + 0.5,
                    Self::Special if rng.one_in(4 * columns) => f32::INFINITY,
                    _ => query[column] * size,
                };
            }
        }
        [rows, queries].map(|values| ok(Tensor::new(&values, [values.len() / columns, columns])))
    }
}

/// Calls `check` with rows of every type and scheme, each with several kinds of data, and 8 queries.
fn for_each_table(seed: u64, mut check: impl FnMut(&mut Rng, &Rows, &Tensor, &str)) {
    let mut rng = Rng::new(seed);
    let dtypes = [F32, Bf16, F16, E4M3, E5M2, E2M1Packed, I8, U8, I16];
    for (dtype, data) in rng.thinned(dtypes.into_iter().flat_map(|x| Data::ALL.map(|y| (x, y)))) {
        let columns = rng.pick(&[2, 30, 64, 130, 258]);
        let [mut values, queries] = data.draw(&mut rng, [300, 8], columns);
        if dtype.bits() <= 8 || dtype == I16 {
            ok(values.as_slice_mut::<f32>()).iter_mut().for_each(|value| *value *= 60.0);
        }
        check(&mut rng, &Rows::plain(&values, dtype), &queries, &format!("{dtype}, {data:?}"));
    }
    let only_read = ["int8-g32-zero", "e2m1-g16-factor", "e5m2-channel", "int4-g48", "e4m3-b4x32"];
    let schemes = Scheme::ALL.iter().copied().chain(only_read.map(|name| ok(name.parse())));
    for scheme in rng.thinned(schemes) {
        let fits = |&columns: &usize| scheme.codes_layout([1, columns]).is_ok();
        let columns = [70, 96, 192, 256].into_iter().find(fits).unwrap();
        for data in [Data::NearTies, rng.pick(&Data::ALL), rng.pick(&Data::ALL)] {
            let [values, queries] = data.draw(&mut rng, [150, 8], columns);
            let rows = match Scheme::ALL.contains(&scheme) && !rng.one_in(4) {
                true => Rows::quantized(&values, scheme),
                false => Rows::of_any_bytes(&mut rng, scheme, [150, columns]),
            };
            check(&mut rng, &rows, &queries, &format!("{scheme}, {data:?}"));
        }
    }
}

#[test]
fn the_best_rows_are_those_of_a_sort() {
    for_each_table(1, |rng, rows, queries, name| {
        rows.check(queries, rng.pick(&[1, 1, 3, 20]), rng.pick(&[F32, F32, F32, F64]), name);
    });
}

#[test]
fn estimates_change_no_dot_product() {
    for_each_table(2, |rng, rows, queries, name| {
        let query =
            ok(Cast::new().to_tensor(&ok(queries.view().select(0, 0)), rng.pick(&[F32, Bf16])));
        let modes = [Rounding::NearestEven, Rounding::Down, Rounding::Stochastic { seed: 3 }];
        let (reduce, dtype) =
            (Reduce::new().rounding(rng.pick(&modes)), rng.pick(&[F32, F32, Bf16]));
        let expected = rows.exact(&reduce, &query.view(), dtype);
        for backend in Backend::all() {
            let got =
                backend.run(|isa| rows.vecdot(&reduce.clone().isa(isa), &query.view(), dtype));
            let pairs = got.iter().zip(expected.iter());
            let wrong = pairs.enumerate().find(|(_, (a, b))| a.to_bits() != b.to_bits());
            assert_eq!(wrong, None, "{name}, {backend}, {reduce:?}");
        }
    });
}

/// The first row is the best, but every element of it is rounded down in 16 bits, and those of the
/// others up.
#[test]
fn roundings_that_all_go_one_way() {
    const COLUMNS: usize = 1024;
    let row = |large: f32, small: f32| [vec![large], vec![small; COLUMNS - 1]].concat();
    let values =
        [row(32_000.0, 0.45), row(31_999.0, 0.55).repeat(200), row(32_000.0, 0.45)].concat();
    let values = ok(Tensor::new(&values, [202, COLUMNS]));
    let queries = ok(Tensor::new(&row(200.0, 1.0).repeat(8), [8, COLUMNS]));
    Rows::plain(&values, F32).check(&queries, 2, F32, "one way");
}

#[test]
fn queries_beyond_f32_and_whole_scores() {
    let mut rng = Rng::new(3);
    for size in [1e-320, 1e-300, 1e300, 1.7e308] {
        let [values, queries] = Data::Norms.draw(&mut rng, [200, 8], 40);
        let queries =
            Vec::from_iter(bell(&mut rng, queries.len()).into_iter().map(|x| f64::from(x) * size));
        let queries = ok(Tensor::new(&queries, [8, 40]));
        for dtype in [F32, F64] {
            Rows::plain(&values, Bf16).check(&queries, 3, dtype, &format!("{size}"));
        }
    }
    let [values, queries] = Data::Ordinary.draw(&mut rng, [300, 8], 64);
    Rows::plain(&values, F32).check(&queries, 5, I64, "scores that are rounded to a few integers");
    // Neither f32 nor f64 tells these scores apart, and the last query's saturate.
    let rows = Vec::from_iter((0..200).flat_map(|row| [1, (row % 50) as i8, (row / 100) as i8]));
    let queries = ok(View::new(&[1 << 60, 1, 0, i64::MAX, 0, 1], [2, 3]));
    let (scores, indices) =
        ok(Search::new(2).dtype(I64).run(&ok(View::new(&rows, [200, 3])), &queries));
    assert_eq!(ok(scores.as_slice::<i64>()), [(1 << 60) + 49, (1 << 60) + 49, i64::MAX, i64::MAX]);
    assert_eq!(ok(indices.as_slice::<i64>()), [49, 99, 0, 1]);
}

#[test]
fn threads_batches_and_strides() {
    let (mut rng, count) = (Rng::new(4), 70_000 / thinning());
    let [values, queries] = Data::Ordinary.draw(&mut rng, [count, 8], 64);
    for rows in [Rows::quantized(&values, Scheme::Fp8Block), Rows::quantized(&values, Scheme::Q4_1)]
    {
        rows.check(&ok(ok(queries.view().slice(0, ..1, 1)).to_tensor()), 500, F32, "many rows");
        let [one, three] = [1, 3].map(|n| rows.search(&Search::new(9).threads(n), &queries.view()));
        assert_eq!((one.0.as_bytes(), one.1.as_bytes()), (three.0.as_bytes(), three.1.as_bytes()));
    }
    let [values, queries] = Data::Ordinary.draw(&mut rng, [90, scaled(600).max(40)], 20);
    Rows::plain(&values, F32).check(&queries, 2, F32, "many queries");
    let stored = ok(ok(values.view().transpose(0, 1)).to_tensor());
    let search = Search::new(4).isa(Isa::detect());
    let strided = ok(search.run(&ok(stored.view().transpose(0, 1)), &queries));
    assert_eq!(strided.1.as_bytes(), ok(search.run(&values, &queries)).1.as_bytes());
}

/// Queries are estimated together up to 2^16 columns.
#[test]
fn very_long_rows() {
    for columns in Rng::new(5).thinned([1 << 16, (1 << 16) + 1]) {
        let [values, queries] = Data::NearTies.draw(&mut Rng::new(5), [5, 8], columns);
        Rows::plain(&values, Bf16).check(&queries, 2, F32, "long rows");
    }
}

/// Every row is kept here, so all the work comes after the pass over the rows.
#[test]
fn the_exact_scores_can_be_interrupted() {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    let [values, queries] = Data::Ordinary.draw(&mut Rng::new(6), [1000, 3], 1100);
    let search = Search::new(1000).threads(1).interrupt_when(|| ASKED.fetch_add(1, Relaxed) > 0);
    assert_eq!(search.run(&values, &queries).unwrap_err().kind(), ErrorKind::Interrupted);
}

#[test]
fn the_corners() {
    let rows = ok(View::new(&[1.0, f32::NAN, f32::NEG_INFINITY, 1.0, -0.0, 0.0], [6, 1]));
    let (scores, indices) = ok(narrowcast::search(&rows, &[1f32], usize::MAX));
    assert_eq!(ok(indices.as_slice::<i64>()), [0, 3, 4, 5, 2, 1]);
    assert!(ok(scores.get([5])).is_nan());

    let empty = |shape: &[usize]| ok(Tensor::zeros(F32, shape));
    let shape = |rows: &[usize], queries: &[usize], k| {
        let (scores, indices) = narrowcast::search(&empty(rows), &empty(queries), k)?;
        assert_eq!(scores.shape(), indices.shape());
        narrowcast::Result::Ok(scores.shape().to_vec())
    };
    assert_eq!(ok(shape(&[5, 3], &[2, 3], 0)), [2, 0]);
    assert_eq!(ok(shape(&[0, 3], &[3], 4)), [0]);
    assert_eq!(ok(shape(&[5, 3], &[0, 3], 4)), [0, 4]);
    let (_, indices) = ok(narrowcast::search(&empty(&[5, 0]), &empty(&[2, 0]), 2));
    assert_eq!(ok(indices.as_slice::<i64>()), [0, 1, 0, 1]);
    for (rows, queries) in
        [(&[5, 3][..], &[4][..]), (&[5, 3], &[]), (&[5, 3], &[1, 1, 3]), (&[3], &[3])]
    {
        assert_eq!(shape(rows, queries, 1).unwrap_err().kind(), ErrorKind::Shape);
    }
    let wide = narrowcast::search(&ok(Tensor::zeros(F64, [2, 1])), &[1f32], 1);
    let typed = [Bf16, I32].map(|dtype| Search::new(1).dtype(dtype).run(&rows, &[1i8]));
    for refusal in typed.into_iter().chain([wide]) {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Type);
    }
}
