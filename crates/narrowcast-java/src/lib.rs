//! The native methods of `java/src/narrowcast/Native.java`, which has checked their arguments. They
//! only reach Java's memory, and leave the rest to the C interface.
#![allow(unsafe_code)]

mod memory;

use std::ptr;

use jni_sys::{JNIEnv, jclass, jint, jlong, jlongArray, jobjectArray, jstring};
use narrowcast_c::{self as c, Options, Quantized, Status};

use crate::memory::{JavaMemory, PIECE_BYTES};

macro_rules! jni {
    ($env:expr, $function:ident $(, $argument:expr)*) => {
        ((**$env).$function.expect("a JVM has every JNI function"))($env $(, $argument)*)
    };
}
use jni;

// As in `Native.java`.
const CAST: jint = 0;
const MULTIPLY: jint = 1;
const SUM: jint = 2;
const MEAN: jint = 3;
const VECDOT: jint = 4;
const QUANTIZE: jint = 5;
const DEQUANTIZE: jint = 6;

struct Call {
    operation: jint,
    /// The inputs, and then the outputs.
    operands: Vec<JavaMemory>,
    /// That of a quantized array, or of a dot product's first operand.
    shape: Vec<i64>,
    options: Options,
    scheme: i32,
    /// The scale of a product, or the global scale.
    factor: f32,
}

fn checked(status: Status) -> Result<(), Status> {
    if status == Status::Ok { Ok(()) } else { Err(status) }
}

impl Call {
    fn run(&mut self) -> Result<(), Status> {
        let inputs = self.operands.len() - if self.operation == QUANTIZE { 2 } else { 1 };
        let is_long = self.operands.iter().any(|operand| operand.bytes().len() > PIECE_BYTES);
        if matches!(self.operation, CAST | MULTIPLY) {
            return self.in_pieces(inputs, is_long);
        }
        // The other operations need all elements at once, so a long call copies its arrays instead
        // of pinning them.
        let mut originals = Vec::new();
        for (position, operand) in self.operands.iter_mut().enumerate() {
            if operand.is_on_heap() && is_long {
                let original = std::mem::replace(operand, operand.stand_in(position < inputs)?);
                originals.extend((position >= inputs).then_some((position, original)));
            }
        }
        self.on(0, 0, inputs)?;
        originals
            .iter()
            .try_for_each(|(position, original)| original.fill_from(&self.operands[*position]))
    }

    fn in_pieces(&mut self, inputs: usize, is_long: bool) -> Result<(), Status> {
        let count = self.operands[inputs].count;
        let on_heap =
            self.operands.iter().filter(|operand| operand.is_on_heap() && operand.count == count);
        let piece =
            on_heap.map(|operand| PIECE_BYTES * 8 / operand.bits).min().unwrap_or(count).max(1);
        for position in (0..inputs).filter(|_| is_long) {
            let input = &self.operands[position];
            if input.count == 1 || piece < count && input.is_clobbered_by(&self.operands[inputs]) {
                self.operands[position] = self.operands[position].stand_in(true)?;
            }
        }
        // An empty call still has its types checked.
        (0..count.max(1))
            .step_by(piece)
            .try_for_each(|start| self.on(start, piece.min(count - start), inputs))
    }

    /// Makes one call to the C interface, for `len` elements from `start` on if it is element-wise.
    fn on(&mut self, start: usize, len: usize, inputs: usize) -> Result<(), Status> {
        let pin = |(position, operand): (usize, _)| JavaMemory::pin(operand, position >= inputs);
        let pinned = self.operands.iter().enumerate().map(pin).collect::<Result<Vec<_>, _>>()?;
        let options = &self.options.starting_at(start as u64);
        let (piece, whole, shape) = (&[len as i64], &[self.operands[0].count as i64], &*self.shape);
        let factor = |position: usize| match self.operands[position].count {
            1 => pinned[position].view(0, &[]),
            _ => pinned[position].view(start, piece),
        };
        let quantized = |codes: usize| Quantized {
            scheme: self.scheme,
            global_scale: self.factor,
            codes: pinned[codes].first().cast(),
            codes_bytes: self.operands[codes].bytes().len(),
            scales: pinned[codes + 1].first().cast(),
            scales_bytes: self.operands[codes + 1].bytes().len(),
        };
        let (source, target) = (&pinned[0], &pinned[inputs]);
        // SAFETY: the memory is pinned, and Java has checked that each has as many elements as its
        // shape here.
        checked(unsafe {
            match self.operation {
                CAST => c::narrowcast_cast(
                    &source.view(start, piece),
                    &target.view(start, piece),
                    options,
                ),
                MULTIPLY => c::narrowcast_multiply(
                    &factor(0),
                    &factor(1),
                    self.factor,
                    &target.view(start, piece),
                    options,
                ),
                SUM => c::narrowcast_sum(
                    &source.view(0, whole),
                    ptr::null(),
                    0,
                    &target.view(0, &[]),
                    options,
                ),
                MEAN => c::narrowcast_mean(
                    &source.view(0, whole),
                    ptr::null(),
                    0,
                    &target.view(0, &[]),
                    options,
                ),
                VECDOT => {
                    let (b, target) = (pinned[1].view(0, &shape[1..]), target.view(0, &shape[..1]));
                    c::narrowcast_vecdot(&source.view(0, shape), &b, -1, &target, options)
                }
                QUANTIZE => {
                    let mut quantized = quantized(inputs);
                    let columns = &[self.operands[1].count as i64];
                    let importance = (inputs > 1).then(|| pinned[1].view(0, columns));
                    let importance = importance.as_ref().map_or(ptr::null(), ptr::from_ref);
                    let status = c::narrowcast_quantize_weighted(
                        &source.view(0, shape),
                        importance,
                        &mut quantized,
                        options,
                    );
                    self.factor = quantized.global_scale;
                    status
                }
                DEQUANTIZE => {
                    c::narrowcast_dequantize(&quantized(0), &target.view(0, shape), options)
                }
                _ => Status::Internal,
            }
        })
    }
}

unsafe fn longs(env: *mut JNIEnv, array: jlongArray) -> Vec<i64> {
    // SAFETY: it is an array of longs, and the vector has its length.
    unsafe {
        let len = jni!(env, GetArrayLength, array);
        let mut values = vec![0; len as usize];
        jni!(env, GetLongArrayRegion, array, 0, len, values.as_mut_ptr());
        values
    }
}

/// Gives the status in the high half, and the bits of the global scale in the low half.
#[unsafe(no_mangle)]
unsafe extern "system" fn Java_narrowcast_Native_run(
    env: *mut JNIEnv,
    _: jclass,
    operation: jint,
    holders: jobjectArray,
    descriptions: jlongArray,
    shape: jlongArray,
    settings: jlongArray,
) -> jlong {
    let outcome = std::panic::catch_unwind(|| {
        // SAFETY: the arguments are as `Native.java` makes them.
        let [descriptions, shape, settings] =
            [descriptions, shape, settings].map(|array| unsafe { longs(env, array) });
        let operands = (0..).zip(descriptions.as_chunks().0).map(|(position, description)| {
            // SAFETY: as above.
            unsafe {
                JavaMemory::new(
                    env,
                    jni!(env, GetObjectArrayElement, holders, position),
                    *description,
                )
            }
        });
        let operands = operands.collect::<Result<_, _>>()?;
        let [rounding, overflow, seed, offset, threads, scale_rule, scheme, factor] =
            settings.try_into().map_err(|_| Status::Internal)?;
        let options = Options {
            size: size_of::<Options>(),
            rounding: rounding as i32,
            overflow: overflow as i32,
            seed: seed as u64,
            offset: offset as u64,
            threads: threads as u32,
            scale_rule: scale_rule as i32,
        };
        let (scheme, factor) = (scheme as i32, f32::from_bits(factor as u32));
        let mut call = Call { operation, operands, shape, options, scheme, factor };
        call.run().map(|()| call.factor)
    });
    match outcome.unwrap_or(Err(Status::Internal)) {
        Ok(factor) => factor.to_bits().into(),
        Err(status) => (status as jlong) << 32,
    }
}

/// Writes the bytes of the codes and of the scales to `sizes`, and gives the status.
#[unsafe(no_mangle)]
unsafe extern "system" fn Java_narrowcast_Native_quantizedSize(
    env: *mut JNIEnv,
    _: jclass,
    scheme: jint,
    shape: jlongArray,
    sizes: jlongArray,
) -> jint {
    let (codes, scales) = (ptr::null_mut(), ptr::null_mut());
    let mut quantized =
        Quantized { scheme, global_scale: 1.0, codes, codes_bytes: 0, scales, scales_bytes: 0 };
    // SAFETY: both are arrays of longs, and `sizes` has two.
    unsafe {
        let shape = longs(env, shape);
        let status =
            c::narrowcast_quantized_size(shape.len() as i32, shape.as_ptr(), &mut quantized);
        let found = [quantized.codes_bytes as i64, quantized.scales_bytes as i64];
        jni!(env, SetLongArrayRegion, sizes, 0, 2, found.as_ptr());
        status as jint
    }
}

#[unsafe(no_mangle)]
unsafe extern "system" fn Java_narrowcast_Native_message(env: *mut JNIEnv, _: jclass) -> jstring {
    // SAFETY: the message is a C string that lasts until this thread's next call.
    unsafe { jni!(env, NewStringUTF, c::narrowcast_error_message()) }
}
