use narrowcast::DType::*;
use narrowcast::backend::device_schemes;
use narrowcast::{Dequantize, Layout, Quantize, ScaleRule, Scheme};

use super::layouts::scattered;
use super::*;

/// Stretches of several kinds: ordinary values of any size, hard codes, zeros, and values near the
/// type's ends. `specials` keeps those that are not finite.
fn weights(random: &mut Random, dtype: DType, shape: &[usize], specials: bool) -> Tensor {
    let format = dtype.format().unwrap();
    let (mut kind, mut top, mut left) = (0, 0, 0);
    let fields = (format.max_code() >> format.fraction_bits()) as usize;
    let is_wild = random.below(2) == 0;
    let flat = from_codes(dtype, shape.iter().product(), |_| {
        if left == 0 {
            (kind, left) = (random.below(8), random.pick(&[16, 32, 96, 300]));
            let any = random.below(fields + 1);
            let usual = fields / 2 - random.below(6);
            top = if is_wild {
                random.pick(&[0, 1, 3, fields - 1, fields, any, any, usual])
            } else {
                usual
            };
        }
        left -= 1;
        let hard = random.hard_code(dtype) & (format.sign_mask() | format.magnitude_mask());
        let field = top.saturating_sub(random.below(if kind < 4 { 3 } else { 20 })) as u64;
        let rest = format.sign_mask() | format.fraction_mask();
        match kind {
            0 => hard & format.sign_mask(),
            1 if specials && random.below(40) == 0 => hard | (format.max_code() + 1),
            2 | 5 => random.next() & rest | field << format.fraction_bits(),
            _ => hard & rest | field << format.fraction_bits(),
        }
    });
    flat.view().reshape(shape).unwrap().to_tensor().unwrap()
}

/// Tensors for the codes, the scales and the global scale. `place` makes the first two.
pub(super) fn parts(
    device: &Device,
    (scheme, shape): (Scheme, &[usize]),
    mut place: impl FnMut(DType, &[usize]) -> DeviceTensor,
) -> (DeviceTensor, DeviceTensor, Option<DeviceTensor>) {
    let layouts = [scheme.codes_layout(shape).unwrap(), scheme.scales_layout(shape).unwrap()];
    let [codes, scales] = layouts.map(|layout| place(layout.dtype(), layout.shape()));
    (codes, scales, scheme.has_global_scale().then(|| device.zeros(F32, []).unwrap()))
}

/// Compares quantizing, and then fake quantizing and dequantizing if `decodes`.
fn check_placed(
    device: &Device,
    (job, scheme): (&Quantize, Scheme),
    values: &Tensor,
    decodes: bool,
    mut place: impl FnMut(DType, &[usize]) -> DeviceTensor,
) {
    let (dtype, shape) = (values.dtype(), values.shape());
    let case = (job, dtype, shape);
    let src = place(dtype, shape);
    device.copy(&device.upload(values).unwrap(), &src).unwrap();
    let (codes, scales, global) = parts(device, (scheme, shape), &mut place);
    device.quantize(job, &src, &codes, &scales, global.as_ref()).unwrap();
    let expected = job.to_quantized(values).unwrap();
    let got = global.as_ref().map(|global| global.to_tensor().unwrap().get([]).unwrap());
    assert_eq!(got, expected.global_scale(), "{case:?}");
    assert_same(&scales.to_tensor().unwrap(), expected.scales(), &[], ("scales", case));
    assert_same(&codes.to_tensor().unwrap(), expected.codes(), &[], ("codes", case));
    if decodes {
        let (expected, dst) = (expected.dequantize(dtype).unwrap(), place(dtype, shape));
        device
            .dequantize(&Dequantize::new(scheme), &codes, &scales, global.as_ref(), &dst)
            .unwrap();
        assert_same(&dst.to_tensor().unwrap(), &expected, &[values], ("dequantized", case));
        device.fake_quantize(job, &src, &src).unwrap();
        assert_same(&src.to_tensor().unwrap(), &expected, &[values], ("fake", case));
    }
}

fn check(device: &Device, job: (&Quantize, Scheme), values: &Tensor, decodes: bool) {
    check_placed(device, job, values, decodes, |dtype, shape| device.zeros(dtype, shape).unwrap());
}

#[test]
fn every_scheme_rule_and_mode() {
    let Some(device) = device() else { return };
    let random = &mut Random(21);
    for _ in 0..if exhaustive() { 20 } else { 1 } {
        for &scheme in &device_schemes() {
            // The rules that have one scale for many values need more tensors to see as many.
            let repeats = if scheme.group().is_some() { 1 } else { 3 };
            for &rule in scheme.scale_rules().repeat(repeats).iter() {
                for rounding in modes() {
                    for dtype in [F32, Bf16, F16] {
                        let specials = random.below(2) == 0;
                        let values = weights(random, dtype, &[24, 134], specials);
                        let job = Quantize::new(scheme).scale_rule(rule).rounding(rounding);
                        check(&device, (&job, scheme), &values, true);
                    }
                }
            }
        }
    }
}

#[test]
fn options_and_layouts() {
    let Some(device) = device() else { return };
    let random = &mut Random(22);
    for _ in 0..if exhaustive() { 5000 } else { 300 } {
        let scheme = random.pick(&device_schemes());
        let rank = if scheme == Scheme::Fp8Block { 2 } else { random.below(4) };
        let mut shape: Vec<_> = (1..rank).map(|_| random.pick(&[0, 1, 2, 3, 3, 5, 5])).collect();
        if scheme == Scheme::Fp8Block {
            shape[0] = random.pick(&[0, 1, 128, 131]);
        }
        shape.extend((rank > 0).then(|| random.pick(&[0, 1, 2, 7, 16, 32, 50, 64, 130, 258])));
        if scheme.codes_layout(&shape).is_err() {
            continue;
        }
        let mut job = Quantize::new(scheme).scale_rule(random.pick(scheme.scale_rules()));
        let rounding = random.pick(&[STOCHASTIC, Rounding::NearestEven]);
        job = job.rounding(rounding);
        job = match random.below(4) {
            0 | 1 if rounding != STOCHASTIC => job,
            0 => job.offset(random.pick(&[1, (1 << 33) - 20])),
            1 => job.tile(vec![3; rank], vec![300; rank]),
            2 if scheme.needs_amax() => {
                job.amax(random.pick(&[0.0, -0.0, 1e-42, 1e-20, 0.7, 3e4, f32::MAX]))
            }
            _ => job,
        };
        if scheme.group().is_none() {
            job = job.scale_dtype(random.pick(&[F32, Bf16, F16]));
        }
        let dtype = random.pick(&[F32, Bf16, F16]);
        let values = weights(random, dtype, &shape, true);
        check_placed(&device, (&job, scheme), &values, true, |dtype, shape| {
            let (layout, len) = scattered(random, dtype, shape);
            device.zeros(U8, [len]).unwrap().with_layout(layout).unwrap()
        });
    }
}

/// Codes and scales that no quantizer wrote, NaN among them, in every type that is read or written.
fn check_any_codes(device: &Device, random: &mut Random, scheme: Scheme, shape: [usize; 2]) {
    let (codes, scales) =
        (scheme.codes_layout(shape).unwrap(), scheme.scales_layout(shape).unwrap());
    let scale_types = match scales.dtype() {
        F32 => vec![F32, Bf16, F16],
        U8 => vec![U8, E8M0],
        own => vec![own; 3],
    };
    for (scale_type, to) in
        scale_types.into_iter().flat_map(|each| [F64, F32, Bf16, F16].map(|to| (each, to)))
    {
        let flat =
            [random.covering(codes.dtype(), codes.len()), random.tensor(scale_type, scales.len())];
        let [codes, scales] = [(&flat[0], &codes), (&flat[1], &scales)]
            .map(|(flat, layout)| flat.view().reshape(layout.shape()).unwrap());
        let mut job = Dequantize::new(scheme);
        if scheme.has_global_scale() {
            job = job.global_scale(random.pick(&[1e-44, 1e-35, 0.3, 2688.0, 7e4, 1e33, f32::MAX]));
        }
        let mut expected = Tensor::zeros(to, shape).unwrap();
        job.run(&codes, &scales, &mut expected).unwrap();
        let [codes, scales] = [codes, scales].map(|part| device.upload(&part).unwrap());
        let dst = device.zeros(to, shape).unwrap();
        device.dequantize(&job, &codes, &scales, None, &dst).unwrap();
        assert_same(&dst.to_tensor().unwrap(), &expected, &[], (&job, scale_type));
    }
}

#[test]
fn dequantizing_any_codes_and_scales() {
    let Some(device) = device() else { return };
    let random = &mut Random(23);
    for &scheme in &device_schemes() {
        check_any_codes(&device, random, scheme, [260, 130]);
    }
}

/// The last field says whether to decode too.
type Case = (Scheme, ScaleRule, DType, Rounding, bool);

/// Every kernel that quantizes.
pub(super) const SPECIALISED: [Case; 6] = [
    (Scheme::Fp8Tensor, ScaleRule::Amax, F32, Rounding::NearestEven, false),
    (Scheme::Fp8Channel, ScaleRule::Amax, F16, STOCHASTIC, false),
    (Scheme::Fp8Block, ScaleRule::Amax, Bf16, Rounding::NearestEven, true),
    (Scheme::Mxfp4, ScaleRule::Even, Bf16, STOCHASTIC, false),
    (Scheme::Nvfp4, ScaleRule::Best, Bf16, Rounding::NearestEven, true),
    (Scheme::Q8_0, ScaleRule::Amax, F32, Rounding::NearestEven, false),
];

/// Leaves short groups and tiles at the edges.
pub(super) const LARGE_MATRIX: [usize; 2] = [530, 544];

fn check_specialised(device: &Device, random: &mut Random, case: Case) {
    let (scheme, rule, dtype, rounding, decodes) = case;
    let job = Quantize::new(scheme).scale_rule(rule).rounding(rounding);
    for specials in [false, true] {
        check(device, (&job, scheme), &weights(random, dtype, &LARGE_MATRIX, specials), decodes);
    }
    // Ordinary weights of few bits, whose quotients by their scales are often next to ties.
    let shape = [66, 4096];
    let values =
        Vec::from_iter((0..66 * 4096).map(|_| (random.below(379) as f32 - 189.0) / 1024.0));
    let values = Cast::new().to_tensor(&View::new(&values, shape).unwrap(), dtype).unwrap();
    check(device, (&job, scheme), &values, decodes);
}

#[test]
fn a_specialised_kernel_for_every_scheme_and_rule() {
    if !exhaustive() || device().is_none() {
        return;
    }
    in_parallel(&device_schemes(), |&scheme| {
        let (device, random) = (own_device().unwrap(), &mut Random(29));
        for &rule in scheme.scale_rules() {
            for dtype in [F32, Bf16, F16] {
                for mode in [Rounding::NearestEven, STOCHASTIC, random.pick(&modes())] {
                    check_specialised(&device, random, (scheme, rule, dtype, mode, true));
                }
            }
        }
        check_any_codes(&device, random, scheme, LARGE_MATRIX);
    });
}

/// A group of threads cannot hold such a row, and reads it twice.
#[test]
fn long_rows() {
    let Some(device) = device() else { return };
    let job = Quantize::new(Scheme::Fp8Channel).rounding(STOCHASTIC);
    let values = weights(&mut Random(30), F16, &[7, 40_008], true);
    check(&device, (&job, Scheme::Fp8Channel), &values, false);
}

#[test]
fn specialised_kernels() {
    let Some(device) = device() else { return };
    let random = &mut Random(24);
    for case in SPECIALISED {
        check_specialised(&device, random, case);
    }
    // Rows that no vector fits.
    let job = (&Quantize::new(Scheme::Mxfp8), Scheme::Mxfp8);
    check(&device, job, &weights(random, Bf16, &[530, 515], true), false);
}

#[test]
fn the_codes_may_replace_the_values() {
    let Some(device) = device() else { return };
    let values = weights(&mut Random(25), Bf16, &[64, 256], false);
    let job = Quantize::new(Scheme::Mxfp8);
    let src = device.upload(&values).unwrap();
    let codes = src.with_layout(Layout::new(E4M3, [64, 256]).unwrap()).unwrap().flip(0).unwrap();
    device.quantize(&job, &src, &codes, &device.zeros(U8, [64, 8]).unwrap(), None).unwrap();
    let expected = job.to_quantized(&values).unwrap();
    assert_same(&codes.to_tensor().unwrap(), expected.codes(), &[&values], "in place");
}

#[test]
fn bad_parts_write_nothing() {
    let Some(device) = device() else { return };
    let src = device.upload(&[1.0f32; 32]).unwrap();
    let bytes = device.upload(&[7u8; 18]).unwrap();
    let [codes, scale, within] =
        [0..16, 17..18, 0..1].map(|range| bytes.slice(0, range, 1).unwrap());
    let short = bytes.with_layout(Layout::with_strides(E4M3, [2], [1], 16).unwrap()).unwrap();
    let (mx, nv) = (Quantize::new(Scheme::Mxfp4), Quantize::new(Scheme::Nvfp4));
    let (one, unpack) = (src.select(0, 0).unwrap(), Dequantize::new(Scheme::Nvfp4));
    let results = [
        (device.quantize(&mx, &src, &bytes, &scale, None), "disagree"),
        (device.quantize(&mx, &src, &codes, &within, None), "overlap"),
        (device.quantize(&mx, &src, &codes, &scale, Some(&one)), "no global scale"),
        (device.quantize(&nv, &src, &codes, &short, None), "has a global scale"),
        (device.quantize(&nv, &src, &codes, &short, Some(&src)), "one f32"),
        (device.quantize(&nv, &src, &codes, &short, Some(&device.constant(1.0))), "constant"),
        (device.quantize(&nv.scale_rule(ScaleRule::Ceil), &src, &codes, &short, None), "rule"),
        (device.fake_quantize(&mx, &src, &one), "shape"),
        (device.dequantize(&unpack, &codes, &short, None, &src), "needs its global scale"),
        (device.dequantize(&unpack, &codes, &short, Some(&scale), &src), "one f32"),
    ];
    for (result, words) in results {
        assert_fails(result, ErrorKind::Operand, words);
    }
    assert_eq!(bytes.to_tensor().unwrap().as_bytes(), [7; 18]);
    assert_eq!(src.to_tensor().unwrap().as_slice::<f32>().unwrap(), [1.0; 32]);
}
