//! Hashes that pin every output bit across back ends and releases.
//!
//! The oracle confirms each output before it is hashed, so a changed hash means that the rules or
//! these inputs changed. Inputs come from `Rng::bits` alone, so that other tests' samples are free
//! to improve.

use narrowcast::{DType, Function, Rounding, Scheme};
use narrowcast_verify::oracle::{Operation, SplitMix64, Value, nearest, width};

use crate::quantize::{SOURCES, rules};
use crate::support::{
    Buffer, Job, Rng, Settings, check_arithmetic, check_cast, check_math, operand_types, types,
};

/// The first half is any bits, and the second ordinary values.
fn input(dtype: DType, seed: u64, shape: &[usize]) -> Buffer {
    let (mut rng, buffer) = (Rng::new(seed), Buffer::row_major(dtype, shape));
    let code = |i| match rng.bits() {
        bits if 2 * i < buffer.len() => bits >> (64 - width(dtype)),
        bits => nearest(&Value::new(bits & 1 == 1, bits, (bits >> 1 & 15) as i32 - 72), dtype),
    };
    let codes: Vec<u64> = (0..buffer.len()).map(code).collect();
    buffer.filled(&codes)
}

fn hash(codes: impl IntoIterator<Item = u64>) -> String {
    format!(
        "\t{:08x}",
        codes.into_iter().fold(0, |state, code| SplitMix64(state ^ code).draw()) >> 32
    )
}

/// One hash for each mode, of the outputs of `run` in that mode.
fn row(name: String, run: impl Fn(Rounding) -> Vec<u64>) -> String {
    Rounding::all(2025).fold(name, |row, rounding| row + &hash(run(rounding)))
}

fn policies(rounding: Rounding, target: DType) -> Vec<Settings> {
    let nearest_even =
        Settings::all(target).into_iter().filter(|s| s.rounding == Rounding::NearestEven);
    nearest_even.map(|settings| Settings { rounding, ..settings }).collect()
}

fn compare(group: &str, rows: impl Iterator<Item = String>) {
    let rows: Vec<String> = rows.map(|row| format!("{group} {row}")).collect();
    let table = include_str!("../cases/golden.tsv");
    let pinned: Vec<&str> = table.lines().filter(|line| line.starts_with(group)).collect();
    let changed: Vec<&str> =
        rows.iter().map(String::as_str).filter(|row| !pinned.contains(row)).collect();
    assert!(changed.is_empty(), "not in golden.tsv:\n{}\n", changed.join("\n"));
    assert_eq!(rows.len(), pinned.len(), "golden.tsv has {group} rows that nothing gives");
}

#[test]
fn casts() {
    let sources: Vec<Buffer> = types().map(|dtype| input(dtype, 1, &[48])).collect();
    let cast_row = |target: DType| {
        row(format!("to {target}"), |rounding| {
            let mut dst = Buffer::row_major(target, &[48]);
            let settings = policies(rounding, target);
            sources.iter().flat_map(|src| check_cast(src, &mut dst, &settings).concat()).collect()
        })
    };
    compare("cast", types().map(cast_row));
}

#[test]
fn arithmetic() {
    let names = ["add", "subtract", "multiply", "divide", "multiply-by-0.3"];
    let operations = Operation::PLAIN.into_iter().chain([Operation::Multiply(0.3)]).zip(names);
    let rows = operations.flat_map(|(operation, name)| {
        operand_types().into_iter().map(move |dtype| {
            let (a, b) = (input(dtype, 2, &[64]), input(dtype, 3, &[64]));
            row(format!("{name} {dtype}"), |rounding| {
                let mut dst = Buffer::row_major(dtype, &[64]);
                check_arithmetic(operation, Some(&a), &b, &mut dst, &policies(rounding, dtype))
                    .concat()
            })
        })
    });
    compare("arithmetic", rows);
}

#[test]
fn functions() {
    let rows = Function::ALL.iter().flat_map(|&function| {
        types().filter_map(move |dtype| {
            let mut dst = Buffer::row_major(crate::math::output(function, dtype)?, &[1024]);
            let codes = check_math(function, Some(&input(dtype, 4, &[1024])), &mut dst);
            Some(format!("{} {dtype}{}", function.name(), hash(codes)))
        })
    });
    compare("function", rows);
}

#[test]
fn quantization() {
    let shape = [2, 40];
    let sources = SOURCES.map(|dtype| input(dtype, 5, &[2, 2, 40]));
    let ordinary =
        sources.map(|both| Buffer::row_major(both.dtype, &shape).filled(&both.codes()[80..]));
    let rows = Scheme::ALL
        .iter()
        .flat_map(|&scheme| rules(scheme).iter().map(move |&rule| (scheme, rule)));
    let scheme_row = |(scheme, rule)| {
        row(format!("{scheme} {rule}"), |rounding| {
            let outputs = ordinary.iter().flat_map(|src| {
                let blocks = Job::new(scheme, rule, Settings::new(rounding)).check(src, None);
                let decoded =
                    blocks.check_dequantize(&mut Buffer::row_major(src.dtype, &shape), None);
                let global = blocks.global.map(|global| global.to_bits().into());
                [blocks.codes, blocks.scales, decoded, global.into_iter().collect()].concat()
            });
            outputs.collect()
        })
    };
    compare("quantize", rows.map(scheme_row));
}
