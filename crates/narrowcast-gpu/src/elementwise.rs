//! Copies, casts, arithmetic and math: one result for each element.

use narrowcast::backend::{self, LoopNest};
use narrowcast::{Arithmetic, Cast, Fma, Layout, Math, Multiply};

use crate::launch::{Operation, Work};
use crate::nest::{A, Nest};
use crate::spec::{Formula, KernelSpec};
use crate::{Device, DeviceTensor, Error, ErrorKind, Result};

impl Device {
    /// Queues a copy of the bits of `src` to a tensor of the same type and shape.
    ///
    /// # Errors
    ///
    /// Fails if the types or the shapes differ, and [as any call on a device
    /// can](Device#errors-of-every-call).
    pub fn copy(&self, src: &DeviceTensor, dst: &DeviceTensor) -> Result<()> {
        let [src] = self.read_before(dst, [src])?;
        let job = plan_copy(src.layout(), dst.layout())?;
        let is_whole = |tensor: &DeviceTensor| tensor.layout().is_contiguous();
        let is_plain = is_whole(&src) && is_whole(dst) && !src.layout().is_empty();
        match (src.buffer(), dst.buffer()) {
            (Some(from), Some(to)) if is_plain && !src.overlaps(dst) => {
                let (read, written) = (src.layout().byte_range(), dst.layout().byte_range());
                self.host().copy((from, read.start), (to, written.start), read.len())
            }
            _ => run(Operation::Copy, &job, &[src], dst, |_| ()),
        }
    }

    /// Queues a cast to a tensor of the same shape.
    ///
    /// # Errors
    ///
    /// Fails as [`Cast::run`] does, and [as any call on a device can](Device#errors-of-every-call).
    pub fn cast(&self, cast: &Cast, src: &DeviceTensor, dst: &DeviceTensor) -> Result<()> {
        let [src] = self.read_before(dst, [src])?;
        let job = backend::plan_cast(cast, src.layout(), dst.layout())?;
        run(Operation::Cast, &job, &[src], dst, |_| ())
    }

    /// Queues `dst = a * b * scale`, with `a` and `b` broadcast to the shape of `dst`.
    ///
    /// ```
    /// use narrowcast::Multiply;
    /// # let Some(info) = narrowcast_gpu::devices().pop() else { return Ok(()) };
    /// # let device = narrowcast_gpu::Device::open(info.id())?;
    ///
    /// let (image, mask) = (device.upload(&[200u8, 100])?, device.upload(&[255u8, 51])?);
    /// device.multiply(&Multiply::new().scale(1.0 / 255.0), &image, &mask, &image)?;
    /// assert_eq!(image.to_tensor()?.as_bytes(), [200, 20]);
    /// # Ok::<(), narrowcast_gpu::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`Multiply::run`] does, and [as any call on a device
    /// can](Device#errors-of-every-call).
    pub fn multiply(
        &self,
        multiply: &Multiply,
        a: &DeviceTensor,
        b: &DeviceTensor,
        dst: &DeviceTensor,
    ) -> Result<()> {
        let [a, b] = self.read_before(dst, [a, b])?;
        let job = backend::plan_multiply(multiply, a.layout(), b.layout(), dst.layout())?;
        compute(Formula::of_multiply(&job), &job, &[a, b], dst)
    }

    /// Queues `a + b`, `a - b` or `a / b`, with `a` and `b` broadcast to the shape of `dst`.
    ///
    /// ```
    /// use narrowcast::{Arithmetic, DType, Operator};
    /// # let Some(info) = narrowcast_gpu::devices().pop() else { return Ok(()) };
    /// # let device = narrowcast_gpu::Device::open(info.id())?;
    ///
    /// let (pixels, levels) = (device.upload(&[51u8, 255])?, device.zeros(DType::F32, [2])?);
    /// let divide = Arithmetic::new(Operator::Divide);
    /// device.arithmetic(&divide, &pixels, &device.constant(255.0), &levels)?;
    /// assert_eq!(levels.to_tensor()?.as_slice::<f32>()?, [0.2, 1.0]);
    /// # Ok::<(), narrowcast_gpu::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`Arithmetic::run`] does, and [as any call on a device
    /// can](Device#errors-of-every-call).
    pub fn arithmetic(
        &self,
        arithmetic: &Arithmetic,
        a: &DeviceTensor,
        b: &DeviceTensor,
        dst: &DeviceTensor,
    ) -> Result<()> {
        let [a, b] = self.read_before(dst, [a, b])?;
        let (operator, job) =
            backend::plan_arithmetic(arithmetic, [a.layout(), b.layout()], dst.layout())?;
        compute(Formula::of_operator(operator), &job, &[a, b], dst)
    }

    /// Queues `dst = a * b + c`, rounded once, with the inputs broadcast to the shape of `dst`.
    ///
    /// # Errors
    ///
    /// Fails as [`Fma::run`] does, and [as any call on a device can](Device#errors-of-every-call).
    pub fn fma(
        &self,
        fma: &Fma,
        a: &DeviceTensor,
        b: &DeviceTensor,
        c: &DeviceTensor,
        dst: &DeviceTensor,
    ) -> Result<()> {
        let inputs = self.read_before(dst, [a, b, c])?;
        let job =
            backend::plan_fma(fma, inputs.each_ref().map(DeviceTensor::layout), dst.layout())?;
        compute(Formula::Fused, &job, &inputs, dst)
    }

    /// Queues a function of each element.
    ///
    /// # Errors
    ///
    /// Fails as [`Math::run`] does, and [as any call on a device can](Device#errors-of-every-call).
    pub fn math(&self, math: &Math, src: &DeviceTensor, dst: &DeviceTensor) -> Result<()> {
        let [src] = self.read_before(dst, [src])?;
        let (function, job) = backend::plan_math(math, src.layout(), dst.layout())?;
        run(Operation::Math, &job, &[src], dst, |spec| spec.set_function(function))
    }

    /// The inputs, with copies in place of those that writing `dst` could change too early.
    pub(crate) fn read_before<const N: usize>(
        &self,
        dst: &DeviceTensor,
        inputs: [&DeviceTensor; N],
    ) -> Result<[DeviceTensor; N]> {
        self.check_output(dst)?;
        inputs.iter().try_for_each(|input| self.check_owns(input))?;
        let mut inputs = inputs.map(DeviceTensor::clone);
        for input in inputs.iter_mut().filter(|input| input.overlaps(dst) && !input.coincides(dst))
        {
            *input = self.snapshot(input)?;
        }
        Ok(inputs)
    }
}

pub(crate) fn plan_copy(src: &Layout, dst: &Layout) -> Result<LoopNest> {
    let (from, to) = (src.dtype(), dst.dtype());
    if from != to {
        let message = format!("cannot copy the bits of {from} to {to}; cast the tensor instead");
        return Err(Error::new(ErrorKind::Operand, message));
    }
    Ok(backend::plan_cast(&Cast::new(), src, dst)?)
}

fn compute(
    formula: Formula,
    job: &LoopNest,
    inputs: &[DeviceTensor],
    dst: &DeviceTensor,
) -> Result<()> {
    run(Operation::Arithmetic, job, inputs, dst, |spec| spec.formula = formula)
}

fn run(
    operation: Operation,
    job: &LoopNest,
    inputs: &[DeviceTensor],
    dst: &DeviceTensor,
    complete: impl FnOnce(&mut KernelSpec),
) -> Result<()> {
    if dst.layout().is_empty() {
        return Ok(());
    }
    let work = Work::new(operation, (job.rounding, job.overflow, job.scale), dst);
    let mut work = (A..).zip(inputs).fold(work, |work, (operand, input)| work.with(operand, input));
    complete(&mut work.spec);
    work.map(Nest::of_job(job))
}
