// What an element-wise kernel does to one element, for the operation that is defined. nc_operate
// takes any codes. If the spec nc_goes_through_floats, nc_operate_on_floats gives a float that
// nc_packs to the same code, or else clears `is_known`.

#if defined NC_ARITHMETIC || defined NC_DEQUANTIZE

NC_RARE(nc_compute_exactly)

NC_FN bool nc_is_integer_sum(nc_spec spec) {
    bool are_integers = !spec.a.is_float && !spec.b.is_float && !spec.out.is_float;
    return are_integers && (spec.formula == NC_SUM || spec.formula == NC_DIFFERENCE);
}

NC_FN bool nc_is_integer_product(nc_spec spec) {
    return spec.formula == NC_PRODUCT_IN_FIXED_POINT || spec.formula == NC_PRODUCT_OF_INTEGERS;
}

NC_FN bool nc_goes_through_floats(nc_spec spec) {
    bool is_mostly_known =
        nc_has_room(spec) || nc_is_single(spec) || spec.formula == NC_PRODUCT_IN_F32;
    return is_mostly_known && !nc_is_integer_sum(spec) && !nc_is_integer_product(spec);
}

NC_FN nc_estimate nc_estimate_operation(nc_spec spec, nc_values values, float x, float y, float z) {
#ifdef NC_DEQUANTIZE
    return nc_estimate_decoded(spec, x, y, z);
#else
    bool is_scaled = spec.formula == NC_PRODUCT_IN_F32;
    return nc_estimate_result(spec, x, y, is_scaled ? nc_float(values.scale_bits) : z);
#endif
}

NC_FN float nc_operate_on_floats(nc_spec spec, nc_values values, float x, float y, float z,
                                 bool *is_known) {
    nc_estimate estimate = nc_estimate_operation(spec, values, x, y, z);
    float value = nc_roundable(estimate, spec.rounding);
#ifdef NC_DEQUANTIZE
    *is_known &= estimate.is_known;
#else
    *is_known &= estimate.is_known & nc_packs(spec.out, value, spec.overflow);
#endif
    return value;
}

NC_FN nc_u64 nc_operate(nc_spec spec, nc_values values, nc_u64 a, nc_u64 b, nc_u64 c,
                        nc_u32 noise) {
    if (nc_is_integer_product(spec)) {
        nc_number product = nc_product(nc_decode(spec.a, a), nc_decode(spec.b, b));
        if (spec.formula == NC_PRODUCT_OF_INTEGERS) {
            product = nc_product(product, nc_decode(NC_F32, values.scale_bits));
            return nc_encode(spec.out, product, spec.rounding, spec.overflow, noise);
        }
        nc_u64 fixed = (nc_u32)product.significand * values.scale_q32;
        bool negative = product.negative != (int)(values.scale_bits >> 31);
        return nc_round_fixed(spec.out, negative, fixed, spec.rounding, spec.overflow, noise);
    }
    if (nc_is_integer_sum(spec)) {
        int left = nc_integer(spec.a, (nc_u32)a), right = nc_integer(spec.b, (nc_u32)b);
        int sum = spec.formula == NC_SUM ? left + right : left - right;
        return nc_fit(spec.out, sum < 0, (nc_u32)max(sum, -sum), false, spec.overflow == NC_WRAP);
    }
    float x = nc_widen(spec.a, (nc_u32)a), y = nc_widen(spec.b, (nc_u32)b);
    float z = nc_widen(spec.c, (nc_u32)c);
    nc_estimate estimate = nc_estimate_operation(spec, values, x, y, z);
    if (estimate.is_known) return nc_round_estimate(spec, estimate, noise);
    return NC_RARELY(nc_compute_exactly, spec, x, y, z, noise);
}

#else

NC_FN bool nc_goes_through_floats(nc_spec spec) {
#ifdef NC_CAST
    bool has_float = spec.a.is_float || spec.out.is_float;
    return has_float && nc_fits_float(spec.a) && nc_fits_float(spec.out);
#else
    return false;
#endif
}

NC_FN float nc_operate_on_floats(nc_spec spec, nc_values values, float x, float y, float z,
                                 bool *is_known) {
    *is_known &= nc_packs(spec.out, x, spec.overflow);
    return x;
}

NC_FN nc_u64 nc_operate(nc_spec spec, nc_values values, nc_u64 a, nc_u64 b, nc_u64 c,
                        nc_u32 noise) {
#if defined NC_CAST
    return nc_cast(spec.a, spec.out, a, spec.rounding, spec.overflow, noise);
#elif defined NC_TENSOR_SCALE
    float amax = nc_float((nc_u32)a);
    return spec.scheme.has_global_scale ? nc_global_scale(spec, amax)
                                        : nc_bits(nc_quotient_scale(spec, amax));
#elif defined NC_MATH
    switch (spec.function) {
    case NC_SQRT: return nc_sqrt(spec.a, (nc_u32)a);
    case NC_EXP: return nc_exp(spec.a, (nc_u32)a);
    case NC_EXP2: return nc_exp2(spec.a, (nc_u32)a);
    case NC_LOG: return nc_log(spec.a, (nc_u32)a);
    case NC_LOG2: return nc_log2(spec.a, (nc_u32)a);
    case NC_TANH: return nc_tanh(spec.a, (nc_u32)a);
    case NC_ABS: return nc_abs(spec.a, a);
    default: return nc_isnan(spec.a, a);
    }
#else
    return a;
#endif
}

#endif
