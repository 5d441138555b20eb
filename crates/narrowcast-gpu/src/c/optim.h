// An optimizer's step on several parameters, for CUDA alone. It has the operations of the library's
// kernel/optim.rs in the same order, and CUDA rounds each as the CPU does.

typedef struct {
    int method;
    float decay, sign, keep[2], take[2], correction, epsilon, rate;
} nc_coefficients;

// The written arrays are the parameter and its state. All have one type, and no gaps.
typedef struct {
    nc_u8 *written[NC_WRITTEN];
    const nc_u8 *gradient;
    nc_u64 keys[NC_WRITTEN], len, origin;
    nc_coefficients coefficients;
    nc_u32 first_group;
    nc_u8 arrays, is_bf16, is_aligned;
} nc_update;

// Without axes, the stochastic indices of each update are consecutive from its origin.
typedef struct {
    nc_u32 count, rank;
    nc_update updates[NC_BATCH];
    struct {
        nc_u64 len, stride;
    } axes[NC_MAX_RANK];  // The innermost is first.
} nc_batch;

typedef struct {
    float of[NC_WRITTEN];
} nc_written;

NC_FN nc_written nc_apply(nc_coefficients k, int arrays, nc_written old, float gradient) {
    float parameter = old.of[0];
    if (arrays == NC_WRITTEN) {
        float first = old.of[1] * k.keep[0] + gradient * k.take[0];
        float second = old.of[2] * k.keep[1] + gradient * k.take[1] * gradient;
        float direction = first / (sqrtf(second) * k.correction + k.epsilon);
        nc_written moved = {{parameter * k.decay - direction * k.rate, first, second}};
        return moved;
    }
    float direction = gradient * k.sign;
    if (k.decay != 0) direction += parameter * k.decay;
    float sum = old.of[1] * k.keep[0] + direction * k.take[0];
    if (arrays == 2) direction = k.method == NC_NESTEROV ? direction + sum * k.keep[0] : sum;
    nc_written moved = {{parameter - direction * k.rate, sum, 0}};
    return moved;
}

// The stochastic index of the element at `position`, and the elements left in its row.
NC_FN nc_u64 nc_index(const nc_batch *batch, nc_u64 origin, nc_u64 position, nc_u64 *row) {
    *row = ~(nc_u64)0;
    if (batch->rank == 0) return origin + position;
    NC_ROLLED(axis, (int)batch->rank) {
        nc_u64 len = batch->axes[axis].len, along = position % len;
        if (axis == 0) *row = len - along;
        origin += along * batch->axes[axis].stride;
        position /= len;
    }
    return origin;
}

// Updates `lanes` elements from `first` on, whose indices start at `index` and are `stride` apart.
NC_FN void nc_update_lanes(const nc_update *update, nc_type type, int arrays, int lanes,
                           nc_u64 first, nc_u64 index, nc_u64 stride) {
    nc_u64 place = first * (type.bits / 8);
    nc_vector gradient = nc_load_vector(type, lanes, update->gradient, place);
    nc_vector old[NC_WRITTEN], noise[NC_WRITTEN], moved[NC_WRITTEN];
    NC_UNROLLED(i, NC_WRITTEN) {
        old[i] = noise[i] = moved[i] = nc_short_vector(0);
        if (i < arrays) old[i] = nc_load_vector(type, lanes, update->written[i], place);
    }
    if (type.bits == 16 && lanes > 1 && stride == 1 && index % lanes == 0) {
        NC_UNROLLED_UP_TO(i, arrays, NC_WRITTEN) NC_UNROLLED_UP_TO(pair, lanes / 2, 4) {
            nc_u32 page = (nc_u32)(index >> 33), pairs = (nc_u32)(index >> 1);
            noise[i].words[pair] = nc_noise_pair(update->keys[i], page, pairs + pair);
        }
    } else if (type.bits == 16) {
        NC_UNROLLED_UP_TO(i, arrays, NC_WRITTEN) NC_UNROLLED_UP_TO(lane, lanes, 8) {
            nc_fill_lane(type, &noise[i], lane, nc_noise(update->keys[i], index + lane * stride));
        }
    }
    NC_UNROLLED_UP_TO(lane, lanes, 8) {
        nc_written values;
        NC_UNROLLED(i, NC_WRITTEN) values.of[i] = nc_widen(type, nc_lane(type, &old[i], lane));
        float slope = nc_widen(type, nc_lane(type, &gradient, lane));
        values = nc_apply(update->coefficients, arrays, values, slope);
        NC_UNROLLED_UP_TO(i, arrays, NC_WRITTEN) {
            nc_u32 bits = values.of[i] == values.of[i] ? nc_bits(values.of[i]) : NC_F32_NAN;
            bits += (nc_u32)nc_lane(type, &noise[i], lane);
            nc_fill_lane(type, &moved[i], lane, bits >> (32 - type.bits));
        }
    }
    NC_UNROLLED_UP_TO(i, arrays, NC_WRITTEN) {
        nc_store_vector(type, lanes, update->written[i], place, moved[i]);
    }
}

// A thread takes the elements of one vector. They move together where they can.
NC_FN void nc_update_vector(const nc_batch *batch, const nc_update *update, nc_type type) {
    int lanes = 128 / type.bits, arrays = update->arrays;
    nc_u64 first = ((nc_u64)(NC_GROUP - update->first_group) * NC_GROUP_SIZE + NC_THREAD) * lanes;
    nc_u64 end = min(first + lanes, update->len), stride = batch->rank ? batch->axes[0].stride : 1;
    nc_u64 row, index = nc_index(batch, update->origin, first, &row);
    if (update->is_aligned && end == first + lanes && row >= (nc_u64)lanes) {
        if (arrays == 1) nc_update_lanes(update, type, 1, lanes, first, index, stride);
        if (arrays == 2) nc_update_lanes(update, type, 2, lanes, first, index, stride);
        if (arrays == 3) nc_update_lanes(update, type, 3, lanes, first, index, stride);
        return;
    }
    _Pragma("unroll 1") for (; first < end; first++) {
        index = nc_index(batch, update->origin, first, &row);
        nc_update_lanes(update, type, arrays, 1, first, index, 0);
    }
}

NC_KERNEL void nc_kernel(const nc_batch batch) {
    nc_u32 found = 0;
    NC_UNROLLED(level, NC_BATCH_LEVELS) {
        nc_u32 next = found + (1u << (NC_BATCH_LEVELS - 1 - level));
        if (next < batch.count && batch.updates[next].first_group <= NC_GROUP) found = next;
    }
    const nc_update *update = &batch.updates[found];
    if (update->is_bf16) {
        nc_update_vector(&batch, update, NC_BF16);
    } else {
        nc_update_vector(&batch, update, NC_F32);
    }
}
