//! What a kernel does to each element, and its form in C.

use narrowcast::backend::{Job, Noise};
use narrowcast::{DType, Format, Function, Overflow, Rounding};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Copy,
    Cast,
    Multiply,
    Math,
}

/// `nc_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct Type {
    codes: [u64; 4],
    properties: [i32; 8],
}

impl Type {
    pub(crate) fn new(dtype: DType) -> Self {
        let bits = dtype.bits();
        let Some(format) = dtype.format() else {
            let max = u64::MAX >> (64 - bits + u32::from(dtype.is_signed()));
            let sign = if dtype.is_signed() { max + 1 } else { 0 };
            return Self {
                codes: [sign, max, max, 0],
                properties: [bits as i32, 0, 0, 0, 1, 0, 0, 0],
            };
        };
        Self {
            codes: [Format::sign_mask, Format::magnitude_mask, Format::max_code, Format::nan_code]
                .map(|code| code(format)),
            properties: [
                bits as i32,
                format.fraction_bits() as i32,
                format.bias(),
                1,
                format.has_zero().into(),
                format.has_negative_zero().into(),
                format.has_infinity().into(),
                format.has_nan().into(),
            ],
        }
    }

    pub(crate) fn initializer(&self) -> String {
        let codes = self.codes.map(|code| format!("{code:#x}u")).join(", ");
        let properties = self.properties.map(|value| value.to_string()).join(", ");
        format!("{{{codes}, {properties}}}")
    }
}

/// How two operands and a scale are multiplied, in the order of the enum in operations.h.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
enum Method {
    Unscaled,
    InF32,
    InFixedPoint,
    Exactly,
}

impl Method {
    fn new(job: &Job) -> Self {
        if job.inputs.iter().any(|input| input.dtype.is_float()) {
            return if job.scale == 1.0 { Self::Unscaled } else { Self::InF32 };
        }
        let scale = scale_q32(job);
        let product_bits: u32 = job.inputs.iter().map(|input| input.dtype.bits()).sum();
        // An unsigned operand stays below its power of two, and a signed one at half of it, which
        // leaves room for the rounding bias.
        let fits = scale.fract() == 0.0 && scale <= 2f64.powi(64 - product_bits as i32);
        if fits && !job.output.dtype.is_float() {
            Self::InFixedPoint
        } else if job.scale == 1.0 {
            Self::Unscaled
        } else {
            Self::Exactly
        }
    }
}

fn scale_q32(job: &Job) -> f64 {
    f64::from(job.scale.abs()) * 2f64.powi(32)
}

/// `nc_task`. Modes and functions are numbered by their places in narrowcast's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct Task {
    types: [Type; 3],
    rounding: i32,
    overflow: i32,
    method: Method,
    function: i32,
}

impl Task {
    pub(crate) fn new(job: &Job, function: Option<Function>) -> Self {
        fn place<T>(list: impl IntoIterator<Item = T>, is_it: impl FnMut(T) -> bool) -> i32 {
            list.into_iter().position(is_it).unwrap_or(0) as i32
        }
        let b = &job.inputs[job.inputs.len() - 1];
        Self {
            types: [&job.output, &job.inputs[0], b].map(|operand| Type::new(operand.dtype)),
            rounding: place(Rounding::all(0), |mode| mode.name() == job.rounding.name()),
            overflow: place(Overflow::ALL, |&policy| policy == job.overflow),
            method: if job.inputs.len() == 2 { Method::new(job) } else { Method::Unscaled },
            function: place(Function::ALL, |&each| Some(each) == function),
        }
    }

    pub(crate) fn initializer(&self) -> String {
        let Self { types, rounding, overflow, method, function } = *self;
        let types = types.map(|each| each.initializer()).join(", ");
        format!("{{{types}, {rounding}, {overflow}, {}, {function}}}", method as i32)
    }
}

/// `nc_values`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Values {
    noise_key: u64,
    scale_q32: u64,
    scale_bits: u64,
}

impl Values {
    pub(crate) fn new(job: &Job) -> Self {
        let [low, high] = match job.rounding {
            Rounding::Stochastic { seed } => Noise::new(seed).keys.map(u64::from),
            _ => [0, 0],
        };
        Self {
            noise_key: low | high << 32,
            scale_q32: scale_q32(job) as u64,
            scale_bits: job.scale.to_bits().into(),
        }
    }
}
