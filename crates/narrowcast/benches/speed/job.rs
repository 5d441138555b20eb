//! Things to time, each with its own data.

use std::hint::black_box;

use narrowcast::{
    Cast, DType, Dequantize, Function, Isa, Math, Multiply, Quantize, Rounding, ScaleRule, Scheme,
    Tensor, ViewMut,
};

const PAGE: usize = 4096;

pub struct Job {
    pub len: usize,
    pub run: Box<dyn FnMut()>,
}

pub fn job(len: usize, run: impl FnMut() + 'static) -> Job {
    Job { len, run: Box::new(run) }
}

fn isa() -> Isa {
    Isa::from_env().unwrap()
}

/// Bell-shaped floats with a deviation of 1, or integers with random bits.
pub fn data(dtype: DType, shape: &[usize]) -> Tensor {
    let mut state = 1u64;
    let mut next = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 40) as f32 / (1 << 24) as f32 - 0.5
    };
    let scale = if dtype.is_float() { 2.0 } else { 1e6 };
    let values: Vec<f32> = (0..1 << 18).map(|_| (next() + next() + next()) * scale).collect();
    let overflow =
        if dtype.is_float() { narrowcast::Overflow::Saturate } else { narrowcast::Overflow::Wrap };
    let pattern = Cast::new().overflow(overflow).to_tensor(&values, dtype).unwrap();
    let mut tensor = Tensor::zeros(dtype, shape).unwrap();
    for piece in tensor.as_bytes_mut().chunks_mut(pattern.as_bytes().len()) {
        piece.copy_from_slice(&pattern.as_bytes()[..piece.len()]);
    }
    tensor
}

/// A copy that reads and writes as many bytes as `len` elements of each of `dtypes` have.
pub fn copy(dtypes: &[DType], len: usize) -> Job {
    let bytes = dtypes.iter().map(|dtype| dtype.byte_len(len).unwrap()).sum::<usize>() / 2;
    // Aligned to a page: at some distances between its buffers, a copy is many times slower.
    let mut memory = vec![1u8; 2 * bytes + PAGE];
    job(len, move || {
        let start = memory.as_ptr().align_offset(PAGE);
        let (source, target) = black_box(&mut memory[start..][..2 * bytes]).split_at_mut(bytes);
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

/// Rows of `columns` elements that lie `pitch` apart. The second operand has `b_shape` instead,
/// if that is given.
pub fn multiply(
    dtype: DType,
    scale: f32,
    [rows, columns, pitch]: [usize; 3],
    b_shape: Option<[usize; 2]>,
) -> Job {
    let (a, mut target) = (data(dtype, &[rows, pitch]), data(dtype, &[rows, pitch]));
    let b = data(dtype, &b_shape.unwrap_or([rows, pitch]));
    let multiply = Multiply::new().scale(scale).threads(1).isa(isa());
    job(rows * columns, move || {
        let a = a.view().slice(1, ..columns, 1).unwrap();
        let b = b.view().slice(1, ..columns.min(b.shape()[1]), 1).unwrap();
        multiply.run(&a, &b, &mut target.view_mut().slice(1, ..columns, 1).unwrap()).unwrap();
    })
}

pub fn math(function: Function, dtype: DType, len: usize) -> Job {
    let (source, mut target) = (data(dtype, &[len]), data(dtype, &[len]));
    let math = Math::new(function).threads(1).isa(isa());
    job(len, move || math.run(&source, &mut target).unwrap())
}

pub fn quantize(from: DType, scheme: Scheme, rule: ScaleRule, shape: [usize; 2]) -> Job {
    let source = data(from, &shape);
    let quantize = Quantize::new(scheme).scale_rule(rule).threads(1).isa(isa());
    let quantized = quantize.to_quantized(&source).unwrap();
    let (mut codes, mut scales) = (quantized.codes().clone(), quantized.scales().clone());
    job(source.len(), move || _ = quantize.run(&source, &mut codes, &mut scales).unwrap())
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
