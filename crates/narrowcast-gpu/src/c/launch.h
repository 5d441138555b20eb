// The arguments that every kernel takes, and where a thread's elements lie. A specialised kernel
// has NC_FIXED_SPEC, and may have NC_FIXED_RANK. A general one reads both from its arguments.

#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#define NC_KERNEL __kernel
#define NC_OUTLINED static __attribute__((noinline))
#define NC_GLOBAL __global
#define NC_LOCAL __local
#define NC_GROUP ((nc_u32)get_group_id(0))
#define NC_GROUP_SIZE ((nc_u32)get_local_size(0))
#define NC_THREAD ((nc_u32)get_local_id(0))
#define nc_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#define nc_atomic_max(at, value) atomic_max(at, value)
#define nc_abs_float(x) fabs(x)
#define nc_min_float(a, b) fmin(a, b)
#define nc_with_sign(x, sign) copysign(x, sign)
#define nc_fma(a, b, c) fma(a, b, c)
#define nc_rough_inverse(x) (1.0f / (x))
#else
#define NC_KERNEL extern "C" __global__
#define NC_OUTLINED __device__ __noinline__
#define NC_GLOBAL
#define NC_LOCAL __shared__
#define NC_GROUP blockIdx.x
#define NC_GROUP_SIZE blockDim.x
#define NC_THREAD threadIdx.x
#define nc_barrier() __syncthreads()
#define nc_atomic_max(at, value) atomicMax(at, value)
#define nc_abs_float(x) fabsf(x)
#define nc_min_float(a, b) fminf(a, b)
#define nc_with_sign(x, sign) copysignf(x, sign)
#define nc_fma(a, b, c) fmaf(a, b, c)
#define nc_rough_inverse(x) __fdividef(1.0f, x)
#define nc_load_constant(at) __ldg(at)
#endif
typedef unsigned char nc_u8;
typedef unsigned short nc_u16;

// From Hopper on, some steps use instructions that neither language has. They give the same bits.
#if __CUDA_ARCH__ >= 900
#define NC_NVIDIA_INSTRUCTIONS
#define nc_shift_pair(high, low, bits) __funnelshift_r(low, high, bits)
#else
#define nc_shift_pair(high, low, bits) ((high) << (32 - (bits)) | (low) >> (bits))
#endif

#define NC_UNROLLED(i, end) _Pragma("unroll") for (int i = 0; i < (end); i++)
// For an `end` that is a constant only after inlining.
#define NC_UNROLLED_UP_TO(i, end, most) NC_UNROLLED(i, most) if (i < (end))
#define NC_ROLLED(i, end) _Pragma("unroll 1") for (int i = 0; i < (end); i++)
// The places of the bits that are set in a mask.
#define NC_FOR_BITS(i, mask) \
    _Pragma("unroll 1") for (int i = 0; (mask) >> i; i++) if ((mask) >> i & 1)

typedef struct {
    nc_type element, scale;
    // What the `best` rule adds to a scale's code, in one signed byte for each candidate.
    nc_u64 distances;
    int candidates, exponent_bias, has_global_scale, is_fake;
} nc_scheme;

// All that a kernel can be specialised for, apart from the layout. The operands are the output and
// the inputs a, b and c.
typedef struct {
    nc_type out, a, b, c;
    nc_scheme scheme;
    int rounding, overflow, formula, function;
    struct {
        int out, a, b, c;
    } access;
} nc_spec;

// The values that no kernel is specialised for.
typedef struct {
    nc_u64 noise_key, seed_address, scale_q32;
    nc_u32 scale_bits;
    struct {
        nc_u32 a, b, c;
    } constants;
} nc_values;

// A place in each operand, in bytes (nibbles for packed FP4), and the stochastic index.
// Distances are two's complement.
typedef struct {
    nc_u64 out, a, b, c, index;
} nc_place;

typedef struct {
    nc_u64 len;
    nc_place stride;
} nc_axis;

// Divides numbers below 2^31. GPUs have no instruction for it.
typedef struct {
    nc_u32 multiplier, shift;
} nc_divider;

// An axis of items. Each step along it adds `jump` to what the inner axes would have reached.
typedef struct {
    nc_divider len;
    nc_place jump;
} nc_level;

// An item is the rectangle of `rows` and `columns` that a thread or a group takes at once.
typedef struct {
    nc_spec spec;
    nc_values values;
    nc_u32 items, rank;
    nc_divider per_row; // The runs in a row.
    nc_place origin;
    nc_axis columns, rows;
    nc_level levels[NC_MAX_AXES]; // The innermost is first.
} nc_launch;

#define NC_OPERANDS NC_GLOBAL nc_u8 *out, NC_GLOBAL nc_u8 *a, NC_GLOBAL nc_u8 *b, NC_GLOBAL nc_u8 *c

// NC_RARE(f) and NC_RARELY(f, ...) call a long function f(spec, x, y, z, noise) that few elements
// need. A specialised kernel has one copy of it, and not one for each lane.
#ifdef NC_FIXED_SPEC
#define NC_SPEC(launch) NC_FIXED_SPEC
#define NC_RARE(f)                                                             \
    NC_OUTLINED nc_u64 f##_outlined(float x, float y, float z, nc_u32 noise) { \
        const nc_spec spec = NC_FIXED_SPEC;                                    \
        return f(spec, x, y, z, noise);                                        \
    }
#define NC_RARELY(f, spec, x, y, z, noise) f##_outlined(x, y, z, noise)
#else
#define NC_SPEC(launch) (launch)->spec
#define NC_RARE(f)
#define NC_RARELY(f, spec, x, y, z, noise) f(spec, x, y, z, noise)
#endif

NC_FN nc_place nc_advance(nc_place at, nc_place stride, nc_u64 count) {
    nc_place to = {at.out + count * stride.out, at.a + count * stride.a, at.b + count * stride.b,
                   at.c + count * stride.c, at.index + count * stride.index};
    return to;
}

NC_FN nc_u32 nc_divide_index(nc_u32 index, nc_divider divider) {
    return (nc_multiply_high(index, divider.multiplier) + index) >> divider.shift;
}

NC_FN nc_place nc_locate(const nc_launch *launch, nc_u32 item) {
    nc_place at = launch->origin;
#ifdef NC_FIXED_RANK
    NC_UNROLLED(level, NC_FIXED_RANK) {
#else
    NC_ROLLED(level, (int)launch->rank) {
#endif
        at = nc_advance(at, launch->levels[level].jump, item);
        item = nc_divide_index(item, launch->levels[level].len);
    }
    return at;
}

// A CUDA graph repeats its arguments, so a seed that is new for each replay lies in memory.
NC_FN nc_u64 nc_key(const nc_launch *launch) {
#ifdef NC_SEED_IN_MEMORY
    return nc_noise_key(nc_load_constant((const nc_u64 *)launch->values.seed_address));
#else
    return launch->values.noise_key;
#endif
}

// With NC_SHARED_NOISE the indices of an item's row are consecutive from a multiple of its length,
// so they lie in one page and two of them share each hash.
NC_FN nc_u32 nc_lane_noise(const nc_launch *launch, nc_u64 index, int lane) {
    nc_u64 key = nc_key(launch);
    if (!NC_SHARED_NOISE) return nc_noise(key, index + lane * launch->columns.stride.index);
    nc_u32 hash = nc_noise_pair(key, (nc_u32)(index >> 33), (nc_u32)(index >> 1) + lane / 2);
    return lane % 2 ? hash >> 16 : hash & 0xffff;
}
