//! Bad input: an error of the right kind that names the cause, no panic, and nothing written.

use narrowcast::DType::{self, *};
use narrowcast::ErrorKind::{self, Index, Shape, Type};
use narrowcast::{
    Arithmetic, Cast, Dequantize, Function, Isa, Layout, Loss, MAX_RANK, Math, Multiply, Operator,
    Overflow, Quantize, ScaleRule, Scheme, Slab, Tensor, View, ViewMut, broadcast_shape, cast,
};

use crate::support::{Buffer, ELEMENT_SCHEMES, Rng, indices, ok, scaled};

#[track_caller]
fn refused<T>(result: narrowcast::Result<T>, kinds: &[ErrorKind], words: &[&str]) {
    let Err(error) = result else { panic!("accepted") };
    assert!(kinds.contains(&error.kind()), "{:?}: {error}", error.kind());
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
}

/// `call` gets an output, and must leave it alone.
#[track_caller]
fn refused_into<T>(
    (dtype, shape): (DType, &[usize]),
    call: impl FnOnce(&mut ViewMut) -> narrowcast::Result<T>,
    kinds: &[ErrorKind],
    words: &[&str],
) {
    let mut dst = Buffer::row_major(dtype, shape);
    let before = dst.codes();
    refused(call(&mut dst.view_mut()), kinds, words);
    assert_eq!(dst.codes(), before);
}

const GEOMETRY: &[ErrorKind] = &[ErrorKind::Layout, Shape];
const POSITION: &[ErrorKind] = &[Index, Shape];
const OPTION: &[ErrorKind] = &[ErrorKind::Option];

fn zeros(dtype: DType, shape: &[usize]) -> Tensor {
    ok(Tensor::zeros(dtype, shape))
}

#[test]
fn layouts_that_leave_their_buffer_or_overflow() {
    let data = [0u16; 12];
    refused(View::new(&data, [13]), GEOMETRY, &["13"]);
    refused(View::from_bytes(&[0; 7], F32, [2]), GEOMETRY, &["7"]);
    refused(View::from_words(&data, F32, [6]), &[Type], &["f32"]);
    refused(View::with_strides(&data, [3, 4], [4, 1], 1), GEOMETRY, &[]);
    refused(View::with_strides(&data, [3, 4], [-4, 1], 7), GEOMETRY, &[]);
    refused(View::with_strides(&data, [3, 4], [4], 0), GEOMETRY, &[]);
    refused(View::with_strides(&data, [2], [1], usize::MAX), GEOMETRY, &[]);
    for stride in [isize::MAX, isize::MIN, 1 << 62, -(1 << 62)] {
        refused(View::with_strides(&data, [5], [stride], 0), GEOMETRY, &[]);
    }
    refused(Layout::new(F32, [1 << 32, 1 << 32]), GEOMETRY, &[]);
    refused(Layout::new(F64, [1 << 61]), GEOMETRY, &[]);
    refused(Layout::new(U8, [1; MAX_RANK + 1]), GEOMETRY, &["64"]);
    refused(View::from_slice(&[0u8]).broadcast([1 << 32, 1 << 32]), GEOMETRY, &[]);
    refused(Tensor::zeros(U8, [1 << 60]), &[ErrorKind::Memory], &[]);
    refused(Tensor::new(&data, [5, 5]), GEOMETRY, &[]);
    refused(Tensor::from_bytes(&[0; 3], Bf16, [2]), GEOMETRY, &[]);
    refused(zeros(Bf16, &[2]).as_slice::<f32>(), &[Type], &["bf16", "f32"]);
    let endless = ok(View::from_slice(&[0u8]).broadcast([1 << 59]));
    refused(endless.to_tensor(), &[ErrorKind::Memory], &[]);
    refused(Cast::new().to_vec::<f32>(&endless), &[ErrorKind::Memory], &[]);
}

/// Small random layouts are accepted exactly when every element is inside the buffer, and for
/// writing only if no two share a byte.
#[test]
fn layouts_are_checked_against_their_elements() {
    let mut rng = Rng::new(1);
    for _ in 0..scaled(30_000) {
        let shape: Vec<usize> = (0..rng.below(4)).map(|_| 1 + rng.below(3)).collect();
        let strides: Vec<isize> = shape.iter().map(|_| rng.below(21) as isize - 8).collect();
        let (offset, mut bytes) = (rng.below(16), vec![0u8; rng.below(48)]);
        let address = |index: Vec<usize>| {
            index.iter().zip(&strides).map(|(&i, s)| i as isize * s).sum::<isize>()
        };
        let mut starts: Vec<isize> =
            indices(&shape).map(|index| offset as isize + address(index)).collect();
        starts.sort_unstable();
        let inside = starts[0] >= 0 && starts[starts.len() - 1] + 2 <= bytes.len() as isize;
        let overlaps = starts.array_windows().any(|[a, b]| b - a < 2);
        let layout = || Layout::with_byte_strides(U16, &shape, &strides, offset);
        let what = format!("{shape:?} {strides:?} from {offset} in {}", bytes.len());
        assert_eq!(
            layout().and_then(|layout| View::with_layout(&bytes, layout)).is_ok(),
            inside,
            "{what}"
        );
        if let Ok(mut view) = layout().and_then(|layout| ViewMut::with_layout(&mut bytes, layout)) {
            assert!(inside && !overlaps, "{what}");
            ok(cast(
                &ok(View::from_slice(&[1.0f32])
                    .reshape([0usize; 0])
                    .and_then(|one| one.broadcast(&shape))),
                &mut view,
            ));
            assert!(view.view().iter().all(|value| value == 1.0), "{what}");
        }
    }
}

/// Whatever is accepted must then be safe to use, which valgrind watches.
#[test]
fn extreme_numbers_never_panic() {
    let mut rng = Rng::new(2);
    let sizes = [0, 0, 1, 1, 1, 2, 2, 3, 1 << 31, 1 << 62, 1 << 63, usize::MAX - 1, usize::MAX];
    let strides = [0, 1, 1, -1, 2, 4, 1 << 62, isize::MAX, isize::MIN];
    let bytes = vec![0u8; 32];
    for _ in 0..scaled(100_000) {
        let (dtype, rank) = (rng.pick(&[U8, F32, E2M1Packed]), rng.below(4));
        let steps: Vec<isize> = (0..rank).map(|_| rng.pick(&strides)).collect();
        let [shape, other, at] =
            [rank, rng.below(4), 4].map(|n| (0..n).map(|_| rng.pick(&sizes)).collect::<Vec<_>>());
        let layout = match rng.below(3) {
            0 => Layout::new(dtype, &shape),
            1 => Layout::with_strides(dtype, &shape, &steps, rng.pick(&sizes)),
            _ => Layout::with_byte_strides(dtype, &shape, &steps, rng.pick(&sizes)),
        };
        let Ok(layout) = layout else { continue };
        let _ = (layout.is_contiguous(), layout.len());
        let _ = ViewMut::with_layout(&mut bytes.clone(), layout.clone());
        let Ok(view) = View::with_layout(&bytes, layout) else { continue };
        let axis = rng.below(3);
        let derived = match rng.below(8) {
            0 => view.slice(axis, at[0]..=at[1], at[2]),
            1 => view.select(axis, at[0]),
            2 => view.flip(axis),
            3 => view.reshape(&other),
            4 => view.broadcast(&other),
            5 => view.hyperslab(&vec![Slab::new(at[0], at[1], at[2], at[3]); rank]),
            6 => view.transpose(axis, 0),
            _ => Ok(view),
        };
        let Ok(view) = derived else { continue };
        assert!(view.get(&other).unwrap_or(0.0) == 0.0 && view.iter().take(9).all(|x| x == 0.0));
        let _ = view.read(&other, &mut [0f32; 3]);
        if view.len() < 100 {
            let _ = Cast::new().to_tensor(&view, Bf16);
            let _ = Cast::new().loss(&view, Bf16);
        }
    }
}

#[test]
fn mutable_views_that_overlap_themselves() {
    let mut data = [0u16; 12];
    for strides in [[0, 1], [1, 1], [2, 1], [-2, 1]] {
        ok(View::with_strides(&data, [2, 3], strides, 4));
        refused(
            ViewMut::with_strides(&mut data, [2, 3], strides, 4),
            &[ErrorKind::Layout],
            &["overlap"],
        );
    }
    let rows = ViewMut::from_slice(&mut data);
    refused(rows.hyperslab(&[Slab::new(0, 1, 3, 2)]), &[ErrorKind::Layout], &["overlap"]);
}

#[test]
fn every_axis_is_bounds_checked() {
    let tensor = zeros(U8, &[3, 4]);
    let view = || tensor.view();
    for index in [&[0, 4][..], &[3, 0], &[1 << 32, 0], &[0, usize::MAX], &[0, 0, 0]] {
        refused(view().get(index), &[Index], &[]);
        refused_into((U8, &[3, 4]), |dst| dst.set(index, 1.0).map(drop), &[Index], &[]);
        refused_into((U8, &[3, 4]), |dst| dst.write(index, &[1.0f32]).map(drop), &[Index], &[]);
    }
    refused(zeros(U8, &[3, 0]).get([1]), &[Index], &[]);
    refused_into((U8, &[3, 4]), |dst| dst.write([2, 1], &[1.0f32; 4]).map(drop), POSITION, &["4"]);
    let mut run = [7f32; 4];
    refused(view().read([2, 1], &mut run), POSITION, &["4"]);
    assert_eq!(run, [7.0; 4]);
    refused(view().slice(1, 0..5, 1), POSITION, &["5"]);
    refused(view().slice(2, .., 1), POSITION, &["2"]);
    refused(view().slice(0, .., 0), &[Index, ErrorKind::Option], &["step"]);
    refused(view().select(0, 3), POSITION, &["3"]);
    refused(view().transpose(0, 2), POSITION, &["2"]);
    refused(view().flip(2), POSITION, &["2"]);
    for order in [&[0, 0][..], &[0], &[0, 2], &[0, 1, 2]] {
        refused(view().permute(order), POSITION, &[]);
    }
    refused(view().hyperslab(&[Slab::new(0, 1, 3, 1), Slab::new(1, 2, 2, 2)]), POSITION, &[]);
    refused(view().reshape([5, 2]), &[Shape], &["[3, 4]", "[5, 2]"]);
    refused(ok(view().transpose(0, 1)).reshape([12]), GEOMETRY, &[]);
    refused(view().broadcast([3, 5]), &[Shape], &["[3, 4]", "[3, 5]"]);
    refused(view().broadcast([4]), &[Shape], &["[3, 4]", "[4]"]);
}

#[test]
fn packed_fp4_needs_whole_bytes_along_its_last_axis() {
    refused(Layout::new(E2M1Packed, [2, 3]), GEOMETRY, &["odd", "3"]);
    refused(Cast::new().to_tensor(&[1f32; 3], E2M1Packed), GEOMETRY, &["odd", "3"]);
    let tensor = zeros(E2M1Packed, &[2, 4]);
    let view = || tensor.view();
    let broken = [
        view().transpose(0, 1),
        view().flip(1),
        view().select(1, 0),
        view().slice(1, 1..3, 1),
        view().slice(1, .., 2),
        view().slice(1, ..3, 1),
        view().reshape([8, 1]),
        view().permute([1, 0]),
    ];
    broken.into_iter().for_each(|result| refused(result, GEOMETRY, &[]));
}

#[test]
fn casts() {
    let (src, dst) = (zeros(F32, &[2, 3]), (Bf16, &[2, 3][..]));
    refused_into((Bf16, &[5]), |dst| cast(&[1f32; 4], dst), &[Shape], &["4", "5"]);
    refused_into(
        (Bf16, &[3, 2]),
        |dst| Cast::new().measure(&src, dst),
        &[Shape],
        &["[2, 3]", "[3, 2]"],
    );
    refused_into(dst, |dst| cast(&[1f32; 3], dst), &[Shape], &["[3]", "[2, 3]"]);
    refused_into(dst, |dst| dst.copy_from(&src).map(drop), &[Type], &["f32", "bf16"]);
    refused_into(
        dst,
        |dst| Cast::new().overflow(Overflow::Wrap).run(&src, dst),
        OPTION,
        &["wrap", "bf16"],
    );
    refused_into(dst, |dst| dst.view_mut().overflow(Overflow::Wrap).map(drop), OPTION, &["wrap"]);
    refused(Cast::new().overflow(Overflow::Wrap).loss(&src, F16), OPTION, &["wrap"]);
    refused(Loss::between(&src, &[0f32; 6]), &[Shape], &["[2, 3]", "[6]"]);
    for job in [Cast::new().offset(1), Cast::new().tile([0, 0], [2, 3])] {
        refused_into(dst, |dst| job.run(&src, dst), OPTION, &["no effect", "stochastic"]);
        refused(job.loss(&src, F16), OPTION, &["no effect"]);
    }
    refused(Quantize::new(Scheme::Mxfp8).offset(1).to_quantized(&src), OPTION, &["no effect"]);
    let stochastic = Cast::new().rounding(narrowcast::Rounding::Stochastic { seed: 1 });
    let tiles: [(&[usize], &[usize]); 4] =
        [(&[1, 0], &[2, 3]), (&[0], &[6]), (&[0], &[4, 4]), (&[usize::MAX, 0], &[4, 4])];
    for (origin, whole) in tiles {
        refused_into(
            dst,
            |dst| stochastic.clone().tile(origin, whole).run(&src, dst),
            &[Shape],
            &["tile"],
        );
    }
}

#[test]
fn arithmetic_and_functions() {
    let (a, dst) = (zeros(U8, &[2, 3]), (F16, &[2, 3][..]));
    assert_eq!(ok(broadcast_shape(&[4, 1, 0], &[3, 1])), [4, 3, 0]);
    refused(broadcast_shape(&[2, 3], &[2]), &[Shape], &["[2, 3]", "[2]"]);
    refused_into(dst, |dst| narrowcast::multiply(&a, &[1u8; 2], dst), &[Shape], &["[2, 3]", "[2]"]);
    refused_into(
        (U8, &[3]),
        |dst| Multiply::new().run_in_place(dst, &a),
        &[Shape],
        &["[2, 3]", "[3]"],
    );
    for scale in [f32::NAN, f32::INFINITY] {
        refused_into(
            dst,
            |dst| Multiply::new().scale(scale).run(&a, &a, dst),
            OPTION,
            &["scale", "finite"],
        );
    }
    let wrapping = Arithmetic::new(Operator::Add).overflow(Overflow::Wrap);
    refused_into(dst, |dst| wrapping.run(&a, &a, dst), OPTION, &["wrap"]);
    let wide = zeros(F64, &[2]);
    refused_into(dst, |dst| narrowcast::fma(&a, &a, &wide, dst), &[Shape], &["[2, 3]", "[2]"]);
    refused_into(dst, |dst| wrapping.run(&a, &1f64, dst), OPTION, &["wrap"]);
    refused_into(dst, |dst| Multiply::new().offset(1).run(&a, &a, dst), OPTION, &["no effect"]);
    refused(DType::promote(U64, I8), &[Type], &["u64", "i8"]);
    refused_into(dst, |dst| narrowcast::exp(&zeros(Bf16, &[2, 3]), dst), &[Type], &["bf16", "f16"]);
    refused_into(dst, |dst| narrowcast::exp(&zeros(F16, &[6]), dst), &[Shape], &["[6]", "[2, 3]"]);
    refused_into(dst, |dst| Math::new(Function::IsNan).run_in_place(dst), &[Type], &["u8"]);
    refused_into((F32, &[2]), |dst| Math::new(Function::Log).run_in_place(dst), &[Type], &["f32"]);
}

#[test]
fn quantization() {
    let (src, mxfp4) = (zeros(F32, &[2, 64]), Quantize::new(Scheme::Mxfp4));
    let shape_or_type = &[Shape, Type];
    refused(mxfp4.to_quantized(&[0f32; 33]), GEOMETRY, &["33"]);
    refused(mxfp4.to_quantized(&[0u8; 32]), &[Type], &["u8"]);
    refused(mxfp4.to_quantized(&0f32), GEOMETRY, &[]);
    refused(Quantize::new(Scheme::Fp8Block).to_quantized(&[0f32; 4]), &[Shape], &["fp8-block"]);
    for &scheme in ELEMENT_SCHEMES {
        for &rule in
            ScaleRule::ALL.iter().filter(|rule| !crate::quantize::rules(scheme).contains(rule))
        {
            refused(
                Quantize::new(scheme).scale_rule(rule).to_quantized(&src),
                OPTION,
                &[scheme.name(), rule.name()],
            );
        }
    }
    refused(mxfp4.clone().amax(1.0).to_quantized(&src), OPTION, &["amax", "no effect"]);
    for amax in [f32::NAN, f32::INFINITY, -1.0] {
        refused(Quantize::new(Scheme::Nvfp4).amax(amax).to_quantized(&src), OPTION, &["amax"]);
    }
    refused(mxfp4.clone().scale_dtype(F32).to_quantized(&src), OPTION, &["mxfp4", "scale_dtype"]);
    refused(
        Quantize::new(Scheme::Fp8Tensor).scale_dtype(U8).to_quantized(&src),
        &[Type, ErrorKind::Option],
        &["u8"],
    );
    refused_into(
        (U8, &[2, 32]),
        |codes| mxfp4.run(&src, codes, &mut zeros(U8, &[2, 3])),
        &[Shape],
        &["[2, 3]", "[2, 2]"],
    );
    refused_into(
        (U8, &[2, 2]),
        |scales| mxfp4.run(&src, &mut zeros(F32, &[2, 32]), scales),
        shape_or_type,
        &["f32"],
    );

    let (codes, scales, dst) = (zeros(U8, &[2, 32]), zeros(U8, &[2, 2]), (F32, &[2, 64][..]));
    let inverse = Dequantize::new(Scheme::Mxfp4);
    refused_into(
        dst,
        |dst| inverse.run(&codes, &zeros(U8, &[2, 1]), dst),
        &[Shape],
        &["[2, 1]", "[2, 2]"],
    );
    refused_into(
        dst,
        |dst| inverse.run(&zeros(U8, &[2, 64]), &scales, dst),
        &[Shape],
        &["[2, 64]", "[2, 32]"],
    );
    refused_into((I16, dst.1), |dst| inverse.run(&codes, &scales, dst), &[Type], &["i16"]);
    let (nvfp4, scales) = (Dequantize::new(Scheme::Nvfp4), zeros(E4M3, &[2, 4]));
    refused_into(dst, |dst| nvfp4.run(&codes, &scales, dst), OPTION, &["global"]);
}

#[test]
fn names() {
    let aliases = [
        ("FLOAT32", F32),
        ("fp16", F16),
        ("Half", F16),
        ("bfloat16", Bf16),
        ("float8_e4m3fn", E4M3),
        ("F8_E4M3", E4M3),
        ("F8_E5M2FNUZ", E5M2Fnuz),
        ("float6_e2m3fn", E2M3),
        ("F6_E3M2", E3M2),
        ("F4", E2M1),
        ("float4_e2m1fn", E2M1),
        ("float4_e2m1fn_x2", E2M1Packed),
        ("float8_e8m0fnu", E8M0),
        ("uint8", U8),
        ("int64", I64),
    ];
    for (name, dtype) in
        aliases.into_iter().chain(DType::ALL.iter().map(|&dtype| (dtype.name(), dtype)))
    {
        assert_eq!(ok(name.parse::<DType>()), dtype);
        assert_eq!(dtype.bits(), narrowcast_verify::oracle::width(dtype));
    }
    let naming = &[Type, ErrorKind::Option];
    refused("fp8".parse::<DType>(), naming, &["e4m3", "e5m2"]);
    refused("float8_e4m3".parse::<DType>(), naming, &["float8_e4m3fn"]);
    refused("".parse::<DType>(), naming, &["bf16"]);
    refused("mxfp5".parse::<Scheme>(), naming, &["mxfp5", "mxfp4"]);
    refused("round".parse::<ScaleRule>(), naming, &["round", "floor"]);
    refused("sse9".parse::<Isa>(), &[ErrorKind::Isa], &["sse9", "scalar"]);
    for name in ["scalar", "avx2", "avx512", "neon"] {
        match Isa::available().iter().any(|isa| isa.name() == name) {
            true => assert_eq!(ok(name.parse::<Isa>()).name(), name),
            false => refused(name.parse::<Isa>(), &[ErrorKind::Isa], &[name]),
        }
    }
}
