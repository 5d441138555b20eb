//! From codes and scales back to values.

use std::ops::Range;

use super::Scheme;
use super::tiling::{BLOCK, Tiling};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::exec::{in_order, with_buffers, workers};
use crate::kernel::scaled::{Groups, PADDING, moderate};
use crate::kernel::{Draws, Io, Pipeline, Spec};
use crate::ops::Options;
use crate::ops::options::option_methods;
use crate::simd::DefaultEnvironment;
use crate::view::{AsView, AsViewMut, Sink, Source, Target, View, ViewMut};

/// Turns codes and scales from any source back into values, rounded once to nearest-even.
///
/// ```
/// use narrowcast::{Dequantize, Scheme};
///
/// let mut values = [0f32; 2];
/// Dequantize::new(Scheme::Mxfp4).run(&[0xaeu8], &[0x7eu8], &mut values)?;
/// assert_eq!(values, [-2.0, -0.5]);
/// # Ok::<(), narrowcast::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Dequantize {
    options: Options,
    scheme: Scheme,
    global_scale: Option<f32>,
}

impl Dequantize {
    /// `scheme` with the default options.
    pub fn new(scheme: Scheme) -> Self {
        Self { options: Options::default(), scheme, global_scale: None }
    }

    option_methods!(execution);

    /// Gives the global scale of a scheme that [has one](Scheme::has_global_scale).
    #[must_use]
    pub fn global_scale(self, global_scale: f32) -> Self {
        Self { global_scale: Some(global_scale), ..self }
    }

    /// Fills `target`, which is f64, f32, bf16 or f16 and has the original shape. The scales of the
    /// FP8 schemes may be f32, bf16 or f16.
    pub fn run(
        &self,
        codes: &(impl AsView + ?Sized),
        scales: &(impl AsView + ?Sized),
        target: &mut (impl AsViewMut + ?Sized),
    ) -> Result<()> {
        self.run_views(&codes.as_view(), &scales.as_view(), &mut target.as_view_mut())
    }

    fn run_views(
        &self,
        codes: &View<'_>,
        scales: &View<'_>,
        target: &mut ViewMut<'_>,
    ) -> Result<()> {
        let (scheme, shape, dtype) = (self.scheme, target.shape(), target.dtype());
        let taken = dtype.is_float() && dtype.bits() >= 16;
        ensure!(taken, Type, "dequantize gives f64, f32, bf16 or f16, not {dtype}");
        // Other writers type the same bytes differently.
        let stored = match (scheme.scale_dtype(), scales.dtype()) {
            (DType::E8M0, DType::E8M0) => DType::U8,
            (DType::F32, DType::Bf16 | DType::F16) => DType::F32,
            (_, dtype) => dtype,
        };
        scheme.check_parts(shape, [(codes.dtype(), codes.shape()), (stored, scales.shape())])?;
        let global = self.global_scale.unwrap_or(1.0);
        ensure!(
            self.global_scale.is_some() == scheme.has_global_scale(),
            Option,
            "{scheme} {} global scale",
            if scheme.has_global_scale() { "needs its" } else { "has no" }
        );
        ensure!(
            global.is_finite() && global > 0.0,
            Option,
            "a global scale is positive and finite, not {global}"
        );
        restore(&self.options, scheme, [codes, scales], global, target);
        Ok(())
    }
}

fn restore(
    options: &Options,
    scheme: Scheme,
    [codes, scales]: [&View<'_>; 2],
    global: f32,
    output: &mut ViewMut<'_>,
) {
    let (isa, len, target) = (options.isa, output.len(), output.dtype());
    if len == 0 {
        return;
    }
    let (tiling, element) = (Tiling::new(scheme, output.shape()), scheme.element_dtype());
    let scale_dtype = if scales.dtype() == DType::U8 { DType::E8M0 } else { scales.dtype() };
    let to_f32 = |dtype| Pipeline::cast(dtype, Spec::nearest(isa, DType::F32));
    let (decode_codes, decode_scales) = (to_f32(element), to_f32(scale_dtype));
    let spec = Spec::nearest(isa, target);
    let [from_f32, from_f64] = [DType::F32, DType::F64].map(|dtype| Pipeline::cast(dtype, spec));
    let (codes, scales) = (Source::row_major(codes), Source::row_major(scales));
    let mut output = Target::row_major(output);
    let mut sink = output.sink();
    let tasks = tiling.tasks().map(|task| (sink.split_off_front(task.len()), task));
    let work = |(mut sink, task): (Sink<'_>, Range<usize>)| {
        let (environment, mut factors) = (DefaultEnvironment::enter(), [0f32; BLOCK / 16]);
        let lens =
            [4, 4, 8, 8, 4].map(|width| width * BLOCK.min(task.len().next_multiple_of(PADDING)));
        with_buffers(lens, |[input, values, products, buffer, scratch]| {
            for block in tiling.blocks(task) {
                let (count, used) = (block.len(), tiling.scales(&block));
                let stored = scales.read(isa, used.start, used.len(), input);
                decode_scales.run_cached(
                    used.len(),
                    stored,
                    Draws::NONE,
                    bytemuck::cast_slice_mut(&mut factors),
                    scratch,
                );
                let stored =
                    codes.read(isa, element.bytes(block.start), element.bytes(count), input);
                decode_codes.run_cached(count, stored, Draws::NONE, values, scratch);
                let padded = count.next_multiple_of(PADDING);
                let (group, scales) = scheme
                    .group()
                    .map_or((tiling.tile_columns.max(PADDING), used.len()), |group| {
                        (group, padded / group)
                    });
                let groups = Groups {
                    values: &values[..4 * padded],
                    group,
                    scales: &factors[..scales],
                    global,
                };
                let to_odd = target != DType::F32 && scale_dtype != DType::E8M0;
                let safe = !to_odd
                    || moderate(if scheme.has_global_scale() {
                        std::slice::from_ref(&global)
                    } else {
                        groups.scales
                    });
                let encode = if safe && target != DType::F64 {
                    groups.restore(isa, to_odd, products);
                    &from_f32
                } else {
                    groups.restore_f64(isa, products);
                    &from_f64
                };
                sink.write(isa, &environment, count, buffer, |output| {
                    encode.run(
                        Io {
                            count,
                            inputs: [products, &[]],
                            noise: Draws::NONE,
                            output,
                            prefetch: 0,
                        },
                        scratch,
                    );
                });
            }
        });
    };
    in_order(workers(options.threads, len), tasks, work, drop);
}
