// bf16, f16 and FP8 as numbers. This header needs no library, and works in constant expressions
// and in CUDA device code.
#ifndef NARROWCAST_SCALAR_HPP
#define NARROWCAST_SCALAR_HPP

#ifdef __CUDACC__
#define NARROWCAST_RUNTIME_FN __host__ __device__
#else
#define NARROWCAST_RUNTIME_FN
#endif
#define NARROWCAST_FN NARROWCAST_RUNTIME_FN constexpr

namespace narrowcast {
namespace detail {

// What the source that is shared with the GPU kernels expects of a language.
using nc_u32 = unsigned int;
using nc_u64 = unsigned long long;
using nc_i64 = long long;

template <class T>
NARROWCAST_FN T nc_min(T a, T b) {
    return b < a ? b : a;
}

template <class T>
NARROWCAST_FN T nc_max(T a, T b) {
    return a < b ? b : a;
}

NARROWCAST_FN nc_u32 nc_bits(float x) { return __builtin_bit_cast(nc_u32, x); }

NARROWCAST_FN float nc_float(nc_u32 bits) { return __builtin_bit_cast(float, bits); }

NARROWCAST_FN nc_u32 nc_multiply_high(nc_u32 a, nc_u32 b) {
    return static_cast<nc_u32>(nc_u64{a} * b >> 32);
}

NARROWCAST_FN int nc_leading_zeros(nc_u64 x) {
#if defined(__GNUC__) && !defined(__CUDA_ARCH__)
    return x == 0 ? 64 : __builtin_clzll(x);
#else
    int zeros = 64;
    for (int step = 32; step > 0; step /= 2) {
        if (x >> step != 0) {
            x >>= step;
            zeros -= step;
        }
    }
    return zeros - static_cast<int>(x);
#endif
}

// Newton's method, from a guess that halves the exponent.
NARROWCAST_FN float nc_rough_sqrt(float x) {
    float root = nc_float((nc_bits(x) + nc_bits(1.0F)) / 2);
    for (int step = 0; step < 3; step++) {
        root = (root + x / root) / 2;
    }
    return root;
}

#include "rounding.inc"

}  // namespace detail

// Stochastic rounding needs a seed, so mode::stochastic makes it.
enum class rounding { nearest_even, nearest_away, toward_zero, up, down, odd };

// How a result is rounded. A plain rounding converts to a mode.
class mode {
  public:
    NARROWCAST_FN mode(rounding how = rounding::nearest_even) : code_(static_cast<int>(how)) {}

    // Takes the random bits that a bulk operation with this seed gives the element at `offset`.
    static NARROWCAST_FN mode stochastic(unsigned long long seed, unsigned long long offset) {
        mode result;
        result.code_ = detail::NARROWCAST_NC_STOCHASTIC;
        result.seed_ = seed;
        result.offset_ = offset;
        return result;
    }

    // Overflow and infinity give the largest finite value.
    [[nodiscard]] NARROWCAST_FN mode saturating() const {
        mode result = *this;
        result.overflow_ = detail::NARROWCAST_NC_SATURATE;
        return result;
    }

  private:
    template <class>
    friend class scalar;
    friend class options;

    [[nodiscard]] NARROWCAST_FN unsigned noise() const {
        const bool is_random = code_ == detail::NARROWCAST_NC_STOCHASTIC;
        return is_random ? detail::nc_noise(detail::nc_noise_key(seed_), offset_) : 0;
    }

    int code_;
    int overflow_ = detail::NARROWCAST_NC_STANDARD;
    unsigned long long seed_ = 0, offset_ = 0;
};

namespace detail {

// NVRTC has no <type_traits>.
template <bool Holds, class T>
struct provided {};

template <class T>
struct provided<true, T> {
    using type = T;
};

template <bool Holds, class T = int>
using only_if = typename provided<Holds, T>::type;

// What a scalar is made from. A word is the integer in which other libraries keep bf16's bits.
enum class kind { single, wide, extended, word, integer, other };

template <class T>
struct kind_of {
    static constexpr kind value = kind::other;
};

#define NARROWCAST_KIND(T, name)                  \
    template <>                                   \
    struct kind_of<T> {                           \
        static constexpr kind value = kind::name; \
    };
NARROWCAST_KIND(float, single)
NARROWCAST_KIND(double, wide)
NARROWCAST_KIND(long double, extended)
NARROWCAST_KIND(unsigned short, word)
NARROWCAST_KIND(bool, integer)
NARROWCAST_KIND(char, integer)
NARROWCAST_KIND(signed char, integer)
NARROWCAST_KIND(unsigned char, integer)
NARROWCAST_KIND(short, integer)
NARROWCAST_KIND(int, integer)
NARROWCAST_KIND(unsigned, integer)
NARROWCAST_KIND(long, integer)
NARROWCAST_KIND(unsigned long, integer)
NARROWCAST_KIND(long long, integer)
NARROWCAST_KIND(unsigned long long, integer)
#undef NARROWCAST_KIND

template <class T, kind Kind>
constexpr bool is = kind_of<T>::value == Kind;

template <class T>
constexpr bool is_integer = is<T, kind::integer> || is<T, kind::word>;

struct literal_zero;

template <class T>
NARROWCAST_FN nc_type integer_type() {
    const bool is_signed = static_cast<T>(-1) < static_cast<T>(1);
    switch (sizeof(T)) {
    case 1: return is_signed ? nc_type_i8() : nc_type_u8();
    case 2: return is_signed ? nc_type_i16() : nc_type_u16();
    case 4: return is_signed ? nc_type_i32() : nc_type_u32();
    default: return is_signed ? nc_type_i64() : nc_type_u64();
    }
}

template <class Integer>
NARROWCAST_FN nc_number whole(Integer x) {
    return nc_decode(integer_type<Integer>(), static_cast<nc_u64>(x));
}

enum class operation { add, subtract, multiply, divide };

template <class Number>
NARROWCAST_FN nc_number operand_of(Number x) {
    return nc_exact(static_cast<float>(x));
}

// The double is brought into a float's range, rounded there, and given its size back.
NARROWCAST_FN nc_number operand_of(double x) {
    const auto field = static_cast<int>(__builtin_bit_cast(nc_u64, x) >> 52U & 0x7ffU);
    const int shift = field == 0x7ff ? 0 : (field - 1023) / 100 * 100;
    const auto factor = __builtin_bit_cast(double, static_cast<nc_u64>(1023 - shift) << 52U);
    nc_number number = nc_exact(static_cast<float>(x * factor));
    number.exponent += x == 0 ? 0 : shift;
    return number;
}

}  // namespace detail

// A number in a narrow format. Each conversion and operation rounds the exact result once. Beside
// a float, a double or an integer, it takes part as the float that it equals. No operation
// fails.
//
//     constexpr narrowcast::bf16 third = 1.0F / 3;
//     static_assert(third.to_bits() == 0x3eab);
//     assert(narrowcast::bf16(1.0F / 3, narrowcast::rounding::down) < third);
template <class Format>
class scalar {
    using kind = detail::kind;
    static constexpr bool is_bf16 = Format::type().bias == 127;

  public:
    using bits_type = typename Format::bits_type;

    scalar() = default;

    // These two are templates so that no integer converts to their parameter.
    template <class Float, detail::only_if<detail::is<Float, kind::single>> = 0>
    NARROWCAST_FN scalar(Float x, mode how = {})
        : bits_(static_cast<bits_type>(
              detail::nc_from_float(Format::type(), x, how.code_, how.overflow_, how.noise()))) {}

    template <class Double, detail::only_if<detail::is<Double, kind::wide>> = 0>
    NARROWCAST_FN scalar(Double x, mode how = {})
        : scalar(detail::nc_decode(detail::nc_type_f64(), __builtin_bit_cast(detail::nc_u64, x)),
                 how) {}

    template <class Integer, detail::only_if<!is_bf16 && detail::is_integer<Integer>> = 0>
    NARROWCAST_FN scalar(Integer x, mode how = {}) : scalar(detail::whole(x), how) {}

    // Composable Kernel's bfloat16_t is an unsigned short of bits, where `x = 0x3f80` means 1. So
    // bf16 takes an integer only explicitly, and neither takes nor becomes an unsigned short.
    template <class Integer, detail::only_if<is_bf16 && detail::is<Integer, kind::integer>> = 0>
    NARROWCAST_FN explicit scalar(Integer x, mode how = {}) : scalar(detail::whole(x), how) {}

    template <class Word, detail::only_if<is_bf16 && detail::is<Word, kind::word>> = 0>
    scalar(Word x, mode how = {}) = delete;  // Use from_bits(x), or bf16(int(x)) for the number.

    template <class Word, detail::only_if<is_bf16 && detail::is<Word, kind::word>> = 0>
    operator Word() const = delete;  // Use to_bits(), or to<unsigned short>().

    template <class Word, detail::only_if<is_bf16 && detail::is<Word, kind::word>> = 0>
    operator Word() const volatile = delete;

    // `x = 0` means the same as a number and as bits. Of all integers, only a literal 0 is a
    // pointer too.
    NARROWCAST_FN scalar(detail::literal_zero * /*zero*/) : bits_(0) {}

    template <class Other>
    NARROWCAST_FN explicit scalar(scalar<Other> x, mode how = {})
        : scalar(static_cast<float>(x), how) {}

    // Any other type that a double holds, such as _Float16 or an enum. A long double would be
    // rounded twice.
    template <class Number, detail::only_if<detail::is<Number, kind::other>> = 0,
              class = decltype(static_cast<double>(*static_cast<Number *>(nullptr)))>
    NARROWCAST_FN explicit scalar(Number x, mode how = {}) : scalar(static_cast<double>(x), how) {}

    static NARROWCAST_FN scalar from_bits(bits_type bits) {
        scalar result{};
        result.bits_ = bits;
        return result;
    }

    // For bf16. It only drops the low 16 bits, as some libraries do, which turns a few NaNs into
    // infinity.
    static NARROWCAST_FN scalar from_f32_upper_bits(float x) {
        static_assert(is_bf16, "only bf16 is the upper half of a float");
        return from_bits(static_cast<bits_type>(detail::nc_truncate_to_bf16(x)));
    }

    [[nodiscard]] NARROWCAST_FN bits_type to_bits() const { return bits_; }

    // Exact.
    NARROWCAST_FN operator float() const { return detail::nc_to_float(Format::type(), bits_); }

    // Rounds to an integer and saturates. NaN gives 0.
    template <class Integer>
    [[nodiscard]] NARROWCAST_FN detail::only_if<detail::is_integer<Integer>, Integer> to(
        mode how = {}) const {
        return static_cast<Integer>(detail::nc_encode(detail::integer_type<Integer>(), exact(),
                                                      how.code_, how.overflow_, how.noise()));
    }

    NARROWCAST_FN scalar operator+() const { return *this; }

    NARROWCAST_FN scalar operator-() const {
        const detail::nc_type type = Format::type();
        // Without -0, the sign bit alone is NaN.
        const bool has_sign = type.has_negative_zero || (bits_ & type.magnitude_mask) != 0;
        return has_sign ? from_bits(static_cast<bits_type>(bits_ ^ type.sign_mask)) : *this;
    }

    NARROWCAST_FN scalar &operator++() { return *this += 1; }
    NARROWCAST_FN scalar &operator--() { return *this -= 1; }

    NARROWCAST_FN scalar operator++(int) {
        const scalar before = *this;
        ++*this;
        return before;
    }

    NARROWCAST_FN scalar operator--(int) {
        const scalar before = *this;
        --*this;
        return before;
    }

    // The operand is first rounded to the 24 bits of a float. It keeps its size, however extreme.
#define NARROWCAST_ASSIGNMENT(name, sign)                                    \
    template <class Number>                                                  \
    NARROWCAST_FN scalar &operator sign(Number x) {                          \
        return *this = with(detail::operation::name, detail::operand_of(x)); \
    }                                                                        \
    template <class Number>                                                  \
    NARROWCAST_RUNTIME_FN scalar operator sign(Number x) volatile {          \
        return *this = from_bits(bits_) sign x;                              \
    }
    NARROWCAST_ASSIGNMENT(add, +=)
    NARROWCAST_ASSIGNMENT(subtract, -=)
    NARROWCAST_ASSIGNMENT(multiply, *=)
    NARROWCAST_ASSIGNMENT(divide, /=)
#undef NARROWCAST_ASSIGNMENT

    // A volatile value, as in a GPU's shared memory, is read once and written once. The first two
    // are templates so that the type stays trivially copyable.
    template <class = void>
    NARROWCAST_RUNTIME_FN scalar(const volatile scalar &x) : bits_(x.bits_) {}

    template <class = void>
    NARROWCAST_RUNTIME_FN scalar operator=(scalar x) volatile {
        bits_ = x.bits_;
        return x;
    }

    [[nodiscard]] NARROWCAST_RUNTIME_FN bits_type to_bits() const volatile { return bits_; }
    NARROWCAST_RUNTIME_FN operator float() const volatile { return from_bits(bits_); }
    NARROWCAST_RUNTIME_FN scalar operator+() const volatile { return from_bits(bits_); }
    NARROWCAST_RUNTIME_FN scalar operator-() const volatile { return -from_bits(bits_); }

  private:
    template <class F>
    friend NARROWCAST_FN scalar<F> add(scalar<F>, scalar<F>, mode);
    template <class F>
    friend NARROWCAST_FN scalar<F> subtract(scalar<F>, scalar<F>, mode);
    template <class F>
    friend NARROWCAST_FN scalar<F> multiply(scalar<F>, scalar<F>, mode);
    template <class F>
    friend NARROWCAST_FN scalar<F> divide(scalar<F>, scalar<F>, mode);
    template <class F>
    friend NARROWCAST_FN scalar<F> fma(scalar<F>, scalar<F>, scalar<F>, mode);

    NARROWCAST_FN scalar(detail::nc_number x, mode how)
        : bits_(static_cast<bits_type>(
              detail::nc_encode_float(Format::type(), x, how.code_, how.overflow_, how.noise()))) {}

    [[nodiscard]] NARROWCAST_FN detail::nc_number exact() const {
        return detail::nc_decode(Format::type(), bits_);
    }

    static NARROWCAST_FN scalar sum(detail::nc_number a, detail::nc_number b, mode how) {
        return {detail::nc_sum(a, b, how.code_, false), how};
    }

    [[nodiscard]] NARROWCAST_FN scalar with(detail::operation what, detail::nc_number other,
                                            mode how = {}) const {
        switch (what) {
        case detail::operation::multiply: return {detail::nc_product(exact(), other), how};
        case detail::operation::divide: return {detail::nc_quotient(exact(), other, false), how};
        case detail::operation::subtract: other.negative ^= 1; break;
        case detail::operation::add: break;
        }
        return sum(exact(), other, how);
    }

    bits_type bits_;
};

#define NARROWCAST_FORMAT(name, bits)                                    \
    namespace detail {                                                   \
    struct name##_format {                                               \
        using bits_type = bits;                                          \
        static NARROWCAST_FN nc_type type() { return nc_type_##name(); } \
    };                                                                   \
    }                                                                    \
    using name = scalar<detail::name##_format>;
NARROWCAST_FORMAT(bf16, unsigned short)
NARROWCAST_FORMAT(f16, unsigned short)
NARROWCAST_FORMAT(e4m3, unsigned char)
NARROWCAST_FORMAT(e5m2, unsigned char)
NARROWCAST_FORMAT(e4m3fnuz, unsigned char)
NARROWCAST_FORMAT(e5m2fnuz, unsigned char)
#undef NARROWCAST_FORMAT

// On a CPU, an operator goes through float. That has more than twice the bits of any of these
// formats, so the second rounding to nearest-even gives what one alone would.
#if defined(__CUDA_ARCH__) || defined(__FAST_MATH__)
#define NARROWCAST_THROUGH_FLOAT false
#else
#define NARROWCAST_THROUGH_FLOAT (!__builtin_is_constant_evaluated())
#endif
#define NARROWCAST_OPERATOR(name, sign)                                            \
    template <class F>                                                             \
    NARROWCAST_FN scalar<F> name(scalar<F> a, scalar<F> b, mode how) {             \
        return a.with(detail::operation::name, detail::operand_of(b), how);        \
    }                                                                              \
    template <class F>                                                             \
    NARROWCAST_FN scalar<F> operator sign(scalar<F> a, scalar<F> b) {              \
        if (NARROWCAST_THROUGH_FLOAT) {                                            \
            const float result = static_cast<float>(a) sign static_cast<float>(b); \
            if (result == result) {                                                \
                return result;                                                     \
            }                                                                      \
        }                                                                          \
        return name(a, b, mode{});                                                 \
    }
NARROWCAST_OPERATOR(add, +)
NARROWCAST_OPERATOR(subtract, -)
NARROWCAST_OPERATOR(multiply, *)
NARROWCAST_OPERATOR(divide, /)
#undef NARROWCAST_OPERATOR
#undef NARROWCAST_THROUGH_FLOAT

// a * b + c
template <class F>
NARROWCAST_FN scalar<F> fma(scalar<F> a, scalar<F> b, scalar<F> c, mode how) {
    return scalar<F>::sum(detail::nc_product(a.exact(), b.exact()), c.exact(), how);
}

template <class F>
NARROWCAST_FN scalar<F> fma(scalar<F> a, scalar<F> b, scalar<F> c) {
    return fma(a, b, c, mode{});
}

template <class F>
NARROWCAST_FN bool isnan(scalar<F> x) {
    return detail::nc_isnan(F::type(), x.to_bits());
}

template <class F>
NARROWCAST_FN bool isinf(scalar<F> x) {
    return detail::nc_decode(F::type(), x.to_bits()).kind == detail::NARROWCAST_NC_INFINITE;
}

template <class F>
NARROWCAST_FN bool isfinite(scalar<F> x) {
    return !isnan(x) && !isinf(x);
}

template <class F>
NARROWCAST_FN bool signbit(scalar<F> x) {
    return detail::nc_decode(F::type(), x.to_bits()).negative != 0;
}

template <class F>
NARROWCAST_FN scalar<F> abs(scalar<F> x) {
    return signbit(x) ? -x : x;
}

// Correctly rounded to nearest-even.
#define NARROWCAST_FUNCTION(name)                                                          \
    template <class F>                                                                     \
    NARROWCAST_FN scalar<F> name(scalar<F> x) {                                            \
        static_assert(sizeof(x) == 2, #name " takes bf16 or f16; convert to one of them"); \
        const auto bits = detail::nc_##name(F::type(), x.to_bits());                       \
        return scalar<F>::from_bits(static_cast<typename F::bits_type>(bits));             \
    }
NARROWCAST_FUNCTION(sqrt)
NARROWCAST_FUNCTION(exp)
NARROWCAST_FUNCTION(exp2)
NARROWCAST_FUNCTION(log)
NARROWCAST_FUNCTION(log2)
NARROWCAST_FUNCTION(tanh)
#undef NARROWCAST_FUNCTION

}  // namespace narrowcast

#ifndef __CUDACC_RTC__
#include "standard.hpp"
#endif

#endif
