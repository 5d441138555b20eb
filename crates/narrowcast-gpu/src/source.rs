//! The C text: the files in `c/`, and the constants that narrowcast supplies to them.

use std::f64::consts::{LN_2, LOG2_E};

use narrowcast::backend::Noise;
use narrowcast::{DType, Function, Overflow, Rounding};

use crate::launch::{MAX_AXES, Variant, Vectors};
use crate::task::{Operation, Type};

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
    let operation = format!("{:?}", variant.operation).to_ascii_uppercase();
    let mut text = source()
        + &enumeration(Function::ALL.iter().map(|function| function.name()))
        + &define(&operation, 1)
        + &define("HAS_B", u8::from(variant.operation == Operation::Multiply))
        + &define("MAX_AXES", MAX_AXES)
        + include_str!("c/operations.h");
    if let Some(special) = &variant.special {
        text += &define("TASK(launch)", special.task.initializer());
        text += &define("RANK(launch)", special.rank);
        text.extend(special.vectors.map(vector_constants));
    } else {
        text += &define("TASK(launch)", "(launch).task");
        text += &define("RANK(launch)", "(launch)->rank");
    }
    text + include_str!("c/kernel.h")
}

fn vector_constants(vectors: Vectors) -> String {
    define("LANES", vectors.lanes)
        + &define("ITEMS", vectors.items_per_thread())
        + &define("A_REPEATS", u8::from(vectors.repeats[0]))
        + &define("B_REPEATS", u8::from(vectors.repeats[1]))
        + &define("SHARED_NOISE", u8::from(vectors.shared_noise))
}

fn define(name: &str, value: impl std::fmt::Display) -> String {
    format!("#define NC_{name} {value}\n")
}

fn identifier(name: &str) -> String {
    name.to_ascii_uppercase().replace('-', "_")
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
