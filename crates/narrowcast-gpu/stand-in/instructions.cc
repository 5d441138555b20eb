// The instructions of Hopper that the kernels use, from their definitions in NVIDIA's PTX manual.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>

#include "stand_in.h"

namespace {

struct Format {
    const char *pair;
    int bits, fraction_bits, bias;
    unsigned largest;
    bool has_infinity;

    unsigned nan() const { return (1u << (bits - 1)) - 1; }

    double value(unsigned code) const {
        unsigned magnitude = code & nan(), field = magnitude >> fraction_bits;
        unsigned steps = magnitude - ((std::max(field, 1u) - 1) << fraction_bits);
        double size = std::ldexp(steps, int(std::max(field, 1u)) - bias - fraction_bits);
        if (magnitude > largest) size = has_infinity && magnitude == largest + 1 ? INFINITY : NAN;
        return code >> (bits - 1) & 1 ? -size : size;
    }

    // The nearest code, or of two the even one.
    unsigned code(double x, bool saturates) const {
        if (std::isnan(x)) return nan();
        double size = std::min(std::fabs(x), 2 * value(largest));
        int exponent = std::max(std::ilogb(size), 1 - bias);
        unsigned steps = std::nearbyint(std::ldexp(size, fraction_bits - exponent));
        unsigned magnitude = ((exponent + bias - 1) << fraction_bits) + steps;
        return std::min(magnitude, largest + !saturates) | std::signbit(x) << (bits - 1);
    }
};

constexpr Format BF16 = {"bf16x2", 16, 7, 127, 0x7f7f, true};
constexpr Format F16 = {"f16x2", 16, 10, 15, 0x7bff, true};
constexpr Format E4M3 = {"e4m3x2", 8, 3, 7, 0x7e, false};
constexpr Format E5M2 = {"e5m2x2", 8, 2, 15, 0x7b, true};

const Format &narrowest_in(const char *instruction) {
    for (const Format *format : {&E4M3, &E5M2, &BF16, &F16}) {
        if (strstr(instruction, format->pair)) return *format;
    }
    fail("%s converts no pair", instruction);
}

} // namespace

extern "C" {

unsigned stand_in_narrow_pair(const char *instruction, float first, float second) {
    const Format &format = narrowest_in(instruction);
    bool saturates = strstr(instruction, "satfinite");
    return format.code(first, saturates) << format.bits | format.code(second, saturates);
}

unsigned stand_in_widen_pair(const char *instruction, unsigned short pair) {
    const Format &format = narrowest_in(instruction);
    return F16.code(format.value(pair >> 8), false) << 16 | F16.code(format.value(pair), false);
}

float stand_in_widen_half(unsigned short code) {
    return std::isnan(F16.value(code)) ? std::nanf("0x3fffff") : F16.value(code);
}

// The direction is the sign of an infinity, or 0 for zero.
float stand_in_fma_toward(int direction, float a, float b, float c) {
    int previous = fegetround();
    volatile float factor = a, result;
    fesetround(direction > 0 ? FE_UPWARD : direction < 0 ? FE_DOWNWARD : FE_TOWARDZERO);
    result = std::fma(factor, b, c);
    fesetround(previous);
    return result;
}
}
