//! Inputs with known answers, most of which some other library gets wrong.

use narrowcast::{DType, Overflow, Rounding};
use narrowcast_verify::oracle::{Operation, decode, nearest};

use crate::support::{Buffer, Settings, check_arithmetic, check_cast};

/// Enough copies of a case to fill vectors and leave a tail.
const COPIES: usize = 70;

fn rows<const N: usize>(table: &str) -> impl Iterator<Item = [&str; N]> {
    table.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>().try_into().unwrap())
}

fn settings(rounding: &str, overflow: &str) -> [Settings; 1] {
    let overflow = Overflow::from_name(overflow).unwrap();
    [Settings { overflow, ..Settings::new(Rounding::from_name(rounding, 0).unwrap()) }]
}

#[test]
fn known_casts() {
    for [from, bits, to, rounding, overflow, expected, why] in
        rows(include_str!("../cases/cast.tsv"))
    {
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let src = Buffer::of(from.parse().unwrap(), &[hex(bits); COPIES]);
        let mut dst = Buffer::row_major(to.parse().unwrap(), &[COPIES]);
        let got = check_cast(&src, &mut dst, &settings(rounding, overflow))[0][0];
        let right =
            if expected == "NaN" { decode(dst.dtype, got).is_nan() } else { got == hex(expected) };
        assert!(right, "{from} {bits} to {to}, {rounding}: {got:x}, not {expected} ({why})");
    }
}

#[test]
fn known_products() {
    let code = |dtype, text: &str| {
        nearest(&decode(DType::F64, text.parse::<f64>().unwrap().to_bits()), dtype)
    };
    let operand = |name: &str, text| {
        let dtype = name.parse().unwrap();
        Buffer::of(dtype, &[code(dtype, text); COPIES])
    };
    for row in rows(include_str!("../cases/multiply.tsv")) {
        let [a_type, a, b_type, b, scale, to, rounding, overflow, expected, _] = row;
        let scale = scale.split('/').map(|part| part.parse::<f32>().unwrap()).reduce(|n, d| n / d);
        let (a, b) = (operand(a_type, a), operand(b_type, b));
        let mut dst = Buffer::row_major(to.parse().unwrap(), &[COPIES]);
        let multiply = Operation::Multiply(scale.unwrap());
        let got = check_arithmetic(multiply, Some(&a), &b, &mut dst, &settings(rounding, overflow));
        assert_eq!(got[0][0], code(dst.dtype, expected), "{row:?}");
    }
}
