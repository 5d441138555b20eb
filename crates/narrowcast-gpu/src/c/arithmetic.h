// Arithmetic on operands that f32 holds. The device computes an f32 next to the result, and on
// which side the result lies. That settles all but extreme values, which take the exact numbers.

// Tests are joined with & and |, since branches would cost more than they save.

// `error` has the sign of the exact result less `value`. Neither counts unless it `is_known`.
typedef struct {
    float value, error;
    int is_known;
} nc_estimate;

NC_FN nc_estimate nc_estimated(float value, float error, bool is_known) {
    nc_estimate estimate = {value, error, is_known};
    return estimate;
}

// The error is -0, because a compiler may optimise away the addition of -0, but not of +0.
NC_FN nc_estimate nc_without_error(float value, bool is_known) {
    return nc_estimated(value, -0.0f, is_known);
}

NC_FN int nc_precision(nc_type type) {
    return type.is_float ? type.fraction_bits + 1 : type.bits;
}

// Whether the error of a product of this size, or a remainder beside it, is exactly an f32.
NC_FN bool nc_is_ordinary(float x) {
    return (nc_abs_float(x) >= nc_power(-100)) & (nc_abs_float(x) <= nc_power(100));
}

// Knuth's two-sum. The error is NaN if anything on the way is not finite.
NC_FN nc_estimate nc_estimate_sum(float x, float y) {
    float sum = x + y, part_of_y = sum - x;
    float error = (x - (sum - part_of_y)) + (y - part_of_y);
    return nc_estimated(sum, error, nc_abs_float(error) <= nc_power(127));
}

// With `is_short`, the operands have no more bits together than f32.
NC_FN nc_estimate nc_estimate_product(float x, float y, bool is_short) {
    float product = x * y;
    bool is_known = nc_is_ordinary(product) | ((product == 0) & ((x == 0) | (y == 0)));
    if (is_short) return nc_without_error(product, is_known);
    return nc_estimated(product, nc_fma(x, y, -product), is_known);
}

// x * y + z, with the error term of Boldo and Muller.
NC_FN nc_estimate nc_estimate_fused(float x, float y, float z, bool is_short) {
    nc_estimate product = nc_estimate_product(x, y, is_short);
    nc_estimate low = is_short ? nc_without_error(z, true) : nc_estimate_sum(z, product.error);
    nc_estimate high = nc_estimate_sum(product.value, low.value);
    bool is_known = product.is_known && low.is_known && high.is_known;
    if (is_short) return nc_estimated(high.value, high.error, is_known);
    float value = nc_fma(x, y, z), error = ((high.value - value) + high.error) + low.error;
    return nc_estimated(value, error, is_known && nc_abs_float(error) <= nc_power(127));
}

// What is left of the dividend, whose error is exact, after `quotient` times the divisor.
NC_FN float nc_remainder(nc_estimate dividend, float divisor, float quotient) {
    return nc_fma(-quotient, divisor, dividend.value) + dividend.error;
}

// The quotient of two magnitudes, from an inverse that may be a few bits off: devices need not
// divide correctly. A dividend with an error needs a divisor of at most 16 bits.
NC_FN nc_estimate nc_refine_quotient(nc_estimate dividend, float divisor, float inverse) {
    float rough = dividend.value * inverse;
    float value = nc_fma(nc_remainder(dividend, divisor, rough), inverse, rough);
    return nc_estimated(value, nc_remainder(dividend, divisor, value), true);
}

// The quotient of an exact dividend. With `nearest`, the value is correctly rounded.
NC_FN nc_estimate nc_estimate_quotient(nc_estimate signed_dividend, float y, bool nearest) {
    float x = signed_dividend.value, divisor = nc_abs_float(y);
    nc_estimate dividend = nc_without_error(nc_abs_float(x), true);
    nc_estimate quotient = nc_refine_quotient(dividend, divisor, nc_rough_inverse(divisor));
    if (nearest) {
        // The smaller remainder wins. No quotient of two f32 lies halfway between two others.
        float other = nc_float(nc_bits(quotient.value) + (quotient.error < 0 ? -1 : 1));
        float rest = nc_remainder(dividend, divisor, other);
        if (nc_abs_float(rest) < nc_abs_float(quotient.error)) quotient.value = other;
        quotient.error = 0;
    }
    nc_u32 sign = (nc_bits(x) ^ nc_bits(y)) & ~NC_F32_MAGNITUDE;
    bool is_known = signed_dividend.is_known & nc_is_ordinary(divisor) &
                    (nc_is_ordinary(quotient.value) | (x == 0));
    return nc_estimated(nc_float(nc_bits(quotient.value) ^ sign),
                        nc_float(nc_bits(quotient.error) ^ sign), is_known);
}

// The result rounded to odd. Stochastic rounding reads no sticky bit, and gets it truncated.
NC_FN float nc_roundable(nc_estimate estimate, int rounding) {
    nc_u32 bits = nc_bits(estimate.value);
    if (estimate.error == 0) return estimate.value;
    bits -= (bits ^ nc_bits(estimate.error)) >> 31;
    return nc_float(rounding == NC_STOCHASTIC ? bits : bits | 1);
}

// The processor's own result, with the one NaN that arithmetic gives.
NC_FN nc_estimate nc_as_computed(float value) {
    return nc_without_error(value == value ? value : nc_float(NC_F32_NAN), true);
}

// Whether f32 has enough bits below the output's to round an inexact estimate.
NC_FN bool nc_has_room(nc_spec spec) {
    int bits_below = spec.rounding == NC_STOCHASTIC ? 16 : 2;
    return nc_precision(spec.out) + bits_below <= nc_precision(NC_F32) && spec.overflow != NC_WRAP;
}

NC_FN bool nc_is_single(nc_spec spec) {
    return spec.rounding == NC_NEAREST_EVEN && spec.out.bits == 32;
}

// An estimate that is known only if nc_roundable gives a value that rounds as the result does.
NC_FN nc_estimate nc_estimate_result(nc_spec spec, float x, float y, float z) {
    bool nearest = spec.rounding == NC_NEAREST_EVEN, is_single = nc_is_single(spec);
    bool is_short = nc_precision(spec.a) + nc_precision(spec.b) <= nc_precision(NC_F32);
    nc_estimate result;
    if (spec.formula == NC_PRODUCT_IN_F32) return nc_as_computed(x * y * z);
    if (spec.formula == NC_SUM || spec.formula == NC_DIFFERENCE) {
        if (spec.formula == NC_DIFFERENCE) y = -y;
        // Within one type of at most 11 bits, rounding a sum to f32 first changes nothing.
        bool one_type = nc_is_same_float(spec.out, spec.a) && nc_is_same_float(spec.out, spec.b);
        if (is_single || (nearest && one_type)) return nc_as_computed(x + y);
        bool are_integers = !spec.a.is_float && !spec.b.is_float;
        result = are_integers ? nc_without_error(x + y, true) : nc_estimate_sum(x, y);
    } else if (spec.formula == NC_FUSED) {
        if (is_single) return nc_as_computed(nc_fma(x, y, z));
        result = nc_estimate_fused(x, y, z, is_short);
    } else if (spec.formula == NC_PRODUCT) {
        if (is_single) return nc_as_computed(x * y);
        result = nc_estimate_product(x, y, is_short);
    } else {
        bool scales = spec.formula == NC_SCALED_QUOTIENT;
        nc_estimate dividend = scales ? nc_estimate_product(x, y, true)
                                      : nc_without_error(x, nc_is_ordinary(x) | (x == 0));
        result = nc_estimate_quotient(dividend, scales ? z : y, is_single);
        if (scales && !is_short) result.is_known = false;
    }
    // The device's sums are rounded to nearest, which gives a zero another sign.
    bool is_doubtful_zero = spec.rounding == NC_DOWN && result.value == 0;
    result.is_known &= (nc_has_room(spec) || result.error == 0) && !is_doubtful_zero;
    return result;
}

NC_FN nc_u64 nc_compute_exactly(nc_spec spec, float x, float y, float z, nc_u32 noise) {
    int formula = spec.formula;
    bool wraps = spec.overflow == NC_WRAP;
    nc_number left = nc_exact(x), right = nc_exact(y);
    if (formula == NC_PRODUCT || formula == NC_FUSED || formula == NC_SCALED_QUOTIENT) {
        left = nc_product(left, right);
        right = nc_exact(z);
    }
    if (formula == NC_DIFFERENCE) right.negative = !right.negative;
    if (formula == NC_QUOTIENT || formula == NC_SCALED_QUOTIENT) {
        left = nc_quotient(left, right, wraps);
    } else if (formula != NC_PRODUCT) {
        left = nc_sum(left, right, spec.rounding, wraps);
    }
    return nc_encode(spec.out, left, spec.rounding, spec.overflow, noise);
}

NC_FN nc_u64 nc_round_estimate(nc_spec spec, nc_estimate estimate, nc_u32 noise) {
    float value = nc_roundable(estimate, spec.rounding);
    return nc_from_float(spec.out, value, spec.rounding, spec.overflow, noise);
}
