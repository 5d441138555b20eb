// Generated from the GPU kernels' source by crates/narrowcast-c/tests/headers.rs.
#ifdef __GNUC__
#pragma GCC system_header
#endif
// An element type. Given a constant such as NARROWCAST_NC_BF16, a function folds to that type's own code.
typedef struct {
    nc_u64 sign_mask, magnitude_mask, max_code, nan_code;
    int bits, fraction_bits, bias, is_float, has_zero, has_negative_zero, has_infinity, has_nan;
} nc_type;

NARROWCAST_FN nc_type nc_type_f64(void) { nc_type type = {0x8000000000000000u, 0x7fffffffffffffffu, 0x7fefffffffffffffu, 0x7ff8000000000000u, 64, 52, 1023, 1, 1, 1, 1, 1}; return type; }
#define NARROWCAST_NC_F64 nc_type_f64()
NARROWCAST_FN nc_type nc_type_f32(void) { nc_type type = {0x80000000u, 0x7fffffffu, 0x7f7fffffu, 0x7fc00000u, 32, 23, 127, 1, 1, 1, 1, 1}; return type; }
#define NARROWCAST_NC_F32 nc_type_f32()
NARROWCAST_FN nc_type nc_type_f16(void) { nc_type type = {0x8000u, 0x7fffu, 0x7bffu, 0x7e00u, 16, 10, 15, 1, 1, 1, 1, 1}; return type; }
#define NARROWCAST_NC_F16 nc_type_f16()
NARROWCAST_FN nc_type nc_type_bf16(void) { nc_type type = {0x8000u, 0x7fffu, 0x7f7fu, 0x7fc0u, 16, 7, 127, 1, 1, 1, 1, 1}; return type; }
#define NARROWCAST_NC_BF16 nc_type_bf16()
NARROWCAST_FN nc_type nc_type_e4m3(void) { nc_type type = {0x80u, 0x7fu, 0x7eu, 0x7fu, 8, 3, 7, 1, 1, 1, 0, 1}; return type; }
#define NARROWCAST_NC_E4M3 nc_type_e4m3()
NARROWCAST_FN nc_type nc_type_e5m2(void) { nc_type type = {0x80u, 0x7fu, 0x7bu, 0x7eu, 8, 2, 15, 1, 1, 1, 1, 1}; return type; }
#define NARROWCAST_NC_E5M2 nc_type_e5m2()
NARROWCAST_FN nc_type nc_type_e4m3fnuz(void) { nc_type type = {0x80u, 0x7fu, 0x7fu, 0x80u, 8, 3, 8, 1, 1, 0, 0, 1}; return type; }
#define NARROWCAST_NC_E4M3FNUZ nc_type_e4m3fnuz()
NARROWCAST_FN nc_type nc_type_e5m2fnuz(void) { nc_type type = {0x80u, 0x7fu, 0x7fu, 0x80u, 8, 2, 16, 1, 1, 0, 0, 1}; return type; }
#define NARROWCAST_NC_E5M2FNUZ nc_type_e5m2fnuz()
NARROWCAST_FN nc_type nc_type_e2m3(void) { nc_type type = {0x20u, 0x1fu, 0x1fu, 0x0u, 8, 3, 1, 1, 1, 1, 0, 0}; return type; }
#define NARROWCAST_NC_E2M3 nc_type_e2m3()
NARROWCAST_FN nc_type nc_type_e3m2(void) { nc_type type = {0x20u, 0x1fu, 0x1fu, 0x0u, 8, 2, 3, 1, 1, 1, 0, 0}; return type; }
#define NARROWCAST_NC_E3M2 nc_type_e3m2()
NARROWCAST_FN nc_type nc_type_e2m1(void) { nc_type type = {0x8u, 0x7u, 0x7u, 0x0u, 8, 1, 1, 1, 1, 1, 0, 0}; return type; }
#define NARROWCAST_NC_E2M1 nc_type_e2m1()
NARROWCAST_FN nc_type nc_type_e2m1_packed(void) { nc_type type = {0x8u, 0x7u, 0x7u, 0x0u, 4, 1, 1, 1, 1, 1, 0, 0}; return type; }
#define NARROWCAST_NC_E2M1_PACKED nc_type_e2m1_packed()
NARROWCAST_FN nc_type nc_type_e8m0(void) { nc_type type = {0x0u, 0xffu, 0xfeu, 0xffu, 8, 0, 127, 1, 0, 0, 0, 1}; return type; }
#define NARROWCAST_NC_E8M0 nc_type_e8m0()
NARROWCAST_FN nc_type nc_type_u8(void) { nc_type type = {0x0u, 0xffu, 0xffu, 0x0u, 8, 0, 0, 0, 1, 0, 0, 0}; return type; }
#define NARROWCAST_NC_U8 nc_type_u8()
NARROWCAST_FN nc_type nc_type_i8(void) { nc_type type = {0x80u, 0x7fu, 0x7fu, 0x0u, 8, 0, 0, 0, 1, 0, 0, 0}; return type; }
#define NARROWCAST_NC_I8 nc_type_i8()
NARROWCAST_FN nc_type nc_type_u16(void) { nc_type type = {0x0u, 0xffffu, 0xffffu, 0x0u, 16, 0, 0, 0, 1, 0, 0, 0}; return type; }
#define NARROWCAST_NC_U16 nc_type_u16()
NARROWCAST_FN nc_type nc_type_i16(void) { nc_type type = {0x8000u, 0x7fffu, 0x7fffu, 0x0u, 16, 0, 0, 0, 1, 0, 0, 0}; return type; }
#define NARROWCAST_NC_I16 nc_type_i16()
NARROWCAST_FN nc_type nc_type_u32(void) { nc_type type = {0x0u, 0xffffffffu, 0xffffffffu, 0x0u, 32, 0, 0, 0, 1, 0, 0, 0}; return type; }
#define NARROWCAST_NC_U32 nc_type_u32()
NARROWCAST_FN nc_type nc_type_i32(void) { nc_type type = {0x80000000u, 0x7fffffffu, 0x7fffffffu, 0x0u, 32, 0, 0, 0, 1, 0, 0, 0}; return type; }
#define NARROWCAST_NC_I32 nc_type_i32()
NARROWCAST_FN nc_type nc_type_u64(void) { nc_type type = {0x0u, 0xffffffffffffffffu, 0xffffffffffffffffu, 0x0u, 64, 0, 0, 0, 1, 0, 0, 0}; return type; }
#define NARROWCAST_NC_U64 nc_type_u64()
NARROWCAST_FN nc_type nc_type_i64(void) { nc_type type = {0x8000000000000000u, 0x7fffffffffffffffu, 0x7fffffffffffffffu, 0x0u, 64, 0, 0, 0, 1, 0, 0, 0}; return type; }
#define NARROWCAST_NC_I64 nc_type_i64()

enum { NARROWCAST_NC_NEAREST_EVEN, NARROWCAST_NC_NEAREST_AWAY, NARROWCAST_NC_TOWARD_ZERO, NARROWCAST_NC_UP, NARROWCAST_NC_DOWN, NARROWCAST_NC_ODD, NARROWCAST_NC_STOCHASTIC };

enum { NARROWCAST_NC_STANDARD, NARROWCAST_NC_SATURATE, NARROWCAST_NC_WRAP };

#define NARROWCAST_NC_LN_2_Q50 ((nc_u64)0x2c5c85fdf473e)
#define NARROWCAST_NC_LOG2_E_Q50 ((nc_u64)0x5c551d94ae0c0)
#define NARROWCAST_NC_NOISE_STEP 0x9e3779b9u
#define NARROWCAST_NC_NOISE_MULTIPLIER_0 0x7feb352du
#define NARROWCAST_NC_NOISE_KEY_STEP_0 0x85ebca6bu
#define NARROWCAST_NC_NOISE_MULTIPLIER_1 0x846ca68bu
#define NARROWCAST_NC_NOISE_KEY_STEP_1 0xc2b2ae35u

// The key of stochastic rounding with this seed: the first output of SplitMix64.
NARROWCAST_FN nc_u64 nc_noise_key(nc_u64 seed) {
    nc_u64 key = seed + 0x9e3779b97f4a7c15;
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
    key = (key ^ key >> 27) * 0x94d049bb133111eb;
    return key ^ key >> 31;
}

// The random bits of elements 2 * pair (low half) and 2 * pair + 1 in a page of 2^32 pairs.
NARROWCAST_FN nc_u32 nc_noise_pair(nc_u64 key, nc_u32 page, nc_u32 pair) {
    nc_u32 hash = pair * NARROWCAST_NC_NOISE_STEP + ((nc_u32)key + page * NARROWCAST_NC_NOISE_KEY_STEP_0);
    hash = (hash ^ hash >> 16) * NARROWCAST_NC_NOISE_MULTIPLIER_0;
    hash ^= (nc_u32)(key >> 32) + page * NARROWCAST_NC_NOISE_KEY_STEP_1;
    hash = (hash ^ hash >> 15) * NARROWCAST_NC_NOISE_MULTIPLIER_1;
    return hash ^ hash >> 16;
}

// The 16 random bits of the element with this row-major index.
NARROWCAST_FN nc_u32 nc_noise(nc_u64 key, nc_u64 index) {
    nc_u32 hash = nc_noise_pair(key, (nc_u32)(index >> 33), (nc_u32)(index >> 1));
    return index & 1 ? hash >> 16 : hash & 0xffff;
}

// Exact numbers in 64-bit integers: the way between any two types.

enum { NARROWCAST_NC_FINITE, NARROWCAST_NC_INFINITE, NARROWCAST_NC_NAN };

// significand * 2^exponent. A NaN's significand is its payload, moved to the top.
typedef struct {
    nc_u64 significand;
    int exponent, kind, negative;
} nc_number;

NARROWCAST_FN nc_number nc_finite(bool negative, nc_u64 significand, int exponent) {
    nc_number x = {significand, exponent, NARROWCAST_NC_FINITE, negative};
    return x;
}

NARROWCAST_FN nc_number nc_infinity(bool negative) {
    nc_number x = {1, 0, NARROWCAST_NC_INFINITE, negative};
    return x;
}

NARROWCAST_FN nc_number nc_nan(bool negative, nc_u64 payload) {
    nc_number x = {payload, 0, NARROWCAST_NC_NAN, negative};
    return x;
}

NARROWCAST_FN bool nc_isnan(nc_type type, nc_u64 code) {
    if (!type.has_nan) return false;
    if (!type.has_negative_zero) {
        return (code & (type.sign_mask | type.magnitude_mask)) == type.nan_code;
    }
    return (code & type.magnitude_mask) > type.max_code + type.has_infinity;
}

NARROWCAST_FN nc_number nc_decode(nc_type type, nc_u64 code) {
    bool negative = (code & type.sign_mask) != 0;
    nc_u64 magnitude = code & type.magnitude_mask;
    if (!type.is_float) {
        return nc_finite(negative, negative ? type.sign_mask - magnitude : magnitude, 0);
    }
    nc_u64 leading = (nc_u64)1 << type.fraction_bits;
    nc_u64 fraction = magnitude & (leading - 1);
    if (nc_isnan(type, code)) {
        nc_u64 payload = type.has_infinity ? fraction << (64 - type.fraction_bits) : 0;
        return nc_nan(negative && type.has_negative_zero, payload);
    }
    if (magnitude > type.max_code) return nc_infinity(negative);
    int field = (int)(magnitude >> type.fraction_bits);
    int exponent = nc_max(field, type.has_zero) - type.bias - type.fraction_bits;
    return nc_finite(negative, field < type.has_zero ? fraction : fraction | leading, exponent);
}

// What a mode adds to the dropped bits, so that their carry rounds the magnitude up, in units of
// 2^-32 of the last kept bit. Only the lowest bit of `kept` counts.
NARROWCAST_FN nc_u32 nc_bias(int rounding, bool negative, nc_u32 kept, nc_u32 noise) {
    switch (rounding) {
    case NARROWCAST_NC_NEAREST_EVEN: return 0x7fffffffu + (kept & 1);
    case NARROWCAST_NC_NEAREST_AWAY: return 0x80000000u;
    case NARROWCAST_NC_UP: return negative ? 0 : ~0u;
    case NARROWCAST_NC_DOWN: return negative ? ~0u : 0;
    case NARROWCAST_NC_ODD: return (kept & 1) - 1;
    case NARROWCAST_NC_STOCHASTIC: return noise << 16;
    default: return 0;
    }
}

// base + magnitude / 2^shift, rounded, for any shift above 0.
NARROWCAST_FN nc_u64 nc_round(nc_u64 base, nc_u64 magnitude, int shift, bool negative, int rounding,
                      nc_u32 noise) {
    nc_u64 kept = base + (shift < 64 ? magnitude >> shift : 0);
    // Far below a half, only the leading bits and whether there are any others matter.
    nc_u64 dropped = shift <= 64 ? magnitude << (64 - shift)
                                 : magnitude >> nc_min(shift - 64, 63) | (magnitude != 0);
    nc_u32 fraction = (nc_u32)(dropped >> 32) | ((nc_u32)dropped != 0);
    return kept + (fraction > ~nc_bias(rounding, negative, (nc_u32)kept, noise));
}

// The magnitude code of whatever lies beyond a float type's range.
NARROWCAST_FN nc_u64 nc_limit(nc_type type, bool negative, bool finite, int rounding, int overflow) {
    bool inward = rounding == NARROWCAST_NC_TOWARD_ZERO || rounding == NARROWCAST_NC_ODD ||
                  (rounding == NARROWCAST_NC_UP && negative) || (rounding == NARROWCAST_NC_DOWN && !negative);
    bool stops = !type.has_nan || overflow == NARROWCAST_NC_SATURATE || (finite && inward);
    return stops ? type.max_code : type.max_code + 1;
}

// An integer type's code for a sign and a magnitude; `huge` if that has more than 64 bits.
NARROWCAST_FN nc_u64 nc_fit(nc_type type, bool negative, nc_u64 magnitude, bool huge, bool wrap) {
    nc_u64 limit = negative ? type.sign_mask : type.max_code;
    if (!wrap && (huge || magnitude > limit)) magnitude = limit;
    return (negative ? 0 - magnitude : magnitude) & (type.sign_mask | type.magnitude_mask);
}

NARROWCAST_FN nc_u64 nc_encode_integer(nc_type type, nc_number x, int rounding, int overflow,
                               nc_u32 noise) {
    if (x.kind == NARROWCAST_NC_NAN) return 0;
    bool finite = x.kind == NARROWCAST_NC_FINITE;
    nc_u64 magnitude = 0;
    if (x.exponent < 0) {
        magnitude = nc_round(0, x.significand, -x.exponent, x.negative, rounding, noise);
    } else if (x.exponent < 64) {
        magnitude = x.significand << x.exponent;
    }
    bool huge = x.exponent > 0 && x.significand && x.exponent > nc_leading_zeros(x.significand);
    return nc_fit(type, x.negative, magnitude, huge || !finite, finite && overflow == NARROWCAST_NC_WRAP);
}

NARROWCAST_FN nc_u64 nc_encode_float(nc_type type, nc_number x, int rounding, int overflow, nc_u32 noise) {
    nc_u64 sign = x.negative ? type.sign_mask : 0;
    if (x.kind == NARROWCAST_NC_NAN) {
        nc_u64 payload = type.has_infinity ? x.significand >> (64 - type.fraction_bits) : 0;
        return type.has_nan ? type.nan_code | sign | payload : 0;
    }
    if (x.significand == 0) return type.has_negative_zero ? sign : 0;
    if (x.negative && !type.sign_mask) return type.nan_code;

    // Without a fraction no significand is even, and ties go up.
    if (type.fraction_bits == 0 && rounding == NARROWCAST_NC_NEAREST_EVEN) rounding = NARROWCAST_NC_NEAREST_AWAY;
    // Below the normal range the exponent stops falling and the shift grows instead.
    int zeros = nc_leading_zeros(x.significand);
    int above_lowest = x.exponent + 63 - zeros + type.bias - type.has_zero;
    int shift = 63 - type.fraction_bits + nc_max(-above_lowest, 0);
    // The leading bit lands in the exponent field and adds the 1 that `base` lacks.
    nc_u64 base = ((nc_u64)nc_max(above_lowest, 0) << type.fraction_bits) - !type.has_zero;
    nc_u64 code = nc_round(base, x.significand << zeros, shift, x.negative, rounding, noise);
    if (!type.has_zero && above_lowest < 0) code = 0;

    bool finite = x.kind == NARROWCAST_NC_FINITE;
    nc_u64 limit = nc_limit(type, x.negative, finite, rounding, overflow);
    if (!finite || code > limit) code = limit;
    return code || type.has_negative_zero ? code | sign : 0;
}

NARROWCAST_FN nc_u64 nc_encode(nc_type type, nc_number x, int rounding, int overflow, nc_u32 noise) {
    return type.is_float ? nc_encode_float(type, x, rounding, overflow, noise)
                         : nc_encode_integer(type, x, rounding, overflow, noise);
}

// Conversions. Where f32 holds the source exactly, 32-bit shortcuts replace the exact numbers.
// Their float arithmetic gives the same bits with or without contraction and subnormals.

#define NARROWCAST_NC_F32_FRACTION (NARROWCAST_NC_F32.fraction_bits)
#define NARROWCAST_NC_F32_MAGNITUDE ((nc_u32)NARROWCAST_NC_F32.magnitude_mask)
#define NARROWCAST_NC_F32_INFINITY ((nc_u32)NARROWCAST_NC_F32.max_code + 1)
#define NARROWCAST_NC_F32_NAN ((nc_u32)NARROWCAST_NC_F32.nan_code)

NARROWCAST_FN bool nc_fits_float(nc_type type) {
    return type.bits <= (type.is_float ? 32 : 16);
}

// The value of an integer of at most 16 bits.
NARROWCAST_FN int nc_integer(nc_type type, nc_u32 code) {
    return (int)((code & (nc_u32)type.magnitude_mask) - (code & (nc_u32)type.sign_mask));
}

// nc_to_float for a value that goes on to be rounded, which is when a NaN becomes quiet.
NARROWCAST_FN float nc_widen(nc_type type, nc_u32 code) {
    if (!type.is_float) return (float)nc_integer(type, code);
    nc_u32 magnitude = code & (nc_u32)type.magnitude_mask;
    nc_u32 sign = code & (nc_u32)type.sign_mask;
    nc_u32 shifted = magnitude << (NARROWCAST_NC_F32_FRACTION - type.fraction_bits);
    nc_u32 rebias = (nc_u32)(NARROWCAST_NC_F32.bias - type.bias) << NARROWCAST_NC_F32_FRACTION;
    if (type.has_zero && !rebias) return nc_float(code << (32 - type.bits));
    nc_u32 unit = 1u << NARROWCAST_NC_F32_FRACTION;
    nc_u32 bits = shifted + rebias;
    if (!type.has_zero) {
        bits = nc_max(bits, unit / 2);
    } else {
        // A subnormal read as normal, n, is worth 2n less the smallest normal, which is below n
        // for subnormals alone.
        bits = nc_min(bits, nc_bits(nc_float(bits + unit) - nc_float(rebias + unit)));
        if (type.has_infinity && magnitude > type.max_code) bits = shifted | NARROWCAST_NC_F32_INFINITY;
    }
    if (!type.has_infinity && nc_isnan(type, code)) {
        if (!type.has_negative_zero) return nc_float(NARROWCAST_NC_F32_NAN);
        bits = NARROWCAST_NC_F32_NAN;
    }
    return nc_float(sign ? bits | ~NARROWCAST_NC_F32_MAGNITUDE : bits);
}

// The exact value of a code: of a float of at most 32 bits, or an integer of at most 16.
NARROWCAST_FN float nc_to_float(nc_type type, nc_u32 code) {
    nc_u32 bits = nc_bits(nc_widen(type, code));
    return nc_float(nc_isnan(type, code) ? bits | NARROWCAST_NC_F32_NAN : bits);
}

// The magnitude code of an f32 magnitude that is not beyond the type's limit.
NARROWCAST_FN nc_u32 nc_narrow_magnitude(nc_type type, nc_u32 magnitude, bool negative, int rounding,
                                 nc_u32 noise) {
    int shift = NARROWCAST_NC_F32_FRACTION - type.fraction_bits;
    if (shift == 0) return magnitude;
    int field = (int)(magnitude >> NARROWCAST_NC_F32_FRACTION);
    int lowest = NARROWCAST_NC_F32.bias - type.bias + 1;
    if (lowest > 1 && rounding == NARROWCAST_NC_NEAREST_EVEN) {
        // Adding a power of two whose last bit is worth the result's makes the adder round.
        field = nc_max(field, lowest);
        nc_u32 power = (nc_u32)(field + shift) << NARROWCAST_NC_F32_FRACTION;
        nc_u32 steps = nc_bits(nc_float(magnitude) + nc_float(power)) - power;
        return steps + ((nc_u32)(field - lowest) << type.fraction_bits);
    }
    // Stochastic rounding keeps 16 of the dropped bits, and f16 drops fewer.
    int padding = nc_max(16 - shift, 0);
    // Zero and f32's subnormals lie so far below a narrower range that a false leading bit changes
    // nothing, except in the modes that round everything but zero outward.
    bool outward = rounding == NARROWCAST_NC_UP || rounding == NARROWCAST_NC_DOWN || rounding == NARROWCAST_NC_ODD;
    field = nc_min(outward || lowest == 1 ? nc_max(field, 1) : field, lowest);
    magnitude -= (nc_u32)(field - 1) << NARROWCAST_NC_F32_FRACTION;
    shift += lowest - field;
    if (rounding == NARROWCAST_NC_STOCHASTIC) {
        return ((magnitude << padding >> nc_min(shift + padding - 16, 31)) + noise) >> 16;
    }
    shift = nc_min(shift, 31);
    nc_u32 kept = magnitude >> shift;
    if (rounding == NARROWCAST_NC_ODD) return kept | (kept << shift != magnitude);
    return (magnitude + (nc_bias(rounding, negative, kept, 0) >> (32 - shift))) >> shift;
}

// From f32's bits to a float type of at most 32 bits that has a zero.
NARROWCAST_FN nc_u32 nc_narrow(nc_type type, nc_u32 bits, int rounding, int overflow, nc_u32 noise) {
    bool negative = (int)bits < 0;
    nc_u32 magnitude = bits & NARROWCAST_NC_F32_MAGNITUDE;
    nc_u32 sign = negative ? (nc_u32)type.sign_mask : 0;
    int dropped = NARROWCAST_NC_F32_FRACTION - type.fraction_bits;

    // The limit is a code, so clamping to its value first gives what clamping last would.
    bool finite = magnitude < NARROWCAST_NC_F32_INFINITY;
    nc_u32 limit = (nc_u32)nc_limit(type, negative, finite, rounding, overflow);
    nc_u32 highest = (limit << dropped) + ((nc_u32)(NARROWCAST_NC_F32.bias - type.bias) << NARROWCAST_NC_F32_FRACTION);
    nc_u32 code = nc_narrow_magnitude(type, nc_min(magnitude, highest), negative, rounding, noise);

    bool nan = magnitude > NARROWCAST_NC_F32_INFINITY;
    nc_u32 payload = type.has_infinity ? magnitude >> dropped & (nc_u32)type.magnitude_mask : 0;
    if (nan) code = (nc_u32)type.nan_code | payload;
    bool is_unsigned = (nan && !type.has_nan) || (code == 0 && !type.has_negative_zero);
    return is_unsigned ? 0 : code | sign;
}

// An integer type's code for a magnitude with 32 bits on either side of the point.
NARROWCAST_FN nc_u32 nc_round_fixed(nc_type type, bool negative, nc_u64 fixed, int rounding, int overflow,
                            nc_u32 noise) {
    nc_u64 rounded = (fixed + nc_bias(rounding, negative, (nc_u32)(fixed >> 32), noise)) >> 32;
    return (nc_u32)nc_fit(type, negative, rounded, false, overflow == NARROWCAST_NC_WRAP);
}

// From f32's bits to an integer type of at most 16 bits, saturating.
NARROWCAST_FN nc_u32 nc_narrow_to_integer(nc_type type, nc_u32 bits, int rounding, nc_u32 noise) {
    nc_u32 magnitude = bits & NARROWCAST_NC_F32_MAGNITUDE;
    if (magnitude > NARROWCAST_NC_F32_INFINITY || magnitude == 0) return 0;
    nc_u32 unit = 1u << NARROWCAST_NC_F32_FRACTION;
    // Every value from 2^17 on saturates, so the exponent can stop there.
    int below_top = nc_max(NARROWCAST_NC_F32.bias + 17 - (int)(magnitude >> NARROWCAST_NC_F32_FRACTION), 0);
    int room = 32 + 17 - NARROWCAST_NC_F32_FRACTION;
    nc_u64 fixed = (nc_u64)((magnitude & (unit - 1)) | unit) << room >> nc_min(below_top, 63);
    fixed |= below_top > room;
    return nc_round_fixed(type, (int)bits < 0, fixed, rounding, NARROWCAST_NC_SATURATE, noise);
}

// The code of x in any type, rounded once. `noise` counts under NARROWCAST_NC_STOCHASTIC alone.
NARROWCAST_FN nc_u64 nc_from_float(nc_type type, float x, int rounding, int overflow, nc_u32 noise) {
    if (nc_fits_float(type) && type.is_float && type.has_zero) {
        return nc_narrow(type, nc_bits(x), rounding, overflow, noise);
    }
    if (nc_fits_float(type) && !type.is_float && overflow != NARROWCAST_NC_WRAP) {
        return nc_narrow_to_integer(type, nc_bits(x), rounding, noise);
    }
    return nc_encode(type, nc_decode(NARROWCAST_NC_F32, nc_bits(x)), rounding, overflow, noise);
}

// A code of any type as one of any other, rounded once.
NARROWCAST_FN nc_u64 nc_cast(nc_type from, nc_type to, nc_u64 code, int rounding, int overflow,
                     nc_u32 noise) {
    if (nc_fits_float(from) && nc_fits_float(to) && (from.is_float || to.is_float)) {
        return nc_from_float(to, nc_widen(from, (nc_u32)code), rounding, overflow, noise);
    }
    return nc_encode(to, nc_decode(from, code), rounding, overflow, noise);
}

// The bf16 made by dropping the low 16 bits. A NaN whose payload lies there becomes infinity.
NARROWCAST_FN nc_u32 nc_truncate_to_bf16(float x) {
    return nc_bits(x) >> 16;
}

// Math on the codes of bf16 and f16, correctly rounded to nearest-even. The sums are in fixed
// point, to about 30 bits, so no compiler option changes them; a test of every input shows that
// this is enough. "Qn" marks a value times 2^n.

#define NARROWCAST_NC_ONE_Q32 ((nc_u64)1 << 32)
// The significands of bf16 and f16 are moved up to this bit.
#define NARROWCAST_NC_TOP_BIT (NARROWCAST_NC_F16.fraction_bits)

// The magnitude of a code of any float type.
NARROWCAST_FN nc_u64 nc_abs(nc_type type, nc_u64 code) {
    bool sign_is_nan = !type.has_negative_zero && nc_isnan(type, code);
    return sign_is_nan ? type.nan_code : code & type.magnitude_mask;
}

NARROWCAST_FN nc_number nc_math_argument(nc_type type, nc_u32 code) {
    nc_number x = nc_decode(type, code);
    if (x.kind != NARROWCAST_NC_FINITE || x.significand == 0) return x;
    int gap = nc_leading_zeros(x.significand) - (63 - NARROWCAST_NC_TOP_BIT);
    return nc_finite(x.negative, x.significand << gap, x.exponent - gap);
}

NARROWCAST_FN nc_u32 nc_math_result(nc_type type, nc_number x) {
    return (nc_u32)nc_encode_float(type, x, NARROWCAST_NC_NEAREST_EVEN, NARROWCAST_NC_STANDARD, 0);
}

NARROWCAST_FN nc_u32 nc_sqrt(nc_type type, nc_u32 code) {
    nc_number x = nc_math_argument(type, code);
    if (x.kind == NARROWCAST_NC_NAN || (x.negative && x.significand)) return (nc_u32)type.nan_code;
    if (x.kind == NARROWCAST_NC_INFINITE || x.significand == 0) return code;
    int shift = 16 + (x.exponent & 1);
    nc_u32 square = (nc_u32)x.significand << shift;
    // The device's root need not be correctly rounded, but is less than 1 off.
    nc_u32 root = (nc_u32)nc_rough_sqrt((float)square);
    root -= root * root > square;
    root += (root + 1) * (root + 1) <= square;
    nc_u32 with_sticky_bit = 2 * root + (root * root != square);
    return nc_math_result(type, nc_finite(false, with_sticky_bit, (x.exponent - shift) / 2 - 1));
}

// 2^(x * factor), with a significand in Q32. x is not NaN.
NARROWCAST_FN nc_number nc_power_of_two(nc_number x, nc_u64 factor_q50) {
    // From 256 on, every result is out of range.
    int exponent = x.kind == NARROWCAST_NC_INFINITE ? 8 : nc_min(x.exponent, 8 - NARROWCAST_NC_TOP_BIT);
    nc_i64 power_q32 = (nc_i64)(x.significand * factor_q50 >> nc_min(50 - 32 - exponent, 63));
    if (x.negative) power_q32 = -power_q32;

    // e^y = 1 + y * (1 + y / 2! + y^2 / 3! + ...)
    nc_u32 y_q32 = (nc_u32)(((nc_u32)power_q32 * (NARROWCAST_NC_LN_2_Q50 >> 18) + NARROWCAST_NC_ONE_Q32 / 2) >> 32);
    nc_u32 sum_q31 = 0, factorial = 479001600;
    for (int k = 12; k > 0; k--) {
        sum_q31 = (0x80000000u + factorial / 2) / factorial + nc_multiply_high(y_q32, sum_q31);
        factorial /= k;
    }
    nc_u64 significand = NARROWCAST_NC_ONE_Q32 + ((nc_u64)y_q32 * sum_q31 >> 31);
    return nc_finite(false, significand, (int)(power_q32 >> 32) - 32);
}

NARROWCAST_FN nc_u32 nc_exponential(nc_type type, nc_u32 code, nc_u64 log2_of_base_q50) {
    nc_number x = nc_math_argument(type, code);
    if (x.kind == NARROWCAST_NC_NAN) return (nc_u32)type.nan_code;
    return nc_math_result(type, nc_power_of_two(x, log2_of_base_q50));
}

NARROWCAST_FN nc_u32 nc_exp(nc_type type, nc_u32 code) {
    return nc_exponential(type, code, NARROWCAST_NC_LOG2_E_Q50);
}

NARROWCAST_FN nc_u32 nc_exp2(nc_type type, nc_u32 code) {
    return nc_exponential(type, code, (nc_u64)1 << 50);
}

NARROWCAST_FN nc_u32 nc_tanh(nc_type type, nc_u32 code) {
    nc_number x = nc_math_argument(type, code);
    if (x.kind == NARROWCAST_NC_NAN) return (nc_u32)type.nan_code;
    // Below 2^-6, x^3 / 3 is less than half of x's last bit.
    if (x.kind == NARROWCAST_NC_FINITE && x.exponent + NARROWCAST_NC_TOP_BIT < -6) return code;
    bool negative = x.negative;
    x.negative = true;
    nc_number decay = nc_power_of_two(x, 2 * NARROWCAST_NC_LOG2_E_Q50);
    nc_u64 decay_q32 = decay.significand >> nc_min(-32 - decay.exponent, 63);
    nc_u64 ratio_q31 = ((NARROWCAST_NC_ONE_Q32 - decay_q32) << 31) / (NARROWCAST_NC_ONE_Q32 + decay_q32);
    return nc_math_result(type, nc_finite(negative, ratio_q31, -31));
}

// The logarithm to the base in which those of 2 and e are as given.
NARROWCAST_FN nc_u32 nc_logarithm(nc_type type, nc_u32 code, nc_u64 of_two_q50, nc_u64 of_e_q50) {
    nc_number x = nc_math_argument(type, code);
    if (x.kind == NARROWCAST_NC_NAN || (x.negative && x.significand)) return (nc_u32)type.nan_code;
    if (x.kind == NARROWCAST_NC_INFINITE) return code;
    if (x.significand == 0) return nc_math_result(type, nc_infinity(true));

    // x = (1 + u) * 2^twos, with 1 + u between the square roots of 1/2 and 2.
    nc_u32 significand = (nc_u32)x.significand;
    bool halved = significand * significand > 2u << 2 * NARROWCAST_NC_TOP_BIT;
    int twos = x.exponent + NARROWCAST_NC_TOP_BIT + halved;
    int u_q11 = (int)(significand << (11 - NARROWCAST_NC_TOP_BIT - halved)) - (1 << 11);
    nc_u32 size_q32 = (nc_u32)nc_max(u_q11, -u_q11) << 21;

    // ln(1 + u) = u * (1 - u / 2 + u^2 / 3 - ...)
    nc_u32 sum_q31 = 0;
    for (int k = 22; k > 0; k--) {
        nc_u32 rest = nc_multiply_high(size_q32, sum_q31);
        sum_q31 = 0x80000000u / k + (u_q11 < 0 ? rest : 0 - rest);
    }
    nc_i64 slope_q39 = (nc_i64)(sum_q31 * (of_e_q50 >> 19) >> 23);
    nc_i64 sum_q50 = twos * (nc_i64)of_two_q50 + u_q11 * slope_q39;
    return nc_math_result(type, nc_finite(sum_q50 < 0, sum_q50 < 0 ? -sum_q50 : sum_q50, -50));
}

NARROWCAST_FN nc_u32 nc_log(nc_type type, nc_u32 code) {
    return nc_logarithm(type, code, NARROWCAST_NC_LN_2_Q50, (nc_u64)1 << 50);
}

NARROWCAST_FN nc_u32 nc_log2(nc_type type, nc_u32 code) {
    return nc_logarithm(type, code, (nc_u64)1 << 50, NARROWCAST_NC_LOG2_E_Q50);
}

// Arithmetic on exact numbers. Operands have at most 48 bits. A result that 64 bits cannot hold is
// rounded to odd, so that nc_encode still rounds it as it would the exact one.

// A target that wraps has at most 16 bits, so it does not see multiples of 2^20.
#define NARROWCAST_NC_WRAP_BITS 20

NARROWCAST_FN nc_number nc_exact(float x) {
    return nc_decode(NARROWCAST_NC_F32, nc_bits(x));
}

// Moves the leading bit up to the bit `top`. Zero gets an exponent below all others.
NARROWCAST_FN nc_number nc_normalized(nc_number x, int top) {
    if (x.significand == 0) return nc_finite(x.negative, 0, -10000);
    int shift = nc_leading_zeros(x.significand) - (63 - top);
    return nc_finite(x.negative, x.significand << shift, x.exponent - shift);
}

NARROWCAST_FN nc_number nc_product(nc_number a, nc_number b) {
    bool negative = a.negative != b.negative;
    nc_u64 significand = a.significand * b.significand;
    if (a.kind == NARROWCAST_NC_NAN || b.kind == NARROWCAST_NC_NAN) return nc_nan(false, 0);
    if (a.kind == NARROWCAST_NC_INFINITE || b.kind == NARROWCAST_NC_INFINITE) {
        return significand ? nc_infinity(negative) : nc_nan(false, 0);
    }
    return nc_finite(negative, significand, a.exponent + b.exponent);
}

// The bits of x below 2^NARROWCAST_NC_WRAP_BITS.
NARROWCAST_FN nc_number nc_wrapped(nc_number x) {
    int kept = nc_max(NARROWCAST_NC_WRAP_BITS - x.exponent, 0);
    nc_u64 mask = kept < 64 ? ((nc_u64)1 << kept) - 1 : ~(nc_u64)0;
    return nc_finite(x.negative, x.significand & mask, NARROWCAST_NC_WRAP_BITS - kept);
}

NARROWCAST_FN nc_number nc_sum(nc_number a, nc_number b, int rounding, bool wraps) {
    bool opposite = a.negative != b.negative;
    if (a.kind == NARROWCAST_NC_NAN || b.kind == NARROWCAST_NC_NAN) return nc_nan(false, 0);
    if (a.kind == NARROWCAST_NC_INFINITE) return b.kind == NARROWCAST_NC_INFINITE && opposite ? nc_nan(false, 0) : a;
    if (b.kind == NARROWCAST_NC_INFINITE) return b;

    nc_number large = nc_normalized(a, 62), small = nc_normalized(b, 62);
    if (large.exponent != small.exponent ? large.exponent < small.exponent
                                         : large.significand < small.significand) {
        nc_number swapped = large;
        large = small;
        small = swapped;
    }
    // From 2^44 on, 64 bits no longer reach far enough below the point. One high bit stands for
    // those that are dropped, and keeps the sum's sign.
    if (wraps && large.exponent + 62 >= 44) {
        large = nc_wrapped(large);
        large.significand |= (nc_u64)2 << (NARROWCAST_NC_WRAP_BITS - large.exponent);
        large = nc_normalized(large, 62);
        small = nc_normalized(nc_wrapped(small), 62);
    }
    int gap = nc_min(large.exponent - small.exponent, 63);
    nc_u64 aligned = small.significand >> gap;
    aligned |= aligned << gap != small.significand;
    nc_u64 sum = opposite ? large.significand - aligned : large.significand + aligned;
    bool negative = opposite && sum == 0 ? rounding == NARROWCAST_NC_DOWN : large.negative != 0;
    return nc_finite(negative, sum, large.exponent);
}

// b has at most 24 bits, and so has a if the target wraps.
NARROWCAST_FN nc_number nc_quotient(nc_number a, nc_number b, bool wraps) {
    bool negative = a.negative != b.negative;
    if (a.kind == NARROWCAST_NC_NAN || b.kind == NARROWCAST_NC_NAN) return nc_nan(false, 0);
    if (b.kind == NARROWCAST_NC_INFINITE) {
        return a.kind == NARROWCAST_NC_INFINITE ? nc_nan(false, 0) : nc_finite(negative, 0, 0);
    }
    if (a.significand == 0) return b.significand ? nc_finite(negative, 0, 0) : nc_nan(false, 0);
    if (a.kind == NARROWCAST_NC_INFINITE || b.significand == 0) return nc_infinity(negative);

    b = nc_normalized(b, 23);
    while (wraps && a.exponent > b.exponent + NARROWCAST_NC_WRAP_BITS) {
        int step = nc_min(a.exponent - b.exponent - NARROWCAST_NC_WRAP_BITS, 32);
        a.significand = (a.significand << step) % b.significand + b.significand;
        a.exponent -= step;
    }
    // Two steps of long division give 40 and 22 bits.
    a = nc_normalized(a, 63);
    nc_u64 high = a.significand / b.significand;
    nc_u64 rest = (a.significand - high * b.significand) << 22;
    nc_u64 low = rest / b.significand;
    nc_u64 odd = high << 22 | low | (low * b.significand != rest);
    return nc_finite(negative, odd, a.exponent - b.exponent - 22);
}
#undef NARROWCAST_NC_F64
#undef NARROWCAST_NC_F32
#undef NARROWCAST_NC_F16
#undef NARROWCAST_NC_BF16
#undef NARROWCAST_NC_E4M3
#undef NARROWCAST_NC_E5M2
#undef NARROWCAST_NC_E4M3FNUZ
#undef NARROWCAST_NC_E5M2FNUZ
#undef NARROWCAST_NC_E2M3
#undef NARROWCAST_NC_E3M2
#undef NARROWCAST_NC_E2M1
#undef NARROWCAST_NC_E2M1_PACKED
#undef NARROWCAST_NC_E8M0
#undef NARROWCAST_NC_U8
#undef NARROWCAST_NC_I8
#undef NARROWCAST_NC_U16
#undef NARROWCAST_NC_I16
#undef NARROWCAST_NC_U32
#undef NARROWCAST_NC_I32
#undef NARROWCAST_NC_U64
#undef NARROWCAST_NC_I64
#undef NARROWCAST_NC_LN_2_Q50
#undef NARROWCAST_NC_LOG2_E_Q50
#undef NARROWCAST_NC_NOISE_STEP
#undef NARROWCAST_NC_NOISE_MULTIPLIER_0
#undef NARROWCAST_NC_NOISE_KEY_STEP_0
#undef NARROWCAST_NC_NOISE_MULTIPLIER_1
#undef NARROWCAST_NC_NOISE_KEY_STEP_1
#undef NARROWCAST_NC_F32_FRACTION
#undef NARROWCAST_NC_F32_MAGNITUDE
#undef NARROWCAST_NC_F32_INFINITY
#undef NARROWCAST_NC_F32_NAN
#undef NARROWCAST_NC_ONE_Q32
#undef NARROWCAST_NC_TOP_BIT
#undef NARROWCAST_NC_WRAP_BITS
