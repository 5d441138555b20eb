// narrowcast for C++17 and later. The scalar types need only the headers. The bulk functions below
// need the library. Each of them throws narrowcast::error where the C function of the same name
// fails, and narrowcast.h has the full list of those cases. The examples assume
// `namespace nc = narrowcast`.
#ifndef NARROWCAST_HPP
#define NARROWCAST_HPP

#include "narrowcast/scalar.hpp"

// NVRTC has no standard library.
#ifndef __CUDACC_RTC__

#include "narrowcast/view.hpp"

namespace narrowcast {

// The options of a bulk function. A rounding or a mode converts to them, and each method gives a
// changed copy.
class options {
  public:
    options(mode how = {}) {
        fields_.rounding = how.code_;
        fields_.overflow = how.overflow_;
        fields_.seed = how.seed_;
        fields_.offset = how.offset_;
    }

    options(rounding how) : options(mode(how)) {}

    // An integer result keeps its low bits.
    [[nodiscard]] options wrapping() const {
        return with(&narrowcast_options::overflow, NARROWCAST_WRAP);
    }

    [[nodiscard]] options threads(std::uint32_t most) const {
        return with(&narrowcast_options::threads, most);
    }

    [[nodiscard]] options scale_rule(narrowcast_scale_rule rule) const {
        return with(&narrowcast_options::scale_rule, rule);
    }

    // For the C functions.
    [[nodiscard]] const narrowcast_options *c_options() const noexcept { return &fields_; }

  private:
    template <class Field, class Value>
    [[nodiscard]] options with(Field narrowcast_options::*field, Value value) const {
        options copy = *this;
        copy.fields_.*field = value;
        return copy;
    }

    narrowcast_options fields_ = NARROWCAST_OPTIONS_INIT;
};

namespace detail {

// A C view that lasts until the end of the call.
class argument {
  public:
    template <class Data>
    explicit argument(const basic_view<Data> &array) : view_(array.c_view()) {}

    // An input of arithmetic, beside the other views of its call.
    template <class... Others>
    argument(const operand &input, const view_mut &target, const Others &...others)
        : view_(input.c_view(fits_float(target.c_view().dtype) && (others.is_narrow() && ...))) {}

    operator const narrowcast_view *() const { return &view_; }

  private:
    narrowcast_view view_;
};

inline const std::int32_t *axes_or_all(const std::vector<std::int32_t> &axes) {
    return axes.empty() ? nullptr : axes.data();
}

}  // namespace detail

// Rounds each element once. Throws if the shapes differ.
//
//     const std::vector<float> floats{0.1F, 1e5F};
//     std::vector<nc::f16> halves(floats.size());
//     nc::cast(floats, halves, nc::mode().saturating());
//     assert(halves[0].to_bits() == 0x2e66 && halves[1] == 65504);
inline void cast(const view &source, const view_mut &target, const options &how = {}) {
    check(narrowcast_cast(detail::argument(source), detail::argument(target), how.c_options()));
}

// Reports what a cast would lose. Throws if `to` is unknown, or is a float type that is to wrap.
//
//     const std::vector<float> floats{1, 1e5F};
//     assert(nc::loss(floats, NARROWCAST_F16).overflowed == 1);
inline narrowcast_loss_report loss(const view &source, narrowcast_dtype to,
                                   const options &how = {}) {
    narrowcast_loss_report report = NARROWCAST_LOSS_REPORT_INIT;
    check(narrowcast_loss(detail::argument(source), to, &report, how.c_options()));
    return report;
}

// a + b, rounded once. Throws if an input does not broadcast to the shape of the target.
inline void add(const operand &a, const operand &b, const view_mut &target,
                const options &how = {}) {
    check(narrowcast_add(detail::argument(a, target, b), detail::argument(b, target, a),
                         detail::argument(target), how.c_options()));
}

// a - b, rounded once. Throws as `add` does.
inline void subtract(const operand &a, const operand &b, const view_mut &target,
                     const options &how = {}) {
    check(narrowcast_subtract(detail::argument(a, target, b), detail::argument(b, target, a),
                              detail::argument(target), how.c_options()));
}

// a * b * scale. Throws as `add` does, and if the scale is not finite.
//
//     std::vector<std::uint8_t> image{200, 100}, mask{255, 51};
//     nc::multiply(image, mask, image, {}, 1.0F / 255);
//     assert(image[0] == 200 && image[1] == 20);
inline void multiply(const operand &a, const operand &b, const view_mut &target,
                     const options &how = {}, float scale = 1) {
    check(narrowcast_multiply(detail::argument(a, target, b), detail::argument(b, target, a), scale,
                              detail::argument(target), how.c_options()));
}

// a / b, rounded once. Throws as `add` does.
inline void divide(const operand &a, const operand &b, const view_mut &target,
                   const options &how = {}) {
    check(narrowcast_divide(detail::argument(a, target, b), detail::argument(b, target, a),
                            detail::argument(target), how.c_options()));
}

// a * b + c, rounded once. Throws as `add` does.
inline void fma(const operand &a, const operand &b, const operand &c, const view_mut &target,
                const options &how = {}) {
    check(narrowcast_fma(detail::argument(a, target, b, c), detail::argument(b, target, a, c),
                         detail::argument(c, target, a, b), detail::argument(target),
                         how.c_options()));
}

// A function of each element. Throws if the shapes differ, or the function does not take the types.
inline void math(narrowcast_function function, const view &source, const view_mut &target,
                 const options &how = {}) {
    check(narrowcast_math(function, detail::argument(source), detail::argument(target),
                          how.c_options()));
}

// The exact sum along some axes, or along all if none is given. Throws if an axis or the shape of
// the target is wrong, or if the sum is to wrap.
//
//     const std::vector<float> matrix{1, 2, 3, 4};
//     std::vector<nc::bf16> row_sums(2);
//     nc::sum(nc::view(matrix.data(), {2, 2}), row_sums, {1});
//     assert(row_sums[0] == 3 && row_sums[1] == 7);
inline void sum(const view &source, const view_mut &target,
                const std::vector<std::int32_t> &axes = {}, const options &how = {}) {
    check(narrowcast_sum(detail::argument(source), detail::axes_or_all(axes), axes.size(),
                         detail::argument(target), how.c_options()));
}

// The exact mean. It takes axes and throws as `sum` does.
inline void mean(const view &source, const view_mut &target,
                 const std::vector<std::int32_t> &axes = {}, const options &how = {}) {
    check(narrowcast_mean(detail::argument(source), detail::axes_or_all(axes), axes.size(),
                          detail::argument(target), how.c_options()));
}

// Exact dot products along an axis. Throws as `sum` does, and if the inputs differ in length along
// the axis or their other axes do not broadcast.
inline void vecdot(const view &a, const view &b, const view_mut &target, std::int32_t axis = -1,
                   const options &how = {}) {
    check(narrowcast_vecdot(detail::argument(a), detail::argument(b), axis,
                            detail::argument(target), how.c_options()));
}

// The bytes of an array's codes and scales.
struct quantized {
    narrowcast_scheme scheme = 0;
    lengths shape;
    std::vector<std::uint8_t> codes, scales;
    float global_scale = 1;
};

namespace detail {

inline quantized quantize(const view &source, narrowcast_scheme scheme,
                          const narrowcast_view *importance, const options &how) {
    narrowcast_quantized parts{scheme, 1, nullptr, 0, nullptr, 0};
    const narrowcast_view array = source.c_view();
    check(narrowcast_quantized_size(array.rank, array.shape, &parts));
    quantized result{scheme, source.shape(), std::vector<std::uint8_t>(parts.codes_bytes),
                     std::vector<std::uint8_t>(parts.scales_bytes)};
    parts.codes = result.codes.data();
    parts.scales = result.scales.data();
    check(narrowcast_quantize_weighted(&array, importance, &parts, how.c_options()));
    result.global_scale = parts.global_scale;
    return result;
}

}  // namespace detail

// Throws if the source is not f32, bf16 or f16, or if its shape or the scale rule does not suit the
// scheme.
//
//     std::vector<float> values{-2.375F, -0.625F};
//     nc::dequantize(nc::quantize(values, NARROWCAST_MXFP4), values);
//     assert(values[0] == -2 && values[1] == -0.5F);
inline quantized quantize(const view &source, narrowcast_scheme scheme, const options &how = {}) {
    return detail::quantize(source, scheme, nullptr, how);
}

// As quantize, with an f32 weight for each column. The scales minimise the weighted squared error.
inline quantized quantize_weighted(const view &source, const view &importance,
                                   narrowcast_scheme scheme, const options &how = {}) {
    const narrowcast_view weights = importance.c_view();
    return detail::quantize(source, scheme, &weights, how);
}

// Throws if the target has another shape than the source or is not f64, f32, bf16 or f16, or if the
// codes, the scales or the global scale do not suit the scheme.
inline void dequantize(const quantized &source, const view_mut &target, const options &how = {}) {
    if (target.shape() != source.shape) {
        throw error(NARROWCAST_ERROR_SHAPE, "the target needs the shape of the quantized array");
    }
    // The C function only reads the buffers.
    const narrowcast_quantized parts{source.scheme,
                                     source.global_scale,
                                     const_cast<std::uint8_t *>(source.codes.data()),
                                     source.codes.size(),
                                     const_cast<std::uint8_t *>(source.scales.data()),
                                     source.scales.size()};
    check(narrowcast_dequantize(&parts, detail::argument(target), how.c_options()));
}

}  // namespace narrowcast

#endif
#endif
