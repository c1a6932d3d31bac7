// Intel's oneMKL, through the DFTI functions of its single dynamic library. It runs on Pestle's
// threads, one line at a time.
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "fft/backends.hpp"
#include "runtime/libraries.hpp"

namespace pestle::fft {
namespace {

#ifdef _WIN32
constexpr const char* kFiles[] = {"mkl_rt.3.dll", "mkl_rt.2.dll"};
constexpr const char* kOneApiFolder = "/bin";
constexpr const char* kOneApiRoot = "C:/Program Files (x86)/Intel/oneAPI/mkl/latest";
#else
constexpr const char* kFiles[] = {"libmkl_rt.so.3", "libmkl_rt.so.2"};
constexpr const char* kOneApiFolder = "/lib";
constexpr const char* kOneApiRoot = "/opt/intel/oneapi/mkl/latest";
#endif

/// DFTI's numbers for some settings and their values.
enum Setting : std::uint8_t { kPlacement = 11, kThreadLimit = 27, kComplex = 32, kNotInPlace = 44 };

/// Written before the back end can be chosen, and not again.
struct Functions {
    long (*create[2])(void** descriptor, int domain, long length);
    long (*set)(void* descriptor, int setting, ...);
    long (*commit)(void* descriptor);
    long (*compute[2])(void* descriptor, void* in, ...);
    long (*free)(void** descriptor);
    char path[1024];
} dfti;

bool bind(const Library& library) {
    return library.handle != nullptr && library.bind(dfti.create[0], "DftiCreateDescriptor_s_1d") &&
           library.bind(dfti.create[1], "DftiCreateDescriptor_d_1d") &&
           library.bind(dfti.set, "DftiSetValue") &&
           library.bind(dfti.commit, "DftiCommitDescriptor") &&
           library.bind(dfti.compute[0], "DftiComputeForward") &&
           library.bind(dfti.compute[1], "DftiComputeBackward") &&
           library.bind(dfti.free, "DftiFreeDescriptor");
}

BackendStatus open(const std::vector<std::string>& given) {
    if (dfti.path[0] != '\0') return {kMkl.name, true, dfti.path};
    std::vector<std::string> folders = given;
    add_folder(folders, "MKLROOT", kOneApiFolder);
    add_folder(folders, "CONDA_PREFIX", kPrefixLibraries);
    folders.push_back(kOneApiRoot + std::string(kOneApiFolder));
    const Library library = find_library(kFiles, folders);
    if (!bind(library))
        return {kMkl.name, false,
                library.detail +
                    ". Install it with `pip install mkl`, `conda install mkl` or oneAPI, or set "
                    "MKLROOT."};
    library.detail.copy(dfti.path, sizeof dfti.path - 1);
    return {kMkl.name, true, library.detail};
}

class MklPlan final : public LinePlan {
public:
    explicit MklPlan(const Spec& spec) : spec_(spec) {
        void* descriptor = nullptr;
        long status =
            dfti.create[spec.size / 8](&descriptor, kComplex, static_cast<long>(spec.length));
        descriptor_.reset(descriptor);
        if (status == 0) status = dfti.set(descriptor, kPlacement, int{kNotInPlace});
        if (status == 0) status = dfti.set(descriptor, kThreadLimit, 1L);
        if (status == 0) status = dfti.commit(descriptor);
        if (status != 0)
            throw std::runtime_error("MKL could not plan a transform: status " +
                                     std::to_string(status));
    }

    /// MKL does not tell, so this is a guess.
    [[nodiscard]] Index bytes() const override { return 2 * line_bytes(); }
    [[nodiscard]] Index work_bytes(int /*workers*/) const override {
        return round_up(line_bytes(), kCacheLine);
    }

    void run(const std::byte* in, std::byte* out, double scale, std::byte* memory,
             const Team& /*team*/) const override {
        const auto is_aligned = [&](const void* line) {
            return reinterpret_cast<std::uintptr_t>(line) % 8 == 0;
        };
        if (in == out || !is_aligned(in))
            in = static_cast<std::byte*>(
                std::memcpy(memory, in, static_cast<std::size_t>(line_bytes())));
        const long status = dfti.compute[spec_.is_inverse ? 1 : 0](descriptor_.get(),
                                                                   const_cast<std::byte*>(in), out);
        if (status != 0)
            scale = NAN;  // It is out of memory, and a worker has no other way to tell.
        if (scale != 1) spec_.size == 4 ? rescale<float>(out, scale) : rescale<double>(out, scale);
    }

private:
    struct Free {
        void operator()(void* descriptor) const { dfti.free(&descriptor); }
    };

    [[nodiscard]] Index line_bytes() const { return 2 * spec_.size * spec_.length; }

    template <class T>
    void rescale(std::byte* line, double scale) const {
        for (Index n = 0, count = 2 * spec_.length; n < count; ++n)
            set_element(line, n, element<T>(line, n) * static_cast<T>(scale));
    }

    Spec spec_;
    std::unique_ptr<void, Free> descriptor_;
};

}  // namespace

const Vendor kMkl{"mkl", open, [](const Spec& spec) -> std::shared_ptr<const LinePlan> {
                      return plan_for<MklPlan>(spec);
                  }};

}  // namespace pestle::fft
