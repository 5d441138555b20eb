use narrowcast::DType::*;
use narrowcast::{Function, Layout};

use super::*;
use crate::launch::{Operation, Traversal};

/// A layout with the length of its buffer.
pub(super) type Placed = (Layout, usize);

/// Compares the whole output buffer, so that a write to its padding shows.
fn check(device: &Device, call: &Call, inputs: &[Placed], output: &Placed, random: &mut Random) {
    let mut fill = |(_, len): &Placed| from_codes(U8, *len, |_| random.next() >> 56);
    let buffers: Vec<_> = inputs.iter().map(&mut fill).collect();
    let mut expected = fill(output);
    let whole = device.upload(&expected).unwrap();

    let (mut views, mut tensors) = (Vec::new(), Vec::new());
    for (buffer, (layout, _)) in buffers.iter().zip(inputs) {
        views.push(View::with_layout(buffer.as_bytes(), layout.clone()).unwrap());
        tensors.push(device.upload(buffer).unwrap().with_layout(layout.clone()).unwrap());
    }
    call.on_device(&tensors, &whole.with_layout(output.0.clone()).unwrap()).unwrap();
    call.on_cpu(
        &views,
        &mut ViewMut::with_layout(expected.as_bytes_mut(), output.0.clone()).unwrap(),
    )
    .unwrap();
    assert_same(&whole.to_tensor().unwrap(), &expected, &[], (inputs, output));
}

/// Axes in any order and direction, with padding and an offset of any number of bytes.
pub(super) fn scattered(random: &mut Random, dtype: DType, shape: &[usize]) -> Placed {
    let mut axes: Vec<_> = (0..shape.len()).collect();
    let mut strides = vec![1; shape.len()];
    let (mut span, mut offset) = (width(dtype), random.below(9));
    let margin = offset;
    if dtype == E2M1Packed {
        span = shape[axes.pop().unwrap()] / 2;
    }
    while !axes.is_empty() {
        let axis = axes.swap_remove(random.below(axes.len()));
        let stride = span + random.pick(&[0, 0, 0, 1, 8]);
        let backward = random.below(4) == 0;
        strides[axis] = if backward { -(stride as isize) } else { stride as isize };
        offset += usize::from(backward) * stride * shape[axis].saturating_sub(1);
        span = stride * shape[axis].max(1);
    }
    (Layout::with_byte_strides(dtype, shape, strides, offset).unwrap(), margin + span + 5)
}

/// Rows `pitch` elements apart, the first of which starts at element `offset`.
pub(super) fn padded(dtype: DType, shape: [usize; 2], pitch: usize, offset: usize) -> Placed {
    let layout = Layout::with_strides(dtype, shape, [pitch as isize, 1], offset).unwrap();
    (layout, dtype.byte_len(offset + shape[0] * pitch).unwrap())
}

fn dense(dtype: DType, shape: &[usize]) -> Placed {
    (Layout::new(dtype, shape).unwrap(), dtype.byte_len(shape.iter().product()).unwrap())
}

fn stochastic_cast() -> Call {
    Call::Cast(Cast::new().rounding(STOCHASTIC))
}

fn stochastic_multiply() -> Call {
    Call::Multiply(Multiply::new().scale(1.0 / 255.0).rounding(STOCHASTIC))
}

#[test]
fn random_layouts_and_broadcasts() {
    let Some(device) = device() else { return };
    let random = &mut Random(9);
    for _ in 0..if exhaustive() { 20_000 } else { 500 } {
        let rank = random.below(5);
        let mut shape: Vec<_> =
            (0..rank).map(|_| random.pick(&[0, 1, 1, 2, 2, 3, 3, 4, 7, 12])).collect();
        let mut types = [(); 3].map(|()| random.pick(&[U8, I16, F16, Bf16, F32, E4M3]));
        let [a, b] = [types[0], types[1]].map(|dtype| {
            let kept = shape[random.below(rank + 1) / 2..].iter();
            let shape: Vec<_> = kept.map(|&len| random.pick(&[len, len, 1])).collect();
            scattered(random, dtype, &shape)
        });
        let output = scattered(random, types[2], &shape);
        check(&device, &stochastic_multiply(), &[a, b], &output, random);

        let [src, dst] = [(); 2].map(|()| scattered(random, F16, &shape));
        check(&device, &Call::Math(Math::new(Function::Tanh)), &[src], &dst, random);

        shape.push(2 * random.below(5) + 2);
        types = [(); 3].map(|()| random.pick(&[F64, F32, Bf16, E5M2, E2M1Packed, E2M1Packed, I64]));
        let [src, same, other] = [0, 0, 1].map(|which| scattered(random, types[which], &shape));
        let src = [src];
        check(&device, &Call::Copy, &src, &same, random);
        check(&device, &stochastic_cast(), &src, &other, random);
    }
}

#[test]
fn specialised_kernels() {
    let Some(device) = device() else { return };
    let random = &mut Random(10);
    let shape = [530, 510];
    let casts = [
        (padded(F32, shape, 512, 16), padded(Bf16, shape, 528, 32)),
        (padded(F32, shape, 511, 1), padded(Bf16, shape, 513, 3)),
        (padded(Bf16, shape, 512, 0), padded(E2M1Packed, shape, 514, 2)),
        (scattered(random, F32, &[70, 60, 65]), scattered(random, F16, &[70, 60, 65])),
    ];
    for (src, dst) in casts {
        check(&device, &stochastic_cast(), &[src], &dst, random);
    }
    let rows = padded(U8, shape, 512, 0);
    let operands = [
        [rows.clone(), dense(U8, &[510])],
        [dense(I16, &[530, 1]), rows.clone()],
        [rows.clone(), dense(F32, &[])],
    ];
    for inputs in operands {
        check(&device, &stochastic_multiply(), &inputs, &rows, random);
    }
}

fn transposed(dtype: DType, shape: &[usize], order: &[usize]) -> Placed {
    let mut stored = shape.to_vec();
    order.iter().zip(shape).for_each(|(&axis, &len)| stored[axis] = len);
    let (layout, len) = dense(dtype, &stored);
    (layout.permute(order).unwrap(), len)
}

/// No side is a multiple of a tile's, so that there are all four kinds of tile.
#[test]
fn transposes_are_tiled() {
    let Some(device) = device() else { return };
    let random = &mut Random(16);
    let (matrix, batch) = ([531, 510], [70, 59, 66]);
    let inputs = [transposed(Bf16, &matrix, &[1, 0])];
    check(&device, &stochastic_cast(), &inputs, &dense(E2M1Packed, &matrix), random);
    let (layout, len) = transposed(F64, &batch, &[2, 1, 0]);
    check(&device, &Call::Copy, &[(layout.flip(0).unwrap(), len)], &dense(F64, &batch), random);
    let inputs = [transposed(F16, &matrix, &[1, 0]), transposed(U8, &matrix, &[1, 0])];
    check(&device, &stochastic_multiply(), &inputs, &padded(F16, matrix, 513, 3), random);

    let kernels = device.compiled_kernels();
    for (operation, side) in
        [(Operation::Cast, 64), (Operation::Copy, 32), (Operation::Arithmetic, 32)]
    {
        let mut kinds = kernels.iter().map(|kernel| (kernel.operation, kernel.traversal));
        assert!(kinds.any(|kind| kind == (operation, Traversal::Tiles(side))), "{operation:?}");
    }
}

/// The whole tiles are aligned, and those at the edges are not.
#[test]
fn aligned_transposes_move_in_vectors() {
    let Some(device) = device() else { return };
    let (random, matrix) = (&mut Random(27), [532, 516]);
    let inputs = [transposed(F32, &matrix, &[1, 0]), dense(Bf16, &[532, 1])];
    check(&device, &stochastic_multiply(), &inputs, &dense(Bf16, &matrix), random);
    let batch = [3, 264, 392];
    let inputs = [transposed(Bf16, &batch, &[0, 2, 1])];
    check(&device, &Call::Cast(Cast::new()), &inputs, &dense(E2M1Packed, &batch), random);
    let kernels = device.compiled_kernels();
    for lanes in [4, 8] {
        assert!(kernels.iter().any(|kernel| kernel.traversal == Traversal::Squares(lanes)));
    }
}

#[test]
fn more_axes_than_a_launch_takes() {
    let Some(device) = device() else { return };
    let shape = [2; 18];
    assert!(shape.len() > crate::launch::MAX_AXES + 1);
    let (layout, len) = dense(Bf16, &shape);
    let reversed = layout.permute((0..shape.len()).rev().collect::<Vec<_>>()).unwrap();
    check(&device, &stochastic_cast(), &[(reversed, len)], &dense(E5M2, &shape), &mut Random(11));
}

#[test]
fn an_output_may_share_memory_with_an_input() {
    let Some(device) = device() else { return };
    let layout = |dtype, offset| Layout::with_strides(dtype, [100, 100], [100, 1], offset).unwrap();
    let square = layout(Bf16, 0);
    let overlaps = [
        (square.clone(), square.clone()),
        (square.clone(), layout(F16, 0)),
        (square.clone(), layout(F32, 0)),
        (square.clone(), layout(Bf16, 1)),
        (square.clone(), layout(Bf16, 9_999)),
        (square.clone(), layout(Bf16, 10_000)),
        (layout(Bf16, 7).flip(0).unwrap(), square.clone()),
        (square.clone().transpose(0, 1).unwrap(), square.clone()),
        (layout(E2M1Packed, 202), square),
    ];
    let before = Random(12).tensor(U8, 40_000);
    for (from, to) in overlaps {
        for call in [stochastic_cast(), stochastic_multiply()] {
            let whole = device.upload(&before).unwrap();
            let [src, dst] = [&from, &to].map(|layout| whole.with_layout(layout.clone()).unwrap());
            call.on_device(&[src.clone(), src], &dst).unwrap();

            let src = View::with_layout(before.as_bytes(), from.clone()).unwrap();
            let mut expected = before.view().to_tensor().unwrap();
            let mut dst = ViewMut::with_layout(expected.as_bytes_mut(), to.clone()).unwrap();
            call.on_cpu(&[src.clone(), src], &mut dst).unwrap();
            assert_same(&whole.to_tensor().unwrap(), &expected, &[], (&from, &to));
        }
    }
}

/// Many threads at once, each of which reads its own vectors before it writes them.
#[test]
fn in_place_on_a_large_tensor() {
    let Some(device) = device() else { return };
    let values = Random(13).tensor(F32, LARGE);
    let multiply = Multiply::new().scale(0.3);
    let tensor = device.upload(&values).unwrap();
    device.multiply(&multiply, &tensor, &tensor, &tensor).unwrap();
    let expected = multiply.to_tensor(&values, &values, F32).unwrap();
    assert_same(&tensor.to_tensor().unwrap(), &expected, &[&values], "in place");
}
