// Exact numbers in 64-bit integers: the way between any two types.

enum { NC_FINITE, NC_INFINITE, NC_NAN };

// significand * 2^exponent. A NaN's significand is its payload, moved to the top.
typedef struct {
    nc_u64 significand;
    int exponent, kind, negative;
} nc_number;

NC_FN nc_number nc_finite(bool negative, nc_u64 significand, int exponent) {
    nc_number x = {significand, exponent, NC_FINITE, negative};
    return x;
}

NC_FN nc_number nc_infinity(bool negative) {
    nc_number x = {1, 0, NC_INFINITE, negative};
    return x;
}

NC_FN nc_number nc_nan(bool negative, nc_u64 payload) {
    nc_number x = {payload, 0, NC_NAN, negative};
    return x;
}

NC_FN bool nc_isnan(nc_type type, nc_u64 code) {
    if (!type.has_nan) return false;
    if (!type.has_negative_zero) {
        return (code & (type.sign_mask | type.magnitude_mask)) == type.nan_code;
    }
    return (code & type.magnitude_mask) > type.max_code + type.has_infinity;
}

NC_FN nc_number nc_decode(nc_type type, nc_u64 code) {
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
    int exponent = max(field, type.has_zero) - type.bias - type.fraction_bits;
    return nc_finite(negative, field < type.has_zero ? fraction : fraction | leading, exponent);
}

// What a mode adds to the dropped bits, so that their carry rounds the magnitude up, in units of
// 2^-32 of the last kept bit. Only the lowest bit of `kept` counts.
NC_FN nc_u32 nc_bias(int rounding, bool negative, nc_u32 kept, nc_u32 noise) {
    switch (rounding) {
    case NC_NEAREST_EVEN: return 0x7fffffffu + (kept & 1);
    case NC_NEAREST_AWAY: return 0x80000000u;
    case NC_UP: return negative ? 0 : ~0u;
    case NC_DOWN: return negative ? ~0u : 0;
    case NC_ODD: return (kept & 1) - 1;
    case NC_STOCHASTIC: return noise << 16;
    default: return 0;
    }
}

// base + magnitude / 2^shift, rounded, for any shift above 0.
NC_FN nc_u64 nc_round(nc_u64 base, nc_u64 magnitude, int shift, bool negative, int rounding,
                      nc_u32 noise) {
    nc_u64 kept = base + (shift < 64 ? magnitude >> shift : 0);
    // Far below a half, only the leading bits and whether there are any others matter.
    nc_u64 dropped = shift <= 64 ? magnitude << (64 - shift)
                                 : magnitude >> min(shift - 64, 63) | (magnitude != 0);
    nc_u32 fraction = (nc_u32)(dropped >> 32) | ((nc_u32)dropped != 0);
    return kept + (fraction > ~nc_bias(rounding, negative, (nc_u32)kept, noise));
}

// The magnitude code of whatever lies beyond a float type's range.
NC_FN nc_u64 nc_limit(nc_type type, bool negative, bool finite, int rounding, int overflow) {
    bool inward = rounding == NC_TOWARD_ZERO || rounding == NC_ODD ||
                  (rounding == NC_UP && negative) || (rounding == NC_DOWN && !negative);
    bool stops = !type.has_nan || overflow == NC_SATURATE || (finite && inward);
    return stops ? type.max_code : type.max_code + 1;
}

// An integer type's code for a sign and a magnitude; `huge` if that has more than 64 bits.
NC_FN nc_u64 nc_fit(nc_type type, bool negative, nc_u64 magnitude, bool huge, bool wrap) {
    nc_u64 limit = negative ? type.sign_mask : type.max_code;
    if (!wrap && (huge || magnitude > limit)) magnitude = limit;
    return (negative ? 0 - magnitude : magnitude) & (type.sign_mask | type.magnitude_mask);
}

NC_FN nc_u64 nc_encode_integer(nc_type type, nc_number x, int rounding, int overflow,
                               nc_u32 noise) {
    if (x.kind == NC_NAN) return 0;
    bool finite = x.kind == NC_FINITE;
    nc_u64 magnitude = 0;
    if (x.exponent < 0) {
        magnitude = nc_round(0, x.significand, -x.exponent, x.negative, rounding, noise);
    } else if (x.exponent < 64) {
        magnitude = x.significand << x.exponent;
    }
    bool huge = x.exponent > 0 && x.significand && x.exponent > nc_leading_zeros(x.significand);
    return nc_fit(type, x.negative, magnitude, huge || !finite, finite && overflow == NC_WRAP);
}

NC_FN nc_u64 nc_encode_float(nc_type type, nc_number x, int rounding, int overflow, nc_u32 noise) {
    nc_u64 sign = x.negative ? type.sign_mask : 0;
    if (x.kind == NC_NAN) {
        nc_u64 payload = type.has_infinity ? x.significand >> (64 - type.fraction_bits) : 0;
        return type.has_nan ? type.nan_code | sign | payload : 0;
    }
    if (x.significand == 0) return type.has_negative_zero ? sign : 0;
    if (x.negative && !type.sign_mask) return type.nan_code;

    // Without a fraction no significand is even, and ties go up.
    if (type.fraction_bits == 0 && rounding == NC_NEAREST_EVEN) rounding = NC_NEAREST_AWAY;
    // Below the normal range the exponent stops falling and the shift grows instead.
    int zeros = nc_leading_zeros(x.significand);
    int above_lowest = x.exponent + 63 - zeros + type.bias - type.has_zero;
    int shift = 63 - type.fraction_bits + max(-above_lowest, 0);
    // The leading bit lands in the exponent field and adds the 1 that `base` lacks.
    nc_u64 base = ((nc_u64)max(above_lowest, 0) << type.fraction_bits) - !type.has_zero;
    nc_u64 code = nc_round(base, x.significand << zeros, shift, x.negative, rounding, noise);
    if (!type.has_zero && above_lowest < 0) code = 0;

    bool finite = x.kind == NC_FINITE;
    nc_u64 limit = nc_limit(type, x.negative, finite, rounding, overflow);
    if (!finite || code > limit) code = limit;
    return code || type.has_negative_zero ? code | sign : 0;
}

NC_FN nc_u64 nc_encode(nc_type type, nc_number x, int rounding, int overflow, nc_u32 noise) {
    return type.is_float ? nc_encode_float(type, x, rounding, overflow, noise)
                         : nc_encode_integer(type, x, rounding, overflow, noise);
}
