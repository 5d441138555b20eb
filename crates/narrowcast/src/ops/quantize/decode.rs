//! The loop that dequantizes a tensor.

use std::ops::Range;

use super::Scheme;
use super::tiling::{BLOCK, Tiling};
use crate::dtype::DType;
use crate::exec::{in_order, with_buffers, workers};
use crate::kernel::scaled::{Groups, PADDING, moderate};
use crate::kernel::{Io, Pipeline, Spec};
use crate::ops::Options;
use crate::simd::DefaultEnvironment;
use crate::view::{Sink, Source, Target, View, ViewMut};

pub(super) fn run(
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
                    &[],
                    bytemuck::cast_slice_mut(&mut factors),
                    scratch,
                );
                let stored =
                    codes.read(isa, element.bytes(block.start), element.bytes(count), input);
                decode_codes.run_cached(count, stored, &[], values, scratch);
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
                        Io { count, inputs: [products, &[]], noise: &[], output, prefetch: 0 },
                        scratch,
                    );
                });
            }
        });
    };
    in_order(workers(options.threads, len), tasks, work, drop);
}
