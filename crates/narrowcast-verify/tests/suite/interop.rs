//! The `half` and `ndarray` features.

use half::{bf16, f16};
use narrowcast::{AsView, Cast, DType, Multiply, Rounding, cast};
use ndarray::{Array2, Array3, arr0, arr1, arr2, s};

use crate::support::ok;

#[test]
fn halfs_slices_go_into_bulk_functions_without_a_copy() {
    let (mut brain, mut ieee) = ([bf16::ZERO; 2], vec![f16::ZERO; 2]);
    ok(cast(&[1.0f32 / 3.0, 4.0], &mut brain));
    ok(cast(&brain, &mut ieee));
    assert_eq!((brain[0].to_bits(), ieee[0].to_bits()), (0x3eab, 0x3558));
    let view = ieee.as_view();
    assert_eq!(view.dtype(), DType::F16);
    assert_eq!(view.into_buffer::<f16>().map(<[f16]>::as_ptr), Some(ieee.as_ptr()));
    let mut root = [f16::ZERO];
    ok(narrowcast::sqrt(&ieee[1..], &mut root));
    ok(Multiply::new().run_in_place(&mut root, &brain[1]));
    assert_eq!(root[0].to_f32(), 8.0);
}

#[test]
fn ndarrays_keep_their_strides() {
    let cube = Array3::from_shape_fn((4, 5, 6), |(i, j, k)| (100 * i + 10 * j + k) as f32);
    let src = cube.slice(s![..;-1, 1..;2, ..;-2]).reversed_axes();
    let mut canvas = Array3::<i16>::from_elem((7, 2, 4), -1);
    let mut expected = canvas.clone();
    expected.slice_mut(s![1..;2, ..;-1, ..]).assign(&src.mapv(|x| x as i16));
    ok(cast(&src, &mut canvas.slice_mut(s![1..;2, ..;-1, ..])));
    assert_eq!(canvas, expected);
}

#[test]
fn ndarrays_broadcast_and_may_be_empty() {
    let mut out = Array2::<u8>::zeros((2, 2));
    ok(narrowcast::multiply(&arr1(&[1u8, 2]).broadcast((2, 2)).unwrap(), &arr0(3u8), &mut out));
    assert_eq!(out, arr2(&[[3, 6], [3, 6]]));
    ok(cast(&Array2::<f32>::zeros((0, 3)), &mut Array2::<bf16>::default((0, 3))));
}

#[test]
fn random_bits_follow_an_ndarrays_logical_order() {
    let columns = Array2::from_elem((40, 30), 0.5f32).reversed_axes();
    let cast = Cast::new().rounding(Rounding::Stochastic { seed: 4 });
    let mut out = Array2::<u8>::zeros((40, 30)).reversed_axes();
    ok(cast.run(&columns, &mut out));
    assert!(out.iter().eq(&ok(cast.to_vec::<u8>(&[0.5f32; 1200]))));
}

/// The halves interleave, so neither view may hand out the memory between its elements.
#[test]
fn interleaved_ndarrays_stay_apart() {
    let mut numbers = arr1(&[1.0f32, 0.0, 2.0, 0.0, 3.0, 0.0]);
    let (even, mut odd) = numbers.multi_slice_mut((s![..;2], s![1..;2]));
    assert_eq!(even.as_view().into_buffer::<f32>(), None);
    ok(narrowcast::add(&even, &even, &mut odd));
    assert_eq!(numbers, arr1(&[1.0, 2.0, 2.0, 4.0, 3.0, 6.0]));
}
