//! The C text: the files in `c/`, and the constants that narrowcast supplies to them.

use std::f64::consts::{LN_2, LOG2_E};

use narrowcast::backend::Noise;
use narrowcast::optim::{Method, WRITTEN};
use narrowcast::{DType, Function, MAX_RANK, Overflow, Rounding};

use crate::launch::{MAX_AXES, Operation, Special, Traversal, Variant, lanes_in_run};
use crate::nest::{A, OUT};
use crate::optim::BATCH;
use crate::spec::{Access, Formula, Type};

/// The conversion and math functions as text, to put before a kernel of your own.
///
/// It compiles as OpenCL C 1.2 and as CUDA, includes no header, and gives the CPU's bits.
///
/// ```
/// let program = narrowcast_gpu::source()
///     + "__kernel void narrow(__global const float *x, __global ushort *y) {
///            size_t i = get_global_id(0);
///            y[i] = nc_from_float(NC_BF16, x[i], NC_NEAREST_EVEN, NC_STANDARD, 0);
///        }";
/// assert!(!program.contains("#include"));
/// ```
pub fn source() -> String {
    [
        "#ifndef NARROWCAST_H\n#define NARROWCAST_H\n",
        include_str!("c/language.h"),
        &DType::ALL.iter().map(|&dtype| type_constant(dtype)).collect::<String>(),
        &enumeration(Rounding::all(0).map(Rounding::name)),
        &enumeration(Overflow::ALL.iter().map(|policy| policy.name())),
        &numbers(),
        include_str!("c/noise.h"),
        include_str!("c/exact.h"),
        include_str!("c/convert.h"),
        include_str!("c/math.h"),
        "#endif\n",
    ]
    .join("\n")
}

/// A whole program, whose entry point is `nc_kernel`.
pub(crate) fn program(variant: &Variant) -> String {
    let operation = format!("{:?}", variant.operation);
    let kernel: &[&str] = match variant.operation {
        Operation::QuantizeRuns => &[include_str!("c/runs.h"), include_str!("c/quantize_runs.h")],
        Operation::Amax | Operation::Encode | Operation::QuantizeRegions => {
            &[include_str!("c/runs.h"), include_str!("c/quantize_regions.h")]
        }
        Operation::Optimize => &[&optimizer_constants(), include_str!("c/optim.h")],
        _ => &[include_str!("c/operations.h"), include_str!("c/elementwise.h")],
    };
    // Each file that an operation does without saves the compiler some time.
    let arithmetic = [
        include_str!("c/exact_arithmetic.h"),
        include_str!("c/arithmetic.h"),
        include_str!("c/scales.h"),
    ];
    let needed = match variant.operation {
        Operation::Copy | Operation::Cast | Operation::Math | Operation::Optimize => 0,
        Operation::Arithmetic => 2,
        _ => 3,
    };
    source()
        + &enumeration(Function::ALL.iter().map(|function| function.name()))
        + &enumeration(Formula::NAMES.iter().copied())
        + &enumeration(Access::NAMES.iter().copied())
        + &define(&identifier(&operation), 1)
        + &define("MAX_AXES", MAX_AXES)
        + &specialisation(variant)
        + include_str!("c/launch.h")
        + include_str!("c/memory.h")
        + include_str!("c/lanes.h")
        + &arithmetic[..needed].concat()
        + &kernel.concat()
}

/// The constants that set a kernel apart from others of its operation.
fn specialisation(variant: &Variant) -> String {
    let &Variant { traversal, ref special, .. } = variant;
    let shared_noise = special.as_ref().is_some_and(|special| special.shared_noise);
    let mut text =
        define("SHARED_NOISE", u8::from(shared_noise)) + &define("ITEMS", variant.held());
    text.extend(variant.has_seed_in_memory.then(|| define("SEED_IN_MEMORY", 1)));
    if let Traversal::Runs { len, .. } = traversal {
        text += &define("RUN", len);
    }
    let Some(Special { spec, rank, .. }) = special else { return text };
    text += &define("FIXED_SPEC", spec.initializer());
    text.extend(rank.map(|rank| define("FIXED_RANK", rank)));
    text + &match traversal {
        Traversal::Vectors(lanes) => define("LANES", lanes),
        Traversal::Squares(lanes) => define("LANES", lanes) + &define("SQUARES", 1),
        Traversal::Tiles(side) => {
            let staged = spec.access.iter().filter(|&&access| access == Access::Transposed);
            let cell = if spec.types[A].bits() > 32 { "nc_u64" } else { "nc_u32" };
            define("TILE", side) + &define("CELL", cell) + &define("STAGED_INPUTS", staged.count())
        }
        Traversal::Runs { len, in_vectors: true } => {
            define("READ_LANES", lanes_in_run(spec.types[A], len))
                + &define("WRITE_LANES", lanes_in_run(spec.types[OUT], len))
        }
        _ => String::new(),
    }
}

fn optimizer_constants() -> String {
    define("WRITTEN", WRITTEN)
        + &define("NESTEROV", Method::Nesterov as u32)
        + &define("MAX_RANK", MAX_RANK)
        + &define("BATCH", BATCH)
        + &define("BATCH_LEVELS", BATCH.next_power_of_two().ilog2())
}

fn define(name: &str, value: impl std::fmt::Display) -> String {
    format!("#define NC_{name} {value}\n")
}

/// `NEAREST_EVEN` for both `nearest-even` and `NearestEven`.
fn identifier(name: &str) -> String {
    let mut words = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !words.is_empty() {
            words.push('_');
        }
        words.push(if letter == '-' { '_' } else { letter.to_ascii_uppercase() });
    }
    words
}

fn enumeration<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("NC_{}", identifier(name))).collect();
    format!("enum {{ {} }};\n", names.join(", "))
}

/// A function, because C and C++ spell a struct literal differently.
fn type_constant(dtype: DType) -> String {
    let name = identifier(dtype.name());
    let function = format!("nc_type_{}", name.to_ascii_lowercase());
    let fields = Type::new(dtype).initializer();
    format!("NC_FN nc_type {function}(void) {{ nc_type type = {fields}; return type; }}\n")
        + &define(&name, format!("{function}()"))
}

fn numbers() -> String {
    let word = |value: u32| format!("{value:#x}u");
    let q50 = |value: f64| format!("((nc_u64){:#x})", (value * 2f64.powi(50)).round() as u64);
    let mut text = define("LN_2_Q50", q50(LN_2))
        + &define("LOG2_E_Q50", q50(LOG2_E))
        + &define("NOISE_STEP", word(Noise::STEP));
    for round in 0..2 {
        text += &define(&format!("NOISE_MULTIPLIER_{round}"), word(Noise::MULTIPLIERS[round]));
        text += &define(&format!("NOISE_KEY_STEP_{round}"), word(Noise::KEY_STEPS[round]));
    }
    text
}
