//! One quantization, and its inverse, compared with the oracle on every back end.

use std::collections::HashMap;

use narrowcast::DType::{self, *};
use narrowcast::{Dequantize, Isa, Quantize, ScaleRule, Scheme};
use narrowcast_verify::oracle::{
    BlockCodec, Value, decode, global_scale, mx_scale, nearest, nvfp4_scale, q8_scale,
    quotient_scale,
};

use super::{Buffer, Rng, Settings, ok};

/// The schemes whose codes are elements of a type. Those of the others count levels.
pub const ELEMENT_SCHEMES: &[Scheme] = {
    use Scheme::*;
    &[Fp8Tensor, Fp8Channel, Fp8Block, Mxfp8, Mxfp6E2M3, Mxfp6E3M2, Mxfp4, Nvfp4, Q8_0, Int8Channel]
};

/// The types of a scheme's elements and scales.
pub fn scheme_types(scheme: Scheme) -> (DType, DType) {
    match scheme {
        Scheme::Fp8Tensor | Scheme::Fp8Channel | Scheme::Fp8Block => (E4M3, F32),
        Scheme::Mxfp8 => (E4M3, E8M0),
        Scheme::Mxfp6E2M3 => (E2M3, E8M0),
        Scheme::Mxfp6E3M2 => (E3M2, E8M0),
        Scheme::Mxfp4 => (E2M1, E8M0),
        Scheme::Nvfp4 => (E2M1, E4M3),
        Scheme::Q8_0 => (I8, F16),
        Scheme::Int8Channel => (I8, F32),
        _ => panic!("no rule for {scheme}"),
    }
}

/// A scheme with its options.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub scheme: Scheme,
    pub rule: ScaleRule,
    pub settings: Settings,
    pub amax: Option<f32>,
    pub scale_dtype: Option<DType>,
}

/// A quantized array, with one code to an element.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocks {
    pub scheme: Scheme,
    pub shape: Vec<usize>,
    pub codes: Vec<u64>,
    pub scales: Vec<u64>,
    pub global: Option<f32>,
}

/// The shape of the scales, and which of them each element uses.
pub fn scale_map(scheme: Scheme, shape: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let (&columns, outer) = shape.split_last().unwrap();
    let elements = 0..shape.iter().product();
    let (height, width) = match scheme {
        Scheme::Fp8Tensor => return (vec![1], elements.map(|_| 0).collect()),
        Scheme::Fp8Channel | Scheme::Int8Channel => (1, columns),
        Scheme::Fp8Block => (128, 128),
        Scheme::Nvfp4 => (1, 16),
        _ => (1, 32),
    };
    let across = columns.div_ceil(width);
    let shape = outer.iter().map(|length| length.div_ceil(height)).chain([across]).collect();
    (shape, elements.map(|i| i / columns / height * across + i % columns / width).collect())
}

fn exact(value: f32) -> Value {
    decode(F32, value.to_bits().into())
}

fn largest_finite<'a>(values: impl Iterator<Item = &'a Value>) -> Value {
    let largest = values.filter(|value| value.is_finite()).max_by(|a, b| a.compare_magnitude(b));
    largest.map_or(Value::integer(0), Value::abs)
}

impl Job {
    pub fn new(scheme: Scheme, rule: ScaleRule, settings: Settings) -> Self {
        Self { scheme, rule, settings, amax: None, scale_dtype: None }
    }

    pub fn builder(self, isa: Isa) -> Quantize {
        let Settings { rounding, offset, threads, .. } = self.settings;
        let builder = Quantize::new(self.scheme).scale_rule(self.rule).rounding(rounding);
        let amax = self.amax.filter(|_| self.scheme.needs_amax());
        let builder = amax.into_iter().fold(builder, Quantize::amax);
        let builder = self.scale_dtype.into_iter().fold(builder, Quantize::scale_dtype);
        let offset =
            if let narrowcast::Rounding::Stochastic { .. } = rounding { offset } else { 0 };
        builder.offset(offset).threads(threads).isa(isa)
    }

    /// The scales that the rule allows for a block. Only `best` has more than one.
    fn candidates(self, block: &[&Value], tensor_amax: &Value, global: &Value) -> Vec<u64> {
        let (element, scale_type) = scheme_types(self.scheme);
        let amax = largest_finite(block.iter().copied());
        let finite = block.iter().all(|value| value.is_finite());
        let best = self.rule == ScaleRule::Best;
        let spread = |centre: i32, below, above, least, most| {
            let steps = if best { below..=above } else { 0..=0 };
            steps.map(|step: i32| (centre + step).clamp(least, most) as u64).collect()
        };
        match scale_type {
            F32 if finite || element != I8 => {
                let amax = if self.scheme == Scheme::Fp8Tensor { tensor_amax } else { &amax };
                vec![quotient_scale(amax, element, self.scale_dtype.unwrap_or(F32))]
            }
            _ if !finite => vec![nearest(&Value::NAN, scale_type)],
            E4M3 => spread(nvfp4_scale(&amax, global).max(1) as i32, -2, 5, 1, 0x7e),
            F16 => {
                let steps = 0..if best { 8 } else { 1 };
                steps.map(|step| (q8_scale(&amax) + 8 * step).min(0x7bff)).collect()
            }
            _ if amax.is_zero() => vec![0],
            _ => {
                let rule = if best { ScaleRule::Floor } else { self.rule };
                spread(mx_scale(&amax, element, rule), -1, 1, 0, 254)
            }
        }
    }

    /// What the rules give. `best` sums errors in f32, so where two scales are all but equally good
    /// the one in `offered` stands.
    fn expected(self, src: &Buffer, offered: &[u64]) -> Blocks {
        let values: Vec<Value> =
            src.codes().into_iter().map(|code| decode(src.dtype, code)).collect();
        let amax = self.amax.map_or_else(|| largest_finite(values.iter()), exact);
        let global =
            (self.scheme == Scheme::Nvfp4).then(|| f32::from_bits(global_scale(&amax) as u32));
        let (codes, scales) = (vec![0; values.len()], vec![0; offered.len()]);
        let mut blocks =
            Blocks { scheme: self.scheme, shape: src.shape.clone(), codes, scales, global };
        let mut members = vec![Vec::new(); offered.len()];
        for (i, block) in scale_map(self.scheme, &src.shape).1.into_iter().enumerate() {
            members[block].push(i);
        }
        for (block, members) in members.iter().enumerate() {
            let inputs: Vec<&Value> = members.iter().map(|&i| &values[i]).collect();
            let candidates = self.candidates(&inputs, &amax, &exact(global.unwrap_or(1.0)));
            let attempt = |&scale: &u64| {
                let codec = blocks.codec(scale);
                let Settings { rounding, offset, .. } = self.settings;
                let encode =
                    |&i: &usize| codec.encode(&values[i], src.dtype, rounding, offset + i as u64);
                let codes: Vec<u64> = members.iter().map(encode).collect();
                let square = |(x, &code): (&&Value, &u64)| {
                    (x.to_f64() - codec.decode(code).to_f64()).powi(2)
                };
                let error = if candidates.len() > 1 {
                    inputs.iter().zip(&codes).map(square).sum()
                } else {
                    0.0
                };
                (error, scale, codes)
            };
            let attempts: Vec<(f64, u64, Vec<u64>)> = candidates.iter().map(attempt).collect();
            let least = attempts.iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            let size: f64 = inputs.iter().map(|x| x.to_f64().powi(2)).sum();
            // In f32 each difference is off by about 2^-23 of its input.
            let slack = 4e-6 * least.0 + 5e-7 * (least.0 * size).sqrt() + 1e-13 * size;
            let exact_tie = |error: f64| error == least.0 && scheme_types(self.scheme).1 == E8M0;
            let stands = |&&(error, scale, _): &&(f64, u64, Vec<u64>)| {
                scale == offered[block] && error <= least.0 + slack && !exact_tie(error)
            };
            let (_, scale, codes) = attempts.iter().find(stands).unwrap_or(least);
            blocks.scales[block] = *scale;
            members.iter().zip(codes).for_each(|(&i, &code)| blocks.codes[i] = code);
        }
        blocks
    }

    /// Fake quantization gives what the confirmed `blocks` of `src` decode to. Returns those codes.
    #[track_caller]
    pub fn check_fake(self, src: &Buffer, blocks: &Blocks, dst: &mut Buffer) -> Vec<u64> {
        let expected = blocks.decoded(dst.dtype);
        dst.expect(
            &expected,
            |_| format!("{self:?}, {src}"),
            |isa, mut dst| self.builder(isa).fake_quantize(&src.view(), &mut dst),
        );
        expected
    }

    /// Quantizes into row-major outputs, or with `rng` into random layouts.
    #[track_caller]
    pub fn check(self, src: &Buffer, rng: Option<&mut Rng>) -> Blocks {
        let (mut codes, mut scales) = storage(self.scheme, &src.shape, rng);
        let global = ok(self.builder(Isa::detect()).run(
            &src.view(),
            &mut codes.view_mut(),
            &mut scales.view_mut(),
        ));
        let expected = self.expected(src, &scales.codes());
        assert_eq!(global, expected.global, "{self:?}, {src}");

        let (inputs, owners) = (src.codes(), scale_map(self.scheme, &src.shape).1);
        let (mut codes, mut scales) = (codes.blanked(), scales.blanked());
        let describe_scale = |block: Option<usize>| {
            let members = inputs.iter().zip(&owners).filter(|&(_, &owner)| Some(owner) == block);
            format!(
                "{self:?}, scale for {:x?} of {src}",
                members.map(|(code, _)| code).take(32).collect::<Vec<_>>()
            )
        };
        scales.expect(&expected.scales, describe_scale, |isa, mut scales| {
            let global =
                self.builder(isa).run(&src.view(), &mut codes.clone().view_mut(), &mut scales)?;
            assert_eq!(
                global.map(f32::to_bits),
                expected.global.map(f32::to_bits),
                "{isa}: {self:?}"
            );
            Ok(())
        });
        let per_byte = inputs.len() / codes.len().max(1);
        let describe_code = |byte: Option<usize>| {
            let at = byte.map(|byte| {
                (&inputs[byte * per_byte..][..per_byte], expected.scales[owners[byte * per_byte]])
            });
            format!("{self:?}, global {global:?}, inputs and scale {at:x?} of {src}")
        };
        codes.expect(&expected.stored_codes(), describe_code, |isa, mut codes| {
            self.builder(isa).run(&src.view(), &mut codes, &mut scales.clone().view_mut()).map(drop)
        });
        expected
    }
}

/// Room for codes and scales as a checkpoint holds them.
pub fn storage(scheme: Scheme, shape: &[usize], mut rng: Option<&mut Rng>) -> (Buffer, Buffer) {
    let mut make = |dtype, shape: &[usize]| match &mut rng {
        Some(rng) => Buffer::random(rng, dtype, shape, true),
        None => Buffer::row_major(dtype, shape),
    };
    let (element, scale_type) = scheme_types(scheme);
    let scales =
        make(if scale_type == E8M0 { U8 } else { scale_type }, &scale_map(scheme, shape).0);
    let (columns, outer) = shape.split_last().unwrap();
    (
        if element == E2M1 {
            make(U8, &[outer, &[columns / 2]].concat())
        } else {
            make(element, shape)
        },
        scales,
    )
}

impl Blocks {
    fn codec(&self, scale: u64) -> BlockCodec {
        let (element, scale_type) = scheme_types(self.scheme);
        BlockCodec {
            element,
            scale: decode(scale_type, scale),
            global: exact(self.global.unwrap_or(1.0)),
        }
    }

    pub fn stored_codes(&self) -> Vec<u64> {
        match scheme_types(self.scheme).0 {
            E2M1 => self.codes.chunks(2).map(|pair| pair[0] | pair[1] << 4).collect(),
            _ => self.codes.clone(),
        }
    }

    /// The codes that dequantizing to `dtype` gives.
    pub fn decoded(&self, dtype: DType) -> Vec<u64> {
        let mut known = HashMap::new();
        let element = |(&code, block): (&u64, usize)| {
            let scale = self.scales[block];
            *known
                .entry((code, scale))
                .or_insert_with(|| nearest(&self.codec(scale).decode(code), dtype))
        };
        self.codes.iter().zip(scale_map(self.scheme, &self.shape).1).map(element).collect()
    }

    /// Each element times its scale, before the global scale divides it.
    pub fn scaled_elements(&self) -> Vec<Value> {
        let (element, scale_type) = scheme_types(self.scheme);
        let scales =
            scale_map(self.scheme, &self.shape).1.into_iter().map(|block| self.scales[block]);
        let product = |(&code, scale)| decode(element, code).times(&decode(scale_type, scale));
        self.codes.iter().zip(scales).map(product).collect()
    }

    /// Returns the confirmed codes.
    #[track_caller]
    pub fn check_dequantize(&self, dst: &mut Buffer, rng: Option<&mut Rng>) -> Vec<u64> {
        let (codes, scales) = storage(self.scheme, &self.shape, rng);
        let (codes, scales) = (codes.filled(&self.stored_codes()), scales.filled(&self.scales));
        let builder =
            self.global.into_iter().fold(Dequantize::new(self.scheme), Dequantize::global_scale);
        let describe = |i: Option<usize>| {
            let at =
                i.map(|i| (self.codes[i], self.scales[scale_map(self.scheme, &self.shape).1[i]]));
            format!(
                "{}, global {:?}, code and scale {at:x?} of {codes} and {scales}",
                self.scheme, self.global
            )
        };
        let expected = self.decoded(dst.dtype);
        dst.expect(&expected, describe, |isa, mut dst| {
            builder.clone().isa(isa).run(&codes.view(), &scales.view(), &mut dst)
        });
        expected
    }
}
