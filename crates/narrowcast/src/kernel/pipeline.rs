//! Chains of stages: which ones a job needs, and how a block passes through them.

use narrowcast_core::raw::Encoder;
use narrowcast_core::{Format, Overflow, Rounding};
use smallvec::SmallVec;

use super::nibbles::{Packing, Same, Unpacking};
use super::stage::{Io, Stage};
use super::{Draws, Operation, Table, arithmetic, convert, divide, double, exact, lookup, wide};
use crate::dtype::DType;
use crate::simd::{Isa, Output};

/// What the stages of one job share.
#[derive(Clone, Copy)]
pub(crate) struct Spec {
    pub isa: Isa,
    pub target: DType,
    pub rounding: Rounding,
    pub overflow: Overflow,
    /// For a float target.
    pub encoder: Encoder,
    /// The limits of an integer target of at most 16 bits.
    pub range: (f32, f32),
    pub operation: Operation,
    pub scale: f32,
    pub table: Table,
}

impl Spec {
    pub fn new(isa: Isa, target: DType, rounding: Rounding, overflow: Overflow) -> Self {
        let format = target.format().unwrap_or(Format::F32);
        let (min, max) = if target.is_float() { (0.0, 0.0) } else { target.range() };
        Self {
            isa,
            target,
            rounding,
            overflow,
            encoder: Encoder::new(format, rounding, overflow == Overflow::Saturate),
            range: (min as f32, max as f32),
            operation: Operation::Multiply,
            scale: 1.0,
            table: Table::Unfilled(std::convert::identity),
        }
    }

    /// With the default rounding and overflow.
    pub fn nearest(isa: Isa, target: DType) -> Self {
        Self::new(isa, target, Rounding::NearestEven, Overflow::Standard)
    }

    pub fn is_stochastic(&self) -> bool {
        matches!(self.rounding, Rounding::Stochastic { .. })
    }

    /// What the product, or the second term of a sum, is multiplied by.
    pub(super) fn factor(&self) -> f32 {
        if self.operation == Operation::Subtract { -1.0 } else { self.scale }
    }

    /// Whether `source` has no infinity that must saturate.
    pub(super) fn keeps_infinity(&self, source: DType) -> bool {
        self.overflow != Overflow::Saturate || !source.format().is_some_and(Format::has_infinity)
    }
}

type Chain = SmallVec<[Stage; 6]>;

/// A job on contiguous blocks.
pub(crate) struct Pipeline {
    pub spec: Spec,
    /// What each operand of arithmetic goes through before `stages`.
    operands: [SmallVec<[Stage; 2]>; 2],
    stages: Chain,
}

impl Pipeline {
    fn new(spec: Spec, build: impl FnOnce(&mut Chain)) -> Self {
        let mut pipeline = Self { spec, operands: Default::default(), stages: Chain::new() };
        build(&mut pipeline.stages);
        if spec.target.is_packed() {
            pipeline.stages.push(Stage::new::<Packing<Same>>(DType::E2M1));
        }
        pipeline
    }

    fn single(spec: Spec, stage: Stage) -> Self {
        Self { spec, operands: Default::default(), stages: Chain::from_slice(&[stage]) }
    }

    pub fn cast(source: DType, spec: Spec) -> Self {
        if let Some(stage) = convert::fused_with_nibbles(source, &spec) {
            return Self::single(spec, stage);
        }
        Self::new(spec, |stages| {
            stages.extend(unpack(source));
            cast(stages, source, &spec);
        })
    }

    /// Copies bits.
    pub fn copy(isa: Isa, dtype: DType) -> Self {
        Self::single(Spec::nearest(isa, dtype), lookup::copy(dtype))
    }

    /// From f64 to f32 rounded to odd, as an input to another pipeline.
    pub fn to_odd_f32(isa: Isa) -> Self {
        Self::single(Spec::nearest(isa, DType::F32), convert::decode(DType::F64))
    }

    /// Quantizes to nearest-even in one stage, whose second input `divide::factors` makes.
    pub fn divide(source: DType, scale_dtype: DType, spec: Spec) -> Self {
        Self::single(spec, divide::stage(source, scale_dtype, spec.target.is_packed()))
    }

    pub fn arithmetic(operands: [DType; 2], spec: Spec) -> Self {
        if let Some(stage) = arithmetic::fused(operands, &spec) {
            return Self::single(spec, stage);
        }
        let pipeline = Self::new(spec, |stages| {
            if let Some(stage) = arithmetic::nearest_product(operands, &spec) {
                stages.push(stage);
            } else if arithmetic::f32_suffices(operands, &spec) {
                stages.push(arithmetic::in_f32(&spec));
                cast(stages, DType::F32, &spec);
            } else {
                stages.push(exact::arithmetic());
                cast(stages, DType::F64, &spec);
            }
        });
        let operands =
            operands.map(|dtype| unpack(dtype).into_iter().chain(decode(dtype)).collect());
        Self { operands, ..pipeline }
    }

    pub fn function(isa: Isa, dtype: DType, table: Table) -> Self {
        let spec = Spec { table, ..Spec::nearest(isa, dtype) };
        Self::single(spec, lookup::function(dtype, table))
    }

    pub fn abs(isa: Isa, dtype: DType) -> Self {
        let stages = unpack(dtype).into_iter().chain([lookup::abs(dtype)]);
        Self::new(Spec::nearest(isa, dtype), |chain| chain.extend(stages))
    }

    pub fn is_nan(isa: Isa, dtype: DType) -> Self {
        let stages = unpack(dtype).into_iter().chain([lookup::is_nan(dtype)]);
        Self::new(Spec::nearest(isa, DType::U8), |chain| chain.extend(stages))
    }

    /// The bytes of an element in the widest intermediate result.
    fn slot_width(&self) -> usize {
        let inner =
            self.stages[..self.stages.len() - 1].iter().chain(self.operands.iter().flatten());
        inner.map(|stage| stage.output_bits / 8).max().unwrap_or(0)
    }

    /// The bytes of scratch memory that `run` needs for each element.
    pub fn scratch_width(&self) -> usize {
        self.slot_width() * if self.decodes_operands() { 4 } else { (self.stages.len() - 1).min(2) }
    }

    #[inline]
    pub fn run(&self, io: Io<'_>, scratch: &mut [u8]) {
        match self.stages.first() {
            Some(only) if self.is_one_stage() => (only.run)(only.source, &self.spec, io),
            _ => self.run_stages(io, scratch),
        }
    }

    #[inline]
    pub fn is_one_stage(&self) -> bool {
        self.stages.len() == 1 && !self.decodes_operands()
    }

    #[inline]
    fn decodes_operands(&self) -> bool {
        self.operands.iter().any(|stages| !stages.is_empty())
    }

    fn run_stages(&self, io: Io<'_>, scratch: &mut [u8]) {
        let slot = self.slot_width() * io.count;
        if !self.decodes_operands() {
            return self.chain(&self.stages, io, scratch, slot);
        }
        let (decoded, scratch) = scratch.split_at_mut(2 * slot);
        let (a, b) = decoded.split_at_mut(slot);
        let mut inputs = io.inputs;
        for ((input, stages), decoded) in inputs.iter_mut().zip(&self.operands).zip([a, b]) {
            if !stages.is_empty() {
                let output = Output::cached(&mut *decoded);
                self.chain(stages, Io { inputs: [input, &[]], output, ..io }, scratch, slot);
                *input = decoded;
            }
        }
        self.chain(&self.stages, Io { inputs, ..io }, scratch, slot);
    }

    /// Runs `stages` in turn, passing results through two slots of `scratch`.
    fn chain(&self, stages: &[Stage], io: Io<'_>, scratch: &mut [u8], slot: usize) {
        let run = |stage: &Stage, io: Io<'_>| (stage.run)(stage.source, &self.spec, io);
        let (first, middle, last) = match stages {
            [] => return,
            [only] => return run(only, io),
            [first, middle @ .., last] => (first, middle, last),
        };
        let Io { count, noise, .. } = io;
        let (mut done, mut spare) = scratch.split_at_mut(slot);
        run(first, Io { output: Output::cached(done), ..io });
        for stage in middle {
            let output = Output::cached(spare);
            run(stage, Io { count, inputs: [done, &[]], noise, output, prefetch: 0 });
            std::mem::swap(&mut done, &mut spare);
        }
        run(last, Io { inputs: [done, &[]], prefetch: 0, ..io });
    }

    /// Runs on one input that is in the cache, into `output`.
    pub fn run_cached(
        &self,
        count: usize,
        input: &[u8],
        noise: Draws<'_>,
        output: &mut [u8],
        scratch: &mut [u8],
    ) {
        let output = Output::cached(output);
        self.run(Io { count, inputs: [input, &[]], noise, output, prefetch: 0 }, scratch);
    }
}

fn unpack(source: DType) -> Option<Stage> {
    source.is_packed().then(|| Stage::new::<Unpacking<Same>>(source))
}

fn decode(source: DType) -> Option<Stage> {
    (source != DType::F32).then(|| convert::decode(source))
}

/// Adds the stages that take unpacked `source` elements to unpacked codes of the target.
fn cast(stages: &mut Chain, source: DType, spec: &Spec) {
    let target = spec.target;
    let lanes_encode = target.fits_f32() && target != DType::E8M0;
    if let Some(stage) = convert::fused(source, spec) {
        return stages.push(stage);
    }
    if source.fits_f32() && lanes_encode {
        return stages.extend(decode(source).into_iter().chain([convert::encode(spec)]));
    }
    if let Some(stage) =
        convert::f32_to_i32(spec).filter(|_| source.is_float() && source.fits_f32())
    {
        return stages.extend(decode(source).into_iter().chain([stage]));
    }
    if !source.is_float() && !target.is_float() {
        stages.push(wide::encode_integer(source));
    } else {
        if source.fits_f32() {
            stages.extend(decode(source).into_iter().chain([convert::f32_to_f64()]));
        } else if source.bits() == 32 {
            stages.push(wide::to_f64(source));
        } else if source != DType::F64 {
            stages.push(double::decode(source, spec));
        }
        let saturates = spec.overflow == Overflow::Saturate;
        if target == DType::F64 {
            return stages.extend((source == DType::F64 || saturates).then(wide::f64_to_f64));
        }
        if target == DType::F32 && spec.rounding == Rounding::NearestEven {
            stages.push(convert::f64_to_nearest_f32());
            return stages.extend(saturates.then(|| convert::encode(spec)));
        }
        // An f32 rounded to odd has too few bits left for these.
        let needs_all_bits =
            target == DType::F32 || spec.is_stochastic() || spec.overflow == Overflow::Wrap;
        if lanes_encode && !needs_all_bits {
            return match convert::fused(DType::F64, spec) {
                Some(stage) => stages.push(stage),
                None => stages.extend([convert::decode(DType::F64), convert::encode(spec)]),
            };
        }
        stages.push(double::encode(spec));
    }
    stages.extend((target.bits() < 64).then(|| wide::truncate(8 * target.unit() as u32)));
}
