//! Quantizing and dequantizing, as the library's scheme records describe them.

use narrowcast::backend::{self, QuantizePlan};
use narrowcast::{DType, Dequantize, Layout, Overflow, Quantize, Rounding, Scheme};

use crate::launch::{Operation, Work};
use crate::nest::{A, B, C, INDEX, Nest, OUT};
use crate::spec::{Formula, SchemeSpec};
use crate::{Device, DeviceTensor, Error, ErrorKind, Result};

/// The neighbours that a thread takes at once where a whole group of threads shares a scale.
const RUN: u64 = 8;
/// The elements that a group of threads takes where the whole tensor shares a scale.
const REGION: u64 = 1 << 14;
/// The kernels count a rectangle's runs in 31 bits.
const LONGEST_ROW: u64 = RUN << 30;
const EXACT: (Rounding, Overflow, f32) = (Rounding::NearestEven, Overflow::Standard, 1.0);

impl Device {
    /// Queues [`Quantize::run`]. `codes` and `scales` have the types and shapes of
    /// [`Scheme::codes_layout`] and [`Scheme::scales_layout`]. A scheme with a global scale writes it
    /// to `global_scale`, which holds one f32, so that nothing has to wait for it.
    ///
    /// ```
    /// use narrowcast::{DType, Dequantize, Quantize, Scheme};
    /// # let Some(info) = narrowcast_gpu::devices().pop() else { return Ok(()) };
    /// # let device = narrowcast_gpu::Device::open(info.id())?;
    ///
    /// let values = device.upload(&[-2.375f32, -0.625])?;
    /// let (codes, scales) = (device.zeros(DType::U8, [1])?, device.zeros(DType::U8, [1])?);
    /// device.quantize(&Quantize::new(Scheme::Mxfp4), &values, &codes, &scales, None)?;
    /// device.dequantize(&Dequantize::new(Scheme::Mxfp4), &codes, &scales, None, &values)?;
    /// assert_eq!(values.to_tensor()?.as_slice::<f32>()?, [-2.0, -0.5]);
    /// # Ok::<(), narrowcast_gpu::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`Quantize::run`] does, and [as any call on a device
    /// can](Device#errors-of-every-call). It also fails if the outputs overlap each other, or if
    /// a row with a scale of its own has more than 2^33 elements.
    /// `global_scale` must be one f32 for a scheme that has a global scale, and `None` for the
    /// others.
    pub fn quantize(
        &self,
        quantize: &Quantize,
        src: &DeviceTensor,
        codes: &DeviceTensor,
        scales: &DeviceTensor,
        global_scale: Option<&DeviceTensor>,
    ) -> Result<()> {
        self.check_owns(src)?;
        let parts = [codes.layout(), scales.layout()];
        let plan = backend::plan_quantize(quantize, src.layout(), Some(parts))?;
        check_global_scale(plan.scheme, global_scale)?;
        let outputs: Vec<_> = [codes, scales].into_iter().chain(global_scale).collect();
        for (index, output) in outputs.iter().enumerate() {
            self.check_output(output)?;
            if outputs[..index].iter().any(|other| other.overlaps(output)) {
                let message = "the codes and the scales overlap; give each its own memory";
                return Err(Error::new(ErrorKind::Operand, message));
            }
        }
        let is_at_risk = outputs.iter().any(|output| output.overlaps(src));
        let src = &if is_at_risk { self.snapshot(src)? } else { src.clone() };
        Quantizing { plan, src, out: codes, scales: Some(scales) }.run(global_scale)
    }

    /// Queues [`Quantize::fake_quantize`]. `dst` may be `src` itself.
    ///
    /// # Errors
    ///
    /// Fails as [`Quantize::fake_quantize`] does, and [as any call on a device
    /// can](Device#errors-of-every-call).
    pub fn fake_quantize(
        &self,
        quantize: &Quantize,
        src: &DeviceTensor,
        dst: &DeviceTensor,
    ) -> Result<()> {
        let [src] = &self.read_before(dst, [src])?;
        let plan = backend::plan_fake_quantize(quantize, src.layout(), dst.layout())?;
        Quantizing { plan, src, out: dst, scales: None }.run(None)
    }

    /// Queues [`Dequantize::run`]. A global scale comes from `global_scale`, which holds one f32, or
    /// else from [`Dequantize::global_scale`]. Only the second kind is checked to be positive and
    /// finite.
    ///
    /// # Errors
    ///
    /// Fails as [`Dequantize::run`] does, and [as any call on a device
    /// can](Device#errors-of-every-call). It also fails if `global_scale` is given and is not one
    /// f32.
    pub fn dequantize(
        &self,
        dequantize: &Dequantize,
        codes: &DeviceTensor,
        scales: &DeviceTensor,
        global_scale: Option<&DeviceTensor>,
        dst: &DeviceTensor,
    ) -> Result<()> {
        let job = match global_scale {
            Some(_) => &dequantize.clone().global_scale(1.0),
            None => dequantize,
        };
        let plan = backend::plan_dequantize(job, [codes.layout(), scales.layout()], dst.layout())?;
        let number = self.constant(plan.global_scale.unwrap_or(1.0));
        if global_scale.is_some() {
            check_global_scale(plan.scheme, global_scale)?;
        }
        let [mut codes, scales, global] =
            self.read_before(dst, [codes, scales, global_scale.unwrap_or(&number)])?;
        if dst.layout().is_empty() {
            return Ok(());
        }
        // The kernels find a packed element only in a contiguous row.
        if plan.element.bits() < 8 && codes.layout().byte_strides().last() != Some(&1) {
            codes = self.gathered(&codes)?;
        }
        let work = Work::new(Operation::Dequantize, EXACT, dst).with(A, &codes).with(B, &scales);
        let mut work = work.with(C, &global).typed(A, plan.element).typed(B, plan.scale);
        work.spec.formula =
            if plan.scheme.has_global_scale() { Formula::ScaledQuotient } else { Formula::Product };

        let mut nest = Nest::new(dst.shape());
        place(&mut nest, OUT, dst.layout(), dst.dtype());
        place(&mut nest, A, codes.layout(), plan.element);
        place(&mut nest, B, scales.layout(), plan.scale);
        place(&mut nest, C, global.layout(), DType::F32);
        match group_extent(plan.scheme, dst.shape()) {
            Some(extent) => {
                let kinds = nest.rectangles(extent, Some(B));
                kinds.into_iter().try_for_each(|groups| {
                    // Whole rows are written in turn, and not whole tiles.
                    let mut nest = groups.flattened();
                    nest.axes[1..].sort_by_key(|axis| axis.gap(OUT));
                    work.map(nest)
                })
            }
            None => work.map(nest.merged()),
        }
    }
}

fn check_global_scale(scheme: Scheme, given: Option<&DeviceTensor>) -> Result<()> {
    let message = match (given, scheme.has_global_scale()) {
        (None, true) => format!("{scheme} has a global scale; pass a tensor of one f32 for it"),
        (Some(_), false) => format!("{scheme} has no global scale; pass None for it"),
        (Some(scale), _) if scale.dtype() != DType::F32 || scale.layout().len() != 1 => {
            format!("a global scale is one f32, not {} of shape {:?}", scale.dtype(), scale.shape())
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Operand, message))
}

/// The columns and rows that share a scale, unless the whole tensor does.
fn group_extent(scheme: Scheme, shape: &[usize]) -> Option<[u64; 2]> {
    let mut extent = scheme.group_shape(shape)?;
    Some([(); 2].map(|()| extent.pop().unwrap_or(1) as u64))
}

/// Has an operand follow `layout`, whose bytes hold elements of `dtype`.
fn place(nest: &mut Nest, operand: usize, layout: &Layout, dtype: DType) {
    let per_byte = 8u32.div_ceil(dtype.bits());
    let mut strides = layout.byte_strides();
    if layout.len() == 1 && per_byte == 1 {
        strides.clear();
    }
    // Two steps along a packed row make a byte's stride, which is twice as many nibbles.
    strides
        .iter_mut()
        .rev()
        .skip(1)
        .for_each(|stride| *stride = stride.wrapping_mul(per_byte as _));
    let origin = layout.byte_offset() as u64 * u64::from(per_byte);
    nest.set(operand, origin, strides.into_iter().map(|stride| stride as i64));
}

/// A checked quantization.
struct Quantizing<'a> {
    plan: QuantizePlan,
    src: &'a DeviceTensor,
    /// The codes, or without `scales` the values that they stand for.
    out: &'a DeviceTensor,
    scales: Option<&'a DeviceTensor>,
}

impl Quantizing<'_> {
    fn run(&self, global_scale: Option<&DeviceTensor>) -> Result<()> {
        let Self { ref plan, src, out, scales } = *self;
        let (device, scheme) = (src.device(), plan.scheme);
        let mut whole_scale = device.constant(1.0);
        if scheme.needs_amax() {
            let stored = global_scale.or(scales).cloned();
            whole_scale = stored.map_or_else(|| device.uninitialized(DType::F32, &[]), Ok)?;
            self.find_whole_scale(&whole_scale)?;
        } else if let Some(scales) = scales.filter(|_| src.layout().is_empty()) {
            self.scale_for(&device.constant(0.0), scales)?;
        }
        if src.layout().is_empty() {
            return Ok(());
        }

        let extent = group_extent(scheme, src.shape());
        let operation = match (scheme.group(), extent) {
            (Some(_), _) => Operation::QuantizeRuns,
            (None, Some(_)) => Operation::QuantizeRegions,
            (None, None) => Operation::Encode,
        };
        let stored = if scales.is_some() { plan.element } else { out.dtype() };
        let work = Work::new(operation, (plan.rounding, Overflow::Saturate, 1.0), out);
        let mut work = work.typed(OUT, stored).with(A, src).with(C, &whole_scale);
        work.spec.scheme = SchemeSpec::new(plan, scales.is_none());
        let mut nest = Nest::new(src.shape());
        place(&mut nest, OUT, out.layout(), stored);
        place(&mut nest, A, src.layout(), src.dtype());
        place(&mut nest, C, whole_scale.layout(), DType::F32);
        nest.set(INDEX, plan.index_origin, plan.index_strides.iter().copied());
        let Some(extent) = extent else { return in_regions(&work, nest, true) };

        if let Some(scales) = scales {
            work = work.with(B, scales);
            place(&mut nest, B, scales.layout(), scales.dtype());
        }
        let run = scheme.group().map_or(RUN, |width| width as u64);
        if extent[0] > LONGEST_ROW {
            let message = format!(
                "on a device, at most {LONGEST_ROW} elements of a row share a scale; use the CPU"
            );
            return Err(Error::new(ErrorKind::Operand, message));
        }
        let kinds = work.aligned(nest).rectangles(extent, Some(B));
        kinds.iter().try_for_each(|groups| work.in_runs(run, groups, true))
    }

    /// Writes the one scale that depends on the whole tensor.
    fn find_whole_scale(&self, scale: &DeviceTensor) -> Result<()> {
        let (src, device) = (self.src, self.src.device());
        if let Some(amax) = self.plan.amax.or(src.layout().is_empty().then_some(0.0)) {
            return self.scale_for(&device.constant(amax.abs()), scale);
        }
        // The scale's own memory holds the maximum first, if it is aligned for atomic operations.
        let is_aligned = (scale.address() + scale.layout().byte_offset() as u64).is_multiple_of(4);
        let amax =
            &if is_aligned { scale.clone() } else { device.uninitialized(DType::F32, &[])? };
        device.clear(amax)?;
        let mut nest = Nest::new(src.shape());
        place(&mut nest, OUT, amax.layout(), DType::F32);
        place(&mut nest, A, src.layout(), src.dtype());
        nest.axes.sort_by_key(|axis| axis.gap(A));
        in_regions(&Work::new(Operation::Amax, EXACT, amax).with(A, src), nest, false)?;
        self.scale_for(amax, scale)
    }

    /// Fills `scales` with the scale for the one largest magnitude in `amax`.
    fn scale_for(&self, amax: &DeviceTensor, scales: &DeviceTensor) -> Result<()> {
        let mut work = Work::new(Operation::TensorScale, EXACT, scales).with(A, amax);
        work.spec.scheme = SchemeSpec::new(&self.plan, false);
        let mut nest = Nest::new(scales.shape());
        place(&mut nest, OUT, scales.layout(), DType::F32);
        place(&mut nest, A, amax.layout(), DType::F32);
        work.map(nest.merged())
    }
}

/// Covers a tensor that has one scale, in any order.
fn in_regions(work: &Work<'_>, nest: Nest, writes_runs: bool) -> Result<()> {
    let nest = work.aligned(nest).merged();
    let width = nest.axis(0).len.min(REGION);
    let kinds = nest.rectangles([width, REGION / width], None);
    kinds.iter().try_for_each(|regions| work.in_runs(RUN, regions, writes_runs))
}
