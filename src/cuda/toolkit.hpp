// Finding the libraries of the CUDA toolkit.
#pragma once

#include "runtime/libraries.hpp"

namespace pestle::cuda {

struct ToolkitPart {
    const char* name;
    const char* package;  ///< On PyPI, for CUDA 13.
    /// For CUDA 13, and for CUDA 12.
    const char* linux_files[2];
    const char* windows_files[2];
};

/// Opens the first copy that the driver can use, and throws unless `bind` finds all it needs there.
/// Returns its path.
std::string open_part(const ToolkitPart& part, void* functions,
                      bool (*bind)(const Library& library, void* functions));

/// The same for a struct with `kPart`, `bind(library)` and `path`. It keeps the first success.
template <class Functions>
const Functions& loaded() {
    static const Functions* const kept = [] {
        Functions own{};
        own.path = open_part(Functions::kPart, &own, [](const Library& library, void* functions) {
            return static_cast<Functions*>(functions)->bind(library);
        });
        return new Functions(own);
    }();
    return *kept;
}

/// Binds the member of that name, in `bind`.
#define PESTLE_BIND(name) library.bind(name, #name)

}  // namespace pestle::cuda
