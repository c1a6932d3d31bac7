#include "runtime/libraries.hpp"

namespace pestle {

void add_folder(std::vector<std::string>& folders, const char* variable, const char* inner) {
    if (const std::string root = os::environment(variable); !root.empty())
        folders.push_back(root + inner);
}

Library find_library(std::span<const char* const> files, const std::vector<std::string>& folders) {
    std::string names;
    for (const char* file : files) {
        if (void* handle = os::loaded_library(file))
            return {handle, file + std::string(", already loaded")};
        names += (names.empty() ? "" : " and ") + std::string(file);
    }
    std::string detail = "looked for " + names + " in ";
    for (std::size_t place = 0; place <= folders.size(); ++place) {
        const bool is_system = place == folders.size();
        for (const char* file : files) {
            const std::string path = is_system ? file : folders[place] + '/' + file;
            if (void* handle = os::open_library(path.c_str())) return {handle, path};
        }
        detail += is_system ? "the system's folders" : folders[place] + ", ";
    }
    return {nullptr, detail};
}

}  // namespace pestle
