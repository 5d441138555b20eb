// The kernels in which a group of threads takes a rectangle of the source a, in runs:
//   NC_AMAX              raises the f32 at `out` to the rectangle's largest finite magnitude;
//   NC_ENCODE            quantizes the rectangle with the scale c;
//   NC_QUANTIZE_REGIONS  gives it a scale of its own, in b.
// A thread holds NC_ITEMS runs at once. A rectangle that its group can hold is read only once.

NC_FN nc_u32 nc_runs_per_row(const nc_launch *launch) {
    return (nc_u32)((launch->columns.len + NC_RUN - 1) / NC_RUN);
}

NC_FN void nc_find_run(const nc_launch *launch, NC_GLOBAL const nc_u8 *source, nc_place corner,
                       nc_u32 number, nc_run *run) {
    nc_u32 per_row = nc_runs_per_row(launch), row = nc_divide_index(number, launch->per_row);
    nc_place nowhere = {0, 0, 0, 0, 0}, step = nc_advance(nowhere, launch->columns.stride, NC_RUN);
    nc_place jump = nc_advance(launch->rows.stride, step, 0 - (nc_u64)per_row);
    nc_place at = nc_advance(nc_advance(corner, step, number), jump, row);
    nc_u64 column = (nc_u64)(number - row * per_row) * NC_RUN;
    nc_place_run(launch, source, at, launch->columns.len - column, run);
}

// Loads a thread's runs from the number `first` on, and returns the bits of their largest
// magnitude. Past the end, loading the last run again is cheaper than a branch.
NC_FN nc_u32 nc_load_runs(nc_spec spec, const nc_launch *launch, NC_GLOBAL const nc_u8 *source,
                          nc_place corner, nc_u32 first, nc_u32 last, nc_run *runs) {
    NC_UNROLLED(turn, NC_ITEMS) {
        nc_find_run(launch, source, corner, min(first + turn * NC_GROUP_SIZE, last), &runs[turn]);
        nc_load_run(spec, &runs[turn]);
    }
    nc_u32 largest = 0;
    NC_UNROLLED(turn, NC_ITEMS) largest = max(largest, nc_run_maximum(spec, &runs[turn]));
    return largest;
}

NC_KERNEL void nc_kernel(NC_OPERANDS, const nc_launch arguments) {
    const nc_launch *launch = &arguments;
    const nc_spec spec = NC_SPEC(launch);
    nc_place corner = nc_locate(launch, NC_GROUP);
    nc_u32 size = NC_GROUP_SIZE, held = NC_ITEMS * size;
    nc_u32 count = nc_runs_per_row(launch) * (nc_u32)launch->rows.len, largest;
    nc_run runs[NC_ITEMS], run;

#ifdef NC_ENCODE
    float scale = nc_float((nc_u32)NC_INPUT(c, corner));
    bool is_held = false;
#else
    NC_LOCAL nc_u32 amax;
    if (NC_THREAD == 0) amax = 0;
    nc_u32 own = 0, next = NC_THREAD;
    do {
        largest = nc_load_runs(spec, launch, a, corner, next, count - 1, runs);
        own = max(own, largest);
        next += held;
    } while (next < count);
    if (own >= NC_F32_INFINITY) {
        own = 0;
        for (nc_u32 number = NC_THREAD; number < count; number += size) {
            nc_find_run(launch, a, corner, number, &run);
            own = max(own, nc_read_maximum(spec, &run, true));
        }
    }
    nc_barrier();
    nc_atomic_max(&amax, own);
    nc_barrier();
#endif

#ifdef NC_AMAX
    if (NC_THREAD == 0) nc_atomic_max((NC_GLOBAL nc_u32 *)(out + corner.out), amax);
#else
#ifdef NC_QUANTIZE_REGIONS
    float scale = nc_quotient_scale(spec, nc_float(amax));
    if (NC_THREAD == 0 && !spec.scheme.is_fake) nc_store(NC_F32, b, corner.b, nc_bits(scale));
    bool is_held = count <= held;
#endif
    nc_divisor divisor = nc_divisor_of(spec, scale, 1.0f);
    for (nc_u32 first = NC_THREAD; first < count; first += held) {
        if (!is_held) largest = nc_load_runs(spec, launch, a, corner, first, count - 1, runs);
        nc_u32 left_out = 0;
        NC_UNROLLED(turn, NC_ITEMS) {
            if (first + turn * size >= count) break;
            nc_find_run(launch, a, corner, first + turn * size, &runs[turn]);
            bool is_written = nc_write_quickly(spec, launch, out, &runs[turn], divisor, largest);
            left_out |= (nc_u32)!is_written << turn;
        }
        NC_FOR_BITS(turn, left_out) {
            nc_find_run(launch, a, corner, first + turn * size, &run);
            nc_write_slowly(spec, launch, out, &run, divisor);
        }
    }
#endif
}
