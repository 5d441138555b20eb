//! Scratch memory.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::Mutex;

use bytemuck::Pod;

use crate::simd::LINE;

/// The most that one task may take.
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

#[repr(align(64))]
struct Aligned<const BYTES: usize>([MaybeUninit<u8>; BYTES]);

/// Calls `work` with at least `needed` bytes, or with the most that there is. Only a little comes
/// from the stack, which may be small. More comes from a reserve, so that a call need not allocate.
#[inline(never)]
pub(super) fn with_scratch(needed: usize, work: &mut dyn FnMut(Scratch<'_>)) {
    const ON_STACK: usize = 2048;
    const SLOTS: usize = 16;
    static RESERVE: [Mutex<Aligned<SCRATCH_BYTES>>; SLOTS] =
        [const { Mutex::new(Aligned([MaybeUninit::uninit(); _])) }; _];
    thread_local! {
        /// The slot that is likely to be in this thread's cache.
        static LATEST: Cell<usize> = const { Cell::new(0) };
    }
    if needed <= ON_STACK {
        return work(Scratch(&mut Aligned([MaybeUninit::uninit(); ON_STACK]).0));
    }
    for slot in (LATEST.get()..SLOTS).chain(0..LATEST.get()) {
        if let Ok(mut memory) = RESERVE[slot].try_lock() {
            LATEST.set(slot);
            return work(Scratch(&mut memory.0));
        }
    }
    Scratch::on_heap(SCRATCH_BYTES, work);
}
