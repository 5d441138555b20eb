// A run is up to NC_RUN neighbours in a row, which one thread quantizes. With NC_READ_LANES it is
// whole and aligned, moves in vectors, and stays in registers.

#ifdef NC_READ_LANES
#define NC_FOR_RUN NC_UNROLLED
#define NC_RUN_LEN(len) NC_RUN
#else
#define NC_FOR_RUN NC_ROLLED
#define NC_RUN_LEN(len) ((int)min((nc_u64)(len), (nc_u64)NC_RUN))
#endif

typedef struct {
    NC_GLOBAL const nc_u8 *source;
    nc_place at;
    nc_u64 stride;
    int len;
#ifdef NC_READ_LANES
    nc_vector parts[NC_RUN / NC_READ_LANES];
#endif
} nc_run;

// Puts the run at `at`, where its row has `left` more elements.
NC_FN void nc_place_run(const nc_launch *launch, NC_GLOBAL const nc_u8 *source, nc_place at,
                        nc_u64 left, nc_run *run) {
    run->source = source;
    run->at = at;
    run->stride = launch->columns.stride.a;
    run->len = NC_RUN_LEN(left);
}

NC_FN float nc_read_value(nc_spec spec, const nc_run *run, int i) {
    return nc_widen(spec.a, (nc_u32)nc_load(spec.a, run->source, run->at.a + i * run->stride));
}

// The bits of the largest magnitude. NaN counts as larger than infinity.
NC_FN nc_u32 nc_read_maximum(nc_spec spec, const nc_run *run, bool finite_only) {
    nc_u32 largest = 0;
    NC_ROLLED(i, run->len) {
        nc_u32 magnitude = nc_bits(nc_read_value(spec, run, i)) & NC_F32_MAGNITUDE;
        if (!finite_only || magnitude < NC_F32_INFINITY) largest = max(largest, magnitude);
    }
    return largest;
}

// Takes any values and any scale, one element at a time.
NC_FN void nc_write_slowly(nc_spec spec, const nc_launch *launch, NC_GLOBAL nc_u8 *out,
                           const nc_run *run, nc_divisor divisor) {
    nc_u64 codes = 0;
    NC_ROLLED(i, run->len) {
        int in_store = i & (nc_per_store(spec.out) - 1);
        nc_u32 noise = nc_lane_noise(launch, run->at.index, i);
        codes |= nc_quantized(spec, divisor, nc_read_value(spec, run, i), noise) << 4 * in_store;
        if (in_store + 1 == nc_per_store(spec.out)) {
            nc_u64 place = run->at.out + (i - in_store) * launch->columns.stride.out;
            nc_store(spec.out, out, place, codes);
            codes = 0;
        }
    }
}

#ifdef NC_READ_LANES

NC_FN void nc_load_run(nc_spec spec, nc_run *run) {
    NC_UNROLLED(part, NC_RUN / NC_READ_LANES) {
        nc_u64 place = run->at.a + 16 * part;
        run->parts[part] = nc_load_vector(spec.a, NC_READ_LANES, run->source, place);
    }
}

NC_FN float nc_run_value(nc_spec spec, const nc_run *run, int i) {
    return nc_unpack(spec.a, &run->parts[i / NC_READ_LANES], i % NC_READ_LANES);
}

// Codes have the order of their magnitudes. Each is moved to the top of a word, less its sign.
NC_FN nc_u32 nc_run_maximum(nc_spec spec, const nc_run *run) {
    nc_u32 largest = 0;
    NC_UNROLLED(i, NC_RUN) {
        nc_u32 word = run->parts[i / NC_READ_LANES].words[i * spec.a.bits / 32 % 4];
        largest = max(largest, word << (33 - spec.a.bits - i * spec.a.bits % 32));
    }
    return nc_bits(nc_widen(spec.a, largest >> (33 - spec.a.bits)));
}

// No magnitude in the run has larger bits than `amax`. Writes nothing, and returns false, if that
// or the scale is extreme.
NC_FN bool nc_write_quickly(nc_spec spec, const nc_launch *launch, NC_GLOBAL nc_u8 *out,
                            const nc_run *run, nc_divisor divisor, nc_u32 amax) {
    if (!nc_fits_float(spec.out) || !nc_is_quick(divisor, nc_float(amax))) return false;
    nc_type element = spec.scheme.element;
    nc_vector parts[NC_RUN / NC_WRITE_LANES];
    bool is_known = true;
    NC_UNROLLED(part, NC_RUN / NC_WRITE_LANES) {
        float values[NC_WRITE_LANES];
        nc_u32 noise[NC_WRITE_LANES];
        NC_UNROLLED(lane, NC_WRITE_LANES) {
            int i = part * NC_WRITE_LANES + lane;
            values[lane] = nc_scaled_down(spec, divisor, nc_run_value(spec, run, i));
            noise[lane] = nc_lane_noise(launch, run->at.index, i);
        }
        parts[part] = nc_pack(element, NC_WRITE_LANES, values, spec.rounding, NC_SATURATE, noise);
        if (!spec.scheme.is_fake) continue;
        NC_UNROLLED(lane, NC_WRITE_LANES) {
            float value = nc_unpack(element, &parts[part], lane);
            nc_estimate decoded =
                nc_estimate_decoded(nc_dequantizing(spec), value, divisor.scale, divisor.overall);
            values[lane] = nc_roundable(decoded, NC_NEAREST_EVEN);
            is_known &= decoded.is_known;
        }
        parts[part] =
            nc_pack(spec.out, NC_WRITE_LANES, values, NC_NEAREST_EVEN, NC_STANDARD, noise);
    }
    if (!is_known) return false;
    NC_UNROLLED(part, NC_RUN / NC_WRITE_LANES) {
        nc_u64 place = run->at.out + part * NC_WRITE_LANES * max(spec.out.bits / 8, 1);
        nc_store_vector(spec.out, NC_WRITE_LANES, out, place, parts[part]);
    }
    return true;
}

#else

NC_FN void nc_load_run(nc_spec spec, nc_run *run) {}

NC_FN float nc_run_value(nc_spec spec, const nc_run *run, int i) {
    return nc_read_value(spec, run, i);
}

NC_FN nc_u32 nc_run_maximum(nc_spec spec, const nc_run *run) {
    return nc_read_maximum(spec, run, false);
}

NC_FN bool nc_write_quickly(nc_spec spec, const nc_launch *launch, NC_GLOBAL nc_u8 *out,
                            const nc_run *run, nc_divisor divisor, nc_u32 amax) {
    return false;
}

#endif
