// Arrays as the bulk functions take them, and the error that those throw.
#ifndef NARROWCAST_VIEW_HPP
#define NARROWCAST_VIEW_HPP

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "../narrowcast.h"
#include "scalar.hpp"

// Other libraries' types, which need not be defined.
namespace Eigen {
struct bfloat16;
struct half;
}  // namespace Eigen
struct __half;         // NOLINT(bugprone-reserved-identifier)
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier)

namespace narrowcast {

class error : public std::runtime_error {
  public:
    error(narrowcast_status status, const char *message)
        : runtime_error(message), status_(status) {}

    [[nodiscard]] narrowcast_status status() const noexcept { return status_; }

  private:
    narrowcast_status status_;
};

// Throws the error of a C function that has failed.
inline void check(narrowcast_status status) {
    if (status != NARROWCAST_OK) {
        throw error(status, narrowcast_error_message());
    }
}

template <narrowcast_dtype Code>
using dtype_constant = std::integral_constant<narrowcast_dtype, Code>;

// The format of T's bytes. To use a type of your own without a copy, specialise it:
//     template <> struct narrowcast::dtype_of<my_half> : dtype_constant<NARROWCAST_F16> {};
template <class T, class = void>
struct dtype_of {};

template <class T>
struct dtype_of<T, std::enable_if_t<std::is_integral_v<T> && sizeof(T) <= 8>>
    : dtype_constant<(sizeof(T) == 1   ? NARROWCAST_U8
                      : sizeof(T) == 2 ? NARROWCAST_U16
                      : sizeof(T) == 4 ? NARROWCAST_U32
                                       : NARROWCAST_U64) +
                     (std::is_signed_v<T> ? 1 : 0)> {};

#define NARROWCAST_DTYPE(type, code) \
    template <>                      \
    struct dtype_of<type> : dtype_constant<NARROWCAST_##code> {};
NARROWCAST_DTYPE(double, F64)
NARROWCAST_DTYPE(float, F32)
NARROWCAST_DTYPE(bf16, BF16)
NARROWCAST_DTYPE(f16, F16)
NARROWCAST_DTYPE(e4m3, E4M3)
NARROWCAST_DTYPE(e5m2, E5M2)
NARROWCAST_DTYPE(e4m3fnuz, E4M3FNUZ)
NARROWCAST_DTYPE(e5m2fnuz, E5M2FNUZ)
NARROWCAST_DTYPE(Eigen::bfloat16, BF16)
NARROWCAST_DTYPE(Eigen::half, F16)
NARROWCAST_DTYPE(__nv_bfloat16, BF16)
NARROWCAST_DTYPE(__half, F16)
// std::float16_t, std::bfloat16_t and their like are these.
#if defined(__FLT16_MAX__) && !defined(__CUDACC__)
NARROWCAST_DTYPE(_Float16, F16)
#endif
#if defined(__BFLT16_MAX__) && !defined(__CUDACC__)
NARROWCAST_DTYPE(__bf16, BF16)
#endif
#if defined(__STDCPP_FLOAT32_T__) && !defined(__CUDACC__)
NARROWCAST_DTYPE(_Float32, F32)
NARROWCAST_DTYPE(_Float64, F64)
#endif
#undef NARROWCAST_DTYPE

// A shape, or strides. Its list takes integers of any type.
class lengths : public std::vector<std::int64_t> {
    struct length {
        template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
        length(Integer x) : value(static_cast<std::int64_t>(x)) {}

        std::int64_t value;
    };

  public:
    lengths() = default;
    lengths(std::vector<std::int64_t> all) : vector(std::move(all)) {}

    lengths(std::initializer_list<length> all) {
        reserve(all.size());
        for (const length each : all) {
            push_back(each.value);
        }
    }
};

namespace detail {

template <class Range>
using element_of = std::remove_pointer_t<decltype(std::data(std::declval<Range &>()))>;

// The shape and the strides of a range. Eigen's have data() and size(), and yet may have gaps or
// lie column by column.
template <class Range, class = decltype(Range::IsVectorAtCompileTime)>
std::pair<lengths, lengths> layout_of(const Range &range, int /*preferred*/) {
    const auto bytes = static_cast<std::int64_t>(sizeof *range.data());
    if constexpr (Range::IsVectorAtCompileTime != 0) {
        return {{range.size()}, {range.innerStride() * bytes}};
    } else {
        return {{range.rows(), range.cols()},
                {range.rowStride() * bytes, range.colStride() * bytes}};
    }
}

template <class Range>
std::pair<lengths, lengths> layout_of(const Range &range, long /*otherwise*/) {
    return {{std::size(range)}, {}};
}

inline bool fits_float(narrowcast_dtype dtype) {
    return dtype != NARROWCAST_F64 && dtype < NARROWCAST_U32;
}

}  // namespace detail

// An array in the caller's memory. `Data` is `const void` for an input, and `void` for an output.
template <class Data>
class basic_view {
    // A bool is no output, because a result may be neither 0 nor 1.
    template <class T>
    using if_element = std::enable_if_t<std::is_convertible_v<T *, Data *> &&
                                            (std::is_const_v<Data> || !std::is_same_v<T, bool>),
                                        decltype(dtype_of<std::remove_const_t<T>>::value)>;

  public:
    // Strides count bytes, and none means row-major. Throws unless there is one for each axis, or
    // none.
    basic_view(narrowcast_dtype dtype, Data *data, lengths shape, lengths strides = {})
        : data_(data), dtype_(dtype), shape_(std::move(shape)), strides_(std::move(strides)) {
        if (!strides_.empty() && strides_.size() != shape_.size()) {
            throw error(NARROWCAST_ERROR_SHAPE, "a view needs one stride for each axis, or none");
        }
    }

    template <class T, class = if_element<T>>
    basic_view(T *data, lengths shape, lengths strides = {})
        : basic_view(dtype_of<std::remove_const_t<T>>::value, data, std::move(shape),
                     std::move(strides)) {}

    // Any contiguous range, as a vector; or an Eigen matrix, with its own shape.
    template <class Range, class = if_element<detail::element_of<Range>>>
    basic_view(Range &&range)  // NOLINT(bugprone-forwarding-reference-overload)
        : basic_view(std::data(range), lengths{}) {
        std::tie(shape_, strides_) = detail::layout_of(range, 0);
    }

    // One number, as an array without axes. A temporary lasts until the end of the call.
    template <class T, class = if_element<std::remove_reference_t<T>>, class = void,
              class = std::enable_if_t<std::is_const_v<Data> || std::is_lvalue_reference_v<T>>>
    basic_view(T &&number)  // NOLINT(bugprone-forwarding-reference-overload)
        : basic_view(&number, lengths{}) {}

    // An output may be an input too.
    template <class Other, class = std::enable_if_t<std::is_convertible_v<Other *, Data *>>>
    basic_view(const basic_view<Other> &other)
        : basic_view(other.dtype_, other.data_, other.shape_, other.strides_) {}

    [[nodiscard]] const lengths &shape() const noexcept { return shape_; }

    // For the C functions. It points into this view.
    [[nodiscard]] narrowcast_view c_view() const noexcept {
        const auto rank = static_cast<std::int32_t>(shape_.size());
        return {data_, dtype_, rank, shape_.data(), strides_.empty() ? nullptr : strides_.data(),
                0,     0};
    }

  private:
    template <class>
    friend class basic_view;

    Data *data_;
    narrowcast_dtype dtype_;
    lengths shape_, strides_;
};

using view = basic_view<const void>;
using view_mut = basic_view<void>;

// An input of arithmetic: whatever makes a view, or a plain number. A number keeps its value, but
// where a float holds every array's type, a double in a float's normal range counts as a float.
class operand : public view {
  public:
    template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
    operand(Number x)
        : view(dtype_of<widened<Number>>::value, &exact_, lengths{}), is_number_(true) {
        const auto exact = static_cast<widened<Number>>(x);
        std::memcpy(&exact_, &exact, sizeof exact_);
        const double size = std::fabs(static_cast<double>(x));
        if constexpr (std::is_integral_v<Number>) {
            has_float_ = size < 0x1p53 && static_cast<double>(static_cast<float>(size)) == size;
        } else {
            has_float_ =
                std::is_same_v<Number, float> || size == 0 ||
                (size >= static_cast<double>(FLT_MIN) && size <= static_cast<double>(FLT_MAX));
        }
        float_ = has_float_ ? static_cast<float>(x) : 0;
    }

    template <class Array, class = std::enable_if_t<std::is_convertible_v<Array, view> &&
                                                    !std::is_arithmetic_v<std::decay_t<Array>>>>
    operand(Array &&array) : view(std::forward<Array>(array)) {}

    operand(const operand &) = delete;

    [[nodiscard]] bool is_narrow() const noexcept {
        return is_number_ || detail::fits_float(view::c_view().dtype);
    }

    using view::c_view;

    // For the C functions, in a call whose other views are all narrow, or are not.
    [[nodiscard]] narrowcast_view c_view(bool beside_narrow) const noexcept {
        const narrowcast_view single{&float_, NARROWCAST_F32, 0, nullptr, nullptr, 0, 0};
        return has_float_ && beside_narrow ? single : c_view();
    }

  private:
    template <class Number>
    using widened = std::conditional_t<
        std::is_integral_v<Number>,
        std::conditional_t<std::is_signed_v<Number>, std::int64_t, std::uint64_t>, double>;

    std::uint64_t exact_ = 0;
    float float_ = 0;
    bool is_number_ = false, has_float_ = false;
};

}  // namespace narrowcast

#endif
