//! Every pair of types, in every mode and policy.

use narrowcast::{Cast, DType, Rounding, View, ViewMut};
use narrowcast_verify::oracle::{float, width};

use crate::support::{
    Buffer, Rng, Settings, check_cast, edges, every_code, is_misrounded, ok, scaled, types,
};

/// Each tie sits among its neighbours, and then special values sit among ordinary ones.
pub fn inputs(rng: &mut Rng, source: DType, target: DType) -> Vec<u64> {
    let mut codes = match width(source) {
        ..=8 => every_code(source),
        16 => rng.thinned(every_code(source)),
        _ => rng.ties(source, target),
    };
    codes.extend(edges(source));
    if let Some(format) = float(source).filter(|_| width(source) > 16) {
        let nan = |bit: u32| (format.largest + 1) | (1 << bit) | (u64::from(bit % 2) * format.sign);
        codes.extend((0..format.fraction_bits).map(nan));
    }
    codes.extend(rng.codes(source, scaled(4000) + codes.len() % 2 + scaled(4000) % 2));
    codes
}

macro_rules! to_every_type {
    ($($name:ident: $source:ident,)*) => {
        $(#[test]
        fn $name() {
            let mut rng = Rng::new(1);
            for target in types() {
                let src = Buffer::of(DType::$source, &inputs(&mut rng, DType::$source, target));
                check_cast(&src, &mut Buffer::row_major(target, &src.shape), &Settings::all(target));
            }
        })*

        #[test]
        fn every_type_is_a_source() {
            let sources = [$(DType::$source),*];
            assert!(types().all(|dtype| sources.contains(&dtype)));
        }
    };
}

to_every_type! {
    from_f64: F64, from_f32: F32, from_f16: F16, from_bf16: Bf16,
    from_e4m3: E4M3, from_e5m2: E5M2, from_e4m3fnuz: E4M3Fnuz, from_e5m2fnuz: E5M2Fnuz,
    from_e2m3: E2M3, from_e3m2: E3M2, from_e2m1: E2M1, from_e2m1_packed: E2M1Packed, from_e8m0: E8M0,
    from_u8: U8, from_i8: I8, from_u16: U16, from_i16: I16,
    from_u32: U32, from_i32: I32, from_u64: U64, from_i64: I64,
}

#[test]
fn new_outputs_hold_what_the_callers_buffer_would() {
    let src = Buffer::row_major(DType::F32, &[3, 50]).sampled(&mut Rng::new(2));
    let up = Cast::new().rounding(Rounding::Up);
    for target in types() {
        let mut dst = Buffer::row_major(target, &src.shape);
        let expected = check_cast(&src, &mut dst, &[Settings::new(Rounding::Up)]).remove(0);
        let tensor = ok(up.to_tensor(&src.view(), target));
        dst.expect(
            &expected,
            |_| "to_tensor".into(),
            |_, mut dst| dst.copy_from(&tensor).map(drop),
        );
        if target == DType::U16 {
            let vector = ok(up.to_vec::<u16>(&src.view()));
            assert!(vector.into_iter().map(u64::from).eq(expected));
        }
    }
}

#[test]
#[allow(unsafe_code, reason = "only raw views can share their memory")]
fn an_input_may_be_its_own_output() {
    let mut rng = Rng::new(3);
    let pairs = types().flat_map(|a| types().map(move |b| (a, b)));
    for (source, target) in pairs.filter(|&(a, b)| width(a) == width(b) && !is_misrounded(b)) {
        let shape = [3, 2 * rng.below(scaled(1500)) + 2];
        let mut memory = Buffer::row_major(source, &shape).sampled(&mut rng);
        let settings = Settings::random(&mut rng, target);
        let expected = check_cast(&memory, &mut Buffer::row_major(target, &shape), &[settings]);
        let describe = |_| format!("{source} to {target} in place, {settings:?}");
        memory.expect(&expected[0], describe, |isa, view| {
            let (strides, offset) = (view.layout().byte_strides(), view.layout().byte_offset());
            let first = view.into_buffer::<u8>().unwrap()[offset..].as_mut_ptr();
            // SAFETY: both views cover exactly the buffer's elements, which nothing else uses now.
            let (src, dst) = unsafe {
                let src = View::from_raw_parts(first, source, shape, &strides);
                (src, ViewMut::from_raw_parts(first, target, shape, &strides))
            };
            settings.cast(isa).run(&src?, &mut dst?)
        });
    }
}
