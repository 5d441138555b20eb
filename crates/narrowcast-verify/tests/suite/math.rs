//! Bulk functions give the scalar's bits. tests/python/test_mpfr.py checks them against MPFR.

use narrowcast::{DType, Function, Math};
use narrowcast_verify::oracle::{float, width};

use crate::support::{Buffer, Rng, check_math, edges, every_code, ok, types};

/// The output's type, where `function` takes `dtype`.
pub fn output(function: Function, dtype: DType) -> Option<DType> {
    match function {
        Function::IsNan => float(dtype).map(|_| DType::U8),
        Function::Abs => float(dtype).map(|_| dtype),
        _ => [DType::Bf16, DType::F16].contains(&dtype).then_some(dtype),
    }
}

#[test]
fn every_function_on_every_input() {
    let mut rng = Rng::new(1);
    for &function in Function::ALL {
        for dtype in types() {
            assert_eq!(
                function.output(dtype).ok(),
                output(function, dtype),
                "{function:?} {dtype}"
            );
            let Some(output) = output(function, dtype) else { continue };
            let codes = match width(dtype) {
                ..=8 => every_code(dtype),
                16 => rng.thinned(every_code(dtype)),
                _ => rng.codes(dtype, 1000),
            };
            let mut src = Buffer::of(dtype, &[codes, edges(dtype)].concat());
            let mut dst = Buffer::row_major(output, &src.shape);
            let expected = check_math(function, Some(&src), &mut dst);
            let tensor = ok(Math::new(function).to_tensor(&src.view()));
            dst.expect(
                &expected,
                |_| "to_tensor".into(),
                |_, mut dst| dst.copy_from(&tensor).map(drop),
            );
            if output == dtype {
                check_math(function, None, &mut src);
            }
        }
    }
}

#[test]
fn short_forms() {
    let src = Buffer::row_major(DType::F16, &[200]).sampled(&mut Rng::new(2));
    macro_rules! check {
        ($($short:ident $function:ident)*) => {$(
            let mut dst = Buffer::row_major(output(Function::$function, src.dtype).unwrap(), &[200]);
            let expected = check_math(Function::$function, Some(&src), &mut dst);
            dst.expect(&expected, |_| stringify!($short).into(), |_, mut dst| narrowcast::$short(&src.view(), &mut dst));
        )*};
    }
    check!(sqrt Sqrt exp Exp exp2 Exp2 log Log log2 Log2 tanh Tanh abs Abs isnan IsNan);
}
