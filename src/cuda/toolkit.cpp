#include "cuda/toolkit.hpp"

#include <algorithm>
#include <stdexcept>

#include "cuda/driver.hpp"
#include "runtime/guarded.hpp"

namespace pestle::cuda {
namespace {

#ifdef _WIN32
constexpr auto kFiles = &ToolkitPart::windows_files;
constexpr const char* kToolkitFolders[] = {"/bin/x64", "/bin"};
#else
constexpr auto kFiles = &ToolkitPart::linux_files;
constexpr const char* kToolkitFolders[] = {"/lib64", "/lib"};
#endif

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

/// A driver runs nothing from a toolkit of a later major version.
bool needs_cuda_12() {
    try {
        return driver().version < 13000;
    } catch (const std::runtime_error&) {
        return false;
    }
}

}  // namespace

void add_library_folder(std::string_view folder) {
    added_folders.with([&](AddedFolders& added) {
        if (std::ranges::find(added, folder) == added.end()) added.emplace_back(folder);
    });
}

std::string open_part(const ToolkitPart& part, void* functions,
                      bool (*bind)(const Library& library, void* functions)) {
    const bool is_older = needs_cuda_12();
    const Library library =
        find_library(std::span(part.*kFiles).subspan(is_older ? 1 : 0), list_folders());
    if (library.handle == nullptr || !bind(library, functions)) {
        throw std::runtime_error(std::string("there is no usable ") + part.name + ": " +
                                 library.detail + ". Install it with `pip install " + part.package +
                                 (is_older ? "-cu12" : "") + "`, or set CUDA_HOME.");
    }
    return library.detail;
}

}  // namespace pestle::cuda
