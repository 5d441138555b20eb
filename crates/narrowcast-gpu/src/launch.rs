//! From work to kernel launches. Both hosts run the same ones.

use narrowcast::{DType, Overflow, Rounding};

use crate::nest::{A, Axis, INDEX, Items, Nest, OPERANDS, OUT, Place, advance};
use crate::spec::{Access, KernelSpec, Type, Values};
use crate::{Device, DeviceTensor, Result};

/// As many as keep a kernel's arguments within the 1,024 bytes that OpenCL guarantees.
pub(crate) const MAX_AXES: usize = 7;
/// Fewer elements are not worth compiling a kernel for.
pub(crate) const SPECIALISE_FROM: usize = 1 << 18;
/// The widest load and store.
pub(crate) const VECTOR_BYTES: u64 = 16;
/// The most threads in a group.
pub(crate) const GROUP_SIZE: usize = 256;
/// Within every driver's limit on a grid, and the kernel's 32-bit count.
const THREADS_PER_LAUNCH: u64 = 1 << 30;
/// The sizes of a group that shares a rectangle. Some drivers compile a kernel again for each.
const SHARING_GROUPS: [u64; 3] = [64, 128, GROUP_SIZE as u64];

/// A family of kernels. The source knows it by this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Copy,
    Cast,
    Arithmetic,
    Dequantize,
    Math,
    /// The scale of a whole tensor, from its largest magnitude.
    TensorScale,
    Amax,
    Encode,
    QuantizeRegions,
    QuantizeRuns,
    /// An optimizer's step, which has arguments of its own.
    Optimize,
}

/// How a kernel reaches memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Traversal {
    /// One element at a time.
    Elements,
    /// In vectors of this many elements.
    Vectors(u64),
    /// In squares of this many vectors with as many elements, which a thread transposes.
    Squares(u64),
    /// In tiles with this side, which a group transposes one element at a time.
    Tiles(u64),
    /// In runs of up to `len` elements, which move as vectors or one element at a time.
    Runs { len: u64, in_vectors: bool },
}

/// What tells one compiled kernel from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub(crate) operation: Operation,
    pub(crate) traversal: Traversal,
    pub(crate) has_seed_in_memory: bool,
    /// `None` for the general kernel, which reads its spec and rank from its arguments.
    pub(crate) special: Option<Special>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Special {
    pub(crate) spec: KernelSpec,
    /// `None` where a group shares an item, so that finding it costs nothing.
    pub(crate) rank: Option<usize>,
    pub(crate) shared_noise: bool,
}

impl Variant {
    /// The vectors or runs that a thread loads before it uses one. They keep the memory busy, and
    /// cost registers and time to compile.
    pub(crate) fn held(&self) -> u64 {
        let Some(Special { spec, .. }) = &self.special else { return 1 };
        match self.traversal {
            Traversal::Vectors(lanes) => (32 / lanes).min(4),
            Traversal::Squares(lanes) => lanes,
            Traversal::Runs { len, in_vectors: true } => {
                let is_shared = self.operation != Operation::QuantizeRuns;
                let bytes = if is_shared { 128 } else { 64 };
                (bytes / (len * spec.types[A].unit())).max(1)
            }
            _ => 1,
        }
    }
}

/// The elements of a type that fill the widest load or store, or those of a run if that is shorter.
pub(crate) fn lanes_in_run(of: Type, len: u64) -> u64 {
    (VECTOR_BYTES * 8 / of.bits()).min(len)
}

/// `nc_divider`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Divider {
    multiplier: u32,
    shift: u32,
}

impl Divider {
    /// Granlund and Montgomery's division by multiplying. Divisors from 2^31 on give the quotient
    /// 0.
    fn new(divisor: u64) -> Self {
        let divisor = divisor.min(1 << 31);
        let power = divisor.next_power_of_two();
        Self { multiplier: (((power - divisor) << 32) / divisor + 1) as u32, shift: power.ilog2() }
    }
}

/// `nc_level`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Level {
    len: Divider,
    jump: Place,
}

fn levels(axes: &[Axis]) -> [Level; MAX_AXES] {
    let (mut levels, mut inner) = ([Level::default(); _], Axis::SINGLE);
    for (level, &axis) in levels.iter_mut().zip(axes) {
        let jump = advance(axis.stride, inner.stride, inner.len.wrapping_neg());
        (*level, inner) = (Level { len: Divider::new(axis.len), jump }, axis);
    }
    levels
}

/// `nc_launch`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Arguments {
    spec: KernelSpec,
    values: Values,
    items: u32,
    rank: u32,
    per_row: Divider,
    origin: Place,
    columns: Axis,
    rows: Axis,
    levels: [Level; MAX_AXES],
}

#[cfg(test)]
impl Arguments {
    pub(crate) fn unused() -> Self {
        Self {
            spec: KernelSpec::new(Rounding::NearestEven, Overflow::Standard),
            values: Values::new(Rounding::NearestEven, 1.0),
            items: 0,
            rank: 0,
            per_row: Divider::default(),
            origin: [0; _],
            columns: Axis::SINGLE,
            rows: Axis::SINGLE,
            levels: levels(&[]),
        }
    }
}

const _: () = assert!(size_of::<Arguments>() + OPERANDS * size_of::<u64>() <= 1024);

#[derive(Clone, Copy)]
pub(crate) enum Grid {
    /// At least this many threads.
    Threads(usize),
    /// This many groups, each with work for `size` threads.
    Groups { count: usize, size: usize },
}

impl Grid {
    /// The number of groups and the threads in each, where a group may have `limit` threads.
    pub(crate) fn dimensions(self, limit: usize) -> (usize, usize) {
        match self {
            Self::Threads(threads) => (threads.div_ceil(limit), limit),
            Self::Groups { count, size } => (count, size.min(limit)),
        }
    }
}

/// A kernel's spec and tensors, which have been checked against each other.
#[derive(Clone)]
pub(crate) struct Work<'a> {
    device: &'a Device,
    operation: Operation,
    pub(crate) spec: KernelSpec,
    values: Values,
    is_stochastic: bool,
    /// The output stands in for the operands that have no memory.
    tensors: [&'a DeviceTensor; OPERANDS],
}

pub(crate) fn is_large(elements: u64) -> bool {
    elements >= SPECIALISE_FROM as u64
}

impl<'a> Work<'a> {
    pub(crate) fn new(
        operation: Operation,
        (rounding, overflow, scale): (Rounding, Overflow, f32),
        out: &'a DeviceTensor,
    ) -> Self {
        let mut work = Self {
            device: out.device(),
            operation,
            spec: KernelSpec::new(rounding, overflow),
            values: Values::new(rounding, scale),
            is_stochastic: matches!(rounding, Rounding::Stochastic { .. }),
            tensors: [out; OPERANDS],
        };
        if work.is_stochastic {
            work.values.seed_address = out.device().host().seed_address().unwrap_or(0);
        }
        work.with(OUT, out)
    }

    pub(crate) fn with(mut self, operand: usize, tensor: &'a DeviceTensor) -> Self {
        match tensor.constant() {
            Some(value) => self.values.constants[operand - A] = value.to_bits(),
            None => (self.tensors[operand], self.spec.access[operand]) = (tensor, Access::Strided),
        }
        self.typed(operand, tensor.dtype())
    }

    /// Reads an operand as another type than its tensor has.
    pub(crate) fn typed(mut self, operand: usize, dtype: DType) -> Self {
        self.spec.types[operand] = Type::new(dtype);
        self
    }

    /// The operands that lie in memory.
    pub(crate) fn in_memory(&self) -> impl Iterator<Item = usize> + Clone {
        (0..OPERANDS).filter(|&operand| self.spec.access[operand] != Access::Constant)
    }

    /// Makes `nest` count from the aligned addresses that a kernel gets.
    pub(crate) fn aligned(&self, mut nest: Nest) -> Nest {
        for operand in self.in_memory() {
            let per_byte = 8u64.div_ceil(self.spec.types[operand].bits());
            nest.origin[operand] += self.tensors[operand].address() % VECTOR_BYTES * per_byte;
        }
        nest
    }

    /// Queues the launches that together take each of `items` once.
    pub(crate) fn launch(&self, traversal: Traversal, items: &Items) -> Result<()> {
        let variant = self.variant(traversal, items);
        let per_row = match traversal {
            Traversal::Runs { len, .. } => items.columns.len.div_ceil(len),
            _ => items.columns.len,
        };
        let group_size = self.shares_items(traversal).then(|| {
            let busy = (per_row * items.rows.len).div_ceil(variant.held());
            SHARING_GROUPS.into_iter().find(|&size| size >= busy).unwrap_or(GROUP_SIZE as u64)
        });
        let (corners, most) = (&items.corners, THREADS_PER_LAUNCH / group_size.unwrap_or(1));
        let count = corners.len();
        if count == 0 {
            return Ok(());
        }
        if corners.axes.len() > MAX_AXES || count > most {
            let mut halves = corners.halves().into_iter();
            return halves
                .try_for_each(|corners| self.launch(traversal, &Items { corners, ..*items }));
        }
        let arguments = Arguments {
            spec: self.spec,
            values: self.values,
            items: count as u32,
            rank: corners.axes.len() as u32,
            per_row: Divider::new(per_row),
            origin: corners.origin,
            columns: items.columns,
            rows: items.rows,
            levels: levels(&corners.axes),
        };
        let grid = match (group_size, traversal) {
            (Some(size), _) => Grid::Groups { count: count as usize, size: size as usize },
            (_, Traversal::Squares(_)) => Grid::Threads(count as usize),
            _ => Grid::Threads(count.div_ceil(variant.held()) as usize),
        };
        self.device.launch(&variant, self.tensors, &arguments, grid)
    }

    /// Whether a whole group takes each item.
    fn shares_items(&self, traversal: Traversal) -> bool {
        match traversal {
            Traversal::Runs { .. } => self.operation != Operation::QuantizeRuns,
            other => matches!(other, Traversal::Tiles(_)),
        }
    }

    fn variant(&self, traversal: Traversal, items: &Items) -> Variant {
        let (has_general_kernel, neighbours) = match traversal {
            Traversal::Elements => (true, 1),
            Traversal::Vectors(lanes) | Traversal::Squares(lanes) => (false, lanes),
            Traversal::Tiles(_) => (false, 1),
            Traversal::Runs { len, in_vectors } => (!in_vectors, if in_vectors { len } else { 1 }),
        };
        let special = (!has_general_kernel || is_large(items.elements())).then(|| Special {
            spec: self.spec,
            rank: (!self.shares_items(traversal)).then_some(items.corners.axes.len()),
            shared_noise: self.is_stochastic
                && neighbours > 1
                && items.is_in_vectors(INDEX, 1, neighbours),
        });
        let has_seed_in_memory = self.values.seed_address != 0;
        Variant { operation: self.operation, traversal, has_seed_in_memory, special }
    }
}
