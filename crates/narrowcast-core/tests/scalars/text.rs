use narrowcast_core::raw::parse_decimal;
use narrowcast_core::{Bf16, E2M3, E4M3, E8M0, F16, Format, Rounding};

#[test]
fn every_value_survives_printing_and_parsing() {
    for_types!(all, |T, reference| {
        for (x, value) in values!(T, reference) {
            for text in [format!("{x}"), format!("{x:?}"), format!("{x:e}")] {
                assert_code!(text.parse::<T>().unwrap(), reference.nearest(value), "{text}");
            }
        }
    });
}

#[test]
fn no_shorter_or_nearer_decimal_reads_back() {
    for_types!(all, |T, reference| {
        for (x, value) in values!(T, reference).filter(|(_, v)| *v > 0.0 && v.is_finite()) {
            let text = format!("{x:e}").replace('.', "");
            let (digits, exponent) = text.split_once('e').unwrap();
            let unit = exponent.parse::<i32>().unwrap() + 1 - digits.len() as i32;
            let n: u32 = digits.parse().unwrap();
            let decimal = |n: u32| format!("{n}e{unit}").parse::<f64>().unwrap();
            let overflow = reference.magnitudes.iter().rev().take(2).sum::<f64>() / 2.0;
            let reads_back = |n| {
                reference.nearest(decimal(n)) == u32::from(x.to_bits()) && decimal(n) < overflow
            };
            if n > 9 {
                assert!(!reads_back(n / 10 * 10) && !reads_back(n / 10 * 10 + 10), "{x}");
            }
            let distance = |n| (decimal(n) - value).abs();
            for other in [n - 1, n + 1].into_iter().filter(|&other| reads_back(other)) {
                assert!(distance(n) <= distance(other) * (1.0 + 1e-9), "{x}");
            }
        }
    });
}

#[test]
fn formatting_honours_its_flags() {
    let x = Bf16::from_f32(0.1);
    assert_eq!(format!("{x} {x:?} {x:e} {x:E}"), "0.1 0.1 1e-1 1E-1");
    assert_eq!(format!("{x:.5} {x:.12} {x:.3e}"), "0.10010 0.100097656250 1.001e-1");
    assert_eq!(format!("{x:6}|{x:*<6}|{x:+07}|{x:^9.2}"), "   0.1|0.1***|+0000.1|  0.10   ");
    assert_eq!(format!("{x:x} {x:#06X} {x:016b}"), "3dcd 0x3DCD 0011110111001101");
    let specials =
        [F16::ONE, F16::NEG_ZERO, F16::NEG_INFINITY, F16::NAN, F16::MAX, F16::from_bits(1)];
    assert_eq!(format!("{specials:?}"), "[1.0, -0.0, -inf, NaN, 65500.0, 6e-8]");
    assert_eq!(
        format!("{} {:.0} {} {:e}", E4M3::MAX, E4M3::MAX, E2M3::MAX, E8M0::MIN),
        "450 448 7.5 6e-39"
    );
}

/// The decimals a hair below and above `value`, far past f64's precision.
fn hairs(value: f64) -> [String; 2] {
    let exact = format!("{value:.220e}");
    let (mantissa, exponent) = exact.split_once('e').unwrap();
    let last = mantissa.rfind(|digit| !matches!(digit, '0' | '.')).unwrap();
    let lowered = char::from(mantissa.as_bytes()[last] - 1);
    let nines = mantissa[last + 1..].replace('0', "9");
    [format!("{}{lowered}{nines}e{exponent}", &mantissa[..last]), format!("{mantissa}1e{exponent}")]
}

#[test]
fn every_tie_is_decided_by_its_last_digit() {
    for_types!(all, |T, reference| {
        for point in reference.boundaries().filter(|&point| point > 0.0) {
            let [below, above] = hairs(point);
            for (text, error) in [(below, -1.0), (format!("{point:.150}"), 0.0), (above, 1.0)] {
                let expected = reference.round_beside(point, error, Rounding::NearestEven);
                assert_code!(text.parse::<T>().unwrap(), expected, "{text}");
            }
        }
    });
}

#[test]
fn parsed_decimals_round_once_to_f32_in_directed_modes() {
    for x in [f32::from_bits(1), f32::MIN_POSITIVE.next_down(), 0.1, 1.0, f32::MAX] {
        let [below, above] = hairs(x.into()).map(|text| parse_decimal(&text).unwrap());
        let round = |value, rounding: Rounding| Format::F32.encode(value, rounding.into());
        assert_eq!(round(below, Rounding::Down), u64::from(x.next_down().to_bits()));
        assert_eq!(round(above, Rounding::Up), u64::from(x.next_up().to_bits()));
    }
}

#[test]
fn text_may_have_any_length_and_exponent() {
    let zeros = "0".repeat(1_000_000);
    for (text, code) in [
        (format!("2049.{zeros}"), 0x6800),
        (format!("2049.{zeros}1"), 0x6801),
        (format!("-0.{zeros}15e1000001"), 0xbe00),
        (format!("{zeros}15{zeros}E-{zeros}1000001"), 0x3e00),
        (format!("1e1{zeros}"), 0x7c00),
        (format!("-1e-1{zeros}"), 0x8000),
        (format!("0e1{zeros}"), 0),
    ] {
        assert_code!(text.parse::<F16>().unwrap(), code, "{text:.20}");
    }
}

#[test]
fn the_grammar_is_that_of_f32() {
    for text in ["+.5", "5.", "1E+2", "-0", "inf", "-Infinity", "007"] {
        assert_eq!(
            text.parse::<Bf16>().unwrap().to_f32().to_bits(),
            text.parse::<f32>().unwrap().to_bits()
        );
    }
    assert!("nan".parse::<Bf16>().unwrap().is_nan());
    for text in
        ["", " 1", "1 ", ".", "e5", "1e", "1e+", "--1", "1.2.3", "0x10", "1_0", "1,5", "１", "1\0"]
    {
        assert_eq!(text.parse::<Bf16>().unwrap_err(), text.parse::<f32>().unwrap_err());
    }
}
