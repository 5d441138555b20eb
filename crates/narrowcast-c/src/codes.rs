//! The numbers that stand for the library's enums. They are a promise, so they are listed here, and
//! not taken from the enums' order. A list does not compile until it is as long as the library's.

use narrowcast::{DType, Function, Overflow, Rounding, ScaleRule, Scheme};

use crate::status::{Error, Result};

/// `all` are numbered from `first`.
fn find<T: Copy>(all: &[T], first: i32, code: i32, name: &str) -> Result<T> {
    let found = (first..).zip(all).find(|&(known, _)| known == code);
    found.map(|(_, value)| *value).ok_or_else(|| {
        Error::argument(format!("{code} is no narrowcast_{name}; use a constant of narrowcast.h"))
    })
}

pub fn dtype(code: i32) -> Result<DType> {
    use DType::*;
    const ALL: [DType; DType::ALL.len()] = [
        F64, F32, F16, Bf16, E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, E2M3, E3M2, E2M1, E2M1Packed, E8M0,
        U8, I8, U16, I16, U32, I32, U64, I64,
    ];
    find(&ALL, 1, code, "dtype")
}

pub fn dtype_of(code: i32) -> Option<DType> {
    dtype(code).ok()
}

pub fn rounding(code: i32, seed: u64) -> Result<Rounding> {
    use Rounding::*;
    find(
        &[NearestEven, NearestAway, TowardZero, Up, Down, Odd, Stochastic { seed }],
        0,
        code,
        "rounding",
    )
}

pub fn overflow(code: i32) -> Result<Overflow> {
    use Overflow::*;
    const ALL: [Overflow; Overflow::ALL.len()] = [Standard, Saturate, Wrap];
    find(&ALL, 0, code, "overflow")
}

pub fn function(code: i32) -> Result<Function> {
    use Function::*;
    const ALL: [Function; Function::ALL.len()] = [Sqrt, Exp, Exp2, Log, Log2, Tanh, Abs, IsNan];
    find(&ALL, 1, code, "function")
}

pub fn scheme(code: i32) -> Result<Scheme> {
    use Scheme::*;
    const ALL: [Scheme; Scheme::ALL.len()] = [
        Fp8Tensor,
        Fp8Channel,
        Fp8Block,
        Mxfp8,
        Mxfp6E2M3,
        Mxfp6E3M2,
        Mxfp4,
        Nvfp4,
        Q8_0,
        Q4_0,
        Q4_1,
        Q5_0,
        Q5_1,
        Q2K,
        Q3K,
        Q4K,
        Q5K,
        Q6K,
        Iq4Nl,
        Iq4Xs,
        Int8Channel,
        Int4,
        Int4G64,
        Int4G32,
    ];
    find(&ALL, 1, code, "scheme")
}

pub fn scale_rule(code: i32) -> Result<ScaleRule> {
    use ScaleRule::*;
    const ALL: [ScaleRule; ScaleRule::ALL.len()] = [Amax, Floor, Even, Rceil, Ceil, Best];
    find(&ALL, 1, code, "scale_rule")
}
