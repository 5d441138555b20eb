// What the kernels do to one element.

#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#endif

// How two operands and a scale are multiplied.
enum { NC_UNSCALED, NC_IN_F32, NC_IN_FIXED_POINT, NC_EXACTLY };

// All that a kernel can be specialised for, apart from the layout.
typedef struct {
    nc_type out, a, b;
    int rounding, overflow, method, function;
} nc_task;

// What is never worth a kernel of its own.
typedef struct {
    nc_u64 noise_key, scale_q32, scale_bits;
} nc_values;

NC_FN nc_number nc_product(nc_number a, nc_number b) {
    bool negative = a.negative != b.negative;
    nc_u64 significand = a.significand * b.significand;
    if (a.kind == NC_NAN || b.kind == NC_NAN) return nc_nan(false, 0);
    if (a.kind == NC_INFINITE || b.kind == NC_INFINITE) {
        return significand ? nc_infinity(negative) : nc_nan(false, 0);
    }
    return nc_finite(negative, significand, a.exponent + b.exponent);
}

NC_FN int nc_precision(nc_type type) {
    return type.is_float ? type.fraction_bits + 1 : type.bits;
}

// Whether f32's product x * y leads to the result that the exact one would.
NC_FN bool nc_float_product_serves(nc_task task, float x, float y) {
    if (task.out.bits == 32 && task.rounding == NC_NEAREST_EVEN) return true;
    if (nc_precision(task.a) + nc_precision(task.b) > nc_precision(NC_F32)) return false;
    nc_u32 magnitude = nc_bits(x * y) & NC_F32_MAGNITUDE;
    return (magnitude > 1u << NC_F32_FRACTION && magnitude < NC_F32_INFINITY) || x == 0 || y == 0;
}

NC_FN nc_u64 nc_multiply(nc_task task, nc_values values, nc_u32 a, nc_u32 b, nc_u32 noise) {
    nc_u32 scale = (nc_u32)values.scale_bits;
    if (task.method == NC_IN_FIXED_POINT) {
        nc_number product = nc_product(nc_decode(task.a, a), nc_decode(task.b, b));
        nc_u64 fixed = (nc_u32)product.significand * values.scale_q32;
        bool negative = product.negative != (int)(scale >> 31);
        return nc_round_fixed(task.out, negative, fixed, task.rounding, task.overflow, noise);
    }
    float x = nc_widen(task.a, a), y = nc_widen(task.b, b);
    bool unscaled = task.method == NC_UNSCALED;
    if (task.method == NC_IN_F32 || (unscaled && nc_float_product_serves(task, x, y))) {
        float product = unscaled ? x * y : x * y * nc_float(scale);
        if (product != product) product = nc_float(NC_F32_NAN);
        return nc_from_float(task.out, product, task.rounding, task.overflow, noise);
    }
    nc_number product = nc_product(nc_decode(task.a, a), nc_decode(task.b, b));
    if (!unscaled) product = nc_product(product, nc_decode(NC_F32, scale));
    return nc_encode(task.out, product, task.rounding, task.overflow, noise);
}

NC_FN nc_u64 nc_math(nc_task task, nc_u64 a) {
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
}

NC_FN nc_u64 nc_operate(nc_task task, nc_values values, nc_u64 a, nc_u64 b, nc_u32 noise) {
#if defined NC_CAST
    return nc_cast(task.a, task.out, a, task.rounding, task.overflow, noise);
#elif defined NC_MULTIPLY
    return nc_multiply(task, values, (nc_u32)a, (nc_u32)b, noise);
#elif defined NC_MATH
    return nc_math(task, a);
#else
    return a;
#endif
}
