#include "conv/epilogue.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "gemm/gemm.hpp"

namespace pestle {
namespace {

/// Beyond this many terms, a sum could overflow int32.
constexpr Index kMostTerms = INT32_MAX / (255 * 128);

DType working_type(DType dtype) {
    return is_float(dtype) ? DType::float32 : dtype;
}

void check_params(const Check& check, const char* scale, const char* zero_point,
                  const QuantParams& params, DType codes) {
    check.scales(scale, &params.scale, 1);
    check.zero_points(zero_point, &params.zero_point, 1, codes);
}

Matrix checked_output(const Check& check, const ConstMatrix& x, const Matrix& y,
                      const Epilogue& epilogue, bool has_integer_sums) {
    check.output("y", y);
    check.disjoint("x", x, y);
    check.type(
        "y", y.dtype,
        is_float(y.dtype) || is_code(y.dtype) || (y.dtype == DType::int32 && has_integer_sums),
        "a float type, uint8, int8, or int32 for integer sums");
    check.that(epilogue.activation <= Activation::silu && !std::isnan(epilogue.ceiling),
               "the activation is unknown, or the ceiling is NaN");
    if (is_code(y.dtype))
        check_params(check, "the output scale", "the output zero point", epilogue.output, y.dtype);
    for (const ConstMatrix& row : {epilogue.factors, epilogue.bias}) {
        if (!is_given(row)) continue;
        check.input("the bias or the factors", row);
        check.floats("the bias or the factors", row.dtype);
        check.shape("the bias or the factors", row, 1, y.cols);
    }
    if (const ConstMatrix& residual = epilogue.residual; is_given(residual)) {
        check.input("the residual", residual);
        check.shape("the residual", residual, y.rows, y.cols);
        check.type("the residual", residual.dtype,
                   is_float(residual.dtype) || is_code(residual.dtype),
                   "a float type, uint8 or int8");
        if (is_code(residual.dtype))
            check_params(check, "the residual's scale", "the residual's zero point",
                         epilogue.residual_params, residual.dtype);
        if (!is_same_view(residual, y)) check.disjoint("the residual", residual, y);
    }
    check.that(
        y.dtype != DType::int32 ||
            (epilogue.factors.empty() && epilogue.bias.empty() && epilogue.residual.empty() &&
             epilogue.activation == Activation::none && std::isinf(epilogue.ceiling)),
        "y holds bare int32 sums; expected no factors, bias, residual, activation or ceiling");
    return y;
}

bool is_dense_codes(const ConstMatrix& x) {
    return x.dtype == DType::uint8 && has_dense_rows(x, x.dtype) &&
           (x.row_stride == x.cols || x.rows == 1);
}

}  // namespace

void quantize_outputs(const ConstMatrix& weight, const Matrix& codes, float* scales,
                      bool bounds_pairs) {
    constexpr Check check("quantize_outputs");
    check.input("weight", weight);
    check.floats("weight", weight.dtype);
    check.type("codes", codes.dtype, codes.dtype == DType::int8, "int8");
    check.that(scales != nullptr && !weight.empty(),
               "scales is null or weight is empty; expected neither");
    std::vector<float> row(static_cast<std::size_t>(round_up(weight.cols, 2)));
    for (Index output = 0; output < weight.rows; ++output) {
        copy_block(kernels().quantize, weight.block(output, 0, 1, weight.cols),
                   {row.data(), 1, weight.cols});
        float scale = 1e-30F;
        for (std::size_t k = 0; k < row.size(); k += 2) {
            check.that(std::isfinite(row[k]) && std::isfinite(row[k + 1]), "output ", output,
                       " has a weight that is not finite; expected numbers");
            const float first = row[k] / (kPairBound - 1);
            const float second = row[k + 1] / (kPairBound - 1);
            // Rounding adds at most one to the sum of two codes.
            scale = std::max({scale, std::abs(first), std::abs(second),
                              bounds_pairs ? std::abs(first + second) : 0});
        }
        scales[output] = scale;
    }
    quantize(weight, {scales, nullptr, Granularity::per_row()}, codes);
}

WeightCodes::WeightCodes(const Check& check, const ConstMatrix& weight, const float* given_scales,
                         bool bounds_pairs)
    : depth(weight.cols) {
    check.input("weight", weight);
    check.that(!weight.empty() && weight.cols <= kMostTerms && weight.rows <= INT32_MAX,
               "weight is ", weight.rows, " x ", weight.cols,
               "; expected at least one output, and 1 to ", kMostTerms, " terms for each");
    check.type("weight", weight.dtype,
               given_scales != nullptr ? weight.dtype == DType::int8 : is_float(weight.dtype),
               "int8 with scales, or a float type without");
    codes.resize(static_cast<std::size_t>(weight.rows * depth));
    scales.resize(static_cast<std::size_t>(weight.rows));
    const Matrix target(codes.data(), weight.rows, depth);
    if (given_scales == nullptr) {
        quantize_outputs(weight, target, scales.data(), bounds_pairs);
        return;
    }
    check.scales("a weight scale", given_scales, weight.rows);
    std::copy_n(given_scales, weight.rows, scales.begin());
    convert(weight, target);
}

InputCodes::InputCodes(const Check& check, const ConstMatrix& x, const Epilogue& epilogue)
    : rows(x.data, DType::uint8, x.rows, x.cols),
      params(epilogue.input),
      memory_(x.cols + (is_dense_codes(x) ? 0 : x.rows * x.cols)) {
    check.type("x", x.dtype, is_float(x.dtype) || is_code(x.dtype), "a float type, uint8 or int8");
    const Matrix copy(memory_.as(x.cols), is_float(x.dtype) ? DType::uint8 : x.dtype, x.rows,
                      x.cols);
    check_params(check, "the input scale", "the input zero point", params, copy.dtype);
    if (!is_dense_codes(x)) {
        is_float(x.dtype) ? quantize(x, per_tensor(params), copy, epilogue.executor)
                          : convert(x, copy, epilogue.executor);
        rows.data = copy.data;
    }
    if (x.dtype == DType::int8) {
        for (std::byte& code :
             std::span(memory_.as(x.cols), static_cast<std::size_t>(x.rows * x.cols)))
            code ^= std::byte{0x80};
        params.zero_point += 128;
    }
    std::fill_n(memory_.as(), x.cols, static_cast<std::byte>(params.zero_point));
}

Finisher::Finisher(const Check& check, const ConstMatrix& x, const Matrix& y,
                   const Epilogue& epilogue, const float* scales)
    : check_(check),
      out_(checked_output(check, x, y, epilogue, scales != nullptr), working_type(y.dtype),
           epilogue.executor),
      residual_(epilogue.residual, working_type(epilogue.residual.dtype), epilogue.executor),
      padded_outputs_(y.cols + kGroupColumns),
      terms_(8 * padded_outputs_) {
    // Unless an activation needs real units, the scales lead straight to those of the output.
    const float inverse = is_code(y.dtype) ? 1 / epilogue.output.scale : 1;
    const bool is_smooth = epilogue.activation > Activation::relu;
    const float unit = is_smooth ? 1 : inverse;
    rule_ = {scales == nullptr,
             residual_.dtype,
             (is_code(residual_.dtype) ? epilogue.residual_params.scale : 1) * unit,
             epilogue.residual_params.zero_point,
             epilogue.activation,
             is_smooth ? inverse : 1,
             epilogue.ceiling * inverse,
             out_.dtype,
             epilogue.output.zero_point};

    auto* const factors = terms_.as<float>();
    float* const shifts = factors + padded_outputs_;
    std::fill_n(factors, padded_outputs_, 1.0F);
    std::fill_n(shifts, padded_outputs_, 0.0F);
    copy_block(kernels().quantize, epilogue.factors, {factors, 1, y.cols});
    copy_block(kernels().quantize, epilogue.bias, {shifts, 1, y.cols});
    const float common = scales != nullptr ? epilogue.input.scale * unit : unit;
    for (Index n = 0; n < y.cols; ++n) {
        factors[n] *= scales != nullptr ? scales[n] * common : common;
        shifts[n] *= unit;
    }
    const auto is_finite = [](float value) { return std::isfinite(value); };
    check.that(
        !is_code(y.dtype) || (std::all_of(factors, factors + 2 * padded_outputs_, is_finite) &&
                              std::isfinite(256 * rule_.residual_scale)),
        "a scale or the bias is not finite in the units of 8-bit y; expected finite ones");
}

void Finisher::write(const ConstMatrix& sums, Index row, Index column, Index row_step) const {
    const float* factors = terms_.as<float>() + column;
    const bool is_done =
        kernels_.finish(rule_, {sums.rows, sums.cols, static_cast<const std::byte*>(sums.data),
                                4 * sums.row_stride, factors, factors + padded_outputs_,
                                residual_.empty() ? nullptr : residual_.at(row, column),
                                row_step * residual_.row_bytes(), out_.at(row, column),
                                row_step * out_.row_bytes()});
    if (!is_done) met_nan_ = true;
}

void Finisher::end() const {
    check_.that(!met_nan_, "a result is NaN; expected numbers or infinities for 8-bit output");
    out_.finish();
}

}  // namespace pestle
