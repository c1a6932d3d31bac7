#include "fft/backends.hpp"

#include <algorithm>
#include <array>

#include "runtime/checks.hpp"
#include "runtime/guarded.hpp"

namespace pestle::fft {
namespace {

constexpr std::array kNames{"builtin", "mkl"};
constexpr std::array<const Vendor*, kNames.size()> kVendors{nullptr, &kMkl};

struct Settings {
    std::array<bool, kNames.size()> is_disabled{};
    std::vector<std::string> folders;
};

Guarded<Settings> guarded_settings;
std::atomic<std::size_t> chosen = 0;

BackendStatus status_of(const Settings& settings, std::size_t number) {
    if (number == 0) return {kNames[0], true, "part of Pestle"};
    if (settings.is_disabled[number]) return {kNames[number], false, "it is disabled"};
    return kVendors[number]->open(settings.folders);
}

}  // namespace

const Vendor* chosen_vendor() noexcept {
    return kVendors[chosen];
}

const char* backend() noexcept {
    return kNames[chosen];
}

std::vector<BackendStatus> backends() {
    return guarded_settings.with([](const Settings& settings) {
        std::vector<BackendStatus> all(kNames.size());
        for (std::size_t number = 0; number < all.size(); ++number)
            all[number] = status_of(settings, number);
        return all;
    });
}

void set_backend(std::string_view name) {
    const std::size_t number = find_name("the back end", name, kNames);
    guarded_settings.with([&](const Settings& settings) {
        const BackendStatus status = status_of(settings, number);
        if (!status.is_available)
            Check("set_backend").refuse(name, " is not available: ", status.detail);
        chosen = number;
    });
}

void disable_backend(std::string_view name, bool is_disabled) {
    const std::size_t number = find_name("the back end", name, kNames);
    Check("disable_backend").that(number != 0, "the back end is builtin; expected a vendor's");
    guarded_settings.with([&](Settings& settings) {
        settings.is_disabled[number] = is_disabled;
        if (is_disabled && chosen == number) chosen = 0;
    });
}

void add_library_folder(std::string_view folder) {
    guarded_settings.with([&](Settings& settings) {
        std::erase(settings.folders, folder);
        settings.folders.emplace(settings.folders.begin(), folder);
    });
}

}  // namespace pestle::fft
