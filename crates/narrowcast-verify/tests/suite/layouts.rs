//! Random layouts against a naive indexed loop. Padding must come through untouched.

use narrowcast::{DType, Function};
use narrowcast_verify::oracle::{Operation, float};

use crate::support::{
    Buffer, Rng, Settings, check_arithmetic, check_cast, check_math, operand_types, scaled, types,
};

/// A shape that all of `dtypes` can have. Some have a long axis, and some two, so as to be tiled.
pub fn random_shape(rng: &mut Rng, dtypes: &[DType]) -> Vec<usize> {
    let mut shape: Vec<usize> = (0..rng.below(5)).map(|_| 1 + rng.below(5)).collect();
    match rng.below(40) {
        0 => shape.push(0),
        1 => shape = vec![1 + rng.below(2), 30 + rng.below(120), 30 + rng.below(120)],
        2 => shape = vec![1 + rng.below(4), 1000 + rng.below(4000)],
        3..15 => shape = vec![1 + rng.below(3), 1 + rng.below(20), 1 + rng.below(80)],
        _ => {}
    }
    let mut shape = rng.shuffled(shape);
    if dtypes.contains(&DType::E2M1Packed) {
        let last = shape.pop().unwrap_or(2);
        shape.push(last.next_multiple_of(2));
    }
    shape
}

pub fn random_type(rng: &mut Rng) -> DType {
    if rng.one_in(2) {
        rng.pick(DType::ALL)
    } else {
        rng.pick(&[DType::F32, DType::Bf16, DType::F16])
    }
}

#[test]
fn casts() {
    let mut rng = Rng::new(1);
    for _ in 0..scaled(8000) {
        let (source, target) = (random_type(&mut rng), random_type(&mut rng));
        let shape = random_shape(&mut rng, &[source, target]);
        let src = Buffer::random(&mut rng, source, &shape, false).sampled(&mut rng);
        let mut dst = Buffer::random(&mut rng, target, &shape, true);
        check_cast(&src, &mut dst, &[Settings::random(&mut rng, target)]);
    }
}

#[test]
fn transposes_of_every_width() {
    let mut rng = Rng::new(2);
    let unpacked = [DType::F64, DType::F32, DType::Bf16, DType::E4M3];
    let shapes = [[8, 8], [64, 64], [67, 130], [300, 34], [3, 1000], [1000, 2], [257, 520]];
    let pairs = unpacked.into_iter().flat_map(|a| unpacked.map(|b| (a, b)));
    let pairs = pairs.chain([(DType::F32, DType::F16), (DType::F32, DType::E2M1Packed)]);
    for (turned, straight) in pairs {
        for shape in
            rng.thinned(shapes).into_iter().filter(|shape| shape[0] * shape[1] <= scaled(1 << 20))
        {
            let mut columns = Buffer::ordered(turned, &shape, &[0, 1], 0).sampled(&mut rng);
            let mut rows = Buffer::row_major(straight, &shape).sampled(&mut rng);
            check_cast(
                &columns,
                &mut rows,
                &[Settings::default(), Settings::random(&mut rng, straight)],
            );
            check_cast(
                &rows,
                &mut columns,
                &[Settings::default(), Settings::random(&mut rng, turned)],
            );
        }
    }
}

#[test]
fn bit_copies() {
    let mut rng = Rng::new(3);
    for _ in 0..scaled(2000) {
        let dtype = random_type(&mut rng);
        let shape = random_shape(&mut rng, &[dtype]);
        let src = Buffer::random(&mut rng, dtype, &shape, false).sampled(&mut rng);
        let mut dst = Buffer::random(&mut rng, dtype, &shape, true);
        dst.expect(
            &src.codes(),
            |_| format!("copy_from {src}"),
            |_, mut dst| dst.copy_from(&src.view()).map(drop),
        );
        dst.expect(
            &src.codes(),
            |_| format!("to_tensor of {src}"),
            |_, mut dst| {
                let tensor = src.view().to_tensor()?;
                assert!(tensor.view().layout().is_contiguous());
                dst.copy_from(&tensor).map(drop)
            },
        );
    }
}

fn broadcast_operand(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Buffer {
    let mut shape = shape.to_vec();
    let fixed = usize::from(dtype == DType::E2M1Packed);
    if rng.one_in(2) {
        let free = shape.len() - fixed;
        shape[..free].iter_mut().filter(|_| rng.one_in(3)).for_each(|length| *length = 1);
        shape.drain(..rng.below(free + 1));
    }
    Buffer::random(rng, dtype, &shape, false).sampled(rng)
}

#[test]
fn arithmetic_with_broadcasting() {
    let mut rng = Rng::new(4);
    let common = [DType::U8, DType::I16, DType::F16, DType::Bf16, DType::F32];
    for _ in 0..scaled(4000) {
        let mixed = [(); 3].map(|()| rng.pick(&operand_types()));
        let dtypes = if rng.one_in(2) { mixed } else { [rng.pick(&common); 3] };
        let shape = random_shape(&mut rng, &dtypes);
        let a = (!rng.one_in(3)).then(|| broadcast_operand(&mut rng, dtypes[0], &shape));
        let b = broadcast_operand(&mut rng, dtypes[1], &shape);
        let mut dst = Buffer::random(&mut rng, dtypes[2], &shape, true).sampled(&mut rng);
        let scaled = Operation::Multiply(rng.pick(&[1.0 / 255.0, 0.3, 1.0 / 32768.0]));
        let operation = if rng.one_in(2) { scaled } else { rng.pick(&Operation::PLAIN) };
        let settings = Settings::random(&mut rng, dst.dtype);
        check_arithmetic(operation, a.as_ref(), &b, &mut dst, &[settings]);
    }
}

#[test]
fn functions() {
    let mut rng = Rng::new(5);
    let floats: Vec<DType> = types().filter(|&dtype| float(dtype).is_some()).collect();
    for _ in 0..scaled(1500) {
        let function = rng.pick(Function::ALL);
        let any_float = matches!(function, Function::Abs | Function::IsNan);
        let dtype = rng.pick(if any_float { &floats } else { &[DType::Bf16, DType::F16] });
        let output = if function == Function::IsNan { DType::U8 } else { dtype };
        let shape = random_shape(&mut rng, &[dtype]);
        let src = Buffer::random(&mut rng, dtype, &shape, false).sampled(&mut rng);
        let mut dst = Buffer::random(&mut rng, output, &shape, true).sampled(&mut rng);
        check_math(function, (output != dtype || rng.one_in(2)).then_some(&src), &mut dst);
    }
}
