// A cuFFT for host memory, from the definition of the transform. What its manual leaves undefined
// gives NaN.
#include <algorithm>
#include <complex>
#include <cstdint>
#include <cstring>
#include <map>
#include <numbers>
#include <vector>

namespace {

using Index = std::int64_t;
using Number = std::complex<double>;

constexpr int kInvalidValue = 4;
constexpr std::size_t kWorkspace = 512;

struct Plan {
    std::vector<Index> lengths;
    Index batch;
    int input_type;
    int output_type;
    void* workspace;
};

std::map<int, Plan> plans;
int last_handle = 0;

void transform_axis(std::vector<Number>& values, Index length, Index stride, int sign) {
    std::vector<Number> roots;
    roots.reserve(static_cast<std::size_t>(length));
    for (Index n = 0; n < length; ++n)
        roots.push_back(std::polar(1.0, sign * 2 * std::numbers::pi * static_cast<double>(n) /
                                            static_cast<double>(length)));
    const std::vector<Number> old = values;
    for (Index at = 0; Number & value : values) {
        const Index k = at / stride % length;
        value = 0;
        for (Index n = 0; n < length; ++n)
            value += old.data()[at + (n - k) * stride] * roots.data()[n * k % length];
        ++at;
    }
}

template <class T>
int execute(const Plan& plan, void* input, void* output, int sign) {
    if ((reinterpret_cast<std::uintptr_t>(input) | reinterpret_cast<std::uintptr_t>(output)) %
            (2 * sizeof(T)) !=
        0)
        return kInvalidValue;
    const bool starts_real = plan.input_type < 4;
    const bool ends_real = plan.output_type < 4;
    if ((starts_real || ends_real) && (input == output || sign != (starts_real ? -1 : 1)))
        return kInvalidValue;
    const Index length = plan.lengths.back();
    const Index half = length / 2 + 1;
    Index count = plan.batch;
    for (const Index own : plan.lengths) count *= own;

    auto* pairs = static_cast<std::complex<T>*>(input);
    std::vector<Number> values(static_cast<std::size_t>(count));
    for (Index at = 0; at < count; ++at) {
        const Index k = at % length;
        Number& value = values.data()[at];
        if (!ends_real) {
            value = starts_real ? Number(static_cast<T*>(input)[at]) : Number(pairs[at]);
            continue;
        }
        value = pairs[at / length * half + std::min(k, length - k)];
        if (k >= half) value = std::conj(value);
        if (2 * k % length == 0 && value.imag() != 0) value = NAN;
    }
    if (ends_real) std::fill_n(pairs, count / length * half, NAN);
    for (Index stride = count / plan.batch; const Index own : plan.lengths)
        transform_axis(values, own, stride /= own, sign);
    for (Index at = 0; at < count; ++at) {
        if (ends_real) {
            static_cast<T*>(output)[at] = static_cast<T>(values.data()[at].real());
        } else if (!starts_real || at % length < half) {
            static_cast<std::complex<T>*>(
                output)[starts_real ? at / length * half + at % length : at] =
                std::complex<T>(values.data()[at]);
        }
    }
    return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// clang-format off
int cufftCreate(int* plan) { *plan = ++last_handle; return 0; }
int cufftDestroy(int plan) { plans.erase(plan); return 0; }
int cufftSetAutoAllocation(int /*plan*/, int /*is_on*/) { return 0; }
int cufftSetWorkArea(int plan, void* workspace) { plans.at(plan).workspace = workspace; return 0; }
int cufftSetStream(int /*plan*/, void* /*stream*/) { return 0; }
// clang-format on

int cufftXtMakePlanMany(int plan, int rank, const Index* lengths, const Index* input_sizes,
                        Index /*input_stride*/, Index /*input_distance*/, int input_type,
                        const Index* output_sizes, Index /*output_stride*/,
                        Index /*output_distance*/, int output_type, Index batch,
                        std::size_t* workspace_bytes, int /*type*/) {
    if (rank < 1 || rank > (output_type < 4 ? 1 : 3) || batch < 1 || input_sizes != nullptr ||
        output_sizes != nullptr)
        return kInvalidValue;
    plans[plan] = {{lengths, lengths + rank}, batch, input_type, output_type};
    *workspace_bytes = kWorkspace;
    return 0;
}

int cufftXtExec(int handle, void* input, void* output, int sign) {
    Plan& plan = plans.at(handle);
    std::memset(plan.workspace, 0, kWorkspace);
    plan.workspace = nullptr;
    return (plan.input_type % 2 == 0 ? execute<float> : execute<double>)(plan, input, output, sign);
}
}
#pragma GCC visibility pop
