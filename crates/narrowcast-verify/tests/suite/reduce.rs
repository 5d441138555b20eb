//! Sums, means, dot products and maxima against big-integer arithmetic.

use narrowcast::DType::{self, *};
use narrowcast::{
    Dequantize, ErrorKind, Isa, Overflow, Reduce, Rounding, Scheme, Tensor, View, ViewMut,
};
use narrowcast_verify::oracle::{Place, Value, decode, float, nearest};

use crate::quantize::{SOURCES, weights};
use crate::support::{
    Blocks, Buffer, ELEMENT_SCHEMES, Job, Rng, Settings, edges, indices, ok, operand_types, scaled,
    storage, thinning, types,
};
use crate::wide::WIDE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Mean,
    Vecdot,
    Amax,
}
use Reduction::*;

/// The exact sum, whose zero is that of IEEE 754 in any order.
fn add_up(terms: &[Value]) -> Value {
    let Some((first, rest)) = terms.split_first() else { return Value::integer(0) };
    let sum = rest.iter().fold(first.clone(), |sum, term| sum.plus(term));
    let zero_code = |term: &Value| term.is_zero().then(|| nearest(term, F32));
    match sum {
        _ if sum.is_nan() => Value::NAN,
        _ if !sum.is_zero() || rest.iter().all(|term| zero_code(term) == zero_code(first)) => sum,
        _ => Value::integer(1).minus(&Value::integer(1)),
    }
}

/// A zero keeps the record of how it came about.
fn divided(sum: Value, divisor: &Value) -> Value {
    if sum.is_zero() && !divisor.is_zero() { sum } else { sum.over(divisor) }
}

fn values(buffer: &Buffer, shape: &[usize]) -> Vec<Value> {
    buffer.broadcast_codes(shape).into_iter().map(|code| decode(buffer.dtype, code)).collect()
}

fn broadcast_together(a: &[usize], b: &[usize]) -> Vec<usize> {
    let len =
        |shape: &[usize], back: usize| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]);
    let pick = |back| if len(a, back) == 1 { len(b, back) } else { len(a, back) };
    (1..=a.len().max(b.len())).rev().map(pick).collect()
}

impl Reduction {
    pub const ALL: [Self; 4] = [Sum, Mean, Vecdot, Amax];

    /// The exact results in row-major order. Only a dot product reads `b`.
    fn exact(self, [a, b]: [&Buffer; 2], shape: &[usize], axes: &[usize]) -> Vec<Value> {
        let mut terms = values(a, shape);
        if self == Vecdot {
            terms = terms.iter().zip(values(b, shape)).map(|(a, b)| a.times(&b)).collect();
        }
        let kept = || (0..shape.len()).filter(|axis| !axes.contains(axis));
        let mut groups = vec![Vec::new(); kept().map(|axis| shape[axis]).product()];
        for (index, term) in indices(shape).zip(terms) {
            groups[kept().fold(0, |flat, axis| flat * shape[axis] + index[axis])].push(term);
        }
        let result = |terms: &Vec<Value>| match self {
            Sum | Vecdot => add_up(terms),
            Mean => divided(add_up(terms), &Value::integer(terms.len() as i128)),
            Amax => {
                let finite = terms.iter().filter(|term| term.is_finite());
                finite.max_by(|a, b| a.compare_magnitude(b)).map_or(Value::integer(0), Value::abs)
            }
        };
        groups.iter().map(result).collect()
    }

    /// `axes` count in the shape of the operands together. Returns the confirmed codes.
    #[track_caller]
    pub fn check(
        self,
        [a, b]: [&Buffer; 2],
        axes: &[usize],
        dst: &mut Buffer,
        settings: &[Settings],
    ) -> Vec<Vec<u64>> {
        let shape =
            if self == Vecdot { broadcast_together(&a.shape, &b.shape) } else { a.shape.clone() };
        let places: Vec<Place> = self
            .exact([a, b], &shape, axes)
            .iter()
            .map(|value| Place::new(value, dst.dtype))
            .collect();
        let from_end: Vec<isize> =
            axes.iter().map(|&axis| axis as isize - shape.len() as isize).collect();
        let check = |settings: &Settings| {
            let expected = settings.expected(&places);
            let describe = |_| format!("{self:?} along {axes:?}, {settings:?}, of {a} and {b}");
            dst.expect(&expected, describe, |isa, mut dst| {
                let (reduce, a) = (settings.reduce(isa).axes(&from_end), &a.view());
                match self {
                    Sum => reduce.sum(a, &mut dst),
                    Mean => reduce.mean(a, &mut dst),
                    Vecdot => reduce.vecdot(a, &b.view(), &mut dst),
                    Amax => reduce.amax(a, &mut dst),
                }
            });
            expected
        };
        settings.iter().map(check).collect()
    }
}

/// Returns the confirmed codes.
#[track_caller]
pub fn check_quantized(
    blocks: &Blocks,
    b: &Buffer,
    dst: &mut Buffer,
    settings: Settings,
    rng: Option<&mut Rng>,
) -> Vec<u64> {
    let (shape, elements) = (broadcast_together(&blocks.shape, &b.shape), blocks.scaled_elements());
    let terms: Vec<Value> =
        elements.iter().cycle().zip(values(b, &shape)).map(|(a, b)| a.times(&b)).collect();
    let global = decode(F32, blocks.global.unwrap_or(1.0).to_bits().into());
    let place = |row| Place::new(&divided(add_up(row), &global), dst.dtype);
    let expected =
        settings.expected(&terms.chunks(shape[shape.len() - 1]).map(place).collect::<Vec<_>>());
    let (codes, scales) = storage(blocks.scheme, &blocks.shape, rng);
    let (codes, scales) = (codes.filled(&blocks.stored_codes()), scales.filled(&blocks.scales));
    let decoder =
        blocks.global.into_iter().fold(Dequantize::new(blocks.scheme), Dequantize::global_scale);
    let describe = |_| format!("{}, {settings:?}, {codes} and {b}", blocks.scheme);
    dst.expect(&expected, describe, |isa, mut dst| {
        settings.reduce(isa).vecdot_codes(
            &decoder,
            &codes.view(),
            &scales.view(),
            &b.view(),
            &mut dst,
        )
    });
    expected
}

/// Any mode, with a policy that sums have.
fn any_settings(rng: &mut Rng) -> Settings {
    Settings::random(rng, F32)
}

fn any_target(rng: &mut Rng) -> DType {
    let any = rng.pick(&types().filter(|&dtype| dtype != E2M1Packed).collect::<Vec<_>>());
    rng.pick(&[F32, F32, Bf16, F64, I64, any])
}

/// Ordinary values, values of every size, tiny or huge ones, zeros, or a few special ones.
fn any_codes(rng: &mut Rng, dtype: DType, count: usize) -> Vec<u64> {
    let sized = |rng: &mut Rng, least: i32, spread: usize| {
        let code = |_| {
            let top = least + rng.below(spread) as i32;
            Place::new(&rng.value(top), dtype)
                .round(Rounding::TowardZero, Overflow::Saturate, 0)
                .code
        };
        (0..count.min(509)).map(code).collect::<Vec<_>>()
    };
    let sign = float(dtype).map_or(0, |format| format.sign);
    let codes = match rng.below(9) {
        0 if dtype == F64 => {
            let (least, spread) = rng.pick(&[(-1080, 2110), (-1076, 6), (1020, 5)]);
            sized(rng, least, spread)
        }
        0 | 1 => sized(rng, -150, 280),
        2 => sized(rng, -25, 40),
        3 => {
            let least = rng.pick(&[-135, -78, -66, 60, 122]);
            sized(rng, least, 6)
        }
        4 => rng.pick(&[vec![0], vec![sign], vec![0, sign, sign]]),
        _ => rng.ordinary(dtype, count.min(509)),
    };
    let mut codes: Vec<u64> = (0..count).map(|_| rng.pick(&codes)).collect();
    for _ in 0..rng.pick(&[0, 0, 0, 2]).min(count) {
        codes[rng.below(count)] = rng.pick(&edges(dtype));
    }
    codes
}

fn any_buffer(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Buffer {
    let buffer = if rng.one_in(2) {
        Buffer::row_major(dtype, shape)
    } else {
        Buffer::random(rng, dtype, shape, false)
    };
    let codes = any_codes(rng, dtype, buffer.len());
    buffer.filled(&codes)
}

fn any_operand_types(rng: &mut Rng, reduction: Reduction) -> [DType; 2] {
    let usual = rng.pick(&[Bf16, Bf16, F16, E4M3, F32]);
    match reduction {
        Amax if rng.one_in(2) => {
            [rng.pick(&Vec::from_iter(types().filter(|&x| float(x).is_some()))); 2]
        }
        Amax => [rng.pick(&SOURCES); 2],
        _ if rng.one_in(4) => [rng.pick(&WIDE), rng.pick(DType::ALL)],
        _ if rng.one_in(2) => [usual; 2],
        _ => [(); 2].map(|()| rng.pick(&operand_types())),
    }
}

#[test]
fn any_types_axes_and_layouts() {
    let mut rng = Rng::new(1);
    for _ in 0..scaled(2500) {
        let reduction = rng.pick(&[Sum, Sum, Mean, Vecdot, Vecdot, Vecdot, Amax]);
        let dtypes = any_operand_types(&mut rng, reduction);
        let lengths: [usize; 3] =
            [rng.pick(&[1, 2, 3]), rng.pick(&[0, 1, 2, 9, 17]), rng.pick(&[1, 5, 32, 33, 70])];
        let (mut shape, packed) = (rng.shuffled(lengths.to_vec()), dtypes.contains(&E2M1Packed));
        shape[2] = if packed { shape[2].next_multiple_of(2) } else { shape[2] };
        let axes: Vec<usize> = match reduction {
            Vecdot => vec![rng.below(3)],
            _ => (0..3).filter(|_| rng.one_in(2)).collect(),
        };
        let operands = dtypes.map(|dtype| {
            let mut repeats =
                |axis| reduction == Vecdot && axis != axes[0] && !packed && rng.one_in(3);
            let own: Vec<usize> =
                (0..3).map(|axis| if repeats(axis) { 1 } else { shape[axis] }).collect();
            any_buffer(&mut rng, dtype, &own)
        });
        let shape = broadcast_together(&operands[0].shape, &operands[1].shape);
        let kept: Vec<usize> =
            (0..3).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
        let target = any_target(&mut rng);
        let mut dst = Buffer::random(&mut rng, target, &kept, true);
        let settings = [(); 2].map(|()| any_settings(&mut rng));
        reduction.check(operands.each_ref(), &axes, &mut dst, &settings);
    }
}

/// Shapes just beyond a patch of rows or columns, a chunk of a row, and a gap between runs of results.
#[test]
fn long_rows_and_columns() {
    let mut rng = Rng::new(2);
    let shapes = [
        ([1, 2, 17_500], 2),
        ([1, 5, 7000], 2),
        ([1, 530, 70], 1),
        ([1, 18, 2100], 1),
        ([3, 20, 300], 1),
        ([1, 2100, 16], 2),
    ];
    for (shape, axis) in rng.thinned(shapes.repeat(10)) {
        let reduction = rng.pick(&[Sum, Mean, Vecdot, Vecdot, Amax]);
        let dtypes = any_operand_types(&mut rng, reduction);
        let other = if axis == 2 && rng.one_in(2) { [1, 1, shape[2]] } else { shape };
        let operands =
            [any_buffer(&mut rng, dtypes[0], &shape), any_buffer(&mut rng, dtypes[1], &other)];
        let target = if axis == 1 && rng.one_in(4) { E2M1Packed } else { any_target(&mut rng) };
        let mut dst = Buffer::row_major(target, &[shape[0], shape[3 - axis]]);
        reduction.check(operands.each_ref(), &[axis], &mut dst, &[any_settings(&mut rng)]);
    }
}

/// Large terms cancel. What is left is a tie or a value of the target, and perhaps a speck that
/// decides the result. The large terms and the speck are at every distance.
#[test]
fn a_speck_decides_after_cancellation() {
    let mut rng = Rng::new(3);
    for (reduction, dtype) in
        [(Sum, Bf16), (Sum, F32), (Mean, Bf16), (Vecdot, Bf16), (Vecdot, F16), (Vecdot, F32)]
    {
        let (rows, terms, reach) = (scaled(400).max(8), 40, if dtype == F16 { 12 } else { 60 });
        let power = |negative, exponent| Value::new(negative, 1u8, exponent);
        let mut pairs = Vec::new();
        for _ in 0..rows {
            let (large, small) = (rng.below(reach) as i32, -(rng.below(reach) as i32));
            let mut row = vec![[power(false, 0), power(false, 0)]];
            row.push([power(rng.one_in(2), rng.pick(&[-8, -24, -23])), power(false, 0)]);
            row.push([rng.value(small - 10), rng.value(small)]);
            while row.len() + 2 <= terms {
                let [a, b] = [rng.value(large), rng.value(large)];
                row.extend([[a.negated(), b.clone()], [a, b]]);
            }
            row.resize(terms, [Value::integer(0), Value::integer(0)]);
            pairs.extend(rng.shuffled(row));
        }
        let codes =
            [0, 1].map(|i| pairs.iter().map(|pair| nearest(&pair[i], dtype)).collect::<Vec<_>>());
        for (order, target) in
            [([1, 0], F32), ([0, 1], F32), ([1, 0], Bf16), ([0, 1], F64), ([1, 0], I64)]
        {
            let operands = codes
                .each_ref()
                .map(|codes| Buffer::ordered(dtype, &[rows, terms], &order, 0).filled(codes));
            let settings: Vec<_> = Rounding::all(1).map(Settings::new).collect();
            reduction.check(
                operands.each_ref(),
                &[1],
                &mut Buffer::row_major(target, &[rows]),
                &settings,
            );
        }
    }
}

#[test]
fn quantized_rows_against_vectors() {
    let mut rng = Rng::new(4);
    let shapes = [[40, 2], [9, 50], [140, 130], [5, 576], [2, 16_700]];
    let jobs = ELEMENT_SCHEMES.iter().flat_map(|&scheme| shapes.map(|shape| (scheme, shape)));
    for (scheme, [rows, columns]) in rng.thinned(jobs) {
        let top = rng.pick(&[0, 0, -120, 100]);
        let mut codes = weights(&mut rng, F32, rows * columns, top);
        codes[rng.below(columns)] = rng.pick(&edges(F32));
        let job = Job::new(scheme, scheme.default_scale_rule(), Settings::default());
        let blocks = job.check(&Buffer::row_major(F32, &[rows, columns]).filled(&codes), None);
        for shape in [&[columns][..], &[2, 1, columns]] {
            let (dtype, target) = (rng.pick(&[F32, Bf16, I8, F64, I64]), any_target(&mut rng));
            let (b, settings) = (any_buffer(&mut rng, dtype, shape), any_settings(&mut rng));
            let mut dst = Buffer::row_major(target, &[2, rows][usize::from(shape.len() == 1)..]);
            check_quantized(&blocks, &b, &mut dst, settings, (shape.len() > 1).then_some(&mut rng));
        }
    }
}

#[test]
fn the_rows_of_a_quantized_tensor() {
    let src = Buffer::row_major(F32, &[300, 40]).filled(&weights(&mut Rng::new(5), F32, 12_000, 0));
    for &scheme in ELEMENT_SCHEMES {
        let all = ok(narrowcast::quantize(&src.view(), scheme));
        let expected = ok(ok(ok(all.dequantize(F32)).view().slice(0, 128..290, 1)).to_tensor());
        assert_eq!(ok(ok(all.rows(128..290)).dequantize(F32)).as_bytes(), expected.as_bytes());
        assert_eq!(all.rows(1..5).is_err(), scheme == Scheme::Fp8Block);
        assert_eq!(all.rows(256..301).unwrap_err().kind(), ErrorKind::Index);
    }
}

/// The threads' pieces are merged, and sums of integers go beyond what f64 holds.
#[test]
fn millions_of_terms_on_threads() {
    let count = 4_200_001 / thinning();
    let words = ok(View::from_slice(&[65_535u16, 65_533, 1, 0, 7, 8, 9, 10]).broadcast([count, 8]));
    let long: Vec<u16> = (0..count).map(|i| 65_535 - (i % 3) as u16).collect();
    for (isa, threads) in [(Isa::detect(), 1), (Isa::detect(), 3)] {
        let (reduce, mut total, mut columns) =
            (Reduce::new().isa(isa).threads(threads), 0i64, [0i64; 8]);
        ok(reduce.vecdot(&long, &long, &mut total));
        assert_eq!(total, long.iter().map(|&x| i64::from(x).pow(2)).sum::<i64>());
        ok(reduce.axes([0]).vecdot(&words, &words, &mut columns));
        assert_eq!(columns, [65_535i64, 65_533, 1, 0, 7, 8, 9, 10].map(|x| x * x * count as i64));
    }
}

#[test]
fn the_parts_of_pieces_give_the_whole() {
    let mut rng = Rng::new(6);
    for _ in 0..scaled(300) {
        let (dtype, settings, is_mean) =
            (rng.pick(&[Bf16, F32, U8, F64, I64]), any_settings(&mut rng), rng.one_in(2));
        let (a, border) = (any_buffer(&mut rng, dtype, &[9, 50]), rng.below(51));
        let (target, reduction) = (any_target(&mut rng), if is_mean { Mean } else { Sum });
        let mut dst = Buffer::row_major(target, &[9]);
        let expected = reduction.check([&a, &a], &[1], &mut dst, &[settings]).concat();
        dst.expect(
            &expected,
            |_| format!("{settings:?}, {a} cut at {border}"),
            |isa, mut dst| {
                let reduce = settings.reduce(isa).axes([1]);
                let pieces = [0..border, border..50]
                    .map(|range| ok(reduce.parts(&ok(a.view().slice(1, range, 1)), None)));
                let counts = pieces.each_ref().map(|parts| parts.shape()[1]);
                let mut joined = Tensor::zeros(F64, [9, counts[0] + counts[1]])?;
                joined.view_mut().slice(1, ..counts[0], 1)?.copy_from(&pieces[0])?;
                joined.view_mut().slice(1, counts[0].., 1)?.copy_from(&pieces[1])?;
                reduce.round_parts(
                    &reduce.merge_parts(&joined.view())?.view(),
                    50,
                    is_mean,
                    &mut dst,
                )
            },
        );
    }
}

#[test]
fn a_refusal_leaves_the_output() {
    let (matrix, mut memory) = (ok(View::new(&[1f32; 6], [2, 3])), [7i16; 2]);
    let stored = ok(narrowcast::quantize(&matrix, Scheme::Mxfp8));
    let (output, rows) = (&mut ViewMut::from_slice(&mut memory), || Reduce::new().axes([1]));
    let refusals = [
        (narrowcast::sum(&matrix, output), ErrorKind::Shape),
        (Reduce::new().axes([2]).sum(&matrix, output), ErrorKind::Index),
        (Reduce::new().axes([-3]).amax(&matrix, output), ErrorKind::Index),
        (Reduce::new().axes([1, -1]).mean(&matrix, output), ErrorKind::Index),
        (Reduce::new().axes([0, 1]).vecdot(&matrix, &matrix, output), ErrorKind::Index),
        (narrowcast::vecdot(&matrix, &[1f32], output), ErrorKind::Shape),
        (narrowcast::vecdot(&matrix, &1f32, output), ErrorKind::Index),
        (rows().offset(1).sum(&matrix, output), ErrorKind::Option),
        (rows().amax(&ok(View::new(&[1u8; 6], [2, 3])), output), ErrorKind::Type),
        (rows().overflow(Overflow::Wrap).sum(&matrix, output), ErrorKind::Option),
        (Reduce::new().axes([0]).vecdot_quantized(&stored, &[1f32; 2], output), ErrorKind::Index),
        (
            rows().round_parts(&ok(View::new(&[1e300; 2], [2, 1])), 1, false, output),
            ErrorKind::Option,
        ),
    ];
    for (index, (result, kind)) in refusals.into_iter().enumerate() {
        assert_eq!(result.unwrap_err().kind(), kind, "refusal {index}");
    }
    assert_eq!(memory, [7; 2]);
}
