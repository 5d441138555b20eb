//! Loads, stores and prefetches.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;

/// The bytes of the smallest page.
pub(crate) const PAGE: usize = 4096;

/// Vector number `index` of `bytes`, at any alignment.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn load<S: Simd, V: Bytes<Bytes = S::u8s>>(simd: S, bytes: &[u8], index: usize) -> V {
    let start = index.wrapping_mul(S::u8s::LEN);
    // SAFETY: the slice is as long as a vector.
    unsafe { read(simd, bytes[start..][..S::u8s::LEN].as_ptr()) }
}

/// This is inlined thousands of times, and `from_slice` would take far longer to compile.
///
/// # Safety
///
/// As many bytes as a vector has are readable at `address`, and initialised.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn read<S: Simd, V: Bytes<Bytes = S::u8s>>(_: S, address: *const u8) -> V {
    const { assert!(size_of::<S::u8s>() == S::u8s::LEN) };
    // SAFETY: a vector is only its bytes and an empty token, and the caller has such a token.
    V::from_bytes(unsafe { address.cast::<S::u8s>().read_unaligned() })
}

/// Half a vector of `bytes`, followed by zeros.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn load_half<S: Simd>(simd: S, bytes: &[u8]) -> S::u8s {
    let (mut vector, half) = (S::u8s::splat(simd, 0), S::u8s::LEN / 2);
    vector.as_mut_slice()[..half].copy_from_slice(&bytes[..half]);
    vector
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and x86-64 always has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The bytes ahead at which a prefetch hides the latency of memory.
pub(crate) const PREFETCH: isize = 2048;

/// The same for a job that writes little, and so reads much faster.
pub(crate) const READ_AHEAD: isize = 4 * PREFETCH;

/// Asks for as many lines as `bytes` has, `distance` further on.
#[inline(always)]
pub(crate) fn prefetch_ahead(bytes: &[u8], distance: isize) {
    let (first, mut done) = (bytes.as_ptr().wrapping_offset(distance), 0);
    while done < bytes.len() {
        prefetch(first.wrapping_add(done));
        done = done.wrapping_add(LINE);
    }
}

/// Aligns the caller's stack frame, and with it the vectors that it spills there. One that
/// straddled a page would make a loop with streaming stores 16 times slower.
#[inline(always)]
pub(crate) fn align_stack() {
    #[repr(align(64))]
    struct Aligned(#[expect(dead_code, reason = "only its address counts")] u8);
    std::hint::black_box(&mut Aligned(0));
}

/// Dropping it orders this thread's streaming stores before whatever the thread does next.
pub(crate) struct StoreFence;

impl Drop for StoreFence {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: x86-64 always has SSE.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

/// What a kernel reads.
#[derive(Clone, Copy, Default)]
pub(crate) struct Input<'a> {
    pub bytes: &'a [u8],
    /// How far from a byte lies the one to prefetch while reading it. 0 suits what is in the cache.
    pub ahead: isize,
}

impl<'a> Input<'a> {
    #[inline(always)]
    pub fn cached(bytes: &'a [u8]) -> Self {
        Self { bytes, ahead: 0 }
    }

    /// The bytes of one step of elements with `bits` each. This also prefetches.
    #[cfg_attr(optimized, inline(always))]
    pub fn step<S: Simd>(self, bits: usize) -> &'a [u8] {
        let bytes = &self.bytes[..S::u8s::LEN * bits / 8];
        prefetch_ahead(bytes, self.ahead);
        bytes
    }
}

/// Whether stores bypass the cache, which saves reading each line before it is overwritten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stores {
    Cached,
    /// Whole cache lines do, and a kernel cuts its steps to fit them.
    StreamedLines,
    /// All do, in order. This is for steps that must start where groups do, and for blocks that
    /// follow each other without a gap, so that each line is completed at once.
    StreamedInOrder,
}

/// Where a kernel writes.
pub(crate) struct Output<'a> {
    bytes: &'a mut [u8],
    stores: Stores,
}

impl<'a> Output<'a> {
    #[inline(always)]
    pub fn cached(bytes: &'a mut [u8]) -> Self {
        Self { bytes, stores: Stores::Cached }
    }

    /// # Safety
    ///
    /// Unless `stores` are cached, the bytes are not touched again before this thread drops a
    /// [`StoreFence`].
    #[inline(always)]
    pub unsafe fn new(bytes: &'a mut [u8], stores: Stores) -> Self {
        Self { bytes, stores: if cfg!(target_arch = "x86_64") { stores } else { Stores::Cached } }
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    /// For plain stores.
    #[inline(always)]
    pub fn into_bytes(self) -> &'a mut [u8] {
        self.bytes
    }

    #[inline(always)]
    pub fn stores(&self) -> Stores {
        self.stores
    }

    #[inline(always)]
    pub fn part(&mut self, start: usize, len: usize) -> Output<'_> {
        Output { bytes: &mut self.bytes[start..][..len], stores: self.stores }
    }

    /// # Safety
    ///
    /// `range` lies within the bytes.
    #[inline(always)]
    pub(super) unsafe fn part_unchecked(&mut self, range: std::ops::Range<usize>) -> Output<'_> {
        // SAFETY: passed on from the caller.
        Output { bytes: unsafe { self.bytes.get_unchecked_mut(range) }, stores: self.stores }
    }

    /// Writes `vectors` at the start.
    #[cfg_attr(optimized, inline(always))]
    pub fn store<S: Simd, V: Bytes<Bytes = S::u8s> + Copy, const N: usize>(
        self,
        simd: S,
        vectors: [V; N],
    ) {
        self.write(simd, vectors, S::u8s::LEN);
    }

    /// Writes the first half of `vector` at the start.
    #[cfg_attr(optimized, inline(always))]
    pub fn store_half<S: Simd>(self, simd: S, vector: S::u8s) {
        self.write(simd, [vector], S::u8s::LEN / 2);
    }

    /// Writes the first `len` bytes of each vector.
    #[cfg_attr(optimized, inline(always))]
    #[allow(clippy::needless_range_loop, reason = "`zip` stays a call on a kernel's rarer paths")]
    fn write<S: Simd, V: Bytes<Bytes = S::u8s> + Copy, const N: usize>(
        self,
        _: S,
        vectors: [V; N],
        len: usize,
    ) {
        let bytes = &mut self.bytes[..N * len];
        #[cfg(target_arch = "x86_64")]
        if self.stores != Stores::Cached && len >= 16 && bytes.as_ptr().addr().is_multiple_of(16) {
            let whole = bytes.as_ptr().addr().is_multiple_of(len);
            macro_rules! in_pieces {
                ($len:expr) => {
                    for i in 0..N {
                        let vector = vectors[i].to_bytes();
                        for piece in 0..len / $len {
                            let (at, vector) = (piece * $len, vector.as_slice());
                            let target = &mut bytes[i * len + at..][..$len];
                            // SAFETY: the target is aligned, and a vector of `S` is this wide.
                            unsafe { stream::<S>(target, &vector[at..][..$len]) };
                        }
                    }
                };
            }
            if whole {
                in_pieces!(len)
            } else {
                in_pieces!(16)
            }
            return;
        }
        prefetch_ahead(bytes, PREFETCH / 2);
        for i in 0..N {
            bytes[i * len..][..len].copy_from_slice(&vectors[i].to_bytes().as_slice()[..len]);
        }
    }
}

/// # Safety
///
/// Both slices have 16, 32 or 64 bytes, and `target` is aligned to that. A value of `S` exists.
#[cfg(target_arch = "x86_64")]
#[cfg_attr(optimized, inline(always))]
unsafe fn stream<S: Simd>(target: &mut [u8], bytes: &[u8]) {
    use std::arch::x86_64::{_mm_stream_si128, _mm256_stream_si256, _mm512_stream_si512};

    use bytemuck::pod_read_unaligned as register;
    let target = target.as_mut_ptr();
    // SAFETY: passed on from the caller; the width of `S` proves the instructions.
    unsafe {
        if const { S::u8s::LEN >= 64 } && bytes.len() == 64 {
            _mm512_stream_si512(target.cast(), register(bytes));
        } else if const { S::u8s::LEN >= 32 } && bytes.len() == 32 {
            _mm256_stream_si256(target.cast(), register(bytes));
        } else {
            _mm_stream_si128(target.cast(), register(bytes));
        }
    }
}

/// The bytes of a window: a vector that the processor can shuffle freely.
pub(crate) const fn window_bytes(vector_bytes: usize) -> usize {
    if vector_bytes == 64 { 64 } else { 16 }
}

/// The window at `address`, followed by zeros.
///
/// It may take in bytes between a view's elements, which another thread may be writing. Rust has no
/// load that allows this, but to the processor it is harmless.
///
/// # Safety
///
/// Every page that the window touches is readable.
#[cfg_attr(optimized, inline(always))]
pub(crate) unsafe fn load_window<S: Simd>(_: S, address: *const u8) -> [u8; 64] {
    let mut window = [0; 64];
    #[cfg(target_arch = "x86_64")]
    // SAFETY: passed on from the caller; the width of `S` proves the instructions.
    unsafe {
        use std::arch::asm;
        use std::arch::x86_64::{__m128i, __m512i};
        #[target_feature(enable = "avx512f")]
        #[inline]
        unsafe fn wide(address: *const u8) -> [u8; 64] {
            let lanes: __m512i;
            // SAFETY: passed on from the caller.
            unsafe {
                asm!("vmovdqu64 {}, [{}]", out(zmm_reg) lanes, in(reg) address, options(pure, readonly, nostack, preserves_flags))
            };
            bytemuck::must_cast(lanes)
        }
        if const { S::u8s::LEN == 64 } {
            return wide(address);
        }
        let lanes: __m128i;
        if const { S::u8s::LEN == 32 } {
            asm!("vmovdqu {}, [{}]", out(xmm_reg) lanes, in(reg) address, options(pure, readonly, nostack, preserves_flags));
        } else {
            asm!("movdqu {}, [{}]", out(xmm_reg) lanes, in(reg) address, options(pure, readonly, nostack, preserves_flags));
        }
        window[..16].copy_from_slice(bytemuck::bytes_of(&lanes));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: passed on from the caller.
    unsafe {
        let lanes: std::arch::aarch64::uint8x16_t;
        std::arch::asm!("ldr {:q}, [{}]", out(vreg) lanes, in(reg) address, options(pure, readonly, nostack, preserves_flags));
        window[..16].copy_from_slice(bytemuck::bytes_of(&lanes));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = (address, &mut window);
    window
}
