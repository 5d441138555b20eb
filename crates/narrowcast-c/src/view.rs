//! Checks the caller's description of an array, and keeps inputs apart from outputs.

use std::ffi::c_void;

use narrowcast::{AsView, DType, Foreign, ForeignInput, ForeignOutput, Layout, MAX_RANK, Tensor};
use smallvec::SmallVec;

use crate::codes;
use crate::status::{Error, Result, Status};

pub const SWAPPED: u32 = 1;
pub const ELEMENT_STRIDES: u32 = 2;
pub const ON_DEVICE: u32 = 4;

type PerAxis<T> = SmallVec<[T; 6]>;

#[repr(C)]
pub struct View {
    pub data: *const c_void,
    pub dtype: i32,
    pub rank: i32,
    pub shape: *const i64,
    pub strides: *const i64,
    pub offset: i64,
    pub flags: u32,
}

/// An array in the caller's memory, which stays valid while this lives.
pub struct Array {
    pub data: *mut u8,
    pub offset: isize,
    pub dtype: DType,
    /// A packed pair counts once.
    shape: PerAxis<usize>,
    strides: PerAxis<isize>,
    pub flags: u32,
}

/// An input, or a copy of one that an output would overwrite.
pub enum Input<'a> {
    Borrowed(ForeignInput<'a>),
    Copied(Tensor),
}

impl AsView for Input<'_> {
    fn as_view(&self) -> narrowcast::View<'_> {
        match self {
            Self::Borrowed(input) => input.as_view(),
            Self::Copied(tensor) => tensor.as_view(),
        }
    }
}

pub unsafe fn read_shape(rank: i32, shape: *const i64, name: &str) -> Result<PerAxis<usize>> {
    let fault = |fault: String| Error(Status::Shape, format!("{name} has {fault}"));
    let lengths = match usize::try_from(rank) {
        Ok(0) => &[],
        Ok(1..=MAX_RANK) if shape.is_null() => {
            return Err(Error::null(&format!("the shape of {name}")));
        }
        // SAFETY: a shape has a length for each axis.
        Ok(rank @ 1..=MAX_RANK) => unsafe { std::slice::from_raw_parts(shape, rank) },
        _ => return Err(fault(format!("the rank {rank}, which is not from 0 to {MAX_RANK}"))),
    };
    let length =
        |&length| usize::try_from(length).map_err(|_| fault(format!("an axis of length {length}")));
    lengths.iter().map(length).collect()
}

impl Array {
    /// A row-major array. Its shape counts elements.
    pub unsafe fn dense(
        data: *const c_void,
        dtype: DType,
        shape: &[usize],
        name: &str,
    ) -> Result<Self> {
        let layout = Layout::new(dtype, shape)?;
        if data.is_null() && !layout.is_empty() {
            return Err(Error::null(&format!("the data of {name}")));
        }
        let mut shape = PerAxis::from_slice(shape);
        if let (DType::E2M1Packed, Some(pairs)) = (dtype, shape.last_mut()) {
            *pairs /= 2;
        }
        let mut strides = PerAxis::from_elem(0, shape.len());
        let mut stride = dtype.bits().div_ceil(8) as isize;
        for (slot, &length) in strides.iter_mut().zip(&shape).rev() {
            *slot = stride;
            stride = stride.saturating_mul(length.max(1) as isize);
        }
        let data = if data.is_null() { std::ptr::dangling_mut() } else { data.cast_mut().cast() };
        Ok(Self { data, offset: 0, dtype, shape, strides, flags: 0 })
    }

    /// Checks a view that may lie in the CPU's memory or on a GPU.
    pub unsafe fn anywhere(view: *const View, name: &str) -> Result<Self> {
        // SAFETY: the caller's pointers are valid.
        let view = unsafe { view.as_ref() }.ok_or_else(|| Error::null(name))?;
        if view.flags & !(SWAPPED | ELEMENT_STRIDES | ON_DEVICE) != 0 {
            return Err(Error::argument(format!(
                "{name} has the unknown flags {}; set them to 0",
                view.flags
            )));
        }
        // SAFETY: as above.
        let mut array = unsafe {
            Self::dense(
                view.data,
                codes::dtype(view.dtype)?,
                &read_shape(view.rank, view.shape, name)?,
                name,
            )
        }?;
        let too_far =
            || Error(Status::Shape, format!("the strides or the offset of {name} are too large"));
        if !view.strides.is_null() {
            let is_in_elements = view.flags & ELEMENT_STRIDES != 0;
            if is_in_elements && array.dtype == DType::E2M1Packed {
                return Err(Error::argument(format!(
                    "{name} is packed, so give its strides in bytes"
                )));
            }
            let unit = if is_in_elements { array.dtype.bits() / 8 } else { 1 };
            for (axis, stride) in array.strides.iter_mut().enumerate() {
                // SAFETY: there is a stride for each axis.
                let bytes = unsafe { *view.strides.add(axis) }.checked_mul(unit.into());
                *stride = bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(too_far)?;
            }
        }
        array.offset = view.offset.try_into().map_err(|_| too_far())?;
        array.flags = view.flags;
        Ok(array)
    }

    /// Checks a view that must lie in the CPU's memory.
    pub unsafe fn new(view: *const View, name: &str) -> Result<Self> {
        // SAFETY: the caller's pointers are valid.
        match unsafe { Self::anywhere(view, name) }? {
            array if array.flags & ON_DEVICE == 0 => Ok(array),
            _ => Err(Error::argument(format!(
                "{name} lies on a GPU; use narrowcast_device_cast or narrowcast_device_multiply"
            ))),
        }
    }

    pub fn foreign(&self) -> Foreign<'_> {
        Foreign {
            first: self.data.wrapping_offset(self.offset),
            dtype: self.dtype,
            shape: &self.shape,
            strides: &self.strides,
            swapped: self.flags & SWAPPED != 0,
        }
    }

    /// The array as an input. It is copied if an output would overwrite it too early, which
    /// `is_endangered` says.
    pub fn input(&self, is_endangered: bool) -> Result<Input<'_>> {
        // SAFETY: the memory is valid while `self` lives, and an endangered input is copied.
        let input = unsafe { self.foreign().input() }?;
        Ok(if is_endangered {
            Input::Copied(input.as_view().to_tensor()?)
        } else {
            Input::Borrowed(input)
        })
    }

    /// For an element-wise operation that writes `target`.
    pub fn input_for(&self, target: &Self) -> Result<Input<'_>> {
        self.input(target.foreign().clobbers(&self.foreign()))
    }

    /// For any other operation that writes `targets`.
    pub fn input_apart_from(&self, targets: &[&Self]) -> Result<Input<'_>> {
        self.input(targets.iter().any(|target| target.foreign().overlaps(&self.foreign())))
    }

    /// For writing, once the inputs are set apart from it.
    pub fn output(&self) -> Result<ForeignOutput<'_>> {
        // SAFETY: the memory is valid while `self` lives, and the caller passed it as an output.
        Ok(unsafe { self.foreign().output() }?)
    }
}
