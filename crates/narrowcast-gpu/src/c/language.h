// All that differs between OpenCL C and CUDA in the functions below.
#ifdef __OPENCL_VERSION__
typedef ulong nc_u64;
typedef long nc_i64;
#define NC_FN static inline __attribute__((always_inline))
#define nc_bits(x) as_uint(x)
#define nc_float(bits) as_float(bits)
#define nc_leading_zeros(x) ((int)clz((nc_u64)(x)))
#define nc_multiply_high(a, b) mul_hi((nc_u32)(a), (nc_u32)(b))
#define nc_rough_sqrt(x) sqrt(x)
#else
typedef unsigned long long nc_u64;
typedef long long nc_i64;
#define NC_FN __device__ __forceinline__
#define nc_bits(x) __float_as_uint(x)
#define nc_float(bits) __uint_as_float(bits)
#define nc_leading_zeros(x) __clzll((nc_i64)(x))
#define nc_multiply_high(a, b) __umulhi(a, b)
#define nc_rough_sqrt(x) sqrtf(x)
#endif
typedef unsigned int nc_u32;

// An element type. Given a constant such as NC_BF16, a function folds to that type's own code.
typedef struct {
    nc_u64 sign_mask, magnitude_mask, max_code, nan_code;
    int bits, fraction_bits, bias, is_float, has_zero, has_negative_zero, has_infinity, has_nan;
} nc_type;
