//! What a kernel does to each element, and its form in C.

use narrowcast::backend::{LoopNest, Noise, QuantizePlan};
use narrowcast::{DType, Format, Function, Operator, Overflow, Rounding};

use crate::nest::OPERANDS;

/// An enum that the kernels know too, under the names in `NAMES`.
macro_rules! shared_enum {
    ($(#[doc = $doc:literal])* $name:ident { $($(#[doc = $about:literal])* $variant:ident,)* }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(i32)]
        pub(crate) enum $name { $($(#[doc = $about])* $variant,)* }

        impl $name {
            pub(crate) const NAMES: &[&str] = &[$(stringify!($variant)),*];
        }
    };
}

shared_enum! {
    /// What arithmetic computes from the inputs a, b and c.
    Formula {
        Sum,
        Difference,
        Product,
        Quotient,
        /// `a * b + c`.
        Fused,
        /// `a * b / c`, which dequantizes under a global scale.
        ScaledQuotient,
        /// `(a * b) * scale`, with both products rounded to f32.
        ProductInF32,
        /// The exact `a * b * scale` of integers, where 32 bits on either side of the point hold it.
        ProductInFixedPoint,
        /// The same for any scale.
        ProductOfIntegers,
    }
}

shared_enum! {
    /// How a kernel reaches an input.
    Access {
        /// The input is among the arguments, or unused.
        Constant,
        Strided,
        /// One element stands for a whole row.
        Repeated,
        /// Through a tile in local memory.
        Transposed,
    }
}

impl Formula {
    pub(crate) fn of_operator(operator: Operator) -> Self {
        const OF_OPERATORS: [Formula; Operator::ALL.len()] =
            [Formula::Sum, Formula::Difference, Formula::Quotient];
        OF_OPERATORS[operator as usize]
    }

    pub(crate) fn of_multiply(job: &LoopNest) -> Self {
        let has_float = job.inputs.iter().any(|input| input.dtype.is_float());
        let scale = scale_q32(job.scale);
        let product_bits: u32 = job.inputs.iter().map(|input| input.dtype.bits()).sum();
        // An unsigned operand stays below its power of two, and a signed one at half of it, which
        // leaves room for the rounding bias.
        let fits = scale.fract() == 0.0 && scale <= 2f64.powi(64 - product_bits as i32);
        if fits && !has_float && !job.output.dtype.is_float() {
            Self::ProductInFixedPoint
        } else if job.scale == 1.0 {
            Self::Product
        } else if has_float {
            Self::ProductInF32
        } else {
            Self::ProductOfIntegers
        }
    }
}

fn scale_q32(scale: f32) -> f64 {
    f64::from(scale.abs()) * 2f64.powi(32)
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

    pub(crate) fn bits(&self) -> u64 {
        self.properties[0] as u64
    }

    /// The distance between neighbours: in bytes, or nibbles for packed FP4.
    pub(crate) fn unit(&self) -> u64 {
        self.bits().div_ceil(8)
    }

    pub(crate) fn initializer(&self) -> String {
        let codes = self.codes.map(|code| format!("{code:#x}u")).join(", ");
        format!("{{{codes}, {}}}", list(self.properties))
    }
}

fn list<const N: usize>(values: [i32; N]) -> String {
    values.map(|value| value.to_string()).join(", ")
}

/// `nc_scheme`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct SchemeSpec {
    element_and_scale: [Type; 2],
    distances: u64,
    properties: [i32; 4],
}

impl SchemeSpec {
    /// With `is_fake`, the output gets the values that the codes stand for.
    pub(crate) fn new(plan: &QuantizePlan, is_fake: bool) -> Self {
        let mut distances = [0; 8];
        for (index, &distance) in plan.candidates.iter().enumerate() {
            distances[index] = distance as u8;
        }
        Self {
            element_and_scale: [plan.element, plan.scale].map(Type::new),
            distances: u64::from_le_bytes(distances),
            properties: [
                plan.candidates.len() as i32,
                plan.exponent_bias as i32,
                plan.scheme.has_global_scale().into(),
                is_fake.into(),
            ],
        }
    }

    fn initializer(&self) -> String {
        let types = self.element_and_scale.map(|each| each.initializer()).join(", ");
        format!("{{{types}, {:#x}u, {}}}", self.distances, list(self.properties))
    }
}

/// `nc_spec`. Modes and functions are numbered by their places in narrowcast's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) struct KernelSpec {
    pub(crate) types: [Type; OPERANDS],
    pub(crate) scheme: SchemeSpec,
    rounding: i32,
    overflow: i32,
    pub(crate) formula: Formula,
    function: i32,
    pub(crate) access: [Access; OPERANDS],
}

fn place<T>(list: impl IntoIterator<Item = T>, is_it: impl FnMut(T) -> bool) -> i32 {
    list.into_iter().position(is_it).unwrap_or(0) as i32
}

impl KernelSpec {
    /// A spec without operands.
    pub(crate) fn new(rounding: Rounding, overflow: Overflow) -> Self {
        let unused = Type::new(DType::F32);
        Self {
            types: [unused; OPERANDS],
            scheme: SchemeSpec { element_and_scale: [unused; 2], distances: 0, properties: [0; 4] },
            rounding: place(Rounding::all(0), |mode| mode.name() == rounding.name()),
            overflow: place(Overflow::ALL, |&policy| policy == overflow),
            formula: Formula::Sum,
            function: 0,
            access: [Access::Constant; OPERANDS],
        }
    }

    pub(crate) fn set_function(&mut self, function: Function) {
        self.function = place(Function::ALL, |&each| each == function);
    }

    pub(crate) fn initializer(&self) -> String {
        let types = self.types.map(|each| each.initializer()).join(", ");
        let choices = list([self.rounding, self.overflow, self.formula as i32, self.function]);
        let access = list(self.access.map(|access| access as i32));
        format!("{{{types}, {}, {choices}, {{{access}}}}}", self.scheme.initializer())
    }
}

/// `nc_values`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Values {
    noise_key: u64,
    /// Of a seed on the device that replaces the key, or 0.
    pub(crate) seed_address: u64,
    scale_q32: u64,
    scale_bits: u32,
    /// The bits of the inputs that are constants.
    pub(crate) constants: [u32; OPERANDS - 1],
}

impl Values {
    pub(crate) fn new(rounding: Rounding, scale: f32) -> Self {
        let [low, high] = match rounding {
            Rounding::Stochastic { seed } => Noise::new(seed).keys.map(u64::from),
            _ => [0, 0],
        };
        Self {
            noise_key: low | high << 32,
            seed_address: 0,
            scale_q32: scale_q32(scale) as u64,
            scale_bits: scale.to_bits(),
            constants: [0; _],
        }
    }
}
