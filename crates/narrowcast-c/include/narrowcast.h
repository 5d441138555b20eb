/* narrowcast: bf16, f16, FP8 and FP4, rounded once, with the same bits everywhere. C99.
 *
 * Options may be NULL for the defaults. An output may overlap its inputs in any way. Any thread
 * may call any function.
 *
 * A function that fails returns a status other than NARROWCAST_OK and has written no element.
 * narrowcast_error_message() then says why. The comments name a status without
 * NARROWCAST_ERROR_. Beside the failures that its comment lists, any function that returns a
 * status can fail with:
 *
 * - ARGUMENT, for a null pointer, an unknown code or flag, options whose size was not set, an
 *   option that has no effect, or NARROWCAST_WRAP with a float output;
 * - SHAPE, for a view with a negative length or more than 64 axes, one that splits a byte of
 *   packed FP4, or an output whose elements overlap each other;
 * - MEMORY, if there is too little for a copy of an input. */
#ifndef NARROWCAST_C_H
#define NARROWCAST_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t narrowcast_status;
enum {
    NARROWCAST_OK = 0,
    NARROWCAST_ERROR_ARGUMENT = 1, /* a null pointer, an unknown code, or options that do not fit */
    NARROWCAST_ERROR_SHAPE = 2,    /* shapes that disagree, or strides that cannot be used */
    NARROWCAST_ERROR_TYPE = 3,     /* a type that the operation does not take */
    NARROWCAST_ERROR_MEMORY = 4,
    NARROWCAST_ERROR_DEVICE = 5,  /* a GPU or its driver is missing, or has failed */
    NARROWCAST_ERROR_INTERNAL = 6 /* a fault in narrowcast; the output may be partly written */
};

/* The type of an array's elements. FP6 and NARROWCAST_E2M1 take a byte each. */
typedef int32_t narrowcast_dtype;
enum {
    NARROWCAST_F64 = 1,
    NARROWCAST_F32 = 2,
    NARROWCAST_F16 = 3,
    NARROWCAST_BF16 = 4,
    NARROWCAST_E4M3 = 5,
    NARROWCAST_E5M2 = 6,
    NARROWCAST_E4M3FNUZ = 7,
    NARROWCAST_E5M2FNUZ = 8,
    NARROWCAST_E2M3 = 9,
    NARROWCAST_E3M2 = 10,
    NARROWCAST_E2M1 = 11,
    NARROWCAST_E2M1_PACKED = 12, /* two to a byte, the even one low; the last axis has stride 1 */
    NARROWCAST_E8M0 = 13,
    NARROWCAST_U8 = 14,
    NARROWCAST_I8 = 15,
    NARROWCAST_U16 = 16,
    NARROWCAST_I16 = 17,
    NARROWCAST_U32 = 18,
    NARROWCAST_I32 = 19,
    NARROWCAST_U64 = 20,
    NARROWCAST_I64 = 21
};

typedef int32_t narrowcast_rounding;
enum {
    NARROWCAST_NEAREST_EVEN = 0,
    NARROWCAST_NEAREST_AWAY = 1,
    NARROWCAST_TOWARD_ZERO = 2,
    NARROWCAST_UP = 3,
    NARROWCAST_DOWN = 4,
    NARROWCAST_ODD = 5,
    NARROWCAST_STOCHASTIC = 6
};

/* What becomes of a value beyond the output's range. */
typedef int32_t narrowcast_overflow;
enum {
    NARROWCAST_STANDARD = 0, /* as in IEEE 754; an integer saturates */
    NARROWCAST_SATURATE = 1, /* the largest finite value */
    NARROWCAST_WRAP = 2      /* an integer keeps its low bits */
};

typedef int32_t narrowcast_function;
enum {
    NARROWCAST_SQRT = 1,
    NARROWCAST_EXP = 2,
    NARROWCAST_EXP2 = 3,
    NARROWCAST_LOG = 4,
    NARROWCAST_LOG2 = 5,
    NARROWCAST_TANH = 6,
    NARROWCAST_ABS = 7,
    NARROWCAST_ISNAN = 8
};

typedef int32_t narrowcast_scheme;
enum {
    NARROWCAST_FP8_TENSOR = 1,
    NARROWCAST_FP8_CHANNEL = 2,
    NARROWCAST_FP8_BLOCK = 3,
    NARROWCAST_MXFP8 = 4,
    NARROWCAST_MXFP6_E2M3 = 5,
    NARROWCAST_MXFP6_E3M2 = 6,
    NARROWCAST_MXFP4 = 7,
    NARROWCAST_NVFP4 = 8,
    NARROWCAST_Q8_0 = 9,
    NARROWCAST_Q4_0 = 10,
    NARROWCAST_Q4_1 = 11,
    NARROWCAST_Q5_0 = 12,
    NARROWCAST_Q5_1 = 13,
    NARROWCAST_Q2_K = 14,
    NARROWCAST_Q3_K = 15,
    NARROWCAST_Q4_K = 16,
    NARROWCAST_Q5_K = 17,
    NARROWCAST_Q6_K = 18,
    NARROWCAST_IQ4_NL = 19,
    NARROWCAST_IQ4_XS = 20,
    NARROWCAST_INT8_CHANNEL = 21,
    NARROWCAST_INT4 = 22,
    NARROWCAST_INT4_G64 = 23,
    NARROWCAST_INT4_G32 = 24
};

/* How a scheme's scales are chosen. 0 is the scheme's default. */
typedef int32_t narrowcast_scale_rule;
enum {
    NARROWCAST_SCALE_AMAX = 1,
    NARROWCAST_SCALE_FLOOR = 2,
    NARROWCAST_SCALE_EVEN = 3,
    NARROWCAST_SCALE_RCEIL = 4,
    NARROWCAST_SCALE_CEIL = 5,
    NARROWCAST_SCALE_BEST = 6
};

/* The flags of a view. */
enum {
    NARROWCAST_SWAPPED = 1,         /* each element's bytes are in the other order */
    NARROWCAST_ELEMENT_STRIDES = 2, /* the strides count elements, not bytes */
    NARROWCAST_ON_DEVICE = 4        /* the memory is a GPU's, so the CPU's functions refuse it */
};

/* An array in the caller's memory, at any alignment. An input is never written. */
typedef struct narrowcast_view {
    const void *data;
    narrowcast_dtype dtype;
    int32_t rank;
    const int64_t *shape;   /* the slowest axis first; may be NULL if the rank is 0 */
    const int64_t *strides; /* in bytes, of any sign; NULL is row-major */
    int64_t offset;         /* the bytes from data to the element whose indices are all 0 */
    uint32_t flags;
} narrowcast_view;

/* Start from NARROWCAST_OPTIONS_INIT. 0 is each field's default, and later releases only add
 * fields at the end. A function refuses a field that is set and would have no effect. */
typedef struct narrowcast_options {
    size_t size; /* sizeof(narrowcast_options) */
    narrowcast_rounding rounding;
    narrowcast_overflow overflow;
    uint64_t seed;    /* of stochastic rounding */
    uint64_t offset;  /* the first element's index in a larger array, for stochastic rounding */
    uint32_t threads; /* at most; 0 is NARROWCAST_THREADS, OMP_NUM_THREADS or all cores */
    narrowcast_scale_rule scale_rule;
} narrowcast_options;
#define NARROWCAST_OPTIONS_INIT \
    { sizeof(narrowcast_options), 0, 0, 0, 0, 0, 0 }

/* What a cast loses. Start from NARROWCAST_LOSS_REPORT_INIT. The error is infinite, and the SQNR
 * minus infinity, if a value became infinity or NaN or ceased to be that. */
typedef struct narrowcast_loss_report {
    size_t size; /* sizeof(narrowcast_loss_report) */
    uint64_t count;
    uint64_t overflowed;
    uint64_t underflowed;
    uint64_t nan;
    uint64_t infinite;
    double max_abs_error;
    double sqnr_db;
} narrowcast_loss_report;
#define NARROWCAST_LOSS_REPORT_INIT \
    { sizeof(narrowcast_loss_report), 0, 0, 0, 0, 0, 0, 0 }

/* A quantized array in the caller's two buffers, which are row-major. */
typedef struct narrowcast_quantized {
    narrowcast_scheme scheme;
    float global_scale; /* NVFP4's; narrowcast_quantize sets it, to 1 in other schemes */
    void *codes;
    size_t codes_bytes;
    void *scales;
    size_t scales_bytes;
} narrowcast_quantized;

/* The library's version, such as "0.3.0". */
const char *narrowcast_version(void);

/* Why this thread's latest failed call failed. The text lasts until another call fails there. */
const char *narrowcast_error_message(void);

/* Describes a DLPack DLTensor, which must outlive the view. Fails with TYPE for a type that
 * narrowcast lacks, one below 8 bits, or one with several lanes. */
narrowcast_status narrowcast_view_from_dlpack(const void *tensor, narrowcast_view *view);

/* Casts count contiguous elements, rounding each once. Fails with SHAPE if count is too large to
 * address, or is odd for NARROWCAST_E2M1_PACKED.
 *
 *     const float x[] = {0.1f, 1e5f};
 *     uint16_t y[2];
 *     narrowcast_options options = NARROWCAST_OPTIONS_INIT;
 *     options.overflow = NARROWCAST_SATURATE;
 *     narrowcast_cast_array(x, NARROWCAST_F32, y, NARROWCAST_F16, 2, &options);
 *     assert(y[0] == 0x2e66 && y[1] == 0x7bff);
 */
narrowcast_status narrowcast_cast_array(const void *source, narrowcast_dtype from, void *target,
                                        narrowcast_dtype to, size_t count,
                                        const narrowcast_options *options);

/* Casts one view into another. Fails with SHAPE if their shapes differ.
 *
 *     const float matrix[2][2] = {{1, 2}, {3, 4}};
 *     uint8_t column[2];
 *     const int64_t shape[] = {2}, strides[] = {sizeof matrix[0]};
 *     narrowcast_view source = {matrix, NARROWCAST_F32, 1, shape, strides, 0, 0};
 *     narrowcast_view target = {column, NARROWCAST_U8, 1, shape, NULL, 0, 0};
 *     narrowcast_cast(&source, &target, NULL);
 *     assert(column[0] == 1 && column[1] == 3);
 */
narrowcast_status narrowcast_cast(const narrowcast_view *source, const narrowcast_view *target,
                                  const narrowcast_options *options);

/* Reports what a cast would lose. Fails with ARGUMENT if the size of the report was not set. */
narrowcast_status narrowcast_loss(const narrowcast_view *source, narrowcast_dtype to,
                                  narrowcast_loss_report *report,
                                  const narrowcast_options *options);

/* a + b, rounded once. The inputs broadcast to the shape of the target as in NumPy, and a plain
 * number is a view of rank 0. The types may differ. Fails with SHAPE if an input does not
 * broadcast. */
narrowcast_status narrowcast_add(const narrowcast_view *a, const narrowcast_view *b,
                                 const narrowcast_view *target, const narrowcast_options *options);

/* a - b. It broadcasts and fails as narrowcast_add does. */
narrowcast_status narrowcast_subtract(const narrowcast_view *a, const narrowcast_view *b,
                                      const narrowcast_view *target,
                                      const narrowcast_options *options);

/* a / b. It broadcasts and fails as narrowcast_add does. Division by zero is no failure. */
narrowcast_status narrowcast_divide(const narrowcast_view *a, const narrowcast_view *b,
                                    const narrowcast_view *target,
                                    const narrowcast_options *options);

/* a * b * scale. It broadcasts and fails as narrowcast_add does, and fails with ARGUMENT if the
 * scale is not finite.
 *
 *     uint8_t pixels[] = {200, 100}, alphas[] = {255, 51};
 *     const int64_t shape[] = {2};
 *     narrowcast_view image = {pixels, NARROWCAST_U8, 1, shape, NULL, 0, 0};
 *     narrowcast_view mask = {alphas, NARROWCAST_U8, 1, shape, NULL, 0, 0};
 *     narrowcast_multiply(&image, &mask, 1.0f / 255, &image, NULL);
 *     assert(pixels[0] == 200 && pixels[1] == 20);
 */
narrowcast_status narrowcast_multiply(const narrowcast_view *a, const narrowcast_view *b,
                                      float scale, const narrowcast_view *target,
                                      const narrowcast_options *options);

/* a * b + c, rounded once. It broadcasts and fails as narrowcast_add does. */
narrowcast_status narrowcast_fma(const narrowcast_view *a, const narrowcast_view *b,
                                 const narrowcast_view *c, const narrowcast_view *target,
                                 const narrowcast_options *options);

/* A function of each element, to nearest-even. NARROWCAST_ABS and NARROWCAST_ISNAN take any
 * float type, and the others take bf16 and f16. The target has the type of the source, or
 * NARROWCAST_U8 for NARROWCAST_ISNAN. Fails with TYPE for other types, and with SHAPE if the
 * shapes differ. */
narrowcast_status narrowcast_math(narrowcast_function function, const narrowcast_view *source,
                                  const narrowcast_view *target, const narrowcast_options *options);

/* The exact sum over axis_count axes, rounded once. NULL and 0 mean all axes, and a negative
 * axis counts from the end. The target has any type, and the shape of the axes that remain.
 *
 * Fails with SHAPE if an axis does not exist or is named twice, or if the target has another
 * shape. Fails with ARGUMENT for NARROWCAST_WRAP.
 *
 *     const float x[] = {1e30f, 1, -1e30f};
 *     float total = 0;
 *     const int64_t shape[] = {3};
 *     narrowcast_view source = {x, NARROWCAST_F32, 1, shape, NULL, 0, 0};
 *     narrowcast_view target = {&total, NARROWCAST_F32, 0, NULL, NULL, 0, 0};
 *     narrowcast_sum(&source, NULL, 0, &target, NULL);
 *     assert(total == 1);
 */
narrowcast_status narrowcast_sum(const narrowcast_view *source, const int32_t *axes,
                                 size_t axis_count, const narrowcast_view *target,
                                 const narrowcast_options *options);

/* The exact mean, rounded once. It takes axes and fails as narrowcast_sum does. */
narrowcast_status narrowcast_mean(const narrowcast_view *source, const int32_t *axes,
                                  size_t axis_count, const narrowcast_view *target,
                                  const narrowcast_options *options);

/* Exact dot products along an axis, usually -1. The other axes broadcast. It fails as
 * narrowcast_sum does, and with SHAPE if the inputs differ in length along the axis or do not
 * broadcast. */
narrowcast_status narrowcast_vecdot(const narrowcast_view *a, const narrowcast_view *b,
                                    int32_t axis, const narrowcast_view *target,
                                    const narrowcast_options *options);

/* Sets codes_bytes and scales_bytes to what an array of this shape needs in quantized->scheme.
 *
 * Fails with SHAPE if the shape does not suit the scheme. NARROWCAST_FP8_BLOCK needs a matrix,
 * and the FP4 schemes need a last axis of even length. Only NARROWCAST_FP8_TENSOR takes the rank
 * 0. */
narrowcast_status narrowcast_quantized_size(int32_t rank, const int64_t *shape,
                                            narrowcast_quantized *quantized);

/* Quantizes into the two buffers, which may be larger than needed.
 *
 * Fails with TYPE unless the source is f32, bf16 or f16. Fails with SHAPE if the shape does not
 * suit the scheme or a buffer is too small. Fails with ARGUMENT if the buffers overlap each
 * other or the scheme lacks the scale rule.
 *
 *     float x[] = {-2.375f, -0.625f};
 *     uint8_t codes[1], scales[1];
 *     const int64_t shape[] = {2};
 *     narrowcast_view values = {x, NARROWCAST_F32, 1, shape, NULL, 0, 0};
 *     narrowcast_quantized quantized = {NARROWCAST_MXFP4, 1, codes, 1, scales, 1};
 *     narrowcast_quantize(&values, &quantized, NULL);
 *     narrowcast_dequantize(&quantized, &values, NULL);
 *     assert(x[0] == -2 && x[1] == -0.5f);
 */
narrowcast_status narrowcast_quantize(const narrowcast_view *source,
                                      narrowcast_quantized *quantized,
                                      const narrowcast_options *options);

/* As narrowcast_quantize, with scales that minimise the weighted squared error. The importance is
 * a vector of f32 with a weight for each index of the last axis, or NULL.
 *
 * Also fails with SHAPE if it has another length. Fails with ARGUMENT if it is no such vector, if a
 * weight is negative or not finite, or if the scale rule cannot be NARROWCAST_SCALE_BEST.
 */
narrowcast_status narrowcast_quantize_weighted(const narrowcast_view *source,
                                               const narrowcast_view *importance,
                                               narrowcast_quantized *quantized,
                                               const narrowcast_options *options);

/* Decodes into a target that has the shape of the array that was quantized.
 *
 * Fails with TYPE unless the target is f64, f32, bf16 or f16. Fails with SHAPE if its shape does
 * not suit the scheme or a buffer is too small. Fails with ARGUMENT if NVFP4's global scale is
 * not positive and finite, or another scheme's is neither 1 nor 0. */
narrowcast_status narrowcast_dequantize(const narrowcast_quantized *quantized,
                                        const narrowcast_view *target,
                                        const narrowcast_options *options);

/* Finds the k rows of a matrix that have the largest dot products with a query, best first. The
 * scores are those of narrowcast_vecdot. Of equal ones the lower index comes first, and NaN last.
 *
 * For one query of the shape [columns], scores and indices have the shape [k]. For queries of the
 * shape [n, columns] they have [n, k]. The indices are i64. The scores are f32, f64 or i64.
 *
 * Fails with SHAPE for other shapes, or if k is above the number of rows. Fails with TYPE for other
 * types, or for rows of a type that f32 does not hold. */
narrowcast_status narrowcast_search(const narrowcast_view *rows, const narrowcast_view *queries,
                                    const narrowcast_view *scores, const narrowcast_view *indices,
                                    const narrowcast_options *options);

/* As narrowcast_search, in a quantized matrix, whose shape has two lengths. It also
 * fails as narrowcast_dequantize does. */
narrowcast_status narrowcast_search_quantized(const narrowcast_quantized *rows,
                                              const int64_t *shape, const narrowcast_view *queries,
                                              const narrowcast_view *scores,
                                              const narrowcast_view *indices,
                                              const narrowcast_options *options);

/* A GPU and a queue on it. It holds compiled kernels, so keep it for as long as the queue. */
typedef struct narrowcast_device narrowcast_device;

/* Works on a cl_command_queue. A view's data is then a cl_mem. Fails with DEVICE if the queue
 * runs out of order, if the driver fails, or if the device cannot give the CPU's bits. */
narrowcast_status narrowcast_device_from_opencl_queue(void *queue, narrowcast_device **device);

/* Works on a cudaStream_t of the CUDA device with this number. NULL is the default stream. A
 * view's data is then a pointer to that device's memory. Fails with DEVICE if the driver, NVRTC
 * or the device is missing, or if the device cannot give the CPU's bits. */
narrowcast_status narrowcast_device_on_cuda_stream(int32_t number, void *stream,
                                                   narrowcast_device **device);

/* Frees a device. NULL is allowed. */
void narrowcast_device_close(narrowcast_device *device);

/* Queues narrowcast_cast, and does not wait for it. It fails as that function does, and with
 * DEVICE if the driver fails. It fails with ARGUMENT if a view is not in this device's memory,
 * is NARROWCAST_SWAPPED, or has a negative offset. */
narrowcast_status narrowcast_device_cast(const narrowcast_device *device,
                                         const narrowcast_view *source,
                                         const narrowcast_view *target,
                                         const narrowcast_options *options);

/* Queues narrowcast_multiply. It fails as that function and narrowcast_device_cast do, and with
 * TYPE for f64 and for 32- and 64-bit integers. */
narrowcast_status narrowcast_device_multiply(const narrowcast_device *device,
                                             const narrowcast_view *a, const narrowcast_view *b,
                                             float scale, const narrowcast_view *target,
                                             const narrowcast_options *options);

#ifdef __cplusplus
}
#endif

#endif
