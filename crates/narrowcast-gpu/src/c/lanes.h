// Conversions between vectors and floats, for specialised kernels. They are quick because they
// leave out NaN, which their callers then convert one element at a time.

NC_FN float nc_power(int exponent) {
    return nc_float((nc_u32)(NC_F32.bias + exponent) << NC_F32_FRACTION);
}

NC_FN float nc_largest(nc_type type) {
    return nc_widen(type, (nc_u32)type.max_code);
}

NC_FN bool nc_is_same_float(nc_type a, nc_type b) {
    return a.is_float && a.max_code == b.max_code && a.bias == b.bias && a.has_zero && b.is_float;
}

#ifdef NC_NVIDIA_INSTRUCTIONS
// The stand-in for CUDA's driver defines its own versions of these macros.
#ifndef NC_NARROW_PAIR
#define NC_NARROW_PAIR(name, kind, to, first, second) \
    asm(name " %0, %1, %2;" : kind(to) : "f"(first), "f"(second))
#define NC_WIDEN_PAIR(name, to, pair) asm(name " %0, %1;" : "=r"(to) : "h"(pair))
#define NC_WIDEN_HALF(to, code) asm("cvt.f32.f16 %0, %1;" : "=f"(to) : "h"(code))
#endif

NC_FN bool nc_is_native_fp8(nc_type type) {
    return nc_is_same_float(type, NC_E4M3) || nc_is_same_float(type, NC_E5M2);
}

// FP8 saturates, and the 16-bit types overflow to infinity.
NC_FN nc_u32 nc_narrow_pair(nc_type type, float low, float high) {
    nc_u32 wide;
    nc_u16 narrow;
    if (nc_is_same_float(type, NC_BF16)) {
        NC_NARROW_PAIR("cvt.rn.bf16x2.f32", "=r", wide, high, low);
    } else if (nc_is_same_float(type, NC_F16)) {
        NC_NARROW_PAIR("cvt.rn.f16x2.f32", "=r", wide, high, low);
    } else if (nc_is_same_float(type, NC_E4M3)) {
        NC_NARROW_PAIR("cvt.rn.satfinite.e4m3x2.f32", "=h", narrow, high, low);
    } else {
        NC_NARROW_PAIR("cvt.rn.satfinite.e5m2x2.f32", "=h", narrow, high, low);
    }
    return type.bits == 16 ? wide : narrow;
}

// A lane of f16 or FP8.
NC_FN float nc_widen_natively(nc_type type, const nc_vector *vector, int lane) {
    nc_u32 halves = vector->words[lane * type.bits / 32];
    nc_u16 pair = halves >> 16 * (lane / 2 % 2);
    if (nc_is_same_float(type, NC_E4M3)) NC_WIDEN_PAIR("cvt.rn.f16x2.e4m3x2", halves, pair);
    if (nc_is_same_float(type, NC_E5M2)) NC_WIDEN_PAIR("cvt.rn.f16x2.e5m2x2", halves, pair);
    float value;
    NC_WIDEN_HALF(value, (nc_u16)(halves >> 16 * (lane % 2)));
    return value;
}
#endif

// The value of a lane. A NaN may lose its sign and its payload.
NC_FN float nc_unpack(nc_type type, const nc_vector *vector, int lane) {
#ifdef NC_NVIDIA_INSTRUCTIONS
    if (nc_is_same_float(type, NC_F16) || nc_is_native_fp8(type)) {
        return nc_widen_natively(type, vector, lane);
    }
#endif
    if (!type.is_float || type.has_nan) return nc_widen(type, (nc_u32)nc_lane(type, vector, lane));
    // With its fields in f32's places, even a subnormal code only lacks a power of two.
    int sign_bit = 63 - nc_leading_zeros(type.sign_mask);
    int dropped = NC_F32_FRACTION - type.fraction_bits;
    nc_u32 word = vector->words[lane * type.bits / 32];
    int top = (int)(word << (31 - sign_bit - lane * type.bits % 32));
    nc_u32 fields = ~NC_F32_MAGNITUDE | (nc_u32)type.magnitude_mask << dropped;
    return nc_float(top >> (31 - sign_bit - dropped) & fields) * nc_power(NC_F32.bias - type.bias);
}

// Whether nc_pack can take this value.
NC_FN bool nc_packs(nc_type type, float x, int overflow) {
    bool is_clamped = type.bits <= 8 && type.has_nan && overflow != NC_SATURATE;
    return is_clamped ? nc_abs_float(x) <= nc_largest(type) : x == x;
}

// The low byte is the saturated magnitude code of x, in a float type of at most 8 bits.
NC_FN nc_u32 nc_small_magnitude(nc_type type, float x, int rounding, nc_u32 noise) {
    float magnitude = nc_min_float(nc_abs_float(x), nc_largest(type));
    int binades = (int)(type.max_code >> type.fraction_bits);
    if (rounding == NC_NEAREST_EVEN && binades <= 3) {
        // Within a binade the code is linear in x, and that line is the lowest of all binades'
        // lines. The last bit of each sum is worth 1, so the adder rounds it.
        float base = nc_power(NC_F32_FRACTION);
        nc_u32 code = nc_bits(base) + (nc_u32)type.max_code;
        NC_UNROLLED_UP_TO(binade, binades, 3) {
            float slope = nc_power(type.fraction_bits + type.bias - 1 - binade);
            float start = base + (binade << type.fraction_bits);
            code = min(code, nc_bits(nc_fma(nc_abs_float(x), slope, start)));
        }
        return code;
    }
#ifdef NC_NVIDIA_INSTRUCTIONS
    if (rounding == NC_STOCHASTIC) {
        int dropped = NC_F32_FRACTION - type.fraction_bits;
        nc_u32 fixed = nc_bits(__fmul_rz(magnitude, nc_power(type.bias - NC_F32.bias)));
        return (fixed + (noise << (dropped - 16))) >> dropped;
    }
#endif
    return nc_narrow_magnitude(type, nc_bits(magnitude), (int)nc_bits(x) < 0, rounding, noise);
}

// The codes of as many values as fit in 32 bits, or fewer.
NC_FN nc_u32 nc_pack_word(nc_type type, int lanes, const float *values, int rounding, int overflow,
                          const nc_u32 *noise) {
    nc_u32 word = 0, signs = 0, sign_masks = 0;
    bool is_nearest = rounding == NC_NEAREST_EVEN;
#ifdef NC_NVIDIA_INSTRUCTIONS
    bool is_native_half = type.is_float && type.bits == 16 && overflow == NC_STANDARD;
    if (is_nearest && lanes > 1 && (is_native_half || nc_is_native_fp8(type))) {
        word = nc_narrow_pair(type, values[0], values[1]);
        if (lanes == 2) return word;
        return __byte_perm(word, nc_narrow_pair(type, values[2], values[3]), 0x5410);
    }
#endif
    if (type.bits <= 8 && type.has_negative_zero) {
        // Each line is one shift of two registers.
        NC_UNROLLED_UP_TO(lane, lanes, 8) {
            nc_u32 code = nc_small_magnitude(type, values[lane], rounding, noise[lane]);
            word = nc_shift_pair(code, word, type.bits);
            signs = nc_shift_pair(signs, nc_bits(values[lanes - 1 - lane]), 32 - type.bits);
            sign_masks |= (nc_u32)type.sign_mask << lane * type.bits;
        }
        int spare_bits = type.bits - 64 + nc_leading_zeros(type.sign_mask);
        return word >> (32 - lanes * type.bits) | (signs >> spare_bits & sign_masks);
    }
    NC_UNROLLED_UP_TO(lane, lanes, 4) {
        nc_u32 code = (nc_u32)nc_from_float(type, values[lane], rounding, overflow, noise[lane]);
        if (!type.is_float && is_nearest && overflow != NC_WRAP) {
            // The last bit of this sum is worth 1.
            float above = nc_min_float(-values[lane], (float)type.sign_mask);
            float sum = nc_min_float(-above, nc_largest(type)) + 1.5f * nc_power(NC_F32_FRACTION);
            code = nc_bits(sum) & (nc_u32)(type.sign_mask | type.magnitude_mask);
        }
        word |= code << lane * type.bits;
    }
    return word;
}

// The nearest finite code.
NC_FN nc_u32 nc_pack_one(nc_type type, float x) {
    float values[2] = {x, 0};
    nc_u32 noise[2] = {0, 0};
    return nc_pack_word(type, 2, values, NC_NEAREST_EVEN, NC_SATURATE, noise);
}

NC_FN float nc_unpack_one(nc_type type, nc_u32 code) {
    nc_vector vector = nc_short_vector(code);
    return nc_unpack(type, &vector, 0);
}

// The codes of values that nc_packs, in a type that f32 holds.
NC_FN nc_vector nc_pack(nc_type type, int lanes, const float *values, int rounding, int overflow,
                        const nc_u32 *noise) {
    nc_vector vector = {{0, 0, 0, 0}};
    int per_word = min(32 / type.bits, lanes);
    NC_UNROLLED_UP_TO(word, lanes / per_word, 4) {
        int first = word * per_word;
        vector.words[word] =
            nc_pack_word(type, per_word, values + first, rounding, overflow, noise + first);
    }
    return vector;
}
