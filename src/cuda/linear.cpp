// The front of linear layers on the GPU.
//
// A few rows wait for the weights, so one kernel multiplies them straight from the codes. More rows
// go to cuBLASLt: in 8 bits where it can, and otherwise with the weights expanded to x's type.
#include <bit>

#include "cuda/blas.hpp"
#include "cuda/linear_jobs.hpp"
#include "cuda/primitives.hpp"

namespace pestle::cuda {
namespace {

constexpr Check kCheck("linear");
constexpr int kOldestFloat8Card = 89;
/// Sums of so many products of two int8 fit int32.
constexpr Index kMostInt8Inputs = INT32_MAX >> 14;

static_assert(Activation{1} == Activation::relu && Activation{2} == Activation::gelu &&
                  Activation{3} == Activation::gelu_tanh,
              "as in write_outputs");

Coding coding_of(const Weights& weights) {
    switch (const DType dtype = weights.values.dtype) {
        case DType::float32: return Coding::float32;
        case DType::float16: return Coding::float16;
        case DType::bfloat16: return Coding::bfloat16;
        case DType::float8_e4m3fn: return Coding::float8;
        case DType::int8: return Coding::int8;
        default:
            kCheck.type("the weights", dtype, dtype == DType::uint8,
                        "float32, float16, bfloat16, float8_e4m3fn, int8 or uint8");
            kCheck.that(weights.groups.bits == 4 || weights.groups.bits == 8, "there are ",
                        weights.groups.bits, " bits; expected 4 or 8");
            return weights.groups.bits == 4 ? Coding::groups4 : Coding::groups8;
    }
}

void add_groups(const GroupParams& groups, LinearCall& call) {
    const auto size = static_cast<std::uint64_t>(groups.size);
    kCheck.that(size >= 32 && size <= 256 && std::has_single_bit(size), "the group size is ",
                groups.size, "; expected 32, 64, 128 or 256");
    call.group_shift = std::countr_zero(size);
    call.group_scales = float_rows(kCheck, "the scales", groups.scales);
    kCheck.shape("the scales", groups.scales, call.outputs, ceil_div(call.inputs, groups.size));
    if (const ConstMatrix& origins = groups.zero_points; is_given(origins)) {
        check_placement(kCheck, "the zero points", origins);
        kCheck.type("the zero points", origins.dtype, origins.dtype == DType::uint8, "uint8");
        kCheck.shape("the zero points", origins, call.outputs, groups.scales.cols);
        call.group_zero_points = static_cast<const std::byte*>(origins.data);
        call.group_zero_points_stride = origins.row_stride;
    }
}

LinearCall check_call(const ConstMatrix& x, const Weights& weights, Coding coding, const Matrix& y,
                      const LinearOptions& options) {
    const auto& [values, params, groups] = weights;
    check_placement(kCheck, "the weights", values);
    LinearCall call{x.rows,
                    values.rows,
                    x.cols,
                    float_rows(kCheck, "x", x),
                    float_rows(kCheck, "y", y),
                    static_cast<const std::byte*>(values.data),
                    values.row_stride * size_of(values.dtype),
                    static_cast<int>(options.activation),
                    0,
                    params.scales,
                    params.zero_points,
                    params.input_scales,
                    params.shares,
                    params.common};
    kCheck.that(values.cols == ceil_div(x.cols, coding == Coding::groups4 ? 2 : 1), "x has ",
                x.cols, " features; expected ", values.cols * (coding == Coding::groups4 ? 2 : 1));
    kCheck.output("y", y);
    kCheck.shape("y", y, x.rows, values.rows);
    kCheck.disjoint("x", x, y);
    kCheck.that(options.activation <= Activation::silu, "the activation is unknown");
    kCheck.that((params.shares == nullptr) == (params.common == nullptr),
                "there is one of shares and common; expected both or neither");
    kCheck.that(params.zero_points == nullptr || coding == Coding::int8,
                "outputs have zero points; expected them only with int8 weights");
    if (coding > Coding::int8) add_groups(groups, call);
    if (is_given(options.bias)) {
        call.bias = float_rows(kCheck, "the bias", options.bias);
        kCheck.shape("the bias", options.bias, 1, y.cols);
        kCheck.disjoint("the bias", options.bias, y);
    }
    if (is_given(options.residual)) {
        call.residual = float_rows(kCheck, "the residual", options.residual);
        kCheck.shape("the residual", options.residual, y.rows, y.cols);
        if (!is_same_view(options.residual, y))
            kCheck.disjoint("the residual", options.residual, y);
    }
    return call;
}

void finish(const Queue& queue, const LinearCall& call, const Matrix& sums,
            FinishJob::Factors factors, const InputTerms* terms) {
    queue.launch(FinishJob{call, sums.at(0, 0), terms}, vectors_of(call.rows, call.outputs),
                 factors);
}

void multiply_codes(Queue& queue, const LinearCall& call, ConstMatrix values) {
    const bool is_float8 = values.dtype != DType::int8;
    const Index outputs = round_up(call.outputs, kByteBlock);
    const Index inputs = round_up(call.inputs, kByteBlock);
    if ((call.outputs | call.inputs | call.stride | reinterpret_cast<std::intptr_t>(values.data)) %
                kByteBlock !=
            0 ||
        call.stride < inputs) {
        const Matrix padded = queue.allocate(values.dtype, outputs, inputs);
        queue.launch(ExpandJob{call, {padded.at(0, 0), inputs}}, {outputs * inputs / kByteBlock},
                     kCodings);
        values = padded;
    }
    const Matrix codes = queue.allocate(values.dtype, call.rows + (is_float8 ? 0 : 1), inputs);
    const InputCodesJob job{call, codes.at(0, 0), queue.allocate<InputTerms>(call.rows)};
    queue.launch(job, {codes.rows * kWarpThreads}, is_float8 ? 1 : 0);
    const Matrix sums =
        queue.allocate(is_float8 ? DType::float32 : DType::int32, codes.rows, outputs);
    Multiplier{queue}(codes, values.transposed(), sums);
    finish(queue, call, sums, is_float8 ? FinishJob::kFloat8 : FinishJob::kInt8, job.terms);
}

void multiply_reals(Queue& queue, const LinearCall& call, const ConstMatrix& x, ConstMatrix values,
                    Coding coding) {
    if (values.dtype != x.dtype || call.scales != nullptr || call.input_scales != nullptr ||
        call.shares != nullptr) {
        const Matrix real = queue.allocate(x.dtype, call.outputs, call.inputs);
        queue.launch(ExpandJob{call, float_rows(real)},
                     {call.outputs * ceil_div(call.inputs, values_in_piece(coding))},
                     static_cast<int>(coding));
        values = real;
    }
    const Matrix sums =
        queue.allocate(DType::float32, call.rows, round_up(call.outputs, kByteBlock));
    Multiplier{queue}(as_operand(queue, x, x.dtype),
                      as_operand(queue, values, x.dtype).transposed(),
                      sums.block(0, 0, call.rows, call.outputs));
    finish(queue, call, sums, FinishJob::kReal, nullptr);
}

}  // namespace

void linear(const ConstMatrix& x, const Weights& weights, const Matrix& y,
            const LinearOptions& options, const Stream& stream) {
    const Coding coding = coding_of(weights);
    const LinearCall call = check_call(x, weights, coding, y, options);
    Queue queue(stream);
    if (y.empty()) return;
    if (x.rows <= kFewRows) {
        const bool has_several = x.rows > 1;
        queue.launch(
            FewRowsJob{call},
            {ceil_div(y.cols, kThreadColumns) * kWarpThreads, ceil_div(x.rows, FewRowsJob::kRows)},
            (has_several ? kCodings : 0) + static_cast<int>(coding));
    } else if (x.cols > 0 &&
               ((coding == Coding::int8 && x.cols <= kMostInt8Inputs) ||
                (coding == Coding::float8 && queue.capability() >= kOldestFloat8Card))) {
        multiply_codes(queue, call, weights.values);
    } else {
        multiply_reals(queue, call, x, weights.values, coding);
    }
}

}  // namespace pestle::cuda
