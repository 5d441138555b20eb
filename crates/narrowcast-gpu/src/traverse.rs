//! Chooses how a kernel reaches memory, from the layouts of its operands.

use crate::Result;
use crate::launch::{Traversal, VECTOR_BYTES, Work, is_large, lanes_in_run};
use crate::nest::{A, Items, Nest, OUT};
use crate::spec::Access;

/// A tile with a shorter side would leave most of its threads idle.
const SHORTEST_TILED: u64 = 16;
/// A longer side would not fit a thread's registers.
const LONGEST_SQUARE: u64 = 8;

impl Work<'_> {
    /// Applies an element-wise operation throughout `nest`.
    pub(crate) fn map(&self, nest: Nest) -> Result<()> {
        let nest = self.aligned(nest);
        if is_large(nest.len()) && (self.map_vectors(&nest)? || self.map_tiles(&nest)?) {
            return Ok(());
        }
        self.map_elements(&nest)
    }

    fn map_elements(&self, nest: &Nest) -> Result<()> {
        let per_store = 8u64.div_ceil(self.spec.types[OUT].bits());
        let kinds = nest.rectangles([per_store, 1], None);
        kinds.iter().try_for_each(|items| self.launch(Traversal::Elements, items))
    }

    /// Marks each operand that stays put along a row, so that the kernel loads it once. Also gives
    /// the lanes of the other operands' vectors. With more lanes, neighbouring threads would not
    /// touch neighbouring memory.
    fn for_vectors(&self, nest: &Nest) -> (Self, u64) {
        let (mut work, mut widest) = (self.clone(), 1);
        for operand in self.in_memory() {
            match nest.axis(0).stride[operand] {
                0 => work.spec.access[operand] = Access::Repeated,
                _ => widest = widest.max(self.spec.types[operand].unit()),
            }
        }
        (work, VECTOR_BYTES / widest)
    }

    /// Whether every operand can move in aligned vectors, or else stays put.
    fn fits_vectors(&self, items: &Items, lanes: u64) -> bool {
        self.in_memory().all(|operand| {
            let unit = self.spec.types[operand].unit();
            match self.spec.access[operand] {
                Access::Repeated => items.is_aligned(operand, unit),
                Access::Transposed => items.transposed().is_in_vectors(operand, unit, lanes),
                _ => items.is_in_vectors(operand, unit, lanes),
            }
        })
    }

    /// Declines unless every row is contiguous or repeated, and starts at a vector's boundary.
    fn map_vectors(&self, nest: &Nest) -> Result<bool> {
        let (work, lanes) = self.for_vectors(nest);
        let mut kinds = nest.rectangles([lanes, 1], None).into_iter();
        let Some(vectors) = kinds.next().filter(|items| work.fits_vectors(items, lanes)) else {
            return Ok(false);
        };
        work.launch(Traversal::Vectors(lanes), &vectors)?;
        kinds.try_for_each(|rest| self.map_elements(&rest.flattened()))?;
        Ok(true)
    }

    /// Declines unless an input is nearer to contiguous along another axis than the output's.
    fn map_tiles(&self, nest: &Nest) -> Result<bool> {
        let is_across = |operand: usize, axis: usize| {
            (1..nest.axis(0).gap(operand)).contains(&nest.axis(axis).gap(operand))
        };
        let inputs = self.in_memory().filter(|&operand| operand != OUT);
        let long_axes = (1..nest.axes.len()).filter(|&axis| nest.axes[axis].len >= SHORTEST_TILED);
        let found = inputs.clone().find_map(|operand| {
            let across = long_axes.clone().filter(|&axis| is_across(operand, axis));
            across.min_by_key(|&axis| nest.axes[axis].gap(operand))
        });
        let Some(axis) = found.filter(|_| nest.axis(0).len >= SHORTEST_TILED) else {
            return Ok(false);
        };
        let (mut work, mut cell_bytes) = (self.clone(), 0);
        for operand in inputs.filter(|&operand| is_across(operand, axis)) {
            work.spec.access[operand] = Access::Transposed;
            cell_bytes += self.spec.types[operand].unit().max(4);
        }
        // The tiles must fit the 32 KiB of local memory that OpenCL guarantees.
        let side = if cell_bytes == 4 { 64 } else { 32 };
        let mut nest = nest.clone();
        nest.axes[1..=axis].rotate_right(1);
        let (in_vectors, lanes) = work.for_vectors(&nest);
        let lanes = lanes.min(LONGEST_SQUARE);
        for tiles in nest.rectangles([side, side], None) {
            match tiles.squares(lanes).filter(|squares| in_vectors.fits_vectors(squares, lanes)) {
                Some(squares) => in_vectors.launch(Traversal::Squares(lanes), &squares)?,
                None => work.launch(Traversal::Tiles(side), &tiles)?,
            }
        }
        Ok(true)
    }

    /// Runs a quantizing kernel, whose threads take `len` neighbours of the input a at a time.
    pub(crate) fn in_runs(&self, len: u64, items: &Items, writes_runs: bool) -> Result<()> {
        let fits = |operand: usize| {
            let of = self.spec.types[operand];
            items.is_in_vectors(operand, of.unit(), lanes_in_run(of, len))
        };
        let in_vectors = is_large(items.elements())
            && items.columns.len.is_multiple_of(len)
            && fits(A)
            && (!writes_runs || fits(OUT));
        self.launch(Traversal::Runs { len, in_vectors }, items)
    }
}
