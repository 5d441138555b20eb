//! Quantizing into the caller's buffers, and back.

use std::ffi::c_void;

use narrowcast::{Cast, DType, Dequantize, Layout, Quantize, Scheme};

use crate::codes;
use crate::elementwise::read;
use crate::options::{Options, configured};
use crate::status::{Error, Result, Status, guard};
use crate::view::{Array, View, read_shape};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Quantized {
    pub scheme: i32,
    pub global_scale: f32,
    pub codes: *mut c_void,
    pub codes_bytes: usize,
    pub scales: *mut c_void,
    pub scales_bytes: usize,
}

impl Quantized {
    pub(crate) unsafe fn read(quantized: *const Self) -> Result<(Self, Scheme)> {
        // SAFETY: the caller's pointers are valid.
        let quantized = *unsafe { quantized.as_ref() }.ok_or_else(|| Error::null("quantized"))?;
        Ok((quantized, codes::scheme(quantized.scheme)?))
    }

    /// The codes and the scales of an array of `shape`.
    pub(crate) unsafe fn parts(&self, scheme: Scheme, shape: &[usize]) -> Result<[Array; 2]> {
        let part = |data, bytes, layout: Layout, name| match layout.byte_range().len() {
            needed if needed > bytes => Err(Error(
                Status::Shape,
                format!("the {name} take {needed} bytes, but their buffer has {bytes}"),
            )),
            // SAFETY: the buffer has that many bytes.
            _ => unsafe { Array::dense(data, layout.dtype(), layout.shape(), name) },
        };
        Ok([
            part(self.codes, self.codes_bytes, scheme.codes_layout(shape)?, "codes")?,
            part(self.scales, self.scales_bytes, scheme.scales_layout(shape)?, "scales")?,
        ])
    }

    pub(crate) fn decoder(&self, scheme: Scheme) -> Result<Dequantize> {
        match self.global_scale {
            scale if scheme.has_global_scale() => Ok(Dequantize::new(scheme).global_scale(scale)),
            0.0 | 1.0 => Ok(Dequantize::new(scheme)),
            _ => Err(Error::argument(format!("{scheme} has no global scale; set it to 1"))),
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_quantized_size(
    rank: i32,
    shape: *const i64,
    quantized: *mut Quantized,
) -> Status {
    // SAFETY: the caller's pointers are valid, and `read` refuses a null one.
    guard(|| unsafe {
        let (scheme, shape) =
            (Quantized::read(quantized)?.1, read_shape(rank, shape, "the array")?);
        let (codes, scales) = (scheme.codes_layout(&shape)?, scheme.scales_layout(&shape)?);
        (*quantized).codes_bytes = codes.byte_range().len();
        (*quantized).scales_bytes = scales.byte_range().len();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_quantize(
    source: *const View,
    quantized: *mut Quantized,
    options: *const Options,
) -> Status {
    // SAFETY: the caller's pointers are valid, and the importance may be null.
    unsafe { narrowcast_quantize_weighted(source, std::ptr::null(), quantized, options) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_quantize_weighted(
    source: *const View,
    importance: *const View,
    quantized: *mut Quantized,
    options: *const Options,
) -> Status {
    guard(|| {
        read!(source; options);
        // SAFETY: the caller's pointers are valid.
        let (buffers, scheme) = unsafe { Quantized::read(quantized) }?;
        // SAFETY: as above.
        let [codes, scales] = unsafe { buffers.parts(scheme, &source.foreign().element_shape()) }?;
        if codes.foreign().overlaps(&scales.foreign()) {
            return Err(Error::argument(
                "the codes and the scales overlap; give each its own memory",
            ));
        }
        let mut quantize = configured!(Quantize::new(scheme), options, rounding, scale_rule);
        if !importance.is_null() {
            // SAFETY: the caller's pointers are valid.
            let importance = unsafe { Array::new(importance, "importance") }?;
            let weights = importance.input_apart_from(&[])?;
            let weights = narrowcast::AsView::as_view(&weights);
            if weights.dtype() != DType::F32 || weights.rank() != 1 {
                return Err(Error::argument(
                    "importance is a vector of f32, with one for each column",
                ));
            }
            quantize = quantize.importance(Cast::new().threads(1).to_vec::<f32>(&weights)?);
        }
        let source = source.input_apart_from(&[&codes, &scales])?;
        let global_scale = quantize.run(&source, &mut codes.output()?, &mut scales.output()?)?;
        // SAFETY: `read` has refused a null pointer.
        unsafe { (*quantized).global_scale = global_scale.unwrap_or(1.0) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn narrowcast_dequantize(
    quantized: *const Quantized,
    target: *const View,
    options: *const Options,
) -> Status {
    guard(|| {
        read!(target; options);
        // SAFETY: the caller's pointers are valid.
        let (buffers, scheme) = unsafe { Quantized::read(quantized) }?;
        // SAFETY: as above.
        let [codes, scales] = unsafe { buffers.parts(scheme, &target.foreign().element_shape()) }?;
        let dequantize = configured!(buffers.decoder(scheme)?, options);
        let (codes, scales) =
            (codes.input_apart_from(&[&target])?, scales.input_apart_from(&[&target])?);
        Ok(dequantize.run(&codes, &scales, &mut target.output()?)?)
    })
}
