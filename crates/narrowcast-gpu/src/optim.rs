//! The optimizers of the Python package on CUDA. One launch updates many parameters.
#![allow(unsafe_code)]

use std::ptr::from_ref;

use narrowcast::MAX_RANK;
use narrowcast::backend::Noise;
use narrowcast::optim::{Coefficients, Update, WRITTEN};

use crate::host::cuda::Cuda;
use crate::launch::{GROUP_SIZE, Grid, Operation, Traversal, VECTOR_BYTES, Variant};
use crate::{Device, Result};

/// As many updates as keep a kernel's arguments within CUDA's 4,096 bytes.
pub(crate) const BATCH: usize = 25;

/// One kernel serves all types and methods, so a run compiles once.
pub(crate) const KERNEL: Variant = Variant {
    operation: Operation::Optimize,
    traversal: Traversal::Elements,
    has_seed_in_memory: false,
    special: None,
};

/// Where the arrays of an update start.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Addresses {
    /// The parameter and its state. Those that the method lacks are 0.
    pub written: [u64; WRITTEN],
    /// The parameter's gradient.
    pub gradient: u64,
}

/// `nc_update`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Entry {
    addresses: Addresses,
    keys: [[u32; 2]; WRITTEN],
    len: u64,
    origin: u64,
    coefficients: Coefficients,
    first_group: u32,
    arrays: u8,
    is_bf16: bool,
    is_aligned: bool,
}

/// `nc_batch`.
#[repr(C)]
pub(crate) struct Batch {
    count: u32,
    rank: u32,
    entries: [Entry; BATCH],
    axes: [[u64; 2]; MAX_RANK],
}

const _: () = assert!(size_of::<Batch>() <= 4096);

impl Batch {
    /// Returns the batch and its number of thread groups. A device's memory limits that number to
    /// far below 2^31.
    fn new(updates: &[&(&Update, Addresses)]) -> (Self, usize) {
        let (count, entries) = (updates.len() as u32, Default::default());
        let (mut batch, mut groups) = (Self { count, rank: 0, entries, axes: [[0; 2]; _] }, 0);
        for (entry, &&(update, addresses)) in batch.entries.iter_mut().zip(updates) {
            let len = update.numbering.elements();
            let all = addresses.written.iter().fold(addresses.gradient, |all, each| all | each);
            *entry = Entry {
                addresses,
                keys: update.seeds.map(|seed| Noise::new(seed).keys),
                len: len as u64,
                origin: update.numbering.origin,
                coefficients: update.coefficients,
                first_group: groups as u32,
                arrays: update.coefficients.method.written() as u8,
                is_bf16: update.is_bf16,
                is_aligned: all.is_multiple_of(VECTOR_BYTES),
            };
            groups += update.bytes().div_ceil(GROUP_SIZE * VECTOR_BYTES as usize);
        }
        if needs_axes(updates[0].0) {
            let numbering = &updates[0].0.numbering;
            let axes = numbering.shape.iter().zip(&numbering.strides).rev();
            for (axis, (&len, &stride)) in batch.axes.iter_mut().zip(axes) {
                *axis = [len as u64, stride as u64];
            }
            batch.rank = numbering.shape.len() as u32;
        }
        (batch, groups)
    }
}

fn needs_axes(update: &Update) -> bool {
    update.is_bf16 && update.numbering.strides[..] != [1]
}

impl Device {
    /// Queues an optimizer's step on this CUDA device.
    ///
    /// # Safety
    ///
    /// Each array has the bytes that its update says, and is aligned for its type. It stays allocated
    /// until the work is done, and none that is written overlaps another.
    #[doc(hidden)]
    pub unsafe fn optimize(&self, updates: &[(&Update, Addresses)]) -> Result<()> {
        let cuda = self.back_end::<Cuda>("CUDA")?;
        // A batch has room for the axes of only one update.
        let (alone, together): (Vec<_>, Vec<_>) = (updates.iter())
            .filter(|(update, _)| update.bytes() > 0)
            .partition(|(update, _)| needs_axes(update));
        self.with_kernel(&KERNEL, |kernel| {
            together.chunks(BATCH).chain(alone.chunks(1)).try_for_each(|updates| {
                let (batch, count) = Batch::new(updates);
                let grid = Grid::Groups { count, size: GROUP_SIZE };
                // SAFETY: this is the kernel's one parameter, and the memory is the caller's promise.
                unsafe { cuda.launch_with(kernel, &mut [from_ref(&batch).cast()], grid) }
            })
        })
    }
}
