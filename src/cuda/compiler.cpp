#include "cuda/compiler.hpp"

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <stdexcept>

#include "cuda/driver.hpp"
#include "cuda/toolkit.hpp"
#include "runtime/arithmetic.hpp"

namespace pestle::cuda {
namespace {

namespace fs = std::filesystem;

// Defines kSourceNames, kSourceTexts and kSourceDigest.
#include "cuda_sources.inc"

struct Nvrtc {
    static constexpr ToolkitPart kPart{"NVRTC",
                                       "nvidia-cuda-nvrtc",
                                       {"libnvrtc.so.13", "libnvrtc.so.12"},
                                       {"nvrtc64_130_0.dll", "nvrtc64_120_0.dll"}};

    bool bind(const Library& library);

    int (*nvrtcVersion)(int* major, int* minor);
    int (*nvrtcCreateProgram)(void** program, const char* source, const char* name, int headers,
                              const char* const* texts, const char* const* names);
    int (*nvrtcCompileProgram)(void* program, int count, const char* const* options);
    int (*nvrtcGetProgramLogSize)(void* program, std::size_t* size);
    int (*nvrtcGetProgramLog)(void* program, char* log);
    int (*nvrtcGetCUBINSize)(void* program, std::size_t* size);
    int (*nvrtcGetCUBIN)(void* program, char* image);
    int (*nvrtcDestroyProgram)(void** program);

    std::string version;
    std::string path;
};

bool Nvrtc::bind(const Library& library) {
    if (!(PESTLE_BIND(nvrtcVersion) && PESTLE_BIND(nvrtcCreateProgram) &&
          PESTLE_BIND(nvrtcCompileProgram) && PESTLE_BIND(nvrtcGetProgramLogSize) &&
          PESTLE_BIND(nvrtcGetProgramLog) && PESTLE_BIND(nvrtcGetCUBINSize) &&
          PESTLE_BIND(nvrtcGetCUBIN) && PESTLE_BIND(nvrtcDestroyProgram)))
        return false;
    int major = 0;
    int minor = 0;
    nvrtcVersion(&major, &minor);
    version = version_text(1000 * major + 10 * minor);

    // NVRTC asks for this by name, which finds it outside the system's folders only if it is
    // loaded.
#ifdef _WIN32
    const std::string builtins =
        "nvrtc-builtins64_" + std::to_string(major) + std::to_string(minor) + ".dll";
#else
    const std::string builtins = "libnvrtc-builtins.so." + version;
#endif
    os::open_library((library.detail.substr(0, library.detail.rfind('/') + 1) + builtins).c_str());
    return true;
}

std::string compile_kernel(const KernelName& name, int capability, std::string& report) {
    // Without a number of blocks to fit, ptxas spills registers for the sake of more.
    const std::string source = std::string("#include \"") + name.header +
                               "\"\nnamespace pestle::cuda {\nextern \"C\" __global__ void "
                               "__launch_bounds__(kBlockThreads, " +
                               std::to_string(name.blocks) + ") " + "run(const __grid_constant__ " +
                               name.job + " job) { perform<" + std::to_string(name.variant) +
                               ">(job); }\n}\n";
    report += name.job + (' ' + std::to_string(name.variant)) + " for sm_" +
              std::to_string(capability) + ":\n";
    return compile(source, name.job, capability, {"-fmad=false", "--ptxas-options=-v"}, report);
}

/// Empty if the user has no such folder, or others could put code there.
fs::path cache_folder() {
    std::vector<std::string> choices;
    add_folder(choices, "PESTLE_CACHE_DIR", "");
#ifdef _WIN32
    add_folder(choices, "LOCALAPPDATA", "/pestle/Cache");
#else
    add_folder(choices, "XDG_CACHE_HOME", "/pestle");
    add_folder(choices, "HOME", "/.cache/pestle");
#endif
    if (choices.empty()) return {};
    const fs::path folder =
        fs::path(std::u8string(choices[0].begin(), choices[0].end())) / "kernels";
    std::error_code error;
    fs::create_directories(folder, error);
    // Only its owner can do this.
    fs::permissions(folder, fs::perms::owner_all, error);
    return error ? fs::path() : folder;
}

/// Ends each file, so that one that a crash has cut short is compiled anew.
std::string seal_of(std::string_view image) {
    std::uint64_t hash = image.size();
    for (const char byte : image) hash = mix_bits(hash + static_cast<unsigned char>(byte));
    return {reinterpret_cast<const char*>(&hash), sizeof hash};
}

}  // namespace

std::string describe_compiler() {
    return loaded<Nvrtc>().version + " at " + loaded<Nvrtc>().path;
}

std::string compile(const std::string& source, const char* name, int capability,
                    const std::vector<std::string>& flags, std::string& report) {
    const auto& api = loaded<Nvrtc>();
    const std::string architecture = "-arch=sm_" + std::to_string(capability);
    std::vector<const char*> options{architecture.c_str(), "-std=c++20", "-default-device",
                                     "-DPESTLE_ISA=cuda",
                                     "-DPESTLE_ISA_HEADER=\"simd/portable.hpp\""};
    for (const std::string& flag : flags) options.push_back(flag.c_str());
    void* program = nullptr;
    if (api.nvrtcCreateProgram(&program, source.c_str(), name, std::size(kSourceNames),
                               kSourceTexts, kSourceNames) != 0)
        throw std::bad_alloc();
    const auto destroy = [&](void* own) { api.nvrtcDestroyProgram(&own); };
    const std::unique_ptr<void, decltype(destroy)> owner(program, destroy);
    const auto read = [&](auto get_size, auto get) {
        std::size_t size = 0;
        get_size(program, &size);
        std::string text(size, '\0');
        get(program, text.data());
        return text;
    };
    const int result =
        api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
    const std::string log = read(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    if (result != 0)
        throw std::runtime_error("NVRTC " + api.version + " could not compile " + name + ":\n" +
                                 log);
    report += log.substr(0, log.find('\0'));
    return read(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

std::string kernel_image(const KernelName& name, int capability, std::string& report) {
    const fs::path folder = cache_folder();
    if (folder.empty()) return compile_kernel(name, capability, report);
    std::ostringstream file;
    file << name.job << '-' << name.variant << "-sm" << capability << '-' << loaded<Nvrtc>().version
         << '-' << kSourceDigest;
    const fs::path path = folder / file.str();

    std::ostringstream contents;
    contents << std::ifstream(path, std::ios::binary).rdbuf();
    const std::string stored = contents.str();
    std::string image = stored.substr(0, stored.size() - sizeof(std::uint64_t));
    if (stored == image + seal_of(image)) return image;

    image = compile_kernel(name, capability, report);
    const fs::path draft = folder / (file.str() + '.' + std::to_string(std::random_device()()));
    std::ofstream(draft, std::ios::binary) << image << seal_of(image);
    std::error_code ignored;  // A full disk only makes the next start slower.
    fs::rename(draft, path, ignored);
    return image;
}

}  // namespace pestle::cuda
