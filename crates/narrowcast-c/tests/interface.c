/* The C interface on small arrays whose results are known, and on bad arguments. */
#include <dlpack/dlpack.h>
#include <narrowcast.h>
#include <string.h>

#include "check.h"

#define OK(call) CHECK((call) == NARROWCAST_OK)
#define FAILS(call, status, words) \
    CHECK((call) == NARROWCAST_ERROR_##status && strstr(narrowcast_error_message(), words))

static const int64_t two[] = {2}, three[] = {3}, two_by_three[] = {2, 3};

static narrowcast_view dense(const void *data, narrowcast_dtype dtype, int rank,
                             const int64_t *shape) {
    narrowcast_view view = {data, dtype, rank, shape, NULL, 0, 0};
    return view;
}

static void casts(void) {
    const double x[] = {1.0 + 0x1p-11 + 0x1p-40, -2, 7e4};
    uint16_t y[3];
    narrowcast_options options = NARROWCAST_OPTIONS_INIT;
    narrowcast_loss_report report = NARROWCAST_LOSS_REPORT_INIT;
    narrowcast_view source = dense(x, NARROWCAST_F64, 1, three),
                    target = dense(y, NARROWCAST_F16, 1, three);
    const int64_t backwards[] = {-8};

    OK(narrowcast_cast_array(x, NARROWCAST_F64, y, NARROWCAST_F16, 3, NULL));
    CHECK(y[0] == 0x3c01 && y[1] == 0xc000 && y[2] == 0x7c00);
    OK(narrowcast_loss(&source, NARROWCAST_F16, &report, NULL));
    CHECK(report.count == 3 && report.overflowed == 1 && report.max_abs_error > 1e308);
    CHECK(report.sqnr_db < -1e308);

    options.rounding = NARROWCAST_TOWARD_ZERO;
    source.strides = backwards;
    source.offset = 16;
    target.flags = NARROWCAST_SWAPPED;
    OK(narrowcast_cast(&source, &target, &options));
    CHECK(y[0] == 0xff7b && y[1] == 0x00c0 && y[2] == 0x003c);

    OK(narrowcast_cast_array(x, NARROWCAST_F64, y, NARROWCAST_E2M1_PACKED, 2, NULL));
    CHECK((y[0] & 0xff) == 0xc2);
    OK(narrowcast_cast_array(NULL, NARROWCAST_F64, NULL, NARROWCAST_F16, 0, NULL));
}

static void overlap(void) {
    enum { COUNT = 5000 };
    static float memory[COUNT + 1];
    const int64_t all[] = {COUNT};
    narrowcast_view low = dense(memory, NARROWCAST_F32, 1, all),
                    high = dense(memory + 1, NARROWCAST_F32, 1, all);
    const narrowcast_view first = dense(memory + 1, NARROWCAST_F32, 0, NULL);
    int i;
    for (i = 0; i < COUNT; i++) {
        memory[i] = (float)(i % 200);
    }
    OK(narrowcast_cast_array(memory, NARROWCAST_F32, (char *)memory + 1, NARROWCAST_BF16, COUNT,
                             NULL));
    OK(narrowcast_cast_array((char *)memory + 1, NARROWCAST_BF16, memory, NARROWCAST_F32, COUNT,
                             NULL));
    OK(narrowcast_add(&low, &first, &high, NULL));
    for (i = 0; i < COUNT; i++) {
        CHECK(memory[i + 1] == (float)(i % 200 + 1));
    }
    OK(narrowcast_sum(&high, NULL, 0, &first, NULL));
    CHECK(memory[1] == 25 * 20100);
}

static void arithmetic(void) {
    const float a[] = {1, 2, 3, 4, 5, 6}, b[] = {2, 4, 8}, one = 1;
    const uint16_t halves[] = {0x4400, 0x7e00};
    const int32_t last = -1;
    float out[6];
    uint16_t roots[2];
    const narrowcast_view matrix = dense(a, NARROWCAST_F32, 2, two_by_three),
                          row = dense(b, NARROWCAST_F32, 1, three);
    const narrowcast_view number = dense(&one, NARROWCAST_F32, 0, NULL),
                          column = dense(out, NARROWCAST_F32, 1, two);
    const narrowcast_view target = dense(out, NARROWCAST_F32, 2, two_by_three);
    const narrowcast_view squares = dense(halves, NARROWCAST_F16, 1, two),
                          results = dense(roots, NARROWCAST_F16, 1, two);

    CHECK(narrowcast_add(&matrix, &row, &target, NULL) == NARROWCAST_OK && out[5] == 14);
    CHECK(narrowcast_subtract(&matrix, &row, &target, NULL) == NARROWCAST_OK && out[5] == -2);
    CHECK(narrowcast_divide(&matrix, &row, &target, NULL) == NARROWCAST_OK && out[5] == 0.75F);
    CHECK(narrowcast_multiply(&matrix, &row, 0.5F, &target, NULL) == NARROWCAST_OK && out[5] == 24);
    CHECK(narrowcast_fma(&matrix, &row, &number, &target, NULL) == NARROWCAST_OK && out[5] == 49);
    CHECK(narrowcast_sum(&matrix, &last, 1, &column, NULL) == NARROWCAST_OK && out[1] == 15);
    CHECK(narrowcast_mean(&matrix, &last, 1, &column, NULL) == NARROWCAST_OK && out[1] == 5);
    CHECK(narrowcast_vecdot(&matrix, &row, -1, &column, NULL) == NARROWCAST_OK && out[1] == 76);
    OK(narrowcast_math(NARROWCAST_SQRT, &squares, &results, NULL));
    CHECK(roots[0] == 0x4000 && roots[1] == 0x7e00);
    FAILS(narrowcast_math(NARROWCAST_SQRT, &row, &row, NULL), TYPE, "bf16 or f16");
    FAILS(narrowcast_add(&matrix, &row, &column, NULL), SHAPE, "");
    FAILS(narrowcast_sum(&matrix, NULL, 1, &column, NULL), ARGUMENT, "axes is NULL");
    CHECK(out[1] == 76);
}

static void search(void) {
    const int64_t shape[] = {3, 2}, two[] = {2}, four[] = {4};
    float x[] = {1, 0, 0, 6, 2, 2}, weights[] = {1, 0.5F}, best[4] = {0};
    int64_t places[4] = {0};
    uint8_t codes[3], scales[3];
    narrowcast_quantized quantized = {NARROWCAST_MXFP4, 1, NULL, sizeof codes, NULL, sizeof scales};
    const narrowcast_view rows = dense(x, NARROWCAST_F32, 2, shape),
                          query = dense(weights, NARROWCAST_F32, 1, two),
                          scores = dense(best, NARROWCAST_F32, 1, two),
                          indices = dense(places, NARROWCAST_I64, 1, two),
                          short_indices = dense(places, NARROWCAST_I32, 1, two),
                          more_scores = dense(best, NARROWCAST_F32, 1, four),
                          more_indices = dense(places, NARROWCAST_I64, 1, four);
    FAILS(narrowcast_search(&rows, &query, &more_scores, &more_indices, NULL), SHAPE, "no more");
    FAILS(narrowcast_search(&rows, &query, &scores, &short_indices, NULL), TYPE, "i64");
    CHECK(best[0] == 0);
    OK(narrowcast_search(&rows, &query, &scores, &indices, NULL));
    CHECK(best[0] == 3 && best[1] == 3 && places[0] == 1 && places[1] == 2);

    quantized.codes = codes;
    quantized.scales = scales;
    OK(narrowcast_quantize(&rows, &quantized, NULL));
    weights[1] = -1;
    OK(narrowcast_search_quantized(&quantized, shape, &query, &scores, &indices, NULL));
    CHECK(best[0] == 1 && best[1] == 0 && places[0] == 0 && places[1] == 2);
}

static void importance(void) {
    const int64_t shape[] = {32}, shorter[] = {31};
    float x[32], weights[32] = {0}, decoded[32];
    uint8_t codes[16];
    uint16_t scales[2];
    narrowcast_quantized quantized = {NARROWCAST_Q4_1, 0, NULL, sizeof codes, NULL, sizeof scales};
    const narrowcast_view source = dense(x, NARROWCAST_F32, 1, shape),
                          columns = dense(weights, NARROWCAST_F32, 1, shape),
                          fewer = dense(weights, NARROWCAST_F32, 1, shorter),
                          target = dense(decoded, NARROWCAST_F32, 1, shape);
    int i;
    for (i = 0; i < 32; i++) {
        x[i] = (float)i;
    }
    weights[3] = 1;
    quantized.codes = codes;
    quantized.scales = scales;
    OK(narrowcast_quantize_weighted(&source, &columns, &quantized, NULL));
    OK(narrowcast_dequantize(&quantized, &target, NULL));
    CHECK(decoded[3] > 2.99F && decoded[3] < 3.01F && decoded[31] > 29);
    FAILS(narrowcast_quantize_weighted(&source, &fewer, &quantized, NULL), SHAPE, "importance");
}

static void quantization(void) {
    const int64_t shape[] = {2, 32};
    float x[64], decoded[64];
    uint8_t codes[32], scales[4];
    narrowcast_quantized quantized = {NARROWCAST_NVFP4, 0, NULL, 0, NULL, 0};
    const narrowcast_view source = dense(x, NARROWCAST_F32, 2, shape),
                          target = dense(decoded, NARROWCAST_F32, 2, shape);
    int i;
    for (i = 0; i < 64; i++) {
        x[i] = (float)(i % 3) * 3;
    }
    OK(narrowcast_quantized_size(2, shape, &quantized));
    CHECK(quantized.codes_bytes == sizeof codes && quantized.scales_bytes == sizeof scales);
    FAILS(narrowcast_quantize(&source, &quantized, NULL), ARGUMENT, "codes is NULL");
    quantized.codes = quantized.scales = codes;
    FAILS(narrowcast_quantize(&source, &quantized, NULL), ARGUMENT, "overlap");
    quantized.scales = scales;
    OK(narrowcast_quantize(&source, &quantized, NULL));
    CHECK(quantized.global_scale == 448 && codes[0] == 0x50 && scales[3] == 0x7e);
    OK(narrowcast_dequantize(&quantized, &target, NULL));
    for (i = 0; i < 64; i++) {
        CHECK(decoded[i] == x[i]);
    }
    quantized.scales_bytes--;
    FAILS(narrowcast_dequantize(&quantized, &target, NULL), SHAPE, "take 4 bytes");
}

static void dlpack(void) {
    uint16_t words[] = {0, 0x3f80, 0x4000, 0x4040, 0x4080, 0x40a0, 0x40c0};
    int64_t shape[] = {2, 3}, strides[] = {1, 2};
    DLTensor tensor = {words, {kDLCPU, 0}, 2, {kDLBfloat, 16, 1}, shape, strides, 2};
    float out[6];
    narrowcast_view view, target = dense(out, NARROWCAST_F32, 2, two_by_three);
    OK(narrowcast_view_from_dlpack(&tensor, &view));
    OK(narrowcast_cast(&view, &target, NULL));
    CHECK(out[0] == 1 && out[1] == 3 && out[3] == 2 && out[5] == 6);
    tensor.device.device_type = kDLCUDA;
    OK(narrowcast_view_from_dlpack(&tensor, &view));
    FAILS(narrowcast_cast(&view, &target, NULL), ARGUMENT, "GPU");
    tensor.dtype.lanes = 4;
    FAILS(narrowcast_view_from_dlpack(&tensor, &view), TYPE, "4 lanes");
}

static void bad_arguments(void) {
    const float x[] = {1, 2};
    float y[] = {7, 7};
    const int64_t negative[] = {-2}, still[] = {0}, far[] = {INT64_MAX};
    const narrowcast_view source = dense(x, NARROWCAST_F32, 1, two),
                          good = dense(y, NARROWCAST_F32, 1, two);
    narrowcast_view bad;
    narrowcast_device *device;
    struct {
        narrowcast_options known;
        uint64_t newer;
    } longer = {NARROWCAST_OPTIONS_INIT, 1};
    narrowcast_options options = NARROWCAST_OPTIONS_INIT;
#define REFUSED(change, status, words) \
    bad = good;                        \
    bad.change;                        \
    FAILS(narrowcast_cast(&source, &bad, NULL), status, words)

    REFUSED(data = NULL, ARGUMENT, "data of target is NULL");
    REFUSED(shape = NULL, ARGUMENT, "shape of target is NULL");
    REFUSED(dtype = 0, ARGUMENT, "narrowcast_dtype");
    REFUSED(dtype = 22, ARGUMENT, "narrowcast_dtype");
    REFUSED(rank = -1, SHAPE, "rank");
    REFUSED(rank = 65, SHAPE, "rank");
    REFUSED(shape = negative, SHAPE, "length -2");
    REFUSED(shape = three, SHAPE, "");
    REFUSED(strides = still, SHAPE, "");
    REFUSED(strides = far, SHAPE, "");
    REFUSED(flags = 64, ARGUMENT, "flags");
    FAILS(narrowcast_cast(NULL, &good, NULL), ARGUMENT, "source is NULL");
    FAILS(narrowcast_cast_array(x, NARROWCAST_F32, y, NARROWCAST_F32, SIZE_MAX, NULL), SHAPE, "");
    FAILS(narrowcast_loss(&source, NARROWCAST_F16, NULL, NULL), ARGUMENT, "NULL");
    FAILS(narrowcast_quantize(&source, NULL, NULL), ARGUMENT, "NULL");
    FAILS(narrowcast_view_from_dlpack(NULL, &bad), ARGUMENT, "NULL");
    FAILS(narrowcast_device_from_opencl_queue(NULL, &device), ARGUMENT, "NULL");
    FAILS(narrowcast_device_cast(device, &source, &good, NULL), ARGUMENT, "NULL");
    FAILS(narrowcast_device_on_cuda_stream(9999, NULL, &device), DEVICE, "");
    narrowcast_device_close(device);

    options.seed = 3;
    FAILS(narrowcast_cast(&source, &good, &options), ARGUMENT, "no effect");
    options.rounding = NARROWCAST_STOCHASTIC;
    FAILS(narrowcast_math(NARROWCAST_ABS, &source, &good, &options), ARGUMENT, "no effect");
    options.scale_rule = NARROWCAST_SCALE_BEST;
    FAILS(narrowcast_add(&source, &source, &good, &options), ARGUMENT, "no effect");
    options.scale_rule = 0;
    options.seed = 0;
    options.rounding = 7;
    FAILS(narrowcast_cast(&source, &good, &options), ARGUMENT, "narrowcast_rounding");
    options.size = 0;
    FAILS(narrowcast_cast(&source, &good, &options), ARGUMENT, "NARROWCAST_OPTIONS_INIT");
    longer.known.size = sizeof longer;
    FAILS(narrowcast_cast(&source, &good, &longer.known), ARGUMENT, "newer");
    CHECK(y[0] == 7 && y[1] == 7);
    longer.newer = 0;
    OK(narrowcast_cast(&source, &good, &longer.known));
}

int main(void) {
    casts();
    overlap();
    arithmetic();
    quantization();
    importance();
    search();
    dlpack();
    bad_arguments();
    return 0;
}
