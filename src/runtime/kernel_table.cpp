#include "runtime/kernel_table.hpp"

#include <array>
#include <atomic>
#include <cstdlib>

#include "pestle/runtime.hpp"
#include "runtime/checks.hpp"
#include "runtime/cpu.hpp"

namespace pestle {
namespace {

struct InstructionSet {
    const char* name;
    std::size_t parent;  ///< The set whose kernels fill what this one leaves out.
    bool CpuFeatures::* feature;
    void (*install)(KernelTable&);
};

}  // namespace
}  // namespace pestle

// Defines kInstructionSets, from "portable" up to the best.
#include "instruction_sets.inc"

namespace pestle {
namespace {

constexpr std::size_t kSetCount = std::size(kInstructionSets);

class Dispatch {
public:
    Dispatch() {
        const CpuFeatures cpu = detect_cpu_features();
        for (std::size_t i = 0; i < kSetCount; ++i) {
            const InstructionSet& set = kInstructionSets[i];
            names_[i] = set.name;
            supported_[i] = cpu.*set.feature;
            if (!supported_[i]) continue;
            tables_[i] = tables_[set.parent];
            set.install(tables_[i]);
            active_ = i;
        }
        const char* limit = std::getenv("PESTLE_ISA");
        if (limit != nullptr && *limit != '\0') select("PESTLE_ISA", limit);
    }

    void select(const char* operation, std::string_view limit) {
        std::size_t set = find_name(operation, limit, names_);
        while (!supported_[set]) --set;
        active_ = set;
    }

    [[nodiscard]] const KernelTable& table() const { return tables_[active_]; }
    [[nodiscard]] const char* name() const { return names_[active_]; }

    [[nodiscard]] std::vector<std::string> supported() const {
        std::vector<std::string> names;
        for (std::size_t i = 0; i < kSetCount; ++i) {
            if (supported_[i]) names.emplace_back(names_[i]);
        }
        return names;
    }

private:
    std::array<KernelTable, kSetCount> tables_{};
    std::array<const char*, kSetCount> names_{};
    std::array<bool, kSetCount> supported_{};
    std::atomic<std::size_t> active_ = 0;
};

Dispatch& dispatch() {
    static Dispatch instance;
    return instance;
}

}  // namespace

const KernelTable& kernels() {
    return dispatch().table();
}

const char* isa() {
    return dispatch().name();
}

std::vector<std::string> supported_isas() {
    return dispatch().supported();
}

void set_isa(std::string_view name) {
    dispatch().select("set_isa", name);
}

const char* version() noexcept {
    return PESTLE_VERSION;
}

}  // namespace pestle
