// The kernel for schemes whose groups are runs, with a thread for each. a is the source, b gets
// the scales, and c is the global scale.

// The code of the scale that the rule gives for a finite amax. With powers of two, a search may
// start one code below the least, from where it reaches only that.
NC_FN int nc_first_scale(nc_spec spec, nc_u32 amax, float overall) {
    nc_scheme scheme = spec.scheme;
    float largest = nc_largest(scheme.element);
    if (nc_has_power_scales(spec)) {
        int largest_exponent = (int)(nc_bits(largest) >> NC_F32_FRACTION) - NC_F32.bias;
        int exponent = (int)((amax + scheme.exponent_bias) >> NC_F32_FRACTION);
        return max(exponent - largest_exponent, scheme.candidates ? -1 : 0);
    }
    nc_estimate dividend = scheme.has_global_scale
                               ? nc_estimate_product(nc_float(amax), overall, false)
                               : nc_without_error(nc_float(amax), true);
    if (dividend.value > nc_power(64)) return (int)scheme.scale.max_code;
    nc_estimate quotient = nc_refine_quotient(dividend, largest, nc_rough_inverse(largest));
    return max((int)nc_pack_one(scheme.scale, nc_roundable(quotient, NC_NEAREST_EVEN)), 1);
}

// The element nearest to a magnitude that is not beyond the largest.
NC_FN float nc_nearest_element(nc_type type, float magnitude) {
    // An integer's magnitudes are the subnormals of a format with as many fraction bits.
    int fraction_bits = type.is_float ? type.fraction_bits : type.bits - 1;
    float lowest = nc_power(type.is_float ? 1 - type.bias : fraction_bits);
    nc_u32 binade = max(nc_bits(magnitude) & NC_F32_INFINITY, nc_bits(lowest));
    nc_u32 dropped = NC_F32_FRACTION - fraction_bits;
    float rounder = nc_float(binade + (dropped << NC_F32_FRACTION));
    return (rounder + magnitude) - rounder;
}

// The run's squared error under the scale `tried`. Every step is the CPU's, in its order, since
// the rounding of the sum decides between near ties.
NC_FN float nc_squared_error(nc_spec spec, const nc_launch *launch, const nc_run *run,
                             float overall, int start, int tried) {
    nc_type type = spec.scheme.element;
    nc_divisor divisor = nc_divisor_of(spec, nc_widen(spec.scheme.scale, tried), overall);
    // These units keep the squares within f32.
    bool is_power = nc_has_power_scales(spec);
    float factor = is_power ? nc_power(NC_F32.bias - max(start, 0)) : overall;
    float scale = is_power ? nc_power(tried - max(start, 0)) : divisor.scale;
    float inverse = is_power ? nc_power(max(start, 0) - tried)
                             : nc_float(nc_divide(spec, NC_F32, 1.0f, scale));
    bool is_nearest = spec.rounding == NC_NEAREST_EVEN;
    float limit = nc_largest(type);
    if (is_nearest && divisor.scale > nc_power(-60) && divisor.bound == 0) {
        float huge = nc_largest(NC_F32);
        nc_u64 code = NC_RARELY(nc_element_exactly, spec, huge, overall, divisor.scale, 0);
        limit = nc_widen(type, (nc_u32)code);
    }

    float squares[NC_RUN];
    NC_FOR_RUN(i, NC_RUN) {
        float error = 0;
        if (i < NC_RUN_LEN(run->len)) {
            float value = nc_abs_float(nc_run_value(spec, run, i)) * factor, element;
            if (is_nearest) {
                nc_u32 quotient = min(nc_bits(value * inverse), nc_bits(limit));
                element = nc_nearest_element(type, nc_float(quotient));
            } else {
                nc_u32 noise = nc_lane_noise(launch, run->at.index, i);
                nc_u32 code = nc_element(spec, divisor, nc_run_value(spec, run, i), noise);
                element = nc_abs_float(nc_widen(type, code));
            }
            error = element * scale - value;
        }
        squares[i] = error * error;
    }
    // The second half is added to the first, again and again.
    NC_FOR_RUN(i, NC_RUN - 1) {
        int to = NC_RUN - 2 - i, width = 1 << (63 - nc_leading_zeros(to + 1));
        squares[to + 1 - width] += squares[to + 1];
    }
    return squares[0];
}

NC_FN int nc_best_scale(nc_spec spec, const nc_launch *launch, const nc_run *run, float overall,
                        int start) {
    int best = start, lowest = spec.scheme.scale.has_zero;
    float least = nc_float(NC_F32_INFINITY);
#pragma unroll 1
    for (int candidate = 0; candidate < spec.scheme.candidates; candidate++) {
        int distance = (int)((nc_u32)(spec.scheme.distances >> 8 * candidate) << 24) >> 24;
        int tried = min(max(start + distance, lowest), (int)spec.scheme.scale.max_code);
        float error = nc_squared_error(spec, launch, run, overall, start, tried);
        if (error < least) {
            least = error;
            best = tried;
        }
    }
    return best;
}

// A thread takes NC_ITEMS runs, a group apart.
NC_KERNEL void nc_kernel(NC_OPERANDS, const nc_launch arguments) {
    const nc_launch *launch = &arguments;
    const nc_spec spec = NC_SPEC(launch);
    nc_u32 size = NC_GROUP_SIZE, first = NC_GROUP * size * NC_ITEMS + NC_THREAD;
    nc_run runs[NC_ITEMS];
    NC_UNROLLED(turn, NC_ITEMS) {
        nc_place at = nc_locate(launch, min(first + turn * size, launch->items - 1));
        nc_place_run(launch, a, at, launch->columns.len, &runs[turn]);
        nc_load_run(spec, &runs[turn]);
    }
    float overall =
        spec.scheme.has_global_scale ? nc_float((nc_u32)NC_INPUT(c, launch->origin)) : 1.0f;
    NC_UNROLLED(turn, NC_ITEMS) {
        if (first + turn * size >= launch->items) break;
        const nc_run *run = &runs[turn];
        nc_u32 amax = nc_run_maximum(spec, run), code = (nc_u32)spec.scheme.scale.nan_code;
        if (amax < NC_F32_INFINITY) {
            code = nc_best_scale(spec, launch, run, overall, nc_first_scale(spec, amax, overall));
        }
        if (!spec.scheme.is_fake) nc_store(spec.scheme.scale, b, run->at.b, code);
        nc_divisor divisor = nc_divisor_of(spec, nc_unpack_one(spec.scheme.scale, code), overall);
        if (!nc_write_quickly(spec, launch, out, run, divisor, amax)) {
            nc_write_slowly(spec, launch, out, run, divisor);
        }
    }
}
