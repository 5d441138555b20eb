// The bulk functions take ranges, views, numbers and other libraries' types.
#include <Eigen/Core>
#include <array>
#include <narrowcast.hpp>
#if __cplusplus >= 202002L
#include <span>
#endif
#if __cplusplus > 202002L && __has_include(<stdfloat>)
#include <stdfloat>
#endif

#include "check.h"

namespace nc = narrowcast;

struct own_half {
    std::uint16_t bits;
};

template <>
struct narrowcast::dtype_of<own_half> : dtype_constant<NARROWCAST_F16> {};

static_assert(!std::is_convertible_v<std::array<bool, 2> &, nc::view_mut>);
static_assert(!std::is_convertible_v<const std::vector<float> &, nc::view_mut>);
static_assert(!std::is_convertible_v<float, nc::view_mut> &&
              !std::is_convertible_v<nc::view, nc::view_mut>);

namespace {

template <class T>
void check_half() {
    std::array<T, 2> halves{};
    nc::cast(std::array{1.0F, -2.5F}, halves);
    CHECK(static_cast<float>(halves[1]) == -2.5F && nc::f16(halves[1]) == -2.5F);
}

template <class Call>
narrowcast_status status_of(Call call) {
    try {
        call();
    } catch (const nc::error &error) {
        return error.status();
    }
    return NARROWCAST_OK;
}

}  // namespace

int main() {
    check_half<nc::bf16>();
    check_half<Eigen::bfloat16>();
    check_half<Eigen::half>();
#ifdef __FLT16_MAX__
    check_half<_Float16>();
#endif
#ifdef __STDCPP_BFLOAT16_T__
    check_half<std::bfloat16_t>();
#endif

    const float floats[] = {1, 2, 3, 4, 5, 6.001F};
    std::vector<own_half> own(6);
    nc::cast(floats, own, nc::rounding::up);
    CHECK(own[5].bits == 0x4601);
    CHECK(nc::loss(floats, NARROWCAST_E2M1).max_abs_error == 1);
#if __cplusplus >= 202002L
    nc::cast(std::span(floats).first(2), std::span(own).last(2));
    CHECK(own[5].bits == 0x4000);
#endif

    std::vector<nc::bf16> values(6);
    nc::cast(nc::view(floats, {3, 2}, {4, 12}), nc::view_mut(values.data(), {3, 2}));
    nc::multiply(values, 2, values);
    nc::add(values, 0.0, values, nc::options(nc::mode().saturating()).threads(1));
    CHECK(values[1] == 8 && values[2] == 4);
    float total = 0;
    nc::sum(values, total);
    CHECK(total == 42);
    nc::vecdot(values, values, total);
    CHECK(total == 364);
    std::array<float, 2> means{};
    nc::mean(nc::view(values.data(), {3, means.size()}), means, {0});
    CHECK(means[0] == 4 && means[1] == 10);

    std::vector<float> decoded(6);
    nc::dequantize(nc::quantize(values, NARROWCAST_MXFP8), decoded);
    CHECK(decoded[1] == 8);
    const std::vector<float> importance(6, 1);
    nc::dequantize(nc::quantize_weighted(values, importance, NARROWCAST_MXFP8), decoded);
    CHECK(decoded[1] == 8);

    nc::sum(nc::view(floats, {3}, {8}), total);
    CHECK(total == 9);

    const Eigen::MatrixXf matrix = Eigen::Map<const Eigen::MatrixXf>(floats, 2, 2);
    Eigen::Matrix<Eigen::half, 2, 2, Eigen::RowMajor> rows;
    nc::cast(matrix, rows);
    CHECK(rows.cast<float>() == matrix);
    nc::cast(matrix.transpose(), rows);
    CHECK(rows.cast<float>() == matrix.transpose());
    nc::sum(matrix.row(1), total);
    CHECK(total == 6);

    std::array<nc::bf16, 1> tiny{0x1p-100};
    nc::multiply(tiny, 0x1p140, tiny);
    std::array<double, 1> doubles{1};
    nc::fma(doubles, 0.1, 0, doubles);
    std::array<std::int64_t, 1> longs{};
    nc::add(longs, INT64_MAX - 1, longs);
    CHECK(tiny[0] == 0x1p40F && doubles[0] == 0.1 && longs[0] == INT64_MAX - 1);
    const nc::options best = nc::options().scale_rule(NARROWCAST_SCALE_BEST);
    CHECK(status_of([&] { nc::cast(tiny, doubles, best); }) == NARROWCAST_ERROR_ARGUMENT);
    CHECK(status_of([&] { nc::cast(floats, means); }) == NARROWCAST_ERROR_SHAPE);
}
