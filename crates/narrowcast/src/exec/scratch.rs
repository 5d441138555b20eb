//! Scratch memory on the stack.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use bytemuck::Pod;

use crate::simd::LINE;

/// The most that one task may take. With the frames around it, this fits a stack of 128 KiB.
const SCRATCH_BYTES: usize = 82 << 10;

/// Hands out buffers that last as long as a task.
pub(crate) struct Scratch<'a>(&'a mut [MaybeUninit<u8>]);

impl<'a> Scratch<'a> {
    /// Calls `work` with `bytes` from the heap.
    pub fn on_heap<R>(bytes: usize, work: impl FnOnce(Scratch<'_>) -> R) -> R {
        let mut memory = Box::new_uninit_slice(bytes + LINE);
        let start = memory.as_ptr().addr().wrapping_neg() % LINE;
        work(Scratch(&mut memory[start..]))
    }

    /// `len` zeros, from the start of a cache line.
    pub fn take<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        let size = len * size_of::<T>();
        let bytes = self.0.split_off_mut(..size.next_multiple_of(LINE));
        let bytes = &mut bytes.expect("blocks are short enough for their buffers")[..size];
        bytes.fill(MaybeUninit::new(0));
        // SAFETY: just filled. Clearing only what is taken is the reason for `MaybeUninit`.
        bytemuck::cast_slice_mut(unsafe { bytes.assume_init_mut() })
    }
}

/// Calls `work` with at least `needed` bytes, or with the most that there is. A small job takes a
/// small frame, which a thread with a small stack has room for.
pub(super) fn with_scratch(needed: usize, work: &mut dyn FnMut(Scratch<'_>)) {
    #[inline(never)]
    fn reserve<const BYTES: usize>(work: &mut dyn FnMut(Scratch<'_>)) {
        #[repr(align(64))]
        struct Aligned<const BYTES: usize>([MaybeUninit<u8>; BYTES]);
        work(Scratch(&mut Aligned([MaybeUninit::uninit(); BYTES]).0));
    }
    match needed {
        ..=2048 => reserve::<2048>(work),
        2049..=16384 => reserve::<16384>(work),
        _ => reserve::<SCRATCH_BYTES>(work),
    }
}
