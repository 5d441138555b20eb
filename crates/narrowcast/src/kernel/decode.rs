//! From a type's bytes to f32 lanes.

use std::marker::PhantomData;

use fearless_simd::prelude::*;
use narrowcast_core::{Format, Mode};

use super::{Operand, SCALE_RUN};
use crate::dtype::DType;
use crate::simd::{
    Input, Singles, Width, each, load, load_half, look_up_bytes, look_up_nibbles, pack,
    surely_converts_f16, widen_f16,
};

/// How to read one operand.
#[derive(Clone, Copy)]
pub(super) struct Decoder {
    kind: Kind,
    width: Width,
    constant: f32,
    pub byte: ByteFloat,
}

#[derive(Clone, Copy)]
enum Kind {
    F32,
    Bf16,
    F16,
    ByteFloat,
    Fp4,
    PackedFp4,
    U8,
    I8,
    U16,
    I16,
    Scales,
    Constant,
}

impl Decoder {
    /// For an operand that is absent.
    pub const NONE: Self =
        Self { kind: Kind::Constant, width: Width::NONE, ..Self::of(DType::F32) };

    /// Of a type that f32 does not hold, only the width means anything.
    const fn of(dtype: DType) -> Self {
        let kind = match dtype {
            DType::Bf16 => Kind::Bf16,
            DType::F16 => Kind::F16,
            DType::E2M1 => Kind::Fp4,
            DType::E2M1Packed => Kind::PackedFp4,
            DType::U8 => Kind::U8,
            DType::I8 => Kind::I8,
            DType::U16 => Kind::U16,
            DType::I16 => Kind::I16,
            _ if dtype.bits() == 8 => Kind::ByteFloat,
            _ if dtype.bits() >= 32 => Kind::F32,
            _ => panic!("a new 16-bit type needs a decoder and an encoder of its own"),
        };
        let width = Width::of_bits(dtype.bits() as usize);
        Self {
            kind,
            width,
            constant: 0.0,
            byte: ByteFloat::of(byte_format(dtype), &BF16_PLANES[dtype as usize]),
        }
    }

    #[inline]
    pub fn new(operand: Operand) -> Self {
        static DECODERS: [Decoder; DType::ALL.len()] = {
            let (mut decoders, mut index) = ([Decoder::NONE; _], 0);
            while index < DType::ALL.len() {
                decoders[index] = Decoder::of(DType::ALL[index]);
                index += 1;
            }
            decoders
        };
        match operand {
            Operand::Run(dtype) => DECODERS[dtype as usize],
            Operand::Widened(_) => DECODERS[DType::F32 as usize],
            Operand::Constant(_, constant) => Self { constant, ..Self::NONE },
            Operand::Scales(_) => {
                Self { kind: Kind::Scales, width: Width::per_scale_run(4), ..Self::NONE }
            }
        }
    }
}

/// The format of a float in a byte. Other types get a placeholder that is never used.
const fn byte_format(dtype: DType) -> Format {
    match dtype.format() {
        Some(format) if format.bits() <= 8 => format,
        _ => Format::E4M3,
    }
}

/// The lower and the upper bytes of every code as bf16. A load that straddled two cache lines would
/// take several times as long.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Planes([[u8; 256]; 2]);

static BF16_PLANES: [Planes; DType::ALL.len()] = {
    let (mut planes, mut index) = ([Planes([[0; 256]; 2]); _], 0);
    while index < DType::ALL.len() {
        planes[index] = Planes(bf16_bytes(byte_format(DType::ALL[index]), 0, u8::MAX));
        index += 1;
    }
    planes
};

/// Reads a step of elements. A NaN from f32 or bf16 may still be signalling afterwards.
pub(super) trait Decode {
    /// The bits of an element, unless they are known only at run time.
    const BITS: Option<usize>;

    fn load<S: Simd>(simd: S, decoder: &Decoder, input: Input<'_>) -> Singles<S>;

    #[inline(always)]
    fn width(decoder: &Decoder) -> Width {
        Self::BITS.map_or(decoder.width, Width::of_bits)
    }
}

/// Whichever operand the decoder was made for.
pub(super) struct FromAny;

impl Decode for FromAny {
    const BITS: Option<usize> = None;

    #[cfg_attr(optimized, inline(always))]
    fn load<S: Simd>(simd: S, decoder: &Decoder, input: Input<'_>) -> Singles<S> {
        match decoder.kind {
            Kind::F32 => FromF32::load(simd, decoder, input),
            Kind::Bf16 => FromBf16::load(simd, decoder, input),
            Kind::F16 => FromF16::load(simd, decoder, input),
            Kind::ByteFloat => FromByteFloat::load(simd, decoder, input),
            Kind::Fp4 => from_nibbles(
                simd,
                &FP4_AS_BF16,
                load::<S, S::u8s>(simd, input.step::<S>(8), 0) & 0xf,
            ),
            Kind::PackedFp4 => from_nibbles(simd, &FP4_AS_BF16, unpack_nibbles(simd, input)),
            Kind::U8 => FromInteger::<u8>::load(simd, decoder, input),
            Kind::I8 => FromInteger::<i8>::load(simd, decoder, input),
            Kind::U16 => FromInteger::<u16>::load(simd, decoder, input),
            Kind::I16 => FromInteger::<i16>::load(simd, decoder, input),
            Kind::Scales => FromScales::load(simd, decoder, input),
            Kind::Constant => FromConstant::load(simd, decoder, input),
        }
    }
}

/// f32, bf16 or f16, whichever the decoder was made for.
pub(super) struct FromWideFloat;

impl Decode for FromWideFloat {
    const BITS: Option<usize> = None;

    #[cfg_attr(optimized, inline(always))]
    fn load<S: Simd>(simd: S, decoder: &Decoder, input: Input<'_>) -> Singles<S> {
        match decoder.kind {
            Kind::Bf16 => FromBf16::load(simd, decoder, input),
            Kind::F16 => FromF16::load(simd, decoder, input),
            _ => FromF32::load(simd, decoder, input),
        }
    }
}

/// An [`Operand::Scales`].
pub(super) struct FromScales;

impl Decode for FromScales {
    const BITS: Option<usize> = Some(32 / SCALE_RUN);

    #[cfg_attr(optimized, inline(always))]
    fn load<S: Simd>(simd: S, _: &Decoder, input: Input<'_>) -> Singles<S> {
        let scales = &input.bytes.as_chunks().0[..S::u8s::LEN / SCALE_RUN];
        each!(i in 4 => S::f32s::splat(simd, f32::from_ne_bytes(scales[i * S::f32s::LEN / SCALE_RUN])))
    }
}

/// A decoder for one type.
macro_rules! decoder {
    ($(#[$doc:meta])* $name:ident, $bits:literal, |$simd:ident, $decoder:pat_param, $bytes:ident| $body:expr) => {
        $(#[$doc])*
        pub(super) struct $name;

        impl Decode for $name {
            const BITS: Option<usize> = Some($bits);

            #[cfg_attr(optimized, inline(always))]
            fn load<S: Simd>($simd: S, $decoder: &Decoder, input: Input<'_>) -> Singles<S> {
                let $bytes = input.step::<S>($bits);
                $body
            }
        }
    };
}

decoder!(FromConstant, 0, |simd, decoder, _bytes| [S::f32s::splat(simd, decoder.constant); 4]);

decoder!(FromF32, 32, |simd, _, bytes| each!(i in 4 => load(simd, bytes, i)));

decoder!(FromBf16, 16, |simd, _, bytes| {
    let words = u16::widened(simd, bytes);
    each!(i in 4 => (words[i] << 16).bitcast())
});

decoder!(
    /// Leaves the lanes in the order that narrowing undoes. The encoder must expect that order.
    FromBf16Packed, 16, |simd, _, bytes| widen_bf16(simd, each!(i in 2 => load(simd, bytes, i)))
);

decoder!(FromF16, 16, |simd, _, bytes| from_f16(simd, bytes));

decoder!(
    /// e4m3 times 2^-8, which is an f16 with the same exponent and fraction. This is quicker than
    /// `FromByteFloat`.
    FromE4M3AsF16, 8, |simd, _, bytes| {
        let (low, high) = load::<S, S::i8s>(simd, bytes, 0).widen();
        let mut codes = [0; 2 * 64];
        for (words, codes) in [low << 7, high << 7].into_iter().zip(codes.chunks_exact_mut(S::u8s::LEN)) {
            // The exponent's first bit is a copy of the sign. This clears it, unless adding one
            // carries into it, as only NaN does.
            (words ^ ((words + (1 << 7)) & (1 << 14))).to_bytes().store_slice(codes);
        }
        from_f16(simd, &codes)
    }
);

#[cfg_attr(optimized, inline(always))]
fn from_f16<S: Simd>(simd: S, bytes: &[u8]) -> Singles<S> {
    let [[a, b], [c, d]] = each!(i in 2 => match widen_f16(simd, &bytes[i * S::u8s::LEN..]) {
        Some(pair) => pair,
        None if const { surely_converts_f16::<S>() } => unreachable!(),
        None => {
            let (low, high) = load::<S, S::u16s>(simd, bytes, i).widen();
            [f16_in_software::<S>(low), f16_in_software::<S>(high)]
        }
    });
    [a, b, c, d]
}

decoder!(FromByteFloat, 8, |simd, decoder, bytes| {
    let codes = pack::bytes_from_memory::<S>(load(simd, bytes, 0));
    widen_bf16(simd, decoder.byte.bf16_codes(simd, codes))
});

/// An integer of 8 or 16 bits.
pub(super) struct FromInteger<T>(PhantomData<T>);

impl<T: SmallInteger> Decode for FromInteger<T> {
    const BITS: Option<usize> = Some(8 * size_of::<T>());

    #[cfg_attr(optimized, inline(always))]
    fn load<S: Simd>(simd: S, _: &Decoder, input: Input<'_>) -> Singles<S> {
        let lanes = T::widened(simd, input.step::<S>(8 * size_of::<T>()));
        each!(i in 4 => lanes[i].to_float())
    }
}

/// An integer of 8 or 16 bits.
pub(super) trait SmallInteger {
    /// A step of them in 32-bit lanes.
    fn widened<S: Simd>(simd: S, bytes: &[u8]) -> [S::i32s; 4];
}

macro_rules! small_integer {
    ($type:ty, $words:ident, |$simd:ident, $bytes:ident| $load:expr) => {
        impl SmallInteger for $type {
            #[cfg_attr(optimized, inline(always))]
            fn widened<S: Simd>($simd: S, $bytes: &[u8]) -> [S::i32s; 4] {
                let [low, high]: [S::$words; 2] = $load;
                let ((a, b), (c, d)) = (low.widen(), high.widen());
                [a.bitcast(), b.bitcast(), c.bitcast(), d.bitcast()]
            }
        }
    };
}

small_integer!(u8, u16s, |simd, bytes| load::<S, S::u8s>(simd, bytes, 0).widen().into());
small_integer!(i8, i16s, |simd, bytes| load::<S, S::i8s>(simd, bytes, 0).widen().into());
small_integer!(u16, u16s, |simd, bytes| each!(i in 2 => load(simd, bytes, i)));
small_integer!(i16, i16s, |simd, bytes| each!(i in 2 => load(simd, bytes, i)));

/// A step of packed FP4 codes, one to a byte.
#[cfg_attr(optimized, inline(always))]
pub(super) fn unpack_nibbles<S: Simd>(simd: S, input: Input<'_>) -> S::u8s {
    let (pairs, _) = load_half(simd, input.step::<S>(4)).widen();
    ((pairs | (pairs << 4)) & 0x0f0f).bitcast()
}

pub(super) const FP4_AS_BF16: [[u8; 16]; 2] = bf16_bytes(Format::E2M1, 0, 0xf);

/// The values of 4-bit `codes`, from a `table` of their lower and their upper bytes as bf16.
#[cfg_attr(optimized, inline(always))]
pub(super) fn from_nibbles<S: Simd>(simd: S, table: &[[u8; 16]; 2], codes: S::u8s) -> Singles<S> {
    let codes = pack::bytes_from_memory::<S>(codes);
    let [lower, upper] = each!(i in 2 => look_up_nibbles(simd, &table[i], codes));
    widen_bf16(simd, pack::join_bytes::<S>(lower, upper))
}

/// From bf16 codes in packed order.
#[cfg_attr(optimized, inline(always))]
fn widen_bf16<S: Simd>(simd: S, codes: [S::i16s; 2]) -> Singles<S> {
    let [[a, b], [c, d]] =
        each!(i in 2 => pack::join_words::<S>(S::i16s::splat(simd, 0), codes[i]));
    [a.bitcast(), b.bitcast(), c.bitcast(), d.bitcast()]
}

#[cfg_attr(optimized, inline(always))]
fn f16_in_software<S: Simd>(codes: S::u32s) -> S::f32s {
    const F16: Format = Format::F16;
    const ADDED: u32 = Format::F32.fraction_bits() - F16.fraction_bits();
    const REBIAS: i32 = (Format::F32.bias() - F16.bias()) << Format::F32.fraction_bits();
    const TINY: f32 = F16.decode(1) as f32;
    const LARGEST: i32 = F16.max_code() as i32;
    const QUIET: i32 = Format::F32.nan_code() as i32;
    let magnitude = (codes & F16.magnitude_mask() as u32).cast_signed();
    let normal = (magnitude << ADDED) + REBIAS;
    // A second rebias takes f16's last exponent to f32's.
    let normal = magnitude.simd_gt(LARGEST).select(normal + REBIAS, normal);
    let quiet = magnitude.simd_gt(LARGEST + 1).to_vector() & QUIET;
    let subnormal = (magnitude.to_float::<S::f32s>() * TINY).to_bits();
    let is_normal = magnitude.simd_gt(F16.fraction_mask() as i32);
    let sign = (codes & F16.sign_mask() as u32) << 16;
    S::f32s::from_bits(is_normal.select((normal | quiet).cast_unsigned(), subnormal) | sign)
}

/// The lower and the upper bytes of `N` values as bf16: those of the codes from `first` on, which
/// wrap within `mask`.
const fn bf16_bytes<const N: usize>(format: Format, first: u8, mask: u8) -> [[u8; N]; 2] {
    let (mut bytes, mut index) = ([[0; N]; 2], 0);
    while index < N {
        let value = format.decode((first.wrapping_add(index as u8) & mask) as u64);
        let code = Format::BF16.encode(value, Mode::DEFAULT);
        (bytes[0][index], bytes[1][index]) = (code as u8, (code >> 8) as u8);
        index += 1;
    }
    bytes
}

/// A float in a byte. All of their values are bf16 values, which byte lanes can build.
///
/// A normal code becomes bf16 by a shift and a rebias. The eight lowest and the eight highest
/// magnitudes, which hold the subnormals and the specials, come from a table.
#[derive(Clone, Copy)]
pub(super) struct ByteFloat {
    /// The lower and the upper bytes of the exceptions, indexed by magnitude + 8, wrapping.
    exceptions: [[u8; 16]; 2],
    magnitude_mask: u8,
    index_mask: u8,
    sign_mask: u8,
    /// Whether the sign bit alone is NaN.
    pub lone_nan: bool,
    /// The power of two that moves a fraction to bf16's place.
    shift: i16,
    rebias: [u8; 2],
    /// For processors where one shuffle takes in 128 bytes.
    planes: &'static Planes,
}

impl ByteFloat {
    const fn of(format: Format, planes: &'static Planes) -> Self {
        const BF16: Format = Format::BF16;
        assert!(format.fraction_bits() <= 3, "the exceptions hold at most eight subnormals");
        let index_mask = format.magnitude_mask() as u8 | 0x7f;
        Self {
            exceptions: bf16_bytes(format, 8u8.wrapping_neg(), index_mask),
            magnitude_mask: format.magnitude_mask() as u8,
            index_mask,
            sign_mask: format.sign_mask() as u8,
            planes,
            lone_nan: format.is_nan(format.sign_mask()),
            shift: 1 << (BF16.fraction_bits() - format.fraction_bits()),
            rebias: (((BF16.bias() - format.bias()) as u16) << BF16.fraction_bits()).to_le_bytes(),
        }
    }

    /// A vector of codes as two of bf16 codes, with NaNs quiet, as `pack::join_bytes` orders them.
    #[cfg_attr(optimized, inline(always))]
    pub fn bf16_codes<S: Simd>(&self, simd: S, codes: S::u8s) -> [S::i16s; 2] {
        const NAN: [u8; 2] = (Format::BF16.nan_code() as u16).to_le_bytes();
        if const { S::u8s::LEN == 64 } {
            let [lower, upper] = each!(i in 2 => look_up_bytes(simd, &self.planes.0[i], codes));
            return pack::join_bytes::<S>(lower, upper);
        }
        let zero = S::u8s::splat(simd, 0);
        let magnitude = codes & self.magnitude_mask;
        let index = (magnitude + 8) & self.index_mask;
        let regular = index.simd_ge(16);
        let mut base = each!(i in 2 => {
            regular.select(S::u8s::splat(simd, self.rebias[i]), look_up_nibbles(simd, &self.exceptions[i], index))
        });
        base[1] |= (codes & self.sign_mask).simd_eq(0).select(zero, S::u8s::splat(simd, 0x80));
        if self.lone_nan {
            let nan = codes.simd_eq(self.sign_mask);
            base = each!(i in 2 => nan.select(S::u8s::splat(simd, NAN[i]), base[i]));
        }
        let base = pack::join_bytes::<S>(base[0], base[1]);
        let magnitudes = pack::join_bytes::<S>(regular.select(magnitude, zero), zero);
        each!(i in 2 => base[i] + magnitudes[i] * self.shift)
    }
}
