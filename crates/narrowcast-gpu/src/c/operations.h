// What an element-wise kernel does to one element, for the operation that is defined. nc_operate
// takes any codes. If the task nc_goes_through_floats, nc_operate_on_floats gives a float that
// nc_packs to the same code, or else clears `is_known`.

#if defined NC_ARITHMETIC || defined NC_DEQUANTIZE

NC_RARE(nc_compute_exactly)

NC_FN bool nc_is_integer_sum(nc_task task) {
    bool are_integers = !task.a.is_float && !task.b.is_float && !task.out.is_float;
    return are_integers && (task.formula == NC_SUM || task.formula == NC_DIFFERENCE);
}

NC_FN bool nc_is_integer_product(nc_task task) {
    return task.formula == NC_PRODUCT_IN_FIXED_POINT || task.formula == NC_PRODUCT_OF_INTEGERS;
}

NC_FN bool nc_goes_through_floats(nc_task task) {
    bool is_mostly_known =
        nc_has_room(task) || nc_is_single(task) || task.formula == NC_PRODUCT_IN_F32;
    return is_mostly_known && !nc_is_integer_sum(task) && !nc_is_integer_product(task);
}

NC_FN nc_estimate nc_estimate_operation(nc_task task, nc_values values, float x, float y, float z) {
#ifdef NC_DEQUANTIZE
    return nc_estimate_decoded(task, x, y, z);
#else
    bool is_scaled = task.formula == NC_PRODUCT_IN_F32;
    return nc_estimate_result(task, x, y, is_scaled ? nc_float(values.scale_bits) : z);
#endif
}

NC_FN float nc_operate_on_floats(nc_task task, nc_values values, float x, float y, float z,
                                 bool *is_known) {
    nc_estimate estimate = nc_estimate_operation(task, values, x, y, z);
    float value = nc_roundable(estimate, task.rounding);
#ifdef NC_DEQUANTIZE
    *is_known &= estimate.is_known;
#else
    *is_known &= estimate.is_known & nc_packs(task.out, value, task.overflow);
#endif
    return value;
}

NC_FN nc_u64 nc_operate(nc_task task, nc_values values, nc_u64 a, nc_u64 b, nc_u64 c,
                        nc_u32 noise) {
    if (nc_is_integer_product(task)) {
        nc_number product = nc_product(nc_decode(task.a, a), nc_decode(task.b, b));
        if (task.formula == NC_PRODUCT_OF_INTEGERS) {
            product = nc_product(product, nc_decode(NC_F32, values.scale_bits));
            return nc_encode(task.out, product, task.rounding, task.overflow, noise);
        }
        nc_u64 fixed = (nc_u32)product.significand * values.scale_q32;
        bool negative = product.negative != (int)(values.scale_bits >> 31);
        return nc_round_fixed(task.out, negative, fixed, task.rounding, task.overflow, noise);
    }
    if (nc_is_integer_sum(task)) {
        int left = nc_integer(task.a, (nc_u32)a), right = nc_integer(task.b, (nc_u32)b);
        int sum = task.formula == NC_SUM ? left + right : left - right;
        return nc_fit(task.out, sum < 0, (nc_u32)max(sum, -sum), false, task.overflow == NC_WRAP);
    }
    float x = nc_widen(task.a, (nc_u32)a), y = nc_widen(task.b, (nc_u32)b);
    float z = nc_widen(task.c, (nc_u32)c);
    nc_estimate estimate = nc_estimate_operation(task, values, x, y, z);
    if (estimate.is_known) return nc_round_estimate(task, estimate, noise);
    return NC_RARELY(nc_compute_exactly, task, x, y, z, noise);
}

#else

NC_FN bool nc_goes_through_floats(nc_task task) {
#ifdef NC_CAST
    bool has_float = task.a.is_float || task.out.is_float;
    return has_float && nc_fits_float(task.a) && nc_fits_float(task.out);
#else
    return false;
#endif
}

NC_FN float nc_operate_on_floats(nc_task task, nc_values values, float x, float y, float z,
                                 bool *is_known) {
    *is_known &= nc_packs(task.out, x, task.overflow);
    return x;
}

NC_FN nc_u64 nc_operate(nc_task task, nc_values values, nc_u64 a, nc_u64 b, nc_u64 c,
                        nc_u32 noise) {
#if defined NC_CAST
    return nc_cast(task.a, task.out, a, task.rounding, task.overflow, noise);
#elif defined NC_TENSOR_SCALE
    float amax = nc_float((nc_u32)a);
    return task.scheme.has_global_scale ? nc_global_scale(task, amax)
                                        : nc_bits(nc_quotient_scale(task, amax));
#elif defined NC_MATH
    switch (task.function) {
    case NC_SQRT: return nc_sqrt(task.a, (nc_u32)a);
    case NC_EXP: return nc_exp(task.a, (nc_u32)a);
    case NC_EXP2: return nc_exp2(task.a, (nc_u32)a);
    case NC_LOG: return nc_log(task.a, (nc_u32)a);
    case NC_LOG2: return nc_log2(task.a, (nc_u32)a);
    case NC_TANH: return nc_tanh(task.a, (nc_u32)a);
    case NC_ABS: return nc_abs(task.a, a);
    default: return nc_isnan(task.a, a);
    }
#else
    return a;
#endif
}

#endif
