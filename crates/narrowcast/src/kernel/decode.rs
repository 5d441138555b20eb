//! From a type's bytes to f32 lanes.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use fearless_simd::u8x16;
use narrowcast_core::raw::Encoder;
use narrowcast_core::{Format, Mode, Rounding};

use crate::dtype::DType;
use crate::simd::{Group, each, load, pack, widen_f16};

/// Reads a group of elements. A NaN from f32 or bf16 may still be signalling afterwards.
pub(super) trait Decode: Copy {
    const BITS: usize;

    fn new(source: DType) -> Self;

    fn load<S: Simd>(&self, simd: S, bytes: &[u8]) -> Group<S>;
}

/// A decoder with nothing to set up.
macro_rules! decoder {
    ($(#[$doc:meta])* $name:ident, $bits:literal, |$simd:ident, $bytes:ident| $body:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(super) struct $name;

        impl Decode for $name {
            const BITS: usize = $bits;

            fn new(_: DType) -> Self {
                Self
            }

            #[cfg_attr(optimized, inline(always))]
            fn load<S: Simd>(&self, $simd: S, $bytes: &[u8]) -> Group<S> {
                $body
            }
        }
    };
}

decoder!(FromF32, 32, |simd, bytes| each!(i in 4 => load(simd, bytes, i)));

decoder!(FromBf16, 16, |simd, bytes| widen_bf16::<S>(each!(i in 2 => load(simd, bytes, i))));

decoder!(FromF16, 16, |simd, bytes| {
    let [[a, b], [c, d]] = each!(i in 2 => match widen_f16(simd, &bytes[i * S::u8s::LEN..]) {
        Some(pair) => pair,
        None => {
            let (low, high) = load::<S, S::u16s>(simd, bytes, i).widen();
            [f16_in_software::<S>(low), f16_in_software::<S>(high)]
        }
    });
    [a, b, c, d]
});

decoder!(
    /// In the order that narrowing undoes, for an encoder that is told so.
    FromBf16Packed, 16, |simd, bytes| {
        let [a, b] = each!(i in 2 => load::<S, S::i16s>(simd, bytes, i));
        [pack::raise_low::<S>(a), pack::raise_high::<S>(a), pack::raise_low::<S>(b), pack::raise_high::<S>(b)]
    }
);

decoder!(
    /// Rounds to nearest-even.
    FromF64Nearest, 64, |simd, bytes| {
        each!(i in 4 => load::<S, S::f64s>(simd, bytes, 2 * i).narrow(load(simd, bytes, 2 * i + 1)))
    }
);

/// Rounds to odd, after which one more deterministic rounding to at most 22 bits is exact.
///
/// With `SHORT`, that rounding is to at most 11 bits. It can then turn only at an f32 whose last 12
/// bits are zero, so any other nearest f32 serves as well.
#[derive(Clone, Copy)]
pub(super) struct FromF64<const SHORT: bool>;

impl<const SHORT: bool> Decode for FromF64<SHORT> {
    const BITS: usize = 64;

    fn new(_: DType) -> Self {
        Self
    }

    #[cfg_attr(optimized, inline(always))]
    fn load<S: Simd>(&self, simd: S, bytes: &[u8]) -> Group<S> {
        const DROPPED: u64 = (1 << (Format::F64.fraction_bits() - Format::F32.fraction_bits())) - 1;
        if SHORT {
            let nearest = FromF64Nearest.load(simd, bytes);
            let [a, b, c, d] = each!(i in 4 => nearest[i].bitcast::<S::i32s>() & 0xfff);
            if a.min(b).min(c.min(d)).simd_eq(0).all_false() {
                return nearest;
            }
        }
        let mut beyond_normal = S::mask64s::splat(simd, false);
        let group = each!(i in 4 => {
            let [low, high] = each!(half in 2 => {
                let bits: S::u64s = load(simd, bytes, 2 * i + half);
                let odd = S::f64s::from_bits((bits | ((bits & DROPPED) + DROPPED)) & !DROPPED);
                let size = odd.abs();
                beyond_normal |= size.simd_gt(f64::from(f32::MAX))
                    | (size.simd_lt(f64::from(f32::MIN_POSITIVE)) & size.simd_gt(0.0));
                odd
            });
            low.narrow(high)
        });
        if beyond_normal.any_true() {
            let mut values = [0; 256];
            odd_in_software(bytes, &mut values);
            return FromF32.load(simd, &values);
        }
        group
    }
}

#[cold]
#[inline(never)]
fn odd_in_software(doubles: &[u8], singles: &mut [u8]) {
    let encoder = Encoder::new(Format::F32, Rounding::Odd, false);
    for (double, single) in doubles.as_chunks().0.iter().zip(singles.as_chunks_mut().0) {
        *single = (encoder.encode(f64::from_ne_bytes(*double), 0).code as u32).to_ne_bytes();
    }
}

#[cfg_attr(optimized, inline(always))]
fn widen_bf16<S: Simd>(codes: [S::u16s; 2]) -> Group<S> {
    let [(a, b), (c, d)] = each!(i in 2 => codes[i].widen());
    let words = [a, b, c, d];
    each!(i in 4 => S::f32s::from_bits(words[i] << 16))
}

#[cfg_attr(optimized, inline(always))]
fn f16_in_software<S: Simd>(codes: S::u32s) -> S::f32s {
    const F16: Format = Format::F16;
    const ADDED: u32 = Format::F32.fraction_bits() - F16.fraction_bits();
    const REBIAS: i32 = (Format::F32.bias() - F16.bias()) << Format::F32.fraction_bits();
    const TINY: f32 = F16.decode(1) as f32;
    let magnitude = (codes & F16.magnitude_mask() as u32).cast_signed();
    let normal = (magnitude << ADDED) + REBIAS;
    // A second rebias takes f16's last exponent to f32's.
    let normal = magnitude.simd_gt(F16.max_code() as i32).select(normal + REBIAS, normal);
    let quiet =
        magnitude.simd_gt(F16.max_code() as i32 + 1).to_vector() & Format::F32.nan_code() as i32;
    let subnormal = (magnitude.to_float::<S::f32s>() * TINY).to_bits();
    let is_normal = magnitude.simd_gt(F16.fraction_mask() as i32);
    let sign = (codes & F16.sign_mask() as u32) << 16;
    S::f32s::from_bits(is_normal.select((normal | quiet).cast_unsigned(), subnormal) | sign)
}

/// An integer of 8 or 16 bits.
#[derive(Clone, Copy)]
pub(super) struct FromInteger<T>(PhantomData<T>);

impl<T: bytemuck::Pod + Into<i32>> Decode for FromInteger<T> {
    const BITS: usize = 8 * size_of::<T>();

    fn new(_: DType) -> Self {
        Self(PhantomData)
    }

    #[cfg_attr(optimized, inline(always))]
    fn load<S: Simd>(&self, simd: S, bytes: &[u8]) -> Group<S> {
        let size = size_of::<T>();
        each!(i in 4 => {
            let bytes = &bytes[i * S::i32s::LEN * size..][..S::i32s::LEN * size];
            let mut lanes = S::i32s::splat(simd, 0);
            for (lane, bytes) in lanes.as_mut_slice().iter_mut().zip(bytes.chunks_exact(size)) {
                *lane = bytemuck::pod_read_unaligned::<T>(bytes).into();
            }
            lanes.to_float()
        })
    }
}

/// A float in a byte. All of their values are bf16 values, which byte lanes can build.
///
/// A normal code becomes bf16 by a shift and a rebias. The eight lowest and the eight highest
/// magnitudes, which hold the subnormals and the specials, come from a table.
#[derive(Clone, Copy)]
pub(super) struct FromByte {
    /// The low and the high bytes of the exceptions, indexed by magnitude + 8, wrapping.
    exceptions: [[u8; 16]; 2],
    magnitude_mask: u8,
    index_mask: u8,
    sign_mask: u8,
    /// The sign bit if that alone is NaN.
    lone_nan: bool,
    shift: u32,
    rebias: u16,
}

impl FromByte {
    const fn of(format: Format) -> Self {
        let index_mask = format.magnitude_mask() as u8 | 0x7f;
        let mut exceptions = [[0; 16]; 2];
        let mut index = 0;
        while index < 16 {
            let value = format.decode(((index as u8).wrapping_sub(8) & index_mask) as u64);
            let code = Format::BF16.encode(value, Mode::DEFAULT);
            (exceptions[0][index], exceptions[1][index]) = (code as u8, (code >> 8) as u8);
            index += 1;
        }
        Self {
            exceptions,
            magnitude_mask: format.magnitude_mask() as u8,
            index_mask,
            sign_mask: format.sign_mask() as u8,
            lone_nan: format.is_nan(format.sign_mask()),
            shift: Format::BF16.fraction_bits() - format.fraction_bits(),
            rebias: ((Format::BF16.bias() - format.bias()) as u16) << Format::BF16.fraction_bits(),
        }
    }

    /// A vector of codes as two of bf16 codes, with NaNs quiet.
    #[cfg_attr(optimized, inline(always))]
    pub fn to_bf16<S: Simd>(self, simd: S, codes: S::u8s) -> [S::u16s; 2] {
        const NAN: [u8; 2] = (Format::BF16.nan_code() as u16).to_le_bytes();
        let zero = S::u8s::splat(simd, 0);
        let magnitude = codes & self.magnitude_mask;
        let index = (magnitude + 8) & self.index_mask;
        let regular = index.simd_ge(16);
        let mut table = each!(i in 2 => {
            let table = S::u8s::block_splat(u8x16::load_array(simd, self.exceptions[i]));
            regular.select(S::u8s::splat(simd, self.rebias.to_le_bytes()[i]), table.swizzle_dyn_within_blocks(index))
        });
        table[1] |= (codes & self.sign_mask).simd_eq(0).select(zero, S::u8s::splat(simd, 0x80));
        if self.lone_nan {
            let nan = codes.simd_eq(self.sign_mask);
            table = each!(i in 2 => nan.select(S::u8s::splat(simd, NAN[i]), table[i]));
        }
        let base = table[0].interleave(table[1]);
        let shifted = regular.select(magnitude, zero).interleave(zero);
        let [base, shifted] = [[base.0, base.1], [shifted.0, shifted.1]];
        each!(i in 2 => base[i].bitcast::<S::u16s>() + (shifted[i].bitcast::<S::u16s>() << self.shift))
    }
}

impl Decode for FromByte {
    const BITS: usize = 8;

    fn new(source: DType) -> Self {
        static DECODERS: [FromByte; DType::ALL.len()] = {
            let mut decoders = [FromByte::of(Format::E4M3); DType::ALL.len()];
            let mut index = 0;
            while index < decoders.len() {
                match DType::ALL[index].format() {
                    Some(format) if format.bits() <= 8 => decoders[index] = FromByte::of(format),
                    _ => {}
                }
                index += 1;
            }
            decoders
        };
        DECODERS[source as usize]
    }

    #[cfg_attr(optimized, inline(always))]
    fn load<S: Simd>(&self, simd: S, bytes: &[u8]) -> Group<S> {
        widen_bf16::<S>(self.to_bf16(simd, load(simd, bytes, 0)))
    }
}
