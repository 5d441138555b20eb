//! The decoder of every scheme: the values of a block whose codes and scales are known.

use std::ops::Range;

use super::definition::{Codes, Definition, Groups, Offsets, Scales};
use super::records::RecordReader;
use super::spread::Spread;
use crate::dtype::DType;
use crate::exec::{self, Cuts, Grouping, Scratch};
use crate::kernel::scaled::GroupTable;
use crate::kernel::{BlockNoise, EVERY_BYTE, Factor, Io, Kernel, Operation, Recipe};
use crate::simd::{Input, Isa, LINE, Output};

/// How one tensor is decoded. Each exact value is rounded to nearest-even.
pub(super) struct Decoding {
    pub definition: Definition,
    recipe: Recipe,
    grouping: Grouping,
    scale_dtype: DType,
    lookup: Lookup,
}

/// Which table serves a large tensor.
enum Lookup {
    None,
    /// Scales are bytes, and each code has a row.
    EveryScale(Box<GroupTable>),
    /// Groups are so long that it pays to fill a row for each.
    EachGroup,
}

/// The fewest elements of a group for `Lookup::EachGroup`.
const WORTH_A_ROW: usize = 128;

/// A task's kernels and buffers for a [`Decoding`]. Those that the scheme does not need are empty.
pub(super) struct BlockDecoder<'a> {
    decoding: &'a Decoding,
    kernel: Kernel<'static>,
    /// For `Lookup::EachGroup`: the table, and the scale that each of its rows was filled for.
    own_table: Option<(Box<GroupTable>, Vec<f32>)>,
    records: RecordReader<'a>,
    levels: &'a mut [u8],
    /// The levels less their zero points.
    centred: &'a mut [i16],
    spread: Spread<'a, f32>,
    spread_offsets: Option<Spread<'a, f32>>,
    spread_codes: Spread<'a, u8>,
}

impl Decoding {
    /// For a tensor of `shape`, which is not empty, with records of `scale_dtype`.
    pub fn new(
        isa: Isa,
        definition: Definition,
        [scale_dtype, target]: [DType; 2],
        shape: &[usize],
        global: Option<f32>,
    ) -> Self {
        let Definition { codes, groups, scales, offsets, .. } = definition;
        let operation =
            if scales == Scales::UnderGlobal { Operation::Divide } else { Operation::Multiply };
        let element = if offsets == Offsets::ZeroPoints { DType::I16 } else { codes.element() };
        let origin = if let Scales::Multiples { .. } = scales { DType::F32 } else { scale_dtype };
        let grouping = groups.over(shape);
        let (operand, factor) =
            (Spread::<f32>::operand(grouping, origin), global.map_or(Factor::None, Factor::Last));
        let recipe = Recipe {
            addend: matches!(offsets, Offsets::Added | Offsets::Subtracted).then_some(operand),
            ..Recipe::cast(isa, element, target).with(operation, operand, factor)
        };
        let lookup = if !GroupTable::serves(&recipe, shape.iter().product()) {
            Lookup::None
        } else if scale_dtype.bits() == 8 {
            let table = || GroupTable::of_every_scale(&recipe, scale_dtype);
            Lookup::EveryScale(exec::in_default_environment(table))
        } else if grouping.width >= WORTH_A_ROW {
            Lookup::EachGroup
        } else {
            Lookup::None
        };
        Self { definition, recipe, grouping, scale_dtype, lookup }
    }

    /// Blocks with whole records, whose buffers fit a task's scratch memory.
    pub fn cuts(&self, shape: &[usize]) -> Cuts {
        const ROOM: usize = 4096;
        let room = match (self.grouping.has_aligned_groups(), self.definition.offsets) {
            (true, _) => ROOM,
            (false, Offsets::None) => ROOM / 2,
            (false, _) => ROOM / 4,
        };
        match self.definition.blocks() {
            Groups::Tensor => Cuts::even(ROOM),
            blocks => Cuts::of_groups(blocks.over(shape), room, 1),
        }
    }

    /// For blocks of at most `longest` elements.
    pub fn block_decoder<'a, 's: 'a>(
        &'a self,
        longest: usize,
        scratch: &mut Scratch<'s>,
    ) -> BlockDecoder<'a> {
        let (Self { definition, recipe, grouping, .. }, isa) = (self, self.recipe.isa);
        let spread = Spread::new(isa, *grouping, longest, scratch);
        let room = |needed: bool| if needed { longest.next_multiple_of(LINE) } else { 0 };
        BlockDecoder {
            decoding: self,
            kernel: Kernel::new(recipe),
            own_table: matches!(self.lookup, Lookup::EachGroup)
                .then(|| (GroupTable::empty(), vec![0.0; GroupTable::ROWS])),
            records: RecordReader::new(
                isa,
                *definition,
                self.scale_dtype,
                spread.most_groups(),
                scratch,
            ),
            levels: scratch.take(room(matches!(definition.codes, Codes::Fields(_)))),
            centred: scratch.take(room(definition.offsets == Offsets::ZeroPoints)),
            spread,
            spread_offsets: recipe.addend.map(|_| Spread::new(isa, *grouping, longest, scratch)),
            spread_codes: Spread::new(isa, *grouping, longest, scratch),
        }
    }
}

impl BlockDecoder<'_> {
    /// Writes the values of `block`, whose groups have the `stored` records.
    #[inline]
    pub fn run(
        &mut self,
        block: &Range<usize>,
        codes: Input<'_>,
        stored: &[u8],
        output: Output<'_>,
    ) {
        let Decoding { definition, recipe, grouping, lookup, .. } = self.decoding;
        let run = |kernel: &Kernel<'_>, inputs: &[Input<'_>]| {
            kernel.run(Io::new(block.len(), inputs, BlockNoise::NONE, output));
        };
        if let (Lookup::EveryScale(table), true) = (lookup, recipe.source.is_packed()) {
            let rows = Input::cached(self.spread_codes.over(block, stored));
            return run(&table.instead_of(&self.kernel), &[codes, rows]);
        }
        let [scales, offsets] = self.records.read(stored);
        let mut codes = codes;
        if let Codes::Fields(levels) = definition.codes {
            levels.decode(recipe.isa, codes.bytes, self.levels);
            codes = Input::cached(&self.levels[..block.len()]);
        }
        if definition.offsets == Offsets::ZeroPoints {
            for (part, group) in grouping.parts(block) {
                let zero = i16::from(offsets[group] as i8);
                let pairs = self.centred[part.clone()].iter_mut().zip(&codes.bytes[part]);
                pairs.for_each(|(centred, &level)| *centred = i16::from(level as i8) - zero);
            }
            codes = Input::cached(bytemuck::cast_slice(&self.centred[..block.len()]));
        }
        let fits = || scales.iter().fold(true, |all, &scale| all & GroupTable::holds_e4m3(scale));
        match (lookup, &mut self.own_table) {
            (Lookup::EveryScale(table), _) if fits() => {
                let rows = Input::cached(self.spread_codes.over(block, stored));
                run(&table.instead_of(&self.kernel), &[codes, rows]);
            }
            (_, Some((table, filled))) if scales.len() <= GroupTable::ROWS / 2 && fits() => {
                // A group keeps its place in the table, so a tile's is filled once.
                let first = grouping.groups(block).start % (GroupTable::ROWS / 2);
                let filled = &mut filled[first..][..scales.len()];
                if filled != scales {
                    filled.copy_from_slice(scales);
                    table.fill(&self.kernel, first, bytemuck::cast_slice(scales));
                }
                let rows = self.spread_codes.over(block, &EVERY_BYTE[first..][..scales.len()]);
                run(&table.instead_of(&self.kernel), &[codes, Input::cached(rows)]);
            }
            _ => {
                let offsets = self
                    .spread_offsets
                    .as_mut()
                    .map_or(&[][..], |spread| spread.over(block, offsets));
                let [scales, offsets] = [self.spread.over(block, scales), offsets]
                    .map(|spread| Input::cached(bytemuck::cast_slice(spread)));
                run(&self.kernel, &[codes, scales, offsets]);
            }
        }
    }
}
