//! The matrix of types, modes, operands and layouts, each against a copy of as many bytes.
//!
//! It has every pair of types in a cast, and every pair of operands in each operation. What else a
//! cell needs is drawn from a fixed seed, with half of the cells to nearest-even.

use std::collections::HashMap;
use std::time::Instant;

use narrowcast::DType::{self, Bf16, E4M3, F16, F32, U8};
use narrowcast::{
    Arithmetic, AsView, Cast, Multiply, Operator, Overflow, Result, Rounding, Tensor, View, ViewMut,
};

use crate::job::{self, COPY_BYTES, data, isa};

const SIDE: usize = 1 << 12;
const LEN: usize = SIDE * SIDE;

#[derive(Clone, Copy)]
enum Operation {
    Multiply(f32),
    Other(Operator),
}

/// How the first operand lies, and the second too if it is named.
#[derive(Clone, Copy, Debug, PartialEq)]
enum LayoutCase {
    Contiguous,
    InPlace,
    PaddedRows,
    ShortRows,
    Transposed,
    Reversed,
    EveryOther,
    PixelsToPlanes,
    PlanesToPixels,
    SecondIsARow,
    SecondIsAColumn,
    SecondIsAMask,
    SecondIsAColour,
}

#[derive(Clone, Copy)]
struct Cell {
    source: DType,
    /// The operation, and the type of the second operand unless that is a plain number.
    second: Option<(Operation, Option<DType>)>,
    target: DType,
    rounding: Rounding,
    overflow: Overflow,
    layout: LayoutCase,
}

impl Cell {
    fn name(&self) -> String {
        let Self { source, target, rounding, overflow, layout, .. } = self;
        let second = self.second.map_or(String::new(), |(operation, dtype)| {
            let b = dtype.map_or("0.3", DType::name);
            match operation {
                Operation::Multiply(1.0) => format!(" * {b}"),
                Operation::Multiply(_) => format!(" * {b} * scale"),
                Operation::Other(Operator::Add) => format!(" + {b}"),
                Operation::Other(Operator::Subtract) => format!(" - {b}"),
                Operation::Other(Operator::Divide) => format!(" / {b}"),
                Operation::Other(operator) => format!(" {operator} {b}"),
            }
        });
        format!("{source}{second} to {target}, {rounding}, {overflow}, {layout:?}")
    }

    fn kind(&self) -> &'static str {
        match self.second {
            _ if self.layout != LayoutCase::Contiguous => "other layouts",
            None => "casts",
            Some((_, None)) => "array with number",
            Some(_) => "array with array",
        }
    }

    /// The bytes that it moves each second.
    fn time(&self, memory: &mut Memory) -> Result<f64> {
        use LayoutCase::*;
        let second = self.second.and_then(|(_, dtype)| dtype);
        for dtype in [Some(self.source), second].into_iter().flatten() {
            memory.inputs.entry(dtype).or_insert_with(|| data(dtype, &[3 * LEN]));
        }
        let first = memory.inputs[&self.source].view();
        let matrix = |view, start: usize, [rows, columns]: [usize; 2]| {
            View::slice(view, 0, start..start + rows * columns, 1)?.reshape([rows, columns])
        };
        let a = match self.layout {
            PaddedRows => matrix(first, 0, [LEN / 1000, 1024])?.slice(1, ..1000, 1)?,
            ShortRows => matrix(first, 0, [LEN / 3, 4])?.slice(1, ..3, 1)?,
            Transposed => matrix(first, 0, [SIDE; 2])?.transpose(0, 1)?,
            Reversed => matrix(first, 0, [SIDE; 2])?.flip(1)?,
            EveryOther => matrix(first, 0, [SIDE, 2 * SIDE])?.slice(1, .., 2)?,
            PixelsToPlanes => matrix(first, 0, [LEN / 3, 3])?.transpose(0, 1)?,
            PlanesToPixels => matrix(first, 0, [3, LEN / 3])?.transpose(0, 1)?,
            SecondIsAMask | SecondIsAColour => matrix(first, 0, [LEN / 3, 3])?,
            _ => matrix(first, 0, [SIDE; 2])?,
        };
        let shape @ [rows, columns] = [a.shape()[0], a.shape()[1]];
        let b_shape = match self.layout {
            SecondIsARow | SecondIsAColour => [1, columns],
            SecondIsAColumn | SecondIsAMask => [rows, 1],
            _ => shape,
        };
        // Some way into its buffer, so that it differs from the first.
        let b = second.map(|dtype| matrix(memory.inputs[&dtype].view(), 2 * LEN - 1024, b_shape));
        let b = b.unwrap_or(Ok(0.3f32.as_view()))?;
        let bytes = |dtype: DType, len| dtype.byte_len(len).unwrap_or(0);
        let output = &mut memory.output.as_bytes_mut()[..bytes(self.target, a.len())];
        let mut output = ViewMut::from_bytes(output, self.target, shape)?;
        macro_rules! configured {
            ($builder:expr) => {
                $builder.rounding(self.rounding).overflow(self.overflow).threads(1).isa(isa())
            };
        }
        let mut best = f64::MAX;
        for _ in 0..4 {
            if self.layout == InPlace {
                output.copy_from(&a)?;
            }
            macro_rules! arithmetic {
                ($builder:expr) => {
                    match self.layout {
                        InPlace => configured!($builder).run_in_place(&mut output, &b),
                        _ => configured!($builder).run(&a, &b, &mut output),
                    }
                };
            }
            let start = Instant::now();
            match self.second {
                None => configured!(Cast::new()).run(&a, &mut output),
                Some((Operation::Multiply(scale), _)) => arithmetic!(Multiply::new().scale(scale)),
                Some((Operation::Other(operator), _)) => arithmetic!(Arithmetic::new(operator)),
            }?;
            best = best.min(start.elapsed().as_secs_f64());
        }
        let moved =
            bytes(self.source, a.len()) + bytes(self.target, a.len()) + bytes(b.dtype(), b.len());
        Ok(moved as f64 / best)
    }
}

struct Memory {
    inputs: HashMap<DType, Tensor>,
    output: Tensor,
}

struct Dice(u64);

impl Dice {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        choices[(self.0 >> 33) as usize % choices.len()]
    }

    fn cell(
        &mut self,
        source: DType,
        second: Option<(Operation, Option<DType>)>,
        target: DType,
    ) -> Cell {
        let others: Vec<Rounding> = Rounding::all(1).skip(1).collect();
        let other = self.pick(&others);
        let rounding = self.pick(&[Rounding::NearestEven, other]);
        let unusual = if target.is_float() { Overflow::Saturate } else { Overflow::Wrap };
        let overflow = if self.pick(&[0, 1, 2, 3, 4]) == 0 { unusual } else { Overflow::Standard };
        Cell { source, second, target, rounding, overflow, layout: LayoutCase::Contiguous }
    }
}

fn cells() -> Vec<Cell> {
    use LayoutCase::*;
    let (mut dice, mut cells) = (Dice(1), Vec::new());
    let is_operand = |dtype: &DType| dtype.fits_f32();
    let operands: Vec<DType> = DType::ALL.iter().copied().filter(is_operand).collect();
    for &source in DType::ALL {
        cells.extend(DType::ALL.iter().map(|&target| dice.cell(source, None, target)));
    }
    let operations = Operator::ALL.iter().map(|&operator| Operation::Other(operator));
    for operation in operations.chain([1.0, 1.0 / 255.0].map(Operation::Multiply)) {
        for &source in &operands {
            let arrays = operands.iter().map(|&dtype| Some(dtype));
            for second in arrays.chain([None; 6]) {
                let target = dice.pick(&operands);
                cells.push(dice.cell(source, Some((operation, second)), target));
            }
        }
    }
    let (times, plus) = (Operation::Multiply(1.0), Operation::Other(Operator::Add));
    let usual = [
        (F32, None, Bf16),
        (Bf16, None, E4M3),
        (U8, Some((times, None)), F16),
        (Bf16, Some((times, None)), Bf16),
        (Bf16, Some((plus, Some(Bf16))), Bf16),
        (Bf16, Some((times, Some(F32))), Bf16),
        (U8, Some((Operation::Multiply(1.0 / 255.0), Some(U8))), U8),
    ];
    let first = [Contiguous, InPlace, PaddedRows, ShortRows, Transposed, Reversed, EveryOther];
    let seconds = [SecondIsARow, SecondIsAColumn, SecondIsAMask, SecondIsAColour];
    for layout in first.into_iter().chain([PixelsToPlanes, PlanesToPixels]).chain(seconds) {
        for (source, second, target) in usual {
            let has_second = matches!(second, Some((_, Some(_))));
            if (has_second || !seconds.contains(&layout)) && (layout != InPlace || source == target)
            {
                let (rounding, overflow) = Default::default();
                cells.push(Cell { source, second, target, rounding, overflow, layout });
            }
        }
    }
    cells
}

/// Prints the geometric mean for each kind of cell, and the slowest cells. With `words`, it prints
/// every cell that has them all.
pub fn run(words: &[String]) -> Result<()> {
    /// The cells after which the copy is timed again, since a shared machine drifts.
    const BATCH: usize = 64;
    let mut memory = Memory { inputs: HashMap::new(), output: data(DType::U64, &[LEN]) };
    let (mut cells, mut copy, mut ratios) = (cells(), job::copy(&[U8]), Vec::new());
    cells.retain(|cell| words.iter().all(|word| cell.name().contains(word)));
    let mut fastest_copy = 0f64;
    for batch in cells.chunks(BATCH) {
        let once = |_| {
            let start = Instant::now();
            (copy.run)();
            2.0 * COPY_BYTES as f64 / start.elapsed().as_secs_f64()
        };
        let rate = (0..4).map(once).fold(0.0, f64::max);
        fastest_copy = fastest_copy.max(rate);
        for cell in batch {
            ratios.push((cell.time(&mut memory)? / rate, cell));
        }
    }
    println!("The copy moves up to {:.1} GB/s.\n", fastest_copy / 1e9);
    println!("| Cells | Number | Geometric mean | Under 0.2 | Slowest |\n|---|--:|--:|--:|--:|");
    ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
    for kind in ["casts", "array with number", "array with array", "other layouts", "all"] {
        let own = ratios.iter().filter(|(_, cell)| kind == "all" || cell.kind() == kind);
        let own: Vec<f64> = own.map(|&(ratio, _)| ratio).collect();
        if let Some(slowest) = own.first() {
            let mean = (own.iter().map(|ratio| ratio.ln()).sum::<f64>() / own.len() as f64).exp();
            let slow = own.iter().filter(|&&ratio| ratio < 0.2).count();
            println!("| {kind} | {} | {mean:.2} | {slow} | {slowest:.2} |", own.len());
        }
    }
    println!("\n| Cell | Of a copy |\n|---|--:|");
    for (ratio, cell) in ratios.iter().take(if words.is_empty() { 20 } else { usize::MAX }) {
        println!("| {} | {ratio:.2} |", cell.name());
    }
    Ok(())
}
