//! Reading and writing a view: single elements, and runs.
#![allow(unsafe_code)]

use narrowcast_core::{Bf16, F16, Format, Mode, Overflow, Rounding};

use super::element::{decode, encode, quiet, read_code, write_code};
use super::{AsView, Iter, Source, Target, Tensor, View, ViewMut, Walk};
use crate::dtype::DType;
use crate::element::Element;
use crate::error::{Result, ensure};
use crate::exec;
use crate::kernel::{Pipeline, Spec};
use crate::ops::Options;
use crate::simd::Isa;

impl View<'_> {
    /// The element at `index`, as the nearest f32. Trailing indices that are left out count as 0.
    #[inline(always)]
    pub fn get(&self, index: impl AsRef<[usize]>) -> Result<f32> {
        let Some(offset) = self.shortcut.locate(index.as_ref()) else { return self.get_any(index) };
        let address = self.base.wrapping_add(offset);
        // SAFETY: the shortcut gave the offset of an element, of one of these three types.
        Ok(unsafe {
            match self.dtype() {
                DType::Bf16 => address.cast::<Bf16>().read_unaligned().to_f32(),
                DType::F16 => address.cast::<F16>().read_unaligned().to_f32(),
                _ => f32::from_bits(quiet(address.cast::<u32>().read_unaligned())),
            }
        })
    }

    #[cold]
    #[inline(never)]
    fn get_any(&self, index: impl AsRef<[usize]>) -> Result<f32> {
        let value = decode(self.dtype(), self.code_at(index.as_ref())?, Rounding::Odd);
        Ok(f32::from_bits(Format::F32.encode(value, Mode::DEFAULT) as u32))
    }

    /// The element at `index`, as the nearest f64.
    #[inline]
    pub fn get_f64(&self, index: impl AsRef<[usize]>) -> Result<f64> {
        Ok(decode(self.dtype(), self.code_at(index.as_ref())?, Rounding::NearestEven))
    }

    pub(super) fn code_at(&self, index: &[usize]) -> Result<u64> {
        let offset = self.layout.locate(index)?;
        // SAFETY: `locate` gave the offset of an element.
        Ok(unsafe { self.code(offset) })
    }

    /// The bits of the element at `offset`, which must be one of the layout's.
    #[inline(always)]
    unsafe fn code(&self, offset: usize) -> u64 {
        // SAFETY: passed on from the caller.
        unsafe { read_code(self.base, offset, self.dtype(), self.swapped) }
    }

    /// Fills `values` from the elements that start at `index`, in row-major order, rounding to
    /// nearest-even.
    pub fn read<T: Element>(&self, index: impl AsRef<[usize]>, values: &mut [T]) -> Result<()> {
        let start = self.run_start(index.as_ref(), values.len())?;
        self.read_run(start, &mut ViewMut::from_slice(values))
    }

    pub(super) fn read_run(&self, start: usize, values: &mut ViewMut<'_>) -> Result<()> {
        let len = values.len();
        if self.dtype().is_packed() && !(start | len).is_multiple_of(2) {
            // The run splits a byte, so whole pairs are decoded and the run is cut from them.
            let mut pairs = [0f32; 512];
            for done in (0..len).step_by(pairs.len() - 2) {
                let (skip, count) = (start % 2, (len - done).min(pairs.len() - 2));
                let pairs = &mut pairs[..(skip + count).next_multiple_of(2)];
                self.read_run(start + done - skip, &mut ViewMut::from_slice(pairs))?;
                crate::cast(
                    &pairs[skip..][..count],
                    &mut values.view_mut().slice(0, done..done + count, 1)?,
                )?;
            }
            return Ok(());
        }
        let spec = Spec::nearest(Isa::detect(), values.dtype());
        let source = Source::row_major(self).skip(start);
        let pipeline = Pipeline::cast(self.dtype(), spec);
        exec::map(&pipeline, source, None, Target::row_major(values).sink());
        Ok(())
    }

    /// The row-major position of `index`, if `len` elements follow from there.
    fn run_start(&self, index: &[usize], len: usize) -> Result<usize> {
        if len == 0 && self.is_empty() {
            return Ok(0);
        }
        self.layout.locate(index)?;
        let start = self.layout.position(index);
        ensure!(
            len <= self.len() - start,
            Index,
            "a run of {len} elements from {index:?} passes the end of the shape {:?}",
            self.shape()
        );
        Ok(start)
    }

    /// The elements in row-major order, as the nearest f64.
    pub fn iter(&self) -> Iter<'_> {
        self.clone().into_iter()
    }

    /// A row-major copy with the same bits.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.dtype(), self.shape())?;
        tensor.view_mut().copy_from(self)?;
        Ok(tensor)
    }
}

impl ViewMut<'_> {
    /// As [`View::get`].
    #[inline(always)]
    pub fn get(&self, index: impl AsRef<[usize]>) -> Result<f32> {
        self.view.get(index)
    }

    /// As [`View::get_f64`].
    #[inline]
    pub fn get_f64(&self, index: impl AsRef<[usize]>) -> Result<f64> {
        self.view.get_f64(index)
    }

    /// As [`View::read`].
    pub fn read<T: Element>(&self, index: impl AsRef<[usize]>, values: &mut [T]) -> Result<()> {
        self.view.read(index, values)
    }

    /// As [`View::iter`].
    pub fn iter(&self) -> Iter<'_> {
        self.view.iter()
    }

    /// As [`View::to_tensor`].
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.view.to_tensor()
    }

    /// Rounds `value` into the element at `index`, and returns the view so that calls chain.
    #[inline(always)]
    pub fn set(&mut self, index: impl AsRef<[usize]>, value: f32) -> Result<&mut Self> {
        let plain =
            matches!((self.rounding, self.overflow), (Rounding::NearestEven, Overflow::Standard));
        let Some(offset) = self.view.shortcut.locate(index.as_ref()).filter(|_| plain) else {
            self.set_any(index, value)?;
            return Ok(self);
        };
        let address = self.view.base.cast_mut().wrapping_add(offset);
        // SAFETY: the shortcut gave the offset of an element, of one of these three types.
        unsafe {
            match self.dtype() {
                DType::Bf16 => address.cast::<Bf16>().write_unaligned(Bf16::from_f32(value)),
                DType::F16 => address.cast::<F16>().write_unaligned(F16::from_f32(value)),
                _ => address.cast::<u32>().write_unaligned(quiet(value.to_bits())),
            }
        }
        Ok(self)
    }

    #[cold]
    #[inline(never)]
    fn set_any(&mut self, index: impl AsRef<[usize]>, value: f32) -> Result<()> {
        self.set_f64(index, Format::F32.decode(value.to_bits().into())).map(drop)
    }

    /// As [`set`](Self::set), rounding once from an f64.
    #[inline(always)]
    pub fn set_f64(&mut self, index: impl AsRef<[usize]>, value: f64) -> Result<&mut Self> {
        let (index, layout) = (index.as_ref(), &self.view.layout);
        let offset = layout.locate(index)?;
        let stochastic = matches!(self.rounding, Rounding::Stochastic { .. });
        let position = if stochastic { layout.position(index) } else { 0 };
        // SAFETY: `locate` gave the offset of an element.
        unsafe { self.put(offset, position, value) };
        Ok(self)
    }

    /// Writes the element at `offset`, which must be one of the layout's.
    #[inline(always)]
    unsafe fn put(&mut self, offset: usize, position: usize, value: f64) {
        let index = self.offset.wrapping_add(position as u64);
        let code = encode(self.dtype(), value, self.rounding, self.overflow, index);
        // SAFETY: passed on from the caller; the view is writable and borrowed exclusively.
        unsafe {
            write_code(self.view.base.cast_mut(), offset, self.dtype(), self.view.swapped, code)
        }
    }

    /// Rounds `values` into the elements that start at `index`, in row-major order.
    pub fn write<T: Element>(
        &mut self,
        index: impl AsRef<[usize]>,
        values: &[T],
    ) -> Result<&mut Self> {
        let start = self.view.run_start(index.as_ref(), values.len())?;
        self.write_run(start, &View::from_slice(values))?;
        Ok(self)
    }

    fn write_run(&mut self, start: usize, values: &View<'_>) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let (mut first, mut end) = (start, start + values.len());
        if self.dtype().is_packed() {
            // An element that shares its byte with one outside the run goes singly.
            let walk = Walk::row_major(self.layout());
            let singles = [(first % 2 == 1).then_some(first), (end % 2 == 1).then(|| end - 1)];
            for position in singles.into_iter().flatten() {
                let value =
                    decode(values.dtype(), values.code_at(&[position - start])?, Rounding::Odd);
                // SAFETY: `run_start` checked that the position is within the view.
                unsafe { self.put(walk.run(position).0 as usize, position, value) };
            }
            (first, end) = (first + first % 2, end - end % 2);
        }
        let spec = Spec::new(Isa::detect(), self.dtype(), self.rounding, self.overflow);
        let source = Source::row_major(values).skip(first - start);
        let indices = Walk::line(self.offset.wrapping_add(first as u64) as i64, end - first, 1);
        let mut target = Target::row_major(self);
        let mut sink = target.sink();
        sink.split_off_front(first);
        let pipeline = Pipeline::cast(values.dtype(), spec);
        exec::map(&pipeline, source, Some(&indices), sink.split_off_front(end - first));
        Ok(())
    }

    /// Copies the bits of `source`, which has this view's type and shape.
    pub fn copy_from(&mut self, source: &(impl AsView + ?Sized)) -> Result<&mut Self> {
        let (source, dtype) = (source.as_view(), self.dtype());
        ensure!(
            source.dtype() == dtype,
            Type,
            "a copy cannot turn {} into {dtype}; use cast",
            source.dtype()
        );
        let options = Options::default();
        let plan = options.plan_unary(source.layout(), self.layout())?;
        exec::run(&Pipeline::copy(options.isa, dtype), plan, &[&source], self, 1);
        Ok(self)
    }
}
