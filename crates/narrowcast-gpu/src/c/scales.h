// Quantization: the scale for a largest magnitude, and the element for a value. spec.a is the
// source's type. The global scale is called `overall`, since OpenCL reserves the other word.

// The same spec for other arithmetic, to nearest-even.
NC_FN nc_spec nc_subspec(nc_spec spec, int formula, nc_type out, int overflow) {
    spec.formula = formula;
    spec.out = out;
    spec.a = spec.scheme.element;
    spec.b = spec.scheme.scale;
    spec.rounding = NC_NEAREST_EVEN;
    spec.overflow = overflow;
    return spec;
}

// x / y as the nearest finite code of `type`.
NC_FN nc_u32 nc_divide(nc_spec spec, nc_type type, float x, float y) {
    spec = nc_subspec(spec, NC_QUOTIENT, type, NC_SATURATE);
    nc_estimate estimate = nc_estimate_result(spec, x, y, 0);
    return (nc_u32)(estimate.is_known ? nc_round_estimate(spec, estimate, 0)
                                      : nc_compute_exactly(spec, x, y, 0, 0));
}

// The scale of a tensor, a row or a tile. It is never zero.
NC_FN float nc_quotient_scale(nc_spec spec, float amax) {
    nc_u32 code = nc_divide(spec, spec.scheme.scale, amax, nc_largest(spec.scheme.element));
    return nc_widen(spec.scheme.scale, max(code, 1u));
}

// The bits of the global scale, which takes amax to the largest element times the largest scale.
NC_FN nc_u32 nc_global_scale(nc_spec spec, float amax) {
    float top = nc_largest(spec.scheme.element) * nc_largest(spec.scheme.scale);
    return amax == 0 ? nc_bits(1.0f) : nc_divide(spec, NC_F32, top, amax);
}

NC_FN bool nc_has_power_scales(nc_spec spec) {
    return !spec.scheme.scale.has_zero;
}

NC_FN bool nc_is_moderate(float x) {
    return x >= nc_power(-60) && x <= nc_power(60);
}

// A quotient of moderate numbers, as the sum of two floats.
typedef struct {
    float high, low, inverse;
} nc_ratio;

// `inverse` is that of the denominator, and may be a few bits off.
NC_FN nc_ratio nc_ratio_of(float numerator, float denominator, float inverse) {
    float high = numerator * inverse;
    nc_ratio ratio = {high, nc_fma(-high, denominator, numerator) * inverse, inverse};
    return ratio;
}

// The product's error is far below a last bit, so no float lies between it and the exact one.
NC_FN float nc_times(float magnitude, nc_ratio ratio) {
    return nc_fma(magnitude, ratio.high, magnitude * ratio.low);
}

// nc_roundable for such a product. The remainder's sign counts only where the product is a tie or
// a code, or on the finer grid of stochastic rounding. Times `inverse` it is about the error.
NC_FN float nc_roundable_product(float product, float remainder, float inverse, int rounding) {
#ifdef NC_NVIDIA_INSTRUCTIONS
    float nudge = inverse * nc_power(-8), below = __fmaf_rd(remainder, nudge, product);
    if (rounding == NC_STOCHASTIC) return below;
    return nc_float(nc_bits(below) | (nc_bits(__fmaf_ru(remainder, nudge, product)) & 1));
#else
    return nc_roundable(nc_estimated(product, remainder, true), rounding);
#endif
}

// What turns values into elements under one scale. Products with the global scale up to `bound`
// take the quick way. Where a scale is extreme, only zeros do.
typedef struct {
    float scale, overall, bound;
    nc_ratio ratio;
} nc_divisor;

NC_FN nc_divisor nc_divisor_of(nc_spec spec, float scale, float overall) {
    // The margin covers the rounding of both products.
    float decoded = nc_largest(spec.scheme.element) * scale * 1.001f;
    bool is_quick = nc_is_moderate(scale) && nc_is_moderate(overall) &&
                    decoded < nc_largest(spec.a) * overall;
    float inverse = nc_has_power_scales(spec) ? nc_float(2 * nc_bits(1.0f) - nc_bits(scale))
                                              : nc_rough_inverse(scale);
    nc_divisor divisor = {scale, overall, is_quick ? nc_power(64) : scale == scale ? 0.0f : -1.0f,
                          nc_ratio_of(overall, scale, is_quick ? inverse : 0)};
    return divisor;
}

NC_FN bool nc_is_quick(nc_divisor divisor, float magnitude) {
    return magnitude * divisor.overall <= divisor.bound;
}

// A float that rounds to the same element as x * overall / scale, if x nc_is_quick.
NC_FN float nc_scaled_down(nc_spec spec, nc_divisor divisor, float x) {
    float magnitude = nc_abs_float(x), scaled = x * divisor.ratio.inverse;
    if (!nc_has_power_scales(spec)) {
        float quotient = nc_times(magnitude, divisor.ratio);
        // Beside a global scale, a scale is so short that its product with a tie is exact.
        float remainder = spec.scheme.has_global_scale
                              ? nc_fma(magnitude, divisor.overall, -(quotient * divisor.scale))
                              : nc_fma(-quotient, divisor.scale, magnitude);
        scaled = nc_roundable_product(quotient, remainder, divisor.ratio.inverse, spec.rounding);
        // An integer element is symmetric, and its type is not.
        if (!spec.scheme.element.is_float) {
            scaled = nc_min_float(scaled, nc_largest(spec.scheme.element));
        }
        scaled = nc_with_sign(scaled, x);
    }
    // Underflow on the way matters only to the modes that round everything but zero outward.
    bool outward = spec.rounding == NC_UP || spec.rounding == NC_DOWN || spec.rounding == NC_ODD;
    return outward && scaled == 0 && x != 0 ? nc_float(nc_bits(scaled) | 1) : scaled;
}

// The element for any value and scale. It steps down while it would decode to infinity in the
// source's type.
NC_FN nc_u64 nc_element_exactly(nc_spec spec, float x, float overall, float scale, nc_u32 noise) {
    nc_type type = spec.scheme.element;
    nc_number value = nc_exact(x);
    if (scale != scale) return 0;
    if (value.kind != NC_FINITE) return type.nan_code | (value.negative ? type.sign_mask : 0);

    value = nc_quotient(nc_product(value, nc_exact(overall)), nc_exact(scale), false);
    nc_u64 code = nc_encode(type, value, spec.rounding, NC_SATURATE, noise);
    nc_u64 magnitude = type.is_float ? code & type.magnitude_mask
                                     : min(nc_decode(type, code).significand, type.max_code);
    for (; magnitude > 0; magnitude--) {
        nc_number scaled = nc_product(nc_decode(type, magnitude), nc_exact(scale));
        scaled = nc_quotient(scaled, nc_exact(overall), false);
        if (nc_encode_float(spec.a, scaled, NC_NEAREST_EVEN, NC_STANDARD, 0) <= spec.a.max_code) {
            break;
        }
    }
    if (type.is_float) return magnitude | (code & type.sign_mask);
    return nc_fit(type, value.negative, magnitude, false, false);
}

NC_RARE(nc_element_exactly)

// x * overall / scale, rounded once to an element.
NC_FN nc_u32 nc_element(nc_spec spec, nc_divisor divisor, float x, nc_u32 noise) {
    if (!nc_is_quick(divisor, nc_abs_float(x))) {
        return NC_RARELY(nc_element_exactly, spec, x, divisor.overall, divisor.scale, noise);
    }
    nc_type type = spec.scheme.element;
    nc_u32 bits = nc_bits(nc_scaled_down(spec, divisor, x));
    return type.is_float ? nc_narrow(type, bits, spec.rounding, NC_SATURATE, noise)
                         : nc_narrow_to_integer(type, bits, spec.rounding, noise);
}

// nc_estimate_result for element * scale / overall, which knows how short an element is.
NC_FN nc_estimate nc_estimate_decoded(nc_spec spec, float element, float scale, float overall) {
    float product = element * scale;
    // A product with a narrow scale is exact, and one for an f32 output is rounded just as that is.
    bool is_final = spec.formula == NC_PRODUCT && (spec.b.bits < 32 || nc_is_single(spec));
    if (is_final && nc_fits_float(spec.out)) return nc_without_error(product, product == product);
    if (!nc_has_room(spec)) return nc_estimate_result(spec, element, scale, overall);
    float magnitude = nc_abs_float(product), value;
    bool is_known;
    if (spec.formula == NC_PRODUCT) {
        float error = nc_fma(nc_abs_float(element), nc_abs_float(scale), -magnitude);
        value = nc_roundable_product(magnitude, error, 1.0f, spec.rounding);
        is_known = nc_is_moderate(nc_abs_float(scale)) || element == 0;
    } else {
        nc_ratio ratio = nc_ratio_of(nc_abs_float(scale), overall, nc_rough_inverse(overall));
        value = nc_times(nc_abs_float(element), ratio);
        float remainder = nc_fma(-value, overall, magnitude);
        value = nc_roundable_product(value, remainder, ratio.inverse, spec.rounding);
        is_known = nc_is_moderate(overall);
    }
    return nc_without_error(nc_with_sign(value, product), is_known && product == product);
}

NC_FN nc_spec nc_dequantizing(nc_spec spec) {
    int formula = spec.scheme.has_global_scale ? NC_SCALED_QUOTIENT : NC_PRODUCT;
    return nc_subspec(spec, formula, spec.out, NC_STANDARD);
}

NC_FN nc_u64 nc_dequantize_exactly(nc_spec spec, float element, float scale, float overall,
                                   nc_u32 noise) {
    return nc_compute_exactly(nc_dequantizing(spec), element, scale, overall, noise);
}

NC_RARE(nc_dequantize_exactly)

// What is stored for x: its element, or in a fake quantization the value that this stands for.
NC_FN nc_u64 nc_quantized(nc_spec spec, nc_divisor divisor, float x, nc_u32 noise) {
    nc_u32 code = nc_element(spec, divisor, x, noise);
    if (!spec.scheme.is_fake) return code;
    float element = nc_widen(spec.scheme.element, code);
    nc_estimate value =
        nc_estimate_decoded(nc_dequantizing(spec), element, divisor.scale, divisor.overall);
    if (value.is_known) return nc_round_estimate(nc_dequantizing(spec), value, 0);
    return NC_RARELY(nc_dequantize_exactly, spec, element, divisor.scale, divisor.overall, 0);
}
