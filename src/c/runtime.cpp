#include <cstdio>

#include "c/boundary.hpp"

using namespace pestle;
using namespace pestle::c;

namespace {

// With no destructor to run, it does not keep the library from unloading.
thread_local char last_error[512];

}  // namespace

pestle_status pestle::c::report(pestle_status status, const char* message) noexcept {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
}

const char* pestle_last_error() {
    return last_error;
}

const char* pestle_version() {
    return version();
}

pestle_status pestle_cpu_name(char* name, size_t size) {
    return guard([&] {
        std::snprintf(&required("pestle_cpu_name", "name", name), size, "%s", cpu_name().c_str());
    });
}

pestle_status pestle_isa(const char** name) {
    return guard([&] { required("pestle_isa", "name", name) = isa(); });
}

pestle_status pestle_set_isa(const char* name) {
    return guard([&] { set_isa(&required("pestle_set_isa", "name", name)); });
}

pestle_status pestle_num_threads(int* count) {
    return guard([&] { required("pestle_num_threads", "count", count) = num_threads(); });
}

pestle_status pestle_set_num_threads(int count) {
    return guard([&] { set_num_threads(count); });
}

const pestle_executor* pestle_serial_executor() {
    static constexpr pestle_executor kSerial{
        [](void* /*context*/, int workers, pestle_work work, void* job) {
            serial_executor().run(workers, work, job);
        },
        nullptr, 1, 0};
    return &kSerial;
}
