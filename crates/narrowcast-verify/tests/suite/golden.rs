//! Hashes that pin every output bit across back ends and releases.
//!
//! The oracle confirms each output before it is hashed, so a changed hash means that the rules or
//! these inputs changed. Inputs come from `Rng::bits` alone, so that other tests' samples are free
//! to improve.

use narrowcast::{DType, Function, Isa, Rounding, ScaleRule, View};
use narrowcast_verify::oracle::{Operation, SplitMix64, Value, nearest, width};

use crate::quantize::{SOURCES, rules};
use crate::reduce::{Reduction, check_quantized};
use crate::support::{
    Buffer, ELEMENT_SCHEMES, Job, Rng, Settings, check_arithmetic, check_cast, check_fma,
    check_math, ok, operand_types, types,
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
    // A row hashes all of these, so a type that is added later must not join them.
    const SOURCE_TYPES: usize = 21;
    let sources: Vec<Buffer> =
        types().take(SOURCE_TYPES).map(|dtype| input(dtype, 1, &[48])).collect();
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
fn fused_multiply_adds() {
    let rows = operand_types().into_iter().map(|dtype| {
        let [a, b, c] = [10, 11, 12].map(|seed| input(dtype, seed, &[64]));
        row(dtype.to_string(), |rounding| {
            let mut dst = Buffer::row_major(dtype, &[64]);
            check_fma([&a, &b, &c], &mut dst, &policies(rounding, dtype)).concat()
        })
    });
    compare("fma", rows);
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
    let rows = ELEMENT_SCHEMES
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

#[test]
fn reductions() {
    let rows = Reduction::ALL.into_iter().flat_map(|reduction| {
        let types = if reduction == Reduction::Amax { SOURCES.to_vec() } else { operand_types() };
        types.into_iter().map(move |dtype| {
            let [a, b] = [13, 14].map(|seed| input(dtype, seed, &[12, 40]));
            row(format!("{reduction:?} {dtype}").to_lowercase(), |rounding| {
                let outputs = [(1, dtype), (1, DType::F32), (0, DType::F64), (1, DType::I64)];
                let check = |(axis, target): (usize, DType)| {
                    let mut dst = Buffer::row_major(target, &[a.shape[1 - axis]]);
                    reduction
                        .check([&a, &b], &[axis], &mut dst, &policies(rounding, DType::F32))
                        .concat()
                };
                outputs.into_iter().flat_map(check).collect()
            })
        })
    });
    compare("reduce", rows);
}

#[test]
fn fake_quantization_and_quantized_dot_products() {
    let (src, b) = (ordinary(DType::Bf16, 15, &[3, 70]), ordinary(DType::F32, 16, &[70]));
    let rows = ELEMENT_SCHEMES.iter().flat_map(|&scheme| {
        let job = |rounding| Job::new(scheme, scheme.default_scale_rule(), Settings::new(rounding));
        let fake = row(format!("fake {scheme}"), |rounding| {
            let mut dst = Buffer::row_major(src.dtype, &src.shape);
            job(rounding).check_fake(&src, &job(rounding).check(&src, None), &mut dst)
        });
        let blocks = job(Rounding::NearestEven).check(&src, None);
        let dot = row(format!("vecdot {scheme}"), |rounding| {
            let mut dst = Buffer::row_major(DType::F32, &[3]);
            check_quantized(&blocks, &b, &mut dst, Settings::new(rounding), None)
        });
        [fake, dot]
    });
    compare("scaled", rows);
}

/// Ordinary values of many sizes. They repeat with a period that no block's length divides.
fn ordinary(dtype: DType, seed: u64, shape: &[usize]) -> Buffer {
    const PERIOD: usize = 1009;
    let (codes, buffer) =
        (input(dtype, seed, &[2 * PERIOD]).codes(), Buffer::row_major(dtype, shape));
    let repeated: Vec<u64> = codes[PERIOD..].iter().copied().cycle().take(buffer.len()).collect();
    buffer.filled(&repeated)
}

/// The one result that every instruction set gives.
fn agreed(run: impl Fn(Isa) -> Vec<u64>) -> Vec<u64> {
    let mut results: Vec<Vec<u64>> = Isa::available().into_iter().map(run).collect();
    results.dedup();
    assert_eq!(results.len(), 1, "the instruction sets disagree");
    results.remove(0)
}

/// The oracle checks these sums only to a tolerance. Their last bits follow from their order.
#[test]
fn the_order_of_a_loss_reports_sums() {
    use DType::{Bf16, E4M3, F32, F64, I8, I64};
    let jobs = [(F32, Bf16, 270_005), (Bf16, E4M3, 3_001), (F64, F32, 3_001), (I64, I8, 3_001)];
    let rows = jobs.into_iter().map(|(source, target, len)| {
        let inputs = [ordinary(source, 6, &[len]), input(source, 7, &[1100])];
        row(format!("{source} to {target}"), |rounding| {
            let figures = |isa, src: View| {
                let loss = ok(Settings::new(rounding).cast(isa).loss(&src, target));
                [loss.signal(), loss.noise(), loss.max_abs_error()].map(f64::to_bits)
            };
            agreed(|isa| inputs.iter().flat_map(|src| figures(isa, src.view())).collect())
        })
    });
    compare("loss", rows);
}

/// Likewise the `best` rule, whose choice between two close errors follows from their last bits.
#[test]
fn the_choices_of_the_best_rule() {
    let schemes =
        ELEMENT_SCHEMES.iter().filter(|&&scheme| rules(scheme).contains(&ScaleRule::Best));
    let inputs = [ordinary(DType::Bf16, 8, &[64, 256]), ordinary(DType::F32, 9, &[50, 74])];
    let rows = schemes.map(|&scheme| {
        row(scheme.to_string(), |rounding| {
            let job = Job::new(scheme, ScaleRule::Best, Settings::new(rounding));
            let scales = |isa, src: View| {
                ok(job.builder(isa).to_quantized(&src)).scales().as_bytes().to_vec()
            };
            agreed(|isa| {
                inputs.iter().flat_map(|src| scales(isa, src.view())).map(u64::from).collect()
            })
        })
    });
    compare("search", rows);
}
