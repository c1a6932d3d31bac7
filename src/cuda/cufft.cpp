// cuFFT and its plans.
#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/fft.hpp"
#include "cuda/toolkit.hpp"

namespace pestle::cuda {
namespace {

struct Cufft {
    static constexpr ToolkitPart kPart{"cuFFT",
                                       "nvidia-cufft",
                                       {"libcufft.so.12", "libcufft.so.11"},
                                       {"cufft64_12.dll", "cufft64_11.dll"}};

    bool bind(const Library& library) {
        return PESTLE_BIND(cufftCreate) && PESTLE_BIND(cufftDestroy) &&
               PESTLE_BIND(cufftSetAutoAllocation) && PESTLE_BIND(cufftXtMakePlanMany) &&
               PESTLE_BIND(cufftSetWorkArea) && PESTLE_BIND(cufftSetStream) &&
               PESTLE_BIND(cufftXtExec);
    }

    int (*cufftCreate)(int* plan);
    int (*cufftDestroy)(int plan);
    int (*cufftSetAutoAllocation)(int plan, int is_on);
    int (*cufftXtMakePlanMany)(int plan, int rank, const Index* lengths, const Index* input_sizes,
                               Index input_stride, Index input_distance, int input_type,
                               const Index* output_sizes, Index output_stride,
                               Index output_distance, int output_type, Index batch,
                               std::size_t* workspace_bytes, int type);
    int (*cufftSetWorkArea)(int plan, void* workspace);
    int (*cufftSetStream)(int plan, void* stream);
    int (*cufftXtExec)(int plan, void* input, void* output, int sign);

    std::string path;
};

void expect(int result) {
    constexpr int kOutOfMemory = 2;
    if (result == kOutOfMemory) throw std::bad_alloc();
    if (result != 0) throw std::runtime_error("cuFFT failed with error " + std::to_string(result));
}

struct Shape {
    auto operator<=>(const Shape&) const = default;

    fft::Kind kind;
    DType dtype;
    std::vector<Index> lengths;
    Index batch;
};

struct Plan {
    int handle = 0;
    std::size_t workspace_bytes = 0;
    std::uint64_t last_use = 0;  ///< The greatest once a graph may refer to it.
};

Plan make_plan(const Cufft& api, const Shape& shape) {
    const int real = shape.dtype == DType::float64 ? 1 : 0;
    const int complex = real + 4;
    Plan plan;
    expect(api.cufftCreate(&plan.handle));
    int result = api.cufftSetAutoAllocation(plan.handle, 0);
    if (result == 0)
        result = api.cufftXtMakePlanMany(
            plan.handle, static_cast<int>(shape.lengths.size()), shape.lengths.data(), nullptr, 1,
            1, shape.kind == fft::Kind::to_spectrum ? real : complex, nullptr, 1, 1,
            shape.kind == fft::Kind::from_spectrum ? real : complex, shape.batch,
            &plan.workspace_bytes, complex);
    if (result != 0) api.cufftDestroy(plan.handle);
    expect(result);
    return plan;
}

/// A plan holds its stream and workspace, so one call uses these at a time. They last as long as
/// the process, since the driver may be gone before static destructors.
struct Plans {
    static constexpr std::size_t kMostOnDevice = 256;

    std::mutex mutex;
    std::map<int, std::map<Shape, Plan>> of_devices;
    std::uint64_t uses = 0;
};

}  // namespace

std::string describe_fft() {
    return loaded<Cufft>().path;
}

void run_cufft(Queue& queue, fft::Kind kind, DType dtype, std::span<const Index> lengths,
               Index batch, bool is_inverse, void* input, void* output) {
    const auto& api = loaded<Cufft>();
    static auto* const all = new Plans;
    const Shape shape{kind, dtype, {lengths.begin(), lengths.end()}, batch};
    const bool is_capturing = queue.is_capturing();
    // A host's allocator may wait for other threads, so it is called without the lock.
    void* workspace = nullptr;
    for (std::size_t bytes = 0;; workspace = queue.allocate_workspace(static_cast<Index>(bytes))) {
        const std::lock_guard lock(all->mutex);
        std::map<Shape, Plan>& plans = all->of_devices[queue.stream().device];
        if (!plans.contains(shape)) {
            const auto oldest = std::ranges::min_element(
                plans, {}, [](const auto& entry) { return entry.second.last_use; });
            if (plans.size() >= Plans::kMostOnDevice && oldest->second.last_use != UINT64_MAX &&
                !is_capturing) {
                api.cufftDestroy(oldest->second.handle);
                plans.erase(oldest);
            }
            plans.emplace(shape, make_plan(api, shape));
        }
        Plan& plan = plans.at(shape);
        plan.last_use = is_capturing ? UINT64_MAX : std::max(plan.last_use, ++all->uses);
        if (std::exchange(bytes, plan.workspace_bytes) < plan.workspace_bytes) continue;
        expect(api.cufftSetStream(plan.handle, queue.stream().handle));
        if (workspace != nullptr) expect(api.cufftSetWorkArea(plan.handle, workspace));
        const bool goes_back =
            kind == fft::Kind::complex ? is_inverse : kind == fft::Kind::from_spectrum;
        return expect(api.cufftXtExec(plan.handle, input, output, goes_back ? 1 : -1));
    }
}

}  // namespace pestle::cuda
