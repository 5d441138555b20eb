// The kernel. NC_TASK and NC_RANK are constants in a specialised one and arguments otherwise.
// An item is what a thread loads at once: a vector of NC_LANES elements, or else one element of the
// output (two if they share a byte).

#ifdef __OPENCL_VERSION__
#define NC_KERNEL __kernel
#define NC_GLOBAL __global
#define NC_GROUP get_group_id(0)
#define NC_GROUP_SIZE get_local_size(0)
#define NC_THREAD get_local_id(0)
#else
#define NC_KERNEL extern "C" __global__
#define NC_GLOBAL
#define NC_GROUP blockIdx.x
#define NC_GROUP_SIZE blockDim.x
#define NC_THREAD threadIdx.x
#endif
typedef unsigned char nc_u8;
typedef unsigned short nc_u16;

// A place in each operand, in bytes (nibbles for packed FP4), and the stochastic index.
// Distances are two's complement.
typedef struct {
    nc_u64 out, a, b, index;
} nc_place;

typedef struct {
    nc_u64 items;
    nc_place stride;
} nc_axis;

typedef struct {
    nc_task task;
    nc_values values;
    nc_u64 first_item, end_item, rank;
    nc_place origin, element_stride;
    nc_axis axes[NC_MAX_AXES]; // Innermost first.
} nc_launch;

NC_FN nc_place nc_advance(nc_place at, nc_place stride, nc_u64 count) {
    nc_place to = {at.out + count * stride.out, at.a + count * stride.a, at.b + count * stride.b,
                   at.index + count * stride.index};
    return to;
}

NC_FN nc_place nc_locate(const nc_launch *launch, nc_u32 item_in_launch) {
    nc_place at = launch->origin;
    int outermost = (int)NC_RANK(launch) - 1;
    if (outermost == 0) {
        // The first step is the same for every thread, and the second has a 32-bit factor.
        at = nc_advance(at, launch->axes[0].stride, launch->first_item);
        return nc_advance(at, launch->axes[0].stride, item_in_launch);
    }
    nc_u64 item = launch->first_item + item_in_launch;
    for (int axis = 0; axis < outermost; axis++) {
        nc_u64 items = launch->axes[axis].items;
        // GPUs divide in software, and much faster in 32 bits.
        nc_u64 outer = (item | items) >> 32 ? item / items : (nc_u32)item / (nc_u32)items;
        at = nc_advance(at, launch->axes[axis].stride, item - outer * items);
        item = outer;
    }
    return nc_advance(at, launch->axes[outermost].stride, item);
}

NC_FN nc_u64 nc_byte(nc_type type, nc_u64 place) {
    return type.bits == 4 ? place >> 1 : place;
}

NC_FN nc_u64 nc_load(nc_type type, NC_GLOBAL const nc_u8 *memory, nc_u64 place) {
    NC_GLOBAL const nc_u8 *at = memory + nc_byte(type, place);
    if (type.bits == 4) return *at >> 4 * (place & 1) & 15;
    if (type.bits == 8) return *at;
    if ((place & (type.bits / 8 - 1)) == 0) {
        if (type.bits == 16) return *(NC_GLOBAL const nc_u16 *)at;
        return type.bits == 32 ? *(NC_GLOBAL const nc_u32 *)at : *(NC_GLOBAL const nc_u64 *)at;
    }
    nc_u64 code = 0;
    for (int byte = 0; byte < type.bits / 8; byte++) code |= (nc_u64)at[byte] << 8 * byte;
    return code;
}

// Stores 1, 2, 4 or 8 bytes at a multiple of their number.
NC_FN void nc_store_aligned(NC_GLOBAL nc_u8 *at, int bytes, nc_u64 value) {
    if (bytes == 1) *at = (nc_u8)value;
    if (bytes == 2) *(NC_GLOBAL nc_u16 *)at = (nc_u16)value;
    if (bytes == 4) *(NC_GLOBAL nc_u32 *)at = (nc_u32)value;
    if (bytes == 8) *(NC_GLOBAL nc_u64 *)at = value;
}

#ifndef NC_LANES

NC_KERNEL void nc_kernel(NC_GLOBAL nc_u8 *out, NC_GLOBAL const nc_u8 *a, NC_GLOBAL const nc_u8 *b,
                         const nc_launch launch) {
    const nc_task task = NC_TASK(launch);
    nc_u32 item = (nc_u32)(NC_GROUP * NC_GROUP_SIZE + NC_THREAD);
    if (item >= launch.end_item - launch.first_item) return;
    nc_place first = nc_locate(&launch, item);

    nc_u64 result = 0;
#pragma unroll 1
    for (int element = 0; element < (task.out.bits == 4 ? 2 : 1); element++) {
        nc_place at = nc_advance(first, launch.element_stride, element);
        nc_u64 x = nc_load(task.a, a, at.a), y = NC_HAS_B ? nc_load(task.b, b, at.b) : 0;
        nc_u32 noise = nc_noise(launch.values.noise_key, at.index);
        result |= nc_operate(task, launch.values, x, y, noise) << 4 * element;
    }

    nc_u64 place = nc_byte(task.out, first.out);
    int bytes = max(task.out.bits / 8, 1);
    if ((place & (bytes - 1)) == 0) {
        nc_store_aligned(out + place, bytes, result);
    } else {
        for (int byte = 0; byte < bytes; byte++) out[place + byte] = (nc_u8)(result >> 8 * byte);
    }
}

#else

// Up to 16 bytes. Every index into it is a constant after unrolling, so it stays in registers.
typedef struct {
    nc_u32 words[4];
} nc_vector;

// An item's elements, or with `repeats` the one element that stands for them all.
NC_FN nc_vector nc_load_vector(nc_type type, NC_GLOBAL const nc_u8 *memory, nc_u64 place,
                               bool repeats) {
    NC_GLOBAL const nc_u8 *at = memory + nc_byte(type, place);
    int bytes = type.bits * NC_LANES / 8;
    if (bytes == 16 && !repeats) {
        uint4 loaded = *(NC_GLOBAL const uint4 *)at;
        nc_vector whole = {{loaded.x, loaded.y, loaded.z, loaded.w}};
        return whole;
    }
    nc_u64 loaded = repeats      ? nc_load(type, memory, place)
                    : bytes == 8 ? *(NC_GLOBAL const nc_u64 *)at
                    : bytes == 4 ? *(NC_GLOBAL const nc_u32 *)at
                    : bytes == 2 ? *(NC_GLOBAL const nc_u16 *)at
                                 : *at;
    nc_vector part = {{(nc_u32)loaded, (nc_u32)(loaded >> 32), 0, 0}};
    return part;
}

NC_FN nc_u64 nc_lane(nc_type type, const nc_vector *vector, int lane) {
    int word = lane * type.bits / 32;
    if (type.bits == 64) return vector->words[word] | (nc_u64)vector->words[word | 1] << 32;
    return vector->words[word] >> lane * type.bits % 32 & ~0u >> (32 - type.bits);
}

NC_FN void nc_fill_lane(nc_type type, nc_vector *vector, int lane, nc_u64 code) {
    int word = lane * type.bits / 32;
    vector->words[word] |= (nc_u32)code << lane * type.bits % 32;
    if (type.bits == 64) vector->words[word | 1] = (nc_u32)(code >> 32);
}

NC_FN void nc_store_vector(nc_type type, NC_GLOBAL nc_u8 *memory, nc_u64 place, nc_vector vector) {
    NC_GLOBAL nc_u8 *at = memory + nc_byte(type, place);
    int bytes = type.bits * NC_LANES / 8;
    if (bytes == 16) {
        uint4 whole = {vector.words[0], vector.words[1], vector.words[2], vector.words[3]};
        *(NC_GLOBAL uint4 *)at = whole;
    } else {
        nc_store_aligned(at, bytes, vector.words[0] | (nc_u64)vector.words[1] << 32);
    }
}

// With NC_SHARED_NOISE an item's indices are consecutive from a multiple of NC_LANES, so its lanes
// lie in one page and two of them share each hash.
NC_FN nc_u32 nc_lane_noise(nc_u64 key, nc_u64 index, nc_u64 stride, int lane) {
    if (!NC_SHARED_NOISE) return nc_noise(key, index + lane * stride);
    nc_u32 hash = nc_noise_pair(key, (nc_u32)(index >> 33), (nc_u32)(index >> 1) + lane / 2);
    return lane % 2 ? hash >> 16 : hash & 0xffff;
}

// A thread takes NC_ITEMS items, a group apart, so that neighbouring threads touch neighbouring
// memory, and starts all its loads before it uses one.
NC_KERNEL void nc_kernel(NC_GLOBAL nc_u8 *out, NC_GLOBAL const nc_u8 *a, NC_GLOBAL const nc_u8 *b,
                         const nc_launch launch) {
    const nc_task task = NC_TASK(launch);
    // Within one launch, 32 bits count the items.
    nc_u32 group_size = NC_GROUP_SIZE, last = (nc_u32)(launch.end_item - launch.first_item - 1);
    nc_u32 first = (nc_u32)NC_GROUP * group_size * NC_ITEMS + (nc_u32)NC_THREAD;
    nc_place at[NC_ITEMS];
    nc_vector x[NC_ITEMS], y[NC_ITEMS];
#pragma unroll
    for (int turn = 0; turn < NC_ITEMS; turn++) {
        // Past the end, loading the last item again is cheaper than a branch.
        at[turn] = nc_locate(&launch, min(first + turn * group_size, last));
        x[turn] = nc_load_vector(task.a, a, at[turn].a, NC_A_REPEATS);
        y[turn] = NC_HAS_B ? nc_load_vector(task.b, b, at[turn].b, NC_B_REPEATS) : x[turn];
    }
#pragma unroll
    for (int turn = 0; turn < NC_ITEMS; turn++) {
        nc_vector result = {{0, 0, 0, 0}};
#pragma unroll
        for (int lane = 0; lane < NC_LANES; lane++) {
            nc_u64 left = nc_lane(task.a, &x[turn], NC_A_REPEATS ? 0 : lane);
            nc_u64 right = nc_lane(task.b, &y[turn], NC_B_REPEATS ? 0 : lane);
            nc_u32 noise = nc_lane_noise(launch.values.noise_key, at[turn].index,
                                         launch.element_stride.index, lane);
            nc_u64 code = nc_operate(task, launch.values, left, right, noise);
            nc_fill_lane(task.out, &result, lane, code);
        }
        if (first + turn * group_size <= last) {
            nc_store_vector(task.out, out, at[turn].out, result);
        }
    }
}

#endif
