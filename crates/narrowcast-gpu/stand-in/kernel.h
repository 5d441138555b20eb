// As much of CUDA C++ as narrowcast's kernels use, for the CPU. It goes before a kernel's source,
// and STAND_IN_EXPORTS after it. It includes no header, as those would be most of the time to
// compile.

typedef decltype(sizeof 0) stand_in_size;
struct stand_in_index {
    unsigned x;
};
static const struct stand_in_thread {
    stand_in_index group, index, group_size;
} *stand_in_running;
#define blockIdx stand_in_running->group
#define threadIdx stand_in_running->index
#define blockDim stand_in_running->group_size

#define __global__ __attribute__((visibility("hidden")))
#define __device__ static
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __shared__ static

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

// -fsanitize=kernel-address calls these before each load and store. What lies outside the arena of
// device memory is the kernel's stack or shared memory.
extern "C" const stand_in_size stand_in_arena[2];
extern "C" void stand_in_check(stand_in_size address, stand_in_size len, const char *use);
#define STAND_IN_HOOK(name, len, use, ...)                                                        \
    extern "C" __attribute__((used, visibility("protected"), no_sanitize("kernel-address"))) void \
    __asan_##name##_noabort(void *at, ##__VA_ARGS__) {                                            \
        if ((stand_in_size)at - stand_in_arena[0] < stand_in_arena[1]) {                          \
            stand_in_check((stand_in_size)at, len, use);                                          \
        }                                                                                         \
    }
#define STAND_IN_HOOKS(size, len, ...)                      \
    STAND_IN_HOOK(load##size, len, "a load", ##__VA_ARGS__) \
    STAND_IN_HOOK(store##size, len, "a store", ##__VA_ARGS__)
STAND_IN_HOOKS(1, 1)
STAND_IN_HOOKS(2, 2)
STAND_IN_HOOKS(4, 4)
STAND_IN_HOOKS(8, 8)
STAND_IN_HOOKS(16, 16)
STAND_IN_HOOKS(N, len, long len)

extern "C" void stand_in_barrier();
#define __syncthreads stand_in_barrier
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define fabsf __builtin_fabsf
#define copysignf __builtin_copysignf
#define fminf __builtin_fminf
#define __ldg(at) (*(at))
#define fmaf __builtin_fmaf
#define sqrtf __builtin_sqrtf

// CUDA's overloads convert their operands as the operators do.
template <class A, class B> static inline auto min(A a, B b) -> decltype(a + b) {
    return (decltype(a + b))a < (decltype(a + b))b ? a : b;
}

template <class A, class B> static inline auto max(A a, B b) -> decltype(a + b) {
    return (decltype(a + b))a > (decltype(a + b))b ? a : b;
}

static inline int __clzll(long long x) {
    return x ? __builtin_clzll(x) : 64;
}

static inline unsigned __umulhi(unsigned a, unsigned b) {
    return (unsigned long long)a * b >> 32;
}

// A GPU's is up to two steps from the quotient, so this one is too.
static inline float __fdividef(float a, float b) {
    return __uint_as_float(__float_as_uint(a / b) + __float_as_uint(b) * 2654435761u % 5 - 2);
}

// instructions.cc
#define __CUDA_ARCH__ 900
extern "C" unsigned stand_in_narrow_pair(const char *instruction, float first, float second);
extern "C" unsigned stand_in_widen_pair(const char *instruction, unsigned short pair);
extern "C" float stand_in_widen_half(unsigned short code);
extern "C" float stand_in_fma_toward(int direction, float a, float b, float c);
#define NC_NARROW_PAIR(name, kind, to, first, second) to = stand_in_narrow_pair(name, first, second)
#define NC_WIDEN_PAIR(name, to, pair) to = stand_in_widen_pair(name, pair)
#define NC_WIDEN_HALF(to, code) to = stand_in_widen_half(code)
#define __fmaf_rd(a, b, c) stand_in_fma_toward(-1, a, b, c)
#define __fmaf_ru(a, b, c) stand_in_fma_toward(1, a, b, c)
#define __fmul_rz(a, b) stand_in_fma_toward(0, a, b, -0.0f)

static inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> shift % 32;
}

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    unsigned long long bytes = (unsigned long long)high << 32 | low, chosen = 0;
    for (int i = 0; i < 4; i++) chosen |= (bytes >> 8 * (choices >> 4 * i & 7) & 0xff) << 8 * i;
    return chosen;
}

static inline void atomicMax(unsigned *at, unsigned value) {
    *at = max(*at, value);
}

template <class... Parameter> struct stand_in_entry {
    void (*kernel)(Parameter...);

    stand_in_size size(stand_in_size index) const {
        const stand_in_size sizes[] = {sizeof(Parameter)..., 0};
        return sizes[index];
    }

    template <stand_in_size... index> void call(void *const *values) const {
        kernel(*(Parameter *)values[index]...);
    }

    void run(void *const *values) const {
        call<__integer_pack(sizeof...(Parameter))...>(values);
    }
};
template <class... Parameter>
stand_in_entry(void (*)(Parameter...)) -> stand_in_entry<Parameter...>;

// stand_in.h's `Kernel`.
#define STAND_IN_EXPORTS                                                           \
    extern "C" const struct stand_in_exports {                                     \
        stand_in_size (*parameter_size)(stand_in_size);                            \
        void (*run)(const stand_in_thread *, void *const *);                       \
    } stand_in_kernel = {                                                          \
        [](stand_in_size index) { return stand_in_entry{nc_kernel}.size(index); }, \
        [](const stand_in_thread *thread, void *const *values) {                   \
            stand_in_running = thread;                                             \
            stand_in_entry{nc_kernel}.run(values);                                 \
        },                                                                         \
    };
