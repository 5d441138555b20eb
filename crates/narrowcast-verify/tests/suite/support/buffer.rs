//! Arrays in guarded memory, read and written one element at a time.

use std::fmt;

use narrowcast::{DType, Isa, Layout, View, ViewMut};
use narrowcast_verify::oracle::width;

use super::{Backend, Rng, is_misrounded, ok};

const GUARD_BYTES: usize = 64;

/// Every index of `shape`, in row-major order.
pub fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut index = vec![0; shape.len()];
        for (coordinate, length) in index.iter_mut().zip(shape).rev() {
            (flat, *coordinate) = (flat / length, flat % length);
        }
        index
    })
}

/// An array whose padding and surroundings hold a known pattern.
#[derive(Clone)]
pub struct Buffer {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// In bytes. The last axis of packed FP4 has 1, for a pair.
    strides: Vec<isize>,
    offset: usize,
    swapped: bool,
    /// Where each element starts, in half bytes.
    addresses: Vec<usize>,
    bytes: Vec<u8>,
}

impl Buffer {
    /// `misalignment` is the distance of the lowest element from a multiple of 64 bytes.
    pub fn strided(dtype: DType, shape: &[usize], strides: &[isize], misalignment: usize) -> Self {
        let mut halves: Vec<isize> = strides.iter().map(|stride| 2 * stride).collect();
        if dtype == DType::E2M1Packed {
            halves[shape.len() - 1] = 1;
        }
        let relative =
            shape.iter().zip(halves).fold(vec![0], |starts: Vec<isize>, (&length, stride)| {
                let axis = |start| (0..length as isize).map(move |i| start + i * stride);
                starts.into_iter().flat_map(axis).collect()
            });
        let before = relative.iter().min().map_or(0, |lowest| lowest.unsigned_abs() / 2);
        let after = relative.iter().max().map_or(0, |&highest| highest as usize / 2) + 8;
        let length = before + after + misalignment + 64 + 2 * GUARD_BYTES;
        let bytes: Vec<u8> = (0..length).map(|i| 0x91 ^ (i as u8).wrapping_mul(37)).collect();
        let offset = bytes.as_ptr().align_offset(64) + GUARD_BYTES + misalignment + before;
        let addresses = relative.into_iter().map(|r| (2 * offset).strict_add_signed(r)).collect();
        let (shape, strides) = (shape.to_vec(), strides.to_vec());
        Self { dtype, shape, strides, offset, swapped: false, addresses, bytes }
    }

    /// Dense, with the axes of `order` from the fastest to the slowest.
    pub fn ordered(dtype: DType, shape: &[usize], order: &[usize], misalignment: usize) -> Self {
        let mut strides = vec![0; shape.len()];
        let mut bits = width(dtype) as usize;
        for &axis in order {
            strides[axis] = bits.div_ceil(8) as isize;
            bits *= shape[axis].max(1);
        }
        Self::strided(dtype, shape, &strides, misalignment)
    }

    pub fn row_major(dtype: DType, shape: &[usize]) -> Self {
        Self::ordered(dtype, shape, &(0..shape.len()).rev().collect::<Vec<_>>(), 0)
    }

    /// One axis. For packed FP4 the count must be even.
    pub fn of(dtype: DType, codes: &[u64]) -> Self {
        Self::row_major(dtype, &[codes.len()]).filled(codes)
    }

    /// Any mixture of transposed, padded, stepped, flipped, unaligned and byte-swapped; and, unless
    /// it is to be written, with zero and overlapping strides.
    pub fn random(rng: &mut Rng, dtype: DType, shape: &[usize], writable: bool) -> Self {
        let size = width(dtype).div_ceil(8) as usize;
        let packed = dtype == DType::E2M1Packed;
        let mut order: Vec<usize> = (0..shape.len() - usize::from(packed)).rev().collect();
        if rng.one_in(2) {
            order = rng.shuffled(order);
        }
        let grain = if rng.one_in(4) { 1 } else { size };
        let mut strides = vec![1; shape.len()];
        let mut extent = if packed { (shape[shape.len() - 1] / 2).max(1) } else { size };
        for axis in order {
            let stride = match rng.below(8) {
                0 | 1 => extent + grain * (1 + rng.below(5)),
                2 => extent * 2,
                3 if !writable => rng.pick(&[0, 0, size]),
                _ => extent,
            };
            extent = extent.max(stride * shape[axis]);
            strides[axis] = if rng.one_in(5) { -(stride as isize) } else { stride as isize };
        }
        let buffer = Self::strided(dtype, shape, &strides, grain * rng.below(64 / grain));
        Self { swapped: rng.one_in(6), ..buffer }
    }

    pub fn filled(mut self, codes: &[u64]) -> Self {
        let image = self.image(codes);
        self.bytes.copy_from_slice(&image);
        self
    }

    /// Without what an earlier call wrote.
    pub fn blanked(self) -> Self {
        let blank = vec![5; self.len()];
        self.filled(&blank)
    }

    /// Filled with a mixture of values, which repeats if the array is large.
    pub fn sampled(self, rng: &mut Rng) -> Self {
        let codes = rng.codes(self.dtype, self.len().min(1009));
        let codes: Vec<u64> = codes.into_iter().cycle().take(self.len()).collect();
        self.filled(&codes)
    }

    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    /// The memory as it would be with `codes` in it.
    fn image(&self, codes: &[u64]) -> Vec<u8> {
        assert_eq!(codes.len(), self.len());
        let mut bytes = self.bytes.clone();
        let size = width(self.dtype) as usize / 8;
        for (&address, &code) in self.addresses.iter().zip(codes) {
            if size == 0 {
                let shift = address % 2 * 4;
                bytes[address / 2] = bytes[address / 2] & !(0xf << shift) | (code as u8) << shift;
            }
            for byte in 0..size {
                bytes[self.locate(address, byte, size)] = (code >> (8 * byte)) as u8;
            }
        }
        bytes
    }

    fn locate(&self, address: usize, byte: usize, size: usize) -> usize {
        address / 2
            + if self.swapped == cfg!(target_endian = "big") { byte } else { size - 1 - byte }
    }

    /// The elements in row-major order.
    pub fn codes(&self) -> Vec<u64> {
        let size = width(self.dtype) as usize / 8;
        let read = |&address: &usize| match size {
            0 => u64::from(self.bytes[address / 2] >> (address % 2 * 4) & 0xf),
            _ => (0..size)
                .map(|i| u64::from(self.bytes[self.locate(address, i, size)]) << (8 * i))
                .sum(),
        };
        self.addresses.iter().map(read).collect()
    }

    /// The elements as NumPy would broadcast them to `shape`.
    pub fn broadcast_codes(&self, shape: &[usize]) -> Vec<u64> {
        let codes = self.codes();
        if shape == self.shape {
            return codes;
        }
        let at = |index: Vec<usize>| {
            let own = index[shape.len() - self.shape.len()..].iter().zip(&self.shape);
            codes[own.fold(0, |flat, (i, length)| flat * length + i % length)]
        };
        indices(shape).map(at).collect()
    }

    fn layout(&self) -> Layout {
        ok(Layout::with_byte_strides(self.dtype, &self.shape, &self.strides, self.offset))
    }

    pub fn view(&self) -> View<'_> {
        let view = ok(View::with_layout(&self.bytes, self.layout()));
        if self.swapped { view.swap_bytes() } else { view }
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let layout = self.layout();
        let view = ok(ViewMut::with_layout(&mut self.bytes, layout));
        if self.swapped { view.swap_bytes() } else { view }
    }

    /// Asserts that on every back end `call` writes exactly `expected`, and nothing around it.
    /// `describe` says what went into the element with a given index.
    #[track_caller]
    pub fn expect(
        &mut self,
        expected: &[u64],
        describe: impl Fn(Option<usize>) -> String,
        call: impl Fn(Isa, ViewMut) -> narrowcast::Result<()>,
    ) {
        let (before, wanted) = (self.bytes.clone(), self.image(expected));
        let mut misrounded = None;
        for backend in Backend::all() {
            if let Err(error) = backend.run(|isa| call(isa, self.view_mut())) {
                panic!("{backend}: {} into {self}: {error}", describe(None));
            }
            // Under Bochs an f16 may be one code beyond the right one. But AVX-512 must then
            // give what AVX2 gives with the same fault, and AVX2 is proven on hardware.
            if is_misrounded(self.dtype) {
                let got = self.codes();
                let agreed = backend.isa.name() == "scalar"
                    || *misrounded.get_or_insert_with(|| got.clone()) == got;
                assert!(
                    agreed,
                    "{backend}: {} into {self}: AVX2 and AVX-512 differ",
                    describe(None)
                );
                let mend = |(got, &code): (u64, &u64)| if got == code + 1 { code } else { got };
                let mended =
                    self.image(&got.into_iter().zip(expected).map(mend).collect::<Vec<_>>());
                self.bytes.copy_from_slice(&mended);
            }
            if self.bytes != wanted {
                let got = self.codes();
                let Some(i) = (0..got.len()).find(|&i| got[i] != expected[i]) else {
                    panic!("{backend}: {} into {self} wrote outside the elements", describe(None));
                };
                let (got, expected, what) = (got[i], expected[i], describe(Some(i)));
                panic!("{backend}: {what} into {self}: element {i} is {got:#x}, not {expected:#x}");
            }
            self.bytes.copy_from_slice(&before);
        }
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let misalignment = (self.bytes.as_ptr().addr() + self.offset) % 64;
        let order = if self.swapped { ", swapped" } else { "" };
        let Self { dtype, shape, strides, .. } = self;
        write!(f, "{dtype} {shape:?} (byte strides {strides:?}, at 64n + {misalignment}{order})")
    }
}
