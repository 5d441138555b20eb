// Math on the codes of bf16 and f16, correctly rounded to nearest-even. The sums are in fixed
// point, to about 30 bits, so no compiler option changes them; a test of every input shows that
// this is enough. "Qn" marks a value times 2^n.

#define NC_ONE_Q32 ((nc_u64)1 << 32)
// The significands of bf16 and f16 are moved up to this bit.
#define NC_TOP_BIT (NC_F16.fraction_bits)

// The magnitude of a code of any float type.
NC_FN nc_u64 nc_abs(nc_type type, nc_u64 code) {
    bool sign_is_nan = !type.has_negative_zero && nc_isnan(type, code);
    return sign_is_nan ? type.nan_code : code & type.magnitude_mask;
}

NC_FN nc_number nc_math_argument(nc_type type, nc_u32 code) {
    nc_number x = nc_decode(type, code);
    if (x.kind != NC_FINITE || x.significand == 0) return x;
    int gap = nc_leading_zeros(x.significand) - (63 - NC_TOP_BIT);
    return nc_finite(x.negative, x.significand << gap, x.exponent - gap);
}

NC_FN nc_u32 nc_math_result(nc_type type, nc_number x) {
    return (nc_u32)nc_encode_float(type, x, NC_NEAREST_EVEN, NC_STANDARD, 0);
}

NC_FN nc_u32 nc_sqrt(nc_type type, nc_u32 code) {
    nc_number x = nc_math_argument(type, code);
    if (x.kind == NC_NAN || (x.negative && x.significand)) return (nc_u32)type.nan_code;
    if (x.kind == NC_INFINITE || x.significand == 0) return code;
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
NC_FN nc_number nc_power_of_two(nc_number x, nc_u64 factor_q50) {
    // From 256 on, every result is out of range.
    int exponent = x.kind == NC_INFINITE ? 8 : min(x.exponent, 8 - NC_TOP_BIT);
    nc_i64 power_q32 = (nc_i64)(x.significand * factor_q50 >> min(50 - 32 - exponent, 63));
    if (x.negative) power_q32 = -power_q32;

    // e^y = 1 + y * (1 + y / 2! + y^2 / 3! + ...)
    nc_u32 y_q32 = (nc_u32)(((nc_u32)power_q32 * (NC_LN_2_Q50 >> 18) + NC_ONE_Q32 / 2) >> 32);
    nc_u32 sum_q31 = 0, factorial = 479001600;
#pragma unroll
    for (int k = 12; k > 0; k--) {
        sum_q31 = (0x80000000u + factorial / 2) / factorial + nc_multiply_high(y_q32, sum_q31);
        factorial /= k;
    }
    nc_u64 significand = NC_ONE_Q32 + ((nc_u64)y_q32 * sum_q31 >> 31);
    return nc_finite(false, significand, (int)(power_q32 >> 32) - 32);
}

NC_FN nc_u32 nc_exponential(nc_type type, nc_u32 code, nc_u64 log2_of_base_q50) {
    nc_number x = nc_math_argument(type, code);
    if (x.kind == NC_NAN) return (nc_u32)type.nan_code;
    return nc_math_result(type, nc_power_of_two(x, log2_of_base_q50));
}

NC_FN nc_u32 nc_exp(nc_type type, nc_u32 code) {
    return nc_exponential(type, code, NC_LOG2_E_Q50);
}

NC_FN nc_u32 nc_exp2(nc_type type, nc_u32 code) {
    return nc_exponential(type, code, (nc_u64)1 << 50);
}

NC_FN nc_u32 nc_tanh(nc_type type, nc_u32 code) {
    nc_number x = nc_math_argument(type, code);
    if (x.kind == NC_NAN) return (nc_u32)type.nan_code;
    // Below 2^-6, x^3 / 3 is less than half of x's last bit.
    if (x.kind == NC_FINITE && x.exponent + NC_TOP_BIT < -6) return code;
    bool negative = x.negative;
    x.negative = true;
    nc_number decay = nc_power_of_two(x, 2 * NC_LOG2_E_Q50);
    nc_u64 decay_q32 = decay.significand >> min(-32 - decay.exponent, 63);
    nc_u64 ratio_q31 = ((NC_ONE_Q32 - decay_q32) << 31) / (NC_ONE_Q32 + decay_q32);
    return nc_math_result(type, nc_finite(negative, ratio_q31, -31));
}

// The logarithm to the base in which those of 2 and e are as given.
NC_FN nc_u32 nc_logarithm(nc_type type, nc_u32 code, nc_u64 of_two_q50, nc_u64 of_e_q50) {
    nc_number x = nc_math_argument(type, code);
    if (x.kind == NC_NAN || (x.negative && x.significand)) return (nc_u32)type.nan_code;
    if (x.kind == NC_INFINITE) return code;
    if (x.significand == 0) return nc_math_result(type, nc_infinity(true));

    // x = (1 + u) * 2^twos, with 1 + u between the square roots of 1/2 and 2.
    nc_u32 significand = (nc_u32)x.significand;
    bool halved = significand * significand > 2u << 2 * NC_TOP_BIT;
    int twos = x.exponent + NC_TOP_BIT + halved;
    int u_q11 = (int)(significand << (11 - NC_TOP_BIT - halved)) - (1 << 11);
    nc_u32 size_q32 = (nc_u32)max(u_q11, -u_q11) << 21;

    // ln(1 + u) = u * (1 - u / 2 + u^2 / 3 - ...)
    nc_u32 sum_q31 = 0;
#pragma unroll
    for (int k = 22; k > 0; k--) {
        nc_u32 rest = nc_multiply_high(size_q32, sum_q31);
        sum_q31 = 0x80000000u / k + (u_q11 < 0 ? rest : 0 - rest);
    }
    nc_i64 slope_q39 = (nc_i64)(sum_q31 * (of_e_q50 >> 19) >> 23);
    nc_i64 sum_q50 = twos * (nc_i64)of_two_q50 + u_q11 * slope_q39;
    return nc_math_result(type, nc_finite(sum_q50 < 0, sum_q50 < 0 ? -sum_q50 : sum_q50, -50));
}

NC_FN nc_u32 nc_log(nc_type type, nc_u32 code) {
    return nc_logarithm(type, code, NC_LN_2_Q50, (nc_u64)1 << 50);
}

NC_FN nc_u32 nc_log2(nc_type type, nc_u32 code) {
    return nc_logarithm(type, code, (nc_u64)1 << 50, NC_LOG2_E_Q50);
}
