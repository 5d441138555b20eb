//! Loads, stores and prefetches.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;

/// Vector number `index` of `bytes`, at any alignment.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn load<S: Simd, V: Bytes<Bytes = S::u8s>>(simd: S, bytes: &[u8], index: usize) -> V {
    V::from_bytes(S::u8s::from_slice(simd, &bytes[index * S::u8s::LEN..][..S::u8s::LEN]))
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
pub(crate) const PREFETCH: usize = 1024;

/// Asks for as many lines as `bytes` has, `distance` further on.
#[inline(always)]
pub(crate) fn prefetch_ahead(bytes: &[u8], distance: usize) {
    for line in 0..(bytes.len() / LINE).max(usize::from(!bytes.is_empty())) {
        prefetch(bytes.as_ptr().wrapping_add(distance + line * LINE));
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

/// Orders this thread's streaming stores before whatever it does next.
pub(super) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: x86-64 always has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Where a kernel writes.
pub(crate) struct Output<'a> {
    bytes: &'a mut [u8],
    /// Whether aligned stores bypass the cache, which saves reading each line before it is
    /// overwritten. Nothing may touch those bytes until the thread's `DefaultEnvironment` ends.
    stream: bool,
    /// Whether the bytes are a local that should stay in a register, which a prefetch would prevent.
    local: bool,
    /// If `stream` is set, the address is a multiple of this. Only whole vectors are streamed.
    aligned: usize,
}

impl<'a> Output<'a> {
    #[inline(always)]
    pub fn cached(bytes: &'a mut [u8]) -> Self {
        Self { bytes, stream: false, local: false, aligned: 1 }
    }

    #[inline(always)]
    pub fn register(bytes: &'a mut [u8]) -> Self {
        Self { bytes, stream: false, local: true, aligned: 1 }
    }

    /// # Safety
    ///
    /// If `stream` is set, the bytes are not touched again while this thread's
    /// `DefaultEnvironment` lives.
    #[inline(always)]
    pub unsafe fn new(bytes: &'a mut [u8], stream: bool) -> Self {
        Self { bytes, stream: stream && cfg!(target_arch = "x86_64"), local: false, aligned: 1 }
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
    pub fn streams(&self) -> bool {
        self.stream
    }

    #[inline(always)]
    pub fn part(&mut self, start: usize, len: usize) -> Output<'_> {
        let aligned = 1 << (self.aligned | start).trailing_zeros();
        Output { bytes: &mut self.bytes[start..][..len], aligned, ..*self }
    }

    /// Stops streaming unless the address is a multiple of `aligned`, a power of two.
    #[inline(always)]
    pub fn streaming_from(self, aligned: usize) -> Self {
        let stream = self.stream && self.bytes.as_ptr().addr().is_multiple_of(aligned);
        Self { stream, aligned, local: false, ..self }
    }

    /// # Safety
    ///
    /// `range` lies within the bytes, and starts at a multiple of its length.
    #[inline(always)]
    pub(super) unsafe fn part_unchecked(&mut self, range: std::ops::Range<usize>) -> Output<'_> {
        let aligned = 1 << (self.aligned | range.end.wrapping_sub(range.start)).trailing_zeros();
        // SAFETY: passed on from the caller.
        Output { bytes: unsafe { self.bytes.get_unchecked_mut(range) }, aligned, ..*self }
    }

    /// Writes `vectors` at the start.
    #[cfg_attr(optimized, inline(always))]
    pub fn store<S: Simd, V: Bytes<Bytes = S::u8s>, const N: usize>(
        self,
        simd: S,
        vectors: [V; N],
    ) {
        let bytes = &mut self.bytes[..N * S::u8s::LEN];
        #[cfg(target_arch = "x86_64")]
        if self.stream && self.aligned.is_multiple_of(S::u8s::LEN) {
            for (target, vector) in bytes.chunks_exact_mut(S::u8s::LEN).zip(vectors) {
                // SAFETY: the target is one aligned vector.
                unsafe { stream(simd, target.as_mut_ptr(), vector.to_bytes().as_slice()) };
            }
            return;
        }
        let _ = simd;
        if !self.local {
            prefetch_ahead(bytes, PREFETCH);
        }
        for (target, vector) in bytes.chunks_exact_mut(S::u8s::LEN).zip(vectors) {
            vector.to_bytes().store_slice(target);
        }
    }
}

/// # Safety
///
/// `target` is writable for `vector`, which has the native width, and aligned to that.
#[cfg(target_arch = "x86_64")]
#[cfg_attr(optimized, inline(always))]
unsafe fn stream<S: Simd>(simd: S, target: *mut u8, vector: &[u8]) {
    use std::arch::x86_64::{_mm_stream_si128, _mm256_stream_si256, _mm512_stream_si512};

    use fearless_simd::Level;

    use super::register::register;
    // SAFETY: passed on from the caller; the level proves the instructions.
    unsafe {
        match simd.level() {
            Level::Avx512(_) if vector.len() == 64 => {
                _mm512_stream_si512(target.cast(), register(vector))
            }
            Level::Avx2(_) if vector.len() == 32 => {
                _mm256_stream_si256(target.cast(), register(vector))
            }
            _ => _mm_stream_si128(target.cast(), register(vector)),
        }
    }
}

/// The entries of `table` for one vector of 16-bit `codes`.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn look_up<S: Simd>(simd: S, table: &[u16; 1 << 16], codes: &[u8]) -> S::u16s {
    let mut entries = S::u16s::splat(simd, 0);
    // Loads are the limit, so one serves two codes.
    for (entries, &pair) in
        entries.as_mut_slice().as_chunks_mut().0.iter_mut().zip(codes.as_chunks().0)
    {
        let pair = u32::from_le_bytes(pair) as usize;
        *entries = [table[pair & 0xffff], table[pair >> 16]];
    }
    entries
}
