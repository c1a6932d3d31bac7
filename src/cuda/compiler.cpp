#include "cuda/compiler.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <stdexcept>

#include "cuda/driver.hpp"
#include "runtime/arithmetic.hpp"
#include "runtime/guarded.hpp"
#include "runtime/libraries.hpp"

namespace pestle::cuda {
namespace {

namespace fs = std::filesystem;

// Defines kSourceNames, kSourceTexts and kSourceDigest.
#include "cuda_sources.inc"

#ifdef _WIN32
constexpr const char* kFiles[] = {"nvrtc64_130_0.dll", "nvrtc64_120_0.dll"};
constexpr const char* kToolkitFolders[] = {"/bin/x64", "/bin"};
#else
constexpr const char* kFiles[] = {"libnvrtc.so.13", "libnvrtc.so.12"};
constexpr const char* kToolkitFolders[] = {"/lib64", "/lib"};
#endif

struct Nvrtc {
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

struct AddedFolders : std::vector<std::string> {};
Guarded<AddedFolders> added_folders;

std::vector<std::string> list_folders() {
    std::vector<std::string> folders;
    for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
        for (const char* inner : kToolkitFolders) add_folder(folders, variable, inner);
    }
    added_folders.with([&](const AddedFolders& added) {
        folders.insert(folders.end(), added.begin(), added.end());
    });
    add_folder(folders, "CONDA_PREFIX", kPrefixLibraries);
#ifndef _WIN32
    folders.emplace_back("/usr/local/cuda/lib64");
#endif
    return folders;
}

/// A driver runs nothing from a compiler of a later major version.
std::span<const char* const> usable_files() {
    try {
        return std::span(kFiles).subspan(driver().version < 13000 ? 1 : 0);
    } catch (const std::runtime_error&) {
        return kFiles;
    }
}

Nvrtc* load_nvrtc() {
    const std::span<const char* const> files = usable_files();
    const Library library = find_library(files, list_folders());
    Nvrtc own{.path = library.detail};
#define PESTLE_BIND(name) library.bind(own.name, #name)
    const bool is_whole = library.handle != nullptr && PESTLE_BIND(nvrtcVersion) &&
                          PESTLE_BIND(nvrtcCreateProgram) && PESTLE_BIND(nvrtcCompileProgram) &&
                          PESTLE_BIND(nvrtcGetProgramLogSize) && PESTLE_BIND(nvrtcGetProgramLog) &&
                          PESTLE_BIND(nvrtcGetCUBINSize) && PESTLE_BIND(nvrtcGetCUBIN) &&
                          PESTLE_BIND(nvrtcDestroyProgram);
#undef PESTLE_BIND
    if (!is_whole) {
        throw std::runtime_error("there is no usable NVRTC: " + library.detail +
                                 ". Install it with `pip install nvidia-cuda-nvrtc" +
                                 (files.size() == 1 ? "-cu12" : "") + "`, or set CUDA_HOME.");
    }
    int major = 0;
    int minor = 0;
    own.nvrtcVersion(&major, &minor);
    own.version = version_text(1000 * major + 10 * minor);

    // NVRTC asks for this by name, which finds it outside the system's folders only if it is
    // loaded.
#ifdef _WIN32
    const std::string builtins =
        "nvrtc-builtins64_" + std::to_string(major) + std::to_string(minor) + ".dll";
#else
    const std::string builtins = "libnvrtc-builtins.so." + own.version;
#endif
    os::open_library((own.path.substr(0, own.path.rfind('/') + 1) + builtins).c_str());
    return new Nvrtc(own);
}

const Nvrtc& nvrtc() {
    static const Nvrtc* const loaded = load_nvrtc();
    return *loaded;
}

std::string compile(const KernelName& name, int capability, std::string& report) {
    const Nvrtc& api = nvrtc();
    // Without a number of blocks to fit, ptxas spills registers for the sake of more.
    const std::string source = std::string("#include \"") + name.header +
                               "\"\nnamespace pestle::cuda {\nextern \"C\" __global__ void "
                               "__launch_bounds__(kBlockThreads, 7) " +
                               "run(const __grid_constant__ " + name.job + " job) { perform<" +
                               std::to_string(name.variant) + ">(job); }\n}\n";
    const std::string architecture = "-arch=sm_" + std::to_string(capability);
    const char* const options[] = {architecture.c_str(),
                                   "-std=c++20",
                                   "-default-device",
                                   "-fmad=false",
                                   "--ptxas-options=-v",
                                   "-DPESTLE_ISA=cuda",
                                   "-DPESTLE_ISA_HEADER=\"simd/portable.hpp\""};
    void* program = nullptr;
    if (api.nvrtcCreateProgram(&program, source.c_str(), name.job, std::size(kSourceNames),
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
    const bool has_failed = api.nvrtcCompileProgram(program, std::size(options), options) != 0;
    const std::string log = std::string(name.job) + ' ' + std::to_string(name.variant) +
                            " for sm_" + std::to_string(capability) + ":\n" +
                            read(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    if (has_failed) throw std::runtime_error("NVRTC " + api.version + " could not compile " + log);
    report += log.substr(0, log.find('\0'));
    return read(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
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

void add_library_folder(std::string_view folder) {
    added_folders.with([&](AddedFolders& added) {
        if (std::ranges::find(added, folder) == added.end()) added.emplace_back(folder);
    });
}

std::string describe_compiler() {
    return nvrtc().version + " at " + nvrtc().path;
}

std::string kernel_image(const KernelName& name, int capability, std::string& report) {
    const fs::path folder = cache_folder();
    if (folder.empty()) return compile(name, capability, report);
    std::ostringstream file;
    file << name.job << '-' << name.variant << "-sm" << capability << '-' << nvrtc().version << '-'
         << kSourceDigest;
    const fs::path path = folder / file.str();

    std::ostringstream contents;
    contents << std::ifstream(path, std::ios::binary).rdbuf();
    const std::string stored = contents.str();
    std::string image = stored.substr(0, stored.size() - sizeof(std::uint64_t));
    if (stored == image + seal_of(image)) return image;

    image = compile(name, capability, report);
    const fs::path draft = folder / (file.str() + '.' + std::to_string(std::random_device()()));
    std::ofstream(draft, std::ios::binary) << image << seal_of(image);
    std::error_code ignored;  // A full disk only makes the next start slower.
    fs::rename(draft, path, ignored);
    return image;
}

}  // namespace pestle::cuda
