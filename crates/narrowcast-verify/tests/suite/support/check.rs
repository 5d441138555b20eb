//! One call of each kind, compared with the oracle on every back end.

use std::collections::HashMap;
use std::hash::Hash;

use narrowcast::{
    Arithmetic, Bf16, Cast, DType, F16, Fma, Function, Isa, Math, Multiply, Operator, Overflow,
    Reduce, Rounding, View, ViewMut,
};
use narrowcast_verify::oracle::{Operation, Place, decode, float};

use super::{Buffer, Rng};

/// The options that every rounding operation takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub rounding: Rounding,
    pub overflow: Overflow,
    pub offset: u64,
    pub threads: usize,
}

macro_rules! configure {
    ($builder:expr, $settings:expr, $isa:expr) => {{
        let Settings { rounding, overflow, offset, threads } = $settings;
        let offset = if let Rounding::Stochastic { .. } = rounding { offset } else { 0 };
        $builder.rounding(rounding).overflow(overflow).offset(offset).threads(threads).isa($isa)
    }};
}

impl Settings {
    pub fn new(rounding: Rounding) -> Self {
        Self { rounding, ..Self::default() }
    }

    /// Every mode with every policy that `target` allows.
    pub fn all(target: DType) -> Vec<Self> {
        let policies = [Overflow::Standard, Overflow::Saturate, Overflow::Wrap];
        let policies = &policies[..if float(target).is_some() { 2 } else { 3 }];
        let modes =
            |&overflow| Rounding::all(0x5eed).map(move |mode| Self { overflow, ..Self::new(mode) });
        policies.iter().flat_map(modes).collect()
    }

    /// Often the default or the stochastic mode: one has kernels of its own, and one depends on
    /// each element's index.
    pub fn random(rng: &mut Rng, target: DType) -> Self {
        let settings = match rng.below(3) {
            0 => Self::default(),
            1 => Self::new(Rounding::Stochastic { seed: rng.bits() }),
            _ => rng.pick(&Self::all(target)),
        };
        let offsets = [0, 1, (1 << 33) - 1 - rng.below(50) as u64, rng.bits() / 2];
        Self { offset: rng.pick(&offsets), threads: rng.below(4), ..settings }
    }

    pub fn cast(self, isa: Isa) -> Cast {
        configure!(Cast::new(), self, isa)
    }

    pub fn reduce(self, isa: Isa) -> Reduce {
        configure!(Reduce::new(), self, isa)
    }

    pub fn expected(self, places: &[Place]) -> Vec<u64> {
        let round =
            |(place, index): (&Place, u64)| place.round(self.rounding, self.overflow, index).code;
        places.iter().zip(self.offset..).map(round).collect()
    }
}

/// Large arrays repeat their inputs, so each is looked up once.
fn locate<T: Copy + Eq + Hash>(inputs: &[T], place: impl Fn(T) -> Place) -> Vec<Place> {
    let mut known = HashMap::new();
    inputs.iter().map(|&input| *known.entry(input).or_insert_with(|| place(input))).collect()
}

/// Returns the confirmed codes, one setting after another.
#[track_caller]
pub fn check_cast(src: &Buffer, dst: &mut Buffer, settings: &[Settings]) -> Vec<Vec<u64>> {
    let inputs = src.codes();
    let places = locate(&inputs, |code| Place::new(&decode(src.dtype, code), dst.dtype));
    let check = |settings: &Settings| {
        let expected = settings.expected(&places);
        let describe =
            |i: Option<usize>| format!("{settings:?}, {:x?} of {src}", i.map(|i| inputs[i]));
        dst.expect(&expected, describe, |isa, mut dst| {
            settings.cast(isa).run(&src.view(), &mut dst)
        });
        expected
    };
    settings.iter().map(check).collect()
}

/// Without `a`, the operation is in place.
pub fn operate(
    operation: Operation,
    (settings, isa): (Settings, Isa),
    a: Option<View>,
    b: View,
    mut dst: ViewMut,
) -> narrowcast::Result<()> {
    macro_rules! run {
        ($builder:expr) => {{
            let builder = configure!($builder, settings, isa);
            match a {
                Some(a) => builder.run(&a, &b, &mut dst),
                None => builder.run_in_place(&mut dst, &b),
            }
        }};
    }
    match operation {
        Operation::Add => run!(Arithmetic::new(Operator::Add)),
        Operation::Subtract => run!(Arithmetic::new(Operator::Subtract)),
        Operation::Divide => run!(Arithmetic::new(Operator::Divide)),
        Operation::Multiply(scale) => run!(Multiply::new().scale(scale)),
    }
}

/// Without `a`, the first operand is `dst`. Returns the confirmed codes.
#[track_caller]
pub fn check_arithmetic(
    operation: Operation,
    a: Option<&Buffer>,
    b: &Buffer,
    dst: &mut Buffer,
    settings: &[Settings],
) -> Vec<Vec<u64>> {
    let first = a.unwrap_or(dst);
    let a_type = first.dtype;
    let a_name = a.map_or("itself".into(), Buffer::to_string);
    let pairs = first.broadcast_codes(&dst.shape).into_iter().zip(b.broadcast_codes(&dst.shape));
    let pairs: Vec<(u64, u64)> = pairs.collect();
    let places =
        locate(&pairs, |(x, y)| Place::new(&operation.apply((a_type, x), (b.dtype, y)), dst.dtype));
    let check = |&settings: &Settings| {
        let expected = settings.expected(&places);
        let describe = |i: Option<usize>| {
            format!("{operation:?}, {settings:?}, {:x?} of {a_name} and {b}", i.map(|i| pairs[i]))
        };
        dst.expect(&expected, describe, |isa, dst| {
            operate(operation, (settings, isa), a.map(Buffer::view), b.view(), dst)
        });
        expected
    };
    settings.iter().map(check).collect()
}

/// Returns the confirmed codes.
#[track_caller]
pub fn check_fma(operands: [&Buffer; 3], dst: &mut Buffer, settings: &[Settings]) -> Vec<Vec<u64>> {
    let codes = operands.map(|operand| operand.broadcast_codes(&dst.shape));
    let triples: Vec<[u64; 3]> = (0..dst.len()).map(|i| codes.each_ref().map(|x| x[i])).collect();
    let places = locate(&triples, |triple| {
        let [a, b, c] = [0, 1, 2].map(|i| decode(operands[i].dtype, triple[i]));
        Place::new(&a.times(&b).plus(&c), dst.dtype)
    });
    let [a, b, c] = operands;
    let check = |&settings: &Settings| {
        let expected = settings.expected(&places);
        let describe = |i: Option<usize>| {
            format!("fma, {settings:?}, {:x?} of {a}, {b} and {c}", i.map(|i| triples[i]))
        };
        dst.expect(&expected, describe, |isa, mut dst| {
            configure!(Fma::new(), settings, isa).run(&a.view(), &b.view(), &c.view(), &mut dst)
        });
        expected
    };
    settings.iter().map(check).collect()
}

fn scalar_math(function: Function, dtype: DType, code: u64) -> u64 {
    macro_rules! apply {
        ($type:ty) => {{
            let x = <$type>::from_bits(code as u16);
            let y = match function {
                Function::Sqrt => x.sqrt(),
                Function::Exp => x.exp(),
                Function::Exp2 => x.exp2(),
                Function::Log => x.ln(),
                Function::Log2 => x.log2(),
                Function::Tanh => x.tanh(),
                _ => panic!("no rule for {function:?}"),
            };
            y.to_bits().into()
        }};
    }
    let is_nan = || decode(dtype, code).is_nan();
    let sign = float(dtype).expect("a float").sign;
    match (function, dtype) {
        (Function::IsNan, _) => is_nan().into(),
        (Function::Abs, _) if code == sign && is_nan() => code,
        (Function::Abs, _) => code & sign.wrapping_sub(1),
        (_, DType::Bf16) => apply!(Bf16),
        _ => apply!(F16),
    }
}

/// Without `src`, the function works in place. Returns the confirmed codes.
#[track_caller]
pub fn check_math(function: Function, src: Option<&Buffer>, dst: &mut Buffer) -> Vec<u64> {
    let source = src.unwrap_or(dst);
    let (dtype, inputs, name) = (source.dtype, source.codes(), source.to_string());
    let mut known = HashMap::new();
    let apply =
        |&code: &u64| *known.entry(code).or_insert_with(|| scalar_math(function, dtype, code));
    let expected: Vec<u64> = inputs.iter().map(apply).collect();
    let describe =
        |i: Option<usize>| format!("{function:?}, {:x?} of {name}", i.map(|i| inputs[i]));
    dst.expect(&expected, describe, |isa, mut dst| match src {
        Some(src) => Math::new(function).isa(isa).run(&src.view(), &mut dst),
        None => Math::new(function).isa(isa).run_in_place(&mut dst),
    });
    expected
}
