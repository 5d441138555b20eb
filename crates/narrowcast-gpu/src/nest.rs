//! Nests of loops over a kernel's operands, and how they are cut into rectangles.

use narrowcast::backend::LoopNest;

/// The output, and the inputs a, b and c.
pub(crate) const OPERANDS: usize = 4;
pub(crate) const OUT: usize = 0;
pub(crate) const A: usize = 1;
pub(crate) const B: usize = 2;
pub(crate) const C: usize = 3;
/// The stochastic index moves like one more operand.
pub(crate) const INDEX: usize = OPERANDS;

/// `nc_place`: bytes in each operand, or nibbles in packed FP4. Distances are two's complement.
pub(crate) type Place = [u64; OPERANDS + 1];

pub(crate) fn advance(place: Place, stride: Place, count: u64) -> Place {
    std::array::from_fn(|operand| place[operand].wrapping_add(stride[operand].wrapping_mul(count)))
}

/// `nc_axis`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Axis {
    pub(crate) len: u64,
    pub(crate) stride: Place,
}

impl Axis {
    pub(crate) const SINGLE: Self = Self { len: 1, stride: [0; _] };

    /// How far an operand moves with each step, in either direction.
    pub(crate) fn gap(&self, operand: usize) -> u64 {
        (self.stride[operand] as i64).unsigned_abs()
    }

    /// The axis within a piece and the axis across pieces: for the whole pieces of `size`, and for
    /// what is left. Each comes with the distance to its start.
    fn cut(self, size: u64, scales: Option<usize>) -> impl Iterator<Item = (Place, Self, Self)> {
        let (mut within, mut across) = (self.stride, advance([0; _], self.stride, size));
        if let Some(scales) = scales {
            (within[scales], across[scales]) = (0, self.stride[scales]);
        }
        let whole = self.len / size;
        let parts = [(0, size, whole), (whole, self.len % size, 1)];
        parts.into_iter().filter(|&(_, len, count)| len * count > 0).map(
            move |(start, len, count)| {
                let start = advance([0; _], across, start);
                (start, Self { len, stride: within }, Self { len: count, stride: across })
            },
        )
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Nest {
    pub(crate) origin: Place,
    /// The innermost is first.
    pub(crate) axes: Vec<Axis>,
}

impl Nest {
    /// The loops over `shape`, in which no operand moves yet.
    pub(crate) fn new(shape: &[usize]) -> Self {
        let axes = shape.iter().rev().map(|&len| Axis { len: len as u64, stride: [0; _] });
        Self { origin: [0; _], axes: axes.collect() }
    }

    pub(crate) fn of_job(job: &LoopNest) -> Self {
        let mut nest = Self::new(&job.shape);
        for (index, operand) in [&job.output].into_iter().chain(&job.inputs).enumerate() {
            let strides = operand.strides.iter().map(|&stride| stride as i64);
            nest.set(index, operand.offset as u64, strides);
        }
        nest.set(INDEX, job.index_origin, job.index_strides.iter().copied());
        nest
    }

    /// `strides` start with the outermost axis, as a layout's do.
    pub(crate) fn set(
        &mut self,
        operand: usize,
        origin: u64,
        strides: impl DoubleEndedIterator<Item = i64>,
    ) {
        self.origin[operand] = origin;
        for (axis, stride) in self.axes.iter_mut().zip(strides.rev()) {
            axis.stride[operand] = stride as u64;
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.axes.iter().map(|axis| axis.len).product()
    }

    pub(crate) fn axis(&self, axis: usize) -> Axis {
        self.axes.get(axis).copied().unwrap_or(Axis::SINGLE)
    }

    /// The same loops with as few axes as can be, but at least one.
    pub(crate) fn merged(mut self) -> Self {
        self.axes.retain(|axis| axis.len != 1);
        self.axes.dedup_by(|outer, inner| {
            let continues = advance([0; _], inner.stride, inner.len) == outer.stride;
            inner.len *= if continues { outer.len } else { 1 };
            continues
        });
        if self.axes.is_empty() {
            self.axes.push(Axis::SINGLE);
        }
        self
    }

    /// Cuts the outermost axis, which has at least two steps, in the middle.
    pub(crate) fn halves(&self) -> [Self; 2] {
        let outermost = self.axes.len() - 1;
        let Axis { len, stride } = self.axes[outermost];
        [0..len / 2, len / 2..len].map(|steps| {
            let mut axes = self.axes.clone();
            axes[outermost].len = steps.end - steps.start;
            Self { origin: advance(self.origin, stride, steps.start), axes }.merged()
        })
    }

    /// Cuts the two innermost axes into rectangles of this width and height. Those at the edges are
    /// smaller, so there are up to four kinds. The operand `scales` takes one step for a rectangle.
    pub(crate) fn rectangles(
        &self,
        [width, height]: [u64; 2],
        scales: Option<usize>,
    ) -> Vec<Items> {
        let mut kinds = Vec::new();
        for (top, rows, down) in self.axis(1).cut(height, scales) {
            for (left, columns, across) in self.axis(0).cut(width, scales) {
                let origin = advance(advance(self.origin, top, 1), left, 1);
                let axes = [across, down].into_iter().chain(self.axes.iter().skip(2).copied());
                let corners = Self { origin, axes: axes.collect() }.merged();
                kinds.push(Items { columns, rows, corners });
            }
        }
        kinds
    }
}

/// Rectangles of one size. A thread or a group of threads takes one at a time.
#[derive(Clone, Debug)]
pub(crate) struct Items {
    pub(crate) columns: Axis,
    pub(crate) rows: Axis,
    pub(crate) corners: Nest,
}

impl Items {
    pub(crate) fn elements(&self) -> u64 {
        self.columns.len * self.rows.len * self.corners.len()
    }

    /// The loops over single elements.
    pub(crate) fn flattened(mut self) -> Nest {
        self.corners.axes.splice(..0, [self.columns, self.rows]);
        self.corners.merged()
    }

    /// Cuts each rectangle into squares, if they fill it.
    pub(crate) fn squares(&self, side: u64) -> Option<Self> {
        let mut nest = self.corners.clone();
        nest.axes.splice(..0, [self.columns, self.rows]);
        let fills = self.columns.len.is_multiple_of(side) && self.rows.len.is_multiple_of(side);
        nest.rectangles([side, side], None).pop().filter(|_| fills)
    }

    pub(crate) fn transposed(&self) -> Self {
        Self { columns: self.rows, rows: self.columns, corners: self.corners.clone() }
    }

    /// Whether each row of an operand starts at a multiple of `alignment`.
    pub(crate) fn is_aligned(&self, operand: usize, alignment: u64) -> bool {
        let outer = [&self.rows].into_iter().chain(&self.corners.axes).filter(|axis| axis.len > 1);
        let mut starts = outer.map(|axis| axis.stride).chain([self.corners.origin]);
        starts.all(|start| start[operand].is_multiple_of(alignment))
    }

    /// Whether each row of an operand is contiguous, and is made of aligned vectors with `lanes`
    /// elements that are `unit` apart.
    pub(crate) fn is_in_vectors(&self, operand: usize, unit: u64, lanes: u64) -> bool {
        self.columns.stride[operand] == unit
            && self.columns.len.is_multiple_of(lanes)
            && self.is_aligned(operand, unit * lanes)
    }
}
