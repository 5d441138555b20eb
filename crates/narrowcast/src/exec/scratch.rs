//! Scratch memory on the stack.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use crate::simd::LINE;

/// The most that one task may ask for.
pub(crate) const SCRATCH_BYTES: usize = 96 << 10;

#[repr(align(64))]
struct Aligned<const N: usize>([MaybeUninit<u8>; N]);

/// Calls `work` with aligned buffers of at least the given lengths.
pub(crate) fn with_buffers<const N: usize, R>(
    lens: [usize; N],
    work: impl FnOnce([&mut [u8]; N]) -> R,
) -> R {
    let lens = lens.map(|len| len.next_multiple_of(LINE));
    let total = lens.iter().sum();
    if total == 0 {
        return work(lens.map(|_| Default::default()));
    }
    let (mut work, mut result) = (Some(work), None);
    // A large frame costs a probe for each page, which a small call would notice.
    let reserve = if total <= 2048 { reserve::<2048> } else { reserve::<SCRATCH_BYTES> };
    reserve(total, &mut |mut bytes| {
        let buffers = lens.map(|len| bytes.split_off_mut(..len).unwrap_or_default());
        result = work.take().map(|work| work(buffers));
    });
    result.expect("the work runs once")
}

#[inline(never)]
fn reserve<const N: usize>(len: usize, work: &mut dyn FnMut(&mut [u8])) {
    let mut memory = Aligned([MaybeUninit::uninit(); N]);
    let bytes = &mut memory.0[..len];
    bytes.fill(MaybeUninit::new(0));
    // SAFETY: just filled. Clearing only what is needed is the reason for `MaybeUninit`.
    work(unsafe { bytes.assume_init_mut() });
}
