//! From a job to kernel launches. Both hosts run the same ones.

use narrowcast::backend::{Job, Operand};
use narrowcast::{Function, Rounding};

use crate::Result;
use crate::task::{Operation, Task, Values};

/// As many as keep a kernel's arguments within the 1,024 bytes that OpenCL guarantees.
pub(crate) const MAX_AXES: usize = 16;
/// Fewer elements are not worth compiling a kernel for.
pub(crate) const SPECIALISE_FROM: usize = 1 << 18;
/// The widest load and store.
const VECTOR_BITS: usize = 128;
/// Within every driver's limit on a grid, and the kernel's 32-bit count.
const ITEMS_PER_LAUNCH: u64 = 1 << 30;

/// What tells one compiled kernel from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub(crate) operation: Operation,
    /// `None` for the general kernel, which reads all of it from its arguments.
    pub(crate) special: Option<Special>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Special {
    pub(crate) task: Task,
    pub(crate) rank: usize,
    pub(crate) vectors: Option<Vectors>,
}

/// How a kernel moves several elements of a row at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Vectors {
    /// As many as fill 16 bytes of the widest operand. With more, neighbouring threads would not
    /// touch neighbouring memory.
    pub(crate) lanes: usize,
    /// Whether each input has one element for the whole row.
    pub(crate) repeats: [bool; 2],
    pub(crate) shared_noise: bool,
}

impl Vectors {
    /// `None` unless every row is contiguous or repeated, and starts at a vector's boundary.
    fn new(job: &Job) -> Option<Self> {
        let last = job.shape.len() - 1;
        let repeats = |operand: &Operand| operand.strides[last] == 0;
        let moving = || operands(job).into_iter().filter(|operand| !repeats(operand));
        let widest = moving().map(|operand| operand.dtype.bits().max(8)).max()?;
        let lanes = VECTOR_BITS / widest as usize;
        let in_vectors = |origin: u64, strides: &[u64], element: u64| {
            let aligned = |distance: &u64| distance.is_multiple_of(element * lanes as u64);
            strides[last] == element && aligned(&origin) && strides[..last].iter().all(aligned)
        };
        let fits = |operand: &Operand| {
            let strides: Vec<_> = operand.strides.iter().map(|&stride| stride as u64).collect();
            in_vectors(operand.offset as u64, &strides, operand.dtype.bits().div_ceil(8).into())
        };
        let index_strides: Vec<_> = job.index_strides.iter().map(|&stride| stride as u64).collect();
        let [_, a, b] = operands(job);
        (job.shape[last] >= lanes && moving().all(fits)).then(|| Self {
            lanes,
            repeats: [repeats(a), repeats(b)],
            shared_noise: matches!(job.rounding, Rounding::Stochastic { .. })
                && in_vectors(job.index_origin, &index_strides, 1),
        })
    }

    /// Enough to keep several loads in flight, without more than 16 elements' worth of code.
    pub(crate) fn items_per_thread(self) -> usize {
        (16 / self.lanes).min(4)
    }
}

/// `nc_place`: the output, both inputs and the stochastic index.
type Place = [u64; 4];

/// `nc_axis`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Axis {
    items: u64,
    stride: Place,
}

/// `nc_launch`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Arguments {
    task: Task,
    values: Values,
    first_item: u64,
    end_item: u64,
    rank: u64,
    origin: Place,
    element_stride: Place,
    axes: [Axis; MAX_AXES],
}

const _: () = assert!(size_of::<Arguments>() + 3 * size_of::<u64>() <= 1024);

pub(crate) struct Launch {
    pub(crate) variant: Variant,
    pub(crate) arguments: Arguments,
    /// The least number of threads.
    pub(crate) threads: usize,
}

/// A validated job, with what is to be done to its elements.
pub(crate) struct Work {
    pub(crate) operation: Operation,
    pub(crate) function: Option<Function>,
    pub(crate) job: Job,
}

impl Work {
    pub(crate) fn new(operation: Operation, job: Job) -> Self {
        Self { operation, function: None, job }
    }

    /// Calls `run` with launches that together write each element once.
    pub(crate) fn launches(&self, run: &mut impl FnMut(&Launch) -> Result<()>) -> Result<()> {
        let job = &self.job;
        let origin = operands(job).map(|operand| operand.offset as u64);
        let axis = |axis: usize| {
            let [out, a, b] = operands(job).map(|operand| operand.strides[axis] as u64);
            let stride = [out, a, b, job.index_strides[axis] as u64];
            Axis { items: job.shape[axis] as u64, stride }
        };
        let origin = [origin[0], origin[1], origin[2], job.index_origin];
        let mut axes: Vec<_> = (0..job.shape.len()).rev().map(axis).collect();

        if is_large(&axes)
            && let Some(vectors) = Vectors::new(job)
        {
            let left_over = axes[0].items % vectors.lanes as u64;
            axes[0].items -= left_over;
            self.launch_block(origin, &axes, Some(vectors), run)?;
            let rest = advance(origin, axes[0].stride, axes[0].items);
            axes[0].items = left_over;
            return self.launch_block(rest, &axes, None, run);
        }
        self.launch_block(origin, &axes, None, run)
    }

    /// `axes` count elements and start with the innermost.
    fn launch_block(
        &self,
        origin: Place,
        axes: &[Axis],
        vectors: Option<Vectors>,
        run: &mut impl FnMut(&Launch) -> Result<()>,
    ) -> Result<()> {
        let rank = axes.len();
        if rank > MAX_AXES {
            let (inner, outer) = (&axes[..rank - 1], axes[rank - 1]);
            return (0..outer.items).try_for_each(|index| {
                self.launch_block(advance(origin, outer.stride, index), inner, vectors, run)
            });
        }
        let task = Task::new(&self.job, self.function);
        let special =
            (vectors.is_some() || is_large(axes)).then_some(Special { task, rank, vectors });
        let variant = Variant { operation: self.operation, special };

        let per_byte = 8u32.div_ceil(self.job.output.dtype.bits());
        let per_item = vectors.map_or(per_byte.into(), |vectors| vectors.lanes as u64);
        let row = axes[0];
        let mut item_axes = [Axis::default(); MAX_AXES];
        item_axes[..rank].copy_from_slice(axes);
        item_axes[0] =
            Axis { items: row.items / per_item, stride: advance([0; 4], row.stride, per_item) };

        let items = count(&item_axes[..rank]);
        for first_item in (0..items).step_by(ITEMS_PER_LAUNCH as usize) {
            let end_item = items.min(first_item + ITEMS_PER_LAUNCH);
            let arguments = Arguments {
                task,
                values: Values::new(&self.job),
                first_item,
                end_item,
                rank: rank as u64,
                origin,
                element_stride: row.stride,
                axes: item_axes,
            };
            let per_thread = vectors.map_or(1, Vectors::items_per_thread);
            let threads = ((end_item - first_item) as usize).div_ceil(per_thread);
            run(&Launch { variant: variant.clone(), arguments, threads })?;
        }
        Ok(())
    }
}

/// The output and two inputs. A lone input stands for both.
fn operands(job: &Job) -> [&Operand; 3] {
    [&job.output, &job.inputs[0], &job.inputs[job.inputs.len() - 1]]
}

fn count(axes: &[Axis]) -> u64 {
    axes.iter().map(|axis| axis.items).product()
}

fn is_large(axes: &[Axis]) -> bool {
    count(axes) >= SPECIALISE_FROM as u64
}

fn advance(place: Place, stride: Place, count: u64) -> Place {
    std::array::from_fn(|operand| place[operand].wrapping_add(stride[operand].wrapping_mul(count)))
}
