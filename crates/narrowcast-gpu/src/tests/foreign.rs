//! Memory and queues that the test makes with the driver's own calls, as another library would.
#![allow(unsafe_code)]

use std::ptr::null_mut;

use cudarc::driver::sys;
use narrowcast::DType::*;
use narrowcast::{Layout, Quantize, Scheme};
use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE, ClMem};

use super::*;
use crate::CudaLender;

const BYTES: usize = 1 << 21;

/// Where a tensor's memory starts within the whole, and its layout from there.
type Part = (usize, Layout);

/// Padded images in the manner of Arm Compute Library, overlapping ones, and rows that are aligned
/// only when the start and the offset are added. `start` is the multiple at which parts may start.
fn products(start: usize) -> Vec<[Part; 3]> {
    let image = |dtype: DType, offset| {
        let step = width(dtype) as isize;
        Layout::with_byte_strides(dtype, [2, 5, 7], [64 * step, 9 * step, step], offset).unwrap()
    };
    let row = |offset| Layout::with_byte_strides(Bf16, [LARGE], [2], offset).unwrap();
    vec![
        [(start, image(U8, 3)), (4096, image(I16, 10)), (8192 + 3 * start, image(F16, 1))],
        [(0, image(F32, 0)), (start, image(F32, 0)), (start, image(F32, 4))],
        [(start, row(16 - start % 16)), (start, row(16 - start % 16)), (BYTES / 2, row(0))],
        [(0, row(0)), (0, row(0)), (BYTES / 2 + 2 * start, row(0))],
    ]
}

/// Multiplies within a copy of `memory` on the CPU, and queues the same on adopted tensors.
fn multiply(memory: &mut [u8], parts: &[Part; 3], adopt: impl Fn(usize, Layout) -> DeviceTensor) {
    let (job, before) = (Multiply::new().scale(1.0 / 255.0), memory.to_vec());
    let view =
        |(start, layout): &Part| View::with_layout(&before[*start..], layout.clone()).unwrap();
    let mut dst = ViewMut::with_layout(&mut memory[parts[2].0..], parts[2].1.clone()).unwrap();
    job.run(&view(&parts[0]), &view(&parts[1]), &mut dst).unwrap();
    let [a, b, dst] = parts.clone().map(|(start, layout)| adopt(start, layout));
    dst.device().multiply(&job, &a, &b, &dst).unwrap();
}

fn random_bytes() -> Vec<u8> {
    let mut random = Random(27);
    from_codes(U64, BYTES / 8, |_| random.next()).as_bytes().to_vec()
}

#[test]
fn a_cuda_pointer_and_stream() {
    let Some(device) = device() else { return };
    let layout = Layout::new(U8, [16]).unwrap();
    let DeviceId::Cuda(number) = device.info().id() else {
        // SAFETY: the call fails before it uses the pointer.
        let refused = unsafe { device.adopt_cuda(0, layout) };
        return assert_fails(refused, ErrorKind::DifferentDevices, "no CUDA device");
    };
    let ok = |code: sys::CUresult| code.result().map_err(|error| error.0).unwrap();
    let (mut expected, mut got) = (random_bytes(), vec![0u8; BYTES]);
    let (mut context, mut current, mut stream, mut pointer) =
        (null_mut(), null_mut(), null_mut(), 0);
    // SAFETY: the copies have the length of both sides, every part lies within the allocation, and
    // all that is borrowed or adopted lives until the stream has been waited for.
    unsafe {
        ok(sys::cuDevicePrimaryCtxRetain(&mut context, number as i32));
        ok(sys::cuCtxPushCurrent_v2(context));
        ok(sys::cuStreamCreate(&mut stream, 1));
        ok(sys::cuMemAlloc_v2(&mut pointer, BYTES));
        let initial = expected.clone();
        ok(sys::cuMemcpyHtoDAsync_v2(pointer, initial.as_ptr().cast(), BYTES, stream));
        ok(sys::cuCtxPopCurrent_v2(&mut current));

        let theirs = device.on_cuda_stream(stream.cast()).unwrap();
        for parts in products(3) {
            multiply(&mut expected, &parts, |start, layout| {
                theirs.adopt_cuda(pointer + start as u64, layout).unwrap()
            });
        }
        let on_host = theirs.adopt_cuda(got.as_ptr() as u64, layout.clone());
        assert_fails(on_host, ErrorKind::Operand, "not CUDA memory");
        let (ours, adopted) = (device.zeros(U8, [16]), theirs.adopt_cuda(pointer, layout.clone()));
        let mixed = theirs.copy(&ours.unwrap(), &adopted.unwrap());
        assert_fails(mixed, ErrorKind::DifferentDevices, "queue");
        if let Ok(other) = Device::open(DeviceId::Cuda(number ^ 1)) {
            assert_fails(
                other.adopt_cuda(pointer, layout),
                ErrorKind::DifferentDevices,
                "is on cuda",
            );
        }
        drop(theirs);
        ok(sys::cuCtxGetCurrent(&mut current));
        assert!(current.is_null(), "a context was left current");

        ok(sys::cuCtxPushCurrent_v2(context));
        if stand_in::is_loaded() {
            assert_eq!(sys::cuStreamQuery(stream), sys::CUresult::CUDA_ERROR_NOT_READY);
        }
        ok(sys::cuMemcpyDtoHAsync_v2(got.as_mut_ptr().cast(), pointer, BYTES, stream));
        ok(sys::cuStreamSynchronize(stream));
        ok(sys::cuMemFree_v2(pointer));
        ok(sys::cuStreamDestroy_v2(stream));
        ok(sys::cuCtxPopCurrent_v2(&mut current));
        ok(sys::cuDevicePrimaryCtxRelease_v2(number as i32));
    }
    assert!(got == expected);
}

#[test]
fn a_lender_supplies_scratch_memory_and_the_seed() {
    let Some(device) = device().filter(|it| matches!(it.info().id(), DeviceId::Cuda(_))) else {
        return;
    };
    let (seed, scratch) = (device.upload(&[SEED]).unwrap(), device.zeros(F32, [1]).unwrap());
    let address = scratch.address();
    let lender = CudaLender {
        allocate: Some(Box::new(move |len| match len {
            4 => Ok((address, Box::new(()))),
            _ => Err("the lender has no more".into()),
        })),
        seed_address: Some(seed.address()),
    };
    // SAFETY: the memory outlives the work on the default stream, which is waited for.
    let lent = unsafe { device.on_lent_cuda_stream(null_mut(), lender) }.unwrap();
    device.wait().unwrap();
    for len in [100, SPECIALISE_FROM] {
        let values = from_codes(F32, len, |index| (index as f32).to_bits().into());
        let (job, tensor) = (Quantize::new(Scheme::Fp8Tensor), lent.upload(&values).unwrap());
        let expected = job.clone().rounding(STOCHASTIC).to_quantized(&values).unwrap();
        let other = job.rounding(Rounding::Stochastic { seed: 0 });
        lent.fake_quantize(&other, &tensor, &tensor).unwrap();
        assert_same(&tensor.to_tensor().unwrap(), &expected.dequantize(F32).unwrap(), &[], len);
        assert_eq!(scratch.to_tensor().unwrap().as_bytes(), expected.scales().as_bytes());
    }
    assert_fails(lent.zeros(F32, [2]), ErrorKind::Memory, "the lender has no more");
}

#[test]
#[allow(deprecated, reason = "the successor of create_default needs OpenCL 2.0")]
fn an_opencl_buffer_and_queue() {
    let Some(device) = device() else { return };
    let layout = Layout::new(U8, [BYTES + 1]).unwrap();
    let DeviceId::OpenCl(number) = device.info().id() else {
        // SAFETY: the call fails before it uses the handle.
        let refused = unsafe { device.adopt_opencl(null_mut(), layout) };
        return assert_fails(refused, ErrorKind::DifferentDevices, "no OpenCL device");
    };
    let raw = crate::host::opencl::all_devices().unwrap()[number];
    let context = Context::from_device(&raw).unwrap();
    let queue = CommandQueue::create_default(&context, 0).unwrap();
    let (mut expected, mut got) = (random_bytes(), vec![0u8; BYTES]);
    let flags = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
    // SAFETY: the handles are valid during each call, and the read blocks.
    unsafe {
        let whole =
            Buffer::<u8>::create(&context, flags, BYTES, expected.as_mut_ptr().cast()).unwrap();
        let theirs = Device::from_opencl_queue(queue.get()).unwrap();
        assert_eq!(theirs.info().id(), device.info().id());
        for parts in products(raw.mem_base_addr_align().unwrap() as usize / 8) {
            multiply(&mut expected, &parts, |start, layout| {
                // The tensor keeps the sub-buffer alive.
                let len = layout.byte_range().end;
                let part = whole.create_sub_buffer(CL_MEM_READ_WRITE, start, len).unwrap();
                theirs.adopt_opencl(part.get(), layout).unwrap()
            });
        }
        assert_fails(theirs.adopt_opencl(whole.get(), layout.clone()), ErrorKind::Operand, "bytes");
        let foreign = device.adopt_opencl(whole.get(), layout);
        assert_fails(foreign, ErrorKind::DifferentDevices, "another OpenCL context");
        queue.enqueue_read_buffer(&whole, 1, 0, &mut got, &[]).unwrap();
        if let Ok(queue) =
            CommandQueue::create_default(&context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        {
            assert_fails(
                Device::from_opencl_queue(queue.get()),
                ErrorKind::Unsupported,
                "in-order",
            );
        }
    }
    assert!(got == expected);
}
