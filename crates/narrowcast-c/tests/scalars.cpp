// The C++ scalars give the Rust library's bits, on every code and on the hard cases, which come
// in on standard input as the hexadecimal bits of doubles.
#include <cstring>
#include <iostream>
#include <narrowcast.hpp>
#include <random>
#include <sstream>
#include <unordered_set>

#include "check.h"

namespace nc = narrowcast;
using bf16_limits = std::numeric_limits<nc::bf16>;
using f16_limits = std::numeric_limits<nc::f16>;

static_assert(nc::bf16(1.0F / 3).to_bits() == 0x3eab);
static_assert(nc::f16(65519.9).to_bits() == 0x7bff &&
              nc::e4m3(1000, nc::mode().saturating()) == 448);
static_assert(nc::bf16((1 << 25) - 1, nc::rounding::toward_zero).to_bits() == 0x4bff);
static_assert(nc::bf16(1) / nc::bf16(3) == nc::bf16(1.0 / 3) && nc::isinf(nc::f16(1) / nc::f16(0)));
static_assert(nc::sqrt(nc::f16(2)).to_bits() == 0x3da8 && nc::exp(nc::f16(1)).to_bits() == 0x4170);
static_assert(nc::bf16::from_f32_upper_bits(1.0078F) == 1 && nc::f16(2.5).to<int>() == 2 &&
              nc::f16(-1).to<unsigned>() == 0);
static_assert(std::is_same_v<decltype(nc::bf16(1) + 0.5F), float> &&
              std::is_trivially_copyable_v<nc::bf16>);
static_assert((nc::bf16(0x1p-100) *= 0x1p140) == 0x1p40F &&
              (nc::bf16(0x1p-100) /= 0x1p-160) == 0x1p60F);
static_assert((nc::bf16(1) += 1e-300) == 1 && (nc::bf16(0) *= 1e300) == 0 &&
              nc::isinf(nc::f16(1) -= 1e300));
enum plain_enum { three = 3 };
static_assert(++nc::bf16(three) == 4 && !std::is_constructible_v<nc::bf16, long double>);
// An integer that may be meant as bf16's bits is never taken as a number unasked.
static_assert(!std::is_convertible_v<int, nc::bf16> && !std::is_assignable_v<nc::bf16 &, int> &&
              !std::is_assignable_v<volatile nc::bf16 &, unsigned>);
static_assert(!std::is_constructible_v<nc::bf16, std::uint16_t> &&
              !std::is_constructible_v<std::uint16_t, nc::bf16> &&
              !std::is_constructible_v<std::uint16_t, volatile nc::bf16 &>);
constexpr nc::bf16 zero = 0;  // NOLINT: the literal is the point
static_assert(zero.to_bits() == 0 && static_cast<int>(nc::bf16(3)) == 3 &&
              nc::bf16(3).to<std::uint16_t>() == 3 &&
              std::is_convertible_v<std::uint16_t, nc::f16>);
static_assert(sizeof(nc::bf16) == 2 && sizeof(nc::e5m2) == 1);
static_assert(bf16_limits::epsilon().to_bits() == 0x3c00 &&
              bf16_limits::signaling_NaN().to_bits() == 0x7fa0);
static_assert(bf16_limits::min().to_bits() == 0x0080 && bf16_limits::lowest().to_bits() == 0xff7f);
static_assert(bf16_limits::min_exponent10 == -37 && bf16_limits::max_exponent10 == 38);
static_assert(f16_limits::max() == 65504 && f16_limits::digits10 == 3 &&
              f16_limits::max_digits10 == 5);
static_assert(f16_limits::min_exponent == -13 && f16_limits::max_exponent == 16);
static_assert(f16_limits::min_exponent10 == -4 && f16_limits::infinity().to_bits() == 0x7c00);
static_assert(std::numeric_limits<nc::e4m3fnuz>::max() == 240 &&
              !std::numeric_limits<nc::e4m3>::has_infinity);

namespace {

constexpr std::uint64_t seed = 7;

template <class To, class From>
To with_bits(From bits) {
    To value;
    std::memcpy(static_cast<void *>(&value), &bits, sizeof value);
    return value;
}

template <class T, class Scalar>
void compare(const std::vector<T> &expected, Scalar scalar) {
    for (std::size_t i = 0; i < expected.size(); i++) {
        const T found = scalar(i);
        CHECK(std::memcmp(&found, &expected[i], sizeof found) == 0);  // NOLINT: NaNs' bits count
    }
}

// Compares a bulk function with a scalar one in every mode.
template <class T, class Bulk, class Scalar>
void in_every_mode(std::size_t count, Bulk bulk, Scalar scalar) {
    std::vector<T> expected(count);
    for (int code = 0; code < 14; code++) {
        const auto mode_at = [&](std::size_t i) {
            const nc::mode mode =
                code >= 12 ? nc::mode::stochastic(seed, i) : static_cast<nc::rounding>(code / 2);
            return code % 2 == 1 ? mode.saturating() : mode;
        };
        bulk(expected, mode_at(0));
        compare(expected, [&](std::size_t i) { return scalar(i, mode_at(i)); });
    }
}

template <class To, class From>
void check_cast(const std::vector<From> &values) {
    in_every_mode<To>(
        values.size(), [&](auto &out, auto how) { nc::cast(values, out, how); },
        [&](std::size_t i, nc::mode mode) {
            if constexpr (std::is_integral_v<To>) {
                return values[i].template to<To>(mode);
            } else {
                return To(values[i], mode);
            }
        });
}

template <class T>
std::vector<T> all_codes() {
    std::vector<T> codes;
    for (unsigned code = 0; code < 1U << 8 * sizeof(T); code++) {
        codes.push_back(T::from_bits(static_cast<typename T::bits_type>(code)));
    }
    return codes;
}

template <class T>
void check_conversions(std::vector<double> doubles) {
    const auto codes = all_codes<T>();
    std::vector<float> floats(codes.size());
    nc::cast(codes, floats);
    compare(floats, [&](std::size_t i) { return static_cast<float>(codes[i]); });

    // Each tie between two codes, with its neighbours.
    for (std::size_t i = 1; i < codes.size(); i++) {
        const double tie = (static_cast<double>(codes[i - 1]) + static_cast<double>(codes[i])) / 2;
        for (const int step : {-1, 0, 1}) {
            doubles.push_back(with_bits<double>(with_bits<std::uint64_t>(tie) + step));
            floats.push_back(
                with_bits<float>(with_bits<std::uint32_t>(static_cast<float>(tie)) + step));
        }
    }
    std::mt19937_64 random(1);  // NOLINT: seeded on purpose
    std::vector<std::int64_t> integers{INT64_MIN, INT64_MAX, 0};
    for (int i = 0; i < 5000; i++) {
        floats.push_back(with_bits<float>(static_cast<std::uint32_t>(random())));
        doubles.push_back(with_bits<double>(random()));
        integers.push_back(static_cast<std::int64_t>(random()) >> i % 64);
    }
    check_cast<T>(floats);
    check_cast<T>(doubles);
    check_cast<T>(integers);
    check_cast<T>(all_codes<std::conditional_t<std::is_same_v<T, nc::f16>, nc::bf16, nc::f16>>());
    check_cast<std::int16_t>(codes);
    check_cast<std::uint64_t>(codes);
}

template <class T>
void check_arithmetic() {
    // All pairs of FP8, and each 16-bit code against one that is near it or anywhere.
    std::vector<T> a, b, c;
    std::mt19937 random(2);  // NOLINT: seeded on purpose
    for (unsigned i = 0; i < 1U << 16; i++) {
        using bits = typename T::bits_type;
        const auto near = (i ^ random() % 1024) ^ (random() & 0x8000);
        a.push_back(T::from_bits(static_cast<bits>(i)));
        b.push_back(T::from_bits(static_cast<bits>(sizeof(T) == 1 ? i >> 8
                                                   : i % 2 == 0   ? near
                                                                  : random())));
        c.push_back(T::from_bits(static_cast<bits>(random())));
    }
    std::vector<T> nearest(a.size());
#define OPERATION(name, sign, assigning)                                           \
    in_every_mode<T>(                                                              \
        a.size(), [&](auto &out, auto how) { nc::name(a, b, out, how); },          \
        [&](std::size_t i, nc::mode mode) { return nc::name(a[i], b[i], mode); }); \
    nc::name(a, b, nearest);                                                       \
    compare(nearest, [&](std::size_t i) { return a[i] sign b[i]; });               \
    compare(nearest, [&](std::size_t i) { return T(a[i]) assigning b[i]; })
    OPERATION(add, +, +=);
    OPERATION(subtract, -, -=);
    OPERATION(multiply, *, *=);
    OPERATION(divide, /, /=);
    in_every_mode<T>(
        a.size(), [&](auto &out, auto how) { nc::fma(a, b, c, out, how); },
        [&](std::size_t i, nc::mode mode) { return nc::fma(a[i], b[i], c[i], mode); });
}

template <class T>
void check_volatile() {
    volatile T shared[2] = {1.5F, T(2)};
    T plain = shared[0];
    CHECK(plain == 1.5F && shared[0].to_bits() == plain.to_bits());
    static_assert(std::is_same_v<decltype(shared[0] * -shared[1]), T>);
    CHECK(shared[0] * -shared[1] == -3 && +shared[1] - plain == 0.5F && shared[0] + 1 == 2.5F);
    CHECK(shared[0] < shared[1] && plain <= shared[0] && abs(shared[1]) == 2);
    shared[0] += shared[1];
    shared[0] -= plain;
    shared[0] *= 3;
    shared[0] /= 0.5;
    plain *= shared[1];
    CHECK(shared[0] == 12 && plain == 3);
    plain = shared[1] = shared[0];
    shared[0] = 0.25F;
    CHECK(plain == 12 && T(shared[1]) == 12 && nc::f16(shared[0]) == 0.25F);
}

template <class T>
void check_type(const std::vector<double> &hard_cases) {
    check_volatile<T>();
    check_conversions<T>(hard_cases);
    check_arithmetic<T>();
    const auto codes = all_codes<T>();
    std::vector<T> results(codes.size());
#define FUNCTION(name, code)        \
    nc::math(code, codes, results); \
    compare(results, [&](std::size_t i) { return nc::name(codes[i]); })
    FUNCTION(abs, NARROWCAST_ABS);
    if constexpr (sizeof(T) == 2) {
        FUNCTION(sqrt, NARROWCAST_SQRT);
        FUNCTION(exp, NARROWCAST_EXP);
        FUNCTION(exp2, NARROWCAST_EXP2);
        FUNCTION(log, NARROWCAST_LOG);
        FUNCTION(log2, NARROWCAST_LOG2);
        FUNCTION(tanh, NARROWCAST_TANH);
    }
    for (const T x : codes) {
        const float value = x;
        CHECK(isnan(x) == (value != value) && isfinite(x) == (value - value == 0));
        CHECK(isnan(x) ? isnan(-x) : -x == -value);
    }
}

}  // namespace

int main() {
    std::vector<double> hard_cases;
    for (std::uint64_t bits = 0; std::cin >> std::hex >> bits;) {
        hard_cases.push_back(with_bits<double>(bits));
    }
    CHECK(!hard_cases.empty());
    check_type<nc::bf16>(hard_cases);
    check_type<nc::f16>(hard_cases);
    check_type<nc::e4m3>(hard_cases);
    check_type<nc::e5m2>(hard_cases);
    check_type<nc::e4m3fnuz>(hard_cases);
    check_type<nc::e5m2fnuz>(hard_cases);

    std::ostringstream text;
    text << nc::f16(1.5) << ' ' << nc::e4m3(-3);
    CHECK(text.str() == "1.5 -3");
    CHECK(std::unordered_set<nc::bf16>{0.0F, -0.0F, 1.0F}.size() == 2);
}
