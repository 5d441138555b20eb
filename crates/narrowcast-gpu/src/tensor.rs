use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use narrowcast::{DType, Layout, Slab, Tensor};

use crate::host::Buffer;
use crate::{Device, Result};

/// A [`Layout`] over memory on a device.
///
/// Clones and transformed tensors share the memory, which is freed with the last of them. The
/// transforms are those of [`Layout`], and copy nothing.
#[derive(Clone)]
pub struct DeviceTensor {
    memory: Arc<Memory>,
    layout: Layout,
}

struct Memory {
    buffer: Box<Buffer>,
    len: usize,
    device: Device,
}

impl DeviceTensor {
    pub(crate) fn new(device: &Device, buffer: Box<Buffer>, len: usize, layout: Layout) -> Self {
        Self { memory: Arc::new(Memory { buffer, len, device: device.clone() }), layout }
    }

    pub(crate) fn buffer(&self) -> &Buffer {
        &*self.memory.buffer
    }

    pub(crate) fn shares_memory(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.memory, &other.memory)
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.memory.device
    }

    /// Where its elements lie.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.layout.dtype()
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Waits for the queue, and downloads a row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.device().read(self)
    }

    /// The same memory under any layout that stays within it. Offsets count from its start.
    pub fn with_layout(&self, layout: Layout) -> Result<Self> {
        narrowcast::backend::check_buffer(&layout, self.memory.len)?;
        Ok(Self { memory: self.memory.clone(), layout })
    }

    /// Every `step`th index of `range` along `axis`.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>, step: usize) -> Result<Self> {
        self.with_layout(self.layout.clone().slice(axis, range, step)?)
    }

    /// One index of `axis`, which is removed.
    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        self.with_layout(self.layout.clone().select(axis, index)?)
    }

    /// Swaps two axes.
    pub fn transpose(&self, a: usize, b: usize) -> Result<Self> {
        self.with_layout(self.layout.clone().transpose(a, b)?)
    }

    /// Reorders the axes.
    pub fn permute(&self, order: impl AsRef<[usize]>) -> Result<Self> {
        self.with_layout(self.layout.clone().permute(order)?)
    }

    /// Reverses `axis`.
    pub fn flip(&self, axis: usize) -> Result<Self> {
        self.with_layout(self.layout.clone().flip(axis)?)
    }

    /// The same elements, in row-major order, under another shape.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.with_layout(self.layout.clone().reshape(shape)?)
    }

    /// Regular blocks along each axis.
    pub fn hyperslab(&self, slabs: &[Slab]) -> Result<Self> {
        self.with_layout(self.layout.clone().hyperslab(slabs)?)
    }

    /// Repeats axes of length 1, and adds leading ones. The result cannot be an output.
    pub fn broadcast(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.with_layout(self.layout.clone().broadcast(shape)?)
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = self.device().info().id;
        f.debug_struct("DeviceTensor")
            .field("device", &device)
            .field("layout", &self.layout)
            .finish()
    }
}
