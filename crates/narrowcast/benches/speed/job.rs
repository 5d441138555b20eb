//! Things to time, each with its own data.

use std::hint::black_box;

use narrowcast::{
    Cast, DType, Dequantize, Fma, Function, Isa, Math, Multiply, Quantize, Reduce, Rounding,
    ScaleRule, Scheme, Search, Tensor, ViewMut,
};

const PAGE: usize = 4096;

pub struct Job {
    pub len: usize,
    pub run: Box<dyn FnMut()>,
}

pub fn job(len: usize, run: impl FnMut() + 'static) -> Job {
    Job { len, run: Box::new(run) }
}

pub fn isa() -> Isa {
    Isa::from_env().unwrap()
}

/// Bell-shaped floats with a deviation of 1, or integers of up to a million, wrapped.
pub fn data(dtype: DType, shape: &[usize]) -> Tensor {
    let mut state = 1u64;
    let mut next = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 11) as f64 / (1u64 << 53) as f64 - 0.5
    };
    let scale = if dtype.is_float() { 2.0 } else { 1e6 };
    let mut values: Vec<f64> = (0..1 << 18).map(|_| (next() + next() + next()) * scale).collect();
    if dtype == DType::E8M0 {
        values.iter_mut().for_each(|value| *value = value.abs());
    }
    let overflow =
        if dtype.is_float() { narrowcast::Overflow::Saturate } else { narrowcast::Overflow::Wrap };
    let pattern = Cast::new().overflow(overflow).to_tensor(&values, dtype).unwrap();
    let mut tensor = Tensor::zeros(dtype, shape).unwrap();
    for piece in tensor.as_bytes_mut().chunks_mut(pattern.as_bytes().len()) {
        piece.copy_from_slice(&pattern.as_bytes()[..piece.len()]);
    }
    tensor
}

/// The same values, moved by `places`, for an operand that differs from its neighbour.
fn shifted(dtype: DType, places: usize, shape: &[usize]) -> Tensor {
    let mut tensor = data(dtype, shape);
    tensor.as_bytes_mut().rotate_left(places * dtype.bits() as usize / 8);
    tensor
}

/// The bytes of the copy that large jobs are compared with. The C library streams one this large.
pub const COPY_BYTES: usize = 256 << 20;

/// A copy of `COPY_BYTES`, counted as the elements of `dtypes` that would move as many bytes.
pub fn copy(dtypes: &[DType]) -> Job {
    let bits: usize = dtypes.iter().map(|dtype| dtype.bits() as usize).sum();
    // Aligned to a page: at some distances between its buffers, a copy is many times slower.
    let mut memory = vec![1u8; 2 * COPY_BYTES + PAGE];
    job(16 * COPY_BYTES / bits, move || {
        let start = memory.as_ptr().align_offset(PAGE);
        let both = black_box(&mut memory[start..][..2 * COPY_BYTES]);
        let (source, target) = both.split_at_mut(COPY_BYTES);
        target.copy_from_slice(source);
    })
}

fn caster(rounding: Rounding) -> Cast {
    Cast::new().rounding(rounding).threads(1).isa(isa())
}

pub fn cast(from: DType, to: DType, rounding: Rounding, len: usize) -> Job {
    let (source, mut target, cast) = (data(from, &[len]), data(to, &[len]), caster(rounding));
    job(len, move || cast.run(&source, &mut target).unwrap())
}

pub fn measure(from: DType, to: DType, len: usize) -> Job {
    let (source, mut target) = (data(from, &[len]), data(to, &[len]));
    let cast = caster(Rounding::NearestEven);
    job(len, move || _ = black_box(cast.measure(&source, &mut target).unwrap()))
}

pub fn transposed(from: DType, to: DType, [rows, columns]: [usize; 2]) -> Job {
    let (source, mut target) = (data(from, &[rows, columns]), data(to, &[columns, rows]));
    let cast = caster(Rounding::NearestEven);
    job(rows * columns, move || {
        cast.run(&source.view().transpose(0, 1).unwrap(), &mut target).unwrap()
    })
}

pub fn multiply(dtype: DType, scale: f32, len: usize) -> Job {
    let [a, b, mut target] = [(); 3].map(|()| data(dtype, &[len]));
    let multiply = Multiply::new().scale(scale).threads(1).isa(isa());
    job(len, move || multiply.run(&a, &b, &mut target).unwrap())
}

/// `a * b + c` into the type of `c`. Without a type, `b` is a number.
pub fn fma((a, b, c): (DType, Option<DType>, DType), rounding: Rounding, len: usize) -> Job {
    let b = b.map_or_else(|| Tensor::new(&[-0.003f32], []).unwrap(), |b| shifted(b, 1, &[len]));
    let (a, c, mut target) = (data(a, &[len]), shifted(c, 2, &[len]), data(c, &[len]));
    let fma = Fma::new().rounding(rounding).threads(1).isa(isa());
    job(len, move || fma.run(&a, &b, &c, &mut target).unwrap())
}

/// A u8 image with three channels, normalised to planes of f16.
pub fn normalise(pixels: usize) -> Job {
    let (image, mut planes) = (data(DType::U8, &[pixels, 3]), data(DType::F16, &[3, pixels]));
    let [factors, offsets] = [[0.0171f32, 0.0175, 0.0174], [-2.118, -2.036, -1.804]]
        .map(|channels| Tensor::new(&channels, [3, 1]).unwrap());
    let fma = Fma::new().threads(1).isa(isa());
    job(3 * pixels, move || {
        fma.run(&image.view().transpose(0, 1).unwrap(), &factors, &offsets, &mut planes).unwrap()
    })
}

pub fn math(function: Function, dtype: DType, len: usize) -> Job {
    let (source, mut target) = (data(dtype, &[len]), data(dtype, &[len]));
    let math = Math::new(function).threads(1).isa(isa());
    job(len, move || math.run(&source, &mut target).unwrap())
}

pub fn quantize(
    from: DType,
    (scheme, rule, mode): (Scheme, ScaleRule, Rounding),
    shape: [usize; 2],
) -> Job {
    let source = data(from, &shape);
    let quantize = Quantize::new(scheme).scale_rule(rule).rounding(mode).threads(1).isa(isa());
    let quantized = quantize.to_quantized(&source).unwrap();
    let (mut codes, mut scales) = (quantized.codes().clone(), quantized.scales().clone());
    job(source.len(), move || _ = quantize.run(&source, &mut codes, &mut scales).unwrap())
}

pub fn fake_quantize(scheme: Scheme, shape: [usize; 2]) -> Job {
    let (source, mut target) = (data(DType::Bf16, &shape), data(DType::Bf16, &shape));
    let quantize = Quantize::new(scheme).threads(1).isa(isa());
    job(source.len(), move || quantize.fake_quantize(&source, &mut target).unwrap())
}

/// The sums of a matrix along `axis`, or its dot products with an array of the shape `other`.
pub fn sums(dtype: DType, shape: [usize; 2], axis: usize, other: Option<&[usize]>) -> Job {
    let (a, b) = (data(dtype, &shape), other.map(|shape| shifted(dtype, 1, shape)));
    let mut target = data(DType::F32, &[shape[1 - axis]]);
    let reduce = Reduce::new().axes([axis as isize - 2]).threads(1).isa(isa());
    job(a.len(), move || match &b {
        Some(b) => reduce.vecdot(&a, b, &mut target).unwrap(),
        None => reduce.sum(&a, &mut target).unwrap(),
    })
}

/// The best 10 quantized rows for some queries, or without queries all scores for one.
pub fn search(scheme: Scheme, shape: [usize; 2], queries: Option<usize>) -> Job {
    // `data` repeats, and a search takes longer among equal rows.
    let mut values = data(DType::F32, &shape);
    let rows = values.as_slice_mut::<f32>().unwrap().chunks_mut(shape[1]);
    rows.enumerate().for_each(|(index, row)| row.rotate_left(index / 2048));
    let rows = narrowcast::quantize(&values, scheme).unwrap();
    let (vectors, mut scores) =
        (shifted(DType::F32, 1, &[queries.unwrap_or(1), shape[1]]), vec![0f32; shape[0]]);
    let (search, reduce) =
        (Search::new(10).threads(1).isa(isa()), Reduce::new().threads(1).isa(isa()));
    job(values.len(), move || match queries {
        Some(_) => _ = black_box(search.run_quantized(&rows, &vectors).unwrap()),
        None => reduce.vecdot_quantized(&rows, &vectors, &mut scores).unwrap(),
    })
}

pub fn dequantize(scheme: Scheme, to: DType, shape: [usize; 2]) -> Job {
    let mut target = data(to, &shape);
    let quantized = narrowcast::quantize(&target, scheme).unwrap();
    let dequantize = Dequantize::new(scheme).threads(1).isa(isa());
    let dequantize =
        quantized.global_scale().into_iter().fold(dequantize, Dequantize::global_scale);
    job(target.len(), move || {
        dequantize.run(quantized.codes(), quantized.scales(), &mut target).unwrap()
    })
}

/// `bf16 * 0.3`, which takes the general kernel in f32 lanes.
pub fn times_number(len: usize) -> Job {
    let (source, mut target) = (data(DType::Bf16, &[len]), data(DType::Bf16, &[len]));
    let multiply = Multiply::new().threads(1).isa(isa());
    job(len, move || multiply.run(&source, &0.3f32, &mut target).unwrap())
}

/// A peer's conversion of a slice, where `from` and `to` carry its values from and to ours.
pub fn peer<A: 'static, B: Clone + 'static>(
    from: fn(f32) -> A,
    zero: B,
    len: usize,
    convert: fn(&[A], &mut [B]),
) -> Job {
    let source: Vec<A> = data(DType::F32, &[len]).iter().map(|value| from(value as f32)).collect();
    let mut target = vec![zero; len];
    job(len, move || convert(&source, black_box(&mut target)))
}

const SIDE: usize = 256;

/// Reads and writes each element of a matrix by its indices.
pub fn get_and_set(dtype: DType) -> Job {
    fn visit(matrix: &mut ViewMut<'_>, [rows, columns]: [usize; 2]) -> narrowcast::Result<()> {
        for row in 0..rows {
            for column in 0..columns {
                matrix.set([row, column], 1.0 - matrix.get([row, column])?)?;
            }
        }
        Ok(())
    }
    let mut matrix = data(dtype, &[SIDE, SIDE]);
    job(SIDE * SIDE, move || {
        visit(black_box(&mut matrix.view_mut()), black_box([SIDE; 2])).unwrap()
    })
}

/// The same loop on ndarray.
pub fn ndarray_get_and_set<T: Copy + 'static>(
    from: impl Fn(f32) -> T + 'static,
    to: impl Fn(T) -> f32 + 'static,
) -> Job {
    let values = data(DType::F32, &[SIDE * SIDE]).iter().map(|value| from(value as f32)).collect();
    let mut matrix = ndarray::Array2::from_shape_vec([SIDE, SIDE], values).unwrap();
    job(SIDE * SIDE, move || {
        let (matrix, [rows, columns]) = (black_box(&mut matrix), black_box([SIDE; 2]));
        for row in 0..rows {
            for column in 0..columns {
                matrix[[row, column]] = from(1.0 - to(matrix[[row, column]]));
            }
        }
    })
}
